"""The SNN against the ANN: who needs less energy, and where that turns.

The SNN's energies may be a sweep's arrays, so nothing here branches on one.
"""

from typing import Any, NamedTuple

import numpy as np

from neurosim.cost.ann import CUSTOMARY_ADD_J, CUSTOMARY_MULTIPLY_J, Workload
from neurosim.cost.energy import COMPONENTS, Prices
from neurosim.hardware.units import render
from neurosim.result import Baseline, BreakEven, Certainty, Energy, Span

_ACCUMULATES = ("dense_op", "sparse_op", "conv_op")


class Snn(NamedTuple):
    """A run, per sample."""

    events: dict[str, float]
    prices: Prices
    energy: Energy
    certainty: Certainty | None
    traffic_share: float
    """Of the latency, spent on synapses and packets."""
    steps: float
    chip_steps: float

    @property
    def accumulates(self) -> float:
        return sum(self.events[event] for event in _ACCUMULATES)

    def joules(self, *events: str) -> Any:
        return sum(price * self.events[e] for e in events if (price := self.prices.events[e]) is not None)


def baseline(workload: Workload, snn: Snn) -> Baseline:
    ann, (low, high) = workload.cost(), workload.energy_range()
    synapses, real = ann.macs / workload.passes, snn.events["mac"] * (CUSTOMARY_MULTIPLY_J + CUSTOMARY_ADD_J)
    customary_snn = snn.accumulates * CUSTOMARY_ADD_J + real
    rate = snn.accumulates / synapses if synapses else None
    customary = BreakEven(
        spikes_per_synapse=Span.of(
            max(0, ann.customary_energy_j - real) / CUSTOMARY_ADD_J / synapses if synapses else None
        ),
        steps=Span.of(snn.steps * ann.customary_energy_j / customary_snn if customary_snn else None),
    )
    lead, break_even = None, BreakEven(spikes_per_synapse=Span.of(None), steps=Span.of(None))
    if (known := snn.certainty) and (total := snn.energy.total) is not None:
        lead = _plain(np.select([known.high < low, known.low > high], [1, -1], 0))
        # A dearer SNN breaks even where this one would against a cheaper ANN.
        budgets = (ann.energy_j, low * _ratio(total, known.high), high * _ratio(total, known.low))
        break_even = _break_even(snn, rate, budgets)
    return Baseline(
        **dict(ann),
        passes=workload.passes,
        energy_low_j=low,
        energy_high_j=high,
        customary_snn_energy_j=customary_snn,
        spikes_per_synapse=rate,
        snn_lead=lead,
        break_even=break_even,
        customary_break_even=customary,
    )


def _break_even(snn: Snn, rate: float | None, budgets: tuple[Any, ...]) -> BreakEven:
    """Where the SNN's energy reaches each of the `budgets`, on a straight line through this run."""
    static: Any = snn.energy.static
    traffic = snn.joules(*COMPONENTS["network"]) + static * snn.traffic_share
    of_spikes = snn.accumulates / (snn.accumulates + snn.events["mac"] or 1)
    spiking = snn.joules(*_ACCUMULATES, "spike") + traffic * of_spikes
    silent = snn.energy.total - spiking
    # Updates and barriers also run in the steps that fill the pipeline.
    ticking = (snn.joules("neuron_update") + static * (1 - snn.traffic_share)) / snn.chip_steps
    filling = ticking * (snn.chip_steps - snn.steps)
    return BreakEven(
        spikes_per_synapse=Span.of(*(_reach(b - silent, spiking / rate) if rate else None for b in budgets)),
        steps=Span.of(*(_reach(b - filling, (snn.energy.total - filling) / snn.steps) for b in budgets)),
    )


def _ratio(top: Any, bottom: Any) -> Any:
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.divide(top, bottom)


def _reach(budget: Any, cost_of_one: Any) -> Any:
    """How many the budget pays for: 0 if it is already spent, and None if there is no limit."""
    amount = np.maximum(_ratio(budget, cost_of_one), 0)
    return _plain(amount if np.isfinite(amount).all() else np.where(np.isfinite(amount), amount, np.array(None)))


def _plain(values: Any) -> Any:
    return values if values.ndim else values.item()


def basis(workload: Workload) -> str:
    """What the ANN's energy rests on, in words."""
    chip, ann, (weight, activation) = workload.hardware, workload.hardware.ann, workload.widths
    inputs, others = (
        f"{getattr(ann, name):.0%} ({chip.figures[f'ann.{name}'].standing or 'as set'})"
        for name in ("nonzero_inputs", "nonzero_activations")
    )
    zeros = f"skips zeros; non-zero are {inputs} of its inputs and {others} of its other activations"
    runs = "once for each sample"
    if workload.rate_hz:
        seconds = render(workload.recording_s or workload.steps_s, "s")
        runs = f"at {workload.rate_hz:g} Hz, so {workload.passes:,} time(s) for a sample of {seconds}"
    return (
        f"The ANN runs {runs}, on an accelerator with {weight}-bit weights and {activation}-bit activations, memory "
        f"traffic and idle power included. It {zeros if ann.skips_zeros else 'does not skip zeros'}. "
        f"{_technology(workload)}"
    )


def _technology(workload: Workload) -> str:
    chip, own = workload.hardware, workload.hardware.ann.process
    if chip.process is None:
        return f"Its prices are for {own:g} nm and {chip.name} names no process, so the technologies may differ."
    if chip.process == own:
        return f"Both sides are at {own:g} nm."
    return (
        f"The technologies differ: its prices are for {own:g} nm, and are scaled by {workload.scale:.2f} to estimate "
        f"the {chip.process:g} nm of {chip.name}."
    )
