"""Integer counts of every priced event, by population and by endpoint.

They follow from each neuron's totals and the axon table, so they need no pass over the steps.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from neurosim.arrays import Ints
from neurosim.deploy.axons import Placement
from neurosim.engine.activity import Activity
from neurosim.hardware.schema import MAX_CORES
from neurosim.hardware.sections import Energy
from neurosim.network.model import Population

EVENTS = (*Energy.model_fields, "input_event", "spike_count")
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


def sent_events(placement: Placement, activity: Activity) -> Ints:
    """A graded spike carries its count in one event."""
    return activity.firing if placement.hardware.neuron.graded_spikes else activity.events


def count_events(placement: Placement, activity: Activity) -> Counts:
    pipeline, network = placement.pipeline, placement.pipeline.network
    counts = Counts(
        {event: np.zeros(len(network.populations), np.int64) for event in EVENTS},
        {event: np.zeros(placement.n_endpoints, np.int64) for event in EVENTS},
    )
    counts.by_population.update(effective_ac=activity.outcome.effective_acs, overflow=activity.outcome.overflows)
    sent = sent_events(placement, activity)
    for index, population in enumerate(network.populations):
        axons, span = placement.axons[population.name], network.span(population.name)
        if population.is_input:
            counts.add("input_event", index, axons.endpoint, activity.events[span])
        else:
            counts.add("neuron_update", index, axons.endpoint, np.full(population.size, activity.frames))
            counts.add("active_update", index, axons.endpoint, activity.active[span])
            if not pipeline.sends_values(population.name):
                counts.add("spike", index, axons.endpoint, sent[span])
                counts.add("spike_count", index, axons.endpoint, activity.events[span])
        shape = (placement.n_endpoints, axons.targets.shape[0])
        by_row = sparse.csr_array((sent[span], (axons.endpoint, axons.row)), shape=shape)
        _count_packets(counts, placement, population, by_row)
        for fan in axons.fans:
            operations = np.asarray(by_row.sum(axis=0) @ fan.operations)
            counts.add(fan.operation, network.index[fan.projection.target], np.arange(shape[0]), operations)
    return counts


def _count_packets(
    counts: Counts, placement: Placement, population: Population, by_row: "sparse.csr_array[np.int64]"
) -> None:
    index, targets = placement.pipeline.network.index[population.name], placement.axons[population.name].targets
    traffic = (by_row @ targets).tocoo()
    receiver, leaves = traffic.coords[1].astype(np.int64), traffic.coords[1] == placement.output_port
    counts.add("packet_receive", index, receiver, traffic.data * ~leaves)
    counts.add("output_packet", index, receiver, traffic.data * leaves)
    # A route is one sender with the receivers of one packet.
    routes, route = traffic, np.arange(len(receiver))
    if placement.hardware.noc.multicast:
        routes = by_row.tocoo()
        route, receiver = (axis.astype(np.int64) for axis in targets[routes.coords[1]].tocoo().coords)
    sender, packets = routes.coords[0].astype(np.int64), routes.data * (np.bincount(route, minlength=routes.nnz) > 0)
    counts.add("input_packet" if population.is_input else "packet_send", index, sender, packets)
    starts, ends, mesh = placement.places[sender, :2], placement.places[receiver, :2], placement.hardware.mesh
    links = _tree_links(starts, ends, route, (1, 1))
    between_chips = _tree_links(starts, ends, route, (mesh.width, mesh.height))
    counts.add("hop_x", index, sender, packets * (links[0] - between_chips[0]))
    counts.add("hop_y", index, sender, packets * (links[1] - between_chips[1]))
    counts.add("chip_hop", index, sender, packets * between_chips.sum(axis=0))


def _tree_links(starts: Ints, ends: Ints, route: Ints, block: tuple[int, int]) -> Ints:
    """[axis, route]: the borders between blocks of tiles that each XY tree crosses.

    A tree runs along its sender's row, and from there along each column that has a receiver.
    """
    branches, branch = np.unique(route * MAX_CORES + ends[:, 0], return_inverse=True)
    of_route, links = branches // MAX_CORES, np.zeros((2, len(starts)), np.int64)
    starts, ends = starts // block, ends // block
    links[0] = _extents(starts[:, 0], ends[:, 0], route)
    np.add.at(links[1], of_route, _extents(starts[of_route, 1], ends[:, 1], branch))
    return links


def _extents(origins: Ints, points: Ints, group: Ints) -> Ints:
    low, high = origins.copy(), origins.copy()
    np.minimum.at(low, group, points)
    np.maximum.at(high, group, points)
    return high - low


_REPORTED = {
    "spikes": ("spike_count",),
    "spike_events": ("spike",),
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
    "hops": ("hop_x", "hop_y", "chip_hop"),
    "hops_x": ("hop_x",),
    "hops_y": ("hop_y",),
    "chip_hops": ("chip_hop",),
    "overflows": ("overflow",),
}


def reported(events: dict[str, int]) -> dict[str, int]:
    """Counts under the names that a result uses."""
    return {name: sum(events[part] for part in parts) for name, parts in _REPORTED.items() if parts[0] in events}
