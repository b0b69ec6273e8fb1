"""A run's counts, priced for the whole network, for each layer and for each core."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from neurosim.arrays import Ints
from neurosim.cost.ann import Workload
from neurosim.cost.ann_input import AnnInput
from neurosim.cost.ann_verdict import Snn, baseline
from neurosim.cost.counting import Counts, reported
from neurosim.cost.energy import Prices
from neurosim.cost.estimates import Draw
from neurosim.cost.host import host_work
from neurosim.cost.memory import core_memory, model_memory
from neurosim.cost.trust import TimeBudget, trust
from neurosim.deploy.axons import Placement
from neurosim.deploy.usage import Usage
from neurosim.engine.activity import Activity
from neurosim.engine.fabric import STALL_CYCLES, STALLS, Timing
from neurosim.network.model import Population
from neurosim.result import Core, Counted, Energy, Interval, Layer, Timed, Trust


def ann_workload(placement: Placement, ann_input: AnnInput) -> Workload:
    """Return the ANN that a mapped network is compared with."""
    pipeline = placement.pipeline
    paced_s = (ann_input.lengths.mean() + pipeline.depth) * placement.hardware.tick_s
    return Workload.of(pipeline.origin or pipeline.network, placement.hardware, ann_input, float(paced_s))


@dataclass(frozen=True)
class Breakdown:
    placement: Placement
    usage: Usage
    activity: Activity
    counts: Counts
    timing: Timing
    """Of all the samples, or of a random draw of them."""
    ann_input: AnnInput

    @property
    def samples(self) -> int:
        return self.activity.samples

    @cached_property
    def _draw(self) -> Draw:
        hardware = self.placement.hardware
        timing = self.timing
        shortest_step = max(hardware.barrier_cycles(self.placement.mapping.n_tiles), hardware.tick_cycles())
        return Draw(timing.sample_cycles, timing.sample_frames, self.samples, self.activity.frames, shortest_step)

    @cached_property
    def latency_s(self) -> float:
        return self._draw.mean_cycles * self.placement.hardware.clock

    @cached_property
    def prices(self) -> Prices:
        return Prices.of(self.placement.hardware, self.placement.mapping)

    @cached_property
    def _peak_spikes(self) -> dict[str, int]:
        return dict(zip(self.placement.pipeline.network.index, self.activity.outcome.peak_spikes.tolist(), strict=True))

    @cached_property
    def _ann(self) -> Workload:
        return ann_workload(self.placement, self.ann_input)

    @cached_property
    def _held(self) -> dict[str, Ints]:
        """For each layer, its neurons on each core."""
        mapping = self.placement.mapping
        return {name: np.bincount(cores, minlength=mapping.n_cores) for name, cores in mapping.layers.items()}

    @cached_property
    def _compartments(self) -> Ints:
        """Of all layers, on each core. The memory that a core sets aside for them may be more."""
        layers = self.placement.pipeline.network.layers
        total: Ints = np.sum([self._held[layer.name] * layer.compartments for layer in layers], axis=0)
        return total

    def result_fields(self, with_cores: bool = True) -> dict[str, Any]:
        network, hardware = self.placement.pipeline.network, self.placement.hardware
        n_cores = self.placement.mapping.n_cores
        extra = self._stalls(self.timing.endpoints.sum(axis=0)) | {"overruns": self._draw.total(self.timing.overruns)}
        whole = self._counted(self.counts.total(), n_cores, extra)
        budget = TimeBudget(self.placement, self.counts, self.timing, self._draw)
        shares, trusted = budget.shares(), trust(budget)
        return dict(whole) | {
            "cores_used": n_cores,
            "cores_available": hardware.system.n_cores,
            "latency_s": self.latency_s,
            "timed": self._timed(),
            "throughput_per_s": 1 / self.latency_s if self.latency_s else None,
            "power_w": self.prices.power(whole.energy_j, n_cores, self.latency_s),
            "time_shares": shares,
            "trust": trusted,
            "area_mm2": self.prices.area_mm2(n_cores),
            "memory_bits": model_memory(network, network.layers, self._peak_spikes, hardware.bits),
            "ann": baseline(self._ann, self._snn(whole.energy_j, trusted, shares)),
            "layers": {layer.name: self._layer(layer) for layer in network.layers},
            "inputs": {source.name: self._input(source) for source in network.populations if self._is_input(source)},
            "host": host_work(
                self.activity, model_memory(network, network.host_layers, self._peak_spikes, hardware.bits)
            ),
            "cores": self._cores() if with_cores else [],
        }

    def _timed(self) -> Timed:
        events, n_cores = self.counts.total(), self.placement.mapping.n_cores
        low, high = (cycles * self.placement.hardware.clock for cycles in self._draw.interval)
        least, most = (self.prices.energy(events, self.samples, n_cores, end).total for end in (low, high))
        energy = None if least is None or most is None else Interval(low=least, high=most)
        return Timed(samples=len(self._draw.cycles), latency_s=Interval(low=low, high=high), energy_j=energy)

    def _snn(self, energy: Energy, trusted: Trust, shares: dict[str, float]) -> Snn:
        events = {event: total / self.samples for event, total in self.counts.total().items()}
        # Under a fixed tick, less traffic only means more waiting.
        is_paced = self.placement.hardware.sync.tick is not None
        traffic = 0 if is_paced else shares["synapse_units"] + shares["network"]
        return Snn(
            events,
            self.prices,
            energy,
            trusted.energy_j,
            traffic,
            self.activity.mean_steps,
            self.activity.mean_chip_steps,
            self.placement.mapping.n_cores,
            self.activity.is_silent(),
        )

    def _counted(self, events: dict[str, int], cores: float, extra: dict[str, int]) -> Counted:
        counts = reported(events) | extra
        return Counted(
            counts=counts,
            per_sample={name: total / self.samples for name, total in counts.items()},
            energy_j=self.prices.energy(events, self.samples, cores, self.latency_s),
        )

    def _stalls(self, stalls: Ints) -> dict[str, int]:
        return {"stalls": self._draw.total(stalls[STALLS]), "stall_cycles": self._draw.total(stalls[STALL_CYCLES])}

    def _is_input(self, source: Population) -> bool:
        return source.is_input or source in self.placement.pipeline.entering

    def _input(self, source: Population) -> Counted:
        return self._counted(self.counts.of_population(self.placement.pipeline.network.index[source.name]), 0, {})

    def _layer(self, layer: Population) -> Layer:
        pipeline, bits, held = self.placement.pipeline, self.placement.hardware.bits, self._held[layer.name]
        events = self.counts.of_population(pipeline.network.index[layer.name])
        # Layers that share a core share its idle power, by their numbers of neurons.
        counted = self._counted(events, float((held * layer.compartments / self._compartments).sum()), {})
        return Layer(
            **dict(counted),
            neurons=layer.size,
            cores=int(np.count_nonzero(held)),
            depth=pipeline.depths[layer.name],
            spikes=events["trained_spike"] + events["added_spike"],
            added=layer.is_added,
            memory_bits=model_memory(pipeline.network, [layer], self._peak_spikes, bits),
            ann=self._ann.cost([layer.name]),
        )

    def _cores(self) -> list[Core]:
        cores = []
        for index, memory in enumerate(core_memory(self.placement, self.usage)):
            x, y, number = self.placement.places[index].tolist()
            events = self.counts.of_endpoint(index)
            core = Core(
                x=x,
                y=y,
                core=number,
                layers={name: held[index] for name, held in self._held.items() if held[index]},
                usage={resource: need[index] for resource, need in self.usage.items()},
                memory_bits=memory,
                counts=reported(events) | self._stalls(self.timing.endpoints[index]),
                energy_j=self.prices.energy(events, self.samples, 1, self.latency_s),
            )
            cores.append(core)
        return cores
