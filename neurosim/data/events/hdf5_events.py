"""One recording in an HDF5 file: a group of columns, a table, or an array with a row for each event."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from typing import Any

from neurosim.data.events.columns import has_event_rows, read_table, roles
from neurosim.data.events.records import Events
from neurosim.data.hdf5_files import Hdf5File, explaining_hdf5_damage
from neurosim.data.members import Member
from neurosim.data.options import EventOptions
from neurosim.errors import InputError, listed
from neurosim.tables import time_unit_named

_MILLISECOND_INDEX = "ms_to_idx"
"""DSEC and the data sets that follow it have this beside their events, whose times are microseconds."""


def read_hdf5(member: Member, key: str | None, given: EventOptions) -> Iterator[Events]:
    with closing(Hdf5File(member)) as file, explaining_hdf5_damage():
        name = key or _only_table(file, given)
        table = file[name]
        unit_holders = [table]
        if not hasattr(table, "dtype"):
            columns = {role: file[f"{name}/{column}"] for role, column in roles(_names(table)).items()}
            unit_holders += [columns["t"]] if columns else []
        unit = given.time_unit or _stated_unit(unit_holders)
        if unit is None and _MILLISECOND_INDEX in file.items:
            unit = "us"
        remark = _remark_on_others(file, name.strip("/"))
        for events in read_table(table, replace(given, time_unit=unit)):
            yield replace(events, assumed=f"{events.assumed} {remark}".strip())


def _remark_on_others(file: Hdf5File, table: str) -> str:
    """The arrays outside the table, which is '' for the root."""
    outside = [path for path in file.arrays if table not in (path, path.rpartition("/")[0])]
    others = [path for path in outside if path != _MILLISECOND_INDEX]
    return f"These arrays were not used: {listed(others)}." if others else ""


def _names(item: Any) -> list[str]:
    if hasattr(item, "dtype"):
        return list(item.dtype.names or ())
    return [name for name in item if isinstance(name, str)]


def _only_table(file: Hdf5File, given: EventOptions) -> str:
    named = [name for name, item in file.items.items() if roles(_names(item))]
    tables = named or [name for name, array in file.arrays.items() if has_event_rows(array, given)]
    if len(tables) > 1:
        raise InputError(f"it holds several sets of events: {listed(tables)}. Name one with --key.")
    if not tables:
        raise InputError(
            "it has no group or table with t, x, y and p, and no array named 'input', only: "
            f"{listed(list(file.arrays)) or 'nothing'}. Rename them, or name an array with --key."
        )
    return tables[0]


def _stated_unit(items: list[Any]) -> str | None:
    """From an attribute of the table or of its times."""
    for item in items:
        for key in ("unit", "units", "time_unit"):
            value = item.attrs.get(key)
            word = value.decode(errors="replace") if isinstance(value, bytes) else str(value)
            if unit := time_unit_named(word):
                return unit
    return None
