"""What a report holds, in whichever format it is written. Its numbers keep their exact value beside their text."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple, Self

from neurosim.hardware.quantities import render

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class TableCell(str):
    value: float | None
    unit: str

    def __new__(cls, text: str, value: float | None = None, unit: str = "") -> Self:
        cell = super().__new__(cls, text)
        cell.value, cell.unit = value, unit
        return cell


class ReportTable(NamedTuple):
    title: str
    header: tuple[str, ...]
    rows: list[tuple[str, ...]]

    def unit(self, column: int) -> str | None:
        """None unless the column holds only numbers, all in one unit."""
        units = {row[column].unit if isinstance(row[column], TableCell) else None for row in self.rows if row[column]}  # type: ignore[attr-defined]
        return units.pop() if len(units) == 1 else None

    def values(self) -> tuple[list[str], list[list[object]]]:
        """The header with the units, and the rows with the exact numbers."""
        units = [self.unit(column) for column in range(len(self.header))]
        header = [f"{name} ({unit})" if unit else name for name, unit in zip(self.header, units, strict=True)]
        return header, [
            [str(cell) if unit is None else getattr(cell, "value", None) for cell, unit in zip(row, units, strict=True)]
            for row in self.rows
        ]


def number(value: float) -> TableCell:
    if value >= 1e5:
        return TableCell(render(value, ""), value)
    return TableCell(f"{value:,.0f}" if value >= 100 or value == int(value) else f"{value:.3g}", value)


def whole(value: int) -> TableCell:
    return TableCell(f"{value:,}", value)


def size(bits: int) -> TableCell:
    for unit, scale in (("GiB", 2**33), ("MiB", 2**23), ("KiB", 2**13)):
        if bits >= scale:
            return TableCell(f"{number(bits / scale)} {unit}", bits, "bit")
    return TableCell(f"{number(bits / 8)} B", bits, "bit")


def quantity(value: float | None, unit: str) -> TableCell:
    return TableCell(render(value, unit), value, unit)


def share(value: float | None, digits: int = 1) -> TableCell:
    """Its value is a fraction."""
    return TableCell("" if value is None else f"{value:.{digits}%}", value)


def change(ratio: float | None) -> TableCell:
    return (
        TableCell("unknown")
        if ratio is None
        else TableCell(f"{ratio - 1:+z.1%}".replace("-", "−").replace("+0.0", "0.0"), ratio - 1)
    )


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
class ReportSection:
    """The keys of `charts` and `tables` name their files."""

    title: str
    lines: Sequence[str] = ()
    facts: Sequence[tuple[str, str]] = ()
    charts: dict[str, Chart] = field(default_factory=dict)
    tables: dict[str, ReportTable] = field(default_factory=dict)
    notes: Sequence[str] = ()
    command: str | None = None


@dataclass(frozen=True)
class Article:
    title: str
    sections: Sequence[ReportSection]
    tiles: Sequence[Tile] = ()
    data: dict[str, ReportTable] = field(default_factory=dict)
    """Tables that only a CSV file or a data frame holds: long ones, and those behind the charts."""

    def tables(self) -> dict[str, ReportTable]:
        return {name: table for section in self.sections for name, table in section.tables.items()} | self.data

    def charts(self) -> dict[str, Chart]:
        return {name: chart for section in self.sections for name, chart in section.charts.items()}


def prefixed(articles: Sequence[Article]) -> Iterator[tuple[str, Article]]:
    """With what starts the names of its files. The first article is the overview, and the others count from 1."""
    return ((f"{i}-" if i else "", article) for i, article in enumerate(articles))
