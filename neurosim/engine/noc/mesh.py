"""The mesh as kernels see it: its packets, ports and endpoints, and the XY route of a packet through it.

An *endpoint* is a core, or the chip's input or output port. Only the routers of the smallest rectangle around the
endpoints are built, as no XY route leaves it. Here, x and y count from that rectangle's corner.

On a torus, each port has two virtual channels. A packet moves to the second as it takes the link that closes a ring,
and stays there until it turns. No route takes that link twice, so buffers never wait for each other in a circle. A
router's second channels are numbered like further ports, after all its first ones.
"""

from typing import NamedTuple

import numpy as np

from neurosim.common.arrays import Indices, Ints, Records
from neurosim.engine.jit import i64, inlined, u64
from neurosim.engine.jit.arrays import Record, UInt8, UInt32
from neurosim.engine.jit.vectors import select
from neurosim.engine.noc.agenda import Agenda, Entry, empty_agenda
from neurosim.hardware.chip import Chip
from neurosim.hardware.core_model import CoreModel
from neurosim.hardware.topology import EAST, FIRST_LOCAL, NORTH, SOUTH, WEST, RoutedArea, Topology, route_offset


class Delivery(Record):
    """A packet for one target. A multicast packet is a run of deliveries, branch by branch. It travels as its first."""

    target: UInt32  # An endpoint.
    end: UInt32  # The end of its packet's run.
    next: UInt32  # The packet behind it in a queue.
    tie_break: UInt32  # Of the neuron that sent it. See `route_offset`.
    time: int  # The cycle in which it is made, were there no stalls; then the one in which it arrives in each queue.
    work: int  # The cycles for which it keeps its target busy.


class Place(Record, padded=True):
    """Where an endpoint lies. Every hop looks one up, so they are kept close together."""

    x: UInt32
    y: UInt32
    local: UInt8  # The number of its port on its router.


class Endpoint(Record, padded=True):
    port: UInt32  # The index of its port in the whole mesh.
    # Sending
    first: UInt32  # With the next, the deliveries that it sends in this step.
    end: UInt32
    unsent: UInt32  # The first of them that is still to go.
    channel: UInt8  # On which that one goes.
    busy: int  # The cycles of its walk over its neurons, without stalls.
    stalls: UInt32  # The packets that found its queue full.
    stalled: int  # The cycles for which they waited.
    # Receiving
    head: UInt32  # With the next two, its inbox: a linked list of packets.
    tail: UInt32
    count: UInt32
    received: int  # The cycles of work that have reached it.
    received_until: int  # The cycle in which it is done with that work.
    # Only for one unit that does both
    next_made: int  # The cycle in which its next packet is ready.
    free: int  # The cycle from which it can do something else.


# Each port of a router has an input, which is a queue, and an output. Either fills one cache line.


class Queue(Record, padded=True):
    x: UInt32
    y: UInt32
    number: UInt8  # Of its port: EAST ... SOUTH, or that of an endpoint from FIRST_LOCAL on.
    is_second_channel: bool
    is_local: bool  # Whether it belongs to an endpoint, and not to a link.
    router: UInt32  # The index of its router's first port.
    feeder: UInt32  # The output that feeds it, or the endpoint.
    count: UInt32  # In packets.
    first: UInt32  # With the next, the deliveries of the oldest packet.
    end: UInt32
    branches: UInt32  # The outputs that have yet to grant that packet, if it is a multicast one.
    eligible: int  # The cycle from which they may.
    head: UInt32  # With the next, the linked list of the other packets.
    tail: UInt32
    released: int  # The cycle in which a packet last left.
    second_ways: UInt8  # A bit for each of EAST ... SOUTH in which its packets leave on the second channel.


class Output(Entry, padded=True):
    number: UInt8  # Among its router's outputs.
    is_local: bool  # With the next, as for its port's queue.
    router: UInt32
    downstream: UInt32  # The queue that it feeds.
    latency: int
    interval: int
    open: int  # The cycle from which it can grant.
    requests: int  # A bit for each port whose first channel wants it.
    earliest: int  # The cycle in which the first of them is eligible.
    turn: UInt8  # The port that has priority.


class Channel(Record, padded=True):
    """What an output of a torus has besides."""

    second_requests: int  # A bit for each port whose second channel wants it.
    served_first: bool  # Whether its last grant went to a port's first channel.
    other: UInt32  # The output with which it shares its link.
    gives_way: bool  # Whether that one has priority.


class RouterMesh(NamedTuple):
    queues: Records  # With the next two, one for each port: by x, then y, then number.
    outputs: Records
    channels: Records  # Only on a torus.
    endpoints: Records
    places: Records  # Of the endpoints.
    link_loads: Ints  # [x, y, EAST ... SOUTH]: the packets that leave each tile.
    chip_of_tile: Ints  # [x, y, 2]
    agenda: Agenda  # Its entries are the outputs, and then the shared units.
    capacity: int  # Of a queue, in packets.
    inject_cycles: int
    ring_x: int  # With the next, the `RoutedArea.rings`.
    ring_y: int
    first_second_channel: int  # The number of that port, or 0 if there are none.
    has_shared_unit: bool
    has_multicast: bool


def build_mesh(places: Ints, chip: Chip) -> RouterMesh:
    """Return an empty mesh for endpoints at the given places."""
    topology = Topology.of(chip)
    cycles = chip.event_cycles()
    area = topology.routed_area(places)
    x, y = (places[:, :2] - area.origin).T
    local = FIRST_LOCAL + places[:, 2]
    n_first_ports = int(local.max()) + 1
    shape = (*area.sides, n_first_ports * chip.noc.channels)
    port_index = np.arange(np.prod(shape)).reshape(shape)

    port_x, port_y, number = np.indices(shape, sparse=True)
    is_second, port = divmod(number, n_first_ports)
    ports = {"router": port_index[..., :1], "is_local": port >= FIRST_LOCAL}
    queues = Queue.from_columns(x=port_x, y=port_y, number=port, is_second_channel=is_second, **ports)
    outputs = Output.from_columns(number=number, latency=cycles["eject"], interval=1, **ports)
    links = topology.links(area)
    channels = _joined_channels(queues, n_first_ports, area) if topology.is_torus else Channel.zeros(0)
    for first in range(0, shape[2], n_first_ports):
        channel = np.s_[..., first : first + FIRST_LOCAL]
        queues[channel]["feeder"] = links.upstream * shape[2] + number[channel]
        outputs[channel]["downstream"] = links.downstream * shape[2] + number[channel]
        outputs[channel]["latency"] = links.latency
        outputs[channel]["interval"] = links.interval

    entries = Output.zeros(outputs.size + len(places))
    entries[: outputs.size] = outputs.ravel()
    tiles = area.origin + np.argwhere(np.ones(shape[:2]))
    core = CoreModel.of(chip)
    return RouterMesh(
        queues=queues.ravel(),
        outputs=entries[: outputs.size],
        channels=channels.ravel(),
        endpoints=Endpoint.from_columns(port=port_index[x, y, local]),
        places=Place.from_columns(x=x, y=y, local=local),
        link_loads=np.zeros((*shape[:2], FIRST_LOCAL), np.int64),
        chip_of_tile=np.ascontiguousarray(topology.chips_of(tiles)).reshape(*shape[:2], 2),
        agenda=empty_agenda(entries),
        capacity=chip.noc.buffer_packets,
        inject_cycles=cycles["inject"],
        ring_x=int(area.rings[0]),
        ring_y=int(area.rings[1]),
        first_second_channel=n_first_ports if topology.is_torus else 0,
        has_shared_unit=core.has_shared_unit,
        has_multicast=core.has_multicast,
    )


def _joined_channels(queues: Records, first_second_channel: int, area: RoutedArea) -> Records:
    """Return the `Channel`s in pairs, and mark in the queues where packets take the second."""
    ways = np.arange(FIRST_LOCAL)
    queues["second_ways"][..., first_second_channel + ways] = 1 << ways
    ring_x, ring_y = area.rings
    if ring_x:
        queues["second_ways"][-1] |= 1 << EAST
        queues["second_ways"][0] |= 1 << WEST
    if ring_y:
        queues["second_ways"][:, -1] |= 1 << NORTH
        queues["second_ways"][:, 0] |= 1 << SOUTH
    own = np.arange(queues.size).reshape(queues.shape)
    return Channel.from_columns(other=np.roll(own, first_second_channel, axis=-1))


@inlined
def is_plain(mesh: RouterMesh) -> bool:
    return not (mesh.first_second_channel or mesh.has_shared_unit or mesh.has_multicast)


@inlined
def as_plain(mesh: RouterMesh) -> RouterMesh:
    """Return a mesh that `is_plain`, with constants that say so. Code for it is compiled without what others need."""
    return RouterMesh(
        queues=mesh.queues,
        outputs=mesh.agenda.entries,  # Which begin with them. Being one array, the two then need one address.
        channels=mesh.channels,
        endpoints=mesh.endpoints,
        places=mesh.places,
        link_loads=mesh.link_loads,
        chip_of_tile=mesh.chip_of_tile,
        agenda=mesh.agenda,
        capacity=mesh.capacity,
        inject_cycles=mesh.inject_cycles,
        ring_x=i64(0),
        ring_y=i64(0),
        first_second_channel=i64(0),
        has_shared_unit=bool(i64(0)),
        has_multicast=bool(i64(0)),
    )


@inlined
def unit_load(mesh: RouterMesh, endpoint: Endpoint) -> int:
    """Return the cycles for which an endpoint is busy in this step, if it never has to wait."""
    if mesh.has_shared_unit:
        return endpoint.busy + endpoint.received
    return max(endpoint.busy, endpoint.received)


# The XY route, hop by hop and as a whole. With `Topology`, the rest of this file is all that knows the mesh's shape.


_route_offset = inlined(route_offset)


@inlined
def _offsets(mesh: RouterMesh, start: Queue | Place, target: Place, tie_break: int) -> tuple[int, int]:
    """Return the signed links along x and along y from a router to a target."""
    if mesh.ring_x or mesh.ring_y:
        dx = _route_offset(i64(start.x), i64(target.x), mesh.ring_x, i64(tie_break) & 1)
        dy = _route_offset(i64(start.y), i64(target.y), mesh.ring_y, i64(tie_break) >> 1)
        return dx, dy
    return i64(target.x) - i64(start.x), i64(target.y) - i64(start.y)


@inlined
def output_towards(mesh: RouterMesh, here: Queue, delivery: Delivery) -> int:
    """Return the number of the output by which a delivery leaves the queue `here`."""
    target: Place = mesh.places[delivery.target]
    dx, dy = _offsets(mesh, here, target, delivery.tie_break)
    along_x = EAST + (dx < 0)  # WEST follows EAST, and SOUTH follows NORTH.
    along_y = NORTH + (dy < 0)
    way = select(dx != 0, along_x, select(dy != 0, along_y, i64(target.local)))
    if mesh.first_second_channel:
        return way + (i64(here.second_ways) >> way & 1) * mesh.first_second_channel
    return way


@inlined
def mark_tree(
    mesh: RouterMesh, sender: Place, targets: Indices, first: int, end: int, n_packets: int, tie_break: int
) -> tuple[int, int, int]:
    """Put packets on the tree of XY routes to `targets[first:end]`, which are sorted by their offsets.

    Return the tree's links along x, along y, and between chips. Only the two ends of each straight stretch are marked
    in `link_loads`; `sum_link_loads` fills in the links between.
    """
    # The tree so far, in offsets from the sender: a trunk along its row, and the branch along its latest column.
    west = east = column = south = north = 0
    hops_x = hops_y = chip_hops = 0
    for index in range(u64(first), u64(end)):
        target: Place = mesh.places[targets[index]]
        dx, dy = _offsets(mesh, sender, target, tie_break)
        if dx != column:
            column = dx
            south = north = 0
            if not west <= dx <= east:
                # The route leaves the tree at the nearest point that it has reached.
                n_links = dx - (east if dx > east else west)
                borders = _mark_stretch(mesh, 0, i64(target.x), i64(sender.y), n_links, n_packets)
                hops_x += abs(n_links) - borders
                chip_hops += borders
                west, east = min(west, dx), max(east, dx)
        if not south <= dy <= north:
            n_links = dy - (north if dy > north else south)
            borders = _mark_stretch(mesh, 1, i64(target.y), i64(target.x), n_links, n_packets)
            hops_y += abs(n_links) - borders
            chip_hops += borders
            south, north = min(south, dy), max(north, dy)
    return hops_x, hops_y, chip_hops


@inlined
def _mark_stretch(mesh: RouterMesh, axis: int, stop: int, line: int, n_links: int, n_packets: int) -> int:
    """Mark so many signed links of a row (axis 0) or a column, which end at `stop`. Return the chip borders crossed."""
    side = mesh.link_loads.shape[axis]
    is_downwards = n_links < 0
    way = EAST + 2 * axis + is_downwards
    start = stop - n_links
    if 0 <= start < side:
        borders = abs(_chip_at(mesh, axis, stop) - _chip_at(mesh, axis, start))
    else:
        # The stretch goes round the back, and comes in again at the tile where the running sum begins.
        start %= side
        _add_mark(mesh, axis, side - 1 if is_downwards else 0, line, way, n_packets)
        n_chips = _chip_at(mesh, axis, side - 1) + 1
        borders = (n_chips - abs(_chip_at(mesh, axis, stop) - _chip_at(mesh, axis, start))) % n_chips
    _add_mark(mesh, axis, start, line, way, n_packets)
    _add_mark(mesh, axis, stop, line, way, -n_packets)
    return borders


@inlined
def _add_mark(mesh: RouterMesh, axis: int, position: int, line: int, way: int, n_packets: int) -> None:
    x, y = (line, position) if axis else (position, line)
    mesh.link_loads[u64(x), u64(y), u64(way)] += n_packets


@inlined
def _chip_at(mesh: RouterMesh, axis: int, position: int) -> int:
    return i64(mesh.chip_of_tile[0, u64(position), 1] if axis else mesh.chip_of_tile[u64(position), 0, 0])


@inlined
def sum_link_loads(mesh: RouterMesh) -> None:
    """Turn the marks in `link_loads` into the packets on each link, by running sums in the direction of travel."""
    loads = mesh.link_loads
    width, height, _ = loads.shape
    for x in range(1, width):
        for y in range(height):
            loads[x, y, EAST] += loads[x - 1, y, EAST]
            loads[width - 1 - x, y, WEST] += loads[width - x, y, WEST]
    for x in range(width):
        for y in range(1, height):
            loads[x, y, NORTH] += loads[x, y - 1, NORTH]
            loads[x, height - 1 - y, SOUTH] += loads[x, height - y, SOUTH]
