"""CSV files as people save them: any usual separator, a title above the header, and empty rows. And writing them."""

import csv
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from neurosim.errors import InputError
from neurosim.files import PathLike, read_text

MAX_TITLE_LINES = 100


class Table(NamedTuple):
    header: list[str]
    """In lower case."""
    rows: Iterator[tuple[int, list[str]]]
    """Each with its line number, and at least as long as the header."""


def printable(text: str) -> str:
    """A user's name, without control codes."""
    return "".join(character if character.isprintable() else "?" for character in text)


def cell(value: object) -> str:
    """Text is quoted where it must be, and never reads as a formula in a spreadsheet."""
    if not isinstance(value, str):
        return "" if value is None else str(value)
    text = f"'{value}" if value.lstrip().startswith(("=", "+", "-", "@")) else value
    return '"{}"'.format(text.replace('"', '""')) if any(mark in text for mark in ',;"\t\r\n') else text


def line(values: Iterable[object]) -> str:
    return ",".join(map(cell, values)) + "\n"


def read_table(path: PathLike, is_header: Callable[[list[str]], bool], remedy: str) -> Table:
    """The rows below the first that `is_header` accepts. `remedy` says what a header looks like."""
    lines = read_text(path).splitlines(keepends=True)
    for start, title in enumerate(lines[:MAX_TITLE_LINES], start=1):
        for separator in ",;\t|":
            for _, cells in _rows(path, [title], separator, 0, 0):
                if is_header(header := [cell.lower() for cell in cells]):
                    return Table(header, _rows(path, lines[start:], separator, start, len(header)))
    raise InputError(f"{path}: no header row was found. {remedy}")


def _rows(path: PathLike, lines: list[str], separator: str, start: int, width: int) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    try:
        for row in reader:
            if any(cells := list(map(str.strip, row))):
                yield start + reader.line_num, cells + [""] * (width - len(cells))
    except csv.Error as error:
        raise InputError(f"{path}: this is not a CSV file ({error}).") from None
