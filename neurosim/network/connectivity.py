"""Which neuron reaches which, and with what weight.

Neurons are numbered flat, channel first. A `Kernel` covers dense layers, convolutions and pooling without
listing synapses; `Sparse` lists them.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import sparse

from neurosim.common.arrays import Doubles, Floats, Ints


class Reach(NamedTuple):
    """Every source neuron of a class has one synapse on every target neuron of each site that it reaches."""

    source_class: Ints
    target_site: Ints
    class_to_site: "sparse.csr_array[np.int64]"


@dataclass(frozen=True, eq=False)
class Taps:
    """Along one image axis, position `source[i]` reaches `target[i]` through kernel entry `entry[i]`.

    Sorted by source and then target; no pair occurs twice.
    """

    source: Ints
    target: Ints
    entry: Ints
    n_source: int
    n_target: int

    @classmethod
    def window(cls, n_source: int, size: int, stride: int, padding: tuple[int, int], dilation: int) -> Self:
        n_target = max(0, (n_source + sum(padding) - dilation * (size - 1) - 1) // stride + 1)
        positions = np.arange(n_target)[:, None] * stride + np.arange(size) * dilation - padding[0]
        target, entry = np.nonzero((positions >= 0) & (positions < n_source))
        source = positions[target, entry]
        order = np.lexsort((target, source))
        return cls(source[order], target[order], entry[order], n_source, n_target)

    @classmethod
    def whole(cls, n_source: int = 1) -> Self:
        """Every position reaches the one target, each through its own entry."""
        return cls.window(n_source, n_source, 1, (0, 0), 1)

    def __len__(self) -> int:
        return len(self.source)

    @property
    def is_identity(self) -> bool:
        """Each position reaches the same position, and no other."""
        return len(self) == self.n_source == self.n_target and np.array_equal(self.source, self.target)

    def reversed(self) -> "Taps":
        """From the targets to the sources; not sorted."""
        return Taps(self.target, self.source, self.entry, self.n_target, self.n_source)

    def then(self, second: "Taps") -> tuple["Taps", Doubles]:
        """The taps through both, and [new entry, own entry, entry of `second`]: the routes that take both old entries.

        Several routes may join the same two positions. They merge, as a chip has one synapse there.
        """
        onward = sparse.csr_array(
            (np.ones(len(second)), (second.source, np.arange(len(second)))), (second.n_source, len(second))
        )
        own, other = (index.astype(np.int64) for index in onward[self.target].tocoo().coords)
        pairs, pair = np.unique(self.source[own] * second.n_target + second.target[other], return_inverse=True)
        routes = np.zeros((len(pairs), self.entry.max() + 1, second.entry.max() + 1))
        np.add.at(routes, (pair, self.entry[own], second.entry[other]), 1)
        # Sorted in reverse, entries that stay as they were keep their order.
        routes, entry = np.unique(-routes, axis=0, return_inverse=True)
        source, target = np.divmod(pairs, second.n_target)
        return Taps(source, target, entry.ravel(), self.n_source, second.n_target), -routes

    def apply(self, values: Doubles, entry: int, axis: int) -> Doubles:
        """With `axis` running over the targets: the sum of the values that reach each through this entry."""
        own = self.entry == entry
        summed = np.zeros((*values.shape[:axis], self.n_target, *values.shape[axis + 1 :]))
        np.add.at(np.moveaxis(summed, axis, 0), self.target[own], np.moveaxis(values, axis, 0)[self.source[own]])
        return summed

    def entry_uses(self, n_entries: int) -> Ints:
        """[source position, entry]: how many of the position's taps use the entry."""
        uses = np.zeros((self.n_source, n_entries), np.int64)
        np.add.at(uses, (self.source, self.entry), 1)
        return uses


@dataclass(frozen=True, eq=False)
class Kernel:
    """Weights [source channel, row entry, column entry, target channel within the group], and their taps."""

    weights: Floats
    rows: Taps
    columns: Taps
    groups: int = 1
    unpooled_size: int | None = None
    """The number of weights before any pooling was folded in."""
    skipped: tuple[int, int] = (0, 0)
    """Source channels, before and after those of `weights`, that have no synapses."""
    is_listed: bool = False
    """As in a `Sparse`, only the weights that are not zero are synapses. `reach` still includes the others."""

    @classmethod
    def dense(cls, matrix: ArrayLike) -> Self:
        """From a [target, source] matrix."""
        return cls(np.ascontiguousarray(np.asarray(matrix, np.float32).T)[:, None, None, :], Taps.whole(), Taps.whole())

    @classmethod
    def convolution(cls, weight: ArrayLike, rows: Taps, columns: Taps, groups: int = 1) -> Self:
        """From PyTorch's layout: [target channel, source channel within the group, row, column]."""
        array = np.asarray(weight, np.float32)
        n_out, n_in, height, width = array.shape
        grouped = array.reshape(groups, n_out // groups, n_in, height, width).transpose(0, 2, 3, 4, 1)
        return cls(grouped.reshape(groups * n_in, height, width, n_out // groups), rows, columns, groups)

    @property
    def source_shape(self) -> tuple[int, int, int]:
        return len(self.weights) + sum(self.skipped), self.rows.n_source, self.columns.n_source

    @property
    def target_shape(self) -> tuple[int, int, int]:
        return self.weights.shape[3] * self.groups, self.rows.n_target, self.columns.n_target

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of source and target neurons."""
        return math.prod(self.source_shape), math.prod(self.target_shape)

    @property
    def target_pixels(self) -> int:
        return self.rows.n_target * self.columns.n_target

    @property
    def is_dense(self) -> bool:
        return self.target_pixels == 1 and self.groups == 1

    @property
    def n_synapses(self) -> int:
        if self.is_listed:
            return int(self._listed_fan_out.sum())
        return len(self.rows) * len(self.columns) * len(self.weights) * int(self.weights.shape[3])

    def with_weights(self, weights: ArrayLike) -> Self:
        return replace(self, weights=np.asarray(weights, np.float32))

    def for_each_weight(self, of_targets: NDArray[Any]) -> NDArray[Any]:
        """From a value for each target neuron, alike within a channel, to an array that broadcasts with `weights`."""
        by_group = of_targets[:: self.target_pixels].reshape(self.groups, -1)
        if self.groups > 1:
            by_group = np.repeat(by_group, len(self.weights) // self.groups, axis=0)
        return by_group[:, None, None, :]

    def largest_weights(self) -> Floats:
        """For each target neuron, the largest magnitude among its channel's weights."""
        by_group = self.weights.reshape(self.groups, -1, self.weights.shape[3])
        largest = np.maximum(by_group.max(axis=1), -by_group.min(axis=1))
        return np.repeat(largest.ravel(), self.target_pixels)

    def of_channels(self, start: int, stop: int) -> Self:
        """Only the synapses from some of the channels of `weights`. For a kernel without groups."""
        skipped = (self.skipped[0] + start, self.skipped[1] + len(self.weights) - stop)
        unpooled = self.unpooled_size and self.unpooled_size // len(self.weights) * (stop - start)
        return replace(self, weights=self.weights[start:stop], skipped=skipped, unpooled_size=unpooled)

    def over_all_sources(self, values: Ints, fill: int) -> Ints:
        """From a value for each source neuron that has weights, to one for every source neuron."""
        return np.pad(
            values, np.multiply(self.skipped, self.rows.n_source * self.columns.n_source), constant_values=fill
        )

    @cached_property
    def reach(self) -> Reach:
        """A class, like a site, is one pixel of one group."""

        def label(channels: int, height: int, width: int) -> Ints:
            group = np.arange(channels) // (channels // self.groups)
            return (group[:, None] * height * width + np.arange(height * width)).ravel()

        (_, height, width), (_, target_height, target_width) = self.source_shape, self.target_shape
        group, row, column = np.ix_(np.arange(self.groups), np.arange(len(self.rows)), np.arange(len(self.columns)))
        source = ((group * height + self.rows.source[row]) * width + self.columns.source[column]).ravel()
        target = ((group * target_height + self.rows.target[row]) * target_width + self.columns.target[column]).ravel()
        n_classes = self.groups * height * width
        shape = (n_classes + any(self.skipped), self.groups * self.target_pixels)
        classes = self.over_all_sources(label(len(self.weights), height, width), n_classes)
        return Reach(
            classes, label(*self.target_shape), sparse.csr_array((np.ones_like(source), (source, target)), shape)
        )

    def fan_in(self) -> Ints:
        if self.is_listed:
            return self._listed_fan_in
        rows, columns = (np.bincount(taps.target, minlength=taps.n_target) for taps in (self.rows, self.columns))
        return np.tile(np.outer(rows, columns).ravel() * (len(self.weights) // self.groups), self.target_shape[0])

    def fan_out(self) -> Ints:
        if self.is_listed:
            return self._listed_fan_out
        rows, columns = (np.bincount(taps.source, minlength=taps.n_source) for taps in (self.rows, self.columns))
        return self.over_all_sources(
            np.tile(np.outer(rows, columns).ravel() * self.weights.shape[3], len(self.weights)), 0
        )

    @cached_property
    def _listed_fan_in(self) -> Ints:
        return self.nonzero_fan_in()

    @cached_property
    def _listed_fan_out(self) -> Ints:
        return self.nonzero_fan_out()

    @cached_property
    def stored_share(self) -> float:
        """The share of `weights` that are synapses."""
        return int(np.count_nonzero(self.weights)) / self.weights.size if self.is_listed else 1.0

    def nonzero_fan_out(self) -> Ints:
        """For each source neuron, its synapses whose weight is not zero."""
        _, n_rows, n_columns, _ = self.weights.shape
        per_entry = np.count_nonzero(self.weights, axis=3)
        fan_out: Ints = self.rows.entry_uses(n_rows) @ per_entry @ self.columns.entry_uses(n_columns).T
        return self.over_all_sources(fan_out.ravel(), 0)

    def nonzero_fan_in(self) -> Ints:
        channels, n_rows, n_columns, per_group = self.weights.shape
        grouped = self.weights.reshape(self.groups, channels // self.groups, n_rows, n_columns, per_group)
        per_entry = np.count_nonzero(grouped, axis=1).transpose(0, 3, 1, 2)
        rows, columns = self.rows.reversed().entry_uses(n_rows), self.columns.reversed().entry_uses(n_columns)
        fan_in: Ints = rows @ per_entry @ columns.T
        return fan_in.ravel()

    def nonzero_per_part(self, part: Ints, n_parts: int) -> "sparse.csr_array[np.int64]":
        """[source neuron, part]: the non-zero weights onto the target neurons of each part."""
        (_, height, width), channels, per_group = self.source_shape, len(self.weights), self.weights.shape[3]
        row, column = np.divmod(np.arange(len(self.rows) * len(self.columns)), len(self.columns))
        source = self.rows.source[row] * width + self.columns.source[column]
        target = self.rows.target[row] * self.columns.n_target + self.columns.target[column]
        entry = self.rows.entry[row] * self.weights.shape[2] + self.columns.entry[column]
        nonzero = (self.weights != 0).reshape(self.groups, channels // self.groups, -1, per_group)
        blocks = []
        for own, parts in zip(nonzero, part.reshape(self.groups, per_group, -1), strict=True):
            # Pixels whose channels are dealt to the parts alike share the work: a segment is one part of one deal.
            deals, deal = np.unique(parts.T, axis=0, return_inverse=True)
            codes, segment = np.unique(np.arange(len(deals))[:, None] * n_parts + deals, return_inverse=True)
            members = sparse.csr_array(
                (np.ones(deals.size, np.int64), (segment.ravel(), np.indices(deals.shape)[1].ravel()))
            )
            counts = (members @ own.reshape(-1, per_group).T).reshape(len(codes), len(own), -1)
            of_deal = sparse.csr_array((np.ones(len(codes)), (codes // n_parts, np.arange(len(codes)))))
            tap, hit = of_deal[deal.ravel()[target]].tocoo().coords
            rows = (self.skipped[0] + np.arange(len(own))) * height * width + source[tap, None]
            columns = np.broadcast_to((codes % n_parts)[hit, None], rows.shape)
            shape = ((len(own) + sum(self.skipped)) * height * width, n_parts)
            blocks.append(
                sparse.csr_array((counts[hit, :, entry[tap]].ravel(), (rows.ravel(), columns.ravel())), shape)
            )
        return sparse.vstack(blocks, format="csr")

    def apply(self, values: Doubles) -> Doubles:
        """What each target neuron receives if the source neurons send these values."""
        channels, _, _, per_group = self.weights.shape
        image = values.reshape(self.source_shape)[self.skipped[0] : self.skipped[0] + channels]
        image = image.reshape(self.groups, channels // self.groups, *image.shape[1:])
        received = np.zeros((self.groups, per_group, self.rows.n_target, self.columns.n_target))
        for row_entry in np.unique(self.rows.entry):
            along_rows = self.rows.apply(image, row_entry, axis=2)
            for column_entry in np.unique(self.columns.entry):
                moved = self.columns.apply(along_rows, column_entry, axis=3)
                weights = self.weights[:, row_entry, column_entry].reshape(self.groups, -1, per_group)
                received += np.einsum("gcyx,gco->goyx", moved, weights, optimize=True)
        return received.ravel()

    def to_sparse(self) -> "Sparse":
        (all_channels, height, width), (_, target_height, target_width) = self.source_shape, self.target_shape
        channels, per_group = len(self.weights), self.weights.shape[3]
        channel, row, column, out = np.ix_(
            np.arange(channels), np.arange(len(self.rows)), np.arange(len(self.columns)), np.arange(per_group)
        )
        source = ((self.skipped[0] + channel) * height + self.rows.source[row]) * width + self.columns.source[column]
        target_channel = channel // (channels // self.groups) * per_group + out
        target_row = target_channel * target_height + self.rows.target[row]
        target = target_row * target_width + self.columns.target[column]
        values = self.weights[channel, self.rows.entry[row], self.columns.entry[column], out]
        source, target = (np.broadcast_to(index, values.shape).ravel() for index in (source, target))
        shape = (all_channels * height * width, self.target_shape[0] * self.target_pixels)
        return Sparse.of(sparse.coo_array((values.ravel(), (source, target)), shape=shape))


@dataclass(frozen=True, eq=False)
class Sparse:
    """A [source, target] matrix whose stored entries are the synapses."""

    matrix: "sparse.csr_array[np.float32]"
    is_listed: ClassVar[bool] = True

    @classmethod
    def of(cls, source_to_target: Any) -> Self:
        """From any dense or sparse matrix. Zeros are not synapses."""
        matrix: Any = sparse.csr_array(source_to_target, dtype=np.float32, copy=True)
        matrix.sum_duplicates()
        matrix.eliminate_zeros()
        return cls(matrix)

    @classmethod
    def one_to_one(cls, weights: ArrayLike) -> Self:
        return cls.of(sparse.diags_array(np.asarray(weights, np.float32).ravel()))

    @property
    def weights(self) -> Floats:
        return self.matrix.data

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of source and target neurons."""
        return self.matrix.shape

    @property
    def n_synapses(self) -> int:
        return self.matrix.nnz

    def with_weights(self, weights: ArrayLike) -> Self:
        parts = (np.asarray(weights, np.float32), self.matrix.indices, self.matrix.indptr)
        return type(self)(sparse.csr_array(parts, shape=self.matrix.shape))

    def for_each_weight(self, of_targets: NDArray[Any]) -> NDArray[Any]:
        """From a value for each target neuron, to one for each of the `weights`."""
        return of_targets[self.matrix.indices]

    def largest_weights(self) -> Floats:
        """For each target neuron, the largest magnitude among its weights."""
        largest = np.zeros(self.matrix.shape[1], np.float32)
        np.maximum.at(largest, self.matrix.indices, np.abs(self.weights))
        return largest

    @cached_property
    def reach(self) -> Reach:
        n_source, n_target = self.matrix.shape
        parts = (np.ones(self.n_synapses, np.int64), self.matrix.indices, self.matrix.indptr)
        pattern = sparse.csr_array(parts, shape=self.matrix.shape)
        return Reach(np.arange(n_source), np.arange(n_target), pattern)

    def nonzero_fan_out(self) -> Ints:
        return self.fan_out() - np.diff(np.searchsorted(np.flatnonzero(self.weights == 0), self.matrix.indptr))

    def fan_out(self) -> Ints:
        return np.diff(self.matrix.indptr).astype(np.int64)

    def fan_in(self) -> Ints:
        return self._fan_in

    @cached_property
    def _fan_in(self) -> Ints:
        return np.bincount(self.matrix.indices, minlength=self.matrix.shape[1])

    def nonzero_fan_in(self) -> Ints:
        return self.fan_in() - np.bincount(self.matrix.indices[self.weights == 0], minlength=self.matrix.shape[1])

    def nonzero_per_part(self, part: Ints, n_parts: int) -> "sparse.csr_array[np.int64]":
        members = sparse.csr_array((np.ones(len(part), np.int64), (np.arange(len(part)), part)), (len(part), n_parts))
        return self.with_weights(self.weights != 0).matrix.astype(np.int64) @ members

    def apply(self, values: Doubles) -> Doubles:
        """What each target neuron receives if the source neurons send these values."""
        return np.asarray(values @ self.matrix)

    def to_dense(self) -> Kernel:
        return Kernel.dense(self.matrix.toarray().T)

    def to_sparse(self) -> Self:
        return self


Connectivity = Kernel | Sparse


def incidence(rows: Ints, columns: Ints, shape: tuple[int, int]) -> "sparse.csr_array[np.int64]":
    """How often each pair of a row and a column occurs."""
    return sparse.csr_array((np.ones(len(rows), np.int64), (rows, columns)), shape=shape)
