"""Weights that lie in analog crossbars: which rows are read together, and what the cells and the ADCs make of them.

Each source drives a row, and each target channel has a column. A convolution has a row for each source channel in an
array for each entry of its kernel, and those arrays are *stacked*: their columns feed the same ADCs. A weight is a pair
of cells, one for each sign. If it has more bits than a cell, it is cut into *slices*, each with a column of its own.
"""

from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from neurosim.common.arrays import Doubles, Floats, Ints, ceil_div
from neurosim.network.connectivity import Kernel
from neurosim.network.taps import Taps

_BLOCK = 2**15
"""So many cells are programmed at a time, in arrays that stay in the processor's cache."""
_N_QUANTILES = 2**16


@dataclass(frozen=True, eq=False)
class AnalogErrors:
    """How a read departs from the exact sum. Sums are counted in *levels*, the steps of a cell's conductance."""

    level: Doubles
    """For each target neuron, the weight that one level of the lowest slice stands for."""
    cell_bits: int
    n_slices: int
    noise: float
    """The deviation of a cell from its programmed conductance, as a share of the full one."""
    adc_step: float
    """In levels."""
    adc_top: int
    """The largest code of either sign."""
    seed: tuple[int, ...] = ()
    """Of the noise. Projections with one seed drive the same cells."""


@dataclass(frozen=True, eq=False)
class AnalogRead:
    """Marks a projection whose kernel lies in crossbars."""

    active_rows: int
    """So many neighbouring rows form a *group*, whose currents add up before an ADC converts them."""
    groups_per_array: int
    """They take turns, whereas different arrays work at once."""
    errors: AnalogErrors | None = None
    """None if the sums are taken to be exact."""


class ArrayLayout(NamedTuple):
    n_rows: int
    n_stacked: int

    @classmethod
    def of(cls, kernel: Kernel) -> "ArrayLayout":
        n_channels = len(kernel.weights)
        return cls(n_channels * kernel.n_entries, 1) if kernel.is_dense else cls(n_channels, kernel.n_entries)


def row_groups(kernel: Kernel, active_rows: int) -> Ints:
    """Return the group of each source neuron's row."""
    row = np.repeat(np.arange(len(kernel.weights)), kernel.source_pixels)
    if kernel.is_dense:
        entry = np.add.outer(_entry_of_source(kernel.rows) * kernel.weights.shape[2], _entry_of_source(kernel.columns))
        row = row * kernel.n_entries + np.tile(entry.ravel(), len(kernel.weights))
    return kernel.over_all_sources(row // active_rows, fill=0)


def _entry_of_source(taps: Taps) -> Ints:
    entries = np.zeros(taps.n_source, np.int64)
    entries[taps.source] = taps.entry
    return entries


def programmed_slices(kernel: Kernel, errors: AnalogErrors) -> list[Floats]:
    """Return the `weights` as the cells of each slice hold them, in levels."""
    levels = np.divide(kernel.weights, kernel.for_each_weight(errors.level.astype(np.float32)), order="C").ravel()
    slices = np.empty((errors.n_slices, len(levels)), np.float32)
    generator = np.random.default_rng(errors.seed)
    for first in range(0, len(levels), _BLOCK):
        own = levels[first : first + _BLOCK]
        magnitude = np.rint(np.abs(own)).astype(np.int32)
        sign = np.copysign(np.float32(1), own)
        for number, cells in enumerate(slices):
            np.multiply(sign, _net_conductances(magnitude, number, errors, generator), out=cells[first:][:_BLOCK])
    return [cells.reshape(kernel.weights.shape) for cells in slices]


def _net_conductances(magnitude: Ints, number: int, errors: AnalogErrors, generator: np.random.Generator) -> Floats:
    """Return one slice of the cell that holds each weight, less the cell of the other sign, which is set to zero."""
    full = 2**errors.cell_bits - 1
    digit = magnitude >> number * errors.cell_bits
    # The lowest weight of two's complement is one level past the others, which the top slice takes on.
    if number < errors.n_slices - 1:
        digit &= full
    cells = digit.astype(np.float32)
    if not errors.noise:
        return cells
    noise = _standard_normal(generator, 2 * len(cells)).reshape(2, -1)
    noise *= errors.noise * full
    noise[0] += cells
    # No conductance is negative.
    held, other = np.maximum(noise, np.float32(0), out=noise)
    return np.asarray(held - other)


def _standard_normal(generator: np.random.Generator, size: int) -> Floats:
    """Pick quantiles at random, which is several times as fast as NumPy's method. They reach 4.3 deviations."""
    picks = generator.bit_generator.random_raw(ceil_div(size, 4)).view(np.uint16)[:size]
    return _normal_quantiles().take(picks, mode="wrap")


@cache
def _normal_quantiles() -> Floats:
    return np.asarray(ndtri((np.arange(_N_QUANTILES) + 0.5) / _N_QUANTILES), np.float32)
