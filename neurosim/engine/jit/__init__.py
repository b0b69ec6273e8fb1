"""The one way in which kernels are compiled and cached."""

import logging
import os
import pickle
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from hashlib import sha256
from pathlib import Path
from typing import Any, TypeVar, cast

import llvmlite
import numba
import numpy as np
from numba.core import caching, compiler, event, serialize
from numba.cpython.unsafe import numbers
from platformdirs import user_cache_path

from neurosim.common.files import write_whole
from neurosim.errors import InputError

# Compiled kernels on disk. A file that is damaged, stale or cannot be written costs a compilation, not the run.
#
# Numba's own cache would run damaged machine code, watches only a kernel's own file, and has an index that two
# processes can get wrong between them. Here each file is named by all that its code depends on, and carries a checksum.


# Kernels also compile in the layout of an `EventBatch`, and the limit on spikes.
SOURCES = ("engine/**/*.py", "mapping/search/*_kernel.py", "data/encodings.py")
_CHECKSUM_BYTES = sha256().digest_size
_config: Any = numba.config  # Its settings are made at run time, out of mypy's sight.


def _folder() -> Path:
    digest = sha256(f"{sys.version} {numba.__version__} {llvmlite.__version__} {_config.BOUNDSCHECK}".encode())
    for source in sorted(path for pattern in SOURCES for path in Path(__file__).parents[2].glob(pattern)):
        digest.update(source.read_bytes())
    root = os.environ.get("NEUROSIM_CACHE_DIR") or _config.CACHE_DIR or user_cache_path("neurosim")
    return Path(root) / digest.hexdigest()[:16]


# Named on import, so that it is by the source that this process runs, even if an upgrade follows.
_FOLDER = _folder()


class CompileCache(caching.NullCache):
    def __init__(self, function: Callable[..., Any]) -> None:
        self._name = f"{function.__module__}.{function.__qualname__}"

    def _path(self, signature: Any, codegen: Any) -> Path:
        """Machines with different processors may share a home folder."""
        key = sha256(repr((signature, codegen.magic_tuple())).encode()).hexdigest()[:16]
        return _FOLDER / f"{self._name}-{key}"

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            content = self._path(signature, context.codegen()).read_bytes()
        except OSError:
            return None
        checksum, code = content[:_CHECKSUM_BYTES], content[_CHECKSUM_BYTES:]
        if sha256(code).digest() != checksum:
            return None
        # Numba's own cache would first load all that compiling needs, for 0.2 s. Kernels call none of it.
        return compiler.CompileResult._rebuild(context, *pickle.loads(code))  # type: ignore[no-untyped-call]

    def save_overload(self, signature: Any, compiled: Any) -> None:
        # Such code holds addresses that are right only in this process.
        if compiled.library.has_dynamic_globals:
            return
        code = serialize.dumps(compiled._reduce())  # type: ignore[no-untyped-call]
        with suppress(InputError):
            write_whole(self._path(signature, compiled.codegen), sha256(code).digest() + code, overwrite=True)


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
