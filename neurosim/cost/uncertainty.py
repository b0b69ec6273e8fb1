"""The latency of a data set from its timed samples, where that time went, and the ranges of time and energy.

The range of the energy is exact for given counts. That of the time is an estimate without a second simulation: each
step keeps its busiest unit, whose work is priced again.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from neurosim.common.arrays import Ints, ceil_div
from neurosim.cost.counts import EventCounts
from neurosim.cost.energy import EventPrices, PriceValues
from neurosim.engine.noc.timing import NEURON_UNIT, SYNAPSE_UNIT, Timing
from neurosim.hardware.chip import MOVING_TIMES, Chip
from neurosim.hardware.core_model import CoreModel
from neurosim.hardware.event_kinds import Unit
from neurosim.mapping.axon_table import MappedNetwork
from neurosim.results.parts import Certainty
from neurosim.results.schema import Trust

CONFIDENCE = 0.95


@dataclass(frozen=True)
class LatencyEstimate:
    """A data set's mean latency, from samples drawn at random without replacement, or from all of them.

    The lengths of all samples are known, so the draw only has to tell what a chip step takes: a ratio estimate.
    """

    cycles: Ints
    """The cycles of each sample that was timed."""
    chip_steps: Ints
    """The chip steps of the same samples."""
    samples: int
    frames: int
    """The chip steps of all the `samples` of the data set."""
    shortest_step: int
    """No chip step takes fewer cycles."""
    interval_of_sum: tuple[float, float] | None = None
    """Where the `cycles` are those of all samples, but were estimated from some of their steps."""

    @cached_property
    def timed_frames(self) -> int:
        return int(self.chip_steps.sum())

    @cached_property
    def timed_cycles(self) -> int:
        # Python's integers cannot overflow.
        return int(sum(self.cycles.tolist()))

    @property
    def mean_cycles(self) -> float:
        return self.per_sample(self.timed_cycles)

    @cached_property
    def interval(self) -> tuple[float, float]:
        """Student's confidence interval for `mean_cycles`. It narrows to nothing as the draw uses up the data set."""
        if self.interval_of_sum:
            low, high = self.interval_of_sum
            return self.per_sample(low), self.per_sample(high)
        n_timed = len(self.cycles)
        if n_timed == self.samples:
            return self.mean_cycles, self.mean_cycles
        # Imported late, as it is slow to load and few runs need it.
        from scipy.special import stdtrit

        cycles_per_step = self.timed_cycles / self.timed_frames
        residuals = self.cycles - cycles_per_step * self.chip_steps
        length_ratio = (self.frames / self.samples) / (self.timed_frames / n_timed)
        untimed_share = 1 - n_timed / self.samples
        standard_error = length_ratio * math.sqrt(np.var(residuals, ddof=1) / n_timed * untimed_share)
        margin = float(stdtrit(n_timed - 1, (1 + CONFIDENCE) / 2)) * standard_error
        fewest_cycles = self.shortest_step * self.frames / self.samples
        return max(self.mean_cycles - margin, fewest_cycles), self.mean_cycles + margin

    def per_sample(self, amount: float) -> float:
        """Return the mean for a sample of the data set, from a sum over the draw."""
        return amount * self.frames / (self.timed_frames * self.samples)

    def total(self, count: int) -> int:
        """Return a count over the data set, from one over the draw. It is rounded up, so that nothing seen is lost."""
        return ceil_div(int(count) * self.frames, self.timed_frames)


def cycles_by_cause(total: Any, *, neuron_units: Any, synapse_units: Any, barrier: Any, idle: Any) -> dict[str, Any]:
    """Divide cycles among the causes of a result. What no unit, barrier or tick explains was spent in the network."""
    return {
        "neuron_units": neuron_units,
        "synapse_units": synapse_units,
        "network": total - neuron_units - synapse_units - barrier - idle,
        "barrier": barrier,
        "idle": idle,
    }


@dataclass(frozen=True)
class TimeBreakdown:
    """Where the time went, and what it would be with other times. All is in cycles, summed over the timed samples."""

    mapped: MappedNetwork
    counts: EventCounts
    timing: Timing
    draw: LatencyEstimate

    @property
    def total(self) -> int:
        return self.draw.timed_cycles

    @cached_property
    def by_cause(self) -> dict[str, int]:
        causes = cycles_by_cause(
            self.total - self.timing.dram_cycles,
            neuron_units=int(self._as_bottleneck[Unit.NEURON].sum()),
            synapse_units=int(self._as_bottleneck[Unit.SYNAPSE].sum()),
            barrier=self._barriers(self.mapped.chip),
            idle=self.timing.idle_cycles,
        )
        return causes | {"dram": self.timing.dram_cycles} if self.mapped.turns else causes

    def shares(self) -> dict[str, float]:
        return {cause: cycles / (self.total or 1) for cause, cycles in self.by_cause.items()}

    def assumed_share(self, assumed: set[str]) -> float:
        """Return the share of the time that rests on the `assumed` keys of the chip."""
        chip = self.mapped.chip
        counts = {event: counts for event, counts in self.counts.by_endpoint.items() if f"time.{event}" in assumed}
        busy = self._bottleneck_cycles(self._work(self.mapped.core, counts))
        if assumed & {"noc.buffer_packets", *(f"time.{move}" for move in self._moves)}:
            busy += self.by_cause["network"]
        if "sync.barrier" in assumed:
            busy += self.by_cause["barrier"]
        if "dram.bandwidth" in assumed:
            busy += self.timing.dram_cycles
        ticks = self._ticks(chip) if "sync.tick" in assumed else 0
        return min(1.0, (ticks + self._beyond_ticks(busy)) / (self.total or 1))

    def total_on(self, other: Chip, extreme: Callable[[list[float]], float]) -> float:
        """Estimate the total with another chip's times. The network's part scales as the `extreme` of its times do."""
        core = CoreModel.of(other)
        work = self._work(core, self.counts.by_endpoint)
        if self.mapped.turns:
            # The work that is hidden behind the DRAM's is taken to stay hidden, and the rest scales.
            return self._bottleneck_cycles(work) + self.timing.dram_cycles + self._barriers(other)
        growth = extreme([core.cycles(move) / self.mapped.core.cycles(move) for move in self._moves])
        in_network = self.by_cause["network"] * growth
        # Another unit may become the bottleneck, and the run cannot be shorter than any one unit's work.
        most_work = max(float(cycles.max()) for cycles in work.values())
        most_work *= self.draw.timed_frames / self.draw.frames
        busy = max(self._bottleneck_cycles(work) + in_network, most_work) + self._barriers(other)
        return max(busy, self._ticks(other) + self._beyond_ticks(busy))

    @property
    def _as_bottleneck(self) -> dict[Unit, Ints]:
        """For each unit of each endpoint, its work in the steps in which it was the busiest on the chip."""
        endpoints = self.timing.endpoints
        return {Unit.NEURON: endpoints[:, NEURON_UNIT], Unit.SYNAPSE: endpoints[:, SYNAPSE_UNIT]}

    @property
    def _moves(self) -> list[str]:
        """The times that this run's packets spend on their way."""
        crosses_chips = self.counts.by_population["chip_hop"].any()
        return [move for move in MOVING_TIMES if crosses_chips or not move.startswith("chip")]

    def _barriers(self, chip: Chip) -> int:
        if self.mapped.turns:
            return self.timing.turn_barriers
        return self.draw.timed_frames * chip.barrier_cycles(self.mapped.mapping.n_tiles)

    def _ticks(self, chip: Chip) -> int:
        return self.draw.timed_frames * chip.tick_cycles()

    def _beyond_ticks(self, busy: float) -> float:
        """Return the part of some busy cycles that shows in the latency. Under a fixed tick, only overruns do."""
        all_beyond = self.total - self._ticks(self.mapped.chip)
        all_busy = self.total - self.by_cause["idle"]
        return all_beyond * busy / (all_busy or 1)

    def _work(self, core: CoreModel, counts: Mapping[str, Ints]) -> dict[Unit, Any]:
        """Return the cycles of each unit of each endpoint, if it had only these `counts`, on such a `core`."""
        return {
            unit: self.mapped.by_endpoint(partial(CoreModel.unit_cycles, unit=unit, counts=counts), core)
            for unit in self._as_bottleneck
        }

    @cached_property
    def _own_work(self) -> dict[Unit, Any]:
        return self._work(self.mapped.core, self.counts.by_endpoint)

    def _bottleneck_cycles(self, work: dict[Unit, Any]) -> float:
        """Return the cycles of each step's busiest unit, if the units had this `work` in place of their own."""
        total = 0.0
        for unit, cycles in self._as_bottleneck.items():
            total += float((cycles * (work[unit] / np.maximum(self._own_work[unit], 1))).sum())
        return total


def assess_trust(time: TimeBreakdown, values: PriceValues, total: float | None) -> Trust:
    """Return the ranges of the latency and of the `total` energy, and how much of each rests on assumed figures."""
    chip = time.mapped.chip
    mapping = time.mapped.mapping
    events = time.counts.total()
    assumed = _assumed_keys(chip)
    latency = _latency_certainty(time, assumed)

    def energy_j(priced_chip: Chip, latency_s: float, prices: PriceValues = values) -> float | None:
        event_prices = EventPrices.of(priced_chip, mapping, prices)
        return event_prices.energy(events, time.draw.samples, mapping.n_cores, latency_s).total

    low_chip, high_chip = chip.at_ends_of_ranges()
    latency_s = time.draw.mean_cycles * chip.clock
    least = energy_j(low_chip, latency.low)
    most = energy_j(high_chip, latency.high)
    without_assumed = energy_j(chip, latency_s * (1 - latency.assumed_share), {**values, **dict.fromkeys(assumed, 0.0)})
    if total is None or least is None or most is None or without_assumed is None:
        return Trust(energy_j=None, latency_s=latency)
    # Of no energy at all, nothing is assumed. The total may be an array, so this cannot be an `if`.
    assumed_share = (total - without_assumed) / (total + (total == 0))
    return Trust(energy_j=Certainty(assumed_share=assumed_share, low=least, high=most), latency_s=latency)


def _latency_certainty(time: TimeBreakdown, assumed: set[str]) -> Certainty:
    """The range takes in the confidence interval, so that no verdict rests on a lucky draw."""
    chip = time.mapped.chip
    draw = time.draw

    def seconds(cycles: float, edge_of_interval: float) -> float:
        widening = 1 if edge_of_interval == draw.mean_cycles else edge_of_interval / draw.mean_cycles
        return draw.per_sample(cycles) * chip.clock * widening

    low_chip, high_chip = chip.at_ends_of_ranges()
    low_edge, high_edge = draw.interval
    return Certainty(
        assumed_share=time.assumed_share(assumed),
        low=seconds(min(time.total_on(low_chip, min), time.total), low_edge),
        high=seconds(max(time.total_on(high_chip, max), time.total), high_edge),
    )


def _assumed_keys(chip: Chip) -> set[str]:
    """Return the keys whose standing is `assumed`. If the clock's is, so is every time that is given in cycles."""
    assumed = {key for key, figure in chip.figures.items() if figure.standing == "assumed"}
    if "clock" in assumed:
        assumed |= {key for key, duration in chip.durations() if duration.in_cycles}
    return assumed
