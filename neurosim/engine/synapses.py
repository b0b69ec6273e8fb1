"""Adding a step's events, through one projection, into its target's accumulators."""

import numpy as np

from neurosim.arrays import Floats, Indices
from neurosim.engine.jit import inlined, u64
from neurosim.engine.lanes import add_scaled, first_lanes, load, store
from neurosim.engine.neurons import touched
from neurosim.engine.program import Program
from neurosim.engine.routes import CHANNELS, FIRST_COLUMN, FIRST_ROW, LAST_COLUMN, LAST_ROW
from neurosim.engine.scanning import list_above
from neurosim.engine.state import State

# Adding this turns -0.0, the mark of an untouched accumulator, into +0.0.
_TOUCH = np.float32(0)


@inlined
def deliver(program: Program, route: np.void, state: State, count: int, sums: Floats, are_spikes: bool) -> None:
    """`sums` must be followed by a vector's worth of memory, which is read and written back."""
    neurons, values = state.fired[:count], state.values[:count]
    if route["is_sparse"]:
        _through_sparse(program, route, neurons, values, sums)
        return
    unit_of, units = program.unit_of[route["unit_of"] :], state.units
    if route["n_units"] and are_spikes:
        # The neurons of one pooling window have the same synapses, so their spikes go through together.
        pooled, values = state.pooled[: route["n_units"]], state.pooled_values
        for event in range(count):
            pooled[unit_of[neurons[event]]] += state.values[event]
        count = list_above(pooled, np.float32(0), units)
        for event in range(count):
            values[event], pooled[units[event]] = pooled[units[event]], 0
    else:
        for event in range(count):
            units[event] = unit_of[neurons[event]]
    _through_kernel(program, route, units[:count], values, sums, are_spikes)


@inlined
def _through_sparse(program: Program, route: np.void, neurons: Indices, values: Floats, sums: Floats) -> None:
    spans, targets, weights = program.spans[route["spans"] :], program.sparse_targets, program.weights
    offset = route["weights"]
    for event in range(len(neurons)):
        neuron, value = neurons[event], values[event]
        for synapse in range(spans[neuron], spans[neuron + 1]):
            sums[targets[u64(synapse)]] += weights[u64(offset + synapse)] * value + _TOUCH


@inlined
def _through_kernel(
    program: Program, route: np.void, units: Indices, values: Floats, sums: Floats, are_spikes: bool
) -> None:
    """Neighbouring events of one pixel have the same targets, whose sums stay in registers for all of them."""
    runs, weights = program.runs, program.weights[route["weights"] :]
    place_of, weights_of = program.unit_places[route["units"] :], program.unit_weights[route["units"] :]
    places = program.places[route["places"] :]
    first, count = u64(0), u64(len(units))
    while first < count:
        place, end = place_of[units[first]], first
        while end < count and place_of[units[end]] == place:
            units[end] = weights_of[units[end]]
            end += u64(1)
        for column in range(places[place, FIRST_COLUMN], places[place, LAST_COLUMN]):
            target, weight, length = places[place, CHANNELS] + runs[column, 0], runs[column, 1], runs[column, 2]
            for row in range(places[place, FIRST_ROW], places[place, LAST_ROW]):
                start = target + runs[row, 0]
                _add_run(sums, start, weights, weight + runs[row, 1], length, units, values, first, end)
                # A negative value times a zero weight is -0.0.
                for n in range(start, start if are_spikes else start + length):
                    sums[n] += _TOUCH
        first = end


@inlined
def _add_run(
    sums: Floats,
    target: int,
    weights: Floats,
    weight: int,
    length: int,
    offsets: Indices,
    values: Floats,
    first: int,
    end: int,
) -> None:
    stop = target + length
    while target + u64(64) <= stop:
        wide = load(sums, target, 64)
        for event in range(first, end):
            wide = add_scaled(weights, weight + offsets[event], values[event], wide)
        store(sums, target, wide)
        target, weight = target + u64(64), weight + u64(64)
    if target + u64(32) <= stop:
        half = load(sums, target, 32)
        for event in range(first, end):
            half = add_scaled(weights, weight + offsets[event], values[event], half)
        store(sums, target, half)
        target, weight = target + u64(32), weight + u64(32)
    while target < stop:
        before = narrow = load(sums, target, 16)
        for event in range(first, end):
            narrow = add_scaled(weights, weight + offsets[event], values[event], narrow)
        store(sums, target, first_lanes(stop - target, narrow, before))
        target, weight = target + u64(16), weight + u64(16)


@inlined
def keep_largest(program: Program, route: np.void, neurons: Indices, values: Floats, largest: Floats) -> None:
    runs, place_of, places = program.runs, program.unit_places[route["units"] :], program.places[route["places"] :]
    for event in range(len(neurons)):
        place, value = places[place_of[program.unit_of[route["unit_of"] + neurons[event]]]], values[event]
        for column in range(place[FIRST_COLUMN], place[LAST_COLUMN]):
            for row in range(place[FIRST_ROW], place[LAST_ROW]):
                start = place[CHANNELS] + runs[column, 0] + runs[row, 0]
                for n in range(start, start + runs[column, 2]):
                    largest[n] = max(largest[n], value) if touched(largest[n]) else value + _TOUCH
