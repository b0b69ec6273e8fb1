"""What a projection's synapses take of each core's memory.

A plain memory holds weights, and an index beside each sparse one. A memory of rows, which the YAML's `rows` section
describes, holds one row for each input axon. A row is cut into blocks, and each block has a header and fills whole
words. The axons of a convolution share a row where they reach the same weights at the same relative neurons.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from neurosim.common.arrays import Ints
from neurosim.hardware.chip import Chip
from neurosim.hardware.core_model import skips_zeros, storage_form
from neurosim.network.connectivity import Connectivity, Kernel, Taps, incidence

# The rows in which each core keeps a convolution.
#
# The input axon of a source pixel points to a row, which lists a weight and a neuron's index for every synapse of that
# pixel's channels on the core. A core numbers a layer's neurons in their flat order. The axon adds an offset to the
# indices, so pixels share a row if they reach the same kernel entries at the same distances from their first neuron.
# Inside a rectangle of neurons they all do; each way in which the kernel can overlap its edge takes one more row.


_RADIX = 0x9E3779B97F4A7C15
"""Any large odd number. A row's fingerprint is a polynomial in it, modulo 2**64, with the indices as the powers."""


class KernelRows(NamedTuple):
    core: Ints
    synapses: Ints
    """Of each row, like `core`."""
    largest_index: Ints
    """For each core."""


class _Targets(NamedTuple):
    """Sets of neurons, each on one core."""

    core: Ints
    size: Ints
    first: Ints
    last: Ints
    """Like `first`, an index within the core."""
    fingerprint: NDArray[np.uint64]

    def take(self, chosen: Ints) -> "_Targets":
        return _Targets(*(field[chosen] for field in self))  # type: ignore[arg-type]

    def joined(self, owner: Ints, n_cores: int) -> tuple[Ints, "_Targets"]:
        """One set for each owner and core, and the owner of each."""
        keys = owner * n_cores + self.core
        order = np.argsort(keys, kind="stable")
        starts = np.flatnonzero(np.diff(keys[order], prepend=-1))
        parts = self.take(order)
        sets = _Targets(
            core=parts.core[starts],
            size=np.add.reduceat(parts.size, starts),
            first=np.minimum.reduceat(parts.first, starts),
            last=np.maximum.reduceat(parts.last, starts),
            fingerprint=np.add.reduceat(parts.fingerprint, starts),
        )
        return owner[order[starts]], sets


def kernel_rows(kernel: Kernel, cores: Ints, n_cores: int, n_offsets: int | None) -> KernelRows:
    """The distinct rows of each core, if an axon's offset is below `n_offsets`."""
    kernel = without_repeats(kernel)
    rng = np.random.default_rng(0)
    channel_salt = rng.integers(2**64, size=kernel.target_shape[0], dtype=np.uint64)
    entry_salt = rng.integers(2**64, size=kernel.weights.shape[1:3], dtype=np.uint64) | np.uint64(1)

    index = _index_within_core(cores)
    fingerprint = channel_salt.repeat(kernel.target_pixels) * _powers(_RADIX, index)
    neurons = _Targets(cores, np.ones_like(cores), index, index, fingerprint)
    site, by_site = neurons.joined(kernel.reach.target_site, n_cores)

    pixel, target_site, salt = _taps(kernel, entry_salt)
    sets_of_site = sparse.csr_array(
        (np.ones(len(site), bool), (site, np.arange(len(site)))), (kernel.groups * kernel.target_pixels, len(site))
    )
    tap, reached = sets_of_site[target_site].tocoo().coords
    by_tap = by_site.take(reached.astype(np.int64))
    _, axons = by_tap._replace(fingerprint=by_tap.fingerprint * salt[tap]).joined(pixel[tap], n_cores)

    offset = axons.first % n_offsets if n_offsets else axons.first
    relative = axons.fingerprint * _powers(pow(_RADIX, -1, 2**64), offset)
    _, distinct = np.unique(relative + axons.core.astype(np.uint64), return_index=True)
    largest_index = np.zeros(n_cores, np.int64)
    np.maximum.at(largest_index, axons.core, axons.last - offset)
    source_channels = len(kernel.weights) // kernel.groups
    return KernelRows(axons.core[distinct], axons.size[distinct] * source_channels, largest_index)


def without_repeats(kernel: Kernel) -> Kernel:
    """With only the first of the source pixels that have the very same synapses, as those of a pool's window do."""
    return replace(kernel, rows=_first_of_each(kernel.rows), columns=_first_of_each(kernel.columns))


def _first_of_each(taps: Taps) -> Taps:
    synapses: dict[int, list[tuple[int, int]]] = {}
    for source, target, entry in zip(taps.source.tolist(), taps.target.tolist(), taps.entry.tolist(), strict=True):
        synapses.setdefault(source, []).append((target, entry))
    first = {tuple(own): source for source, own in reversed(synapses.items())}
    kept = np.isin(taps.source, list(first.values()))
    return replace(taps, source=taps.source[kept], target=taps.target[kept], entry=taps.entry[kept])


def _taps(kernel: Kernel, entry_salt: NDArray[np.uint64]) -> tuple[Ints, Ints, NDArray[np.uint64]]:
    """For each tap of each group: its source pixel and its target site, numbered over all groups, and its salt."""
    rows, columns = kernel.rows, kernel.columns
    group, row, column = np.indices((kernel.groups, len(rows), len(columns))).reshape(3, -1)
    pixel = (group * rows.n_source + rows.source[row]) * columns.n_source + columns.source[column]
    site = (group * rows.n_target + rows.target[row]) * columns.n_target + columns.target[column]
    return pixel, site, entry_salt[rows.entry[row], columns.entry[column]]


def _index_within_core(cores: Ints) -> Ints:
    order = np.argsort(cores, kind="stable")
    sizes = np.bincount(cores)
    index = np.empty_like(order)
    index[order] = np.arange(len(cores)) - (np.cumsum(sizes) - sizes)[cores[order]]
    return index


def _powers(radix: int, exponents: Ints) -> NDArray[np.uint64]:
    """The radix to one more than each exponent, modulo 2**64."""
    table = np.cumprod(np.full(int(exponents.max(initial=0)) + 1, radix, np.uint64), dtype=np.uint64)
    return table[exponents]


def synapse_bits(connectivity: Connectivity, cores: Ints, n_cores: int, chip: Chip, delay: int = 1) -> Ints:
    """What each core stores of a projection whose target neurons sit on `cores`. Its `delay` is in chip steps."""
    if not isinstance(connectivity, Kernel) or storage_form(connectivity, chip) == "sparse_op":
        return _listed_bits(connectivity, cores, n_cores, chip, delay)
    if connectivity.is_dense:
        return dense_bits(connectivity, np.bincount(cores, minlength=n_cores), chip, delay)
    if chip.rows.word:
        rows = kernel_rows(connectivity, cores, n_cores, chip.rows.kernel_offsets)
        width = weight_width(chip, delay) + index_width(rows.largest_index, chip)
        bits = row_bits(_kept(rows.synapses, connectivity), width[rows.core], chip)
        return np.bincount(rows.core, bits, n_cores).astype(np.int64)
    n_channels = connectivity.target_shape[0]
    channel = np.arange(len(cores)) // connectivity.target_pixels
    channels_held: Ints = incidence(channel, cores, (n_channels, n_cores)).sign().sum(axis=0)
    return _plain_kernel_bits(connectivity, channels_held, chip)


def dense_bits(kernel: Kernel, neurons: Ints, chip: Chip, delay: int = 1) -> Ints:
    """What a core stores of a dense layer, for each number of the layer's `neurons` that it may hold."""
    if not chip.rows.word:
        return _plain_kernel_bits(kernel, neurons, chip)
    width = weight_width(chip, delay)
    if storage_form(kernel, chip) == "dense_op":
        is_expanded = chip.core.pooling == "expand"
        n_rows = int(kernel.fan_in()[0]) if is_expanded else _weights_per_channel(kernel, chip)
        return n_rows * row_bits(neurons, width, chip)
    n_rows = len(np.unique(kernel.rows.entry)) * len(np.unique(kernel.columns.entry))
    synapses = _kept(neurons * len(kernel.weights), kernel)
    return n_rows * row_bits(synapses, width + index_width(neurons - 1, chip), chip)


def bits_alone(connectivity: Connectivity, chip: Chip, delay: int = 1) -> Ints:
    """What each target neuron would take on a core of its own."""
    if isinstance(connectivity, Kernel) and chip.rows.word and storage_form(connectivity, chip) == "conv_op":
        n_rows = np.outer(_entries_by_target(connectivity.rows), _entries_by_target(connectivity.columns))
        synapses = _kept(np.array(len(connectivity.weights) // connectivity.groups), connectivity)
        width = weight_width(chip, delay) + index_width(np.array(0), chip)
        return np.tile(n_rows.ravel() * row_bits(synapses, width, chip), connectivity.target_shape[0])
    synapses = _listed_fan_in(connectivity, chip)
    if chip.rows.word and storage_form(connectivity, chip) == "sparse_op":
        width = weight_width(chip, delay) + index_width(np.array(0), chip)
        return synapses * row_bits(np.array(1), width, chip)
    return synapse_bits(connectivity, np.arange(len(synapses)), len(synapses), chip, delay)


def least_bits(connectivity: Connectivity, chip: Chip, delay: int = 1) -> int:
    """What all cores together store of a projection at the least, however its targets are mapped."""
    n_targets = len(connectivity.fan_in())
    if not chip.rows.word:
        return int(synapse_bits(connectivity, np.zeros(n_targets, np.int64), 1, chip)[0])
    if not isinstance(connectivity, Kernel) or storage_form(connectivity, chip) == "sparse_op":
        indexed = weight_width(chip, delay) + int(index_width(np.array(1), chip))
        width = min(indexed, int(row_bits(np.array(1), weight_width(chip, delay), chip)))
        return int(_listed_fan_in(connectivity, chip).sum()) * width
    if not connectivity.is_dense:
        return int(bits_alone(connectivity, _without_padding(chip), delay).max()) * connectivity.target_shape[0]
    # The fewer neurons a core has room for, the more of each row goes to its header and its last word.
    neurons = np.arange(1, n_targets + 1)
    bits = dense_bits(connectivity, neurons, chip, delay)
    memories = [chip.core.synapse_memory or np.inf, *(core.synapse_memory or 0 for core in chip.core.variants)]
    has_room = (bits <= max(memories)) | (neurons == 1)
    return int(n_targets * (bits / neurons)[has_room].min())


def most_bits(connectivity: Connectivity, chip: Chip, delay: int = 1) -> tuple[Ints, Ints]:
    """A bound on the rows of a sparse layer or a convolution that holds on any mapping.

    Returns the bits for each target neuron, and those for each source neuron on each core that it reaches.
    """
    width = weight_width(chip, delay) + chip.bits.synapse_index
    lengths = np.arange(1, (chip.rows.block_synapses or chip.rows.word or 1) + 1)
    bits = row_bits(lengths, width, chip)
    per_synapse = -(-int(bits[-1]) // len(lengths))
    per_row = max(int((bits - lengths * per_synapse).max()), 0)
    if not isinstance(connectivity, Kernel) or storage_form(connectivity, chip) == "sparse_op":
        return _listed_fan_in(connectivity, chip) * per_synapse, np.sign(connectivity.fan_out()) * per_row
    kernel = without_repeats(connectivity)
    # A row holds all the source channels of a group, so the first of them pays for it.
    channel = np.arange(len(kernel.weights)).repeat(kernel.rows.n_source * kernel.columns.n_source)
    is_first = kernel.over_all_sources(channel % (len(kernel.weights) // kernel.groups) == 0, 0)
    return kernel.fan_in() * per_synapse, is_first * np.sign(kernel.fan_out()) * per_row


def row_bits(synapses: Ints, width: Ints | int, chip: Chip) -> Ints:
    """The size of rows of so many `synapses`, each of which is `width` bits wide."""
    rows = chip.rows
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


def weight_width(chip: Chip, delay: int) -> int:
    """A weight's bits. A row also keeps each synapse's delay beyond the step that every spike takes."""
    delay_bits = max(delay - 1, 0).bit_length() if chip.rows.word else 0
    return chip.bits.weight + delay_bits


def index_width(largest_index: Ints, chip: Chip) -> Ints:
    widest = chip.bits.synapse_index
    if not chip.rows.word or chip.rows.min_index is None:
        return np.full(np.shape(largest_index), widest)
    needed = np.ceil(np.log2(np.maximum(largest_index, 0) + 1)).astype(np.int64)
    # Where every index is 0, none is kept.
    width: Ints = np.minimum(np.maximum(needed, chip.rows.min_index), widest) * np.sign(needed)
    return width


def next_power_of_two(n: int) -> int:
    return 1 << (n - 1).bit_length()


def _kept(n_weights: Ints, kernel: Kernel) -> Ints:
    """How many of so many weights of a shared kernel are stored. A pruned one's zeros are taken to be spread evenly."""
    kept: Ints = np.ceil(n_weights * kernel.stored_share).astype(np.int64)
    return kept


def _without_padding(chip: Chip) -> Chip:
    """With rows that have no headers and waste no part of a word."""
    rows = chip.rows.model_copy(update={"word": 1, "block_header": 0})
    return chip.model_copy(update={"rows": rows})


def _entries_by_target(taps: Taps) -> Ints:
    """How many of the kernel's entries reach each target position."""
    pairs = np.unique(np.column_stack([taps.target, taps.entry]), axis=0)
    return np.bincount(pairs[:, 0], minlength=taps.n_target)


def _listed_fan_in(connectivity: Connectivity, chip: Chip) -> Ints:
    return connectivity.nonzero_fan_in() if chip.core.synapses_read == "nonzero" else connectivity.fan_in()


def _listed_bits(connectivity: Connectivity, cores: Ints, n_cores: int, chip: Chip, delay: int) -> Ints:
    if not chip.rows.word:
        synapses = np.bincount(cores, _listed_fan_in(connectivity, chip), n_cores).astype(np.int64)
        return synapses * (chip.bits.weight + chip.bits.synapse_index)
    if skips_zeros(connectivity, chip):
        rows = connectivity.nonzero_per_part(cores, n_cores).tocoo()
        alike = np.ones(rows.shape[0], np.int64)
    else:
        source_class, target_site, class_to_site = connectivity.reach
        rows = (class_to_site @ incidence(target_site, cores, (class_to_site.shape[1], n_cores))).tocoo()
        alike = np.bincount(source_class, minlength=rows.shape[0])
    source, core = rows.coords
    width = weight_width(chip, delay) + index_width(np.bincount(cores, minlength=n_cores) - 1, chip)
    bits = row_bits(rows.data, width[core], chip) * alike[source]
    return np.bincount(core, bits, n_cores).astype(np.int64)


def _weights_per_channel(kernel: Kernel, chip: Chip) -> int:
    trained = (kernel.unpooled_size or kernel.weights.size) // kernel.target_shape[0]
    return max(trained, int(kernel.fan_in().max())) if chip.core.pooling == "expand" else trained


def _plain_kernel_bits(kernel: Kernel, channels_held: Ints, chip: Chip) -> Ints:
    per_channel = _weights_per_channel(kernel, chip)
    if chip.core.power_of_two:
        # Groups are not known to such a core: it keeps a weight for every source channel.
        sources = len(kernel.weights)
        per_channel = sources * next_power_of_two(-(-per_channel * kernel.groups // sources))
        channels_held = np.array([next_power_of_two(n) if n else 0 for n in channels_held.tolist()])
    width = chip.bits.weight + chip.bits.synapse_index * kernel.is_listed
    return channels_held * _kept(np.array(per_channel), kernel) * width


def least_per_neuron(connectivity: Connectivity, chip: Chip, delay: int = 1) -> tuple[Ints, Ints]:
    """The synapse bits and the input axons that each target neuron would need on a core of its own."""
    axons = connectivity.fan_in() * (storage_form(connectivity, chip) != "conv_op")
    return bits_alone(connectivity, chip, delay), axons
