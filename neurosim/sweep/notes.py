"""The notes of a sweep's designs, gathered so that each is said once."""

import re
from collections import Counter
from dataclasses import dataclass

from neurosim.sweep.table import Table

_MOST_OF_A_KIND = 3
"""Of the notes that differ only in their numbers."""


@dataclass
class _Holders:
    """The points that have a note."""

    example: int
    count: int = 0


def gathered_notes(table: Table, best: int | None) -> list[str]:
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
