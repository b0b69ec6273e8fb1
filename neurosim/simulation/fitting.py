"""Putting a network on a chip, and the verdict on it."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from typing import TypeVar, Unpack

from neurosim.data.inputs import Inputs
from neurosim.deploy.axons import Placement
from neurosim.deploy.capabilities import UnsupportedError
from neurosim.deploy.deployment import Deployment, Numerics, deploy
from neurosim.deploy.host import HostLayers, keep_on_host
from neurosim.deploy.limits import mapping_needs, network_needs, refuse_unmet
from neurosim.deploy.mapping import Mapping
from neurosim.deploy.mapping_file import MappingFile
from neurosim.deploy.pipeline import Pipeline
from neurosim.deploy.relays import with_relays
from neurosim.deploy.signs import remedy_for_signs
from neurosim.deploy.usage import Usage, measure_usage
from neurosim.engine.dynamics import DivergenceError
from neurosim.engine.jit import announcing_compilation
from neurosim.errors import DoesNotFitError, InputError, NeurosimError
from neurosim.files import PathLike
from neurosim.hardware.loading import DEFAULT_PRESET, load_hardware
from neurosim.hardware.schema import Hardware
from neurosim.mapper.feasibility import refuse_hopeless
from neurosim.mapper.goal import Goal
from neurosim.mapper.profile import Profile, layout, measure_profile
from neurosim.mapper.search import candidates
from neurosim.mapper.slicing import slice_layers
from neurosim.network.model import Network
from neurosim.result import Fit
from neurosim.simulation.alternatives import with_alternatives
from neurosim.simulation.arguments import (
    DataLike,
    HardwareLike,
    MapperOptions,
    NetworkLike,
    as_goal,
    as_mapping,
    as_network,
    network_and_inputs,
)
from neurosim.simulation.caveats import notes_on_deploying, notes_on_reading
from neurosim.simulation.deployments import deployments, second_is_as_near

_Placed = TypeVar("_Placed")


@dataclass(frozen=True)
class Fitted:
    placement: Placement
    usage: Usage
    fit: Fit
    notes: tuple[str, ...] = ()
    """From `fit_network`: what `run` would note before it simulates."""

    @property
    def mapping(self) -> Mapping:
        return self.placement.mapping


def activity_profile(network: Network, hardware: Hardware, inputs: Inputs) -> Profile | None:
    """What guides the mapper. One serves every goal, and every chip that leaves the layers as `hardware` does."""
    return _unless_diverging(deploy(network, hardware, inputs.data.real_valued, "float").pipeline, inputs)


def _unless_diverging(as_trained: Pipeline, inputs: Inputs) -> Profile | None:
    try:
        return measure_profile(as_trained, inputs)
    except DivergenceError:
        return None


def deploy_and_place(
    trained: Network,
    hardware: Hardware,
    goal: Goal,
    inputs: Inputs | None,
    numerics: Numerics = "chip",
    mapping: Mapping | PathLike | None = None,
    threads: int = 1,
) -> tuple[Deployment, Fitted]:
    """The network on the chip. If the chip lacks something, the refusal says where the network would run."""

    given = as_mapping(mapping, hardware)

    def placed(deployment: Deployment, chip: Hardware) -> tuple[Deployment, Fitted]:
        own = None if given is None else given.for_network(deployment.pipeline.network)
        return deployment, place(deployment, chip, goal, inputs, mapping=own)

    def fits(network: Network, chip: Hardware) -> bool:
        # Either reset will do, so there is no need to try them on the input.
        offered = deployments(network, chip, inputs, numerics, trial=lambda *_: False)
        try:
            first_that_fits(offered, partial(place, goal=Goal(effort="low")))
        except NeurosimError:
            return False
        return True

    trial = partial(second_is_as_near, threads=threads)
    mapped = None if given is None else given.layer_names(trained)
    offered = deployments(trained, hardware, inputs, numerics, trial, named=dict(goal.pins), mapped=mapped)
    try:
        deployment, fitted = first_that_fits(offered, placed)
    except UnsupportedError as error:
        raise with_alternatives(error, trained, hardware, fits) from None
    return deployment.after(*given.notes) if isinstance(given, MappingFile) else deployment, fitted


def deployment_of_run(offered: Iterator[tuple[Deployment, Hardware]], goal: Goal, inputs: Inputs) -> Deployment:
    """The one that `run` would take, or the first if none fits. The mapper is asked only if there is no quicker way."""
    first, chip = next(offered)
    second = next(offered, None)
    if second is None or (not goal.pins and _fits_in_slices(first.pipeline, chip, goal)):
        return first

    def placed(deployment: Deployment, chip: Hardware) -> Deployment:
        place(deployment, chip, goal, inputs)
        return deployment

    try:
        return first_that_fits(chain([(first, chip), second], offered), placed)
    except DoesNotFitError:
        return first


def _fits_in_slices(pipeline: Pipeline, hardware: Hardware, goal: Goal) -> bool:
    """If so the mapper succeeds, as slices are its last resort."""
    try:
        judge(pipeline, hardware, slice_layers(pipeline, hardware, goal.available(hardware)), "network", goal.max_cores)
    except NeurosimError:
        return False
    return True


def first_that_fits(
    offered: Iterable[tuple[Deployment, Hardware]], place_on: Callable[[Deployment, Hardware], _Placed]
) -> _Placed:
    """If none does, the refusal is that of the last, which needs the least."""
    for deployment, chip in offered:
        try:
            return place_on(deployment, chip)
        except DoesNotFitError as error:
            refusal = error
    if remedy := remedy_for_signs(deployment.stages["state"], chip):
        raise DoesNotFitError(f"{refusal} {remedy}", refusal.needs)
    raise refusal


def place(
    deployment: Deployment,
    hardware: Hardware,
    goal: Goal,
    inputs: Inputs | None = None,
    *,
    mapping: Mapping | None = None,
    profile: Profile | None = None,
) -> Fitted:
    """The given `mapping`, or else the mapper's. A `profile` only saves time; one that does not suit is replaced."""
    if mapping is not None:
        goal.refuse_beside_mapping()
        return judge(deployment.pipeline, hardware, mapping)
    pipeline = deployment.pipeline
    if hardware.core.whole_layers:
        # Imported late, as SciPy's optimisers are slow to load.
        from neurosim.mapper.whole_layers import assign_layers

        return judge(pipeline, hardware, assign_layers(pipeline, hardware, goal), "network")
    if hardware.core.synapses_read == "nonzero" and deployment.stages["weights"] is deployment.stages["neuron_model"]:
        # No weight was rounded, which on this chip could drop synapses. Use its own mapping, if that holds them all.
        with suppress(NeurosimError):
            own = _search(deployment.with_numerics("chip", hardware), hardware, goal, inputs, profile)
            return judge(pipeline, hardware, own.mapping, "network", goal.max_cores)
    return _search(deployment, hardware, goal, inputs, profile)


def _search(
    deployment: Deployment, hardware: Hardware, goal: Goal, inputs: Inputs | None, profile: Profile | None
) -> Fitted:
    pipeline = deployment.pipeline
    fewest = refuse_hopeless(pipeline, hardware, goal.available(hardware))
    with announcing_compilation():
        if inputs is not None and not (profile and profile.suits(pipeline)):
            as_trained = deployment.with_numerics("float", hardware).pipeline
            profile = _unless_diverging(as_trained, inputs) if layout(as_trained) == layout(pipeline) else None
            profile = profile or measure_profile(pipeline, inputs)
        offered = candidates(pipeline, hardware, goal, profile if inputs else None, fewest)
        return _first_accepted(offered, pipeline, hardware, goal)


def _first_accepted(offered: Iterable[Mapping], pipeline: Pipeline, hardware: Hardware, goal: Goal) -> Fitted:
    refusal: NeurosimError = InputError("the network is too large to map with --pin. Leave it out.")
    for mapping in offered:
        try:
            return judge(pipeline, hardware, mapping, "pinned network" if goal.pins else "network", goal.max_cores)
        except DoesNotFitError as error:
            refusal = error
    raise refusal


def judge(
    pipeline: Pipeline, hardware: Hardware, mapping: Mapping, subject: str = "mapping", max_cores: int | None = None
) -> Fitted:
    """The same checker judges a given mapping and the mapper's, with any relays that it needs."""
    own = mapping.of_layers(pipeline.network)
    own.check_covers(pipeline.network, hardware.system)
    placement = with_relays(Placement(pipeline, hardware, own), max_cores, mapping)
    placement.mapping.check_covers(placement.pipeline.network, hardware.system)
    usage = measure_usage(placement)
    needs = [*mapping_needs(placement, usage), *network_needs(placement.pipeline, hardware)]
    refuse_unmet(subject, needs, hardware)
    return Fitted(placement, usage, Fit.of(needs))


def fit_network(
    network: NetworkLike,
    hardware: HardwareLike = DEFAULT_PRESET,
    *,
    data: DataLike | None = None,
    host: HostLayers = None,
    **mapper: Unpack[MapperOptions],
) -> Fitted:
    """The `mapping` that `run` would find with the same keywords, and its `fit`.

    Without `data`, the input is taken to be spikes.
    """
    trained, inputs = (as_network(network), None) if data is None else network_and_inputs(network, data)
    goal, chip = as_goal(mapper, inputs), load_hardware(hardware)
    deployment, fitted = deploy_and_place(keep_on_host(trained, host), chip, goal, inputs)
    notes = notes_on_reading(trained, inputs) + notes_on_deploying(deployment, fitted.placement.pipeline, chip)
    return replace(fitted, notes=tuple(notes))


def map_network(
    network: NetworkLike,
    hardware: HardwareLike = DEFAULT_PRESET,
    *,
    data: DataLike | None = None,
    host: HostLayers = None,
    **mapper: Unpack[MapperOptions],
) -> Mapping:
    return fit_network(network, hardware, data=data, host=host, **mapper).mapping
