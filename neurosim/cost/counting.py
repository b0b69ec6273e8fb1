"""Integer counts of every priced event, by population and by endpoint.

They follow from each neuron's totals and the axon table, so they need no pass over the steps.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from neurosim.arrays import Ints
from neurosim.cost.effects import Effects, effects_of, sent_events
from neurosim.cost.energy import COMPONENTS
from neurosim.deploy.axons import Placement
from neurosim.engine.activity import Activity
from neurosim.engine.cores import build_cores
from neurosim.hardware.sections import Energy

# By whether an operation takes a real value, and whether only an added layer needs it.
_OPERATIONS = {
    (False, False): "trained_op",
    (True, False): "trained_mac",
    (False, True): "added_op",
    (True, True): "added_mac",
}
EVENTS = (*Energy.model_fields, "input_event", "trained_spike", "added_spike", *_OPERATIONS.values())
"""The keys of the YAML's `energy` section, and counts that have no price of their own."""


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


def count_events(placement: Placement, activity: Activity, effects: Sequence[Effects] = ()) -> Counts:
    """The `effects` only save time."""
    counts = Counts(
        {event: np.zeros(len(placement.axons), np.int64) for event in EVENTS},
        {event: np.zeros(placement.n_endpoints, np.int64) for event in EVENTS},
    )
    on_chip = np.array([not population.off_chip for population in placement.pipeline.network.populations])
    effective_acs = activity.outcome.effective_acs * on_chip
    counts.by_population.update(
        effective_ac=effective_acs, effective_mac=_effective_macs(activity), overflow=activity.outcome.overflows
    )
    sent, everywhere = sent_events(placement, activity), np.arange(placement.n_endpoints)
    for own in effects or effects_of(placement, build_cores(placement)):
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
    pipeline = activity.pipeline
    network = pipeline.network
    macs = np.zeros(len(network.populations), np.int64)
    for projection in pipeline.on_chip:
        if pipeline.sends_values(projection.source) and not projection.is_added:
            values = activity.events[network.span(projection.source)]
            macs[network.index[projection.target]] += values @ projection.connectivity.nonzero_fan_out()
    return macs


def neuron_counts(own: Effects, activity: Activity) -> dict[str, Ints]:
    """For each neuron, the counts that no mapping changes."""
    events = activity.events[own.span]
    pipeline = activity.pipeline
    population = pipeline.network.populations[own.population]
    if population.off_chip:
        return {"input_event": events * (population in pipeline.entering)}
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


def reported(events: dict[str, int]) -> dict[str, int]:
    """Counts under the names that a result uses."""
    return {name: sum(events[part] for part in parts) for name, parts in _REPORTED.items() if parts[0] in events}
