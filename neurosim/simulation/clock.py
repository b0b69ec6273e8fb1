"""A run's own time, by phase."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from numba.core import event

from neurosim.engine.jit import announcing_compilation
from neurosim.result import WallTime


class Clock:
    def __init__(self) -> None:
        self.wall_s = WallTime(load=0, map=0, simulate=0, compare=0)

    @contextmanager
    def phase(self, name: str) -> Iterator[None]:
        """Loading or compiling kernels counts as `load`, in whichever phase first needs them."""
        started, loading = time.perf_counter(), list[float]()
        # Numba holds this lock both to compile and to read its cache.
        with announcing_compilation(), event.install_timer("numba:compiler_lock", loading.append):
            yield
        self.wall_s.load += sum(loading)
        setattr(self.wall_s, name, getattr(self.wall_s, name) + time.perf_counter() - started - sum(loading))
