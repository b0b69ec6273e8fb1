"""The activity of a batch of samples, a window of frames at a time. A *frame* is one chip step of one sample."""

from collections.abc import Iterator
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

import numpy as np
from numpy.typing import NDArray

from neurosim.common.arrays import Floats, Indices, Ints
from neurosim.common.messages import with_options
from neurosim.data.dataset import Inputs
from neurosim.data.encodings import MAX_SPIKES_PER_STEP, EventBatch, Frames
from neurosim.deploy.schedule import DeployedNetwork
from neurosim.engine.dynamics.neurons import ActivityWords
from neurosim.engine.dynamics.populations import NONE_DIVERGED, BatchState, new_batch_state, run_frames
from neurosim.engine.dynamics.program import Program, ProgramBuilder
from neurosim.engine.jit import kernel, u64
from neurosim.engine.jit.vectors import list_above
from neurosim.errors import InputError

WINDOW_VALUES = 2**20  # Frames times slots: 2 MB, so that a window is still in the cache when observers read it.
_MAX_WINDOW_FRAMES = 4096  # With `MAX_SPIKES_PER_STEP`, this keeps a slot's sum over a window within an int32.
_WINDOWS_PER_THREAD = 16  # Enough for the threads to end together.
_MAX_WINDOW_SHRINK = 8  # In a window shrunk further, Python's share of the time would show.
MAX_RING_VALUES = 2**31  # 8 GB of accumulators.

# By network and steps. A large program takes long to build, so one that is still in use serves other samples too.
_IN_USE: "WeakValueDictionary[tuple[DeployedNetwork, int], Dynamics]" = WeakValueDictionary()


class DivergenceError(InputError):
    """A potential or a spike count has grown without bound."""


class FrameIndex:
    """The numbering of the frames of consecutive samples, which may differ in length."""

    def __init__(self, chip_steps: Ints) -> None:
        self.chip_steps = chip_steps  # Of each sample.
        self.starts: Ints = np.concatenate([[0], np.cumsum(chip_steps)])  # Of each sample, and then the end.
        self.n_samples = len(chip_steps)
        self.n_frames = int(self.starts[-1])

    def locate(self, frames: Ints) -> tuple[Ints, Ints]:
        """Return the sample of each frame, and its chip step within that sample."""
        sample = np.searchsorted(self.starts, frames, "right") - 1
        return sample, frames - self.starts[sample]


class LearningWork(NamedTuple):
    """What learning asks of a chip, on any mapping."""

    weight_updates: NDArray[Any]  # [frame, target slot of each plastic projection]
    passes: NDArray[Any]  # [frame, plastic projection, TRACE_PASS ... DECAY_PASS]


class Window(NamedTuple):
    """Consecutive frames, which may span several samples."""

    first_frame: int  # Counted over the whole data set.
    activity: ActivityWords  # [frame, slot]
    potentials: Floats = np.zeros((0, 0), np.float32)  # [frame, slot], if they were asked for.
    learning: LearningWork | None = None

    @property
    def frames(self) -> Ints:
        """The number of each frame."""
        return self.first_frame + np.arange(len(self.activity))


class Dynamics:
    """A network, compiled for the samples of one data set."""

    def __init__(self, deployed: DeployedNetwork, inputs: Inputs, keep_potentials: bool = False) -> None:
        self.deployed = deployed
        self.keep_potentials = keep_potentials
        self.lengths = inputs.lengths  # The steps of each sample.
        self.steps = inputs.steps  # Of the longest sample.
        self.index = FrameIndex(self.lengths + deployed.depth)
        self._compile()
        self.n_slots = len(self.program.neuron_of_slot)
        self.n_outputs = sum(deployed.network[name].size for name in deployed.network.outputs)
        if self.program.ring_size > MAX_RING_VALUES:
            raise InputError(
                f"neurons times steps of delay come to {self.program.ring_size:,}, past the limit of "
                f"{MAX_RING_VALUES:,}. ",
                with_options("Check {dt}, which turns delays into steps."),
            )

    def _compile(self) -> None:
        if other := _IN_USE.get((self.deployed, self.steps)):
            self.program: Program = other.program
        else:
            self.program = ProgramBuilder(self.deployed, self.steps).program()
            _IN_USE[self.deployed, self.steps] = self

    def window_length(self, threads: int) -> int:
        """Return the frames in a window. Long windows cost less, but each thread needs several."""
        length = min(WINDOW_VALUES // self.n_slots, _MAX_WINDOW_FRAMES)
        if threads > 1:
            fair_share = self.index.n_frames // (_WINDOWS_PER_THREAD * threads)
            shortest = WINDOW_VALUES // _MAX_WINDOW_SHRINK // self.n_slots
            length = min(length, max(fair_share, shortest))
        return max(length, 1)

    def new_state(self, samples: slice) -> BatchState:
        return new_batch_state(self.program, self.lengths[samples], self.steps, self.n_outputs)

    def empty_window(self) -> Window:
        """Return a window of no frames. Making it, and showing it to observers, loads or compiles their kernels."""
        no_events = _as_events(Frames(np.zeros((0, 1), np.uint8)))
        _as_events(Frames(np.zeros((0, 1), np.float32)))  # Real values have a kernel of their own.
        return self._window(no_events, 0, self.new_state(slice(0)), range(0))

    def windows(
        self, batch: EventBatch | Frames, first_sample: int, state: BatchState, length: int
    ) -> Iterator[Window]:
        """Run a batch that begins at `first_sample`, and yield its activity in windows of `length` frames."""
        batch = _as_events(batch)
        end_sample = first_sample + len(state.totals.first_steps) - 1
        frames = range(self.index.starts[first_sample], self.index.starts[end_sample])
        for offset in range(0, len(frames), length):
            yield self._window(batch, first_sample, state, frames[offset : offset + length])

    def _window(self, events: EventBatch, first_sample: int, state: BatchState, frames: range) -> Window:
        activity = np.zeros((len(frames), self.n_slots), np.uint16)
        potentials = np.zeros((len(frames) if self.keep_potentials else 0, self.n_slots), np.float32)
        window, diverged = self._run(Window(frames.start, activity, potentials), events, first_sample, state)
        if diverged != NONE_DIVERGED:
            raise DivergenceError(
                f"layer '{self.deployed.network.populations[diverged].name}' diverges: a potential overflows, or a "
                f"neuron emits over {MAX_SPIKES_PER_STEP:,} spikes in a step. ",
                with_options("Check the input's scale, {framework} and {dt}."),
            )
        return window

    def _run(self, window: Window, events: EventBatch, first_sample: int, state: BatchState) -> tuple[Window, int]:
        """Return the window filled, and what `run_frames` says of divergence."""
        samples, chip_steps = self.index.locate(window.frames)
        samples -= first_sample
        return window, run_frames(self.program, state, events, samples, chip_steps, window.activity, window.potentials)


def _as_events(batch: EventBatch | Frames) -> EventBatch:
    if isinstance(batch, EventBatch):
        return batch
    frames = batch.values.view()
    frames.flags.writeable = False  # Numba would compile again for a writable array.
    are_counts = frames.dtype == np.uint8
    n_events = np.count_nonzero(frames if are_counts else frames != 0)
    starts = np.zeros(len(frames) + 1, np.int64)
    # One more place takes what the last zeros write.
    neurons, values = np.empty(n_events + 1, np.uint32), np.empty(n_events + 1, np.float32)
    list_events: Any = _list_spikes if are_counts else _list_values
    list_events(frames, starts, neurons, values)
    return EventBatch(starts, neurons[:-1], values[:-1])


@kernel
def _list_values(frames: Floats, starts: Ints, neurons: Indices, values: Floats) -> None:
    """As `_list_spikes`. Every value writes the next event's place, and a zero does not keep it."""
    event = u64(0)
    for step in range(len(frames)):
        for neuron in range(frames.shape[1]):
            neurons[event] = neuron
            values[event] = frames[step, neuron]
            event += u64(frames[step, neuron] != 0)
        starts[step + 1] = event


@kernel
def _list_spikes(counts: NDArray[np.uint8], starts: Ints, neurons: Indices, values: Floats) -> None:
    """Fill the arrays of an `EventBatch` from `counts` [step, neuron]."""
    for step in range(len(counts)):
        row = counts[step]
        starts[step + 1] = starts[step] + list_above(row, np.uint8(0), neurons[starts[step] :])
        for event in range(u64(starts[step]), u64(starts[step + 1])):
            values[event] = row[neurons[event]]
