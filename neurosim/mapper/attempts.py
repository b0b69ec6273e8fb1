"""One attempt at a mapping on a given number of cores: cut, deal, anneal, place and score."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from neurosim.arrays import Ints
from neurosim.deploy.mapping import Mapping
from neurosim.mapper.floorplan import Floor
from neurosim.mapper.hypergraph import build_graph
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


@dataclass(eq=False)
class Attempt:
    style: Style
    floor: Floor
    piece: Ints
    """Of each neuron."""
    cores: int
    excess: float
    score: float
    core: Ints
    """Of each piece, as a row of the floor."""
    graph: Graph
    work: Workload
    seed: int

    @cached_property
    def placed(self) -> tuple[Mapping, float]:
        """The mapping, and the length of its routes as a share of that in a random order."""
        network, used = self.work.network, np.flatnonzero(np.bincount(self.core[:-1]))
        seats = self.floor.packed(used)
        rank = np.searchsorted(used, self.core)
        places, share = place_cores(
            self.work, self.floor.places[seats], self.floor.kind[seats], self.graph, rank, self.seed
        )
        # Numbered by place, as when they are read from a file.
        order, number = np.lexsort(places.T[::-1]), np.zeros(len(self.floor.places), np.int64)
        number[used[order]] = np.arange(len(used))
        layers = {layer.name: number[self.core[self.piece[network.span(layer.name)]]] for layer in network.layers}
        return Mapping(places[order], layers), share


class Workshop:
    """Makes attempts. With a `profile`, the engine times each; without, the search's own estimate does."""

    def __init__(self, work: Workload, pinned: dict[str, Ints], seed: int, profile: Profile | None) -> None:
        self.work, self.pinned, self.seed, self.profile = work, pinned, seed, profile
        self.spent = 0.0
        self._latest: tuple[Ints, Graph] | None = None

    def attempt(self, n_cores: int, style: Style, budget: Budget, variation: int = 0) -> Attempt | None:
        """None if the network is too large to anneal on so many cores."""
        work, floor = self.work, Floor.of(n_cores, self.work.hardware, self.work.network, self.pinned)
        piece, graph = self._graph(len(floor.places), style)
        if len(graph.nets) * len(floor.places) > MAX_CELLS:
            return None
        partition = Partition(work, graph, floor, self.seed + variation)
        partition.deal(style.scattered)
        per_sweep = len(graph.pins) + len(graph.feeds) + _WORK_PER_PIECE * len(graph.pieces)
        sweeps = int(max(_MIN_SWEEPS, min(budget.sweeps, budget.work / per_sweep, len(graph.pieces) / 2)))
        partition.improve(sweeps)
        self.spent += sweeps * per_sweep + 4 * len(piece)
        estimate, excess = partition.estimate(), partition.excess()
        score = work.tariff.score(estimate.dynamic + estimate.hop_energy, estimate.cycles, estimate.cores)
        made = Attempt(style, floor, piece, estimate.cores, excess, score, partition.state.core, graph, work, self.seed)
        if self.profile and not excess:
            mapping, share = made.placed
            cycles = rehearse(work, self.profile, mapping, estimate.packets)
            made.score = work.tariff.score(estimate.dynamic + share * estimate.hop_energy, cycles, estimate.cores)
        return made

    def _graph(self, n_cores: int, style: Style) -> tuple[Ints, Graph]:
        per_core = min(max(_PIECES / n_cores, 5), 24) * style.fineness
        # A pinned layer must spread over its own cores, which may be more than its load would earn it.
        spread = {name: math.ceil(per_core * len(places)) for name, places in self.pinned.items()}
        piece = cut(self.work, n_cores, per_core, style.kernel_share, spread)
        if self._latest is None or not np.array_equal(piece, self._latest[0]):
            self._latest = piece, build_graph(self.work, piece)
        return self._latest
