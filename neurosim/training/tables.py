"""Rows as tables of text."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from neurosim.hardware.units import render
from neurosim.report.cells import Table, number, size
from neurosim.training.rows import Row

_LINES: dict[str, tuple[str, Callable[[Any], str]]] = {
    "encoding": ("Input", str),
    "steps": ("Steps", str),
    "accuracy": ("Accuracy as trained", "{:.2%}".format),
    "deployed_accuracy": ("Accuracy deployed", "{:.2%}".format),
    "weight_bits": ("Weights", size),
    "activation_bits": ("Activations", size),
    "potential_bits": ("Potentials", size),
    "spike_bits": ("Spike memory", size),
    "spikes": ("Spikes", number),
    "multiplies": ("Multiplies", number),
    "adds": ("Adds", number),
    "host_adds": ("  on the host, not priced", number),
    "energy_j": ("Energy", partial(render, unit="J")),
    "energy_low_j": ("  at least", partial(render, unit="J")),
    "energy_high_j": ("  at most", partial(render, unit="J")),
    "customary_energy_j": ("45 nm arithmetic only", partial(render, unit="J")),
    "latency_s": ("Latency", partial(render, unit="s")),
    "hardware": ("Priced on", str),
}
_BY_STEPS = ("steps", "accuracy", "deployed_accuracy", "spikes", "multiplies", "adds", "energy_j", "latency_s")


def _cell(row: Row, key: str) -> str:
    value = getattr(row, key)
    return "-" if value is None else _LINES[key][1](value)


def _title(rows: Sequence[Row]) -> str:
    title = f"Per sample, on {rows[0].samples:,} test samples"
    if any(row.host_adds is not None for row in rows):
        title += " (an SNN's energy leaves out its layers on the host, and an ANN's has all layers)"
    return title


def comparison_table(rows: Sequence[Row]) -> Table:
    lines = [(label, *(_cell(row, key) for row in rows)) for key, (label, _) in _LINES.items()]
    return Table(_title(rows), ("", *(row.model for row in rows)), lines)


def steps_table(rows: Sequence[Row]) -> Table:
    header = ("", *(_LINES[key][0] for key in _BY_STEPS))
    lines = [("ANN" if row.steps is None else "SNN", *(_cell(row, key) for key in _BY_STEPS)) for row in rows]
    return Table(f"{_title(rows)}: {rows[0].hardware} and {rows[-1].hardware}", header, lines)
