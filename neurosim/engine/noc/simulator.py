"""How long each step takes on a mapped chip. Behind the barrier steps are independent, so any thread may time any."""

import copy
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray

from neurosim.common.arrays import Indices, Ints, Records
from neurosim.common.messages import with_options
from neurosim.engine.dynamics.neurons import ACTIVE
from neurosim.engine.dynamics.windows import FrameIndex, Window
from neurosim.engine.jit import i64, inlined, kernel, u32, u64
from neurosim.engine.noc.analytic import busiest
from neurosim.engine.noc.mesh import PACKET, RouterMesh, build_mesh
from neurosim.engine.noc.packets import CoreTables, build_core_tables, make_packets
from neurosim.engine.noc.routers import route
from neurosim.errors import InputError
from neurosim.mapping.axon_table import MappedNetwork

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


class NocModel:
    """What all threads share."""

    def __init__(self, mapped: MappedNetwork, model: TimingModel) -> None:
        self.mapped, self.model = mapped, model
        self.cores = build_core_tables(mapped)
        self.barrier = mapped.chip.barrier_cycles(mapped.mapping.n_tiles)
        self.tick = mapped.chip.tick_cycles()

    def simulator(self, index: FrameIndex) -> "NocSimulator":
        return NocSimulator(self, index)

    def from_sample(self, first: int) -> Self:
        """For a share of the data set that starts at this sample."""
        return self


class NocSimulator:
    """One thread's mesh, and its share of the timing."""

    def __init__(self, noc: NocModel, index: FrameIndex) -> None:
        self._noc = noc
        self._index = index
        self.mesh = build_mesh(noc.mapped.places, noc.mapped.chip)
        self.packets = np.zeros(4096, PACKET)
        """With `mesh`, as the last frame left them."""
        self.timing = Timing(
            sample_cycles=np.zeros(index.n_samples, np.int64),
            sample_frames=np.zeros(index.n_samples, np.int64),
            endpoints=np.zeros((noc.mapped.n_endpoints, 4), np.int64),
        )

    def add(self, window: Window) -> None:
        self.time(window)

    def time(self, window: Window) -> tuple[Ints, Ints, Ints]:
        """Add the frames, and give the cycles of each: all, its busiest neuron or synapse unit's, and the idle."""
        busy, tick = self._busy_cycles(window.activity), self._noc.tick
        cycles = busy[:, 0] + self._noc.barrier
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
        exact = self._noc.model == "cycle"
        while True:
            frames, needed = _time_frames(
                self._noc.cores, self.mesh, self.packets, activity[done:], exact, cycles[done:], self.timing.endpoints
            )
            done += frames
            if needed == _UNDELIVERED:
                raise InputError("a step outlasts the cycle counter. Check the units of the times, and the clock.")
            if needed > MAX_PACKETS_PER_STEP:
                raise InputError(
                    f"one step sends {needed:,} packets, past the limit of {MAX_PACKETS_PER_STEP:,}. ",
                    with_options("Check {encoding}, {framework} and {dt}."),
                )
            if not needed:
                return cycles
            self.packets = np.zeros(needed + needed // 2, PACKET)


@kernel
def _time_frames(
    cores: CoreTables,
    mesh: RouterMesh,
    packets: Records,
    activity: NDArray[np.uint16],
    exact: bool,
    cycles: Ints,
    totals: Ints,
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
def _add_step(mesh: RouterMesh, totals: Ints) -> tuple[int, int]:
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


RASTER_COLUMNS = 125
FRAMES, CYCLES, PRICE, ACTIVE_UPDATES, NEURON_CYCLES, SYNAPSE_CYCLES, IDLE_CYCLES = range(7)


@dataclass(kw_only=True)
class TimingHistory(Timing):
    steps: Ints
    """[chip step, FRAMES ... IDLE_CYCLES], summed over the samples."""
    sample_costs: Ints
    """[sample, FRAMES ... ACTIVE_UPDATES]"""
    raster: Ints
    """[column, watched slot]: the first sample's events."""
    frames: list[tuple[int, NDArray[np.uint16]]] = field(default_factory=list)
    """The numbers and the activity of the frames that were asked for, in no order."""


class RecordingNocModel(NocModel):
    """Its timing is a `TimingHistory`."""

    def __init__(
        self, mapped: MappedNetwork, model: TimingModel, timed: FrameIndex, chip_steps: int, watched: Ints, wanted: Ints
    ) -> None:
        """`timed` numbers the frames of all the samples that will be timed, and `chip_steps` is the longest of any."""
        super().__init__(mapped, model)
        self.timed = timed
        self.chip_steps = chip_steps
        self.watched = watched
        self.wanted = wanted
        self.first_frame = 0
        self.prices: Indices = np.zeros(mapped.deployed.network.starts[-1], np.uint32)
        """Of one event of each slot, in any unit. Whole numbers add up to the same in any order."""

    def simulator(self, index: FrameIndex) -> NocSimulator:
        return _RecordingSimulator(self, index)

    def from_sample(self, first: int) -> Self:
        shifted = copy.copy(self)
        shifted.first_frame = int(self.timed.starts[first])
        return shifted


def raster_width(chip_steps: int) -> int:
    """The chip steps in a column."""
    return -(-chip_steps // RASTER_COLUMNS)


class _RecordingSimulator(NocSimulator):
    timing: TimingHistory

    def __init__(self, noc: RecordingNocModel, index: FrameIndex) -> None:
        super().__init__(noc, index)
        self._watching = noc
        chip_steps = noc.chip_steps
        self.timing = TimingHistory(
            **vars(self.timing),
            steps=np.zeros((chip_steps, IDLE_CYCLES + 1), np.int64),
            sample_costs=np.zeros((index.n_samples, ACTIVE_UPDATES + 1), np.int64),
            raster=np.zeros((-(-chip_steps // raster_width(chip_steps)), len(noc.watched)), np.int64),
        )

    def add(self, window: Window) -> None:
        noc, history, activity = self._watching, self.timing, window.activity
        cycles, work, idle = self.time(window)
        costs = np.zeros((len(activity), 2), np.int64)
        _price(activity, noc.prices, noc.cores.graded, costs)
        rows = np.column_stack([np.ones_like(cycles), cycles, costs, work, idle])
        sample, step = self._index.locate(window.frames)
        np.add.at(history.steps, step, rows)
        np.add.at(history.sample_costs, sample, rows[:, : ACTIVE_UPDATES + 1])

        first = window.first_frame + noc.first_frame
        left_of_first_sample = noc.timed.chip_steps[0] - first
        if left_of_first_sample > 0:
            events = activity[:left_of_first_sample, noc.watched].astype(np.int64) >> 1
            np.add.at(history.raster, step[: len(events)] // raster_width(noc.chip_steps), events)
        wanted = noc.wanted[(noc.wanted >= first) & (noc.wanted < first + len(activity))]
        history.frames += [(frame, activity[frame - first].copy()) for frame in wanted.tolist()]


@kernel
def _price(activity: NDArray[np.uint16], prices: Indices, graded: bool, costs: Ints) -> None:
    most = u32(1 if graded else 0xFFFF)
    for frame in range(len(activity)):
        price, active = u64(0), u64(0)
        for slot in range(len(prices)):
            price += u64(min(u32(activity[frame, slot] >> 1), most)) * u64(prices[slot])
            active += u64(activity[frame, slot] & ACTIVE)
        costs[frame, 0], costs[frame, 1] = i64(price), i64(active)


@dataclass(frozen=True)
class SampledNocModel:
    """Its timing is that of a data set which holds only the `chosen` samples."""

    noc: NocModel
    chosen: Ints
    """Their numbers, in order."""

    def simulator(self, index: FrameIndex) -> "_SampledSimulator":
        own = self.chosen[self.chosen < index.n_samples]
        chosen_index = FrameIndex(index.chip_steps[own])
        return _SampledSimulator(self.noc.simulator(chosen_index), own, index, chosen_index)

    def from_sample(self, first: int) -> "SampledNocModel":
        earlier = int(np.searchsorted(self.chosen, first))
        return SampledNocModel(self.noc.from_sample(earlier), self.chosen[earlier:] - first)


@dataclass(frozen=True)
class _SampledSimulator:
    simulator: NocSimulator
    chosen: Ints
    index: FrameIndex
    chosen_index: FrameIndex

    @property
    def timing(self) -> Timing:
        return self.simulator.timing

    def add(self, window: Window) -> None:
        sample, step = self.index.locate(window.frames)
        rank = np.searchsorted(self.chosen, sample)
        kept = np.flatnonzero(np.searchsorted(self.chosen, sample, "right") > rank)
        first_frame = int(self.chosen_index.starts[rank[kept[0]]] + step[kept[0]]) if len(kept) else 0
        self.simulator.add(Window(first_frame, window.activity[kept], window.potentials))


AnyNocModel = NocModel | SampledNocModel
