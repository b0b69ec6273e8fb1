"""The analytic length of a step: that of its busiest unit or link, as if nothing ever waited.

No packet is made for it. All the events of a class of neurons are put on its routes at once.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from neurosim.common.arrays import Indices, Ints
from neurosim.engine.dynamics.neurons import ACTIVE, ONE_EVENT, ActivityWords
from neurosim.engine.jit import i64, inlined, kernel, u64
from neurosim.engine.jit.vectors import list_above
from neurosim.engine.noc.mesh import Endpoint, Output, Place, RouterMesh, mark_tree, sum_link_loads, unit_load
from neurosim.engine.noc.packets import CoreTables
from neurosim.hardware.topology import FIRST_LOCAL


class Tally(NamedTuple):
    """One thread's room to count a frame's events in."""

    link_slack: int
    """Links are left out if they cannot take more than so many times the busiest unit. With 1, nothing is lost."""
    slowest_interval: int  # With the next, of all the links.
    longest_latency: int
    # These are 0 between frames.
    class_events: NDArray[np.uint64]
    row_events: Ints
    n_received: Ints  # The packets for each endpoint.
    line_packets: Ints  # Those that each column of tiles receives, and then those that each row sends.
    # Lists
    listed: Indices  # Of slots, and then of classes.
    receivers: Indices  # Those that the present sender has reached.

    @classmethod
    def of(cls, cores: CoreTables, mesh: RouterMesh, link_slack: int) -> "Tally":
        n_slots = len(cores.class_of_slot)
        n_endpoints = len(mesh.endpoints)
        links = mesh.outputs[~mesh.outputs["is_local"]]
        return cls(
            link_slack=link_slack,
            slowest_interval=int(links["interval"].max()),
            longest_latency=int(links["latency"].max()),
            class_events=np.zeros(len(cores.class_row), np.uint64),
            row_events=np.zeros(len(cores.spike_cycles), np.int64),
            n_received=np.zeros(n_endpoints, np.int64),
            line_packets=np.zeros(sum(mesh.link_loads.shape[:2]), np.int64),
            listed=np.zeros(n_slots + 1, np.uint32),
            receivers=np.zeros(n_endpoints + 1, np.uint32),
        )


@kernel
def bottleneck_cycles(cores: CoreTables, tally: Tally, mesh: RouterMesh, activity: ActivityWords) -> int:
    """Return the cycles for which one frame keeps the busiest unit or link busy."""
    _count_events(cores, tally, activity)
    tally.class_events[-1] = 0
    firing = tally.listed[: list_above(tally.class_events, np.uint64(0), tally.listed)]
    _load_neuron_units(cores, tally, mesh, firing)
    _load_synapse_units(cores, tally, mesh, firing)
    longest = _busiest_unit_cycles(cores, mesh, activity)
    # Tracing the routes takes far longer than all the rest, and a link is seldom the busiest.
    if _most_link_cycles(tally, mesh) > tally.link_slack * longest:
        _load_links(cores, tally, mesh, firing)
        longest = max(longest, _busiest_link_cycles(mesh))
    for own in firing:
        tally.class_events[own] = 0
    return longest


@inlined
def _count_events(cores: CoreTables, tally: Tally, activity: ActivityWords) -> None:
    """Find the `class_events` of a frame."""
    for index in range(list_above(activity, np.uint16(ACTIVE), tally.listed)):
        slot = tally.listed[u64(index)]
        n_events = 1 if cores.has_graded_spikes else i64(activity[slot]) // ONE_EVENT
        tally.class_events[cores.class_of_slot[slot]] += u64(n_events)


@inlined
def _load_neuron_units(cores: CoreTables, tally: Tally, mesh: RouterMesh, firing: Indices) -> None:
    """Find each walk's length if none were active, the `row_events`, and the packets that rows of tiles send."""
    for index in range(len(mesh.endpoints)):
        mesh.endpoints[index].busy = _update_cycles(cores, index, 0)
        mesh.endpoints[index].received = 0
    for own in firing:
        n_events = i64(tally.class_events[own])
        row = cores.class_row[own]
        endpoint = cores.class_endpoint[own]
        sender: Endpoint = mesh.endpoints[endpoint]
        n_axons = cores.axon_starts[row + 1] - cores.axon_starts[row]
        n_packets = min(n_axons, 1) if mesh.has_multicast else n_axons
        sender.busy += n_events * (cores.spike_cycles[row] + n_packets * cores.send_cycles[endpoint])
        tally.row_events[row] += n_events
        tally.line_packets[len(mesh.link_loads) + mesh.places[endpoint].y] += n_events * n_packets


@inlined
def _load_synapse_units(cores: CoreTables, tally: Tally, mesh: RouterMesh, firing: Indices) -> None:
    """Find the work and the packets that reach each endpoint. Classes that share a row go together."""
    for own in firing:
        row = cores.class_row[own]
        n_events = tally.row_events[row]
        if n_events:
            tally.row_events[row] = 0
            for axon in range(u64(cores.axon_starts[row]), u64(cores.axon_starts[row + 1])):
                target = cores.axon_target[axon]
                mesh.endpoints[target].received += n_events * cores.axon_work[axon]
                tally.n_received[target] += n_events


@inlined
def _update_cycles(cores: CoreTables, endpoint: int, n_active: int) -> int:
    work = cores.cycles_before[cores.walk_starts[endpoint + 1]] - cores.cycles_before[cores.walk_starts[endpoint]]
    work += n_active * cores.active_cycles[endpoint]
    n_lanes = cores.neuron_lanes[endpoint]
    return i64(work if n_lanes == 1 else (work + n_lanes - 1) // n_lanes)


@inlined
def _busiest_unit_cycles(cores: CoreTables, mesh: RouterMesh, activity: ActivityWords) -> int:
    """Return the highest load of any endpoint. Active updates are added only to the walks that could then have it."""
    longest = 0
    for index in range(len(mesh.endpoints)):
        longest = max(longest, unit_load(mesh, mesh.endpoints[index]))
    for index in range(len(mesh.endpoints)):
        endpoint: Endpoint = mesh.endpoints[index]
        slots = cores.slot[cores.walk_starts[index] : cores.walk_starts[index + 1]]
        most_added = len(slots) * cores.active_cycles[index]
        # Any shared unit may yet become the busiest, by reading its crossbars.
        if most_added and (mesh.has_shared_unit or endpoint.busy + most_added >= longest):
            n_active = 0
            for neuron in range(u64(len(slots))):
                n_active += i64(activity[slots[neuron]] & ACTIVE)
            endpoint.busy += _update_cycles(cores, index, n_active) - _update_cycles(cores, index, 0)
            longest = max(longest, unit_load(mesh, endpoint))
    return longest


@inlined
def _most_link_cycles(tally: Tally, mesh: RouterMesh) -> int:
    """Return a limit on any link's cycles. An XY route keeps to its sender's row and its target's column."""
    for index in range(len(mesh.endpoints)):
        tally.line_packets[mesh.places[index].x] += tally.n_received[index]
        tally.n_received[index] = 0
    n_packets = 0
    for line in range(len(tally.line_packets)):
        n_packets = max(n_packets, tally.line_packets[line])
        tally.line_packets[line] = 0
    return n_packets * tally.slowest_interval + tally.longest_latency


@inlined
def _load_links(cores: CoreTables, tally: Tally, mesh: RouterMesh, firing: Indices) -> None:
    """Find the `link_loads`."""
    mesh.link_loads[:] = 0
    first = 0
    for index in range(len(mesh.endpoints)):
        end = first
        while end < len(firing) and cores.class_endpoint[firing[u64(end)]] == index:
            end += 1
        _mark_routes(cores, tally, mesh, mesh.places[index], firing[first:end])
        first = end
    sum_link_loads(mesh)


@inlined
def _mark_routes(cores: CoreTables, tally: Tally, mesh: RouterMesh, sender: Place, firing: Indices) -> None:
    """Put the packets of one endpoint's `firing` classes on their links."""
    n_receivers = 0
    for own in firing:
        n_events = i64(tally.class_events[own])
        row = cores.class_row[own]
        first, end = cores.axon_starts[row], cores.axon_starts[row + 1]
        if mesh.has_multicast or mesh.ring_x or mesh.ring_y:
            per_packet = max(end - first, 1) if mesh.has_multicast else 1
            for packet in range(first, end, per_packet):
                mark_tree(mesh, sender, cores.axon_target, packet, packet + per_packet, n_events, cores.tie_break[row])
        else:
            # All the packets for one receiver take one route, so they are marked together.
            for target in cores.axon_target[first:end]:
                tally.receivers[u64(n_receivers)] = target
                n_receivers += tally.n_received[target] == 0
                tally.n_received[target] += n_events
    for place in range(n_receivers):
        target = tally.receivers[place]
        mark_tree(mesh, sender, tally.receivers, place, place + 1, tally.n_received[target], 0)
        tally.n_received[target] = 0


@inlined
def _busiest_link_cycles(mesh: RouterMesh) -> int:
    """Return the most cycles from a link's first packet setting out to its last arriving."""
    width, height, _ = mesh.link_loads.shape
    ports_per_router = len(mesh.outputs) // (width * height)
    longest = 0
    for x in range(width):
        for y in range(height):
            for way in range(FIRST_LOCAL):
                n_packets = mesh.link_loads[x, y, way]
                if n_packets:
                    link: Output = mesh.outputs[(x * height + y) * ports_per_router + way]
                    longest = max(longest, (n_packets - 1) * link.interval + link.latency)
    return longest
