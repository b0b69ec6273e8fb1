"""What can watch the windows of a run: counting each neuron's activity, keeping some frames, and recording traces."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from neurosim.common.arrays import Floats, Ints
from neurosim.engine.dynamics.neurons import ACTIVE, ONE_EVENT, ActivityWords
from neurosim.engine.dynamics.slots import neuron_slots
from neurosim.engine.dynamics.windows import Dynamics, Window
from neurosim.engine.jit import inlined, kernel

_WindowSums = NDArray[np.int32]
_MOST_RECENT_FRAMES = 2**15  # A word has under 2**15 events, so their sum fits an int32.
_N_COUNTS = 3
_BLOCK_SLOTS = 2048  # Enough to pay for starting a vectorised loop.


class Observer(Protocol):
    """Sees some of a run's windows, in any order."""

    def add(self, window: Window) -> object: ...


class ActivityCounter:
    """Counts each slot's events, its active updates, and the steps in which it had any event.

    Every count of work follows from these three rows of `totals` and the mapping.
    """

    def __init__(self, n_slots: int) -> None:
        self._earlier: Ints = np.zeros((_N_COUNTS, 1), np.int64)  # Most runs end before it needs all slots.
        self._recent = np.zeros((_N_COUNTS, n_slots), np.int32)  # Narrow, so that a vector holds more of them.
        self._n_recent_frames = 0

    @property
    def totals(self) -> Ints:
        return self._earlier + self._recent

    @staticmethod
    def sum_by_neuron(counters: Sequence["ActivityCounter"], slots: Ints) -> Iterator[Ints]:
        """Yield each row of some counters' totals. Making them one by one takes a third of the memory."""
        for row in range(_N_COUNTS):
            total = np.zeros(len(slots), np.int64)
            for counter in counters:
                total += counter._earlier[row]
                total += counter._recent[row]
            yield total[slots]

    def add(self, window: Window) -> None:
        if self._n_recent_frames + len(window.activity) > _MOST_RECENT_FRAMES:
            self._earlier = self.totals
            self._recent[:] = 0
            self._n_recent_frames = 0
        _count_activity(window.activity, *self._recent)
        self._n_recent_frames += len(window.activity)


@kernel
def _count_activity(activity: ActivityWords, events: _WindowSums, active: _WindowSums, firing: _WindowSums) -> None:
    # In most chip steps of a deep network, most layers have yet to start or have ended.
    for frame in range(len(activity)):
        for first in range(0, len(events), _BLOCK_SLOTS):
            words = activity[frame][first : first + _BLOCK_SLOTS]
            if _any_work(words):
                _count_block(words, events[first:], active[first:], firing[first:])


@inlined
def _any_work(words: ActivityWords) -> bool:
    bits = np.uint16(0)
    for slot in range(len(words)):
        bits = np.uint16(bits | words[slot])
    return bool(bits)


@inlined
def _count_block(words: ActivityWords, events: _WindowSums, active: _WindowSums, firing: _WindowSums) -> None:
    for slot in range(len(words)):
        word = words[slot]
        events[slot] += word // ONE_EVENT
        active[slot] += word & ACTIVE
        firing[slot] += word >= ONE_EVENT


def spread_frames(n_frames: int, n_kept: int) -> Ints:
    """Return one frame at random from each stretch: a fixed stride could fall in step with the network's rhythm."""
    edges = np.arange(n_kept + 1) * n_frames // n_kept
    return np.random.default_rng(0).integers(edges[:-1], edges[1:])


def evenly_spaced(n_all: int, n_chosen: int) -> Ints:
    """Return the middle of each of `n_chosen` equal stretches of the numbers below `n_all`."""
    return (2 * np.arange(n_chosen) + 1) * n_all // (2 * n_chosen)


@dataclass
class FrameKeeper:
    """Keeps the activity of the frames whose numbers are `wanted`."""

    wanted: Ints
    frames: dict[int, ActivityWords] = field(default_factory=dict)

    def add(self, window: Window) -> None:
        rows = self.wanted - window.first_frame
        for row in rows[(rows >= 0) & (rows < len(window.activity))].tolist():
            self.frames[window.first_frame + row] = window.activity[row].copy()

    def __or__(self, other: "FrameKeeper") -> "FrameKeeper":
        return FrameKeeper(self.wanted, self.frames | other.frames)

    def activity(self) -> ActivityWords:
        """Return the kept frames in order, as [frame, slot]."""
        return np.stack([self.frames[number] for number in sorted(self.frames)])


class TraceRecorder:
    """Records what some layers put out in every step, or their potentials, as [sample, step, neuron].

    The steps after the end of a shorter sample stay zero. Threads may share one recorder.
    """

    def __init__(self, dynamics: Dynamics, samples: int, names: list[str], potentials: bool = False) -> None:
        network = dynamics.deployed.network
        slots = neuron_slots(network)
        self._dynamics = dynamics
        self._records_potentials = potentials
        self._slots: dict[str, Ints] = {}
        self.traces: dict[str, Floats] = {}
        for layer in (network[name] for name in names):
            self._slots[layer.name] = layer.in_model_order(slots[network.span(layer.name)])
            steps = max(dynamics.steps + layer.extra_steps, 0)
            self.traces[layer.name] = np.zeros((samples, steps, layer.size), np.float32)

    def add(self, window: Window) -> None:
        deployed = self._dynamics.deployed
        sample, chip_step = self._dynamics.index.locate(window.frames)
        for name, trace in self.traces.items():
            step = chip_step - deployed.depths[name]
            is_running = (step >= 0) & (step < self._dynamics.lengths[sample] + deployed.network[name].extra_steps)
            cells = (np.flatnonzero(is_running)[:, None], self._slots[name])
            if self._records_potentials or deployed.sends_values(name):
                trace[sample[is_running], step[is_running]] = window.potentials[cells]
            else:
                trace[sample[is_running], step[is_running]] = window.activity[cells] // ONE_EVENT
