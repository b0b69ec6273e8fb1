"""The latency of a data set from its timed samples, where that time went, and the ranges of time and energy.

Energy's range is exact for given counts. Time's is an estimate without a second simulation: each step keeps
its busiest unit, whose work is priced again.
"""

import math
from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from neurosim.common.arrays import Doubles, Ints
from neurosim.cost.counts import EventCounts
from neurosim.cost.energy import COMPONENTS, EventPrices
from neurosim.engine.noc.simulator import NEURON_UNIT, SYNAPSE_UNIT, Timing
from neurosim.hardware.chip import MOVING_TIMES, Chip
from neurosim.hardware.loader import at_ends_of_ranges
from neurosim.mapping.axon_table import MappedNetwork
from neurosim.results.schema import Certainty, Trust

CONFIDENCE = 0.95


@dataclass(frozen=True)
class LatencyEstimate:
    """Samples drawn at random, without replacement. If they are all there are, every figure is exact.

    The lengths of all samples are known, so the draw only has to tell what a chip step takes: a ratio estimate.
    """

    cycles: Ints
    """Of each sample that was timed."""
    chip_steps: Ints
    """Of the same samples."""
    samples: int
    """Of the data set, like `frames`."""
    frames: int
    shortest_step: int
    """No chip step takes fewer cycles."""

    @cached_property
    def timed_frames(self) -> int:
        return int(self.chip_steps.sum())

    def per_sample(self, amount: float) -> float:
        """Return the mean for a sample of the data set, from a sum over the draw."""
        return amount * self.frames / (self.timed_frames * self.samples)

    @cached_property
    def mean_cycles(self) -> float:
        return self.per_sample(sum(self.cycles.tolist()))

    @cached_property
    def interval(self) -> tuple[float, float]:
        """Student's, for the mean cycles of the data set. It narrows to nothing as the draw uses that up."""
        n = len(self.cycles)
        if n == self.samples:
            return self.mean_cycles, self.mean_cycles
        # Imported late, as it is slow to load and few runs need it.
        from scipy.special import stdtrit

        cycles_per_step = sum(self.cycles.tolist()) / self.timed_frames
        residuals = self.cycles - cycles_per_step * self.chip_steps
        length_ratio = (self.frames / self.samples) / (self.timed_frames / n)
        error = length_ratio * math.sqrt(np.var(residuals, ddof=1) / n * (1 - n / self.samples))
        margin = float(stdtrit(n - 1, (1 + CONFIDENCE) / 2)) * error
        fewest_cycles = self.shortest_step * self.frames / self.samples
        return max(self.mean_cycles - margin, fewest_cycles), self.mean_cycles + margin

    def total(self, count: int) -> int:
        """Over the data set, from a count over the draw. Rounded up, so that what was seen is never lost."""
        return -(-int(count) * self.frames // self.timed_frames)


_WORK = {
    NEURON_UNIT: (*COMPONENTS["soma"], "packet_send", "input_packet"),
    SYNAPSE_UNIT: (*COMPONENTS["synapse"], "packet_receive", "output_packet"),
}


@dataclass(frozen=True)
class TimeBreakdown:
    """All in cycles, summed over the samples that were timed."""

    mapped: MappedNetwork
    counts: EventCounts
    timing: Timing
    draw: LatencyEstimate

    @property
    def frames(self) -> int:
        return self.draw.timed_frames

    @cached_property
    def parts(self) -> dict[str, int]:
        neurons, synapses = (int(self.timing.endpoints[:, unit].sum()) for unit in _WORK)
        barrier, idle = self._barriers(self.mapped.chip), self.timing.idle_cycles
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
        chip = self.mapped.chip
        cycles = {event: n * (f"time.{event}" in assumed) for event, n in chip.work_cycles().items()}
        waits = bool(assumed & {"noc.buffer_packets", *(f"time.{event}" for event in self._moves)})
        busy = self._on_busiest_units(cycles) + waits * self.parts["network"]
        busy += ("sync.barrier" in assumed) * self.parts["barrier"]
        ticks = self.frames * chip.tick_cycles()
        # Only what overruns a fixed tick shows in the latency.
        beyond = (self.total - ticks) * busy / (self.total - self.parts["idle"] or 1)
        return min(1.0, (ticks * ("sync.tick" in assumed) + beyond) / (self.total or 1))

    def on(self, other: Chip, extreme: Callable[[list[float]], float]) -> float:
        """The total with another chip's times. Waiting scales as the `extreme` among the mesh's times."""
        cycles, own = other.work_cycles(), self.mapped.chip.work_cycles()
        waiting = self.parts["network"] * extreme([cycles[event] / own[event] for event in self._moves])
        busiest = max(float(self._work(unit, cycles).max()) for unit in _WORK)
        busiest *= self.frames / self.draw.frames
        busy = max(self._on_busiest_units(cycles) + waiting, busiest) + self._barriers(other)
        beyond = self.total - self.frames * self.mapped.chip.tick_cycles()
        return max(busy, self.frames * other.tick_cycles() + beyond * busy / (self.total - self.parts["idle"] or 1))

    @property
    def _moves(self) -> list[str]:
        crosses_chips = self.counts.by_population["chip_hop"].any()
        return [event for event in MOVING_TIMES if crosses_chips or not event.startswith("chip")]

    def _barriers(self, chip: Chip) -> int:
        return self.frames * chip.barrier_cycles(self.mapped.mapping.n_tiles)

    def _work(self, unit: int, cycles: dict[str, float]) -> Doubles:
        work: Doubles = np.sum([self.counts.by_endpoint[event] * float(cycles[event]) for event in _WORK[unit]], axis=0)
        return work

    def _on_busiest_units(self, cycles: dict[str, float]) -> float:
        own = self.mapped.chip.work_cycles()
        ratios = {unit: self._work(unit, cycles) / np.maximum(self._work(unit, own), 1) for unit in _WORK}
        return sum(float((self.timing.endpoints[:, unit] * ratio).sum()) for unit, ratio in ratios.items())


def assumed_keys(chip: Chip) -> set[str]:
    assumed = {key for key, figure in chip.figures.items() if figure.standing == "assumed"}
    if "clock" in assumed:
        assumed |= {key for key, duration in chip.durations() if duration.in_cycles}
    return assumed


def assess_trust(budget: TimeBreakdown) -> Trust:
    """The ranges take in the confidence interval, so that no verdict rests on a lucky draw."""
    hardware, assumed = budget.mapped.chip, assumed_keys(budget.mapped.chip)
    low, high = at_ends_of_ranges(hardware)
    draw, samples = budget.draw, budget.draw.samples
    ends = min(budget.on(low, min), budget.total), max(budget.on(high, max), budget.total)
    shortest, longest = (
        draw.per_sample(end) * hardware.clock * (edge / draw.mean_cycles if edge != draw.mean_cycles else 1)
        for end, edge in zip(ends, draw.interval, strict=True)
    )
    latency = draw.mean_cycles * hardware.clock
    time = Certainty(assumed_share=budget.assumed_share(assumed), low=shortest, high=longest)

    def energy(chip: Chip, latency_s: float, without: Collection[str] = ()) -> float | None:
        mapping = budget.mapped.mapping
        prices = EventPrices.of(chip, mapping, without)
        return prices.energy(budget.counts.total(), samples, mapping.n_cores, latency_s).total

    total, least, most = energy(hardware, latency), energy(low, shortest), energy(high, longest)
    founded = energy(hardware, latency * (1 - time.assumed_share), without=assumed)
    if total is None or least is None or most is None or founded is None:
        return Trust(energy_j=None, latency_s=time)
    # Of no energy at all, nothing is assumed.
    share = (total - founded) / (total + (total == 0))
    return Trust(energy_j=Certainty(assumed_share=share, low=least, high=most), latency_s=time)
