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
from neurosim.engine.jit import i64, kernel, u32, u64
from neurosim.engine.neurons import ACTIVE

RASTER_COLUMNS = 125
CYCLES, PRICE, ACTIVE_UPDATES, NEURON_CYCLES, SYNAPSE_CYCLES, IDLE_CYCLES = range(6)


@dataclass(kw_only=True)
class History(Timing):
    steps: Ints
    """[chip step, CYCLES ... IDLE_CYCLES], summed over the samples."""
    sample_costs: Ints
    """[sample, CYCLES ... ACTIVE_UPDATES]"""
    raster: Ints
    """[column, watched slot]: the first sample's events."""
    frames: list[tuple[int, NDArray[np.uint16]]] = field(default_factory=list)
    """The numbers and the activity of the frames that were asked for, in no order."""


class WatchedFabric(Fabric):
    """Its timing is a `History`."""

    def __init__(self, placement: Placement, model: TimingModel, watched: Ints, wanted: Ints) -> None:
        super().__init__(placement, model)
        self.watched, self.wanted, self.first_sample = watched, wanted, 0
        self.prices: Indices = np.zeros(placement.pipeline.network.starts[-1], np.uint32)
        """Of one event of each slot, in any unit. Whole numbers add up to the same in any order."""

    def stopwatch(self, samples: int, chip_steps: int) -> Stopwatch:
        return _Chronicler(self, samples, chip_steps)

    def from_sample(self, first: int) -> Self:
        shifted = copy.copy(self)
        shifted.first_sample = first
        return shifted


def raster_width(chip_steps: int) -> int:
    """The chip steps in a column."""
    return -(-chip_steps // RASTER_COLUMNS)


class _Chronicler(Stopwatch):
    timing: History

    def __init__(self, fabric: WatchedFabric, samples: int, chip_steps: int) -> None:
        super().__init__(fabric, samples, chip_steps)
        self._watching = fabric
        self.timing = History(
            **vars(self.timing),
            steps=np.zeros((chip_steps, IDLE_CYCLES + 1), np.int64),
            sample_costs=np.zeros((samples, ACTIVE_UPDATES + 1), np.int64),
            raster=np.zeros((-(-chip_steps // raster_width(chip_steps)), len(fabric.watched)), np.int64),
        )

    def add(self, window: Window) -> None:
        fabric, history, activity = self._watching, self.timing, window.activity
        cycles, work, idle = self.time(window)
        costs = np.zeros((len(activity), 2), np.int64)
        _price(activity, fabric.prices, fabric.cores.graded, costs)
        rows = np.column_stack([cycles, costs, work, idle])
        sample, step = np.divmod(window.first_frame + np.arange(len(activity)), self._chip_steps)
        np.add.at(history.steps, step, rows)
        np.add.at(history.sample_costs, sample, rows[:, : ACTIVE_UPDATES + 1])

        first = window.first_frame + fabric.first_sample * self._chip_steps
        if first < self._chip_steps:
            events = activity[: self._chip_steps - first, fabric.watched].astype(np.int64) >> 1
            np.add.at(history.raster, step[: len(events)] // raster_width(self._chip_steps), events)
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
