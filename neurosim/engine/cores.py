"""The neuron units: a step's activity becomes packets, each with the cycle in which it is made."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from neurosim.arrays import Indices, Ints, Records
from neurosim.deploy.axons import Axons, Placement
from neurosim.deploy.reservoir import readout_layers
from neurosim.engine.jit import i64, inlined, kernel, u64
from neurosim.engine.neurons import ACTIVE
from neurosim.engine.program import slots
from neurosim.network.model import Population


class Cores(NamedTuple):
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


def build_cores(placement: Placement) -> Cores:
    hardware, pipeline, tables = placement.hardware, placement.pipeline, placement.axons
    time = hardware.event_cycles()
    receive = np.full(placement.n_endpoints, time["packet_receive"])
    receive[placement.output_port] = time["output_packet"]
    unit_cycles = np.tile([time["active_update"], time["packet_send"]], (len(receive), 1))
    unit_cycles[placement.input_port] = 0, time["input_packet"]

    op_times = hardware.work_cycles()
    work = sparse.vstack([_work_plus_one(axons, op_times) for axons in tables.values()], format="csr")
    work.data += receive[work.indices] - 1
    # Targets go in the order of their places, which makes each branch of a multicast tree one run of them.
    by_place = np.lexsort(placement.places.T[::-1])
    work = sparse.csr_array((work.data, np.argsort(by_place)[work.indices], work.indptr), work.shape)
    work.sort_indices()
    n_rows = [axons.targets.shape[0] for axons in tables.values()]
    first_rows = np.cumsum(n_rows) - n_rows
    row = np.concatenate([axons.row + first for axons, first in zip(tables.values(), first_rows, strict=True)])
    populations = pipeline.network.populations
    updates, spikes = np.transpose([_neuron_cycles(placement, population, time) for population in populations])

    endpoint = np.concatenate([axons.endpoint for axons in tables.values()])
    walk = np.argsort(endpoint, kind="stable")
    walk = walk[(endpoint[walk] != placement.input_port) | (np.diff(work.indptr)[row[walk]] > 0)]
    update_cycles = np.repeat(updates, [p.size for p in populations])[walk]
    # The first core looks at every input channel before it updates its first neuron.
    update_cycles[0] += time.get("input_channel", 0) * sum(source.size for source in pipeline.entering)
    return Cores(
        starts=np.searchsorted(endpoint[walk], np.arange(placement.n_endpoints + 1)),
        slot=slots(pipeline.network)[walk].astype(np.uint32),
        row=row[walk].astype(np.uint32),
        cycles_before=np.concatenate([[0], np.cumsum(update_cycles)]),
        unit_cycles=unit_cycles,
        spike_cycles=np.repeat(spikes, n_rows),
        axon_starts=work.indptr.astype(np.int64),
        axon_target=by_place[work.indices].astype(np.uint32),
        axon_work=work.data,
        multicast=hardware.noc.multicast,
        graded=hardware.neuron.graded_spikes,
    )


def _neuron_cycles(placement: Placement, population: Population, time: dict[str, int]) -> tuple[int, int]:
    """What one of its neurons takes in every step, and for each spike."""
    pipeline = placement.pipeline
    if population.off_chip:
        return 0, 0
    if "readout_update" in time and population in readout_layers(pipeline, placement.hardware):
        return time["readout_update"], 0
    spike = 0 if pipeline.sends_values(population.name) else time["spike"]
    return population.compartments * time["neuron_update"], spike


def _work_plus_one(axons: Axons, times: dict[str, float]) -> "sparse.csr_array[np.int64]":
    """The extra cycle keeps an axon in the sparse matrix when its synapses take no time."""
    return sum((fan.cycles(times) for fan in axons.fans), axons.targets)


@kernel
def make_packets(cores: Cores, activity: NDArray[np.uint16], endpoints: Records, packets: Records) -> int:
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
