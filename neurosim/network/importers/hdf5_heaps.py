"""Checking the texts of an HDF5 file before the library reads them.

An item of variable length is that length and an address in a *global heap*. The library allocates whatever length it
finds, and walks a damaged heap for ever. The layouts are those of the HDF5 File Format Specification, section III.E.
"""

import struct
from pathlib import Path
from typing import Any

import h5py
import numpy as np

_ITEM = np.dtype([("length", "<u4"), ("heap", "<u8"), ("index", "<u4")])
_HEADER = struct.Struct("<H6xQ")
"""Of a heap or of an object in it. It ends with the size, and an object's begins with its index."""
_FREE_SPACE = 0
_ALIGNMENT = 8


class HeapChecker:
    """Raises a `ValueError` for a damaged file, as h5py would."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._file_size = path.stat().st_size
        self._checked = {0}  # The address of an item that was never written.

    def check(self, data: Any) -> None:
        """Only a data set that is stored in one piece can be checked, which is how texts are written."""
        start = data.id.get_offset() if h5py.check_vlen_dtype(data.dtype) else None
        if not start or data.id.get_storage_size() != data.size * _ITEM.itemsize:
            return
        items = np.fromfile(self._path, _ITEM, data.size, offset=start)
        if (longest := items["length"].max(initial=0)) > self._file_size:
            raise ValueError(f"{data.name} declares {longest:,} bytes")
        for address in set(items["heap"].tolist()) - self._checked:
            if not self._is_sound(address + data.file.userblock_size):
                raise ValueError(f"the text of {data.name} cannot be found")
            self._checked.add(address)

    def _is_sound(self, start: int) -> bool:
        """Return whether a heap's objects follow one another up to its end."""
        if start + _HEADER.size > self._file_size:
            return False
        with self._path.open("rb") as file:
            file.seek(start)
            _, heap_size = _HEADER.unpack(file.read(_HEADER.size))
            if start + heap_size > self._file_size:
                return False
            position = _HEADER.size
            while position + _HEADER.size <= heap_size:
                file.seek(start + position)
                index, size = _HEADER.unpack(file.read(_HEADER.size))
                if index == _FREE_SPACE:  # It comes last, and its size includes its header.
                    return bool(position + size == heap_size)
                position += _HEADER.size + size + -size % _ALIGNMENT
        return bool(position <= heap_size)
