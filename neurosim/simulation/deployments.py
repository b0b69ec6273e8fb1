"""The ways in which a chip could run a network: the most accurate first, and of those the cheapest.

Equivalent forms of a network trade work for memory. A chip that subtracts the threshold with a second compartment
can also reset to zero, in half the room. One whose neurons burst can run a loop with weaker weights.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

import numpy as np

from neurosim.data.inputs import Inputs
from neurosim.deploy.deployment import Deployment, Numerics, deploy, in_stored_form
from neurosim.deploy.forms import Form, in_form
from neurosim.deploy.neuron_model import bursting_loops, subtracts_by_compartment
from neurosim.deploy.pipeline import Pipeline
from neurosim.engine.activity import simulate
from neurosim.engine.dynamics import DivergenceError
from neurosim.hardware.loading import load_hardware
from neurosim.hardware.schema import Hardware
from neurosim.network.model import Network
from neurosim.network.rewriting import SUM

Trial = Callable[[Deployment, Deployment, Inputs], bool]
"""As `second_is_as_near`, which a sweep wraps so as to run it once for many designs."""

_TRIAL_SAMPLES = 256
_TRIAL_UPDATES = 2**29
"""Of neurons, in one pass: about a second's work. A larger network is tried on fewer samples."""

_NO_ROOM = "The network does not fit with the second compartment that a subtracting reset takes, so it resets to zero."
_NO_ROOM_FOR_CHEAPEST = "The network does not fit in its cheapest form, so it runs in a smaller one."
_NO_GAIN = (
    "On this input a reset to zero gives the trained network's answers at least as well as a subtracting one, which "
    "would take a second compartment."
)
_WEAKER_LOOPS = "On this input the chip's bursts disturb the loops less if their weights are not raised."


def second_is_as_near(first: Deployment, second: Deployment, inputs: Inputs, threads: int = 1) -> bool:
    """Whether the second changes fewer of the trained network's classes, or as many and its outputs no more.

    Before that, the one loses that runs away to more doublings of the trained spikes. Labels play no part, so the
    accuracy that is then reported was not chosen on them.
    """
    trained = first.stages["trained"]
    updates = int(trained.network.starts[-1]) * inputs.steps
    samples = int(np.clip(_TRIAL_UPDATES // updates, 1, _TRIAL_SAMPLES))
    tried = inputs.fair_draw(samples)

    def error(pipeline: Pipeline) -> tuple[int, int, float]:
        own, _ = simulate(pipeline, tried, threads)
        doublings = np.log2(max(own.trained_spikes() / max(expected.trained_spikes(), 1), 1))
        wrong_classes = np.count_nonzero(own.classify()[0] != expected.classify()[0])
        return int(doublings), int(wrong_classes), float(np.abs(own.outcome.outputs - expected.outcome.outputs).sum())

    try:
        expected, _ = simulate(trained, tried, threads)
        return error(second.pipeline) <= error(first.pipeline)
    except DivergenceError:
        return False


def deployments(
    trained: Network,
    hardware: Hardware,
    inputs: Inputs | None,
    numerics: Numerics = "chip",
    trial: Trial = second_is_as_near,
    *,
    named: Iterable[str] = (),
    mapped: frozenset[str] | None = None,
) -> Iterator[tuple[Deployment, Hardware]]:
    """Each with the chip as it is set up for it. A later one is for when an earlier one does not fit.

    Each has the layers that the user has `named`. With a given mapping, it has those that are `mapped`.
    """
    real_input = inputs is not None and inputs.data.real_valued
    forms = _forms(trained, hardware, real_input, frozenset(named), mapped)
    for deployment, chip in _by_reset(trained, hardware, inputs, numerics, trial, forms[0]):
        if inputs is not None and numerics == "chip":
            deployment, chip = _by_loop_gain(trained, deployment, chip, inputs, trial)
        yield deployment, chip
        yield from _in_other_forms(trained, deployment, chip, numerics, forms[1:])


def _by_loop_gain(
    trained: Network, raised: Deployment, hardware: Hardware, inputs: Inputs, trial: Trial
) -> tuple[Deployment, Hardware]:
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
    trained: Network, first: Deployment, chip: Hardware, numerics: Numerics, forms: list[Form]
) -> Iterator[tuple[Deployment, Hardware]]:
    """Those of the `forms` that differ from the first deployment's, and from one another."""
    real_input = first.pipeline.real_input
    tried = {_outline(first.stages["trained"].network)}
    why_this_chip = _why_this_chip(first)
    for form in forms:
        if (outline := _outline(in_stored_form(trained, chip, real_input, form))) not in tried:
            tried.add(outline)
            yield deploy(trained, chip, real_input, numerics, form).after(*why_this_chip, _NO_ROOM_FOR_CHEAPEST), chip


def _by_reset(
    trained: Network, hardware: Hardware, inputs: Inputs | None, numerics: Numerics, trial: Trial, form: Form
) -> Iterator[tuple[Deployment, Hardware]]:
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

    def zeroing(note: str) -> tuple[Deployment, Hardware]:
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
    trained: Network, hardware: Hardware, real_input: bool, named: frozenset[str], mapped: frozenset[str] | None
) -> list[Form]:
    """In the order in which they are tried."""
    cheapest = Form(kept=named)
    smallest = Form(smallest=True, kept=named)
    may_choose_storage = hardware.core.synapse_storage == "cheapest"
    if mapped is None:
        if not may_choose_storage:
            return [cheapest, smallest]
        return [cheapest, replace(cheapest, storage="smallest"), replace(smallest, storage="smallest")]
    form = Form(kept=mapped, only_kept=True)
    added = {name for name in mapped if name.endswith(SUM) or (name in trained.index and trained[name].is_added)}
    for own in (cheapest, smallest):
        layers = in_form(trained, real_input, hardware, own).layers
        if added == {layer.name for layer in layers if layer.is_added}:
            form = own
            break
    if not may_choose_storage:
        return [form]
    return [form, replace(form, storage="smallest"), replace(form, storage="written")]


def _outline(network: Network) -> tuple[object, ...]:
    """Equal for two forms of one network if they have the same layers, stored in the same ways."""
    return tuple((p.source, p.target, type(p.connectivity), p.connectivity.is_listed) for p in network.projections)
