"""The network as the chip can hold it: rounded weights, and the nearest neuron model."""

from dataclasses import replace

import numpy as np

from neurosim.arrays import Floats
from neurosim.hardware.schema import Hardware, NeuronModel
from neurosim.network.model import Network, Population, Projection, Reset


def for_chip(network: Network, hardware: Hardware) -> tuple[Network, list[str]]:
    """The changed network, and a note on each change."""
    notes: list[str] = []
    populations = tuple(_nearest_neuron(layer, hardware.neuron, notes) for layer in network.populations)
    rounded: dict[Projection, Projection] = {}
    for layer in network.layers:
        incoming = [projection for projection in network.into(layer.name) if projection.weighted]
        before = [projection.connectivity.weights for projection in incoming]
        after = round_weights(before, hardware.bits.weight)
        for projection, weights in zip(incoming, after, strict=True):
            rounded[projection] = replace(projection, connectivity=projection.connectivity.with_weights(weights))
        if lost := sum(map(np.count_nonzero, before)) - sum(map(np.count_nonzero, after)):
            notes.append(
                f"{layer.name}: {lost:,} of {sum(map(np.size, before)):,} weights became zero at "
                f"{hardware.bits.weight} bits."
            )
    projections = tuple(rounded.get(projection, projection) for projection in network.projections)
    return replace(network, populations=populations, projections=projections), notes


def round_weights(arrays: list[Floats], bits: int) -> list[Floats]:
    """Onto one symmetric grid, since all the arrays add into the same accumulators."""
    largest = max((float(np.abs(array).max(initial=0)) for array in arrays), default=0.0)
    if largest == 0:
        return arrays
    step = largest / (2 ** (bits - 1) - 1)
    binary_step = 2.0 ** np.ceil(np.log2(step))
    if not any(np.fmod(array, binary_step).any() for array in arrays):
        return arrays
    return [(np.rint(array.astype(np.float64) / step) * step).astype(np.float32) for array in arrays]


def _nearest_neuron(population: Population, chip: NeuronModel, notes: list[str]) -> Population:
    neuron = population.neuron
    if neuron is None or neuron.threshold is None:
        return population
    if chip.reset not in ("any", neuron.reset):
        notes.append(f"{population.name}: trained with reset '{neuron.reset}'; the chip runs '{chip.reset}'.")
        neuron = replace(neuron, reset=Reset(chip.reset))
    if neuron.multi_spike and not chip.multi_spike:
        notes.append(f"{population.name}: trained with several spikes per step; the chip emits at most one.")
        neuron = replace(neuron, multi_spike=False)
    return replace(population, neuron=neuron)
