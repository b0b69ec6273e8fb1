"""Rows as figures."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, NullFormatter, PercentFormatter

from neurosim.common import plot_style
from neurosim.report.charts import panel
from neurosim.training.rows import ModelRow

_ACCURACY = {"as trained": "accuracy", "deployed": "deployed_accuracy"}
_OPERATIONS = {"multiplies": "multiplies", "adds": "adds"}
_MEMORY = {f"{kind}s": f"{kind}_bits" for kind in ("weight", "activation", "potential", "spike")}
PANELS = {
    "Accuracy": ("%", _ACCURACY),
    "Memory": ("bit", _MEMORY),
    "Operations": ("", _OPERATIONS),
    "Energy": ("J", {"like for like": "energy_j", "45 nm arithmetic only": "customary_energy_j"}),
    "Latency": ("s", {"latency": "latency_s"}),
}


def _figure(rows: Sequence[ModelRow], size: tuple[float, float]) -> Figure:
    figure = Figure(figsize=size, layout="constrained")
    priced = " and ".join(dict.fromkeys(plot_style.label(row.hardware, 60) for row in rows))
    figure.suptitle(f"Per sample, on {rows[0].samples:,} test samples; priced on {priced}")
    return figure


def _values(rows: Sequence[ModelRow], key: str) -> Any:
    """NaN, which is not drawn, where a row has no such figure."""
    return np.array([getattr(row, key) for row in rows], float)


def _formatter(unit: str) -> Any:
    return PercentFormatter(1, decimals=1) if unit == "%" else EngFormatter(unit)


def _label(value: float, unit: str, name: str) -> str:
    if np.isnan(value):
        return ""
    return f"{value:.2%}" if unit == "%" else EngFormatter(unit)(float(f"{value:.3g}")) + name


def comparison_figure(rows: Sequence[ModelRow]) -> Figure:
    figure = _figure(rows, (13, 1.5 + 0.65 * len(rows)))
    for axes, title in zip(figure.subplots(1, len(PANELS), sharey=True), PANELS, strict=True):
        _bars(axes, rows, title)
    return figure


def comparison_panel(rows: Sequence[ModelRow], title: str) -> Figure:
    """One of the `PANELS`, narrow enough for a phone."""
    figure, axes = panel(1.1 + 0.6 * len(rows))
    _bars(axes, rows, title)
    return figure


def _bars(axes: Axes, rows: Sequence[ModelRow], title: str) -> None:
    unit, series = PANELS[title]
    thickness = 0.8 / max(len(series), 2)
    for i, (label, key) in enumerate(series.items()):
        values, places = _values(rows, key), np.arange(len(rows)) + (i - (len(series) - 1) / 2) * thickness
        bars = axes.barh(places, np.nan_to_num(values), thickness, color=plot_style.COLOURS[i], label=label)
        # Beside the weights, the other bars of memory are too short to show their colour.
        named = f" {label}" if title == "Memory" and i else ""
        axes.bar_label(bars, [_label(value, unit, named) for value in values], padding=2, fontsize=7)
    axes.set(title=title, xticks=[], xlim=(0, 1.4 * axes.dataLim.xmax or 1))
    axes.spines["bottom"].set_visible(False)
    if len(series) > 1:
        axes.legend(loc="upper left", bbox_to_anchor=(0, 0), ncols=2, handlelength=1, columnspacing=1)
    axes.set_yticks(range(len(rows)), [row.model for row in rows])
    axes.set_ylim(len(rows) - 0.5, -0.5)


def steps_figure(rows: Sequence[ModelRow]) -> Figure:
    """The first row is the ANN's, which is a dashed line."""
    figure, (ann, *snns) = _figure(rows, (12, 4)), rows
    steps, shown = _values(snns, "steps"), {title: own for title, own in PANELS.items() if title != "Memory"}
    for axes, (title, (unit, series)) in zip(figure.subplots(1, len(shown)), shown.items(), strict=True):
        for colour, (label, key) in zip(plot_style.COLOURS, series.items(), strict=False):
            axes.plot(steps, _values(snns, key), "o-", color=colour, label=f"SNN {label}")
            if getattr(ann, key) is not None:
                axes.axhline(getattr(ann, key), linestyle="--", color=colour, label=f"ANN {label}")
        axes.set(title=title, xlabel="steps", xscale="log", yscale="log" if unit in ("J", "s") else "linear")
        axes.set_xticks(steps, [f"{n:g}" for n in steps])
        axes.xaxis.set_minor_formatter(NullFormatter())
        axes.yaxis.set_major_formatter(_formatter(unit))
        axes.yaxis.set_minor_formatter(NullFormatter())
        axes.legend(loc="upper center", bbox_to_anchor=(0.5, -0.2))
    return figure
