"""Timing only some of the samples, while the dynamics run them all."""

from dataclasses import dataclass

import numpy as np

from neurosim.arrays import Ints
from neurosim.engine.dynamics import Window
from neurosim.engine.fabric import Fabric, Stopwatch, Timing
from neurosim.engine.frames import FrameIndex


@dataclass(frozen=True)
class SampledFabric:
    """Its timing is that of a data set which holds only the `chosen` samples."""

    fabric: Fabric
    chosen: Ints
    """Their numbers, in order."""

    def stopwatch(self, index: FrameIndex) -> "_Sieve":
        own = self.chosen[self.chosen < index.n_samples]
        chosen_index = FrameIndex(index.chip_steps[own])
        return _Sieve(self.fabric.stopwatch(chosen_index), own, index, chosen_index)

    def from_sample(self, first: int) -> "SampledFabric":
        earlier = int(np.searchsorted(self.chosen, first))
        return SampledFabric(self.fabric.from_sample(earlier), self.chosen[earlier:] - first)


@dataclass(frozen=True)
class _Sieve:
    stopwatch: Stopwatch
    chosen: Ints
    index: FrameIndex
    chosen_index: FrameIndex

    @property
    def timing(self) -> Timing:
        return self.stopwatch.timing

    def add(self, window: Window) -> None:
        sample, step = self.index.locate(window.frames)
        rank = np.searchsorted(self.chosen, sample)
        kept = np.flatnonzero(np.searchsorted(self.chosen, sample, "right") > rank)
        first_frame = int(self.chosen_index.starts[rank[kept[0]]] + step[kept[0]]) if len(kept) else 0
        self.stopwatch.add(Window(first_frame, window.activity[kept], window.potentials))


AnyFabric = Fabric | SampledFabric
