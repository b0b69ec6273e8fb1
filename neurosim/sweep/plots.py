"""The front, lines for one key and a heat map for two."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import combinations
from typing import Any, TypeVar

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, Formatter, PercentFormatter, StrMethodFormatter

from neurosim.common import plot_style
from neurosim.common.arrays import Doubles, Flags, Ints
from neurosim.sweep.criteria import METRICS, Scores, SweepVerdict
from neurosim.sweep.space import Axis, Space

_MOST_MARKS, _MOST_CELLS, _MOST_LINES, _MOST_TICKS, _LABEL_LENGTH = 2000, 200, 8, 6, 20
_PANEL_INCHES = 3.4
_Subject = TypeVar("_Subject")


@dataclass(frozen=True)
class Plots:
    space: Space
    scores: Scores
    verdict: SweepVerdict
    only: int | None = None
    """Draw only this panel of each figure, as narrow as a phone."""

    def figures(self, keys: Sequence[str]) -> list[plot_style.FigureMaker]:
        """The front, the lines for the first of the `keys` and, if there are two, their heat map."""
        axes = [[axis.key for axis in self.space.axes].index(key) for key in keys]
        return [self._front, partial(self._lines, axes), *([partial(self._heat_map, axes)] if axes[1:] else [])]

    def single_panels(self, keys: Sequence[str]) -> list[list[plot_style.FigureMaker]]:
        """The panels of each of the `figures`."""
        n_metrics = len(self._changing())
        counts = (max(n_metrics - 1, 1), n_metrics, 1)[: len(self.figures(keys))]
        return [[replace(self, only=i).figures(keys)[k] for i in range(n)] for k, n in enumerate(counts)]

    def _panels(self, subjects: list[_Subject]) -> tuple[Figure, list[Axes], list[_Subject]]:
        shown = subjects if self.only is None else [subjects[self.only]]
        width = max(_PANEL_INCHES * len(shown), 5.6) if self.only is None else plot_style.NARROW_INCHES
        figure = Figure(figsize=(width, _PANEL_INCHES), layout="constrained")
        return figure, list(figure.subplots(1, len(shown), squeeze=False)[0]), shown

    def _values(self, metric: str) -> Doubles:
        return METRICS[metric].of(self.scores.figures)

    def _changing(self) -> list[str]:
        """The front's metrics, without those that are the same for every design."""
        known = {name: own[np.isfinite(own)] for name in self.verdict.metrics for own in [self._values(name)]}
        return [name for name, own in known.items() if len(own) and np.ptp(own)] or [self.verdict.metrics[0]]

    def _front(self) -> Figure:
        verdict, names = self.verdict, self._changing()
        names += [name for name in (*verdict.metrics, "latency", "cores") if name not in names][
            : max(2 - len(names), 0)
        ]
        pairs = list(combinations(names, 2))[: len(names) - 1]
        groups: dict[str, tuple[Flags, dict[str, Any]]] = {
            "fails a constraint": (self.scores.ok & ~verdict.feasible, {"marker": "x", "color": "0.75"}),
            "dominated": (verdict.feasible & ~verdict.front, {"marker": ".", "color": "0.5"}),
            "on the front": (verdict.front, {"marker": "o", "color": plot_style.BLUE}),
            f"best {verdict.best_metric}": (
                np.arange(len(verdict.front)) == verdict.best,
                {"marker": "*", "color": plot_style.RED, "ms": 12},
            ),
        }
        figure, panels, pairs = self._panels(pairs)
        for panel, (across, up) in zip(panels, pairs, strict=True):
            for label, (members, style) in groups.items():
                if len(shown := _thinned(np.flatnonzero(members), _MOST_MARKS)):
                    panel.plot(self._values(across)[shown], self._values(up)[shown], ls="", label=label, **style)
            _label(panel.xaxis, across)
            _label(panel.yaxis, up)
        _legend(figure, panels[0])
        return figure

    def _best_in_cells(self, metric: str, axes: Sequence[int]) -> Doubles:
        """For each combination of the values of these keys, the metric of its best design that fits."""
        points, shape = np.flatnonzero(self.scores.ok), [min(len(self.space.axes[i]), _MOST_CELLS) for i in axes]
        cost = METRICS[self.verdict.best_metric].cost(self.scores.figures)
        points = points[np.lexsort((cost[points], ~self.verdict.sound[points]))]
        places = (
            self.space.points[points, i].astype(np.int64) * n // len(self.space.axes[i])
            for i, n in zip(axes, shape, strict=True)
        )
        cells, first = np.unique(np.ravel_multi_index(tuple(places), shape), return_index=True)
        grid = np.full(shape, np.nan)
        grid.flat[cells] = self._values(metric)[points[first]]
        return grid

    def _lines(self, axes: Sequence[int]) -> Figure:
        others = [self.space.axes[i] for i in axes[1:] if len(self.space.axes[i]) <= _MOST_LINES]
        labels = [f"{other.key} = {_shortened(label)}" for other in others for label in other.labels] or [""]
        figure, panels, names = self._panels(self._changing())
        for panel, name in zip(panels, names, strict=True):
            grid = self._best_in_cells(name, axes[: 1 + len(others)])
            panel.plot(grid.reshape(len(grid), -1), marker=".", label=labels)
            _ticks(panel.xaxis, self.space.axes[axes[0]])
            _label(panel.yaxis, name)
        _legend(figure, panels[0])
        return figure

    def _heat_map(self, axes: Sequence[int]) -> Figure:
        figure, (panel,), (name,) = self._panels([self.verdict.best_metric])
        image = panel.imshow(self._best_in_cells(name, axes).T, origin="lower", aspect="auto", interpolation="none")
        _ticks(panel.xaxis, self.space.axes[axes[0]])
        _ticks(panel.yaxis, self.space.axes[axes[1]])
        figure.colorbar(image, label=name, format=_formatter(name))
        return figure


def _legend(figure: Figure, panel: Axes) -> None:
    handles, labels = panel.get_legend_handles_labels()
    if handles:
        columns = int(figure.get_figwidth() * 12 // (max(map(len, labels)) + 6))
        figure.legend(handles, labels, loc="outside upper center", ncols=max(columns, 1), frameon=False)


def _thinned(numbers: Ints, most: int) -> Ints:
    return numbers[:: -(-len(numbers) // most) or 1]


def _formatter(metric: str) -> Formatter:
    if metric in ("area", "cores"):
        return StrMethodFormatter(f"{{x:g}} {METRICS[metric].unit}")
    return PercentFormatter(1) if metric == "accuracy" else EngFormatter(METRICS[metric].unit)


def _label(side: Any, metric: str) -> None:
    side.set_label_text(metric)
    side.set_major_formatter(_formatter(metric))
    side.get_major_locator().set_params(nbins=4)


def _ticks(side: Any, axis: Axis) -> None:
    """Values stand at equal distances, so a log range gets a log scale."""
    n_cells = min(len(axis), _MOST_CELLS)
    cells = _thinned(np.arange(n_cells), _MOST_TICKS if len(axis) > _MOST_LINES else _MOST_LINES)
    side.set_ticks(cells, [_shortened(axis.labels[-(-cell * len(axis) // n_cells)]) for cell in cells])
    side.set_label_text(axis.key)
    if side.axis_name == "x" and max(map(len, axis.labels)) > 5:
        side.set_tick_params(labelrotation=45)


def _shortened(name: str) -> str:
    return plot_style.label(name, _LABEL_LENGTH)
