"""From the trained network to the one that a chip runs.

`deploy` makes one deployment, a cause of loss at a time. `ranked_deployments` lists the ways to run a network on a
chip: another form of it may take less memory, and a reset to zero takes half the room of one that subtracts.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

from neurosim.deploy.added_neurons import with_axon_for_each_sign, with_partial_sums, with_stronger_signs
from neurosim.deploy.crossbars import WeightLevels, in_crossbars, notes_on_crossbars, with_noise_drawn
from neurosim.deploy.forms import CHEAPEST, NetworkForm, as_stored, in_equivalent_form, notes_on_form, notes_on_storage
from neurosim.deploy.host import split_at_ports
from neurosim.deploy.learning import notes_on_rules
from neurosim.deploy.neuron_fallback import (
    bursting_loops,
    nearest_neurons,
    notes_on_equations,
    subtracts_by_compartment,
    with_compartments,
    with_merged_settings,
)
from neurosim.deploy.quantisation import check_layer_bits, quantise
from neurosim.deploy.schedule import DeployedNetwork, schedule_on_chip
from neurosim.hardware.chip import Chip
from neurosim.hardware.core_model import CoreModel
from neurosim.hardware.loader import load_hardware
from neurosim.network.model import Network
from neurosim.network.rewrites import SUM

Numerics = Literal["chip", "float"]
Trial = Callable[["Deployment", "Deployment"], bool]
"""Says whether the second deployment is as near to the trained network as the first. Only a simulation can tell."""

_NO_ROOM = "The network does not fit with the second compartment that a subtracting reset takes, so it resets to zero."
_NO_ROOM_FOR_CHEAPEST = "The network does not fit in its cheapest form, so it runs in a smaller one."
_NO_GAIN = (
    "On this input a reset to zero gives the trained network's answers at least as well as a subtracting one, which "
    "would take a second compartment."
)
_WEAKER_LOOPS = "On this input the chip's bursts disturb the loops less if their weights are not raised."


@dataclass(frozen=True, eq=False)
class Deployment:
    """One way to run a network on a chip, with the steps that led to it."""

    deployed: DeployedNetwork
    """What the chip runs."""
    chip: Chip
    """The chip as it is set up for this deployment, which may use fewer of its features than it has."""
    stages: dict[str, DeployedNetwork]
    """The network as `trained`, and after the `neuron_model`, the `weights` and the `state` have each been made the
    chip's. A stage that changes nothing is the same object as the one before. A chip with crossbars adds a
    last stage, `analog`."""
    notes: tuple[str, ...]
    form: NetworkForm
    other_draws: tuple[DeployedNetwork, ...] = ()
    """The `analog` stage with other draws of its cells' noise."""

    @property
    def same_layers(self) -> NetworkForm:
        """The form in which the `trained` stage keeps its layers when it is deployed again with other numerics."""
        return replace(self.form, smallest=False, kept=frozenset(self.stages["trained"].network.index), only_kept=True)

    def after(self, *notes: str) -> "Deployment":
        """Return the deployment with these notes before its own."""
        return replace(self, notes=(*notes, *self.notes))


def deploy(
    network: Network, chip: Chip, real_input: bool, numerics: Numerics = "chip", form: NetworkForm = CHEAPEST
) -> Deployment:
    """Return the network as the chip runs it. Raise an `UnsupportedError` if it needs something that the chip lacks."""
    trained, notes = with_compartments(_in_stored_form(network, chip, real_input, form), chip.neuron)
    nearest, changes = nearest_neurons(trained, chip)
    if numerics == "chip":
        modelled = schedule_on_chip(nearest, chip, real_input)
        rounded, final, losses, levels = _with_chip_arithmetic(modelled, chip, form)
        notes += changes + losses
    else:
        modelled = rounded = final = schedule_on_chip(trained, chip, real_input)
        levels = None
        notes += [f"Run as trained, and so not as {chip.name} would run it. {change}" for change in changes]
    notes += notes_on_equations(final.network, chip, rounds_weights=numerics == "chip")
    as_trained = modelled if modelled.network is trained else DeployedNetwork.unscheduled(trained, real_input)
    stages = {"trained": as_trained, "neuron_model": modelled, "weights": rounded, "state": final}
    marked = in_crossbars(final, chip, levels)
    with_added = with_partial_sums(with_axon_for_each_sign(marked, chip), chip)
    deployed = with_noise_drawn(with_added, chip, draw=0)
    other_draws: list[DeployedNetwork] = []
    if marked is not final:
        # Added neurons decide which rows share an ADC. Only in a loop, which they may stretch, are they a cause apart.
        is_added_to_loop = any(with_added.network[name].is_added for name in with_added.network.loops)
        analog = marked if is_added_to_loop else with_added
        stages["analog"] = deployed if analog is with_added else with_noise_drawn(analog, chip, draw=0)
        if levels and chip.crossbar.noise:
            other_draws = [with_noise_drawn(analog, chip, draw) for draw in range(1, chip.crossbar.draws)]
    return Deployment(
        deployed=deployed,
        chip=chip,
        stages=stages,
        notes=(
            *notes_on_form(network, trained),
            *notes_on_storage(final, chip),
            *notes_on_crossbars(deployed, chip),
            *notes,
        ),
        form=form,
        other_draws=tuple(other_draws),
    )


def _in_stored_form(network: Network, chip: Chip, real_input: bool, form: NetworkForm) -> Network:
    """Return the same function, with the layers and the storage that it will have on the chip."""
    network = in_equivalent_form(network, real_input, chip, form)
    network = split_at_ports(network, chip, real_input)
    return as_stored(network, real_input, chip, form.storage)


def _with_chip_arithmetic(
    modelled: DeployedNetwork, chip: Chip, form: NetworkForm
) -> tuple[DeployedNetwork, DeployedNetwork, list[str], WeightLevels | None]:
    """Return the network with the chip's weights, that with its state too, notes on what was lost, and its grids."""
    signed, sign_notes = with_stronger_signs(modelled, chip)
    quantised = quantise(signed, chip)
    rounded = quantised.rounded_weights
    final, merge_notes = with_merged_settings(quantised.integer, chip)
    if CoreModel.of(chip).drops_zero_weights and rounded is not modelled.network:
        # Rounding has made more zeros, so another storage may now be better.
        stored = as_stored(final, modelled.real_input, chip, form.storage)
        rounded = stored if rounded is final else rounded
        final = stored
    # One network is one stage, so that it is simulated once.
    stage_of = {network: replace(modelled, network=network) for network in (rounded, final)}
    stage_of[modelled.network] = modelled
    notes = [*sign_notes, *quantised.notes, *notes_on_rules(final, chip), *merge_notes]
    return stage_of[rounded], stage_of[final], notes, quantised.levels


def ranked_deployments(
    trained: Network,
    chip: Chip,
    real_input: bool,
    numerics: Numerics,
    trial: Trial | None,
    *,
    named: Iterable[str] = (),
    mapped_layers: frozenset[str] | None = None,
) -> Iterator[Deployment]:
    """Yield the most accurate deployments first, and of those the cheapest. Each is for when those before do not fit.

    Each has the layers that the user has `named`, or exactly the `mapped_layers` of a given mapping. Without data there
    is no `trial`.
    """
    check_layer_bits(trained, chip)
    first_form, *other_forms = _forms_to_try(trained, chip, real_input, frozenset(named), mapped_layers)
    deploy_on = partial(deploy, trained, real_input=real_input, numerics=numerics, form=first_form)
    for deployment in _with_each_reset(deploy_on, chip, numerics, trial):
        if trial and numerics == "chip":
            deployment = _with_better_loop_gain(deploy_on, deployment, trial)
        yield deployment
        tried = {_outline(deployment.stages["trained"].network)}
        for form in other_forms:
            outline = _outline(_in_stored_form(trained, deployment.chip, real_input, form))
            if outline not in tried:
                tried.add(outline)
                yield deploy_on(deployment.chip, form=form).after(*_notes_on_setup(deployment), _NO_ROOM_FOR_CHEAPEST)


def _forms_to_try(
    trained: Network, chip: Chip, real_input: bool, named: frozenset[str], mapped_layers: frozenset[str] | None
) -> list[NetworkForm]:
    cheapest = NetworkForm(kept=named)
    smallest = NetworkForm(kept=named, smallest=True)
    is_storage_fixed = chip.core.synapse_storage != "cheapest"
    if mapped_layers is None:
        if is_storage_fixed:
            return [cheapest, smallest]
        return [cheapest, replace(cheapest, storage="smallest"), replace(smallest, storage="smallest")]

    def has_the_mapped_layers(form: NetworkForm) -> bool:
        added = {layer.name for layer in in_equivalent_form(trained, real_input, chip, form).layers if layer.is_added}
        written = {population.name for population in trained.populations if population.is_added}
        return added == {name for name in mapped_layers if name.endswith(SUM) or name in written}

    as_mapped = NetworkForm(kept=mapped_layers, only_kept=True)
    form = next(filter(has_the_mapped_layers, (cheapest, smallest)), as_mapped)
    if is_storage_fixed:
        return [form]
    return [form, replace(form, storage="smallest"), replace(form, storage="written")]


def _with_each_reset(
    deploy_on: Callable[[Chip], Deployment], chip: Chip, numerics: Numerics, trial: Trial | None
) -> Iterator[Deployment]:
    """Yield the deployment whose reset subtracts through a second compartment, and the one that resets to zero."""
    preferred = deploy_on(chip)
    trained_layers = preferred.stages["trained"].network.layers
    subtracting = [layer.name for layer in trained_layers if subtracts_by_compartment(layer.model, chip.neuron)]
    if not subtracting:
        yield preferred
        return

    def resetting_to_zero() -> Deployment:
        other_uses = [use for use in chip.neuron.second_compartment if use != "subtract"]
        return deploy_on(load_hardware(chip, {"neuron.second_compartment": other_uses}))

    # A neuron that lost its bursts is not the trained one with either reset, so only a trial can tell the nearer.
    modelled = preferred.stages["neuron_model"].network
    if trial and any(modelled[name].max_spikes for name in subtracting):
        cheaper = resetting_to_zero().after(_NO_GAIN)
        if trial(preferred, cheaper):
            yield cheaper
            return
    yield preferred
    # As trained, the neurons subtract whether or not there is room, and must be priced so.
    if numerics == "chip":
        yield resetting_to_zero().after(_NO_ROOM)


def _with_better_loop_gain(deploy_on: Callable[[Chip], Deployment], raised: Deployment, trial: Trial) -> Deployment:
    """Weaken the loops if that helps. One that single spikes held in check may run away once its neurons burst."""
    chip = raised.chip
    if chip.neuron.loop_weights == "raised" and bursting_loops(raised.stages["trained"].network, chip.neuron):
        weaker = deploy_on(load_hardware(chip, {"neuron.loop_weights": "written"}))
        if trial(raised, weaker):
            return weaker.after(*_notes_on_setup(raised), _WEAKER_LOOPS)
    return raised


def _notes_on_setup(deployment: Deployment) -> list[str]:
    """Return the notes that say why its chip is not set up as it was given."""
    return [note for note in deployment.notes if note in (_NO_ROOM, _NO_GAIN, _WEAKER_LOOPS)]


def _outline(network: Network) -> tuple[object, ...]:
    """Return a value that is equal for two forms of a network if they have the same layers, stored in the same ways."""
    return tuple((p.route, type(p.connectivity), p.connectivity.is_listed) for p in network.projections)
