"""Where the time goes, and what would help, in sentences and tables."""

from neurosim.details import WAYS, Advice, Change, Details
from neurosim.report.cells import Table, change, number, quantity, share, whole
from neurosim.result import Core, Result

CAUSES = {"neuron_units": "neuron units", "synapse_units": "synapse units", "network": "links"}
CAUSES |= {"barrier": "barrier", "idle": "wait for tick"}
_PORTS = ("the input port", "the output port")
_MOST_LAYERS_NAMED = 3


def bottleneck_lines(result: Result) -> list[tuple[str, str]]:
    advice = result.details and result.details.advice
    lines = [("Bottleneck", bottleneck(result))]
    if advice and advice.changes:
        lines.append(("Best change", f"{gain(advice.changes[0])}, simulated on {_frames(result, advice)}"))
        lines.append(("", " ".join(advice.changes[0].options)))
    return lines


def bottleneck(result: Result) -> str:
    cause = max(CAUSES, key=result.time_shares.__getitem__)
    text = f"{CAUSES[cause]}, {result.time_shares[cause]:.0%} of the latency"
    if not result.latency_s:
        return "none, as nothing takes time"
    if result.details is None or not cause.endswith("_units"):
        return text
    layers = {name: getattr(bound, cause) for name, bound in result.details.layer_time.items()}
    units = getattr(result.details.core_time, cause.replace("units", "bound"))
    layer, unit = max(layers, key=layers.__getitem__), units.index(max(units))
    return f"{text}; most in layer {layer} ({layers[layer]:.0%}), and on {_place(result, unit)} ({units[unit]:.0%})"


def gain(best: Change) -> str:
    energy = "" if best.energy_ratio is None else f", energy {change(best.energy_ratio)}"
    return f"{best.what}: latency {change(best.latency_ratio)}{energy}"


def _frames(result: Result, advice: Advice) -> str:
    return f"{advice.frames:,} of the {result.samples * result.mean_chip_steps:,.0f} chip steps"


def advice_notes(result: Result, advice: Advice | None) -> list[str]:
    if advice is None:
        return ["No changes were simulated for this result. 'neurosim run' does so, and run(advice=True) in Python."]
    return [
        f"Each change was simulated alone, and so was this design, on the same {_frames(result, advice)}, spread over "
        "the samples. A change to the chip keeps the mapping and the prices: what it would cost to build is unknown.",
        *([f"Gained under 1 % in energy × latency: {'; '.join(advice.no_gain)}."] if advice.no_gain else []),
    ]


def advice_table(advice: Advice) -> Table:
    rows: list[tuple[str, ...]] = [
        (c.what, change(c.latency_ratio), change(c.energy_ratio), " ".join(c.options)) for c in advice.changes
    ]
    return Table("Changes that would help most", ("change", "latency", "energy", "options"), rows)


def time_table(result: Result) -> Table:
    parts = {name: result.time_shares[cause] for cause, name in CAUSES.items()} | {"total": float(result.latency_s > 0)}
    rows: list[tuple[str, ...]] = [(name, quantity(n * result.latency_s, "s"), share(n)) for name, n in parts.items()]
    return Table("Latency per sample", ("bound by", "time", "share"), rows)


def layer_time_table(result: Result, details: Details) -> Table:
    parts = [(name, bound.neuron_units, bound.synapse_units) for name, bound in details.layer_time.items()]
    parts.append(("total", result.time_shares["neuron_units"], result.time_shares["synapse_units"]))
    rows: list[tuple[str, ...]] = [(name, share(neurons), share(synapses)) for name, neurons, synapses in parts]
    return Table("Share of the latency that each layer binds", ("layer", "neuron units", "synapse units"), rows)


def _place(result: Result, unit: int) -> str:
    if unit >= len(result.cores):
        return _PORTS[unit - len(result.cores)]
    core = result.cores[unit]
    return f"core {core.core} of tile ({core.x}, {core.y})"


def _held(core: Core) -> str:
    names = list(core.layers)
    return ", ".join(names[:_MOST_LAYERS_NAMED]) + (", …" if names[_MOST_LAYERS_NAMED:] else "")


def cores_table(result: Result, details: Details, most: int | None = None) -> Table:
    """Those that bind the longest come first."""
    time = details.core_time
    bound = [neurons + synapses for neurons, synapses in zip(time.neuron_bound, time.synapse_bound, strict=True)]
    rows: list[tuple[str, ...]] = []
    for unit in sorted(range(len(bound)), key=lambda unit: -bound[unit])[:most]:
        core = result.cores[unit] if unit < len(result.cores) else None
        if core or bound[unit]:
            shares = map(share, (bound[unit], time.neuron_busy[unit], time.synapse_busy[unit]))
            rest = (quantity(core.energy_j.total, "J"), _held(core)) if core else ("", "")
            rows.append((_place(result, unit), *shares, *rest))
    header = ("core", "binds", "neurons busy", "synapses busy", "energy", "layers")
    return Table("The cores that bind the longest, in shares of the latency", header, rows)


def links_table(result: Result, details: Details) -> Table:
    links, ways = details.links, list(WAYS)
    rows: list[tuple[str, ...]] = [
        (whole(x), whole(y), ways[way], number(packets / result.samples))
        for x, y, way, packets in zip(links.x, links.y, links.way, links.packets, strict=True)
    ]
    return Table("Link traffic per sample", ("from x", "from y", "way", "packets"), rows)


def steps_table(details: Details) -> Table:
    times, first = details.step_time_s, 0
    rows: list[tuple[str, ...]] = []
    for i, steps in enumerate(times.steps):
        rows.append((whole(first), whole(steps), *(quantity(getattr(times, cause)[i], "s") for cause in CAUSES)))
        first += steps
    return Table("Mean time of a chip step", ("first chip step", "chip steps", *CAUSES.values()), rows)
