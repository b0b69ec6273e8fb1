"""Charts over steps, neurons and samples."""

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from neurosim.details import Details, EarlyStop, Raster, Rates, Spread
from neurosim.drawing import BLUE, RED
from neurosim.report.axes import boxes, legend, name_rows, panel, rows_height, scale, swatch
from neurosim.report.bottleneck import CAUSES
from neurosim.report.charts import CAUSE_COLOURS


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
