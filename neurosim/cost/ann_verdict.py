"""The SNN against the ANN: who needs less energy, and where that turns.

The SNN's energies may be a sweep's arrays, so nothing here branches on one.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from neurosim.common.messages import Message, Option, with_options
from neurosim.cost.ann import CUSTOMARY_ADD_J, CUSTOMARY_MULTIPLY_J, AnnWorkload
from neurosim.cost.energy import COMPONENTS, EventPrices
from neurosim.hardware.chip import Chip
from neurosim.hardware.loader import at_ends_of_ranges
from neurosim.results.schema import AnnBaseline, BreakEven, Certainty, Energy, OpenQuestion, Span

_ACCUMULATES = ("dense_op", "sparse_op", "conv_op")
# The values of `snn_lead` for each winner.
SNN = 1
ANN = -1
SILENT = OpenQuestion(
    topic="silent",
    reason="the network is silent on all its input",
    remedy=with_options("Check {framework}, {dt}, the input's encoding and scale, and the chip's bits."),
)
_SPARE_CORES = OpenQuestion(
    topic="idle",
    reason="the SNN wins only if the chip's unused cores take no power while it waits for the tick",
    remedy="Compare a chip that has only the cores in use, by setting mesh.width and mesh.height.",
)


class SnnRun(NamedTuple):
    """A run, per sample."""

    events: dict[str, float]
    prices: EventPrices
    energy: Energy
    certainty: Certainty | None
    traffic_share: float
    """Of the latency, spent on synapses and packets."""
    steps: float
    chip_steps: float
    cores_used: int
    is_silent: bool

    @property
    def accumulates(self) -> float:
        return sum(self.events[event] for event in _ACCUMULATES)

    def joules(self, *events: str) -> Any:
        return sum(price * self.events[e] for e in events if (price := self.prices.events[e]) is not None)


class AnnVerdict(NamedTuple):
    """The fields of `AnnBaseline` that say how an SNN stands against an ANN."""

    energy_low_j: float
    energy_high_j: float
    energy_ratio: Span
    snn_lead: int | None
    open_questions: list[OpenQuestion]


class _VerdictObstacle(NamedTuple):
    question: OpenQuestion
    barred: tuple[int, ...]
    """The sides that cannot be named the winner while it is open."""


def ann_baseline(workload: AnnWorkload, snn: SnnRun) -> AnnBaseline:
    ann = workload.cost()
    synapses = ann.macs / workload.passes
    # The customary figure knows no chip, so it counts neither stored zeros nor the work of added layers.
    real_j = snn.events["effective_mac"] * (CUSTOMARY_MULTIPLY_J + CUSTOMARY_ADD_J)
    customary_snn = snn.events["effective_ac"] * CUSTOMARY_ADD_J + real_j
    # Where the chip reads the zeros of a pruned network, the ANN's synapses do not include them.
    is_pruned = 0 < 2 * snn.events["effective_ac"] < snn.events["trained_op"]
    rate = snn.events["effective_ac" if is_pruned else "trained_op"] / synapses if synapses else None
    customary = BreakEven(
        spikes_per_synapse=Span.of(
            max(0, ann.customary_energy_j - real_j) / CUSTOMARY_ADD_J / synapses if synapses else None
        ),
        steps=Span.of(snn.steps * ann.customary_energy_j / customary_snn if customary_snn else None),
    )
    verdict = judge_against_ann(workload, snn.energy.total, snn.certainty, snn.cores_used, snn.is_silent)
    break_even = BreakEven(spikes_per_synapse=Span.of(None), steps=Span.of(None))
    if (known := snn.certainty) and (total := snn.energy.total) is not None and not snn.is_silent:
        # A dearer SNN breaks even where this one would against a cheaper ANN.
        least = verdict.energy_low_j * _ratio(total, known.high)
        most = verdict.energy_high_j * _ratio(total, known.low)
        break_even = _break_even(snn, rate, (ann.energy_j, least, most))
    return AnnBaseline(
        **dict(ann),
        **verdict._asdict(),
        passes=workload.passes,
        passes_low=workload.mean_passes(workload.pass_range.fewest),
        passes_high=workload.mean_passes(workload.pass_range.most),
        customary_snn_energy_j=customary_snn,
        spikes_per_synapse=rate,
        break_even=break_even,
        customary_break_even=customary,
    )


def judge_against_ann(
    workload: AnnWorkload, snn_j: float | None, certainty: Certainty | None, cores_used: int, is_silent: bool
) -> AnnVerdict:
    """Name a winner only if it needs less energy over the whole of both ranges, and nothing makes that unfair."""
    low, high = workload.energy_range()
    if is_silent:
        return AnnVerdict(low, high, Span.of(None), snn_lead=None, open_questions=[SILENT])
    if snn_j is None or certainty is None:
        return AnnVerdict(low, high, Span.of(None), snn_lead=None, open_questions=[])
    obstacles = list(_obstacles(workload))
    barred = {side for obstacle in obstacles for side in obstacle.barred}
    snn_wins = np.logical_and(certainty.high < low, SNN not in barred)
    ann_wins = np.logical_and(certainty.low > high, ANN not in barred)
    questions = [obstacle.question for obstacle in obstacles]
    # The whole accelerator waits for a tick, so the SNN must not win only because its spare cores wait for free.
    wins_by_spare_cores = snn_wins & (certainty.high + _spare_idle_j(workload, cores_used) >= low)
    if wins_by_spare_cores.any():
        snn_wins = snn_wins & ~wins_by_spare_cores
        questions.append(_SPARE_CORES)
    return AnnVerdict(
        energy_low_j=low,
        energy_high_j=high,
        energy_ratio=Span.of_ratio(snn_j, certainty, workload.cost().energy_j, low, high),
        snn_lead=_plain(np.select([snn_wins, ann_wins], [SNN, ANN], 0)),
        open_questions=questions,
    )


def _spare_idle_j(workload: AnnWorkload, cores_used: int) -> Any:
    """The most that the unused cores may take while a fixed tick keeps the chip waiting."""
    if not workload.paced_s:
        return 0.0
    core_power = EventPrices.of(at_ends_of_ranges(workload.chip)[1]).core_power
    spare_cores = workload.chip.system.n_cores - cores_used
    return 0.0 if core_power is None else core_power * spare_cores * workload.paced_s


def _obstacles(workload: AnnWorkload) -> Iterator[_VerdictObstacle]:
    chip = workload.chip
    if chip.evidence != chip.ann.evidence or chip.evidence == "mixed":
        yield _VerdictObstacle(_on_evidence(chip), barred=(SNN, ANN))
    elif chip.evidence == "model" and chip.process != chip.ann.node:
        # A model can be drawn in any process. A side that wins in spite of an older one still wins.
        barred = (SNN, ANN) if chip.process is None else (SNN if chip.process < chip.ann.node else ANN,)
        yield _VerdictObstacle(_on_process(chip), barred)
    if workload.host_layers:
        yield _VerdictObstacle(_on_host(workload), barred=(SNN, ANN))
    if workload.mean_passes(workload.pass_range.fewest) != workload.mean_passes(workload.pass_range.most):
        # The ANN's range covers both cases, so a side that wins in both is named.
        yield _VerdictObstacle(_on_passes(workload), barred=())


def _on_evidence(chip: Chip) -> OpenQuestion:
    words = {"silicon": "real silicon", "model": "a model", "mixed": "only partly measured"}
    if chip.evidence == "model":
        remedy = "Price the chip by measurements too ('neurosim hw calibrate'), or leave out the measured accelerator."
    else:
        remedy = with_options(
            "Give the prices of a measured accelerator with {accelerator}, or compare two models on {hardware:generic}."
        )
    if "mixed" in (chip.evidence, chip.ann.evidence):
        remedy = Message(remedy, " The keys evidence and ann.evidence say what a partly measured device counts as.")
    reason = f"{chip.name} is {words[chip.evidence]} and the ANN's accelerator is {words[chip.ann.evidence]}"
    return OpenQuestion(topic="evidence", reason=reason, remedy=remedy)


def _on_process(chip: Chip) -> OpenQuestion:
    if chip.process is None:
        reason = f"{chip.name} names no process"
        remedy = with_options("Give the node that its prices are for, such as {settings:process=45nm}.")
    else:
        reason = f"{chip.name} is priced for {chip.process:g} nm and the ANN's accelerator for {chip.ann.node:g} nm"
        scaling = Option("settings", {"ann.scaled_to": f"{chip.process:g}nm"})
        remedy = Message(f"If the chip's prices are those of {chip.process:g} nm, add ", scaling, ".")
    return OpenQuestion(topic="process", reason=reason, remedy=remedy)


def _on_host(workload: AnnWorkload) -> OpenQuestion:
    return OpenQuestion(
        topic="host",
        reason=f"the host's work on {', '.join(workload.host_layers)} has no price",
        remedy=with_options("Run the whole network on a chip that needs no host for it, without {host}."),
    )


def _on_passes(workload: AnnWorkload) -> OpenQuestion:
    has_step_time = workload.data is not None and workload.data.step_time_s is not None
    rate = Option("ann_rate") if has_step_time else with_options("{ann_rate} and {step_time}")
    return OpenQuestion(
        topic="passes",
        reason="a sample could be one picture or a series",
        remedy=Message(
            with_options("Say which with {sample_kind:picture} or series, or give the ANN's frame rate with "),
            rate,
            ".",
        ),
    )


def _break_even(snn: SnnRun, rate: float | None, budgets: tuple[Any, ...]) -> BreakEven:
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
