"""Metropolis annealing on the loads of single steps: a piece moves, or two trade places. No limit is ever broken.

Costs are in the logarithm of the objective, as in `annealing_kernel`.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from neurosim.common.arrays import Doubles, Floats, Ints, Records
from neurosim.engine.jit import i64, inlined, kernel, u32
from neurosim.engine.jit.arrays import record_dtype
from neurosim.mapping.search.annealing_kernel import (
    HypergraphArrays,
    PartitionState,
    draw,
    neighbours_core,
    raised,
    shift,
)

SHARE = record_dtype(doubles="walk caused")
"""The cycles of a mean step that neurons take in their core's walk, and that their packets cause elsewhere."""
_NONE = -1
_NEAR_IN_TEN, _SWAPS_IN_TEN = 6, 7
_LARGEST_TERM = np.float32(2**30)


class Steps(NamedTuple):
    """The synapse units' cycles in each of some frames, scaled so that their powers add up to a cost."""

    pieces: Floats
    nets: Floats
    """For taking its packets, on each core that it reaches."""
    cores: Floats
    trial: Floats
    """[2, frame]"""
    terms: Ints
    """Each core's sum of powers. Whole numbers add up alike in any order, so the loop may be vectorised."""
    per_term: float
    power: float


class Walks(NamedTuple):
    pieces: Records
    cores: Records
    """[core, layer], in the order of the walk."""
    scale: float
    per_lateness: float
    """For a cycle of work elsewhere that begins a cycle later."""
    power: float


class CoreOccupancy(NamedTuple):
    residents: Ints
    """[core, seat]: its pieces, of which there are `counts`."""
    counts: Ints
    seat: Ints
    allowed: NDArray[np.bool_]
    """[layer, core]"""


@kernel
def trade(
    graph: HypergraphArrays,
    state: PartitionState,
    steps: Steps,
    walks: Walks,
    occupancy: CoreOccupancy,
    prices: Doubles,
    temperature: float,
    n: int,
) -> None:
    """Try `n` trades. Each core that a net reaches costs its price."""
    for core in range(len(steps.terms)):
        steps.terms[core] = _sum_of_powers(steps.cores[core], steps.power)
    for _ in range(n):
        first = draw(state.random, len(graph.pieces) - 1)
        piece, here = graph.pieces[u32(first)], state.core[u32(first)]
        near = piece["end_pin"] > piece["first_pin"] and draw(state.random, 10) < _NEAR_IN_TEN
        there = neighbours_core(graph, state, piece) if near else draw(state.random, len(occupancy.counts))
        # An empty core stays so, as the cost of one more is not counted here.
        if there == here or not occupancy.counts[u32(there)]:
            continue
        second = occupancy.residents[u32(there), u32(draw(state.random, occupancy.counts[u32(there)]))]
        second = second if draw(state.random, 10) < _SWAPS_IN_TEN else _NONE
        if not _may_trade(graph, state, occupancy, first, second, there):
            continue
        change = -_walk_cost(walks, here) - _walk_cost(walks, there)
        steps.trial[0, :] = 0
        steps.trial[1, :] = 0
        for mover, old, new, side in ((first, here, there, 0), (second, there, here, 1)):
            if mover != _NONE:
                change += _try(graph, state, steps, prices, mover, old, new, side)
                _move_share(graph, walks, mover, old, new)
        _add(steps.trial[0], steps.cores[u32(here)], 1)
        _add(steps.trial[1], steps.cores[u32(there)], 1)
        terms = _sum_of_powers(steps.trial[0], steps.power), _sum_of_powers(steps.trial[1], steps.power)
        change += steps.per_term * (terms[0] + terms[1] - steps.terms[u32(here)] - steps.terms[u32(there)])
        change += _walk_cost(walks, here) + _walk_cost(walks, there)
        for mover, old, new in ((first, here, there), (second, there, here)):
            if mover != _NONE:
                _take_back(graph, state, mover, old, new)
        is_taken = change < -temperature * np.log((draw(state.random, 2**20) + 1) / 2**20)
        if is_taken and _carry_out(graph, state, first, second, here, there):
            steps.terms[u32(here)], steps.terms[u32(there)] = terms
            for frame in range(steps.trial.shape[1]):
                steps.cores[u32(here), frame], steps.cores[u32(there), frame] = (
                    steps.trial[0, frame],
                    steps.trial[1, frame],
                )
            _reseat(occupancy, first, second, here, there)
        else:
            for mover, old, new in ((first, here, there), (second, there, here)):
                if mover != _NONE:
                    _move_share(graph, walks, mover, new, old)


@inlined
def _may_trade(
    graph: HypergraphArrays, state: PartitionState, occupancy: CoreOccupancy, first: int, second: int, there: int
) -> bool:
    piece, here = graph.pieces[u32(first)], state.core[u32(first)]
    if not occupancy.allowed[piece["layer"], u32(there)]:
        return False
    if second == _NONE:
        return bool(occupancy.counts[u32(there)] < occupancy.residents.shape[1])
    return bool(occupancy.allowed[graph.pieces[u32(second)]["layer"], u32(here)])


@inlined
def _try(
    graph: HypergraphArrays,
    state: PartitionState,
    steps: Steps,
    prices: Doubles,
    index: int,
    old: int,
    new: int,
    side: int,
) -> float:
    """Move a piece's pins, and put the change in its cores' loads in `trial`. Gives the change in the nets' prices."""
    piece, leaving, arriving, change = graph.pieces[u32(index)], steps.trial[side], steps.trial[1 - side], 0.0
    _add(leaving, steps.pieces[u32(index)], -1)
    _add(arriving, steps.pieces[u32(index)], 1)
    for number in range(piece["first_pin"], piece["end_pin"]):
        net = graph.pins[number]["net"]
        source, target = state.cells[net, u32(old)], state.cells[net, u32(new)]
        source["pins"] -= 1
        target["pins"] += 1
        if source["pins"] == 0:
            change -= prices[net]
            _add(leaving, steps.nets[net], -1)
        if target["pins"] == 1:
            change += prices[net]
            _add(arriving, steps.nets[net], 1)
    return change


@inlined
def _take_back(graph: HypergraphArrays, state: PartitionState, index: int, old: int, new: int) -> None:
    piece = graph.pieces[u32(index)]
    for number in range(piece["first_pin"], piece["end_pin"]):
        state.cells[graph.pins[number]["net"], u32(old)]["pins"] += 1
        state.cells[graph.pins[number]["net"], u32(new)]["pins"] -= 1


@inlined
def _add(total: Floats, loads: Floats, sign: int) -> None:
    for frame in range(len(total)):
        total[frame] += np.float32(sign) * loads[frame]


@inlined
def _sum_of_powers(loads: Floats, power: float) -> int:
    total = 0
    for frame in range(len(loads)):
        term = raised(loads[frame], power)
        total += i64(np.int32(term if term < _LARGEST_TERM else _LARGEST_TERM))
    return total


@inlined
def _move_share(graph: HypergraphArrays, walks: Walks, index: int, old: int, new: int) -> None:
    layer, own = graph.pieces[u32(index)]["layer"], walks.pieces[u32(index)]
    for core, sign in ((old, -1), (new, 1)):
        share = walks.cores[u32(core), layer]
        share["walk"] += sign * own["walk"]
        share["caused"] += sign * own["caused"]


@inlined
def _walk_cost(walks: Walks, core: int) -> float:
    """A long walk may outlast the synapse units; and no work begins before the walk has sent its packet."""
    walk = lateness = 0.0
    for layer in range(walks.cores.shape[1]):
        share = walks.cores[u32(core), layer]
        lateness += share["caused"] * (walk + share["walk"] / 2)
        walk += share["walk"]
    return raised(walk * walks.scale, walks.power) + walks.per_lateness * lateness


@inlined
def _carry_out(graph: HypergraphArrays, state: PartitionState, first: int, second: int, here: int, there: int) -> bool:
    """False, with nothing changed, if the trade breaks a limit."""
    for undo in range(2):
        for mover, core in ((first, here if undo else there), (second, there if undo else here)):
            if mover != _NONE:
                for sign in range(-1, 2, 2):
                    shift(graph, state, mover, core if sign > 0 else state.core[u32(mover)], sign)
        if not undo and _fits(graph, state, first) and _fits(graph, state, second) and _holds(state.cores[u32(here)]):
            return True
    return False


@inlined
def _fits(graph: HypergraphArrays, state: PartitionState, index: int) -> bool:
    """Its core is within the limits, and so are those that send to it."""
    if index == _NONE:
        return True
    piece, fits = graph.pieces[u32(index)], _holds(state.cores[u32(state.core[u32(index)])])
    for number in range(piece["first_pin"], piece["end_pin"]):
        net = graph.nets[graph.pins[number]["net"]]
        fits &= state.reached[graph.pins[number]["net"]] <= net["max_cores"]
        for feed in range(net["first_feed"], net["end_feed"] if net["axons"] else 0):
            fits &= _holds(state.cores[u32(state.core[graph.feeds[feed]["piece"]])])
    return fits


@inlined
def _holds(core: np.void) -> bool:
    fill = max(core["neurons"] * core["per_neurons"], core["bits"] * core["per_bits"])
    fill = max(fill, core["tables"] * core["per_tables"])
    return bool(max(fill, core["axons_in"] * core["per_axons_in"], core["axons_out"] * core["per_axons_out"]) <= 1)


@inlined
def _reseat(occupancy: CoreOccupancy, first: int, second: int, here: int, there: int) -> None:
    residents, counts, seat = occupancy.residents, occupancy.counts, occupancy.seat
    if second == _NONE:
        counts[here] -= 1
        second, taken = residents[here, counts[here]], counts[there]
        counts[there] += 1
    else:
        taken = seat[second]
    residents[here, seat[first]], seat[second] = second, seat[first]
    residents[there, taken], seat[first] = first, taken
