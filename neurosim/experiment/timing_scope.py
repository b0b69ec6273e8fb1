"""How much of a run is timed cycle by cycle: all of it, some samples, or what a tolerance needs."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from neurosim.common.arrays import Doubles, Ints
from neurosim.common.messages import Option, with_options
from neurosim.data.dataset import Inputs
from neurosim.deploy.schedule import DeployedNetwork
from neurosim.engine.learning.dynamics import dynamics_for
from neurosim.engine.noc.simulator import NocModel
from neurosim.engine.observers import ActivityCounter
from neurosim.errors import InputError

EXACT_GRANTS = 120_000_000
"""A few seconds of cycle timing. A count, unlike a time, gives the same result on every machine."""
DEFAULT_TOLERANCE = 0.01
FEWEST_TIMED = 50
"""With fewer samples, the confidence interval misses too often where a few take much longer than the rest."""
_LARGEST_TOLERANCE = 0.2
"""A larger number is more likely a percentage without its sign."""

# The grants are forecast from a part of the data. A rough figure will do, as it only says whether a run is long.
_FORECAST_SAMPLES = 16
_FORECAST_SHARE = 8  # One sample in so many, and of very few long samples one frame in so many.
_FEWEST_FORECAST_FRAMES = 128
_FORECAST_WINDOWS = 8  # At least, so that the last adds few frames and each reuses the memory of another.


@dataclass(frozen=True)
class TimingScope:
    """A user's choice of what to time."""

    tolerance: float | None = None
    """Half the width of the latency's interval, as a share of it. None is 0 for a short run, and else the default."""
    timed_samples: int | None = None
    seed: int = 0

    @classmethod
    def of(cls, options: Mapping[str, Any], seed: int) -> Self:
        """Check the options `timing_tolerance` and `timed_samples`."""
        tolerance = options.get("timing_tolerance")
        samples = options.get("timed_samples")
        if samples is not None and tolerance is not None:
            raise InputError(with_options("{timed_samples} and {timing_tolerance} both say what to time. Give one."))
        if samples is not None:
            return cls(0, _checked_samples(samples), seed)
        if tolerance is None:
            return cls(None, None, seed)
        share = _checked_tolerance(tolerance)
        if share and str(options.get("timing")).lower() == "analytic":
            raise InputError(with_options("{timing:analytic} gives only a bound. Leave out {timing_tolerance}."))
        return cls(share, None, seed)

    def samples_to_time(self, n_samples: int) -> Ints:
        """Return their numbers. A smaller draw is part of a larger."""
        # A child stream shares nothing with those that encode the samples.
        (generator,) = np.random.default_rng(self.seed).spawn(1)
        return np.sort(generator.permutation(n_samples)[: self.timed_samples])

    def tolerances(self, nocs: Sequence[NocModel], inputs: Inputs) -> list[float]:
        """Return the tolerance for each of some designs with the same spikes. One with 0 has every step timed."""
        tolerances = []
        rates = None
        for noc in nocs:
            if noc.model == "analytic" or noc.mapped.turns:  # Neither routes any packet.
                tolerances.append(0.0)
            elif self.tolerance is not None:
                tolerances.append(self.tolerance)
            else:
                deployed = noc.mapped.deployed
                grants = noc.grants_per_event() * float((inputs.lengths + deployed.depth).sum())
                # Most small runs would be short even if every neuron fired in every step.
                if grants.sum() > EXACT_GRANTS:
                    rates = _forecast_rates(deployed, inputs) if rates is None else rates
                    grants *= rates
                tolerances.append(DEFAULT_TOLERANCE if grants.sum() > EXACT_GRANTS else 0.0)
        return tolerances


def _checked_samples(given: object) -> int | None:
    text = str(given).strip().lower()
    if text == "all":
        return None
    if not re.fullmatch("[0-9]{1,18}", text) or int(text) < 2:
        raise InputError(Option("timed_samples"), f" is {given}, but must be 'all' or a whole number from 2.")
    return int(text)


def _checked_tolerance(given: object) -> float:
    text = str(given).strip()
    try:
        share = float(text[:-1]) / 100 if text.endswith("%") else float(text)
    except ValueError:
        share = math.nan
    if not 0 <= share <= _LARGEST_TOLERANCE:
        remedy = f"must be from 0 to {_LARGEST_TOLERANCE:.0%}, written as 1% or as 0.01"
        raise InputError(Option("timing_tolerance"), f" is {given}, but {remedy}.")
    return share


def _forecast_rates(deployed: DeployedNetwork, inputs: Inputs) -> Doubles:
    """Return the events of each slot in a mean frame, as a few samples from all over the data have them."""
    few = inputs.fair_draw(int(np.clip(inputs.samples // _FORECAST_SHARE, 1, _FORECAST_SAMPLES)))
    dynamics = dynamics_for(deployed, few)
    enough = max((inputs.lengths + deployed.depth).sum() // _FORECAST_SHARE, _FEWEST_FORECAST_FRAMES, deployed.depth)
    counter = ActivityCounter(dynamics.n_slots)
    n_frames = 0
    (encode,) = few.compact_batches(few.samples)
    length = min(dynamics.window_length(threads=1), int(enough) // _FORECAST_WINDOWS)
    for window in dynamics.windows(encode(), 0, dynamics.new_state(slice(None)), length):
        counter.add(window)
        n_frames += len(window.activity)
        if n_frames >= enough:
            break
    events, _, _ = counter.totals
    rates: Doubles = events / n_frames
    return rates
