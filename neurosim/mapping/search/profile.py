"""The activity that guides the mapper: that of the network as trained, on a few samples from all over the data."""

from collections.abc import Hashable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from neurosim.common.arrays import Doubles, Floats, Ints
from neurosim.data.dataset import Inputs
from neurosim.deploy.forms import ASSUMED_RATE
from neurosim.deploy.schedule import DeployedNetwork
from neurosim.engine.activity import ActivityCounter, run_dynamics, spread_frames
from neurosim.engine.dynamics.neurons import ACTIVE
from neurosim.engine.dynamics.program import neuron_slots
from neurosim.engine.dynamics.windows import DivergenceError, Dynamics, Window
from neurosim.hardware.chip import Chip

MAX_SAMPLES = 16
MAX_FRAMES = 1024
MAX_SCENARIOS = 16
_REGIONS = 16
_UPDATES = 2**24
"""Samples are taken until they make this many neuron updates."""
_KEPT_VALUES = 5 * 2**22


@dataclass(frozen=True, eq=False)
class ActivityProfile:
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

    def suits(self, deployed: DeployedNetwork) -> bool:
        """False where another chip has split the layers in another way."""
        return self.layout == profile_layout(deployed)


def profile_layout(deployed: DeployedNetwork) -> Hashable:
    network = deployed.network
    populations = tuple((p.name, p.shape, deployed.depths[p.name]) for p in network.populations)
    return populations, tuple((p.source, p.target, p.delay) for p in network.projections)


class _Keeper:
    def __init__(self, wanted: Ints, n_slots: int) -> None:
        self._wanted, self.frames = wanted, np.zeros((len(wanted), n_slots), np.uint16)

    def add(self, window: Window) -> None:
        own = self._wanted - window.first_frame
        inside = (own >= 0) & (own < len(window.activity))
        self.frames[inside] = window.activity[own[inside]]


def guiding_profile(deployed: DeployedNetwork, in_float: DeployedNetwork, inputs: Inputs) -> ActivityProfile:
    """Return the activity of the same layers `in_float`, so that a mapping does not depend on the chip's arithmetic.

    Where floats diverge, or leave the network with other layers, it is that of the `deployed` network itself.
    """
    if profile_layout(in_float) == profile_layout(deployed):
        with suppress(DivergenceError):
            return measure_profile(in_float, inputs)
    return measure_profile(deployed, inputs)


def measure_profile(deployed: DeployedNetwork, inputs: Inputs) -> ActivityProfile:
    updates_of_a_sample = deployed.network.starts[-1] * (inputs.lengths.mean() + deployed.depth)
    samples = int(np.clip(_UPDATES // updates_of_a_sample, 1, MAX_SAMPLES))
    drawn = inputs.fair_draw(samples)
    dynamics = Dynamics(deployed, drawn)
    n_frames = dynamics.index.n_frames
    n_kept = min(n_frames, MAX_FRAMES, max(_KEPT_VALUES // dynamics.n_slots, 32))
    kept = spread_frames(n_frames, n_kept)
    keeper = _Keeper(kept, dynamics.n_slots)
    tally, slot = ActivityCounter(dynamics.n_slots), neuron_slots(deployed.network)
    run_dynamics(dynamics, drawn, [[tally, keeper]])
    events, active, firing = (tally.totals[:, slot] / n_frames).astype(np.float32)
    frame, place = np.divmod(np.flatnonzero(keeper.frames > ACTIVE), dynamics.n_slots)
    counts, neuron = (keeper.frames[frame, place] >> 1).astype(np.float32), np.argsort(slot)[place]
    spikes = sparse.csr_array((counts, (neuron, frame)), (dynamics.n_slots, n_kept))
    load = _regional_load(deployed, frame, place, counts, n_kept)
    peak = _unseen_peak(load.sum(axis=1), dynamics.index.locate(kept)[0], inputs.samples)
    return ActivityProfile(
        profile_layout(deployed), events, firing, active, keeper.frames, spikes, _cluster(load), peak
    )


def _unseen_peak(loads: Doubles, samples: Ints, n_samples: int) -> float:
    """From the frames' loads. The largest of n normal values lies about sqrt(2 ln n) deviations above their mean."""
    peaks = np.array([loads[samples == sample].max() for sample in np.unique(samples)])
    if not 1 < len(peaks) < n_samples or not peaks.any():
        return 1.0
    likely = peaks.mean() + peaks.std(ddof=1) * np.sqrt(2 * np.log(n_samples))
    return max(float(likely / peaks.max()), 1.0)


def _regional_load(deployed: DeployedNetwork, frame: Ints, slot: Ints, counts: Floats, n_frames: int) -> Doubles:
    """[frame, region]: the synapses that the events of each part of each layer reach."""
    network = deployed.network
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


# A profile, boiled down to a few kinds of step.
#
# Balancing the mean load is not enough, as a step lasts as long as its busiest core; balancing single steps would fit
# their noise. So similar steps are pooled into scenarios, and what varies within one is treated as noise.


_UNSEEN_SHARE = 0.1
"""Other samples may wake neurons that these left silent, so each rate moves this far towards its layer's."""
_PRIOR_EVENTS = 4.0


@dataclass(frozen=True, eq=False)
class Scenarios:
    rate: Doubles
    """Each neuron's packets to one target in a mean step."""
    active: Doubles
    events: "sparse.csr_array[np.float32]"
    """[neuron, frame]"""
    scenario: Ints
    """Of each frame."""

    @classmethod
    def assumed(cls, deployed: DeployedNetwork) -> "Scenarios":
        populations = deployed.network.populations
        rates = [1.0 if deployed.sends_values(p.name) else ASSUMED_RATE for p in populations]
        rate = np.repeat(rates, [p.size for p in populations])
        silence: Any = sparse.csr_array((len(rate), 1), dtype=np.float32)
        return cls(rate, np.ones(len(rate)), silence, np.zeros(1, np.int64))

    @classmethod
    def measured(cls, profile: ActivityProfile, deployed: DeployedNetwork, chip: Chip) -> "Scenarios":
        starts, most = deployed.network.starts, 1 if chip.neuron.graded_spikes else chip.neuron.max_spikes
        sizes = np.diff(starts)
        events: Any = profile.spikes
        rate = np.minimum(profile.events, profile.firing * most if most else np.inf).astype(float)
        rate += _UNSEEN_SHARE * (np.repeat(np.add.reduceat(rate, starts[:-1]) / sizes, sizes) - rate) + 1e-6
        if most:
            events = events.copy()
            np.minimum(events.data, most, out=events.data)
        return cls(rate, profile.active.astype(float), events, profile.scenario)

    @property
    def shares(self) -> Doubles:
        return np.bincount(self.scenario) / len(self.scenario)

    def of_groups(self, members: Any, layer: Ints) -> tuple[Doubles, Doubles]:
        """For groups of one layer's neurons: the rate in each scenario, and the variance about it."""
        rate, frames, n_frames = members @ self.rate, members @ self.events, np.bincount(self.scenario)
        group = np.repeat(np.arange(len(rate)), np.diff(frames.indptr))
        cell = group * len(n_frames) + self.scenario[frames.indices]
        seen = np.bincount(cell, frames.data, len(rate) * len(n_frames)).reshape(-1, len(n_frames))
        by_layer = np.column_stack([np.bincount(layer, column) for column in seen.T]) + 0.01 * n_frames
        totals = by_layer.sum(axis=1)
        # Where a group has few events, it is taken to follow its layer.
        prior = rate[:, None] * (by_layer / totals[:, None] / self.shares)[layer]
        rates = prior * (seen + _PRIOR_EVENTS) / (prior * n_frames + _PRIOR_EVENTS)
        rates *= (rate / np.maximum((rates * self.shares).sum(axis=1), 1e-30))[:, None]
        squares = np.bincount(group, frames.data**2, len(rate)) - (seen**2 / n_frames).sum(axis=1)
        dispersion = (np.bincount(layer, squares) + 0.01 * len(self.scenario)) / totals
        return rates, rate * np.maximum(dispersion, 0.3)[layer]
