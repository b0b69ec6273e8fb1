"""Which neuron reaches which, and with what weight.

A `Kernel` describes a dense layer, a convolution or a pool without listing its synapses, and a `Sparse` lists them.
Neurons are numbered flat: by channel, then row, then column.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Self, TypeAlias
from weakref import WeakValueDictionary

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import sparse

from neurosim.common.arrays import Doubles, Floats, Ints
from neurosim.common.matrices import (
    BLOCK_ENTRIES,
    narrowed,
    one_hot,
    pattern,
    product,
    row_blocks,
    weighted_rows,
    with_entries,
)
from neurosim.network.taps import Taps

CountMatrix: TypeAlias = "sparse.csr_array[np.int64]"
ImageShape = tuple[int, int, int]
"""Channels, height and width."""

_PIXELS_BY_SHAPE: WeakValueDictionary[tuple[int, int, int], Ints] = WeakValueDictionary()


def incidence(rows: Ints, columns: Ints, shape: tuple[int, int]) -> CountMatrix:
    """Return how often each pair of a row and a column occurs."""
    return sparse.csr_array((np.ones(len(rows), np.int64), (rows, columns)), shape=shape)


def _pixel_of_each_neuron(groups: int, channels_per_group: int, n_pixels: int) -> Ints:
    """Each group has its own pixels. The many kernels of a deep network with one shape share the array."""
    shape = (groups, channels_per_group, n_pixels)
    if (pixels := _PIXELS_BY_SHAPE.get(shape)) is None:
        group = np.arange(groups).repeat(channels_per_group)
        pixels = _PIXELS_BY_SHAPE[shape] = np.add.outer(group * n_pixels, np.arange(n_pixels)).ravel()
    return pixels


class Reach(NamedTuple):
    """Who reaches whom, without the weights and in little space.

    Sources with the same targets form a *class*, and targets with the same sources form a *site*. In a convolution,
    either is all the channels of one pixel. A class that reaches a site has a synapse for every pair of their neurons.
    """

    source_class: Ints
    target_site: Ints
    class_to_site: CountMatrix

    def received(self, sent: Doubles) -> Doubles:
        """Return the events that reach each target neuron, if the source neurons send so many."""
        by_class = np.bincount(self.source_class, sent, self.class_to_site.shape[0])
        return weighted_rows(by_class, self.class_to_site)[self.target_site]

    def synapses_by_core(self, cores: Ints, n_cores: int) -> CountMatrix:
        """Return [class, core]: the synapses of one source neuron, if the target neurons sit on these `cores`."""
        n_sites = self.class_to_site.shape[1]
        # Counts for one source fit 32 bits, which halves a table that may have an entry for every third synapse.
        site_to_core = one_hot(self.target_site, n_sites, np.int32).T.tocsr() @ one_hot(cores, n_cores, np.int32)
        synapses: CountMatrix = product(self.class_to_site, site_to_core)
        return synapses


@dataclass(frozen=True, eq=False)
class Kernel:
    """A grouped 2-D convolution. A dense layer is one whose target is a single pixel."""

    weights: Floats
    """[source channel, row entry, column entry, target channel within the group]"""
    rows: Taps
    columns: Taps
    groups: int = 1
    unpooled_size: int | None = None
    """If a pool was folded in, the number of weights before that."""
    positions: Ints | None = None
    """If the image is a slice or a transposition of the source: each source neuron's position in it, or -1."""
    is_listed: bool = False
    """As in a `Sparse`, only the weights that are not zero are synapses. `reach` still includes the others."""

    @classmethod
    def dense(cls, matrix: ArrayLike) -> Self:
        """Return a dense layer, from a [target, source] matrix."""
        by_source = np.ascontiguousarray(np.asarray(matrix, np.float32).T)
        return cls(by_source[:, None, None, :], Taps.whole(), Taps.whole())

    @classmethod
    def convolution(cls, weight: ArrayLike, rows: Taps, columns: Taps, groups: int = 1) -> Self:
        """Return a convolution, from PyTorch's [target channel, source channel within the group, row, column]."""
        array = np.asarray(weight, np.float32)
        n_out, n_in, height, width = array.shape
        grouped = array.reshape(groups, n_out // groups, n_in, height, width).transpose(0, 2, 3, 4, 1)
        return cls(grouped.reshape(groups * n_in, height, width, n_out // groups), rows, columns, groups)

    @property
    def source_shape(self) -> ImageShape:
        return len(self.weights), self.rows.n_source, self.columns.n_source

    @property
    def target_shape(self) -> ImageShape:
        return self.targets_per_group * self.groups, self.rows.n_target, self.columns.n_target

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of source and target neurons."""
        n_sources = math.prod(self.source_shape) if self.positions is None else len(self.positions)
        return n_sources, math.prod(self.target_shape)

    @property
    def keeps_pixels(self) -> bool:
        """Whether the source, too, is channels of so many pixels, each of which has its own place in the image."""
        if self.positions is None:
            return True
        neurons = np.flatnonzero(self.positions >= 0)
        is_misplaced = (self.positions[neurons] - neurons) % self.source_pixels
        return not len(self.positions) % self.source_pixels and not is_misplaced.any()

    @property
    def source_pixels(self) -> int:
        return self.rows.n_source * self.columns.n_source

    @property
    def target_pixels(self) -> int:
        return self.rows.n_target * self.columns.n_target

    @property
    def sources_per_group(self) -> int:
        """In channels, like `targets_per_group`."""
        return len(self.weights) // self.groups

    @property
    def targets_per_group(self) -> int:
        return int(self.weights.shape[3])

    @property
    def n_entries(self) -> int:
        """The weights between one source channel and one target channel."""
        return math.prod(self.weights.shape[1:3])

    @property
    def is_dense(self) -> bool:
        return self.target_pixels == 1 and self.groups == 1

    @property
    def n_synapses(self) -> int:
        if self.is_listed:
            return int(self.fan_out().sum())
        return len(self.rows) * len(self.columns) * len(self.weights) * self.targets_per_group

    @cached_property
    def stored_share(self) -> float:
        """The share of `weights` that are synapses."""
        return int(np.count_nonzero(self.weights)) / self.weights.size if self.is_listed else 1.0

    def with_weights(self, weights: ArrayLike) -> Self:
        return replace(self, weights=np.asarray(weights, np.float32))

    def of_channels(self, start: int, stop: int) -> Self:
        """Return only the synapses from these channels of `weights`. The kernel must have one group."""
        unpooled_size = self.unpooled_size and self.unpooled_size // len(self.weights) * (stop - start)
        part = replace(self, weights=self.weights[start:stop], unpooled_size=unpooled_size)
        return part.reading(self.neurons_read()[start:stop], self.shape[0])

    def of_entries(self, rows: range, columns: range) -> Self:
        """Return only the synapses through these rows and columns of `weights`."""
        weights = self.weights[:, rows.start : rows.stop, columns.start : columns.stop]
        unpooled_size = self.unpooled_size and self.unpooled_size * weights.size // self.weights.size
        part = replace(self, weights=weights, unpooled_size=unpooled_size)
        return replace(part, rows=self.rows.of_entries(rows), columns=self.columns.of_entries(columns))

    def neurons_read(self) -> Ints:
        """Return the source neuron at each position of the image, as [channel, row, column]."""
        neurons = np.arange(math.prod(self.source_shape))
        if self.positions is not None:
            is_read = self.positions >= 0
            neurons[self.positions[is_read]] = np.flatnonzero(is_read)
        return neurons.reshape(self.source_shape)

    def reading(self, neurons: Ints, n_sources: int) -> Self:
        """Return the kernel over an image of these source neurons, none of which may occur twice."""
        positions = np.full(n_sources, -1)
        positions[neurons.ravel()] = np.arange(neurons.size)
        return replace(self, positions=None if np.array_equal(positions, np.arange(n_sources)) else positions)

    def for_each_weight(self, of_targets: NDArray[Any]) -> NDArray[Any]:
        """Arrange a value for each target neuron, alike within a channel, to broadcast with `weights`."""
        by_group = of_targets[:: self.target_pixels].reshape(self.groups, -1)
        if self.groups > 1:
            by_group = np.repeat(by_group, self.sources_per_group, axis=0)
        return by_group[:, None, None, :]

    def over_all_sources(self, values: Ints, fill: int) -> Ints:
        """From a value for each position of the image, return one for each source neuron. Unread ones get `fill`."""
        return values if self.positions is None else np.append(values, fill)[self.positions]

    def largest_weights(self) -> Floats:
        """Return for each target neuron the largest magnitude among its channel's weights."""
        by_group = self.weights.reshape(self.groups, -1, self.targets_per_group)
        largest = np.maximum(by_group.max(axis=1), -by_group.min(axis=1))
        return np.repeat(largest.ravel(), self.target_pixels)

    def pixel_taps(self, n_groups: int = 1) -> Taps:
        """Return both axes' taps as one, unsorted, with flat pixels and entries. Each group has its own pixels."""
        rows, columns = self.rows, self.columns
        group = np.arange(n_groups)[:, None, None]
        source = group * self.source_pixels + np.add.outer(rows.source * columns.n_source, columns.source)
        target = group * self.target_pixels + np.add.outer(rows.target * columns.n_target, columns.target)
        entry = np.tile(np.add.outer(rows.entry * self.weights.shape[2], columns.entry).ravel(), n_groups)
        return Taps(source.ravel(), target.ravel(), entry, n_groups * self.source_pixels, n_groups * self.target_pixels)

    @cached_property
    def reach(self) -> Reach:
        """A class, like a site, is one pixel of one group. Unread sources form a last class."""
        taps = self.pixel_taps(self.groups)
        source_class = _pixel_of_each_neuron(self.groups, self.sources_per_group, self.source_pixels)
        n_classes = taps.n_source + (self.positions is not None)
        return Reach(
            source_class=self.over_all_sources(source_class, fill=taps.n_source),
            target_site=_pixel_of_each_neuron(self.groups, self.targets_per_group, self.target_pixels),
            class_to_site=incidence(taps.source, taps.target, (n_classes, taps.n_target)),
        )

    def fan_in(self) -> Ints:
        """Return the number of synapses of each target neuron."""
        if self.is_listed:
            return self._listed_fan_in
        by_pixel = np.outer(self.rows.reversed().fan_out(), self.columns.reversed().fan_out()).ravel()
        return np.tile(by_pixel * self.sources_per_group, self.target_shape[0])

    def fan_out(self) -> Ints:
        """Return the number of synapses of each source neuron."""
        if self.is_listed:
            return self._nonzero_fan_out
        by_pixel = np.outer(self.rows.fan_out(), self.columns.fan_out()).ravel()
        return self.over_all_sources(np.tile(by_pixel * self.targets_per_group, len(self.weights)), fill=0)

    @cached_property
    def _listed_fan_in(self) -> Ints:
        return self.nonzero_fan_in()

    def nonzero_fan_in(self) -> Ints:
        _, height, width, _ = self.weights.shape
        grouped = self.weights.reshape(self.groups, self.sources_per_group, *self.weights.shape[1:])
        by_entry = np.count_nonzero(grouped, axis=1).transpose(0, 3, 1, 2)
        fan_in: Ints = self.rows.reversed().entry_uses(height) @ by_entry @ self.columns.reversed().entry_uses(width).T
        return fan_in.ravel()

    def nonzero_fan_out(self) -> Ints:
        return self._nonzero_fan_out

    @cached_property
    def _nonzero_fan_out(self) -> Ints:
        _, height, width, _ = self.weights.shape
        by_entry = np.count_nonzero(self.weights, axis=3)
        fan_out: Ints = self.rows.entry_uses(height) @ by_entry @ self.columns.entry_uses(width).T
        return self.over_all_sources(fan_out.ravel(), fill=0)

    def nonzeros_by_core(self, cores: Ints, n_cores: int) -> CountMatrix:
        """Return [source neuron, core]: the weights that are not zero, if the target neurons sit on these `cores`."""
        taps = self.pixel_taps()
        n_in, n_out = self.sources_per_group, self.targets_per_group
        is_nonzero = (self.weights != 0).reshape(self.groups, n_in, self.n_entries, n_out)
        channel_starts = np.arange(n_in) * self.source_pixels
        shape = (n_in * self.source_pixels, n_cores)
        groups = []
        for nonzero, group_cores in zip(is_nonzero, cores.reshape(self.groups, n_out, -1), strict=True):
            # A *split* says which core has each channel of a pixel, and few pixels have a new one. A *part* is the
            # channels that one core has in one split. Each part's weights are counted once.
            splits, split_of_pixel = np.unique(group_cores.T, axis=0, return_inverse=True)
            split, channel = np.indices(splits.shape).reshape(2, -1)
            parts, part = np.unique(split * n_cores + splits.ravel(), return_inverse=True)
            split_of_part, core_of_part = np.divmod(parts, n_cores)
            counts = incidence(part, channel, (len(parts), n_out)) @ nonzero.reshape(-1, n_out).T
            counts = counts.reshape(len(parts), n_in, self.n_entries)

            parts_of_split = incidence(split_of_part, np.arange(len(parts)), (len(splits), len(parts)))
            tap, reached = parts_of_split[split_of_pixel.ravel()[taps.target]].tocoo().coords
            source = np.add.outer(taps.source[tap], channel_starts).ravel()
            core = core_of_part[reached].repeat(n_in)
            groups.append(sparse.csr_array((counts[reached, :, taps.entry[tap]].ravel(), (source, core)), shape))
        if self.positions is None:
            return sparse.vstack(groups, format="csr")
        unread = sparse.csr_array((1, n_cores), dtype=np.int64)
        return sparse.vstack([*groups, unread], format="csr")[self.positions]

    def apply(self, values: Doubles) -> Doubles:
        """Return what each target neuron receives if the source neurons send these values."""
        image = values.ravel()[self.neurons_read()].reshape(self.groups, self.sources_per_group, *self.source_shape[1:])
        received = np.zeros((self.groups, self.targets_per_group, self.rows.n_target, self.columns.n_target))
        for row_entry in np.unique(self.rows.entry):
            along_rows = self.rows.apply(image, row_entry, axis=2)
            for column_entry in np.unique(self.columns.entry):
                moved = self.columns.apply(along_rows, column_entry, axis=3)
                weights = self.weights[:, row_entry, column_entry].reshape(self.groups, -1, self.targets_per_group)
                received += np.einsum("gcyx,gco->goyx", moved, weights, optimize=True)
        return received.ravel()

    def to_sparse(self) -> "Sparse":
        taps = self.pixel_taps()
        channel, tap, in_group = np.ix_(range(len(self.weights)), range(len(taps)), range(self.targets_per_group))
        target_channel = channel // self.sources_per_group * self.targets_per_group + in_group
        source = self.neurons_read().ravel()[channel * self.source_pixels + taps.source[tap]]
        target = target_channel * self.target_pixels + taps.target[tap]
        weights = self.weights.reshape(len(self.weights), self.n_entries, -1)[:, taps.entry]
        ends = (np.broadcast_to(source, weights.shape).ravel(), target.ravel())
        return Sparse.of(sparse.coo_array((weights.ravel(), ends), shape=self.shape))


@dataclass(frozen=True, eq=False)
class Sparse:
    """A [source, target] matrix whose stored entries are the synapses. Its methods are those of a `Kernel`."""

    matrix: "sparse.csr_array[np.float32]"
    is_listed: ClassVar[bool] = True

    @classmethod
    def of(cls, source_to_target: Any) -> Self:
        """Return the entries of a dense or sparse matrix that are not zero."""
        matrix: Any = sparse.csr_array(source_to_target, dtype=np.float32, copy=True)
        matrix.sum_duplicates()
        matrix.eliminate_zeros()
        return cls(narrowed(matrix) if matrix.nnz > BLOCK_ENTRIES else matrix)

    @classmethod
    def sharing(cls, source_to_target: Any) -> Self:
        """As `of`, but a sparse matrix that is already in that form is not copied."""
        matrix = source_to_target
        is_in_form = matrix.format == "csr" and matrix.dtype == np.float32 and matrix.has_canonical_format
        return cls(matrix) if is_in_form and np.count_nonzero(matrix.data) == matrix.nnz else cls.of(matrix)

    @classmethod
    def one_to_one(cls, weights: ArrayLike) -> Self:
        return cls.of(sparse.diags_array(np.asarray(weights, np.float32).ravel()))

    @classmethod
    def identity(cls, size: int) -> Self:
        return cls.one_to_one(np.ones(size))

    @property
    def weights(self) -> Floats:
        return self.matrix.data

    @property
    def shape(self) -> tuple[int, int]:
        return self.matrix.shape

    @property
    def n_synapses(self) -> int:
        return self.matrix.nnz

    def with_weights(self, weights: ArrayLike) -> Self:
        return type(self)(with_entries(self.matrix, np.asarray(weights, np.float32)))

    def for_each_weight(self, of_targets: NDArray[Any]) -> NDArray[Any]:
        return of_targets[self.matrix.indices]

    def largest_weights(self) -> Floats:
        largest = np.zeros(self.shape[1], np.float32)
        for block in row_blocks(self.matrix):
            np.maximum.at(largest, block.indices, np.abs(block.data))
        return largest

    @cached_property
    def reach(self) -> Reach:
        """Each neuron is a class or a site of its own."""
        n_sources, n_targets = self.shape
        return Reach(np.arange(n_sources), np.arange(n_targets), pattern(self.matrix))

    def fan_in(self) -> Ints:
        return self._fan_in

    @cached_property
    def _fan_in(self) -> Ints:
        return np.asarray(sum(np.bincount(block.indices, minlength=self.shape[1]) for block in row_blocks(self.matrix)))

    def fan_out(self) -> Ints:
        return np.diff(self.matrix.indptr).astype(np.int64)

    def nonzero_fan_in(self) -> Ints:
        zeros_by_target, _ = self._zeros
        return self.fan_in() - zeros_by_target

    def nonzero_fan_out(self) -> Ints:
        _, zeros_by_source = self._zeros
        return self.fan_out() - zeros_by_source

    @cached_property
    def _zeros(self) -> tuple[Ints, Ints]:
        """How many of the weights are zero, for each target and for each source."""
        by_target = np.zeros(self.shape[1], np.int64)
        by_source = []
        for block in row_blocks(self.matrix):
            places = np.flatnonzero(block.data == 0)
            by_target += np.bincount(block.indices[places], minlength=self.shape[1])
            by_source.append(np.diff(np.searchsorted(places, block.indptr)))
        return by_target, np.concatenate(by_source)

    def nonzeros_by_core(self, cores: Ints, n_cores: int) -> CountMatrix:
        is_nonzero = with_entries(self.matrix, self.weights != 0)
        nonzeros: CountMatrix = product(is_nonzero, one_hot(cores, n_cores, np.int32))
        return nonzeros

    def apply(self, values: Doubles) -> Doubles:
        return np.asarray(values @ self.matrix)

    def to_dense(self) -> Kernel:
        return Kernel.dense(self.matrix.toarray().T)

    def to_sparse(self) -> Self:
        return self


Connectivity = Kernel | Sparse
