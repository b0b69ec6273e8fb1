"""What a reader of a result must be told of how it came about."""

from collections.abc import Iterator

from neurosim.cost.ann_verdict import SILENT
from neurosim.cost.estimates import CONFIDENCE
from neurosim.data.inputs import Inputs
from neurosim.deploy.axons import Placement
from neurosim.deploy.deployment import Deployment
from neurosim.deploy.pipeline import Pipeline
from neurosim.hardware.schema import Hardware
from neurosim.network.model import Network
from neurosim.result import Result
from neurosim.simulation.budget import FEWEST_TIMED


def notes_on_reading(trained: Network, inputs: Inputs | None) -> list[str]:
    """How the network and the data were read. Some of it is known only once the data has been streamed."""
    return [*trained.notes, *(inputs.data.notes if inputs else ())]


def notes_on_deploying(deployment: Deployment, pipeline: Pipeline, chip: Hardware) -> list[str]:
    """What the chip makes of the network. `pipeline` is the deployment's, or the one that its mapping extended."""
    return [*deployment.notes, *pipeline.notes, *_on_chip(pipeline, chip)]


def notes_on_result(placement: Placement, result: Result) -> list[str]:
    return [*_on_figures(placement, result), *_on_sampling(placement, result)]


def notes_on_overflows(chip: Hardware, overflows: int) -> Iterator[str]:
    if overflows:
        yield (
            f"A {chip.bits.potential}-bit state overflowed in {overflows:,} neuron update(s). A step's inputs are "
            "summed first here, so a chip that saturates after each spike may give other spikes."
        )


def notes_on_overruns(overruns: int, is_estimate: bool = False) -> Iterator[str]:
    if overruns:
        about = "An estimated " if is_estimate else ""
        yield f"{about}{overruns:,} step(s) overran the tick and were stretched; the real chip would err."


def _on_chip(pipeline: Pipeline, chip: Hardware) -> Iterator[str]:
    if chip.caveat:
        yield chip.caveat
    if hosted := ", ".join(f"'{layer.name}'" for layer in pipeline.network.host_layers):
        yield f"The host runs {hosted}, as trained. That work is counted apart, and is in no energy, time or memory."
    senders = dict.fromkeys(p.source for p in pipeline.routed if pipeline.sends_values(p.source))
    for pool in (name for name in senders if pipeline.network[name].takes_max):
        yield (
            f"The max pool '{pool}' takes real values, so they and their maxima travel as packets in every step. That "
            "can cost several times as much as an average pool, or a max pool behind the neurons."
        )
    if rounded := chip.rounded_times():
        yield f"Rounded up to whole clock cycles: {', '.join(rounded)}."


def _on_figures(placement: Placement, result: Result) -> Iterator[str]:
    chip = placement.hardware
    if result.is_silent:
        yield f"As deployed, {SILENT.reason}, so its costs are those of doing nothing. {SILENT.remedy}"
    if result.energy_j.total is None:
        yield f"Energy is unknown, as {chip.name} lacks prices. 'neurosim hw calibrate' fits them to your board."
    yield from notes_on_overflows(chip, result.counts["overflows"])
    yield from notes_on_overruns(result.counts["overruns"], is_estimate=bool(result.estimate))
    if diverged := [
        name for name, stage in ({"trained": result.trained} | result.stages).items() if stage.spikes is None
    ]:
        yield (
            f"Before it has the chip's limits, the network diverges (stages: {', '.join(diverged)}), so there is "
            "nothing to compare with. Check the input's scale, --from and --dt."
        )


def _on_sampling(placement: Placement, result: Result) -> Iterator[str]:
    if not (timed := result.estimate):
        return
    yield (
        f"Only {timed.samples:,} of the {result.samples:,} samples were timed, drawn at random. Latency, static "
        "energy, power, stalls, overruns, the bottleneck and the costs by step and by sample are estimates from them. "
        "Accuracy, the other counts and dynamic energy are exact. '--timed-samples all' times every sample."
    )
    if timed.samples < FEWEST_TIMED:
        yield f"With under {FEWEST_TIMED} timed samples, the {CONFIDENCE:.0%} interval may be too narrow."
    if placement.hardware.sync.tick and not result.counts["overruns"]:
        yield "No timed step overran the tick, but a step of another sample may."
