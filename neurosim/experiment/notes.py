"""What a result says of how it came about: its notes, and the hashes and versions by which two runs are told apart."""

import hashlib
import os
import platform
from collections.abc import Iterator
from pathlib import Path

import numba
import numpy as np
import scipy

from neurosim.common.digests import digest
from neurosim.common.messages import Message, with_options
from neurosim.cost.ann_verdict import SILENT
from neurosim.cost.uncertainty import CONFIDENCE
from neurosim.data.dataset import Inputs
from neurosim.deploy.deployment import Deployment
from neurosim.deploy.schedule import DeployedNetwork
from neurosim.engine.activity import Activity
from neurosim.experiment.config import FEWEST_TIMED
from neurosim.hardware.chip import Chip
from neurosim.mapping.axon_table import MappedNetwork
from neurosim.mapping.core_mapping import CoreMapping
from neurosim.network.model import Network
from neurosim.results.schema import Result


def notes_on_reading(trained: Network, inputs: Inputs | None) -> list[str]:
    """How the network and the data were read. Some of it is known only once the data has been streamed."""
    return [*trained.notes, *(inputs.data.notes if inputs else ())]


def notes_on_deploying(deployment: Deployment, deployed: DeployedNetwork, chip: Chip) -> list[str]:
    """What the chip makes of the network. `deployed` is the deployment's, or the one that its mapping extended."""
    return [*deployment.notes, *deployed.notes, *_on_chip(deployed, chip)]


def notes_on_result(mapped: MappedNetwork, result: Result) -> list[str]:
    return [*_on_figures(mapped, result), *_on_sampling(mapped, result)]


def notes_on_overflows(chip: Chip, overflows: int) -> Iterator[str]:
    if overflows:
        yield (
            f"A {chip.bits.potential}-bit state overflowed in {overflows:,} neuron update(s). A step's inputs are "
            "summed first here, so a chip that saturates after each spike may give other spikes."
        )


def notes_on_overruns(overruns: int, is_estimate: bool = False) -> Iterator[str]:
    if overruns:
        about = "An estimated " if is_estimate else ""
        yield f"{about}{overruns:,} step(s) overran the tick and were stretched; the real chip would err."


def _on_chip(deployed: DeployedNetwork, chip: Chip) -> Iterator[str]:
    if chip.caveat:
        yield chip.caveat
    if hosted := ", ".join(f"'{layer.name}'" for layer in deployed.network.host_layers):
        yield f"The host runs {hosted}, as trained. That work is counted apart, and is in no energy, time or memory."
    senders = dict.fromkeys(p.source for p in deployed.routed if deployed.sends_values(p.source))
    for pool in (name for name in senders if deployed.network[name].takes_max):
        yield (
            f"The max pool '{pool}' takes real values, so they and their maxima travel as packets in every step. That "
            "can cost several times as much as an average pool, or a max pool behind the neurons."
        )
    if rounded := chip.rounded_times():
        yield f"Rounded up to whole clock cycles: {', '.join(rounded)}."


def _on_figures(mapped: MappedNetwork, result: Result) -> Iterator[str]:
    chip = mapped.chip
    if result.is_silent:
        yield Message(f"As deployed, {SILENT.reason}, so its costs are those of doing nothing. ", SILENT.remedy)
    if result.energy_j.total is None:
        yield f"Energy is unknown, as {chip.name} lacks prices. 'neurosim hw calibrate' fits them to your board."
    yield from notes_on_overflows(chip, result.counts["overflows"])
    yield from notes_on_overruns(result.counts["overruns"], is_estimate=bool(result.estimate))
    if diverged := [
        name for name, stage in ({"trained": result.trained} | result.stages).items() if stage.spikes is None
    ]:
        yield (
            Message(
                f"Before it has the chip's limits, the network diverges (stages: {', '.join(diverged)}), so there is "
                "nothing to compare with. ",
                with_options("Check the input's scale, {framework} and {dt}."),
            )
        )


def _on_sampling(mapped: MappedNetwork, result: Result) -> Iterator[str]:
    if not (timed := result.estimate):
        return
    yield (
        Message(
            f"Only {timed.samples:,} of the {result.samples:,} samples were timed, drawn at random. Latency, static "
            "energy, power, stalls, overruns, the bottleneck and the costs by step and by sample are estimates from "
            "them. Accuracy, the other counts and dynamic energy are exact. ",
            with_options("{timed_samples:all} times every sample."),
        )
    )
    if timed.samples < FEWEST_TIMED:
        yield f"With under {FEWEST_TIMED} timed samples, the {CONFIDENCE:.0%} interval may be too narrow."
    if mapped.chip.sync.tick and not result.counts["overruns"]:
        yield "No timed step overran the tick, but a step of another sample may."


MOST_HASHED_BYTES = 2**28
"""A larger file may take longer to hash than its first samples take to run."""
VERSIONS = {"python": platform.python_version(), "numpy": np.__version__}
VERSIONS |= {"scipy": scipy.__version__, "numba": numba.__version__}


def file_hashes(*sources: object) -> dict[str, str]:
    """As `sha256sum` gives them, for those that name a file."""
    hashes = {}
    for path in (Path(source) for source in sources if isinstance(source, str | os.PathLike)):
        if path.is_file() and path.stat().st_size <= MOST_HASHED_BYTES:
            with path.open("rb") as file:
                hashes[f"file {path}"] = hashlib.file_digest(file, "sha256").hexdigest()
    return hashes


def content_hashes(network: Network, inputs: Inputs, activity: Activity, mapping: CoreMapping) -> dict[str, str]:
    """These need no file. The input is known by each input neuron's number of events, and the labels."""
    deployed = activity.deployed.network
    contents = {
        "network as read": [network.populations, network.projections],
        "input counts": [activity.events[: deployed.starts[len(deployed.inputs)]], inputs.data.labels],
        "mapping": [mapping.places, mapping.layers],
    }
    return {name: digest(content) for name, content in contents.items()}
