"""The stages of a run: putting a network on a chip, and turning its activity into a result's fields."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict
from functools import partial
from itertools import chain
from typing import Any, TypeVar

from numba.core import event

from neurosim import __version__
from neurosim.common.files import PathLike
from neurosim.common.messages import Message, Option, joined, with_options
from neurosim.cost.ann_input import AnnInput
from neurosim.cost.breakdown import price_run
from neurosim.cost.counts import EventsPerSpike, count_events
from neurosim.data.dataset import Inputs
from neurosim.deploy.added_neurons import remedy_for_signs
from neurosim.deploy.capabilities import UnsupportedError
from neurosim.deploy.deployment import Deployment, Numerics, candidate_deployments, deploy
from neurosim.deploy.host import keep_on_host, layers_after, layers_before
from neurosim.deploy.schedule import DeployedNetwork
from neurosim.engine.activity import Activity
from neurosim.engine.dynamics.windows import DivergenceError
from neurosim.engine.jit import announcing_compilation
from neurosim.engine.noc.simulator import Timing
from neurosim.errors import DoesNotFitError, InputError, NeurosimError
from neurosim.experiment.accuracy import second_is_as_near
from neurosim.experiment.config import as_mapping
from neurosim.experiment.notes import VERSIONS
from neurosim.hardware.chip import Chip
from neurosim.hardware.loader import list_hardware
from neurosim.mapping.checker import FittedNetwork, check_mapping, refuse_hopeless
from neurosim.mapping.core_mapping import CoreMapping, MappingFile
from neurosim.mapping.search.goal import MapperGoal
from neurosim.mapping.search.mapper import assign_layers, candidate_mappings
from neurosim.mapping.search.profile import ActivityProfile, measure_profile, profile_layout
from neurosim.mapping.search.slicing import slice_layers
from neurosim.network.model import Network
from neurosim.results.schema import WallTime


class PhaseTimer:
    def __init__(self) -> None:
        self.wall_s = WallTime(load=0, map=0, simulate=0, compare=0)

    @contextmanager
    def phase(self, name: str) -> Iterator[None]:
        """Loading or compiling kernels counts as `load`, in whichever phase first needs them."""
        started, loading = time.perf_counter(), list[float]()
        # Numba holds this lock both to compile and to read its cache.
        with announcing_compilation(), event.install_timer("numba:compiler_lock", loading.append):
            yield
        self.wall_s.load += sum(loading)
        setattr(self.wall_s, name, getattr(self.wall_s, name) + time.perf_counter() - started - sum(loading))


# Where a network would run that a chip lacks something for. Nothing is offered before it has been mapped.


Fits = Callable[[Network, Chip], bool]

_MOST_HOST_OPTIONS = 8
"""With more, so much of the network is on the host that the run says little about the chip."""


def with_alternatives(error: UnsupportedError, network: Network, chip: Chip, fits: Fits) -> UnsupportedError:
    """The same refusal, with a preset that runs the network and with layers that the host could take."""
    ways = []
    # A preset without a limit on its memory stands for another simulator's rules, not for a chip.
    presets = [preset for preset in list_hardware() if preset.core.synapse_memory is not None]
    for preset in sorted(presets, key=_assumed_share):
        if fits(network, preset):
            ways.append(Message("with ", Option("hardware", preset.name)))
            break
    for names in _ends_that_hold(error.layers, network):
        if len(names) <= _MOST_HOST_OPTIONS and fits(keep_on_host(network, names), chip):
            ways.append(Message(f"on {chip.name} with ", Option("host", names)))
            break
    if not ways:
        return error
    message = Message(error.message, " As it is, the network fits ", joined(", or ", ways), ".")
    return UnsupportedError(message, error.needs, error.layers)


def _assumed_share(chip: Chip) -> float:
    """A chip of which more is known is offered first, and an imagined one last."""
    return sum(figure.standing == "assumed" for figure in chip.figures.values()) / len(chip.figures)


def _ends_that_hold(blocked: list[str], network: Network) -> Iterator[list[str]]:
    """Sets of first and last layers that include the `blocked` ones, by their rising number of neurons."""
    choices = []
    for cut in range(len(blocked) + 1):
        names = set(blocked)
        for name in blocked[:cut]:
            names.update(layers_before(network, name))
        for name in blocked[cut:]:
            names.update(layers_after(network, name))
        choices.append(tuple(layer.name for layer in network.layers if layer.name in names))
    for choice in sorted(dict.fromkeys(choices), key=lambda names: sum(network[name].size for name in names)):
        yield list(choice)


_Placed = TypeVar("_Placed")


def activity_profile(network: Network, chip: Chip, inputs: Inputs) -> ActivityProfile | None:
    """What guides the mapper. One serves every goal, and every chip that leaves the layers as `hardware` does."""
    return _unless_diverging(deploy(network, chip, inputs.data.real_valued, "float").deployed, inputs)


def _unless_diverging(as_trained: DeployedNetwork, inputs: Inputs) -> ActivityProfile | None:
    try:
        return measure_profile(as_trained, inputs)
    except DivergenceError:
        return None


def deploy_and_map(
    trained: Network,
    hardware: Chip,
    goal: MapperGoal,
    inputs: Inputs | None,
    numerics: Numerics = "chip",
    mapping: CoreMapping | PathLike | None = None,
    threads: int = 1,
) -> tuple[Deployment, FittedNetwork]:
    """The network on the chip. If the chip lacks something, the refusal says where the network would run."""

    given = as_mapping(mapping, hardware)

    def placed(deployment: Deployment, chip: Chip) -> tuple[Deployment, FittedNetwork]:
        own = None if given is None else given.for_network(deployment.deployed.network)
        return deployment, map_onto_chip(deployment, chip, goal, inputs, mapping=own)

    def fits(network: Network, chip: Chip) -> bool:
        # Either reset will do, so there is no need to try them on the input.
        offered = candidate_deployments(network, chip, inputs, numerics, lambda *_: False)
        try:
            first_that_fits(offered, partial(map_onto_chip, goal=MapperGoal(effort="low")))
        except NeurosimError:
            return False
        return True

    trial = partial(second_is_as_near, threads=threads)
    mapped_layers = None if given is None else given.layer_names(trained)
    offered = candidate_deployments(
        trained, hardware, inputs, numerics, trial, named=dict(goal.pins), mapped_layers=mapped_layers
    )
    try:
        deployment, fitted = first_that_fits(offered, placed)
    except UnsupportedError as error:
        raise with_alternatives(error, trained, hardware, fits) from None
    return deployment.after(*given.notes) if isinstance(given, MappingFile) else deployment, fitted


def deployment_of_run(offered: Iterator[tuple[Deployment, Chip]], goal: MapperGoal, inputs: Inputs) -> Deployment:
    """The one that `run` would take, or the first if none fits. The mapper is asked only if there is no quicker way."""
    first, chip = next(offered)
    second = next(offered, None)
    if second is None or (not goal.pins and _fits_in_slices(first.deployed, chip, goal)):
        return first

    def placed(deployment: Deployment, chip: Chip) -> Deployment:
        map_onto_chip(deployment, chip, goal, inputs)
        return deployment

    try:
        return first_that_fits(chain([(first, chip), second], offered), placed)
    except DoesNotFitError:
        return first


def _fits_in_slices(deployed: DeployedNetwork, chip: Chip, goal: MapperGoal) -> bool:
    """If so the mapper succeeds, as slices are its last resort."""
    try:
        check_mapping(deployed, chip, slice_layers(deployed, chip, goal.available(chip)), "network", goal.max_cores)
    except NeurosimError:
        return False
    return True


def first_that_fits(
    offered: Iterable[tuple[Deployment, Chip]], place_on: Callable[[Deployment, Chip], _Placed]
) -> _Placed:
    """If none does, the refusal is that of the last, which needs the least."""
    for deployment, chip in offered:
        try:
            return place_on(deployment, chip)
        except DoesNotFitError as error:
            refusal = error
    if remedy := remedy_for_signs(deployment.stages["state"], chip):
        raise DoesNotFitError(Message(refusal.message, " ", remedy), refusal.needs)
    raise refusal


def map_onto_chip(
    deployment: Deployment,
    chip: Chip,
    goal: MapperGoal,
    inputs: Inputs | None = None,
    *,
    mapping: CoreMapping | None = None,
    profile: ActivityProfile | None = None,
) -> FittedNetwork:
    """The given `mapping`, or else the mapper's. A `profile` only saves time; one that does not suit is replaced."""
    if mapping is not None:
        goal.refuse_beside_mapping()
        return check_mapping(deployment.deployed, chip, mapping)
    deployed = deployment.deployed
    if chip.core.whole_layers:
        return check_mapping(deployed, chip, assign_layers(deployed, chip, goal), "network")
    if chip.core.synapses_read == "nonzero" and deployment.stages["weights"] is deployment.stages["neuron_model"]:
        # No weight was rounded, which on this chip could drop synapses. Use its own mapping, if that holds them all.
        with suppress(NeurosimError):
            own = _search(deployment.with_numerics("chip", chip), chip, goal, inputs, profile)
            return check_mapping(deployed, chip, own.mapping, "network", goal.max_cores)
    return _search(deployment, chip, goal, inputs, profile)


def _search(
    deployment: Deployment, chip: Chip, goal: MapperGoal, inputs: Inputs | None, profile: ActivityProfile | None
) -> FittedNetwork:
    deployed = deployment.deployed
    fewest = refuse_hopeless(deployed, chip, goal.available(chip))
    with announcing_compilation():
        if inputs is not None and not (profile and profile.suits(deployed)):
            as_trained = deployment.with_numerics("float", chip).deployed
            profile = (
                _unless_diverging(as_trained, inputs)
                if profile_layout(as_trained) == profile_layout(deployed)
                else None
            )
            profile = profile or measure_profile(deployed, inputs)
        offered = candidate_mappings(deployed, chip, goal, profile if inputs else None, fewest)
        return _first_accepted(offered, deployed, chip, goal)


def _first_accepted(
    offered: Iterable[CoreMapping], deployed: DeployedNetwork, chip: Chip, goal: MapperGoal
) -> FittedNetwork:
    refusal: NeurosimError = InputError(with_options("the network is too large to map with {pins}. Leave it out."))
    for mapping in offered:
        try:
            return check_mapping(deployed, chip, mapping, "pinned network" if goal.pins else "network", goal.max_cores)
        except DoesNotFitError as error:
            refusal = error
    raise refusal


def size_fields(inputs: Inputs, activity: Activity) -> dict[str, Any]:
    return {
        "samples": inputs.samples,
        "steps": inputs.steps,
        "mean_steps": activity.mean_steps,
        "chip_steps": activity.chip_steps,
    }


def cost_fields(
    fitted: FittedNetwork,
    activity: Activity,
    timing: Timing,
    ann_input: AnnInput,
    with_cores: bool = True,
    effects: Sequence[EventsPerSpike] = (),
) -> dict[str, Any]:
    """The result's fields on fit, counts, energy, time and memory."""
    counts = count_events(fitted.mapped, activity, effects)
    return dict(price_run(fitted, activity, counts, timing, ann_input, with_cores=with_cores))


def source_fields(trained: Network, inputs: Inputs, chip: Chip) -> dict[str, Any]:
    return {
        "neurosim_version": __version__,
        "network": trained.name,
        "conventions": dict(trained.conventions),
        "input": inputs.data.name,
        "encoding": inputs.data.encoding,
        "seed": inputs.data.seed,
        "hardware": chip.name,
        "figures": chip.figures,
        "versions": VERSIONS,
    }


def mapper_fields(mapping: CoreMapping | PathLike | None, goal: MapperGoal) -> dict[str, Any]:
    if mapping is not None:
        return {"mapping": "given" if isinstance(mapping, CoreMapping) else str(mapping)}
    return {"mapping": "automatic", "goal": asdict(goal) | {"pins": {layer: list(cores) for layer, cores in goal.pins}}}
