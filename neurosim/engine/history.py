"""What a report needs beyond the totals: time and energy by step and by sample, a raster, and a few whole frames."""

import copy
from dataclasses import dataclass, field
from typing import Self

import numpy as np
from numpy.typing import NDArray

from neurosim.arrays import Indices, Ints
from neurosim.deploy.axons import Placement
from neurosim.engine.dynamics import Window
from neurosim.engine.fabric import Fabric, Stopwatch, Timing, TimingModel
from neurosim.engine.frames import FrameIndex
from neurosim.engine.jit import i64, kernel, u32, u64
from neurosim.engine.neurons import ACTIVE

RASTER_COLUMNS = 125
FRAMES, CYCLES, PRICE, ACTIVE_UPDATES, NEURON_CYCLES, SYNAPSE_CYCLES, IDLE_CYCLES = range(7)


@dataclass(kw_only=True)
class History(Timing):
    steps: Ints
    """[chip step, FRAMES ... IDLE_CYCLES], summed over the samples."""
    sample_costs: Ints
    """[sample, FRAMES ... ACTIVE_UPDATES]"""
    raster: Ints
    """[column, watched slot]: the first sample's events."""
    frames: list[tuple[int, NDArray[np.uint16]]] = field(default_factory=list)
    """The numbers and the activity of the frames that were asked for, in no order."""


class WatchedFabric(Fabric):
    """Its timing is a `History`."""

    def __init__(
        self, placement: Placement, model: TimingModel, timed: FrameIndex, chip_steps: int, watched: Ints, wanted: Ints
    ) -> None:
        """`timed` numbers the frames of all the samples that will be timed, and `chip_steps` is the longest of any."""
        super().__init__(placement, model)
        self.timed = timed
        self.chip_steps = chip_steps
        self.watched = watched
        self.wanted = wanted
        self.first_frame = 0
        self.prices: Indices = np.zeros(placement.pipeline.network.starts[-1], np.uint32)
        """Of one event of each slot, in any unit. Whole numbers add up to the same in any order."""

    def stopwatch(self, index: FrameIndex) -> Stopwatch:
        return _Chronicler(self, index)

    def from_sample(self, first: int) -> Self:
        shifted = copy.copy(self)
        shifted.first_frame = int(self.timed.starts[first])
        return shifted


def raster_width(chip_steps: int) -> int:
    """The chip steps in a column."""
    return -(-chip_steps // RASTER_COLUMNS)


class _Chronicler(Stopwatch):
    timing: History

    def __init__(self, fabric: WatchedFabric, index: FrameIndex) -> None:
        super().__init__(fabric, index)
        self._watching = fabric
        chip_steps = fabric.chip_steps
        self.timing = History(
            **vars(self.timing),
            steps=np.zeros((chip_steps, IDLE_CYCLES + 1), np.int64),
            sample_costs=np.zeros((index.n_samples, ACTIVE_UPDATES + 1), np.int64),
            raster=np.zeros((-(-chip_steps // raster_width(chip_steps)), len(fabric.watched)), np.int64),
        )

    def add(self, window: Window) -> None:
        fabric, history, activity = self._watching, self.timing, window.activity
        cycles, work, idle = self.time(window)
        costs = np.zeros((len(activity), 2), np.int64)
        _price(activity, fabric.prices, fabric.cores.graded, costs)
        rows = np.column_stack([np.ones_like(cycles), cycles, costs, work, idle])
        sample, step = self._index.locate(window.frames)
        np.add.at(history.steps, step, rows)
        np.add.at(history.sample_costs, sample, rows[:, : ACTIVE_UPDATES + 1])

        first = window.first_frame + fabric.first_frame
        left_of_first_sample = fabric.timed.chip_steps[0] - first
        if left_of_first_sample > 0:
            events = activity[:left_of_first_sample, fabric.watched].astype(np.int64) >> 1
            np.add.at(history.raster, step[: len(events)] // raster_width(fabric.chip_steps), events)
        wanted = fabric.wanted[(fabric.wanted >= first) & (fabric.wanted < first + len(activity))]
        history.frames += [(frame, activity[frame - first].copy()) for frame in wanted.tolist()]


@kernel
def _price(activity: NDArray[np.uint16], prices: Indices, graded: bool, costs: Ints) -> None:
    most = u32(1 if graded else 0xFFFF)
    for frame in range(len(activity)):
        price, active = u64(0), u64(0)
        for slot in range(len(prices)):
            price += u64(min(u32(activity[frame, slot] >> 1), most)) * u64(prices[slot])
            active += u64(activity[frame, slot] & ACTIVE)
        costs[frame, 0], costs[frame, 1] = i64(price), i64(active)
