"""What is refused in any HDF5 file before its values are read."""

from typing import Any

import h5py

from neurosim.errors import InputError
from neurosim.files import most_unpacked


def check_stored(item: Any) -> None:
    """A group or data set may point into other files, and a data set may declare values that were never written."""
    if isinstance(item, h5py.Group):
        is_here = all(isinstance(item.get(key, getlink=True), h5py.HardLink) for key in item)
    else:
        is_here = not item.external and not item.is_virtual
    if not is_here:
        raise InputError(f"{item.name} refers to data stored elsewhere. Save it again, all in one file.")
    if isinstance(item, h5py.Dataset) and item.nbytes > most_unpacked(stored := item.id.get_storage_size()):
        raise InputError(f"{item.name} declares {item.nbytes:,} bytes, but holds {stored:,}. Save it again.")
