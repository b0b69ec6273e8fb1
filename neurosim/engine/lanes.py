"""Explicit vectors, for loops whose runs are too short or scattered to be vectorised; and an explicit choice.

Widths must be constants. LLVM splits a vector over as many registers as the processor needs, and each lane
rounds exactly as the scalar operation would.
"""

from collections.abc import Callable
from typing import Any, cast

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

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
