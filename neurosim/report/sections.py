"""A report's sections, for one result or for several: the answer first, then why, and last what it rests on."""

from collections.abc import Sequence

from neurosim import report
from neurosim.errors import DoesNotFitError
from neurosim.hardware.description import as_text
from neurosim.report import findings, tables
from neurosim.report.document import Article, Chart, ReportSection, ReportTable, quantity
from neurosim.report.paper import paper_section
from neurosim.report.tiles import tiles
from neurosim.report.turns import turns_table
from neurosim.report.versus_ann import ann_footnote
from neurosim.results.details import Details, Spread
from neurosim.results.schema import Result

_MOST_CORES = 8
_MOST_DIFFERENCES = 16


def brief_article(result: Result) -> Article:
    """Return only a result's answer and its main tables."""
    answer = _answer(result)
    answer.tables = {"energy": tables.energy_table(result), "latency": tables.time_table(result)}
    answer.notes.append(ann_footnote(result))
    return Article(findings.heading(result), [answer], list(tiles(result)))


def refusal(error: DoesNotFitError) -> Article:
    fit = {"fit": tables.fit_table(error.needs)} if error.needs else {}
    return Article("The network does not fit", [ReportSection("The answer", [str(error)], tables=fit)])


def article(result: Result, title: str | None = None, with_data: bool = False, with_chip: bool = True) -> Article:
    """Return a result's whole report. `with_data` adds the long tables that only a CSV file holds.

    It needs the chip's figures unless a later article of the report has the same.
    """
    details = result.details
    heading = findings.heading(result)
    sections = [_answer(result), _energy(result), _time(result), _memory_and_compute(result)]
    # Among several results, the overview has this section for all.
    for_paper = [] if title else [paper_section({heading: result})]
    data = {"summary": tables.summary_table({heading: result})}
    if details:
        sections += [_chip(result, details), _spikes(result, details), _samples(result, details)]
    if details and with_data:
        data["cores"] = tables.cores_table(result, details)
        data["links"] = tables.links_table(result, details)
        if not result.turns:
            data["time-per-step"] = tables.steps_table(details)
    return Article(title or heading, [*sections, *for_paper, _basis(result, with_chip)], list(tiles(result)), data)


def _timed(result: Result) -> str:
    if result.estimate is None:
        return "the samples"
    if result.estimate.samples < result.samples:
        return f"the {result.estimate.samples:,} timed samples"
    return "the samples (with estimated waits in the network)"


def _answer(result: Result) -> ReportSection:
    facts = [(fact.label, fact.text) for fact in findings.headline(result)]
    return ReportSection("The answer", facts=facts, notes=list(result.notes))


def _energy(result: Result) -> ReportSection:
    section = ReportSection("Where the energy goes", notes=[ann_footnote(result)])
    if result.energy_j.total is None:
        section.lines.append("The chip lacks prices, so it is unknown.")
    else:
        caption = "By component, beside the ANN's."
        section.charts["energy-by-component"] = Chart(caption, lambda: report.charts.energy_by_component(result))
        caption = "By layer. A layer pays for its synapses and for the packets that it sends."
        section.charts["energy-by-layer"] = Chart(caption, lambda: report.charts.energy_by_layer(result))
        section.tables["energy"] = tables.energy_table(result)
    section.tables["snn-against-ann"] = tables.baseline_table(result)
    return section


def _time(result: Result) -> ReportSection:
    lines = [
        f"Bottleneck: {findings.bottleneck(result)}.",
        "Each step counts for its busiest unit on the whole chip. What it takes beyond that unit's work, the barrier "
        "and any tick is put down to the links: packets on their way, and units that wait for them.",
    ]
    section = ReportSection("Where the time goes", lines, tables={"latency": tables.time_table(result)})
    if result.turns:
        section.lines[-1] = "The layers run one after another. Within each, transfers from DRAM overlap with work."
        section.tables["turns"] = turns_table(result.turns)
        section.notes = findings.advice_notes(result, None)
    elif details := result.details:
        caption = f"Time per step, over {_timed(result)}."
        section.charts["time-per-step"] = Chart(caption, lambda: report.charts.time_per_step(details))
        caption = "By layer. Layers on one core share its time by their work."
        section.charts["time-by-layer"] = Chart(caption, lambda: report.charts.time_by_layer(result, details))
        section.tables["latency-by-layer"] = tables.layer_time_table(result, details)
        section.tables["busiest-cores"] = tables.cores_table(result, details, _MOST_CORES)
        if details.advice and details.advice.changes:
            section.tables["changes"] = tables.advice_table(details.advice)
        section.notes = findings.advice_notes(result, details.advice)
    return section


def _memory_and_compute(result: Result) -> ReportSection:
    charts = {
        "memory": Chart("Memory by layer. What is zero has no mark.", lambda: report.charts.memory(result)),
        "operations": Chart(
            "Accumulates (ACs) against multiply-accumulates.", lambda: report.charts.operations(result)
        ),
    }
    shown = {"memory": tables.memory_table(result), "operations": tables.compute_table(result)}
    if added := tables.added_table(result):
        shown["added_layers"] = added
    if result.host:
        shown["host"] = tables.host_table(result.host)
    return ReportSection("Memory and compute", charts=charts, tables=shown)


def _chip(result: Result, details: Details) -> ReportSection:
    def plan() -> "report.charts.FloorPlan":
        return report.charts.FloorPlan(result, details)

    floor = details.floor
    lines = [
        f"The part in use, of {floor.width:,} × {floor.height:,} tiles with {floor.cores_per_tile} core(s) each. "
        "Unused cores are grey."
    ]
    if (floor.width, floor.height) != (floor.chip_width, floor.chip_height):
        lines.append("Dashed lines part the chips.")
    charts = {
        "floor-plan": Chart("Layers on cores. A shared core is striped.", lambda: plan().layers_on_cores()),
        "core-load": Chart("Core load.", lambda: plan().core_load()),
    }
    if details.links.packets:
        caption = "Link traffic. Where single links show, each direction keeps to its right-hand side."
        if details.floor.is_torus:
            caption += " A link that leaves an edge of the torus comes in again at the opposite edge."
        charts["link-traffic"] = Chart(caption, lambda: plan().link_traffic())
    else:
        lines.append("No packet crosses a link.")
    return ReportSection("On the chip", lines, charts=charts, tables={"fit": tables.limits_table(result)})


def _spikes(result: Result, details: Details) -> ReportSection:
    section = ReportSection("Spikes", [] if result.counts["spikes"] else ["No neuron spikes."])
    raster = details.raster
    if raster.layers:
        n_rows = max(len(trains.neurons) for trains in raster.layers.values())
        caption = f"The first of {_timed(result)}, for up to {n_rows} neurons of each layer, drawn at random."
        if raster.steps_per_column > 1:
            caption += f" A mark is any spike within {raster.steps_per_column} steps."
        section.charts["raster"] = Chart(caption, lambda: report.charts.raster(raster, result.chip_steps))
        caption = "Firing rates over all samples."
        section.charts["firing-rates"] = Chart(caption, lambda: report.charts.firing_rates(details.rates))
    return section


def _samples(result: Result, details: Details) -> ReportSection:
    section = ReportSection("Over samples and steps")
    rows = []

    def add_spread(what: str, spread: Spread, mean: float, unit: str) -> None:
        points = (spread.least, spread.p5, spread.median, mean, spread.p95, spread.most)
        rows.append((what, *(quantity(point, unit) for point in points)))
        if spread.most > spread.least:
            caption = f"The spread of {what} over {_timed(result)}."
            section.charts[f"{what}-spread"] = Chart(caption, lambda: report.charts.histogram(spread, mean, what, unit))

    if details.energy_j and result.energy_j.total is not None:
        add_spread("energy", details.energy_j, result.energy_j.total, "J")
    add_spread("latency", details.latency_s, result.latency_s, "s")
    if result.samples > 1:
        header = ("per sample", "least", "5 %", "median", "mean", "95 %", "most")
        section.tables["spread"] = ReportTable(f"Spread over {_timed(result)}", header, rows)
    if not result.classifies:
        return section
    caption = "Every sample stopped early, once the answer of so many steps is out. Agreement is with the last answer."
    section.charts["accuracy-by-steps"] = Chart(caption, lambda: report.charts.accuracy_by_steps(details.early_stops))
    section.tables["early-stops"] = tables.early_stops_table(details)
    return section


def _basis(result: Result, with_chip: bool) -> ReportSection:
    setup = result.setup
    lines = findings.footnotes(result)
    if goal := ", ".join(f"{key} {value}" for key, value in (setup.goal or {}).items() if value):
        lines.append(f"Mapper: {goal}.")
    versions = {"neurosim": setup.neurosim_version} | setup.versions
    lines += [
        "A range puts every cost at the low, or at the high end of its own. Power's runs from the least energy over "
        "the longest time to the reverse.",
        f"Seed {setup.seed}. Versions: {', '.join(f'{name} {version}' for name, version in versions.items())}.",
    ]
    if setup.command is None:
        lines.append("No 'neurosim run' made this result, so it has no command of its own to repeat.")
    hashes = ReportTable("SHA-256", ("of", "digest"), list(setup.hashes.items()))
    section = ReportSection("What this rests on", lines, tables={"hashes": hashes}, command=setup.command)
    if with_chip:
        section.tables["chip"], section.notes = tables.figures_table(f"The figures of {setup.hardware}", setup.figures)
    else:
        lines.append(f"The figures of {setup.hardware} are at the end of this report.")
    return section


def side_by_side(results: Sequence[Result], names: Sequence[str | None], with_data: bool) -> list[Article]:
    """Return an overview, and then each result's own report. A name is that of a result's folder."""
    settings = [_settings(result) for result in results]
    keys = dict.fromkeys(key for own in settings for key in own)
    differing = [key for key in keys if len({own.get(key) for own in settings}) > 1]
    labelled = {
        f"{number}: {name or _label(own, differing)}": result
        for number, (result, name, own) in enumerate(zip(results, names, settings, strict=True), start=1)
    }
    charts = {}
    if priced := {label: result for label, result in labelled.items() if result.energy_j.total is not None}:
        caption = "Energy by component" + ("." if len(priced) == len(labelled) else ", where it is known.")
        charts["energy"] = Chart(caption, lambda: report.charts.energy_of(priced))
    charts["latency"] = Chart("Latency by cause.", lambda: report.charts.latency_of(labelled))
    rows = [(key, *(own.get(key, "not set") for own in settings)) for key in differing[:_MOST_DIFFERENCES]]
    title = "What differs" + (f" (the first {len(rows)} of {len(differing)})" if len(rows) < len(differing) else "")
    answer = {"summary": tables.summary_table(labelled), "trust": tables.trust_table(labelled)}
    differences = {"differences": ReportTable(title, ("setting", *labelled), rows)}
    sections = [
        ReportSection("The answer", tables=answer),
        ReportSection("Energy and time", charts=charts, tables=differences),
        paper_section(labelled),
    ]
    each = (article(result, f"{label} ({findings.heading(result)})", with_data) for label, result in labelled.items())
    return [Article(f"{len(results)} results side by side", sections), *each]


def _settings(result: Result) -> dict[str, str]:
    """Return, as text, all that could make one result differ from another."""
    setup = result.setup
    own = {"network": setup.network, "chip": setup.hardware, "input": setup.input, "encoding": setup.encoding}
    own |= {"samples": str(result.samples), "steps": str(result.steps), "seed": str(setup.seed)}
    own |= {"numerics": setup.numerics, "timing": setup.timing, "mapping": setup.mapping}
    own["layers on the host"] = ", ".join(result.host.layers) if result.host else "none"
    own |= {key: str(value or "none") for key, value in (setup.goal or {}).items() if key != "seed"}
    return own | {key: as_text(figure.value) for key, figure in setup.figures.items() if "." in key or key == "clock"}


def _label(settings: dict[str, str], differing: list[str]) -> str:
    """Name a result by the first setting that sets it apart."""
    key = next((key for key in differing if key in settings), "chip")
    return settings[key] if key in ("network", "chip", "input", "mapping") else f"{key} {settings[key]}"
