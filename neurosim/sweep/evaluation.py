"""Rows from the functions that `run` uses, with whatever designs have in common done once."""

import threading
from collections.abc import Callable, Hashable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from copy import copy
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from neurosim.common.arrays import Doubles, Indices
from neurosim.common.digests import digest
from neurosim.cost.ann_input import AnnInput
from neurosim.data.dataset import Inputs
from neurosim.deploy.deployment import Deployment, candidate_deployments, deploy
from neurosim.deploy.schedule import DeployedNetwork
from neurosim.engine.activity import Activity, Progress, simulate
from neurosim.engine.noc.simulator import NocModel, Timing, TimingModel
from neurosim.errors import DoesNotFitError, InputError
from neurosim.experiment.accuracy import compare_stages, second_is_as_near
from neurosim.experiment.notes import notes_on_deploying, notes_on_result
from neurosim.experiment.stages import activity_profile, cost_fields, first_that_fits, map_onto_chip, size_fields
from neurosim.hardware.chip import Chip
from neurosim.hardware.loader import with_parsed_values
from neurosim.mapping.checker import FittedNetwork, check_mapping
from neurosim.mapping.core_mapping import CoreMapping
from neurosim.mapping.search.goal import MapperGoal, mapping_key
from neurosim.mapping.search.profile import ActivityProfile
from neurosim.results.schema import Result
from neurosim.sweep.plan import SweepPlan
from neurosim.sweep.repricing import MappingGroup, MappingTrial, Repricing
from neurosim.sweep.space import PointBlock
from neurosim.sweep.store import RowBlock, mapping_path

_Value = TypeVar("_Value")


class RecentValues(Generic[_Value]):
    """The values last used. Unlike `functools.lru_cache`, it lets threads that want the same one wait for it."""

    def __init__(self, capacity: int) -> None:
        self._capacity, self._lock = capacity, threading.Lock()
        self._slots: dict[Hashable, tuple[threading.Lock, list[_Value]]] = {}

    def __contains__(self, key: Hashable) -> bool:
        return key in self._slots

    def get(self, key: Hashable, make: Callable[[], _Value]) -> _Value:
        with self._lock:
            turn, held = self._slots[key] = self._slots.pop(key, (threading.Lock(), []))
            if len(self._slots) > self._capacity:
                del self._slots[next(iter(self._slots))]
        with turn:
            if not held:
                held.append(make())
        return held[0]


_KEPT_NEURONS = 2**23
"""Over all the mappings that are kept for reuse."""
_FEW = 8
_KEPT_TRIALS = 1024
_UNTIMED = ("name", "figures", "process", "energy", "power", "sram", "area", "ann")
ProgressReport = Callable[[float], None]
"""Called with the share of a batch that is done. It may raise, to stop the work."""
Finished = list[list[tuple[RowBlock, CoreMapping | None]]]
"""For each block, its rows, in as many pieces as the mapping changes from one row to the next."""
BATCH_DESIGNS = 16
"""They share one pass over the spikes, are in memory together, and are lost together in an interruption."""


class Task(NamedTuple):
    blocks: list[PointBlock]
    timing: TimingModel


class _Failed(NamedTuple):
    status: str
    reason: str

    @classmethod
    def of(cls, error: DoesNotFitError | InputError) -> "_Failed":
        return cls("invalid" if isinstance(error, InputError) else "does not fit", error.message)


@dataclass(frozen=True)
class _MappedDesign:
    workload: tuple[int, int]
    deployment: Deployment
    arithmetic: str
    fitted: FittedNetwork

    @property
    def deployed(self) -> DeployedNetwork:
        return self.fitted.mapped.deployed


@dataclass(frozen=True)
class _TimedDesign:
    placed: _MappedDesign
    activity: Activity
    timing: Timing
    answers: dict[str, Any]
    ann_input: AnnInput

    def costs(self, prices: dict[str, Doubles]) -> dict[str, Any]:
        """The result's fields on costs, with an array for each that follows from the `prices`."""
        fitted = _repriced(self.placed.fitted, prices)
        return cost_fields(fitted, self.activity, self.timing, self.ann_input, with_cores=False)


_Measure = Callable[[Sequence[Indices]], Iterator[_TimedDesign | _Failed]]
"""Maps and times the design at each of some points."""


class Evaluator:
    """Any thread may use it. A pickle leaves behind what it has kept."""

    def __init__(self, plan: SweepPlan) -> None:
        self._plan = plan
        neurons = max(int(own.network.starts[-1]) for own in plan.workloads.values())
        self._mappings = RecentValues[CoreMapping | _Failed](max(_FEW, _KEPT_NEURONS // neurons))
        self._deployments, self._profiles = RecentValues[Deployment](2), RecentValues[ActivityProfile | None](2)
        self._activities = RecentValues[Activity](_FEW)
        self._trials = RecentValues[bool](_KEPT_TRIALS)
        self._repricing = Repricing(plan.axes)
        # A design with more prices than one block holds comes back in the next task.
        self._timed = RecentValues[_TimedDesign | _Failed](BATCH_DESIGNS if self._repricing.prices else 1)

    def __reduce__(self) -> tuple[Any, ...]:
        return Evaluator, (self._plan,)

    def evaluate(self, task: Task, threads: int = 1, report: ProgressReport = lambda share: None) -> Finished:
        # A given mapping serves at every price.
        remaps = bool(self._repricing.prices) and not any(own.mapping for own in self._plan.workloads.values())
        first_share = 0.5 if remaps else 1.0

        starts = [self._repricing.first_to_map(block.points) for block in task.blocks]
        measured = self._measure_once(starts, task.timing, threads, lambda share: report(share * first_share))
        known = {start.tobytes(): timed for start, timed in zip(starts, measured, strict=True)}
        finished: Finished = []

        def report_blocks(share: float) -> None:
            report(first_share + (1 - first_share) * len(finished) / len(task.blocks))

        def measure(points: Sequence[Indices]) -> Iterator[_TimedDesign | _Failed]:
            for first in range(0, len(points), BATCH_DESIGNS):
                batch = points[first : first + BATCH_DESIGNS]
                new = [point for point in batch if point.tobytes() not in known]
                others = iter(self._measure_once(new, task.timing, threads, report_blocks))
                yield from (known.get(point.tobytes()) or next(others) for point in batch)

        for block, start in zip(task.blocks, starts, strict=True):
            shares = [MappingGroup(np.arange(len(block.points)), start)]
            if remaps:
                shares = list(self._repricing.shares(block.points, partial(self._try_mappings, measure)))
            finished.append(list(self._pieces(block, shares, task.timing, measure)))
        return finished

    def _measure_once(
        self, points: Sequence[Indices], timing: TimingModel, threads: int, report: ProgressReport
    ) -> list[_TimedDesign | _Failed]:
        """Measure together those points that no thread has measured lately."""
        keyed = {(point.tobytes(), timing): point for point in points}
        fresh: dict[Hashable, _TimedDesign | _Failed] = {}

        def measured(key: tuple[bytes, TimingModel]) -> _TimedDesign | _Failed:
            if key not in fresh:
                missing = [own for own in keyed if own == key or own not in self._timed]
                outcomes = self._measure([keyed[own] for own in missing], timing, threads, report)
                fresh.update(zip(missing, outcomes, strict=True))
            return fresh[key]

        found = {key: self._timed.get(key, partial(measured, key)) for key in keyed}
        return [found[point.tobytes(), timing] for point in points]

    def _try_mappings(self, measure: _Measure, mapped_at: Indices, priced_at: Indices) -> list[MappingTrial | None]:
        objective = self._plan.goal(mapped_at[0]).objective

        def trial(timed: _TimedDesign) -> MappingTrial:
            costs = timed.costs(self._prices_at(priced_at))
            energy_j = costs["energy_j"].total
            score = np.ones(len(priced_at))
            if objective != "latency" and energy_j is not None:
                score *= energy_j
            if objective != "energy":
                score *= costs["latency_s"]
            cores = costs["cores_used"] if objective == "cores" else 0
            return MappingTrial(score, faults=(costs["counts"]["overruns"] > 0, cores))

        return [None if isinstance(timed, _Failed) else trial(timed) for timed in measure(list(mapped_at))]

    def _prices_at(self, points: Indices) -> dict[str, Doubles]:
        return {self._plan.axes[i].key: values[points[:, i]] for i, values in self._repricing.prices.items()}

    def _measure(
        self, designs: list[Indices], timing: TimingModel, threads: int, report: ProgressReport
    ) -> list[_TimedDesign | _Failed]:
        outcomes: list[Any] = []
        with ThreadPoolExecutor(threads) as pool:
            for placed in pool.map(self._place, designs):
                outcomes.append(placed)
                report(len(outcomes) / len(designs) / 2)
        alike: dict[Hashable, list[int]] = {}
        for i, placed in enumerate(outcomes):
            if isinstance(placed, _MappedDesign):
                alike.setdefault((placed.workload, placed.arithmetic), []).append(i)
        for n, group in enumerate(alike.values()):

            def progress(done: int, total: int, earlier: int = n) -> None:
                report((1 + (earlier + done / total) / len(alike)) / 2)

            for i, timed in zip(
                group, self._time([outcomes[i] for i in group], timing, threads, progress), strict=True
            ):
                outcomes[i] = timed
        return outcomes

    def _place(self, design: Indices) -> _MappedDesign | _Failed:
        """Arithmetic is told apart by what deployment gives, so no list of the keys that it reads can go stale."""
        key = self._plan.workload_key(design)
        network, inputs, *_ = self._plan.workloads[key]
        given = self._plan.workloads[key].mapping
        try:
            chip = self._plan.chip(design)
            goal = self._plan.goal(design)
            trial = partial(self._try_both, key)
            mapped_layers = given.layer_names(network) if given else None
            offered = candidate_deployments(
                network, chip, inputs, self._plan.numerics, trial, named=dict(goal.pins), mapped_layers=mapped_layers
            )
            return first_that_fits(offered, partial(self._place_deployment, key, goal))
        except (DoesNotFitError, InputError) as error:
            return _Failed.of(error)

    def _try_both(self, key: tuple[int, int], first: Deployment, second: Deployment, inputs: Inputs) -> bool:
        trial = partial(second_is_as_near, first, second, inputs)
        return self._trials.get((key, digest(first.deployed), digest(second.deployed)), trial)

    def _place_deployment(self, key: tuple[int, int], goal: MapperGoal, own: Deployment, chip: Chip) -> _MappedDesign:
        pipelines = (own.deployed, *own.stages.values())
        digests = {deployed: digest(deployed) for deployed in set(pipelines)}
        deployment = self._deployments.get((own.notes, own.form, *map(digests.get, pipelines)), lambda: own)
        fitted = self._fit(key, deployment, chip, goal)
        if isinstance(fitted, _Failed):
            raise DoesNotFitError(fitted.reason)
        return _MappedDesign(key, deployment, digest(fitted.mapped.deployed), fitted)

    def _fit(
        self, key: tuple[int, int], deployment: Deployment, chip: Chip, goal: MapperGoal
    ) -> FittedNetwork | _Failed:
        network, inputs, *_ = self._plan.workloads[key]
        if given := self._plan.workloads[key].mapping:
            return map_onto_chip(deployment, chip, goal, inputs, mapping=given)
        found: list[FittedNetwork] = []

        def search() -> CoreMapping | _Failed:
            as_trained = deploy(network, chip, inputs.data.real_valued, "float").deployed
            profile = self._profiles.get((key, digest(as_trained)), lambda: activity_profile(network, chip, inputs))
            try:
                found.append(map_onto_chip(deployment, chip, goal, inputs, profile=profile))
            except DoesNotFitError as error:
                return _Failed.of(error)
            return found[0].mapping

        mapping = self._mappings.get((key, goal, deployment.form, chip.name, mapping_key(chip, goal)), search)
        if isinstance(mapping, _Failed):
            return mapping
        return found[0] if found else check_mapping(deployment.deployed, chip, mapping, "network", goal.max_cores)

    def _time(
        self, group: list[_MappedDesign], timing: TimingModel, threads: int, progress: Progress
    ) -> list[_TimedDesign | _Failed]:
        """One pass over the spikes for designs with the same arithmetic."""
        key, shared = group[0].workload, group[0].fitted.mapped.deployed
        inputs, budget = self._plan.workloads[key].inputs, self._plan.budget

        def earlier_stage(stage: DeployedNetwork) -> Activity:
            run = partial(simulate, stage, inputs, threads, lambda done, total: progress(total, total))
            return self._activities.get((key, digest(stage)), lambda: run()[0])

        try:
            mapped_networks = {_timing_key(placed.fitted): placed.fitted.mapped for placed in group}
            sizes = zip(
                mapped_networks.values(), budget.sizes(list(mapped_networks.values()), inputs, threads), strict=True
            )
            nocs = [budget.sampled(NocModel(mapped, timing), n, inputs.samples) for mapped, n in sizes]
            activity, timings = simulate(shared, inputs, threads, progress, *nocs)

            @cache
            def answers(deployment: Deployment, deployed: DeployedNetwork) -> dict[str, Any]:
                # Stages are told apart by identity, and the pass may have run an equal network of another design.
                own = replace(activity, deployed=deployed)
                return compare_stages(deployment, own, inputs, earlier_stage) | size_fields(inputs, own)

            timed = dict(zip(mapped_networks, timings, strict=True))
            ann_input = self._plan.workloads[key].ann_input
            return [
                _TimedDesign(
                    own, activity, timed[_timing_key(own.fitted)], answers(own.deployment, own.deployed), ann_input
                )
                for own in group
            ]
        except InputError as error:
            if len(group) == 1:
                return [_Failed.of(error)]
            return [alone for placed in group for alone in self._time([placed], timing, threads, progress)]

    def _pieces(
        self, block: PointBlock, shares: list[MappingGroup], timing: TimingModel, measure: _Measure
    ) -> Iterator[tuple[RowBlock, CoreMapping | None]]:
        for (members, _), timed in zip(shares, measure([share.mapped_at for share in shares]), strict=True):
            if isinstance(timed, _Failed):
                cells, mapping = timed._asdict(), None
            else:
                cells, mapping = self._cells(timed, block.points[members]), timed.placed.fitted.mapping
            rows = RowBlock.of(block.first, len(members), timing, cells)
            yield from ((run, mapping) for run in rows.runs(block.first + members))

    def _cells(self, timed: _TimedDesign, points: Indices) -> dict[str, Any]:
        placed, mapped = timed.placed, timed.placed.fitted.mapped
        result = Result.model_construct(**timed.costs(self._prices_at(points)) | timed.answers)
        notes = [
            *self._plan.workloads[placed.workload].notes,
            *notes_on_deploying(placed.deployment, placed.deployed, mapped.chip),
            *notes_on_result(mapped, result),
        ]
        mapping = mapping_path(mapped.mapping)
        open_questions = {"ann.reasons": result.ann.reasons, "ann.remedies": result.ann.remedies}
        last = {"is_silent": result.is_silent, "notes": notes, "mapping": mapping}
        return {"status": "ok", "reason": ""} | result.flat() | open_questions | last


def _timing_key(fitted: FittedNetwork) -> str:
    return digest(fitted.mapping, {name: part for name, part in fitted.mapped.chip if name not in _UNTIMED})


def _repriced(fitted: FittedNetwork, prices: dict[str, Doubles]) -> FittedNetwork:
    # Unlike `replace`, a copy keeps the axon tables.
    mapped = copy(fitted.mapped)
    vars(mapped)["chip"] = with_parsed_values(mapped.chip, prices)
    return replace(fitted, mapped=mapped)
