"""Several results in one report: chips, mappings or networks."""

from collections.abc import Sequence

from neurosim.hardware.inspection import as_text
from neurosim.report.cells import Table
from neurosim.report.document import Article, Chart, Section
from neurosim.report.sections import article, lazily
from neurosim.report.tables import heading, summary_table, trust_table
from neurosim.result import Result

_LABEL_LENGTH = 22
_MOST_DIFFERENCES = 16


def side_by_side(results: Sequence[Result], names: Sequence[str | None], with_data: bool) -> list[Article]:
    """An overview, and then each result's own report. A name is that of a result's folder."""
    settings = [_settings(result) for result in results]
    keys = dict.fromkeys(key for own in settings for key in own)
    differing = [key for key in keys if len({own.get(key) for own in settings}) > 1]
    labelled = {
        f"{i}: {name or _label(own, differing)}": result
        for i, (result, name, own) in enumerate(zip(results, names, settings, strict=True), start=1)
    }
    priced = {label: result for label, result in labelled.items() if result.energy_j.total is not None}
    charts = {"latency": Chart("Latency by cause.", lazily("charts.latency_of", labelled, _LABEL_LENGTH))}
    if priced:
        caption = "Energy by component" + ("." if len(priced) == len(labelled) else ", where it is known.")
        charts = {"energy": Chart(caption, lazily("charts.energy_of", priced, _LABEL_LENGTH))} | charts
    rows = [(key, *(own.get(key, "not set") for own in settings)) for key in differing[:_MOST_DIFFERENCES]]
    title = "What differs" + (f" (the first {len(rows)} of {len(differing)})" if len(rows) < len(differing) else "")
    sections = [
        Section("The answer", tables={"summary": summary_table(labelled), "trust": trust_table(labelled)}),
        Section("Energy and time", charts=charts, tables={"differences": Table(title, ("setting", *labelled), rows)}),
    ]
    own = (article(result, f"{label} ({heading(result)})", with_data) for label, result in labelled.items())
    return [Article(f"{len(results)} results side by side", sections), *own]


def _settings(result: Result) -> dict[str, str]:
    setup = result.setup
    own = {"network": setup.network, "chip": setup.hardware, "input": setup.input, "encoding": setup.encoding}
    own |= {"samples": str(result.samples), "steps": str(result.steps), "seed": str(setup.seed)}
    own |= {"numerics": setup.numerics, "timing": setup.timing, "mapping": setup.mapping}
    own["layers on the host"] = ", ".join(result.host.layers) if result.host else "none"
    own |= {key: str(value or "none") for key, value in (setup.goal or {}).items() if key != "seed"}
    figures = {key: as_text(figure.value) for key, figure in setup.figures.items() if "." in key or key == "clock"}
    return own | figures


def _label(settings: dict[str, str], differing: list[str]) -> str:
    key = next((key for key in differing if key in settings), "chip")
    return settings[key] if key in ("network", "chip", "input", "mapping") else f"{key} {settings[key]}"
