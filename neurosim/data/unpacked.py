"""A temporary copy of a compressed file, for formats that are read out of order, such as HDF5 and tar."""

import io
import os
import tempfile
import threading
import weakref
from collections.abc import Iterable
from typing import IO, Any

from neurosim.errors import InputError

_BUFFER_BYTES = 2**16


def temporary_file(parts: Iterable[bytes | memoryview]) -> IO[bytes]:
    """A file with this content. It has no name, so it goes with the process, however that ends."""
    file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
    try:
        for part in parts:
            _write(file, memoryview(part).cast("B"))
    except BaseException:
        file.close()
        raise
    return file


def _write(file: IO[bytes], data: memoryview) -> None:
    try:
        while data:
            data = data[file.write(data) :]
    except OSError as error:
        raise InputError(
            f"cannot make a temporary copy of it in {tempfile.gettempdir()} ({error.strerror}). Set TMPDIR to a "
            "folder with more room."
        ) from None


class Unpacked:
    """Content that any number of threads can open at once."""

    def __init__(self, parts: Iterable[bytes]) -> None:
        self._file = temporary_file(parts)
        self._lock = threading.Lock()
        self.size = self._file.tell()
        weakref.finalize(self, self._file.close)

    def open(self) -> IO[bytes]:
        return io.BufferedReader(_Cursor(self), _BUFFER_BYTES)

    def read_at(self, position: int, n_bytes: int) -> bytes:
        with self._lock:
            self._file.seek(position)
            return self._file.read(n_bytes)


class _Cursor(io.RawIOBase):
    """One reader's own position in the shared file."""

    def __init__(self, content: Unpacked) -> None:
        self._content = content
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        origins = {os.SEEK_SET: 0, os.SEEK_CUR: self._position, os.SEEK_END: self._content.size}
        self._position = origins[whence] + offset
        return self._position

    def readinto(self, buffer: Any) -> int:
        data = self._content.read_at(self._position, len(buffer))
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)
