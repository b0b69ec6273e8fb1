"""Timing only some of the samples, while the dynamics run them all."""

from dataclasses import dataclass

import numpy as np

from neurosim.arrays import Ints
from neurosim.engine.dynamics import Window
from neurosim.engine.fabric import Fabric, Stopwatch, Timing


@dataclass(frozen=True)
class SampledFabric:
    """Its timing is that of a data set which holds only the `chosen` samples."""

    fabric: Fabric
    chosen: Ints
    """Their numbers, in order."""

    def stopwatch(self, samples: int, chip_steps: int) -> "_Sieve":
        own = self.chosen[self.chosen < samples]
        return _Sieve(self.fabric.stopwatch(len(own), chip_steps), own, chip_steps)

    def from_sample(self, first: int) -> "SampledFabric":
        earlier = int(np.searchsorted(self.chosen, first))
        return SampledFabric(self.fabric.from_sample(earlier), self.chosen[earlier:] - first)


@dataclass(frozen=True)
class _Sieve:
    stopwatch: Stopwatch
    chosen: Ints
    chip_steps: int

    @property
    def timing(self) -> Timing:
        return self.stopwatch.timing

    def add(self, window: Window) -> None:
        sample, step = np.divmod(window.first_frame + np.arange(len(window.activity)), self.chip_steps)
        rank = np.searchsorted(self.chosen, sample)
        kept = np.flatnonzero(np.searchsorted(self.chosen, sample, "right") > rank)
        first_frame = int(rank[kept[0]] * self.chip_steps + step[kept[0]]) if len(kept) else 0
        self.stopwatch.add(Window(first_frame, window.activity[kept], window.potentials))


AnyFabric = Fabric | SampledFabric
