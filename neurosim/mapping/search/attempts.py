"""One attempt at a mapping on a given number of cores: cut, deal, anneal, place and score."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from neurosim.common.arrays import Ints
from neurosim.engine.dynamics.neurons import ACTIVE, ONE_EVENT
from neurosim.engine.noc.simulator import NocModel
from neurosim.engine.observers import evenly_spaced
from neurosim.hardware.chip import Chip
from neurosim.hardware.loader import load_hardware
from neurosim.mapping.axon_table import MappedNetwork
from neurosim.mapping.core_mapping import CoreMapping
from neurosim.mapping.search.demands import NeuronDemands
from neurosim.mapping.search.goal import NOMINAL_BUFFERS
from neurosim.mapping.search.hypergraph import Hypergraph, build_hypergraph, cut_layers
from neurosim.mapping.search.partition import Partition
from neurosim.mapping.search.partition_kernel import HypergraphArrays
from neurosim.mapping.search.placement import CandidateCores, Placement, place_cores
from neurosim.mapping.search.profile import ActivityProfile
from neurosim.mapping.search.refinement import Refiner, spread_over_tiles
from neurosim.mapping.search.senders import Senders

# More pieces balance better, but each gets fewer moves. These figures are empirical.
_USUAL_PIECES = 1400
_MIN_PIECES_PER_CORE = 5
_MAX_PIECES_PER_CORE = 24
_MIN_SWEEPS = 4
_MAX_NETS_ON_CORES = 2**26  # Annealing keeps a table of nets by cores, which then takes 512 MB.

# Work is counted in pins visited, and not in seconds, so that a search repeats exactly.
_WORK_PER_PIECE = 20
_WORK_PER_NEURON = 1  # For building the hypergraph.

# In a rehearsal the engine times some frames of the profile. Heavy traffic gets few, to keep it quick.
_REHEARSED_FRAMES = 64
_FEW_REHEARSED_FRAMES = 8
_MAX_REHEARSED_PACKETS = 2**20
_TICK_HEADROOM = 1.1  # Other samples may have busier steps, and must still meet the tick.

_MAX_REFINED_LOADS = 2**24  # Pieces and nets, times frames, which bounds the refiner's memory.
_LEAST_REFINING_GAIN = 0.1  # Below this possible gain, the time is better spent on other starts.
_SPREADING_ALLOWANCE = 1.04  # Spread cores may score so much worse: a rehearsal has few bursts that block a tile.


class Start(NamedTuple):
    """How an attempt cuts the layers, and deals the pieces before it anneals."""

    shuffled: bool
    fineness: float = 1.0  # A factor on the usual number of pieces.
    kernel_share: float = 0.5  # Of a core's synapse memory, that one piece's kernels may take.
    spreads_readout: bool = False


class AnnealingBudget(NamedTuple):
    """Annealing stops at either limit."""

    sweeps: int
    work: float

    def sweeps_over(self, graph: HypergraphArrays) -> int:
        return int(min(self.sweeps, self.work / _work_of_sweep(graph)))


def usual_pieces_per_core(n_cores: int) -> int:
    """Return a whole number, as equal pieces would otherwise give some cores one more than the rest."""
    return min(max(round(_USUAL_PIECES / n_cores), _MIN_PIECES_PER_CORE), _MAX_PIECES_PER_CORE)


def _work_of_sweep(graph: HypergraphArrays) -> int:
    return len(graph.pins) + len(graph.drivers_by_piece) + _WORK_PER_PIECE * len(graph.pieces)


@dataclass(frozen=True, eq=False)
class Attempt:
    """An annealed partition. It fits if its `excess` is 0."""

    start: Start
    hypergraph: Hypergraph
    candidates: CandidateCores
    core_of: Ints  # [piece]: a number among the `candidates`.
    n_cores: int  # Annealing may leave some candidates empty.
    excess: float
    score: float
    placement: Placement | None = None  # Placing is slow, so it waits until the places are needed.


class Partitioner:
    """Makes attempts, and scores each by a rehearsal in the engine, or without one by the search's estimate."""

    def __init__(
        self,
        demands: NeuronDemands,
        pinned: dict[str, Ints],
        seed: int,
        profile: ActivityProfile | None,
        rehearses: bool = True,
    ) -> None:
        self.demands = demands
        self.senders = Senders(demands)
        self.pinned = pinned
        self.seed = seed
        self.profile = profile
        self.rehearses = rehearses and profile is not None and profile.frames is not None
        self.work_done = 0
        self.work_of_cutting = _WORK_PER_NEURON * len(demands.layer)
        self._latest: Hypergraph | None = None

    def attempt(self, n_cores: int, start: Start, budget: AnnealingBudget, variation: int = 0) -> Attempt | None:
        """Return None if the network is too large to anneal on so many cores."""
        candidates = CandidateCores.of(n_cores, self.demands, self.pinned)
        hypergraph = self._hypergraph(len(candidates), start)
        graph = hypergraph.arrays
        if len(graph.nets) * len(candidates) > _MAX_NETS_ON_CORES:
            return None
        partition = Partition(self.demands, graph, candidates, self.seed + variation)
        partition.deal(start.shuffled, start.spreads_readout and self.rehearses)
        n_sweeps = max(_MIN_SWEEPS, min(budget.sweeps_over(graph), len(graph.pieces) // 2))
        partition.anneal(n_sweeps)
        self.work_done += n_sweeps * _work_of_sweep(graph)
        return self._scored(start, hypergraph, partition)

    def _hypergraph(self, n_cores: int, start: Start) -> Hypergraph:
        per_core = usual_pieces_per_core(n_cores) * start.fineness
        # A pinned layer must spread over its own cores, which may be more than its load would earn it.
        min_pieces = {name: math.ceil(per_core * len(places)) for name, places in self.pinned.items()}
        piece_of = cut_layers(self.demands, n_cores, per_core, start.kernel_share, min_pieces)
        if self._latest is None or not np.array_equal(piece_of, self._latest.piece_of):
            self._latest = build_hypergraph(self.senders, piece_of)
            self.work_done += self.work_of_cutting
        return self._latest

    def is_worth_refining(self, attempt: Attempt) -> bool:
        graph = attempt.hypergraph.arrays
        if not self.profile or attempt.excess or self.demands.core.has_shared_unit or not len(graph.drivers_by_net):
            return False
        # The refiner takes all cores to be equally fast and dear, and would balance the noise of a sample.
        if len(self.demands.core.kinds) > 1 or self.senders.is_sampled:
            return False
        is_small = (len(graph.pieces) + len(graph.nets)) * len(self.profile.scenario) <= _MAX_REFINED_LOADS
        return is_small and self._refiner(attempt).possible_gain() >= _LEAST_REFINING_GAIN

    def refined(self, attempt: Attempt, budget: AnnealingBudget) -> Attempt:
        """Return a better attempt with the same pieces, on no more cores."""
        refiner = self._refiner(attempt)
        refiner.anneal(budget.sweeps_over(refiner.graph) * len(refiner.graph.pieces))
        packed = self._scored(attempt.start, attempt.hypergraph, refiner.partition)
        if not self.rehearses:
            # The estimate is blind to what refining gains, so it must not rank the result below its start.
            return replace(packed, score=min(packed.score, math.nextafter(attempt.score, 0)))
        may_move = not self.pinned and not self.demands.chip.core.variants
        if may_move and (placement := spread_over_tiles(refiner.used_core_loads(), self.demands)):
            spread = self._scored(attempt.start, attempt.hypergraph, refiner.partition, placement)
            if spread.score <= _SPREADING_ALLOWANCE * packed.score:
                return spread
        return packed

    def _refiner(self, attempt: Attempt) -> Refiner:
        partition = Partition(self.demands, attempt.hypergraph.arrays, attempt.candidates, self.seed)
        partition.put(attempt.core_of)
        return Refiner(partition, attempt.hypergraph)

    def mapping(self, attempt: Attempt) -> CoreMapping:
        """Return the attempt's mapping, with the cores numbered by place, as when they are read from a file."""
        network = self.demands.network
        places = (attempt.placement or self._place(attempt)).places
        order = np.lexsort(places.T[::-1])
        _, rank = np.unique(attempt.core_of[:-1], return_inverse=True)
        core_of = np.argsort(order)[rank]
        layers = {p.name: core_of[attempt.hypergraph.piece_of[network.span(p.name)]] for p in network.layers}
        return CoreMapping(places[order], layers)

    def _place(self, attempt: Attempt) -> Placement:
        # The input port has the highest number, so it keeps its rank after the cores.
        used, rank = np.unique(attempt.core_of, return_inverse=True)
        packed = attempt.candidates.packed(used[:-1])
        places = attempt.candidates.places[packed]
        kind = attempt.candidates.kind[packed]
        return place_cores(self.demands.topology, places, kind, attempt.hypergraph.arrays, rank, self.seed)

    def _scored(
        self, start: Start, hypergraph: Hypergraph, partition: Partition, placement: Placement | None = None
    ) -> Attempt:
        costs = self.demands.costs
        step = partition.estimate()
        score = costs.score(step.energy + step.hop_energy, step.cycles, step.n_cores)
        core_of = partition.state.core_of
        excess = partition.excess()
        attempt = Attempt(start, hypergraph, partition.cores, core_of, step.n_cores, excess, score)
        if not self.profile or not self.rehearses or attempt.excess:
            return attempt
        placement = placement or self._place(attempt)
        attempt = replace(attempt, placement=placement)
        cycles = self._rehearse(self.profile, self.mapping(attempt), step.packets)
        energy = step.energy + placement.route_share * step.hop_energy
        return replace(attempt, score=costs.score(energy, cycles, step.n_cores))

    def _rehearse(self, profile: ActivityProfile, mapping: CoreMapping, packets_per_step: float) -> float:
        """Return the cycles of a mean step, as the engine times some of the profile's frames."""
        tick = self.demands.costs.tick
        assert profile.frames is not None
        by_load = np.argsort(profile.frame_events.sum(axis=1), kind="stable")
        is_light = packets_per_step * _REHEARSED_FRAMES < _MAX_REHEARSED_PACKETS
        n_frames = min(len(by_load), _REHEARSED_FRAMES if is_light else _FEW_REHEARSED_FRAMES)
        # Spread evenly from quiet to busy, a few steps stand for all. With a tick, only the busiest matter.
        frames = profile.frames[by_load[-n_frames:] if tick else by_load[evenly_spaced(len(by_load), n_frames)]]
        # The profile was taken in floats, where the chip's limit on a step's spikes did not hold.
        most = self.demands.chip.neuron.max_spikes
        if most and most < int(frames.max()) // ONE_EVENT:
            frames = np.minimum(frames, most * ONE_EVENT + (frames & ACTIVE))
        noc = NocModel(MappedNetwork.of(self.demands.deployed, self._rehearsal_chip, mapping), "cycle")
        headroom = _TICK_HEADROOM * profile.unseen_peak if tick else 1
        return float(np.maximum(noc.time_frames(frames).sample_cycles * headroom, tick).mean())

    @cached_property
    def _rehearsal_chip(self) -> Chip:
        """Without its tick, the chip shows how long a step's work really takes."""
        return load_hardware(self.demands.chip, {**NOMINAL_BUFFERS, "sync.tick": None})
