"""The one way in which kernels are compiled and cached."""

import logging
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.core import event
from numba.cpython.unsafe import numbers

from neurosim.engine.compile_cache import CompileCache

_Function = TypeVar("_Function", bound=Callable[..., Any])

# Kernels allocate nothing, so they need no reference counts, which would cost an atomic operation per array
# and call. There is no fastmath: results must repeat exactly.
_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "_nrt": False}

# Conversions inside kernels. An unsigned index spares the check for a negative one, which would keep a loop
# from vectorising. To mypy they are all `int`, like the fields of a record.
u32 = cast(Callable[[Any], int], np.uint32)
u64 = cast(Callable[[Any], int], np.uint64)
i64 = cast(Callable[[Any], int], np.int64)
trailing_zeros = cast(Callable[[int], int], numbers.trailing_zeros)


def kernel(function: _Function) -> _Function:
    """Compile a function that Python calls, on first use, and keep the code on disk."""
    compiled: Any = numba.njit(**_OPTIONS)(function)
    compiled._cache = CompileCache(function)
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
