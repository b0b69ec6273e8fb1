"""Chips and calibrations as rows of text."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from neurosim.hardware.inspection import as_text, unknown_prices
from neurosim.hardware.schema import Figure, Hardware
from neurosim.report.cells import Table

if TYPE_CHECKING:
    from neurosim.calibration.fitting import Calibration

_PROSE = ("description", "caveat")


def presets_table(chips: Sequence[Hardware]) -> Table:
    rows: list[tuple[str, ...]] = [
        (chip.name, f"{chip.system.n_cores:,}", "unknown" if unknown_prices(chip) else "priced", chip.description)
        for chip in chips
    ]
    return Table("Presets", ("name", "cores", "energy", "description"), rows)


def figures_table(title: str, figures: Mapping[str, Figure]) -> tuple[Table, list[str]]:
    """The table, and the lines below it: the chip's prose and the numbered sources."""
    sources = dict.fromkeys(figure.source for figure in figures.values() if figure.source not in (None, "default"))
    marks: dict[str | None, str] = {source: f"[{i}]" for i, source in enumerate(sources, start=1)}
    rows: list[tuple[str, ...]] = [
        (
            key,
            as_text(figure.value),
            " to ".join(map(as_text, figure.range or ())),
            figure.standing or "",
            marks.get(figure.source, figure.source or ""),
        )
        for key, figure in figures.items()
        if key not in ("name", *_PROSE)
    ]
    notes = [str(figures[key].value) for key in _PROSE if key in figures]
    notes += [f"{mark} {source}" for source, mark in marks.items()]
    return Table(title, ("key", "value", "range", "standing", "source"), rows), notes


def calibration_lines(calibration: "Calibration") -> list[str]:
    worst = max(map(abs, calibration.leave_one_out_errors))
    in_sample = sum(map(abs, calibration.errors)) / len(calibration.errors)
    groups = [f"The runs cannot separate {', '.join(group)}." for group in calibration.inseparable]
    return [
        f"Leave-one-out error: {calibration.leave_one_out_error:.2%} on average and {worst:.2%} at worst, over "
        f"{len(calibration.errors):,} runs ({in_sample:.2%} on the runs fitted).",
        *(groups or ["No prices stand in for one another in these runs."]),
    ]
