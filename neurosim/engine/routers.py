"""The mesh, exact to the cycle, visiting only the cycles in which a router grants a packet.

The rules, which a cycle-by-cycle twin in the tests follows literally:

- Each router input, and each core's inbox, is a queue of `capacity` packets. A slot is taken when the packet
  is granted, and can be taken again from the cycle after the packet leaves.
- A queue releases at most one packet per cycle, its oldest, once that has arrived.
- An output grants when its link is free and the queue behind it has a slot. It takes the waiting inputs in
  turn, starting after the one that it last granted.
- A sender whose queue is full stalls, and all its later work moves back.
- A receiver takes a packet from its inbox as soon as it has finished the one before.

Every effect lands in a later cycle than its cause, so the order of events within a cycle cannot matter.
"""

from typing import NamedTuple

import numpy as np

from neurosim.arrays import Ints, Records
from neurosim.engine.jit import i64, inlined, kernel, trailing_zeros, u32, u64

EAST, WEST, NORTH, SOUTH, FIRST_LOCAL = range(5)
"""A router's ports. An input is named by the way in which its packets travel."""

_u, _i = np.uint32, np.int64
PACKET = np.dtype([("time", _i), ("work", _i), ("left", _i), ("next", _u), ("target", _u)], align=True)
"""`time` starts as the cycle in which the sender would be done with it, were there no stalls."""

ENDPOINT = np.dtype(
    [(name, _u) for name in ("x", "y", "local", "port", "first", "end", "head", "tail", "count", "stalls")]
    + [(name, _i) for name in ("busy", "stalled", "received_until")],
    align=True,
)
"""Packets `first` to `end` are its own, and it is `busy` for so many cycles; `head` to `tail` is its inbox."""

PORT = np.dtype(
    [(name, _u) for name in ("x", "y", "router", "number", "endpoint", "upstream", "downstream")]
    + [(name, _u) for name in ("head", "tail", "count", "turn", "load")]
    + [(name, _i) for name in ("latency", "interval", "eligible", "open", "earliest")]
    + [("requests", np.uint64)],
    align=True,
)
"""An input (`head` to `tail`, whose head is `eligible` from then on) and the output of the same number.

The output can grant from the cycle `open`. `requests` has a bit for each input whose head wants it, and the
first of those is eligible in the cycle `earliest`.
"""


class Mesh(NamedTuple):
    ports: Records
    endpoints: Records
    agenda: Ints
    """A tournament tree over the outputs. A key is the cycle of the next grant, above the port's index."""
    index_bits: int
    capacity: int
    inject: int


@inlined
def _never(mesh: Mesh) -> int:
    return (1 << (62 - mesh.index_bits)) - 1


@inlined
def _key(mesh: Mesh, index: int) -> int:
    port = mesh.ports[index]
    return int(min(max(port["open"], port["earliest"]), _never(mesh)) << mesh.index_bits | index)


@inlined
def _bring_forward(mesh: Mesh, index: int) -> None:
    agenda, key = mesh.agenda, _key(mesh, index)
    node = u64((1 << mesh.index_bits) + index)
    for _ in range(mesh.index_bits + 1):
        agenda[node] = min(agenda[node], key)
        node >>= u64(1)


@inlined
def _put_back(mesh: Mesh, index: int) -> None:
    agenda, key = mesh.agenda, _key(mesh, index)
    node = u64((1 << mesh.index_bits) + index)
    agenda[node] = key
    for _ in range(mesh.index_bits):
        key = min(key, agenda[node ^ u64(1)])
        node >>= u64(1)
        agenda[node] = key


@inlined
def _request(mesh: Mesh, queue: np.void, packet: np.void, eligible: int) -> int:
    """A packet has reached the head of its queue: it asks for its output, X first."""
    target = mesh.endpoints[packet["target"]]
    dx, dy = i64(target["x"]) - i64(queue["x"]), i64(target["y"]) - i64(queue["y"])
    way = NORTH + (dy < 0) if dy else i64(target["local"])
    way = EAST + (dx < 0) if dx else way
    index = u32(queue["router"] + way)
    output = mesh.ports[index]
    queue["eligible"] = eligible
    output["requests"] |= u64(1) << queue["number"]
    output["earliest"] = min(output["earliest"], eligible)
    return index


@inlined
def _inject(mesh: Mesh, packets: Records, sender: np.void, index: int) -> int:
    """The cycle in which the sender's next packet reaches its router."""
    made = packets[index]["time"] + sender["stalled"]
    if index - sender["first"] >= mesh.capacity:
        wait = max(0, packets[u32(index - mesh.capacity)]["left"] + 1 - made)
        sender["stalled"] += wait
        sender["stalls"] += wait > 0
        made += wait
    return int(made + mesh.inject)


@inlined
def _arbitrate(mesh: Mesh, output: np.void, now: int) -> int:
    """Choose an input, and withdraw its request."""
    requests, one = output["requests"], u64(1)
    winners, output["earliest"] = requests, _never(mesh)
    if requests & (requests - one):
        winners, others = u64(0), requests
        while others:
            number = trailing_zeros(others)
            others &= others - one
            eligible = mesh.ports[output["router"] + number]["eligible"]
            winners |= u64(eligible <= now) << number
            output["earliest"] = min(output["earliest"], eligible if eligible > now else _never(mesh))
        if winners & (winners - one):
            output["earliest"] = now
            next_in_turn = winners >> output["turn"] << output["turn"]
            winners = next_in_turn if next_in_turn else winners
    number = trailing_zeros(winners)
    output["requests"], output["turn"] = requests ^ (one << number), number + one
    return u32(output["router"] + number)


@inlined
def _release(mesh: Mesh, packets: Records, queue: np.void, now: int) -> None:
    """Take the head off a router's input."""
    packet = packets[queue["head"]]
    queue["count"] -= 1
    if queue["number"] >= FIRST_LOCAL:
        packet["left"] = now
        queue["head"] += 1
        if not queue["count"]:
            return
        arrival = _inject(mesh, packets, mesh.endpoints[queue["endpoint"]], queue["head"])
    else:
        if queue["count"] == mesh.capacity - 1:
            upstream = mesh.ports[queue["upstream"]]
            upstream["open"] = max(upstream["open"] - _never(mesh), now + 1)
            _bring_forward(mesh, queue["upstream"])
        if not queue["count"]:
            queue["eligible"] = now + 1
            return
        queue["head"] = packet["next"]
        arrival = packets[queue["head"]]["time"]
    _bring_forward(mesh, _request(mesh, queue, packets[queue["head"]], max(arrival, now + 1)))


@inlined
def _append(packets: Records, queue: np.void, index: int) -> None:
    if queue["count"]:
        packets[queue["tail"]]["next"] = index
    else:
        queue["head"] = index
    queue["tail"] = index
    queue["count"] += 1


@inlined
def _forward(mesh: Mesh, packets: Records, output: np.void, index: int) -> None:
    queue = mesh.ports[output["downstream"]]
    _append(packets, queue, index)
    if queue["count"] == 1:
        _bring_forward(mesh, _request(mesh, queue, packets[index], packets[index]["time"]))
    if queue["count"] == mesh.capacity:
        # Shut until the queue releases a packet, which takes this off again.
        output["open"] += _never(mesh)


@inlined
def _eject(mesh: Mesh, packets: Records, output: np.void, index: int) -> None:
    """A receiver's times follow by arithmetic, so it needs no events of its own."""
    receiver, packet = mesh.endpoints[packets[index]["target"]], packets[index]
    packet["time"] = max(packet["time"], receiver["received_until"])
    receiver["received_until"] = packet["time"] + packet["work"]
    _append(packets, receiver, index)
    if receiver["count"] == mesh.capacity:
        oldest = packets[receiver["head"]]
        output["open"] = max(output["open"], oldest["time"] + 1)
        receiver["head"] = oldest["next"]
        receiver["count"] -= 1


@inlined
def _start(mesh: Mesh, packets: Records) -> None:
    """Empty the mesh and reset its arbiters, so that no step depends on another."""
    mesh.agenda[:] = _never(mesh) << mesh.index_bits
    for index in range(len(mesh.ports)):
        port = mesh.ports[index]
        port["count"] = port["turn"] = port["open"] = port["requests"] = 0
        port["earliest"] = _never(mesh)
    for index in range(len(mesh.endpoints)):
        endpoint = mesh.endpoints[index]
        endpoint["count"] = endpoint["stalls"] = endpoint["stalled"] = endpoint["received_until"] = 0
        if endpoint["end"] > endpoint["first"]:
            queue = mesh.ports[endpoint["port"]]
            queue["head"], queue["count"] = endpoint["first"], endpoint["end"] - endpoint["first"]
            queue["endpoint"] = index
            arrival = _inject(mesh, packets, endpoint, endpoint["first"])
            _bring_forward(mesh, _request(mesh, queue, packets[endpoint["first"]], arrival))


@kernel
def route(mesh: Mesh, packets: Records) -> tuple[int, int]:
    """Carry one step's packets. Returns the cycle in which the last unit finishes, and the packets delivered.

    Afterwards a delivered packet's `time` is the cycle in which its receiver took it.
    """
    _start(mesh, packets)
    delivered = 0
    while mesh.agenda[1] >> mesh.index_bits < _never(mesh):
        now = mesh.agenda[1] >> mesh.index_bits
        index = u32(mesh.agenda[1] & ((1 << mesh.index_bits) - 1))
        output = mesh.ports[index]
        queue = mesh.ports[_arbitrate(mesh, output, now)]
        packet = queue["head"]
        output["open"] = now + output["interval"]
        packets[packet]["time"] = now + output["latency"]
        _release(mesh, packets, queue, now)
        if output["number"] >= FIRST_LOCAL:
            _eject(mesh, packets, output, packet)
            delivered += 1
        else:
            _forward(mesh, packets, output, packet)
        _put_back(mesh, index)
    finish = 0
    for index in range(len(mesh.endpoints)):
        endpoint = mesh.endpoints[index]
        finish = max(finish, endpoint["busy"] + endpoint["stalled"], endpoint["received_until"])
    return finish, delivered


def build_mesh(places: Ints, capacity: int, inject: int, latencies: Ints, intervals: Ints) -> Mesh:
    """The routers of the smallest rectangle around `places`, which no XY route leaves.

    `places` has an [x, y, number within the tile] row for each endpoint. `latencies` and `intervals` are
    the cycles of an output along x, along y and to an endpoint.
    """
    x, y, local = (places - (*places[:, :2].min(axis=0), -FIRST_LOCAL)).T
    shape = (x.max() + 1, y.max() + 1, local.max() + 1)
    index = np.arange(np.prod(shape)).reshape(shape)
    ports = np.zeros(shape, PORT)
    ports["x"], ports["y"], ports["number"] = np.indices(shape)
    ports["router"] = index[:, :, :1]
    kind = np.minimum(np.arange(shape[2]) // 2, 2)
    ports["latency"], ports["interval"] = latencies[kind], intervals[kind]
    for way, axis, step in ((EAST, 0, 1), (WEST, 0, -1), (NORTH, 1, 1), (SOUTH, 1, -1)):
        # Rolling wraps at the edges, where no packet goes.
        ports["downstream"][:, :, way] = np.roll(index[:, :, way], -step, axis)
        ports["upstream"][:, :, way] = np.roll(index[:, :, way], step, axis)
    endpoints = np.zeros(len(places), ENDPOINT)
    endpoints["x"], endpoints["y"], endpoints["local"], endpoints["port"] = x, y, local, index[x, y, local]
    index_bits = (index.size - 1).bit_length()
    return Mesh(ports.ravel(), endpoints, np.zeros(2 << index_bits, np.int64), index_bits, capacity, inject)
