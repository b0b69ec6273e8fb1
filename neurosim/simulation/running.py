"""A whole run."""

import time
from contextlib import nullcontext
from dataclasses import asdict
from typing import Any, get_args

from neurosim import __version__
from neurosim.cost.ann import Workload
from neurosim.cost.ann_verdict import basis
from neurosim.cost.breakdown import Breakdown
from neurosim.cost.counting import count_events
from neurosim.cost.explanation import Explanation
from neurosim.cost.watching import Watch
from neurosim.data.inputs import Inputs
from neurosim.deploy.deployment import Numerics, deploy
from neurosim.deploy.mapping import Mapping
from neurosim.deploy.pipeline import Pipeline
from neurosim.engine.activity import Activity, simulate
from neurosim.engine.fabric import Fabric, Timing, TimingModel
from neurosim.engine.history import History
from neurosim.engine.runner import Progress, thread_count
from neurosim.files import PathLike
from neurosim.hardware.loading import DEFAULT_PRESET, load_hardware
from neurosim.mapper.goal import Effort, Goal, Objective, Pins
from neurosim.result import Result, Setup, WallTime
from neurosim.simulation.accuracy import compare_stages
from neurosim.simulation.advice import Adviser
from neurosim.simulation.arguments import DataLike, HardwareLike, NetworkLike, as_mapping, choice, network_and_inputs
from neurosim.simulation.cluster import connect
from neurosim.simulation.fitting import Fitted, place
from neurosim.simulation.provenance import VERSIONS, content_hashes, file_hashes
from neurosim.simulation.spreading import simulate_on


def run(
    network: NetworkLike | None = None,
    data: DataLike | None = None,
    hardware: HardwareLike = DEFAULT_PRESET,
    *,
    mapping: Mapping | PathLike | None = None,
    objective: Objective = "edp",
    effort: Effort = "default",
    max_cores: int | None = None,
    pins: Pins | None = None,
    seed: int | None = None,
    numerics: Numerics = "chip",
    timing: TimingModel = "cycle",
    threads: int | None = None,
    scheduler: str | None = None,
    progress: Progress | None = None,
    advice: bool = False,
) -> Result:
    """Map a network onto a chip and simulate it on the data. Without a network, run the built-in example.

    With the address of a Dask `scheduler`, its workers share the samples. With `advice`, some changes to the chip
    and the mapping are simulated too.
    """
    numerics = choice("--numerics", numerics, get_args(Numerics))
    timing = choice("--timing", timing, get_args(TimingModel))
    n_threads, started = thread_count(threads), time.perf_counter()
    trained, inputs = network_and_inputs(network, data)
    chip = load_hardware(hardware)
    goal = Goal.of(objective, effort, max_cores, pins, inputs.data.seed if seed is None else seed)
    loaded = time.perf_counter()

    deployment = deploy(trained, chip, inputs.data.real_valued, numerics)
    placed = as_mapping(mapping, deployment.pipeline.network)
    fitted = place(deployment, chip, goal, inputs, mapping=placed)
    mapped = time.perf_counter()
    watch = Watch(fitted.placement, timing, inputs.samples, inputs.steps)

    with nullcontext() if scheduler is None else connect(scheduler) as cluster:

        def one_pass(pipeline: Pipeline, *fabrics: Fabric) -> tuple[Activity, list[Timing]]:
            if cluster:
                return simulate_on(cluster, pipeline, inputs, progress, *fabrics)
            return simulate(pipeline, inputs, n_threads, progress, *fabrics)

        activity, (timed,) = one_pass(fitted.placement.pipeline, watch.fabric)
        costs = cost_fields(fitted, activity, timed)
        simulated = time.perf_counter()
        answers = compare_stages(deployment, activity, inputs, lambda pipeline: one_pass(pipeline)[0])
    compared = time.perf_counter()
    assert isinstance(timed, History)
    details = Explanation(watch, activity, timed, inputs.data.labels, costs["energy_j"].total is not None).details()
    setup = Setup(
        neurosim_version=__version__,
        network=trained.name,
        conventions=dict(trained.conventions),
        input=inputs.data.name,
        encoding=inputs.data.encoding,
        seed=inputs.data.seed,
        hardware=chip.name,
        figures=chip.figures,
        numerics=numerics,
        timing=timing,
        mapping="automatic" if mapping is None else "given" if mapping is placed else str(mapping),
        goal=asdict(goal) | {"pins": {layer: list(cores) for layer, cores in goal.pins}} if mapping is None else None,
        ann_basis=basis(Workload.of(trained, chip, inputs.steps, inputs.data.bin_ns)),
        versions=VERSIONS,
        hashes=file_hashes(network, inputs.data.name, hardware, mapping)
        | content_hashes(trained, inputs, activity, fitted.mapping),
    )
    wall_s = WallTime(
        load=loaded - started + fitted.loading_s + activity.outcome.loading_s + watch.loading_s,
        map=mapped - loaded - fitted.loading_s,
        simulate=simulated - mapped - activity.outcome.loading_s - watch.pricing_s,
        compare=compared - simulated,
        explain=time.perf_counter() - compared + watch.pricing_s - watch.loading_s,
    )
    notes = [*trained.notes, *inputs.data.notes, *deployment.notes, *caveats(fitted, costs)]
    fields = costs | answers | size_fields(inputs, activity)
    result = Result(**fields, notes=notes, setup=setup, details=details, wall_s=wall_s)
    if advice:
        started = time.perf_counter()
        own = (fitted.placement, inputs, None if placed else goal, timing, activity, timed, result)
        details.advice = Adviser(deployment, *own).advise(n_threads)
        wall_s.advise = time.perf_counter() - started
    return result


def size_fields(inputs: Inputs, activity: Activity) -> dict[str, Any]:
    return {"samples": inputs.samples, "steps": inputs.steps, "chip_steps": activity.frames // inputs.samples}


def cost_fields(fitted: Fitted, activity: Activity, timing: Timing, with_cores: bool = True) -> dict[str, Any]:
    """The result's fields on fit, counts, energy, time and memory."""
    peak_spikes = dict(zip(activity.pipeline.network.index, activity.outcome.peak_spikes.tolist(), strict=True))
    counts = count_events(fitted.placement, activity)
    costs = Breakdown(fitted.placement, fitted.usage, counts, timing, peak_spikes, activity.frames, activity.bin_ns)
    return costs.result_fields(with_cores) | {"fit": fitted.fit}


def caveats(fitted: Fitted, costs: dict[str, Any]) -> list[str]:
    pipeline, chip = fitted.placement.pipeline, fitted.placement.hardware
    notes = [*pipeline.notes, *filter(None, [chip.caveat])]
    senders = dict.fromkeys(p.source for p in pipeline.routed if pipeline.sends_values(p.source))
    if senders and not chip.neuron.real_values:
        notes.append(
            f"{chip.name} cannot send the real values of {', '.join(senders)}. They are priced as if it could, "
            "at the assumed energy.mac and time.mac."
        )
    if costs["energy_j"].total is None:
        notes.append(
            f"Energy is unknown, as {chip.name} lacks prices. 'neurosim hw calibrate' fits them to your board."
        )
    if rounded := [key for key, duration in chip.durations() if chip.exact_cycles(duration) % 1]:
        notes.append(f"Rounded up to whole clock cycles: {', '.join(dict.fromkeys(rounded))}.")
    if overflows := costs["counts"]["overflows"]:
        notes.append(f"A {chip.bits.potential}-bit state overflowed in {overflows:,} neuron update(s).")
    if overruns := costs["counts"]["overruns"]:
        notes.append(f"{overruns:,} step(s) overran the tick and were stretched; the real chip would err.")
    return notes
