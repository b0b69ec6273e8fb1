"""Cutting layers into the pieces that the search moves: some pixels of a group of channels."""

import math
from functools import lru_cache

import numpy as np

from neurosim.arrays import Doubles, Ints
from neurosim.mapper.workload import Workload
from neurosim.network.connectivity import Kernel, Sparse
from neurosim.network.model import Population

_MAX_LISTED_SYNAPSES = 2**21
"""Up to here, a sparse layer's neurons move one by one, since their numbers say nothing of their neighbours."""
_SMALL_LAYER = 16
"""Its neurons move one by one too: a readout has little work on average, but takes whole bursts."""


def cut(work: Workload, n_cores: int, per_core: float, kernel_share: float, at_least: dict[str, int]) -> Ints:
    """The piece of each neuron, or -1 for an input.

    A piece takes about one part in `per_core` of a core's time, or of any limit. Its kernels take at most
    `kernel_share` of the synapse memory. Some layers may need `at_least` so many pieces.
    """
    core = work.hardware.core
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


def _axon_weight(work: Workload, layer: Population, per_core: float) -> float:
    """One neuron's part of a piece's axons, where it cannot share them."""
    core, weight = work.hardware.core, 0.0
    for projection in work.pipeline.routed:
        wires = projection.connectivity
        is_shared = isinstance(wires, Kernel) and core.shared_kernels and not wires.is_dense
        if projection.source == layer.name and core.max_output_axons and not is_shared:
            weight = max(weight, 4 * per_core / core.max_output_axons)
        if projection.target == layer.name and isinstance(wires, Sparse):
            if 2 * layer.size < wires.n_synapses <= _MAX_LISTED_SYNAPSES:
                return 1.0
            weight = max(weight, per_core * wires.n_synapses / layer.size / (core.max_input_axons or math.inf))
    return weight


def _cut_layer(work: Workload, layer: Population, weight: Doubles, kernel_share: float) -> Ints:
    channels, pixels = work.network.channels_and_pixels(layer.name)
    if pixels == 1:
        return np.arange(channels) if channels <= _SMALL_LAYER else _runs(np.minimum(weight, 1))
    room = (work.hardware.core.synapse_memory or math.inf) * kernel_share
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


def _sides(work: Workload, layer: Population) -> tuple[int, int]:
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
