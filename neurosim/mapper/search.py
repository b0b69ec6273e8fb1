"""The search over the number of cores, and the mappings that it offers to the checker."""

import math
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from neurosim.deploy.mapping import Mapping
from neurosim.deploy.pipeline import Pipeline
from neurosim.errors import DoesNotFitError
from neurosim.hardware.schema import Hardware
from neurosim.mapper.attempts import Attempt, Budget, Style, Workshop
from neurosim.mapper.finishing import finished, is_worth_finishing
from neurosim.mapper.floorplan import pinned_places
from neurosim.mapper.forecast import ideal_score, likely_score
from neurosim.mapper.goal import Goal
from neurosim.mapper.profile import Profile
from neurosim.mapper.scenarios import Scenarios
from neurosim.mapper.slicing import slice_layers
from neurosim.mapper.tariff import Tariff
from neurosim.mapper.workload import Workload

TOLERANCE = 1.05
"""Of the mappings that come this close to the best, the one on the fewest cores wins."""
_FINEST_STEP = 0.09
"""Numbers of cores that are closer than this share differ in score by little more than two seeds do."""
_TIE = 1.01
"""Scores within this factor count as equal."""
_SMALL_SYNAPSES = 2**14
_REHEARSED_NEURONS = 2**16
_SPARE_SHARES = (0.9, 0.6, 0.3)
"""How many of the spare cores to deal out, in turn: cuts round up, and finer ones take more of their sources' axons."""
_IN_ORDER, _SCATTERED = Style(False), Style(True)
_TIGHT = (Style(False, 2.0, 1.0), Style(False, 3.0, 0.25))
_VARIANTS = (
    Style(True, 0.6),
    Style(True, 2.5, 0.25),
    Style(False, 0.3),
    Style(False, 2.5, 0.25),
    _SCATTERED,
    _IN_ORDER,
)


class _Plan(NamedTuple):
    ratio: float
    """Between neighbouring numbers of cores."""
    trials: int
    """Wins in a row after which a way to start is taken to be the best."""
    bisections: int
    quick: Budget
    thorough: Budget
    refining: Budget
    variants: int
    work: float
    """After so much, no further attempt starts once one fits."""


_PLANS = {
    "low": _Plan(2.0, 1, 1, Budget(8, 5e5), Budget(24, 1.5e6), Budget(0, 0), 1, 2e7),
    "default": _Plan(1.6, 3, 3, Budget(24, 1.5e6), Budget(100, 5e6), Budget(2500, 6.5e7), 4, 1.2e8),
    "high": _Plan(1.3, 8, 5, Budget(100, 1e7), Budget(600, 5e7), Budget(8000, 8e8), 12, 1.2e9),
}


def candidates(
    pipeline: Pipeline, hardware: Hardware, goal: Goal, profile: Profile | None, fewest: int
) -> Iterator[Mapping]:
    """The best first. The last is the one whose faults to report, if the checker accepts none."""
    pinned, available = pinned_places(goal, pipeline.network, hardware), goal.available(hardware)
    scenarios = Scenarios.measured(profile, pipeline, hardware) if profile else Scenarios.assumed(pipeline)
    work = Workload(pipeline, hardware, Tariff.of(hardware, goal), scenarios)
    if not pinned and _has_too_many_rows(work, available):
        yield from _sliced_by_work(work, goal, available)
        return
    is_small = sum(p.connectivity.n_synapses for p in pipeline.routed) < _SMALL_SYNAPSES and goal.effort != "high"
    plan = _PLANS[goal.effort]._replace(ratio=2.0, variants=0) if is_small else _PLANS[goal.effort]
    rehearses = goal.effort != "low" and not is_small and len(work.layer) <= _REHEARSED_NEURONS
    shop = Workshop(work, pinned, goal.seed, profile if rehearses else None)
    fewest = max(fewest, len({tuple(place) for own in pinned.values() for place in own.tolist()}))
    search = _Search(shop, plan, fewest, max(fewest, min(available, int(work.on_chip.sum()))))
    ranked = search.fewest_cores() if goal.objective == "cores" else search.best()
    if not pinned and goal.objective == "cores" and ranked and ranked[0].cores > fewest:
        yield from _sliced_within(pipeline, hardware, ranked[0].cores - 1)
    yield from (attempt.placed[0] for attempt in ranked[:3])
    # The search counts shared axons with caution, so the checker may accept what it could not.
    if failed := [attempt for attempt in search.made if attempt.excess]:
        yield min(failed, key=lambda attempt: attempt.excess).placed[0]
    if not pinned:
        yield slice_layers(pipeline, hardware, available)


def _sliced_within(pipeline: Pipeline, hardware: Hardware, n_cores: int) -> Iterator[Mapping]:
    with suppress(DoesNotFitError):
        yield slice_layers(pipeline, hardware, n_cores)


def _has_too_many_rows(work: Workload, n_cores: int) -> bool:
    """Annealing counts the rows of a convolution as if none were shared, which only a small one can afford."""
    core = work.hardware.core
    return bool(work.hardware.rows.word) and work.usual_bits.sum() > n_cores * (core.synapse_memory or math.inf)


def _sliced_by_work(work: Workload, goal: Goal, available: int) -> Iterator[Mapping]:
    """The layers sliced to fit. Before that, if time matters, the same with the spare cores given to the busiest."""
    pipeline, hardware, network = work.pipeline, work.hardware, work.network
    tight = slice_layers(pipeline, hardware, available)
    cores = {name: len(np.unique(own)) for name, own in tight.layers.items()}
    loads = np.maximum(work.synapse_cycles, work.walk_cycles)
    cycles = {name: loads[network.span(name)].sum() for name in cores}
    for share in _SPARE_SHARES if goal.objective in ("edp", "latency") else ():
        wanted = dict(cores)
        for _ in range(int(share * (available - tight.n_cores))):
            wanted[max(wanted, key=lambda name: cycles[name] / wanted[name])] += 1
        with suppress(DoesNotFitError):
            yield slice_layers(pipeline, hardware, available, wanted)
    yield tight


class _Search:
    def __init__(self, shop: Workshop, plan: _Plan, fewest: int, most: int) -> None:
        self.shop, self.plan, self.fewest, self.most = shop, plan, fewest, most
        self.made: list[Attempt] = []
        self._scores: dict[int, float] = {}
        self._used: dict[int, int] = {}
        self._winners: list[Style] = []
        self._styles = [_IN_ORDER, _SCATTERED] if plan.variants else [_IN_ORDER]

    def best(self) -> list[Attempt]:
        first = self._first_fit(self._first_guess())
        for direction in (1 / self.plan.ratio, self.plan.ratio):
            self._walk(first, direction)
        best = min(self._scores, key=self._scores.__getitem__)
        for n_cores in self._barrier_steps():
            if best / self.plan.ratio < n_cores < best * self.plan.ratio and self._has_time():
                self._score(n_cores)
        self._bisect(TOLERANCE * min(self._scores.values()), self.plan.bisections, _FINEST_STEP)
        return self._finish(TOLERANCE)

    def fewest_cores(self) -> list[Attempt]:
        self._first_fit(self.fewest)
        self._bisect(math.inf, 2 + 2 * self.plan.bisections, 0.01)
        return self._finish(math.inf)

    def _has_time(self) -> bool:
        return self.shop.spent < self.plan.work

    def _try(self, n_cores: int, style: Style, budget: Budget, variation: int = 0) -> Attempt | None:
        made = self.shop.attempt(n_cores, style, budget, variation)
        self.made += [made] if made else []
        return made

    def _score(self, n_cores: int) -> float:
        """Of a quick attempt; infinite if it does not fit."""
        if n_cores not in self._scores:
            made: list[Attempt] = []
            for style in (*self._styles, *_TIGHT):
                nearly = any(0 < one.excess < 0.1 * n_cores + 1 for one in made)
                fits = any(not one.excess for one in made)
                if not made or (self._has_time() and (style in self._styles or (nearly and not fits))):
                    made += filter(None, [self._try(n_cores, style, self.plan.quick)])
            self._scores[n_cores], self._used[n_cores] = math.inf, n_cores
            if fitting := [one for one in made if not one.excess]:
                self._note(n_cores, sorted(fitting, key=lambda one: one.score))
        return self._scores[n_cores]

    def _note(self, n_cores: int, ranked: list[Attempt]) -> None:
        """Annealing may leave cores empty. If one start keeps winning, or the starts tie, only one is tried further."""
        best, *others = ranked
        self._scores[n_cores], self._used[n_cores] = best.score, best.cores
        self._winners.append(best.style)
        is_tie = bool(others) and others[0].score < _TIE * best.score
        if is_tie or self._winners[-self.plan.trials :] == [best.style] * self.plan.trials:
            self._styles = [best.style]

    def _barrier_steps(self) -> list[int]:
        """The most cores before each rise in the barrier's time."""
        hardware = self.shop.work.hardware
        steps = ((tiles - 1) * hardware.mesh.cores_per_tile for tiles in hardware.sync.barrier)
        return [n_cores for n_cores in steps if self.fewest <= n_cores <= self.most]

    def _first_guess(self) -> int:
        ladder = sorted(
            {*np.geomspace(self.fewest, self.most, 24).round().astype(int).tolist(), *self._barrier_steps()}
        )
        likely = [likely_score(self.shop.work, n_cores) for n_cores in ladder]
        return int(next(n for n, score in zip(ladder, likely, strict=True) if score <= _TIE * min(likely)))

    def _first_fit(self, n_cores: int) -> int:
        growth = 1.1
        while self._score(n_cores) == math.inf and n_cores < self.most:
            n_cores, growth = min(math.ceil(n_cores * growth), self.most), growth**2
        # On fewer cores, a network that was too large to anneal may not be.
        while not self.made and n_cores > self.fewest:
            self._score(n_cores := max(n_cores // 2, self.fewest))
        return n_cores

    def _walk(self, n_cores: int, factor: float) -> None:
        """Go on while the score stays near the best. More cores must earn their place."""
        while self._has_time() and (factor < 1 or self._used[n_cores] > 0.9 * n_cores):
            before, n_cores = n_cores, math.ceil(n_cores * factor) if factor > 1 else int(self._used[n_cores] * factor)
            n_cores, best = min(max(n_cores, self.fewest), self.most), min(self._scores.values())
            to_beat = best * (1 / TOLERANCE if factor > 1 else TOLERANCE)
            if n_cores == before or ideal_score(self.shop.work, n_cores) > to_beat:
                return
            if self._scores[before] > best * (TOLERANCE if factor > 1 else 1.15) or self._score(n_cores) == math.inf:
                return

    def _bisect(self, limit: float, steps: int, finest: float) -> None:
        """Look for fewer cores that still score within the `limit`, and save at least the share `finest`."""
        for _ in range(steps):
            good = min((n for n, score in self._scores.items() if score <= limit and score < math.inf), default=0)
            bad = max((n for n in self._scores if n < good), default=max(self.fewest - 1, int(good / self.plan.ratio)))
            n_cores = min((good + bad) // 2, round(good * (1 - finest)))
            if n_cores <= bad or not self._has_time():
                return
            self._score(n_cores)

    def _ranked(self, tolerance: float) -> list[Attempt]:
        fitting = [attempt for attempt in self.made if not attempt.excess]
        limit = tolerance * min((attempt.score for attempt in fitting), default=0)
        return sorted(fitting, key=lambda one: (one.cores if one.score <= limit else math.inf, one.score))

    def _finish(self, tolerance: float) -> list[Attempt]:
        """Spend the rest on the winner's cores, or on all of them if nothing fits yet."""
        if not self.made:
            return []
        winner = (self._ranked(tolerance) or [min(self.made, key=lambda attempt: attempt.excess)])[0]
        n_cores = len(winner.floor.places)
        if is_worth_finishing(self.shop, winner):
            # Finishing starts hot, so it needs no careful start, and it does best with somewhat larger pieces.
            coarse = self._try(n_cores, winner.style._replace(fineness=0.7 * winner.style.fineness), self.plan.quick)
            start = coarse if coarse and not coarse.excess and coarse.score <= 1.1 * winner.score else winner
            self.made.append(finished(self.shop, start, self.plan.refining))
            return self._ranked(tolerance)
        others = [style for style in _VARIANTS if style != winner.style] * 3
        for variation, style in enumerate([winner.style, *others][: self.plan.variants], start=1):
            if self._has_time():
                self._try(n_cores, style, self.plan.thorough, variation)
        return self._ranked(tolerance)
