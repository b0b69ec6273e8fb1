"""A step's activity as packets: the cycle in which a neuron unit makes each, and the hops and links that it travels."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from neurosim.common.arrays import Indices, Ints, Records
from neurosim.deploy.fixed_layouts import readout_layers
from neurosim.engine.dynamics.neurons import ACTIVE
from neurosim.engine.dynamics.program import neuron_slots
from neurosim.engine.jit import i64, inlined, kernel, u64
from neurosim.engine.noc.mesh import EAST, NORTH, SOUTH, WEST
from neurosim.mapping.axon_table import AxonTable, MappedNetwork
from neurosim.network.model import Population


class CoreTables(NamedTuple):
    starts: Ints
    """Where each endpoint begins in `slot` and `row`, which list its neurons in the order of its walk."""
    slot: Indices
    row: Indices
    cycles_before: Ints
    """For each place in that list and for its end, the cycles that all earlier neurons take in every step."""
    unit_cycles: Ints
    """[endpoint, 2]: the extra for an active update, and sending a packet."""
    spike_cycles: Ints
    """For each row of the axon table."""
    axon_starts: Ints
    axon_target: Indices
    axon_work: Ints
    """The cycles for which a packet keeps its receiver busy."""
    multicast: bool
    graded: bool


def build_core_tables(mapped: MappedNetwork) -> CoreTables:
    chip, deployed, tables = mapped.chip, mapped.deployed, mapped.axons
    time = chip.event_cycles()
    receive = np.full(mapped.n_endpoints, time["packet_receive"])
    receive[mapped.output_port] = time["output_packet"]
    unit_cycles = np.tile([time["active_update"], time["packet_send"]], (len(receive), 1))
    unit_cycles[mapped.input_port] = 0, time["input_packet"]

    op_times = chip.work_cycles()
    work = sparse.vstack([_work_plus_one(axons, op_times) for axons in tables.values()], format="csr")
    work.data += receive[work.indices] - 1
    # Targets go in the order of their places, which makes each branch of a multicast tree one run of them.
    by_place = np.lexsort(mapped.places.T[::-1])
    work = sparse.csr_array((work.data, np.argsort(by_place)[work.indices], work.indptr), work.shape)
    work.sort_indices()
    n_rows = [axons.targets.shape[0] for axons in tables.values()]
    first_rows = np.cumsum(n_rows) - n_rows
    row = np.concatenate([axons.row + first for axons, first in zip(tables.values(), first_rows, strict=True)])
    populations = deployed.network.populations
    updates, spikes = np.transpose([_neuron_cycles(mapped, population, time) for population in populations])

    endpoint = np.concatenate([axons.endpoint for axons in tables.values()])
    walk = np.argsort(endpoint, kind="stable")
    walk = walk[(endpoint[walk] != mapped.input_port) | (np.diff(work.indptr)[row[walk]] > 0)]
    update_cycles = np.repeat(updates, [p.size for p in populations])[walk]
    # The first core looks at every input channel before it updates its first neuron.
    update_cycles[0] += time.get("input_channel", 0) * sum(source.size for source in deployed.entering)
    return CoreTables(
        starts=np.searchsorted(endpoint[walk], np.arange(mapped.n_endpoints + 1)),
        slot=neuron_slots(deployed.network)[walk].astype(np.uint32),
        row=row[walk].astype(np.uint32),
        cycles_before=np.concatenate([[0], np.cumsum(update_cycles)]),
        unit_cycles=unit_cycles,
        spike_cycles=np.repeat(spikes, n_rows),
        axon_starts=work.indptr.astype(np.int64),
        axon_target=by_place[work.indices].astype(np.uint32),
        axon_work=work.data,
        multicast=chip.noc.multicast,
        graded=chip.neuron.graded_spikes,
    )


def _neuron_cycles(mapped: MappedNetwork, population: Population, time: dict[str, int]) -> tuple[int, int]:
    """What one of its neurons takes in every step, and for each spike."""
    deployed = mapped.deployed
    if population.off_chip:
        return 0, 0
    if "readout_update" in time and population in readout_layers(deployed, mapped.chip):
        return time["readout_update"], 0
    spike = 0 if deployed.sends_values(population.name) else time["spike"]
    return population.compartments * time["neuron_update"], spike


def _work_plus_one(axons: AxonTable, times: dict[str, float]) -> "sparse.csr_array[np.int64]":
    """The extra cycle keeps an axon in the sparse matrix when its synapses take no time."""
    return sum((fan.cycles(times) for fan in axons.fans), axons.targets)


@kernel
def make_packets(cores: CoreTables, activity: NDArray[np.uint16], endpoints: Records, packets: Records) -> int:
    """Walk every core through one frame. Returns the number of deliveries; any past the buffer are not written."""
    slot, axon_starts, count = cores.slot, cores.axon_starts, 0
    for index in range(len(endpoints)):
        active, send = cores.unit_cycles[index, 0], cores.unit_cycles[index, 1]
        endpoints[index]["first"] = count
        now, neuron, last = 0, u64(cores.starts[index]), u64(cores.starts[index + 1])
        while neuron < last:
            before, (neuron, n_active) = neuron, _to_next_event(activity, slot, neuron, last)
            now += cores.cycles_before[neuron] - cores.cycles_before[before] + n_active * active
            state, row = activity[slot[neuron - u64(1)]], cores.row[neuron - u64(1)]
            first, end = u64(axon_starts[row]), u64(axon_starts[row + 1])
            for _ in range(min(state >> 1, 1) if cores.graded else state >> 1):
                now += cores.spike_cycles[row]
                if count + i64(end - first) > len(packets):
                    count += i64(end - first)
                    continue
                for axon in range(first, end):
                    now += send if axon == first or not cores.multicast else 0
                    packet = packets[u64(count)]
                    packet["time"], packet["work"] = now, cores.axon_work[axon]
                    packet["target"] = cores.axon_target[axon]
                    count += 1
                    packet["end"] = count + i64(end - axon) - 1 if cores.multicast else count
        endpoints[index]["end"], endpoints[index]["busy"] = count, now
    return count


@inlined
def _to_next_event(activity: NDArray[np.uint16], slot: Indices, neuron: int, end: int) -> tuple[int, int]:
    """The neuron after the next that has an event, or `end`; and how many on the way were active."""
    n_active = 0
    while neuron + u64(4) < end:
        a, b = activity[slot[neuron]], activity[slot[neuron + u64(1)]]
        c, d = activity[slot[neuron + u64(2)]], activity[slot[neuron + u64(3)]]
        if a | b | c | d > ACTIVE:
            break
        neuron, n_active = neuron + u64(4), n_active + i64(a + b + c + d)
    while True:
        state = activity[slot[neuron]]
        neuron, n_active = neuron + u64(1), n_active + i64(state & ACTIVE)
        if state > ACTIVE or neuron == end:
            return neuron, n_active


HOP_X, HOP_Y, CHIP_HOP = range(3)


def count_hops(mapped: MappedNetwork, cores: CoreTables, sent: Ints) -> tuple[Ints, Ints]:
    """From each slot's events: the hops of one of them, as [slot, HOP_X ... CHIP_HOP], and the packets that leave
    each tile, as [EAST ... SOUTH, x, y]."""
    places, mesh = mapped.places, mapped.chip.mesh
    hops, marks = np.zeros((len(sent), 3), np.int64), np.zeros((4, *(places[:, :2].max(axis=0) + 1)), np.int64)
    _walk(cores, np.ascontiguousarray(places, np.int64), mesh.width, mesh.height, sent, hops, marks)
    links = [marks[EAST].cumsum(0), marks[WEST, ::-1].cumsum(0)[::-1]]
    return hops, np.stack([*links, marks[NORTH].cumsum(1), marks[SOUTH, :, ::-1].cumsum(1)[:, ::-1]])


@kernel
def _walk(cores: CoreTables, places: Ints, width: int, height: int, sent: Ints, hops: Ints, marks: Ints) -> None:
    for sender in range(len(places)):
        first, end = cores.starts[sender], cores.starts[sender + 1]
        packets = 0
        # Neighbours with the same targets, as in a dense layer, share one walk.
        for neuron in range(first, end):
            packets += sent[cores.slot[neuron]]
            if neuron + 1 < end and cores.row[neuron + 1] == cores.row[neuron]:
                continue
            own = _tree(cores, places, sender, cores.row[neuron], width, height, packets, marks)
            for alike in range(first, neuron + 1):
                slot = cores.slot[alike]
                hops[slot, HOP_X], hops[slot, HOP_Y], hops[slot, CHIP_HOP] = own
            first, packets = neuron + 1, 0


@inlined
def _tree(
    cores: CoreTables, places: Ints, sender: int, row: int, width: int, height: int, packets: int, marks: Ints
) -> tuple[int, int, int]:
    west = east = column = own_x = places[sender, 0]
    south = north = own_y = places[sender, 1]
    hops_x = hops_y = borders = 0
    for axon in range(cores.axon_starts[row], cores.axon_starts[row + 1]):
        x, y = places[cores.axon_target[axon], 0], places[cores.axon_target[axon], 1]
        if not cores.multicast:
            west = east = own_x
        if not cores.multicast or x != column:
            column, south, north = x, own_y, own_y
        # Each branch starts from the nearest point that the tree has reached.
        from_x, from_y = min(max(x, west), east), min(max(y, south), north)
        _run(marks[EAST if x > from_x else WEST, :, own_y], from_x, x, packets)
        _run(marks[NORTH if y > from_y else SOUTH, x, :], from_y, y, packets)
        borders_x, borders_y = abs(x // width - from_x // width), abs(y // height - from_y // height)
        hops_x += abs(x - from_x) - borders_x
        hops_y += abs(y - from_y) - borders_y
        borders += borders_x + borders_y
        west, east, south, north = min(west, x), max(east, x), min(south, y), max(north, y)
    return hops_x, hops_y, borders


@inlined
def _run(line: Ints, start: int, end: int, packets: int) -> None:
    """The links between follow by a running sum in the direction of travel."""
    line[start] += packets
    line[end] -= packets
