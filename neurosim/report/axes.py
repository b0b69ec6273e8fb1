"""What the charts share."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from numpy.typing import ArrayLike

from neurosim.drawing import NARROW_INCHES, label, width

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
