"""Event files, written one event at a time from the formats' descriptions. An event is (t, x, y, p)."""

import io
import struct

import cramjam
import h5py
import numpy as np

EVENT = [("x", "i8"), ("y", "i8"), ("t", "i8"), ("p", "i8")]


def structured(events, dtype=EVENT):
    return np.array([(x, y, t, p) for t, x, y, p in events], dtype)


def random_events(seed, n=300, start=0, gap=3000, side=34):
    """In bursts along a row, so that EVT3 has vectors to make."""
    rng, events, t = np.random.default_rng(seed), [], start
    while len(events) < n:
        t, y, p = t + int(rng.integers(1, gap)), int(rng.integers(side)), int(rng.integers(2))
        events += [(t, int(x), y, p) for x in np.unique(rng.integers(side, size=rng.choice([1, 1, 9])))]
    return events


def nmnist(events):
    return b"".join(bytes([x, y]) + (p << 23 | t).to_bytes(3) for t, x, y, p in events)


def dvs128(events):
    body = (struct.pack(">II", y << 8 | x << 1 | p, t % 2**32) for t, x, y, p in events)
    return b"#!AER-DAT2.0\r\n# Timestamps tick is 1 us\r\n" + b"".join(body)


def davis(events):
    frame_sample = struct.pack(">II", 1 << 31, 0)
    body = (struct.pack(">II", y << 22 | x << 12 | p << 11, t % 2**32) + frame_sample for t, x, y, p in events)
    return b"#!AER-DAT2.0\r\n# AEChip: eu.seebetter.ini.chips.davis.Davis346B\r\n" + b"".join(body)


def aedat3(events):
    data = b"#!AER-DAT3.1\r\n#Format: RAW\r\n#Source 1: DVS128\r\n#!END-HEADER\r\n"
    for t, x, y, p in events:
        special = struct.pack("<hh6i", 0, 1, 8, 4, 0, 1, 1, 1) + b"\1" * 8
        invalid_then_valid = struct.pack("<4I", 0, 0, x << 17 | y << 2 | p << 1 | 1, t % 2**31)
        data += special + struct.pack("<hh6i", 1, 1, 8, 4, t >> 31, 3, 2, 1) + invalid_then_valid + b"\1" * 8
    return data


def aedat4(events, codec=3):
    """Frames in stream 0 and events in stream 1, with no index at the end."""
    attr = "<attr key='{}'>{}</attr>".format
    size = f"<node name='info'>{attr('sizeX', 346)}{attr('sizeY', 260)}</node>"
    streams = [
        f"<node name='{i}'>{attr('typeIdentifier', kind)}{size}</node>" for i, kind in enumerate(["FRME", "EVTS"])
    ]
    xml = f"<dv><node name='outInfo'>{''.join(streams)}</node></dv>".encode()
    header = struct.pack("<I4s5H2xiiII", 20, b"IOHE", 10, 12, 4, 0, 8, 12, codec, 4, len(xml)) + xml
    data = b"#!AER-DAT4.0\r\n" + struct.pack("<I", len(header)) + header
    for part in (events[:9], events[9:]):
        table = struct.pack("<I4s3H2xiII", 16, b"EVTS", 6, 8, 4, 8, 4, len(part))
        table += b"".join(struct.pack("<qhh?3x", *event) for event in part)
        packet = bytes({0: bytes, 3: cramjam.zstd.compress}[codec](struct.pack("<I", len(table)) + table))
        data += struct.pack("<ii3sii", 0, 3, b"abc", 1, len(packet)) + packet
    return data


def dat(events):
    body = (struct.pack("<II", t % 2**32, p << 28 | y << 14 | x) for t, x, y, p in events)
    return b"% Data file containing CD events.\n% Version 2\n% Height 240\n% Width 304\n\x0c\x08" + b"".join(body)


def evt2(events):
    words = [(8 << 28 | (t >> 6) % 2**28, 10 << 28, p << 28 | t % 64 << 22 | x << 11 | y) for t, x, y, p in events]
    return b"% evt 2.0\n% geometry 640x480\n% end\n" + np.array(words, "<u4").tobytes()


def evt3(events):
    rows, words = {}, []
    for t, x, y, p in events:
        rows.setdefault((t, y, p), []).append(x)
    for (t, y, p), xs in rows.items():
        high = 8 << 12 | (t >> 12) % 4096
        words += [high, 6 << 12 | t % 4096, y, high]
        if len(xs) == 1:
            words.append(2 << 12 | p << 11 | xs[0])
            continue
        words.append(3 << 12 | p << 11 | xs[0])
        mask = sum(1 << x - xs[0] for x in xs)
        while mask:
            words += [4 << 12 | mask % 4096, 4 << 12 | (mask >> 12) % 4096, 5 << 12 | (mask >> 24) % 256]
            mask >>= 32
    return b"% format EVT3;height=720;width=1280\n% end\n" + np.array(words, "<u2").tobytes()


def text(events):
    return "".join(f"{t / 1e6:.6f} {x} {y} {p}\n" for t, x, y, p in events).encode()


def hdf5(events):
    with h5py.File(buffer := io.BytesIO(), "w") as file:
        for name, column in zip(("ts", "xs", "ys", "ps"), zip(*events, strict=True), strict=True):
            file[f"events/{name}"] = column
    return buffer.getvalue()


def npy(events):
    np.save(buffer := io.BytesIO(), structured(events))
    return buffer.getvalue()


def npz(events):
    np.savez(buffer := io.BytesIO(), **dict(zip("txyp", zip(*events, strict=True), strict=True)))
    return buffer.getvalue()


WRITERS = {
    "nmnist.bin": nmnist,
    "dvs128.aedat": dvs128,
    "davis.aedat": davis,
    "packets.aedat": aedat3,
    "zstd.aedat4": aedat4,
    "plain.aedat4": lambda events: aedat4(events, codec=0),
    "cd.dat": dat,
    "evt2.raw": evt2,
    "evt3.raw": evt3,
    "events.txt": text,
    "events.h5": hdf5,
    "events.npy": npy,
    "events.npz": npz,
}
