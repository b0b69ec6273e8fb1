"""Reading an event file in whichever format it has."""

from collections.abc import Iterator
from dataclasses import replace
from typing import IO

import numpy as np

from neurosim.data import options
from neurosim.data.events.aedat import read_aedat2, read_aedat3
from neurosim.data.events.aedat4 import read_aedat4
from neurosim.data.events.columns import read_hdf5, read_numpy
from neurosim.data.events.prophesee import read_prophesee
from neurosim.data.events.records import Events, records
from neurosim.data.events.text import read_text
from neurosim.data.members import Member
from neurosim.errors import InputError, at
from neurosim.files import PathLike, existing_file

TEXT_SUFFIXES = (".txt", ".csv", ".tsv")
BINARY_SUFFIXES = (".aedat", ".aedat2", ".aedat3", ".aedat4", ".bin", ".dat", ".raw", ".h5", ".hdf5")
NUMPY_SUFFIXES = (".npy", ".npz")
_NMNIST_SENSOR = (34, 34)
_NMNIST_OVERFLOW_ROW = 240


def read_events(path: PathLike, *, time_unit: str | None = None) -> Events:
    """All the events of a file, as arrays `t` (in microseconds), `x`, `y` and `p`, and its `sensor` if it tells."""
    member, unit = Member.on_disk(existing_file(path)), options.time_unit(time_unit)
    with at(path):
        chunks = list(stream_events(member, unit))
    t, x, y, p = (np.concatenate([getattr(chunk, role) for chunk in chunks]) for role in "txyp")
    return replace(chunks[-1], t=t, x=x, y=y, p=p, undated=sum(chunk.undated for chunk in chunks))


def stream_events(member: Member, time_unit: str | None) -> Iterator[Events]:
    is_empty = True
    with member.open() as file:
        for chunk in _decoder(member, file, time_unit):
            is_empty = is_empty and not len(chunk)
            yield chunk
    if is_empty:
        raise InputError("it holds no events. Check that it is the right file, and whole.")


def _decoder(member: Member, file: IO[bytes], unit: str | None) -> Iterator[Events]:
    start = file.read(16)
    file.seek(0)
    if not start:
        raise InputError("it is empty. Fetch or save it again.")
    if start.startswith(b"#!AER-DAT2"):
        return read_aedat2(file)
    if start.startswith(b"#!AER-DAT3.1"):
        return read_aedat3(file)
    if start.startswith(b"#!AER-DAT4"):
        return read_aedat4(file)
    if start.startswith(b"\x89HDF") or member.suffix in (".h5", ".hdf5"):
        return read_hdf5(file, unit)
    if start.startswith((b"\x93NUMPY", b"PK\x03\x04")):
        return read_numpy(file, unit)
    if member.suffix in TEXT_SUFFIXES:
        return read_text(file, unit)
    if member.suffix == ".bin":
        return _read_nmnist(file)
    if start.startswith(b"% "):
        return read_prophesee(file)
    raise InputError(
        f"it starts with {start!r}, which is not AEDAT 2.0, 3.1 or 4, Prophesee DAT or RAW, HDF5 or NumPy. "
        "N-MNIST files must end in .bin, and text in .txt, .csv or .tsv."
    )


def _read_nmnist(file: IO[bytes]) -> Iterator[Events]:
    """Five bytes: x, y, and then the polarity bit and 23 bits of time."""
    carried = 0
    for chunk in records(file, "u1", 5):
        word = np.ndarray(len(chunk), ">u4", chunk, 1, (5,)).astype(np.uint32)
        t, x, y, p = (word & 0x7F_FFFF).astype(np.int64), chunk[:, 0], word >> 24, word >> 23 & 1
        # The format has no header, so only its times can tell it from any other .bin file.
        if np.count_nonzero(t[1:] < t[:-1]) > len(t) / 4 + 2:
            raise InputError("its times do not run forwards, so it is not an N-MNIST recording. Check the path.")
        t += carried
        if (is_overflow := y == _NMNIST_OVERFLOW_ROW).any():
            t += np.cumsum(is_overflow) << 13
            carried += int(is_overflow.sum()) << 13
            t, x, y, p = (column[~is_overflow] for column in (t, x, y, p))
        yield Events.of(t, x, y, p, _NMNIST_SENSOR)
