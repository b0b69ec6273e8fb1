"""One step of one population: its state, the events that arrive through its synapses, and those that it emits."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from neurosim.common.arrays import Doubles, Floats, Indices, Ints
from neurosim.data.encodings import EventBatch
from neurosim.engine.dynamics.neurons import (
    ACTIVE,
    UNTOUCHED,
    advance_integers,
    filter_current,
    fire,
    hold_refractory,
    integrate,
    relax_thresholds,
    touched,
)
from neurosim.engine.dynamics.program import (
    ADAPTATION,
    CHANNELS,
    FIRST_COLUMN,
    FIRST_ROW,
    LAST_COLUMN,
    LAST_ROW,
    THRESHOLD,
    UNIT,
    V_START,
    VECTOR,
    Program,
)
from neurosim.engine.jit import i64, inlined, u64
from neurosim.engine.jit.arrays import empty_aligned
from neurosim.engine.jit.vectors import add_scaled, first_lanes, list_above, load, store

CURRENT, RISE, SCRATCH, RESTING, HELD = range(5)
_CHECKPOINTS = 12


class NeuronState(NamedTuple):
    rings: Floats
    """Each layer's accumulators, one set for every step of delay."""
    potential: Floats
    extra: Floats
    """[CURRENT ... HELD, slot]: state that only some neurons use."""
    fired: Indices
    values: Floats
    """With `fired`, the events of the layer in hand."""
    units: Indices
    pooled: Floats
    pooled_values: Floats
    outputs: Doubles
    """[sample, output neuron]: spikes or potential, summed over the steps."""
    spikes: Ints
    """[step, population], with the steps of the samples in a row, as in an `EventBatch`."""
    first_steps: Ints
    """Where in that row each sample begins, and then the number of steps."""
    effective_acs: Ints
    """For each population, the non-zero weights through which a spike reached it within its steps."""
    overflows: Ints
    checkpoints: Ints
    early_classes: Indices
    """[sample, checkpoint]: the first output's leading neuron after so many steps."""


def checkpoints(steps: int) -> Ints:
    """Some numbers of steps, closer together at first, where accuracy changes most. The last is all of them."""
    return np.unique(np.ceil(steps * (np.arange(1, _CHECKPOINTS + 1) / _CHECKPOINTS) ** 2).astype(np.int64))


def ring_values(program: Program) -> int:
    return int((program.layers["size"] + VECTOR) @ program.layers["ring_length"]) + VECTOR


def new_state(program: Program, lengths: Ints, longest: int, n_outputs: int) -> NeuronState:
    """For samples of the given `lengths`, from a data set whose `longest` sample has so many steps."""
    samples = len(lengths)
    n_layers, n_slots, widest = len(program.layers), len(program.neuron_of_slot), program.layers["size"].max()
    rings = empty_aligned((ring_values(program),), np.float32)
    rings[:] = UNTOUCHED
    stops = checkpoints(longest)
    return NeuronState(
        rings=rings,
        potential=np.zeros(n_slots, np.float32),
        extra=np.zeros((HELD + 1, n_slots), np.float32),
        fired=np.zeros(widest, np.uint32),
        values=np.zeros(widest, np.float32),
        units=np.zeros(widest, np.uint32),
        pooled=np.zeros(widest, np.float32),
        pooled_values=np.zeros(widest, np.float32),
        outputs=np.zeros((samples, n_outputs)),
        spikes=np.zeros((lengths.sum(), n_layers), np.int64),
        first_steps=np.concatenate([[0], np.cumsum(lengths)]),
        effective_acs=np.zeros(n_layers, np.int64),
        overflows=np.zeros(n_layers, np.int64),
        checkpoints=stops,
        early_classes=np.zeros((samples, len(stops)), np.uint32),
    )


@inlined
def accumulators(layer: np.void, chip_step: int) -> int:
    """Where in the rings a layer's inputs for a step begin."""
    return int(layer["ring"] + chip_step % layer["ring_length"] * ((layer["size"] + VECTOR - 1) // VECTOR * VECTOR))


# Adding this turns -0.0, the mark of an untouched accumulator, into +0.0.
_TOUCH = np.float32(0)


@inlined
def deliver(program: Program, route: np.void, state: NeuronState, count: int, sums: Floats, are_spikes: bool) -> None:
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


@inlined
def take_input(layer: np.void, state: NeuronState, batch: EventBatch, row: int, activity: NDArray[np.uint16]) -> int:
    # Fields are read once, here and below: the compiler cannot know that the loop's stores leave them alone.
    start, size, is_real, cap = (
        u64(layer["start"]),
        u64(layer["size"]),
        layer["sends_values"],
        np.float32(layer["max_spikes"]),
    )
    count, potential = u64(0), state.potential[layer["start"] :]
    if is_real:
        potential[: layer["size"]] = 0
    for event in range(u64(batch.starts[row]), u64(batch.starts[row + 1])):
        neuron, value = u64(batch.neuron[event] - start), batch.value[event]
        if neuron >= size:
            continue
        if is_real:
            potential[neuron], activity[neuron] = value, 2
        else:
            value = min(value, cap)
            activity[neuron] = 2 * np.int32(value)
        state.fired[count], state.values[count] = neuron, value
        count += u64(1)
    return i64(count)


@inlined
def update(
    program: Program, layer: np.void, state: NeuronState, step: int, chip_step: int, activity: NDArray[np.uint16]
) -> int:
    """Returns the number of overflows."""
    start = layer["start"]
    arrived, potential, current = (
        state.rings[accumulators(layer, chip_step) :][: layer["size"]],
        state.potential[start:],
        state.extra[CURRENT][start:],
    )
    if step == 0:
        v_start = program.parameters[V_START][start:]
        for n in range(len(arrived)):
            potential[n] = v_start[n]
        if layer["has_current"] or layer["adapts"] or layer["refractory_steps"]:
            state.extra[:, start : start + len(arrived)] = 0
    for latest in range(layer["end_bias"] - 1, layer["first_bias"] - 1, -1):
        if program.bias_starts[latest, 0] <= step:
            bias = program.biases[program.bias_starts[latest, 1] :]
            for n in range(len(arrived)):
                arrived[n] += bias[n]
            break
    overflows = 0
    if layer["is_integer"]:
        overflows = advance_integers(layer, program.parameters, arrived, current, potential)
    elif layer["has_current"]:
        filter_current(layer, program.parameters, arrived, current)
    threshold = program.parameters[THRESHOLD][start:]
    if layer["adapts"]:
        threshold = state.extra[SCRATCH][start:]
        relax_thresholds(layer, program.parameters, state.extra[RISE][start:], threshold)
    integrate(layer, program.parameters, arrived, potential, threshold, activity)
    if layer["refractory_steps"]:
        hold_refractory(state.extra[RESTING][start:], state.extra[HELD][start:], potential, activity)
    return overflows


@inlined
def emit(program: Program, layer: np.void, state: NeuronState, activity: NDArray[np.uint16]) -> int:
    """Put the layer's events in `state.fired` and `state.values`, and count them; -1 if it has diverged."""
    start, parameters = layer["start"], program.parameters
    potential, neuron_of_slot = state.potential[start:], program.neuron_of_slot[start:]
    count = list_above(activity, np.uint16(ACTIVE), state.fired)
    fired, values = state.fired[:count], state.values
    if layer["sends_values"]:
        for event in range(count):
            values[event] = potential[fired[event]] * parameters[UNIT][start:][fired[event]]
    else:
        threshold = state.extra[SCRATCH][start:] if layer["adapts"] else parameters[THRESHOLD][start:]
        if not fire(layer, parameters, potential, threshold, fired, values, activity):
            return -1
        for event in range(count if layer["adapts"] or layer["refractory_steps"] else 0):
            slot = start + fired[event]
            state.extra[RISE, slot] += values[event] * parameters[ADAPTATION, slot]
            state.extra[RESTING, slot], state.extra[HELD, slot] = layer["refractory_steps"], state.potential[slot]
    for event in range(count):
        fired[event] = neuron_of_slot[fired[event]]
    return count


@inlined
def overflowed(potential: Floats) -> bool:
    found = False
    for n in range(len(potential)):
        found |= not abs(potential[n]) < np.inf
    return found
