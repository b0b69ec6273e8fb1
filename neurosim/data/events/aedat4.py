"""AEDAT 4: a header and compressed packets, each a FlatBuffer. Frames and IMU samples are skipped unread."""

import struct
from collections.abc import Iterator
from typing import IO, Any
from xml.etree import ElementTree

import cramjam
import numpy as np
from numpy.typing import NDArray

from neurosim.data.events.records import CHUNK, Events, Sensor
from neurosim.errors import InputError

_EVENT = np.dtype({"names": ["t", "x", "y", "p"], "formats": ["<i8", "<i2", "<i2", "u1"], "itemsize": 16})
# By the header's number; each codec has a second number for its slower, tighter setting.
_CODECS: tuple[Any, ...] = (None, cramjam.lz4, cramjam.lz4, cramjam.zstd, cramjam.zstd)
MAX_PACKET_BYTES = 2**27
_UNKNOWN = -1


class _Table:
    """The root table of a FlatBuffer."""

    def __init__(self, buffer: memoryview, identifier: bytes) -> None:
        if buffer[4:8] != identifier:
            raise ValueError(f"no {identifier.decode()} table")
        self._buffer = buffer
        self._start = self._read("<I", 0)
        self._offsets = self._start - self._read("<i", self._start)

    def _read(self, form: str, position: int) -> int:
        return int(struct.unpack_from(form, self._buffer, position)[0])

    def _position(self, field: int) -> int | None:
        entry = 4 + 2 * field
        offset = self._read("<H", self._offsets + entry) if entry < self._read("<H", self._offsets) else 0
        return self._start + offset if offset else None

    def number(self, field: int, form: str, default: int) -> int:
        position = self._position(field)
        return default if position is None else self._read(form, position)

    def vector(self, field: int, item_size: int) -> memoryview:
        if (position := self._position(field)) is None:
            return self._buffer[:0]
        start = position + self._read("<I", position) + 4
        if (end := start + self._read("<I", start - 4) * item_size) > len(self._buffer):
            raise ValueError("a list runs past its packet")
        return self._buffer[start:end]


def read_aedat4(file: IO[bytes]) -> Iterator[Events]:
    file.readline(16)
    header = _Table(memoryview(_exactly(file, int.from_bytes(file.read(4), "little"))), b"IOHE")
    if not 0 <= (codec := header.number(0, "<i", 0)) < len(_CODECS):
        raise ValueError(f"unknown compression {codec}")
    stream, sensor = _camera(str(header.vector(2, 1), "utf-8"))
    joined, room = bytearray(), np.empty(MAX_PACKET_BYTES, np.uint8)
    for packet in _packets(file, stream, header.number(1, "<q", _UNKNOWN)):
        joined += _Table(_unpacked(packet, _CODECS[codec], room)[4:], b"EVTS").vector(0, _EVENT.itemsize)
        if len(joined) >= CHUNK * _EVENT.itemsize:
            yield _events(joined, sensor)
            joined = bytearray()
    yield _events(joined, sensor)


def _unpacked(packet: bytes, codec: Any, room: NDArray[np.uint8]) -> memoryview:
    """Into `room`, as a codec left to grow its own buffer ends the process when memory runs out."""
    try:
        return room.data[: codec.decompress_into(packet, room)] if codec else memoryview(packet)
    except cramjam.DecompressionError as error:
        raise InputError(
            f"a packet is damaged, or unpacks past the limit of {MAX_PACKET_BYTES:,} bytes ({error}). Copy it again."
        ) from None


def _events(data: bytearray, sensor: Sensor | None) -> Events:
    events = np.frombuffer(data, _EVENT)
    return Events.of(events["t"].copy(), events["x"], events["y"], events["p"] != 0, sensor)


def _exactly(file: IO[bytes], n_bytes: int) -> bytes:
    if not 0 <= n_bytes < 2**30 or len(data := file.read(n_bytes)) < n_bytes:
        raise EOFError(f"a block of {n_bytes:,} bytes is not all there")
    return data


def _camera(description: str) -> tuple[int, Sensor | None]:
    streams = ElementTree.fromstring(description).findall("node[@name='outInfo']/node")
    cameras = [stream for stream in streams if stream.findtext("attr[@key='typeIdentifier']") == "EVTS"]
    if len(cameras) != 1:
        raise InputError(f"it holds {len(cameras)} streams of events. Export one camera's.")
    width, height = (cameras[0].findtext(f"node[@name='info']/attr[@key='size{axis}']") for axis in "XY")
    return int(cameras[0].get("name", "")), (int(width), int(height)) if width and height else None


def _packets(file: IO[bytes], stream: int, end: int) -> Iterator[bytes]:
    """An index follows the packets, at `end`, unless the recording was broken off."""
    position = file.tell()
    while position != end and ((head := file.read(8)) or end != _UNKNOWN):
        own, size = struct.unpack("<ii", head)
        packet = _exactly(file, size)
        position += 8 + size
        if own == stream:
            yield packet
