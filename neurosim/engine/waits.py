"""From an analytic timing to an estimate of the exact one: rounds in which chosen frames are timed cycle by cycle.

The frames come from the first pass if its activity was small enough to hold. Otherwise their samples are run again.
"""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from queue import SimpleQueue
from typing import NamedTuple

import numpy as np

from neurosim.common.arrays import Ints
from neurosim.data.dataset import Inputs
from neurosim.deploy.schedule import DeployedNetwork
from neurosim.engine.activity import run_dynamics
from neurosim.engine.dynamics.neurons import ActivityWords
from neurosim.engine.dynamics.windows import FrameIndex, Window
from neurosim.engine.held_frames import HeldFrames
from neurosim.engine.learning.dynamics import dynamics_for
from neurosim.engine.noc.sampling import StepDraw
from neurosim.engine.noc.simulator import NocModel, NocSimulator
from neurosim.engine.noc.step_log import BOUND, LEARNING, LOAD
from neurosim.engine.noc.strata import Strata
from neurosim.engine.noc.timing import STALL_CYCLES, STALLS, Timing

_MOST_HELD_BYTES = 2**27


def room_for_frames(deployed: DeployedNetwork, inputs: Inputs) -> HeldFrames | None:
    """Return what can hold the activity of a whole pass, unless that is likely to be too large."""
    n_frames = int((inputs.lengths + deployed.depth).sum())
    n_bytes = n_frames * int(deployed.network.starts[-1]) * HeldFrames.USUAL_BITS // 8
    return HeldFrames(_MOST_HELD_BYTES) if n_bytes <= _MOST_HELD_BYTES else None


class Bounded(NamedTuple):
    """A design whose steps all have their bounds."""

    noc: NocModel  # The exact model.
    timing: Timing  # From its `logging_bounds`.
    tolerance: float


def estimate_waits(
    designs: Sequence[Bounded], inputs: Inputs, held: HeldFrames | None, seed: int, threads: int
) -> None:
    """Add the waits in the network to the timing of some designs, which have the same spikes."""
    if not designs:
        return
    deployed = designs[0].noc.mapped.deployed
    index = FrameIndex(inputs.lengths + deployed.depth)
    _, chip_steps = index.locate(np.arange(index.n_frames))
    strata = Strata(designs[0].timing.log.table()[LOAD], chip_steps, seed)
    timers = [_FrameTimer(design, strata, index, threads) for design in designs]
    unfinished = timers
    while unfinished := [timer for timer in unfinished if timer.start_round()]:
        if held and held.is_whole:
            _time_held(unfinished, held, threads)
        else:
            _run_again(unfinished, deployed, inputs, index, threads)
    for timer in timers:
        timer.finish()


class _FrameTimer:
    """Times the frames that one design's draw asks for. Any thread may use it."""

    def __init__(self, design: Bounded, strata: Strata, index: FrameIndex, threads: int) -> None:
        self._design = design
        self._index = index
        self._log = design.timing.log.table()
        self._draw = StepDraw(strata, self._log[BOUND], design.noc.tick, design.tolerance)
        self._stalls: dict[int, Ints] = {}  # Of each timed frame that has any.
        self._free_simulators: SimpleQueue[NocSimulator] = SimpleQueue()
        for _ in range(threads):
            self._free_simulators.put(NocSimulator(design.noc, index))
        self.is_wanted = np.zeros(index.n_frames, bool)

    def start_round(self) -> bool:
        """Choose the next frames, and return whether there are any."""
        self.is_wanted[:] = False
        self.is_wanted[self._draw.next_frames()] = True
        return bool(self.is_wanted.any())

    def heaviest_first(self) -> list[int]:
        """Return the wanted frames in the order that lets threads end together."""
        frames = np.flatnonzero(self.is_wanted)
        return [int(frame) for frame in frames[np.argsort(-self._log[LOAD, frames])]]

    def time(self, frame: int, words: ActivityWords) -> None:
        simulator = self._free_simulators.get()
        try:
            self._draw.busy[frame], stalls = simulator.time_alone(frame, words, int(self._log[LEARNING, frame]))
        finally:
            self._free_simulators.put(simulator)
        if stalls.any():
            self._stalls[frame] = stalls

    def finish(self) -> None:
        noc, timing, _ = self._design
        estimate = self._draw.estimate()
        waits = estimate.total - np.maximum(self._log[BOUND], noc.tick)
        timing.add_waits(estimate, waits, idle=estimate.total - estimate.busy)
        timing.edges.add_waits(waits, self._index)
        # Floats are added in the order of their frames, so that the threads cannot matter.
        frames = np.array(sorted(self._stalls), np.int64)
        weights = self._draw.weights(frames)
        stalls = sum(weight * self._stalls[frame] for frame, weight in zip(frames, weights, strict=True))
        timing.endpoints[:, [STALLS, STALL_CYCLES]] = np.rint(stalls)


def _time_held(timers: Sequence[_FrameTimer], held: HeldFrames, threads: int) -> None:
    def time(timer: _FrameTimer, frame: int) -> None:
        timer.time(frame, held.words(frame))

    with ThreadPoolExecutor(threads) as pool:
        tasks = [pool.submit(time, timer, frame) for timer in timers for frame in timer.heaviest_first()]
    for task in tasks:
        task.result()


@dataclass(frozen=True)
class _Round:
    """An observer that shows each window to some timers."""

    timers: Sequence[_FrameTimer]
    frames: Ints  # The number in the whole data set of each frame of this pass.

    def add(self, window: Window) -> None:
        frames = self.frames[window.frames]
        for timer in self.timers:
            for row in np.flatnonzero(timer.is_wanted[frames]):
                timer.time(int(frames[row]), window.activity[row])


def _run_again(
    timers: Sequence[_FrameTimer], deployed: DeployedNetwork, inputs: Inputs, index: FrameIndex, threads: int
) -> None:
    """Compute once more the spikes of the samples in which the timers want a frame."""
    sample_of_frame, _ = index.locate(np.arange(index.n_frames))
    samples = np.unique(sample_of_frame[np.any([timer.is_wanted for timer in timers], axis=0)])
    if deployed.network.learns:  # Each sample then depends on all before it.
        samples = np.arange(samples[-1] + 1)
    chosen = inputs.take(samples)
    observer = _Round(timers, np.flatnonzero(np.isin(sample_of_frame, samples)))
    run_dynamics(dynamics_for(deployed, chosen), chosen, [[observer]] * threads)
