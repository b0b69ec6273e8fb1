"""What is checked in any HDF5 file before its values are read."""

from typing import Any

import h5py

from neurosim.errors import InputError
from neurosim.files import most_unpacked

_PROPHESEE_FILTER = 0x8ECF


def check_stored(item: Any) -> None:
    """A group or data set may point into other files, and a data set may declare values that were never written."""
    if isinstance(item, h5py.Group):
        is_here = all(isinstance(item.get(key, getlink=True), h5py.HardLink) for key in item)
    else:
        is_here = not item.external and not item.is_virtual
    if not is_here:
        raise InputError(f"{item.name} refers to data stored elsewhere. Save it again, all in one file.")
    if isinstance(item, h5py.Dataset):
        _load_filters(item)
        if item.nbytes > most_unpacked(stored := item.id.get_storage_size()):
            raise InputError(f"{item.name} declares {item.nbytes:,} bytes, but holds {stored:,}. Save it again.")


def _load_filters(data: Any) -> None:
    """Blosc, Zstandard, LZ4 and others come with hdf5plugin, which is imported only for a file that needs it."""
    properties = data.id.get_create_plist()
    for i in range(properties.get_nfilters()):
        code = properties.get_filter(i)[0]
        if not h5py.h5z.filter_avail(code):
            import hdf5plugin  # noqa: F401
        if h5py.h5z.filter_avail(code):
            continue
        if code == _PROPHESEE_FILTER:
            raise InputError(f"{data.name} is compressed with Prophesee's ECF, which is not read. Give the RAW file.")
        raise InputError(f"{data.name} is compressed with the unknown HDF5 filter {code}. Save it again with gzip.")
