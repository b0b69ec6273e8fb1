"""The total length of many steps, from the analytic bound of each and the exact length of a few.

Two steps of each of the `Strata` are drawn and timed, and strata are split until the interval is narrow enough. The
steps with the highest bounds, and those nearest to overrunning a tick, are timed besides. Any other step is taken to
wait like the two of its stratum, and longer if its bound is higher: the combined regression estimate of Cochran,
Sampling Techniques, 3rd edition, section 7.10.
"""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np

from neurosim.common.arrays import Doubles, Flags, Ints, ceil_div
from neurosim.engine.noc.strata import DRAWN_PER_STRATUM, Strata

_FIRST_STRATA = 23
_GROWTH = (1.25, 3)  # Of a draw, from one round to the next.
_GROWTH_POWER = 0.75  # Below 1, as finer strata also vary less.
_FEWEST_ROUNDS_FOR_ALL = 16
"""That limits what a round adds. Where steps are few, strata are soon timed whole, which the forecast overlooks."""
_FEWEST_SINGLED_OUT = 8  # For their high bounds, and again for being near a tick.
_STEPS_PER_LONGEST = 100  # Of few steps, fewer are singled out at first, as the longest are the slowest to time.
_MOST_NEAR_TICK = 512  # This bounds the search for an overrun where all steps come near the tick.
_QUANTILES = {math.inf: 2.807, 20: 3.153, 10: 3.581, 6: 4.317, 4: 5.598, 3: 7.453, 2: 14.09, 1.5: 28.32, 1: 127.3}
"""Student's for 0.9975, by degrees of freedom. SciPy takes longer to load them than many a run takes in all.

Those for 0.975 would hold the truth less often than 95 %: waits are skewed, and a draw stops when it looks good.
"""
_LARGE_DRAWS_T = 2.9  # The quantile at 60 degrees of freedom, from which the size of the next draw is forecast.
_UNSEEN_STEPS = 3
"""The rule of three: what none of n draws has shown may still hold for 3 in n steps, at 95 % confidence."""
_LEAST_SURPRISE = 0.05  # The share of its length by which such a step is taken to differ, if no timed one differs more.
_OUTLIER = 1.5  # Times the longest bound that was drawn from its stratum.
_OUTLIERS_SHARE = 0.25  # Of the tolerance. Past it, more of the highest bounds are timed.
_WAIT_HEADROOM = 1.5  # An untimed step may wait so many times as long as the worst timed one.
_COMMON_OVERRUNS = 10  # So many in the draw tell roughly their number, and no more need be sought.


class EstimatedSteps(NamedTuple):
    """The lengths of all steps. Those of the untimed ones are right only in sum."""

    busy: Ints  # Until the barrier ends.
    total: Ints  # With the wait for a fixed tick.
    overruns: int
    longest_step: int  # The longest that is known.
    n_timed: int
    interval: tuple[float, float]  # For the sum of `total`.


def students_quantile(freedom: float) -> float:
    """Interpolate the `_QUANTILES`, whose logarithm is nearly linear in the inverse of the degrees of freedom."""
    return math.exp(np.interp(1 / freedom, 1 / np.array(list(_QUANTILES)), np.log(list(_QUANTILES.values()))))


class _Error(NamedTuple):
    """Of the estimated total, in cycles."""

    standard: float = 0.0
    freedom: float = 1.0
    of_rare_kinds: float = 0.0  # What a kind of step could add that is too rare to have been drawn.
    of_outliers: float = 0.0  # The same for steps far longer than those drawn from their strata.

    @property
    def unseen(self) -> float:
        return self.of_rare_kinds + self.of_outliers

    @property
    def margin(self) -> float:
        """Half the width of the interval."""
        return max(students_quantile(self.freedom) * self.standard, self.unseen)


class _Draw(NamedTuple):
    """The pairs of the strata that have untimed steps, and those steps."""

    pairs: Ints  # [pair, 2]: frames.
    n_untimed: Ints  # For which each pair stands.
    untimed: Ints  # Frames.
    pair_of_untimed: Ints

    @classmethod
    def of(cls, stratum: Ints, in_order: Ints) -> "_Draw":
        """Draw from the frames `in_order`, given the stratum of every frame."""
        frames = in_order[np.argsort(stratum[in_order], kind="stable")]
        _, starts, sizes = np.unique(stratum[frames], return_index=True, return_counts=True)
        is_partial = sizes > DRAWN_PER_STRATUM
        n_untimed = sizes[is_partial] - DRAWN_PER_STRATUM
        place_in_stratum = np.arange(len(frames)) - np.repeat(starts, sizes)
        return cls(
            pairs=frames[starts[is_partial, None] + np.arange(DRAWN_PER_STRATUM)],
            n_untimed=n_untimed,
            untimed=frames[place_in_stratum >= DRAWN_PER_STRATUM],
            pair_of_untimed=np.repeat(np.arange(len(n_untimed)), n_untimed),
        )


class _Regression:
    """What a draw tells of the untimed steps. The `lengths` are the `bounds` where a step is not timed."""

    def __init__(self, draw: _Draw, bounds: Ints, lengths: Ints) -> None:
        self._draw = draw
        self._bounds = bounds.astype(float)
        self._lengths = lengths.astype(float)
        pair_bounds = self._bounds[draw.pairs]
        pair_lengths = self._lengths[draw.pairs]
        bound_gaps = pair_bounds[:, 0] - pair_bounds[:, 1]
        length_gaps = pair_lengths[:, 0] - pair_lengths[:, 1]
        like_bounds = draw.n_untimed @ pair_bounds.mean(axis=1)
        like_lengths = draw.n_untimed @ pair_lengths.mean(axis=1)
        self._ratio = like_lengths / like_bounds if like_bounds else 1.0

        # A stratum's variance is this weight times the square of its pair's gap.
        self._weights = draw.n_untimed * (draw.n_untimed + DRAWN_PER_STRATUM) / 4
        slope = self._weights @ (bound_gaps * length_gaps) / (self._weights @ bound_gaps**2 or 1)
        # A few pairs could give any slope. It lies between that of a constant wait and that of a proportional one.
        slope = np.clip(slope, 1, self._ratio)
        self._gaps = length_gaps - slope * bound_gaps
        untimed_bounds = self._bounds[draw.untimed].sum()
        self.untimed_wait = max(like_lengths + slope * (untimed_bounds - like_bounds) - untimed_bounds, 0.0)
        self.total = self._lengths.sum() + self.untimed_wait

    def likely_waits(self) -> Doubles:
        """Share the untimed steps' wait among them, by their bounds and by how much their strata were seen to wait."""
        draw = self._draw
        pair_bounds = self._bounds[draw.pairs].sum(axis=1)
        ratios = (self._lengths[draw.pairs].sum(axis=1) - pair_bounds) / np.maximum(pair_bounds, 1)
        shares = np.zeros(len(self._bounds))
        shares[draw.untimed] = ratios[draw.pair_of_untimed] * self._bounds[draw.untimed]
        waits: Doubles = shares / (shares.sum() or 1) * self.untimed_wait
        return waits

    def error(self, may_differ: Flags, longest: Ints) -> _Error:
        """Return the error, given the frames that could outlast their bounds, and those with the highest bounds."""
        draw = self._draw
        unknown = draw.untimed[may_differ[draw.untimed]]
        if not len(unknown):
            return _Error()
        bounds = self._bounds
        usual_lengths = np.maximum(self._lengths[draw.pairs].mean(axis=1), self.total / len(bounds))
        surprise = max((np.abs(self._gaps) / 2 / np.maximum(usual_lengths, 1)).max(), _LEAST_SURPRISE)
        unseen_share = _UNSEEN_STEPS / max(may_differ[draw.pairs].sum(), _UNSEEN_STEPS)
        of_rare_kinds = unseen_share * surprise * (bounds[unknown].sum() + self.untimed_wait)

        # An outlier may be more like the longest steps than like its stratum.
        highest_drawn = np.maximum(bounds[draw.pairs].max(axis=1), bounds.mean())[draw.pair_of_untimed]
        outliers = draw.untimed[may_differ[draw.untimed] & (bounds[draw.untimed] > _OUTLIER * highest_drawn)]
        longest_ratios = self._lengths[longest] / np.maximum(bounds[longest], 1)
        of_outliers = np.abs(longest_ratios - self._ratio).max() * bounds[outliers].sum()

        variances = self._weights * self._gaps**2
        # Welch's degrees of freedom, which are few where one stratum has most of the variance.
        freedom = np.clip(3 * variances.sum() ** 2 / ((variances**2).sum() or 1) - 2, 1, len(variances))
        return _Error(math.sqrt(variances.sum()), freedom, of_rare_kinds, of_outliers)


class StepDraw:
    """Chooses one design's steps to time, round by round. The caller fills in `busy` for the frames that are wanted."""

    def __init__(self, strata: Strata, bounds: Ints, tick: int, tolerance: float) -> None:
        self._strata = strata
        self._bounds = bounds
        self._tick = tick
        self._tolerance = tolerance
        self.busy = bounds.copy()
        self._is_timed: Flags = np.zeros(len(bounds), bool)
        self._by_falling_bound = np.argsort(-bounds, kind="stable")
        self._n_longest = min(_FEWEST_SINGLED_OUT, ceil_div(len(bounds), _STEPS_PER_LONGEST))
        self._is_near_tick: Flags = np.zeros(len(bounds), bool)
        self._n_strata = _FIRST_STRATA

    def next_frames(self) -> Ints:
        """Return the frames to time next, in order. There are none once the interval is narrow enough."""
        was_timed = self._is_timed
        if not was_timed.any():
            self._choose()
        # A finer cut may happen to need no step that is not timed yet.
        while self._is_timed.sum() == was_timed.sum() and self._grow():
            self._choose()
        return np.flatnonzero(self._is_timed & ~was_timed)

    def weights(self, frames: Ints) -> Doubles:
        """Return for how many steps each of some timed frames stands."""
        weights = np.ones(len(self._bounds))
        weights[self._draw.pairs] += self._draw.n_untimed[:, None] / DRAWN_PER_STRATUM
        return weights[frames]

    def estimate(self) -> EstimatedSteps:
        known = np.maximum(self.busy, self._tick)
        total = self._with_likely_waits(self._tick)
        margin = self._error(self._fit(self._tick)).margin
        overruns = 0
        if self._tick:
            # An untimed step whose bound overruns surely does. The draw tells how many others do.
            is_late = (self.busy > self._tick) & (self._bounds <= self._tick)
            overruns = int((self._bounds > self._tick).sum()) + math.ceil(self.weights(np.flatnonzero(is_late)).sum())
        return EstimatedSteps(
            busy=np.minimum(self._with_likely_waits(0), total),
            total=total,
            overruns=overruns,
            longest_step=int(known.max()),
            n_timed=int(self._is_timed.sum()),
            interval=(max(float(total.sum()) - margin, float(known.sum())), float(total.sum()) + margin),
        )

    def _choose(self) -> None:
        is_singled_out = self._is_near_tick.copy()
        is_singled_out[self._by_falling_bound[: self._n_longest]] = True
        stratum = self._strata.of_frames(self._n_strata)
        self._n_strata = int(stratum.max()) + 1
        # All of a wait counts in a step that surely overruns, but in others the tick may hide it.
        stratum = 2 * stratum + (self._bounds > self._tick)
        in_order = self._strata.order_of_draw
        self._draw = _Draw.of(stratum, in_order[~is_singled_out[in_order]])
        self._is_timed = np.ones(len(self._bounds), bool)
        self._is_timed[self._draw.untimed] = False

    def _grow(self) -> bool:
        """Ask for more steps if any are needed, and return whether they are."""
        fit = self._fit(self._tick)
        error = self._error(fit)
        allowed = self._tolerance * fit.total
        is_too_wide = error.margin > allowed
        if is_too_wide:
            needed = min(max(_LARGE_DRAWS_T * error.standard / allowed, math.sqrt(error.unseen / allowed)), _GROWTH[1])
            forecast = math.ceil(self._n_strata * np.clip(needed ** (2 * _GROWTH_POWER), *_GROWTH))
            most_added = max(len(self._bounds) // _FEWEST_ROUNDS_FOR_ALL // DRAWN_PER_STRATUM, 1)
            self._n_strata = min(forecast, self._n_strata + most_added)
            if error.of_outliers > _OUTLIERS_SHARE * allowed:
                self._n_longest *= 2
        nearest = self._nearest_to_tick() if self._tick else np.zeros(0, np.int64)
        are_new = not self._is_near_tick[nearest].all()
        self._is_near_tick[nearest] = True
        return is_too_wide or are_new

    def _nearest_to_tick(self) -> Ints:
        """Return the frames to single out because only their waits can tell whether they overrun.

        A frame's own wait has no part in its rank, or else what is left of the draw would no longer be fair.
        """
        is_in_doubt = self._bounds <= self._tick
        in_doubt = self._by_likely_length[is_in_doubt[self._by_likely_length]]
        n_wanted = _FEWEST_SINGLED_OUT
        pairs = self._draw.pairs
        if ((self.busy[pairs] > self._tick) & is_in_doubt[pairs]).sum() < _COMMON_OVERRUNS:
            n_wanted = np.flatnonzero((self._may_overrun() & ~self._is_timed)[in_doubt]).max(initial=n_wanted - 1) + 1
        return in_doubt[: min(n_wanted, _MOST_NEAR_TICK)]

    @cached_property
    def _by_likely_length(self) -> Ints:
        """The frames from the longest to the shortest, by their bounds and by how their groups waited in round one."""
        groups = self._strata.groups
        lengths, bounds = (np.bincount(groups, cycles * self._is_timed) for cycles in (self.busy, self._bounds))
        return np.argsort(-self._bounds * (lengths / np.maximum(bounds, 1))[groups], kind="stable")

    def _fit(self, tick: int) -> _Regression:
        return _Regression(self._draw, np.maximum(self._bounds, tick), np.maximum(self.busy, tick))

    def _error(self, fit: _Regression) -> _Error:
        return fit.error(self._may_overrun(), longest=self._by_falling_bound[: self._n_longest])

    def _with_likely_waits(self, tick: int) -> Ints:
        # Rounding the running sum keeps the total.
        waits = np.rint(np.cumsum(self._fit(tick).likely_waits())).astype(np.int64)
        lengths: Ints = np.maximum(self.busy, tick) + np.diff(waits, prepend=0)
        return lengths

    def _may_overrun(self) -> Flags:
        """Return which steps could outlast the tick, by the worst waits of their group. With no tick, all."""
        if not self._tick:
            return np.ones(len(self._bounds), bool)
        groups = self._strata.groups
        waits = self.busy - self._bounds
        longest_wait, highest_ratio = np.zeros((2, groups.max() + 1))
        np.maximum.at(longest_wait, groups, waits.astype(float))
        np.maximum.at(highest_ratio, groups, waits / np.maximum(self._bounds, 1))
        worst = np.minimum(longest_wait[groups], self._bounds * highest_ratio[groups])
        reach = self._bounds + np.maximum(_WAIT_HEADROOM * worst, _LEAST_SURPRISE * self._bounds)
        may_overrun: Flags = reach > self._tick
        return may_overrun
