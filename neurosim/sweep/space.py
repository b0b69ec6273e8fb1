"""The points of a sweep, and their division into designs and batches."""

import math
import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby, pairwise
from typing import NamedTuple

import numpy as np

from neurosim.arrays import Indices, Ints
from neurosim.errors import InputError
from neurosim.sweep.axes import Axis

MAX_POINTS = 1_000_000
BLOCK_POINTS = 4096
# These only order the work, so that designs which may share spikes, or a mapping, meet. No row depends on them.
_CHANGES_SPIKES = ("network", "steps", "hw", "bits.", "neuron.", "io.max_")
_KEEPS_MAPPING = ("noc.buffer_packets",)


class Block(NamedTuple):
    """Consecutive points that differ only in prices."""

    first: int
    points: Indices
    """[point, axis]: the number of each value."""


@dataclass(frozen=True, eq=False)
class Space:
    axes: tuple[Axis, ...]
    points: Indices
    """[point, axis], in the table's order: by the keys as they were given, but with prices changing fastest."""

    @classmethod
    def of(cls, axes: tuple[Axis, ...], n_points: int | None, seed: int) -> "Space":
        """The full grid, or `n_points` of it."""
        if not axes:
            raise InputError("a sweep needs something to vary, as in --vary core.max_neurons=256,512.")
        if len({axis.key for axis in axes}) < len(axes):
            raise InputError("--vary names a key twice. Keep one.")
        if n_points is not None and not 1 <= n_points <= MAX_POINTS:
            raise InputError(f"--points is {n_points:,}, but must be from 1 to {MAX_POINTS:,}.")
        order = np.argsort([axis.is_price for axis in axes], kind="stable")
        sizes = [len(axes[i]) for i in order]
        if n_points is not None and n_points < math.prod(sizes):
            points = _sample(sizes, n_points, seed)
        elif math.prod(sizes) <= MAX_POINTS:
            points = np.indices(sizes, np.uint32).reshape(len(sizes), -1).T
        else:
            raise InputError(
                f"the grid has {math.prod(sizes):,} points, past the limit of {MAX_POINTS:,}. Vary less, or take a "
                "sample of it with --points."
            )
        return cls(axes, points[:, np.argsort(order)])

    @property
    def is_sample(self) -> bool:
        return len(self.points) < math.prod(map(len, self.axes))

    @cached_property
    def starts(self) -> Ints:
        """Where each block begins, and then the number of points. The blocks of one design are equally long."""
        designs = self.points[:, [not axis.is_price for axis in self.axes]]
        edges = [0, *(np.flatnonzero((designs[1:] != designs[:-1]).any(axis=1)) + 1), len(designs)]
        starts = []
        for first, stop in pairwise(edges):
            n_blocks = -(-(stop - first) // BLOCK_POINTS)
            starts += [first + (stop - first) * i // n_blocks for i in range(n_blocks)]
        return np.array([*starts, len(designs)], np.int64)

    def block(self, first: int) -> Block:
        return Block(first, self.points[self.span(first)])

    def span(self, first: int) -> slice:
        """The points of the block that begins at `first`."""
        return slice(first, int(self.starts[np.searchsorted(self.starts, first) + 1]))

    def describe(self, point: int) -> str:
        values = zip(self.axes, self.points[point], strict=True)
        return ", ".join(f"{axis.key}={axis.labels[number]}" for axis, number in values)

    def blocks_of(self, points: Ints) -> Ints:
        """The first points of the blocks that hold these."""
        return np.unique(self.starts[np.searchsorted(self.starts, points, side="right") - 1])

    def batches(self, firsts: Ints, size: int) -> Iterator[list[Block]]:
        """The blocks that begin at `firsts`, up to `size` at a time, each batch likely to share its spikes."""
        ranks = [
            2 if axis.is_price else -1 if axis.key.startswith(_CHANGES_SPIKES) else axis.key in _KEEPS_MAPPING
            for axis in self.axes
        ]
        firsts = firsts[np.lexsort(self.points[firsts].T[np.argsort(ranks, kind="stable")[::-1]])]
        spikes = np.flatnonzero(np.less(ranks, 0))
        for _, alike in groupby(firsts.tolist(), lambda first: self.points[first, spikes].tolist()):
            yield from _filled(map(self.block, alike), size)


def _filled(blocks: Iterator[Block], size: int) -> Iterator[list[Block]]:
    batch: list[Block] = []
    for block in blocks:
        batch.append(block)
        if len(batch) == size or sum(len(own.points) for own in batch) >= BLOCK_POINTS:
            yield batch
            batch = []
    if batch:
        yield batch


def _sample(sizes: Sequence[int], n_points: int, seed: int) -> Indices:
    """Floyd's sampling without repeats, in Python's integers, as a grid may have over 2^64 points."""
    generator, total, chosen = random.Random(seed), math.prod(sizes), set[int]()
    for stop in range(total - n_points, total):
        drawn = generator.randrange(stop + 1)
        chosen.add(stop if drawn in chosen else drawn)
    numbers, points = np.array(sorted(chosen), object), np.zeros((n_points, len(sizes)), np.uint32)
    for axis, size in reversed(list(enumerate(sizes))):
        numbers, points[:, axis] = numbers // size, numbers % size
    return points
