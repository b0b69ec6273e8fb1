"""The one way in which kernels are compiled and cached."""

import hashlib
import logging
import os
import pickle
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.core import caching, event
from numba.cpython.unsafe import numbers
from platformdirs import user_cache_path

_Function = TypeVar("_Function", bound=Callable[..., Any])

# Kernels allocate nothing, so they need no reference counts, which would cost an atomic operation per array
# and call. There is no fastmath: results must repeat exactly.
_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "_nrt": False}

FunctionCache: Any = caching.FunctionCache
config: Any = numba.config  # Its settings are made at run time, out of mypy's sight.

# Conversions inside kernels. An unsigned index spares the check for a negative one, which would keep a loop
# from vectorising. To mypy they are all `int`, like the fields of a record.
u32 = cast(Callable[[Any], int], np.uint32)
u64 = cast(Callable[[Any], int], np.uint64)
i64 = cast(Callable[[Any], int], np.int64)
trailing_zeros = cast(Callable[[int], int], numbers.trailing_zeros)


def _cache_folder() -> Path:
    """Named by the source of all kernels: Numba itself only notices edits to a kernel's own file."""
    digest = hashlib.sha256(f"{numba.__version__} {config.BOUNDSCHECK}".encode())
    # Kernels also compile in the layout of a `Batch`, and the limit on spikes.
    patterns = ("engine/*.py", "mapper/*_kernel.py", "data/encodings.py")
    for source in sorted(path for pattern in patterns for path in Path(__file__).parents[1].glob(pattern)):
        digest.update(source.read_bytes())
    root = os.environ.get("NEUROSIM_CACHE_DIR") or config.CACHE_DIR or user_cache_path("neurosim")
    return Path(root) / digest.hexdigest()[:16]


_CACHE = _cache_folder()


class _ForgivingCache(FunctionCache):  # type: ignore[misc]
    """A damaged file or a full disk costs a compilation, not the run."""

    def load_overload(self, *arguments: Any) -> Any:
        try:
            return super().load_overload(*arguments)
        except (pickle.UnpicklingError, EOFError, ValueError, RuntimeError, OSError):
            with suppress(OSError):
                self.flush()
            return None

    def save_overload(self, *arguments: Any) -> None:
        with suppress(pickle.UnpicklingError, EOFError, OSError):
            super().save_overload(*arguments)


def kernel(function: _Function) -> _Function:
    """Compile a function that Python calls, on first use, and keep the code on disk."""
    compiled: Any = numba.njit(**_OPTIONS)(function)
    others, config.CACHE_DIR = config.CACHE_DIR, str(_CACHE)
    try:
        # Where no folder can be written to, each process compiles for itself.
        with suppress(RuntimeError):
            compiled._cache = _ForgivingCache(function)
    finally:
        config.CACHE_DIR = others
    return cast(_Function, compiled)


def inlined(function: _Function) -> _Function:
    """Compile a part of a kernel."""
    options: dict[str, Any] = _OPTIONS | {"forceinline": True, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return cast(_Function, numba.njit(**options)(function))


class _Announcer(event.Listener):
    said = False

    def on_start(self, _: event.Event) -> None:
        if not _Announcer.said:
            _Announcer.said = True
            logging.getLogger("neurosim").warning("Compiling the engine. This takes some seconds, once.")

    def on_end(self, _: event.Event) -> None:
        pass


def announcing_compilation() -> AbstractContextManager[Any]:
    return cast(AbstractContextManager[Any], event.install_listener("numba:compile", _Announcer()))
