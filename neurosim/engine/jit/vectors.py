"""Explicit vector instructions, for runs of floats too short or scattered for the compiler to vectorise.

Each operation is written twice: as LLVM instructions, and just below them as the NumPy that they stand for.
Widths must be constants. LLVM splits a vector over as many registers as the processor needs, and each lane rounds
exactly as the scalar operation would.
"""

from typing import Any, cast

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils as numba_cgutils
from numba.extending import intrinsic, models, register_model
from numpy.typing import NDArray

from neurosim.common.arrays import Floats, Indices
from neurosim.engine.jit import compiled_as, inlined, trailing_zeros, u64

MASK_BITS = 64  # The items that one comparison turns into the bits of an int64.
_INT32 = ir.IntType(32)
# Numba has no type stubs for these.
types: Any = numba.types
cgutils: Any = numba_cgutils
instructions: Any = cast(Any, intrinsic)(prefer_literal=True)


class Lanes(types.Type):  # type: ignore[misc]
    """Numba's type for a vector of `width` float32s."""

    def __init__(self, width: int) -> None:
        self.width = width
        super().__init__(f"Lanes({width})")


def _lanes_model(manager: Any, lanes: Lanes) -> Any:
    return cast(Any, models).PrimitiveModel(manager, lanes, ir.VectorType(ir.FloatType(), lanes.width))


cast(Any, register_model)(Lanes)(_lanes_model)


def _pointer(context: Any, builder: Any, signature: Any, arguments: Any, width: int) -> Any:
    """Return a pointer to `width` items of the contiguous array in the first argument, from the index in the second."""
    array = context.make_array(signature.args[0])(context, builder, arguments[0])
    first = context.cast(builder, arguments[1], signature.args[1], types.intp)
    if context.enable_boundscheck:
        last = builder.add(first, first.type(width - 1))
        cgutils.do_boundscheck(context, builder, first, array.nitems)
        cgutils.do_boundscheck(context, builder, last, array.nitems)
    vector = ir.VectorType(context.get_data_type(signature.args[0].dtype), width)
    return builder.bitcast(builder.gep(array.data, [first]), vector.as_pointer())


def broadcast(builder: Any, scalar: Any, width: int) -> Any:
    vector = builder.insert_element(ir.VectorType(scalar.type, width)(ir.Undefined), scalar, _INT32(0))
    return builder.shuffle_vector(vector, vector, ir.VectorType(_INT32, width)(None))


def _load(_: Any, array: Any, index: Any, width: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_pointer(context, builder, signature, arguments, width.literal_value), align=1)

    if not isinstance(width, types.Literal):
        return None
    return Lanes(width.literal_value)(array, index, width), generate


@compiled_as(instructions(_load))
def load(array: Floats, index: int, width: int) -> Floats:
    return array[index : index + width].copy()


def _store(_: Any, array: Any, index: Any, lanes: Lanes) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], _pointer(context, builder, signature, arguments, lanes.width), align=1)

    return types.none(array, index, lanes), generate


@compiled_as(instructions(_store))
def store(array: Floats, index: int, lanes: Floats) -> None:
    array[index : index + len(lanes)] = lanes


def _add_scaled(_: Any, array: Any, index: Any, factor: Any, lanes: Lanes) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        items = builder.load(_pointer(context, builder, signature, arguments, lanes.width), align=1)
        return builder.fadd(arguments[3], builder.fmul(items, broadcast(builder, arguments[2], lanes.width)))

    return lanes(array, index, types.float32, lanes), generate


@compiled_as(instructions(_add_scaled))
def add_scaled(array: Floats, index: int, factor: np.float32, lanes: Floats) -> Floats:
    return lanes + array[index : index + len(lanes)] * factor


def _add_to_each(_: Any, term: Any, lanes: Lanes) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.fadd(arguments[1], broadcast(builder, arguments[0], lanes.width))

    return lanes(types.float32, lanes), generate


@compiled_as(instructions(_add_to_each))
def add_to_each(term: np.float32, lanes: Floats) -> Floats:
    return lanes + term


def _first_lanes(_: Any, count: Any, chosen: Lanes, others: Lanes) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        lane_numbers = ir.VectorType(_INT32, chosen.width)(list(range(chosen.width)))
        is_chosen = builder.icmp_signed("<", lane_numbers, broadcast(builder, arguments[0], chosen.width))
        return builder.select(is_chosen, arguments[1], arguments[2])

    return chosen(types.int32, chosen, others), generate


@compiled_as(instructions(_first_lanes))
def first_lanes(count: int, chosen: Floats, others: Floats) -> Floats:
    """Return the first `count` lanes of `chosen`, and the rest of `others`."""
    return np.concatenate([chosen[:count], others[count:]])


def _mask_above(_: Any, array: Any, index: Any, limit: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        items = builder.load(_pointer(context, builder, signature, arguments, MASK_BITS), align=1)
        compare = builder.fcmp_ordered if array.dtype == types.float32 else builder.icmp_unsigned
        is_above = compare(">", items, broadcast(builder, arguments[2], MASK_BITS))
        return builder.bitcast(is_above, ir.IntType(MASK_BITS))

    return types.int64(array, index, array.dtype), generate


@compiled_as(instructions(_mask_above))
def mask_above(array: NDArray[Any], index: int, limit: Any) -> int:
    """Return a bit for each of the 64 items from `index`, which is set if the item is above the `limit`."""
    return sum(1 << int(bit) for bit in np.flatnonzero(array[index : index + MASK_BITS] > limit))


def _select(_: Any, condition: Any, chosen: Any, other: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        choice = builder.select(*arguments)
        choice.set_metadata("unpredictable", builder.module.add_metadata([]))
        return choice

    return types.int64(types.boolean, types.int64, types.int64), generate


@compiled_as(instructions(_select))
def select(condition: Any, chosen: int, other: int) -> int:
    """Choose between two integers in one instruction, where the processor would often guess a branch wrong."""
    return int(chosen if condition else other)


@inlined
def list_above(items: NDArray[Any], limit: Any, found: Indices) -> int:
    """Put the indices of the items above the `limit` in `found`, and return their number."""
    count = 0
    blocks_end = len(items) // MASK_BITS * MASK_BITS
    for block in range(0, blocks_end, MASK_BITS):
        mask = mask_above(items, block, limit)
        while mask:
            found[u64(count)] = block + trailing_zeros(mask)
            count += 1
            mask &= mask - 1
    for index in range(blocks_end, len(items)):
        if items[u64(index)] > limit:
            found[u64(count)] = index
            count += 1
    return count
