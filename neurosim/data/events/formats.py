"""Reading an event file in whichever format it has."""

from collections.abc import Iterator
from dataclasses import replace
from typing import IO

import numpy as np

from neurosim.data import options
from neurosim.data.events.aedat import read_aedat2, read_aedat3
from neurosim.data.events.aedat4 import read_aedat4
from neurosim.data.events.columns import read_numpy
from neurosim.data.events.five_bytes import read_bin, read_bs1, read_bs2
from neurosim.data.events.hdf5_events import read_hdf5
from neurosim.data.events.prophesee import read_prophesee
from neurosim.data.events.records import Events
from neurosim.data.events.text import read_text
from neurosim.data.hdf5_files import HDF5_MAGIC, HDF5_SUFFIXES
from neurosim.data.members import Member, start_of
from neurosim.data.options import EventOptions
from neurosim.errors import InputError, at
from neurosim.files import PathLike, existing_file

TEXT_SUFFIXES = (".txt", ".csv", ".tsv")
BINARY_SUFFIXES = (".aedat", ".aedat2", ".aedat3", ".aedat4", ".bin", ".bs1", ".bs2", ".dat", ".raw", *HDF5_SUFFIXES)
NUMPY_SUFFIXES = (".npy", ".npz")


def read_events(
    path: PathLike,
    *,
    time_unit: str | None = None,
    columns: str | None = None,
    sensor: options.Numbers | None = None,
    key: str | None = None,
) -> Events:
    """All the events of a file, as arrays `t` (in microseconds), `x`, `y` and `p`, and its `sensor` if it tells.

    The options are those of `load_data`, and settle what the file leaves open.
    """
    member = Member.on_disk(existing_file(path))
    given = EventOptions.of({"time_unit": time_unit, "columns": columns, "sensor": sensor})
    with at(path):
        chunks = list(stream_events(member, key, given))
    t, x, y, p = (np.concatenate([getattr(chunk, role) for chunk in chunks]) for role in "txyp")
    return replace(chunks[-1], t=t, x=x, y=y, p=p, undated=sum(chunk.undated for chunk in chunks))


def stream_events(member: Member, key: str | None, given: EventOptions) -> Iterator[Events]:
    """`key` names the events within an HDF5 or `.npz` file that holds several sets."""
    is_empty = True
    with member.open() as file:
        for chunk in _decoder(member, file, key, given):
            is_empty = is_empty and not len(chunk)
            yield chunk
    if is_empty:
        raise InputError("it holds no events. Check that it is the right file, and whole.")


def _decoder(member: Member, file: IO[bytes], key: str | None, given: EventOptions) -> Iterator[Events]:
    start = start_of(file)
    if start.startswith(HDF5_MAGIC) or member.suffix in HDF5_SUFFIXES:
        return read_hdf5(member, key, given)
    if start.startswith((b"\x93NUMPY", b"PK\x03\x04")):
        return read_numpy(file, key, given)
    if key:
        raise InputError("it holds one set of events, and --key is for HDF5 and .npz files. Leave it out.")
    if member.suffix in TEXT_SUFFIXES and not start.startswith(b"#!AER-DAT"):
        return read_text(file, given)
    if given.columns:
        raise InputError("its format says which field is which, so --columns is no use. Leave it out.")
    if start.startswith(b"#!AER-DAT2"):
        return read_aedat2(file, given.sensor)
    if start.startswith(b"#!AER-DAT3.1"):
        return read_aedat3(file)
    if start.startswith(b"#!AER-DAT4"):
        return read_aedat4(file)
    if member.suffix == ".bin":
        return read_bin(file, member.name)
    if member.suffix == ".bs1":
        return read_bs1(file)
    if member.suffix == ".bs2":
        return read_bs2(file)
    if start.startswith(b"% "):
        return read_prophesee(file)
    raise InputError(
        f"it starts with {start[:16]!r}, which is not AEDAT 2.0, 3.1 or 4, Prophesee DAT or RAW, HDF5 or NumPy. "
        "N-MNIST files must end in .bin, SLAYER's in .bs1 or .bs2, and text in .txt, .csv or .tsv."
    )
