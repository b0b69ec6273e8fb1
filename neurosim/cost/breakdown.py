"""A run's counts, energy and memory: for the whole network, for each layer, for each core and for the host."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from neurosim.common.arrays import Ints
from neurosim.cost.ann import AnnWorkload
from neurosim.cost.ann_input import AnnInput
from neurosim.cost.ann_verdict import SnnRun, ann_baseline
from neurosim.cost.counts import EventCounts, reported_counts
from neurosim.cost.energy import EventPrices
from neurosim.cost.uncertainty import LatencyEstimate, TimeBreakdown, assess_trust
from neurosim.engine.activity import Activity
from neurosim.engine.noc.simulator import STALL_CYCLES, STALLS, Timing
from neurosim.hardware.sections import BitsSection
from neurosim.mapping.axon_table import MappedNetwork
from neurosim.mapping.resources import CoreUsage
from neurosim.network.model import Network, Population
from neurosim.results.schema import (
    CoreResult,
    Energy,
    Host,
    HostWork,
    Interval,
    LayerResult,
    Memory,
    PricedCounts,
    TimedSamples,
    Trust,
)


def model_memory(
    network: Network, layers: Sequence[Population], peak_spikes: dict[str, int], bits: BitsSection
) -> Memory:
    """`peak_spikes` holds each layer's spikes in the network's busiest step."""
    trained_neurons = [layer for layer in layers if not layer.is_added]
    return Memory(
        weights=sum(trained.weights for trained in network.trained_into(layers)) * bits.weight,
        potentials=sum(layer.size for layer in trained_neurons) * bits.potential,
        spikes=sum(peak_spikes[layer.name] * layer.address_bits for layer in trained_neurons),
    )


def core_memory(mapped: MappedNetwork, usage: CoreUsage) -> list[Memory]:
    chip = mapped.chip
    states = np.zeros(mapped.mapping.n_cores, np.int64)
    for layer in mapped.deployed.network.layers:
        has_current = layer.neuron is not None and layer.neuron.syn_decay is not None
        np.add.at(states, mapped.mapping.layers[layer.name], layer.compartments + has_current)
    return [
        Memory(
            weights=synapse_bits,
            potentials=n_states * chip.bits.potential,
            spikes=chip.noc.buffer_packets * max(axons - 1, 0).bit_length(),
        )
        for synapse_bits, n_states, axons in zip(
            usage["synapse_bits"].tolist(), states.tolist(), usage["input_axons"].tolist(), strict=True
        )
    ]


# The work of the layers on the host. It is counted, but no price is known for it.


LAYER_COUNTS = ("spikes", "synaptic_ops", "macs", "neuron_updates")
PORT_COUNTS = ("events_to_chip", "events_from_chip")


def host_work(activity: Activity, memory: Memory) -> Host | None:
    """None if the chip runs every layer."""
    layers = {layer.name: _work_of(layer, activity) for layer in activity.deployed.network.host_layers}
    if not layers:
        return None
    counts = {name: sum(work.counts[name] for work in layers.values()) for name in LAYER_COUNTS}
    counts |= _port_events(activity)
    return Host(
        neurons=sum(work.neurons for work in layers.values()),
        weights=sum(work.weights for work in layers.values()),
        counts=counts,
        per_sample=_means(counts, activity),
        memory_bits=memory,
        layers=layers,
    )


def _work_of(layer: Population, activity: Activity) -> HostWork:
    deployed = activity.deployed
    network = deployed.network
    counts = {
        "spikes": 0 if deployed.sends_values(layer.name) or layer.is_added else _events(layer, activity),
        "synaptic_ops": 0,
        "macs": 0,
        "neuron_updates": layer.size * (activity.frames - activity.samples * deployed.depth),
    }
    for projection in network.into(layer.name):
        if not deployed.is_current(projection) and not projection.is_added:
            operations = activity.events[network.span(projection.source)] @ projection.connectivity.fan_out()
            counts["macs" if deployed.sends_values(projection.source) else "synaptic_ops"] += int(operations)
    weights = sum(trained.weights for trained in network.trained_into([layer]))
    return HostWork(neurons=layer.size, weights=weights, counts=counts, per_sample=_means(counts, activity))


def _port_events(activity: Activity) -> dict[str, int]:
    """The spikes, or real values that are not zero, which pass between the host's layers and the chip's."""
    deployed = activity.deployed
    network = deployed.network
    senders = [source for source in deployed.entering if source.on_host]
    read = {p.source for layer in network.host_layers for p in network.into(layer.name)}
    return {
        "events_to_chip": sum(_events(layer, activity) for layer in senders),
        "events_from_chip": sum(_events(layer, activity) for layer in network.layers if layer.name in read),
    }


def _events(population: Population, activity: Activity) -> int:
    return int(activity.events[activity.deployed.network.span(population.name)].sum())


def _means(counts: dict[str, int], activity: Activity) -> dict[str, float]:
    return {name: total / activity.samples for name, total in counts.items()}


def ann_workload(mapped: MappedNetwork, ann_input: AnnInput) -> AnnWorkload:
    """Return the ANN that a mapped network is compared with."""
    deployed = mapped.deployed
    paced_s = (ann_input.lengths.mean() + deployed.depth) * mapped.chip.tick_s
    return AnnWorkload.of(deployed.origin or deployed.network, mapped.chip, ann_input, float(paced_s))


@dataclass(frozen=True)
class CostBreakdown:
    mapped: MappedNetwork
    usage: CoreUsage
    activity: Activity
    counts: EventCounts
    timing: Timing
    """Of all the samples, or of a random draw of them."""
    ann_input: AnnInput

    @property
    def samples(self) -> int:
        return self.activity.samples

    @cached_property
    def _draw(self) -> LatencyEstimate:
        chip = self.mapped.chip
        timing = self.timing
        shortest_step = max(chip.barrier_cycles(self.mapped.mapping.n_tiles), chip.tick_cycles())
        return LatencyEstimate(
            timing.sample_cycles, timing.sample_frames, self.samples, self.activity.frames, shortest_step
        )

    @cached_property
    def latency_s(self) -> float:
        return self._draw.mean_cycles * self.mapped.chip.clock

    @cached_property
    def prices(self) -> EventPrices:
        return EventPrices.of(self.mapped.chip, self.mapped.mapping)

    @cached_property
    def _peak_spikes(self) -> dict[str, int]:
        return dict(zip(self.mapped.deployed.network.index, self.activity.outcome.peak_spikes.tolist(), strict=True))

    @cached_property
    def _ann(self) -> AnnWorkload:
        return ann_workload(self.mapped, self.ann_input)

    @cached_property
    def _held(self) -> dict[str, Ints]:
        """For each layer, its neurons on each core."""
        mapping = self.mapped.mapping
        return {name: np.bincount(cores, minlength=mapping.n_cores) for name, cores in mapping.layers.items()}

    @cached_property
    def _compartments(self) -> Ints:
        """Of all layers, on each core. The memory that a core sets aside for them may be more."""
        layers = self.mapped.deployed.network.layers
        total: Ints = np.sum([self._held[layer.name] * layer.compartments for layer in layers], axis=0)
        return total

    def result_fields(self, with_cores: bool = True) -> dict[str, Any]:
        network, chip = self.mapped.deployed.network, self.mapped.chip
        n_cores = self.mapped.mapping.n_cores
        extra = self._stalls(self.timing.endpoints.sum(axis=0)) | {"overruns": self._draw.total(self.timing.overruns)}
        whole = self._counted(self.counts.total(), n_cores, extra)
        budget = TimeBreakdown(self.mapped, self.counts, self.timing, self._draw)
        shares, trusted = budget.shares(), assess_trust(budget)
        return dict(whole) | {
            "cores_used": n_cores,
            "cores_available": chip.system.n_cores,
            "latency_s": self.latency_s,
            "timed": self._timed(),
            "throughput_per_s": 1 / self.latency_s if self.latency_s else None,
            "power_w": self.prices.power(whole.energy_j, n_cores, self.latency_s),
            "time_shares": shares,
            "trust": trusted,
            "area_mm2": self.prices.area_mm2(n_cores),
            "memory_bits": model_memory(network, network.layers, self._peak_spikes, chip.bits),
            "ann": ann_baseline(self._ann, self._snn(whole.energy_j, trusted, shares)),
            "layers": {layer.name: self._layer(layer) for layer in network.layers},
            "inputs": {source.name: self._input(source) for source in network.populations if self._is_input(source)},
            "host": host_work(self.activity, model_memory(network, network.host_layers, self._peak_spikes, chip.bits)),
            "cores": self._cores() if with_cores else [],
        }

    def _timed(self) -> TimedSamples:
        events, n_cores = self.counts.total(), self.mapped.mapping.n_cores
        low, high = (cycles * self.mapped.chip.clock for cycles in self._draw.interval)
        least, most = (self.prices.energy(events, self.samples, n_cores, end).total for end in (low, high))
        energy = None if least is None or most is None else Interval(low=least, high=most)
        return TimedSamples(samples=len(self._draw.cycles), latency_s=Interval(low=low, high=high), energy_j=energy)

    def _snn(self, energy: Energy, trusted: Trust, shares: dict[str, float]) -> SnnRun:
        events = {event: total / self.samples for event, total in self.counts.total().items()}
        # Under a fixed tick, less traffic only means more waiting.
        is_paced = self.mapped.chip.sync.tick is not None
        traffic = 0 if is_paced else shares["synapse_units"] + shares["network"]
        return SnnRun(
            events,
            self.prices,
            energy,
            trusted.energy_j,
            traffic,
            self.activity.mean_steps,
            self.activity.mean_chip_steps,
            self.mapped.mapping.n_cores,
            self.activity.is_silent(),
        )

    def _counted(self, events: dict[str, int], cores: float, extra: dict[str, int]) -> PricedCounts:
        counts = reported_counts(events) | extra
        return PricedCounts(
            counts=counts,
            per_sample={name: total / self.samples for name, total in counts.items()},
            energy_j=self.prices.energy(events, self.samples, cores, self.latency_s),
        )

    def _stalls(self, stalls: Ints) -> dict[str, int]:
        return {"stalls": self._draw.total(stalls[STALLS]), "stall_cycles": self._draw.total(stalls[STALL_CYCLES])}

    def _is_input(self, source: Population) -> bool:
        return source.is_input or source in self.mapped.deployed.entering

    def _input(self, source: Population) -> PricedCounts:
        return self._counted(self.counts.of_population(self.mapped.deployed.network.index[source.name]), 0, {})

    def _layer(self, layer: Population) -> LayerResult:
        deployed, bits, held = self.mapped.deployed, self.mapped.chip.bits, self._held[layer.name]
        events = self.counts.of_population(deployed.network.index[layer.name])
        # Layers that share a core share its idle power, by their numbers of neurons.
        counted = self._counted(events, float((held * layer.compartments / self._compartments).sum()), {})
        return LayerResult(
            **dict(counted),
            neurons=layer.size,
            cores=int(np.count_nonzero(held)),
            depth=deployed.depths[layer.name],
            spikes=events["trained_spike"] + events["added_spike"],
            added=layer.is_added,
            memory_bits=model_memory(deployed.network, [layer], self._peak_spikes, bits),
            ann=self._ann.cost([layer.name]),
        )

    def _cores(self) -> list[CoreResult]:
        cores = []
        for index, memory in enumerate(core_memory(self.mapped, self.usage)):
            x, y, number = self.mapped.places[index].tolist()
            events = self.counts.of_endpoint(index)
            core = CoreResult(
                x=x,
                y=y,
                core=number,
                layers={name: held[index] for name, held in self._held.items() if held[index]},
                usage={resource: need[index] for resource, need in self.usage.items()},
                memory_bits=memory,
                counts=reported_counts(events) | self._stalls(self.timing.endpoints[index]),
                energy_j=self.prices.energy(events, self.samples, 1, self.latency_s),
            )
            cores.append(core)
        return cores
