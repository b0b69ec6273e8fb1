"""The search over the number of cores, and the mappings that it offers to the checker."""

import math
from collections.abc import Hashable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from neurosim.common.messages import Option, with_options
from neurosim.deploy.schedule import DeployedNetwork
from neurosim.engine.jit import announcing_compilation
from neurosim.errors import DoesNotFitError, InputError, NeurosimError
from neurosim.hardware.chip import Chip
from neurosim.hardware.core_model import RESOURCES
from neurosim.mapping.axon_table import MappedNetwork
from neurosim.mapping.checker import (
    FittedNetwork,
    check_mapping,
    mapping_needs,
    network_needs,
    refuse_hopeless,
    refuse_unmet,
)
from neurosim.mapping.core_mapping import CoreMapping
from neurosim.mapping.resources import measure_usage
from neurosim.mapping.search.attempts import AnnealingBudget, Attempt, Partitioner, Style, finished, is_worth_finishing
from neurosim.mapping.search.demands import NeuronDemands, ideal_score, likely_score
from neurosim.mapping.search.goal import MapperGoal, SearchCosts, mapping_key
from neurosim.mapping.search.placement import pinned_places, snake
from neurosim.mapping.search.profile import ActivityProfile, Scenarios, profile_layout
from neurosim.mapping.search.slicing import slice_layers
from neurosim.results.schema import ResourceNeed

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


class _SearchPlan(NamedTuple):
    ratio: float
    """Between neighbouring numbers of cores."""
    trials: int
    """Wins in a row after which a way to start is taken to be the best."""
    bisections: int
    quick: AnnealingBudget
    thorough: AnnealingBudget
    refining: AnnealingBudget
    variants: int
    work: float
    """After so much, no further attempt starts once one fits."""


_PLANS = {
    "low": _SearchPlan(2.0, 1, 1, AnnealingBudget(8, 5e5), AnnealingBudget(24, 1.5e6), AnnealingBudget(0, 0), 1, 2e7),
    "default": _SearchPlan(
        1.6, 3, 3, AnnealingBudget(24, 1.5e6), AnnealingBudget(100, 5e6), AnnealingBudget(2500, 6.5e7), 4, 1.2e8
    ),
    "high": _SearchPlan(
        1.3, 8, 5, AnnealingBudget(100, 1e7), AnnealingBudget(600, 5e7), AnnealingBudget(8000, 8e8), 12, 1.2e9
    ),
}


@dataclass(frozen=True, eq=False)
class MappingProblem:
    """A deployed network, the chip to map it onto, and what the user wants of the mapping."""

    deployed: DeployedNetwork
    chip: Chip
    goal: MapperGoal
    fewest_cores: int
    """A lower bound."""

    @classmethod
    def of(cls, deployed: DeployedNetwork, chip: Chip, goal: MapperGoal) -> "MappingProblem":
        """Raise a `DoesNotFitError` at once if the chip's totals rule out every mapping."""
        if chip.core.whole_layers:
            return cls(deployed, chip, goal, len(deployed.network.layers))
        return cls(deployed, chip, goal, refuse_hopeless(deployed, chip, goal.available(chip)))

    @property
    def needs_profile(self) -> bool:
        """False where each layer takes a whole core, as there is then no load to balance."""
        return not self.chip.core.whole_layers

    @property
    def key(self) -> Hashable:
        """Problems with equal keys have the same answer, for one trained network and one input."""
        storage = tuple(
            (type(p.connectivity).__name__, p.connectivity.is_listed) for p in self.deployed.network.projections
        )
        return self.goal, self.chip.name, mapping_key(self.chip, self.goal), profile_layout(self.deployed), storage

    def solve(self, profile: ActivityProfile | None) -> FittedNetwork:
        """Return the best mapping found that the checker accepts. Without a `profile`, activity is assumed."""
        deployed, chip, goal = self.deployed, self.chip, self.goal
        if not self.needs_profile:
            return check_mapping(deployed, chip, assign_layers(deployed, chip, goal), "network")
        subject = "pinned network" if goal.pins else "network"
        refusal: NeurosimError = InputError(with_options("the network is too large to map with {pins}. Leave it out."))
        with announcing_compilation():
            for mapping in candidate_mappings(deployed, chip, goal, profile, self.fewest_cores):
                try:
                    return check_mapping(deployed, chip, mapping, subject, goal.max_cores)
                except DoesNotFitError as error:
                    refusal = error
        raise refusal


def fits_in_slices(deployed: DeployedNetwork, chip: Chip, goal: MapperGoal) -> bool:
    """Return whether the mapper's last resort fits, which shows without a search that the mapper would succeed."""
    if goal.pins:
        return False
    try:
        check_mapping(deployed, chip, slice_layers(deployed, chip, goal.available(chip)), "network", goal.max_cores)
    except NeurosimError:
        return False
    return True


def candidate_mappings(
    deployed: DeployedNetwork, chip: Chip, goal: MapperGoal, profile: ActivityProfile | None, fewest: int
) -> Iterator[CoreMapping]:
    """The best first. The last is the one whose faults to report, if the checker accepts none."""
    pinned, available = pinned_places(goal, deployed.network, chip), goal.available(chip)
    scenarios = Scenarios.measured(profile, deployed, chip) if profile else Scenarios.assumed(deployed)
    work = NeuronDemands(deployed, chip, SearchCosts.of(chip, goal), scenarios)
    if not pinned and _has_too_many_rows(work, available):
        yield from _sliced_by_work(work, goal, available)
        return
    is_small = sum(p.connectivity.n_synapses for p in deployed.routed) < _SMALL_SYNAPSES and goal.effort != "high"
    plan = _PLANS[goal.effort]._replace(ratio=2.0, variants=0) if is_small else _PLANS[goal.effort]
    rehearses = goal.effort != "low" and not is_small and len(work.layer) <= _REHEARSED_NEURONS
    partitioner = Partitioner(work, pinned, goal.seed, profile if rehearses else None)
    fewest = max(fewest, len({tuple(place) for own in pinned.values() for place in own.tolist()}))
    search = _CoreCountSearch(partitioner, plan, fewest, max(fewest, min(available, int(work.on_chip.sum()))))
    ranked = search.fewest_cores() if goal.objective == "cores" else search.best()
    if not pinned and goal.objective == "cores" and ranked and ranked[0].cores > fewest:
        yield from _sliced_within(deployed, chip, ranked[0].cores - 1)
    yield from (attempt.placed[0] for attempt in ranked[:3])
    # The search counts shared axons with caution, so the checker may accept what it could not.
    if failed := [attempt for attempt in search.made if attempt.excess]:
        yield min(failed, key=lambda attempt: attempt.excess).placed[0]
    if not pinned:
        yield slice_layers(deployed, chip, available)


def _sliced_within(deployed: DeployedNetwork, chip: Chip, n_cores: int) -> Iterator[CoreMapping]:
    with suppress(DoesNotFitError):
        yield slice_layers(deployed, chip, n_cores)


def _has_too_many_rows(work: NeuronDemands, n_cores: int) -> bool:
    """Annealing counts the rows of a convolution as if none were shared, which only a small one can afford."""
    core = work.chip.core
    return bool(work.chip.rows.word) and work.usual_bits.sum() > n_cores * (core.synapse_memory or math.inf)


def _sliced_by_work(work: NeuronDemands, goal: MapperGoal, available: int) -> Iterator[CoreMapping]:
    """The layers sliced to fit. Before that, if time matters, the same with the spare cores given to the busiest."""
    deployed, chip, network = work.deployed, work.chip, work.network
    tight = slice_layers(deployed, chip, available)
    cores = {name: len(np.unique(own)) for name, own in tight.layers.items()}
    loads = np.maximum(work.synapse_cycles, work.walk_cycles)
    cycles = {name: loads[network.span(name)].sum() for name in cores}
    for share in _SPARE_SHARES if goal.objective in ("edp", "latency") else ():
        wanted = dict(cores)
        for _ in range(int(share * (available - tight.n_cores))):
            wanted[max(wanted, key=lambda name: cycles[name] / wanted[name])] += 1
        with suppress(DoesNotFitError):
            yield slice_layers(deployed, chip, available, wanted)
    yield tight


class _CoreCountSearch:
    def __init__(self, partitioner: Partitioner, plan: _SearchPlan, fewest: int, most: int) -> None:
        self.partitioner, self.plan, self.fewest, self.most = partitioner, plan, fewest, most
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
        return self.partitioner.spent < self.plan.work

    def _try(self, n_cores: int, style: Style, budget: AnnealingBudget, variation: int = 0) -> Attempt | None:
        made = self.partitioner.attempt(n_cores, style, budget, variation)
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
        chip = self.partitioner.work.chip
        steps = ((tiles - 1) * chip.mesh.cores_per_tile for tiles in chip.sync.barrier)
        return [n_cores for n_cores in steps if self.fewest <= n_cores <= self.most]

    def _first_guess(self) -> int:
        ladder = sorted(
            {*np.geomspace(self.fewest, self.most, 24).round().astype(int).tolist(), *self._barrier_steps()}
        )
        likely = [likely_score(self.partitioner.work, n_cores) for n_cores in ladder]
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
            if n_cores == before or ideal_score(self.partitioner.work, n_cores) > to_beat:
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
        if is_worth_finishing(self.partitioner, winner):
            # Finishing starts hot, so it needs no careful start, and it does best with somewhat larger pieces.
            coarse = self._try(n_cores, winner.style._replace(fineness=0.7 * winner.style.fineness), self.plan.quick)
            start = coarse if coarse and not coarse.excess and coarse.score <= 1.1 * winner.score else winner
            self.made.append(finished(self.partitioner, start, self.plan.refining))
            return self._ranked(tolerance)
        others = [style for style in _VARIANTS if style != winner.style] * 3
        for variation, style in enumerate([winner.style, *others][: self.plan.variants], start=1):
            if self._has_time():
                self._try(n_cores, style, self.plan.thorough, variation)
        return self._ranked(tolerance)


_SHRINK = "No free core is larger: shrink the layer"
_REMEDIES = {"core.max_target_cores": "Let it feed fewer layers"}


def assign_layers(deployed: DeployedNetwork, chip: Chip, goal: MapperGoal) -> CoreMapping:
    """On a chip where a layer takes exactly one core, mapping is a matching of layers to cores."""
    # Imported late, as SciPy's optimisers are slow to load.
    from scipy.optimize import linear_sum_assignment

    layers, available = deployed.network.layers, goal.available(chip)
    pinned = pinned_places(goal, deployed.network, chip)
    cores = ResourceNeed.of("cores", "mesh", "it", len(layers), available, "Each layer takes a core: use fewer layers")
    refuse_unmet("network", [cores, *network_needs(deployed, chip)], chip)
    places = snake(min(chip.system.n_cores, max(chip.mesh.n_cores, 4 * len(layers))), chip)
    places = np.array(list(dict.fromkeys(map(tuple, np.vstack([places, *pinned.values()]).tolist()))))
    in_order = {layer.name: np.full(layer.size, i) for i, layer in enumerate(layers)}
    usage = measure_usage(MappedNetwork(deployed, chip, CoreMapping(places[: len(layers)], in_order)))
    load = np.max([need[:, None] / RESOURCES[name].limits(chip, places) for name, need in usage.items()], 0)
    # Any excess outweighs the slight preference for cores in the order of the layers.
    distance = np.abs(np.arange(len(layers))[:, None] - np.arange(len(places))) / load.size
    barred = np.zeros(load.shape, bool)
    for row, layer in zip(barred, layers, strict=True):
        row[:] = layer.name in pinned and ~(places[:, None] == pinned[layer.name]).all(axis=2).any(axis=1)
    cost = np.where(load > 1, load, 0) + distance
    assigned = linear_sum_assignment(cost + barred * (cost.sum() + 1))
    if barred[assigned].any():
        raise InputError(
            Option("pins"), f": on {chip.name} each layer takes a core of its own. Pin them to different cores."
        )
    chosen = places[assigned[1]]
    mapping = CoreMapping.from_places({name: chosen[cores] for name, cores in in_order.items()})
    mapped = MappedNetwork(deployed, chip, mapping)
    needs = mapping_needs(mapped, measure_usage(mapped))
    needs = [need.model_copy(update={"remedy": _REMEDIES.get(need.key, _SHRINK)}) for need in needs]
    refuse_unmet("network", needs, chip)
    return mapping
