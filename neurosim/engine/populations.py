"""One step of one population, from what has arrived to the events that it emits."""

import numpy as np
from numpy.typing import NDArray

from neurosim.arrays import Floats
from neurosim.data.encodings import Batch
from neurosim.engine.integers import advance_integers
from neurosim.engine.jit import i64, inlined, u64
from neurosim.engine.neurons import ACTIVE, filter_current, fire, hold_refractory, integrate, relax_thresholds
from neurosim.engine.program import ADAPTATION, THRESHOLD, UNIT, V_START, Program
from neurosim.engine.scanning import list_above
from neurosim.engine.state import CURRENT, HELD, RESTING, RISE, SCRATCH, State, accumulators


@inlined
def take_input(layer: np.void, state: State, batch: Batch, row: int, activity: NDArray[np.uint16]) -> int:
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
    program: Program, layer: np.void, state: State, step: int, chip_step: int, activity: NDArray[np.uint16]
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
def emit(program: Program, layer: np.void, state: State, activity: NDArray[np.uint16]) -> int:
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
