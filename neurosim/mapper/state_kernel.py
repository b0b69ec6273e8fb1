"""The tables that annealing reads and keeps."""

from typing import NamedTuple

import numpy as np

from neurosim.arrays import Doubles, Indices, Ints, Records
from neurosim.engine.jit import i64, inlined, u64
from neurosim.engine.tables import record

_SPANS = "first_pin end_pin first_feed end_feed"
PIECE = record(f"{_SPANS} layer size first_dense", doubles="neurons bits usual_bits axons_out walk synapses leaving")
"""`size` counts a piece's neurons, and `neurons` the room that they take."""
NET = record(_SPANS, doubles="rate variance receive energy axons bits tables max_cores")
PIN = record("net", floats="cycles")
FEED = record("net piece", floats="rate cycles axons")
"""A piece's events into a net, and the cycles and axons that it spends for each core that the net reaches."""
CELL = record("pins", floats="cycles")
LIMITED = ("neurons", "bits", "axons_in", "axons_out", "tables")
CORE = record(doubles=" ".join([*LIMITED, *(f"per_{name}" for name in LIMITED), "walk synapses receive variance"]))
"""A `per_` field is the inverse of a limit. Times are cycles in a mean step."""
OFFER = record("core", doubles="cost bits axons_in tables receive variance")
N_OFFERS = 8
UNPLACED = -1


class Graph(NamedTuple):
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


class State(NamedTuple):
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
    def empty(cls, graph: Graph, n_cores: int, choices: Ints, choice_spans: Ints, seed: int) -> "State":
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


class Weights(NamedTuple):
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
def sending(graph: Graph, state: State, piece: np.void) -> tuple[float, float]:
    walk, axons = piece["walk"], piece["axons_out"]
    for number in range(piece["first_feed"], piece["end_feed"]):
        feed = graph.sent[number]
        walk += feed["cycles"] * state.reached[feed["net"]]
        axons += feed["axons"] * state.reached[feed["net"]]
    return walk, axons


@inlined
def added_dense_bits(graph: Graph, state: State, piece: np.void, core: int, sign: int) -> float:
    """What the core's dense rows grow by if the piece comes, or with a negative `sign` if it goes."""
    before = piece["first_dense"] + state.held[piece["layer"], core]
    return float(graph.dense_bits[before + sign * i64(piece["size"])] - graph.dense_bits[before])


@inlined
def neighbours_core(graph: Graph, state: State, piece: np.void) -> int:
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
