"""What is kept of the activity as it streams past."""

import numpy as np
from numpy.typing import NDArray

from neurosim.arrays import Floats, Ints
from neurosim.engine.dynamics import Dynamics, Window
from neurosim.engine.jit import kernel
from neurosim.engine.neurons import ACTIVE
from neurosim.engine.program import slots

_Sums = NDArray[np.int32]


def spread_frames(n_frames: int, n_kept: int) -> Ints:
    """One at random from each stretch: a fixed stride could fall in step with the samples or the network's rhythm."""
    edges = np.arange(n_kept + 1) * n_frames // n_kept
    return np.random.default_rng(0).integers(edges[:-1], edges[1:])


class Tally:
    """Each slot's events, its active updates, and the steps in which it had any event.

    Every count of work follows from these and the mapping.
    """

    def __init__(self, n_slots: int) -> None:
        self.totals: Ints = np.zeros((3, n_slots), np.int64)
        self._window = np.zeros((3, n_slots), np.int32)

    def add(self, window: Window) -> None:
        _count(window.activity, *self._window)
        self.totals += self._window


@kernel
def _count(activity: NDArray[np.uint16], events: _Sums, active: _Sums, firing: _Sums) -> None:
    events[:] = active[:] = firing[:] = 0
    for frame in range(len(activity)):
        for slot in range(len(events)):
            events[slot] += activity[frame, slot] >> 1
            active[slot] += activity[frame, slot] & ACTIVE
            firing[slot] += activity[frame, slot] > ACTIVE


class Recorder:
    """What each layer puts out in every step, or its potentials, as [sample, step, neuron].

    The steps after the end of a shorter sample stay zero. Threads may share one recorder.
    """

    def __init__(self, dynamics: Dynamics, samples: int, names: list[str], potentials: bool = False) -> None:
        self._dynamics, network = dynamics, dynamics.pipeline.network
        self._potentials, slot = potentials, slots(network)
        self._slots = {name: slot[network.span(name)] for name in names}
        self.traces: dict[str, Floats] = {
            name: np.zeros((samples, dynamics.steps, network[name].size), np.float32) for name in names
        }

    def add(self, window: Window) -> None:
        pipeline = self._dynamics.pipeline
        sample, chip_step = self._dynamics.index.locate(window.frames)
        for name, trace in self.traces.items():
            step = chip_step - pipeline.depths[name]
            running = (step >= 0) & (step < self._dynamics.lengths[sample])
            own = np.flatnonzero(running)[:, None], self._slots[name]
            values = (
                window.potentials[own] if self._potentials or pipeline.sends_values(name) else window.activity[own] >> 1
            )
            trace[sample[running], step[running]] = values
