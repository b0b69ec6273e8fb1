"""The geometry of a convolution or a pool along one axis of an image."""

from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Self

import numpy as np
from scipy import sparse

from neurosim.common.arrays import Doubles, Ints


@dataclass(frozen=True, eq=False)
class Taps:
    """A convolution along one image axis: position `source[i]` reaches `target[i]` through kernel entry `entry[i]`.

    The taps are sorted by source and then by target, and no pair of the two occurs twice.
    """

    source: Ints
    target: Ints
    entry: Ints
    n_source: int
    n_target: int

    @classmethod
    def window(cls, n_source: int, size: int, stride: int, padding: tuple[int, int], dilation: int) -> Self:
        span = dilation * (size - 1) + 1
        n_target = max(0, (n_source + sum(padding) - span) // stride + 1)
        positions = np.arange(n_target)[:, None] * stride + np.arange(size) * dilation - padding[0]
        target, entry = np.nonzero((positions >= 0) & (positions < n_source))
        return cls(positions[target, entry], target, entry, n_source, n_target).in_order()

    @classmethod
    def whole(cls, n_source: int = 1) -> Self:
        """Return the taps of a window that covers the axis: each position reaches one target through its own entry."""
        return cls.window(n_source, size=n_source, stride=1, padding=(0, 0), dilation=1)

    @classmethod
    def identity(cls, n_source: int) -> Self:
        return cls.window(n_source, size=1, stride=1, padding=(0, 0), dilation=1)

    def __len__(self) -> int:
        return len(self.source)

    @property
    def is_identity(self) -> bool:
        """Whether each position reaches the same position, and no other."""
        return len(self) == self.n_source == self.n_target and np.array_equal(self.source, self.target)

    def reversed(self) -> "Taps":
        """Return the taps from the targets to the sources. They are not sorted."""
        return Taps(self.target, self.source, self.entry, self.n_target, self.n_source)

    def in_order(self) -> Self:
        order = np.lexsort((self.target, self.source))
        return replace(self, source=self.source[order], target=self.target[order], entry=self.entry[order])

    def fan_out(self) -> Ints:
        return np.bincount(self.source, minlength=self.n_source)

    def entry_uses(self, n_entries: int) -> Ints:
        """Return [source position, entry]: how many of the position's taps use the entry."""
        uses = np.zeros((self.n_source, n_entries), np.int64)
        np.add.at(uses, (self.source, self.entry), 1)
        return uses

    def of_entries(self, entries: range) -> Self:
        """Return only the taps through these entries, which are numbered anew."""
        kept = (self.entry >= entries.start) & (self.entry < entries.stop)
        return replace(self, source=self.source[kept], target=self.target[kept], entry=self.entry[kept] - entries.start)

    def without_repeats(self) -> "Taps":
        """Return the taps of only the first position in each pool window."""
        _, first_positions = np.unique(self.pool_windows(), return_index=True)
        kept = np.isin(self.source, first_positions)
        return replace(self, source=self.source[kept], target=self.target[kept], entry=self.entry[kept])

    def pool_windows(self) -> Ints:
        """Number the source positions so that those with the very same taps have one number. -1 means no taps."""
        bounds = np.searchsorted(self.source, np.arange(self.n_source + 1))
        numbers: dict[bytes, int] = {}
        window = np.full(self.n_source, -1)
        for position, (start, end) in enumerate(pairwise(bounds)):
            if start < end:
                taps = self.target[start:end].tobytes() + self.entry[start:end].tobytes()
                window[position] = numbers.setdefault(taps, len(numbers))
        return window

    def then(self, second: "Taps") -> tuple["Taps", Doubles]:
        """Return the taps through both in turn, and what each of their entries is made of.

        Several routes may join the same two positions. They merge, as a chip has one synapse there. The array is
        [new entry, entry of the first, entry of the second], and counts the routes that take those two old entries.
        """
        source_and_tap = (second.source, np.arange(len(second)))
        taps_of_source = sparse.csr_array((np.ones(len(second)), source_and_tap), (second.n_source, len(second)))
        first_tap, second_tap = taps_of_source[self.target].tocoo().coords
        ends = self.source[first_tap] * second.n_target + second.target[second_tap]
        pairs, pair = np.unique(ends, return_inverse=True)
        routes = np.zeros((len(pairs), self.entry.max() + 1, second.entry.max() + 1))
        np.add.at(routes, (pair, self.entry[first_tap], second.entry[second_tap]), 1)
        # Sorted in reverse, entries that stay as they were keep their order.
        negated, entry = np.unique(-routes, axis=0, return_inverse=True)
        source, target = np.divmod(pairs, second.n_target)
        return Taps(source, target, entry.ravel(), self.n_source, second.n_target), -negated

    def apply(self, values: Doubles, entry: int, axis: int) -> Doubles:
        """Move the values along `axis` from the sources to the targets that they reach through this entry."""
        used = self.entry == entry
        by_source = np.moveaxis(values, axis, 0)
        moved = np.zeros((*values.shape[:axis], self.n_target, *values.shape[axis + 1 :]))
        np.add.at(np.moveaxis(moved, axis, 0), self.target[used], by_source[self.source[used]])
        return moved
