"""Which points meet the constraints, which are on the front, and which keys matter."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from neurosim.arrays import Doubles, Flags, Indices
from neurosim.sweep.criteria import DEFAULT_FRONT, METRICS, Criteria
from neurosim.sweep.space import Space
from neurosim.sweep.store import Rows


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

    def update(self, blocks: Iterable[Rows]) -> None:
        for rows in blocks:
            self.ok[rows.span], self.is_analytic[rows.span] = rows.cells["status"] == "ok", rows.timing == "analytic"
            for key, figures in self.figures.items():
                is_without_host = key.startswith("host.") and key not in rows.cells
                figures[rows.span] = 0 if is_without_host else rows.column(key)

    def knows(self, metric: str) -> bool:
        return not np.isnan(METRICS[metric].of(self.figures)[self.ok]).any()


@dataclass(frozen=True, eq=False)
class Verdict:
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
    def of(cls, scores: Scores, criteria: Criteria, screening: bool) -> "Verdict":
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
