"""The flat arrays that kernels read: arrays of records, and arrays that start on a cache line."""

import inspect
import math
from operator import itemgetter
from typing import Annotated, Any, ClassVar, get_args

import numpy as np
from numpy.typing import DTypeLike

from neurosim.common.arrays import Records, Shape

_CACHE_LINE_BYTES = 64

UInt32 = Annotated[int, np.uint32]
Float32 = Annotated[np.float32, np.float32]


class Record(np.void):  # type: ignore[misc]  # NumPy derives its own `record` in this way.
    """An item of a structured array. A subclass lists its fields, which kernels read and write as attributes.

    A field is an `int` (int64), a `UInt32`, a `float` (float64), a `Float32` or a `bool`. Outside kernels, a field
    of a whole array is `array["field"]`. With `padded=True` the size is a power of two, so that indexing is a shift.
    """

    layout: ClassVar[np.dtype[np.void]]

    def __init_subclass__(cls, padded: bool = False) -> None:
        fields = []
        for name, annotation in inspect.get_annotations(cls).items():
            numpy_type = get_args(annotation)[1] if get_args(annotation) else annotation
            fields.append((name, np.dtype(numpy_type)))
            setattr(cls, name, _field_property(name))
        # The widest fields go first, which leaves no gaps.
        fields.sort(key=lambda field: -field[1].itemsize)
        size = np.dtype(fields, align=True).itemsize
        if padded:
            size = 1 << (size - 1).bit_length()
        names, formats = zip(*fields, strict=True)
        cls.layout = np.dtype((cls, np.dtype({"names": names, "formats": formats, "itemsize": size}, align=True)))

    @classmethod
    def zeros(cls, shape: int | Shape) -> Records:
        return np.zeros(shape, cls.layout)


def _field_property(name: str) -> property:
    """Return what lets Python reach a field as an attribute, as compiled code does by itself."""

    def set_field(record: Any, value: Any) -> None:
        record[name] = value

    return property(itemgetter(name), set_field)


def record_dtype(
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


def empty_aligned(shape: Shape, dtype: DTypeLike) -> np.ndarray:
    """Return an uninitialised array that starts on a cache line, so that vectors do not straddle two."""
    n_bytes = math.prod(shape) * np.dtype(dtype).itemsize
    raw = np.empty(n_bytes + _CACHE_LINE_BYTES, np.uint8)
    skip = -raw.ctypes.data % _CACHE_LINE_BYTES
    return raw[skip : skip + n_bytes].view(dtype).reshape(shape)


class ArrayBuilder:
    """An aligned array that is built by appending rows."""

    def __init__(self, dtype: DTypeLike, *row_shape: int) -> None:
        self._dtype = dtype
        self._row_shape = row_shape
        self._parts: list[np.ndarray] = [np.zeros((0, *row_shape), dtype)]
        self.length = 0

    def append(self, rows: np.ndarray) -> int:
        """Add the rows, and return the index of the first."""
        self._parts.append(rows.astype(self._dtype, copy=False))
        self.length += len(rows)
        return self.length - len(rows)

    def array(self) -> np.ndarray:
        return np.concatenate(self._parts, out=empty_aligned((self.length, *self._row_shape), self._dtype))
