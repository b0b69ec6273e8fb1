"""What makes a design good: metrics, and constraints on the result's figures."""

import math
import operator
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, get_args

import numpy as np

from neurosim.arrays import Doubles, Flags
from neurosim.cost.counting import EVENTS, reported
from neurosim.cost.host import LAYER_COUNTS, PORT_COUNTS
from neurosim.errors import InputError, at, suggest
from neurosim.hardware import units
from neurosim.result import Host, Part, Result

Figures = Mapping[str, Doubles]
"""For some of the result's keys, each point's value; NaN where it has none."""


class Metric(NamedTuple):
    keys: tuple[str, ...]
    """It is their product."""
    unit: str
    sign: int = 1

    def of(self, figures: Figures) -> Doubles:
        values: Doubles = np.prod([figures[key] for key in self.keys], axis=0)
        return values

    def cost(self, figures: Figures) -> Doubles:
        """Lower is better, and unknown is worst."""
        return np.nan_to_num(self.sign * self.of(figures), nan=np.inf)


METRICS = {
    "energy": Metric(("energy_j.total",), "J"),
    "latency": Metric(("latency_s",), "s"),
    "area": Metric(("area_mm2",), "mm²"),
    "accuracy": Metric(("accuracy",), "", -1),
    "cores": Metric(("cores_used",), ""),
    "edp": Metric(("energy_j.total", "latency_s"), "J·s"),
}
DEFAULT_FRONT = ("energy", "latency", "area", "accuracy")
_COMPARISONS = {"<=": operator.le, ">=": operator.ge, "<": operator.lt, ">": operator.gt}
_UNITS = {"energy_j": "J", "latency_s": "s", "power_w": "W", "area_mm2": "mm2", "memory_bits": "bit"}
_EXAMPLES = {"J": "5uJ", "s": "1ms", "W": "20mW", "mm2": "4mm2", "bit": "64KiB", "": "0.9 or 90%"}
_UNTIMED = ("accuracy", "agreement", "area_mm2", "cores_used", "memory_bits.")


class Flaw(NamedTuple):
    """What makes a design's figures void, however low they are. A constraint on one of its `keys` takes its place."""

    keys: tuple[str, ...]
    applies: Callable[[Mapping[str, Any]], Any]
    meaning: str


FLAWS = {
    "overruns": Flaw(
        ("counts.overruns", "per_sample.overruns"),
        lambda figures: figures["counts.overruns"] > 0,
        "steps overrun the tick",
    ),
    "silent": Flaw(("silent",), lambda figures: figures["is_silent"] == 1, "the network is silent on all its input"),
    # `Verdict` lets this pass where no rival design runs more of the same network itself.
    "host": Flaw(
        ("host.neurons",),
        lambda figures: np.asarray(figures["host.neurons"], float) > 0,
        "their costs leave out layers on the host that another design runs itself",
    ),
}
FLAW_FIGURES = ("counts.overruns", "is_silent", "host.neurons")


def names(given: str | Iterable[str]) -> list[str]:
    return list(dict.fromkeys(name.strip().lower() for name in (given.split(",") if isinstance(given, str) else given)))


def metric_name(option: str, name: str) -> str:
    """A metric is also known by its key."""
    known = {metric.keys[0]: own for own, metric in METRICS.items() if len(metric.keys) == 1}
    if (name := known.get(name.strip().lower(), name.strip().lower())) not in METRICS:
        raise InputError(f"{option} {name}: unknown metric. {suggest(name, METRICS)}")
    return name


def _numeric_keys(model: type[Part], prefix: str = "") -> Iterator[str]:
    for name, field in model.model_fields.items():
        kind: Any = field.annotation
        kind = get_args(kind)[0] if type(None) in get_args(kind) else kind
        if kind in (int, float):
            yield prefix + name
        elif name in ("counts", "per_sample") and model is Host:
            yield from (f"{prefix}{name}.{count}" for count in (*LAYER_COUNTS, *PORT_COUNTS))
        elif name in ("counts", "per_sample"):
            counts = reported(dict.fromkeys((*EVENTS, "effective_ac", "overflow"), 0))
            yield from (f"{prefix}{name}.{count}" for count in (*counts, "stalls", "stall_cycles", "overruns"))
        elif not get_args(kind) and issubclass(kind, Part) and name not in ("setup", "wall_s"):
            yield from _numeric_keys(kind, f"{prefix}{name}.")


@dataclass(frozen=True)
class Constraint:
    key: str
    comparison: str
    bound: float

    @classmethod
    def parse(cls, text: str) -> "Constraint":
        with at(f"--require '{text}'"):
            found = re.fullmatch(r"\s*([\w.]+)\s*(<=|>=|<|>)([^<>=]+)", text.replace("≤", "<=").replace("≥", ">="))
            if not found:
                raise InputError("write a key, one of <, <=, > and >=, and a value, as in 'latency_s < 1ms'.")
            name = found[1].lower()
            short = {own: metric.keys[0] for own, metric in METRICS.items() if len(metric.keys) == 1}
            if (key := short.get(name, name)) not in (known := list(_numeric_keys(Result))):
                raise InputError(f"unknown key '{name}'. {suggest(name, [*short, *known])}")
            return cls(key, found[2], _bound(key, found[3].strip(), names_unit=key == name))

    def holds(self, figures: Figures) -> Flags:
        """An unknown figure meets no constraint."""
        met: Flags = _COMPARISONS[self.comparison](figures[self.key], self.bound)
        return met

    @property
    def can_screen(self) -> bool:
        """Whether a design that fails it with analytic timing must also fail it with cycle timing."""
        is_upper_bound = self.comparison.startswith("<") and self.key.startswith(("latency_s", "energy_j."))
        return is_upper_bound or self.key.startswith(_UNTIMED)


def _bound(key: str, text: str, names_unit: bool) -> float:
    wanted = next((_UNITS[part] for part in key.split(".") if part in _UNITS and "share" not in key), "")
    try:
        number, unit = units.in_base_unit(text)
    except ValueError as error:
        raise InputError(f"{error}.") from None
    if unit == "%" and not wanted:
        number, unit = round(number / 100, 12), ""
    # A prefix alone, as in 'latency_s < 1m', is more likely a slip than a thousandth.
    is_bare = names_unit and not unit and text[-1:].isdigit()
    if not math.isfinite(number) or not (unit == wanted or is_bare):
        raise InputError(f"give {key} a value such as {_EXAMPLES[wanted]}.")
    if key.endswith(("accuracy", "agreement", "share")) and not 0 <= number <= 1:
        raise InputError(f"{key} is a fraction. Give a value such as {_EXAMPLES['']}.")
    return number


@dataclass(frozen=True)
class Criteria:
    constraints: tuple[Constraint, ...]
    front: tuple[str, ...]
    """Empty for those of `DEFAULT_FRONT` that are known."""
    best: str | None

    @classmethod
    def of(cls, require: str | Iterable[str], front: str | Iterable[str] | None, best: str | None) -> "Criteria":
        constraints = tuple(map(Constraint.parse, [require] if isinstance(require, str) else require))
        metrics = tuple(dict.fromkeys(metric_name("--front", name) for name in names(front or ())))
        return cls(constraints, metrics, metric_name("--best", best) if best else None)

    @property
    def asked_keys(self) -> set[str]:
        metrics = (METRICS[name] for name in (*self.front, self.best) if name)
        return {constraint.key for constraint in self.constraints}.union(*(metric.keys for metric in metrics))

    @property
    def keys(self) -> set[str]:
        return self.asked_keys.union(FLAW_FIGURES, *(metric.keys for metric in METRICS.values()))

    @property
    def flaws(self) -> dict[str, Flaw]:
        """Those that rule a design out."""
        constrained = {constraint.key for constraint in self.constraints}
        return {name: flaw for name, flaw in FLAWS.items() if constrained.isdisjoint(flaw.keys)}
