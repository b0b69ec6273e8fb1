"""The compiled annealing of pieces over cores, and of cores over the mesh."""

from typing import NamedTuple

import numpy as np

from neurosim.common.arrays import Doubles, Indices, Ints, Records
from neurosim.engine.jit import i64, inlined, kernel, u32, u64
from neurosim.engine.jit.arrays import record_dtype

_SPANS = "first_pin end_pin first_feed end_feed"
PIECE = record_dtype(
    f"{_SPANS} layer size first_dense", doubles="neurons bits usual_bits axons_out walk synapses leaving"
)
"""`size` counts a piece's neurons, and `neurons` the room that they take."""
NET = record_dtype(_SPANS, doubles="rate variance receive energy axons bits tables max_cores")
PIN = record_dtype("net", floats="cycles")
FEED = record_dtype("net piece", floats="rate cycles axons")
"""A piece's events into a net, and the cycles and axons that it spends for each core that the net reaches."""
CELL = record_dtype("pins", floats="cycles")
LIMITED = ("neurons", "bits", "axons_in", "axons_out", "tables")
CORE = record_dtype(
    doubles=" ".join([*LIMITED, *(f"per_{name}" for name in LIMITED), "walk synapses receive variance"])
)
"""A `per_` field is the inverse of a limit. Times are cycles in a mean step."""
OFFER = record_dtype("core", doubles="cost bits axons_in tables receive variance")
N_OFFERS = 8
UNPLACED = -1


class HypergraphArrays(NamedTuple):
    pieces: Records
    nets: Records
    pins: Records
    """By piece."""
    members: Indices
    """The pieces of each net."""
    sent: Records
    """Feeds, by piece."""
    feeds: Records
    """The same, by net."""
    load: Doubles
    """[piece, scenario]: cycles of synaptic work."""
    dense_bits: Doubles
    """From a piece's `first_dense` on: the dense rows of its layer on a core that has 0, 1, ... of its neurons."""


class PartitionState(NamedTuple):
    core: Ints
    """Of each piece. The input port is the last piece, and the last core."""
    cores: Records
    load: Doubles
    cells: Records
    """[net, core]"""
    held: Ints
    """[layer, core]: neurons."""
    reached: Ints
    """The number of cores that each net reaches."""
    choices: Ints
    """The cores that layers are pinned to; `choice_spans` is [layer, 2]."""
    choice_spans: Ints
    offers: Records
    random: Ints

    @classmethod
    def empty(
        cls, graph: HypergraphArrays, n_cores: int, choices: Ints, choice_spans: Ints, seed: int
    ) -> "PartitionState":
        return cls(
            core=np.full(len(graph.pieces), UNPLACED),
            cores=np.zeros(n_cores + 1, CORE),
            load=np.zeros((n_cores + 1, graph.load.shape[1])),
            cells=np.zeros((len(graph.nets), n_cores + 1), CELL),
            held=np.zeros((len(choice_spans), n_cores + 1), np.int64),
            reached=np.zeros(len(graph.nets), np.int64),
            choices=choices,
            choice_spans=choice_spans,
            offers=np.zeros(N_OFFERS, OFFER),
            random=np.array([seed]),
        )


class ObjectiveWeights(NamedTuple):
    scenarios: Doubles
    """[scenario, 3]: the scale of the synapse units' load; and the factors on mean receiving time and on noise."""
    walk_scale: float = 0.0
    shared_unit: float = 0.0
    per_synapse_cycle: float = 0.0
    per_energy: float = 0.0
    per_packet: float = 0.0
    per_excess: float = 0.0
    per_fill: float = 0.0
    temperature: float = 0.0
    power: float = 0.0
    """8, 16 or 32."""


@inlined
def draw(random: Ints, n: int) -> int:
    """From 0 to n - 1."""
    random[0] = random[0] * 6364136223846793005 + 1442695040888963407
    return i64((u64(random[0]) >> u64(32)) * u64(n) >> u64(32))


@inlined
def sending(graph: HypergraphArrays, state: PartitionState, piece: np.void) -> tuple[float, float]:
    walk, axons = piece["walk"], piece["axons_out"]
    for number in range(piece["first_feed"], piece["end_feed"]):
        feed = graph.sent[number]
        walk += feed["cycles"] * state.reached[feed["net"]]
        axons += feed["axons"] * state.reached[feed["net"]]
    return walk, axons


@inlined
def added_dense_bits(graph: HypergraphArrays, state: PartitionState, piece: np.void, core: int, sign: int) -> float:
    """What the core's dense rows grow by if the piece comes, or with a negative `sign` if it goes."""
    before = piece["first_dense"] + state.held[piece["layer"], core]
    return float(graph.dense_bits[before + sign * i64(piece["size"])] - graph.dense_bits[before])


@inlined
def neighbours_core(graph: HypergraphArrays, state: PartitionState, piece: np.void) -> int:
    """That of some piece which shares a net with this one."""
    pin = graph.pins[piece["first_pin"] + draw(state.random, piece["end_pin"] - piece["first_pin"])]
    net = graph.nets[pin["net"]]
    return i64(state.core[graph.members[net["first_pin"] + draw(state.random, net["end_pin"] - net["first_pin"])]])


@inlined
def raised(load: float, power: float) -> float:
    value = load * load
    value *= value
    value *= value
    value = value * value if power > 8 else value
    return value * value if power > 16 else value


# What it would cost to put a piece on each of a few cores.
#
# Costs are in the logarithm of the objective. The busiest unit is made smooth as a sum of high powers.


@inlined
def choose(graph: HypergraphArrays, state: PartitionState, weights: ObjectiveWeights, index: int, old: int) -> int:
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
def _propose(graph: HypergraphArrays, state: PartitionState, index: int, old: int) -> None:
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
def _price_nets(graph: HypergraphArrays, state: PartitionState, weights: ObjectiveWeights, piece: np.void) -> None:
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
def _price_of_reach(graph: HypergraphArrays, state: PartitionState, weights: ObjectiveWeights, index: int) -> float:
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
def _added_time(
    graph: HypergraphArrays, state: PartitionState, weights: ObjectiveWeights, index: int, offer: np.void, walk: float
) -> float:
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


@kernel
def anneal(graph: HypergraphArrays, state: PartitionState, weights: ObjectiveWeights, order: Ints, homes: Ints) -> None:
    """Move each piece of `order`: to its place in `homes`, or if that is empty, to a good core."""
    for turn in range(len(order)):
        piece = order[turn]
        core = state.core[piece]
        for sign in range(1 if core == UNPLACED else -1, 2, 2):
            if sign > 0:
                core = homes[turn] if len(homes) else choose(graph, state, weights, piece, core)
            shift(graph, state, piece, core, sign)


@inlined
def shift(graph: HypergraphArrays, state: PartitionState, index: int, place: int, sign: int) -> None:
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
def _reach(graph: HypergraphArrays, state: PartitionState, index: int, core: np.void, sign: int) -> None:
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


@kernel
def swap_places(
    traffic: tuple[Ints, Ints, Doubles], at: Doubles, seat: Ints, kind: Ints, temperatures: Doubles, random: Ints
) -> None:
    """`traffic` is a symmetric CSR matrix over the cores and then the ports. Only cores of one `kind` swap.

    `at` is [endpoint, 2], in units in which a route costs the sum of its two lengths. `seat` follows the swaps.
    """
    starts, partner, packets = traffic
    for temperature in temperatures:
        for a in range(len(seat)):
            b = draw(random, len(seat))
            if starts[a + 1] > starts[a] and draw(random, 2):
                near = partner[starts[a] + draw(random, starts[a + 1] - starts[a])]
                b = _nearest_of_few(at, near, len(seat), random)
            if kind[a] != kind[b] or (at[a, 0] == at[b, 0] and at[a, 1] == at[b, 1]):
                continue
            change = 0.0
            for mover, other in ((a, b), (b, a)):
                for entry in range(starts[mover], starts[mover + 1]):
                    end = partner[u32(entry)]
                    if end != other:
                        change += packets[u32(entry)] * (_distance(at, other, end) - _distance(at, mover, end))
            if change < -temperature * np.log((draw(random, 1024) + 1) / 1024):
                seat[a], seat[b] = seat[b], seat[a]
                for axis in range(2):
                    at[a, axis], at[b, axis] = at[b, axis], at[a, axis]


@inlined
def _distance(at: Doubles, a: int, b: int) -> float:
    return float(abs(at[u32(a), 0] - at[u32(b), 0]) + abs(at[u32(a), 1] - at[u32(b), 1]))


@inlined
def _nearest_of_few(at: Doubles, target: int, n_cores: int, random: Ints) -> int:
    best, least = 0, np.inf
    for _ in range(min(4 + n_cores // 32, 32)):
        core = draw(random, n_cores)
        if _distance(at, core, target) < least:
            best, least = core, _distance(at, core, target)
    return best
