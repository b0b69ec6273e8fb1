"""The older formats of iniVation's cameras: AEDAT 2.0 and 3.1."""

import re
import struct
from collections.abc import Iterator
from typing import IO

import numpy as np

from neurosim.data.events.records import CHUNK, Counter, Events, Sensor, header, records
from neurosim.errors import InputError

_SENSORS = {
    "dvs128": (128, 128),
    "tmpdiff128": (128, 128),
    "davis128": (128, 128),
    "davis208": (208, 192),
    "davis240": (240, 180),
    "davis346": (346, 260),
    "davis640": (640, 480),
}
_LAST_LINES = (b"#!END-HEADER", b"#End Of ASCII Header")
_PACKET = struct.Struct("<hhiiiiii")
_POLARITY_PACKET = 1


def _chip(text: str, key: str) -> tuple[str, Sensor | None]:
    found = re.search(rf"^# ?{key}: *(.*)", text, re.MULTILINE)
    chip = found[1].rpartition(".")[2].lower() if found else ""
    return chip, next((size for name, size in _SENSORS.items() if name in chip), None)


def read_aedat2(file: IO[bytes]) -> Iterator[Events]:
    chip, sensor = _chip(header(file, b"#", _LAST_LINES), "AEChip")
    if chip and not sensor and "davis" not in chip:
        raise InputError(f"its chip is {chip}, but only DVS128 and DAVIS addresses are known. Export it as AEDAT 4.")
    clock, assumed = Counter(32), ""
    for chunk in records(file, ">u4", 2):
        address, stamps = chunk[:, 0].astype(np.uint32), chunk[:, 1]
        if not chip:
            chip, sensor = ("DVS128", _SENSORS["dvs128"]) if address.max() < 2**16 else ("DAVIS", None)
            assumed = f"The header names no chip, so addresses were read as those of a {chip}."
        is_davis = "davis" in chip.lower()
        # The other records are frame and IMU samples, and pulses on the synchronisation input.
        is_event = address & (0x8000_0400 if is_davis else 0x8000) == 0
        if not is_event.all():
            address, stamps = address[is_event], stamps[is_event]
        a = address.view(np.int32)
        x, y, p = (a >> 12 & 1023, a >> 22 & 511, a >> 11 & 1) if is_davis else (a >> 1 & 127, a >> 8 & 127, a & 1)
        yield Events.of(clock.unwrap(stamps), x, y, p, sensor, assumed=assumed)


def read_aedat3(file: IO[bytes]) -> Iterator[Events]:
    text = header(file, b"#", _LAST_LINES)
    if not re.search(r"^#Format: *RAW", text, re.MULTILINE):
        raise InputError("its header does not say 'Format: RAW', so it is compressed or damaged. Export it as raw.")
    sensor = _chip(text, r"Source \d+")[1]
    for overflows, data in _polarity_packets(file):
        words = np.frombuffer(data, "<u4").reshape(-1, 2)
        address, stamps = words[:, 0].copy(), words[:, 1]
        if not (is_valid := address & 1 == 1).all():
            address, stamps = address[is_valid], stamps[is_valid]
        t = stamps.astype(np.int64) + (overflows << 31)
        yield Events.of(t, address >> 17, address >> 2 & 0x7FFF, address >> 1 & 1, sensor)


def _polarity_packets(file: IO[bytes]) -> Iterator[tuple[int, bytearray]]:
    """Joined into chunks, since a packet may hold only a few events."""
    joined, joined_overflows, camera = bytearray(), 0, None
    while head := file.read(_PACKET.size):
        kind, source, size, _, overflows, capacity, number, _ = _PACKET.unpack(head)
        if not (0 <= number <= capacity and 0 <= size * capacity < 2**30) or (kind == _POLARITY_PACKET and size != 8):
            raise InputError(f"the packet at byte {file.tell() - len(head):,} is damaged. Copy the file again.")
        if len(body := file.read(size * capacity)) < size * capacity:
            raise InputError("it is cut short in its last packet. Copy it again.")
        if kind != _POLARITY_PACKET:
            continue
        if camera not in (None, source):
            raise InputError("it holds the events of several cameras. Export one of them.")
        if overflows != joined_overflows or len(joined) >= CHUNK * 8:
            yield joined_overflows, joined
            joined = bytearray()
        joined += body[: number * 8]
        joined_overflows, camera = overflows, source
    yield joined_overflows, joined
