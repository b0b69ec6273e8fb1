"""The rows in which each core keeps a convolution.

The input axon of a source pixel points to a row, which lists a weight and a neuron's index for every synapse of that
pixel's channels on the core. A core numbers a layer's neurons in their flat order. The axon adds an offset to the
indices, so pixels share a row if they reach the same kernel entries at the same distances from their first neuron.
Inside a rectangle of neurons they all do; each way in which the kernel can overlap its edge takes one more row.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from neurosim.arrays import Ints
from neurosim.network.connectivity import Kernel, Taps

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
