"""From the samples that were timed to the whole data set."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from neurosim.arrays import Ints

CONFIDENCE = 0.95


@dataclass(frozen=True)
class Draw:
    """Samples drawn at random, without replacement. If they are all there are, every figure is exact."""

    cycles: Ints
    """Of each sample that was timed."""
    samples: int
    """Of the data set."""
    fewest_cycles: int
    """No sample is quicker."""

    @cached_property
    def mean_cycles(self) -> float:
        return sum(self.cycles.tolist()) / len(self.cycles)

    @cached_property
    def interval(self) -> tuple[float, float]:
        """Student's, for the mean cycles of the data set. It narrows to nothing as the draw uses that up."""
        n = len(self.cycles)
        if n == self.samples:
            return self.mean_cycles, self.mean_cycles
        # Imported late, as it is slow to load and few runs need it.
        from scipy.special import stdtrit

        error = math.sqrt(np.var(self.cycles, ddof=1) / n * (1 - n / self.samples))
        margin = float(stdtrit(n - 1, (1 + CONFIDENCE) / 2)) * error
        return max(self.mean_cycles - margin, self.fewest_cycles), self.mean_cycles + margin

    def total(self, count: int) -> int:
        """Over the data set, from a count over the draw. Rounded up, so that what was seen is never lost."""
        return -(-int(count) * self.samples // len(self.cycles))
