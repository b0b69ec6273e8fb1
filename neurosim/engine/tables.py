"""Building the flat arrays that kernels read."""

import numpy as np
from numpy.typing import DTypeLike

_CACHE_LINE = 64


def record(
    indices: str = "", integers: str = "", flags: str = "", floats: str = "", doubles: str = ""
) -> np.dtype[np.void]:
    """A structured type from the names of its uint32, int64, bool, float32 and float64 fields."""
    kinds = ((indices, np.uint32), (integers, np.int64), (doubles, np.float64), (floats, np.float32), (flags, np.bool_))
    return np.dtype([(name, kind) for names, kind in kinds for name in names.split()], align=True)


def padded(dtype: np.dtype[np.void]) -> np.dtype[np.void]:
    """To a power of two, so that an index needs no multiplication."""
    fields = {name: field[:2] for name, field in (dtype.fields or {}).items()}
    formats, offsets = zip(*fields.values(), strict=True)
    size = 1 << (dtype.itemsize - 1).bit_length()
    return np.dtype({"names": list(fields), "formats": formats, "offsets": offsets, "itemsize": size}, align=True)


def aligned(shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
    """Uninitialised, and starting on a cache line, so that vectors do not straddle two."""
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    raw = np.empty(size + _CACHE_LINE, np.uint8)
    skip = -raw.ctypes.data % _CACHE_LINE
    return raw[skip : skip + size].view(dtype).reshape(shape)


class Table:
    """An array that is built by appending."""

    def __init__(self, dtype: DTypeLike, *row_shape: int) -> None:
        self.parts: list[np.ndarray] = [np.zeros((0, *row_shape), dtype)]
        self.length = 0

    def append(self, rows: np.ndarray) -> int:
        self.parts.append(rows.astype(self.parts[0].dtype, copy=False))
        self.length += len(rows)
        return self.length - len(rows)

    def array(self) -> np.ndarray:
        return np.concatenate(self.parts, out=aligned((self.length, *self.parts[0].shape[1:]), self.parts[0].dtype))
