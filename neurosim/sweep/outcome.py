"""A finished sweep: its table, its notes, its summary, and the files that it leaves."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from neurosim.common.arrays import Flags, Ints
from neurosim.common.csv_files import csv_cell, csv_line
from neurosim.errors import InputError
from neurosim.hardware.chip import Chip
from neurosim.hardware.description import hardware_yaml
from neurosim.sweep.criteria import Rank
from neurosim.sweep.designs import DesignTable, Summary, SweepRow, whole_number_or_text
from neurosim.sweep.effects import importance, keys_at_an_end, keys_without_effect
from neurosim.sweep.plan import SweepPlan
from neurosim.sweep.space import WORKLOAD, Space
from neurosim.sweep.store import BEST, DESIGNS, FRONT, IMPORTANCE, PLOTS, SUMMARY, TABLE, RowBlock, Store, open_store
from neurosim.sweep.verdict import Scores, SweepVerdict

if TYPE_CHECKING:
    from neurosim.common.plot_style import FigureMaker

_MOST_SIMILAR_NOTES = 3
"""Of the notes that differ only in their numbers."""
_LAST_COLUMNS = ("is_silent", "notes", "timing", "mapping")


@dataclass(frozen=True, eq=False)
class SweepTable:
    """The rows of some blocks, which are read from the store as they are needed."""

    store: Store
    space: Space
    blocks_by_timing: dict[str, Ints]
    """The store may hold a block under both timings, so this says which of the two the table shows."""
    flags: dict[str, Flags] = field(default_factory=dict)
    """Further columns, with a value for each point."""

    def row_blocks(self, only: Flags | None = None) -> Iterator[RowBlock]:
        """Yield the stored rows in order: of all blocks, or of those with `only` some points."""
        timing_of = {block: timing for timing, blocks in self.blocks_by_timing.items() for block in blocks.tolist()}
        blocks = sorted(timing_of) if only is None else self.space.blocks_of(np.flatnonzero(only)).tolist()
        for block in blocks:
            yield from self.store.read(self.space.span(block), timing_of[block])

    @cached_property
    def columns(self) -> list[str]:
        """The header. Networks differ in their layers, so not every row has every column."""
        keys = dict.fromkeys(axis.key for axis in self.space.axes)
        for rows in self.row_blocks():
            keys |= dict.fromkeys(rows.cells)
        return [*(key for key in keys if key not in _LAST_COLUMNS), *_LAST_COLUMNS, *self.flags]

    def rows(self, only: Flags | None = None) -> Iterator[SweepRow]:
        """Yield a dict for every point, or for `only` some."""
        varied_keys_first = dict.fromkeys(axis.key for axis in self.space.axes)
        for shared, differing in self._shared_and_differing_cells(only, as_csv=False):
            for values in zip(*differing.values(), strict=True):
                yield varied_keys_first | shared | dict(zip(differing, values, strict=True))

    def csv(self, only: Flags | None = None) -> Iterator[str]:
        """Yield the header, and a line for every point or for `only` some."""
        yield csv_line(self.columns)
        for shared, differing in self._shared_and_differing_cells(only, as_csv=True):
            shared["notes"] = " | ".join(shared.get("notes", ()))
            # Most cells are the same throughout a block, so they are formatted once, into a template.
            cells = ("%s" if key in differing else csv_cell(shared.get(key)).replace("%", "%%") for key in self.columns)
            template = ",".join(cells) + "\n"
            columns = (differing[key] for key in self.columns if key in differing)
            yield from (template % values for values in zip(*columns, strict=True))

    def _shared_and_differing_cells(
        self, only: Flags | None, as_csv: bool
    ) -> Iterator[tuple[SweepRow, dict[str, list[Any]]]]:
        """For each `RowBlock`, yield the cells that its rows share and the columns in which they differ."""
        as_cell = csv_cell if as_csv else whole_number_or_text
        labels = {axis.key: [as_cell(label) for label in axis.labels] for axis in self.space.axes}
        for rows in self.row_blocks(only):
            kept = slice(None) if only is None else only[rows.span]
            indices_by_axis = self.space.points[rows.span][kept].T.tolist()
            differing: dict[str, list[Any]] = {}
            for key, indices in zip(labels, indices_by_axis, strict=True):
                differing[key] = [labels[key][index] for index in indices]
            differing |= rows.priced_columns(kept, missing="" if as_csv else None)
            differing |= {name: flags[rows.span][kept].tolist() for name, flags in self.flags.items()}
            shared = dict(rows.cells)
            if rows.is_ok:
                shared["timing"] = rows.timing
            yield shared, differing


class _Note(NamedTuple):
    workload: int
    text: str


def gather_notes(table: SweepTable, best_points: list[int]) -> list[str]:
    """Return each note of the rows once. One that not every design has names a design, which is the best if it can."""
    space = table.space
    workload_of = space.indices_of(WORKLOAD)
    n_ok: Counter[int] = Counter()
    n_points_with: Counter[_Note] = Counter()
    example_point: dict[_Note, int] = {}
    for rows in table.row_blocks():
        if not rows.is_ok:
            continue
        workload = int(workload_of[rows.first])
        n_ok[workload] += rows.n_points
        best = next((point for point in best_points if rows.first <= point < rows.span.stop), None)
        for text in dict.fromkeys(rows.cells["notes"]):
            note = _Note(workload, text)
            n_points_with[note] += rows.n_points
            example_point[note] = example_point.get(note, rows.first) if best is None else best

    is_of_all = {note: n_points == n_ok[note.workload] for note, n_points in n_points_with.items()}
    is_of_best = {note: point in best_points for note, point in example_point.items()}
    n_workloads_with = Counter(note.text for note in n_points_with if is_of_all[note])
    notes = []
    n_similar: Counter[str] = Counter()
    # Those of all designs come first, and then those of the best.
    for note in sorted(n_points_with, key=lambda note: (not is_of_all[note], not is_of_best[note])):
        without_numbers = re.sub(r"\d[\d,.]*", "0", note.text)
        n_similar[without_numbers] += 1
        if is_of_all[note]:
            is_of_some = n_workloads_with[note.text] < len(space.workloads)
            notes.append(f"On {space.workloads[note.workload]}: {note.text}" if is_of_some else note.text)
        elif is_of_best[note] or n_similar[without_numbers] <= _MOST_SIMILAR_NOTES:
            others = f" and {n_points_with[note] - 1:,} more" if n_points_with[note] > 1 else ""
            notes.append(f"At {space.describe(example_point[note])}{others}: {note.text}")
    if n_left_out := len(n_points_with) - len(notes):
        notes.append(
            f"{n_left_out:,} more note(s) differ from these only in their numbers. Each row has its own notes."
        )
    return list(dict.fromkeys(notes))


@dataclass(eq=False)
class Sweep:
    """What `run_sweep` returns. Iterating gives every row as a dict, read from `folder` as it is needed."""

    folder: Path
    keys: list[str]
    """The keys that were varied."""
    metrics: tuple[str, ...]
    """The metrics of the front."""
    best_metric: str
    best: SweepRow | None
    """The best row or, with workloads, the best of the `designs`. None if no design fits and meets the constraints."""
    best_rows: list[SweepRow] = field(repr=False)
    """The best design's row on each workload."""
    best_hardware: Chip | None = field(repr=False)
    importance: dict[str, dict[str, float]]
    """For each key, the share of each metric's variance that it explains alone."""
    no_effect: list[str]
    """The keys that changed no metric by more than the mapper's noise."""
    at_an_end: list[str]
    """The other keys of which the best design has the least or the greatest value."""
    counts: dict[str, int]
    """The number of designs (`points`), and of those that are `ok`, meet the constraints or lie on the front."""
    flawed: dict[str, int]
    """The number of designs that each flaw rules out, such as steps that overrun the tick."""
    notes: list[str]
    """What `run` would note of the designs."""
    _table: SweepTable = field(repr=False)
    _designs: DesignTable = field(repr=False)
    _fingerprint: str | None = field(repr=False)
    plots: "list[list[FigureMaker]]" = field(default_factory=list, repr=False)
    summary: Summary = field(init=False, repr=False)

    @classmethod
    def of(cls, plan: SweepPlan, table: SweepTable, scores: Scores, verdict: SweepVerdict, rank: Rank) -> "Sweep":
        space = table.space
        designs = DesignTable(scores, verdict)
        best_points = np.flatnonzero(space.for_each_point(verdict.is_best)).tolist()
        best_rows = list(table.rows(space.for_each_point(verdict.is_best)))
        best = designs.rows(np.flatnonzero(verdict.is_best)) if space.workloads else iter(best_rows)
        flags = {"ok": verdict.ok, "meets_constraints": verdict.feasible, "on_front": verdict.front}
        no_effect = keys_without_effect(space.candidates, verdict.values, verdict.noise, verdict.feasible)
        sweep = cls(
            folder=table.store.folder,
            keys=[axis.key for axis in space.candidates.axes],
            metrics=verdict.metrics,
            best_metric=verdict.best_metric,
            best=next(best, None),
            best_rows=best_rows,
            best_hardware=plan.chip(space.points[best_points[0]]) if best_points else None,
            importance=importance(space.candidates, verdict.values, verdict.metrics),
            no_effect=no_effect,
            at_an_end=[key for key in keys_at_an_end(space.candidates, verdict.best) if key not in no_effect],
            counts={"points": len(verdict.ok)} | {name: int(own.sum()) for name, own in flags.items()},
            flawed={name: int(own.sum()) for name, own in verdict.flawed.items() if own.any()},
            notes=gather_notes(table, best_points),
            _table=table,
            _designs=designs,
            _fingerprint=table.store.fingerprint,
        )
        copied = ("keys", "metrics", "best_metric", "importance", "no_effect", "at_an_end", "counts", "flawed", "notes")
        sweep.summary = Summary.of(designs, best_rows, rank, **{name: getattr(sweep, name) for name in copied})
        return sweep

    def __len__(self) -> int:
        return len(self._table.space.points)

    def __iter__(self) -> Iterator[SweepRow]:
        return self._read_rows(None)

    def front(self) -> Iterator[SweepRow]:
        """Yield the rows on the Pareto front."""
        return self._read_rows(self._table.flags["on_front"])

    def designs(self) -> Iterator[SweepRow]:
        """Yield each design's keys and metrics, and how it stands. With workloads, the metrics are over all of them."""
        return self._designs.rows(np.arange(self.counts["points"]))

    def _read_rows(self, only: Flags | None) -> Iterator[SweepRow]:
        with open_store(self.folder) as store:
            if store.fingerprint != self._fingerprint:
                raise InputError(f"{self.folder} now holds another sweep. Run this one again, into another folder.")
            yield from replace(self._table, store=store).rows(only)


def write_outputs(sweep: Sweep, table: SweepTable, verdict: SweepVerdict, plot: Sequence[str]) -> None:
    """Write a sweep's files into its folder. An earlier file stays until its successor is whole."""
    importance_lines = [csv_line([key, *shares.values()]) for key, shares in sweep.importance.items()]
    files: dict[str, Iterable[str]] = {
        TABLE: table.csv(),
        DESIGNS: sweep._designs.csv(),
        FRONT: table.csv(table.flags["on_front"]),
        IMPORTANCE: [csv_line(["key", *sweep.metrics]), *importance_lines],
        SUMMARY: [sweep.summary.model_dump_json(indent=1)],
    }
    if sweep.best_hardware:
        files[BEST] = [*(_heading_of_best(sweep, row) for row in sweep.best_rows), hardware_yaml(sweep.best_hardware)]
    for name, lines in files.items():
        table.store.write_output(name, lines)
    plot_names = _write_plots(sweep, table, verdict, plot) if verdict.ok.any() else ()
    table.store.remove_outputs(but=[*files, *plot_names])


def _write_plots(sweep: Sweep, table: SweepTable, verdict: SweepVerdict, keys: Sequence[str]) -> Sequence[str]:
    """Draw the plots over the `keys`, or else over the two that matter most, and return the names of their files."""
    # Importing matplotlib takes as long as a small sweep.
    from neurosim.common.plot_style import render_figure
    from neurosim.sweep.plots import Plots

    if not keys:
        with_several_values = {axis.key for axis in table.space.candidates.axes if len(axis) > 1} or set(sweep.keys)
        keys = [key for key in sweep.importance if key in with_several_values][:2]
    plots = Plots(table.space.candidates, verdict)
    sweep.plots = plots.single_panels(keys)
    figures = plots.figures(keys)
    for name, draw in zip(PLOTS, figures, strict=False):
        table.store.write_output(name, render_figure(draw))
    return PLOTS[: len(figures)]


def _heading_of_best(sweep: Sweep, best: SweepRow) -> str:
    """Return a YAML comment with what a row of the best design rests on, and a chip's file cannot hold."""
    varied = {axis.key for axis in sweep._table.space.axes}
    keys = [*(key for key in ("network", WORKLOAD, "steps") if key in varied), "mapping", "timing"]
    settings = ", ".join(f"{key} {json.dumps(best[key])}" for key in keys)
    host_layers = [match[1] for key in best if (match := re.fullmatch(r"host\.layers\.(.+)\.neurons", key))]
    if host_layers:
        settings += f", host {json.dumps(host_layers)}"
    return f"# The sweep's design with the best {sweep.best_metric}. Its row had {settings}.\n"
