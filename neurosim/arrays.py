"""Names for the array types that cross package boundaries."""

import numpy as np
from numpy.typing import NDArray

Shape = tuple[int, ...]
Ints = NDArray[np.int64]
Indices = NDArray[np.uint32]
Floats = NDArray[np.float32]
Flags = NDArray[np.bool_]
Doubles = NDArray[np.float64]
Records = NDArray[np.void]
