"""One attempt at a mapping on a given number of cores: cut, deal, anneal, place and score."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from neurosim.arrays import Ints
from neurosim.deploy.mapping import Mapping
from neurosim.mapper.floorplan import Floor
from neurosim.mapper.hypergraph import Hypergraph, build_hypergraph
from neurosim.mapper.partition import Partition
from neurosim.mapper.pieces import cut
from neurosim.mapper.placing import place_cores
from neurosim.mapper.profile import Profile
from neurosim.mapper.rehearsal import rehearse
from neurosim.mapper.state_kernel import Graph
from neurosim.mapper.workload import Workload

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


class Budget(NamedTuple):
    """Annealing stops at either limit. Work is counted in pins, not in seconds, so that it repeats."""

    sweeps: int
    work: float

    def sweeps_over(self, graph: Graph) -> int:
        return int(min(self.sweeps, self.work / _work_of_sweep(graph)))


def _work_of_sweep(graph: Graph) -> int:
    return len(graph.pins) + len(graph.feeds) + _WORK_PER_PIECE * len(graph.pieces)


@dataclass(eq=False)
class Attempt:
    style: Style
    floor: Floor
    pieces: Hypergraph
    cores: int
    excess: float
    score: float
    core: Ints
    """Of each piece, as a row of the floor."""
    work: Workload
    seed: int
    placing: tuple[Ints, float] | None = None
    """As `place_cores` would give it, where the places are chosen already."""

    @cached_property
    def placed(self) -> tuple[Mapping, float]:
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
        return Mapping(places[order], layers), share


class Workshop:
    """Makes attempts. With a `profile`, the engine times each; without, the search's own estimate does."""

    def __init__(self, work: Workload, pinned: dict[str, Ints], seed: int, profile: Profile | None) -> None:
        self.work, self.pinned, self.seed, self.profile = work, pinned, seed, profile
        self.spent = 0.0
        self._latest: Hypergraph | None = None

    def attempt(self, n_cores: int, style: Style, budget: Budget, variation: int = 0) -> Attempt | None:
        """None if the network is too large to anneal on so many cores."""
        floor = Floor.of(n_cores, self.work.hardware, self.work.network, self.pinned)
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
        score = work.tariff.score(estimate.dynamic + estimate.hop_energy, estimate.cycles, estimate.cores)
        made = Attempt(style, partition.floor, pieces, estimate.cores, excess, score, core, work, self.seed, placing)
        if self.profile and not excess:
            mapping, share = made.placed
            cycles = rehearse(work, self.profile, mapping, estimate.packets)
            made.score = work.tariff.score(estimate.dynamic + share * estimate.hop_energy, cycles, estimate.cores)
        return made

    def _pieces(self, n_cores: int, style: Style) -> Hypergraph:
        per_core = min(max(_PIECES / n_cores, 5), 24) * style.fineness
        # A pinned layer must spread over its own cores, which may be more than its load would earn it.
        spread = {name: math.ceil(per_core * len(places)) for name, places in self.pinned.items()}
        piece = cut(self.work, n_cores, per_core, style.kernel_share, spread)
        if self._latest is None or not np.array_equal(piece, self._latest.piece):
            self._latest = build_hypergraph(self.work, piece)
        return self._latest
