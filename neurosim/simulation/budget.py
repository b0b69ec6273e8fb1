"""Which samples are timed: all of them, or a random draw once their packets would pass the budget."""

import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from neurosim.arrays import Ints
from neurosim.cost.counting import count_events, reported
from neurosim.data.inputs import Inputs
from neurosim.deploy.axons import Placement
from neurosim.engine.activity import simulate
from neurosim.engine.fabric import Fabric
from neurosim.engine.sampling import AnyFabric, SampledFabric
from neurosim.errors import InputError

PACKET_BUDGET = 600_000_000
"""About a minute of cycle timing. A count, unlike a time, gives the same result on every machine."""
FEWEST_TIMED = 50
"""With fewer, the interval misses too often where a few samples take much longer than the rest."""
FORECAST_SAMPLES = 16


@dataclass(frozen=True)
class Budget:
    timed_samples: int | None = None
    """None leaves their number to `PACKET_BUDGET`."""
    seed: int = 0

    @classmethod
    def of(cls, timed_samples: int | str | None, seed: int) -> "Budget":
        """From a user's option, checked."""
        text = str(timed_samples).strip().lower()
        if timed_samples is None or text == "all":
            return cls(None if timed_samples is None else sys.maxsize, seed)
        if not re.fullmatch("[0-9]{1,18}", text) or int(text) < 2:
            raise InputError(f"--timed-samples is {timed_samples}, but must be 'all' or a whole number from 2.")
        return cls(int(text), seed)

    def sizes(self, placements: Sequence[Placement], inputs: Inputs, threads: int) -> list[int]:
        """How many samples to time on each of the placements, which have the same spikes."""
        if self.timed_samples or inputs.samples <= FEWEST_TIMED:
            return [min(self.timed_samples or FEWEST_TIMED, inputs.samples)] * len(placements)
        drawn = inputs.fair_draw(FORECAST_SAMPLES)
        activity, _ = simulate(placements[0].pipeline, drawn, threads)
        packets = (reported(count_events(own, activity).total())["packets_received"] for own in placements)
        samples_of_mean_length = drawn.lengths.sum() / inputs.lengths.mean()
        affordable = (int(PACKET_BUDGET * samples_of_mean_length // (n or 1)) for n in packets)
        return [min(max(size, FEWEST_TIMED), inputs.samples) for size in affordable]

    def sampled(self, fabric: Fabric, size: int, samples: int) -> AnyFabric:
        return fabric if size == samples else SampledFabric(fabric, self.chosen(size, samples))

    def chosen(self, size: int, samples: int) -> Ints:
        """A smaller draw is part of a larger one, so that designs are compared on much the same samples."""
        # A child stream shares nothing with those that encode the samples.
        (rng,) = np.random.default_rng(self.seed).spawn(1)
        return np.sort(rng.permutation(samples)[:size])
