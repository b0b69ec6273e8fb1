"""Integer counts of every priced event, by population and by endpoint.

They follow from each neuron's totals and the axon table, so they need no pass over the steps.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from neurosim.arrays import Ints
from neurosim.cost.effects import Effects, effects_of, sent_events
from neurosim.deploy.axons import Placement
from neurosim.engine.activity import Activity
from neurosim.engine.cores import build_cores
from neurosim.hardware.sections import Energy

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


def count_events(placement: Placement, activity: Activity, effects: Sequence[Effects] = ()) -> Counts:
    """The `effects` only save time."""
    counts = Counts(
        {event: np.zeros(len(placement.axons), np.int64) for event in EVENTS},
        {event: np.zeros(placement.n_endpoints, np.int64) for event in EVENTS},
    )
    on_chip = np.array([not population.off_chip for population in placement.pipeline.network.populations])
    effective_acs = activity.outcome.effective_acs * on_chip
    counts.by_population.update(effective_ac=effective_acs, overflow=activity.outcome.overflows)
    sent, everywhere = sent_events(placement, activity), np.arange(placement.n_endpoints)
    for own in effects or effects_of(placement, build_cores(placement)):
        at_sender = {event: sent[own.span] * each for event, each in (own.sending | own.travel).items()}
        for event, amounts in (at_sender | neuron_counts(own, activity)).items():
            counts.add(event, own.population, own.axons.endpoint, amounts)
        by_row = own.by_row(sent)
        for event, population, amounts_by_row in own.arrivals:
            counts.add(event, population, everywhere, np.asarray(by_row @ amounts_by_row))
    return counts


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
        "spike_count": events * own.sending["spike"],
    }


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
