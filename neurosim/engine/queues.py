"""A router's inputs: packets join them, and the oldest asks for the outputs on its XY route or tree."""

import numpy as np

from neurosim.arrays import Records
from neurosim.engine.jit import i64, inlined, u32
from neurosim.engine.lanes import either
from neurosim.engine.mesh import EAST, NORTH, Mesh, bring_forward, never


@inlined
def way_out(mesh: Mesh, queue: np.void, packet: np.void) -> int:
    target = mesh.endpoints[packet["target"]]
    dx, dy = i64(target["x"]) - i64(queue["x"]), i64(target["y"]) - i64(queue["y"])
    return i64(either(dx != 0, EAST + (dx < 0), either(dy != 0, NORTH + (dy < 0), i64(target["local"]))))


@inlined
def advance_to_front(mesh: Mesh, packets: Records, queue: np.void, index: int, eligible: int) -> None:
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
def branch(mesh: Mesh, packets: Records, queue: np.void, way: int) -> int:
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
    queue["head"] = either(is_first, index, queue["head"])
    packets[u32(either(is_first, index, queue["tail"]))]["next"] = index
    queue["tail"] = index


@inlined
def enqueue(mesh: Mesh, packets: Records, queue: np.void, index: int) -> None:
    if queue["count"]:
        link(packets, queue, index, queue["count"] == 1)
    else:
        advance_to_front(mesh, packets, queue, index, packets[index]["time"])
    queue["count"] += 1


@inlined
def shut_if(mesh: Mesh, output: np.void, is_full: bool) -> None:
    output["open"] += either(is_full, never(mesh), 0)


@inlined
def reopen(mesh: Mesh, index: int, cycle: int) -> None:
    output = mesh.ports[index]
    output["open"] = max(output["open"] - never(mesh), cycle)
    bring_forward(mesh, index, max(output["open"], output["earliest"]))
