"""The search over the number of cores, and what each level of effort spends on it."""

import math
from collections.abc import Sequence
from itertools import cycle
from typing import NamedTuple

import numpy as np

from neurosim.mapping.search.attempts import AnnealingBudget, Attempt, Partitioner, Start, usual_pieces_per_core
from neurosim.mapping.search.goal import Effort
from neurosim.network.connectivity import Sparse
from neurosim.network.model import Projection

TOLERANCE = 1.05
"""Of the mappings that come this close to the best, the one on the fewest cores wins."""

# The rest of these figures are empirical. They trade the search's time against its score.
_TIE = 1.01  # Scores within this factor count as equal.
_TOLERANCE_BEFORE_REFINING = 1.02  # Refining gains more on more cores, so it widens the gap to fewer.
_FINEST_STEP = 0.09  # Numbers of cores that are closer than this share differ in score by little more than two seeds.
_FINEST_STEP_FOR_FEWEST = 0.01  # Where the cores themselves are the objective.
_GUESSES = 24  # Numbers of cores on which the first guess is estimated.
_FIRST_GROWTH = 1.1  # Until a network fits, its cores grow by this factor, which is squared each time.
_WELL_USED_SHARE = 0.9  # An attempt that leaves more of its cores empty would not use further ones.
_DOWNWARD_TOLERANCE = 1.15  # Past a bump this high, fewer cores may still win by a shorter barrier.
_NEAR_MISS_PER_CORE = 0.1  # An excess under so much for each core, plus 1, may go with finer pieces.
_REFINING_FINENESS = 0.7  # Refining does best with somewhat larger pieces, as tuned on the gesture case.
_REFINING_START_TOLERANCE = 1.1  # It starts hot, so it needs no careful start.
_SMALL_SYNAPSES = 2**14  # Below this, a long search would take longer than the simulation.
_LARGE_SYNAPSES = 2**23  # Above this, each attempt takes so long that the default effort makes few.
_MANY_LISTED_SYNAPSES = 2**19
_LARGE_PIECES_PER_CORE = 10  # On many cores, quick attempts have so few pieces that finer ones balance far better.

_IN_ORDER = Start(shuffled=False)
_SHUFFLED = Start(shuffled=True, spreads_readout=True)
_TIGHT_STARTS = (
    Start(shuffled=False, fineness=2.0, kernel_share=1.0),
    Start(shuffled=False, fineness=3.0, kernel_share=0.25),
)
_LAST_STARTS = (
    Start(shuffled=True, fineness=0.6),
    Start(shuffled=True, fineness=2.5, kernel_share=0.25, spreads_readout=True),
    Start(shuffled=False, fineness=0.3),
    Start(shuffled=False, fineness=2.5, kernel_share=0.25),
    _SHUFFLED,
    _IN_ORDER,
)


class SearchPlan(NamedTuple):
    """What one level of effort spends."""

    core_ratio: float  # Between neighbouring numbers of cores.
    rival_margin: float  # The other start is tried too where the leader scores under so many times the best so far.
    bisections: int
    last_attempts: int  # Thorough ones, on the winner's cores.
    quick: AnnealingBudget
    thorough: AnnealingBudget
    refining: AnnealingBudget
    work: float  # After so much, no further attempt starts once one fits.
    rehearses: bool  # Otherwise the search goes by its own estimate.
    is_brief: bool = False  # It ends with one finer attempt, and a short refining of that.


_PLANS = {
    "low": SearchPlan(
        core_ratio=2.0,
        rival_margin=0,
        bisections=1,
        last_attempts=1,
        quick=AnnealingBudget(sweeps=8, work=5e5),
        thorough=AnnealingBudget(sweeps=24, work=1.5e6),
        refining=AnnealingBudget(sweeps=0, work=0),
        work=2e7,
        rehearses=False,
    ),
    "default": SearchPlan(
        core_ratio=1.6,
        rival_margin=1.25,
        bisections=3,
        last_attempts=4,
        quick=AnnealingBudget(sweeps=24, work=1.5e6),
        thorough=AnnealingBudget(sweeps=100, work=5e6),
        refining=AnnealingBudget(sweeps=2500, work=6.5e7),
        work=1.2e8,
        rehearses=True,
    ),
    "high": SearchPlan(
        core_ratio=1.3,
        rival_margin=2.0,
        bisections=5,
        last_attempts=12,
        quick=AnnealingBudget(sweeps=100, work=1e7),
        thorough=AnnealingBudget(sweeps=600, work=5e7),
        refining=AnnealingBudget(sweeps=8000, work=8e8),
        work=1.2e9,
        rehearses=True,
    ),
}
_BRIEF_PLAN = SearchPlan(
    core_ratio=1.6,
    rival_margin=0,
    bisections=1,
    last_attempts=1,
    quick=AnnealingBudget(sweeps=24, work=1.5e6),
    thorough=AnnealingBudget(sweeps=100, work=2.5e6),
    refining=AnnealingBudget(sweeps=2500, work=1e7),
    work=5.5e6,
    rehearses=False,
    is_brief=True,
)


def search_plan(effort: Effort, projections: Sequence[Projection], has_tick: bool) -> SearchPlan:
    """Return what to spend on a network with these `projections`. Only `high` effort takes no account of its size."""
    plan = _PLANS[effort]
    if effort == "high":
        return plan
    n_synapses = sum(p.connectivity.n_synapses for p in projections)
    n_listed = sum(p.connectivity.n_synapses for p in projections if isinstance(p.connectivity, Sparse))
    if n_synapses < _SMALL_SYNAPSES:
        refining = _PLANS["low"].refining
        return plan._replace(core_ratio=2.0, last_attempts=0, refining=refining, rehearses=False)
    if n_synapses > _LARGE_SYNAPSES:
        if effort == "low":
            return plan._replace(work=_BRIEF_PLAN.work)
        # The few steps that a rehearsal could afford rank attempts worse than the estimate, but do show an overrun.
        return plan if has_tick else _BRIEF_PLAN
    if n_listed > _MANY_LISTED_SYNAPSES and not has_tick:
        # So many single neurons average out. Attempts then differ by less than the noise of a rehearsal.
        return plan._replace(rival_margin=0, last_attempts=1, rehearses=False)
    return plan


class CoreCountSearch:
    """Makes quick attempts on several numbers of cores, and thorough ones on the number that wins."""

    def __init__(self, partitioner: Partitioner, plan: SearchPlan, fewest: int, most: int) -> None:
        self.partitioner = partitioner
        self.demands = partitioner.demands
        self.plan = plan
        self.fewest = fewest
        self.most = most
        self.attempts: list[Attempt] = []
        self._scores: dict[int, float] = {}  # These two are by the number of cores offered.
        self._cores_used: dict[int, int] = {}
        self._starts = [_IN_ORDER, _SHUFFLED] if plan.last_attempts else [_IN_ORDER]  # The leader is first.
        # The most cores before each rise in the barrier's time.
        steps = ((tiles - 1) * self.demands.topology.cores_per_tile for tiles in dict(self.demands.chip.sync.barrier))
        self._barrier_steps = [n_cores for n_cores in steps if fewest <= n_cores <= most]

    def best(self) -> list[Attempt]:
        """Return the attempts that fit, with the best for the objective first."""
        guess = self._first_guess()
        if self._affords_one_attempt():
            only = self._try(guess, _finer(_IN_ORDER, guess), self.plan.thorough)
            if only and not only.excess:
                self._refine_briefly(only)
                return self._ranked(TOLERANCE)
        first = self._first_fit(guess)
        self._walk_down(first)
        self._walk_up(first)
        self._look_between()
        best = min(self._scores, key=self._scores.__getitem__)
        for n_cores in self._barrier_steps:
            if best / self.plan.core_ratio < n_cores < best * self.plan.core_ratio and self._has_time():
                self._score(n_cores)
        leaders = self._ranked(1.0)
        will_refine = leaders and self.plan.rehearses and self._is_worth_refining(leaders[0])
        tolerance = _TOLERANCE_BEFORE_REFINING if will_refine else TOLERANCE
        self._bisect(tolerance * min(self._scores.values()), self.plan.bisections, _FINEST_STEP)
        self._finish(tolerance)
        return self._ranked(TOLERANCE)

    def fewest_cores(self) -> list[Attempt]:
        """Return the attempts that fit, with that on the fewest cores first."""
        self._first_fit(self.fewest)
        self._bisect(math.inf, 2 * (self.plan.bisections + 1), _FINEST_STEP_FOR_FEWEST)
        self._finish(math.inf)
        return self._ranked(math.inf)

    def _has_time(self) -> bool:
        return self.partitioner.work_done < self.plan.work

    def _affords_one_attempt(self) -> bool:
        """Return whether cutting the network twice would already take all of a brief plan's work."""
        return self.plan.is_brief and 2 * self.partitioner.work_of_cutting > self.plan.work

    def _try(self, n_cores: int, start: Start, budget: AnnealingBudget, variation: int = 0) -> Attempt | None:
        if attempt := self.partitioner.attempt(n_cores, start, budget, variation):
            self.attempts.append(attempt)
        return attempt

    def _score(self, n_cores: int) -> float:
        """Return the best score of some quick attempts, which is infinite if none fits."""
        if n_cores in self._scores:
            return self._scores[n_cores]
        fitting = [attempt for attempt in self._quick_attempts(n_cores) if not attempt.excess]
        best = min(fitting, key=lambda attempt: attempt.score, default=None)
        self._scores[n_cores] = best.score if best else math.inf
        self._cores_used[n_cores] = best.n_cores if best else n_cores
        if best and best.score < _DOWNWARD_TOLERANCE * min(self._scores.values()):
            self._starts = list(dict.fromkeys([best.start, *self._starts]))
        return self._scores[n_cores]

    def _quick_attempts(self, n_cores: int) -> list[Attempt]:
        """Try the leading start, then its rivals if the outcome matters, and finer pieces after a near miss."""
        made: list[Attempt] = []
        for start in dict.fromkeys([*self._starts, *_TIGHT_STARTS]):
            is_near_miss = 0 < min((attempt.excess for attempt in made), default=0) < _NEAR_MISS_PER_CORE * n_cores + 1
            is_rival = bool(made) and start in self._starts and self._is_contender(made[0])
            is_wanted = not made or (self._has_time() and (is_rival or is_near_miss))
            if is_wanted and (attempt := self._try(n_cores, start, self.plan.quick)):
                made.append(attempt)
        return made

    def _is_contender(self, attempt: Attempt) -> bool:
        """Which start wins changes with the number of cores, so one comparison does not settle it."""
        best = min(self._scores.values(), default=math.inf)
        return best == math.inf or attempt.score < best * self.plan.rival_margin

    def _first_guess(self) -> int:
        ladder = np.geomspace(self.fewest, self.most, _GUESSES).round().astype(int).tolist()
        likely = {n_cores: self.demands.likely_score(n_cores) for n_cores in {*ladder, *self._barrier_steps}}
        return int(min(n_cores for n_cores, score in likely.items() if score <= _TIE * min(likely.values())))

    def _first_fit(self, n_cores: int) -> int:
        growth = _FIRST_GROWTH
        while self._score(n_cores) == math.inf and n_cores < self.most:
            n_cores = min(math.ceil(n_cores * growth), self.most)
            growth **= 2
        # On fewer cores, a network that was too large to anneal may not be.
        while not self.attempts and n_cores > self.fewest:
            n_cores = max(n_cores // 2, self.fewest)
            self._score(n_cores)
        return n_cores

    def _walk_down(self, n_cores: int) -> None:
        """Try ever fewer cores, while the score stays near the best."""
        while True:
            fewer = max(int(self._cores_used[n_cores] * (1 / self.plan.core_ratio)), self.fewest)
            if not self._step(n_cores, fewer, tolerance=_DOWNWARD_TOLERANCE, to_beat=TOLERANCE):
                return
            n_cores = fewer

    def _walk_up(self, n_cores: int) -> None:
        """Try ever more cores, while they could earn their place."""
        while self._cores_used[n_cores] > _WELL_USED_SHARE * n_cores:
            more = min(math.ceil(n_cores * self.plan.core_ratio), self.most)
            if not self._step(n_cores, more, tolerance=TOLERANCE, to_beat=1 / TOLERANCE):
                return
            n_cores = more

    def _step(self, here: int, there: int, tolerance: float, to_beat: float) -> bool:
        """Try `there` if it is worth it, and return whether it fits. The two factors apply to the best score so far."""
        best = min(self._scores.values())
        if there == here or not self._has_time() or self._scores[here] > best * tolerance:
            return False
        return self.demands.ideal_score(there) <= best * to_beat and self._score(there) < math.inf

    def _look_between(self) -> None:
        """The walks take long strides, so the lowest score may lie on either side of the best number."""
        counts = sorted(self._scores)
        best = min(counts, key=self._scores.__getitem__)
        place = counts.index(best)
        for neighbour in counts[max(place - 1, 0) : place + 2]:
            if self.plan.rehearses and self._has_time():
                self._score(round(math.sqrt(best * neighbour)))

    def _bisect(self, limit: float, n_steps: int, finest: float) -> None:
        """Look for fewer cores that still score within the `limit`, and save at least the share `finest`."""
        for _ in range(n_steps):
            good = min((n for n, score in self._scores.items() if score <= limit and score < math.inf), default=0)
            untried_bound = max(self.fewest - 1, int(good / self.plan.core_ratio))
            bad = max((n for n in self._scores if n < good), default=untried_bound)
            n_cores = min((good + bad) // 2, round(good * (1 - finest)))
            if n_cores <= bad or not self._has_time():
                return
            self._score(n_cores)

    def _ranked(self, tolerance: float) -> list[Attempt]:
        """Return the attempts that fit: those within the `tolerance` by their cores, and then the rest by score."""
        fitting = [attempt for attempt in self.attempts if not attempt.excess]
        limit = tolerance * min((attempt.score for attempt in fitting), default=0)
        return sorted(fitting, key=lambda each: (each.n_cores if each.score <= limit else math.inf, each.score))

    def _finish(self, tolerance: float) -> None:
        """Spend the rest on the winner's cores, or if nothing fits yet, on those of the nearest miss."""
        if not self.attempts:
            return
        ranked = self._ranked(tolerance)
        winner = ranked[0] if ranked else min(self.attempts, key=lambda attempt: attempt.excess)
        n_cores = len(winner.candidates)
        if self.plan.is_brief and ranked:
            self._finish_briefly(winner)
            return
        if self._is_worth_refining(winner):
            coarse_start = winner.start._replace(fineness=_REFINING_FINENESS * winner.start.fineness)
            coarse = self._try(n_cores, coarse_start, self.plan.quick)
            if coarse and not coarse.excess and coarse.score <= _REFINING_START_TOLERANCE * winner.score:
                winner = coarse
            refined = self.partitioner.refined(winner, self.plan.refining)
            self.attempts.append(refined)
            # Where that gained nothing, an attempt on fewer cores may now lead, which has more pieces to a core.
            leader = self._ranked(max(tolerance, TOLERANCE))[0]
            if leader.n_cores < refined.n_cores and self._is_worth_refining(leader):
                self.attempts.append(self.partitioner.refined(leader, self.plan.refining))
            return
        others = cycle(start for start in _LAST_STARTS if start != winner.start)
        for number in range(self.plan.last_attempts):
            if self._has_time():
                self._try(n_cores, next(others) if number else winner.start, self.plan.thorough, variation=number + 1)

    def _finish_briefly(self, winner: Attempt) -> None:
        """Make one thorough attempt on the winner's cores, and refine the better of the two."""
        n_cores = len(winner.candidates)
        finer = self._try(n_cores, _finer(winner.start, n_cores), self.plan.thorough, variation=1)
        if finer and not finer.excess and finer.score <= winner.score:
            winner = finer
        self._refine_briefly(winner)

    def _is_worth_refining(self, attempt: Attempt) -> bool:
        return bool(self.plan.refining.work) and self.partitioner.is_worth_refining(attempt)

    def _refine_briefly(self, attempt: Attempt) -> None:
        if self._is_worth_refining(attempt):
            self.attempts.append(self.partitioner.refined(attempt, self.plan.refining))


def _finer(start: Start, n_cores: int) -> Start:
    """Return the start with enough pieces for a large network."""
    return start._replace(fineness=max(start.fineness, _LARGE_PIECES_PER_CORE / usual_pieces_per_core(n_cores)))
