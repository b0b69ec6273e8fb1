"""What a NIR file leaves unsaid: how its equations become steps."""

from collections.abc import Mapping
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from neurosim.errors import InputError, suggest
from neurosim.network.exporters import EXPORTERS, exporter_name, time_constants
from neurosim.network.nir_file import Graph

Gain = Literal["nir", "zoh", "one", "decay"]


class Conventions(BaseModel):
    """The rules for one node. The defaults are the NIR specification, read literally."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    dt: float = Field(gt=0)
    decay: Literal["euler", "exact"] = "euler"
    gain: Gain = "nir"
    syn_gain: Gain = "nir"
    reset: Literal["zero", "subtract", "subtract_late", "zero_late", "subtract_recheck", "none"] = "zero"
    compare: Literal[">", ">="] = ">"
    multi_spike: bool = False
    v_min: float | None = None
    v_start: Literal["zero", "v_reset", "v_leak"] = "zero"
    refractory_steps: int | None = Field(None, ge=0, lt=2**24)
    adaptation: float | None = Field(None, ge=0)
    adaptation_tau: float | None = Field(None, gt=0)
    readout: Literal["sum", "last", "max"] | None = None


class Reading:
    """A framework's conventions with a user's overrides, keyed `key` or `node.key`."""

    def __init__(self, framework: str, overrides: Mapping[str, Any], graph: Graph) -> None:
        self.framework = exporter_name(framework)
        self.exporter = EXPORTERS[self.framework]
        self.notes: list[str] = []
        self._doubt: str | None = None
        self._overrides: dict[str, dict[str, Any]] = {"": {}}
        for dotted, value in overrides.items():
            node, _, key = dotted.rpartition(".")
            if key not in Conventions.model_fields:
                raise InputError(f"'{key}' is not a convention. {suggest(key, Conventions.model_fields)}")
            if node and key == "readout":
                raise InputError(f"'{dotted}': a readout holds for the whole network. Write readout={value}.")
            self._overrides.setdefault(node, {})[key] = value
        if "dt" not in self._overrides[""]:
            self._overrides[""]["dt"] = self._find_dt(graph)
        self.default = self.for_node("", "")

    def _find_dt(self, graph: Graph) -> float:
        exporter = self.exporter
        if "dt" not in exporter.conventions:
            raise InputError(f"--from {self.framework} needs the length of a step. Add --dt, such as --dt 1ms.")
        self._doubt = exporter.doubt(graph)
        if solved := exporter.solve_dt(graph):
            return solved
        default = float(exporter.conventions["dt"])
        if "dt" in exporter.variations and time_constants(graph):
            self.notes.append(f"The file does not show its dt, so {self.framework}'s default of {default:g} is used.")
        return default

    def refuse_if_doubtful(self) -> None:
        """Ask for the dt where the file does not suit its framework's. A plain fault is worth hearing of first."""
        if self._doubt:
            raise InputError(
                f"read as an export from {self.framework}, {self._doubt}. Add --dt if --from is right, or find both "
                "with --verify."
            )

    @property
    def overridden_nodes(self) -> list[str]:
        return [node for node in self._overrides if node]

    def for_node(self, name: str, node_type: str) -> Conventions:
        settings = dict(self.exporter.conventions)
        if gain := self.exporter.gain_by_node_type.get(node_type):
            settings["gain"] = gain
        try:
            return Conventions(**settings | self._overrides[""] | self._overrides.get(name, {}))
        except ValidationError as error:
            fault = error.errors()[0]
            raise InputError(f"convention {fault['loc'][0]}={fault['input']}: {fault['msg']}.") from None

    def describe(self, node_types: Mapping[str, str]) -> dict[str, Any]:
        """The defaults, and under `nodes` whatever differs for a node."""
        default = self.default.model_dump()
        nodes = {}
        for name, node_type in node_types.items():
            own = self.for_node(name, node_type).model_dump()
            if changed := {key: value for key, value in own.items() if value != default[key]}:
                nodes[name] = changed
        return {"from": self.framework, **default, "nodes": nodes}


def as_overrides(described: Mapping[str, Any]) -> dict[str, Any]:
    """What `Reading.describe` gave, as the overrides under which a file is read in the same way again."""
    overrides = {key: value for key, value in described.items() if key not in ("from", "nodes")}
    for node, own in described["nodes"].items():
        overrides |= {f"{node}.{key}": value for key, value in own.items()}
    return overrides
