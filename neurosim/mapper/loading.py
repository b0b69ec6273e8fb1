"""Telling the time that goes into loading or compiling kernels from the search's own."""

from collections.abc import Iterator
from contextlib import contextmanager

from numba.core import event

from neurosim.engine.jit import announcing_compilation


@contextmanager
def loading_times() -> Iterator[list[float]]:
    """A list that has the seconds, if there were any, once the block has ended."""
    seconds: list[float] = []
    # Numba holds this lock both to compile and to read its cache.
    with announcing_compilation(), event.install_timer("numba:compiler_lock", seconds.append):
        yield seconds
