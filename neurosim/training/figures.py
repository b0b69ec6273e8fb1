"""Charts: bars for a comparison, curves over the steps for a conversion, and what learning on a chip has given."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, NullFormatter, PercentFormatter

from neurosim.common import plot_style
from neurosim.common.arrays import Floats
from neurosim.report.charts import panel
from neurosim.report.document import size
from neurosim.training.rows import ModelRow

# The unit of each panel, and the field of `ModelRow` behind each of its labels.
PANELS = {
    "Accuracy": ("%", {"as trained": "accuracy", "deployed": "deployed_accuracy"}),
    "Memory": ("bit", {f"{kind}s": f"{kind}_bits" for kind in ("weight", "activation", "potential", "spike")}),
    "Operations": ("", {"multiplies": "multiplies", "adds": "adds"}),
    "Energy": ("J", {"like for like": "energy_j", "45 nm arithmetic only": "customary_energy_j"}),
    "Latency": ("s", {"latency": "latency_s"}),
}
_MOST_TILES = 400


def _figure(rows: Sequence[ModelRow], inches: tuple[float, float]) -> Figure:
    figure = Figure(figsize=inches, layout="constrained")
    priced = " and ".join(dict.fromkeys(plot_style.label(row.hardware, 60) for row in rows))
    figure.suptitle(f"Per sample, on {rows[0].samples:,} test samples; priced on {priced}")
    return figure


def _values(rows: Sequence[ModelRow], key: str) -> Any:
    """Return a field of each row, with NaN, which is not drawn, where a row has no such figure."""
    return np.array([getattr(row, key) for row in rows], float)


def _label(value: float, unit: str, name: str) -> str:
    if np.isnan(value):
        return ""
    if unit == "bit":
        return size(round(value)) + name
    return f"{value:.2%}" if unit == "%" else EngFormatter(unit)(float(f"{value:.3g}")) + name


def comparison_figure(rows: Sequence[ModelRow]) -> Figure:
    figure = _figure(rows, (13, 1.5 + 0.65 * len(rows)))
    for axes, title in zip(figure.subplots(1, len(PANELS), sharey=True), PANELS, strict=True):
        _bars(axes, rows, title)
    return figure


def comparison_panel(rows: Sequence[ModelRow], title: str) -> Figure:
    """Draw one of the `PANELS`, narrow enough for a phone."""
    figure, axes = panel(1.1 + 0.6 * len(rows))
    _bars(axes, rows, title)
    return figure


def _bars(axes: Axes, rows: Sequence[ModelRow], title: str) -> None:
    unit, series = PANELS[title]
    thickness = 0.8 / max(len(series), 2)
    for i, (label, key) in enumerate(series.items()):
        values = _values(rows, key)
        places = np.arange(len(rows)) + (i - (len(series) - 1) / 2) * thickness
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
    """Draw the SNN's figures against its steps. The first row is the ANN's, which is a dashed line."""
    ann, *snns = rows
    figure = _figure(rows, (12, 4))
    steps = _values(snns, "steps")
    shown = {title: own for title, own in PANELS.items() if title != "Memory"}
    for axes, (title, (unit, series)) in zip(figure.subplots(1, len(shown)), shown.items(), strict=True):
        for colour, (label, key) in zip(plot_style.COLOURS, series.items(), strict=False):
            axes.plot(steps, _values(snns, key), "o-", color=colour, label=f"SNN {label}")
            if getattr(ann, key) is not None:
                axes.axhline(getattr(ann, key), linestyle="--", color=colour, label=f"ANN {label}")
        axes.set(title=title, xlabel="steps", xscale="log", yscale="log" if unit in ("J", "s") else "linear")
        axes.set_xticks(steps, [f"{n:g}" for n in steps])
        axes.xaxis.set_minor_formatter(NullFormatter())
        axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=1) if unit == "%" else EngFormatter(unit))
        axes.yaxis.set_minor_formatter(NullFormatter())
        axes.legend(loc="upper center", bbox_to_anchor=(0.5, -0.2))
    return figure


def learning_figure(history: Sequence[Mapping[str, Any]], weights: Floats, hardware: str) -> Figure:
    """Draw the accuracy against the energy spent, and the `weights` of the first neurons, each in its input's shape."""
    figure = Figure(figsize=(11, 5), layout="constrained")
    curve, tiles = figure.subplots(1, 2)
    chip = plot_style.label(hardware, 40)
    is_priced = history[-1]["energy_j"] is not None
    spent = [row["energy_j" if is_priced else "samples"] for row in history]
    curve.plot(spent, [row["validation_accuracy"] for row in history], "o-", label=f"on {chip}")
    in_floats = [row["float_validation_accuracy"] for row in history]
    curve.plot(spent, in_floats, "--", label="in floating point, after the same samples")
    curve.set(title="Accuracy on held-out training samples", xlim=(0, None))
    curve.set_xlabel(f"energy spent on {chip}" if is_priced else "samples")
    curve.xaxis.set_major_formatter(EngFormatter("J" if is_priced else ""))
    curve.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    curve.legend(loc="lower right")

    shown = weights[:_MOST_TILES]
    largest = float(np.abs(shown).max())
    is_signed = shown.min() < 0
    colours = "RdBu_r" if is_signed else "Greys"
    image = tiles.imshow(
        _mosaic(shown), cmap=colours, vmin=-largest if is_signed else 0, vmax=largest, interpolation="none"
    )
    tiles.set_title(f"Learnt weights of {len(shown):,} of {len(weights):,} neurons")
    tiles.set_axis_off()
    figure.colorbar(image, ax=tiles, shrink=0.6)
    return figure


def _mosaic(weights: Floats) -> Floats:
    """Return each neuron's weights as a tile, with its channels side by side. A row of inputs is folded to a square."""
    if weights.ndim == 4:
        tiles = np.concatenate(list(weights.swapaxes(0, 1)), axis=2)
    else:
        tiles = _in_rows(weights.T, math.ceil(math.sqrt(weights.shape[1]))).transpose(2, 0, 1)
    tiles = np.pad(tiles, ((0, 0), (0, 1), (0, 1)), constant_values=np.nan)
    _, height, width = tiles.shape
    grid = _in_rows(tiles, math.ceil(math.sqrt(len(tiles) * height / width)))
    return grid.swapaxes(1, 2).reshape(len(grid) * height, -1)


def _in_rows(items: Floats, length: int) -> Floats:
    """Split the first axis into rows of that length. NaN, which is not drawn, fills the last."""
    filling = np.full((-len(items) % length, *items.shape[1:]), np.nan, items.dtype)
    return np.concatenate([items, filling]).reshape(-1, length, *items.shape[1:])
