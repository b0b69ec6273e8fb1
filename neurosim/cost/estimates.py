"""From the samples that were timed to the whole data set."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from neurosim.arrays import Ints

CONFIDENCE = 0.95


@dataclass(frozen=True)
class Draw:
    """Samples drawn at random, without replacement. If they are all there are, every figure is exact.

    The lengths of all samples are known, so the draw only has to tell what a chip step takes: a ratio estimate.
    """

    cycles: Ints
    """Of each sample that was timed."""
    chip_steps: Ints
    """Of the same samples."""
    samples: int
    """Of the data set, like `frames`."""
    frames: int
    shortest_step: int
    """No chip step takes fewer cycles."""

    @cached_property
    def timed_frames(self) -> int:
        return int(self.chip_steps.sum())

    def per_sample(self, amount: float) -> float:
        """Return the mean for a sample of the data set, from a sum over the draw."""
        return amount * self.frames / (self.timed_frames * self.samples)

    @cached_property
    def mean_cycles(self) -> float:
        return self.per_sample(sum(self.cycles.tolist()))

    @cached_property
    def interval(self) -> tuple[float, float]:
        """Student's, for the mean cycles of the data set. It narrows to nothing as the draw uses that up."""
        n = len(self.cycles)
        if n == self.samples:
            return self.mean_cycles, self.mean_cycles
        # Imported late, as it is slow to load and few runs need it.
        from scipy.special import stdtrit

        cycles_per_step = sum(self.cycles.tolist()) / self.timed_frames
        residuals = self.cycles - cycles_per_step * self.chip_steps
        length_ratio = (self.frames / self.samples) / (self.timed_frames / n)
        error = length_ratio * math.sqrt(np.var(residuals, ddof=1) / n * (1 - n / self.samples))
        margin = float(stdtrit(n - 1, (1 + CONFIDENCE) / 2)) * error
        fewest_cycles = self.shortest_step * self.frames / self.samples
        return max(self.mean_cycles - margin, fewest_cycles), self.mean_cycles + margin

    def total(self, count: int) -> int:
        """Over the data set, from a count over the draw. Rounded up, so that what was seen is never lost."""
        return -(-int(count) * self.frames // self.timed_frames)
