"""A profile, boiled down to a few kinds of step.

Balancing the mean load is not enough, as a step lasts as long as its busiest core; balancing single steps would
fit their noise. So similar steps are pooled into scenarios, and what varies within one is treated as noise.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from neurosim.arrays import Doubles, Ints
from neurosim.deploy.forms import ASSUMED_RATE
from neurosim.deploy.pipeline import Pipeline
from neurosim.hardware.schema import Hardware
from neurosim.mapper.profile import Profile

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
    def assumed(cls, pipeline: Pipeline) -> "Scenarios":
        populations = pipeline.network.populations
        rates = [1.0 if pipeline.sends_values(p.name) else ASSUMED_RATE for p in populations]
        rate = np.repeat(rates, [p.size for p in populations])
        silence: Any = sparse.csr_array((len(rate), 1), dtype=np.float32)
        return cls(rate, np.ones(len(rate)), silence, np.zeros(1, np.int64))

    @classmethod
    def measured(cls, profile: Profile, pipeline: Pipeline, hardware: Hardware) -> "Scenarios":
        starts, most = pipeline.network.starts, 1 if hardware.neuron.graded_spikes else hardware.neuron.max_spikes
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
