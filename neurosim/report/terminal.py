"""The summary that `neurosim run` prints."""

import io

from rich import box
from rich.console import Console, Group
from rich.table import Table as RichTable
from rich.text import Text

from neurosim.report.cells import Table
from neurosim.report.tables import (
    baseline_table,
    compute_table,
    energy_table,
    fit_table,
    footnotes,
    heading,
    headline,
    memory_table,
)
from neurosim.result import Result
from neurosim.tables import printable


def plain(text: str, style: str = "") -> Text:
    """Users' names are text: neither markup nor the terminal's control codes."""
    return Text(printable(text), style)


def rich_table(table: Table, has_total: bool = True) -> RichTable:
    shown = RichTable(title=plain(table.title, "bold"), title_justify="left", box=box.SIMPLE_HEAD, pad_edge=False)
    shown.show_edge, shown.padding = False, (0, 0, 0, 1)
    for column, name in enumerate(table.header):
        shown.add_column(plain(name), justify="right" if column else "left", overflow="fold")
    for row in table.rows:
        shown.add_row(*map(plain, row), style="bold" if has_total and row is table.rows[-1] else "")
    return shown


def renderable(result: Result) -> Group:
    facts = RichTable.grid(padding=(0, 2))
    facts.add_column(style="bold")
    facts.add_column(overflow="fold")
    for label, text in headline(result):
        facts.add_row(label, plain(text))
    makers = (compute_table, memory_table, *([] if result.energy_j.total is None else [energy_table]), baseline_table)
    limited = [need for need in result.fit.needs if need.limit is not None]
    tables = [rich_table(fit_table(limited), has_total=False), *(rich_table(make(result)) for make in makers)]
    spaced = [part for table in tables for part in (Text(), table)]
    notes = [plain(note, "dim") for note in footnotes(result)]
    return Group(plain(heading(result), "bold"), Text(), facts, *spaced, Text(), *notes)


def summary(result: Result, width: int = 100) -> str:
    """The terminal summary and the result's notes, as plain text."""
    text = io.StringIO()
    Console(file=text, width=width).print(Group(renderable(result), *map(plain, result.notes)))
    return text.getvalue()
