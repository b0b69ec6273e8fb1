"""Annealing: take each piece off its core in turn, and put it on the best of a few, with some noise."""

import numpy as np

from neurosim.arrays import Ints
from neurosim.engine.jit import i64, inlined, kernel, u32
from neurosim.mapper.offering_kernel import choose
from neurosim.mapper.state_kernel import UNPLACED, Graph, State, Weights, added_dense_bits, sending


@kernel
def anneal(graph: Graph, state: State, weights: Weights, order: Ints, homes: Ints) -> None:
    """Move each piece of `order`: to its place in `homes`, or if that is empty, to a good core."""
    for turn in range(len(order)):
        piece = order[turn]
        core = state.core[piece]
        for sign in range(1 if core == UNPLACED else -1, 2, 2):
            if sign > 0:
                core = homes[turn] if len(homes) else choose(graph, state, weights, piece, core)
            shift(graph, state, piece, core, sign)


@inlined
def shift(graph: Graph, state: State, index: int, place: int, sign: int) -> None:
    """Put a piece on a core, or with a negative `sign` take it off."""
    piece, core = graph.pieces[u32(index)], state.cores[u32(place)]
    core["neurons"] += sign * piece["neurons"]
    core["bits"] += sign * piece["bits"] + added_dense_bits(graph, state, piece, u32(place), sign)
    state.held[piece["layer"], u32(place)] += sign * i64(piece["size"])
    core["synapses"] += sign * piece["synapses"]
    for scenario in range(state.load.shape[1]):
        state.load[u32(place), scenario] += sign * graph.load[u32(index), scenario]
    # As a sender it comes first and leaves first, so that a net that feeds itself is counted once.
    walk, axons = sending(graph, state, piece)
    core["walk"] += sign * walk
    core["axons_out"] += sign * axons
    state.core[u32(index)] = place if sign > 0 else UNPLACED
    for number in range(piece["first_pin"], piece["end_pin"]):
        pin = graph.pins[number]
        net, cell = graph.nets[pin["net"]], state.cells[pin["net"], u32(place)]
        before = cell["cycles"]
        cell["cycles"] += sign * pin["cycles"]
        cell["pins"] += sign
        if cell["pins"] == (sign > 0):
            cell["cycles"] = (cell["cycles"] + net["receive"]) * cell["pins"]
            _reach(graph, state, pin["net"], core, sign)
        core["variance"] += net["variance"] * (np.float64(cell["cycles"]) ** 2 - np.float64(before) ** 2)


@inlined
def _reach(graph: Graph, state: State, index: int, core: np.void, sign: int) -> None:
    net = graph.nets[index]
    state.reached[index] += sign
    core["receive"] += sign * net["rate"] * net["receive"]
    core["axons_in"] += sign * net["axons"]
    core["bits"] += sign * net["bits"]
    core["tables"] += sign * net["tables"]
    for number in range(net["first_feed"], net["end_feed"]):
        feed = graph.feeds[number]
        if state.core[feed["piece"]] != UNPLACED:
            sender = state.cores[u32(state.core[feed["piece"]])]
            sender["walk"] += sign * feed["cycles"]
            sender["axons_out"] += sign * feed["axons"]
