"""How long each step takes on a mapped chip. Behind the barrier steps are independent, so any thread may time any."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from neurosim.arrays import Ints, Records
from neurosim.deploy.axons import Placement
from neurosim.engine.bound import busiest
from neurosim.engine.cores import Cores, build_cores, make_packets
from neurosim.engine.dynamics import Window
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
    endpoints: Ints
    """[endpoint, STALLS ... SYNAPSE_UNIT]: the packets that found its queue full and the cycles that they waited;
    and the cycles of each unit's work in the steps in which it was the busiest on the chip."""
    idle_cycles: int = 0
    """Spent waiting for a fixed tick."""
    overruns: int = 0
    """Steps that outlasted a fixed tick."""

    def __add__(self, other: "Timing") -> "Timing":
        return Timing(*(mine + theirs for mine, theirs in zip(vars(self).values(), vars(other).values(), strict=True)))


class Fabric:
    """What all threads share."""

    def __init__(self, placement: Placement, model: TimingModel) -> None:
        self.placement, self.model = placement, model
        self.cores = build_cores(placement)
        self.barrier = placement.hardware.barrier_cycles(placement.mapping.n_tiles)
        self.tick = placement.hardware.tick_cycles()


class Stopwatch:
    """One thread's mesh, and its share of the timing."""

    def __init__(self, fabric: Fabric, samples: int, chip_steps: int) -> None:
        self._fabric, self._chip_steps = fabric, chip_steps
        self._mesh = build_mesh(fabric.placement.places, fabric.placement.hardware)
        self._packets = np.zeros(4096, PACKET)
        self.timing = Timing(np.zeros(samples, np.int64), np.zeros((fabric.placement.n_endpoints, 4), np.int64))

    def add(self, window: Window) -> None:
        cycles, tick = self._busy_cycles(window.activity) + self._fabric.barrier, self._fabric.tick
        if tick:
            self.timing.overruns += int((cycles > tick).sum())
            self.timing.idle_cycles += int(np.maximum(tick - cycles, 0).sum())
        sample = (window.first_frame + np.arange(len(cycles))) // self._chip_steps
        np.add.at(self.timing.sample_cycles, sample, np.maximum(cycles, tick))

    def _busy_cycles(self, activity: NDArray[np.uint16]) -> Ints:
        cycles, done = np.zeros(len(activity), np.int64), 0
        exact = self._fabric.model == "cycle"
        while True:
            frames, needed = _time_frames(
                self._fabric.cores,
                self._mesh,
                self._packets,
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
            self._packets = np.zeros(needed + needed // 2, PACKET)


@kernel
def _time_frames(
    cores: Cores, mesh: Mesh, packets: Records, activity: NDArray[np.uint16], exact: bool, cycles: Ints, totals: Ints
) -> tuple[int, int]:
    """Returns the frames timed, and 0, `_UNDELIVERED` or the room that the next frame needs."""
    for frame in range(len(activity)):
        sent = make_packets(cores, activity[frame], mesh.endpoints, packets)
        if sent > len(packets):
            return frame, sent
        cycles[frame], delivered = route(mesh, packets) if exact else (busiest(mesh, packets), sent)
        if delivered != sent:
            return frame, _UNDELIVERED
        _add_step(mesh, totals)
    return len(activity), 0


@inlined
def _add_step(mesh: Mesh, totals: Ints) -> None:
    bottleneck, most = 0, -1
    for index in range(len(totals)):
        unit = mesh.endpoints[index]
        totals[index, STALLS] += unit["stalls"]
        totals[index, STALL_CYCLES] += unit["stalled"]
        load = unit["busy"] + unit["received"] if mesh.shared_unit else max(unit["busy"], unit["received"])
        if load > most:
            bottleneck, most = index, load
    busy, received = mesh.endpoints[bottleneck]["busy"], mesh.endpoints[bottleneck]["received"]
    totals[bottleneck, NEURON_UNIT] += busy if mesh.shared_unit or busy >= received else 0
    totals[bottleneck, SYNAPSE_UNIT] += received if mesh.shared_unit or busy < received else 0
