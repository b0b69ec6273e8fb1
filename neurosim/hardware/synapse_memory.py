"""How many bits the synapses of a projection take in each core's memory.

A `PlainMemory` holds weights, and an index beside each one that is stored sparsely. A `RowMemory`, such as Loihi's,
holds a row for each input axon, and also pays for headers and for words that are not filled. A `CrossbarMemory` pays
for whole arrays.

Throughout, `cores` gives the core of each target neuron, and `delay` is the projection's delay in chip steps.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, fields, replace
from enum import StrEnum
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from neurosim.common.arrays import Ints, ceil_div, rank_in_group
from neurosim.hardware.sections import CrossbarSection, RowsSection
from neurosim.network.analog import ArrayLayout
from neurosim.network.connectivity import Connectivity, Kernel, incidence
from neurosim.network.taps import Taps

Hashes = NDArray[np.uint64]

# Any large odd number will do: an odd number has an inverse modulo 2**64, by which a hash can be shifted.
_HASH_RADIX = 0x9E3779B97F4A7C15


class Storage(StrEnum):
    """A layout of synapses in memory. Its value is the kind of event that reading one of them is."""

    DENSE = "dense_op"
    """A matrix, zeros included."""
    SPARSE = "sparse_op"
    """A list of targets and weights for each source."""
    SHARED = "conv_op"
    """A convolution's kernel, which all the pixels share."""


@dataclass(frozen=True, kw_only=True)
class SynapseMemory(ABC):
    """What all kinds of memory have in common."""

    weight_bits: int
    index_bits: int
    shares_kernels: bool
    expands_pools: bool
    """The weights behind a pool are stored once for each neuron in the pool's window."""
    drops_zero_weights: bool

    def storage_form(self, connectivity: Connectivity) -> Storage:
        if not isinstance(connectivity, Kernel):
            return Storage.SPARSE
        # Behind a pool, a dense layer is also a convolution that covers the image, and as such shares its axons.
        is_convolution = bool(connectivity.unpooled_size) or not connectivity.is_dense
        if is_convolution and self.shares_kernels:
            return Storage.SHARED
        if connectivity.is_dense and not connectivity.is_listed:
            return Storage.DENSE
        return Storage.SPARSE

    def is_in_crossbars(self, connectivity: Connectivity) -> bool:
        return False

    def fan_in(self, connectivity: Connectivity) -> Ints:
        """Return the number of synapses that are kept for each target neuron."""
        return connectivity.nonzero_fan_in() if self.drops_zero_weights else connectivity.fan_in()

    def fan_out(self, connectivity: Connectivity) -> Ints:
        """Return the number of synapses that are kept for each source neuron."""
        return connectivity.nonzero_fan_out() if self.drops_zero_weights else connectivity.fan_out()

    def skips_zeros(self, connectivity: Connectivity) -> bool:
        """Return whether the connectivity's `reach` may include zero weights that are no synapses here."""
        return self.drops_zero_weights or (isinstance(connectivity, Kernel) and connectivity.is_listed)

    def bits_by_core(self, connectivity: Connectivity, cores: Ints, n_cores: int, delay: int = 1) -> Ints:
        kernel = self._as_stored_kernel(connectivity)
        if kernel is None:
            return self._sparse_bits(connectivity, cores, n_cores, delay)
        if kernel.is_dense:
            return self.dense_bits(kernel, np.bincount(cores, minlength=n_cores), delay)
        return self._convolution_bits(kernel, cores, n_cores, delay)

    def bits_alone(self, connectivity: Connectivity, delay: int = 1) -> Ints:
        """Return the bits that each target neuron would take on a core of its own."""
        n_targets = connectivity.shape[1]
        return self.bits_by_core(connectivity, np.arange(n_targets), n_targets, delay)

    def axons_alone(self, connectivity: Connectivity) -> Ints:
        """Return a lower bound on the input axons that each target neuron would take on a core of its own."""
        if self.storage_form(connectivity) == Storage.SHARED:
            return np.zeros(connectivity.shape[1], np.int64)
        return connectivity.fan_in()

    @property
    def lone_synapse_bits(self) -> int:
        """The most bits that a source with one synapse on a core takes there."""
        return self.weight_bits + self.index_bits

    @abstractmethod
    def least_bits(self, connectivity: Connectivity, delay: int = 1) -> int:
        """Return a lower bound on the bits of all cores together, however the targets are mapped."""

    @abstractmethod
    def dense_bits(self, kernel: Kernel, n_neurons: Ints, delay: int = 1) -> Ints:
        """Return the bits of a dense layer on a core, for each number of the layer's neurons that the core may hold."""

    @abstractmethod
    def _sparse_bits(self, connectivity: Connectivity, cores: Ints, n_cores: int, delay: int) -> Ints: ...

    @abstractmethod
    def _convolution_bits(self, kernel: Kernel, cores: Ints, n_cores: int, delay: int) -> Ints: ...

    def _as_stored_kernel(self, connectivity: Connectivity) -> Kernel | None:
        """Return the connectivity if it is stored as a matrix or a shared kernel, and None if as lists."""
        if isinstance(connectivity, Kernel) and self.storage_form(connectivity) != Storage.SPARSE:
            return connectivity
        return None

    def _weights_per_channel(self, kernel: Kernel) -> int:
        n_trained = (kernel.unpooled_size or kernel.weights.size) // kernel.target_shape[0]
        if self.expands_pools:
            return max(n_trained, int(kernel.fan_in().max()))
        return n_trained


@dataclass(frozen=True, kw_only=True)
class PlainMemory(SynapseMemory):
    """A memory that packs its weights without gaps."""

    pads_to_power_of_two: bool
    """A kernel's entries and a core's channels are address bits, as on Speck."""

    def least_bits(self, connectivity: Connectivity, delay: int = 1) -> int:
        on_one_core = np.zeros(connectivity.shape[1], np.int64)
        return int(self.bits_by_core(connectivity, on_one_core, n_cores=1)[0])

    def dense_bits(self, kernel: Kernel, n_neurons: Ints, delay: int = 1) -> Ints:
        return self._bits_of_channels(kernel, n_neurons)

    def _sparse_bits(self, connectivity: Connectivity, cores: Ints, n_cores: int, delay: int) -> Ints:
        n_synapses = np.bincount(cores, self.fan_in(connectivity), n_cores).astype(np.int64)
        return n_synapses * (self.weight_bits + self.index_bits)

    def _convolution_bits(self, kernel: Kernel, cores: Ints, n_cores: int, delay: int) -> Ints:
        channel = np.arange(len(cores)) // kernel.target_pixels
        is_on_core = incidence(channel, cores, (kernel.target_shape[0], n_cores)).sign()
        return self._bits_of_channels(kernel, is_on_core.sum(axis=0))

    def _bits_of_channels(self, kernel: Kernel, n_channels: Ints) -> Ints:
        """Return the bits of the weights into so many target channels."""
        per_channel = self._weights_per_channel(kernel)
        if self.pads_to_power_of_two:
            # Groups are not known to such a core: it keeps a weight for every source channel.
            n_sources = len(kernel.weights)
            n_entries = ceil_div(per_channel * kernel.groups, n_sources)
            per_channel = n_sources * next_power_of_two(n_entries)
            n_channels = np.array([next_power_of_two(n) if n else 0 for n in n_channels.tolist()])
        width = self.weight_bits + (self.index_bits if kernel.is_listed else 0)
        return n_channels * _after_pruning(per_channel, kernel) * width


@dataclass(frozen=True, kw_only=True)
class CrossbarMemory(PlainMemory):
    """A memory in which a matrix or a kernel takes whole arrays. Digital weights are packed without gaps."""

    crossbar: CrossbarSection
    array_bits: int
    """The part of `core.synapse_memory` that an array is, whatever the width of the weights in it."""

    def is_in_crossbars(self, connectivity: Connectivity) -> bool:
        return isinstance(connectivity, Kernel) and connectivity.groups == 1 and not connectivity.is_listed

    def digital(self, weight_bits: int) -> PlainMemory:
        """Return the memory as it holds weights that are read one by one."""
        plain = PlainMemory(**{field.name: getattr(self, field.name) for field in fields(PlainMemory)})
        return replace(plain, weight_bits=weight_bits)

    def bits_per_column(self, kernel: Kernel) -> float:
        """Return one target channel's part of the arrays, if they have no column to spare."""
        n_channels = self.crossbar.columns
        return float(self._bits_of_channels(kernel, np.array(n_channels))) / n_channels

    def _bits_of_channels(self, kernel: Kernel, n_channels: Ints) -> Ints:
        if not self.is_in_crossbars(kernel):
            return super()._bits_of_channels(kernel, n_channels)
        layout = ArrayLayout.of(kernel)
        n_stacks = self.crossbar.n_stacks(layout.n_rows, n_channels * self.crossbar.n_slices(self.weight_bits))
        return np.asarray(n_stacks * layout.n_stacked * self.array_bits)


@dataclass(frozen=True, kw_only=True)
class RowMemory(SynapseMemory):
    """A memory with a row for each input axon, as the YAML's `rows` section describes it.

    A row is cut into blocks. Each block has a header, and fills whole words.
    """

    rows: RowsSection
    word_bits: int
    capacity_bits: float
    """The size of the largest core's memory."""

    def row_bits(self, n_synapses: Ints | int, width: Ints | int) -> Ints:
        """Return the bits of rows with so many synapses, each of which is `width` bits wide."""

        def block_bits(length: Ints | int) -> Ints:
            n_words = ceil_div(np.asarray(self.rows.block_header + length * width), self.word_bits)
            return np.where(length, n_words * self.word_bits, 0)

        longest = self.rows.block_synapses
        if not longest:
            return block_bits(n_synapses)
        return n_synapses // longest * block_bits(longest) + block_bits(n_synapses % longest)

    def synapse_width(self, delay: int, largest_index: Ints | int) -> Ints:
        """Return the bits of a synapse with its index, on a core whose indices go up to `largest_index`."""
        index_bits = np.full(np.shape(largest_index), self.index_bits)
        if self.rows.min_index is not None:
            needed = np.ceil(np.log2(np.maximum(largest_index, 0) + 1)).astype(np.int64)
            index_bits = np.minimum(np.maximum(needed, self.rows.min_index), index_bits)
            # Where every index is 0, none is kept.
            index_bits = np.where(needed, index_bits, 0)
        return np.asarray(self._weight_width(delay) + index_bits)

    def widest_synapse(self, delay: int) -> int:
        """Return the bits of a synapse with the widest index."""
        return self._weight_width(delay) + self.index_bits

    @property
    def lone_synapse_bits(self) -> int:
        return int(self.row_bits(1, self.widest_synapse(delay=1)))

    def dense_bits(self, kernel: Kernel, n_neurons: Ints, delay: int = 1) -> Ints:
        if self.storage_form(kernel) == Storage.DENSE:
            n_rows = int(kernel.fan_in()[0]) if self.expands_pools else self._weights_per_channel(kernel)
            return n_rows * self.row_bits(n_neurons, self._weight_width(delay))
        # As a convolution over the whole image, it has a row for each entry, with all the source channels in it.
        n_rows = len(np.unique(kernel.rows.entry)) * len(np.unique(kernel.columns.entry))
        n_synapses = _after_pruning(n_neurons * len(kernel.weights), kernel)
        return n_rows * self.row_bits(n_synapses, self.synapse_width(delay, n_neurons - 1))

    def bits_alone(self, connectivity: Connectivity, delay: int = 1) -> Ints:
        width = self.synapse_width(delay, largest_index=0)
        kernel = self._as_stored_kernel(connectivity)
        if kernel is None:
            return self.fan_in(connectivity) * self.row_bits(1, width)
        if self.storage_form(kernel) == Storage.DENSE:
            return super().bits_alone(kernel, delay)
        rows_by_pixel = np.outer(_entries_by_target(kernel.rows), _entries_by_target(kernel.columns)).ravel()
        n_synapses = _after_pruning(kernel.sources_per_group, kernel)
        return np.tile(rows_by_pixel * self.row_bits(n_synapses, width), kernel.target_shape[0])

    def least_bits(self, connectivity: Connectivity, delay: int = 1) -> int:
        kernel = self._as_stored_kernel(connectivity)
        if kernel is None:
            beside_others = self.synapse_width(delay, largest_index=1)
            alone = self.row_bits(1, self._weight_width(delay))
            return int(self.fan_in(connectivity).sum()) * min(int(beside_others), int(alone))
        if not kernel.is_dense:
            unpadded = replace(self, word_bits=1, rows=RowsSection(min_index=self.rows.min_index))
            return int(unpadded.bits_alone(kernel, delay).max()) * kernel.target_shape[0]
        # The fewer neurons a core has room for, the more of each row goes to its header and its last word.
        n_targets = kernel.shape[1]
        n_neurons = np.arange(1, n_targets + 1)
        bits = self.dense_bits(kernel, n_neurons, delay)
        has_room = (bits <= self.capacity_bits) | (n_neurons == 1)
        return int(n_targets * (bits / n_neurons)[has_room].min())

    def most_bits(self, connectivity: Connectivity, delay: int = 1) -> tuple[Ints, Ints]:
        """Return an upper bound on the rows of a sparse layer or a convolution, which holds on any mapping.

        Its two parts are the bits for each target neuron, and for each source neuron on each core that it reaches.
        """
        longest = self.rows.block_synapses or self.word_bits
        lengths = np.arange(1, longest + 1)
        bits = self.row_bits(lengths, self.widest_synapse(delay))
        per_synapse = ceil_div(int(bits[-1]), longest)
        per_row = max(int((bits - lengths * per_synapse).max()), 0)
        kernel = self._as_stored_kernel(connectivity)
        if kernel is None:
            return self.fan_in(connectivity) * per_synapse, np.sign(connectivity.fan_out()) * per_row
        kernel = _without_repeats(kernel)
        # A row holds all the source channels of a group, so the first of them pays for it.
        channel = np.arange(len(kernel.weights)).repeat(kernel.source_pixels)
        pays = kernel.over_all_sources(channel % kernel.sources_per_group == 0, fill=0)
        return kernel.fan_in() * per_synapse, pays * np.sign(kernel.fan_out()) * per_row

    def _weight_width(self, delay: int) -> int:
        """Return the bits of a weight, with those of its delay beyond the step that every spike takes."""
        return self.weight_bits + max(delay - 1, 0).bit_length()

    def _sparse_bits(self, connectivity: Connectivity, cores: Ints, n_cores: int, delay: int) -> Ints:
        if self.skips_zeros(connectivity):
            rows = connectivity.nonzeros_by_core(cores, n_cores).tocoo()
            n_alike = np.ones(rows.shape[0], np.int64)
        else:
            rows = connectivity.reach.synapses_by_core(cores, n_cores).tocoo()
            n_alike = np.bincount(connectivity.reach.source_class, minlength=rows.shape[0])
        source, core = rows.coords
        width = self.synapse_width(delay, largest_index=np.bincount(cores, minlength=n_cores) - 1)
        bits = self.row_bits(rows.data, width[core]) * n_alike[source]
        return np.bincount(core, bits, n_cores).astype(np.int64)

    def _convolution_bits(self, kernel: Kernel, cores: Ints, n_cores: int, delay: int) -> Ints:
        """Count the distinct rows of each core.

        The axon of a source pixel points to a row, which lists the synapses of all that pixel's channels on the core.
        The axon adds an offset to the row's indices. So pixels share a row if they reach the same kernel entries at the
        same distances from their first neuron. Inside a rectangle of neurons they all do, and each way in which the
        kernel can overlap the rectangle's edge takes one more row.
        """
        axons = _targets_of_axons(_without_repeats(kernel), cores, n_cores)
        offset = axons.first % self.rows.kernel_offsets if self.rows.kernel_offsets else axons.first
        row_hash = axons.hash * _powers(pow(_HASH_RADIX, -1, 2**64), offset)
        _, distinct = np.unique(row_hash + axons.core.astype(np.uint64), return_index=True)
        rows = axons.take(distinct)

        largest_index = np.zeros(n_cores, np.int64)
        np.maximum.at(largest_index, axons.core, axons.last - offset)
        width = self.synapse_width(delay, largest_index)
        n_synapses = _after_pruning(rows.size * kernel.sources_per_group, kernel)
        return np.bincount(rows.core, self.row_bits(n_synapses, width[rows.core]), n_cores).astype(np.int64)


class _NeuronSets(NamedTuple):
    """Sets of neurons, each on one core. A core numbers a layer's neurons in their flat order."""

    core: Ints
    size: Ints
    first: Ints
    """The lowest index in the set."""
    last: Ints
    hash: Hashes
    """The sum, over the neurons, of a random number for the weight times the radix to the power of the index."""

    def take(self, chosen: Ints) -> "_NeuronSets":
        return _NeuronSets(*(field[chosen] for field in self))  # type: ignore[arg-type]

    def united(self, owner: Ints, n_cores: int) -> tuple["_NeuronSets", Ints]:
        """Unite the sets that have one owner and one core. Return the unions, and the owner of each."""
        keys = owner * n_cores + self.core
        order = np.argsort(keys, kind="stable")
        starts = np.flatnonzero(np.diff(keys[order], prepend=-1))
        parts = self.take(order)
        unions = _NeuronSets(
            core=parts.core[starts],
            size=np.add.reduceat(parts.size, starts),
            first=np.minimum.reduceat(parts.first, starts),
            last=np.maximum.reduceat(parts.last, starts),
            hash=np.add.reduceat(parts.hash, starts),
        )
        return unions, owner[order[starts]]


def _targets_of_axons(kernel: Kernel, cores: Ints, n_cores: int) -> _NeuronSets:
    """Return the neurons that each source pixel of each group reaches on each core."""
    rng = np.random.default_rng(0)
    channel_hash = rng.integers(2**64, size=kernel.target_shape[0], dtype=np.uint64)
    entry_hash = rng.integers(2**64, size=kernel.n_entries, dtype=np.uint64) | np.uint64(1)

    index = rank_in_group(cores)
    neuron_hash = channel_hash.repeat(kernel.target_pixels) * _powers(_HASH_RADIX, index)
    neurons = _NeuronSets(cores, np.ones_like(cores), first=index, last=index, hash=neuron_hash)
    by_site, site = neurons.united(kernel.reach.target_site, n_cores)

    taps = kernel.pixel_taps(kernel.groups)
    sets_of_site = incidence(site, np.arange(len(site)), (taps.n_target, len(site)))
    tap, reached = sets_of_site[taps.target].tocoo().coords
    by_tap = by_site.take(reached.astype(np.int64))
    by_tap = by_tap._replace(hash=by_tap.hash * entry_hash[taps.entry[tap]])
    by_axon, _ = by_tap.united(taps.source[tap], n_cores)
    return by_axon


def _powers(radix: int, exponents: Ints) -> Hashes:
    """Return the radix to one more than each exponent, modulo 2**64."""
    n_powers = int(exponents.max(initial=0)) + 1
    return np.cumprod(np.full(n_powers, radix, np.uint64), dtype=np.uint64)[exponents]


def _without_repeats(kernel: Kernel) -> Kernel:
    """Return the kernel with one source pixel for each window of a pool before it, as they all share a row."""
    return replace(kernel, rows=kernel.rows.without_repeats(), columns=kernel.columns.without_repeats())


def _entries_by_target(taps: Taps) -> Ints:
    """Return how many of the kernel's entries reach each target position."""
    pairs = np.unique(np.column_stack([taps.target, taps.entry]), axis=0)
    return np.bincount(pairs[:, 0], minlength=taps.n_target)


def _after_pruning(n_weights: Ints | int, kernel: Kernel) -> Ints:
    """Return how many of so many of a kernel's weights are stored. Its zeros are taken to be spread evenly."""
    return np.asarray(np.ceil(n_weights * kernel.stored_share), np.int64)


def next_power_of_two(n: int) -> int:
    return 1 << (n - 1).bit_length()
