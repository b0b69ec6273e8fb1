"""Events packed into words: Prophesee's DAT, EVT 2.0 and EVT 3.0, and the five-byte formats of N-MNIST and SLAYER."""

import re
from collections.abc import Iterator
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from neurosim.common.arrays import Ints
from neurosim.data.events import Events, Register, Sensor, WrappingCounter, header, records
from neurosim.errors import InputError

_PLUGINS = {"gen3": (640, 480), "gen4": (1280, 720), "imx636": (1280, 720), "genx320": (320, 320)}
_ADDRESS_Y, _ADDRESS_X, _VECTOR_BASE, _VECTOR_12, _VECTOR_8, _TIME_LOW, _TIME_HIGH = 0, 2, 3, 4, 5, 6, 8


def read_prophesee(file: IO[bytes]) -> Iterator[Events]:
    text = header(file, b"% ", (b"% end",)).lower()
    version = re.search(r"^% (?:evt |format evt)(\d)\.?(\d?)", text, re.MULTILINE)
    if "data file containing" in text or (not version and "% version" in text):
        return _read_dat(file, text)
    if not version or version[1] not in "23" or version[2] not in ("", "0"):
        found = f"EVT {version[1]}.{version[2] or 0}" if version else "no format"
        raise InputError(f"its header names {found}, but only DAT, EVT 2.0 and EVT 3.0 are read. Convert it to DAT.")
    return (_read_evt2 if version[1] == "2" else _read_evt3)(file, _sensor(text))


def _sensor(text: str) -> Sensor | None:
    width, height = (re.search(rf"\b{key}[ =](\d+)", text) for key in ("width", "height"))
    if width and height:
        return int(width[1]), int(height[1])
    if geometry := re.search(r"geometry (\d+)x(\d+)", text):
        return int(geometry[1]), int(geometry[2])
    return next((size for name, size in _PLUGINS.items() if re.search(f"plugin_name .*{name}", text)), None)


def _read_dat(file: IO[bytes], text: str) -> Iterator[Events]:
    if "% version 2" not in text or file.read(2) not in (b"\x00\x08", b"\x0c\x08"):
        raise InputError("it is not a version 2 DAT file of change events. Give the recording's _td or _cd file.")
    clock, sensor = WrappingCounter(32), _sensor(text)
    for chunk in records(file, "<u4", 2):
        address = chunk[:, 1].astype(np.int32)
        yield Events.of(clock.unwrap(chunk[:, 0]), address & 0x3FFF, address >> 14 & 0x3FFF, address >> 28 != 0, sensor)


def _read_evt2(file: IO[bytes], sensor: Sensor | None) -> Iterator[Events]:
    clock, high = WrappingCounter(28), Register()
    for words in records(file, "<u4"):
        kind = words >> 28
        is_time, where = kind == _TIME_HIGH, np.flatnonzero(kind <= 1)
        base = high.read(is_time, clock.unwrap(words[is_time] & 0x0FFF_FFFF) << 6, where)
        undated = int(np.count_nonzero(base < 0))
        event = words.take(where[undated:]).view(np.int32)
        t = base[undated:] + (event >> 22 & 63)
        yield Events.of(t, event >> 11 & 2047, event & 2047, event >> 28, sensor, undated)


class _Evt3Clock:
    def __init__(self) -> None:
        self._counter, self._high, self._low, self._time = WrappingCounter(12), Register(), Register(), Register()

    def read(self, kind: NDArray[Any], payload: NDArray[Any], where: Ints) -> Ints:
        is_time = (kind == _TIME_LOW) | (kind == _TIME_HIGH)
        stamps = np.flatnonzero(is_time)
        is_high, value, before = kind.take(stamps) == _TIME_HIGH, payload.take(stamps), self._high.value
        high = self._high.read(is_high, self._counter.unwrap(value[is_high]), slice(None))
        # The high word is sent again and again; only a new one starts the low word afresh.
        sets_low = ~is_high | (np.diff(high, prepend=before) != 0)
        low = self._low.read(sets_low, np.where(is_high, 0, value)[sets_low], slice(None))
        return self._time.read(is_time, np.where(high < 0, -1, (high << 12) + low), where)


class _Evt3Vectors:
    """A vector word is a mask of 8 or 12 pixels, which follow those of the word before."""

    def __init__(self) -> None:
        self._polarity, self._origin, self._advanced = Register(), Register(), 0

    def read(self, kind: NDArray[Any], payload: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any]]:
        """Each vector word's first x, polarity and mask."""
        words = np.flatnonzero((kind >= _VECTOR_BASE) & (kind <= _VECTOR_8))
        kind, payload = kind.take(words), payload.take(words)
        is_base, vectors = kind == _VECTOR_BASE, np.flatnonzero(kind != _VECTOR_BASE)
        span = np.array([0, 12, 8]).take(kind - _VECTOR_BASE)
        advanced = np.cumsum(span) - span + self._advanced
        self._advanced += int(span.sum())
        origin = self._origin.read(is_base, (payload[is_base] & 2047) - advanced[is_base], vectors)
        polarity = self._polarity.read(is_base, payload[is_base] >> 11, vectors)
        mask = payload.take(vectors) & (1 << span.take(vectors)) - 1
        # A vector before the first base word has no known column, so it is put outside any sensor.
        x = np.where(polarity < 0, -16, origin + advanced.take(vectors))
        return x, polarity & 1, mask.astype("<u2")


def _read_evt3(file: IO[bytes], sensor: Sensor | None) -> Iterator[Events]:
    clock, row, vectors = _Evt3Clock(), Register(), _Evt3Vectors()
    for words in records(file, "<u2"):
        kind, payload = (words >> 12).astype(np.uint8), words & 4095
        is_row = kind == _ADDRESS_Y
        where = np.flatnonzero((kind == _ADDRESS_X) | (kind == _VECTOR_12) | (kind == _VECTOR_8))
        t, y = clock.read(kind, payload, where), row.read(is_row, payload.compress(is_row) & 2047, where, np.int32)
        address = payload.take(where)
        x, p = (address & 2047).astype(np.int32), (address >> 11).astype(np.uint8)
        is_vector = kind.take(where) != _ADDRESS_X
        wide = np.flatnonzero(is_vector)
        x[wide], p[wide], masks = vectors.read(kind, payload)
        if len(wide):
            n_events = np.ones(len(where), np.intp)
            n_events[wide] = np.bitwise_count(masks)
            word = np.repeat(np.arange(len(where)), n_events)
            t, x, y, p = t.take(word), x.take(word), y.take(word), p.take(word)
            bits = np.flatnonzero(np.unpackbits(masks.view(np.uint8), bitorder="little").view(bool)) & 15
            x[np.flatnonzero(is_vector.take(word))] += bits
        undated = int(np.count_nonzero(t < 0))
        yield Events.of(t[undated:], x[undated:], y[undated:], p[undated:], sensor, undated)


# Events of five bytes each: 16 bits of address, the polarity bit, and 23 bits of microseconds.
#
# N-MNIST and N-Caltech101 (`.bin`) and SLAYER's `.bs2` split the address into x and y. In SLAYER's `.bs1` it is one
# number.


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
