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
from neurosim.engine.jit import kernel
from neurosim.engine.routers import PACKET, Mesh, build_mesh, route
from neurosim.errors import InputError

TimingModel = Literal["cycle", "analytic"]
MAX_PACKETS_PER_STEP = 2**27
_UNDELIVERED = -1


@dataclass
class Timing:
    sample_cycles: Ints
    stalls: Ints
    """[endpoint, 2]: the packets that found the sender's queue full, and the cycles that they waited."""
    packets: int = 0
    overruns: int = 0
    """Steps that outlasted a fixed tick."""

    def __add__(self, other: "Timing") -> "Timing":
        return Timing(*(mine + theirs for mine, theirs in zip(vars(self).values(), vars(other).values(), strict=True)))


class Fabric:
    """What all threads share."""

    def __init__(self, placement: Placement, model: TimingModel) -> None:
        self.placement, self.model = placement, model
        self.cores = build_cores(placement)
        hardware = placement.hardware
        self.barrier = hardware.barrier_cycles(placement.mapping.n_tiles)
        self.tick = hardware.cycles(hardware.sync.tick) if hardware.sync.tick else 0

    def new_mesh(self) -> Mesh:
        hardware = self.placement.hardware
        time = {key: hardware.cycles(duration) for key, duration in hardware.time}
        return build_mesh(
            self.placement.places,
            hardware.noc.buffer_packets,
            time["inject"],
            latencies=np.array([time["hop_x"], time["hop_y"], time["eject"]]),
            intervals=np.array([time["link_x"], time["link_y"], 1]),
        )


class Stopwatch:
    """One thread's mesh, and its share of the timing."""

    def __init__(self, fabric: Fabric, samples: int, chip_steps: int) -> None:
        self._fabric, self._chip_steps = fabric, chip_steps
        self._mesh = fabric.new_mesh()
        self._packets = np.zeros(4096, PACKET)
        self.timing = Timing(np.zeros(samples, np.int64), np.zeros((fabric.placement.n_endpoints, 2), np.int64))

    def add(self, window: Window) -> None:
        cycles = self._busy_cycles(window.activity) + self._fabric.barrier
        if self._fabric.tick:
            self.timing.overruns += int((cycles > self._fabric.tick).sum())
        sample = (window.first_frame + np.arange(len(cycles))) // self._chip_steps
        np.add.at(self.timing.sample_cycles, sample, np.maximum(cycles, self._fabric.tick))

    def _busy_cycles(self, activity: NDArray[np.uint16]) -> Ints:
        cycles, done = np.zeros(len(activity), np.int64), 0
        exact = self._fabric.model == "cycle"
        while True:
            frames, packets, needed = _time_frames(
                self._fabric.cores, self._mesh, self._packets, activity[done:], exact, cycles[done:], self.timing.stalls
            )
            done += frames
            self.timing.packets += packets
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
    cores: Cores, mesh: Mesh, packets: Records, activity: NDArray[np.uint16], exact: bool, cycles: Ints, stalls: Ints
) -> tuple[int, int, int]:
    """Returns the frames timed, their packets, and 0, `_UNDELIVERED` or the room that the next frame needs."""
    total = 0
    for frame in range(len(activity)):
        sent = make_packets(cores, activity[frame], mesh.endpoints, packets)
        if sent > len(packets):
            return frame, total, sent
        total += sent
        if not exact:
            cycles[frame] = busiest(mesh, packets)
            continue
        cycles[frame], delivered = route(mesh, packets)
        if delivered != sent:
            return frame, total, _UNDELIVERED
        for index in range(len(stalls)):
            stalls[index, 0] += mesh.endpoints[index]["stalls"]
            stalls[index, 1] += mesh.endpoints[index]["stalled"]
    return len(activity), total, 0
