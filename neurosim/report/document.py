"""What a report holds, in whichever format it is written."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

from neurosim.report.cells import Table

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Chart(NamedTuple):
    caption: str
    draw: "Callable[[], Figure] | None"
    saved_svg: bytes | None = None
    """Stands in where the figure's data is not at hand."""


class Tile(NamedTuple):
    label: str
    value: str
    remark: str


@dataclass(frozen=True)
class Section:
    """The keys of `charts` and `tables` name their files."""

    title: str
    lines: Sequence[str] = ()
    facts: Sequence[tuple[str, str]] = ()
    charts: dict[str, Chart] = field(default_factory=dict)
    tables: dict[str, Table] = field(default_factory=dict)
    notes: Sequence[str] = ()
    command: str | None = None


@dataclass(frozen=True)
class Article:
    title: str
    sections: Sequence[Section]
    tiles: Sequence[Tile] = ()
    data: dict[str, Table] = field(default_factory=dict)
    """Tables that only a CSV file or a data frame holds: long ones, and those behind the charts."""

    def tables(self) -> dict[str, Table]:
        return {name: table for section in self.sections for name, table in section.tables.items()} | self.data

    def charts(self) -> dict[str, Chart]:
        return {name: chart for section in self.sections for name, chart in section.charts.items()}


def prefixed(articles: Sequence[Article]) -> Iterator[tuple[str, Article]]:
    """With what starts the names of its files. The first article is the overview, and the others count from 1."""
    return ((f"{i}-" if i else "", article) for i, article in enumerate(articles))
