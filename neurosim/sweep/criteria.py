"""What makes a design good: metrics and constraints, the points that meet them, the front, and the keys that matter."""

import math
import operator
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, get_args

import numpy as np

from neurosim.common.arrays import Doubles, Flags, Indices
from neurosim.common.messages import Option
from neurosim.cost.breakdown import LAYER_COUNTS, PORT_COUNTS
from neurosim.cost.counts import EVENTS, reported_counts
from neurosim.errors import InputError, errors_at, suggest
from neurosim.hardware import quantities
from neurosim.results.schema import Host, Result, ResultPart
from neurosim.sweep.space import Space
from neurosim.sweep.store import RowBlock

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


def metric_name(option: Option, name: str) -> str:
    """A metric is also known by its key."""
    known = {metric.keys[0]: own for own, metric in METRICS.items() if len(metric.keys) == 1}
    if (name := known.get(name.strip().lower(), name.strip().lower())) not in METRICS:
        raise InputError(Option(option.name, name), f": unknown metric. {suggest(name, METRICS)}")
    return name


def _numeric_keys(model: type[ResultPart], prefix: str = "") -> Iterator[str]:
    for name, field in model.model_fields.items():
        kind: Any = field.annotation
        kind = get_args(kind)[0] if type(None) in get_args(kind) else kind
        if kind in (int, float):
            yield prefix + name
        elif name in ("counts", "per_sample") and model is Host:
            yield from (f"{prefix}{name}.{count}" for count in (*LAYER_COUNTS, *PORT_COUNTS))
        elif name in ("counts", "per_sample"):
            counts = reported_counts(dict.fromkeys((*EVENTS, "effective_ac", "overflow"), 0))
            yield from (f"{prefix}{name}.{count}" for count in (*counts, "stalls", "stall_cycles", "overruns"))
        elif not get_args(kind) and issubclass(kind, ResultPart) and name not in ("setup", "wall_s"):
            yield from _numeric_keys(kind, f"{prefix}{name}.")


@dataclass(frozen=True)
class Constraint:
    key: str
    comparison: str
    bound: float

    @classmethod
    def parse(cls, text: str) -> "Constraint":
        with errors_at(Option("require", text)):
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
        number, unit = quantities.in_base_unit(text)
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
        metrics = tuple(dict.fromkeys(metric_name(Option("front"), name) for name in names(front or ())))
        return cls(constraints, metrics, metric_name(Option("best"), best) if best else None)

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


def pareto_front(costs: Doubles) -> Flags:
    """The rows of [point, metric] that no other beats in one metric without losing in another."""
    unique, inverse = np.unique(costs, axis=0, return_inverse=True)
    ranks = np.stack([np.unique(column, return_inverse=True)[1] for column in unique.T])
    # No point beats the one with the least sum of ranks, and that one tends to beat the most.
    left, on_front = np.argsort(ranks.sum(axis=0), kind="stable"), np.zeros(len(unique), bool)
    ranks = ranks[:, left]
    while len(left):
        on_front[left[0]] = True
        survives = (ranks < ranks[:, :1]).any(axis=0)
        left, ranks = left[survives], ranks[:, survives]
    return on_front[inverse.ravel()]


class Scores:
    """The few figures of every point that the criteria need."""

    def __init__(self, n_points: int, keys: Iterable[str]) -> None:
        self.figures = {key: np.full(n_points, np.nan) for key in keys}
        self.ok, self.is_analytic = np.zeros((2, n_points), bool)
        self.network = np.zeros(n_points, np.int64)
        """The number of each point's network."""

    def update(self, blocks: Iterable[RowBlock]) -> None:
        for rows in blocks:
            self.ok[rows.span], self.is_analytic[rows.span] = rows.cells["status"] == "ok", rows.timing == "analytic"
            for key, figures in self.figures.items():
                is_without_host = key.startswith("host.") and key not in rows.cells
                figures[rows.span] = 0 if is_without_host else rows.column(key)

    def knows(self, metric: str) -> bool:
        return not np.isnan(METRICS[metric].of(self.figures)[self.ok]).any()


@dataclass(frozen=True, eq=False)
class SweepVerdict:
    metrics: tuple[str, ...]
    best_metric: str
    flawed: dict[str, Flags]
    """For each of the criteria's flaws, the points that have it."""
    sound: Flags
    """The points that fit, and have no flaw."""
    feasible: Flags
    front: Flags
    best: int | None

    @classmethod
    def of(cls, scores: Scores, criteria: Criteria, screening: bool) -> "SweepVerdict":
        """While `screening`, a point stays a candidate until it is sure to fail a constraint."""
        metrics = criteria.front or tuple(filter(scores.knows, DEFAULT_FRONT))
        best_metric = criteria.best or ("edp" if scores.knows("edp") else "latency")
        flawed = {name: flaw.applies(scores.figures) for name, flaw in criteria.flaws.items()}
        if "host" in flawed:
            flawed["host"] = _hosts_more_than_a_rival(scores, criteria, flawed)
        sound = scores.ok.copy()
        for has_flaw in flawed.values():
            sound &= ~has_flaw
        feasible = sound.copy()
        candidate = sound.copy()
        front = np.zeros_like(sound)
        for constraint in criteria.constraints:
            holds = constraint.holds(scores.figures)
            feasible &= holds
            candidate &= holds | (scores.is_analytic & (screening and not constraint.can_screen))
        if not len(points := np.flatnonzero(candidate)):
            return cls(metrics, best_metric, flawed, sound, feasible, front, None)
        costs = [METRICS[name].cost(scores.figures)[points] for name in (best_metric, *metrics)]
        front[points] = pareto_front(np.column_stack(costs[1:]))
        return cls(metrics, best_metric, flawed, sound, feasible, front, int(points[np.lexsort(costs[::-1])[0]]))


def _hosts_more_than_a_rival(scores: Scores, criteria: Criteria, flawed: dict[str, Flags]) -> Flags:
    """A chip would otherwise win by what it cannot do, as the host's work has no price."""
    is_rival = scores.ok.copy()
    for name in flawed.keys() - {"host"}:
        is_rival &= ~flawed[name]
    for constraint in criteria.constraints:
        is_rival &= constraint.holds(scores.figures)
    hosted = scores.figures["host.neurons"]
    least = np.full(scores.network.max() + 1, np.inf)
    np.fmin.at(least, scores.network[is_rival], hosted[is_rival])
    hosts_more: Flags = hosted > least[scores.network]
    return hosts_more


def importance(space: Space, scores: Scores, metrics: Iterable[str]) -> dict[str, dict[str, float]]:
    """For each key, the share of each metric's variance that it explains alone. The key that matters most is first."""
    shares: dict[str, dict[str, float]] = {axis.key: {} for axis in space.axes}
    for name in metrics:
        values = METRICS[name].of(scores.figures)
        values, points = values[np.isfinite(values)], space.points[np.isfinite(values)]
        # Costs change by factors.
        values = np.log(values) if name != "accuracy" and values.all() else values
        for i, axis in enumerate(space.axes):
            shares[axis.key][name] = _explained(values, points[:, i], len(axis), space.is_sample)
    return dict(sorted(shares.items(), key=lambda item: -sum(item[1].values())))


def _explained(values: Doubles, levels: Indices, n_levels: int, is_sample: bool) -> float:
    if not len(values) or np.ptp(values) < 1e-12:
        return 0.0
    # With few points to a value, any key would seem to explain everything. So a sample pools neighbouring values,
    # and takes off what chance explains (omega squared).
    n_groups = min(n_levels, max(2, math.isqrt(len(values)))) if is_sample else n_levels
    _, group, sizes = np.unique(levels.astype(np.int64) * n_groups // n_levels, return_inverse=True, return_counts=True)
    centred = values - values.mean()
    total, between = float(centred @ centred), float((np.bincount(group, centred) ** 2 / sizes).sum())
    noise = (total - between) / max(len(values) - len(sizes), 1) * is_sample
    return round(max(0.0, (between - (len(sizes) - 1) * noise) / (total + noise)), 6)
