"""How an experiment's work gets done: where it runs, what it reuses, and how long it takes. No figure depends on it."""

import threading
import time
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from cachetools import LRUCache

from neurosim.data.dataset import Inputs
from neurosim.deploy.deployment import Deployment
from neurosim.deploy.schedule import DeployedNetwork
from neurosim.engine.activity import Activity, Progress, simulate, thread_count
from neurosim.engine.dynamics.windows import Dynamics
from neurosim.engine.jit import compile_seconds
from neurosim.engine.noc.simulator import NocModel
from neurosim.engine.noc.timing import Timing
from neurosim.engine.waits import Bounded, estimate_waits, room_for_frames
from neurosim.errors import DoesNotFitError
from neurosim.experiment.cluster import Cluster, connect, simulate_on
from neurosim.experiment.targets import OutputScores
from neurosim.experiment.timing_scope import TimingScope
from neurosim.mapping.core_mapping import CoreMapping
from neurosim.mapping.search.profile import ActivityProfile
from neurosim.results.schema import WallTime

_Value = TypeVar("_Value")

_KEPT_LARGE_VALUES = 2
"""Each holds a copy of the weights or many frames. A sweep runs alike designs in a row, so it needs only the last."""
_KEPT_SMALL_VALUES = 8
"""Enough for the stages before the deployed network, of two designs."""


@dataclass(frozen=True)
class Executor:
    """Runs passes over the data, on local threads or on a Dask cluster."""

    threads: int = 1
    progress: Progress | None = None
    cluster: Cluster | None = None

    @classmethod
    @contextmanager
    def open(cls, threads: int | None, scheduler: str | None, progress: Progress | None) -> Iterator["Executor"]:
        """Check a user's options. A broken cluster is found here, before the mapper works for what may be minutes."""
        n_threads = thread_count(threads)
        if scheduler is None:
            yield cls(n_threads, progress)
            return
        with connect(scheduler) as cluster:
            yield cls(n_threads, progress, cluster)

    def simulate(
        self, deployed: DeployedNetwork, inputs: Inputs, nocs: Sequence[NocModel] = (), scope: TimingScope | None = None
    ) -> tuple[Activity, list[Timing]]:
        """Compute the spikes of all samples once, and time as many of their steps as the `scope` asks on each noc."""
        activity, timings = self._run_apart(deployed, inputs, nocs, scope or TimingScope(tolerance=0))
        return activity, [noc.with_overlap(timing, self.threads) for noc, timing in zip(nocs, timings, strict=True)]

    def _run_apart(
        self, deployed: DeployedNetwork, inputs: Inputs, nocs: Sequence[NocModel], scope: TimingScope
    ) -> tuple[Activity, list[Timing]]:
        """Run the samples one after another. What that needs is then freed, as overlapped steps are the largest."""
        # A cluster would share out the samples, which must run in order where the network learns.
        cluster = None if deployed.network.learns else self.cluster
        # While this lives, the forecast, the pass and any rounds of timing share one program.
        _compiled = None if cluster or deployed.network.learns else Dynamics(deployed, inputs)
        tolerances = scope.tolerances(nocs, inputs)
        estimated = [design for design, tolerance in enumerate(tolerances) if tolerance]
        held = room_for_frames(deployed, inputs) if estimated and not cluster else None
        first_pass = list(nocs)
        for design in estimated:
            first_pass[design] = nocs[design].logging_bounds(held if design == estimated[0] else None)
        first_pass = [noc.keeping_edges(inputs.lengths) for noc in first_pass]
        if cluster:
            activity, timings = simulate_on(cluster, deployed, inputs, self.progress, first_pass)
        else:
            activity, timings = simulate(deployed, inputs, self.threads, self.progress, *first_pass)
        bounded = [Bounded(nocs[design], timings[design], tolerances[design]) for design in estimated]
        estimate_waits(bounded, inputs, held, scope.seed, self.threads)
        return activity, timings

    def activity_of_few(self, deployed: DeployedNetwork, inputs: Inputs) -> Activity:
        """Compute the spikes of a few samples, which are worth neither a cluster nor a progress bar."""
        activity, _ = simulate(deployed, inputs, self.threads)
        return activity


@dataclass
class CacheEntry(Generic[_Value]):
    value: _Value | None = None
    lock: threading.Lock = field(default_factory=threading.Lock)


class RecentValues(Generic[_Value]):
    """A cache of the values last used, in which threads that want the same value wait for the first to make it."""

    def __init__(self, capacity: int) -> None:
        self._entries: LRUCache[Hashable, CacheEntry[_Value]] = LRUCache(capacity)
        self._lock = threading.Lock()

    def __contains__(self, key: Hashable) -> bool:
        return key in self._entries

    @contextmanager
    def reserve(self, key: Hashable) -> Iterator[CacheEntry[_Value]]:
        """Hold a key's entry, whose value is None until someone sets it, against all other threads."""
        with self._lock:
            entry = self._entries.setdefault(key, CacheEntry())
        with entry.lock:
            yield entry

    def get(self, key: Hashable, make: Callable[[], _Value]) -> _Value:
        with self.reserve(key) as entry:
            if entry.value is None:
                entry.value = make()
            return entry.value


class StageCache:
    """The work that related experiments share, such as the designs of a sweep. Any thread may use it.

    A key is the content of what the value was computed from. It is never a list of the chip's keys that are thought to
    matter, which could go stale.
    """

    def __init__(self, n_mappings: int = 0) -> None:
        self.deployments = RecentValues[Deployment](_KEPT_LARGE_VALUES)
        self.trials = RecentValues[bool](_KEPT_SMALL_VALUES)
        self.profiles = RecentValues[ActivityProfile](_KEPT_LARGE_VALUES)
        self.mappings = RecentValues[CoreMapping | DoesNotFitError](max(n_mappings, _KEPT_SMALL_VALUES))
        self.scores = RecentValues[OutputScores](_KEPT_SMALL_VALUES)
        self.activities = RecentValues[Activity](_KEPT_SMALL_VALUES)


class PhaseTimer:
    """Adds up a result's `wall_s`."""

    def __init__(self) -> None:
        self.wall_s = WallTime(load=0, map=0, simulate=0, compare=0)

    @contextmanager
    def phase(self, name: str) -> Iterator[None]:
        """Add the block's time to a phase. Loading or compiling kernels counts as `load`, wherever it happens."""
        started = time.perf_counter()
        with compile_seconds() as compiling:
            yield
        elapsed = time.perf_counter() - started
        self.wall_s.load += sum(compiling)
        setattr(self.wall_s, name, getattr(self.wall_s, name) + elapsed - sum(compiling))
