"""The neuron units: a step's activity becomes packets, each with the cycle in which it is made."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from neurosim.arrays import Indices, Ints, Records
from neurosim.deploy.axons import Axons, Placement
from neurosim.engine.jit import i64, inlined, kernel, u64
from neurosim.engine.neurons import ACTIVE
from neurosim.engine.program import slots


class Cores(NamedTuple):
    starts: Ints
    """Where each endpoint begins in `slot` and `row`, which list its neurons in the order of its walk."""
    slot: Indices
    row: Indices
    updates_before: Ints
    """For each place in that list and for its end, the compartments of all earlier neurons."""
    unit_cycles: Ints
    """[endpoint, 3]: an update, the extra for an active one, and sending a packet."""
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
    unit_cycles = np.tile([time["neuron_update"], time["active_update"], time["packet_send"]], (len(receive), 1))
    unit_cycles[placement.input_port] = 0, 0, time["input_packet"]

    work = sparse.vstack([_work_plus_one(axons, time) for axons in tables.values()], format="csr")
    work.data += receive[work.indices] - 1
    # Targets go in the order of their places, which makes each branch of a multicast tree one run of them.
    by_place = np.lexsort(placement.places.T[::-1])
    work = sparse.csr_array((work.data, np.argsort(by_place)[work.indices], work.indptr), work.shape)
    work.sort_indices()
    n_rows = [axons.targets.shape[0] for axons in tables.values()]
    first_rows = np.cumsum(n_rows) - n_rows
    row = np.concatenate([axons.row + first for axons, first in zip(tables.values(), first_rows, strict=True)])
    spikes = [not p.off_chip and not pipeline.sends_values(p.name) for p in pipeline.network.populations]

    endpoint = np.concatenate([axons.endpoint for axons in tables.values()])
    walk = np.argsort(endpoint, kind="stable")
    walk = walk[(endpoint[walk] != placement.input_port) | (np.diff(work.indptr)[row[walk]] > 0)]
    populations = pipeline.network.populations
    compartments = np.repeat([p.compartments for p in populations], [p.size for p in populations])
    return Cores(
        starts=np.searchsorted(endpoint[walk], np.arange(placement.n_endpoints + 1)),
        slot=slots(pipeline.network)[walk].astype(np.uint32),
        row=row[walk].astype(np.uint32),
        updates_before=np.concatenate([[0], np.cumsum(compartments[walk])]),
        unit_cycles=unit_cycles,
        spike_cycles=np.repeat(spikes, n_rows) * time["spike"],
        axon_starts=work.indptr.astype(np.int64),
        axon_target=by_place[work.indices].astype(np.uint32),
        axon_work=work.data,
        multicast=hardware.noc.multicast,
        graded=hardware.neuron.graded_spikes,
    )


def _work_plus_one(axons: Axons, time: dict[str, int]) -> "sparse.csr_array[np.int64]":
    """The extra cycle keeps an axon in the sparse matrix when its synapses take no time."""
    return sum((fan.operations * time[fan.operation] for fan in axons.fans), axons.targets)


@kernel
def make_packets(cores: Cores, activity: NDArray[np.uint16], endpoints: Records, packets: Records) -> int:
    """Walk every core through one frame. Returns the number of deliveries; any past the buffer are not written."""
    slot, axon_starts, count = cores.slot, cores.axon_starts, 0
    for index in range(len(endpoints)):
        update, active, send = (cores.unit_cycles[index, 0], cores.unit_cycles[index, 1], cores.unit_cycles[index, 2])
        endpoints[index]["first"] = count
        now, neuron, last = 0, u64(cores.starts[index]), u64(cores.starts[index + 1])
        while neuron < last:
            before, (neuron, n_active) = neuron, _to_next_event(activity, slot, neuron, last)
            n_updates = cores.updates_before[neuron] - cores.updates_before[before]
            now += n_updates * update + n_active * active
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
