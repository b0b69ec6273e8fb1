"""Charts of energy, memory and operations."""

from collections.abc import Mapping

import numpy as np
from matplotlib.figure import Figure

from neurosim.drawing import BLUE, GREEN, GREY, ORANGE, PURPLE, RED, SKY
from neurosim.report.axes import bars, legend, name_rows, panel, rows_height, scale
from neurosim.report.bottleneck import CAUSES
from neurosim.report.cells import quantity, size
from neurosim.report.tables import COMPONENTS
from neurosim.result import Counted, Result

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


def energy_of(parts: Mapping[str, Counted], length: int = 18) -> Figure:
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
