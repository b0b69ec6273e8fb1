"""A whole run."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import asdict, replace
from typing import Any, Unpack, get_args

from neurosim import __version__
from neurosim.cost.ann_basis import basis
from neurosim.cost.ann_input import AnnInput
from neurosim.cost.breakdown import Breakdown, ann_workload
from neurosim.cost.counting import count_events
from neurosim.cost.effects import Effects
from neurosim.cost.explanation import Explanation
from neurosim.cost.watching import Watch
from neurosim.data.inputs import Inputs
from neurosim.deploy.deployment import Numerics
from neurosim.deploy.host import HostLayers, keep_on_host
from neurosim.deploy.mapping import Mapping
from neurosim.deploy.pipeline import Pipeline
from neurosim.engine.activity import Activity, simulate
from neurosim.engine.fabric import Timing, TimingModel
from neurosim.engine.history import History
from neurosim.engine.runner import Progress, thread_count
from neurosim.engine.sampling import AnyFabric
from neurosim.errors import choice
from neurosim.files import PathLike
from neurosim.hardware.loading import DEFAULT_PRESET, load_hardware
from neurosim.hardware.schema import Hardware
from neurosim.mapper.goal import Goal
from neurosim.network.model import Network
from neurosim.result import Result, Setup
from neurosim.simulation.accuracy import compare_stages
from neurosim.simulation.advice import Adviser
from neurosim.simulation.arguments import (
    DataLike,
    HardwareLike,
    MapperOptions,
    NetworkLike,
    as_goal,
    network_and_inputs,
)
from neurosim.simulation.budget import Budget
from neurosim.simulation.caveats import notes_on_deploying, notes_on_reading, notes_on_result
from neurosim.simulation.clock import Clock
from neurosim.simulation.cluster import connect
from neurosim.simulation.fitting import Fitted, deploy_and_place
from neurosim.simulation.provenance import VERSIONS, content_hashes, file_hashes
from neurosim.simulation.spreading import simulate_on


def run(
    network: NetworkLike | None = None,
    data: DataLike | None = None,
    hardware: HardwareLike = DEFAULT_PRESET,
    *,
    step_time: float | str | None = None,
    sample_kind: str | None = None,
    mapping: Mapping | PathLike | None = None,
    host: HostLayers = None,
    numerics: Numerics = "chip",
    timing: TimingModel = "cycle",
    timed_samples: int | str | None = None,
    threads: int | None = None,
    scheduler: str | None = None,
    progress: Progress | None = None,
    advice: bool = False,
    **mapper: Unpack[MapperOptions],
) -> Result:
    """Map a network onto a chip and simulate it on the data. Without a network, run the built-in example.

    `host` names layers to keep off the chip.

    The mapper takes `objective`, `effort`, `max_cores`, `pins` and `seed`. `timed_samples` is a number or "all"; by
    default all are timed unless their packets pass the budget. With the address of a Dask `scheduler`, its workers
    share the samples. With `advice`, some changes to the chip and the mapping are simulated too. `step_time` and
    `sample_kind` are those of `load_data`.
    """
    numerics = choice("--numerics", numerics, get_args(Numerics))
    timing = choice("--timing", timing, get_args(TimingModel))
    n_threads, clock = thread_count(threads), Clock()
    with clock.phase("load"):
        trained, inputs = network_and_inputs(network, data)
        inputs = replace(inputs, data=inputs.data.described(step_time, sample_kind))
        chip, goal = load_hardware(hardware), as_goal(mapper, inputs)
        budget = Budget.of(timed_samples, goal.seed)

    # A broken cluster is found before the mapper works, which may take minutes.
    with nullcontext() if scheduler is None else connect(scheduler) as cluster:
        with clock.phase("map"):
            split = keep_on_host(trained, host)
            deployment, fitted = deploy_and_place(split, chip, goal, inputs, numerics, mapping, n_threads)
            placement = fitted.placement
        with clock.phase("load"):
            ann_input = AnnInput.of(trained, inputs)
            ann_basis = basis(ann_workload(placement, ann_input))

        def one_pass(pipeline: Pipeline, *fabrics: AnyFabric) -> tuple[Activity, list[Timing]]:
            if cluster:
                return simulate_on(cluster, pipeline, inputs, progress, *fabrics)
            return simulate(pipeline, inputs, n_threads, progress, *fabrics)

        with clock.phase("simulate"):
            (n_timed,) = budget.sizes([placement], inputs, n_threads)
            watch = Watch(placement, timing, inputs.lengths[budget.chosen(n_timed, inputs.samples)], inputs.steps)
        with clock.phase("explain"):
            watch.price_events()
        with clock.phase("simulate"):
            activity, (timed,) = one_pass(placement.pipeline, budget.sampled(watch.fabric, n_timed, inputs.samples))
            fields = cost_fields(fitted, activity, timed, ann_input, effects=watch.effects) | size_fields(
                inputs, activity
            )
        with clock.phase("compare"):
            fields |= compare_stages(deployment, activity, inputs, lambda pipeline: one_pass(pipeline)[0])

    assert isinstance(timed, History)
    with clock.phase("explain"):
        details = Explanation(
            watch, activity, timed, inputs.data.labels, fields["energy_j"].total is not None
        ).details()
        hashes = file_hashes(network, inputs.data.name, hardware, mapping)
        hashes |= content_hashes(trained, inputs, activity, fitted.mapping)
        setup = Setup(
            **_sources(trained, inputs, chip),
            **_mapper(mapping, goal),
            numerics=numerics,
            timing=timing,
            ann_basis=ann_basis,
            hashes=hashes,
        )
        notes = notes_on_reading(trained, inputs) + notes_on_deploying(deployment, placement.pipeline, chip)
        result = Result(**fields, notes=notes, setup=setup, details=details, wall_s=clock.wall_s)
        result.notes += notes_on_result(placement, result)
    if advice:
        with clock.phase("advise"):
            adviser = Adviser(deployment, placement, inputs, None if mapping else goal, timing, activity, timed, result)
            details.advice = adviser.advise(n_threads)
    return result


def size_fields(inputs: Inputs, activity: Activity) -> dict[str, Any]:
    return {
        "samples": inputs.samples,
        "steps": inputs.steps,
        "mean_steps": activity.mean_steps,
        "chip_steps": activity.chip_steps,
    }


def cost_fields(
    fitted: Fitted,
    activity: Activity,
    timing: Timing,
    ann_input: AnnInput,
    with_cores: bool = True,
    effects: Sequence[Effects] = (),
) -> dict[str, Any]:
    """The result's fields on fit, counts, energy, time and memory."""
    counts = count_events(fitted.placement, activity, effects)
    costs = Breakdown(fitted.placement, fitted.usage, activity, counts, timing, ann_input)
    return costs.result_fields(with_cores) | {"fit": fitted.fit}


def _sources(trained: Network, inputs: Inputs, chip: Hardware) -> dict[str, Any]:
    return {
        "neurosim_version": __version__,
        "network": trained.name,
        "conventions": dict(trained.conventions),
        "input": inputs.data.name,
        "encoding": inputs.data.encoding,
        "seed": inputs.data.seed,
        "hardware": chip.name,
        "figures": chip.figures,
        "versions": VERSIONS,
    }


def _mapper(mapping: Mapping | PathLike | None, goal: Goal) -> dict[str, Any]:
    if mapping is not None:
        return {"mapping": "given" if isinstance(mapping, Mapping) else str(mapping)}
    return {"mapping": "automatic", "goal": asdict(goal) | {"pins": {layer: list(cores) for layer, cores in goal.pins}}}
