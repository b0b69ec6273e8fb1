"""The comparison with the ANN, in sentences."""

from neurosim.hardware.units import render
from neurosim.result import Result, Span


def ann_lines(result: Result) -> list[tuple[str, str]]:
    ann = result.ann
    span = f"{render(ann.energy_low_j, 'J')} to {render(ann.energy_high_j, 'J')}"
    return [
        ("ANN*", f"{render(ann.energy_j, 'J')} per sample, like for like; range {span}"),
        ("Verdict", _verdict(result)),
        *([] if ann.verdict == "unknown" else _break_even(result)),
    ]


def ann_tile(result: Result) -> tuple[str, str, str]:
    snn, ann, even = result.energy_j.total, result.ann, result.ann.break_even.spikes_per_synapse.value
    winner = "ranges overlap" if ann.verdict == "undecided" else f"the {ann.verdict.upper()} wins"
    if snn is None or not ann.energy_j:
        return "SNN against ANN", "unknown", f"the ANN needs {render(ann.energy_j, 'J')}"
    point = f"; even at {_rounded(even)} spikes per synapse" if even else ""
    return "SNN against ANN", f"{_rounded(snn / ann.energy_j)}× the energy", winner + point


def _verdict(result: Result) -> str:
    snn, ann = result.energy_j.total, result.ann.energy_j
    if snn is None or result.ann.verdict == "unknown":
        return "unknown, as the SNN's energy is"
    less, more = sorted((snn, ann))
    factor = f"{_rounded(more / less)} times the energy" if less else "more energy"
    nominal = f"the SNN needs {factor} of the ANN" if snn > ann else f"the ANN needs {factor} of the SNN"
    if result.ann.verdict == "undecided":
        return f"undecided, as the ranges overlap; at the stated figures {nominal}"
    return f"the {result.ann.verdict.upper()} wins over the whole of both ranges; {nominal}"


def _break_even(result: Result) -> list[tuple[str, str]]:
    even, rate = result.ann.break_even, result.ann.spikes_per_synapse
    points = [(even.spikes_per_synapse, "spikes per synapse", rate or 0), (even.steps, "steps", result.mean_steps)]
    lines = [_point(span, unit, now) for span, unit, now in points if span.value is not None]
    return list(zip(("Break-even", ""), lines, strict=False))


def _point(span: Span, unit: str, now: float) -> str:
    ends = " to ".join("any" if end is None else _rounded(end) for end in (span.low, span.high))
    is_possible = span.value and (unit != "steps" or span.value > 1)
    where = f"wins below {_rounded(span.value or 0)}" if is_possible else "loses at any number of"
    return f"the SNN {where} {unit} (range {ends}); this run has {_rounded(now)}"


def _rounded(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
