"""The state of the routers and their endpoints, the agenda of their next events, and the queues at their inputs."""

from typing import NamedTuple

import numpy as np

from neurosim.common.arrays import Ints, Records
from neurosim.engine.jit import i64, inlined, u32, u64
from neurosim.engine.jit.arrays import padded, record_dtype
from neurosim.engine.jit.vectors import select
from neurosim.hardware.chip import Chip

EAST, WEST, NORTH, SOUTH, FIRST_LOCAL = range(5)
"""A router's ports. An input is named by the way in which its packets travel."""

PACKET = record_dtype("next target end", "time work left")
"""One delivery. A multicast packet is the run of deliveries up to `end`, sorted by place, and travels as its first.

`time` starts as the cycle in which the sender would be done with it, were there no stalls.
"""

ENDPOINT = padded(
    record_dtype(
        "x y local port first end unsent sent head tail count stalls", "busy stalled received received_until made free"
    )
)
"""Deliveries `first` to `end` are its own, and its walk keeps it `busy`; `head` to `tail` is its inbox.

`received` is the work that reached it. `made` and `free` serve a unit that both sends and receives.
"""

PORT = padded(
    record_dtype(
        "x y router number endpoint upstream downstream head tail count first end branches turn load",
        "latency interval eligible released open earliest requests",
    )
)
"""An input, and the output of the same number.

The input holds `count` packets. The oldest is the deliveries `first` to `end`, which from the cycle `eligible`
await so many `branches`; the others are linked from `head` to `tail`. The output can grant from the cycle `open`.
`requests` has a bit for each input that wants it, and the first of those is eligible in the cycle `earliest`.
"""


class RouterMesh(NamedTuple):
    ports: Records
    endpoints: Records
    agenda: Ints
    """A tournament tree over the outputs and then the endpoints. A key is a cycle, above an index."""
    index_bits: int
    capacity: int
    inject: int
    shared_unit: bool


def build_mesh(places: Ints, chip: Chip) -> RouterMesh:
    """The routers of the smallest rectangle around `places`, which no XY route leaves.

    `places` has an [x, y, number within the tile] row for each endpoint.
    """
    time, origin = chip.event_cycles(), places[:, :2].min(axis=0)
    x, y, local = (places - (*origin, -FIRST_LOCAL)).T
    shape = (x.max() + 1, y.max() + 1, local.max() + 1)
    index = np.arange(np.prod(shape)).reshape(shape)
    ports = np.zeros(shape, PORT)
    ports["x"], ports["y"], ports["number"] = np.indices(shape)
    ports["router"], ports["latency"], ports["interval"] = index[:, :, :1], time["eject"], 1
    for way, axis, step in ((EAST, 0, 1), (WEST, 0, -1), (NORTH, 1, 1), (SOUTH, 1, -1)):
        own, name, side = ports[:, :, way], "xy"[axis], (chip.mesh.width, chip.mesh.height)[axis]
        # Rolling wraps at the edges, where no packet goes.
        own["downstream"], own["upstream"] = (np.roll(index[:, :, way], shift, axis) for shift in (-step, step))
        leaves_chip = (own[name] + origin[axis] + (step > 0)) % side == 0
        own["latency"] = np.where(leaves_chip, time.get("chip_hop", 1), time[f"hop_{name}"])
        own["interval"] = np.where(leaves_chip, time.get("chip_link", 1), time[f"link_{name}"])
    endpoints = np.zeros(len(places), ENDPOINT)
    endpoints["x"], endpoints["y"], endpoints["local"], endpoints["port"] = x, y, local, index[x, y, local]
    shared = chip.core.shared_unit
    index_bits = (index.size + len(places) * shared - 1).bit_length()
    agenda = np.zeros(2 << index_bits, np.int64)
    return RouterMesh(ports.ravel(), endpoints, agenda, index_bits, chip.noc.buffer_packets, time["inject"], shared)


@inlined
def never(mesh: RouterMesh) -> int:
    return (1 << (62 - mesh.index_bits)) - 1


@inlined
def bring_forward(mesh: RouterMesh, index: int, cycle: int) -> None:
    agenda, key = mesh.agenda, min(cycle, never(mesh)) << mesh.index_bits | index
    node = u64((1 << mesh.index_bits) + index)
    # Stopping at the first earlier key would be a branch that no processor can foresee.
    for _ in range(mesh.index_bits + 1):
        agenda[node] = min(agenda[node], key)
        node >>= u64(1)


@inlined
def reschedule(mesh: RouterMesh, index: int, cycle: int) -> None:
    agenda, key = mesh.agenda, min(cycle, never(mesh)) << mesh.index_bits | index
    node = u64((1 << mesh.index_bits) + index)
    agenda[node] = key
    for _ in range(mesh.index_bits):
        key = min(key, agenda[node ^ u64(1)])
        node >>= u64(1)
        agenda[node] = key


@inlined
def way_out(mesh: RouterMesh, queue: np.void, packet: np.void) -> int:
    target = mesh.endpoints[packet["target"]]
    dx, dy = i64(target["x"]) - i64(queue["x"]), i64(target["y"]) - i64(queue["y"])
    return i64(select(dx != 0, EAST + (dx < 0), select(dy != 0, NORTH + (dy < 0), i64(target["local"]))))


@inlined
def advance_to_front(mesh: RouterMesh, packets: Records, queue: np.void, index: int, eligible: int) -> None:
    queue["first"], queue["end"], queue["eligible"] = index, packets[index]["end"], eligible
    branches, delivery, previous = 0, u32(index), -1
    while True:
        way = way_out(mesh, queue, packets[delivery])
        if way != previous:
            place = u32(queue["router"] + way)
            output = mesh.ports[place]
            output["requests"] |= 1 << i64(queue["number"])
            output["earliest"] = min(output["earliest"], eligible)
            bring_forward(mesh, place, max(output["open"], eligible))
            branches, previous = branches + 1, way
        delivery = u32(delivery + 1)
        if delivery == queue["end"]:
            break
    queue["branches"] = branches


@inlined
def branch(mesh: RouterMesh, packets: Records, queue: np.void, way: int) -> int:
    """The part of the oldest packet that leaves by one output."""
    first = queue["first"]
    if queue["end"] - first > 1:
        while way_out(mesh, queue, packets[first]) != way:
            first = u32(first + 1)
        end = u32(first + 1)
        while end < queue["end"] and way_out(mesh, queue, packets[end]) == way:
            end = u32(end + 1)
        packets[first]["end"] = end
    return u32(first)


@inlined
def link(packets: Records, queue: np.void, index: int, is_first: bool) -> None:
    queue["head"] = select(is_first, index, queue["head"])
    packets[u32(select(is_first, index, queue["tail"]))]["next"] = index
    queue["tail"] = index


@inlined
def enqueue(mesh: RouterMesh, packets: Records, queue: np.void, index: int) -> None:
    if queue["count"]:
        link(packets, queue, index, queue["count"] == 1)
    else:
        advance_to_front(mesh, packets, queue, index, packets[index]["time"])
    queue["count"] += 1


@inlined
def shut_if(mesh: RouterMesh, output: np.void, is_full: bool) -> None:
    output["open"] += select(is_full, never(mesh), 0)


@inlined
def reopen(mesh: RouterMesh, index: int, cycle: int) -> None:
    output = mesh.ports[index]
    output["open"] = max(output["open"] - never(mesh), cycle)
    bring_forward(mesh, index, max(output["open"], output["earliest"]))
