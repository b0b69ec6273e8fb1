"""Bar charts of energy, memory and operations, as SVG."""

import io
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from neurosim.report.tables import COMPONENTS
from neurosim.result import Result

Stack = Mapping[str, Sequence[float]]
"""The parts of one bar, each with a value for every layer."""

# Okabe and Ito's palette, which colour-blind readers can tell apart.
_COLOURS = ("#0072B2", "#56B4E9", "#009E73", "#E69F00", "#D55E00")
_STYLE: dict[Any, Any] = {"svg.fonttype": "none", "svg.hashsalt": "neurosim", "text.parse_math": False, "font.size": 9}
_LABEL_LENGTH = 24


def energy_chart(result: Result) -> str:
    parts = {name: part for name, part in result.inputs.items() if part.energy_j.total} | result.layers
    stack = {name: [getattr(part.energy_j, name) or 0 for part in parts.values()] for name in COMPONENTS}
    return _bars(list(parts), [stack], "energy per sample", "J")


def memory_chart(result: Result) -> str:
    layers = result.layers.values()
    snn = {
        f"SNN {kind}": [getattr(layer.memory_bits, kind) / 8 for layer in layers]
        for kind in ("weights", "potentials", "spikes")
    }
    ann = {
        f"ANN {kind}": [getattr(layer.ann.memory_bits, kind) / 8 for layer in layers]
        for kind in ("weights", "activations")
    }
    return _bars(list(result.layers), [snn, ann], "memory", "B")


def operations_chart(result: Result) -> str:
    layers = result.layers.values()
    snn = {
        "SNN accumulates": [layer.per_sample["synaptic_ops"] for layer in layers],
        "SNN MACs": [layer.per_sample["macs"] for layer in layers],
    }
    ann = {"ANN MACs": [layer.ann.macs for layer in layers]}
    return _bars(list(result.layers), [snn, ann], "operations per sample", "")


def _bars(names: list[str], stacks: list[Stack], quantity: str, unit: str) -> str:
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        # The browser draws the text, so it does not matter which glyphs matplotlib's font has.
        warnings.filterwarnings("ignore", "Glyph")
        figure = Figure(figsize=(6.4, 1.2 + len(names) * (0.12 + 0.12 * len(stacks))), layout="constrained")
        axes = figure.add_subplot()
        thickness = 0.8 / len(stacks)
        for row, stack in enumerate(stacks):
            left = np.zeros(len(names))
            position = np.arange(len(names)) + (row + 0.5) * thickness - 0.4
            # A second bar is the ANN's, which always has the warm colours.
            for (label, values), colour in zip(stack.items(), _COLOURS[3 * row :], strict=False):
                axes.barh(position, values, thickness, left, color=colour, label=label)
                left = left + values
        axes.set_yticks(range(len(names)), [_shortened(name) for name in names])
        axes.set(xlabel=quantity, xlim=(0, axes.dataLim.xmax * 1.05 or 1), ylim=(len(names) - 0.5, -0.5))
        axes.xaxis.set_major_formatter(EngFormatter(unit))
        axes.locator_params("x", nbins=6)
        axes.spines[["top", "right"]].set_visible(False)
        figure.legend(loc="outside upper center", ncols=5, frameon=False, columnspacing=1, handlelength=1)
        text = io.StringIO()
        figure.savefig(text, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Format", "Type")))
    return text.getvalue()[text.getvalue().index("<svg") :]


def _shortened(name: str) -> str:
    return name if len(name) <= _LABEL_LENGTH else "…" + name[1 - _LABEL_LENGTH :]
