"""One attempt at a mapping on a given number of cores: cut, deal, anneal, place and score; and finishing the best."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from neurosim.common.arrays import Ints
from neurosim.engine.dynamics.neurons import ACTIVE
from neurosim.engine.dynamics.windows import FrameIndex, Window
from neurosim.engine.noc.simulator import NocModel, NocSimulator
from neurosim.mapping.axon_table import MappedNetwork
from neurosim.mapping.core_mapping import CoreMapping
from neurosim.mapping.search.annealing_kernel import HypergraphArrays
from neurosim.mapping.search.demands import NeuronDemands
from neurosim.mapping.search.goal import with_nominal_buffers
from neurosim.mapping.search.hypergraph import Hypergraph, build_hypergraph, cut
from neurosim.mapping.search.partition import Partition, Refiner
from neurosim.mapping.search.placement import CandidateCores, place_cores, spread_out
from neurosim.mapping.search.profile import ActivityProfile

_HEADROOM = 1.1
"""Other samples may have busier steps, and must still meet the tick."""
_FRAMES = 64
_PACKETS = 2**20


def rehearse(work: NeuronDemands, profile: ActivityProfile, mapping: CoreMapping, packets: float) -> float:
    """The cycles of a mean step, which sends about so many `packets`."""
    chip, tick = with_nominal_buffers(work.chip), work.costs.tick
    chip = chip.model_copy(update={"sync": chip.sync.model_copy(update={"tick": None})})
    by_load = np.argsort(profile.spikes.sum(axis=0), kind="stable")
    n_frames = min(len(by_load), _FRAMES if packets * _FRAMES < _PACKETS else _FRAMES // 8)
    # Spread evenly from quiet to busy, a few steps stand for all. With a tick, only the busiest matter.
    spread = (2 * np.arange(n_frames) + 1) * len(by_load) // (2 * n_frames)
    frames = profile.frames[by_load[-n_frames:] if tick else by_load[spread]]
    if (most := chip.neuron.max_spikes) and most < 2**15:
        frames = np.minimum(frames, 2 * most + (frames & ACTIVE)).astype(np.uint16)
    recorder = NocSimulator(
        NocModel(MappedNetwork(work.deployed, chip, mapping), "cycle"), FrameIndex(np.ones(n_frames, np.int64))
    )
    recorder.add(Window(0, frames, np.zeros((0, 0), np.float32)))
    headroom = _HEADROOM * profile.unseen_peak if tick else 1
    return float(np.maximum(recorder.timing.sample_cycles * headroom, tick).mean())


MAX_CELLS = 2**26
"""Nets times cores: the table that annealing keeps."""
_PIECES = 1400
_WORK_PER_PIECE = 20
_MIN_SWEEPS = 4


class Style(NamedTuple):
    scattered: bool
    """Start with the pieces dealt at random, and not in order."""
    fineness: float = 1.0
    kernel_share: float = 0.5


class AnnealingBudget(NamedTuple):
    """Annealing stops at either limit. Work is counted in pins, not in seconds, so that it repeats."""

    sweeps: int
    work: float

    def sweeps_over(self, graph: HypergraphArrays) -> int:
        return int(min(self.sweeps, self.work / _work_of_sweep(graph)))


def _work_of_sweep(graph: HypergraphArrays) -> int:
    return len(graph.pins) + len(graph.feeds) + _WORK_PER_PIECE * len(graph.pieces)


@dataclass(eq=False)
class Attempt:
    style: Style
    floor: CandidateCores
    pieces: Hypergraph
    cores: int
    excess: float
    score: float
    core: Ints
    """Of each piece, as a row of the floor."""
    work: NeuronDemands
    seed: int
    placing: tuple[Ints, float] | None = None
    """As `place_cores` would give it, where the places are chosen already."""

    @cached_property
    def placed(self) -> tuple[CoreMapping, float]:
        """The mapping, and the length of its routes as a share of that in a random order."""
        network, used = self.work.network, np.flatnonzero(np.bincount(self.core[:-1]))
        seats, rank = self.floor.packed(used), np.searchsorted(used, self.core)
        places, share = self.placing or place_cores(
            self.work, self.floor.places[seats], self.floor.kind[seats], self.pieces.graph, rank, self.seed
        )
        # Numbered by place, as when they are read from a file.
        order, number = np.lexsort(places.T[::-1]), np.zeros(len(self.floor.places), np.int64)
        number[used[order]] = np.arange(len(used))
        layers = {
            layer.name: number[self.core[self.pieces.piece[network.span(layer.name)]]] for layer in network.layers
        }
        return CoreMapping(places[order], layers), share


class Partitioner:
    """Makes attempts. With a `profile`, the engine times each; without, the search's own estimate does."""

    def __init__(
        self, work: NeuronDemands, pinned: dict[str, Ints], seed: int, profile: ActivityProfile | None
    ) -> None:
        self.work, self.pinned, self.seed, self.profile = work, pinned, seed, profile
        self.spent = 0.0
        self._latest: Hypergraph | None = None

    def attempt(self, n_cores: int, style: Style, budget: AnnealingBudget, variation: int = 0) -> Attempt | None:
        """None if the network is too large to anneal on so many cores."""
        floor = CandidateCores.of(n_cores, self.work.chip, self.work.network, self.pinned)
        pieces = self._pieces(len(floor.places), style)
        graph = pieces.graph
        if len(graph.nets) * len(floor.places) > MAX_CELLS:
            return None
        partition = Partition(self.work, graph, floor, self.seed + variation)
        partition.deal(style.scattered)
        sweeps = max(_MIN_SWEEPS, min(budget.sweeps_over(graph), len(graph.pieces) // 2))
        partition.improve(sweeps)
        self.spent += sweeps * _work_of_sweep(graph) + 4 * len(pieces.piece)
        return self.scored(style, pieces, partition)

    def reopened(self, attempt: Attempt) -> Partition:
        partition = Partition(self.work, attempt.pieces.graph, attempt.floor, self.seed)
        partition.put(attempt.core)
        return partition

    def scored(
        self, style: Style, pieces: Hypergraph, partition: Partition, placing: tuple[Ints, float] | None = None
    ) -> Attempt:
        work, estimate, excess, core = self.work, partition.estimate(), partition.excess(), partition.state.core
        score = work.costs.score(estimate.dynamic + estimate.hop_energy, estimate.cycles, estimate.cores)
        made = Attempt(style, partition.floor, pieces, estimate.cores, excess, score, core, work, self.seed, placing)
        if self.profile and not excess:
            mapping, share = made.placed
            cycles = rehearse(work, self.profile, mapping, estimate.packets)
            made.score = work.costs.score(estimate.dynamic + share * estimate.hop_energy, cycles, estimate.cores)
        return made

    def _pieces(self, n_cores: int, style: Style) -> Hypergraph:
        per_core = min(max(_PIECES / n_cores, 5), 24) * style.fineness
        # A pinned layer must spread over its own cores, which may be more than its load would earn it.
        spread = {name: math.ceil(per_core * len(places)) for name, places in self.pinned.items()}
        piece = cut(self.work, n_cores, per_core, style.kernel_share, spread)
        if self._latest is None or not np.array_equal(piece, self._latest.piece):
            self._latest = build_hypergraph(self.work, piece)
        return self._latest


_MAX_LOADS = 2**24
"""Pieces and nets, times frames."""
_LEAST_PROMISE = 0.1
_ROOM_FOR_BURSTS = 1.04
"""Cores are spread unless that costs more than so much: a rehearsal has few of the bursts that block a tile."""


def is_worth_finishing(partitioner: Partitioner, start: Attempt) -> bool:
    graph = start.pieces.graph
    if not partitioner.profile or start.excess or partitioner.work.chip.core.shared_unit or not len(graph.feeds):
        return False
    is_small = (len(graph.pieces) + len(graph.nets)) * len(partitioner.profile.frames) <= _MAX_LOADS
    return is_small and Refiner(partitioner.reopened(start), start.pieces).promise() >= _LEAST_PROMISE


def finished(partitioner: Partitioner, start: Attempt, budget: AnnealingBudget) -> Attempt:
    """The same pieces on the same number of cores."""
    graph, chip, partition = start.pieces.graph, partitioner.work.chip, partitioner.reopened(start)
    refiner = Refiner(partition, start.pieces)
    refiner.improve(budget.sweeps_over(graph) * len(graph.pieces))
    packed = partitioner.scored(start.style, start.pieces, partition)
    may_move = not partitioner.pinned and not chip.core.variants
    placing = spread_out(refiner.core_loads()[np.unique(packed.core[:-1])], chip) if may_move else None
    spread = partitioner.scored(start.style, start.pieces, partition, placing) if placing else packed
    return spread if spread.score <= _ROOM_FOR_BURSTS * packed.score else packed
