"""A model's accuracy and costs, in the same terms for an ANN and an SNN, and tables of them."""

import json
from collections.abc import Callable, Sequence
from dataclasses import asdict, astuple, dataclass, fields
from functools import partial
from typing import Any

from neurosim.common.csv_files import csv_line
from neurosim.cost.ann import CUSTOMARY_ADD_J, CUSTOMARY_MULTIPLY_J
from neurosim.hardware.quantities import render
from neurosim.report.document import ReportTable, number, size
from neurosim.results.schema import Result

FORMAT_VERSION = 1
# The label and the format of each field of `ModelRow` in a table.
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
    "host_adds": ("Adds on the host, not priced", number),
    "energy_j": ("Energy", partial(render, unit="J")),
    "energy_low_j": ("Energy at least", partial(render, unit="J")),
    "energy_high_j": ("Energy at most", partial(render, unit="J")),
    "customary_energy_j": ("45 nm arithmetic only", partial(render, unit="J")),
    "latency_s": ("Latency", partial(render, unit="s")),
    "hardware": ("Priced on", str),
}
_BY_STEPS = ("steps", "accuracy", "deployed_accuracy", "spikes", "multiplies", "adds", "energy_j", "latency_s")


@dataclass(frozen=True)
class ModelRow:
    """One model's figures per sample. They are None where a model has no such thing, or the hardware no such price."""

    model: str
    encoding: str
    steps: int | None
    samples: int
    accuracy: float
    """As trained, in floating point."""
    deployed_accuracy: float | None
    weight_bits: int
    activation_bits: int | None
    potential_bits: int | None
    spike_bits: int | None
    spikes: float | None
    multiplies: float
    adds: float
    energy_j: float | None
    energy_low_j: float | None
    energy_high_j: float | None
    """With the hardware's figures at the ends of their ranges."""
    customary_energy_j: float
    """32-bit float arithmetic at 45 nm, and nothing else."""
    latency_s: float | None
    hardware: str
    host_adds: float | None = None
    """Those of the `adds` that the host does. The energy and the latency leave its layers out."""

    @classmethod
    def of_snn(cls, model: str, result: Result) -> "ModelRow":
        counts = result.per_sample
        known = result.trust.energy_j
        host = result.host.per_sample if result.host else dict.fromkeys(("spikes", "synaptic_ops", "macs"), 0.0)
        host_adds = host["synaptic_ops"] + host["macs"]
        host_customary_j = host_adds * CUSTOMARY_ADD_J + host["macs"] * CUSTOMARY_MULTIPLY_J
        memories = [result.memory_bits, *([result.host.memory_bits] if result.host else [])]
        return cls(
            model=model,
            encoding=result.setup.encoding,
            steps=result.steps,
            samples=result.samples,
            accuracy=result.trained.accuracy or 0.0,
            deployed_accuracy=result.accuracy,
            weight_bits=sum(memory.weights for memory in memories),
            activation_bits=None,
            potential_bits=sum(memory.potentials for memory in memories),
            spike_bits=sum(memory.spikes for memory in memories),
            spikes=counts["spikes"] + host["spikes"],
            multiplies=counts["macs"] + host["macs"],
            adds=counts["synaptic_ops"] + counts["macs"] + host_adds,
            energy_j=result.energy_j.total,
            energy_low_j=known.low if known else None,
            energy_high_j=known.high if known else None,
            customary_energy_j=result.ann.customary_snn_energy_j + host_customary_j,
            latency_s=result.latency_s,
            hardware=result.setup.hardware,
            host_adds=host_adds if result.host else None,
        )


def as_json(rows: Sequence[ModelRow], **more: Any) -> str:
    return json.dumps({"format_version": FORMAT_VERSION, "rows": list(map(asdict, rows)), **more}, indent=1) + "\n"


def as_csv(rows: Sequence[ModelRow]) -> str:
    return "".join(map(csv_line, [[field.name for field in fields(ModelRow)], *map(astuple, rows)]))


def _cell(row: ModelRow, key: str) -> str:
    value = getattr(row, key)
    return "-" if value is None else _LINES[key][1](value)


def _title(rows: Sequence[ModelRow]) -> str:
    title = f"Per sample, on {rows[0].samples:,} test samples"
    if any(row.host_adds is not None for row in rows):
        title += " (an SNN's energy leaves out its layers on the host, and an ANN's has all layers)"
    return title


def comparison_table(rows: Sequence[ModelRow]) -> ReportTable:
    known = [key for key in _LINES if any(getattr(row, key) is not None for row in rows)]
    lines = [(_LINES[key][0], *(_cell(row, key) for row in rows)) for key in known]
    return ReportTable(_title(rows), ("", *(row.model for row in rows)), lines)


def steps_table(rows: Sequence[ModelRow]) -> ReportTable:
    header = ("", *(_LINES[key][0] for key in _BY_STEPS))
    lines = [("ANN" if row.steps is None else "SNN", *(_cell(row, key) for key in _BY_STEPS)) for row in rows]
    return ReportTable(f"{_title(rows)}: {rows[0].hardware} and {rows[-1].hardware}", header, lines)
