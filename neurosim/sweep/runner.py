"""A whole sweep, shared out among threads or a cluster's workers."""

import tempfile
import weakref
from collections.abc import Generator, Iterable, Iterator, Mapping
from concurrent.futures import FIRST_COMPLETED, CancelledError, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import chain, islice
from pathlib import Path
from typing import Unpack, get_args

import numpy as np

from neurosim.common.arrays import Ints
from neurosim.common.files import PathLike, protecting_inputs
from neurosim.common.messages import Option, public
from neurosim.deploy.deployment import Numerics
from neurosim.deploy.host import HostLayers
from neurosim.engine.activity import Progress, thread_count
from neurosim.engine.noc.simulator import TimingModel
from neurosim.errors import InputError, checked_choice, suggest
from neurosim.experiment.cluster import Cluster, connect
from neurosim.experiment.config import ChipLike, DataLike, MapperOptions, NetworkLike, TimingBudget, as_goal
from neurosim.hardware.loader import DEFAULT_PRESET
from neurosim.mapping.core_mapping import CoreMapping
from neurosim.sweep.criteria import Criteria, Scores, SweepVerdict, names
from neurosim.sweep.evaluation import BATCH_DESIGNS, Evaluator, Finished, Task
from neurosim.sweep.outcome import Sweep, SweepTable, write_outputs
from neurosim.sweep.plan import SweepPlan, load_chips, load_workloads
from neurosim.sweep.space import Axis, Space
from neurosim.sweep.store import PARTIAL_TABLE, Store, check_folder, resume_store

_TASKS_PER_WORKER = 4
_PER_BLOCK = 100
_Step = tuple[Finished, float]
"""What has finished since the last step, and the blocks' worth of work done on the tasks that are under way."""


@dataclass(frozen=True, eq=False)
class Workers:
    plan: SweepPlan
    space: Space
    threads: int
    cluster: Cluster | None
    progress: Progress | None

    @cached_property
    def _evaluator(self) -> Evaluator:
        return Evaluator(self.plan.portable() if self.cluster else self.plan)

    def fill(self, store: Store, firsts: Ints, timing: TimingModel) -> None:
        """See that the blocks which begin at `firsts` are stored."""
        missing, done = np.setdiff1d(firsts, store.finished(timing)), 0
        if not len(missing):
            return
        tasks = (Task(blocks, timing) for blocks in self.space.batches(missing, self._batch_size(len(missing))))
        with closing(self._on_cluster(self.cluster, tasks) if self.cluster else self._on_threads(tasks)) as steps:
            for finished, under_way in steps:
                store.add(piece for pieces in finished for piece in pieces)
                done += len(finished)
                if self.progress:
                    self.progress(int((done + under_way) * _PER_BLOCK), len(missing) * _PER_BLOCK)

    def _batch_size(self, n_blocks: int) -> int:
        """Even batches, so that all workers end together. One task can keep all local threads busy."""
        if self.cluster:
            return min(BATCH_DESIGNS, -(-n_blocks // (_TASKS_PER_WORKER * self.cluster.threads)))
        n_tasks = -(-n_blocks // BATCH_DESIGNS)
        n_tasks += -n_tasks % min(n_tasks, self.threads)
        return -(-n_blocks // n_tasks)

    def _on_cluster(self, cluster: Cluster, tasks: Iterator[Task]) -> Generator[_Step, None, None]:
        return ((finished, 0.0) for finished in cluster.map(Evaluator.evaluate, self._evaluator, tasks))

    def _on_threads(self, tasks: Iterator[Task]) -> Generator[_Step, None, None]:
        first_tasks = list(islice(tasks, self.threads))
        waiting, n_workers = chain(first_tasks, tasks), len(first_tasks)
        running: dict[Future[Finished], Task] = {}
        shares: dict[int, float] = {}
        stopped = False

        def report(task: Task, share: float) -> None:
            if stopped:
                raise CancelledError
            shares[id(task)] = share * len(task.blocks)

        with ThreadPoolExecutor(n_workers) as pool:
            try:
                while True:
                    for task in islice(waiting, n_workers - len(running)):
                        own = (task, self.threads // n_workers, partial(report, task))
                        running[pool.submit(self._evaluator.evaluate, *own)] = task
                    if not running:
                        return
                    finished: Finished = []
                    for future in wait(running, timeout=0.2, return_when=FIRST_COMPLETED).done:
                        shares.pop(id(running.pop(future)), None)
                        finished += future.result()
                    yield finished, sum(shares.copy().values())
            finally:
                stopped = True


@public()
@protecting_inputs()
def run_sweep(
    network: NetworkLike | None = None,
    data: DataLike | None = None,
    hardware: ChipLike = DEFAULT_PRESET,
    *,
    vary: Mapping[str, object],
    settings: Mapping[str, object] | None = None,
    points: int | None = None,
    require: str | Iterable[str] = (),
    front: str | Iterable[str] | None = None,
    best: str | None = None,
    screen: bool = False,
    plot: str | Iterable[str] | None = None,
    out: PathLike | None = None,
    overwrite: bool = False,
    mapping: CoreMapping | PathLike | None = None,
    host: HostLayers = None,
    numerics: Numerics = "chip",
    timing: TimingModel = "cycle",
    timed_samples: int | str | None = None,
    threads: int | None = None,
    scheduler: str | None = None,
    progress: Progress | None = None,
    **mapper: Unpack[MapperOptions],
) -> Sweep:
    """Run every combination of the values in `vary`, or a sample of so many `points`.

    Rows that the folder `out` already holds are not run again. The options from `mapping` on are those of `run`.
    """
    timing = checked_choice(Option("timing"), timing, get_args(TimingModel))
    timing, n_threads = "analytic" if screen else timing, thread_count(threads)
    criteria, axes = Criteria.of(require, front, best), tuple(Axis.of(key, values) for key, values in vary.items())
    plotted = _plotted(plot, axes)
    if out is not None:
        check_folder(Path(out), overwrite)
    workloads = load_workloads(axes, network, data, host)
    goal = as_goal(mapper, workloads[0, 0].inputs)
    space = Space.of(axes, points, goal.seed)
    chips = load_chips(axes, hardware, settings)
    numerics = checked_choice(Option("numerics"), numerics, get_args(Numerics))
    plan = SweepPlan(axes, workloads, chips, goal, numerics, TimingBudget.of(timed_samples, goal.seed))
    plan.check_knows(criteria.asked_keys)
    chip = plan.some_chip(space)
    plan = plan if mapping is None else plan.with_mapping(mapping, chip)
    fingerprint = plan.fingerprint(space, timing)
    plan = plan.with_notes()

    with ExitStack() as scratch, ExitStack() as stack:
        cluster = None if scheduler is None else stack.enter_context(connect(scheduler))
        folder = Path(scratch.enter_context(tempfile.TemporaryDirectory()) if out is None else out)
        store = stack.enter_context(resume_store(folder, fingerprint, overwrite))
        workers = Workers(plan, space, n_threads, cluster, progress)
        _fill(workers, store, timing)
        table, scores, verdict = _judge(workers, store, criteria, timing, screen)
        sweep = Sweep.of(plan, table, scores, verdict)
        if out is None:
            weakref.finalize(sweep, scratch.pop_all().close)
        else:
            write_outputs(sweep, table, scores, verdict, plotted)
    return sweep


def _plotted(plot: str | Iterable[str] | None, axes: tuple[Axis, ...]) -> list[str]:
    keys, varied = names(plot or ()), [axis.key for axis in axes]
    for key in keys:
        if key not in varied:
            raise InputError(Option("plot", key), f": that key is not varied. {suggest(key, varied)}")
    if len(keys) > 2:
        raise InputError(Option("plot"), f" names {len(keys)} keys. Give one for lines, or two for a heat map as well.")
    return keys


def _fill(workers: Workers, store: Store, timing: TimingModel) -> None:
    firsts = workers.space.starts[:-1]
    try:
        workers.fill(store, firsts, timing)
    except KeyboardInterrupt:
        if len(finished := np.intersect1d(firsts, store.finished(timing))):
            so_far = SweepTable(store, workers.space, {timing: finished}, {})
            store.write_output(PARTIAL_TABLE, so_far.csv())
        raise
    everything = SweepTable(store, workers.space, {timing: firsts}, {})
    if all(rows.cells["status"] == "invalid" for rows in everything.blocks()):
        reason = next(everything.blocks()).cells["reason"]
        store.start_over("")
        raise InputError(reason)


def _judge(
    workers: Workers, store: Store, criteria: Criteria, timing: TimingModel, screen: bool
) -> tuple[SweepTable, Scores, SweepVerdict]:
    """Analytic timing flatters a design, so a screened front is the true one once all its points are confirmed."""
    space = workers.space
    firsts, scores = space.starts[:-1], Scores(len(space.points), criteria.keys)
    for axis, numbers in zip(space.axes, space.points.T, strict=True):
        if axis.key == "network":
            scores.network[:] = numbers
    scores.update(SweepTable(store, space, {timing: firsts}, {}).blocks())
    verdict = SweepVerdict.of(scores, criteria, screen)
    while screen and len(doubtful := space.blocks_of(_unconfirmed(scores, verdict))):
        workers.fill(store, doubtful, "cycle")
        scores.update(SweepTable(store, space, {"cycle": doubtful}, {}).blocks())
        verdict = SweepVerdict.of(scores, criteria, screen)
    timings = {"analytic": firsts[scores.is_analytic[firsts]], "cycle": firsts[~scores.is_analytic[firsts]]}
    flags = {"meets_constraints": verdict.feasible, "on_front": verdict.front}
    return SweepTable(store, space, timings, flags), scores, verdict


def _unconfirmed(scores: Scores, verdict: SweepVerdict) -> Ints:
    return np.flatnonzero((verdict.front | (np.arange(len(verdict.front)) == verdict.best)) & scores.is_analytic)
