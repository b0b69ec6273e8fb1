"""The analytic length of a step: that of its busiest unit or link, as if nothing ever waited."""

from neurosim.arrays import Records
from neurosim.engine.jit import i64, inlined, kernel, u32
from neurosim.engine.routers import EAST, NORTH, SOUTH, WEST, Mesh


@kernel
def busiest(mesh: Mesh, packets: Records) -> int:
    ports, endpoints = mesh.ports, mesh.endpoints
    for index in range(len(ports)):
        ports[index]["load"] = 0
    for index in range(len(endpoints)):
        endpoints[index]["received_until"] = 0
    last = ports[len(ports) - 1]
    y_stride = i64(last["number"]) + 1
    x_stride = y_stride * (i64(last["y"]) + 1)
    for index in range(len(endpoints)):
        sender = endpoints[index]
        for packet in range(sender["first"], sender["end"]):
            receiver = endpoints[packets[packet]["target"]]
            receiver["received_until"] += packets[packet]["work"]
            start = i64(sender["x"]) * x_stride + i64(sender["y"]) * y_stride
            corner = i64(receiver["x"]) * x_stride + i64(sender["y"]) * y_stride
            end = i64(receiver["x"]) * x_stride + i64(receiver["y"]) * y_stride
            _mark(ports, start, corner, EAST if corner >= start else WEST)
            _mark(ports, corner, end, NORTH if end >= corner else SOUTH)
    longest = max(
        _busiest_link(ports, EAST, y_stride, x_stride),
        _busiest_link(ports, WEST, y_stride, -x_stride),
        _busiest_link(ports, NORTH, y_stride, y_stride),
        _busiest_link(ports, SOUTH, y_stride, -y_stride),
    )
    for index in range(len(endpoints)):
        longest = max(longest, endpoints[index]["busy"], endpoints[index]["received_until"])
    return longest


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
