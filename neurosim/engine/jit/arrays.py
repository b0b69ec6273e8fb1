"""The flat arrays that kernels read: arrays of records, and arrays that start on a cache line."""

import inspect
from operator import setitem
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, get_args

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from neurosim.common.arrays import Records, Shape

_CACHE_LINE_BYTES = 64

UInt8 = Annotated[int, np.uint8]
UInt32 = Annotated[int, np.uint32]
UInt64 = Annotated[int, np.uint64]
Float32 = Annotated[np.float32, np.float32]


# NumPy derives its own `record` from `void`, but its type stubs forbid that.
if TYPE_CHECKING:
    _Void = object
else:
    _Void = np.void


class Record(_Void):
    """An item of a structured array. A subclass lists its fields, which kernels read and write as attributes.

    A field has one of the types above, or is an `int` (int64), a `float` (float64) or a `bool`. A field of a whole
    array is `array["field"]`. With `padded=True` the size is a power of two, so that indexing needs only a shift,
    and no record straddles more cache lines than it must.
    """

    layout: ClassVar[np.dtype[np.void]]
    is_padded: ClassVar[bool]
    own_fields: ClassVar[tuple[tuple[str, np.dtype[Any]], ...]] = ()  # A subclass of a subclass adds to them.

    def __init_subclass__(cls, padded: bool = False) -> None:
        fields = list(cls.own_fields)
        for name, annotation in inspect.get_annotations(cls).items():
            dtype = np.dtype(get_args(annotation)[1] if get_args(annotation) else annotation)
            fields.append((name, dtype))
            setattr(cls, name, _field_property(name, dtype))
        cls.own_fields = tuple(fields)
        # The widest fields go first, which leaves no gaps.
        fields.sort(key=lambda field: -field[1].itemsize)
        size = np.dtype(fields, align=True).itemsize
        cls.is_padded = padded
        if padded:
            size = 1 << (size - 1).bit_length()
        names, formats = zip(*fields, strict=True)
        cls.layout = np.dtype((cls, np.dtype({"names": names, "formats": formats, "itemsize": size}, align=True)))

    @classmethod
    def zeros(cls, shape: int | Shape) -> Records:
        if not cls.is_padded:
            return np.zeros(shape, cls.layout)
        raw = empty_aligned(int(np.prod(shape)) * cls.layout.itemsize, np.uint8)
        raw[:] = 0
        return raw.view(cls.layout).reshape(shape)

    @classmethod
    def from_columns(cls, **columns: ArrayLike) -> Records:
        """Return an array of records with the given fields, which are broadcast together. The others are zero."""
        records = cls.zeros(np.broadcast_shapes(*map(np.shape, columns.values())))
        for name, column in columns.items():
            records[name] = column
        return records


def _field_property(name: str, dtype: np.dtype[Any]) -> property:
    """Return what lets Python reach a field as an attribute, as compiled code does by itself."""
    # Compiled code computes with 64-bit integers, whatever the field's width. NumPy would keep the field's type.
    widened = np.int64 if dtype.kind == "u" else dtype.type
    return property(lambda record: widened(record[name]), lambda record, value: setitem(record, name, value))


def empty_aligned(length: int, dtype: DTypeLike) -> np.ndarray:
    """Return an uninitialised array that starts on a cache line, so that vectors do not straddle two."""
    n_bytes = length * np.dtype(dtype).itemsize
    raw = np.empty(n_bytes + _CACHE_LINE_BYTES, np.uint8)
    skip = -raw.ctypes.data % _CACHE_LINE_BYTES
    return raw[skip : skip + n_bytes].view(dtype)


class ArrayBuilder:
    """An aligned array that is built by appending."""

    def __init__(self, dtype: DTypeLike) -> None:
        self._dtype = dtype
        self._parts: list[np.ndarray] = [np.zeros(0, dtype)]
        self.length = 0

    def append(self, items: np.ndarray) -> int:
        """Add the items, and return the index of the first."""
        self._parts.append(items.astype(self._dtype, copy=False))
        self.length += len(items)
        return self.length - len(items)

    def array(self) -> np.ndarray:
        return np.concatenate(self._parts, out=empty_aligned(self.length, self._dtype))
