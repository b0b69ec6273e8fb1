"""The flat arrays that kernels read: building them, and loading, adding and scanning them in explicit vectors."""

from collections.abc import Callable
from typing import Any, cast

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model
from numpy.typing import DTypeLike, NDArray

from neurosim.common.arrays import Indices
from neurosim.engine.jit import inlined, trailing_zeros, u64

_CACHE_LINE = 64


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


def aligned(shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
    """Uninitialised, and starting on a cache line, so that vectors do not straddle two."""
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    raw = np.empty(size + _CACHE_LINE, np.uint8)
    skip = -raw.ctypes.data % _CACHE_LINE
    return raw[skip : skip + size].view(dtype).reshape(shape)


class ArrayBuilder:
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


# Explicit vectors, for loops whose runs are too short or scattered to be vectorised; and an explicit choice.
#
# Widths must be constants. LLVM splits a vector over as many registers as the processor needs, and each lane rounds
# exactly as the scalar operation would.


_cgutils: Any = cgutils
_types: Any = types


class Lanes(_types.Type):  # type: ignore[misc]
    """So many float32s."""

    def __init__(self, width: int) -> None:
        self.width = width
        super().__init__(f"Lanes({width})")


def _model(manager: Any, lanes: Lanes) -> Any:
    return cast(Any, models).PrimitiveModel(manager, lanes, ir.VectorType(ir.FloatType(), lanes.width))


cast(Any, register_model)(Lanes)(_model)


def _operation(define: Callable[..., Any]) -> Callable[..., Any]:
    return cast(Callable[..., Any], cast(Any, intrinsic)(prefer_literal=True)(define))


def _pointer(context: Any, builder: Any, signature: Any, arguments: Any, width: int) -> Any:
    """To `width` items of the contiguous array in the first argument, from the index in the second."""
    array = context.make_array(signature.args[0])(context, builder, arguments[0])
    index = context.cast(builder, arguments[1], signature.args[1], _types.intp)
    if context.enable_boundscheck:
        for end in (index, builder.add(index, index.type(width - 1))):
            _cgutils.do_boundscheck(context, builder, end, array.nitems)
    vector = ir.VectorType(context.get_data_type(signature.args[0].dtype), width)
    return builder.bitcast(builder.gep(array.data, [index]), vector.as_pointer())


def _spread(builder: Any, scalar: Any, width: int) -> Any:
    first = builder.insert_element(ir.VectorType(scalar.type, width)(ir.Undefined), scalar, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), width)(None))


@_operation
def load(_: Any, array: Any, index: Any, width: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_pointer(context, builder, signature, arguments, width.literal_value), align=1)

    return (Lanes(width.literal_value)(array, index, width), generate) if hasattr(width, "literal_value") else None


@_operation
def store(_: Any, array: Any, index: Any, lanes: Lanes) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], _pointer(context, builder, signature, arguments, lanes.width), align=1)

    return _types.none(array, index, lanes), generate


@_operation
def add_scaled(_: Any, array: Any, index: Any, factor: Any, lanes: Lanes) -> Any:
    """lanes + array[index:] * factor"""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        items = builder.load(_pointer(context, builder, signature, arguments, lanes.width), align=1)
        return builder.fadd(arguments[3], builder.fmul(items, _spread(builder, arguments[2], lanes.width)))

    return lanes(array, index, _types.float32, lanes), generate


@_operation
def first_lanes(_: Any, count: Any, chosen: Lanes, others: Lanes) -> Any:
    """The first `count` lanes of `chosen`, and the rest of `others`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        numbers = ir.VectorType(ir.IntType(32), chosen.width)(list(range(chosen.width)))
        return builder.select(
            builder.icmp_signed("<", numbers, _spread(builder, arguments[0], chosen.width)), *arguments[1:]
        )

    return chosen(_types.int32, chosen, others), generate


@_operation
def above(_: Any, array: Any, index: Any, limit: Any) -> Any:
    """A bit for each of the 64 items from `index` that is above the `limit`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        items = builder.load(_pointer(context, builder, signature, arguments, 64), align=1)
        compare = builder.fcmp_ordered if array.dtype == _types.float32 else builder.icmp_unsigned
        return builder.bitcast(compare(">", items, _spread(builder, arguments[2], 64)), ir.IntType(64))

    return _types.int64(array, index, array.dtype), generate


@_operation
def either(_: Any, condition: Any, chosen: Any, other: Any) -> Any:
    """A choice between two int64s that stays one instruction, where a branch would often be guessed wrong."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        choice = builder.select(*arguments)
        choice.set_metadata("unpredictable", builder.module.add_metadata([]))
        return choice

    return _types.int64(_types.boolean, _types.int64, _types.int64), generate


@inlined
def list_above(items: NDArray[Any], limit: Any, found: Indices) -> int:
    """Put the indices of the items above the limit in `found`, and count them."""
    count, whole = 0, len(items) // 64 * 64
    for block in range(0, whole, 64):
        bits = above(items, block, limit)
        while bits:
            found[u64(count)] = block + trailing_zeros(bits)
            count, bits = count + 1, bits & (bits - 1)
    for index in range(whole, len(items)):
        if items[u64(index)] > limit:
            found[u64(count)] = index
            count += 1
    return count
