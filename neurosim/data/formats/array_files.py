"""Arrays of samples, in memory or streamed from `.npy`, `.npz` and HDF5 files."""

import math
import os
import weakref
import zipfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial
from typing import IO, Any, TypeVar

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from neurosim.common.arrays import Ints, Shape
from neurosim.common.files import check_stored, most_unpacked
from neurosim.common.messages import with_options
from neurosim.data import archives
from neurosim.data.archives import Member, Opener, Reopenable, explaining_damage
from neurosim.errors import InputError, suggest

HDF5_SUFFIXES = (".h5", ".hdf5")
HDF5_MAGIC = b"\x89HDF"
_CHUNK_CACHE_BYTES = 2**26
"""A compressed chunk holds parts of many samples, and should be unpacked once for them all."""
_BLOCK_ROWS = 16
"""Rows of differing length are read so many at a time, which is five times as fast as one by one."""
_BLOCKS_KEPT = 32
_SCAN_VALUES = 2**22
_MOST_KEPT_BYTES = 2**23

Chunks = Callable[[int, Ints], Iterator[NDArray[Any]]]
_Array = TypeVar("_Array")


@dataclass(frozen=True)
class Samples:
    """An array whose first axis counts samples, read a few samples at a time. It can be pickled."""

    shape: Shape
    dtype: np.dtype[Any]
    chunks: Chunks
    """Given a chunk size and ascending indices, yields those samples."""
    are_images: bool = False
    """Known to be still pictures of 8-bit pixels."""
    are_counts: bool = False
    """Known to be counts of events, wherever they are whole numbers."""
    layout_is_known: bool = False
    """The first axis is known to count samples, and not steps."""
    full_scale: float | None = None
    """What its values are divided by, once that is settled."""
    array: NDArray[Any] | None = None
    """The whole, if it is in memory."""

    @classmethod
    def in_memory(cls, array: NDArray[Any]) -> "Samples":
        return cls(array.shape, array.dtype, partial(_slices, array), array=array)

    @classmethod
    def one_by_one(cls, shape: Shape, dtype: np.dtype[Any], sample: Callable[[int], NDArray[Any]]) -> "Samples":
        return cls(shape, dtype, partial(_stacks, sample), layout_is_known=True)

    def whole(self) -> NDArray[Any]:
        if not self.shape or not self.shape[0]:
            return np.zeros(self.shape or 0, self.dtype)
        return next(self.chunks(self.shape[0], np.arange(self.shape[0])))

    def scan(self) -> Iterator[NDArray[Any]]:
        return self.chunks(max(1, _SCAN_VALUES // math.prod(self.shape[1:])), np.arange(self.shape[0]))

    def take(self, indices: Ints) -> "Samples":
        """Return only the samples with these ascending indices."""
        shape = (len(indices), *self.shape[1:])
        return replace(self, shape=shape, chunks=partial(_taken, self.chunks, indices), array=None)

    def changed(self, sample_shape: Shape, change: Callable[[NDArray[Any]], NDArray[Any]]) -> "Samples":
        """Return the samples with `change` applied to each chunk, which gives them this shape."""
        shape = (self.shape[0], *sample_shape)
        return replace(self, shape=shape, chunks=partial(_changed, self.chunks, change), array=None)

    def steps_moved_from(self, axis: int) -> "Samples":
        """Return the array as [samples, steps, ...]. Its steps are on `axis`, which is 0, 1 or -1."""
        if len(self.shape) < 2:
            raise InputError(
                f"its shape is {list(self.shape)}, which has no axis of steps. ", with_options("Leave out {layout}.")
            )
        if axis == 0:
            chunks = _SwappedOnDisk(self).chunks if self.array is None else partial(_slices, self.array.swapaxes(0, 1))
            moved = replace(self, shape=(self.shape[1], self.shape[0], *self.shape[2:]), chunks=chunks, array=None)
        elif axis == -1:
            moved = self.changed((self.shape[-1], *self.shape[1:-1]), partial(np.moveaxis, source=-1, destination=1))
        else:
            moved = self
        return replace(moved, layout_is_known=True)


@dataclass(eq=False)
class _SwappedOnDisk(Reopenable):
    """A file's array with its first two axes swapped. Each sample is spread over the file, so a copy is mapped."""

    stored: Samples

    @cached_property
    def _array(self) -> NDArray[Any]:
        with archives.temporary_file(chunk.tobytes() for chunk in self.stored.scan()) as file:
            return np.asarray(np.memmap(file, self.stored.dtype, "r", shape=self.stored.shape)).swapaxes(0, 1)

    def chunks(self, size: int, indices: Ints) -> Iterator[NDArray[Any]]:
        return _slices(self._array, size, indices)


def groups_of(indices: Ints, size: int) -> Iterator[Ints]:
    return (indices[first : first + size] for first in range(0, len(indices), size))


def runs_of(indices: Ints) -> list[range]:
    """Return ascending indices as stretches of consecutive ones."""
    if indices[-1] - indices[0] == len(indices) - 1:
        return [range(indices[0], indices[-1] + 1)]
    stretches = np.split(indices, np.flatnonzero(np.diff(indices) > 1) + 1)
    return [range(stretch[0], stretch[-1] + 1) for stretch in stretches]


def _slices(array: NDArray[Any], size: int, indices: Ints) -> Iterator[NDArray[Any]]:
    for group in groups_of(indices, size):
        run, *others = runs_of(group)
        # A slice needs no copy.
        yield array[group] if others else array[run.start : run.stop]


def _stacks(sample: Callable[[int], NDArray[Any]], size: int, indices: Ints) -> Iterator[NDArray[Any]]:
    for group in groups_of(indices, size):
        yield np.stack([sample(i) for i in group.tolist()])


def _taken(chunks: Chunks, taken: Ints, size: int, indices: Ints) -> Iterator[NDArray[Any]]:
    return chunks(size, taken[indices])


def _changed(
    chunks: Chunks, change: Callable[[NDArray[Any]], NDArray[Any]], size: int, indices: Ints
) -> Iterator[NDArray[Any]]:
    return map(change, chunks(size, indices))


def read_rows(file: IO[bytes], start: int, row_shape: Shape, dtype: np.dtype[Any], indices: Ints) -> NDArray[Any]:
    """Return some rows of an array that begins at byte `start`. A compressed file should be read forwards."""
    row_bytes = math.prod(row_shape) * dtype.itemsize
    parts = []
    for run in runs_of(indices):
        if file.tell() != start + run.start * row_bytes:
            file.seek(start + run.start * row_bytes)
        parts.append(file.read(len(run) * row_bytes))
    if len(data := b"".join(parts)) < len(indices) * row_bytes:
        raise InputError("it is cut short. Fetch or save it again.")
    return np.frombuffer(data, dtype).reshape(len(indices), *row_shape)


def named_array(arrays: Mapping[str, _Array], name: str) -> _Array:
    if name not in arrays:
        raise InputError(f"it has no array '{name}'. {suggest(name, map(str, arrays))}")
    return arrays[name]


def array_openers(member: Member) -> dict[str, Callable[[], Samples]]:
    """Return, by name, a function that opens each array of an `.npz`. An `.npy` holds one, named 'input'."""
    with member.open() as file:
        if not archives.start_of(file).startswith(b"PK"):
            return {"input": partial(_streamed, member.open, file.seek(0, os.SEEK_END))}
        with zipfile.ZipFile(file) as archive:
            entries = archive.infolist()
    return {
        entry.filename.removesuffix(".npy"): partial(_streamed, partial(_open, member, entry.filename), _size(entry))
        for entry in entries
    }


def _size(entry: zipfile.ZipInfo) -> int:
    return min(entry.file_size, most_unpacked(entry.compress_size))


def check_declared(file: IO[bytes]) -> None:
    """Refuse an `.npy` or `.npz` that declares more than it holds, as `numpy.load` would set that memory aside."""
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
def _open(member: Member, name: str) -> Iterator[IO[bytes]]:
    with member.open() as packed, zipfile.ZipFile(packed) as archive, archive.open(name) as file:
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
        shape, is_column_major, dtype = _header(file, n_bytes)
        start = file.tell()
    if dtype.hasobject or (dtype.kind not in "biuf" and not dtype.names):
        raise InputError(f"it holds an array of {dtype}, not of numbers. Save a plain numeric array.")
    if is_column_major:
        return Samples(shape, dtype, partial(_column_major_chunks, opened))
    stored = Samples(shape, dtype, partial(_row_major_chunks, opened, start, shape, dtype))
    return replace(stored, chunks=_ReadOnce(stored).chunks) if n_bytes <= _MOST_KEPT_BYTES else stored


@dataclass(eq=False)
class _ReadOnce(Reopenable):
    """A file's array that is small enough to keep. A run reads its data several times, and unpacking is slow."""

    stored: Samples

    @cached_property
    def _array(self) -> NDArray[Any]:
        return self.stored.whole()

    def chunks(self, size: int, indices: Ints) -> Iterator[NDArray[Any]]:
        yield from _slices(self._array, size, indices)


def _column_major_chunks(opened: Opener, size: int, indices: Ints) -> Iterator[NDArray[Any]]:
    with explaining_damage(), opened() as file:
        return _slices(npy.read_array(file), size, indices)


def _row_major_chunks(
    opened: Opener, start: int, shape: Shape, dtype: np.dtype[Any], size: int, indices: Ints
) -> Iterator[NDArray[Any]]:
    with explaining_damage(), opened() as file:
        for group in groups_of(indices, size):
            yield read_rows(file, start, shape[1:], dtype, group)


@contextmanager
def explaining_hdf5_damage() -> Iterator[None]:
    with explaining_damage():
        try:
            yield
        except (KeyError, TypeError, OverflowError) as error:
            raise ValueError(str(error)) from None


@dataclass(eq=False)
class Hdf5File(Reopenable):
    """An HDF5 file, opened on first use. Its damage becomes an input error."""

    member: Member

    def __post_init__(self) -> None:
        self._open_files = ExitStack()
        self._checked: dict[str, Any] = {}
        self.close = weakref.finalize(self, self._open_files.close)

    @cached_property
    def root(self) -> Any:
        import h5py

        # Through a file object, HDF5 takes no lock that would keep the user from writing the file again.
        with explaining_hdf5_damage():
            file = self._open_files.enter_context(archives.RandomAccess(self.member)())
            return self._open_files.enter_context(h5py.File(file, "r", rdcc_nbytes=_CHUNK_CACHE_BYTES))

    @cached_property
    def items(self) -> dict[str, Any]:
        """Every group and array that the file itself holds, by path."""
        found = {"/": self.root}
        with explaining_hdf5_damage():
            self.root.visititems(found.__setitem__)
        return {name: item for name, item in found.items() if isinstance(name, str)}

    @cached_property
    def arrays(self) -> dict[str, Any]:
        return {name: item for name, item in self.items.items() if hasattr(item, "shape")}

    def __getitem__(self, name: str) -> Any:
        """Return a group or an array, checked and ready to be read."""
        if name not in self._checked:
            path = name.strip("/") or "/"
            if path not in self.items:
                raise InputError(f"it has no '{path}'. {suggest(path, self.items)}")
            with explaining_hdf5_damage():
                check_stored(self.items[path])
            self._checked[name] = self.items[path]
        return self._checked[name]

    def read(self, name: str, rows: Any = ()) -> NDArray[Any]:
        with explaining_hdf5_damage():
            return np.asarray(self[name][rows])

    def samples(self, name: str) -> Samples:
        array = self[name]
        if not hasattr(array, "dtype"):
            raise InputError(f"its '{name}' is a group, not an array. ", with_options("Name an array with {key}."))
        return Samples(array.shape or (), array.dtype, partial(self._chunks, name))

    def _chunks(self, name: str, size: int, indices: Ints) -> Iterator[NDArray[Any]]:
        for group in groups_of(indices, size):
            yield np.concatenate([self.read(name, slice(run.start, run.stop)) for run in runs_of(group)])


@dataclass(eq=False)
class RaggedRows(Reopenable):
    """Gives one row at a time of an array whose rows differ in length."""

    file: Hdf5File
    name: str

    def __post_init__(self) -> None:
        self._block = lru_cache(_BLOCKS_KEPT)(partial(_read_block, self.file, self.name))

    def __call__(self, index: int) -> NDArray[Any]:
        block, row = divmod(index, _BLOCK_ROWS)
        return np.asarray(self._block(block)[row])


def _read_block(file: Hdf5File, name: str, block: int) -> NDArray[Any]:
    return file.read(name, slice(block * _BLOCK_ROWS, (block + 1) * _BLOCK_ROWS))
