"""A sweep, for the terminal and for a report."""

import math
from pathlib import Path

from rich.console import Group, RenderableType
from rich.text import Text

from neurosim.report.document import Article, Chart, ReportSection, ReportTable, TableCell, quantity, share, whole
from neurosim.report.findings import verdict_note
from neurosim.report.tables import certainty_line
from neurosim.report.terminal import plain, rich_table
from neurosim.results.schema import AnnBaseline, Certainty, OpenQuestion, Span, load_saved
from neurosim.sweep import store
from neurosim.sweep.criteria import FLAWS, METRICS
from neurosim.sweep.outcome import FORMAT_VERSION, MOST_ROWS, Summary, Sweep, SweepRow

_MOST_TERMINAL_ROWS = 20
_FRONT, _LINES, _HEAT_MAP = store.PLOTS
_CAPTIONS = {
    _FRONT: "The designs, and their front.",
    _LINES: "The best design for each value of a key.",
    _HEAT_MAP: "The best design for each pair of values. A blank has none that fits.",
}


def _figure(row: SweepRow, name: str) -> TableCell:
    factors, unit = [row[key] for key in METRICS[name].keys], METRICS[name].unit
    if None in factors:
        return TableCell("unknown", None, unit)
    value = math.prod(factors)
    if name == "area":
        return TableCell(f"{value:.3g} {unit}", value, unit)
    return share(value) if name == "accuracy" else whole(value) if name == "cores" else quantity(value, unit)


def _is_estimated(row: SweepRow) -> bool:
    return row.get("timed.samples") != row.get("samples")


def _designs(title: str, sweep: Summary, rows: list[SweepRow]) -> ReportTable:
    names = list(dict.fromkeys((*sweep.metrics, "cores")))

    def figures(row: SweepRow) -> list[str]:
        if row["status"] != "ok":
            return [*[""] * len(names), row["status"]]
        flaws = {name: FLAWS[name].applies(row) for name in sweep.flawed}
        remarks = {
            "front": row["on_front"],
            **flaws,
            "fails": not row["meets_constraints"] and not any(flaws.values()),
            "analytic": row["timing"] == "analytic",
            "estimated": _is_estimated(row),
        }
        return [
            *(_figure(row, name) for name in names),
            ", ".join(word for word, applies in remarks.items() if applies),
        ]

    shown: list[tuple[str, ...]] = [(*(str(row[key]) for key in sweep.keys), *figures(row)) for row in rows]
    return ReportTable(title, (*sweep.keys, *names, "remarks"), shown)


def _tables(sweep: Summary, most: int) -> dict[str, ReportTable]:
    counts, is_small, tables = sweep.counts, sweep.counts["points"] <= most, {}
    if rows := sweep.rows if is_small else sweep.front[:most]:
        cut = f" (the first {most})" if counts["on_front"] > most else ""
        tables["designs"] = _designs("Per sample" if is_small else f"The front{cut}", sweep, rows)
    if counts["ok"] > 1 and len(sweep.keys) > 1:
        shares = [(key, *(share(part, 0) for part in own.values())) for key, own in sweep.importance.items()]
        tables["importance"] = ReportTable("Variance that each key explains", ("key", *sweep.metrics), list(shares))
    return tables


def _counts(sweep: Summary) -> str:
    counts = sweep.counts
    return (
        f"{counts['points']:,} point(s): {counts['ok']:,} fit, {counts['meets_constraints']:,} meet the "
        f"constraints, {counts['on_front']:,} on the front of {', '.join(sweep.metrics)}."
    )


def _design(sweep: Summary, row: SweepRow) -> str:
    return ", ".join(f"{key}={row[key]}" for key in sweep.keys)


def _conclusion(sweep: Summary) -> str:
    if sweep.best:
        design = _design(sweep, sweep.best)
        timed = (
            f". Times are estimates from {sweep.best['timed.samples']:,} samples." if _is_estimated(sweep.best) else ""
        )
        return f"Best {sweep.best_metric} ({_figure(sweep.best, sweep.best_metric)}): {design}{timed}"
    if not sweep.counts["ok"]:
        return f"No design fits. {sweep.rows[0]['reason']}"
    return "No design is best." if sweep.counts["ok"] in sweep.flawed.values() else "No design meets the constraints."


def _cautions(sweep: Summary) -> list[str]:
    """How far to trust the best design, and why a design has no figures."""
    lines, best = [], sweep.best or {}
    for name in ("energy", "latency"):
        (key,), unit, _ = METRICS[name]
        known = {part: best.get(f"trust.{key.removesuffix('.total')}.{part}") for part in Certainty.model_fields}
        if None not in known.values():
            lines.append(
                f"Its {name} is {_figure(best, name)}; {certainty_line(Certainty.model_validate(known), unit)}."
            )
    if best.get("ann.snn_lead") is not None:
        lines.append(f"Against an ANN: {verdict_note(_standing(best))}")
    for name, count in sweep.flawed.items():
        lines.append(f"{count:,} point(s) are ruled out, as {FLAWS[name].meaning}.")
    if sweep.counts["ok"] and (failed := next((row for row in sweep.rows if row["status"] != "ok"), None)):
        lines.append(f"The first design without figures, {_design(sweep, failed)}: {failed['reason']}")
    return lines


def _standing(row: SweepRow) -> AnnBaseline:
    """Return those fields of a design's comparison with the ANN that its verdict needs."""
    question = OpenQuestion(topic="all", reason=row["ann.reasons"], remedy=row["ann.remedies"])
    return AnnBaseline.model_construct(
        snn_lead=row["ann.snn_lead"],
        energy_ratio=Span(**{end: row[f"ann.energy_ratio.{end}"] for end in Span.model_fields}),
        open_questions=[question] if question.reason else [],
    )


def sweep_summary(sweep: Sweep) -> Group:
    summary = sweep.summary
    tables = (rich_table(table, False) for table in _tables(summary, _MOST_TERMINAL_ROWS).values())
    answer = Group(*map(plain, (_conclusion(summary), *_cautions(summary))))
    parts: list[RenderableType] = [plain(_counts(summary)), *tables, answer]
    return Group(*[spaced for part in parts for spaced in (Text(), part)][1:])


def sweep_article(sweep: Sweep, command: str | None) -> Article:
    charts = {
        f"{Path(file).stem}-{i}" if panels[1:] else Path(file).stem: Chart(caption, draw)
        for (file, caption), panels in zip(_CAPTIONS.items(), sweep.plots, strict=False)
        for i, draw in enumerate(panels, start=1)
    }
    return _article(sweep.summary, charts, command)


def saved_sweep_article(folder: Path) -> Article:
    remedy = "Run the sweep again, which reuses its saved rows."
    summary = load_saved(Summary, folder / store.SUMMARY, FORMAT_VERSION, remedy)
    saved = {folder / file: caption for file, caption in _CAPTIONS.items() if (folder / file).is_file()}
    charts = {file.stem: Chart(caption, None, file.read_bytes()) for file, caption in saved.items()}
    return _article(summary, charts, None)


def _article(sweep: Summary, charts: dict[str, Chart], command: str | None) -> Article:
    basis = f"neurosim {sweep.neurosim_version}. The sweep's folder has every row, and the best chip with its sources."
    sections = [
        ReportSection("The answer", [_conclusion(sweep), *_cautions(sweep), _counts(sweep)], notes=sweep.notes),
        ReportSection("The designs", charts=charts, tables=_tables(sweep, MOST_ROWS)),
        ReportSection("What this rests on", [basis], command=command),
    ]
    return Article(f"A sweep of {', '.join(sweep.keys)}", sections)
