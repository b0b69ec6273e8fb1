"""Events kept as named columns: in HDF5, in NumPy files and in arrays from Python."""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from neurosim.arrays import Ints
from neurosim.data.array_files import check_declared
from neurosim.data.events.records import CHUNK, Events, Sensor
from neurosim.data.options import MICROSECONDS_PER
from neurosim.errors import InputError

Columns = Mapping[str, Any]
_NAMES = {
    "t": r"(?:t|ts|times?|time_?stamps?)(?:_(s|ms|us|ns))?",
    "x": r"xs?|x_?(?:addr|pos|coord)\w*",
    "y": r"ys?|y_?(?:addr|pos|coord)\w*",
    "p": r"ps?|pol|polarity|polarities|on",
}
_LATEST_US = 4e15


def _match(role: str, name: str) -> re.Match[str] | None:
    return re.fullmatch(_NAMES[role], re.sub(r"\W+", "_", re.sub("[µμ]", "u", name.lower())).strip("_"))


def roles(names: Iterable[str]) -> dict[str, str]:
    """The names of the t, x, y and p columns. Empty unless there are a t and an x."""
    listed = list(names)
    found = {role: [name for name in listed if _match(role, name)] for role in _NAMES}
    if not found["t"] or not found["x"]:
        return {}
    for role, candidates in found.items():
        if len(candidates) > 1:
            raise InputError(f"{' and '.join(map(repr, candidates))} could both be the column {role}. Keep one.")
    return {role: candidates[0] for role, candidates in found.items() if candidates}


def unit_in(name: str) -> str | None:
    found = _match("t", name)
    return found[1] if found else None


def read_columns(chunks: Iterable[Columns], unit: str | None, sensor: Sensor | None = None) -> Iterator[Events]:
    """Each chunk has t and x, and may have y and p."""
    assumed = ""
    for chunk in chunks:
        columns = {role: np.asarray(column) for role, column in chunk.items()}
        t = columns["t"]
        if any(column.dtype.kind not in "biuf" or column.shape != (t.size,) for column in columns.values()):
            raise InputError("its t, x, y and p must be columns of numbers, all of one length. Save them so.")
        if unit is None:
            unit = _likely_unit(t)
            assumed = f"Event times were read as {'seconds' if unit == 's' else 'microseconds'} (--time-unit {unit})."
        x, y = (_coordinate(role, columns.get(role, np.zeros(len(t), int))) for role in "xy")
        p = columns.get("p", np.ones(len(t), bool))
        if (wrong := p[(p != 0) & (p != 1) & (p != -1)]).size:
            raise InputError(f"a polarity is {wrong[0]:g}, but must be 1 for ON, and 0 or -1 for OFF.")
        remark = assumed if "p" in columns else f"{assumed} There is no polarity, so every event is ON.".strip()
        yield Events.of(_microseconds(t, unit), x, y, p > 0, sensor, assumed=remark)


def _likely_unit(t: NDArray[Any]) -> str:
    if t.dtype.kind != "f":
        return "us"
    # A camera counts microseconds, so three decimals may be all that milliseconds need.
    with np.errstate(all="ignore"):
        is_coarse = (np.abs(t - t.astype(np.float64).round(3)) <= np.spacing(np.abs(t))).all()
    if is_coarse and t.max(initial=0) > 1:
        raise InputError(
            "its times are whole numbers stored as floats, or have at most three decimals, so they could be in any "
            "unit. Add --time-unit s, ms, us or ns."
        )
    return "s"


def _microseconds(t: NDArray[Any], unit: str) -> Ints:
    scale = MICROSECONDS_PER[unit]
    if not max(-float(t.min(initial=0)), float(t.max(initial=0))) * scale < _LATEST_US:
        raise InputError(f"its times run from {t.min():g} to {t.max():g} {unit}. Check them, or add --time-unit.")
    if t.dtype.kind == "f":
        # Widened first: a narrow float cannot hold the product.
        return np.rint(t.astype(np.float64) * scale).astype(np.int64)
    return t.astype(np.int64) // 1000 if unit == "ns" else t.astype(np.int64, copy=False) * int(scale)


def _coordinate(role: str, values: NDArray[Any]) -> NDArray[Any]:
    is_in_range = max(-float(values.min(initial=0)), float(values.max(initial=0))) < 2**31
    if not is_in_range or (values.dtype.kind == "f" and (values != np.rint(values)).any()):
        raise InputError(f"its {role} column does not hold whole pixel positions. Check the columns, or round them.")
    return values


def read_table(table: Any, unit: str | None, sensor: Sensor | None = None) -> Iterator[Events]:
    """A structured array or a mapping of names to columns, in memory or in an HDF5 file."""
    is_structured = hasattr(table, "dtype")
    names = table.dtype.names if is_structured else list(table)
    if not (found := roles(names or ())):
        raise InputError(f"events need the fields t, x, y and p, but it has: {', '.join(names or ['none'])}.")
    columns = {} if is_structured else {role: table[name] for role, name in found.items()}
    shapes = {table.shape} if is_structured else {np.shape(column) for column in columns.values()}
    if len(shapes) > 1 or len(shape := shapes.pop()) != 1:
        raise InputError("its t, x, y and p must be columns of one length. Save them so.")

    def chunk(rows: slice) -> Columns:
        if is_structured:
            part = table[rows]
            return {role: part[name] for role, name in found.items()}
        return {role: column[rows] for role, column in columns.items()}

    chunks = (chunk(slice(first, first + 4 * CHUNK)) for first in range(0, shape[0], 4 * CHUNK))
    return read_columns(chunks, unit or unit_in(found["t"]), sensor)


def read_numpy(file: IO[bytes], unit: str | None) -> Iterator[Events]:
    check_declared(file)
    return read_table(np.load(file, allow_pickle=False), unit)


def read_hdf5(file: IO[bytes], unit: str | None) -> Iterator[Events]:
    import h5py

    from neurosim.hdf5 import check_stored

    def names(item: Any) -> Iterable[str]:
        if isinstance(item, h5py.Group):
            return [name for name in item if isinstance(name, str)]
        return item.dtype.names or ()

    try:
        with h5py.File(file, "r") as root:
            items = {"/": root}
            root.visititems(items.__setitem__)
            tables = [name for name, item in items.items() if roles(names(item))]
            if len(tables) != 1:
                found = f"several: {', '.join(map(str, tables[:5]))}" if tables else "none"
                raise InputError(f"it needs one group or table with t, x, y and p, but has {found}. Save it so.")
            check_stored(table := items[tables[0]])
            for name in roles(names(table)).values() if isinstance(table, h5py.Group) else ():
                check_stored(table[name])
            yield from read_table(table, unit)
    except (KeyError, TypeError, OverflowError) as error:
        raise ValueError(str(error)) from None
