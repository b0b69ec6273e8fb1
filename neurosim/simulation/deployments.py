"""The ways in which a chip could run a network, the most accurate first.

A chip that subtracts the threshold with a second compartment can also reset to zero, in half the room. One whose
axons have a single sign can do without second axons, if each source gives up its weaker sign.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from neurosim.data.inputs import Inputs
from neurosim.deploy.deployment import Deployment, Numerics, deploy
from neurosim.deploy.neuron_model import subtracts_by_compartment
from neurosim.deploy.pipeline import Pipeline
from neurosim.deploy.signs import mixed_sources
from neurosim.engine.activity import simulate
from neurosim.engine.dynamics import DivergenceError
from neurosim.hardware.loading import load_hardware
from neurosim.hardware.schema import Hardware
from neurosim.network.model import Network

Trial = Callable[[Deployment, Deployment, Inputs], bool]
"""As `zero_reset_is_as_near`, which a sweep wraps so as to run it once for many designs."""

_TRIAL_SAMPLES = 256
_TRIAL_UPDATES = 2**29
"""Of neurons, in one pass: about a second's work. A larger network is tried on fewer samples."""

_NO_ROOM = "The network does not fit with the second compartment that a subtracting reset takes, so it resets to zero."
_NO_SECOND_AXONS = "The network does not fit with the second axon that a source with weights of both signs takes."
_NO_GAIN = (
    "On this input a reset to zero gives the trained network's answers at least as well as a subtracting one, which "
    "would take a second compartment."
)


def zero_reset_is_as_near(subtracting: Deployment, zeroing: Deployment, inputs: Inputs, threads: int = 1) -> bool:
    """Whether a reset to zero changes fewer of the trained network's classes, or as many and its outputs no more.

    Labels play no part, so the accuracy that is then reported was not chosen on them.
    """
    trained = subtracting.stages["trained"]
    updates = int(trained.network.starts[-1]) * inputs.steps
    samples = int(np.clip(_TRIAL_UPDATES // updates, 1, _TRIAL_SAMPLES))
    tried = inputs.fair_draw(samples)

    def error(pipeline: Pipeline) -> tuple[int, float]:
        own, _ = simulate(pipeline, tried, threads)
        wrong_classes = np.count_nonzero(own.classify()[0] != expected.classify()[0])
        return int(wrong_classes), float(np.abs(own.outcome.outputs - expected.outcome.outputs).sum())

    try:
        expected, _ = simulate(trained, tried, threads)
        return error(zeroing.pipeline) <= error(subtracting.pipeline)
    except DivergenceError:
        return False


def deployments(
    trained: Network,
    hardware: Hardware,
    inputs: Inputs | None,
    numerics: Numerics = "chip",
    trial: Trial = zero_reset_is_as_near,
) -> Iterator[tuple[Deployment, Hardware]]:
    """Each with the chip as it is set up for it. A later one is for when an earlier one does not fit."""
    for deployment, chip in _by_reset(trained, hardware, inputs, numerics, trial):
        yield deployment, chip
    # As trained, the weights keep both signs whether or not there is room.
    if numerics == "chip" and chip.core.weight_signs == "two_axons" and mixed_sources(deployment.stages["state"]):
        chip = load_hardware(chip, {"core.weight_signs": "stronger"})
        one_sign = deploy(trained, chip, deployment.pipeline.real_input, numerics)
        yield replace(one_sign, notes=(_NO_SECOND_AXONS, *one_sign.notes)), chip


def _by_reset(
    trained: Network, hardware: Hardware, inputs: Inputs | None, numerics: Numerics, trial: Trial
) -> Iterator[tuple[Deployment, Hardware]]:
    real_input = inputs is not None and inputs.data.real_valued
    preferred = deploy(trained, hardware, real_input, numerics)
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
        deployment = deploy(trained, chip, real_input, numerics)
        return replace(deployment, notes=(note, *deployment.notes)), chip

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
