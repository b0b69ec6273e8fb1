"""The part of the chip that is in use: its layers, its cores' load and its links' traffic."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, FuncFormatter, MaxNLocator

from neurosim.common.arrays import Doubles, Ints
from neurosim.common.plot_style import COLOURS, label
from neurosim.report.charts import boxes, colour_bar, legend, panel, scale, swatch
from neurosim.results.details import WAYS, Details
from neurosim.results.schema import CoreResult

_MOST_VECTORS, _MOST_SPARE_CORES = 600, 20_000
_MOST_SPACED_TILES = 16
_SPARE = "0.92"
_PORT_MARKS = {"input": ("v", -0.22), "output": ("^", 0.22)}


@dataclass(frozen=True)
class FloorPlan:
    cores: Sequence[CoreResult]
    layers: Sequence[str]
    details: Details
    samples: int

    def layers_on_cores(self) -> Figure:
        """A core's stripes are as wide as its layers' shares of its neurons."""
        figure, axes = self._panel(self._ports())
        index = {name: i for i, name in enumerate(self.layers)}
        stripes = []
        for i, core in enumerate(self.cores):
            edges = np.cumsum([0, *core.layers.values()]) / (sum(core.layers.values()) or 1)
            stripes += [(i, index[name], *edges[k : k + 2]) for k, name in enumerate(core.layers)]
        held, layer, start, end = np.reshape(stripes, (-1, 4)).T
        left, bottom, right, top = self._outlines(self._places[held.astype(int)])
        outline = (left + start * (right - left), bottom, left + end * (right - left), top)
        if len(index) < len(COLOURS):
            self._fill(axes, outline, facecolors=[COLOURS[int(i)] for i in layer])
            legend(figure, [*(swatch(label(name), COLOURS[i]) for name, i in index.items()), *self._ports()])
        else:
            shown = self._fill(axes, outline, array=layer + 1, cmap="viridis", clim=(1, len(index)))
            colour_bar(figure, shown, "layer, counted from the input", ticks=MaxNLocator(5, integer=True))
            legend(figure, self._ports())
        return figure

    def core_load(self) -> Figure:
        figure, axes = self._panel([])
        time = self.details.core_time
        busy = 100 * np.maximum(time.neuron_busy, time.synapse_busy)[: len(self.cores)]
        shown = self._fill(axes, self._outlines(self._places), array=busy, cmap="viridis", clim=(0, busy.max() or 1))
        colour_bar(figure, shown, "busier unit's work (% of latency)")
        return figure

    def link_traffic(self) -> Figure:
        """Each direction keeps to its right-hand side."""
        if self._is_crowded:
            return self._busiest_links()
        figure, axes = self._panel([])
        links, width = self.details.links, 0.06
        packets, (dx, dy) = np.divide(links.packets, self.samples), np.array(list(WAYS.values()))[links.way].T
        factor, title = scale(packets, "packets per sample", "")
        x, y = np.add(links.x, dx / 2 + dy * (width + 0.015)), np.add(links.y, dy / 2 - dx * (width + 0.015))
        half_x, half_y = np.where(dx, 0.47 - 2 * width, width), np.where(dy, 0.47 - 2 * width, width)
        outline = (x - half_x, y - half_y, x + half_x, y + half_y)
        shown = self._fill(axes, outline, array=packets / factor, cmap="viridis", clim=(0, packets.max() / factor))
        colour_bar(figure, shown, title)
        return figure

    def _busiest_links(self) -> Figure:
        """Where single links would be too thin to see. A few near a port often dwarf the rest, hence the log scale."""
        figure, axes = self._panel([])
        links, order = self.details.links, np.argsort(self.details.links.packets)
        x, y, packets = (np.take(column, order) for column in (links.x, links.y, links.packets))
        powers = np.log10(packets / self.samples)
        ticks = np.arange(math.floor(powers[0]), math.floor(powers[-1]) + 2)
        # The busiest are drawn last, and so on top.
        shown = self._fill(
            axes, (x - 0.5, y - 0.5, x + 0.5, y + 0.5), array=powers, clim=ticks[[0, -1]], cmap="viridis"
        )
        labels = FuncFormatter(lambda power, _: EngFormatter(sep="")(10.0**power) if power > 0 else f"{10.0**power:g}")
        title = "packets per sample, on a tile's busiest link"
        colour_bar(figure, shown, title, ticks=ticks[:: -(-len(ticks) // 6)], format=labels)
        return figure

    @property
    def _is_crowded(self) -> bool:
        return bool(self._sides.max() > _MOST_SPACED_TILES)

    @cached_property
    def _places(self) -> Ints:
        return np.array([(core.x, core.y, core.core) for core in self.cores])

    @cached_property
    def _corners(self) -> Ints:
        """The first and the last tile of the rectangle that holds the cores and the ports."""
        tiles = np.vstack([self._places[:, :2], *self.details.floor.ports.values()])
        return np.array([tiles.min(axis=0), tiles.max(axis=0)])

    @property
    def _sides(self) -> Ints:
        return np.asarray(self._corners[1] - self._corners[0] + 1)

    def _outlines(self, places: Ints) -> tuple[Doubles, ...]:
        """Left, bottom, right and top. A tile's cores form a grid within it."""
        per_tile = self.details.floor.cores_per_tile
        columns = math.ceil(math.sqrt(per_tile))
        side, gap = (1.0, 0.0) if self._is_crowded else (0.88, 0.025)
        width, height = side / columns, side / -(-per_tile // columns)
        row, column = np.divmod(places[:, 2], columns)
        left, bottom = places[:, :2].T - (side - gap) / 2 + np.stack([column * width, row * height])
        return left, bottom, left + width - gap, bottom + height - gap

    def _fill(self, axes: Axes, outline: Sequence[Any], **style: Any) -> Any:
        return boxes(
            axes, *outline, rasterized=len(outline[0]) > _MOST_VECTORS, antialiased=not self._is_crowded, **style
        )

    def _ports(self) -> list[Line2D]:
        style: dict[str, Any] = {"linestyle": "", "color": "black", "markerfacecolor": "white", "markersize": 6}
        return [
            Line2D([x + shift], [y], marker=mark, label=f"{name} port", clip_on=False, **style)
            for name, (mark, shift) in _PORT_MARKS.items()
            if name in self.details.floor.ports
            for x, y in [self.details.floor.ports[name]]
        ]

    def _panel(self, marks: list[Line2D]) -> tuple[Figure, Axes]:
        floor, (first, last), sides = self.details.floor, self._corners, self._sides
        height = float(np.clip(2.9 * sides[1] / sides[0], 0.9, min(3.0, 0.5 + 0.8 * sides[1])))
        figure, axes = panel(1.3 + height)
        if sides.prod() * floor.cores_per_tile <= _MOST_SPARE_CORES:
            every = np.indices((*sides, floor.cores_per_tile)).reshape(3, -1).T + np.append(first, 0)
            self._fill(axes, self._outlines(every), facecolors=_SPARE)
        for side, lines, length in ((0, axes.vlines, floor.chip_width), (1, axes.hlines, floor.chip_height)):
            borders = np.arange(first[side] // length + 1, last[side] // length + 1) * length - 0.5
            lines(borders, first[1 - side] - 0.5, last[1 - side] + 0.5, color="black", linewidth=0.7, linestyle="--")
        for mark in marks:
            axes.add_line(mark)
        axes.set(xlim=(first[0] - 0.5, last[0] + 0.5), ylim=(first[1] - 0.5, last[1] + 0.5))
        axes.set(xlabel="x (tiles)", ylabel="y (tiles)")
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1))
        return figure, axes
