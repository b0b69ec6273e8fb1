"""The summary that `neurosim sweep` prints."""

import math
from itertools import islice

from rich.console import Group, RenderableType
from rich.text import Text

from neurosim.hardware.units import render
from neurosim.report.tables import Table
from neurosim.report.terminal import plain, rich_table
from neurosim.sweep.criteria import METRICS
from neurosim.sweep.outcome import Sweep
from neurosim.sweep.table import Row

_MOST_ROWS = 20


def _figure(row: Row, name: str) -> str:
    factors = [row[key] for key in METRICS[name].keys]
    if None in factors:
        return "unknown"
    formats = {"accuracy": "{:.1%}", "area": "{:.3g} mm²", "cores": "{:,}"}
    value = math.prod(factors)
    return formats[name].format(value) if name in formats else render(value, METRICS[name].unit)


def _designs(title: str, sweep: Sweep, rows: list[Row]) -> Table:
    names = list(dict.fromkeys((*sweep.metrics, "cores")))

    def figures(row: Row) -> list[str]:
        if row["status"] != "ok":
            return [row["status"], *[""] * len(names)]
        remarks = {
            "front": row["on_front"],
            "fails": not row["meets_constraints"],
            "analytic": row["timing"] == "analytic",
        }
        return [
            *(_figure(row, name) for name in names),
            ", ".join(word for word, applies in remarks.items() if applies),
        ]

    return Table(
        title, (*sweep.keys, *names, ""), [(*(str(row[key]) for key in sweep.keys), *figures(row)) for row in rows]
    )


def sweep_summary(sweep: Sweep) -> Group:
    counts, is_small = sweep.counts, len(sweep) <= _MOST_ROWS
    parts: list[RenderableType] = [
        plain(
            f"{counts['points']:,} point(s): {counts['ok']:,} fit, {counts['meets_constraints']:,} meet the "
            f"constraints, {counts['on_front']:,} on the front of {', '.join(sweep.metrics)}."
        )
    ]
    if rows := list(sweep if is_small else islice(sweep.front(), _MOST_ROWS)):
        cut = f" (the first {_MOST_ROWS})" if counts["on_front"] > _MOST_ROWS else ""
        parts.append(rich_table(_designs("Per sample" if is_small else f"The front{cut}", sweep, rows), False))
    if counts["ok"] > 1 and len(sweep.keys) > 1:
        shares = [(key, *(f"{share:.0%}" for share in own.values())) for key, own in sweep.importance.items()]
        parts.append(rich_table(Table("Variance that each key explains", ("key", *sweep.metrics), shares), False))
    parts.append(plain(_conclusion(sweep)))
    return Group(*[spaced for part in parts for spaced in (Text(), part)][1:])


def _conclusion(sweep: Sweep) -> str:
    if sweep.best:
        design = ", ".join(f"{key}={sweep.best[key]}" for key in sweep.keys)
        return f"Best {sweep.best_metric} ({_figure(sweep.best, sweep.best_metric)}): {design}"
    return (
        "No design meets the constraints." if sweep.counts["ok"] else f"No design fits. {next(iter(sweep))['reason']}"
    )
