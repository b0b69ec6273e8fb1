"""Sharing out the blocks that have no rows yet, among threads or a cluster's workers."""

from collections.abc import Generator, Iterator
from concurrent.futures import FIRST_COMPLETED, CancelledError, Future, ThreadPoolExecutor, wait
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import chain, islice

import numpy as np

from neurosim.arrays import Ints
from neurosim.engine.fabric import TimingModel
from neurosim.engine.runner import Progress
from neurosim.simulation.cluster import Cluster
from neurosim.sweep.evaluation import BATCH_DESIGNS, Evaluator, Finished, Task
from neurosim.sweep.plan import Plan
from neurosim.sweep.space import Space
from neurosim.sweep.store import Store

_TASKS_PER_WORKER = 4
_PER_BLOCK = 100
_Step = tuple[Finished, float]
"""What has finished since the last step, and the blocks' worth of work done on the tasks that are under way."""


@dataclass(frozen=True, eq=False)
class Workers:
    plan: Plan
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
