"""An HDF5 file of a data set, kept open while its samples are read."""

import weakref
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property, lru_cache, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from neurosim.arrays import Ints
from neurosim.data.array_files import Samples, groups_of, runs_of
from neurosim.data.members import Member, RandomAccess, explaining_damage
from neurosim.errors import InputError, suggest

HDF5_SUFFIXES = (".h5", ".hdf5")
HDF5_MAGIC = b"\x89HDF"
_CHUNK_CACHE_BYTES = 2**26
"""A compressed chunk holds parts of many samples, and should be unpacked once for them all."""
_BLOCK_ROWS = 16
"""Rows of differing length are read so many at a time, which is five times as fast as one by one."""
_BLOCKS_KEPT = 32


@contextmanager
def explaining_hdf5_damage() -> Iterator[None]:
    with explaining_damage():
        try:
            yield
        except (KeyError, TypeError, OverflowError) as error:
            raise ValueError(str(error)) from None


class Hdf5File:
    """A pickle of it opens the file anew."""

    def __init__(self, member: Member) -> None:
        self.member = member
        self._open_files = ExitStack()
        self._checked: dict[str, Any] = {}
        self.close = weakref.finalize(self, self._open_files.close)

    def __reduce__(self) -> tuple[Any, ...]:
        return Hdf5File, (self.member,)

    @cached_property
    def root(self) -> Any:
        import h5py

        # Through a file object, HDF5 takes no lock that would keep the user from writing the file again.
        with explaining_hdf5_damage():
            file = self._open_files.enter_context(RandomAccess(self.member)())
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
        """A group or array, checked and ready to be read."""
        from neurosim.hdf5 import check_stored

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
            raise InputError(f"its '{name}' is a group, not an array. Name an array with --key.")
        return Samples(array.shape or (), array.dtype, partial(self._chunks, name))

    def _chunks(self, name: str, size: int, indices: Ints) -> Iterator[NDArray[Any]]:
        for group in groups_of(indices, size):
            yield np.concatenate([self.read(name, slice(run.start, run.stop)) for run in runs_of(group)])


class RaggedRows:
    """Gives one row at a time of an array whose rows differ in length."""

    def __init__(self, file: Hdf5File, name: str) -> None:
        self._file = file
        self._name = name
        self._block = lru_cache(_BLOCKS_KEPT)(partial(_read_block, file, name))

    def __reduce__(self) -> tuple[Any, ...]:
        return RaggedRows, (self._file, self._name)

    def __call__(self, index: int) -> NDArray[Any]:
        block, row = divmod(index, _BLOCK_ROWS)
        return np.asarray(self._block(block)[row])


def _read_block(file: Hdf5File, name: str, block: int) -> NDArray[Any]:
    return file.read(name, slice(block * _BLOCK_ROWS, (block + 1) * _BLOCK_ROWS))
