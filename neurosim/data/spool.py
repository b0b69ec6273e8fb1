"""Arrays set aside in a temporary file."""

import io
import tempfile
import threading
import weakref
import zlib
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

_IN_MEMORY_BYTES = 2**24


class Spool:
    """Compressed, since spikes are mostly zeros. Any thread may read, and a pickle carries the contents."""

    def __init__(self, packed: Iterable[bytes] = ()) -> None:
        self._file = tempfile.SpooledTemporaryFile(_IN_MEMORY_BYTES)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._lock = threading.Lock()
        self._starts = [0]
        for data in packed:
            self._write(data)

    def __reduce__(self) -> tuple[Any, ...]:
        return Spool, ([self._read(i) for i in range(len(self))],)

    def __len__(self) -> int:
        return len(self._starts) - 1

    def __getitem__(self, index: int) -> NDArray[Any]:
        array: NDArray[Any] = np.load(io.BytesIO(zlib.decompress(self._read(index))))
        return array

    def append(self, array: NDArray[Any]) -> None:
        np.save(buffer := io.BytesIO(), array, allow_pickle=False)
        self._write(zlib.compress(buffer.getbuffer(), 1))

    def _write(self, data: bytes) -> None:
        self._file.seek(self._starts[-1])
        self._starts.append(self._starts[-1] + self._file.write(data))

    def _read(self, index: int) -> bytes:
        with self._lock:
            self._file.seek(self._starts[index])
            return self._file.read(self._starts[index + 1] - self._starts[index])
