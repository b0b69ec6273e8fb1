"""One pass over a data set: its windows of activity stream past observers on threads, and their totals are kept.

Threads take whole batches while there are any, and then share the windows of those still running, so one
long sample keeps them all busy. Observers only add integers, so no result depends on who saw what.
"""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from neurosim.common.arrays import Doubles, Floats, Indices, Ints
from neurosim.common.messages import Option
from neurosim.data.dataset import Inputs
from neurosim.data.encodings import EventBatch, Frames
from neurosim.deploy.schedule import DeployedNetwork
from neurosim.engine.dynamics.neurons import ACTIVE
from neurosim.engine.dynamics.populations import checkpoints
from neurosim.engine.dynamics.program import neuron_slots
from neurosim.engine.dynamics.windows import Dynamics, Window, as_events
from neurosim.engine.jit import compile_seconds, kernel
from neurosim.engine.noc.simulator import AnyNocModel, Timing
from neurosim.errors import InputError

Progress = Callable[[int, int], None]
"""Called now and then with the work done and the total."""

MAX_THREADS = 1024


class Observer(Protocol):
    def add(self, window: Window) -> None: ...


@dataclass
class DynamicsOutcome:
    outputs: Doubles
    """[sample, output neuron]: spikes or potential, summed over the steps."""
    peak_spikes: Ints
    """Each population's spikes in the first of the steps that need the most spike memory."""
    effective_acs: Ints
    overflows: Ints
    early_classes: Indices
    """[sample, checkpoint]: the class after each of `checkpoints(steps)`."""


def thread_count(requested: int | None) -> int:
    if requested is None:
        return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    if not 1 <= requested <= MAX_THREADS:
        raise InputError(Option("threads"), f" is {requested}, but must be from 1 to {MAX_THREADS}.")
    return requested


def run_dynamics(
    dynamics: Dynamics, inputs: Inputs, observers: Sequence[Sequence[Observer]], progress: Progress | None = None
) -> DynamicsOutcome:
    """Run every sample, on one thread for each group of `observers`."""
    job = _Job(dynamics, inputs, len(observers))
    with compile_seconds():
        empty = dynamics.empty_window()
        for observer in observers[0]:
            observer.add(empty)
    with ThreadPoolExecutor(len(observers)) as pool:
        try:
            pending = {pool.submit(job.work, own) for own in observers}
            while pending:
                done, pending = wait(pending, timeout=0.1, return_when=FIRST_EXCEPTION)
                for future in done:
                    future.result()
                if progress:
                    progress(job.frames_done, dynamics.index.n_frames)
        finally:
            job.cancelled = True
    return DynamicsOutcome(job.outputs, job.peak[2], job.effective_acs, job.overflows, job.early_classes)


class _Job:
    def __init__(self, dynamics: Dynamics, inputs: Inputs, threads: int) -> None:
        self.dynamics, self._window_frames = dynamics, dynamics.window_frames(threads)
        self._batch_size = size = max(1, self._window_frames // dynamics.chip_steps)
        self._waiting = zip(range(0, inputs.samples, size), inputs.compact_batches(size), strict=True)
        self._running: list[tuple[threading.Lock, Iterator[Window]]] = []
        self._lock = threading.Lock()
        populations = dynamics.deployed.network.populations
        self._spike_bits = dynamics.deployed.network.spike_bits
        self.outputs = np.zeros((inputs.samples, dynamics.n_outputs))
        self.early_classes = np.zeros((inputs.samples, len(checkpoints(dynamics.steps))), np.uint32)
        self.peak = (-1, 0, np.zeros(len(populations), np.int64))
        self.effective_acs, self.overflows = np.zeros((2, len(populations)), np.int64)
        self.frames_done = 0
        self.cancelled = False

    def work(self, observers: Sequence[Observer]) -> None:
        while not self.cancelled and (batch := self._take()):
            turn, windows = batch
            while not self.cancelled:
                with turn:
                    window = next(windows, None)
                if window is None:
                    break
                for observer in observers:
                    observer.add(window)
                with self._lock:
                    self.frames_done += len(window.activity)
            with self._lock:
                if batch in self._running:
                    self._running.remove(batch)

    def _take(self) -> tuple[threading.Lock, Iterator[Window]] | None:
        with self._lock:
            if waiting := next(self._waiting, None):
                self._running.append((threading.Lock(), self._windows(*waiting)))
            elif self._running:
                self._running.append(self._running.pop(0))
            return self._running[-1] if self._running else None

    def _windows(self, first: int, encoded: Callable[[], EventBatch | Frames]) -> Iterator[Window]:
        batch = as_events(encoded())
        samples = slice(first, first + self._batch_size)
        state = self.dynamics.new_state(samples)
        yield from self.dynamics.windows(batch, first, state, self._window_frames)
        self.outputs[samples] = state.outputs
        self.early_classes[samples] = state.early_classes
        bits = state.spikes @ self._spike_bits
        with self._lock:
            self.effective_acs += state.effective_acs
            self.overflows += state.overflows
            candidate = (int(bits.max()), -first, state.spikes[bits.argmax()].copy())
            self.peak = max(self.peak, candidate, key=lambda peak: peak[:2])


_Sums = NDArray[np.int32]


def spread_frames(n_frames: int, n_kept: int) -> Ints:
    """One at random from each stretch: a fixed stride could fall in step with the samples or the network's rhythm."""
    edges = np.arange(n_kept + 1) * n_frames // n_kept
    return np.random.default_rng(0).integers(edges[:-1], edges[1:])


class ActivityCounter:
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


class TraceRecorder:
    """What each layer puts out in every step, or its potentials, as [sample, step, neuron].

    The steps after the end of a shorter sample stay zero. Threads may share one recorder.
    """

    def __init__(self, dynamics: Dynamics, samples: int, names: list[str], potentials: bool = False) -> None:
        self._dynamics, network = dynamics, dynamics.deployed.network
        self._potentials, slot = potentials, neuron_slots(network)
        self._slots = {name: slot[network.span(name)] for name in names}
        self.traces: dict[str, Floats] = {
            name: np.zeros((samples, dynamics.steps, network[name].size), np.float32) for name in names
        }

    def add(self, window: Window) -> None:
        deployed = self._dynamics.deployed
        sample, chip_step = self._dynamics.index.locate(window.frames)
        for name, trace in self.traces.items():
            step = chip_step - deployed.depths[name]
            running = (step >= 0) & (step < self._dynamics.lengths[sample])
            own = np.flatnonzero(running)[:, None], self._slots[name]
            values = (
                window.potentials[own] if self._potentials or deployed.sends_values(name) else window.activity[own] >> 1
            )
            trace[sample[running], step[running]] = values


@dataclass(frozen=True)
class Activity:
    """Nothing here depends on the mapping, the timing or the prices."""

    deployed: DeployedNetwork
    outcome: DynamicsOutcome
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
        return self.steps + self.deployed.depth

    @property
    def mean_chip_steps(self) -> float:
        return self.frames / self.samples

    @property
    def mean_steps(self) -> float:
        return (self.frames - self.samples * self.deployed.depth) / self.samples

    def layer_spikes(self) -> dict[str, int]:
        network = self.deployed.network
        return {
            layer.name: 0
            if self.deployed.sends_values(layer.name)
            else int(self.events[network.span(layer.name)].sum())
            for layer in network.populations
            if not layer.is_input
        }

    def trained_spikes(self) -> int:
        """Those of all layers but the added ones."""
        network = self.deployed.network
        return sum(spikes for name, spikes in self.layer_spikes().items() if not network[name].is_added)

    def is_silent(self) -> bool:
        """Whether, over all the samples, the output stays at 0, or no neuron fires although some could."""
        layers = [p for p in self.deployed.network.populations if p.neuron and p.neuron.threshold is not None]
        spikes = self.layer_spikes()
        never_fires = bool(layers) and not any(spikes[layer.name] for layer in layers)
        return never_fires or not self.outcome.outputs.any()

    def classify(self) -> tuple[Ints, int, int]:
        """Each sample's class by the first output, and the numbers of ties and of silent outputs."""
        network = self.deployed.network
        scores = self.outcome.outputs[:, : network[network.outputs[0]].size]
        silent = ~scores.any(axis=1)
        tied = (scores == scores.max(axis=1, keepdims=True)).sum(axis=1) > 1
        return scores.argmax(axis=1), int((tied & ~silent).sum()), int(silent.sum())


def simulate(
    deployed: DeployedNetwork, inputs: Inputs, threads: int, progress: Progress | None = None, *nocs: AnyNocModel
) -> tuple[Activity, list[Timing]]:
    """The spikes, and their timing on each of the `fabrics`."""
    dynamics = Dynamics(deployed, inputs)
    tallies = [ActivityCounter(dynamics.n_slots) for _ in range(threads)]
    watches = [[noc.simulator(dynamics.index) for noc in nocs] for _ in range(threads)]
    observers: list[list[Observer]] = [[tally, *own] for tally, own in zip(tallies, watches, strict=True)]
    outcome = run_dynamics(dynamics, inputs, observers, progress)
    events, active, firing = np.sum([tally.totals for tally in tallies], axis=0)[:, neuron_slots(deployed.network)]
    timings = [sum((recorder.timing for recorder in rest), first.timing) for first, *rest in zip(*watches, strict=True)]
    frames = dynamics.index.n_frames
    return Activity(deployed, outcome, frames, inputs.steps, events, active, firing), timings
