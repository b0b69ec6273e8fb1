"""What a projection's synapses take of each core's memory.

A plain memory holds weights, and an index beside each sparse one. A memory of rows, which the YAML's `rows` section
describes, holds one row for each input axon. A row is cut into blocks, and each block has a header and fills whole
words. The axons of a convolution share a row where they reach the same weights at the same relative neurons.
"""

from dataclasses import replace

import numpy as np

from neurosim.arrays import Ints
from neurosim.deploy.axons import incidence, skips_zeros, storage, stored
from neurosim.deploy.convolution_cores import as_kernels
from neurosim.deploy.kernel_rows import kernel_rows, without_repeats
from neurosim.deploy.pipeline import Pipeline
from neurosim.deploy.reservoir import listed_projections
from neurosim.hardware.schema import Hardware
from neurosim.network.connectivity import Connectivity, Kernel, Sparse, Taps
from neurosim.network.model import Projection


def in_synapse_memory(pipeline: Pipeline, hardware: Hardware) -> list[Projection]:
    """The projections that a core's synapse memory holds, each with its delay on the chip."""
    held = listed_projections(pipeline, hardware)
    if hardware.layer.one_convolution:
        held = as_kernels(pipeline.network, held)
    held = stored([replace(projection, delay=pipeline.chip_delay(projection)) for projection in held], hardware)
    return _with_delays_joined(held) if hardware.rows.word else held


def _with_delays_joined(projections: list[Projection]) -> list[Projection]:
    """A network has a projection for each delay between two layers, but a row keeps each synapse with its own delay."""
    joined = []
    by_route: dict[tuple[str, str], list[Projection]] = {}
    for projection in projections:
        wires = projection.connectivity
        if isinstance(wires, Sparse) or (wires.is_dense and not wires.unpooled_size):
            by_route.setdefault((projection.source, projection.target), []).append(projection)
        else:
            joined.append(projection)
    for parallel in by_route.values():
        union = _union([p.connectivity.to_sparse() for p in parallel]) if len(parallel) > 1 else None
        if union is None:
            joined += parallel
        else:
            joined.append(replace(parallel[0], connectivity=union, delay=max(p.delay for p in parallel)))
    return joined


def _union(lists: list[Sparse]) -> Connectivity | None:
    """The synapses of them all, without their weights. None if two of them join the same neurons."""
    first, *others = (own.with_weights(np.ones(own.n_synapses)).matrix for own in lists)
    union = Sparse(sum(others, first))
    if union.n_synapses < sum(own.n_synapses for own in lists):
        return None
    n_sources, n_targets = union.shape
    is_full = union.n_synapses == n_sources * n_targets
    return Kernel.dense(np.ones((n_targets, n_sources), np.float32)) if is_full else union


def synapse_bits(connectivity: Connectivity, cores: Ints, n_cores: int, hardware: Hardware, delay: int = 1) -> Ints:
    """What each core stores of a projection whose target neurons sit on `cores`. Its `delay` is in chip steps."""
    if not isinstance(connectivity, Kernel) or storage(connectivity, hardware) == "sparse_op":
        return _listed_bits(connectivity, cores, n_cores, hardware, delay)
    if connectivity.is_dense:
        return dense_bits(connectivity, np.bincount(cores, minlength=n_cores), hardware, delay)
    if hardware.rows.word:
        rows = kernel_rows(connectivity, cores, n_cores, hardware.rows.kernel_offsets)
        width = weight_width(hardware, delay) + index_width(rows.largest_index, hardware)
        bits = row_bits(_kept(rows.synapses, connectivity), width[rows.core], hardware)
        return np.bincount(rows.core, bits, n_cores).astype(np.int64)
    n_channels = connectivity.target_shape[0]
    channel = np.arange(len(cores)) // connectivity.target_pixels
    channels_held: Ints = incidence(channel, cores, (n_channels, n_cores)).sign().sum(axis=0)
    return _plain_kernel_bits(connectivity, channels_held, hardware)


def dense_bits(kernel: Kernel, neurons: Ints, hardware: Hardware, delay: int = 1) -> Ints:
    """What a core stores of a dense layer, for each number of the layer's `neurons` that it may hold."""
    if not hardware.rows.word:
        return _plain_kernel_bits(kernel, neurons, hardware)
    width = weight_width(hardware, delay)
    if storage(kernel, hardware) == "dense_op":
        is_expanded = hardware.core.pooling == "expand"
        n_rows = int(kernel.fan_in()[0]) if is_expanded else _weights_per_channel(kernel, hardware)
        return n_rows * row_bits(neurons, width, hardware)
    n_rows = len(np.unique(kernel.rows.entry)) * len(np.unique(kernel.columns.entry))
    synapses = _kept(neurons * len(kernel.weights), kernel)
    return n_rows * row_bits(synapses, width + index_width(neurons - 1, hardware), hardware)


def bits_alone(connectivity: Connectivity, hardware: Hardware, delay: int = 1) -> Ints:
    """What each target neuron would take on a core of its own."""
    if isinstance(connectivity, Kernel) and hardware.rows.word and storage(connectivity, hardware) == "conv_op":
        n_rows = np.outer(_entries_by_target(connectivity.rows), _entries_by_target(connectivity.columns))
        synapses = _kept(np.array(len(connectivity.weights) // connectivity.groups), connectivity)
        width = weight_width(hardware, delay) + index_width(np.array(0), hardware)
        return np.tile(n_rows.ravel() * row_bits(synapses, width, hardware), connectivity.target_shape[0])
    synapses = _listed_fan_in(connectivity, hardware)
    if hardware.rows.word and storage(connectivity, hardware) == "sparse_op":
        width = weight_width(hardware, delay) + index_width(np.array(0), hardware)
        return synapses * row_bits(np.array(1), width, hardware)
    return synapse_bits(connectivity, np.arange(len(synapses)), len(synapses), hardware, delay)


def least_bits(connectivity: Connectivity, hardware: Hardware, delay: int = 1) -> int:
    """What all cores together store of a projection at the least, however its targets are mapped."""
    n_targets = len(connectivity.fan_in())
    if not hardware.rows.word:
        return int(synapse_bits(connectivity, np.zeros(n_targets, np.int64), 1, hardware)[0])
    if not isinstance(connectivity, Kernel) or storage(connectivity, hardware) == "sparse_op":
        indexed = weight_width(hardware, delay) + int(index_width(np.array(1), hardware))
        width = min(indexed, int(row_bits(np.array(1), weight_width(hardware, delay), hardware)))
        return int(_listed_fan_in(connectivity, hardware).sum()) * width
    if not connectivity.is_dense:
        return int(bits_alone(connectivity, _without_padding(hardware), delay).max()) * connectivity.target_shape[0]
    # The fewer neurons a core has room for, the more of each row goes to its header and its last word.
    neurons = np.arange(1, n_targets + 1)
    bits = dense_bits(connectivity, neurons, hardware, delay)
    memories = [hardware.core.synapse_memory or np.inf, *(core.synapse_memory or 0 for core in hardware.core.variants)]
    has_room = (bits <= max(memories)) | (neurons == 1)
    return int(n_targets * (bits / neurons)[has_room].min())


def most_bits(connectivity: Connectivity, hardware: Hardware, delay: int = 1) -> tuple[Ints, Ints]:
    """A bound on the rows of a sparse layer or a convolution that holds on any mapping.

    Returns the bits for each target neuron, and those for each source neuron on each core that it reaches.
    """
    width = weight_width(hardware, delay) + hardware.bits.synapse_index
    lengths = np.arange(1, (hardware.rows.block_synapses or hardware.rows.word or 1) + 1)
    bits = row_bits(lengths, width, hardware)
    per_synapse = -(-int(bits[-1]) // len(lengths))
    per_row = max(int((bits - lengths * per_synapse).max()), 0)
    if not isinstance(connectivity, Kernel) or storage(connectivity, hardware) == "sparse_op":
        return _listed_fan_in(connectivity, hardware) * per_synapse, np.sign(connectivity.fan_out()) * per_row
    kernel = without_repeats(connectivity)
    # A row holds all the source channels of a group, so the first of them pays for it.
    channel = np.arange(len(kernel.weights)).repeat(kernel.rows.n_source * kernel.columns.n_source)
    is_first = kernel.over_all_sources(channel % (len(kernel.weights) // kernel.groups) == 0, 0)
    return kernel.fan_in() * per_synapse, is_first * np.sign(kernel.fan_out()) * per_row


def row_bits(synapses: Ints, width: Ints | int, hardware: Hardware) -> Ints:
    """The size of rows of so many `synapses`, each of which is `width` bits wide."""
    rows = hardware.rows
    word = rows.word or 1

    def block_bits(length: Ints | int) -> Ints:
        words = np.ceil((rows.block_header + length * width) / word).astype(np.int64)
        bits: Ints = words * word * np.sign(length)
        return bits

    if not rows.block_synapses:
        return block_bits(synapses)
    full_blocks, rest = np.divmod(synapses, rows.block_synapses)
    bits: Ints = full_blocks * block_bits(rows.block_synapses) + block_bits(rest)
    return bits


def weight_width(hardware: Hardware, delay: int) -> int:
    """A weight's bits. A row also keeps each synapse's delay beyond the step that every spike takes."""
    delay_bits = max(delay - 1, 0).bit_length() if hardware.rows.word else 0
    return hardware.bits.weight + delay_bits


def index_width(largest_index: Ints, hardware: Hardware) -> Ints:
    widest = hardware.bits.synapse_index
    if not hardware.rows.word or hardware.rows.min_index is None:
        return np.full(np.shape(largest_index), widest)
    needed = np.ceil(np.log2(np.maximum(largest_index, 0) + 1)).astype(np.int64)
    # Where every index is 0, none is kept.
    width: Ints = np.minimum(np.maximum(needed, hardware.rows.min_index), widest) * np.sign(needed)
    return width


def next_power_of_two(n: int) -> int:
    return 1 << (n - 1).bit_length()


def _kept(n_weights: Ints, kernel: Kernel) -> Ints:
    """How many of so many weights of a shared kernel are stored. A pruned one's zeros are taken to be spread evenly."""
    kept: Ints = np.ceil(n_weights * kernel.stored_share).astype(np.int64)
    return kept


def _without_padding(hardware: Hardware) -> Hardware:
    """With rows that have no headers and waste no part of a word."""
    rows = hardware.rows.model_copy(update={"word": 1, "block_header": 0})
    return hardware.model_copy(update={"rows": rows})


def _entries_by_target(taps: Taps) -> Ints:
    """How many of the kernel's entries reach each target position."""
    pairs = np.unique(np.column_stack([taps.target, taps.entry]), axis=0)
    return np.bincount(pairs[:, 0], minlength=taps.n_target)


def _listed_fan_in(connectivity: Connectivity, hardware: Hardware) -> Ints:
    return connectivity.nonzero_fan_in() if hardware.core.synapses_read == "nonzero" else connectivity.fan_in()


def _listed_bits(connectivity: Connectivity, cores: Ints, n_cores: int, hardware: Hardware, delay: int) -> Ints:
    if not hardware.rows.word:
        synapses = np.bincount(cores, _listed_fan_in(connectivity, hardware), n_cores).astype(np.int64)
        return synapses * (hardware.bits.weight + hardware.bits.synapse_index)
    if skips_zeros(connectivity, hardware):
        rows = connectivity.nonzero_per_part(cores, n_cores).tocoo()
        alike = np.ones(rows.shape[0], np.int64)
    else:
        source_class, target_site, class_to_site = connectivity.reach
        rows = (class_to_site @ incidence(target_site, cores, (class_to_site.shape[1], n_cores))).tocoo()
        alike = np.bincount(source_class, minlength=rows.shape[0])
    source, core = rows.coords
    width = weight_width(hardware, delay) + index_width(np.bincount(cores, minlength=n_cores) - 1, hardware)
    bits = row_bits(rows.data, width[core], hardware) * alike[source]
    return np.bincount(core, bits, n_cores).astype(np.int64)


def _weights_per_channel(kernel: Kernel, hardware: Hardware) -> int:
    trained = (kernel.unpooled_size or kernel.weights.size) // kernel.target_shape[0]
    return max(trained, int(kernel.fan_in().max())) if hardware.core.pooling == "expand" else trained


def _plain_kernel_bits(kernel: Kernel, channels_held: Ints, hardware: Hardware) -> Ints:
    per_channel = _weights_per_channel(kernel, hardware)
    if hardware.core.power_of_two:
        # Groups are not known to such a core: it keeps a weight for every source channel.
        sources = len(kernel.weights)
        per_channel = sources * next_power_of_two(-(-per_channel * kernel.groups // sources))
        channels_held = np.array([next_power_of_two(n) if n else 0 for n in channels_held.tolist()])
    width = hardware.bits.weight + hardware.bits.synapse_index * kernel.is_listed
    return channels_held * _kept(np.array(per_channel), kernel) * width
