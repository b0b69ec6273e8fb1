"""Numbers as people read them, which keep their exact value for a CSV file or a data frame."""

from typing import NamedTuple, Self

from neurosim.hardware.units import render


class Cell(str):
    value: float | None
    unit: str

    def __new__(cls, text: str, value: float | None = None, unit: str = "") -> Self:
        cell = super().__new__(cls, text)
        cell.value, cell.unit = value, unit
        return cell


class Table(NamedTuple):
    title: str
    header: tuple[str, ...]
    rows: list[tuple[str, ...]]

    def unit(self, column: int) -> str | None:
        """None unless the column holds only numbers, all in one unit."""
        units = {row[column].unit if isinstance(row[column], Cell) else None for row in self.rows if row[column]}  # type: ignore[attr-defined]
        return units.pop() if len(units) == 1 else None

    def values(self) -> tuple[list[str], list[list[object]]]:
        """The header with the units, and the rows with the exact numbers."""
        units = [self.unit(column) for column in range(len(self.header))]
        header = [f"{name} ({unit})" if unit else name for name, unit in zip(self.header, units, strict=True)]
        return header, [
            [str(cell) if unit is None else getattr(cell, "value", None) for cell, unit in zip(row, units, strict=True)]
            for row in self.rows
        ]


def number(value: float) -> Cell:
    if value >= 1e5:
        return Cell(render(value, ""), value)
    return Cell(f"{value:,.0f}" if value >= 100 or value == int(value) else f"{value:.3g}", value)


def whole(value: int) -> Cell:
    return Cell(f"{value:,}", value)


def size(bits: int) -> Cell:
    for unit, scale in (("GiB", 2**33), ("MiB", 2**23), ("KiB", 2**13)):
        if bits >= scale:
            return Cell(f"{number(bits / scale)} {unit}", bits, "bit")
    return Cell(f"{number(bits / 8)} B", bits, "bit")


def quantity(value: float | None, unit: str) -> Cell:
    return Cell(render(value, unit), value, unit)


def share(value: float | None, digits: int = 1) -> Cell:
    """Its value is a fraction."""
    return Cell("" if value is None else f"{value:.{digits}%}", value)


def change(ratio: float | None) -> Cell:
    return (
        Cell("unknown")
        if ratio is None
        else Cell(f"{ratio - 1:+z.1%}".replace("-", "−").replace("+0.0", "0.0"), ratio - 1)
    )
