"""A finished sweep: its rows, its notes, its summary, and the files that it leaves."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from pydantic import BaseModel

from neurosim import __version__
from neurosim.common.arrays import Flags, Ints
from neurosim.common.csv_files import csv_cell, csv_line
from neurosim.errors import InputError
from neurosim.hardware.chip import Chip
from neurosim.hardware.description import hardware_yaml
from neurosim.results.schema import Certainty, Span, Trust
from neurosim.sweep import store as stored
from neurosim.sweep.criteria import FLAW_FIGURES, METRICS, Scores, SweepVerdict, importance
from neurosim.sweep.plan import SweepPlan
from neurosim.sweep.space import Space
from neurosim.sweep.store import RowBlock, Store

if TYPE_CHECKING:
    from neurosim.common.plot_style import FigureMaker


SweepRow = dict[str, Any]
_LAST_COLUMNS = ("is_silent", "notes", "timing", "mapping")
_BETWEEN_NOTES = " | "


def _plain(label: str) -> int | str:
    return int(label) if re.fullmatch("0|[1-9][0-9]{0,17}", label) else label


@dataclass(frozen=True, eq=False)
class SweepTable:
    store: Store
    space: Space
    timings: dict[str, Ints]
    """The first points of the blocks that have each timing."""
    flags: dict[str, Flags]
    """Further columns, with a value for each point."""

    def blocks(self, among: Ints | None = None) -> Iterator[RowBlock]:
        """In the order of their points."""
        firsts, names = np.concatenate(list(self.timings.values())), list(self.timings)
        timing = np.repeat(np.arange(len(names)), [len(own) for own in self.timings.values()])
        order = np.argsort(firsts)
        for i in order if among is None else order[np.isin(firsts[order], among)]:
            yield from self.store.read(self.space.span(int(firsts[i])), names[timing[i]])

    def _parts(self, only: Flags | None, as_csv: bool) -> Iterator[tuple[SweepRow, dict[str, list[Any]]]]:
        """For each block, the cells that its rows share, and the columns in which they differ."""
        labels = {axis.key: list(map(csv_cell if as_csv else _plain, axis.labels)) for axis in self.space.axes}
        for rows in self.blocks(None if only is None else self.space.blocks_of(np.flatnonzero(only))):
            kept = slice(None) if only is None else only[rows.span]
            numbers = self.space.points[rows.span][kept].T.tolist()
            own = {key: [labels[key][n] for n in ns] for key, ns in zip(labels, numbers, strict=True)}
            own |= dict(rows.priced_cells(kept, "" if as_csv else None))
            own |= {name: flags[rows.span][kept].tolist() for name, flags in self.flags.items()}
            yield rows.cells | ({"timing": rows.timing} if rows.cells["status"] == "ok" else {}), own

    @cached_property
    def columns(self) -> list[str]:
        """Networks differ in their layers, so not every block has every key."""
        keys = dict.fromkeys(axis.key for axis in self.space.axes)
        for rows in self.blocks():
            keys |= dict.fromkeys(rows.cells)
        return [*(key for key in keys if key not in _LAST_COLUMNS), *_LAST_COLUMNS, *self.flags]

    def rows(self, only: Flags | None = None) -> Iterator[SweepRow]:
        first = dict.fromkeys(axis.key for axis in self.space.axes)
        for shared, own in self._parts(only, as_csv=False):
            yield from (
                first | shared | dict(zip(own, values, strict=True)) for values in zip(*own.values(), strict=True)
            )

    def csv(self, only: Flags | None = None) -> Iterator[str]:
        yield csv_line(self.columns)
        for shared, own in self._parts(only, as_csv=True):
            shared["notes"] = _BETWEEN_NOTES.join(shared.get("notes", ()))
            # Most cells are the same throughout a block, so they are formatted once.
            cells = ("%s" if key in own else csv_cell(shared.get(key)).replace("%", "%%") for key in self.columns)
            template = ",".join(cells) + "\n"
            columns = (own[key] for key in self.columns if key in own)
            yield from (template % values for values in zip(*columns, strict=True))


_MOST_OF_A_KIND = 3
"""Of the notes that differ only in their numbers."""


@dataclass
class _Holders:
    """The points that have a note."""

    example: int
    count: int = 0


def gathered_notes(table: SweepTable, best: int | None) -> list[str]:
    """A note that not every design has starts with one that has it, which is the `best` if possible."""
    holders: dict[str, _Holders] = {}
    n_ok = 0
    for rows in table.blocks():
        if rows.cells["status"] != "ok":
            continue
        n_ok += rows.n_points
        for note in dict.fromkeys(rows.cells["notes"]):
            own = holders.setdefault(note, _Holders(rows.first))
            own.count += rows.n_points
            if best is not None and rows.first <= best < rows.span.stop:
                own.example = best

    notes = []
    of_kind = Counter[str]()
    for note, own in sorted(holders.items(), key=lambda item: (item[1].count < n_ok, item[1].example != best)):
        kind = re.sub(r"\d[\d,.]*", "0", note)
        of_kind[kind] += 1
        if own.count == n_ok:
            notes.append(note)
        elif own.example == best or of_kind[kind] <= _MOST_OF_A_KIND:
            others = f" and {own.count - 1:,} more" if own.count > 1 else ""
            notes.append(f"At {table.space.describe(own.example)}{others}: {note}")
    if n_left := len(holders) - len(notes):
        notes.append(f"{n_left:,} more note(s) differ from these only in their numbers. Each row has its own notes.")
    return notes


FORMAT_VERSION = 1
MOST_ROWS = 100


class Summary(BaseModel):
    format_version: int = FORMAT_VERSION
    neurosim_version: str
    keys: list[str]
    metrics: list[str]
    best_metric: str
    best: SweepRow | None
    importance: dict[str, dict[str, float | None]]
    counts: dict[Literal["points", "ok", "meets_constraints", "on_front"], int]
    rows: list[SweepRow]
    """The first ones."""
    front: list[SweepRow]
    flawed: dict[str, int] = {}
    """The number of points that each flaw rules out."""
    notes: list[str] = []


@dataclass(eq=False)
class Sweep:
    """Iterating gives every row. They are read from `folder` as they are needed."""

    folder: Path
    keys: list[str]
    """Those that were varied."""
    metrics: tuple[str, ...]
    """Those of the front."""
    best_metric: str
    best: SweepRow | None
    """None if no design fits and meets the constraints."""
    best_hardware: Chip | None = field(repr=False)
    importance: dict[str, dict[str, float]]
    counts: dict[str, int]
    """The `points`, those that are `ok`, those that meet the constraints, and those on the front."""
    flawed: dict[str, int]
    """The number of points that are ruled out as their steps overrun the tick, or as the network is silent."""
    notes: list[str]
    """What `run` would note of the designs."""
    _table: SweepTable = field(repr=False)
    _fingerprint: str | None = field(repr=False)
    plots: "list[list[FigureMaker]]" = field(default_factory=list, repr=False)
    summary: Summary = field(init=False, repr=False)

    def __post_init__(self) -> None:
        # Now, while the store is open.
        self.summary = self._summarise()

    @classmethod
    def of(cls, plan: SweepPlan, table: SweepTable, scores: Scores, verdict: SweepVerdict) -> "Sweep":
        space, best = table.space, verdict.best
        counts = {"points": len(space.points), "ok": int(scores.ok.sum())}
        return cls(
            folder=table.store.folder,
            keys=[axis.key for axis in space.axes],
            metrics=verdict.metrics,
            best_metric=verdict.best_metric,
            best=next(table.rows(np.arange(len(space.points)) == best), None),
            best_hardware=None if best is None else plan.chip(space.points[best]),
            importance=importance(space, scores, verdict.metrics),
            counts=counts | {name: int(flags.sum()) for name, flags in table.flags.items()},
            flawed={name: int(points.sum()) for name, points in verdict.flawed.items() if points.any()},
            notes=gathered_notes(table, best),
            _table=table,
            _fingerprint=table.store.fingerprint,
        )

    def __len__(self) -> int:
        return self.counts["points"]

    def __iter__(self) -> Iterator[SweepRow]:
        return self._rows(None)

    def front(self) -> Iterator[SweepRow]:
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

        def first(rows: Iterable[SweepRow]) -> list[SweepRow]:
            return [{name: row.get(name) for name in names} for row in islice(rows, MOST_ROWS)]

        shared = ("keys", "metrics", "best_metric", "importance", "counts", "flawed", "notes")
        own = {name: getattr(self, name) for name in shared}
        best, table = self.best and first([self.best])[0], self._table
        rows, front = first(table.rows()), first(table.rows(table.flags["on_front"]))
        return Summary(neurosim_version=__version__, best=best, rows=rows, front=front, **own)

    def _rows(self, only: Flags | None) -> Iterator[SweepRow]:
        with stored.open_store(self.folder) as store:
            if store.fingerprint != self._fingerprint:
                raise InputError(f"{self.folder} now holds another sweep. Run this one again, into another folder.")
            yield from replace(self._table, store=store).rows(only)


def write_outputs(sweep: Sweep, table: SweepTable, scores: Scores, verdict: SweepVerdict, plot: Sequence[str]) -> None:
    """An earlier file stays until its successor is whole."""
    shares = [csv_line([key, *own.values()]) for key, own in sweep.importance.items()]
    files: dict[str, Iterable[str]] = {stored.TABLE: table.csv(), stored.FRONT: table.csv(verdict.front)}
    files[stored.IMPORTANCE] = [csv_line(["key", *sweep.metrics]), *shares]
    files[stored.SUMMARY] = [sweep.summary.model_dump_json(indent=1)]
    if sweep.best and sweep.best_hardware:
        files[stored.BEST] = [_provenance(sweep, sweep.best), hardware_yaml(sweep.best_hardware)]
    for name, lines in files.items():
        table.store.write_output(name, lines)
    written = list(files)
    if scores.ok.any():
        from neurosim.common.plot_style import render_figure
        from neurosim.sweep.plots import Plots

        varied = {axis.key for axis in table.space.axes if len(axis) > 1} or set(sweep.keys)
        keys = plot or [key for key in sweep.importance if key in varied][:2]
        plots = Plots(table.space, scores, verdict)
        sweep.plots = plots.single_panels(keys)
        for name, draw in zip(stored.PLOTS, plots.figures(keys), strict=False):
            table.store.write_output(name, render_figure(draw))
            written.append(name)
    table.store.remove_outputs(but=written)


def _provenance(sweep: Sweep, best: SweepRow) -> str:
    """What a hardware file cannot hold."""
    others = [*(key for key in ("network", "steps") if key in sweep.keys), "mapping", "timing"]
    had = ", ".join(f"{key} {json.dumps(best[key])}" for key in others)
    if hosted := [found[1] for key in best if (found := re.fullmatch(r"host\.layers\.(.+)\.neurons", key))]:
        had += f", host {json.dumps(hosted)}"
    return f"# The sweep's design with the best {sweep.best_metric}. Its row had {had}.\n"
