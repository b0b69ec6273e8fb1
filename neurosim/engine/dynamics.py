"""The spikes of a batch of samples, a window of chip steps at a time.

A frame is one chip step of one sample. Nothing here knows the mapping, the timing or the prices.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from neurosim.arrays import Doubles, Floats, Ints
from neurosim.data.encodings import MAX_SPIKES_PER_STEP, Batch, Frames
from neurosim.deploy.pipeline import Pipeline
from neurosim.engine.jit import i64, inlined, kernel
from neurosim.engine.neurons import ACTIVE
from neurosim.engine.populations import emit, overflowed, take_input, update
from neurosim.engine.program import MAX, SUM, UNIT, Program, compile_program
from neurosim.engine.scanning import as_events
from neurosim.engine.state import SCRATCH, State, accumulators, new_state, ring_values
from neurosim.engine.synapses import deliver, keep_largest
from neurosim.errors import InputError

WINDOW_VALUES = 2**20
MAX_RING_VALUES = 2**31
_WINDOWS_PER_THREAD = 16


class DivergenceError(InputError):
    pass


class Window(NamedTuple):
    first_frame: int
    """Counted over the whole data set."""
    activity: NDArray[np.uint16]
    """[frame, slot]: twice the number of events, plus `ACTIVE`."""
    potentials: Floats
    """[frame, slot], or no frames unless they were asked for."""


class Dynamics:
    def __init__(self, pipeline: Pipeline, steps: int, keep_potentials: bool = False) -> None:
        self.pipeline, self.steps, self.keep_potentials = pipeline, steps, keep_potentials
        self.chip_steps = steps + pipeline.depth
        self.program = compile_program(pipeline, steps)
        self.n_slots = len(self.program.neuron_of_slot)
        self.n_outputs = sum(pipeline.network[name].size for name in pipeline.network.outputs)
        if ring_values(self.program) > MAX_RING_VALUES:
            raise InputError(
                f"neurons times steps of delay come to {ring_values(self.program):,}, past the limit of "
                f"{MAX_RING_VALUES:,}. Check --dt, which turns delays into steps."
            )

    def window_frames(self, samples: int, threads: int) -> int:
        """Long windows cost less, but each thread needs several if all are to end together."""
        longest, shortest = min(WINDOW_VALUES // self.n_slots, 4096), WINDOW_VALUES // 8 // self.n_slots
        shared = samples * self.chip_steps // (_WINDOWS_PER_THREAD * threads) if threads > 1 else longest
        return max(1, min(longest, max(shared, shortest)))

    def new_state(self, samples: int) -> State:
        return new_state(self.program, samples, self.steps, self.n_outputs)

    def empty_window(self) -> Window:
        """A window of no frames. Making it, and showing it to observers, loads or compiles their kernels."""
        nothing = as_events(Frames(np.zeros((0, 1), np.uint8)))
        return self._window(nothing, 0, self.new_state(0), 0, 0)

    def windows(self, batch: Batch, first_sample: int, state: State, length: int) -> Iterator[Window]:
        n_frames = len(state.outputs) * self.chip_steps
        for first in range(0, n_frames, length):
            yield self._window(batch, first_sample, state, first, min(length, n_frames - first))

    def _window(self, batch: Batch, first_sample: int, state: State, first: int, length: int) -> Window:
        activity = np.zeros((length, self.n_slots), np.uint16)
        potentials = np.zeros((length * self.keep_potentials, self.n_slots), np.float32)
        diverged = _advance(self.program, state, batch, first, self.chip_steps, activity, potentials)
        if diverged >= 0:
            raise DivergenceError(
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
                count = take_input(layer, state, batch, sample * steps + step, own)
            else:
                state.overflows[index] += update(program, layer, state, step, chip_step, own)
                count = emit(program, layer, state, own)
                if count < 0 or (step == steps - 1 and overflowed(state.potential[start:end])):
                    return index
                if layer["on_host"]:
                    _keep_only_events(own)
                for slot in range(start, end if len(potentials) else start):
                    potentials[frame, slot] = state.potential[slot] * program.parameters[UNIT, slot]
            _record(layer, state, count, state.outputs[sample], state.spikes[sample, step, index:])
            if layer["readout"] != SUM:
                _keep_step(layer, state, count, state.outputs[sample], step)
            if layer["output"] == 0:
                _note_leader(state, sample, step + 1, layer["size"])
            _send(program, layer, state, count, chip_step, steps)
    return -1


@inlined
def _keep_only_events(activity: NDArray[np.uint16]) -> None:
    """The host's updates are no work of the chip's, so none of them counts as active."""
    for neuron in range(len(activity)):
        activity[neuron] -= activity[neuron] & ACTIVE


@inlined
def _record(layer: np.void, state: State, count: int, outputs: Doubles, spikes: Ints) -> None:
    if layer["output"] >= 0 and layer["readout"] == SUM:
        for event in range(count):
            outputs[layer["output"] + state.fired[event]] += state.values[event]
    if not layer["sends_values"]:
        total = 0
        for event in range(count):
            total += i64(np.int32(state.values[event]))
        spikes[0] = total


@inlined
def _keep_step(layer: np.void, state: State, count: int, outputs: Doubles, step: int) -> None:
    """This step's outputs replace the earlier ones, or only the smaller. A zero makes no event, but counts too."""
    now, kept = state.extra[SCRATCH][layer["start"] :], outputs[layer["output"] :]
    for neuron in range(layer["size"]):
        now[neuron] = 0
    for event in range(count):
        now[state.fired[event]] = state.values[event]
    for neuron in range(layer["size"]):
        if layer["readout"] != MAX or step == 0 or now[neuron] > kept[neuron]:
            kept[neuron] = now[neuron]


@inlined
def _note_leader(state: State, sample: int, steps_done: int, n_classes: int) -> None:
    for checkpoint in range(len(state.checkpoints)):
        if state.checkpoints[checkpoint] == steps_done:
            leader = 0
            for neuron in range(n_classes):
                if state.outputs[sample, neuron] > state.outputs[sample, leader]:
                    leader = neuron
            state.early_classes[sample, checkpoint] = leader


@inlined
def _send(program: Program, layer: np.void, state: State, count: int, chip_step: int, steps: int) -> None:
    for index in range(layer["first_route"], layer["end_route"]):
        route = program.routes[index]
        target, arrival = program.layers[route["target"]], chip_step + route["delay"]
        # What would arrive after the target's last step is dropped, so the next sample starts clean.
        if arrival < target["depth"] + steps:
            sums = state.rings[accumulators(target, arrival) :]
            fan_outs, reached = program.fan_outs[route["fan_outs"] :], 0
            for event in range(0 if layer["sends_values"] else count):
                reached += i64(np.int32(state.values[event])) * fan_outs[state.fired[event]]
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
                deliver(program, route, state, count, sums, not layer["sends_values"])
