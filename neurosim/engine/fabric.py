"""How long each step takes on a mapped chip. Behind the barrier steps are independent, so any thread may time any."""

from dataclasses import dataclass, replace
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray

from neurosim.arrays import Ints, Records
from neurosim.deploy.axons import Placement
from neurosim.engine.bound import busiest
from neurosim.engine.cores import Cores, build_cores, make_packets
from neurosim.engine.dynamics import Window
from neurosim.engine.frames import FrameIndex
from neurosim.engine.jit import inlined, kernel
from neurosim.engine.mesh import PACKET, Mesh, build_mesh
from neurosim.engine.routers import route
from neurosim.errors import InputError

TimingModel = Literal["cycle", "analytic"]
MAX_PACKETS_PER_STEP = 2**27
_UNDELIVERED = -1


STALLS, STALL_CYCLES, NEURON_UNIT, SYNAPSE_UNIT = range(4)


@dataclass
class Timing:
    sample_cycles: Ints
    sample_frames: Ints
    """The chip steps of each sample."""
    endpoints: Ints
    """[endpoint, STALLS ... SYNAPSE_UNIT]: the packets that found its queue full and the cycles that they waited;
    and the cycles of each unit's work in the steps in which it was the busiest on the chip."""
    idle_cycles: int = 0
    """Spent waiting for a fixed tick."""
    overruns: int = 0
    """Steps that outlasted a fixed tick."""

    def __add__(self, other: Self) -> Self:
        """With another thread's share of the same samples."""
        return type(self)(**{name: mine + getattr(other, name) for name, mine in vars(self).items()})

    def then(self, later: Self) -> Self:
        """With that of further samples."""
        joined: dict[str, Any] = {}
        for name, mine in vars(self).items():
            theirs = getattr(later, name)
            joined[name] = np.concatenate([mine, theirs]) if name.startswith("sample_") else mine + theirs
        return replace(self, **joined)


class Fabric:
    """What all threads share."""

    def __init__(self, placement: Placement, model: TimingModel) -> None:
        self.placement, self.model = placement, model
        self.cores = build_cores(placement)
        self.barrier = placement.hardware.barrier_cycles(placement.mapping.n_tiles)
        self.tick = placement.hardware.tick_cycles()

    def stopwatch(self, index: FrameIndex) -> "Stopwatch":
        return Stopwatch(self, index)

    def from_sample(self, first: int) -> Self:
        """For a share of the data set that starts at this sample."""
        return self


class Stopwatch:
    """One thread's mesh, and its share of the timing."""

    def __init__(self, fabric: Fabric, index: FrameIndex) -> None:
        self._fabric = fabric
        self._index = index
        self.mesh = build_mesh(fabric.placement.places, fabric.placement.hardware)
        self.packets = np.zeros(4096, PACKET)
        """With `mesh`, as the last frame left them."""
        self.timing = Timing(
            sample_cycles=np.zeros(index.n_samples, np.int64),
            sample_frames=np.zeros(index.n_samples, np.int64),
            endpoints=np.zeros((fabric.placement.n_endpoints, 4), np.int64),
        )

    def add(self, window: Window) -> None:
        self.time(window)

    def time(self, window: Window) -> tuple[Ints, Ints, Ints]:
        """Add the frames, and give the cycles of each: all, its busiest neuron or synapse unit's, and the idle."""
        busy, tick = self._busy_cycles(window.activity), self._fabric.tick
        cycles = busy[:, 0] + self._fabric.barrier
        idle = np.maximum(tick - cycles, 0)
        if tick:
            self.timing.overruns += int((cycles > tick).sum())
            self.timing.idle_cycles += int(idle.sum())
        sample, _ = self._index.locate(window.frames)
        np.add.at(self.timing.sample_frames, sample, 1)
        np.add.at(self.timing.sample_cycles, sample, cycles + idle)
        return cycles + idle, busy[:, 1:], idle

    def _busy_cycles(self, activity: NDArray[np.uint16]) -> Ints:
        cycles, done = np.zeros((len(activity), 3), np.int64), 0
        exact = self._fabric.model == "cycle"
        while True:
            frames, needed = _time_frames(
                self._fabric.cores,
                self.mesh,
                self.packets,
                activity[done:],
                exact,
                cycles[done:],
                self.timing.endpoints,
            )
            done += frames
            if needed == _UNDELIVERED:
                raise InputError("a step outlasts the cycle counter. Check the units of the times, and the clock.")
            if needed > MAX_PACKETS_PER_STEP:
                raise InputError(
                    f"one step sends {needed:,} packets, past the limit of {MAX_PACKETS_PER_STEP:,}. "
                    "Check --encoding, --from and --dt."
                )
            if not needed:
                return cycles
            self.packets = np.zeros(needed + needed // 2, PACKET)


@kernel
def _time_frames(
    cores: Cores, mesh: Mesh, packets: Records, activity: NDArray[np.uint16], exact: bool, cycles: Ints, totals: Ints
) -> tuple[int, int]:
    """Returns the frames timed, and 0, `_UNDELIVERED` or the room that the next frame needs."""
    for frame in range(len(activity)):
        sent = make_packets(cores, activity[frame], mesh.endpoints, packets)
        if sent > len(packets):
            return frame, sent
        cycles[frame, 0], delivered = route(mesh, packets) if exact else (busiest(mesh, packets), sent)
        if delivered != sent:
            return frame, _UNDELIVERED
        cycles[frame, 1], cycles[frame, 2] = _add_step(mesh, totals)
    return len(activity), 0


@inlined
def _add_step(mesh: Mesh, totals: Ints) -> tuple[int, int]:
    bottleneck, most = 0, -1
    for index in range(len(totals)):
        unit = mesh.endpoints[index]
        totals[index, STALLS] += unit["stalls"]
        totals[index, STALL_CYCLES] += unit["stalled"]
        load = unit["busy"] + unit["received"] if mesh.shared_unit else max(unit["busy"], unit["received"])
        if load > most:
            bottleneck, most = index, load
    busy, received = mesh.endpoints[bottleneck]["busy"], mesh.endpoints[bottleneck]["received"]
    neurons = busy if mesh.shared_unit or busy >= received else 0
    synapses = received if mesh.shared_unit or busy < received else 0
    totals[bottleneck, NEURON_UNIT] += neurons
    totals[bottleneck, SYNAPSE_UNIT] += synapses
    return neurons, synapses
