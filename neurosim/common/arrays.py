"""Names for the array types that cross package boundaries, and the test of whole numbers among floats."""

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
    return np.asarray(np.abs(values - np.rint(values)) <= ROUNDING * np.abs(values))
