"""Where the time went, what share of time and energy rests on assumptions, and the ranges that follow.

Energy's range is exact for given counts. Time's is an estimate without a second simulation: each step keeps
its busiest unit, whose work is priced again.
"""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from neurosim.arrays import Doubles
from neurosim.cost.counting import Counts
from neurosim.cost.energy import COMPONENTS, Prices
from neurosim.cost.estimates import Draw
from neurosim.deploy.axons import Placement
from neurosim.engine.fabric import NEURON_UNIT, SYNAPSE_UNIT, Timing
from neurosim.hardware.loading import at_ends_of_ranges
from neurosim.hardware.schema import MOVING_TIMES, Hardware
from neurosim.result import Certainty, Trust

_WORK = {
    NEURON_UNIT: (*COMPONENTS["soma"], "packet_send", "input_packet"),
    SYNAPSE_UNIT: (*COMPONENTS["synapse"], "packet_receive", "output_packet"),
}


@dataclass(frozen=True)
class TimeBudget:
    """All in cycles, summed over the samples that were timed."""

    placement: Placement
    counts: Counts
    timing: Timing
    draw: Draw

    @property
    def frames(self) -> int:
        return self.draw.timed_frames

    @cached_property
    def parts(self) -> dict[str, int]:
        neurons, synapses = (int(self.timing.endpoints[:, unit].sum()) for unit in _WORK)
        barrier, idle = self._barriers(self.placement.hardware), self.timing.idle_cycles
        network = sum(self.timing.sample_cycles.tolist()) - neurons - synapses - barrier - idle
        return {
            "neuron_units": neurons,
            "synapse_units": synapses,
            "network": network,
            "barrier": barrier,
            "idle": idle,
        }

    @property
    def total(self) -> int:
        return sum(self.parts.values())

    def shares(self) -> dict[str, float]:
        return {name: cycles / (self.total or 1) for name, cycles in self.parts.items()}

    def assumed_share(self, assumed: set[str]) -> float:
        hardware = self.placement.hardware
        cycles = {event: n * (f"time.{event}" in assumed) for event, n in hardware.work_cycles().items()}
        waits = bool(assumed & {"noc.buffer_packets", *(f"time.{event}" for event in self._moves)})
        busy = self._on_busiest_units(cycles) + waits * self.parts["network"]
        busy += ("sync.barrier" in assumed) * self.parts["barrier"]
        ticks = self.frames * hardware.tick_cycles()
        # Only what overruns a fixed tick shows in the latency.
        beyond = (self.total - ticks) * busy / (self.total - self.parts["idle"] or 1)
        return min(1.0, (ticks * ("sync.tick" in assumed) + beyond) / (self.total or 1))

    def on(self, other: Hardware, extreme: Callable[[list[float]], float]) -> float:
        """The total with another chip's times. Waiting scales as the `extreme` among the mesh's times."""
        cycles, own = other.work_cycles(), self.placement.hardware.work_cycles()
        waiting = self.parts["network"] * extreme([cycles[event] / own[event] for event in self._moves])
        busiest = max(float(self._work(unit, cycles).max()) for unit in _WORK)
        busiest *= self.frames / self.draw.frames
        busy = max(self._on_busiest_units(cycles) + waiting, busiest) + self._barriers(other)
        beyond = self.total - self.frames * self.placement.hardware.tick_cycles()
        return max(busy, self.frames * other.tick_cycles() + beyond * busy / (self.total - self.parts["idle"] or 1))

    @property
    def _moves(self) -> list[str]:
        crosses_chips = self.counts.by_population["chip_hop"].any()
        return [event for event in MOVING_TIMES if crosses_chips or not event.startswith("chip")]

    def _barriers(self, hardware: Hardware) -> int:
        return self.frames * hardware.barrier_cycles(self.placement.mapping.n_tiles)

    def _work(self, unit: int, cycles: dict[str, float]) -> Doubles:
        work: Doubles = np.sum([self.counts.by_endpoint[event] * float(cycles[event]) for event in _WORK[unit]], axis=0)
        return work

    def _on_busiest_units(self, cycles: dict[str, float]) -> float:
        own = self.placement.hardware.work_cycles()
        ratios = {unit: self._work(unit, cycles) / np.maximum(self._work(unit, own), 1) for unit in _WORK}
        return sum(float((self.timing.endpoints[:, unit] * ratio).sum()) for unit, ratio in ratios.items())


def assumed_keys(hardware: Hardware) -> set[str]:
    assumed = {key for key, figure in hardware.figures.items() if figure.standing == "assumed"}
    if "clock" in assumed:
        assumed |= {key for key, duration in hardware.durations() if duration.in_cycles}
    return assumed


def trust(budget: TimeBudget) -> Trust:
    """The ranges take in the confidence interval, so that no verdict rests on a lucky draw."""
    hardware, assumed = budget.placement.hardware, assumed_keys(budget.placement.hardware)
    low, high = at_ends_of_ranges(hardware)
    draw, samples = budget.draw, budget.draw.samples
    ends = min(budget.on(low, min), budget.total), max(budget.on(high, max), budget.total)
    shortest, longest = (
        draw.per_sample(end) * hardware.clock * (edge / draw.mean_cycles if edge != draw.mean_cycles else 1)
        for end, edge in zip(ends, draw.interval, strict=True)
    )
    latency = draw.mean_cycles * hardware.clock
    time = Certainty(assumed_share=budget.assumed_share(assumed), low=shortest, high=longest)

    def energy(chip: Hardware, latency_s: float, without: Collection[str] = ()) -> float | None:
        mapping = budget.placement.mapping
        prices = Prices.of(chip, mapping, without)
        return prices.energy(budget.counts.total(), samples, mapping.n_cores, latency_s).total

    total, least, most = energy(hardware, latency), energy(low, shortest), energy(high, longest)
    founded = energy(hardware, latency * (1 - time.assumed_share), without=assumed)
    if total is None or least is None or most is None or founded is None:
        return Trust(energy_j=None, latency_s=time)
    # Of no energy at all, nothing is assumed.
    share = (total - founded) / (total + (total == 0))
    return Trust(energy_j=Certainty(assumed_share=share, low=least, high=most), latency_s=time)
