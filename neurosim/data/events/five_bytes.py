"""Events of five bytes each: 16 bits of address, the polarity bit, and 23 bits of microseconds.

N-MNIST and N-Caltech101 (`.bin`) and SLAYER's `.bs2` split the address into x and y. In SLAYER's `.bs1` it is
one number.
"""

import re
from collections.abc import Iterator
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from neurosim.arrays import Ints
from neurosim.data.events.records import Events, records
from neurosim.errors import InputError

_NMNIST_SIDE = 34
_NCALTECH_SENSOR = (240, 180)
_NCALTECH_NAME = re.compile(r"image_\d{4}\.bin")
_OVERFLOW_ROW = 240
"""In a `.bin` file, a record in this row is no event: it adds 2 ** 13 microseconds to the clock."""


def _fields(file: IO[bytes]) -> Iterator[tuple[Ints, NDArray[Any], NDArray[Any], NDArray[Any]]]:
    """The time, the first and the second byte of the address, and the polarity."""
    for chunk in records(file, "u1", 5):
        last_four = np.ndarray(len(chunk), ">u4", chunk, offset=1, strides=(5,)).astype(np.uint32)
        t = (last_four & 0x7F_FFFF).astype(np.int64)
        yield t, chunk[:, 0], last_four >> 24, last_four >> 23 & 1


def read_bin(file: IO[bytes], name: str) -> Iterator[Events]:
    """The format has no header. N-Caltech101 is known by the file's name, and N-MNIST by its small addresses."""
    sensor: tuple[int, int] | None = _NCALTECH_SENSOR if _NCALTECH_NAME.fullmatch(name) else None
    may_be_nmnist = sensor is None
    carried = 0
    for t, x, y, p in _fields(file):
        # Only its times can tell it from any other .bin file.
        if np.count_nonzero(t[1:] < t[:-1]) > len(t) / 4 + 2:
            raise InputError("its times do not run forwards, so it is not an N-MNIST recording. Check the path.")
        t += carried
        if (is_overflow := y == _OVERFLOW_ROW).any():
            t += np.cumsum(is_overflow) << 13
            carried += int(is_overflow.sum()) << 13
            t, x, y, p = (column[~is_overflow] for column in (t, x, y, p))
        may_be_nmnist = may_be_nmnist and max(x.max(initial=0), y.max(initial=0)) < _NMNIST_SIDE
        yield Events.of(t, x, y, p, (_NMNIST_SIDE, _NMNIST_SIDE) if may_be_nmnist else sensor)


def read_bs2(file: IO[bytes]) -> Iterator[Events]:
    for t, x, y, p in _fields(file):
        yield Events.of(t, x, y, p, None)


def read_bs1(file: IO[bytes]) -> Iterator[Events]:
    """Plain spikes all have the same polarity bit, and SLAYER then gives them one channel."""
    for t, high, low, p in _fields(file):
        neuron = high.astype(np.int32) << 8 | low
        yield Events.of(t, neuron, np.zeros(len(t)), p, None, has_y=False, has_polarity=bool(p.min() != p.max()))
