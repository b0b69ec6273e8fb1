"""Results, chips and calibrations as rows of text, which the terminal and the page both show."""

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from neurosim.hardware.chip import Chip, SourcedFigure
from neurosim.hardware.description import as_text, unknown_prices
from neurosim.hardware.quantities import render
from neurosim.report.document import ReportTable, number, quantity, share, size, whole
from neurosim.report.findings import (
    added_lines,
    ann_energy,
    ann_lines,
    bottleneck_lines,
    has_break_even,
    host_lines,
    ratio_range,
)
from neurosim.results.schema import Certainty, LayerResult, PricedCounts, ResourceNeed, Result

if TYPE_CHECKING:
    from neurosim.calibration.price_fit import Calibration


COMPONENTS = ("synapse", "soma", "network", "static")


def heading(result: Result) -> str:
    return f"{result.setup.network} on {result.setup.hardware}"


def headline(result: Result) -> list[tuple[str, str]]:
    energy, power, trust = result.energy_j, result.power_w, result.trust
    parts = ", ".join(f"{name} {render(getattr(energy, name), 'J')}" for name in COMPONENTS)
    rate = f", {number(result.throughput_per_s)} samples/s" if result.throughput_per_s else ""
    traffic = ", ".join(f"{number(result.per_sample[name])} {name}" for name in ("packets", "hops", "stalls"))
    idle = f"static {render(power.static, 'W')}; the whole chip idles at {render(power.static_whole_chip, 'W')}"
    binding = max(result.fit.needs, key=lambda need: need.use)
    cores = f"{result.cores_used:,} of {result.cores_available:,} cores"
    late = ", but steps overrun the tick, so the chip would err" if result.counts["overruns"] else ""
    spikes = number(result.per_sample["spikes"] + (result.host.per_sample["spikes"] if result.host else 0))
    trained = result.trained.spikes
    as_trained = "" if trained is None else f", {number(trained / result.samples)} as trained"
    return [
        ("Input", f"{result.samples:,} sample(s) of {_steps(result)}, from {result.setup.input}"),
        ("Fit", f"fits on {cores}{late}; tightest: {binding.resource} ({binding.use:.0%})"),
        *host_lines(result),
        ("Accuracy", _accuracy(result)),
        *([("Loss", _loss(result))] if any(result.loss.values()) else []),
        ("Spikes", f"{spikes} per sample as deployed{as_trained}"),
        *added_lines(result),
        ("Energy", "unknown" if energy.total is None else f"{render(energy.total, 'J')} per sample ({parts})"),
        *(
            [("", certainty_line(trust.energy_j, "J") + _unrated(result, "energy.", "power."))]
            if trust.energy_j
            else []
        ),
        ("Latency", f"{render(result.latency_s, 's')} per sample ({result.mean_chip_steps:,.0f} chip steps{rate})"),
        *_estimate(result),
        ("", certainty_line(trust.latency_s, "s") + _unrated(result, "time.", "sync.")),
        ("Power", f"{render(power.total, 'W')} ({idle})"),
        *([("Area", f"{result.area_mm2:.3g} mm² for the cores in use")] if result.area_mm2 else []),
        ("Traffic", f"{traffic} per sample"),
        *ann_lines(result),
        *bottleneck_lines(result),
    ]


def power_range(result: Result) -> tuple[float, float] | None:
    """Energy and latency have their own ranges, so the least energy may go with the longest time."""
    energy, latency = result.trust.energy_j, result.trust.latency_s
    return (energy.low / latency.high, energy.high / latency.low) if energy and latency.low and latency.high else None


def summary_table(results: Mapping[str, Result]) -> ReportTable:
    def figures(result: Result) -> tuple[str, ...]:
        accuracies = share(result.trained.accuracy), share(result.accuracy)
        costs = quantity(result.energy_j.total, "J"), quantity(result.latency_s, "s")
        beside = (
            quantity(result.power_w.total, "W"),
            ann_energy(result.ann),
            ratio_range(result.ann),
            result.ann.verdict,
        )
        return whole(result.cores_used), *accuracies, *costs, *beside

    header = ("result", "cores", "accuracy trained", "accuracy deployed", "energy", "latency", "power", "ANN energy")
    estimated = ", ".join(name for name, result in results.items() if result.estimate)
    title = "Per sample" + (f" (times are estimates for {estimated})" if estimated else "")
    if hosted := ", ".join(name for name, result in results.items() if result.host):
        title += f" (the costs leave out layers on the host for {hosted})"
    rows = [(name, *figures(result)) for name, result in results.items()]
    return ReportTable(title, (*header, "SNN / ANN", "winner"), rows)


def trust_table(results: Mapping[str, Result]) -> ReportTable:
    def cells(known: Certainty | None, unit: str) -> tuple[str, ...]:
        if known is None:
            return "", "", ""
        return quantity(known.low, unit), quantity(known.high, unit), share(known.assumed_share, 0)

    rows = [(name, *cells(r.trust.energy_j, "J"), *cells(r.trust.latency_s, "s")) for name, r in results.items()]
    header = (f"{what} {part}" for what in ("energy", "latency") for part in ("low", "high", "assumed"))
    return ReportTable("Ranges, and the share that rests on assumptions", ("result", *header), rows)


def _steps(result: Result) -> str:
    if result.mean_steps == result.steps:
        return f"{result.steps:,} steps"
    return f"{result.mean_steps:,.1f} steps on average and {result.steps:,} at most"


def _accuracy(result: Result) -> str:
    if result.agreement is None:
        own = "no labels" if result.accuracy is None else f"{result.accuracy:.1%} as deployed"
        text = f"{own}; as trained, the network {'diverges' if result.trained.spikes is None else 'is silent'}"
    elif result.accuracy is None or result.trained.accuracy is None:
        text = f"no labels; {result.agreement:.1%} of the answers agree with the trained network's"
    else:
        text = f"{result.accuracy:.1%} as deployed, {result.trained.accuracy:.1%} as trained"
    return text + (f" ({result.ties} tied, {result.silent} silent)" if result.ties or result.silent else "")


def _estimate(result: Result) -> list[tuple[str, str]]:
    if not (timed := result.estimate):
        return []
    ends = f"{render(timed.latency_s.low, 's')} to {render(timed.latency_s.high, 's')}"
    return [("", f"estimated from {timed.samples:,} of the samples; 95% confidence interval {ends}")]


def _loss(result: Result) -> str:
    return ", ".join(f"{cause.replace('_', ' ')} {100 * loss:z.1f}" for cause, loss in result.loss.items()) + " points"


def span(low: float, high: float, unit: str) -> str:
    return "no range given" if math.isclose(low, high) else f"range {render(low, unit)} to {render(high, unit)}"


def certainty_line(certainty: Certainty, unit: str) -> str:
    return f"{span(certainty.low, certainty.high, unit)}; {certainty.assumed_share:.0%} rests on assumptions"


def _unrated(result: Result, *sections: str) -> str:
    """A bare number in the YAML counts as no assumption, which must not read as a measurement."""
    own = (figure for key, figure in result.setup.figures.items() if key.startswith(sections))
    bare = sum(not figure.standing and figure.value not in (None, "none", "unknown") for figure in own)
    return f", besides {bare} figure(s) with no standing" if bare else ""


def fit_table(needs: list[ResourceNeed]) -> ReportTable:
    rows: list[tuple[str, ...]] = [
        (
            need.resource,
            whole(need.need),
            *(("none", "") if need.limit is None else (whole(need.limit), share(need.use, 0))),
        )
        for need in needs
    ]
    return ReportTable("Fit, where each resource is tightest", ("resource", "need", "limit", "use"), rows)


def _with_total(result: Result) -> list[tuple[str, LayerResult | Result]]:
    return [*result.layers.items(), ("total", result)]


def compute_table(result: Result) -> ReportTable:
    header = ("layer", "spikes", "SNN ACs", "SNN MACs", "ANN multiplies", "ANN adds")
    rows = []
    for name, part in _with_total(result):
        snn = (part.per_sample[key] for key in ("spikes", "synaptic_ops", "macs"))
        rows.append((name, *map(number, (*snn, part.ann.macs, part.ann.adds))))
    return ReportTable("Compute per sample", header, rows)


def memory_table(result: Result) -> ReportTable:
    header = ("layer", "weights", "potentials", "spikes", "SNN total", "activations", "ANN total")
    rows = []
    for name, part in _with_total(result):
        snn, ann = [bits for _, bits in part.memory_bits], part.ann.memory_bits
        rows.append((name, *map(size, (*snn, sum(snn), ann.activations, ann.weights + ann.activations))))
    return ReportTable("Memory", header, rows)


def energy_table(result: Result) -> ReportTable:
    def joules(part: PricedCounts) -> list[str]:
        return [quantity(getattr(part.energy_j, name), "J") for name in (*COMPONENTS, "total")]

    rows = [(name, "", *joules(part), "") for name, part in result.inputs.items() if part.counts["packets"]]
    for name, part in _with_total(result):
        cores = part.cores if isinstance(part, LayerResult) else part.cores_used
        rows.append((name, whole(cores), *joules(part), quantity(part.ann.energy_j, "J")))
    return ReportTable("Energy per sample", ("layer", "cores", *COMPONENTS, "SNN total", "ANN*"), rows)


def baseline_table(result: Result) -> ReportTable:
    ann, snn, even = result.ann, result.per_sample, result.ann.customary_break_even.spikes_per_synapse.value
    operations = ", ".join(
        f"{number(snn[key])} {name}" for key, name in (("synaptic_ops", "ACs"), ("macs", "MACs")) if snn[key]
    )
    like = ann.break_even.spikes_per_synapse.value if has_break_even(ann) else None
    rows: list[tuple[str, ...]] = [
        ("operations", operations or "0", f"{number(ann.macs)} MACs in {number(ann.passes)} pass(es)", ""),
        (
            "customary (45 nm, no memory)",
            render(ann.customary_snn_energy_j, "J"),
            render(ann.customary_energy_j, "J"),
            "" if even is None else number(even),
        ),
        ("like for like*", render(result.energy_j.total, "J"), ann_energy(ann), "" if like is None else number(like)),
    ]
    return ReportTable("SNN against ANN, per sample", ("measure", "SNN", "ANN", "even at spikes/synapse"), rows)


def footnotes(result: Result) -> list[str]:
    setup = result.setup
    rules = dict(setup.conventions)
    exceptions = [f"{node}.{key}={value}" for node, own in rules.pop("nodes", {}).items() for key, value in own.items()]
    conventions = ", ".join([*(f"{key} {value}" for key, value in rules.items() if value is not None), *exceptions])
    return [
        f"* {setup.ann_basis}",
        *([f"Conventions: {conventions}."] if conventions else []),
        f"Encoding: {setup.encoding}. Numerics: {setup.numerics}. Timing: {setup.timing}. Mapping: {setup.mapping}.",
    ]


_PROSE = ("description", "caveat")


def presets_table(chips: Sequence[Chip]) -> ReportTable:
    rows: list[tuple[str, ...]] = [
        (chip.name, f"{chip.system.n_cores:,}", "unknown" if unknown_prices(chip) else "priced", chip.description)
        for chip in chips
    ]
    return ReportTable("Presets", ("name", "cores", "energy", "description"), rows)


def figures_table(title: str, figures: Mapping[str, SourcedFigure]) -> tuple[ReportTable, list[str]]:
    """The table, and the lines below it: the chip's prose and the numbered sources."""
    sources = dict.fromkeys(figure.source for figure in figures.values() if figure.source not in (None, "default"))
    marks: dict[str | None, str] = {source: f"[{i}]" for i, source in enumerate(sources, start=1)}
    rows: list[tuple[str, ...]] = [
        (
            key,
            as_text(figure.value),
            " to ".join(map(as_text, figure.range or ())),
            figure.standing or "",
            marks.get(figure.source, figure.source or ""),
        )
        for key, figure in figures.items()
        if key not in ("name", *_PROSE)
    ]
    notes = [str(figures[key].value) for key in _PROSE if key in figures]
    notes += [f"{mark} {source}" for source, mark in marks.items()]
    return ReportTable(title, ("key", "value", "range", "standing", "source"), rows), notes


def calibration_lines(calibration: "Calibration") -> list[str]:
    worst = max(map(abs, calibration.leave_one_out_errors))
    in_sample = sum(map(abs, calibration.errors)) / len(calibration.errors)
    groups = [f"The runs cannot separate {', '.join(group)}." for group in calibration.inseparable]
    return [
        f"Leave-one-out error: {calibration.leave_one_out_error:.2%} on average and {worst:.2%} at worst, over "
        f"{len(calibration.errors):,} runs ({in_sample:.2%} on the runs fitted).",
        *(groups or ["No prices stand in for one another in these runs."]),
    ]
