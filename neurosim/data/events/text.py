"""Events as text or CSV, one to a row."""

import io
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain
from typing import IO

import numpy as np

from neurosim.arrays import Doubles
from neurosim.data.events.columns import Columns, read_columns, roles, unit_in
from neurosim.data.events.records import CHUNK, Events
from neurosim.errors import InputError

MAX_LINE = 2**16
_ORDERS = ("txyp", "xypt", "xytp")
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
_SPREADSHEET_ERROR = re.compile(r"#N/A|#[A-Z/0]+[!?]")
_SEPARATORS = ";|\t,"
_MAX_TITLE_LINES = 1000
_FILLER = " \t\r\n,;|\"'"
_ADD_HEADER = "Put a line above the events that names the columns, such as 't x y p'."


@dataclass(frozen=True)
class _Layout:
    separator: str | None
    columns: dict[str, int]

    def parse(self, lines: list[str]) -> Doubles:
        text = "".join(lines).lower().replace("true", "1").replace("false", "0")
        if self.separator != ",":
            text = text.replace(",", ".")
        if self.separator is None:
            text = text.replace('"', "")
        used = list(self.columns.values())
        return np.loadtxt(
            text.splitlines(), delimiter=self.separator, usecols=used, quotechar='"', comments=None, ndmin=2
        )

    def rows(self, lines: list[str], first_line: int, n_fields: int) -> Columns:
        if _is_row(lines[0]):
            # Plain numbers, the usual case, need no look at each line.
            with suppress(ValueError):
                if (table := np.loadtxt(lines, delimiter=self.separator, comments=None, ndmin=2)).shape[1] == n_fields:
                    return {role: table[:, column] for role, column in self.columns.items()}
        try:
            content = [self._checked(line, n_fields) for line in lines if _is_content(line)]
            values = self.parse(content) if content else np.zeros((0, len(self.columns)))
        except ValueError:
            raise self._first_fault(lines, first_line, n_fields) from None
        return dict(zip(self.columns, values.T, strict=True))

    def _checked(self, line: str, n_fields: int) -> str:
        """Surplus fields would shift the columns, as a decimal comma between commas does."""
        if (surplus := line.split(self.separator)[n_fields:]) and _is_content("".join(surplus)):
            raise ValueError
        return line

    def _first_fault(self, lines: list[str], first_line: int, n_fields: int) -> InputError:
        for number, line in enumerate(lines, first_line):
            try:
                if _is_content(line):
                    self.parse([self._checked(line, n_fields)])
            except ValueError:
                wanted = ", ".join(self.columns)
                return InputError(
                    f"line {number} is {line.strip()[:60]!r}, not an event's {wanted}. Mend or remove it."
                )
        return InputError(f"a quote is left open after line {first_line}. Close or remove it.")


def _is_content(line: str) -> bool:
    text = line.lstrip(_FILLER)
    return text[:1] not in ("", "#") or bool(_SPREADSHEET_ERROR.match(text))


def read_text(file: IO[bytes], unit: str | None) -> Iterator[Events]:
    with io.TextIOWrapper(file, "utf-8-sig") as text:
        try:
            yield from _read_lines(text, unit)
        except UnicodeDecodeError:
            raise InputError("it is not UTF-8 text. Check the path, or save it as UTF-8.") from None


def _next_lines(text: IO[str]) -> list[str]:
    block, rest = text.read(16 * CHUNK), text.readline(MAX_LINE)
    if len(rest) == MAX_LINE:
        raise InputError(
            f"a line is past the limit of {MAX_LINE:,} characters. Check the path; each event needs a line."
        )
    return io.StringIO(block + rest).readlines()


def _read_lines(text: IO[str], unit: str | None) -> Iterator[Events]:
    lines = _next_lines(text)
    names, start = _first_row(lines)
    row = lines[start].strip("\r\n")
    separator = next((mark for mark in _SEPARATORS if mark in row.strip()), None)
    if separator == "," and len(row.split()) > 2 and ", " not in row:
        separator = None
    n_fields = len(names) or len(row.rstrip(_FILLER).split(separator))
    if names:
        layout, assumed = _Layout(separator, {role: names.index(name) for role, name in roles(names).items()}), ""
        unit = unit or unit_in(names[layout.columns["t"]])
    else:
        layout = _unnamed(separator, lines[start:], start + 1, n_fields)
        assumed = f"The columns were read as {' '.join(layout.columns)}. "

    _check_points(lines[start : start + _MAX_TITLE_LINES], layout, unit)

    def chunks(block: list[str], number: int) -> Iterator[Columns]:
        while block:
            yield layout.rows(block, number, n_fields)
            block, number = _next_lines(text), number + len(block)

    rest = chunks(lines[start:], start + 1)
    first = dict(next(rest))
    if unit is None and np.array_equal(first["t"], np.rint(first["t"])):
        unit, assumed = "us", f"{assumed}Event times were read as microseconds (--time-unit us)."
    for events in read_columns(chain([first], rest), unit):
        yield replace(events, assumed=(assumed + events.assumed).strip())


def _check_points(rows: list[str], layout: _Layout, unit: str | None) -> None:
    """Where semicolons part the columns, a spreadsheet may write a thousand as 1.000."""
    if layout.separator != ";" or unit in ("s", "ms"):
        return
    times = [cell.strip(_FILLER) for row in rows for cell in row.split(";")[layout.columns["t"] :][:1] if "." in cell]
    if times and all(re.fullmatch(r"[1-9]\d{0,2}(\.\d{3})+", time) for time in times):
        raise InputError(
            f"the point in its time {times[0]} could mark decimals or thousands. Write times without marks for "
            "thousands, or add --time-unit s or ms."
        )


def _first_row(lines: list[str]) -> tuple[list[str], int]:
    """The columns' names, if there is a header, and where the events begin. Only titles come before."""
    top = lines[: next((i for i, line in enumerate(lines) if _is_row(line)), _MAX_TITLE_LINES)]
    headers = ((names, i + 1) for i in reversed(range(len(top))) if (names := _column_names(top[i])))
    names, after = next(headers, ([], len(top)))
    start = next((i for i in range(after, len(lines)) if _is_content(lines[i])), None)
    if start is None or not (names or _is_row(lines[start])):
        raise InputError("it holds no rows of events. Each needs a time, an x, a y and a polarity.")
    return names, start


def _is_row(line: str) -> bool:
    """Mostly numbers, so that a first row with a bad cell is not mistaken for a title."""
    cells = re.findall(f"[^{_FILLER}]+", line[:200])
    numbers = sum(bool(_NUMBER.fullmatch(cell)) for cell in cells)
    return _is_content(line) and numbers >= 3 and numbers > len(cells) / 2


def _column_names(line: str) -> list[str]:
    joined = re.sub(r" +([(\[])", r"\1", line[:1000].lstrip("#% "))
    for separator in (*_SEPARATORS, None):
        if found := roles(names := [name.strip() for name in joined.split(separator)]):
            if len(found) < 4 and len(list(filter(None, names))) > len(found):
                raise InputError(f"its header is {line.strip()[:60]!r}. Name the columns t, x, y and p.")
            return names
    return []


def _unnamed(separator: str | None, lines: list[str], first_line: int, n_fields: int) -> _Layout:
    """The first of the usual orders in which time runs forwards and the rest are pixels and polarities."""
    if n_fields != 4:
        raise InputError(f"line {first_line} has {n_fields} columns, and no header says which is which. {_ADD_HEADER}")
    layouts = [_Layout(separator, {role: i for i, role in enumerate(order)}) for order in _ORDERS]
    values = list(layouts[0].rows(lines, first_line, n_fields).values())
    for layout in layouts:
        t, x, y, p = (values[layout.columns[role]] for role in "txyp")
        if (t[1:] >= t[:-1]).all() and np.isin(p, (-1, 0, 1)).all() and (np.rint([x, y]) == [x, y]).all():
            return layout
    raise InputError(f"its columns are not t x y p, x y p t or x y t p, in order of time. {_ADD_HEADER}")
