"""A step's activity as packets: the cycle in which each is made, and where it goes.

In every step a core's neuron unit *walks* over its neurons in order. It updates each, and sends its packets at once.
The neurons of one endpoint that share a row of the axon table, such as the channels of a pixel, form a *class*.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import sparse

from neurosim.common.arrays import Indices, Ints, Records
from neurosim.common.matrices import block_edges, rows_between
from neurosim.deploy.fixed_layouts import readout_layers
from neurosim.engine.dynamics.neurons import ACTIVE, ONE_EVENT, ActivityWords
from neurosim.engine.dynamics.slots import neuron_slots
from neurosim.engine.jit import i64, inlined, kernel, u64
from neurosim.engine.noc.mesh import Delivery, Endpoint
from neurosim.hardware.topology import TIE_BREAKS, Topology
from neurosim.mapping.axon_table import MappedNetwork
from neurosim.network.connectivity import CountMatrix


class CoreTables(NamedTuple):
    """The walks of all endpoints, one after another, and the axon tables of all populations."""

    # For each endpoint
    walk_starts: Ints  # Where its walk begins, and then where the last ends.
    active_cycles: Ints  # The extra for an active update.
    send_cycles: Ints  # For each packet.
    neuron_lanes: Ints  # They share the cycles of the updates.
    # For each neuron of the walks
    slot: Indices
    row: Indices
    cycles_before: Ints  # What all earlier neurons take in every step; and then the total.
    # For each slot
    class_of_slot: Indices
    # For each class, endpoint by endpoint. Slots that no endpoint walks over share one more, of one more endpoint.
    class_endpoint: Indices
    class_row: Indices
    # For each row of the axon tables
    spike_cycles: Ints
    tie_break: Ints
    axon_starts: Ints  # Where its axons begin, and then where the last end.
    # For each axon
    axon_target: Indices
    axon_work: Ints  # The cycles for which a packet keeps that endpoint busy.

    has_multicast: bool
    has_graded_spikes: bool


class _RowRoutes(NamedTuple):
    """The rows of `CoreTables`. On a ring, neurons with one row of an axon table may differ in their routes."""

    table_row: Ints
    tie_break: Ints  # See `route_offset`.
    sender: Ints | None  # Its endpoint, where that settles the order of a multicast tree's branches.


def build_core_tables(mapped: MappedNetwork) -> CoreTables:
    core = mapped.core
    deployed = mapped.deployed
    populations = deployed.network.populations
    tables = [mapped.axons[population.name] for population in populations]
    n_rows = [table.targets.shape[0] for table in tables]
    first_rows = np.cumsum(n_rows) - n_rows
    row = np.concatenate([table.row + first for table, first in zip(tables, first_rows, strict=True)])
    endpoint = np.concatenate([table.endpoint for table in tables])
    routes = _RowRoutes(np.arange(sum(n_rows)), np.zeros(sum(n_rows), np.int64), None)
    if Topology.of(mapped.chip).routed_area(mapped.places).rings.any():
        tie_break = np.concatenate([np.arange(population.size) % TIE_BREAKS for population in populations])
        distinct, row = np.unique([row, tie_break, endpoint * core.has_multicast], axis=1, return_inverse=True)
        table_row, tie_break, sender = distinct.copy()  # Numba would compile again for the strided rows of `unique`.
        routes = _RowRoutes(table_row, tie_break, sender if core.has_multicast else None)
    axon_starts, axon_target, axon_work = _axons(mapped, routes)

    # An input port does not walk over the inputs that send nothing.
    has_axons = np.diff(axon_starts)[row] > 0
    walked = np.flatnonzero((endpoint < mapped.mapping.n_cores) | has_axons)
    # NumPy sorts narrow integers far faster.
    walk = walked[np.argsort(endpoint[walked].astype(np.min_scalar_type(mapped.n_endpoints)), kind="stable")]
    walk_starts = np.searchsorted(endpoint[walk], np.arange(mapped.n_endpoints + 1))
    walk_slots = neuron_slots(deployed.network)[walk].astype(np.uint32)
    walk_rows = row[walk].astype(np.uint32)
    class_of_slot, class_endpoint, class_row = _classes(walk_starts, walk_slots, walk_rows, n_slots=len(row))

    readouts = readout_layers(deployed, mapped.chip)
    step_cycles, spike_cycles = np.transpose(
        [core.neuron_cycles(layer, deployed.sends_values(layer.name), layer in readouts) for layer in populations]
    )
    walk_cycles = np.repeat(step_cycles, [population.size for population in populations])[walk]
    neuron_lanes = mapped.by_endpoint(lambda kind: kind.lanes("neuron_update"))
    # The first core looks at every input channel before it updates its first neuron.
    n_channels = sum(source.size for source in deployed.entering)
    walk_cycles[0] += int(core.cycles("input_channel")) * n_channels * neuron_lanes[0]
    is_input_port = np.isin(np.arange(mapped.n_endpoints), mapped.input_ports)
    return CoreTables(
        walk_starts=walk_starts,
        active_cycles=np.where(is_input_port, 0, int(core.cycles("active_update"))),
        send_cycles=np.where(is_input_port, int(core.cycles("input_packet")), int(core.cycles("packet_send"))),
        neuron_lanes=neuron_lanes,
        slot=walk_slots,
        row=walk_rows,
        cycles_before=np.concatenate([[0], np.cumsum(walk_cycles)]),
        class_of_slot=class_of_slot,
        class_endpoint=class_endpoint,
        class_row=class_row,
        spike_cycles=np.repeat(spike_cycles, n_rows)[routes.table_row],
        tie_break=routes.tie_break,
        axon_starts=axon_starts,
        axon_target=axon_target,
        axon_work=axon_work,
        has_multicast=core.has_multicast,
        has_graded_spikes=core.has_graded_spikes,
    )


def _classes(walk_starts: Ints, slots: Indices, rows: Indices, n_slots: int) -> tuple[Indices, Indices, Indices]:
    """Return the `class_of_slot`, `class_endpoint` and `class_row` of `CoreTables`."""
    n_endpoints = len(walk_starts) - 1
    class_in_walk = np.zeros(len(rows), np.uint32)
    endpoint, row = np.zeros((2, len(rows) + 1), np.uint32)
    latest_class = np.full(int(rows.max(initial=0)) + 1, -1)
    n_classes = _number_classes(walk_starts, rows, latest_class, class_in_walk, endpoint, row)
    endpoint[n_classes] = n_endpoints
    class_of_slot = np.full(n_slots, n_classes, np.uint32)
    class_of_slot[slots] = class_in_walk
    return class_of_slot, endpoint[: n_classes + 1].copy(), row[: n_classes + 1].copy()


@kernel
def _number_classes(
    walk_starts: Ints, rows: Indices, latest_class: Ints, class_in_walk: Indices, endpoint: Indices, row: Indices
) -> int:
    """Fill the last three arrays, and return the number of classes. `latest_class` is by row, and starts below 0."""
    n_classes = 0
    for sender in range(len(walk_starts) - 1):
        first_own = n_classes
        for neuron in range(walk_starts[sender], walk_starts[sender + 1]):
            if latest_class[rows[neuron]] < first_own:
                latest_class[rows[neuron]] = n_classes
                endpoint[n_classes] = sender
                row[n_classes] = rows[neuron]
                n_classes += 1
            class_in_walk[neuron] = latest_class[rows[neuron]]
    return n_classes


def _axons(mapped: MappedNetwork, routes: _RowRoutes) -> tuple[Ints, Indices, Ints]:
    """Return the `axon_starts`, `axon_target` and `axon_work` of `CoreTables`.

    Targets go in the order of their places, or of their offsets from each row's sender if it has one.
    That makes each branch of a multicast tree one run of them.
    """
    n_axons = np.concatenate([np.diff(table.targets.indptr) for table in mapped.axons.values()])[routes.table_row]
    starts = np.concatenate([[0], np.cumsum(n_axons, dtype=np.int64)])
    targets = np.zeros(starts[-1], np.uint32)
    work = np.zeros(starts[-1], np.int64)
    by_place = np.lexsort(mapped.places.T[::-1])
    first_row = 0
    for block in _work_by_rank(mapped, np.argsort(by_place)):
        own = slice(*np.searchsorted(routes.table_row, [first_row, first_row + block.shape[0]]))
        ranked = block[routes.table_row[own] - first_row]
        first_row += block.shape[0]
        reached = by_place[ranked.indices]
        order: Ints | slice = slice(None)
        if routes.sender is not None:
            row = np.repeat(np.arange(own.start, own.stop), np.diff(ranked.indptr))
            senders = mapped.places[routes.sender[row]]
            dx, dy = Topology.of(mapped.chip).offsets(senders, mapped.places[reached], routes.tie_break[row]).T
            order = np.lexsort((dy, dx, row))
        targets[starts[own.start] : starts[own.stop]] = reached[order]
        work[starts[own.start] : starts[own.stop]] = ranked.data[order]
    return starts, targets, work


def _work_by_rank(mapped: MappedNetwork, rank: Ints) -> Iterator[CountMatrix]:
    """Yield the rows of all axon tables, in blocks: a packet's cycles, by the `rank` of the endpoint it reaches."""
    receive_cycles = mapped.by_endpoint(lambda kind: int(kind.cycles("packet_receive")))
    receive_cycles[mapped.output_ports] = mapped.core.cycles("output_packet")
    for table in mapped.axons.values():
        for first, end in block_edges(table.targets):
            # Each target starts with one cycle, which keeps it in the sparse matrix even if its synapses take no time.
            reached = rows_between(table.targets, first, end)
            work = sum((fan.whole_cycles(mapped, first, end) for fan in table.fans), start=reached)
            cycles = work.data - 1 + receive_cycles[work.indices]
            ranked = sparse.csr_array((cycles, rank[work.indices], work.indptr), work.shape)
            ranked.sort_indices()
            yield ranked


@kernel
def make_packets(cores: CoreTables, activity: ActivityWords, endpoints: Records, deliveries: Records) -> int:
    """Walk every endpoint through one frame. Return the number of deliveries; any past the buffer are not written."""
    n_deliveries = 0
    for index in range(len(endpoints)):
        endpoint: Endpoint = endpoints[index]
        endpoint.first = n_deliveries
        active_cycles = cores.active_cycles[index]
        send_cycles = cores.send_cycles[index]
        n_lanes = cores.neuron_lanes[index]
        now = 0
        spare = 0  # The cycles that lanes have left in the round of updates which is under way.
        position = u64(cores.walk_starts[index])
        walk_end = u64(cores.walk_starts[index + 1])
        while position < walk_end:
            before = position
            position, n_active = _walk_past_next_event(activity, cores.slot, position, walk_end)
            updating = cores.cycles_before[position] - cores.cycles_before[before] + n_active * active_cycles
            if n_lanes > 1:
                work = updating - spare
                updating = (work + n_lanes - 1) // n_lanes
                spare = updating * n_lanes - work
            now += updating
            neuron = position - u64(1)
            row = cores.row[neuron]
            n_events = i64(activity[cores.slot[neuron]]) // ONE_EVENT
            if cores.has_graded_spikes:
                n_events = min(n_events, 1)
            n_axons = cores.axon_starts[row + 1] - cores.axon_starts[row]
            for _ in range(n_events):
                now += cores.spike_cycles[row]
                if n_deliveries + n_axons <= len(deliveries):
                    now = _send_event(cores, row, send_cycles, now, deliveries, n_deliveries)
                n_deliveries += n_axons
        endpoint.end = n_deliveries
        endpoint.busy = now
    return n_deliveries


@inlined
def _walk_past_next_event(activity: ActivityWords, slot: Indices, position: int, end: int) -> tuple[int, int]:
    """Return the position after the next neuron that has an event, or `end`; and the active neurons on the way."""
    n_active = 0
    # Most neurons are silent, so four are tested at a time.
    while position + u64(4) < end:
        first = activity[slot[position]]
        second = activity[slot[position + u64(1)]]
        third = activity[slot[position + u64(2)]]
        fourth = activity[slot[position + u64(3)]]
        if (first | second | third | fourth) >= ONE_EVENT:
            break
        n_active += i64(first + second + third + fourth)
        position += u64(4)
    while True:
        word = activity[slot[position]]
        n_active += i64(word & ACTIVE)
        position += u64(1)
        if word >= ONE_EVENT or position == end:
            return position, n_active


@inlined
def _send_event(cores: CoreTables, row: int, send_cycles: int, now: int, deliveries: Records, first: int) -> int:
    """Write one event's deliveries from index `first` on, and return the cycle in which the last is made."""
    first_axon = cores.axon_starts[row]
    n_axons = cores.axon_starts[row + 1] - first_axon
    for axon in range(n_axons):
        if axon == 0 or not cores.has_multicast:
            now += send_cycles
        delivery: Delivery = deliveries[u64(first + axon)]
        delivery.time = now
        delivery.tie_break = cores.tie_break[row]
        delivery.target = cores.axon_target[u64(first_axon + axon)]
        delivery.work = cores.axon_work[u64(first_axon + axon)]
        delivery.end = first + (n_axons if cores.has_multicast else axon + 1)
    return now
