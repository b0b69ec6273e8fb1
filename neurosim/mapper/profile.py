"""The activity that guides the mapper: that of the network as trained, on the first few samples."""

from collections.abc import Hashable
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from neurosim.arrays import Floats, Ints
from neurosim.data.inputs import Inputs
from neurosim.deploy.pipeline import Pipeline
from neurosim.engine.dynamics import Dynamics, Window
from neurosim.engine.observers import Tally
from neurosim.engine.program import slots
from neurosim.engine.runner import stream

MAX_SAMPLES = 16
MAX_FRAMES = 128
_UPDATES = 2**24
"""Samples are taken until they make this many neuron updates."""
_KEPT_VALUES = 2**24


@dataclass(frozen=True, eq=False)
class Profile:
    """Neurons are numbered over the whole network, and rates are per chip step."""

    layout: Hashable
    events: Floats
    firing: Floats
    """The share of steps with any event."""
    active: Floats
    frames: NDArray[np.uint16]
    """[frame, neuron]: some chip steps, as in `Window.activity`."""
    loading_s: float = 0.0

    def suits(self, pipeline: Pipeline) -> bool:
        """False where another chip has split the layers in another way."""
        return self.layout == _layout(pipeline)


def _layout(pipeline: Pipeline) -> Hashable:
    network = pipeline.network
    populations = tuple((p.name, p.shape, pipeline.depths[p.name]) for p in network.populations)
    return populations, tuple((p.source, p.target, p.delay) for p in network.projections)


class _Keeper:
    def __init__(self, wanted: Ints, n_slots: int) -> None:
        self._wanted, self.frames = wanted, np.zeros((len(wanted), n_slots), np.uint16)

    def add(self, window: Window) -> None:
        own = self._wanted - window.first_frame
        inside = (own >= 0) & (own < len(window.activity))
        self.frames[inside] = window.activity[own[inside]]


def measure_profile(pipeline: Pipeline, inputs: Inputs) -> Profile:
    dynamics = Dynamics(pipeline, inputs.steps)
    samples = int(np.clip(_UPDATES // (dynamics.n_slots * dynamics.chip_steps), 1, MAX_SAMPLES))
    head = replace(inputs, data=inputs.data.head(samples))
    n_frames = head.samples * dynamics.chip_steps
    n_kept = min(n_frames, MAX_FRAMES, max(_KEPT_VALUES // dynamics.n_slots, 32))
    # One frame at random from each stretch: a fixed stride could fall in step with the network's rhythm.
    edges = np.arange(n_kept + 1) * n_frames // n_kept
    keeper = _Keeper(np.random.default_rng(0).integers(edges[:-1], edges[1:]), dynamics.n_slots)
    tally, slot = Tally(dynamics.n_slots), slots(pipeline.network)
    outcome = stream(dynamics, head, [[tally, keeper]])
    events, active, firing = (tally.totals[:, slot] / n_frames).astype(np.float32)
    return Profile(_layout(pipeline), events, firing, active, keeper.frames.take(slot, axis=1), outcome.loading_s)
