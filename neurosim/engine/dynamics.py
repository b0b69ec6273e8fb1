"""The spikes of a batch of samples, a window of chip steps at a time.

A frame is one chip step of one sample. Nothing here knows the mapping, the timing or the prices.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from neurosim.arrays import Doubles, Floats, Indices, Ints
from neurosim.data.encodings import MAX_SPIKES_PER_STEP, Batch
from neurosim.deploy.pipeline import Pipeline
from neurosim.engine.integers import advance_integers
from neurosim.engine.jit import inlined, kernel
from neurosim.engine.neurons import (
    ACTIVE,
    UNTOUCHED,
    filter_current,
    fire,
    hold_refractory,
    integrate,
    list_events,
    relax_thresholds,
)
from neurosim.engine.program import ADAPTATION, THRESHOLD, UNIT, V_START, Program, compile_program
from neurosim.engine.synapses import deliver, keep_largest
from neurosim.errors import InputError

WINDOW_VALUES = 2**20
MAX_RING_VALUES = 2**31
CURRENT, RISE, SCRATCH, RESTING, HELD = range(5)


class Window(NamedTuple):
    first_frame: int
    """Counted over the whole data set."""
    activity: NDArray[np.uint16]
    """[frame, slot]: twice the number of events, plus `ACTIVE`."""
    potentials: Floats
    """[frame, slot], or no frames unless they were asked for."""


class State(NamedTuple):
    rings: Floats
    """Each layer's accumulators, one set for every step of delay."""
    potential: Floats
    extra: Floats
    """[CURRENT ... HELD, slot]: state that only some neurons use."""
    fired: Indices
    values: Floats
    outputs: Doubles
    """[sample, output neuron]: spikes or potential, summed over the steps."""
    spikes: Ints
    """[sample, step, population]"""
    effective_acs: Ints
    """For each population, the non-zero weights through which a spike reached it within its steps."""
    overflows: Ints


class Dynamics:
    def __init__(self, pipeline: Pipeline, steps: int, keep_potentials: bool = False) -> None:
        self.pipeline, self.steps, self.keep_potentials = pipeline, steps, keep_potentials
        self.chip_steps = steps + pipeline.depth
        self.program = compile_program(pipeline, steps)
        self.n_slots = len(self.program.neuron_of_slot)
        self.n_outputs = sum(pipeline.network[name].size for name in pipeline.network.outputs)
        self.window_frames = min(max(1, WINDOW_VALUES // self.n_slots), 4096)
        self._ring_values = int(self.program.layers["size"] @ self.program.layers["ring_length"])
        if self._ring_values > MAX_RING_VALUES:
            raise InputError(
                f"neurons times steps of delay come to {self._ring_values:,}, past the limit of "
                f"{MAX_RING_VALUES:,}. Check --dt, which turns delays into steps."
            )

    def new_state(self, samples: int) -> State:
        layers = self.program.layers
        return State(
            rings=np.full(self._ring_values, UNTOUCHED),
            potential=np.zeros(self.n_slots, np.float32),
            extra=np.zeros((5, self.n_slots), np.float32),
            fired=np.zeros(layers["size"].max() + 1, np.uint32),
            values=np.zeros(layers["size"].max(), np.float32),
            outputs=np.zeros((samples, self.n_outputs)),
            spikes=np.zeros((samples, self.steps, len(layers)), np.int64),
            effective_acs=np.zeros(len(layers), np.int64),
            overflows=np.zeros(len(layers), np.int64),
        )

    def empty_window(self) -> Window:
        """A window of no frames. Making it, and showing it to observers, loads or compiles their kernels."""
        nothing = Batch(np.zeros(1, np.int64), np.zeros(0, np.uint32), np.zeros(0, np.float32))
        return self._window(nothing, 0, self.new_state(0), 0, 0)

    def windows(self, batch: Batch, first_sample: int, state: State) -> Iterator[Window]:
        n_frames = len(state.outputs) * self.chip_steps
        for first in range(0, n_frames, self.window_frames):
            yield self._window(batch, first_sample, state, first, min(self.window_frames, n_frames - first))

    def _window(self, batch: Batch, first_sample: int, state: State, first: int, length: int) -> Window:
        activity = np.zeros((length, self.n_slots), np.uint16)
        potentials = np.zeros((length * self.keep_potentials, self.n_slots), np.float32)
        diverged = _advance(self.program, state, batch, first, self.chip_steps, activity, potentials)
        if diverged >= 0:
            raise InputError(
                f"layer '{self.pipeline.network.populations[diverged].name}' diverges: a potential overflows, or "
                f"a neuron emits over {MAX_SPIKES_PER_STEP:,} spikes in a step. Check the input's scale, "
                "--from and --dt."
            )
        return Window(first_sample * self.chip_steps + first, activity, potentials)


@kernel
def _advance(
    program: Program,
    state: State,
    batch: Batch,
    first_frame: int,
    chip_steps: int,
    activity: NDArray[np.uint16],
    potentials: Floats,
) -> int:
    """Fill `activity`. Returns the index of a layer that diverged, or -1."""
    steps = state.spikes.shape[1]
    for frame in range(len(activity)):
        sample, chip_step = divmod(first_frame + frame, chip_steps)
        for index in range(len(program.layers)):
            layer = program.layers[index]
            step = chip_step - layer["depth"]
            if not 0 <= step < steps:
                continue
            start, end = layer["start"], layer["start"] + layer["size"]
            own = activity[frame][start:end]
            if layer["is_input"]:
                count = _take_input(layer, state, batch, sample * steps + step, own)
            else:
                state.overflows[index] += _update(program, layer, state, step, chip_step, own)
                count = _emit(program, layer, state, own)
                if count < 0 or (step == steps - 1 and _overflowed(state.potential[start:end])):
                    return index
                for slot in range(start, end if len(potentials) else start):
                    potentials[frame, slot] = state.potential[slot] * program.parameters[UNIT, slot]
            _record(layer, state, count, state.outputs[sample], state.spikes[sample, step, index:])
            _send(program, layer, state, count, chip_step, steps)
    return -1


@inlined
def _accumulators(layer: np.void, chip_step: int) -> slice:
    first = layer["ring"] + chip_step % layer["ring_length"] * layer["size"]
    return slice(first, first + layer["size"])


@inlined
def _take_input(layer: np.void, state: State, batch: Batch, row: int, activity: NDArray[np.uint16]) -> int:
    count = 0
    if layer["sends_values"]:
        state.potential[layer["start"] : layer["start"] + layer["size"]] = 0
    for event in range(batch.starts[row], batch.starts[row + 1]):
        neuron, value = batch.neuron[event] - layer["start"], batch.value[event]
        if 0 <= neuron < layer["size"]:
            value = value if layer["sends_values"] else min(value, np.float32(layer["max_spikes"]))
            state.fired[count], state.values[count] = neuron, value
            state.potential[batch.neuron[event]] = value
            activity[neuron] = 2 if layer["sends_values"] else 2 * int(value)
            count += 1
    return count


@inlined
def _update(
    program: Program, layer: np.void, state: State, step: int, chip_step: int, activity: NDArray[np.uint16]
) -> int:
    """Returns the number of overflows."""
    start = layer["start"]
    arrived, potential, current = (
        state.rings[_accumulators(layer, chip_step)],
        state.potential[start:],
        state.extra[CURRENT][start:],
    )
    if step == 0:
        v_start = program.parameters[V_START][start:]
        for n in range(len(arrived)):
            potential[n], current[n] = v_start[n], 0
            state.extra[RISE, start + n] = state.extra[RESTING, start + n] = 0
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
def _emit(program: Program, layer: np.void, state: State, activity: NDArray[np.uint16]) -> int:
    """Put the layer's events in `state.fired` and `state.values`, and count them; -1 if it has diverged."""
    fired, values = state.fired, state.values
    potential, neuron_of_slot = state.potential[layer["start"] :], program.neuron_of_slot[layer["start"] :]
    count = list_events(activity, fired)
    for event in range(count):
        slot = fired[event]
        fired[event] = neuron_of_slot[slot]
        if layer["sends_values"]:
            values[event] = potential[slot] * program.parameters[UNIT, layer["start"] + slot]
            continue
        place = layer["start"] + slot
        threshold = state.extra[SCRATCH, place] if layer["adapts"] else program.parameters[THRESHOLD, place]
        values[event] = spikes = fire(layer, program.parameters, potential, threshold, slot)
        if layer["adapts"] or layer["refractory_steps"]:
            state.extra[RISE, place] += spikes * program.parameters[ADAPTATION, place]
            state.extra[RESTING, place], state.extra[HELD, place] = layer["refractory_steps"], potential[slot]
        if not spikes <= MAX_SPIKES_PER_STEP:
            return -1
        activity[slot] = 2 * int(spikes) + (activity[slot] & ACTIVE)
    return count


@inlined
def _overflowed(potential: Floats) -> bool:
    found = False
    for n in range(len(potential)):
        found |= not abs(potential[n]) < np.inf
    return found


@inlined
def _record(layer: np.void, state: State, count: int, outputs: Doubles, spikes: Ints) -> None:
    if layer["output"] >= 0:
        for event in range(count):
            outputs[layer["output"] + state.fired[event]] += state.values[event]
    if not layer["sends_values"]:
        total = 0
        for event in range(count):
            total += int(state.values[event])
        spikes[0] = total


@inlined
def _send(program: Program, layer: np.void, state: State, count: int, chip_step: int, steps: int) -> None:
    for index in range(layer["first_route"], layer["end_route"]):
        route = program.routes[index]
        target, arrival = program.layers[route["target"]], chip_step + route["delay"]
        # What would arrive after the target's last step is dropped, so the next sample starts clean.
        if arrival < target["depth"] + steps:
            sums = state.rings[_accumulators(target, arrival)]
            fan_outs, reached = program.fan_outs[route["fan_outs"] :], 0
            for event in range(0 if layer["sends_values"] else count):
                reached += int(state.values[event]) * fan_outs[state.fired[event]]
            state.effective_acs[route["target"]] += reached
            if target["takes_max"] and layer["sends_values"]:
                # A zero makes no event, but may still be the largest value in its window.
                own, values = slice(layer["start"], layer["start"] + layer["size"]), state.extra[SCRATCH]
                for slot in range(own.start, own.stop):
                    values[slot] = state.potential[slot] * (1 if layer["is_input"] else program.parameters[UNIT, slot])
                keep_largest(program, route, program.neuron_of_slot[own], values[own], sums)
            elif target["takes_max"]:
                keep_largest(program, route, state.fired[:count], state.values[:count], sums)
            else:
                deliver(program, route, state.fired[:count], state.values[:count], sums)
