"""Programming a crossbar: the conductances that its cells end up with, for one draw of their noise."""

from functools import cache

import numpy as np

from neurosim.common.arrays import Floats
from neurosim.engine.jit import inlined, kernel, u64
from neurosim.network.analog import AnalogErrors
from neurosim.network.connectivity import Kernel

# A cell's noise is one of the normal distribution's quantiles, picked at random. They reach 4.3 deviations.
_QUANTILE_BITS = 16
_N_QUANTILES = 2**_QUANTILE_BITS
# The constants of SplitMix64 (Steele, Lea and Flood, 2014). NumPy's generators would take most of a short run.
_STRIDE, _FIRST_FACTOR, _SECOND_FACTOR = 0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB


def programmed_slices(exact: Kernel, errors: AnalogErrors) -> list[Kernel]:
    """Return the kernel as each slice of its cells holds it, in levels."""
    weights = np.ascontiguousarray(exact.weights).reshape(-1, exact.targets_per_group)
    weights.flags.writeable = False  # Numba would compile again for a writable array.
    level = exact.for_each_weight(errors.level).ravel().astype(np.float32)
    full = 2**errors.cell_bits - 1
    noise = _normal_quantiles() * np.float32(errors.noise * full)
    slices = []
    for number, state in enumerate(np.random.SeedSequence(errors.seed).generate_state(errors.n_slices, np.uint64)):
        # The lowest weight of two's complement is one level past the others, which the top slice takes on.
        mask = full if number < errors.n_slices - 1 else -1
        cells = np.empty(weights.shape, np.float32)
        _program(weights, level, number * errors.cell_bits, mask, noise, state, cells)
        slices.append(exact.with_weights(cells.reshape(exact.weights.shape)))
    return slices


@cache
def _normal_quantiles() -> Floats:
    # Imported late, as it is slow to load and few runs need it.
    from scipy.special import ndtri

    return np.asarray(ndtri((np.arange(_N_QUANTILES) + 0.5) / _N_QUANTILES), np.float32)


@kernel
def _program(weights: Floats, level: Floats, shift: int, mask: int, noise: Floats, state: int, cells: Floats) -> None:
    """Fill `cells` [row, column] with each pair's difference. One cell holds some bits of the weight, and one zero."""
    zero = np.float32(0)
    for row in range(len(weights)):
        own = cells[row]
        for column in range(len(own)):
            own[column] = np.int32(np.rint(abs(weights[row, column] / level[column]))) >> shift & mask
        for column in range(u64(len(own))):
            state = u64(u64(state) + u64(_STRIDE))
            bits = _mixed(state)
            # No conductance is negative.
            held = max(own[column] + noise[bits % u64(_N_QUANTILES)], zero)
            other = max(noise[(bits >> u64(_QUANTILE_BITS)) % u64(_N_QUANTILES)], zero)
            own[column] = held - other
        for column in range(len(own)):
            own[column] = zero - own[column] if weights[row, column] < 0 else own[column]


@inlined
def _mixed(state: int) -> int:
    bits = u64((state ^ state >> u64(30)) * u64(_FIRST_FACTOR))
    bits = u64((bits ^ bits >> u64(27)) * u64(_SECOND_FACTOR))
    return bits ^ bits >> u64(31)
