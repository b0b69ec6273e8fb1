"""Where a chip lacks a behaviour, its nearest one."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from neurosim.hardware.schema import Hardware
from neurosim.hardware.sections import NeuronModel
from neurosim.network.model import Network, Neuron, Population, Reset

_Change = tuple[str, dict[str, Any]]
# A current that never decays has no steady state to match; it is treated as one that lasts so many steps.
_LONGEST_CURRENT_STEPS = 1024


def nearest_neurons(network: Network, hardware: Hardware) -> tuple[Network, list[str]]:
    """The network itself if the chip runs it as it is; and a note on each kind of change."""
    changed: dict[str, list[str]] = {}
    populations = []
    for population in network.populations:
        notes: list[str] = []
        if population.neuron is not None and not population.neuron.takes_max:
            population = _nearest(population, population.neuron, hardware.neuron, notes)
        populations.append(_capped(population, network, hardware, notes))
        for note in notes:
            changed.setdefault(note, []).append(population.name)
    if not changed:
        return network, []
    return replace(network, populations=tuple(populations)), [f"{', '.join(n)}: {note}." for note, n in changed.items()]


def _nearest(population: Population, neuron: Neuron, chip: NeuronModel, notes: list[str]) -> Population:
    biases = dict(population.biases)
    if neuron.syn_decay is not None and 0 in biases and "bias_into_current" not in chip.features:
        notes.append("the bias goes straight into the potential, at its steady-state size")
        neuron = replace(neuron, leak=neuron.leak + neuron.gain * _steady_gain(neuron) * biases.pop(0))
    for note, fields in (*_dynamics(neuron, chip), *_firing(neuron, chip)):
        notes.append(note)
        neuron = replace(neuron, **fields)
    return replace(population, neuron=neuron, biases=biases)


def _steady_gain(neuron: Neuron) -> Any:
    return neuron.syn_gain / np.maximum(1 - np.asarray(neuron.syn_decay), 1 / _LONGEST_CURRENT_STEPS)


def _dynamics(neuron: Neuron, chip: NeuronModel) -> Iterator[_Change]:
    if neuron.syn_decay is not None and chip.current == "none":
        fields = {"syn_decay": None, "syn_gain": 1.0, "gain": neuron.gain * _steady_gain(neuron)}
        yield "the chip has no synaptic current, so each input arrives whole, at once", fields
    if chip.current == "decays_after_input" and (neuron.syn_decay is None or np.any(neuron.syn_decay < 0.25)):
        whole = 1.0 if neuron.syn_decay is None else _steady_gain(neuron)
        decay = np.maximum(0.0 if neuron.syn_decay is None else neuron.syn_decay, 0.5)
        fields = {"syn_decay": decay, "syn_gain": whole * (1 - decay)}
        yield "the chip's synaptic current at most halves in a step, so inputs are spread out", fields
    # A neuron that keeps nothing needs no leak: its state is cleared when it is read.
    if chip.leak == "constant" and np.any((neuron.decay != 1) & (neuron.decay != 0)):
        yield "the chip has no exponential leak, so the potential does not decay", {"decay": 1.0, "leak": 0.0}


def _firing(neuron: Neuron, chip: NeuronModel) -> Iterator[_Change]:
    if neuron.threshold is None:
        return
    kind = "zero" if neuron.reset in (Reset.ZERO, Reset.ZERO_LATE) else "subtract"
    if kind not in chip.reset or (neuron.reset.looks_back and "late_reset" not in chip.features):
        nearest = Reset(kind if kind in chip.reset else chip.reset[0])
        yield f"trained with reset '{neuron.reset}'; the chip runs '{nearest}'", {"reset": nearest}
    if np.any(neuron.v_min > -np.inf) and "floor" not in chip.features:
        yield "the chip has no floor for the potential", {"v_min": -np.inf}
    if neuron.refractory_steps and "refractory" not in chip.features:
        yield "the chip has no refractory period", {"refractory_steps": 0}
    if np.any(neuron.adaptation) and "adaptation" not in chip.features:
        yield "the chip has no adaptive threshold", {"adaptation": 0.0}


def _capped(population: Population, network: Network, hardware: Hardware, notes: list[str]) -> Population:
    caps = [hardware.io.max_input_spikes]
    if population.neuron is not None:
        caps = [
            hardware.neuron.max_spikes,
            hardware.io.max_output_spikes if population.name in network.outputs else None,
        ]
        caps *= population.neuron.multi_spike
    if (cap := min(filter(None, caps), default=None)) is None:
        return population
    notes.append(f"the chip carries at most {cap} spike(s) per neuron and step")
    return replace(population, max_spikes=cap)
