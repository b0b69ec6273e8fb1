"""From the trained network to the one that the chip runs, one cause of loss at a time."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Literal

from neurosim.data.dataset import Inputs
from neurosim.deploy.added_neurons import with_axon_for_each_sign, with_partial_sums, with_stronger_signs
from neurosim.deploy.forms import CHEAPEST, NetworkForm, as_stored, in_equivalent_form, notes_on_form, notes_on_storage
from neurosim.deploy.host import split_at_ports
from neurosim.deploy.neuron_fallback import (
    bursting_loops,
    nearest_neurons,
    subtracts_by_compartment,
    with_compartments,
    with_merged_settings,
)
from neurosim.deploy.quantisation import quantise
from neurosim.deploy.schedule import DeployedNetwork, schedule_on_chip
from neurosim.hardware.chip import Chip
from neurosim.hardware.loader import load_hardware
from neurosim.network.model import Network
from neurosim.network.rewrites import SUM

Numerics = Literal["chip", "float"]


@dataclass(frozen=True, eq=False)
class Deployment:
    deployed: DeployedNetwork
    """What the chip runs."""
    stages: dict[str, DeployedNetwork]
    """The network as `trained`, and after the `neuron_model`, the `weights` and the `state` have each been
    made the chip's. Where a step changes nothing, it has the same object as the one before."""
    notes: tuple[str, ...]
    form: NetworkForm

    def after(self, *notes: str) -> "Deployment":
        """With these notes before its own."""
        return replace(self, notes=(*notes, *self.notes))

    def with_numerics(self, numerics: Numerics, chip: Chip) -> "Deployment":
        """The same layers, with or without the chip's arithmetic."""
        trained = self.stages["trained"]
        form = NetworkForm(kept=frozenset(trained.network.index), only_kept=True, storage=self.form.storage)
        return deploy(trained.network, chip, trained.real_input, numerics, form)


def in_stored_form(network: Network, chip: Chip, real_input: bool, form: NetworkForm) -> Network:
    """The same function, with the layers and the storage that the chip will have."""
    network = split_at_ports(in_equivalent_form(network, real_input, chip, form), chip, real_input)
    return as_stored(network, real_input, chip, form.storage or chip.core.synapse_storage)


def deploy(
    network: Network, chip: Chip, real_input: bool, numerics: Numerics = "chip", form: NetworkForm = CHEAPEST
) -> Deployment:
    """Raises a `DoesNotFitError` if the network needs something that the chip lacks."""
    written = network
    network, notes = with_compartments(in_stored_form(written, chip, real_input, form), chip.neuron)
    modelled, changes = nearest_neurons(network, chip)
    if numerics == "float":
        modelled = network
        changes = [f"Run as trained, and so not as {chip.name} would run it. {change}" for change in changes]
    notes += changes
    scheduled = schedule_on_chip(modelled, chip, real_input)
    networks = dict.fromkeys(("neuron_model", "weights", "state"), scheduled.network)
    final = scheduled.network
    if numerics == "chip":
        signed, dropped = with_stronger_signs(scheduled, chip)
        quantised = quantise(signed, chip)
        final, merges = with_merged_settings(quantised.integer, chip)
        networks |= {"weights": quantised.rounded_weights, "state": final}
        notes += [*dropped, *quantised.notes, *merges]
    pipelines = {id(network): DeployedNetwork.unscheduled(network, real_input)}
    pipelines |= {id(stage): replace(scheduled, network=stage) for stage in networks.values()}
    if chip.core.synapses_read == "nonzero" and networks["weights"] is not scheduled.network:
        # Rounding has made more zeros, which this chip does not read.
        stored = as_stored(final, real_input, chip, form.storage or chip.core.synapse_storage)
        pipelines[id(final)] = replace(scheduled, network=stored)
    stages = {name: pipelines[id(stage)] for name, stage in {"trained": network, **networks}.items()}
    notes = [*notes_on_form(written, network), *notes_on_storage(stages["state"], chip), *notes]
    with_copies = with_axon_for_each_sign(stages["state"], chip)
    return Deployment(with_partial_sums(with_copies, chip), stages, tuple(notes), form)


# The ways in which a chip could run a network: the most accurate first, and of those the cheapest.
#
# Equivalent forms of a network trade work for memory. A chip that subtracts the threshold with a second compartment can
# also reset to zero, in half the room. One whose neurons burst can run a loop with weaker weights.


DeploymentTrial = Callable[[Deployment, Deployment, Inputs], bool]
"""Whether the second deployment is as near to the trained network as the first, which only a simulation can tell."""

_NO_ROOM = "The network does not fit with the second compartment that a subtracting reset takes, so it resets to zero."
_NO_ROOM_FOR_CHEAPEST = "The network does not fit in its cheapest form, so it runs in a smaller one."
_NO_GAIN = (
    "On this input a reset to zero gives the trained network's answers at least as well as a subtracting one, which "
    "would take a second compartment."
)
_WEAKER_LOOPS = "On this input the chip's bursts disturb the loops less if their weights are not raised."


def candidate_deployments(
    trained: Network,
    hardware: Chip,
    inputs: Inputs | None,
    numerics: Numerics,
    trial: DeploymentTrial,
    *,
    named: Iterable[str] = (),
    mapped_layers: frozenset[str] | None = None,
) -> Iterator[tuple[Deployment, Chip]]:
    """Each with the chip as it is set up for it. A later one is for when an earlier one does not fit.

    Each has the layers that the user has `named`. With a given mapping, it has those that are `mapped`.
    """
    real_input = inputs is not None and inputs.data.real_valued
    forms = _forms(trained, hardware, real_input, frozenset(named), mapped_layers)
    for deployment, chip in _by_reset(trained, hardware, inputs, numerics, trial, forms[0]):
        if inputs is not None and numerics == "chip":
            deployment, chip = _by_loop_gain(trained, deployment, chip, inputs, trial)
        yield deployment, chip
        yield from _in_other_forms(trained, deployment, chip, numerics, forms[1:])


def _by_loop_gain(
    trained: Network, raised: Deployment, hardware: Chip, inputs: Inputs, trial: DeploymentTrial
) -> tuple[Deployment, Chip]:
    """A loop that one spike a step held in check may run away at its trained gain, once its neurons burst."""
    if hardware.neuron.loop_weights == "raised" and bursting_loops(raised.stages["trained"].network, hardware):
        chip = load_hardware(hardware, {"neuron.loop_weights": "written"})
        written = deploy(trained, chip, inputs.data.real_valued, "chip", raised.form)
        if trial(raised, written, inputs):
            return written.after(*_why_this_chip(raised), _WEAKER_LOOPS), chip
    return raised, hardware


def _why_this_chip(deployment: Deployment) -> list[str]:
    return [note for note in deployment.notes if note in (_NO_ROOM, _NO_GAIN, _WEAKER_LOOPS)]


def _in_other_forms(
    trained: Network, first: Deployment, chip: Chip, numerics: Numerics, forms: list[NetworkForm]
) -> Iterator[tuple[Deployment, Chip]]:
    """Those of the `forms` that differ from the first deployment's, and from one another."""
    real_input = first.deployed.real_input
    tried = {_outline(first.stages["trained"].network)}
    why_this_chip = _why_this_chip(first)
    for form in forms:
        if (outline := _outline(in_stored_form(trained, chip, real_input, form))) not in tried:
            tried.add(outline)
            yield deploy(trained, chip, real_input, numerics, form).after(*why_this_chip, _NO_ROOM_FOR_CHEAPEST), chip


def _by_reset(
    trained: Network,
    hardware: Chip,
    inputs: Inputs | None,
    numerics: Numerics,
    trial: DeploymentTrial,
    form: NetworkForm,
) -> Iterator[tuple[Deployment, Chip]]:
    real_input = inputs is not None and inputs.data.real_valued
    preferred = deploy(trained, hardware, real_input, numerics, form)
    subtracting = [
        layer.name
        for layer in preferred.stages["trained"].network.layers
        if layer.neuron and subtracts_by_compartment(layer.neuron, hardware.neuron)
    ]
    if not subtracting:
        yield preferred, hardware
        return

    def zeroing(note: str) -> tuple[Deployment, Chip]:
        others = [behaviour for behaviour in hardware.neuron.second_compartment if behaviour != "subtract"]
        chip = load_hardware(hardware, {"neuron.second_compartment": others})
        return deploy(trained, chip, real_input, numerics, form).after(note), chip

    # A neuron that lost its bursts is not the trained one with either reset, so only a trial can tell the nearer.
    modelled = preferred.stages["neuron_model"].network
    if inputs is not None and any(modelled[name].max_spikes for name in subtracting):
        cheaper, chip = zeroing(_NO_GAIN)
        if trial(preferred, cheaper, inputs):
            yield cheaper, chip
            return
    yield preferred, hardware
    # As trained, the neurons subtract whether or not there is room, and must be priced so.
    if numerics == "chip":
        yield zeroing(_NO_ROOM)


def _forms(
    trained: Network, chip: Chip, real_input: bool, named: frozenset[str], mapped_layers: frozenset[str] | None
) -> list[NetworkForm]:
    """In the order in which they are tried."""
    cheapest = NetworkForm(kept=named)
    smallest = NetworkForm(smallest=True, kept=named)
    may_choose_storage = chip.core.synapse_storage == "cheapest"
    if mapped_layers is None:
        if not may_choose_storage:
            return [cheapest, smallest]
        return [cheapest, replace(cheapest, storage="smallest"), replace(smallest, storage="smallest")]
    form = NetworkForm(kept=mapped_layers, only_kept=True)
    added = {name for name in mapped_layers if name.endswith(SUM) or (name in trained.index and trained[name].is_added)}
    for own in (cheapest, smallest):
        layers = in_equivalent_form(trained, real_input, chip, own).layers
        if added == {layer.name for layer in layers if layer.is_added}:
            form = own
            break
    if not may_choose_storage:
        return [form]
    return [form, replace(form, storage="smallest"), replace(form, storage="written")]


def _outline(network: Network) -> tuple[object, ...]:
    """Equal for two forms of one network if they have the same layers, stored in the same ways."""
    return tuple((p.source, p.target, type(p.connectivity), p.connectivity.is_listed) for p in network.projections)
