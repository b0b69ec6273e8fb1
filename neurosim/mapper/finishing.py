"""The last work on the attempt that won: balance it step by step, and give its cores room."""

import numpy as np

from neurosim.mapper.attempts import Attempt, Budget, Workshop
from neurosim.mapper.refining import Refiner
from neurosim.mapper.tiling import spread_out

_MAX_LOADS = 2**24
"""Pieces and nets, times frames."""
_LEAST_PROMISE = 0.1
_ROOM_FOR_BURSTS = 1.04
"""Cores are spread unless that costs more than so much: a rehearsal has few of the bursts that block a tile."""


def is_worth_finishing(shop: Workshop, start: Attempt) -> bool:
    graph = start.pieces.graph
    if not shop.profile or start.excess or shop.work.hardware.core.shared_unit or not len(graph.feeds):
        return False
    is_small = (len(graph.pieces) + len(graph.nets)) * len(shop.profile.frames) <= _MAX_LOADS
    return is_small and Refiner(shop.reopened(start), start.pieces).promise() >= _LEAST_PROMISE


def finished(shop: Workshop, start: Attempt, budget: Budget) -> Attempt:
    """The same pieces on the same number of cores."""
    graph, hardware, partition = start.pieces.graph, shop.work.hardware, shop.reopened(start)
    refiner = Refiner(partition, start.pieces)
    refiner.improve(budget.sweeps_over(graph) * len(graph.pieces))
    packed = shop.scored(start.style, start.pieces, partition)
    may_move = not shop.pinned and not hardware.core.variants
    placing = spread_out(refiner.core_loads()[np.unique(packed.core[:-1])], hardware) if may_move else None
    spread = shop.scored(start.style, start.pieces, partition, placing) if placing else packed
    return spread if spread.score <= _ROOM_FOR_BURSTS * packed.score else packed
