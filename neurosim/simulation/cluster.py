"""Work on a Dask cluster, whose workers share no files with the client."""

import hashlib
import pickle
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar

from neurosim.errors import InputError

CONNECT_SECONDS = 10
WORKER_SECONDS = 60
_Shared = TypeVar("_Shared")
_Task = TypeVar("_Task")
_Done = TypeVar("_Done")


@cache
def code_version() -> str:
    """A digest of neurosim's source, which tells apart two builds with one version number."""
    digest = hashlib.sha256()
    for source in sorted(Path(__file__).parents[1].rglob("*.py"), key=Path.as_posix):
        digest.update(source.read_text(encoding="utf-8").encode())
    return digest.hexdigest()


def _on_worker(version: str, work: Callable[..., _Done], *arguments: Any) -> _Done:
    if version != code_version():
        raise InputError("a worker has another version of neurosim. Install the same one everywhere, and restart it.")
    return work(*arguments)


@dataclass(frozen=True)
class Cluster:
    client: Any

    @property
    def threads(self) -> int:
        return sum(self.client.nthreads().values()) or 1

    def map(self, work: Callable[[_Shared, _Task], _Done], shared: _Shared, tasks: Iterable[_Task]) -> Iterator[_Done]:
        """In the order in which they finish. Dask repeats the tasks of a worker that dies."""
        from distributed import as_completed

        # Unlike scattered data, the result of a task can be made again once its workers are gone.
        held = self._submit(pickle.loads, pickle.dumps(shared))
        submitted = (self._submit(work, held, task) for task in tasks)
        running: Any = as_completed(loop=self.client.loop)  # type: ignore[no-untyped-call]
        running.update(islice(submitted, 2 * self.threads))
        for finished in running:
            done = finished.result()
            running.update(islice(submitted, max(2 * self.threads - running.count(), 0)))
            yield done

    def _submit(self, work: Callable[..., Any], *arguments: Any) -> Any:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            return self.client.submit(_on_worker, code_version(), work, *arguments, pure=False)


@contextmanager
def connect(address: str) -> Iterator[Cluster]:
    try:
        import distributed
    except ImportError:
        raise InputError("--scheduler needs Dask. Install it with: pip install distributed") from None
    dask: Any = distributed
    place = f"--scheduler {address}"
    try:
        # Without an address, Dask would start a cluster of its own.
        if not address.strip():
            raise ValueError("no address")
        client = dask.Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError):
        raise InputError(
            f"{place}: no scheduler answers there. Give the address that 'dask scheduler' prints."
        ) from None
    with client:
        try:
            client.wait_for_workers(1, timeout=WORKER_SECONDS)
        except TimeoutError:
            raise InputError(f"{place}: it has no workers. Start some with 'dask worker {address}'.") from None
        try:
            yield Cluster(client)
        except dask.KilledWorker:
            raise InputError(f"{place}: one task killed several workers. See their logs, and their memory.") from None
        except (dask.client.FutureCancelledError, dask.comm.CommClosedError):
            raise InputError(f"{place}: the connection was lost. Restart the scheduler, and run this again.") from None
