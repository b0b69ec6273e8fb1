"""How long each step takes on a mapped chip. Behind the barrier steps are independent, so any thread may time any."""

import copy
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np

from neurosim.common.arrays import Doubles, Ints, Records
from neurosim.common.messages import with_options
from neurosim.engine.array_reads import ReadTables
from neurosim.engine.dynamics.neurons import ActivityWords
from neurosim.engine.dynamics.windows import FrameIndex, LearningWork, Window
from neurosim.engine.held_frames import HeldFrames
from neurosim.engine.jit import inlined, kernel
from neurosim.engine.learning.load import LearningLoad
from neurosim.engine.noc.analytic import Tally, bottleneck_cycles
from neurosim.engine.noc.hops import hops_by_class
from neurosim.engine.noc.mesh import Delivery, Endpoint, RouterMesh, build_mesh, unit_load
from neurosim.engine.noc.overlap import KeptSamples, SampleEdges
from neurosim.engine.noc.packets import CoreTables, build_core_tables, make_packets
from neurosim.engine.noc.routers import route_packets
from neurosim.engine.noc.step_log import LoadWeights
from neurosim.engine.noc.timing import NEURON_UNIT, STALL_CYCLES, STALLS, SYNAPSE_UNIT, StepCycles, Timing, TimingModel
from neurosim.engine.noc.turn_load import TurnLoad
from neurosim.errors import InputError
from neurosim.hardware.event_kinds import Unit
from neurosim.mapping.array_table import ArrayTable
from neurosim.mapping.axon_table import MappedNetwork

MAX_PACKETS_PER_STEP = 2**27  # Their records take 4 GB.
_FIRST_BUFFER_SIZE = 4096  # In deliveries. The buffer grows to what a step needs.
_UNDELIVERED = -1
_LINK_SLACK_FOR_ESTIMATE = 2  # See `Tally`. The draw makes up for a lower bound, and that is then far quicker to find.


class FrameTrace(NamedTuple):
    """All that happened in one frame. The arrays hold only until the next frame is traced."""

    cycles: int
    idle_cycles: int
    endpoints: Records  # Of `Endpoint`.
    deliveries: Records  # Of `Delivery`, whose `time` is the cycle in which its target took it.


class NocModel:
    """A mapped network, compiled for timing. All threads share it."""

    def __init__(self, mapped: MappedNetwork, model: TimingModel, cores: CoreTables | None = None) -> None:
        self.mapped = mapped
        self.model = model
        self.cores = cores or build_core_tables(mapped)
        self.n_slots = int(mapped.deployed.network.starts[-1])
        self.learning = LearningLoad(mapped) if mapped.deployed.network.learns else None
        self.read_tables = ReadTables.of(mapped.deployed)
        self.arrays = ArrayTable.of(mapped)
        self.turn_load = TurnLoad(mapped) if mapped.turns else None
        self.barrier = mapped.chip.barrier_cycles(mapped.mapping.n_tiles)
        self.tick = mapped.chip.tick_cycles()
        self.chosen_samples: Ints | None = None
        self.first_sample = 0
        self.kept_samples: KeptSamples | None = None  # See `keeping_edges`.
        self.load_weights: LoadWeights | None = None  # With the next two, see `logging_bounds`.
        self.held: HeldFrames | None = None
        self.link_slack = 1

    def simulator(self, index: FrameIndex) -> "NocSimulator":
        return NocSimulator(self, index)

    def timing_only(self, samples: Ints | None) -> Self:
        """Return a model whose timing is that of a data set which holds only these samples. None stands for all."""
        sampled = copy.copy(self)
        sampled.chosen_samples = samples
        return sampled

    def logging_bounds(self, held: HeldFrames | None = None) -> Self:
        """Return the analytic model, whose timing has a `log` of every frame. It adds their activity to `held`."""
        analytic = copy.copy(self)
        analytic.model = "analytic"
        analytic.load_weights = LoadWeights.of(self.mapped)
        analytic.link_slack = _LINK_SLACK_FOR_ESTIMATE
        analytic.held = held
        return analytic

    def keeping_edges(self, lengths: Ints) -> Self:
        """Return a model whose timing, on a data set with samples of these steps, is fit for `with_overlap`."""
        deployed = self.mapped.deployed
        timed_steps = lengths if self.chosen_samples is None else lengths[self.chosen_samples]
        if self.turn_load:
            return self
        keeping = copy.copy(self)
        keeping.kept_samples = KeptSamples.of(timed_steps, deployed.depth, self.n_slots, self.load_weights is not None)
        return keeping

    def from_sample(self, first: int) -> Self:
        """Return the model for a share of the data set that starts at this sample."""
        shifted = copy.copy(self)
        shifted.first_sample = first
        return shifted

    def grants_per_event(self) -> Doubles:
        """Return how often one event of each slot passes a router. Cycle timing takes as long as there are grants."""
        cores = self.cores
        grants = np.diff(cores.axon_starts)[cores.class_row] + sum(hops_by_class(self.mapped, cores).T)
        grants[-1] = 0  # The class of the slots that send nothing.
        by_slot: Doubles = grants.astype(float)[cores.class_of_slot]
        return by_slot

    def time_frames(self, activity: ActivityWords) -> Timing:
        """Return the timing of some frames, each of which counts as one sample."""
        simulator = NocSimulator(self.timing_only(None), FrameIndex(np.ones(len(activity), np.int64)))
        simulator.add(Window(0, activity))
        return simulator.timing

    def array_cycles(self, tallies: Ints) -> Ints:
        """Return [frame, endpoint]: how long the crossbars work for each frame's tallies. Without any, it is empty."""
        if not self.arrays:
            return tallies
        turns = {
            event: tallies @ amounts for event, amounts in self.arrays.events.items() if self.mapped.core.cycles(event)
        }
        return np.ascontiguousarray(np.ceil(self.mapped.core.unit_cycles(Unit.SYNAPSE, turns)), np.int64)

    def with_overlap(self, timing: Timing, threads: int) -> Timing:
        """Return the timing of all samples with what a pipeline would save, and without the frames kept for that."""
        edges = timing.edges
        saved = 0.0
        if edges.kept_cycles:
            with ThreadPoolExecutor(threads) as pool:
                shares = pool.map(self.time_frames, np.array_split(np.stack(list(edges.overlapped.values())), threads))
                overlapped = sum(int(share.sample_cycles.sum()) for share in shares)
            saved = edges.cycles * (1 - overlapped / edges.kept_cycles)
        return replace(timing, edges=SampleEdges(), saved_by_overlap=saved)

    def trace_frames(self, activity: ActivityWords) -> Iterator[FrameTrace]:
        """Time some frames one by one, and yield what each left in the mesh."""
        simulator = NocSimulator(self, FrameIndex(np.array([len(activity)])))
        for frame in range(len(activity)):
            cycles = simulator.add(Window(frame, activity[frame : frame + 1]))
            yield FrameTrace(int(cycles.total[0]), int(cycles.idle[0]), simulator.mesh.endpoints, simulator.deliveries)


class NocSimulator:
    """One thread's mesh, and its share of the timing."""

    def __init__(self, noc: NocModel, index: FrameIndex) -> None:
        self._noc = noc
        self._index = index
        samples = np.arange(noc.first_sample + index.n_samples)
        is_timed = np.isin(samples, samples if noc.chosen_samples is None else noc.chosen_samples)
        self._n_timed_earlier = is_timed[: noc.first_sample].sum()
        self._is_timed = is_timed[noc.first_sample :]
        self._rank = np.cumsum(self._is_timed) - 1
        self.mesh = build_mesh(noc.mapped.places, noc.mapped.chip)
        self._tally = Tally.of(noc.cores, self.mesh, noc.link_slack)
        self.deliveries = Delivery.zeros(_FIRST_BUFFER_SIZE)
        self.timing = Timing(
            sample_cycles=np.zeros(self._is_timed.sum(), np.int64),
            sample_frames=np.zeros(self._is_timed.sum(), np.int64),
            endpoints=np.zeros((noc.mapped.n_endpoints, SYNAPSE_UNIT + 1), np.int64),
            edges=SampleEdges(noc.kept_samples),
        )
        if noc.turn_load:
            self.timing.turn_tallies = noc.turn_load.empty(len(self.timing.sample_cycles))

    def add(self, window: Window) -> StepCycles:
        """Add the window's frames of timed samples to the timing, and return the cycles of each."""
        sample, step = self._index.locate(window.frames)
        is_timed = self._is_timed[sample]
        activity = window.activity if is_timed.all() else window.activity[is_timed]
        sample = sample[is_timed]
        step = step[is_timed]
        learning: Ints | int = 0
        if window.learning and len(sample):
            learning = self._time_learning(LearningWork(*(part[is_timed] for part in window.learning)), sample, step)
        cycles = self._time(activity, self._rank[sample], step, learning)
        if self._noc.load_weights is not None:
            self.timing.log.add(window, self._noc.load_weights, cycles.total - cycles.idle, learning)
        if self._noc.held is not None:
            self._noc.held.add(window)
        among_all_timed = self._n_timed_earlier + self._rank[sample]
        self.timing.edges.add(activity, cycles.total, among_all_timed, step, self._index.chip_steps[sample])
        return cycles

    def time_alone(self, frame: int, words: ActivityWords, learning: int) -> tuple[int, Ints]:
        """Return the cycles until one frame's barrier ends, and its `STALLS` and `STALL_CYCLES` by endpoint."""
        self.timing.endpoints[:] = 0
        cycles = self._time(words[None], *self._index.locate(np.array([frame])), learning)
        return int(cycles.total[0] - cycles.idle[0]), self.timing.endpoints[:, [STALLS, STALL_CYCLES]]

    def _time_learning(self, work: LearningWork, sample: Ints, step: Ints) -> Ints:
        """Return the cycles for which each frame's slowest core learns. They count as its synapse unit's."""
        assert self._noc.learning
        by_endpoint, counts = self._noc.learning.by_frame(work, step == self._index.chip_steps[sample] - 1)
        cycles: Ints = by_endpoint.max(axis=1)
        np.add.at(self.timing.endpoints[:, SYNAPSE_UNIT], by_endpoint.argmax(axis=1), cycles)
        self.timing.learning_cycles += int(cycles.sum())
        self._note_learning(counts, self._rank[sample], step)
        return cycles

    def _note_learning(self, counts: Ints, sample: Ints, step: Ints) -> None:
        """Take note of each frame's `LEARNING_EVENTS`. Only a history needs them."""

    def _time(self, activity: ActivityWords, sample: Ints, step: Ints, learning: Ints | int) -> StepCycles:
        """Time some frames, given each one's chip step, its sample's rank among those timed here, and its learning."""
        tick = self._noc.tick
        if self._noc.turn_load:
            np.add.at(self.timing.turn_tallies, sample, self._noc.turn_load.tallies(activity))
        until_done, neuron_unit, synapse_unit = self._run(activity).T
        synapse_unit = synapse_unit + learning
        busy = until_done + learning + self._noc.barrier
        idle = np.maximum(tick - busy, 0)
        if tick:
            self.timing.overruns += int((busy > tick).sum())
            self.timing.idle_cycles += int(idle.sum())
        self.timing.longest_step = int((busy + idle).max(initial=self.timing.longest_step))
        np.add.at(self.timing.sample_frames, sample, 1)
        np.add.at(self.timing.sample_cycles, sample, busy + idle)
        return StepCycles(busy + idle, neuron_unit, synapse_unit, idle)

    def _run(self, activity: ActivityWords) -> Ints:
        """Return the `cycles` of `_time_frames`. The kernel stops whenever it needs a larger buffer."""
        cycles = np.zeros((len(activity), 3), np.int64)
        is_exact = self._noc.model == "cycle"
        tables = self._noc.read_tables
        self._tallies = tables.tallies(activity) if tables else np.zeros((len(activity), 0), np.int64)
        array_cycles = self._noc.array_cycles(self._tallies)
        if self._noc.turn_load:
            return cycles
        done = 0
        while True:
            n_timed, room_needed = _time_frames(
                self._noc.cores,
                self._tally,
                self.mesh,
                self.deliveries,
                activity[done:],
                array_cycles[done:],
                is_exact,
                cycles[done:],
                self.timing.endpoints,
            )
            done += n_timed
            if not room_needed:
                return cycles
            if room_needed == _UNDELIVERED:
                raise InputError("a step outlasts the cycle counter. Check the units of the times, and the clock.")
            if room_needed > MAX_PACKETS_PER_STEP:
                raise InputError(
                    f"one step sends {room_needed:,} packets, past the limit of {MAX_PACKETS_PER_STEP:,}. ",
                    with_options("Check {encoding}, {framework} and {dt}."),
                )
            self.deliveries = Delivery.zeros(room_needed + room_needed // 2)


@kernel
def _time_frames(
    cores: CoreTables,
    tally: Tally,
    mesh: RouterMesh,
    deliveries: Records,
    activity: ActivityWords,
    array_cycles: Ints,
    is_exact: bool,
    cycles: Ints,
    totals: Ints,
) -> tuple[int, int]:
    """Fill `cycles` [frame, 3] with each frame's length before the barrier, and its busiest endpoint's two units' work.

    Return the frames timed, and why it stopped: 0 at the end, `_UNDELIVERED`, or the deliveries of the next frame.
    """
    for frame in range(len(activity)):
        if is_exact:
            n_sent = make_packets(cores, activity[frame], mesh.endpoints, deliveries)
            if n_sent > len(deliveries):
                return frame, n_sent
            cycles[frame, 0], n_delivered = route_packets(mesh, deliveries)
            if n_delivered != n_sent:
                return frame, _UNDELIVERED
        else:
            cycles[frame, 0] = bottleneck_cycles(cores, tally, mesh, activity[frame])
        cycles[frame, 0] = max(cycles[frame, 0], _read_arrays(mesh, array_cycles[frame], is_exact))
        cycles[frame, 1], cycles[frame, 2] = _add_to_totals(mesh, totals)
    return len(activity), 0


@inlined
def _read_arrays(mesh: RouterMesh, array_cycles: Ints, is_exact: bool) -> int:
    """Let each core read its crossbars, once its last packet is in. Return the cycle in which the last is done."""
    finish = 0
    for index in range(len(array_cycles)):
        core: Endpoint = mesh.endpoints[index]
        core.received += array_cycles[index]
        finish = max(finish, unit_load(mesh, core), core.received_until + array_cycles[index] if is_exact else 0)
    return finish


@inlined
def _add_to_totals(mesh: RouterMesh, totals: Ints) -> tuple[int, int]:
    """Add a step to `Timing.endpoints`. Return the cycles for which the busiest endpoint's two units bound it."""
    busiest = 0
    highest_load = -1
    for index in range(len(totals)):
        endpoint: Endpoint = mesh.endpoints[index]
        totals[index, STALLS] += endpoint.stalls
        totals[index, STALL_CYCLES] += endpoint.stalled
        load = unit_load(mesh, endpoint)
        if load > highest_load:
            busiest = index
            highest_load = load
    endpoint = mesh.endpoints[busiest]
    neuron_cycles = endpoint.busy if mesh.has_shared_unit or endpoint.busy >= endpoint.received else 0
    synapse_cycles = highest_load - neuron_cycles
    totals[busiest, NEURON_UNIT] += neuron_cycles
    totals[busiest, SYNAPSE_UNIT] += synapse_cycles
    return neuron_cycles, synapse_cycles
