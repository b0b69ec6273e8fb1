"""One attempt at a mapping on a given number of cores: cut, deal, anneal, place and score."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from neurosim.arrays import Ints
from neurosim.deploy.mapping import Mapping
from neurosim.mapper.floorplan import Floor, snake
from neurosim.mapper.hypergraph import Hypergraph, build_hypergraph
from neurosim.mapper.partition import Partition
from neurosim.mapper.pieces import cut
from neurosim.mapper.placing import place_cores
from neurosim.mapper.profile import Profile
from neurosim.mapper.refining import MAX_LOADS, Refiner
from neurosim.mapper.rehearsal import rehearse
from neurosim.mapper.state_kernel import Graph
from neurosim.mapper.tiling import roomy_tiles, share_tiles
from neurosim.mapper.workload import Workload

MAX_CELLS = 2**26
"""Nets times cores: the table that annealing keeps."""
_PIECES = 1400
_WORK_PER_PIECE = 20
_MIN_SWEEPS = 4
_WORTH_REFINING = 0.1
_ROOM_FOR_BURSTS = 1.04
"""Cores are spread unless that costs more than so much: a rehearsal has few of the bursts that block a tile."""


class Style(NamedTuple):
    scattered: bool
    """Start with the pieces dealt at random, and not in order."""
    fineness: float = 1.0
    kernel_share: float = 0.5


class Budget(NamedTuple):
    """Annealing stops at either limit. Work is counted in pins, not in seconds, so that it repeats."""

    sweeps: int
    work: float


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
    tile: Ints | None = None
    """Of each core in use, where they are spread out."""

    @cached_property
    def placed(self) -> tuple[Mapping, float]:
        """The mapping, and the length of its routes as a share of that in a random order."""
        network, used = self.work.network, np.flatnonzero(np.bincount(self.core[:-1]))
        rank = np.searchsorted(used, self.core)
        places, share = self._packed(used, rank) if self.tile is None else self._spread(self.tile, rank)
        # Numbered by place, as when they are read from a file.
        order, number = np.lexsort(places.T[::-1]), np.zeros(len(self.floor.places), np.int64)
        number[used[order]] = np.arange(len(used))
        layers = {
            layer.name: number[self.core[self.pieces.piece[network.span(layer.name)]]] for layer in network.layers
        }
        return Mapping(places[order], layers), share

    def _packed(self, used: Ints, rank: Ints) -> tuple[Ints, float]:
        seats = self.floor.packed(used)
        return place_cores(
            self.work, self.floor.places[seats], self.floor.kind[seats], self.pieces.graph, rank, self.seed
        )

    def _spread(self, tile: Ints, rank: Ints) -> tuple[Ints, float]:
        n_tiles, per_tile = int(tile.max()) + 1, self.work.hardware.mesh.cores_per_tile
        tiles, of_piece = snake(n_tiles * per_tile, self.work.hardware)[::per_tile], np.append(tile, n_tiles)[rank]
        tiles, share = place_cores(
            self.work, tiles, np.zeros(n_tiles, np.int64), self.pieces.graph, of_piece, self.seed
        )
        within = np.tril(tile[:, None] == tile, -1).sum(axis=1)
        return np.column_stack([tiles[tile, :2], within]), share * math.sqrt(n_tiles / math.ceil(len(tile) / per_tile))


class Workshop:
    """Makes attempts. With a `profile`, the engine times each; without, the search's own estimate does."""

    def __init__(self, work: Workload, pinned: dict[str, Ints], seed: int, profile: Profile | None) -> None:
        self.work, self.pinned, self.seed, self.profile = work, pinned, seed, profile
        self.spent = 0.0
        self._latest: Hypergraph | None = None

    def attempt(self, n_cores: int, style: Style, budget: Budget, variation: int = 0) -> Attempt | None:
        """None if the network is too large to anneal on so many cores."""
        work, floor = self.work, Floor.of(n_cores, self.work.hardware, self.work.network, self.pinned)
        pieces = self._pieces(len(floor.places), style)
        graph = pieces.graph
        if len(graph.nets) * len(floor.places) > MAX_CELLS:
            return None
        partition = Partition(work, graph, floor, self.seed + variation)
        partition.deal(style.scattered)
        per_sweep = _per_sweep(graph)
        sweeps = int(max(_MIN_SWEEPS, min(budget.sweeps, budget.work / per_sweep, len(graph.pieces) / 2)))
        partition.improve(sweeps)
        self.spent += sweeps * per_sweep + 4 * len(pieces.piece)
        return self._scored(style, pieces, partition)

    def refined(self, start: Attempt, budget: Budget) -> Attempt | None:
        """The same pieces on the same cores, balanced step by step. None if there is little to gain."""
        graph, hardware = start.pieces.graph, self.work.hardware
        if not self.profile or hardware.core.shared_unit or not len(graph.feeds):
            return None
        if (len(graph.pieces) + len(graph.nets)) * len(self.profile.frames) > MAX_LOADS:
            return None
        partition = Partition(self.work, graph, start.floor, self.seed)
        partition.put(start.core)
        refiner = Refiner(partition, start.pieces)
        if refiner.promise() < _WORTH_REFINING:
            return None
        refiner.improve(int(min(budget.sweeps, budget.work / _per_sweep(graph)) * len(graph.pieces)))
        packed = self._scored(start.style, start.pieces, partition)
        n_tiles = roomy_tiles(packed.cores, hardware)
        if hardware.mesh.cores_per_tile == 1 or n_tiles < 2 or self.pinned or hardware.core.variants:
            return packed
        tile = share_tiles(refiner.core_loads()[np.unique(packed.core[:-1])], n_tiles)
        spread = self._scored(start.style, start.pieces, partition, tile)
        return spread if spread.score <= _ROOM_FOR_BURSTS * packed.score else packed

    def _scored(self, style: Style, pieces: Hypergraph, partition: Partition, tile: Ints | None = None) -> Attempt:
        work, estimate, excess, core = self.work, partition.estimate(), partition.excess(), partition.state.core
        score = work.tariff.score(estimate.dynamic + estimate.hop_energy, estimate.cycles, estimate.cores)
        made = Attempt(style, partition.floor, pieces, estimate.cores, excess, score, core, work, self.seed, tile)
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


def _per_sweep(graph: Graph) -> int:
    return len(graph.pins) + len(graph.feeds) + _WORK_PER_PIECE * len(graph.pieces)
