"""A result's bottleneck, its comparison with the ANN, its added layers and its host, in sentences and tables."""

from neurosim.hardware.quantities import render
from neurosim.report.document import ReportTable, change, number, quantity, share, whole
from neurosim.results.details import WAYS, Advice, Change, Details
from neurosim.results.schema import AnnBaseline, CoreResult, Host, Result, Span

CAUSES = {"neuron_units": "neuron units", "synapse_units": "synapse units", "network": "links"}
CAUSES |= {"barrier": "barrier", "idle": "wait for tick"}
_PORTS = ("the input port", "the output port")
_MOST_LAYERS_NAMED = 3


def bottleneck_lines(result: Result) -> list[tuple[str, str]]:
    advice = result.details and result.details.advice
    lines = [("Bottleneck", bottleneck(result))]
    if advice and advice.changes:
        lines.append(("Best change", f"{gain(advice.changes[0])}, simulated on {_frames(result, advice)}"))
        lines.append(("", " ".join(advice.changes[0].options)))
    return lines


def bottleneck(result: Result) -> str:
    cause = max(CAUSES, key=result.time_shares.__getitem__)
    text = f"{CAUSES[cause]}, {result.time_shares[cause]:.0%} of the latency"
    if not result.latency_s:
        return "none, as nothing takes time"
    if result.details is None or not cause.endswith("_units"):
        return text
    layers = {name: getattr(bound, cause) for name, bound in result.details.layer_time.items()}
    units = getattr(result.details.core_time, cause.replace("units", "bound"))
    layer, unit = max(layers, key=layers.__getitem__), units.index(max(units))
    return f"{text}; most in layer {layer} ({layers[layer]:.0%}), and on {_place(result, unit)} ({units[unit]:.0%})"


def gain(best: Change) -> str:
    energy = "" if best.energy_ratio is None else f", energy {change(best.energy_ratio)}"
    return f"{best.what}: latency {change(best.latency_ratio)}{energy}"


def _frames(result: Result, advice: Advice) -> str:
    return f"{advice.frames:,} of the {result.samples * result.mean_chip_steps:,.0f} chip steps"


def advice_notes(result: Result, advice: Advice | None) -> list[str]:
    if advice is None:
        return ["No changes were simulated for this result. 'neurosim run' does so, and run(advice=True) in Python."]
    return [
        f"Each change was simulated alone, and so was this design, on the same {_frames(result, advice)}, spread over "
        "the samples. A change to the chip keeps the mapping and the prices: what it would cost to build is unknown.",
        *([f"Gained under 1 % in energy × latency: {'; '.join(advice.no_gain)}."] if advice.no_gain else []),
    ]


def advice_table(advice: Advice) -> ReportTable:
    rows: list[tuple[str, ...]] = [
        (c.what, change(c.latency_ratio), change(c.energy_ratio), " ".join(c.options)) for c in advice.changes
    ]
    return ReportTable("Changes that would help most", ("change", "latency", "energy", "options"), rows)


def time_table(result: Result) -> ReportTable:
    parts = {name: result.time_shares[cause] for cause, name in CAUSES.items()} | {"total": float(result.latency_s > 0)}
    rows: list[tuple[str, ...]] = [(name, quantity(n * result.latency_s, "s"), share(n)) for name, n in parts.items()]
    return ReportTable("Latency per sample", ("bound by", "time", "share"), rows)


def layer_time_table(result: Result, details: Details) -> ReportTable:
    parts = [(name, bound.neuron_units, bound.synapse_units) for name, bound in details.layer_time.items()]
    parts.append(("total", result.time_shares["neuron_units"], result.time_shares["synapse_units"]))
    rows: list[tuple[str, ...]] = [(name, share(neurons), share(synapses)) for name, neurons, synapses in parts]
    return ReportTable("Share of the latency that each layer binds", ("layer", "neuron units", "synapse units"), rows)


def _place(result: Result, unit: int) -> str:
    if unit >= len(result.cores):
        return _PORTS[unit - len(result.cores)]
    core = result.cores[unit]
    return f"core {core.core} of tile ({core.x}, {core.y})"


def _held(core: CoreResult) -> str:
    names = list(core.layers)
    return ", ".join(names[:_MOST_LAYERS_NAMED]) + (", …" if names[_MOST_LAYERS_NAMED:] else "")


def cores_table(result: Result, details: Details, most: int | None = None) -> ReportTable:
    """Those that bind the longest come first."""
    time = details.core_time
    bound = [neurons + synapses for neurons, synapses in zip(time.neuron_bound, time.synapse_bound, strict=True)]
    rows: list[tuple[str, ...]] = []
    for unit in sorted(range(len(bound)), key=lambda unit: -bound[unit])[:most]:
        core = result.cores[unit] if unit < len(result.cores) else None
        if core or bound[unit]:
            shares = map(share, (bound[unit], time.neuron_busy[unit], time.synapse_busy[unit]))
            rest = (quantity(core.energy_j.total, "J"), _held(core)) if core else ("", "")
            rows.append((_place(result, unit), *shares, *rest))
    header = ("core", "binds", "neurons busy", "synapses busy", "energy", "layers")
    return ReportTable("The cores that bind the longest, in shares of the latency", header, rows)


def links_table(result: Result, details: Details) -> ReportTable:
    links, ways = details.links, list(WAYS)
    rows: list[tuple[str, ...]] = [
        (whole(x), whole(y), ways[way], number(packets / result.samples))
        for x, y, way, packets in zip(links.x, links.y, links.way, links.packets, strict=True)
    ]
    return ReportTable("Link traffic per sample", ("from x", "from y", "way", "packets"), rows)


def steps_table(details: Details) -> ReportTable:
    times, first = details.step_time_s, 0
    rows: list[tuple[str, ...]] = []
    for i, steps in enumerate(times.steps):
        rows.append((whole(first), whole(steps), *(quantity(getattr(times, cause)[i], "s") for cause in CAUSES)))
        first += steps
    return ReportTable("Mean time of a chip step", ("first chip step", "chip steps", *CAUSES.values()), rows)


_NARROWER_RANGES = "Measure the assumed figures of the chip and of the accelerator, which narrows their ranges."


def ann_lines(result: Result) -> list[tuple[str, str]]:
    ann = result.ann
    lines = [("ANN*", _ann_energy(ann)), ("Verdict", verdict_line(ann))]
    if ann.verdict == "undecided":
        lines.append(("To settle it", remedies(ann)))
    if has_break_even(ann):
        lines += _break_even(result)
    return lines


def ann_tile(result: Result) -> tuple[str, str, str]:
    ann = result.ann
    if ann.verdict == "unknown" or ann.energy_ratio.value is None:
        return "SNN against ANN", "unknown", f"the ANN needs {ann_energy(ann)}"
    winner = f"no winner, as {_reasons(ann)}" if ann.verdict == "undecided" else f"the {ann.verdict.upper()} wins"
    even = ann.break_even.spikes_per_synapse.value
    point = f"; even at {_rounded(even)} spikes per synapse" if even and has_break_even(ann) else ""
    return "SNN against ANN", f"{ratio_range(ann)}× the energy", winner + point


def has_break_even(ann: AnnBaseline) -> bool:
    """A break-even says who wins below it, which an open question does not allow."""
    return ann.verdict != "unknown" and not ann.open_questions


def ann_energy(ann: AnnBaseline) -> str:
    """One figure, or the range where the number of passes is not known."""
    if ann.passes_low == ann.passes_high:
        return render(ann.energy_j, "J")
    return _energy_range(ann)


def ratio_range(ann: AnnBaseline) -> str:
    """The SNN's energy over the ANN's, from the least to the most."""
    return "" if ann.energy_ratio.value is None else _ends(ann.energy_ratio)


def verdict_line(ann: AnnBaseline) -> str:
    if ann.verdict == "unknown":
        return f"none, as {ann.reasons}" if ann.open_questions else "unknown, as the SNN's energy is"
    if ann.verdict == "undecided":
        verdict = f"undecided, as {_reasons(ann)}"
    else:
        verdict = f"the {ann.verdict.upper()} wins over the whole of both ranges"
    if ann.energy_ratio.value is None:
        return verdict
    stated = "" if ann.open_questions else f" ({_rounded(ann.energy_ratio.value)} at the stated figures)"
    return f"{verdict}; the SNN needs {ratio_range(ann)} times the ANN's energy{stated}"


def remedies(ann: AnnBaseline) -> str:
    """What would settle an undecided comparison."""
    return ann.remedies or _NARROWER_RANGES


def verdict_note(ann: AnnBaseline) -> str:
    """The verdict and what would settle it, as sentences that stand alone."""
    verdict = f"{verdict_line(ann)}."
    return f"{verdict} {remedies(ann)}" if ann.verdict == "undecided" else verdict


def _reasons(ann: AnnBaseline) -> str:
    return ann.reasons or "the ranges overlap"


def _ann_energy(ann: AnnBaseline) -> str:
    if ann.passes_low == ann.passes_high:
        return f"{render(ann.energy_j, 'J')} per sample, like for like; range {_energy_range(ann)}"
    passes = f"{_rounded(ann.passes_low)} to {_rounded(ann.passes_high)} passes"
    return f"{_energy_range(ann)} per sample, like for like, for {passes}"


def _energy_range(ann: AnnBaseline) -> str:
    return f"{render(ann.energy_low_j, 'J')} to {render(ann.energy_high_j, 'J')}"


def _break_even(result: Result) -> list[tuple[str, str]]:
    even, rate = result.ann.break_even, result.ann.spikes_per_synapse
    points = [(even.spikes_per_synapse, "spikes per synapse", rate or 0), (even.steps, "steps", result.mean_steps)]
    lines = [_point(span, unit, now) for span, unit, now in points if span.value is not None]
    return list(zip(("Break-even", ""), lines, strict=False))


def _point(span: Span, unit: str, now: float) -> str:
    is_possible = span.value and (unit != "steps" or span.value > 1)
    where = f"wins below {_rounded(span.value or 0)}" if is_possible else "loses at any number of"
    return f"at the stated figures the SNN {where} {unit} (range {_ends(span)}); this run has {_rounded(now)}"


def _ends(span: Span) -> str:
    return " to ".join(dict.fromkeys("any" if end is None else _rounded(end) for end in (span.low, span.high)))


def _rounded(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


# The work of the layers whose neurons were not trained. It is priced, but is in no count of spikes, ACs or MACs.


_COUNTS = ("added_spikes", "added_ops", "added_macs")


def has_added_layers(result: Result) -> bool:
    return any(layer.added for layer in result.layers.values())


def added_lines(result: Result) -> list[tuple[str, str]]:
    if not has_added_layers(result):
        return []
    n_layers = sum(layer.added for layer in result.layers.values())
    spikes, accumulates, macs = (number(result.per_sample[name]) for name in _COUNTS)
    work = f"{spikes} more spikes, {accumulates} ACs and {macs} MACs per sample"
    return [("Added", f"{n_layers:,} layer(s) for pools, sums or relays make {work}, which are in the costs")]


def added_table(result: Result) -> ReportTable:
    """A trained layer is listed too if wires from an added one end on it."""
    rows = []
    for name, layer in result.layers.items():
        counts = [number(layer.per_sample[count]) for count in _COUNTS]
        if layer.added:
            rows.append((name, whole(layer.neurons), *counts, quantity(layer.energy_j.total, "J")))
        elif any(layer.counts[count] for count in _COUNTS):
            rows.append((f"into {name}", "", *counts, ""))
    added = [layer for layer in result.layers.values() if layer.added]
    joules = None if result.energy_j.total is None else sum(layer.energy_j.total or 0 for layer in added)
    totals = (number(result.per_sample[count]) for count in _COUNTS)
    rows.append(("total", whole(sum(layer.neurons for layer in added)), *totals, quantity(joules, "J")))
    return ReportTable("Added layers, per sample", ("layer", "neurons", "spikes", "ACs", "MACs", "energy"), rows)


_LAYERS_NAMED = 6


def host_lines(result: Result) -> list[tuple[str, str]]:
    if (host := result.host) is None:
        return []
    names = [f"'{name}'" for name in host.layers]
    more = f" and {len(names) - _LAYERS_NAMED} more" if len(names) > _LAYERS_NAMED else ""
    mean = {name: number(value) for name, value in host.per_sample.items()}
    work = f"{mean['macs']} MACs, {mean['synaptic_ops']} ACs, {mean['neuron_updates']} neuron updates"
    ports = f"{mean['events_to_chip']} events go to the chip and {mean['events_from_chip']} come from it"
    return [
        ("Host", f"runs {', '.join(names[:_LAYERS_NAMED])}{more}: {work} per sample"),
        ("", f"{ports}; the costs below are the chip's alone"),
    ]


def host_table(host: Host) -> ReportTable:
    header = ("layer", "neurons", "weights", "spikes", "ACs", "MACs", "updates")
    rows = []
    for name, work in (*host.layers.items(), ("total", host)):
        means = (work.per_sample[key] for key in ("spikes", "synaptic_ops", "macs", "neuron_updates"))
        rows.append((name, whole(work.neurons), whole(work.weights), *map(number, means)))
    return ReportTable("On the host, per sample (not priced)", header, rows)
