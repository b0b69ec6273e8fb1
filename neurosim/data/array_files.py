"""Arrays of samples, in memory or streamed from `.npy` and `.npz` files."""

import math
import os
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from neurosim.arrays import Shape
from neurosim.data.members import Opener, explaining_damage, open_file
from neurosim.errors import InputError
from neurosim.files import most_unpacked

_SCAN_VALUES = 2**22


@dataclass(frozen=True)
class Samples:
    """An array whose first axis counts samples, read a few samples at a time."""

    shape: Shape
    dtype: np.dtype[Any]
    chunks: Callable[[int, int], Iterator[NDArray[Any]]]
    """Given a chunk size and a number of samples, yields that many from the start."""
    are_images: bool = False
    """Known to be still pictures of 8-bit pixels."""

    @classmethod
    def in_memory(cls, array: NDArray[Any]) -> "Samples":
        return cls(array.shape, array.dtype, partial(_slices, array))

    @classmethod
    def one_by_one(
        cls, shape: Shape, dtype: np.dtype[Any], sample: Callable[[int], NDArray[Any]], are_images: bool
    ) -> "Samples":
        return cls(shape, dtype, partial(_stacks, sample), are_images)

    def whole(self) -> NDArray[Any]:
        if not self.shape or not self.shape[0]:
            return np.zeros(0, self.dtype)
        return next(self.chunks(self.shape[0], self.shape[0]))

    def scan(self) -> Iterator[NDArray[Any]]:
        return self.chunks(max(1, _SCAN_VALUES // math.prod(self.shape[1:])), self.shape[0])


def _slices(array: NDArray[Any], size: int, stop: int) -> Iterator[NDArray[Any]]:
    return (array[start : min(start + size, stop)] for start in range(0, stop, size))


def _stacks(sample: Callable[[int], NDArray[Any]], size: int, stop: int) -> Iterator[NDArray[Any]]:
    for first in range(0, stop, size):
        yield np.stack([sample(i) for i in range(first, min(first + size, stop))])


def read_rows(file: IO[bytes], shape: Shape, dtype: np.dtype[Any]) -> NDArray[Any]:
    n_bytes = math.prod(shape) * dtype.itemsize
    if len(data := file.read(n_bytes)) < n_bytes:
        raise InputError("it is cut short. Fetch or save it again.")
    return np.frombuffer(data, dtype).reshape(shape)


def array_openers(path: Path) -> dict[str, Callable[[], Samples]]:
    """The arrays of an `.npz` by name, each read only on demand. An `.npy` holds one, named 'input'."""
    with explaining_damage():
        if not zipfile.is_zipfile(path):
            return {"input": partial(_streamed, partial(open_file, path), path.stat().st_size)}
        with zipfile.ZipFile(path) as archive:
            entries = archive.infolist()
    return {
        entry.filename.removesuffix(".npy"): partial(_streamed, partial(_open, path, entry.filename), _size(entry))
        for entry in entries
    }


def _size(entry: zipfile.ZipInfo) -> int:
    return min(entry.file_size, most_unpacked(entry.compress_size))


def check_declared(file: IO[bytes]) -> None:
    """For `numpy.load`, which sets memory aside for whatever an `.npy` or an `.npz` declares."""
    if zipfile.is_zipfile(file):
        with zipfile.ZipFile(file) as archive:
            for entry in archive.infolist():
                with archive.open(entry) as array:
                    _header(array, _size(entry))
    else:
        n_bytes = file.seek(0, os.SEEK_END)
        file.seek(0)
        _header(file, n_bytes)
    file.seek(0)


@contextmanager
def _open(path: Path, member: str) -> Iterator[IO[bytes]]:
    with zipfile.ZipFile(path) as archive, archive.open(member) as file:
        yield file


def _header(file: IO[bytes], n_bytes: int) -> tuple[Shape, bool, np.dtype[Any]]:
    read_header = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
    shape, is_column_major, dtype = read_header(file)
    is_short = not dtype.hasobject and file.tell() + math.prod(shape) * dtype.itemsize > n_bytes
    if is_short or not all(0 <= n < 2**62 for n in shape):
        raise InputError(f"it is cut short: it declares shape {list(shape)} in {n_bytes:,} bytes. Save it again.")
    return shape, is_column_major, dtype


def _streamed(opened: Opener, n_bytes: int) -> Samples:
    with explaining_damage(), opened() as file:
        (shape, is_column_major, dtype), start = _header(file, n_bytes), file.tell()
    if dtype.hasobject or (dtype.kind not in "biuf" and not dtype.names):
        raise InputError(f"it holds an array of {dtype}, not of numbers. Save a plain numeric array.")
    if is_column_major:
        return Samples(shape, dtype, partial(_column_major_chunks, opened))
    return Samples(shape, dtype, partial(_row_major_chunks, opened, start, shape, dtype))


def _column_major_chunks(opened: Opener, size: int, stop: int) -> Iterator[NDArray[Any]]:
    with explaining_damage(), opened() as file:
        return _slices(npy.read_array(file), size, stop)


def _row_major_chunks(
    opened: Opener, start: int, shape: Shape, dtype: np.dtype[Any], size: int, stop: int
) -> Iterator[NDArray[Any]]:
    with explaining_damage(), opened() as file:
        file.read(start)
        for first in range(0, stop, size):
            yield read_rows(file, (min(size, stop - first), *shape[1:]), dtype)
