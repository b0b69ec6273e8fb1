"""The rows of a sweep, as dicts or as CSV, one block at a time."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from neurosim.arrays import Flags, Ints
from neurosim.sweep.space import Space
from neurosim.sweep.store import Rows, Store
from neurosim.tables import cell, line

Row = dict[str, Any]
_LAST_COLUMNS = ("is_silent", "notes", "timing", "mapping")
_BETWEEN_NOTES = " | "


def _plain(label: str) -> int | str:
    return int(label) if re.fullmatch("0|[1-9][0-9]{0,17}", label) else label


@dataclass(frozen=True, eq=False)
class Table:
    store: Store
    space: Space
    timings: dict[str, Ints]
    """The first points of the blocks that have each timing."""
    flags: dict[str, Flags]
    """Further columns, with a value for each point."""

    def blocks(self, among: Ints | None = None) -> Iterator[Rows]:
        """In the order of their points."""
        firsts, names = np.concatenate(list(self.timings.values())), list(self.timings)
        timing = np.repeat(np.arange(len(names)), [len(own) for own in self.timings.values()])
        order = np.argsort(firsts)
        for i in order if among is None else order[np.isin(firsts[order], among)]:
            yield from self.store.read(self.space.span(int(firsts[i])), names[timing[i]])

    def _parts(self, only: Flags | None, as_csv: bool) -> Iterator[tuple[Row, dict[str, list[Any]]]]:
        """For each block, the cells that its rows share, and the columns in which they differ."""
        labels = {axis.key: list(map(cell if as_csv else _plain, axis.labels)) for axis in self.space.axes}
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

    def rows(self, only: Flags | None = None) -> Iterator[Row]:
        first = dict.fromkeys(axis.key for axis in self.space.axes)
        for shared, own in self._parts(only, as_csv=False):
            yield from (
                first | shared | dict(zip(own, values, strict=True)) for values in zip(*own.values(), strict=True)
            )

    def csv(self, only: Flags | None = None) -> Iterator[str]:
        yield line(self.columns)
        for shared, own in self._parts(only, as_csv=True):
            shared["notes"] = _BETWEEN_NOTES.join(shared.get("notes", ()))
            # Most cells are the same throughout a block, so they are formatted once.
            cells = ("%s" if key in own else cell(shared.get(key)).replace("%", "%%") for key in self.columns)
            template = ",".join(cells) + "\n"
            columns = (own[key] for key in self.columns if key in own)
            yield from (template % values for values in zip(*columns, strict=True))
