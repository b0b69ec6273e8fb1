"""A run's counts, energy, time and memory: for the whole network, for each layer, for each core and for the host."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from neurosim.common.arrays import Doubles, Ints
from neurosim.cost.ann import AnnWorkload
from neurosim.cost.ann_input import AnnInput
from neurosim.cost.ann_on_chip import ChipAnnWork, ann_work_on_chip
from neurosim.cost.ann_verdict import SnnRun, ann_baseline
from neurosim.cost.counts import (
    EventCounts,
    EventsPerSpike,
    events_of,
    events_of_empty_steps,
    one_by_one,
    reported_counts,
    trained_operations,
)
from neurosim.cost.energy import EventPrices, PriceValues
from neurosim.cost.streaming import StreamedRun
from neurosim.cost.uncertainty import LatencyEstimate, TimeBreakdown, assess_trust
from neurosim.engine.activity import Activity
from neurosim.engine.learning.tables import target_spans
from neurosim.engine.noc.timing import STALL_CYCLES, STALLS, Timing
from neurosim.hardware.topology import Topology
from neurosim.mapping.array_table import crossbars_in_use
from neurosim.mapping.axon_table import MappedNetwork
from neurosim.mapping.checker import FittedNetwork
from neurosim.network.head import Head
from neurosim.network.model import Population
from neurosim.results.parts import Interval, Span
from neurosim.results.schema import (
    CoreResult,
    Costs,
    Energy,
    Host,
    HostWork,
    LayerResult,
    Learning,
    Memory,
    PricedCounts,
    TimedSamples,
    Trust,
)

LAYER_COUNTS = ("spikes", "synaptic_ops", "macs", "neuron_updates")
"""What is counted for a layer on the host. No price is known for any of it."""
PORT_COUNTS = ("events_to_chip", "events_from_chip")
"""The spikes, or real values that are not zero, which pass between the host's layers and the chip's."""


class OtherWork(NamedTuple):
    """What the same mapped network would do if it were used otherwise. Like its counts, this needs no prices."""

    pipelined: dict[str, int]
    as_ann: ChipAnnWork | None

    @classmethod
    def of(
        cls,
        mapped: MappedNetwork,
        activity: Activity,
        counts: EventCounts,
        ann_input: AnnInput,
        effects: Sequence[EventsPerSpike],
    ) -> "OtherWork":
        filling = events_of_empty_steps(mapped, activity.samples * mapped.deployed.depth)
        pipelined = {event: total - filling.get(event, 0) for event, total in counts.total().items()}
        return cls(pipelined, ann_work_on_chip(mapped, activity, ann_workload(mapped, ann_input), effects))


def price_run(
    fitted: FittedNetwork,
    activity: Activity,
    counts: EventCounts,
    timing: Timing,
    ann_input: AnnInput,
    *,
    other_work: OtherWork | None = None,
    values: PriceValues | None = None,
    with_cores: bool = True,
) -> Costs:
    """Return what a run costs. The `timing` is that of all the samples, or of a random draw of them.

    Where `values` has arrays in place of some of the chip's prices, each figure that follows from them is an array.
    """
    ann = ann_workload(fitted.mapped, ann_input)
    return _PricedRun(fitted, activity, counts, timing, ann, values or {}).costs(other_work, with_cores)


def ann_workload(mapped: MappedNetwork, ann_input: AnnInput) -> AnnWorkload:
    """Return the ANN that a mapped network is compared with."""
    deployed = mapped.deployed
    paced_s = (ann_input.lengths.mean() + deployed.depth) * mapped.chip.tick_s
    network = deployed.origin or deployed.network
    return AnnWorkload.of(network, mapped.chip, ann_input, float(paced_s), in_turns=mapped.turns is not None)


@dataclass
class _PricedRun:
    """A run with its prices and its latency, from which each part of its `Costs` is built."""

    fitted: FittedNetwork
    activity: Activity
    counts: EventCounts
    timing: Timing
    ann: AnnWorkload
    values: PriceValues

    def __post_init__(self) -> None:
        mapping = self.fitted.mapping
        self.chip = self.fitted.mapped.chip
        self.deployed = self.fitted.mapped.deployed
        self.network = self.deployed.network
        self.n_cores = mapping.n_cores
        self.prices = EventPrices.of(self.chip, mapping, self.values)
        self._mean_prices = self.prices.averaged(self.counts.total())
        self.draw = LatencyEstimate(
            cycles=self.timing.sample_cycles,
            chip_steps=self.timing.sample_frames,
            samples=self.activity.samples,
            frames=self.activity.frames,
            shortest_step=max(self.chip.barrier_cycles(mapping.n_tiles), self.chip.tick_cycles()),
            interval_of_sum=self.timing.interval,
        )
        self.latency_s = self.draw.mean_cycles * self.chip.clock
        self.neurons_by_core = {name: np.bincount(own, minlength=self.n_cores) for name, own in mapping.layers.items()}

    def costs(self, other_work: OtherWork | None, with_cores: bool) -> Costs:
        timed_counts = self._stalls(self.timing.endpoints.sum(axis=0))
        timed_counts["overruns"] = self.draw.total(self.timing.overruns)
        whole = self._priced(self.counts.total(), self.n_cores, **timed_counts)
        time = TimeBreakdown(self.fitted.mapped, self.counts, self.timing, self.draw)
        trust = assess_trust(time, self.values, whole.energy_j.total)
        as_ann = other_work.as_ann if other_work else None
        on_chip_j = as_ann.energy_j(self._mean_prices, self.n_cores) if as_ann else None
        streamed = StreamedRun(time, self.activity, self.values)
        step_time_s = self.ann.data and self.ann.data.step_time_s
        # A sample must wait for what the last one has learnt.
        pipelined = streamed.pipelined(other_work.pipelined) if other_work and not self.network.learns else None
        return Costs(
            **dict(whole),
            samples=self.activity.samples,
            steps=self.activity.steps,
            mean_steps=self.activity.mean_steps,
            chip_steps=self.activity.chip_steps,
            cores_used=self.n_cores,
            cores_available=Topology.of(self.chip).usable_cores,
            chips_used=Topology.of(self.chip).n_chips_with(self.fitted.mapping.places),
            crossbars=crossbars_in_use(self.fitted.mapped),
            fit=self.fitted.fit,
            latency_s=self.latency_s,
            timed=self._timed_samples(),
            throughput_per_s=1 / self.latency_s if self.latency_s else None,
            real_time=streamed.real_time(step_time_s, trust.latency_s, self.ann) if step_time_s else None,
            pipelined=pipelined,
            time_shares=time.shares(),
            power_w=self.prices.power(whole.energy_j, self.n_cores, self.latency_s),
            embedded_energy_j=self._embedded_energy(trust),
            area_mm2=self.prices.area_mm2(self.n_cores),
            die_area_mm2=self.prices.die_area_mm2,
            trust=trust,
            memory_bits=self._model_memory(self.network.layers),
            ann=ann_baseline(self.ann, self._snn_run(whole.energy_j, trust, time.shares()), on_chip_j, self.values),
            layers=self._layers(),
            inputs=self._inputs(),
            host=self._host(),
            learning=self._learning(),
            cores=self._cores() if with_cores else [],
        )

    def _priced(self, events: dict[str, int], cores: float | list[float], **timed_counts: int) -> PricedCounts:
        counts = reported_counts(events) | timed_counts
        energy = self.prices.energy(events, self.activity.samples, cores, self.latency_s)
        return PricedCounts(counts=counts, per_sample=self._per_sample(counts), energy_j=energy)

    def _by_kind(self, shares: Doubles) -> list[float]:
        """Add up a share of each core in use, for each kind of core."""
        mapped = self.fitted.mapped
        kind = mapped.kind_of_endpoint[: self.n_cores]
        return [float(shares[kind == own].sum()) for own in range(len(mapped.core.kinds))]

    def _per_sample(self, counts: dict[str, int]) -> dict[str, float]:
        return {name: total / self.activity.samples for name, total in counts.items()}

    def _stalls(self, stalls: Ints) -> dict[str, int]:
        return {"stalls": self.draw.total(stalls[STALLS]), "stall_cycles": self.draw.total(stalls[STALL_CYCLES])}

    def _timed_samples(self) -> TimedSamples:
        events = self.counts.total()
        shortest, longest = (cycles * self.chip.clock for cycles in self.draw.interval)
        least = self.prices.energy(events, self.activity.samples, self.n_cores, shortest).total
        most = self.prices.energy(events, self.activity.samples, self.n_cores, longest).total
        return TimedSamples(
            samples=len(self.draw.cycles),
            steps=self.timing.timed_steps or self.draw.timed_frames,
            all_steps=self.draw.frames,
            latency_s=Interval(low=shortest, high=longest),
            energy_j=None if least is None or most is None else Interval(low=least, high=most),
        )

    def _embedded_energy(self, trust: Trust) -> Span:
        """The processors are taken to run for as long as the sample does. What they add to its time is not known."""
        if self.prices.embedded_power is None:
            return Span.of(None)
        low, high = (EventPrices.of(chip, values=self.values) for chip in self.chip.at_ends_of_ranges())
        powers = (self.prices.embedded_power, low.embedded_power, high.embedded_power)
        seconds = (self.latency_s, trust.latency_s.low, trust.latency_s.high)
        return Span.of(*(None if watts is None else watts * time for watts, time in zip(powers, seconds, strict=True)))

    def _snn_run(self, energy: Energy, trust: Trust, time_shares: dict[str, float]) -> SnnRun:
        # Under a fixed tick, less traffic only means more waiting.
        traffic_share = 0 if self.chip.sync.tick else time_shares["synapse_units"] + time_shares["network"]
        turns = self.fitted.mapped.turns
        return SnnRun(
            events=self._per_sample(self.counts.total()),
            prices=self._mean_prices,
            energy=energy,
            certainty=trust.energy_j,
            latency_s=self.latency_s,
            traffic_share=traffic_share,
            steps=self.activity.mean_steps,
            chip_steps=self.activity.mean_steps if turns else self.activity.mean_chip_steps,
            cores_used=self.n_cores,
            is_silent=self.activity.is_silent(),
            fixed_dram_bits=turns.bits_in_any_sample(round(self.activity.mean_steps)) if turns else 0,
        )

    def _model_memory(self, layers: Sequence[Population]) -> Memory:
        """Return the bits that some layers need on any chip of these widths, with the spikes of the busiest step."""
        trained_layers = [layer for layer in layers if not layer.is_added]
        n_variables = sum(own.size * (len(own.equations.state) if own.equations else 1) for own in trained_layers)
        peak_spikes = self.activity.outcome.peak_spikes
        index = self.network.index
        return Memory(
            weights=sum(self._weight_bits(layers).values()),
            potentials=n_variables * self.chip.bits.potential,
            spikes=sum(int(peak_spikes[index[layer.name]]) * layer.address_bits for layer in trained_layers),
        )

    def _weight_bits(self, layers: Sequence[Population]) -> dict[str, int]:
        """Return the bits of each trained layer of weights. One that feeds several layers has the widest's width."""
        bits = self.chip.bits
        by_width = sorted(layers, key=lambda layer: bits.weight_of(layer.name))
        return {
            trained.name: trained.weights * bits.weight_of(layer.name)
            for layer in by_width
            for trained in self.network.trained_into([layer])
        }

    def _n_weights(self, layers: Sequence[Population]) -> int:
        return sum(trained.weights for trained in self.network.trained_into(layers))

    def _inputs(self) -> dict[str, PricedCounts]:
        return {
            source.name: self._priced(self.counts.of_population(index), cores=0)
            for index, source in enumerate(self.network.populations)
            if source.is_input or source in self.deployed.entering
        }

    def _layers(self) -> dict[str, LayerResult]:
        compartments = {
            layer.name: self.neurons_by_core[layer.name] * layer.compartments for layer in self.network.layers
        }
        all_compartments = sum(compartments.values())
        results = {}
        for layer in self.network.layers:
            events = self.counts.of_population(self.network.index[layer.name])
            # Layers that share a core share its idle power, by their numbers of compartments.
            share_of_cores = self._by_kind(compartments[layer.name] / all_compartments)
            results[layer.name] = LayerResult(
                **dict(self._priced(events, share_of_cores)),
                neurons=layer.size,
                cores=int(np.count_nonzero(self.neurons_by_core[layer.name])),
                depth=self.deployed.depths[layer.name],
                spikes=events["spikes"] + events["added_spikes"],
                added=layer.is_added,
                memory_bits=self._model_memory([layer]),
                ann=self.ann.cost([layer.name]),
            )
        return results

    def _cores(self) -> list[CoreResult]:
        by_endpoint = self.counts.by_endpoint
        tables = (self.neurons_by_core, self.fitted.usage, by_endpoint, reported_counts(by_endpoint))
        # The ports, which are the last endpoints, fall away.
        return [self._core(index, *own) for index, own in enumerate(zip(*map(one_by_one, tables), strict=False))]

    def _core(
        self, index: int, neurons: dict[str, int], usage: dict[str, int], events: dict[str, int], counts: dict[str, int]
    ) -> CoreResult:
        x, y, number = self.fitted.mapping.places[index].tolist()
        layers = {name: n for name, n in neurons.items() if n}
        n_states = sum(n * self.network[name].stored_values for name, n in layers.items())
        mapped = self.fitted.mapped
        own_kind = [float(kind == mapped.kind_of_endpoint[index]) for kind in range(len(mapped.core.kinds))]
        if self.fitted.mapped.turns:
            n_states = usage["neurons"]
        axon_address_bits = max(usage["input_axons"] - 1, 0).bit_length()
        return CoreResult(
            x=x,
            y=y,
            core=number,
            layers=layers,
            usage=usage,
            memory_bits=Memory(
                weights=usage["synapse_bits"],
                potentials=n_states * self.chip.bits.potential,
                spikes=self.chip.noc.buffer_packets * axon_address_bits,
            ),
            counts=counts | self._stalls(self.timing.endpoints[index]),
            energy_j=self.prices.energy(events, self.activity.samples, own_kind, self.latency_s),
        )

    def _learning(self) -> Learning | None:
        outcome = self.activity.outcome.learning
        if outcome is None:
            return None
        network = self.network
        plastic = list(zip(network.plastic, target_spans(network), strict=True))
        hosted = [span for projection, span in plastic if network[projection.target].on_host]
        has_homeostasis = "homeostasis" in self.chip.learning.rules
        adapted = [p for p in network.populations if p.homeostasis and (p.on_host or not has_homeostasis)]
        rewarded = [p for p in self.deployed.on_chip if p.rule and p.rule.needs_reward]
        n_eligibilities = sum(projection.connectivity.weights.size for projection in rewarded)
        trace_bits = int(np.sum(self.fitted.usage.get("trace_bits", 0)))
        return Learning(
            latency_s=self.draw.per_sample(self.timing.learning_cycles) * self.chip.clock,
            memory_bits=trace_bits + n_eligibilities * (self.chip.learning.eligibility_bits or 0),
            host={
                "normalised_weights": outcome.normalised_weights,
                "threshold_updates": sum(layer.size for layer in adapted) * self.activity.samples,
                "weight_updates": sum(int(outcome.work.weight_updates[:, span].sum()) for span in hosted),
            },
        )

    def _host(self) -> Host | None:
        on_host = self.network.host_layers
        layers = {layer.name: self._host_layer(layer) for layer in on_host}
        read_by_host = {projection.source for layer in on_host for projection in self.network.into(layer.name)}
        if self.network.head:
            layers[f"{self.network.outputs[0]}.head"] = self._host_head(self.network.head)
            read_by_host.add(self.network.outputs[0])
        if not layers:
            return None
        counts = {name: sum(work.counts[name] for work in layers.values()) for name in LAYER_COUNTS}
        feeding_chip = [source for source in self.deployed.entering if source.on_host]
        feeding_host = [layer for layer in self.network.layers if layer.name in read_by_host]
        for name, senders in zip(PORT_COUNTS, (feeding_chip, feeding_host), strict=True):
            counts[name] = sum(int(events_of(sender.name, self.activity).sum()) for sender in senders)
        return Host(
            neurons=sum(work.neurons for work in layers.values()),
            weights=sum(work.weights for work in layers.values()),
            counts=counts,
            per_sample=self._per_sample(counts),
            memory_bits=self._model_memory(on_host),
            layers=layers,
        )

    def _host_head(self, head: Head) -> HostWork:
        in_each_step, once = head.weights(per_step=True), head.weights(per_step=False)
        steps = self.activity.mean_steps + self.network[self.network.outputs[0]].extra_steps
        counts = dict.fromkeys(LAYER_COUNTS, 0) | {"macs": round((in_each_step * steps + once) * self.activity.samples)}
        return HostWork(neurons=0, weights=in_each_step + once, counts=counts, per_sample=self._per_sample(counts))

    def _host_layer(self, layer: Population) -> HostWork:
        activity = self.activity
        has_spikes = not self.deployed.sends_values(layer.name) and not layer.is_added
        incoming = [p for p in self.network.into(layer.name) if not self.deployed.is_current(p)]
        # The host does not run the steps that fill the chip's pipeline.
        steps = activity.frames - activity.samples * (self.deployed.depth - layer.extra_steps)
        counts = {
            "spikes": int(events_of(layer.name, activity).sum()) if has_spikes else 0,
            **trained_operations(incoming, activity),
            "neuron_updates": layer.size * steps,
        }
        weights = self._n_weights([layer])
        return HostWork(neurons=layer.size, weights=weights, counts=counts, per_sample=self._per_sample(counts))
