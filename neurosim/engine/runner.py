"""Streaming a data set through the dynamics on threads, with each window of activity shown to observers.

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

from neurosim.arrays import Doubles, Indices, Ints
from neurosim.data.encodings import Batch, Frames
from neurosim.data.inputs import Inputs
from neurosim.engine.dynamics import Dynamics, Window
from neurosim.engine.jit import announcing_compilation
from neurosim.engine.scanning import as_events
from neurosim.engine.state import checkpoints
from neurosim.errors import InputError

Progress = Callable[[int, int], None]
"""Called now and then with the work done and the total."""

MAX_THREADS = 1024


class Observer(Protocol):
    def add(self, window: Window) -> None: ...


@dataclass
class Outcome:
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
        raise InputError(f"--threads is {requested}, but must be from 1 to {MAX_THREADS}.")
    return requested


def stream(
    dynamics: Dynamics, inputs: Inputs, observers: Sequence[Sequence[Observer]], progress: Progress | None = None
) -> Outcome:
    """Run every sample, on one thread for each group of `observers`."""
    job = _Job(dynamics, inputs, len(observers))
    with announcing_compilation():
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
    return Outcome(job.outputs, job.peak[2], job.effective_acs, job.overflows, job.early_classes)


class _Job:
    def __init__(self, dynamics: Dynamics, inputs: Inputs, threads: int) -> None:
        self.dynamics, self._window_frames = dynamics, dynamics.window_frames(threads)
        self._batch_size = size = max(1, self._window_frames // dynamics.chip_steps)
        self._waiting = zip(range(0, inputs.samples, size), inputs.compact_batches(size), strict=True)
        self._running: list[tuple[threading.Lock, Iterator[Window]]] = []
        self._lock = threading.Lock()
        populations = dynamics.pipeline.network.populations
        self._spike_bits = dynamics.pipeline.network.spike_bits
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

    def _windows(self, first: int, encoded: Callable[[], Batch | Frames]) -> Iterator[Window]:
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
