"""The activity that guides the mapper: that of the network as trained, on a few samples from all over the data."""

from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from neurosim.arrays import Doubles, Floats, Ints
from neurosim.data.inputs import Inputs
from neurosim.deploy.pipeline import Pipeline
from neurosim.engine.dynamics import Dynamics, Window
from neurosim.engine.neurons import ACTIVE
from neurosim.engine.observers import Tally, spread_frames
from neurosim.engine.program import slots
from neurosim.engine.runner import stream

MAX_SAMPLES = 16
MAX_FRAMES = 1024
MAX_SCENARIOS = 16
_REGIONS = 16
_UPDATES = 2**24
"""Samples are taken until they make this many neuron updates."""
_KEPT_VALUES = 5 * 2**22


@dataclass(frozen=True, eq=False)
class Profile:
    """Neurons are numbered over the whole network, and rates are per chip step."""

    layout: Hashable
    events: Floats
    firing: Floats
    """The share of steps with any event."""
    active: Floats
    frames: NDArray[np.uint16]
    """Some chip steps, as in `Window.activity`."""
    spikes: "sparse.csr_array[np.float32]"
    """[neuron, frame]: their events."""
    scenario: Ints
    """For each frame, a number that it shares with those like it."""
    unseen_peak: float
    """How many times busier than the busiest frame a step of all the data is likely to get."""

    def suits(self, pipeline: Pipeline) -> bool:
        """False where another chip has split the layers in another way."""
        return self.layout == layout(pipeline)


def layout(pipeline: Pipeline) -> Hashable:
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
    updates_of_a_sample = pipeline.network.starts[-1] * (inputs.lengths.mean() + pipeline.depth)
    samples = int(np.clip(_UPDATES // updates_of_a_sample, 1, MAX_SAMPLES))
    drawn = inputs.fair_draw(samples)
    dynamics = Dynamics(pipeline, drawn)
    n_frames = dynamics.index.n_frames
    n_kept = min(n_frames, MAX_FRAMES, max(_KEPT_VALUES // dynamics.n_slots, 32))
    kept = spread_frames(n_frames, n_kept)
    keeper = _Keeper(kept, dynamics.n_slots)
    tally, slot = Tally(dynamics.n_slots), slots(pipeline.network)
    stream(dynamics, drawn, [[tally, keeper]])
    events, active, firing = (tally.totals[:, slot] / n_frames).astype(np.float32)
    frame, place = np.divmod(np.flatnonzero(keeper.frames > ACTIVE), dynamics.n_slots)
    counts, neuron = (keeper.frames[frame, place] >> 1).astype(np.float32), np.argsort(slot)[place]
    spikes = sparse.csr_array((counts, (neuron, frame)), (dynamics.n_slots, n_kept))
    load = _regional_load(pipeline, frame, place, counts, n_kept)
    peak = _unseen_peak(load.sum(axis=1), dynamics.index.locate(kept)[0], inputs.samples)
    return Profile(layout(pipeline), events, firing, active, keeper.frames, spikes, _cluster(load), peak)


def _unseen_peak(loads: Doubles, samples: Ints, n_samples: int) -> float:
    """From the frames' loads. The largest of n normal values lies about sqrt(2 ln n) deviations above their mean."""
    peaks = np.array([loads[samples == sample].max() for sample in np.unique(samples)])
    if not 1 < len(peaks) < n_samples or not peaks.any():
        return 1.0
    likely = peaks.mean() + peaks.std(ddof=1) * np.sqrt(2 * np.log(n_samples))
    return max(float(likely / peaks.max()), 1.0)


def _regional_load(pipeline: Pipeline, frame: Ints, slot: Ints, counts: Floats, n_frames: int) -> Doubles:
    """[frame, region]: the synapses that the events of each part of each layer reach."""
    network = pipeline.network
    sizes, fan_out = np.diff(network.starts), np.zeros(len(network.populations))
    for projection in network.projections:
        fan_out[network.index[projection.source]] += projection.connectivity.n_synapses
    layer = np.searchsorted(network.starts, slot, "right") - 1
    region = layer * _REGIONS + (slot - network.starts[layer]) * _REGIONS // sizes[layer]
    width = len(sizes) * _REGIONS
    load = np.bincount(frame * width + region, counts * (fan_out / sizes)[layer], n_frames * width)
    return load.reshape(n_frames, width).astype(float)


def _cluster(points: Doubles) -> Ints:
    """Halve the most scattered cluster across its main axis, until there are enough."""
    label, scatter = np.zeros(len(points), np.int64), [1.0]
    while len(scatter) < min(MAX_SCENARIOS, len(points) // 2) and max(scatter) > 0:
        old = int(np.argmax(scatter))
        own = np.flatnonzero(label == old)
        centred = points[own] - points[own].mean(axis=0)
        along = centred.sum(axis=1)
        for _ in range(3):
            along = (centred * (centred * np.sign(along)[:, None]).sum(axis=0)).sum(axis=1)
        if not along.min() <= 0 < along.max():
            scatter[old] = 0.0
            continue
        label[own[along > 0]] = len(scatter)
        scatter[old], new = (float(centred[side].var(axis=0).sum() * side.sum()) for side in (along <= 0, along > 0))
        scatter.append(new)
    return label
