"""The hypergraph that the search partitions: layers cut into pieces, and the nets that join them.

A *piece* is some neurons of one layer, which move together. A *net* is whatever a core pays for once, however many of
the net's pieces (its *pins*) the core holds. There are three kinds:

- the packets and axons of those neurons that reach just these pieces. The neurons' own pieces are the net's *drivers*;
- the weights of a kernel that the pieces share;
- a layer's entries in the tables of thresholds and decays.
"""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from neurosim.common.arrays import Doubles, Ints, Records
from neurosim.common.matrices import Matrix, one_hot
from neurosim.mapping.search.demands import NeuronDemands, matrix
from neurosim.mapping.search.partition_kernel import Driver, HypergraphArrays, Net, Piece, Pin
from neurosim.mapping.search.profile import Scenarios
from neurosim.mapping.search.senders import NO_AXON, Senders
from neurosim.network.connectivity import Kernel, Sparse
from neurosim.network.model import Population

EPSILON = 1e-9  # Keeps a divisor above 0, and a sum that is whole from rounding past it.

# A sparse layer's neurons move one by one, since their numbers say nothing of their neighbours.
_MAX_SPARSE_SYNAPSES = 2**21  # Past this in all, single neurons would make too many pins.
_MIN_SPARSE_FAN_IN = 2  # Up to this, the layer is a copy or a sum, whose order does follow its source's.
MAX_READOUT_NEURONS = 16  # These move one by one too: a readout has little work on average, but takes whole bursts.
_USUAL_TARGET_CORES = 4  # A guess, for the output axons of a neuron whose targets are not placed yet.
_PACKETLESS_WEIGHT = 1e-6  # A sender without packets barely counts in its net's mean work.


def cut_layers(
    demands: NeuronDemands, n_cores: int, pieces_per_core: float, kernel_share: float, min_pieces: dict[str, int]
) -> Ints:
    """Return the piece of each neuron, or -1 for one that is off the chip.

    A piece takes about 1 / `pieces_per_core` of a core's time or of any limit. Its kernels take at most `kernel_share`
    of the synapse memory. Some layers may need `min_pieces`.
    """
    core = demands.core
    all_cycles = max(demands.synapse_cycles.sum(), demands.neuron_cycles[demands.on_chip].sum(), EPSILON)
    share_of_time = np.maximum(demands.synapse_cycles, demands.neuron_cycles) / (all_cycles / n_cores)
    share_of_room = (demands.compartments * demands.delay_factors)[demands.layer] / core.limit("neurons")
    share_of_bits = demands.usual_bits / core.limit("synapse_bits")
    # A neuron's weight is the part of a piece that it fills.
    weight = np.maximum(share_of_time, share_of_bits) * pieces_per_core
    # Parting the neurons of one read would only make more cores repeat it, each in arrays of its own.
    weight = np.minimum(weight, 1 / np.maximum(demands.read_together, EPSILON))
    weight = np.maximum(weight, share_of_room * pieces_per_core)

    piece = np.full(len(weight), -1)
    n_pieces = 0
    for layer in demands.network.layers:
        span = demands.network.span(layer.name)
        least_weight = max(_axon_weight(demands, layer, pieces_per_core), min_pieces.get(layer.name, 0) / layer.size)
        in_layer = _cut_layer(demands, layer, np.maximum(weight[span], least_weight), kernel_share)
        piece[span] = n_pieces + in_layer
        n_pieces += int(in_layer.max()) + 1
    return piece


def _axon_weight(demands: NeuronDemands, layer: Population, pieces_per_core: float) -> float:
    """Return the part of a piece that one of the layer's neurons fills with the axons that it cannot share."""
    core = demands.core
    weight = 0.0
    lists = [p.connectivity for p in demands.deployed.routed if isinstance(p.connectivity, Sparse)]
    are_lists_short = sum(each.n_synapses for each in lists) <= _MAX_SPARSE_SYNAPSES
    for projection in demands.deployed.routed:
        connectivity = projection.connectivity
        is_convolution = isinstance(connectivity, Kernel) and not connectivity.is_dense
        if projection.source == layer.name and not (is_convolution and core.memory.shares_kernels):
            weight = max(weight, _USUAL_TARGET_CORES * pieces_per_core / core.limit("output_axons"))
        if projection.target == layer.name and isinstance(connectivity, Sparse):
            if _MIN_SPARSE_FAN_IN * layer.size < connectivity.n_synapses and are_lists_short:
                return 1.0
            weight = max(weight, pieces_per_core * connectivity.n_synapses / layer.size / core.limit("input_axons"))
    return weight


def _cut_layer(demands: NeuronDemands, layer: Population, weight: Doubles, kernel_share: float) -> Ints:
    """Return the piece of each of the layer's neurons, counted from 0."""
    _, n_pixels = demands.network.channels_and_pixels(layer.name)
    if n_pixels > 1:
        return _cut_image(demands, layer, weight.reshape(-1, n_pixels), kernel_share)
    if layer.size <= MAX_READOUT_NEURONS:
        return np.arange(layer.size)
    return np.cumsum(_starts_a_run(weight)) - 1


def _starts_a_run(weight: Doubles) -> Ints:
    """Return where to start a piece along the last axis, so that each has about unit weight."""
    run = np.floor(np.cumsum(np.minimum(weight, 1), axis=-1) - EPSILON)
    return np.asarray(np.diff(run, axis=-1, prepend=-np.inf) > 0)


def _cut_image(demands: NeuronDemands, layer: Population, weight: Doubles, kernel_share: float) -> Ints:
    """Cut a layer whose `weight` is [channel, pixel] into groups of channels, and each group into runs of pixels."""
    n_channels = len(weight)
    channel_bits = demands.channel_bits[layer.name].max()
    kernel_room = demands.core.limit("synapse_bits") * kernel_share
    channels_per_group = max(1, int(min(n_channels, kernel_room / max(channel_bits, 1))))
    n_groups = math.ceil(n_channels / channels_per_group)
    group = np.arange(n_channels) * n_groups // n_channels
    group_starts = np.searchsorted(group, np.arange(n_groups))
    group_sizes = np.bincount(group)[:, None]

    # A cell is one pixel of one group. Whole cells need the fewest packets, so only a heavy one is cut into slices.
    pixel_order = _hilbert_order(*demands.network.image_shape(layer.name)[1:])
    cell_weight = np.add.reduceat(weight, group_starts)[:, pixel_order]
    nearest_power_of_two = 2 ** np.round(np.log2(np.maximum(cell_weight, 1)))
    n_slices = np.minimum(nearest_power_of_two, group_sizes).astype(np.int64)
    is_sliced = n_slices > 1
    starts_a_piece = is_sliced | np.roll(is_sliced, 1, axis=1) | _starts_a_run(cell_weight)
    first_piece = np.cumsum(starts_a_piece * n_slices).reshape(n_slices.shape) - n_slices

    rank_in_cell = (np.arange(n_channels) - group_starts[group])[:, None]
    if is_sliced.any() and not channel_bits:
        # With no kernels to share, the channels that send most go together, so that their core can have few others.
        rate = demands.scenarios.rate[demands.network.span(layer.name)].reshape(weight.shape)
        rank_in_cell = rate.argsort(axis=0, kind="stable").argsort(axis=0)
    by_pixel = np.argsort(pixel_order)
    own_slice = rank_in_cell * n_slices[:, by_pixel][group] // group_sizes[group]
    return np.ravel(first_piece[:, by_pixel][group] + own_slice)


@lru_cache(maxsize=64)
def _hilbert_order(height: int, width: int) -> Ints:
    """Return the pixels along a Hilbert curve, on which any run of them is compact."""
    y, x = np.divmod(np.arange(height * width), width)
    distance = np.zeros(height * width, np.int64)
    for level in reversed(range((max(height, width) - 1).bit_length())):
        is_right = x >> level & 1
        is_up = y >> level & 1
        distance = 4 * distance + (3 * is_right ^ is_up)
        # In the lower left quadrant the curve is transposed, and in the lower right it is also mirrored.
        turned_x = np.where(is_right, ~y, y)
        turned_y = np.where(is_right, ~x, x)
        x = np.where(is_up, x, turned_x)
        y = np.where(is_up, y, turned_y)
    return np.argsort(distance)


class Hypergraph(NamedTuple):
    """The kernels' arrays, and how they relate to the neurons. The nets of packets come first among all nets."""

    arrays: HypergraphArrays
    piece_of: Ints  # [neuron], as `cut_layers` gave it.
    net_scenarios: Scenarios  # Of the nets of packets.
    net_layer: Ints  # [net of packets]: the layer of its senders.
    net_cycles: Matrix  # [net of packets, piece]: the time of the piece's synapses, for one event.


def build_hypergraph(senders: Senders, piece_of: Ints) -> Hypergraph:
    """Return the hypergraph over the given pieces. The input port becomes one more piece, after the others."""
    demands = senders.demands
    builder = _HypergraphBuilder(senders, piece_of)
    net_of_sender, net_layer, net_cycles = builder.group_senders()
    sending = np.flatnonzero(senders.records["has_packets"])
    carried = matrix(1.0, sending, net_of_sender[sending], (len(net_of_sender), len(net_layer)))
    net_scenarios = senders.scenarios.summed(carried)
    scenario_rates, variance = net_scenarios.rates_and_variance(net_layer)
    packet_nets, drivers = builder.packet_nets(net_of_sender, net_layer, net_scenarios.rate, variance)
    if senders.is_sampled:
        builder.restore_loads(net_cycles, net_scenarios.rate)

    parts = [(packet_nets, net_cycles), *builder.kernel_nets(), *builder.table_nets()]
    nets = np.concatenate([nets for nets, _ in parts], dtype=Net.layout)
    by_net = sparse.vstack([pins for _, pins in parts], format="csr") if len(parts) > 1 else net_cycles
    by_piece = by_net.T.tocsr()
    drivers_by_piece = drivers[np.argsort(drivers["piece"], kind="stable")]

    pieces = builder.pieces()
    scenario_cycles = np.ascontiguousarray(net_cycles.T @ scenario_rates, np.float64)
    pieces["synapse_cycles"] = (scenario_cycles * demands.scenarios.shares).sum(axis=1)
    _set_spans(pieces, "pin", by_piece.indptr)
    _set_spans(pieces, "driver", np.searchsorted(drivers_by_piece["piece"], np.arange(len(pieces) + 1)))
    _set_spans(nets, "pin", by_net.indptr)
    _set_spans(nets, "driver", np.searchsorted(drivers["net"], np.arange(len(nets) + 1)))
    arrays = HypergraphArrays(
        pieces=pieces,
        nets=nets,
        pins=Pin.from_columns(net=by_piece.indices, cycles=by_piece.data),
        members=by_net.indices.astype(np.uint32),
        drivers_by_piece=drivers_by_piece,
        drivers_by_net=drivers,
        scenario_cycles=scenario_cycles,
        dense_bits=demands.all_dense_bits,
        delay_factors=demands.delay_factors,
    )
    return Hypergraph(arrays, piece_of, net_scenarios, net_layer, net_cycles)


def pin_pieces(graph: HypergraphArrays) -> Ints:
    """Return the piece of each pin."""
    return np.repeat(np.arange(len(graph.pieces)), graph.pieces["end_pin"] - graph.pieces["first_pin"])


def _set_spans(records: Records, name: str, starts: NDArray[np.integer]) -> None:
    records[f"first_{name}"] = starts[:-1]
    records[f"end_{name}"] = starts[1:]


class _HypergraphBuilder:
    """Makes the pieces' records, and each kind of net with its pins as a matrix [net, piece]."""

    def __init__(self, senders: Senders, piece_of: Ints) -> None:
        self.senders = senders
        self.demands = demands = senders.demands
        input_port = int(piece_of.max()) + 1
        self.n_pieces = input_port + 1
        self.piece_of = np.where(piece_of < 0, input_port, piece_of)
        self.on_piece = one_hot(self.piece_of, self.n_pieces, np.float32)
        # A set of pieces is known by the sum of their random keys, which is far quicker than comparing the sets.
        keys = np.random.default_rng(0).integers(2**62, size=self.n_pieces + len(demands.network.populations))
        self.piece_keys, self.layer_keys = np.split(keys, [self.n_pieces])

    def pieces(self) -> Records:
        demands = self.demands
        pieces = Piece.zeros(self.n_pieces)
        pieces["layer"][self.piece_of] = demands.layer
        pieces["size"][:-1] = np.bincount(self.piece_of, minlength=self.n_pieces)[:-1]
        pieces["compartments"] = pieces["size"] * demands.compartments[pieces["layer"]]
        by_neuron = {
            "synapse_bits": demands.own_bits,
            "usual_bits": demands.usual_bits,
            "neuron_cycles": demands.neuron_cycles,
        }
        for field, amounts in by_neuron.items():
            pieces[field] = np.bincount(self.piece_of, amounts, self.n_pieces)
        outputs = np.flatnonzero(demands.is_output)
        pieces["output_axons"] = np.bincount(self.piece_of[outputs], minlength=self.n_pieces)
        pieces["output_rate"] = np.bincount(self.piece_of[outputs], demands.scenarios.rate[outputs], self.n_pieces)
        pieces["delay_factor"] = demands.delay_factors[pieces["layer"]]
        pieces["first_dense"] = np.cumsum([0, *map(len, demands.dense_bits)])[pieces["layer"]]
        return pieces

    def group_senders(self) -> tuple[Ints, Ints, Matrix]:
        """Give one net to a layer's senders that reach the same pieces.

        Return each sender's net, each net's layer, and the cycles [net, piece] that one of its events takes on average.
        """
        senders = self.senders
        class_to_piece = senders.class_to_site @ (senders.site_neurons @ self.on_piece)
        layer = senders.records["layer"]
        class_keys = _row_keys(class_to_piece, self.piece_keys)
        sender_keys = _row_keys(senders.to_class, class_keys) + self.layer_keys[layer]
        _, first_sender, net = np.unique(sender_keys, return_index=True, return_inverse=True)
        # Numbered in the order of their senders, neighbouring nets lie together in memory.
        net = np.argsort(np.argsort(first_sender))[net]
        first_sender.sort()

        weight = senders.records["rate"] * np.where(senders.records["has_packets"], 1, _PACKETLESS_WEIGHT)
        net_to_sender = matrix(
            weight / np.bincount(net, weight)[net], net, np.arange(len(net)), (len(first_sender), len(net))
        )
        return net, layer[first_sender], (net_to_sender @ senders.to_class) @ class_to_piece

    def restore_loads(self, net_cycles: Matrix, rate: Doubles) -> None:
        """Scale each piece's cycles, which come from a sample of its synapses, so that its mean load is exact."""
        exact = np.bincount(self.piece_of, self.demands.synapse_cycles, self.n_pieces)
        net_cycles.data *= ((exact + EPSILON) / (rate @ net_cycles + EPSILON))[net_cycles.indices]

    def packet_nets(
        self, net_of_sender: Ints, layer: Ints, rate: Doubles, variance: Doubles
    ) -> tuple[Records, Records]:
        """Return the nets of packets, and their drivers."""
        demands = self.demands
        drivers, n_axons = self._drivers(net_of_sender)
        drivers["cycles"] = drivers["rate"] * demands.send_cycles[layer[drivers["net"]]]
        axon_slots = np.ones(len(layer))
        np.maximum.at(axon_slots, net_of_sender, self.senders.records["axon_slots"].astype(float))
        drivers["output_axons"] = n_axons * axon_slots[drivers["net"]]

        # The output port counts as one of a neuron's target cores. The host can send to any number of them.
        max_cores = demands.core.limit("target_cores") - demands.is_output[demands.network.starts[layer]].astype(float)
        nets = Net.from_columns(
            rate=rate,
            variance=variance,
            receive_cycles=demands.receive_cycles[layer],
            energy=rate * demands.packet_energy[layer],
            input_axons=np.bincount(drivers["net"], n_axons, len(layer)),
            synapse_bits=np.bincount(net_of_sender, self.senders.records["row_bits"], len(layer)),
            max_cores=np.where(demands.off_chip[layer], np.inf, max_cores),
        )
        return nets, drivers

    def _drivers(self, net_of_sender: Ints) -> tuple[Records, Ints]:
        """Return a driver for each piece that sends into each net, sorted by net, and the distinct axons of each."""
        rates = (self.senders.neuron_rates @ self.on_piece).tocoo()
        senders = self.senders.records[rates.row]
        pairs, driver = np.unique(net_of_sender[rates.row] * self.n_pieces + rates.col, return_inverse=True)
        net, piece = np.divmod(pairs, self.n_pieces)
        sent = np.bincount(driver, rates.data * senders["has_packets"])
        drivers = Driver.from_columns(net=net, piece=piece, rate=sent)

        n_neurons = len(self.piece_of)
        axons = np.sort((driver * n_neurons + senders["axon"])[senders["axon"] != NO_AXON])
        distinct_axons = axons[np.diff(axons, prepend=-1) > 0]
        return drivers, np.bincount(distinct_axons // n_neurons, minlength=len(drivers))

    def kernel_nets(self) -> list[tuple[Records, Matrix]]:
        """Return a net for the kernels of those channels that lie on the same pieces, if any kernels are shared."""
        network = self.demands.network
        shared = {name: bits for name, bits in self.demands.channel_bits.items() if bits.any()}
        if not shared:
            return []
        channel_bits = np.concatenate(list(shared.values()))
        by_layer = [self.piece_of[network.span(name)].reshape(len(bits), -1) for name, bits in shared.items()]
        pins = sparse.vstack([_counts_by_row(pieces, self.n_pieces) for pieces in by_layer], format="csr")
        _, first_channel, net = np.unique(_row_keys(pins, self.piece_keys), return_index=True, return_inverse=True)
        nets = Net.from_columns(synapse_bits=np.bincount(net, channel_bits), max_cores=np.inf)
        return [(nets, pins[first_channel])]

    def table_nets(self) -> list[tuple[Records, Matrix]]:
        """Return a net for each layer's thresholds and decays, if a core's tables could run out."""
        demands = self.demands
        if not demands.table_shares.any():
            return []
        layers, net = np.unique(demands.layer[demands.on_chip], return_inverse=True)
        nets = Net.from_columns(tables=demands.table_shares[layers], max_cores=np.inf)
        return [(nets, matrix(1.0, net, self.piece_of[demands.on_chip], (len(layers), self.n_pieces)))]


def _counts_by_row(pieces: Ints, n_pieces: int) -> Matrix:
    """Return [row, piece]: how often each piece occurs in each row of `pieces`."""
    width = pieces.shape[1]
    # Neighbouring channels mostly lie on the same pieces, and are counted once.
    is_new = np.append(True, (pieces[1:] != pieces[:-1]).any(axis=1))
    new_rows = pieces[is_new]
    counts = matrix(1.0, np.arange(len(new_rows)).repeat(width), new_rows.ravel(), (len(new_rows), n_pieces))
    return counts[np.cumsum(is_new) - 1]


def _row_keys(rows: Matrix, column_keys: Ints) -> Ints:
    """Return the sum of the keys of each row's columns, which is equal for rows with the same columns."""
    running = np.concatenate([[0], np.cumsum(column_keys[rows.indices])])
    return np.asarray(np.diff(running[rows.indptr]))
