"""A timing that also keeps what a report shows: times and counts by step and by sample, a raster and some frames."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from neurosim.common.arrays import Indices, Ints, ceil_div
from neurosim.engine.dynamics.neurons import ACTIVE, ONE_EVENT, ActivityWords
from neurosim.engine.dynamics.windows import FrameIndex, Window
from neurosim.engine.jit import i64, kernel, u64
from neurosim.engine.jit.vectors import list_above
from neurosim.engine.learning.load import LEARNING_EVENTS
from neurosim.engine.noc.packets import CoreTables
from neurosim.engine.noc.sampling import EstimatedSteps
from neurosim.engine.noc.simulator import NocModel, NocSimulator
from neurosim.engine.noc.timing import JoinSamples, StepCycles, Timing, TimingModel
from neurosim.engine.observers import FrameKeeper
from neurosim.mapping.axon_table import MappedNetwork

RASTER_COLUMNS = 125  # As many as a report's page can tell apart.


class EventAmounts(NamedTuple):
    """What one event of each neuron sets off. Neurons on one endpoint with one row of its axon table share a class."""

    class_of_slot: Indices
    amounts: NDArray[np.int32]  # [class, kind], for any kinds that the caller wants counted.
    of_tally: Ints  # [tally, kind]: the same for the reads of crossbars.


class RecordingPlan(NamedTuple):
    """What a `TimingHistory` is to keep."""

    timed: FrameIndex  # Numbers the frames of all the samples that will be timed.
    chip_steps: int  # Of the longest sample, timed or not.
    raster_slots: Ints
    kept_frames: Ints
    events: EventAmounts


@dataclass(kw_only=True)
class TimingHistory(Timing):
    """A timing that also keeps what a report shows. What is by chip step is summed over the samples."""

    step_frames: Ints  # The samples that last until each chip step.
    step_cycles: StepCycles
    step_counts: Ints  # [chip step, kind]: the kinds of the `EventAmounts`, active updates, `LEARNING_EVENTS`.
    sample_counts: Ints  # [sample, kind]
    raster: Ints  # [column, watched slot]: the first sample's events.
    kept: FrameKeeper

    def _merged(self, other: Self, join_samples: JoinSamples) -> Self:
        return replace(
            super()._merged(other, join_samples),
            step_frames=self.step_frames + other.step_frames,
            step_cycles=StepCycles(*np.add(self.step_cycles, other.step_cycles)),
            step_counts=self.step_counts + other.step_counts,
            sample_counts=join_samples(self.sample_counts, other.sample_counts),
            raster=self.raster + other.raster,
            kept=self.kept | other.kept,
        )

    def add_waits(self, estimate: EstimatedSteps, waits: Ints, idle: Ints) -> None:
        super().add_waits(estimate, waits, idle)
        _, step = FrameIndex(self.sample_frames).locate(np.arange(len(waits)))
        np.add.at(self.step_cycles.total, step, waits)
        self.step_cycles.idle[:] = 0
        np.add.at(self.step_cycles.idle, step, idle)


def raster_width(chip_steps: int) -> int:
    """Return the chip steps in one column of a raster."""
    return ceil_div(chip_steps, RASTER_COLUMNS)


class RecordingModel(NocModel):
    """A model whose timing is a `TimingHistory`."""

    def __init__(self, mapped: MappedNetwork, model: TimingModel, cores: CoreTables, plan: RecordingPlan) -> None:
        super().__init__(mapped, model, cores)
        self.plan = plan

    def simulator(self, index: FrameIndex) -> NocSimulator:
        return _RecordingSimulator(self, index, self.plan)


class _RecordingSimulator(NocSimulator):
    timing: TimingHistory

    def __init__(self, noc: NocModel, index: FrameIndex, plan: RecordingPlan) -> None:
        super().__init__(noc, index)
        n_kinds = plan.events.amounts.shape[1] + 1 + len(LEARNING_EVENTS)
        n_columns = ceil_div(plan.chip_steps, raster_width(plan.chip_steps))
        self._plan = plan
        self._firing_slots = np.zeros(len(plan.events.class_of_slot), np.uint32)
        self.timing = TimingHistory(
            sample_cycles=self.timing.sample_cycles,
            sample_frames=self.timing.sample_frames,
            endpoints=self.timing.endpoints,
            edges=self.timing.edges,
            turn_tallies=self.timing.turn_tallies,
            step_frames=np.zeros(plan.chip_steps, np.int64),
            step_cycles=StepCycles(*np.zeros((len(StepCycles._fields), plan.chip_steps), np.int64)),
            step_counts=np.zeros((plan.chip_steps, n_kinds), np.int64),
            sample_counts=np.zeros((len(self.timing.sample_cycles), n_kinds), np.int64),
            raster=np.zeros((n_columns, len(plan.raster_slots)), np.int64),
            kept=FrameKeeper(plan.kept_frames),
        )

    def _note_learning(self, counts: Ints, sample: Ints, step: Ints) -> None:
        np.add.at(self.timing.step_counts[:, -len(LEARNING_EVENTS) :], step, counts)
        np.add.at(self.timing.sample_counts[:, -len(LEARNING_EVENTS) :], sample, counts)

    def _time(self, activity: ActivityWords, sample: Ints, step: Ints, learning: Ints | int) -> StepCycles:
        plan = self._plan
        history = self.timing
        cycles = super()._time(activity, sample, step, learning)
        np.add.at(history.step_frames, step, 1)
        for by_step, by_frame in zip(history.step_cycles, cycles, strict=True):
            np.add.at(by_step, step, by_frame)
        counts = np.zeros((len(step), history.step_counts.shape[1]), np.int64)
        _count_events(activity, plan.events, self._noc.cores.has_graded_spikes, self._firing_slots, counts)
        counts[:, : plan.events.of_tally.shape[1]] += self._tallies @ plan.events.of_tally
        _add_rows(history.step_counts, step, counts)
        _add_rows(history.sample_counts, sample, counts)

        among_all_timed = self._n_timed_earlier + sample
        if len(activity):
            history.kept.add(Window(int(plan.timed.starts[among_all_timed[0]] + step[0]), activity))
        if n_of_first := np.count_nonzero(among_all_timed == 0):
            events = (activity[:n_of_first].take(plan.raster_slots, axis=1) // ONE_EVENT).astype(np.int64)
            _add_rows(history.raster, step[:n_of_first] // raster_width(plan.chip_steps), events)
        return cycles


@kernel
def _add_rows(table: Ints, rows: Ints, amounts: Ints) -> None:
    """As `np.add.at`, which is slow for whole rows, and keeps other threads waiting meanwhile."""
    for index in range(len(rows)):
        for column in range(amounts.shape[1]):
            table[rows[index], column] += amounts[index, column]


@kernel
def _count_events(
    activity: ActivityWords, events: EventAmounts, has_graded_spikes: bool, firing_slots: Indices, counts: Ints
) -> None:
    """Fill `counts` [frame, kind] with what each frame's events set off, and then with its active updates."""
    n_kinds = events.amounts.shape[1]
    for frame in range(len(activity)):
        words = activity[frame]
        n_active = np.int32(0)  # Narrow, so that a vector holds more of them.
        for slot in range(len(words)):
            n_active = np.int32(n_active + (words[slot] & ACTIVE))
        counts[frame, n_kinds] = n_active

        n_firing = list_above(words, np.uint16(ACTIVE), firing_slots)
        n_events = 0
        for index in range(n_firing):
            slot = firing_slots[index]
            n_events += 1 if has_graded_spikes else i64(words[slot] // ONE_EVENT)
            # Neighbours are mostly of one class, and are then counted together.
            own_class = events.class_of_slot[slot]
            if index + 1 == n_firing or events.class_of_slot[firing_slots[index + 1]] != own_class:
                for kind in range(u64(n_kinds)):
                    counts[frame, kind] += n_events * events.amounts[own_class, kind]
                n_events = 0
