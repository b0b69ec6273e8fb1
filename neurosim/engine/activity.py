"""One pass over a data set, and what is kept of it."""

from dataclasses import dataclass

import numpy as np

from neurosim.arrays import Ints
from neurosim.data.inputs import Inputs
from neurosim.deploy.pipeline import Pipeline
from neurosim.engine.dynamics import Dynamics
from neurosim.engine.fabric import Timing
from neurosim.engine.observers import Tally
from neurosim.engine.program import slots
from neurosim.engine.runner import Observer, Outcome, Progress, stream
from neurosim.engine.sampling import AnyFabric


@dataclass(frozen=True)
class Activity:
    """Nothing here depends on the mapping, the timing or the prices."""

    pipeline: Pipeline
    outcome: Outcome
    frames: int
    """The chip steps of all samples."""
    steps: int
    """Of the longest sample."""
    events: Ints
    """For each neuron of the network, its spikes or non-zero values."""
    active: Ints
    firing: Ints
    """The steps in which it had any event."""

    @property
    def samples(self) -> int:
        return len(self.outcome.outputs)

    @property
    def chip_steps(self) -> int:
        """Of the longest sample."""
        return self.steps + self.pipeline.depth

    @property
    def mean_chip_steps(self) -> float:
        return self.frames / self.samples

    @property
    def mean_steps(self) -> float:
        return (self.frames - self.samples * self.pipeline.depth) / self.samples

    def layer_spikes(self) -> dict[str, int]:
        network = self.pipeline.network
        return {
            layer.name: 0
            if self.pipeline.sends_values(layer.name)
            else int(self.events[network.span(layer.name)].sum())
            for layer in network.populations
            if not layer.is_input
        }

    def trained_spikes(self) -> int:
        """Those of all layers but the added ones."""
        network = self.pipeline.network
        return sum(spikes for name, spikes in self.layer_spikes().items() if not network[name].is_added)

    def is_silent(self) -> bool:
        """Whether, over all the samples, the output stays at 0, or no neuron fires although some could."""
        layers = [p for p in self.pipeline.network.populations if p.neuron and p.neuron.threshold is not None]
        spikes = self.layer_spikes()
        never_fires = bool(layers) and not any(spikes[layer.name] for layer in layers)
        return never_fires or not self.outcome.outputs.any()

    def classify(self) -> tuple[Ints, int, int]:
        """Each sample's class by the first output, and the numbers of ties and of silent outputs."""
        network = self.pipeline.network
        scores = self.outcome.outputs[:, : network[network.outputs[0]].size]
        silent = ~scores.any(axis=1)
        tied = (scores == scores.max(axis=1, keepdims=True)).sum(axis=1) > 1
        return scores.argmax(axis=1), int((tied & ~silent).sum()), int(silent.sum())


def simulate(
    pipeline: Pipeline, inputs: Inputs, threads: int, progress: Progress | None = None, *fabrics: AnyFabric
) -> tuple[Activity, list[Timing]]:
    """The spikes, and their timing on each of the `fabrics`."""
    dynamics = Dynamics(pipeline, inputs)
    tallies = [Tally(dynamics.n_slots) for _ in range(threads)]
    watches = [[fabric.stopwatch(dynamics.index) for fabric in fabrics] for _ in range(threads)]
    observers: list[list[Observer]] = [[tally, *own] for tally, own in zip(tallies, watches, strict=True)]
    outcome = stream(dynamics, inputs, observers, progress)
    events, active, firing = np.sum([tally.totals for tally in tallies], axis=0)[:, slots(pipeline.network)]
    timings = [sum((watch.timing for watch in rest), first.timing) for first, *rest in zip(*watches, strict=True)]
    frames = dynamics.index.n_frames
    return Activity(pipeline, outcome, frames, inputs.steps, events, active, firing), timings
