"""What a NIR file leaves unsaid: how its equations become steps."""

from collections.abc import Mapping
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from neurosim.errors import InputError, suggest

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
    v_start: Literal["zero", "v_reset"] = "zero"


FRAMEWORKS: dict[str, dict[str, Any]] = {
    "nir": {},
    "snntorch": {"dt": 1e-4, "reset": "subtract_late"},
    "sinabs": {"dt": 1.0, "decay": "exact", "gain": "zoh", "reset": "subtract", "compare": ">=", "multi_spike": True},
}

_GAIN_BY_NODE_TYPE: dict[str, dict[str, Gain]] = {"sinabs": {"IF": "one", "I": "one", "LI": "one"}}


class Reading:
    """A framework's conventions with a user's overrides, keyed `key` or `node.key`."""

    def __init__(self, framework: str, overrides: Mapping[str, Any]) -> None:
        self.framework = framework.lower()
        if self.framework not in FRAMEWORKS:
            raise InputError(f"--from {framework} is unknown. {suggest(self.framework, FRAMEWORKS)}")
        self._overrides: dict[str, dict[str, Any]] = {"": {}}
        for dotted, value in overrides.items():
            node, _, key = dotted.rpartition(".")
            if key not in Conventions.model_fields:
                raise InputError(f"'{key}' is not a convention. {suggest(key, Conventions.model_fields)}")
            self._overrides.setdefault(node, {})[key] = value
        if "dt" not in FRAMEWORKS[self.framework] | self._overrides[""]:
            raise InputError(f"--from {framework} needs the length of a step. Add --dt, such as --dt 1ms.")
        self.default = self.for_node("", "")

    @property
    def overridden_nodes(self) -> list[str]:
        return [node for node in self._overrides if node]

    def for_node(self, name: str, node_type: str) -> Conventions:
        settings = dict(FRAMEWORKS[self.framework])
        if gain := _GAIN_BY_NODE_TYPE.get(self.framework, {}).get(node_type):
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
