"""Rows from the functions that `run` uses, with whatever designs have in common done once."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from copy import copy
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from neurosim.arrays import Doubles, Indices
from neurosim.cost.ann_input import AnnInput
from neurosim.data.inputs import Inputs
from neurosim.deploy.deployment import Deployment, deploy
from neurosim.deploy.mapping import Mapping
from neurosim.deploy.pipeline import Pipeline
from neurosim.digests import digest
from neurosim.engine.activity import Activity, simulate
from neurosim.engine.fabric import Fabric, Timing, TimingModel
from neurosim.engine.runner import Progress
from neurosim.errors import DoesNotFitError, InputError
from neurosim.hardware.loading import with_parsed_values
from neurosim.hardware.schema import Hardware
from neurosim.mapper.goal import Goal, mapping_key
from neurosim.mapper.profile import Profile
from neurosim.result import Result
from neurosim.simulation.accuracy import compare_stages
from neurosim.simulation.caveats import notes_on_deploying, notes_on_result
from neurosim.simulation.deployments import deployments, second_is_as_near
from neurosim.simulation.fitting import Fitted, activity_profile, first_that_fits, judge, place
from neurosim.simulation.running import cost_fields, size_fields
from neurosim.sweep.plan import Plan
from neurosim.sweep.repricing import Repricing, Share, Trial
from neurosim.sweep.reuse import Recent
from neurosim.sweep.space import Block
from neurosim.sweep.store import Rows, mapping_path

_KEPT_NEURONS = 2**23
"""Over all the mappings that are kept for reuse."""
_FEW = 8
_KEPT_TRIALS = 1024
_UNTIMED = ("name", "figures", "process", "energy", "power", "sram", "area", "ann")
Report = Callable[[float], None]
"""Called with the share of a batch that is done. It may raise, to stop the work."""
Finished = list[list[tuple[Rows, Mapping | None]]]
"""For each block, its rows, in as many pieces as the mapping changes from one row to the next."""
BATCH_DESIGNS = 16
"""They share one pass over the spikes, are in memory together, and are lost together in an interruption."""


class Task(NamedTuple):
    blocks: list[Block]
    timing: TimingModel


class _Failed(NamedTuple):
    status: str
    reason: str

    @classmethod
    def of(cls, error: DoesNotFitError | InputError) -> "_Failed":
        return cls("invalid" if isinstance(error, InputError) else "does not fit", str(error))


@dataclass(frozen=True)
class _Placed:
    workload: tuple[int, int]
    deployment: Deployment
    arithmetic: str
    fitted: Fitted

    @property
    def pipeline(self) -> Pipeline:
        return self.fitted.placement.pipeline


@dataclass(frozen=True)
class _Timed:
    placed: _Placed
    activity: Activity
    timing: Timing
    answers: dict[str, Any]
    ann_input: AnnInput

    def costs(self, prices: dict[str, Doubles]) -> dict[str, Any]:
        """The result's fields on costs, with an array for each that follows from the `prices`."""
        fitted = _repriced(self.placed.fitted, prices)
        return cost_fields(fitted, self.activity, self.timing, self.ann_input, with_cores=False)


_Measure = Callable[[Sequence[Indices]], Iterator[_Timed | _Failed]]
"""Maps and times the design at each of some points."""


class Evaluator:
    """Any thread may use it. A pickle leaves behind what it has kept."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        neurons = max(int(own.network.starts[-1]) for own in plan.workloads.values())
        self._mappings = Recent[Mapping | _Failed](max(_FEW, _KEPT_NEURONS // neurons))
        self._deployments, self._profiles = Recent[Deployment](2), Recent[Profile | None](2)
        self._activities = Recent[Activity](_FEW)
        self._trials = Recent[bool](_KEPT_TRIALS)
        self._repricing = Repricing(plan.axes)
        # A design with more prices than one block holds comes back in the next task.
        self._timed = Recent[_Timed | _Failed](BATCH_DESIGNS if self._repricing.prices else 1)

    def __reduce__(self) -> tuple[Any, ...]:
        return Evaluator, (self._plan,)

    def evaluate(self, task: Task, threads: int = 1, report: Report = lambda share: None) -> Finished:
        # A given mapping serves at every price.
        remaps = bool(self._repricing.prices) and not any(own.mapping for own in self._plan.workloads.values())
        first_share = 0.5 if remaps else 1.0

        starts = [self._repricing.first_to_map(block.points) for block in task.blocks]
        measured = self._measure_once(starts, task.timing, threads, lambda share: report(share * first_share))
        known = {start.tobytes(): timed for start, timed in zip(starts, measured, strict=True)}
        finished: Finished = []

        def report_blocks(share: float) -> None:
            report(first_share + (1 - first_share) * len(finished) / len(task.blocks))

        def measure(points: Sequence[Indices]) -> Iterator[_Timed | _Failed]:
            for first in range(0, len(points), BATCH_DESIGNS):
                batch = points[first : first + BATCH_DESIGNS]
                new = [point for point in batch if point.tobytes() not in known]
                others = iter(self._measure_once(new, task.timing, threads, report_blocks))
                yield from (known.get(point.tobytes()) or next(others) for point in batch)

        for block, start in zip(task.blocks, starts, strict=True):
            shares = [Share(np.arange(len(block.points)), start)]
            if remaps:
                shares = list(self._repricing.shares(block.points, partial(self._try_mappings, measure)))
            finished.append(list(self._pieces(block, shares, task.timing, measure)))
        return finished

    def _measure_once(
        self, points: Sequence[Indices], timing: TimingModel, threads: int, report: Report
    ) -> list[_Timed | _Failed]:
        """Measure together those points that no thread has measured lately."""
        keyed = {(point.tobytes(), timing): point for point in points}
        fresh: dict[Hashable, _Timed | _Failed] = {}

        def measured(key: tuple[bytes, TimingModel]) -> _Timed | _Failed:
            if key not in fresh:
                missing = [own for own in keyed if own == key or own not in self._timed]
                outcomes = self._measure([keyed[own] for own in missing], timing, threads, report)
                fresh.update(zip(missing, outcomes, strict=True))
            return fresh[key]

        found = {key: self._timed.get(key, partial(measured, key)) for key in keyed}
        return [found[point.tobytes(), timing] for point in points]

    def _try_mappings(self, measure: _Measure, mapped_at: Indices, priced_at: Indices) -> list[Trial | None]:
        objective = self._plan.goal(mapped_at[0]).objective

        def trial(timed: _Timed) -> Trial:
            costs = timed.costs(self._prices_at(priced_at))
            energy_j = costs["energy_j"].total
            score = np.ones(len(priced_at))
            if objective != "latency" and energy_j is not None:
                score *= energy_j
            if objective != "energy":
                score *= costs["latency_s"]
            cores = costs["cores_used"] if objective == "cores" else 0
            return Trial(score, faults=(costs["counts"]["overruns"] > 0, cores))

        return [None if isinstance(timed, _Failed) else trial(timed) for timed in measure(list(mapped_at))]

    def _prices_at(self, points: Indices) -> dict[str, Doubles]:
        return {self._plan.axes[i].key: values[points[:, i]] for i, values in self._repricing.prices.items()}

    def _measure(
        self, designs: list[Indices], timing: TimingModel, threads: int, report: Report
    ) -> list[_Timed | _Failed]:
        outcomes: list[Any] = []
        with ThreadPoolExecutor(threads) as pool:
            for placed in pool.map(self._place, designs):
                outcomes.append(placed)
                report(len(outcomes) / len(designs) / 2)
        alike: dict[Hashable, list[int]] = {}
        for i, placed in enumerate(outcomes):
            if isinstance(placed, _Placed):
                alike.setdefault((placed.workload, placed.arithmetic), []).append(i)
        for n, group in enumerate(alike.values()):

            def progress(done: int, total: int, earlier: int = n) -> None:
                report((1 + (earlier + done / total) / len(alike)) / 2)

            for i, timed in zip(
                group, self._time([outcomes[i] for i in group], timing, threads, progress), strict=True
            ):
                outcomes[i] = timed
        return outcomes

    def _place(self, design: Indices) -> _Placed | _Failed:
        """Arithmetic is told apart by what deployment gives, so no list of the keys that it reads can go stale."""
        key = self._plan.workload_key(design)
        network, inputs, *_ = self._plan.workloads[key]
        given = self._plan.workloads[key].mapping
        try:
            chip = self._plan.hardware(design)
            goal = self._plan.goal(design)
            trial = partial(self._try_both, key)
            mapped = given.layer_names(network) if given else None
            offered = deployments(
                network, chip, inputs, self._plan.numerics, trial, named=dict(goal.pins), mapped=mapped
            )
            return first_that_fits(offered, partial(self._place_deployment, key, goal))
        except (DoesNotFitError, InputError) as error:
            return _Failed.of(error)

    def _try_both(self, key: tuple[int, int], first: Deployment, second: Deployment, inputs: Inputs) -> bool:
        trial = partial(second_is_as_near, first, second, inputs)
        return self._trials.get((key, digest(first.pipeline), digest(second.pipeline)), trial)

    def _place_deployment(self, key: tuple[int, int], goal: Goal, own: Deployment, chip: Hardware) -> _Placed:
        pipelines = (own.pipeline, *own.stages.values())
        digests = {pipeline: digest(pipeline) for pipeline in set(pipelines)}
        deployment = self._deployments.get((own.notes, own.form, *map(digests.get, pipelines)), lambda: own)
        fitted = self._fit(key, deployment, chip, goal)
        if isinstance(fitted, _Failed):
            raise DoesNotFitError(fitted.reason)
        return _Placed(key, deployment, digest(fitted.placement.pipeline), fitted)

    def _fit(self, key: tuple[int, int], deployment: Deployment, chip: Hardware, goal: Goal) -> Fitted | _Failed:
        network, inputs, *_ = self._plan.workloads[key]
        if given := self._plan.workloads[key].mapping:
            return place(deployment, chip, goal, inputs, mapping=given)
        found: list[Fitted] = []

        def search() -> Mapping | _Failed:
            as_trained = deploy(network, chip, inputs.data.real_valued, "float").pipeline
            profile = self._profiles.get((key, digest(as_trained)), lambda: activity_profile(network, chip, inputs))
            try:
                found.append(place(deployment, chip, goal, inputs, profile=profile))
            except DoesNotFitError as error:
                return _Failed.of(error)
            return found[0].mapping

        mapping = self._mappings.get((key, goal, deployment.form, chip.name, mapping_key(chip, goal)), search)
        if isinstance(mapping, _Failed):
            return mapping
        return found[0] if found else judge(deployment.pipeline, chip, mapping, "network", goal.max_cores)

    def _time(
        self, group: list[_Placed], timing: TimingModel, threads: int, progress: Progress
    ) -> list[_Timed | _Failed]:
        """One pass over the spikes for designs with the same arithmetic."""
        key, pipeline = group[0].workload, group[0].fitted.placement.pipeline
        inputs, budget = self._plan.workloads[key].inputs, self._plan.budget

        def earlier_stage(stage: Pipeline) -> Activity:
            run = partial(simulate, stage, inputs, threads, lambda done, total: progress(total, total))
            return self._activities.get((key, digest(stage)), lambda: run()[0])

        try:
            placements = {_timing_key(placed.fitted): placed.fitted.placement for placed in group}
            sizes = zip(placements.values(), budget.sizes(list(placements.values()), inputs, threads), strict=True)
            fabrics = [budget.sampled(Fabric(placement, timing), n, inputs.samples) for placement, n in sizes]
            activity, timings = simulate(pipeline, inputs, threads, progress, *fabrics)

            @cache
            def answers(deployment: Deployment, deployed: Pipeline) -> dict[str, Any]:
                # Stages are told apart by identity, and the pass may have run an equal pipeline of another design.
                own = replace(activity, pipeline=deployed)
                return compare_stages(deployment, own, inputs, earlier_stage) | size_fields(inputs, own)

            timed = dict(zip(placements, timings, strict=True))
            ann_input = self._plan.workloads[key].ann_input
            return [
                _Timed(own, activity, timed[_timing_key(own.fitted)], answers(own.deployment, own.pipeline), ann_input)
                for own in group
            ]
        except InputError as error:
            if len(group) == 1:
                return [_Failed.of(error)]
            return [alone for placed in group for alone in self._time([placed], timing, threads, progress)]

    def _pieces(
        self, block: Block, shares: list[Share], timing: TimingModel, measure: _Measure
    ) -> Iterator[tuple[Rows, Mapping | None]]:
        for (members, _), timed in zip(shares, measure([share.mapped_at for share in shares]), strict=True):
            if isinstance(timed, _Failed):
                cells, mapping = timed._asdict(), None
            else:
                cells, mapping = self._cells(timed, block.points[members]), timed.placed.fitted.mapping
            rows = Rows.of(block.first, len(members), timing, cells)
            yield from ((run, mapping) for run in rows.runs(block.first + members))

    def _cells(self, timed: _Timed, points: Indices) -> dict[str, Any]:
        placed, placement = timed.placed, timed.placed.fitted.placement
        result = Result.model_construct(**timed.costs(self._prices_at(points)) | timed.answers)
        notes = [
            *self._plan.workloads[placed.workload].notes,
            *notes_on_deploying(placed.deployment, placed.pipeline, placement.hardware),
            *notes_on_result(placement, result),
        ]
        mapping = mapping_path(placement.mapping)
        open_questions = {"ann.reasons": result.ann.reasons, "ann.remedies": result.ann.remedies}
        last = {"is_silent": result.is_silent, "notes": notes, "mapping": mapping}
        return {"status": "ok", "reason": ""} | result.flat() | open_questions | last


def _timing_key(fitted: Fitted) -> str:
    return digest(fitted.mapping, {name: part for name, part in fitted.placement.hardware if name not in _UNTIMED})


def _repriced(fitted: Fitted, prices: dict[str, Doubles]) -> Fitted:
    # Unlike `replace`, a copy keeps the axon tables.
    placement = copy(fitted.placement)
    vars(placement)["hardware"] = with_parsed_values(placement.hardware, prices)
    return replace(fitted, placement=placement)
