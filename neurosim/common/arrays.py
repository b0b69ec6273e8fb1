"""Names for the array types that cross package boundaries, and a little arithmetic that NumPy lacks."""

from typing import Any, overload

import numpy as np
from numpy.typing import NDArray

Shape = tuple[int, ...]
Ints = NDArray[np.int64]
Indices = NDArray[np.uint32]
Floats = NDArray[np.float32]
Flags = NDArray[np.bool_]
Doubles = NDArray[np.float64]
Records = NDArray[np.void]

ROUNDING = 1e-6
"""The relative error of a float32 that was scaled a few times."""


def are_whole(values: Doubles | Floats) -> Flags:
    """Return which values are whole numbers, but for rounding errors."""
    return np.asarray(np.abs(values - np.rint(values)) <= ROUNDING * np.abs(values))


@overload
def ceil_div(dividend: int, divisor: int) -> int: ...
@overload
def ceil_div(dividend: Ints, divisor: int | Ints) -> Ints: ...
@overload
def ceil_div(dividend: int, divisor: Ints) -> Ints: ...
def ceil_div(dividend: Any, divisor: Any) -> Any:
    """Divide signed integers and round up. Unlike `ceil(a / b)`, it is exact at any size."""
    return -(-dividend // divisor)


def rank_in_group(groups: Ints) -> Ints:
    """Return how many earlier items are in each item's group: [5, 2, 5, 5, 2] gives [0, 0, 1, 2, 1]."""
    order = np.argsort(groups, kind="stable")
    sizes = np.bincount(groups)
    group_starts = np.cumsum(sizes) - sizes
    ranks = np.empty_like(order)
    ranks[order] = np.arange(len(groups)) - group_starts[groups[order]]
    return ranks
