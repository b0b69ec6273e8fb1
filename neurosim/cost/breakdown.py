"""A run's counts, priced for the whole network, for each layer and for each core."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from neurosim.arrays import Ints
from neurosim.cost.ann import Workload
from neurosim.cost.ann_verdict import Snn, baseline
from neurosim.cost.counting import Counts, reported
from neurosim.cost.energy import Prices
from neurosim.cost.memory import core_memory, model_memory
from neurosim.cost.trust import TimeBudget, trust
from neurosim.deploy.axons import Placement
from neurosim.deploy.usage import Usage
from neurosim.engine.fabric import STALL_CYCLES, STALLS, Timing
from neurosim.network.model import Population
from neurosim.result import Core, Counted, Energy, Layer, Trust


@dataclass(frozen=True)
class Breakdown:
    placement: Placement
    usage: Usage
    counts: Counts
    timing: Timing
    peak_spikes: dict[str, int]
    frames: int
    bin_ns: int | None = None

    @property
    def samples(self) -> int:
        return len(self.timing.sample_cycles)

    @cached_property
    def latency_s(self) -> float:
        return sum(self.timing.sample_cycles.tolist()) / self.samples * self.placement.hardware.clock

    @cached_property
    def prices(self) -> Prices:
        return Prices.of(self.placement.hardware)

    @property
    def _steps(self) -> int:
        return self.frames // self.samples - max(self.placement.pipeline.depths.values())

    @cached_property
    def _ann(self) -> Workload:
        pipeline = self.placement.pipeline
        return Workload.of(pipeline.origin or pipeline.network, self.placement.hardware, self._steps, self.bin_ns)

    @cached_property
    def _held(self) -> dict[str, Ints]:
        """For each layer, its neurons on each core."""
        mapping = self.placement.mapping
        return {name: np.bincount(cores, minlength=mapping.n_cores) for name, cores in mapping.layers.items()}

    def result_fields(self, with_cores: bool = True) -> dict[str, Any]:
        network, hardware = self.placement.pipeline.network, self.placement.hardware
        n_cores = self.placement.mapping.n_cores
        extra = self._stalls(self.timing.endpoints.sum(axis=0)) | {"overruns": self.timing.overruns}
        whole = self._counted(self.counts.total(), n_cores, extra)
        budget = TimeBudget(self.placement, self.counts, self.timing, self.frames)
        shares, trusted = budget.shares(), trust(budget, self.samples)
        return dict(whole) | {
            "cores_used": n_cores,
            "cores_available": hardware.system.n_cores,
            "latency_s": self.latency_s,
            "throughput_per_s": 1 / self.latency_s if self.latency_s else None,
            "power_w": self.prices.power(whole.energy_j, n_cores, self.latency_s),
            "time_shares": shares,
            "trust": trusted,
            "area_mm2": self.prices.area_mm2(n_cores),
            "memory_bits": model_memory(network, network.layers, self.peak_spikes, hardware.bits),
            "ann": baseline(self._ann, self._snn(whole.energy_j, trusted, shares)),
            "layers": {layer.name: self._layer(layer) for layer in network.layers},
            "inputs": {
                p.name: self._counted(self.counts.of_population(network.index[p.name]), 0, {}) for p in network.inputs
            },
            "cores": self._cores() if with_cores else [],
        }

    def _snn(self, energy: Energy, trusted: Trust, shares: dict[str, float]) -> Snn:
        events = {event: total / self.samples for event, total in self.counts.total().items()}
        # Under a fixed tick, less traffic only means more waiting.
        is_paced = self.placement.hardware.sync.tick is not None
        traffic = 0 if is_paced else shares["synapse_units"] + shares["network"]
        return Snn(events, self.prices, energy, trusted.energy_j, traffic, self._steps, self.frames // self.samples)

    def _counted(self, events: dict[str, int], cores: float, extra: dict[str, int]) -> Counted:
        counts = reported(events) | extra
        return Counted(
            counts=counts,
            per_sample={name: total / self.samples for name, total in counts.items()},
            energy_j=self.prices.energy(events, self.samples, cores, self.latency_s),
        )

    @staticmethod
    def _stalls(stalls: Ints) -> dict[str, int]:
        return {"stalls": int(stalls[STALLS]), "stall_cycles": int(stalls[STALL_CYCLES])}

    def _layer(self, layer: Population) -> Layer:
        pipeline, bits, held = self.placement.pipeline, self.placement.hardware.bits, self._held[layer.name]
        events = self.counts.of_population(pipeline.network.index[layer.name])
        # Layers that share a core share its idle power, by their numbers of neurons.
        counted = self._counted(events, float((held / self.usage["neurons"]).sum()), {})
        return Layer(
            **dict(counted),
            neurons=layer.size,
            cores=int(np.count_nonzero(held)),
            depth=pipeline.depths[layer.name],
            spikes=events["spike_count"],
            memory_bits=model_memory(pipeline.network, [layer], self.peak_spikes, bits),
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
