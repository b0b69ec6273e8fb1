"""A report's sections, for one result or for several: the answer first, then why, and last what it rests on."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from importlib import import_module
from typing import Any

from neurosim.errors import DoesNotFitError
from neurosim.hardware.description import as_text
from neurosim.report import findings, tables
from neurosim.report.document import Article, Chart, ReportSection, ReportTable, Tile, quantity, share, whole
from neurosim.report.findings import added_table, ann_tile, has_added_layers, host_table
from neurosim.report.tables import figures_table, heading, summary_table, trust_table
from neurosim.results.details import Details
from neurosim.results.schema import Certainty, Result

_MOST_CORES = 8


def lazily(path: str, *arguments: Any) -> Callable[[], Any]:
    """A chart by its module and name, so that a report of tables need not import matplotlib."""
    module, name = path.split(".")
    return lambda: getattr(import_module(f"neurosim.report.{module}"), name)(*arguments)


def answer(result: Result) -> Article:
    shown = {"energy": tables.energy_table(result), "latency": findings.time_table(result)}
    notes = [*result.notes, f"* {result.setup.ann_basis}"]
    return Article(tables.heading(result), [replace(_answer(result), tables=shown, notes=notes)], _tiles(result))


def refusal(error: DoesNotFitError) -> Article:
    fit = {"fit": tables.fit_table(error.needs)} if error.needs else {}
    return Article("The network does not fit", [ReportSection("The answer", [str(error)], tables=fit)])


def article(result: Result, title: str | None = None, with_data: bool = False) -> Article:
    details, sections = result.details, [_answer(result), _energy(result), _time(result), _memory_and_compute(result)]
    data = {"summary": tables.summary_table({tables.heading(result): result})}
    if details:
        sections += [_chip(result, details), _activity(result, details), _samples(result, details)]
    if details and with_data:
        data |= {"cores": findings.cores_table(result, details), "links": findings.links_table(result, details)}
        data |= {"time-per-step": findings.steps_table(details)}
    return Article(title or tables.heading(result), [*sections, _basis(result)], _tiles(result), data)


def _tiles(result: Result) -> list[Tile]:
    def span(certainty: Certainty | None, unit: str) -> str:
        return tables.span(certainty.low, certainty.high, unit) if certainty else "no prices"

    trained, power = result.trained.accuracy, tables.power_range(result)
    accuracy = Tile("Accuracy deployed", share(result.accuracy), f"{share(trained) or 'diverges'} as trained")
    agreement = Tile("Agrees with trained", share(result.agreement), "the data has no labels")
    hosted = f", and {len(result.host.layers)} layer(s) on the host" if result.host else ""
    return [
        Tile("Fits", "yes", f"{result.cores_used:,} of {result.cores_available:,} cores{hosted}"),
        agreement if result.accuracy is None else accuracy,
        Tile("Energy per sample", quantity(result.energy_j.total, "J"), span(result.trust.energy_j, "J")),
        Tile(
            "Latency, estimated" if result.estimate else "Latency per sample",
            quantity(result.latency_s, "s"),
            span(result.trust.latency_s, "s"),
        ),
        Tile("Power", quantity(result.power_w.total, "W"), tables.span(*power, "W") if power else ""),
        Tile(*ann_tile(result)),
    ]


def _timed(result: Result) -> str:
    return f"the {result.estimate.samples:,} timed samples" if result.estimate else "the samples"


def _answer(result: Result) -> ReportSection:
    return ReportSection("The answer", facts=tables.headline(result), notes=result.notes)


def _energy(result: Result) -> ReportSection:
    versus, notes = {"snn-against-ann": tables.baseline_table(result)}, [f"* {result.setup.ann_basis}"]
    if result.energy_j.total is None:
        return ReportSection(
            "Where the energy goes", ["The chip lacks prices, so it is unknown."], tables=versus, notes=notes
        )
    charts = {
        "energy-by-component": Chart("By component, beside the ANN's.", lazily("charts.energy_by_component", result)),
        "energy-by-layer": Chart(
            "By layer. A layer pays for its synapses and for the packets that it sends.",
            lazily("charts.energy_by_layer", result),
        ),
    }
    shown = {"energy": tables.energy_table(result)} | versus
    return ReportSection("Where the energy goes", charts=charts, tables=shown, notes=notes)


def _time(result: Result) -> ReportSection:
    details, lines = result.details, [f"Bottleneck: {findings.bottleneck(result)}."]
    lines.append(
        "Each step counts for its busiest unit on the whole chip. What it takes beyond that unit's work, the barrier "
        "and any tick is put down to the links: packets on their way, and units that wait for them."
    )
    shown = {"latency": findings.time_table(result)}
    if details is None:
        return ReportSection("Where the time goes", lines, tables=shown)
    charts = {
        "time-per-step": Chart(f"Time per step, over {_timed(result)}.", lazily("charts.time_per_step", details)),
        "time-by-layer": Chart(
            "By layer. Layers on one core share its time by their work.", lazily("charts.time_by_layer", result)
        ),
    }
    shown |= {"latency-by-layer": findings.layer_time_table(result, details)}
    shown |= {"busiest-cores": findings.cores_table(result, details, _MOST_CORES)}
    if details.advice and details.advice.changes:
        shown |= {"changes": findings.advice_table(details.advice)}
    notes = findings.advice_notes(result, details.advice)
    return ReportSection("Where the time goes", lines, charts=charts, tables=shown, notes=notes)


def _memory_and_compute(result: Result) -> ReportSection:
    charts = {
        "memory": Chart("Memory by layer. What is zero has no mark.", lazily("charts.memory", result)),
        "operations": Chart("Accumulates (ACs) against multiply-accumulates.", lazily("charts.operations", result)),
    }
    shown = {"memory": tables.memory_table(result), "operations": tables.compute_table(result)}
    if has_added_layers(result):
        shown["added_layers"] = added_table(result)
    if result.host:
        shown["host"] = host_table(result.host)
    return ReportSection("Memory and compute", charts=charts, tables=shown)


def _chip(result: Result, details: Details) -> ReportSection:
    floor = details.floor
    plan = lazily("floor_plan.FloorPlan", result.cores, list(result.layers), details, result.samples)
    charts = {
        "floor-plan": Chart("Layers on cores. A shared core is striped.", lambda: plan().layers_on_cores()),
        "core-load": Chart("Core load.", lambda: plan().core_load()),
    }
    lines = [
        f"The part in use, of {floor.width:,} × {floor.height:,} tiles with {floor.cores_per_tile} core(s) each. "
        "Unused cores are grey."
    ]
    if (floor.width, floor.height) != (floor.chip_width, floor.chip_height):
        lines.append("Dashed lines part the chips.")
    if details.links.packets:
        caption = "Link traffic. Where single links show, each direction keeps to its right-hand side."
        charts["link-traffic"] = Chart(caption, lambda: plan().link_traffic())
    else:
        lines.append("No packet crosses a link.")
    limited = [need for need in result.fit.needs if need.limit is not None]
    return ReportSection("On the chip", lines, charts=charts, tables={"fit": tables.fit_table(limited)})


def _activity(result: Result, details: Details) -> ReportSection:
    raster, lines = details.raster, [] if result.counts["spikes"] else ["No neuron spikes."]
    if not raster.layers:
        return ReportSection("Spikes", lines)
    rows = max(len(trains.neurons) for trains in raster.layers.values())
    bins = f" A mark is any spike within {raster.steps_per_column} steps." if raster.steps_per_column > 1 else ""
    charts = {
        "raster": Chart(
            f"The first of {_timed(result)}, for up to {rows} neurons of each layer, drawn at random.{bins}",
            lazily("charts.raster", raster, result.chip_steps),
        ),
        "firing-rates": Chart("Firing rates over all samples.", lazily("charts.firing_rates", details.rates)),
    }
    return ReportSection("Spikes", lines, charts=charts)


def _samples(result: Result, details: Details) -> ReportSection:
    spreads = {"energy": (details.energy_j, result.energy_j.total, "J")}
    spreads |= {"latency": (details.latency_s, result.latency_s, "s")}
    charts, rows = {}, []
    for what, (spread, mean, unit) in spreads.items():
        if spread and result.samples > 1:
            points = (spread.least, spread.p5, spread.median, mean, spread.p95, spread.most)
            rows.append((what, *map(partial(quantity, unit=unit), points)))
        if spread and spread.most > spread.least:
            draw = lazily("charts.histogram", spread, mean, what, unit)
            charts[f"{what}-spread"] = Chart(f"The spread of {what} over {_timed(result)}.", draw)
    charts["accuracy-by-steps"] = Chart(
        "Every sample stopped early, once the answer of so many steps is out. Agreement is with the last answer.",
        lazily("charts.accuracy_by_steps", details.early_stops),
    )
    header = ("per sample", "least", "5 %", "median", "mean", "95 %", "most")
    shown = {"spread": ReportTable(f"Spread over {_timed(result)}", header, list(rows))} if rows else {}
    return ReportSection("Over samples and steps", charts=charts, tables=shown | {"early-stops": _stops_table(details)})


def _stops_table(details: Details) -> ReportTable:
    rows: list[tuple[str, ...]] = [
        (whole(s.steps), share(s.accuracy), share(s.agreement), quantity(s.energy_j, "J"), quantity(s.latency_s, "s"))
        for s in details.early_stops
    ]
    return ReportTable("Stopping early, per sample", ("steps", "accuracy", "agreement", "energy", "latency"), rows)


def _basis(result: Result) -> ReportSection:
    setup = result.setup
    figures, sources = figures_table(f"The figures of {setup.hardware}", setup.figures)
    versions = ", ".join(f"{name} {n}" for name, n in ({"neurosim": setup.neurosim_version} | setup.versions).items())
    hashes = ReportTable("SHA-256", ("of", "digest"), list(setup.hashes.items()))
    goal = ", ".join(f"{key} {value}" for key, value in (setup.goal or {}).items() if value)
    lines = [*tables.footnotes(result)[1:], *([f"Mapper: {goal}."] if goal else [])]
    lines += [
        "A range puts every cost at the low, or at the high end of its own. Power's runs from the least energy over "
        "the longest time to the reverse.",
        f"Seed {setup.seed}. Versions: {versions}.",
    ]
    if setup.command is None:
        lines.append("No 'neurosim run' made this result, so it has no command of its own to repeat.")
    shown = {"hashes": hashes, "chip": figures}
    return ReportSection("What this rests on", lines, tables=shown, notes=sources, command=setup.command)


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
        ReportSection("The answer", tables={"summary": summary_table(labelled), "trust": trust_table(labelled)}),
        ReportSection(
            "Energy and time", charts=charts, tables={"differences": ReportTable(title, ("setting", *labelled), rows)}
        ),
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
