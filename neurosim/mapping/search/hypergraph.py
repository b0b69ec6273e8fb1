"""The pieces into which the search cuts layers, and the nets that join them.

A net is whatever a core pays for once, however many of the net's pieces it holds: the packets and axons of the
neurons that reach just those pieces, the weights of a kernel that they share, or a layer's thresholds and decays.
"""

import math
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from neurosim.common.arrays import Doubles, Ints, Records
from neurosim.mapping.search.annealing_kernel import FEED, NET, PIECE, PIN, HypergraphArrays
from neurosim.mapping.search.demands import Matrix, NeuronDemands, matrix
from neurosim.network.connectivity import Kernel, Sparse
from neurosim.network.model import Population

_MAX_LISTED_SYNAPSES = 2**21
"""Up to here, a sparse layer's neurons move one by one, since their numbers say nothing of their neighbours."""
_SMALL_LAYER = 16
"""Its neurons move one by one too: a readout has little work on average, but takes whole bursts."""


def cut(work: NeuronDemands, n_cores: int, per_core: float, kernel_share: float, at_least: dict[str, int]) -> Ints:
    """The piece of each neuron, or -1 for an input.

    A piece takes about one part in `per_core` of a core's time, or of any limit. Its kernels take at most
    `kernel_share` of the synapse memory. Some layers may need `at_least` so many pieces.
    """
    core = work.chip.core
    busiest = max(work.synapse_cycles.sum(), work.walk_cycles[work.on_chip].sum(), 1e-9) / n_cores
    room = work.room[work.layer] / core.max_neurons
    weight = np.maximum(np.maximum(work.synapse_cycles, work.walk_cycles) / busiest, room)
    weight = np.maximum(weight, work.usual_bits / (core.synapse_memory or np.inf)) * per_core
    piece, n_pieces = np.full(len(weight), -1), 0
    for layer in work.network.layers:
        span = work.network.span(layer.name)
        least = max(_axon_weight(work, layer, per_core), at_least.get(layer.name, 0) / layer.size)
        own = _cut_layer(work, layer, np.maximum(weight[span], least), kernel_share)
        piece[span], n_pieces = n_pieces + own, n_pieces + int(own.max()) + 1
    return piece


def _axon_weight(work: NeuronDemands, layer: Population, per_core: float) -> float:
    """One neuron's part of a piece's axons, where it cannot share them."""
    core, weight = work.chip.core, 0.0
    for projection in work.deployed.routed:
        wires = projection.connectivity
        is_shared = isinstance(wires, Kernel) and core.shared_kernels and not wires.is_dense
        if projection.source == layer.name and core.max_output_axons and not is_shared:
            weight = max(weight, 4 * per_core / core.max_output_axons)
        if projection.target == layer.name and isinstance(wires, Sparse):
            if 2 * layer.size < wires.n_synapses <= _MAX_LISTED_SYNAPSES:
                return 1.0
            weight = max(weight, per_core * wires.n_synapses / layer.size / (core.max_input_axons or math.inf))
    return weight


def _cut_layer(work: NeuronDemands, layer: Population, weight: Doubles, kernel_share: float) -> Ints:
    channels, pixels = work.network.channels_and_pixels(layer.name)
    if pixels == 1:
        return np.arange(channels) if channels <= _SMALL_LAYER else _runs(np.minimum(weight, 1))
    room = (work.chip.core.synapse_memory or math.inf) * kernel_share
    per_group = max(1, int(min(channels, room / max(work.channel_bits[layer.name].max(), 1))))
    n_groups = math.ceil(channels / per_group)
    group = np.arange(channels) * n_groups // channels
    firsts, sizes = np.searchsorted(group, np.arange(n_groups)), np.bincount(group)
    order = _pixel_order(*_sides(work, layer))
    cells = np.add.reduceat(weight.reshape(channels, pixels), firsts)[:, order]
    # Whole pixels need the fewest packets, so only one that is too heavy is cut into channels.
    slices = np.minimum(2 ** np.round(np.log2(np.maximum(cells, 1))), sizes[:, None]).astype(np.int64)
    heavy, run = slices > 1, np.floor(np.cumsum(np.minimum(cells, 1), axis=1) - 1e-9)
    opens = heavy | np.roll(heavy, 1, axis=1) | (np.diff(run, axis=1, prepend=-2) > 0)
    first = np.cumsum(opens * slices).reshape(cells.shape) - slices
    back, within = np.argsort(order), np.arange(channels) - firsts[group]
    rank = within[:, None]
    if heavy.any() and not work.channel_bits[layer.name].any():
        # With no kernels to share, the channels that send most go together, so that they can have a short walk.
        rate = work.scenarios.rate[work.network.span(layer.name)].reshape(channels, pixels)
        rank = rate.argsort(axis=0, kind="stable").argsort(axis=0)
    piece: Ints = first[:, back][group] + rank * slices[:, back][group] // sizes[group, None]
    return piece.ravel()


def _runs(weight: Doubles) -> Ints:
    """Neighbours, in runs of about unit weight."""
    return np.cumsum(np.diff(np.floor(np.cumsum(weight) - 1e-9), prepend=-2) > 0) - 1


def _sides(work: NeuronDemands, layer: Population) -> tuple[int, int]:
    kernels = (p.connectivity for p in work.network.into(layer.name))
    return next(k.target_shape[1:] for k in kernels if isinstance(k, Kernel) and k.target_pixels > 1)


@lru_cache(maxsize=64)
def _pixel_order(height: int, width: int) -> Ints:
    """Along a Hilbert curve, so that any run of pixels is compact."""
    y, x = np.divmod(np.arange(height * width), width)
    distance = np.zeros(height * width, np.int64)
    for level in reversed(range((max(height, width) - 1).bit_length())):
        right, up = x >> level & 1, y >> level & 1
        distance = 4 * distance + (3 * right ^ up)
        x, y = np.where(up, x, np.where(right, ~y, y)), np.where(up, y, np.where(right, ~x, x))
    return np.argsort(distance)


class Hypergraph(NamedTuple):
    piece: Ints
    """Of each neuron, or -1 for an input."""
    graph: HypergraphArrays
    carried: Matrix
    """[net, neuron]: whose packets a net carries. The nets of kernels and tables come last, and have no rows."""
    layer: Ints
    """Of those neurons."""
    cycles: Matrix
    """[net, piece]: the synaptic work for one of its events."""


def build_hypergraph(work: NeuronDemands, cut: Ints) -> Hypergraph:
    """The input port is one more piece, after the others."""
    n_pieces = int(cut.max()) + 1
    piece = np.where(cut < 0, n_pieces, cut)
    salt = np.random.default_rng(0).integers(2**62, size=n_pieces + 1 + len(work.network.populations))
    net, layer, pins = _sender_nets(work, piece, n_pieces + 1, salt)
    carried = matrix(1.0, net[work.sender_carries], work.sender_neuron[work.sender_carries], (len(layer), len(piece)))
    rates, variance = work.scenarios.of_groups(carried, layer)
    kernel_pins, bits = _kernel_nets(work, piece, n_pieces + 1, salt)
    table_pins, table_shares = _table_nets(work, piece, n_pieces + 1)

    nets = np.zeros(len(layer) + len(bits) + len(table_shares), NET)
    own, is_input = nets[: len(layer)], work.off_chip[layer]
    own["rate"], own["variance"] = carried @ work.scenarios.rate, variance
    own["receive"] = work.packet_cycles[layer]
    own["bits"] = np.bincount(net, work.sender_bits, len(layer))
    nets["bits"][len(layer) : len(layer) + len(bits)] = bits
    nets["tables"][len(layer) + len(bits) :] = table_shares
    energy, unicast = work.costs.energy, not work.chip.noc.multicast
    sending = np.where(is_input, energy["input_packet"], energy["packet_send"])
    own["energy"] = own["rate"] * (energy["packet_receive"] + unicast * sending)
    nets["max_cores"] = np.inf
    if most := work.chip.core.max_target_cores:
        own["max_cores"] = np.where(is_input, np.inf, most - work.leaves[work.network.starts[layer]])
    feeds = _feeds(work, piece, net, n_pieces + 1)
    nets["axons"] = np.bincount(feeds["net"], feeds["axons"], len(nets))
    slots = np.ones(len(layer))
    np.maximum.at(slots, net, work.sender_slots.astype(float))
    feeds["axons"] *= slots[feeds["net"]]

    shared = [some for some in (kernel_pins, table_pins) if some is not None]
    by_net = sparse.vstack([pins, *shared], format="csr") if shared else pins
    by_piece = by_net.T.tocsr()
    pin_list = np.zeros(by_piece.nnz, PIN)
    pin_list["net"], pin_list["cycles"] = by_piece.indices, by_piece.data
    sent = feeds[np.argsort(feeds["piece"], kind="stable")]
    pieces = _describe_pieces(work, piece)
    _set_spans(pieces, "pin", by_piece.indptr)
    _set_spans(pieces, "feed", np.searchsorted(sent["piece"], np.arange(n_pieces + 2)))
    _set_spans(nets, "pin", by_net.indptr)
    _set_spans(nets, "feed", np.searchsorted(feeds["net"], np.arange(len(nets) + 1)))
    load = np.ascontiguousarray(pins.T @ rates, np.float64)
    pieces["synapses"] = (load * work.scenarios.shares).sum(axis=1)
    dense_bits = np.concatenate(work.dense_bits)
    graph = HypergraphArrays(pieces, nets, pin_list, by_net.indices.astype(np.uint32), sent, feeds, load, dense_bits)
    return Hypergraph(cut, graph, carried, layer, pins)


def _set_spans(records: Records, name: str, starts: Any) -> None:
    records[f"first_{name}"], records[f"end_{name}"] = starts[:-1], starts[1:]


def _fingerprints(pins: Matrix, salt: Ints) -> Ints:
    """Equal for rows that reach the same pieces."""
    sums = np.concatenate([[0], np.cumsum(salt[pins.indices])])
    prints: Ints = np.diff(sums[pins.indptr])
    return prints


def _sender_nets(work: NeuronDemands, piece: Ints, n_pieces: int, salt: Ints) -> tuple[Ints, Ints, Matrix]:
    """Each sender's net; each net's layer; and [net, piece], the cycles of synaptic work for one event."""
    held = matrix(1.0, work.site, piece[work.site_neuron], (work.class_to_site.shape[1], n_pieces))
    class_pins, classes, layer = work.class_to_site @ held, work.sender_to_class, work.layer[work.sender_neuron]
    prints = _fingerprints(classes, _fingerprints(class_pins, salt)) + salt[n_pieces + layer]
    _, first, net = np.unique(prints, return_index=True, return_inverse=True)
    # In the order of their senders, neighbouring nets lie together in memory.
    net, first = np.argsort(np.argsort(first))[net], np.sort(first)
    rate = work.scenarios.rate[work.sender_neuron] * np.where(work.sender_carries, 1, 1e-6)
    mean = matrix(rate / np.bincount(net, rate)[net], net, np.arange(len(net)), (len(first), len(net)))
    return net, layer[first], (mean @ classes) @ class_pins


def _kernel_nets(work: NeuronDemands, piece: Ints, n_pieces: int, salt: Ints) -> tuple[Matrix, Doubles]:
    shared = {name: bits for name, bits in work.channel_bits.items() if bits.any()}
    if not shared:
        return None, np.zeros(0)
    bits = np.concatenate(list(shared.values()))
    pixels = np.concatenate([np.full(len(own), work.network[name].size // len(own)) for name, own in shared.items()])
    pieces = np.concatenate([piece[work.network.span(name)] for name in shared])
    pins = matrix(1.0, np.repeat(np.arange(len(bits)), pixels), pieces, (len(bits), n_pieces))
    _, first, net = np.unique(_fingerprints(pins, salt), return_index=True, return_inverse=True)
    return pins[first], np.bincount(net, bits).astype(float)


def _table_nets(work: NeuronDemands, piece: Ints, n_pieces: int) -> tuple[Matrix, Doubles]:
    if not work.table_shares.any():
        return None, np.zeros(0)
    layers, net = np.unique(work.layer[work.on_chip], return_inverse=True)
    return matrix(1.0, net, piece[work.on_chip], (len(layers), n_pieces)), work.table_shares[layers]


def _feeds(work: NeuronDemands, piece: Ints, net: Ints, n_pieces: int) -> Records:
    """What each piece sends into each net, in the order of the nets."""
    pairs, feed = np.unique(net * n_pieces + piece[work.sender_neuron], return_inverse=True)
    feeds, cycles = np.zeros(len(pairs), FEED), work.costs.cycles
    feeds["net"], feeds["piece"] = np.divmod(pairs, n_pieces)
    feeds["rate"] = np.bincount(feed, work.scenarios.rate[work.sender_neuron] * work.sender_carries)
    if not work.chip.noc.multicast:
        is_port = feeds["piece"] == n_pieces - 1
        feeds["cycles"] = feeds["rate"] * np.where(is_port, cycles["input_packet"], cycles["packet_send"])
    axons = np.sort((feed * len(piece) + work.sender_axon)[work.sender_axon >= 0])
    feeds["axons"] = np.bincount(axons[np.diff(axons, prepend=-1) > 0] // len(piece), minlength=len(feeds))
    return feeds


def _describe_pieces(work: NeuronDemands, piece: Ints) -> Records:
    pieces = np.zeros(max(piece.max(), piece[work.on_chip].max() + 1) + 1, PIECE)
    owns = {
        "size": work.on_chip,
        "neurons": work.room[work.layer],
        "bits": work.own_bits,
        "usual_bits": work.usual_bits,
        "axons_out": work.leaves,
        "walk": work.walk_cycles,
    }
    for field, amounts in owns.items():
        pieces[field] = np.bincount(piece, amounts, len(pieces))
    pieces["layer"][piece] = work.layer
    pieces["first_dense"] = np.cumsum([0, *map(len, work.dense_bits)])[pieces["layer"]]
    pieces["leaving"] = np.bincount(piece, work.leaves * work.scenarios.rate, len(pieces))
    return pieces
