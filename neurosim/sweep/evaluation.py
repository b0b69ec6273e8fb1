"""Rows from the functions that `run` uses, with whatever designs have in common done once."""

from collections.abc import Callable, Hashable
from concurrent.futures import ThreadPoolExecutor
from copy import copy
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from neurosim.arrays import Doubles, Indices
from neurosim.data.inputs import Inputs
from neurosim.deploy.deployment import Deployment, deploy
from neurosim.deploy.mapping import Mapping
from neurosim.deploy.pipeline import Pipeline
from neurosim.digests import digest
from neurosim.engine.activity import Activity, simulate
from neurosim.engine.fabric import Fabric, Timing, TimingModel
from neurosim.engine.runner import Progress
from neurosim.errors import DoesNotFitError, InputError
from neurosim.hardware.schema import Hardware
from neurosim.mapper.goal import Goal, mapping_key
from neurosim.mapper.profile import Profile
from neurosim.result import Result
from neurosim.simulation.accuracy import compare_stages
from neurosim.simulation.deployments import deployments, zero_reset_is_as_near
from neurosim.simulation.fitting import Fitted, activity_profile, first_that_fits, judge, place
from neurosim.simulation.running import cost_fields, size_fields
from neurosim.sweep.plan import Plan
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
Finished = list[tuple[Rows, Mapping | None]]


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


@dataclass(frozen=True)
class _Timed:
    fitted: Fitted
    activity: Activity
    timing: Timing
    answers: dict[str, Any]


class Evaluator:
    """Any thread may use it. A pickle leaves behind what it has kept."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        neurons = max(int(own.network.starts[-1]) for own in plan.workloads.values())
        self._mappings = Recent[Mapping | _Failed](max(_FEW, _KEPT_NEURONS // neurons))
        self._deployments, self._profiles = Recent[Deployment](2), Recent[Profile | None](2)
        self._activities, self._last_timed = Recent[Activity](_FEW), Recent[list[_Timed | _Failed]](1)
        self._trials = Recent[bool](_KEPT_TRIALS)
        self._prices = {i: np.array(axis.values) for i, axis in enumerate(plan.axes) if axis.is_price}

    def __reduce__(self) -> tuple[Any, ...]:
        return Evaluator, (self._plan,)

    def evaluate(self, task: Task, threads: int = 1, report: Report = lambda share: None) -> Finished:
        designs = [self._plan.design(block.points[0]) for block in task.blocks]
        unique = {design.tobytes(): design for design in designs}

        def measure() -> list[_Timed | _Failed]:
            return self._measure(list(unique.values()), task.timing, threads, report)

        # A design with more prices than one block holds comes back in the next task.
        timed = self._last_timed.get((*unique, task.timing), measure) if len(unique) == 1 else measure()
        outcomes = dict(zip(unique, timed, strict=True))
        return [
            self._rows(block, task.timing, outcomes[design.tobytes()])
            for block, design in zip(task.blocks, designs, strict=True)
        ]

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
        network, inputs, _ = self._plan.workloads[key]
        try:
            trial = partial(self._try_resets, key)
            offered = deployments(network, self._plan.hardware(design), inputs, self._plan.numerics, trial)
            return first_that_fits(offered, partial(self._place_deployment, key, self._plan.goal(design)))
        except (DoesNotFitError, InputError) as error:
            return _Failed.of(error)

    def _try_resets(self, key: tuple[int, int], subtracting: Deployment, zeroing: Deployment, inputs: Inputs) -> bool:
        trial = partial(zero_reset_is_as_near, subtracting, zeroing, inputs)
        return self._trials.get((key, digest(subtracting.pipeline)), trial)

    def _place_deployment(self, key: tuple[int, int], goal: Goal, own: Deployment, chip: Hardware) -> _Placed:
        pipelines = (own.pipeline, *own.stages.values())
        digests = {pipeline: digest(pipeline) for pipeline in set(pipelines)}
        deployment = self._deployments.get((own.notes, *map(digests.get, pipelines)), lambda: own)
        fitted = self._fit(key, deployment, chip, goal)
        if isinstance(fitted, _Failed):
            raise DoesNotFitError(fitted.reason)
        return _Placed(key, deployment, digest(fitted.placement.pipeline), fitted)

    def _fit(self, key: tuple[int, int], deployment: Deployment, chip: Hardware, goal: Goal) -> Fitted | _Failed:
        network, inputs, given = self._plan.workloads[key]
        if given:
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

        mapping = self._mappings.get((key, goal, chip.name, mapping_key(chip, goal)), search)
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
            answers = {
                deployment: compare_stages(deployment, activity, inputs, earlier_stage) | size_fields(inputs, activity)
                for deployment in dict.fromkeys(placed.deployment for placed in group)
            }
        except InputError as error:
            if len(group) == 1:
                return [_Failed.of(error)]
            return [alone for placed in group for alone in self._time([placed], timing, threads, progress)]
        timed = dict(zip(placements, timings, strict=True))
        return [_Timed(own.fitted, activity, timed[_timing_key(own.fitted)], answers[own.deployment]) for own in group]

    def _rows(self, block: Block, timing: TimingModel, timed: _Timed | _Failed) -> tuple[Rows, Mapping | None]:
        if isinstance(timed, _Failed):
            return Rows.of(block.first, len(block.points), timing, timed._asdict()), None
        prices = {self._plan.axes[i].key: values[block.points[:, i]] for i, values in self._prices.items()}
        costs = cost_fields(_repriced(timed.fitted, prices), timed.activity, timed.timing, with_cores=False)
        figures = Result.model_construct(**costs | timed.answers).flat()
        cells = {"status": "ok", "reason": ""} | figures | {"mapping": mapping_path(timed.fitted.mapping)}
        return Rows.of(block.first, len(block.points), timing, cells), timed.fitted.mapping


def _timing_key(fitted: Fitted) -> str:
    return digest(fitted.mapping, {name: part for name, part in fitted.placement.hardware if name not in _UNTIMED})


def _repriced(fitted: Fitted, prices: dict[str, Doubles]) -> Fitted:
    # Unlike `replace`, a copy keeps the axon tables.
    placement = copy(fitted.placement)
    vars(placement)["hardware"] = placement.hardware.with_values(prices)
    return replace(fitted, placement=placement)
