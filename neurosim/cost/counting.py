"""Integer counts of every priced event, by population and by endpoint.

They follow from each neuron's totals and the axon table, so they need no pass over the steps.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from neurosim.arrays import Ints
from neurosim.deploy.axons import Axons, Placement
from neurosim.hardware.schema import Energy
from neurosim.network.model import Population

EVENTS = (*Energy.model_fields, "input_event", "effective_ac")
"""The keys of the YAML's `energy` section, and two that have no price."""


@dataclass(frozen=True)
class Counts:
    by_population: dict[str, Ints]
    by_endpoint: dict[str, Ints]

    def total(self) -> dict[str, int]:
        return {event: int(counts.sum()) for event, counts in self.by_population.items()}

    def of_population(self, index: int) -> dict[str, int]:
        return {event: int(counts[index]) for event, counts in self.by_population.items()}

    def of_endpoint(self, index: int) -> dict[str, int]:
        return {event: int(counts[index]) for event, counts in self.by_endpoint.items()}

    def add(self, event: str, population: int, endpoints: Ints, amounts: Ints) -> None:
        self.by_population[event][population] += amounts.sum()
        np.add.at(self.by_endpoint[event], endpoints, amounts)


def count_events(placement: Placement, events: Ints, active: Ints, effective_acs: Ints, frames: int) -> Counts:
    """`events` and `active` are each neuron's totals over all `frames`, the chip steps of all samples."""
    pipeline, network = placement.pipeline, placement.pipeline.network
    counts = Counts(
        {event: np.zeros(len(network.populations), np.int64) for event in EVENTS},
        {event: np.zeros(placement.n_endpoints, np.int64) for event in EVENTS if event != "effective_ac"},
    )
    counts.by_population["effective_ac"] = effective_acs
    for index, population in enumerate(network.populations):
        axons, span = placement.axons[population.name], network.span(population.name)
        if population.is_input:
            counts.add("input_event", index, axons.endpoint, events[span])
        else:
            counts.add("neuron_update", index, axons.endpoint, np.full(population.size, frames))
            counts.add("active_update", index, axons.endpoint, active[span])
            if not pipeline.sends_values(population.name):
                counts.add("spike", index, axons.endpoint, events[span])
        sent = sparse.csr_array(
            (events[span], (axons.endpoint, axons.row)), shape=(placement.n_endpoints, axons.targets.shape[0])
        )
        _count_packets(counts, placement, population, sent @ axons.targets)
        _count_operations(counts, placement, axons, sent.sum(axis=0))
    return counts


def _count_packets(
    counts: Counts, placement: Placement, population: Population, traffic: "sparse.csr_array[np.int64]"
) -> None:
    index, pairs = placement.pipeline.network.index[population.name], traffic.tocoo()
    sender, receiver = (ends.astype(np.int64) for ends in pairs.coords)
    packets, leaves = pairs.data, receiver == placement.output_port
    distance = np.abs(placement.places[sender] - placement.places[receiver])
    counts.add("input_packet" if population.is_input else "packet_send", index, sender, packets)
    counts.add("packet_receive", index, receiver, packets * ~leaves)
    counts.add("output_packet", index, receiver, packets * leaves)
    counts.add("hop_x", index, sender, packets * distance[:, 0])
    counts.add("hop_y", index, sender, packets * distance[:, 1])


def _count_operations(counts: Counts, placement: Placement, axons: Axons, per_row: Ints) -> None:
    for fan in axons.fans:
        target = placement.pipeline.network.index[fan.projection.target]
        counts.add(fan.operation, target, np.arange(placement.n_endpoints), np.asarray(per_row @ fan.synapses))


_REPORTED = {
    "spikes": ("spike",),
    "input_events": ("input_event",),
    "synaptic_ops": ("dense_op", "sparse_op", "conv_op"),
    "dense_ops": ("dense_op",),
    "sparse_ops": ("sparse_op",),
    "conv_ops": ("conv_op",),
    "effective_acs": ("effective_ac",),
    "macs": ("mac",),
    "neuron_updates": ("neuron_update",),
    "active_updates": ("active_update",),
    "packets": ("packet_send", "input_packet"),
    "input_packets": ("input_packet",),
    "output_packets": ("output_packet",),
    "packets_received": ("packet_receive", "output_packet"),
    "hops": ("hop_x", "hop_y"),
    "hops_x": ("hop_x",),
    "hops_y": ("hop_y",),
}


def reported(events: dict[str, int]) -> dict[str, int]:
    """Counts under the names that a result uses."""
    return {name: sum(events[part] for part in parts) for name, parts in _REPORTED.items() if parts[0] in events}
