"""Weights that lie in analog crossbars: which rows are read together, and what the cells and the ADCs make of them.

Each source drives a row, and each target channel has a column. A convolution has a row for each source channel in an
array for each entry of its kernel, and those arrays are *stacked*: their columns feed the same ADCs. A weight is a pair
of cells, one for each sign. If it has more bits than a cell, it is cut into *slices*, each with a column of its own.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from neurosim.common.arrays import Doubles, Ints
from neurosim.network.connectivity import Kernel
from neurosim.network.taps import Taps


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
