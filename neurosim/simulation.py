"""The way through: deploy, map, simulate, price."""

import time
from dataclasses import dataclass
from typing import Literal, TypeVar, cast, get_args

import numpy as np
from numpy.typing import ArrayLike

from neurosim import __version__
from neurosim.arrays import Doubles, Floats, Ints
from neurosim.cost import ann
from neurosim.cost.breakdown import Breakdown
from neurosim.cost.counting import count_events
from neurosim.data.inputs import Dataset, Inputs, load_data
from neurosim.deploy.axons import Placement
from neurosim.deploy.limits import Usage, check_delays, check_usage, measure_usage
from neurosim.deploy.mapping import Mapping, read_mapping
from neurosim.deploy.numerics import for_chip
from neurosim.deploy.pipeline import Pipeline, skew
from neurosim.engine.dynamics import Dynamics
from neurosim.engine.fabric import Fabric, Stopwatch, Timing, TimingModel
from neurosim.engine.observers import Recorder, Tally
from neurosim.engine.program import slots
from neurosim.engine.runner import Observer, Outcome, Progress, stream, thread_count
from neurosim.errors import InputError, suggest
from neurosim.example import example_data, example_network
from neurosim.files import PathLike
from neurosim.hardware.loading import DEFAULT_PRESET, load_hardware
from neurosim.hardware.schema import Hardware
from neurosim.mapper.partition import find_mapping
from neurosim.network.loading import load_network
from neurosim.network.model import Network
from neurosim.result import Result, Setup, Trained, WallTime

Numerics = Literal["chip", "float"]
NetworkLike = Network | PathLike
DataLike = Dataset | PathLike | ArrayLike
HardwareLike = Hardware | PathLike
_Word = TypeVar("_Word", bound=str)


def run(
    network: NetworkLike | None = None,
    data: DataLike | None = None,
    hardware: HardwareLike = DEFAULT_PRESET,
    *,
    mapping: Mapping | PathLike | None = None,
    max_cores: int | None = None,
    numerics: Numerics = "chip",
    timing: TimingModel = "cycle",
    threads: int | None = None,
    progress: Progress | None = None,
) -> Result:
    """Map a network onto a chip and simulate it on the data. Without a network, run the built-in example."""
    numerics = _choice("--numerics", numerics, get_args(Numerics))
    timing = _choice("--timing", timing, get_args(TimingModel))
    n_threads, started = thread_count(threads), time.perf_counter()
    trained, inputs = _load(network, data)
    chip = load_hardware(hardware)
    placed = mapping if mapping is None or isinstance(mapping, Mapping) else read_mapping(mapping, trained)
    loaded = time.perf_counter()

    deployed, changes = for_chip(trained, chip) if numerics == "chip" else (trained, [])
    pipeline = skew(deployed, inputs.data.real_valued)
    placement, usage = _place(pipeline, chip, placed, max_cores)
    mapped = time.perf_counter()

    activity = _simulate(pipeline, inputs, n_threads, progress, Fabric(placement, timing))
    reference = activity
    if pipeline.network is not trained:
        reference = _simulate(Pipeline.unskewed(trained, inputs.data.real_valued), inputs, n_threads, progress)
    chip_steps = inputs.steps + pipeline.depth
    counts = count_events(
        placement, activity.events, activity.active, activity.outcome.effective_acs, inputs.samples * chip_steps
    )
    peak_spikes = dict(zip(trained.index, activity.outcome.peak_spikes.tolist(), strict=True))
    costs = Breakdown(placement, usage, counts, sum(activity.timings[1:], activity.timings[0]), peak_spikes)

    predictions, ties, silent = activity.classify()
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
        ann_basis=ann.BASIS,
    )
    return Result(
        **costs.result_fields(),
        samples=inputs.samples,
        steps=inputs.steps,
        chip_steps=chip_steps,
        accuracy=_accuracy(predictions, inputs),
        ties=ties,
        silent=silent,
        predictions=predictions.tolist(),
        trained=_as_trained(reference, predictions, inputs),
        notes=[*trained.notes, *inputs.data.notes, *changes, *pipeline.notes, *_caveats(placement, costs.timing)],
        setup=setup,
        wall_s=WallTime(
            load=loaded - started + activity.outcome.loading_s,
            map=mapped - loaded,
            simulate=time.perf_counter() - mapped - activity.outcome.loading_s,
        ),
    )


def map_network(
    network: NetworkLike,
    hardware: HardwareLike = DEFAULT_PRESET,
    *,
    data: DataLike | None = None,
    max_cores: int | None = None,
) -> Mapping:
    """The mapping that `run` would find. Without `data`, the input is taken to be spikes."""
    real_input = data is not None and _load(network, data)[1].data.real_valued
    return _place(skew(_network(network), real_input), load_hardware(hardware), None, max_cores)[0].mapping


def trace(network: NetworkLike, data: DataLike, *, threads: int | None = None) -> dict[str, Floats]:
    """What each layer of the trained network puts out, as [samples, steps, ...]: spikes, or else potentials."""
    trained, inputs = _load(network, data)
    dynamics = Dynamics(Pipeline.unskewed(trained, inputs.data.real_valued), inputs.steps, keep_potentials=True)
    recorder = Recorder(dynamics, inputs.samples, [layer.name for layer in trained.layers])
    stream(dynamics, inputs, [[recorder]] * thread_count(threads))
    return {name: flat.reshape(*flat.shape[:2], *trained[name].shape) for name, flat in recorder.traces.items()}


def outputs(network: NetworkLike, data: DataLike, *, threads: int | None = None) -> Doubles:
    """The trained network's outputs, summed over the steps, as [samples, output neurons]. No chip is involved."""
    trained, inputs = _load(network, data)
    dynamics = Dynamics(Pipeline.unskewed(trained, inputs.data.real_valued), inputs.steps)
    return stream(dynamics, inputs, [[]] * thread_count(threads)).outputs


def _choice(option: str, value: _Word, choices: tuple[str, ...]) -> _Word:
    if value.lower() not in choices:
        raise InputError(f"{option} {value} is unknown. {suggest(value, choices)}")
    return cast(_Word, value.lower())


def _network(network: NetworkLike | None) -> Network:
    if network is None:
        return example_network()
    return network if isinstance(network, Network) else load_network(network)


def _load(network: NetworkLike | None, data: DataLike | None) -> tuple[Network, Inputs]:
    loaded = _network(network)
    if data is None and network is not None:
        raise InputError("a network needs data to run on. Add --input, with an .npz or .npy file.")
    dataset = example_data() if data is None else data if isinstance(data, Dataset) else load_data(data)
    inputs = dataset.for_inputs({population.name: population.shape for population in loaded.inputs})
    output = loaded[loaded.outputs[0]]
    if dataset.labels is not None and dataset.labels.max() >= output.size:
        raise InputError(
            f"{dataset.name}: a label is {dataset.labels.max()}, but the output '{output.name}' has {output.size} "
            "neuron(s). Labels count from 0; leave them out if the network does not classify."
        )
    return loaded, inputs


def _place(
    pipeline: Pipeline, hardware: Hardware, mapping: Mapping | None, max_cores: int | None
) -> tuple[Placement, Usage]:
    if mapping is not None and max_cores is not None:
        raise InputError("--max-cores guides the automatic mapper. Leave out either it or --mapping.")
    check_delays(pipeline, hardware)
    mapping = mapping or find_mapping(pipeline, hardware, max_cores)
    mapping.check_covers(pipeline.network, hardware.mesh)
    placement = Placement(pipeline, hardware, mapping)
    usage = measure_usage(placement)
    check_usage(placement, usage)
    return placement, usage


@dataclass(frozen=True)
class _Activity:
    pipeline: Pipeline
    outcome: Outcome
    events: Ints
    active: Ints
    timings: list[Timing]

    def classify(self) -> tuple[Ints, int, int]:
        """Each sample's class by the first output, and the numbers of ties and of silent outputs."""
        network = self.pipeline.network
        scores = self.outcome.outputs[:, : network[network.outputs[0]].size]
        silent = ~scores.any(axis=1)
        tied = (scores == scores.max(axis=1, keepdims=True)).sum(axis=1) > 1
        return scores.argmax(axis=1), int((tied & ~silent).sum()), int(silent.sum())


def _simulate(
    pipeline: Pipeline, inputs: Inputs, threads: int, progress: Progress | None, fabric: Fabric | None = None
) -> _Activity:
    dynamics = Dynamics(pipeline, inputs.steps)
    tallies = [Tally(dynamics.n_slots) for _ in range(threads)]
    watches = [Stopwatch(fabric, inputs.samples, dynamics.chip_steps) for _ in range(threads) if fabric]
    observers: list[list[Observer]] = [[tally, *watches[i : i + 1]] for i, tally in enumerate(tallies)]
    outcome = stream(dynamics, inputs, observers, progress)
    events, active = np.sum([tally.totals for tally in tallies], axis=0)[:, slots(pipeline.network)]
    return _Activity(pipeline, outcome, events, active, [watch.timing for watch in watches])


def _accuracy(predictions: Ints, inputs: Inputs) -> float | None:
    return None if inputs.data.labels is None else float((predictions == inputs.data.labels).mean())


def _as_trained(reference: _Activity, deployed_predictions: Ints, inputs: Inputs) -> Trained:
    network, predictions = reference.pipeline.network, reference.classify()[0]
    spiking = [layer.name for layer in network.layers if not reference.pipeline.sends_values(layer.name)]
    return Trained(
        accuracy=_accuracy(predictions, inputs),
        spikes=sum(int(reference.events[network.span(name)].sum()) for name in spiking),
        agreement=float((predictions == deployed_predictions).mean()),
    )


def _caveats(placement: Placement, timing: Timing) -> list[str]:
    pipeline, chip, notes = placement.pipeline, placement.hardware, []
    senders = dict.fromkeys(p.source for p in pipeline.routed if pipeline.sends_values(p.source))
    if senders and not chip.neuron.real_values:
        notes.append(
            f"{chip.name} cannot send the real values of {', '.join(senders)}. They are priced as if it could, "
            "at the assumed energy.mac and time.mac."
        )
    if rounded := [key for key, duration in chip.durations() if chip.exact_cycles(duration) % 1]:
        notes.append(f"Rounded up to whole clock cycles: {', '.join(dict.fromkeys(rounded))}.")
    if timing.overruns:
        notes.append(f"{timing.overruns:,} step(s) overran the tick and were stretched; the real chip would err.")
    return notes
