"""Charts of energy, memory and operations, and of activity over steps, neurons and samples."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike

from neurosim.common.plot_style import BLUE, GREEN, GREY, NARROW_INCHES, ORANGE, PURPLE, RED, SKY, label, width
from neurosim.report.document import quantity, size
from neurosim.report.findings import CAUSES
from neurosim.report.tables import COMPONENTS
from neurosim.results.details import Details, EarlyStop, Raster, Rates, Spread
from neurosim.results.schema import PricedCounts, Result

MOST_ROWS = 64
_PREFIXES = dict(zip(range(-18, 15, 3), [*"afpnµm", "", *"kMGT"], strict=True))
_MULTIPLES = {3: "thousands", 6: "millions", 9: "billions", 12: "trillions"}

Stack = Mapping[str, tuple[str, Sequence[float]]]
"""The parts of one bar, each with its colour and a value for every row."""


def panel(height: float = 2.5) -> tuple[Figure, Axes]:
    figure = Figure(figsize=(NARROW_INCHES, height), layout="constrained")
    return figure, figure.add_subplot()


def scale(values: ArrayLike, what: str, unit: str) -> tuple[float, str]:
    """What to divide by so that the ticks are short, and the axis label that says so."""
    most = float(np.max(values, initial=0))
    power = int(np.clip(math.floor(math.log10(most) / 3) * 3, -18 if unit else 0, 12)) if most > 0 else 0
    shown = _PREFIXES[power] + unit if unit else _MULTIPLES.get(power)
    return 10.0**power, f"{what} ({shown})" if shown else what


def legend(figure: Figure, handles: Iterable[Any]) -> None:
    shown = list(handles)
    if shown:
        columns = 46 // (max(width(handle.get_label()) for handle in shown) + 4)
        figure.legend(shown, [h.get_label() for h in shown], loc="outside upper center", ncols=max(columns, 1))


def swatch(name: str, colour: Any) -> Patch:
    return Patch(facecolor=colour, label=name)


def boxes(axes: Axes, left: ArrayLike, bottom: ArrayLike, right: ArrayLike, top: ArrayLike, **style: Any) -> Any:
    """As one artist, which draws many times faster than a patch for each."""
    x0, y0, x1, y1 = (np.ravel(side) for side in np.broadcast_arrays(left, bottom, right, top))
    corners: Any = np.stack([x0, y0, x1, y0, x1, y1, x0, y1], axis=1).reshape(-1, 4, 2)
    return axes.add_collection(PolyCollection(corners, linewidths=0, **style), autolim=False)


def name_rows(axes: Axes, names: Sequence[str], length: int = 18) -> None:
    """From the top down. Of very many rows, only some are named."""
    stride = -(-len(names) // MOST_ROWS) or 1
    axes.set_yticks([])
    axes.set_ylim(max(len(names), 1) - 0.5, -0.5)
    # Plain texts cost a fraction of what ticks do.
    for row in range(0, len(names), stride):
        axes.text(-0.02, row, label(names[row], length), transform=axes.get_yaxis_transform(), ha="right", va="center")


def rows_height(n_rows: int, per_row: float = 0.24) -> float:
    return 1.1 + min(n_rows, MOST_ROWS) * (per_row if n_rows <= 16 else 0.165)


def bars(names: Sequence[str], stacks: Sequence[Stack], what: str, unit: str, length: int = 18) -> Figure:
    """A row for each name, with a bar for each stack."""
    figure, axes = panel(rows_height(len(names), 0.14 + 0.1 * len(stacks)))
    totals = [np.sum([values for _, values in stack.values()], axis=0) for stack in stacks]
    factor, title = scale(totals, what, unit)
    thickness = 0.76 / len(stacks)
    for row, stack in enumerate(stacks):
        left, top = np.zeros(len(names)), np.arange(len(names)) + row * thickness - 0.38
        for colour, values in stack.values():
            right = left + np.divide(values, factor)
            boxes(axes, left, top, right, top + thickness, facecolors=colour)
            left = right
    name_rows(axes, names, length)
    axes.set(xlabel=title, xlim=(0, np.max(totals) / factor * 1.04 or 1))
    axes.locator_params("x", nbins=4)
    parts = [(name, colour) for stack in stacks for name, (colour, values) in stack.items() if any(values)]
    legend(figure, (swatch(*part) for part in parts))
    return figure


COMPONENT_COLOURS = dict(zip(COMPONENTS, (BLUE, ORANGE, GREEN, GREY), strict=True))
CAUSE_COLOURS = dict(zip(CAUSES, (ORANGE, BLUE, GREEN, PURPLE, GREY), strict=True))


def energy_by_component(result: Result) -> Figure:
    snn = {name: getattr(result.energy_j, name) or 0 for name in COMPONENTS}
    ann = dict(result.ann.energy_parts_j)
    stack = {"SNN": (BLUE, [*snn.values(), *[0] * len(ann)]), "ANN": (RED, [*[0] * len(snn), *ann.values()])}
    figure = bars([f"SNN {name}" for name in snn] + [f"ANN {name}" for name in ann], [stack], "energy per sample", "J")
    # One side's bars are often too short to see.
    axes, joules = figure.axes[0], [*snn.values(), *ann.values()]
    factor = scale(joules, "", "J")[0]
    for row, part in enumerate(joules):
        axes.text(part / factor, row, f"\N{NO-BREAK SPACE}{quantity(part, 'J')}", va="center", fontsize=8)
    axes.set_xlim(right=1.4 * max(joules) / factor or 1)
    return figure


def energy_by_layer(result: Result) -> Figure:
    return energy_of({name: part for name, part in result.inputs.items() if part.energy_j.total} | result.layers)


def energy_of(parts: Mapping[str, PricedCounts], length: int = 18) -> Figure:
    stack = {
        name: (colour, [getattr(part.energy_j, name) or 0 for part in parts.values()])
        for name, colour in COMPONENT_COLOURS.items()
    }
    return bars(list(parts), [stack], "energy per sample", "J", length)


def latency_of(results: Mapping[str, Result], length: int = 18) -> Figure:
    stack = {
        CAUSES[cause]: (colour, [result.time_shares[cause] * result.latency_s for result in results.values()])
        for cause, colour in CAUSE_COLOURS.items()
    }
    return bars(list(results), [stack], "latency per sample", "s", length)


def time_by_layer(result: Result) -> Figure:
    assert result.details
    layers = result.details.layer_time
    stack = {
        CAUSES[unit]: (CAUSE_COLOURS[unit], [getattr(bound, unit) * result.latency_s for bound in layers.values()])
        for unit in ("neuron_units", "synapse_units")
    }
    return bars(list(layers), [stack], "latency that it binds", "s")


def operations(result: Result) -> Figure:
    layers = result.layers.values()
    snn = {
        "SNN ACs": (BLUE, [layer.per_sample["synaptic_ops"] for layer in layers]),
        "SNN MACs": (SKY, [layer.per_sample["macs"] for layer in layers]),
    }
    ann = {"ANN MACs": (RED, [layer.ann.macs for layer in layers])}
    return bars(list(result.layers), [snn, ann], "operations per sample", "")


def memory(result: Result) -> Figure:
    """On a log scale, since the weights dwarf the rest."""
    layers = result.layers.values()
    series = {
        "SNN weights": (BLUE, "s", [layer.memory_bits.weights for layer in layers]),
        "SNN potentials": (GREEN, "o", [layer.memory_bits.potentials for layer in layers]),
        "SNN spikes": (SKY, "D", [layer.memory_bits.spikes for layer in layers]),
        "ANN weights": (ORANGE, "x", [layer.ann.memory_bits.weights for layer in layers]),
        "ANN activations": (RED, "+", [layer.ann.memory_bits.activations for layer in layers]),
    }
    figure, axes = panel(rows_height(len(layers)) + 0.3)
    axes.hlines(range(len(layers)), 0, 1, color="0.9", linewidth=0.6, transform=axes.get_yaxis_transform())
    powers = {name: np.log2(np.where(bits, bits, np.nan)) for name, (_, _, bits) in series.items()}
    for name, (colour, marker, _) in series.items():
        style = {"color": colour, "markersize": 5.5, "markeredgewidth": 1.3}
        axes.plot(powers[name], range(len(layers)), marker, label=name, **style)  # type: ignore[arg-type]
    low, high = np.nanmin([*np.ravel(list(powers.values())), 3]), np.nanmax([*np.ravel(list(powers.values())), 13])
    ticks = range(3, int(high) + 2, 5 if high < 22 else 10)
    axes.set_xticks(ticks, [size(2**power) for power in ticks])
    axes.set(xlabel="memory (log scale)", xlim=(low - 1, high + 1.5))
    name_rows(axes, list(result.layers))
    legend(figure, axes.get_lines())
    return figure


def time_per_step(details: Details) -> Figure:
    times = details.step_time_s
    parts = {cause: np.array(getattr(times, cause)) for cause in CAUSES if any(getattr(times, cause))}
    edges, total = np.cumsum([0, *times.steps]), np.sum([*parts.values(), np.zeros(len(times.steps))], axis=0)
    factor, title = scale(total, "mean time", "s")
    figure, axes = panel(2.7)
    below = np.zeros(len(total))
    for cause, seconds in parts.items():
        axes.stairs(below + seconds / factor, edges, baseline=below, fill=True, color=CAUSE_COLOURS[cause], lw=0)
        below = below + seconds / factor
    axes.set(xlabel="chip step", ylabel=title, xlim=(0, edges[-1]), ylim=(0, below.max() * 1.05 or 1))
    axes.xaxis.set_major_locator(MaxNLocator(4, integer=True))
    legend(figure, (swatch(CAUSES[cause], CAUSE_COLOURS[cause]) for cause in parts))
    return figure


def raster(spikes: Raster, chip_steps: int) -> Figure:
    """Each layer has a band of the same height."""
    figure, axes = panel(rows_height(len(spikes.layers), 0.3 + 0.6 / len(spikes.layers)) - 0.5)
    width = spikes.steps_per_column
    for row, trains in enumerate(spikes.layers.values()):
        marks = [(i, column) for i, train in enumerate(trains.spikes) for column, n in enumerate(train) if n != "0"]
        neuron, column = np.reshape(marks, (-1, 2)).T
        height = 0.9 / len(trains.spikes)
        top = row - 0.45 + neuron * height
        style = {"facecolors": (BLUE, RED)[row % 2], "rasterized": len(marks) > 40}
        boxes(axes, (column + 0.15) * width, top, (column + 0.85) * width, top + 0.9 * height, **style)
    axes.hlines(np.arange(1, len(spikes.layers)) - 0.5, 0, chip_steps, color="0.8", linewidth=0.5)
    name_rows(axes, list(spikes.layers))
    axes.set(xlabel="chip step", xlim=(0, chip_steps))
    axes.xaxis.set_major_locator(MaxNLocator(4, integer=True))
    return figure


def firing_rates(rates: Rates) -> Figure:
    counts = np.array(list(rates.neurons.values()))
    figure, axes = panel(rows_height(len(counts)) + 0.2)
    # A gap sets the silent neurons apart from the scale.
    left, row = np.meshgrid(np.append(-1.6, np.arange(counts.shape[1] - 1)), np.arange(len(counts)))
    shares = 100 * counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    cells = boxes(axes, left, row - 0.45, left + 1, row + 0.45, array=shares.ravel(), cmap="Blues", clim=(0, 100))
    name_rows(axes, list(rates.neurons))
    edges = range(2, len(rates.edges), 2)
    axes.set_xticks([-1.1, *(i + 1 for i in edges)], ["silent", *(f"{rates.edges[i]:g}" for i in edges)])
    axes.set(xlabel="spikes per neuron and step", xlim=(-1.6, counts.shape[1] - 1))
    colour_bar(figure, cells, "share of the layer's neurons (%)")
    return figure


def colour_bar(figure: Figure, shown: object, title: str, **options: object) -> None:
    style = {"location": "top", "aspect": 28, "label": title, "fraction": 0.3 / figure.get_figheight()}
    bar = figure.colorbar(shown, ax=figure.axes[0], pad=0.1 / figure.get_figheight(), **style | options)  # type: ignore[arg-type]
    if "ticks" not in options:
        bar.ax.locator_params(nbins=4)


def histogram(spread: Spread, mean: float, what: str, unit: str) -> Figure:
    factor, title = scale(spread.most, f"{what} of a sample", unit)
    edges = np.linspace(spread.least, spread.most, len(spread.histogram) + 1) / factor
    figure, axes = panel(2.1)
    axes.stairs(spread.histogram, edges, fill=True, color=BLUE)
    axes.set(xlabel=title, ylabel="samples")
    axes.locator_params("x", nbins=4)
    axes.yaxis.set_major_locator(MaxNLocator(4, integer=True))
    legend(figure, [axes.axvline(mean / factor, color=RED, linestyle=":", label="mean")])
    return figure


def accuracy_by_steps(stops: list[EarlyStop]) -> Figure:
    is_priced, has_labels = stops[-1].energy_j is not None, stops[-1].accuracy is not None
    costs = np.array([stop.energy_j if is_priced else stop.latency_s for stop in stops], float)
    scores = 100 * np.array([stop.accuracy if has_labels else stop.agreement for stop in stops], float)
    factor, title = scale(costs, *(("energy per sample", "J") if is_priced else ("latency per sample", "s")))
    figure, axes = panel(2.6)
    axes.plot(costs / factor, scores, "o-", color=BLUE, clip_on=False)
    end = costs[-1] / factor * 1.04 or 1
    axes.set(xlabel=title, ylabel=f"{'accuracy' if has_labels else 'agreement'} (%)", xlim=(0, end), ylim=(0, 104))
    axes.locator_params("x", nbins=5)
    named = [len(stops) - 1]
    for i in reversed(range(len(stops) - 1)):
        if (costs[named[-1]] - costs[i]) / factor > end * 0.04 * (1 + len(str(stops[-1].steps))):
            named.append(i)
    above = axes.secondary_xaxis("top")
    above.set_xticks(costs[named] / factor, [str(stops[i].steps) for i in named])
    above.set_xlabel("steps")
    return figure
