"""Integer counts of every kind of event, by population and by endpoint.

They follow from each neuron's totals and the axon table, so they need no pass over the steps.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from neurosim.common.arrays import Ints
from neurosim.common.matrices import row_sums, weighted_rows
from neurosim.engine.activity import Activity
from neurosim.engine.dynamics.slots import neuron_slots
from neurosim.engine.learning.load import LearningLoad
from neurosim.engine.noc.hops import CHIP_HOP, HOP_X, HOP_Y, hops_by_class
from neurosim.engine.noc.packets import CoreTables, build_core_tables
from neurosim.hardware.core_model import CoreModel
from neurosim.hardware.event_kinds import ADDED_COUNTS, EVENT_KINDS, RESULT_COUNTS, kinds, on_variant
from neurosim.hardware.topology import Topology
from neurosim.mapping.array_table import ArrayTable
from neurosim.mapping.axon_table import AxonTable, MappedNetwork
from neurosim.network.connectivity import CountMatrix
from neurosim.network.model import Projection

_HOP_COLUMNS = {"hop_x": HOP_X, "hop_y": HOP_Y, "chip_hop": CHIP_HOP}
_TALLIES = ("input_events", *ADDED_COUNTS, *ADDED_COUNTS.values())
"""The result's counts that are no plain sum of kinds of event, and so are kept under their own names."""
_KINDS_IN_COUNT = {name: [kind.key for kind in kinds() if name in kind.counts] for name in RESULT_COUNTS}


class Arrival(NamedTuple):
    """Events of one kind that a population's packets cause where they arrive."""

    event: str
    population: int
    """The population that is charged for them."""
    amounts: CountMatrix
    """[row of the sender's axon table, endpoint]"""
    is_added: bool = False
    """They are operations without trained weights, on the way into or out of an added layer."""


class EventsPerSpike(NamedTuple):
    """All that one spike, or one real value, of each neuron of a population sets off."""

    population: int
    span: slice
    """The population's place among all neurons."""
    axons: AxonTable
    sending: dict[str, Ints]
    """For each neuron, the events on its own endpoint."""
    hops: dict[str, Ints]
    """For each neuron, the links that its packets cross."""
    arrivals: list[Arrival]

    def by_row(self, sent: Ints) -> Ints:
        """Add up what each neuron of the network sent, for each row of the axon table."""
        rows = np.zeros(self.axons.targets.shape[0], np.int64)
        np.add.at(rows, self.axons.row, sent[self.span])
        return rows

    def of_neurons(self, neurons: Ints) -> Iterator[tuple[str, Ints]]:
        """Yield each kind of event with its amount for some of the neurons, wherever it happens. A kind may repeat."""
        for event, amounts in (self.sending | self.hops).items():
            yield event, amounts[neurons]
        for arrival in self.arrivals:
            yield arrival.event, row_sums(arrival.amounts)[self.axons.row[neurons]]


class EventCounts:
    """How often each kind of event happened over all samples, beside some of the result's counts that have no price."""

    def __init__(self, n_populations: int, kind_of_endpoint: Ints) -> None:
        """On a chip with kinds of core, the events on each variant are also counted under `on_variant`'s name."""
        self._kind_of_endpoint = kind_of_endpoint
        self._variants = np.unique(kind_of_endpoint[kind_of_endpoint > 0]).tolist()
        names = [*EVENT_KINDS, *_TALLIES]
        names += [on_variant(kind.key, variant) for variant in self._variants for kind in kinds() if kind.is_in_core]
        self.by_population = {name: np.zeros(n_populations, np.int64) for name in names}
        self.by_endpoint = {name: np.zeros(len(kind_of_endpoint), np.int64) for name in names}

    def add(self, event: str, population: int, endpoints: Ints, amounts: Ints, is_added: bool = False) -> None:
        """Charge a population for some events on each of the `endpoints`. `is_added` marks an added layer's work."""
        if event not in self.by_endpoint:
            raise KeyError(f"'{event}' is no kind of event. Give it an entry in hardware/event_kinds.py.")
        if is_added:
            event = ADDED_COUNTS[event]
        self.by_population[event][population] += amounts.sum()
        np.add.at(self.by_endpoint[event], endpoints, amounts)
        for variant in self._variants:
            if on_variant(event, variant) in self.by_endpoint:
                is_there = self._kind_of_endpoint[endpoints] == variant
                self.add(on_variant(event, variant), population, endpoints[is_there], amounts[is_there])

    def total(self) -> dict[str, int]:
        totals = np.sum(list(self.by_population.values()), axis=1)
        return dict(zip(self.by_population, totals.tolist(), strict=True))

    def of_population(self, index: int) -> dict[str, int]:
        return {event: int(counts[index]) for event, counts in self.by_population.items()}


def one_by_one(counts: Mapping[str, Ints]) -> list[dict[str, int]]:
    """Return a dictionary of Python's integers for each place in the arrays."""
    return [dict(zip(counts, own, strict=True)) for own in np.array(list(counts.values()), np.int64).T.tolist()]


def count_events(mapped: MappedNetwork, activity: Activity, effects: Sequence[EventsPerSpike] = ()) -> EventCounts:
    """Count the events of a mapped network. Giving its `events_per_spike` as `effects` only saves time."""
    populations = mapped.deployed.network.populations
    counts = EventCounts(len(populations), mapped.kind_of_endpoint)
    sent = sent_events(mapped, activity)
    for effect in effects or events_per_spike(mapped, build_core_tables(mapped)):
        _count_at_sender(counts, mapped.core, effect, sent, activity)
        _count_at_receivers(counts, effect, sent)
    _count_barriers(counts, mapped, activity.frames)
    for event, population, amounts in learning_events(mapped, activity):
        counts.add(event, population, np.arange(len(amounts)), amounts)
    if arrays := ArrayTable.of(mapped):
        for event, population, amounts in arrays.amounts(activity.array_tallies):
            counts.add(event, population, np.arange(len(amounts)), amounts)
    is_on_chip = np.array([not population.off_chip for population in populations])
    # The engine counts these for whole populations only.
    counts.by_population["effective_acs"] = activity.outcome.effective_acs * is_on_chip
    counts.by_population["effective_macs"] = _effective_macs(activity)
    counts.by_population["overflows"] = activity.outcome.overflows
    return counts


def events_of_empty_steps(mapped: MappedNetwork, frames: int) -> dict[str, int]:
    """Return the events of so many chip steps in which no neuron has any work."""
    network = mapped.deployed.network
    counts = EventCounts(len(network.populations), mapped.kind_of_endpoint)
    for layer in network.layers:
        for event, each in mapped.core.events_per_step(layer).items():
            amounts = np.full(layer.size, frames * each)
            counts.add(event, network.index[layer.name], mapped.axons[layer.name].endpoint, amounts)
    _count_barriers(counts, mapped, frames)
    return counts.total()


def reported_counts(events: Mapping[str, Any]) -> dict[str, Any]:
    """Return some `EventCounts`, as numbers or as arrays, under the names that a result uses."""
    reported = {}
    for name, parts in _KINDS_IN_COUNT.items():
        if name in events:
            reported[name] = events[name]
        elif parts:
            reported[name] = sum(events[part] for part in parts)
    return reported


def _count_at_sender(
    counts: EventCounts, core: CoreModel, effect: EventsPerSpike, sent: Ints, activity: Activity
) -> None:
    index = effect.population
    source = activity.deployed.network.populations[index]
    endpoints = effect.axons.endpoint
    for event, amounts in neuron_unit_events(core, effect, sent, activity).items():
        counts.add(event, index, endpoints, amounts)
    for event, hops in effect.hops.items():
        counts.add(event, index, endpoints, sent[effect.span] * hops)
    # These two count each of the spikes that a graded spike carries.
    if source in activity.deployed.entering:
        counts.add("input_events", index, endpoints, activity.events[effect.span])
    elif not source.off_chip and not activity.deployed.sends_values(source.name):
        counts.add("spikes", index, endpoints, activity.events[effect.span], source.is_added)


def _count_barriers(counts: EventCounts, mapped: MappedNetwork, frames: int) -> None:
    """A step belongs to a whole chip, so layers and cores share the count by their numbers of neurons."""
    network = mapped.deployed.network
    n_neurons = sum(layer.size for layer in network.layers)
    shares = np.diff(np.arange(n_neurons + 1) * (frames * barriers_per_step(mapped)) // n_neurons)
    for layer in network.layers:
        counts.add("barrier", network.index[layer.name], mapped.axons[layer.name].endpoint, shares[: layer.size])
        shares = shares[layer.size :]


def barriers_per_step(mapped: MappedNetwork) -> int:
    """Return the number of chips in use."""
    return Topology.of(mapped.chip).n_chips_with(mapped.mapping.places)


def learning_events(mapped: MappedNetwork, activity: Activity) -> Iterator[tuple[str, int, Ints]]:
    """Yield a kind of event that learning causes, the population that is charged, and the amount on each endpoint."""
    if learning := activity.outcome.learning:
        for event, layer, amounts in LearningLoad(mapped).events(learning.work, np.array([activity.samples])):
            yield event, mapped.deployed.network.index[layer], amounts[0]


def _count_at_receivers(counts: EventCounts, effect: EventsPerSpike, sent: Ints) -> None:
    sent_by_row = effect.by_row(sent)
    for arrival in (own for own in effect.arrivals if own.amounts.nnz):
        amounts = weighted_rows(sent_by_row, arrival.amounts)
        endpoints = np.arange(len(amounts))
        counts.add(arrival.event, arrival.population, endpoints, amounts)
        total = EVENT_KINDS[arrival.event].counts[-1]
        if total in ADDED_COUNTS:
            counts.add(total, arrival.population, endpoints, amounts, arrival.is_added)


def neuron_unit_events(core: CoreModel, effect: EventsPerSpike, sent: Ints, activity: Activity) -> dict[str, Ints]:
    """Return, for each neuron of a population, the events of its updates and of sending its spikes."""
    source = activity.deployed.network.populations[effect.population]
    per_step = core.events_per_step(source)
    events = {event: np.full(source.size, activity.frames * each) for event, each in per_step.items()}
    if not source.off_chip:
        events["active_update"] = activity.active[effect.span]
    for event, each in effect.sending.items():
        events[event] = events.get(event, 0) + sent[effect.span] * each
    return events


def sent_events(mapped: MappedNetwork, activity: Activity) -> Ints:
    return mapped.core.events_sent(activity.events, activity.firing)


def events_per_spike(mapped: MappedNetwork, cores: CoreTables) -> Iterator[EventsPerSpike]:
    """Yield what a spike sets off, for each population."""
    network = mapped.deployed.network
    hops_by_neuron = hops_by_class(mapped, cores).take(cores.class_of_slot[neuron_slots(network)], axis=0)
    for index, source in enumerate(network.populations):
        axons = mapped.axons[source.name]
        span = network.span(source.name)
        hops = {event: hops_by_neuron[span, column] for event, column in _HOP_COLUMNS.items()}
        arrivals = [Arrival("packet_receive", index, axons.to_cores), Arrival("output_packet", index, axons.to_output)]
        for fan in axons.fans:
            target = network.index[fan.projection.target]
            arrivals.append(Arrival(fan.operation, target, fan.operations, fan.projection.is_added))
            if mapped.chip.technology and not fan.projection.analog:
                arrivals.append(Arrival("weight_word", target, fan.words(mapped)))
        sending = mapped.core.events_per_spike(source, mapped.deployed.sends_values(source.name), axons.n_targets)
        yield EventsPerSpike(index, span, axons, sending, hops, arrivals)


def events_of(population: str, activity: Activity) -> Ints:
    """Return the spikes, or the real values that are not zero, of each of a population's neurons."""
    return activity.events[activity.deployed.network.span(population)]


def trained_operations(projections: Iterable[Projection], activity: Activity) -> dict[str, int]:
    """Return the `synaptic_ops` and the `macs` through some projections' trained weights, whatever runs them."""
    counts = {"synaptic_ops": 0, "macs": 0}
    for projection in projections:
        if not projection.is_added:
            name = "macs" if activity.deployed.sends_values(projection.source) else "synaptic_ops"
            counts[name] += int(events_of(projection.source, activity) @ projection.connectivity.fan_out())
    return counts


def _effective_macs(activity: Activity) -> Ints:
    """Return, for each population, how often a real value reached it through a trained weight that is not zero."""
    deployed = activity.deployed
    macs = np.zeros(len(deployed.network.populations), np.int64)
    for projection in deployed.on_chip:
        if deployed.sends_values(projection.source) and not projection.is_added:
            target = deployed.network.index[projection.target]
            macs[target] += events_of(projection.source, activity) @ projection.connectivity.nonzero_fan_out()
    return macs
