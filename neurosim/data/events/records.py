"""Events, and what the decoders of binary formats share."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from neurosim.arrays import Ints
from neurosim.errors import InputError

CHUNK = 2**16
"""Records decoded at a time: few enough for the temporaries to stay in the cache."""

Sensor = tuple[int, int]
_TEXT_LINE = re.compile(rb"[^\x00-\x08\x0e-\x1f]*\n")


@dataclass(frozen=True, eq=False)
class Events:
    """Events in the order of their file."""

    t: Ints
    """Microseconds on the recording's own clock."""
    x: NDArray[np.int32]
    y: NDArray[np.int32]
    p: NDArray[np.uint8]
    """0 or 1, as stored. `is_on` tells what they mean."""
    sensor: Sensor | None = None
    """Width and height, where the format tells them."""
    undated: int = 0
    """Events left out because they come before the file's first time stamp."""
    assumed: str = ""
    """What the file left open, and how it was read."""
    on_value: int = 1
    """The `p` of an ON event. It is 0 in the AEDAT 2.0 files of a DVS128."""
    has_y: bool = True
    """False for the channels of a cochlea, or other neurons in a row. Then `y` is 0."""
    has_polarity: bool = True

    @classmethod
    def of(cls, t: Any, x: Any, y: Any, p: Any, sensor: Sensor | None, undated: int = 0, **others: Any) -> "Events":
        columns = np.asarray(t, np.int64), np.asarray(x, np.int32), np.asarray(y, np.int32), np.asarray(p, np.uint8)
        return cls(*columns, sensor, undated, **others)

    @property
    def is_on(self) -> NDArray[np.bool_]:
        return np.equal(self.p, self.on_value)

    def __len__(self) -> int:
        return len(self.t)


def header(file: IO[bytes], mark: bytes, last: tuple[bytes, ...]) -> str:
    """The lines that start with `mark`. The first record may start with it too, but is not text."""
    lines = []
    while (line := file.readline(2**16)).startswith(mark) and _TEXT_LINE.fullmatch(line):
        lines.append(line.strip())
        if lines[-1] in last:
            break
    else:
        file.seek(file.tell() - len(line))
    return b"\n".join(lines).decode("latin-1")


def records(file: IO[bytes], dtype: str, per_record: int = 1) -> Iterator[NDArray[Any]]:
    size = np.dtype(dtype).itemsize * per_record
    while data := file.read(CHUNK * size):
        if len(data) % size:
            raise InputError(f"it is cut short: its last record has {len(data) % size} of {size} bytes. Copy it again.")
        words = np.frombuffer(data, dtype)
        yield words if per_record == 1 else words.reshape(-1, per_record)


class Counter:
    """A time stamp of so many bits, carried on past each overflow."""

    def __init__(self, bits: int) -> None:
        self._period, self._last, self._overflows = 1 << bits, 0, 0

    def unwrap(self, stamps: NDArray[Any]) -> Ints:
        times = stamps.astype(np.int64)
        if not len(times):
            return times
        previous, self._last = self._last, int(times[-1])
        if max(previous, times.max()) - times.min() <= self._period // 2:
            times += self._overflows * self._period
            return times
        overflows = self._overflows + np.cumsum(np.diff(times, prepend=previous) < -self._period // 2)
        self._overflows = int(overflows[-1])
        return times + overflows * self._period


class Register:
    """A value that some words of a stream set, and that holds for the words after them. It is -1 until set."""

    def __init__(self) -> None:
        self.value = -1

    def read(self, sets: NDArray[np.bool_], values: NDArray[Any], where: Any, dtype: type = np.int64) -> NDArray[Any]:
        """Its value at the words `where`, given one of `values` for each word that `sets` it."""
        held: NDArray[Any] = np.empty(len(values) + 1, dtype)
        held[0], held[1:] = self.value, values
        self.value = int(held[-1])
        latest: NDArray[np.int32] = np.cumsum(sets, dtype=np.int32)[where]
        return held.take(latest)
