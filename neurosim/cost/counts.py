"""Integer counts of every priced event, by population and by endpoint.

They follow from each neuron's totals and the axon table, so they need no pass over the steps.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import sparse

from neurosim.common.arrays import Ints
from neurosim.cost.energy import COMPONENTS
from neurosim.engine.activity import Activity
from neurosim.engine.dynamics.program import neuron_slots
from neurosim.engine.noc.packets import CHIP_HOP, HOP_X, HOP_Y, CoreTables, build_core_tables, count_hops
from neurosim.hardware.sections import EnergySection
from neurosim.mapping.axon_table import AxonTable, MappedNetwork
from neurosim.network.model import Population

_HOPS = {"hop_x": HOP_X, "hop_y": HOP_Y, "chip_hop": CHIP_HOP}


class Arrival(NamedTuple):
    event: str
    population: int
    """The one that is charged."""
    amounts: "sparse.csr_array[np.int64]"
    """[row of the axons, endpoint]"""
    is_added: bool = False
    """They are operations without trained weights, on the way into or out of an added layer."""


class EventsPerSpike(NamedTuple):
    """Of one population's events."""

    population: int
    span: slice
    axons: AxonTable
    sending: dict[str, Ints]
    """For each neuron, like `travel`. Both are charged to it."""
    travel: dict[str, Ints]
    arrivals: list[Arrival]

    def by_row(self, sent: Ints) -> Ints:
        """From the events of every neuron of the network, to those of each row of the axons."""
        rows = np.zeros(self.axons.targets.shape[0], np.int64)
        np.add.at(rows, self.axons.row, sent[self.span])
        return rows


def sent_events(mapped: MappedNetwork, activity: Activity) -> Ints:
    """A graded spike carries its count in one event."""
    return activity.firing if mapped.chip.neuron.graded_spikes else activity.events


def events_per_spike(mapped: MappedNetwork, cores: CoreTables) -> Iterator[EventsPerSpike]:
    network = mapped.deployed.network
    slot = neuron_slots(network)
    hops = count_hops(mapped, cores, np.zeros_like(slot))[0][slot]
    for index, source in enumerate(network.populations):
        axons, span = mapped.axons[source.name], network.span(source.name)
        travel = {event: hops[span, kind] for event, kind in _HOPS.items()}
        arrivals = [Arrival("packet_receive", index, axons.to_cores), Arrival("output_packet", index, axons.to_output)]
        for fan in axons.fans:
            target = network.index[fan.projection.target]
            arrivals.append(Arrival(fan.operation, target, fan.operations, fan.projection.is_added))
        yield EventsPerSpike(index, span, axons, _sending(mapped, source), travel, arrivals)


def _sending(mapped: MappedNetwork, source: Population) -> dict[str, Ints]:
    axons = mapped.axons[source.name]
    targets = np.diff(axons.targets.indptr).astype(np.int64)[axons.row]
    packets = np.minimum(targets, 1) if mapped.chip.noc.multicast else targets
    if source.off_chip:
        return {"input_packet": packets}
    return {"packet_send": packets, "spike": np.full(source.size, int(not mapped.deployed.sends_values(source.name)))}


# By whether an operation takes a real value, and whether only an added layer needs it.
_OPERATIONS = {
    (False, False): "trained_op",
    (True, False): "trained_mac",
    (False, True): "added_op",
    (True, True): "added_mac",
}
EVENTS = (*EnergySection.model_fields, "input_event", "trained_spike", "added_spike", *_OPERATIONS.values())
"""The keys of the YAML's `energy` section, and counts that have no price of their own."""


@dataclass(frozen=True)
class EventCounts:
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


def count_events(mapped: MappedNetwork, activity: Activity, effects: Sequence[EventsPerSpike] = ()) -> EventCounts:
    """The `effects` only save time."""
    counts = EventCounts(
        {event: np.zeros(len(mapped.axons), np.int64) for event in EVENTS},
        {event: np.zeros(mapped.n_endpoints, np.int64) for event in EVENTS},
    )
    on_chip = np.array([not population.off_chip for population in mapped.deployed.network.populations])
    effective_acs = activity.outcome.effective_acs * on_chip
    counts.by_population.update(
        effective_ac=effective_acs, effective_mac=_effective_macs(activity), overflow=activity.outcome.overflows
    )
    sent, everywhere = sent_events(mapped, activity), np.arange(mapped.n_endpoints)
    for own in effects or events_per_spike(mapped, build_core_tables(mapped)):
        at_sender = {event: sent[own.span] * each for event, each in (own.sending | own.travel).items()}
        for event, amounts in (at_sender | neuron_counts(own, activity)).items():
            counts.add(event, own.population, own.axons.endpoint, amounts)
        by_row = own.by_row(sent)
        for arrival in own.arrivals:
            amounts = np.asarray(by_row @ arrival.amounts)
            counts.add(arrival.event, arrival.population, everywhere, amounts)
            if arrival.event in COMPONENTS["synapse"]:
                operation = _OPERATIONS[arrival.event == "mac", arrival.is_added]
                counts.add(operation, arrival.population, everywhere, amounts)
    return counts


def _effective_macs(activity: Activity) -> Ints:
    """For each population, the trained weights that are not zero and through which a real value reached it."""
    deployed = activity.deployed
    network = deployed.network
    macs = np.zeros(len(network.populations), np.int64)
    for projection in deployed.on_chip:
        if deployed.sends_values(projection.source) and not projection.is_added:
            values = activity.events[network.span(projection.source)]
            macs[network.index[projection.target]] += values @ projection.connectivity.nonzero_fan_out()
    return macs


def neuron_counts(own: EventsPerSpike, activity: Activity) -> dict[str, Ints]:
    """For each neuron, the counts that no mapping changes."""
    events = activity.events[own.span]
    deployed = activity.deployed
    population = deployed.network.populations[own.population]
    if population.off_chip:
        return {"input_event": events * (population in deployed.entering)}
    return {
        "neuron_update": np.full(len(events), activity.frames * population.compartments),
        "active_update": activity.active[own.span],
        "added_spike" if population.is_added else "trained_spike": events * own.sending["spike"],
    }


_REPORTED = {
    "spikes": ("trained_spike",),
    "added_spikes": ("added_spike",),
    "spike_events": ("spike",),
    "input_events": ("input_event",),
    "synaptic_ops": ("trained_op",),
    "added_ops": ("added_op",),
    "dense_ops": ("dense_op",),
    "sparse_ops": ("sparse_op",),
    "conv_ops": ("conv_op",),
    "effective_acs": ("effective_ac",),
    "effective_macs": ("effective_mac",),
    "macs": ("trained_mac",),
    "added_macs": ("added_mac",),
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


def reported_counts(events: dict[str, int]) -> dict[str, int]:
    """Counts under the names that a result uses."""
    return {name: sum(events[part] for part in parts) for name, parts in _REPORTED.items() if parts[0] in events}
