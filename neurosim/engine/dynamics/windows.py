"""The spikes of a batch of samples, a window of chip steps at a time."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from neurosim.common.arrays import Doubles, Floats, Indices, Ints
from neurosim.common.messages import with_options
from neurosim.data.dataset import Inputs
from neurosim.data.encodings import MAX_SPIKES_PER_STEP, EventBatch, Frames
from neurosim.deploy.schedule import DeployedNetwork
from neurosim.engine.dynamics.neurons import ACTIVE
from neurosim.engine.dynamics.populations import (
    SCRATCH,
    NeuronState,
    accumulators,
    deliver,
    emit,
    keep_largest,
    new_state,
    overflowed,
    ring_values,
    take_input,
    update,
)
from neurosim.engine.dynamics.program import MAX, SUM, UNIT, Program, compile_program
from neurosim.engine.jit import i64, inlined, kernel, u64
from neurosim.engine.jit.vectors import list_above
from neurosim.errors import InputError

# The numbering of frames. A frame is one chip step of one sample, and samples may differ in length.


class FrameIndex:
    """The frames of consecutive samples, numbered in a row."""

    def __init__(self, chip_steps: Ints) -> None:
        self.chip_steps = chip_steps
        """Of each sample."""
        self.starts: Ints = np.concatenate([[0], np.cumsum(chip_steps)])
        """Each sample's first frame, and then the number of frames."""

    @classmethod
    def of_one_sample(cls, chip_steps: int) -> "FrameIndex":
        return cls(np.array([chip_steps]))

    @property
    def n_samples(self) -> int:
        return len(self.chip_steps)

    @property
    def n_frames(self) -> int:
        return int(self.starts[-1])

    def locate(self, frames: Ints) -> tuple[Ints, Ints]:
        """Return the sample of each frame, and its chip step within that sample."""
        sample = np.searchsorted(self.starts, frames, "right") - 1
        return sample, frames - self.starts[sample]


def as_events(batch: EventBatch | Frames) -> EventBatch:
    if isinstance(batch, EventBatch):
        return batch
    frames = batch.counts.view()
    # Numba would compile again for a writable array.
    frames.flags.writeable = False
    size = np.count_nonzero(frames)
    events = EventBatch(np.zeros(len(frames) + 1, np.int64), np.empty(size, np.uint32), np.empty(size, np.float32))
    _list_frames(frames, *events)
    return events


@kernel
def _list_frames(frames: NDArray[np.uint8], starts: Ints, neuron: Indices, value: Floats) -> None:
    for frame in range(len(frames)):
        first, counts = starts[frame], frames[frame]
        starts[frame + 1] = first + list_above(counts, np.uint8(0), neuron[first:])
        for event in range(u64(first), u64(starts[frame + 1])):
            value[event] = counts[neuron[event]]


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

    @property
    def frames(self) -> Ints:
        """The number of each frame."""
        return self.first_frame + np.arange(len(self.activity))


class Dynamics:
    """A network, compiled for the samples of one data set."""

    def __init__(self, deployed: DeployedNetwork, inputs: Inputs, keep_potentials: bool = False) -> None:
        self.deployed = deployed
        self.keep_potentials = keep_potentials
        self.lengths = inputs.lengths
        self.index = FrameIndex(self.lengths + deployed.depth)
        self.steps = inputs.steps
        """Of the longest sample, like `chip_steps`."""
        self.chip_steps = self.steps + deployed.depth
        self.program = compile_program(deployed, self.steps)
        self.n_slots = len(self.program.neuron_of_slot)
        self.n_outputs = sum(deployed.network[name].size for name in deployed.network.outputs)
        if ring_values(self.program) > MAX_RING_VALUES:
            raise InputError(
                f"neurons times steps of delay come to {ring_values(self.program):,}, past the limit of "
                f"{MAX_RING_VALUES:,}. ",
                with_options("Check {dt}, which turns delays into steps."),
            )

    def window_frames(self, threads: int) -> int:
        """Long windows cost less, but each thread needs several if all are to end together."""
        longest, shortest = min(WINDOW_VALUES // self.n_slots, 4096), WINDOW_VALUES // 8 // self.n_slots
        shared = self.index.n_frames // (_WINDOWS_PER_THREAD * threads) if threads > 1 else longest
        return max(1, min(longest, max(shared, shortest)))

    def new_state(self, samples: slice) -> NeuronState:
        return new_state(self.program, self.lengths[samples], self.steps, self.n_outputs)

    def empty_window(self) -> Window:
        """A window of no frames. Making it, and showing it to observers, loads or compiles their kernels."""
        nothing = as_events(Frames(np.zeros((0, 1), np.uint8)))
        return self._window(nothing, 0, self.new_state(slice(0)), 0, 0)

    def windows(self, batch: EventBatch, first_sample: int, state: NeuronState, length: int) -> Iterator[Window]:
        start = int(self.index.starts[first_sample])
        stop = int(self.index.starts[first_sample + len(state.outputs)])
        for first in range(start, stop, length):
            yield self._window(batch, first_sample, state, first, min(length, stop - first))

    def _window(self, batch: EventBatch, first_sample: int, state: NeuronState, first: int, length: int) -> Window:
        activity = np.zeros((length, self.n_slots), np.uint16)
        potentials = np.zeros((length * self.keep_potentials, self.n_slots), np.float32)
        window = Window(first, activity, potentials)
        samples, chip_steps = self.index.locate(window.frames)
        diverged = _advance(self.program, state, batch, samples - first_sample, chip_steps, activity, potentials)
        if diverged >= 0:
            raise DivergenceError(
                f"layer '{self.deployed.network.populations[diverged].name}' diverges: a potential overflows, or a "
                f"neuron emits over {MAX_SPIKES_PER_STEP:,} spikes in a step. ",
                with_options("Check the input's scale, {framework} and {dt}."),
            )
        return window


@kernel
def _advance(
    program: Program,
    state: NeuronState,
    batch: EventBatch,
    samples: Ints,
    chip_steps: Ints,
    activity: NDArray[np.uint16],
    potentials: Floats,
) -> int:
    """Fill `activity`, given each frame's sample in the batch and its chip step. Return a diverged layer, or -1."""
    for frame in range(len(activity)):
        sample = samples[frame]
        chip_step = chip_steps[frame]
        first_step = state.first_steps[sample]
        steps = state.first_steps[sample + 1] - first_step
        for index in range(len(program.layers)):
            layer = program.layers[index]
            step = chip_step - layer["depth"]
            if not 0 <= step < steps:
                continue
            start, end = layer["start"], layer["start"] + layer["size"]
            own = activity[frame][start:end]
            if layer["is_input"]:
                count = take_input(layer, state, batch, first_step + step, own)
            else:
                state.overflows[index] += update(program, layer, state, step, chip_step, own)
                count = emit(program, layer, state, own)
                if count < 0 or (step == steps - 1 and overflowed(state.potential[start:end])):
                    return index
                if layer["on_host"]:
                    _keep_only_events(own)
                for slot in range(start, end if len(potentials) else start):
                    potentials[frame, slot] = state.potential[slot] * program.parameters[UNIT, slot]
            _record(layer, state, count, state.outputs[sample], state.spikes[first_step + step, index:])
            if layer["readout"] != SUM:
                _keep_step(layer, state, count, state.outputs[sample], step)
            if layer["output"] == 0:
                _note_leader(state, sample, step + 1, steps, layer["size"])
            _send(program, layer, state, count, chip_step, steps)
    return -1


@inlined
def _keep_only_events(activity: NDArray[np.uint16]) -> None:
    """The host's updates are no work of the chip's, so none of them counts as active."""
    for neuron in range(len(activity)):
        activity[neuron] -= activity[neuron] & ACTIVE


@inlined
def _record(layer: np.void, state: NeuronState, count: int, outputs: Doubles, spikes: Ints) -> None:
    if layer["output"] >= 0 and layer["readout"] == SUM:
        for event in range(count):
            outputs[layer["output"] + state.fired[event]] += state.values[event]
    if not layer["sends_values"]:
        total = 0
        for event in range(count):
            total += i64(np.int32(state.values[event]))
        spikes[0] = total


@inlined
def _keep_step(layer: np.void, state: NeuronState, count: int, outputs: Doubles, step: int) -> None:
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
def _note_leader(state: NeuronState, sample: int, steps_done: int, steps: int, n_classes: int) -> None:
    """A sample that ends before a checkpoint keeps its last answer."""
    for checkpoint in range(len(state.checkpoints)):
        if min(state.checkpoints[checkpoint], steps) == steps_done:
            leader = 0
            for neuron in range(n_classes):
                if state.outputs[sample, neuron] > state.outputs[sample, leader]:
                    leader = neuron
            state.early_classes[sample, checkpoint] = leader


@inlined
def _send(program: Program, layer: np.void, state: NeuronState, count: int, chip_step: int, steps: int) -> None:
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
