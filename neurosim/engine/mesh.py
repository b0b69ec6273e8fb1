"""The state of the routers and their endpoints, and the agenda of their next events."""

from typing import NamedTuple

import numpy as np

from neurosim.arrays import Ints, Records
from neurosim.engine.jit import inlined, u64
from neurosim.engine.tables import padded, record
from neurosim.hardware.schema import Hardware

EAST, WEST, NORTH, SOUTH, FIRST_LOCAL = range(5)
"""A router's ports. An input is named by the way in which its packets travel."""

PACKET = record("next target end", "time work left")
"""One delivery. A multicast packet is the run of deliveries up to `end`, sorted by place, and travels as its first.

`time` starts as the cycle in which the sender would be done with it, were there no stalls.
"""

ENDPOINT = padded(
    record(
        "x y local port first end unsent sent head tail count stalls", "busy stalled received received_until made free"
    )
)
"""Deliveries `first` to `end` are its own, and its walk keeps it `busy`; `head` to `tail` is its inbox.

`received` is the work that reached it. `made` and `free` serve a unit that both sends and receives.
"""

PORT = padded(
    record(
        "x y router number endpoint upstream downstream head tail count first end branches turn load",
        "latency interval eligible released open earliest requests",
    )
)
"""An input, and the output of the same number.

The input holds `count` packets. The oldest is the deliveries `first` to `end`, which from the cycle `eligible`
await so many `branches`; the others are linked from `head` to `tail`. The output can grant from the cycle `open`.
`requests` has a bit for each input that wants it, and the first of those is eligible in the cycle `earliest`.
"""


class Mesh(NamedTuple):
    ports: Records
    endpoints: Records
    agenda: Ints
    """A tournament tree over the outputs and then the endpoints. A key is a cycle, above an index."""
    index_bits: int
    capacity: int
    inject: int
    shared_unit: bool


def build_mesh(places: Ints, hardware: Hardware) -> Mesh:
    """The routers of the smallest rectangle around `places`, which no XY route leaves.

    `places` has an [x, y, number within the tile] row for each endpoint.
    """
    time, origin = hardware.event_cycles(), places[:, :2].min(axis=0)
    x, y, local = (places - (*origin, -FIRST_LOCAL)).T
    shape = (x.max() + 1, y.max() + 1, local.max() + 1)
    index = np.arange(np.prod(shape)).reshape(shape)
    ports = np.zeros(shape, PORT)
    ports["x"], ports["y"], ports["number"] = np.indices(shape)
    ports["router"], ports["latency"], ports["interval"] = index[:, :, :1], time["eject"], 1
    for way, axis, step in ((EAST, 0, 1), (WEST, 0, -1), (NORTH, 1, 1), (SOUTH, 1, -1)):
        own, name, side = ports[:, :, way], "xy"[axis], (hardware.mesh.width, hardware.mesh.height)[axis]
        # Rolling wraps at the edges, where no packet goes.
        own["downstream"], own["upstream"] = (np.roll(index[:, :, way], shift, axis) for shift in (-step, step))
        leaves_chip = (own[name] + origin[axis] + (step > 0)) % side == 0
        own["latency"] = np.where(leaves_chip, time.get("chip_hop", 1), time[f"hop_{name}"])
        own["interval"] = np.where(leaves_chip, time.get("chip_link", 1), time[f"link_{name}"])
    endpoints = np.zeros(len(places), ENDPOINT)
    endpoints["x"], endpoints["y"], endpoints["local"], endpoints["port"] = x, y, local, index[x, y, local]
    shared = hardware.core.shared_unit
    index_bits = (index.size + len(places) * shared - 1).bit_length()
    agenda = np.zeros(2 << index_bits, np.int64)
    return Mesh(ports.ravel(), endpoints, agenda, index_bits, hardware.noc.buffer_packets, time["inject"], shared)


@inlined
def never(mesh: Mesh) -> int:
    return (1 << (62 - mesh.index_bits)) - 1


@inlined
def bring_forward(mesh: Mesh, index: int, cycle: int) -> None:
    agenda, key = mesh.agenda, min(cycle, never(mesh)) << mesh.index_bits | index
    node = u64((1 << mesh.index_bits) + index)
    # Stopping at the first earlier key would be a branch that no processor can foresee.
    for _ in range(mesh.index_bits + 1):
        agenda[node] = min(agenda[node], key)
        node >>= u64(1)


@inlined
def reschedule(mesh: Mesh, index: int, cycle: int) -> None:
    agenda, key = mesh.agenda, min(cycle, never(mesh)) << mesh.index_bits | index
    node = u64((1 << mesh.index_bits) + index)
    agenda[node] = key
    for _ in range(mesh.index_bits):
        key = min(key, agenda[node ^ u64(1)])
        node >>= u64(1)
        agenda[node] = key
