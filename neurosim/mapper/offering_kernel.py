"""What it would cost to put a piece on each of a few cores.

Costs are in the logarithm of the objective. The busiest unit is made smooth as a sum of high powers.
"""

import numpy as np

from neurosim.engine.jit import i64, inlined, u32
from neurosim.mapper.state_kernel import (
    N_OFFERS,
    UNPLACED,
    Graph,
    State,
    Weights,
    added_dense_bits,
    draw,
    neighbours_core,
    raised,
    sending,
)


@inlined
def choose(graph: Graph, state: State, weights: Weights, index: int, old: int) -> int:
    piece, offers = graph.pieces[u32(index)], state.offers
    walk, axons = sending(graph, state, piece)
    best, least = old, np.inf
    # Look further while every offer breaks a limit.
    for _ in range(4):
        _propose(graph, state, index, old)
        _price_nets(graph, state, weights, piece)
        fits = False
        for number in range(N_OFFERS):
            offer = offers[number]
            core = state.cores[offer["core"]]
            excess, fill = _use(core["neurons"], piece["neurons"], core["per_neurons"], 0.0, 0.0)
            bits = piece["bits"] + offer["bits"] + added_dense_bits(graph, state, piece, offer["core"], 1)
            excess, fill = _use(core["bits"], bits, core["per_bits"], excess, fill)
            excess, _ = _use(core["tables"], offer["tables"], core["per_tables"], excess, 0.0)
            excess, fill = _use(core["axons_in"], offer["axons_in"], core["per_axons_in"], excess, fill)
            excess, fill = _use(core["axons_out"], axons, core["per_axons_out"], excess, fill)
            cost = offer["cost"] + weights.per_excess * excess + weights.per_fill * fill
            cost -= weights.temperature * draw(state.random, 1024) / 1024
            fits |= excess == 0
            if cost < least:
                cost += _added_time(graph, state, weights, index, offer, walk)
                if cost < least:
                    best, least = i64(offer["core"]), cost
        if fits:
            break
    return best if best != UNPLACED else i64(offers[0]["core"])


@inlined
def _propose(graph: Graph, state: State, index: int, old: int) -> None:
    """Its own core or its predecessor's, those of pieces that share a net with it, and any others."""
    piece = graph.pieces[u32(index)]
    first, end = state.choice_spans[piece["layer"], 0], state.choice_spans[piece["layer"], 1]
    for number in range(N_OFFERS):
        core = UNPLACED
        if number == 0:
            core = old if old != UNPLACED or end > first else state.core[max(index - 1, 0)]
        elif number % 2 and end == first and piece["end_pin"] > piece["first_pin"]:
            core = neighbours_core(graph, state, piece)
        if core == UNPLACED and end > first:
            core = state.choices[first + draw(state.random, end - first)]
        elif core == UNPLACED:
            core = draw(state.random, len(state.cores) - 1)
        offer = state.offers[number]
        offer["core"] = core
        offer["cost"] = offer["bits"] = offer["axons_in"] = offer["tables"] = offer["receive"] = offer["variance"] = 0


@inlined
def _price_nets(graph: Graph, state: State, weights: Weights, piece: np.void) -> None:
    for number in range(piece["first_pin"], piece["end_pin"]):
        pin = graph.pins[number]
        net, price = graph.nets[pin["net"]], -1.0
        alone = net["variance"] * (pin["cycles"] + net["receive"]) ** 2
        for other in range(N_OFFERS):
            offer = state.offers[other]
            cell = state.cells[pin["net"], offer["core"]]
            if cell["pins"]:
                # A net only frees its room with its last piece, so on a full core each piece bears a part of it.
                offer["cost"] += weights.per_excess * _crowding(state.cores[offer["core"]], net) / (cell["pins"] + 1)
                offer["variance"] += net["variance"] * pin["cycles"] * (cell["cycles"] + cell["cycles"] + pin["cycles"])
                continue
            if price < 0:
                price = _price_of_reach(graph, state, weights, pin["net"])
            offer["cost"] += price
            offer["bits"] += net["bits"]
            offer["axons_in"] += net["axons"]
            offer["tables"] += net["tables"]
            offer["receive"] += net["rate"] * net["receive"]
            offer["variance"] += alone


@inlined
def _crowding(core: np.void, net: np.void) -> float:
    bits = net["bits"] * core["per_bits"] * (core["bits"] * core["per_bits"] > 1)
    axons = net["axons"] * core["per_axons_in"] * (core["axons_in"] * core["per_axons_in"] > 1)
    tables = net["tables"] * core["per_tables"] * (core["tables"] * core["per_tables"] > 1)
    return float(bits + axons + tables)


@inlined
def _price_of_reach(graph: Graph, state: State, weights: Weights, index: int) -> float:
    """What one more core costs a net, apart from the work on that core."""
    net = graph.nets[index]
    price: float = weights.per_energy * net["energy"] + weights.per_packet * net["rate"]
    excess = 0.1 * (state.reached[index] >= net["max_cores"])
    for number in range(net["first_feed"], net["end_feed"]):
        feed = graph.feeds[number]
        if state.core[feed["piece"]] != UNPLACED:
            sender = state.cores[u32(state.core[feed["piece"]])]
            busy = (
                sender["walk"] + weights.shared_unit * (sender["synapses"] + sender["receive"])
            ) * weights.walk_scale
            price += raised(busy + weights.walk_scale * feed["cycles"], weights.power) - raised(busy, weights.power)
            excess, _ = _use(sender["axons_out"], feed["axons"], sender["per_axons_out"], excess, 0.0)
    return float(price + weights.per_excess * excess)


@inlined
def _use(used: float, added: float, per_limit: float, excess: float, fill: float) -> tuple[float, float]:
    """Add to the share by which limits are broken, and to the squares of the shares in use."""
    before, after = used * per_limit, (used + added) * per_limit
    return excess + (max(after, 1.0) - max(before, 1.0)), fill + after * after - before * before


@inlined
def _added_time(graph: Graph, state: State, weights: Weights, index: int, offer: np.void, walk: float) -> float:
    core, shared = state.cores[offer["core"]], weights.shared_unit
    busy = core["walk"] + shared * (core["synapses"] + core["receive"])
    added = walk + shared * (graph.pieces[u32(index)]["synapses"] + offer["receive"])
    cost: float = raised((busy + added) * weights.walk_scale, weights.power) - raised(
        busy * weights.walk_scale, weights.power
    )
    noise = np.sqrt(max(core["variance"], 0.0))
    more_noise = np.sqrt(max(core["variance"] + offer["variance"], 0.0)) - noise
    for scenario in range(len(weights.scenarios)):
        scale, receiving, noisy = (
            weights.scenarios[scenario, 0],
            weights.scenarios[scenario, 1],
            weights.scenarios[scenario, 2],
        )
        before = (
            state.load[offer["core"], scenario] + core["receive"] * receiving + noise * noisy + shared * core["walk"]
        )
        more = graph.load[u32(index), scenario] + offer["receive"] * receiving + more_noise * noisy + shared * walk
        cost += raised((before + more) * scale, weights.power) - raised(before * scale, weights.power)
    return cost
