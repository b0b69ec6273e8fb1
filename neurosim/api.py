"""The public functions that take a network and run it, map it or look inside it."""

import io
import json
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack, get_args

import numpy as np

from neurosim.common.arrays import Doubles, Floats
from neurosim.common.files import PathLike, check_writable, protecting_inputs, write_whole
from neurosim.common.messages import Option, public, respelt, with_options
from neurosim.cost.ann import describe_ann_basis
from neurosim.cost.ann_input import AnnInput
from neurosim.cost.breakdown import ann_workload
from neurosim.cost.details import DetailRecorder, DetailsBuilder
from neurosim.data.dataset import Inputs
from neurosim.deploy.deployment import Numerics, candidate_deployments
from neurosim.deploy.forms import in_equivalent_form
from neurosim.deploy.host import HostLayers, keep_on_host
from neurosim.deploy.schedule import DeployedNetwork
from neurosim.engine.activity import Activity, Progress, TraceRecorder, run_dynamics, simulate, thread_count
from neurosim.engine.dynamics.windows import Dynamics
from neurosim.engine.noc.simulator import AnyNocModel, Timing, TimingHistory, TimingModel
from neurosim.errors import InputError, checked_choice, errors_at, need_torch, suggest
from neurosim.experiment.accuracy import compare_stages, second_is_as_near
from neurosim.experiment.advice import Adviser
from neurosim.experiment.cluster import connect, simulate_on
from neurosim.experiment.config import (
    ChipLike,
    DataLike,
    MapperOptions,
    NetworkLike,
    TimingBudget,
    as_goal,
    as_network,
    network_and_inputs,
)
from neurosim.experiment.notes import (
    content_hashes,
    file_hashes,
    notes_on_deploying,
    notes_on_overflows,
    notes_on_overruns,
    notes_on_reading,
    notes_on_result,
)
from neurosim.experiment.probes import MAX_VALUES, Probed, TimelineTracer, record_traces, track_names, window_bounds
from neurosim.experiment.stages import (
    PhaseTimer,
    cost_fields,
    deploy_and_map,
    deployment_of_run,
    mapper_fields,
    size_fields,
    source_fields,
)
from neurosim.hardware.loader import DEFAULT_PRESET, load_hardware
from neurosim.mapping.checker import FittedNetwork
from neurosim.mapping.core_mapping import CoreMapping
from neurosim.mapping.search.placement import pinned_places
from neurosim.network.model import Network
from neurosim.results.schema import Result, Setup

if TYPE_CHECKING:
    from numpy.typing import ArrayLike
    from torch import Tensor, nn


@public()
def run(
    network: NetworkLike | None = None,
    data: DataLike | None = None,
    hardware: ChipLike = DEFAULT_PRESET,
    *,
    step_time: float | str | None = None,
    sample_kind: str | None = None,
    mapping: CoreMapping | PathLike | None = None,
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
    numerics = checked_choice(Option("numerics"), numerics, get_args(Numerics))
    timing = checked_choice(Option("timing"), timing, get_args(TimingModel))
    n_threads, clock = thread_count(threads), PhaseTimer()
    with clock.phase("load"):
        trained, inputs = network_and_inputs(network, data)
        inputs = replace(inputs, data=inputs.data.described(step_time, sample_kind))
        chip, goal = load_hardware(hardware), as_goal(mapper, inputs)
        budget = TimingBudget.of(timed_samples, goal.seed)

    # A broken cluster is found before the mapper works, which may take minutes.
    with nullcontext() if scheduler is None else connect(scheduler) as cluster:
        with clock.phase("map"):
            split = keep_on_host(trained, host)
            deployment, fitted = deploy_and_map(split, chip, goal, inputs, numerics, mapping, n_threads)
            mapped = fitted.mapped
        with clock.phase("load"):
            ann_input = AnnInput.of(trained, inputs)
            ann_basis = describe_ann_basis(ann_workload(mapped, ann_input))

        def one_pass(deployed: DeployedNetwork, *nocs: AnyNocModel) -> tuple[Activity, list[Timing]]:
            if cluster:
                return simulate_on(cluster, deployed, inputs, progress, *nocs)
            return simulate(deployed, inputs, n_threads, progress, *nocs)

        with clock.phase("simulate"):
            (n_timed,) = budget.sizes([mapped], inputs, n_threads)
            recorder = DetailRecorder(
                mapped, timing, inputs.lengths[budget.chosen(n_timed, inputs.samples)], inputs.steps
            )
        with clock.phase("explain"):
            recorder.price_events()
        with clock.phase("simulate"):
            activity, (timed,) = one_pass(mapped.deployed, budget.sampled(recorder.noc, n_timed, inputs.samples))
            fields = cost_fields(fitted, activity, timed, ann_input, effects=recorder.effects) | size_fields(
                inputs, activity
            )
        with clock.phase("compare"):
            fields |= compare_stages(deployment, activity, inputs, lambda deployed: one_pass(deployed)[0])

    assert isinstance(timed, TimingHistory)
    with clock.phase("explain"):
        details = DetailsBuilder(
            recorder, activity, timed, inputs.data.labels, fields["energy_j"].total is not None
        ).details()
        hashes = file_hashes(network, inputs.data.name, hardware, mapping)
        hashes |= content_hashes(trained, inputs, activity, fitted.mapping)
        setup = Setup(
            **source_fields(trained, inputs, chip),
            **mapper_fields(mapping, goal),
            numerics=numerics,
            timing=timing,
            ann_basis=ann_basis,
            hashes=hashes,
        )
        notes = notes_on_reading(trained, inputs) + notes_on_deploying(deployment, mapped.deployed, chip)
        result = Result(**fields, notes=list(map(respelt, notes)), setup=setup, details=details, wall_s=clock.wall_s)
        result.notes += map(respelt, notes_on_result(mapped, result))
        for question in result.ann.open_questions:
            question.remedy = respelt(question.remedy)
    if advice:
        with clock.phase("advise"):
            adviser = Adviser(deployment, mapped, inputs, None if mapping else goal, timing, activity, timed, result)
            details.advice = adviser.advise(n_threads)
    return result


@public()
def fit_network(
    network: NetworkLike,
    hardware: ChipLike = DEFAULT_PRESET,
    *,
    data: DataLike | None = None,
    host: HostLayers = None,
    **mapper: Unpack[MapperOptions],
) -> FittedNetwork:
    """The `mapping` that `run` would find with the same keywords, and its `fit`.

    Without `data`, the input is taken to be spikes.
    """
    trained, inputs = (as_network(network), None) if data is None else network_and_inputs(network, data)
    goal, chip = as_goal(mapper, inputs), load_hardware(hardware)
    deployment, fitted = deploy_and_map(keep_on_host(trained, host), chip, goal, inputs)
    notes = notes_on_reading(trained, inputs) + notes_on_deploying(deployment, fitted.mapped.deployed, chip)
    return replace(fitted, notes=tuple(map(respelt, notes)))


@public()
def map_network(
    network: NetworkLike,
    hardware: ChipLike = DEFAULT_PRESET,
    *,
    data: DataLike | None = None,
    host: HostLayers = None,
    **mapper: Unpack[MapperOptions],
) -> CoreMapping:
    return fit_network(network, hardware, data=data, host=host, **mapper).mapping


@public()
def trace(
    network: NetworkLike,
    data: DataLike,
    hardware: ChipLike | None = None,
    *,
    potentials: bool = False,
    host: HostLayers = None,
    threads: int | None = None,
) -> dict[str, Floats]:
    """What each layer puts out, or its `potentials` after each step, as [samples, steps, ...].

    As trained, or in the arithmetic of the `hardware`. Either way, potentials are in the trained network's units.
    """
    deployed, inputs = _prepare(network, data, hardware, host)
    return record_traces(deployed, inputs, potentials, threads)


@public()
def outputs(
    network: NetworkLike,
    data: DataLike,
    hardware: ChipLike | None = None,
    *,
    host: HostLayers = None,
    threads: int | None = None,
) -> Doubles:
    """The outputs as they are read out, by default summed over the steps, as [samples, output neurons].

    As trained, or on the `hardware`.
    """
    deployed, inputs = _prepare(network, data, hardware, host)
    return run_dynamics(Dynamics(deployed, inputs), inputs, [[]] * thread_count(threads)).outputs


@public()
def count(network: NetworkLike, data: DataLike, *, threads: int | None = None) -> dict[str, int]:
    """The trained network's spikes and operations over all samples, under the names that a result's `counts` has."""
    written, inputs = network_and_inputs(network, data)
    trained = in_equivalent_form(written, inputs.data.real_valued)
    deployed = DeployedNetwork.unscheduled(trained, inputs.data.real_valued)
    activity, _ = simulate(deployed, inputs, thread_count(threads))
    counts = {"spikes": activity.trained_spikes(), "synaptic_ops": 0, "macs": 0}
    counts["input_events"] = sum(int(activity.events[trained.span(p.name)].sum()) for p in trained.inputs)
    for projection in (p for p in deployed.routed if not p.is_added):
        operations = activity.events[trained.span(projection.source)] @ projection.connectivity.fan_out()
        counts["macs" if deployed.sends_values(projection.source) else "synaptic_ops"] += int(operations)
    return counts | {"effective_acs": int(activity.outcome.effective_acs.sum())}


def _prepare(
    network: NetworkLike, data: DataLike, chip: ChipLike | None, host: HostLayers = None
) -> tuple[DeployedNetwork, Inputs]:
    trained, inputs = network_and_inputs(network, data)
    if chip is None:
        return DeployedNetwork.unscheduled(trained, inputs.data.real_valued), inputs
    offered = candidate_deployments(keep_on_host(trained, host), load_hardware(chip), inputs, "chip", second_is_as_near)
    return deployment_of_run(offered, as_goal({}, inputs), inputs).deployed, inputs


@public()
@protecting_inputs()
def probe(
    network: NetworkLike | None = None,
    data: DataLike | None = None,
    hardware: ChipLike = DEFAULT_PRESET,
    *,
    layers: str | Sequence[str] | None = None,
    host: HostLayers = None,
    numerics: Numerics = "chip",
    threads: int | None = None,
    out: PathLike | None = None,
    overwrite: bool = False,
    **mapper: Unpack[MapperOptions],
) -> Probed:
    """`LAYER.spikes` and `LAYER.potentials` as [samples, steps, ...], which `out` gets as an `.npz`.

    Potentials are those after each step, in the trained network's units. A layer that does not spike has only them.
    The neurons are those that `run` would take with the same options of the `mapper`.
    """
    if out is not None:
        check_writable(Path(out), overwrite)
    trained, inputs = network_and_inputs(network, data)
    numerics = checked_choice(Option("numerics"), numerics, get_args(Numerics))
    chip = load_hardware(hardware)
    goal = as_goal(mapper, inputs)
    asked = [layers] if isinstance(layers, str) else list(layers or ())
    named = [*asked, *dict(goal.pins)]
    offered = candidate_deployments(keep_on_host(trained, host), chip, inputs, numerics, second_is_as_near, named=named)
    deployment = deployment_of_run(offered, goal, inputs)
    deployed = deployment.deployed
    on_chip = deployed.network
    pinned_places(goal, on_chip, chip)
    every_layer = (layer.name for layer in on_chip.populations if not layer.is_input)
    names = asked or list(every_layer)
    for name in (name for name in names if name not in on_chip.index):
        raise InputError(Option("layers", name), f": there is no such layer. {suggest(name, on_chip.index)}")
    if (values := inputs.samples * inputs.steps * sum(on_chip[name].size for name in set(names))) > MAX_VALUES:
        raise InputError(
            f"that is {values:,} neuron steps, past the limit of {MAX_VALUES:,}. ",
            with_options("Cut it with {layers} or {samples}."),
        )
    dynamics = Dynamics(deployed, inputs, keep_potentials=True)
    spiking = [name for name in names if not deployed.sends_values(name)]
    stateful = [name for name in names if name not in spiking or not on_chip[name].is_input]
    spikes, potentials = (
        TraceRecorder(dynamics, inputs.samples, spiking),
        TraceRecorder(dynamics, inputs.samples, stateful, True),
    )
    outcome = run_dynamics(dynamics, inputs, [[spikes, potentials]] * thread_count(threads))
    arrays: dict[str, Any] = {
        f"{name}.{kind}": flat.astype(dtype, copy=False).reshape(*flat.shape[:2], *on_chip[name].shape)
        for kind, recorder, dtype in (("spikes", spikes, np.uint16), ("potentials", potentials, np.float32))
        for name, flat in recorder.traces.items()
    }
    probed = Probed(arrays)
    notes = [
        *notes_on_reading(trained, inputs),
        *notes_on_deploying(deployment, deployed, chip),
        *notes_on_overflows(chip, int(outcome.overflows.sum())),
    ]
    probed.notes = list(map(respelt, notes))
    if out is not None:
        file = io.BytesIO()
        np.savez_compressed(file, **arrays)
        write_whole(Path(out), file.getvalue(), overwrite)
    return probed


@public()
@protecting_inputs()
def timeline(
    network: NetworkLike | None = None,
    data: DataLike | None = None,
    hardware: ChipLike = DEFAULT_PRESET,
    *,
    sample: int = 0,
    window: str | tuple[int, int] = (0, 10),
    mapping: CoreMapping | PathLike | None = None,
    host: HostLayers = None,
    numerics: Numerics = "chip",
    out: PathLike | None = None,
    overwrite: bool = False,
    **mapper: Unpack[MapperOptions],
) -> dict[str, Any]:
    """The trace of one sample's chip steps in `window`, as `run` times them. Time starts with the window.

    Its `otherData` has the `notes` that `run` would give.
    """
    if out is not None:
        check_writable(Path(out), overwrite)
    trained, inputs = network_and_inputs(network, data)
    chip, numerics = load_hardware(hardware), checked_choice(Option("numerics"), numerics, get_args(Numerics))
    goal = as_goal(mapper, inputs)
    if not 0 <= sample < inputs.samples:
        raise InputError(Option("sample"), f" is {sample}, but the samples count from 0 to {inputs.samples - 1}.")
    first, stop = window_bounds(window)
    deployment, fitted = deploy_and_map(keep_on_host(trained, host), chip, goal, inputs, numerics, mapping)
    mapped = fitted.mapped
    streamed = replace(inputs, data=inputs.data.head(sample + 1))
    dynamics = Dynamics(mapped.deployed, streamed)
    chip_steps = int(dynamics.index.chip_steps[sample])
    if first >= chip_steps:
        raise InputError(Option("window"), f" starts at {first}, but the chip steps count from 0 to {chip_steps - 1}.")
    tracer = TimelineTracer(mapped, int(dynamics.index.starts[sample]), range(first, min(stop, chip_steps)))
    outcome = run_dynamics(dynamics, streamed, [[tracer]])
    notes = [
        *notes_on_reading(trained, streamed),
        *notes_on_deploying(deployment, mapped.deployed, chip),
        *notes_on_overflows(chip, int(outcome.overflows.sum())),
        *notes_on_overruns(tracer.overruns),
    ]
    events = [*track_names(mapped), *tracer.events]
    trace = {"displayTimeUnit": "ns", "otherData": {"notes": list(map(respelt, notes))}, "traceEvents": events}
    if out is not None:
        write_whole(Path(out), json.dumps(trace, separators=(",", ":")), overwrite)
    return trace


@public()
def from_torch(model: "nn.Module", example_input: "Tensor | ArrayLike") -> Network:
    """Follow one forward pass of `model` in evaluation mode, and check the network against the spikes that it gave.

    `example_input` is a small batch, as the model takes it. The model is left as it was.
    """
    need_torch("from_torch")
    from neurosim.experiment.torch_check import checked_network

    with errors_at(type(model).__name__):
        return checked_network(model, example_input)
