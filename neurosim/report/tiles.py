"""The few large figures at the top of a page. Each carries its caveat, as it may be all that a reader takes away."""

from collections.abc import Iterator

from neurosim.hardware.quantities import render
from neurosim.report import versus_ann
from neurosim.report.document import Tile, quantity, range_text, share
from neurosim.report.findings import certainty_line, cores_in_use, pace_line
from neurosim.results.schema import Result


def tiles(result: Result) -> Iterator[Tile]:
    hosted = f"{len(result.host.layers)} layer(s) run on the host" if result.host else ""
    if result.counts["overruns"]:
        yield Tile("Fits", "too slow", cores_in_use(result), _caveat("steps overrun the tick", hosted))
    else:
        is_split = result.host and (result.host.neurons or result.host.weights)
        yield Tile("Fits", "in part" if is_split else "yes", cores_in_use(result), hosted)
    yield _accuracy_tile(result)
    yield _energy_tile(result)
    estimated = f"estimated from {result.estimated_from}" if result.estimate else ""
    latency = certainty_line(result.trust.latency_s, "s")
    yield Tile("Latency per sample", quantity(result.latency_s, "s"), latency, _caveat(estimated, *_left_out(result)))
    yield _power_tile(result)
    yield _ann_tile(result)


def _caveat(*clauses: str) -> str:
    return "; ".join(filter(None, clauses))


def _left_out(result: Result) -> Iterator[str]:
    """Yield the reasons for which a cost is less than that of doing the whole job."""
    if result.is_silent:
        yield "the network is silent"
    if result.host:
        yield "without the host's work"


def _accuracy_tile(result: Result) -> Tile:
    if result.recorded_layers:
        return Tile("Accuracy deployed", "unknown", f"{len(result.recorded_layers):,} layer(s) replay recorded spikes")
    if result.error is not None:
        as_trained = "diverges" if result.trained.error is None else f"{result.trained.error:.3g}"
        return Tile("RMS error deployed", f"{result.error:.3g}", f"{as_trained} as trained")
    if not result.classifies:
        return Tile("Differs from trained", share(result.deviation) or "unknown", "the data has no targets")
    as_trained = "in floats, not the chip's arithmetic" if result.setup.numerics == "float" else ""
    silent = f"{result.silent:,} without an answer" if result.silent else ""
    caveat = _caveat(f"on {result.samples:,} sample(s)", silent, as_trained)
    if result.accuracy is None:
        return Tile("Agrees with trained", share(result.agreement) or "unknown", "the data has no labels", caveat)
    trained = share(result.trained.accuracy) or "diverges"
    return Tile("Accuracy deployed", share(result.accuracy), f"{trained} as trained", caveat)


def _energy_tile(result: Result) -> Tile:
    if result.trust.energy_j is None:
        return Tile("Energy per sample", "unknown", "the chip lacks prices")
    real_time = f"{render(result.real_time.energy_j, 'J')} in real time" if result.real_time else ""
    caveat = _caveat("at full speed, on the cores in use", real_time, *_left_out(result))
    energy = quantity(result.energy_j.total, "J")
    return Tile("Energy per sample", energy, certainty_line(result.trust.energy_j, "J"), caveat)


def _power_tile(result: Result) -> Tile:
    at_full_speed = quantity(result.power_w.total, "W")
    if real_time := result.real_time:
        caveat = _caveat(pace_line(result, real_time), *_left_out(result))
        return Tile("Power in real time", quantity(real_time.power_w, "W"), f"{at_full_speed} at full speed", caveat)
    energy = result.trust.energy_j
    latency = result.trust.latency_s
    power_range = ""
    if energy and latency.low and latency.high:
        # Energy and latency have their own ranges, so the least energy may go with the longest time.
        power_range = range_text(energy.low / latency.high, energy.high / latency.low, "W")
    return Tile(
        "Power", at_full_speed, power_range, _caveat("at full speed, with no wait for a sensor", *_left_out(result))
    )


def _ann_tile(result: Result) -> Tile:
    device = f"against {versus_ann.device_name(result.ann)}"
    standing = result.real_time.ann if result.real_time else result.ann
    label = "SNN against ANN" + (", in real time" if result.real_time else "")
    if standing.verdict == "unknown" or standing.energy_ratio.value is None:
        return Tile(label, "unknown", f"the ANN needs {versus_ann.ann_energy(result.ann)}", device)
    ratio = f"{versus_ann.ratio_range(standing)}× the energy"
    if standing.verdict == "undecided":
        return Tile(label, ratio, device, f"no winner, as {versus_ann.reasons(standing)}")
    return Tile(label, ratio, f"the {standing.verdict.upper()} wins", f"{device}; this leaves out the ANN's accuracy")
