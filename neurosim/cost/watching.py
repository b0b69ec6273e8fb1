"""What a run is asked to keep for its report, and the energy of its single steps and samples."""

from functools import cached_property

import numpy as np

from neurosim.arrays import Doubles, Ints
from neurosim.cost.effects import Effects, effects_of
from neurosim.cost.energy import Prices
from neurosim.deploy.axons import Placement
from neurosim.engine.fabric import TimingModel
from neurosim.engine.frames import FrameIndex
from neurosim.engine.history import ACTIVE_UPDATES, CYCLES, FRAMES, PRICE, WatchedFabric
from neurosim.engine.observers import spread_frames
from neurosim.engine.program import slots

KEPT_FRAMES = 64
_KEPT_VALUES, _FEWEST_KEPT = 2**23, 8
_RASTER_ROWS, _FEWEST_ROWS, _MOST_ROWS = 160, 2, 40
_PRICE_STEPS = 2**24
"""The dearest event costs so many units, which leaves an int64 room for 5e11 of them."""


class Watch:
    def __init__(self, placement: Placement, model: TimingModel, timed_lengths: Ints, steps: int) -> None:
        """`timed_lengths` has the steps of each sample that is timed, and `steps` those of the longest of all."""
        self.placement, self.prices = placement, Prices.of(placement.hardware, placement.mapping)
        network = placement.pipeline.network
        self.slot = slots(network)
        watched = [self.slot[network.span(name)][neurons] for name, neurons in self.raster_neurons.items()]
        depth = placement.pipeline.depth
        timed = FrameIndex(timed_lengths + depth)
        n_frames = timed.n_frames
        wanted = spread_frames(n_frames, min(n_frames, KEPT_FRAMES, max(_KEPT_VALUES // len(self.slot), _FEWEST_KEPT)))
        self.fabric = WatchedFabric(
            placement, model, timed, steps + depth, np.concatenate([self.slot[:0], *watched]), wanted
        )
        self.effects, self._unit_j = list(effects_of(placement, self.fabric.cores)), 1.0

    def price_events(self) -> None:
        """Before the run. It is apart so that its time counts as the report's."""
        joules = np.concatenate([self._event_energy(own) for own in self.effects])
        self._unit_j = joules.max() / _PRICE_STEPS or 1.0
        self.fabric.prices[self.slot] = np.rint(joules / self._unit_j)

    @cached_property
    def raster_neurons(self) -> dict[str, Ints]:
        pipeline = self.placement.pipeline
        spiking = [p for p in pipeline.network.populations if not pipeline.sends_values(p.name)]
        rows = int(np.clip(_RASTER_ROWS // (len(spiking) or 1), _FEWEST_ROWS, _MOST_ROWS))
        # At random, as a fixed stride would pick one corner of every channel.
        chosen = (np.random.default_rng(0).choice(p.size, min(rows, p.size), replace=False) for p in spiking)
        return {p.name: np.sort(neurons) for p, neurons in zip(spiking, chosen, strict=True)}

    def energy_j(self, costs: Ints | Doubles) -> Doubles:
        """Of each row of a history's columns."""
        neurons = sum(layer.size * layer.compartments for layer in self.placement.pipeline.network.layers)
        cycle_j = (self.prices.core_power or 0.0) * self.placement.mapping.n_cores * self.placement.hardware.clock
        updates = self._price("neuron_update") * neurons * costs[:, FRAMES]
        events = costs[:, PRICE] * self._unit_j + costs[:, ACTIVE_UPDATES] * self._price("active_update")
        return np.asarray(events + updates + costs[:, CYCLES] * cycle_j, float)

    def _price(self, event: str) -> float:
        """An unknown price either is never needed, or makes the whole run's energy unknown."""
        return self.prices.events[event] or 0.0

    def _event_energy(self, own: Effects) -> Doubles:
        """Of all that one event of each neuron sets off."""
        at_sender = sum(each * self._price(event) for event, each in (own.sending | own.travel).items())
        by_row = np.sum([arrival.amounts.sum(axis=1) * self._price(arrival.event) for arrival in own.arrivals], axis=0)
        return np.asarray(at_sender + by_row[own.axons.row], float)
