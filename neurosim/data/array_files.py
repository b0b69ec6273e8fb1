"""Arrays of samples, in memory or streamed from `.npy` and `.npz` files."""

import math
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import ArrayLike, NDArray

from neurosim.arrays import Shape
from neurosim.errors import InputError

_Opener = Callable[[], AbstractContextManager[IO[bytes]]]


@dataclass(frozen=True)
class Samples:
    """An array whose first axis counts samples, read a few samples at a time."""

    shape: Shape
    dtype: np.dtype[Any]
    chunks: Callable[[int, int], Iterator[NDArray[Any]]]
    """Given a chunk size and a number of samples, yields that many from the start."""

    @classmethod
    def in_memory(cls, values: ArrayLike) -> "Samples":
        array = np.asarray(values)

        def chunks(size: int, stop: int) -> Iterator[NDArray[Any]]:
            return (array[start : min(start + size, stop)] for start in range(0, stop, size))

        return cls(array.shape, array.dtype, chunks)

    def whole(self) -> NDArray[Any]:
        if not self.shape or not self.shape[0]:
            return np.zeros(0, self.dtype)
        return next(self.chunks(self.shape[0], self.shape[0]))


def open_arrays(path: Path, *names: str) -> dict[str, Samples]:
    """Those of the named arrays that an `.npz` holds. The first must be there; an `.npy` holds only it."""
    with _explaining_damage():
        if not zipfile.is_zipfile(path):
            return {names[0]: _streamed(lambda: path.open("rb"), path.stat().st_size)}
        with zipfile.ZipFile(path) as archive:
            members = {member.filename.removesuffix(".npy"): member for member in archive.infolist()}
        if names[0] not in members:
            raise InputError(
                f"it has no array named '{names[0]}', only: {', '.join(list(members)[:10]) or 'nothing'}. "
                f"Save it with numpy.savez(file, {names[0]}=..., labels=...)."
            )
        return {
            name: _streamed(_member_opener(path, members[name].filename), members[name].file_size)
            for name in names
            if name in members
        }


def _member_opener(path: Path, member: str) -> _Opener:
    @contextmanager
    def opened() -> Iterator[IO[bytes]]:
        with zipfile.ZipFile(path) as archive, archive.open(member) as file:
            yield file

    return opened


@contextmanager
def _explaining_damage() -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, EOFError, RuntimeError, SyntaxError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(
            f"it is damaged, cut short, or not an .npy or .npz file ({error}). Save it again with NumPy."
        ) from None


def _streamed(opened: _Opener, n_bytes: int) -> Samples:
    with opened() as file:
        read_header = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
        shape, is_column_major, dtype = read_header(file)
        start = file.tell()
    if dtype.kind not in "biuf":
        raise InputError(f"it holds an array of {dtype}, not of numbers. Save a plain numeric array.")
    if start + math.prod(shape) * dtype.itemsize > n_bytes:
        raise InputError(f"it is cut short: it declares shape {list(shape)} in {n_bytes:,} bytes. Save it again.")

    def chunks(size: int, stop: int) -> Iterator[NDArray[Any]]:
        with _explaining_damage(), opened() as file:
            if is_column_major:
                yield from Samples.in_memory(npy.read_array(file)).chunks(size, stop)
                return
            file.read(start)
            for first in range(0, stop, size):
                chunk_shape = (min(size, stop - first), *shape[1:])
                yield np.frombuffer(file.read(math.prod(chunk_shape) * dtype.itemsize), dtype).reshape(chunk_shape)

    return Samples(shape, dtype, chunks)
