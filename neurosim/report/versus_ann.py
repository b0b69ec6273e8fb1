"""The comparison with the ANN, in sentences."""

from neurosim.hardware.units import render
from neurosim.result import Baseline, Result, Span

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


def has_break_even(ann: Baseline) -> bool:
    """A break-even says who wins below it, which an open question does not allow."""
    return ann.verdict != "unknown" and not ann.open_questions


def ann_energy(ann: Baseline) -> str:
    """One figure, or the range where the number of passes is not known."""
    if ann.passes_low == ann.passes_high:
        return render(ann.energy_j, "J")
    return _energy_range(ann)


def ratio_range(ann: Baseline) -> str:
    """The SNN's energy over the ANN's, from the least to the most."""
    return "" if ann.energy_ratio.value is None else _ends(ann.energy_ratio)


def verdict_line(ann: Baseline) -> str:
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


def remedies(ann: Baseline) -> str:
    """What would settle an undecided comparison."""
    return ann.remedies or _NARROWER_RANGES


def verdict_note(ann: Baseline) -> str:
    """The verdict and what would settle it, as sentences that stand alone."""
    verdict = f"{verdict_line(ann)}."
    return f"{verdict} {remedies(ann)}" if ann.verdict == "undecided" else verdict


def _reasons(ann: Baseline) -> str:
    return ann.reasons or "the ranges overlap"


def _ann_energy(ann: Baseline) -> str:
    if ann.passes_low == ann.passes_high:
        return f"{render(ann.energy_j, 'J')} per sample, like for like; range {_energy_range(ann)}"
    passes = f"{_rounded(ann.passes_low)} to {_rounded(ann.passes_high)} passes"
    return f"{_energy_range(ann)} per sample, like for like, for {passes}"


def _energy_range(ann: Baseline) -> str:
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
