"""The analytic length of a step: that of its busiest unit or link, as if nothing ever waited."""

import numpy as np

from neurosim.common.arrays import Records
from neurosim.engine.jit import i64, inlined, kernel, u32
from neurosim.engine.noc.mesh import EAST, NORTH, SOUTH, WEST, RouterMesh


@kernel
def busiest(mesh: RouterMesh, packets: Records) -> int:
    ports, endpoints = mesh.ports, mesh.endpoints
    for index in range(len(ports)):
        ports[index]["load"] = 0
    for index in range(len(endpoints)):
        endpoints[index]["received"] = 0
    last = ports[len(ports) - 1]
    y_stride = i64(last["number"]) + 1
    x_stride = y_stride * (i64(last["y"]) + 1)
    for index in range(len(endpoints)):
        sender = endpoints[index]
        first = sender["first"]
        while first < sender["end"]:
            _mark_tree(mesh, packets, sender, first, x_stride, y_stride)
            first = packets[first]["end"]
    longest = max(
        _busiest_link(ports, EAST, y_stride, x_stride),
        _busiest_link(ports, WEST, y_stride, -x_stride),
        _busiest_link(ports, NORTH, y_stride, y_stride),
        _busiest_link(ports, SOUTH, y_stride, -y_stride),
    )
    for index in range(len(endpoints)):
        busy, received = endpoints[index]["busy"], endpoints[index]["received"]
        longest = max(longest, busy + received if mesh.shared_unit else max(busy, received))
    return longest


@inlined
def _mark_tree(mesh: RouterMesh, packets: Records, sender: np.void, first: int, x_stride: int, y_stride: int) -> None:
    """Add one packet to the links of its tree, and its work to its receivers."""
    row = i64(sender["y"]) * y_stride
    west = east = start = i64(sender["x"]) * x_stride + row
    corner = south = north = start
    for delivery in range(first, packets[first]["end"]):
        receiver = mesh.endpoints[packets[delivery]["target"]]
        receiver["received"] += packets[delivery]["work"]
        column = i64(receiver["x"]) * x_stride
        if column + row != corner:
            corner = south = north = column + row
        end = column + i64(receiver["y"]) * y_stride
        # Only the part of each run that is not in the tree yet.
        if corner > east:
            _mark(mesh.ports, east, corner, EAST)
        elif corner < west:
            _mark(mesh.ports, west, corner, WEST)
        if end > north:
            _mark(mesh.ports, north, end, NORTH)
        elif end < south:
            _mark(mesh.ports, south, end, SOUTH)
        west, east, south, north = min(west, corner), max(east, corner), min(south, end), max(north, end)


@inlined
def _mark(ports: Records, start: int, end: int, way: int) -> None:
    """Note where a straight run begins and ends; the links between follow by a running sum."""
    ports[u32(start + way)]["load"] += 1
    ports[u32(end + way)]["load"] -= 1


@inlined
def _busiest_link(ports: Records, way: int, per_router: int, stride: int) -> int:
    longest, n_routers = 0, len(ports) // per_router
    for router in range(n_routers):
        index = (router if stride > 0 else n_routers - 1 - router) * per_router + way
        port = ports[index]
        # No run crosses an edge, so the sum is zero wherever the stride wraps into the next line.
        if 0 <= index - stride < len(ports):
            port["load"] += ports[index - stride]["load"]
        if port["load"]:
            longest = max(longest, (i64(port["load"]) - 1) * port["interval"] + port["latency"])
    return longest
