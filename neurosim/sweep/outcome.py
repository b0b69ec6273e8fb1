"""A finished sweep, and the files that it leaves."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from neurosim import __version__
from neurosim.arrays import Flags
from neurosim.errors import InputError
from neurosim.hardware.saving import hardware_yaml
from neurosim.hardware.schema import Hardware
from neurosim.result import Certainty, Span, Trust
from neurosim.sweep import store as stored
from neurosim.sweep.analysis import Scores, Verdict, importance
from neurosim.sweep.criteria import FLAW_FIGURES, METRICS
from neurosim.sweep.notes import gathered_notes
from neurosim.sweep.plan import Plan
from neurosim.sweep.summary import MOST_ROWS, Summary
from neurosim.sweep.table import Row, Table
from neurosim.tables import line

if TYPE_CHECKING:
    from neurosim.drawing import Draw


@dataclass(eq=False)
class Sweep:
    """Iterating gives every row. They are read from `folder` as they are needed."""

    folder: Path
    keys: list[str]
    """Those that were varied."""
    metrics: tuple[str, ...]
    """Those of the front."""
    best_metric: str
    best: Row | None
    """None if no design fits and meets the constraints."""
    best_hardware: Hardware | None = field(repr=False)
    importance: dict[str, dict[str, float]]
    counts: dict[str, int]
    """The `points`, those that are `ok`, those that meet the constraints, and those on the front."""
    flawed: dict[str, int]
    """The number of points that are ruled out as their steps overrun the tick, or as the network is silent."""
    notes: list[str]
    """What `run` would note of the designs."""
    _table: Table = field(repr=False)
    _fingerprint: str | None = field(repr=False)
    plots: "list[list[Draw]]" = field(default_factory=list, repr=False)
    summary: Summary = field(init=False, repr=False)

    def __post_init__(self) -> None:
        # Now, while the store is open.
        self.summary = self._summarise()

    @classmethod
    def of(cls, plan: Plan, table: Table, scores: Scores, verdict: Verdict) -> "Sweep":
        space, best = table.space, verdict.best
        counts = {"points": len(space.points), "ok": int(scores.ok.sum())}
        return cls(
            folder=table.store.folder,
            keys=[axis.key for axis in space.axes],
            metrics=verdict.metrics,
            best_metric=verdict.best_metric,
            best=next(table.rows(np.arange(len(space.points)) == best), None),
            best_hardware=None if best is None else plan.hardware(space.points[best]),
            importance=importance(space, scores, verdict.metrics),
            counts=counts | {name: int(flags.sum()) for name, flags in table.flags.items()},
            flawed={name: int(points.sum()) for name, points in verdict.flawed.items() if points.any()},
            notes=gathered_notes(table, best),
            _table=table,
            _fingerprint=table.store.fingerprint,
        )

    def __len__(self) -> int:
        return self.counts["points"]

    def __iter__(self) -> Iterator[Row]:
        return self._rows(None)

    def front(self) -> Iterator[Row]:
        return self._rows(self._table.flags["on_front"])

    def _summarise(self) -> Summary:
        names = [
            *self.keys,
            "status",
            "reason",
            "timing",
            "samples",
            "timed.samples",
            *FLAW_FIGURES,
            *self._table.flags,
        ]
        names += [key for metric in METRICS.values() for key in metric.keys]
        names += [f"trust.{figure}.{part}" for figure in Trust.model_fields for part in Certainty.model_fields]
        names += [
            "ann.snn_lead",
            "ann.reasons",
            "ann.remedies",
            *(f"ann.energy_ratio.{end}" for end in Span.model_fields),
        ]

        def first(rows: Iterable[Row]) -> list[Row]:
            return [{name: row.get(name) for name in names} for row in islice(rows, MOST_ROWS)]

        shared = ("keys", "metrics", "best_metric", "importance", "counts", "flawed", "notes")
        own = {name: getattr(self, name) for name in shared}
        best, table = self.best and first([self.best])[0], self._table
        rows, front = first(table.rows()), first(table.rows(table.flags["on_front"]))
        return Summary(neurosim_version=__version__, best=best, rows=rows, front=front, **own)

    def _rows(self, only: Flags | None) -> Iterator[Row]:
        with stored.opened(self.folder) as store:
            if store.fingerprint != self._fingerprint:
                raise InputError(f"{self.folder} now holds another sweep. Run this one again, into another folder.")
            yield from replace(self._table, store=store).rows(only)


def write_outputs(sweep: Sweep, table: Table, scores: Scores, verdict: Verdict, plot: Sequence[str]) -> None:
    """An earlier file stays until its successor is whole."""
    shares = [line([key, *own.values()]) for key, own in sweep.importance.items()]
    files: dict[str, Iterable[str]] = {stored.TABLE: table.csv(), stored.FRONT: table.csv(verdict.front)}
    files[stored.IMPORTANCE] = [line(["key", *sweep.metrics]), *shares]
    files[stored.SUMMARY] = [sweep.summary.model_dump_json(indent=1)]
    if sweep.best and sweep.best_hardware:
        files[stored.BEST] = [_provenance(sweep, sweep.best), hardware_yaml(sweep.best_hardware)]
    for name, lines in files.items():
        table.store.write_output(name, lines)
    written = list(files)
    if scores.ok.any():
        from neurosim.drawing import rendered
        from neurosim.sweep.plots import Plots

        varied = {axis.key for axis in table.space.axes if len(axis) > 1} or set(sweep.keys)
        keys = plot or [key for key in sweep.importance if key in varied][:2]
        plots = Plots(table.space, scores, verdict)
        sweep.plots = plots.single_panels(keys)
        for name, draw in zip(stored.PLOTS, plots.figures(keys), strict=False):
            table.store.write_output(name, rendered(draw))
            written.append(name)
    table.store.remove_outputs(but=written)


def _provenance(sweep: Sweep, best: Row) -> str:
    """What a hardware file cannot hold."""
    others = [*(key for key in ("network", "steps") if key in sweep.keys), "mapping", "timing"]
    had = ", ".join(f"{key} {json.dumps(best[key])}" for key in others)
    if hosted := [found[1] for key in best if (found := re.fullmatch(r"host\.layers\.(.+)\.neurons", key))]:
        had += f", host {json.dumps(hosted)}"
    return f"# The sweep's design with the best {sweep.best_metric}. Its row had {had}.\n"
