"""Cutting a convolutional layer into boxes, for cores that keep its kernel in rows.

Source pixels share a row only inside a rectangle of neurons (see `deploy/kernel_rows.py`). So each block is a band
of the map's rows, by a band of its columns, by a group of channels.
"""

import math
from typing import NamedTuple

import numpy as np

from neurosim.arrays import Ints
from neurosim.deploy.axons import storage
from neurosim.deploy.synapse_memory import most_bits, weight_width
from neurosim.deploy.usage import least_per_neuron
from neurosim.hardware.schema import Hardware
from neurosim.network.connectivity import Kernel, Taps
from neurosim.network.model import Projection

_LEAST_TIGHTENING = 1.02


class _Split(NamedTuple):
    """Into how many parts each axis is cut."""

    groups: int
    row_bands: int
    column_bands: int


class _Band(NamedTuple):
    """What the most demanding band along one axis needs of one kernel."""

    entries: int
    """Summed over the distinct ways in which the kernel overlaps it."""
    sources: int


class _Rectangle(NamedTuple):
    row_bands: int
    column_bands: int
    pixels: int
    bits_per_channel: float
    shared_axons: int


class Blocks:
    """The fewest blocks that fit by an estimate. Where the checker finds a block too large, `refine` allows less."""

    def __init__(
        self, shape: tuple[int, int, int], incoming: list[Projection], hardware: Hardware, max_neurons: int
    ) -> None:
        self.shape, self.max_neurons = shape, max_neurons
        self.max_bits = float(hardware.core.synapse_memory or math.inf)
        self.max_axons = float(hardware.core.max_input_axons or math.inf)
        self.max_pixels = float(max_neurons)
        self._hardware = hardware
        self._kernels: list[tuple[Kernel, int]] = []
        self._bits_per_neuron = self._axons_per_neuron = 0
        for projection in incoming:
            self._add(projection)
        self._rectangles = self._all_rectangles()
        self.split = self._best() or _Split(*shape)

    @property
    def count(self) -> int:
        return math.prod(self.split)

    def pieces(self) -> tuple[Ints, Ints]:
        """The neurons in order, and the block of each neuron."""
        parts = [np.arange(side) * n // side for side, n in zip(self.shape, self.split, strict=True)]
        block = np.ravel_multi_index(np.ix_(*parts), self.split).ravel()
        return np.argsort(block, kind="stable"), block

    def refine(self, resource: str, share: float) -> bool:
        """Cut finer, as a block needs this `share` of a resource. False if it cannot be."""
        before = self.split
        while self.split == before:
            self._tighten(resource, max(share, _LEAST_TIGHTENING))
            if (best := self._best()) is None:
                return False
            self.split, share = best, _LEAST_TIGHTENING
        return True

    def _tighten(self, resource: str, factor: float) -> None:
        _, height, width = self.shape
        if resource == "synapse_bits":
            self.max_bits /= factor
        elif resource == "input_axons":
            self.max_axons /= factor
        else:
            pixels = math.ceil(height / self.split.row_bands) * math.ceil(width / self.split.column_bands)
            self.max_pixels = min(self.max_pixels, pixels) / factor

    def _add(self, projection: Projection) -> None:
        wires, hardware = projection.connectivity, self._hardware
        if isinstance(wires, Kernel) and storage(wires, hardware) == "conv_op" and wires.target_shape == self.shape:
            self._kernels.append((wires, weight_width(hardware, projection.delay) + hardware.bits.synapse_index))
        else:
            per_target, per_source = most_bits(wires, hardware, projection.delay)
            self._bits_per_neuron += int(per_target.max() + per_source.max())
            self._axons_per_neuron += int(least_per_neuron(wires, hardware)[1].max() == 1)

    def _all_rectangles(self) -> list[_Rectangle]:
        _, height, width = self.shape
        by_rows = {n: [_band(kernel.rows, n) for kernel, _ in self._kernels] for n in _band_counts(height)}
        by_columns = {n: [_band(kernel.columns, n) for kernel, _ in self._kernels] for n in _band_counts(width)}
        entry_bits = [
            math.ceil(len(kernel.weights) // kernel.groups * kernel.stored_share * bits)
            for kernel, bits in self._kernels
        ]
        rectangles = []
        for row_bands, rows in by_rows.items():
            for column_bands, columns in by_columns.items():
                pixels = math.ceil(height / row_bands) * math.ceil(width / column_bands)
                bits = pixels * self._bits_per_neuron
                axons = 0
                for row, column, each in zip(rows, columns, entry_bits, strict=True):
                    bits += row.entries * column.entries * each
                    axons += row.sources * column.sources
                rectangles.append(_Rectangle(row_bands, column_bands, pixels, bits, axons))
        return rectangles

    def _best(self) -> _Split | None:
        """Of the splits into the fewest blocks, that with the fewest groups, as a spike goes to every group."""
        n_channels = self.shape[0]
        splits = []
        for rectangle in self._rectangles:
            if rectangle.pixels > self.max_pixels or rectangle.shared_axons > self.max_axons:
                continue
            channels = min(self.max_neurons / rectangle.pixels, self.max_bits / rectangle.bits_per_channel)
            if self._axons_per_neuron:
                spare_axons = self.max_axons - rectangle.shared_axons
                channels = min(channels, spare_axons / (rectangle.pixels * self._axons_per_neuron))
            if channels >= 1:
                groups = math.ceil(n_channels / int(channels))
                splits.append(_Split(groups, rectangle.row_bands, rectangle.column_bands))
        return min(splits, key=lambda split: (math.prod(split), split.groups), default=None)


def _band_counts(side: int) -> list[int]:
    """For each width that a band may have, the fewest bands."""
    return sorted({math.ceil(side / width) for width in range(1, side + 1)})


def _band(taps: Taps, n_bands: int) -> _Band:
    band_of_tap = taps.target * n_bands // taps.n_target
    bands: dict[int, dict[int, list[int]]] = {}
    for band, source, entry in zip(band_of_tap.tolist(), taps.source.tolist(), taps.entry.tolist(), strict=True):
        bands.setdefault(band, {}).setdefault(source, []).append(entry)
    entries = max(sum(map(len, set(map(tuple, sources.values())))) for sources in bands.values())
    return _Band(entries, max(map(len, bands.values())))
