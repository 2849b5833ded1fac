"""Conversions, operators and reductions on vectors."""

import operator
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, overload

from .core import (
    INT32,
    LANE_NUMBERS,
    LANES,
    Vector,
    as_vector,
    call,
    inline,
    is_float,
    operation,
    type_suffix,
)


@intrinsic
def vector(_: Any, value: Any, like: Any) -> Any:
    """A scalar or vector as a vector of the type of `like`: a NumPy type, array or vector."""

    def emit(context: Any, builder: Any, source: Any, _: Any) -> Any:
        return as_vector(context, builder, source, value, like.dtype)

    return operation(Vector(like.dtype), (value, like), emit)


@intrinsic
def reinterpret(_: Any, value: Any, like: Any) -> Any:
    """The same bits, read as another type of the same width."""

    def emit(context: Any, builder: Any, source: Any, _: Any) -> Any:
        return builder.bitcast(source, context.get_value_type(Vector(like.dtype)))

    return operation(Vector(like.dtype), (value, like), emit)


@intrinsic
def lanes(_: Any) -> Any:
    """0, 1, ..., LANES - 1."""
    return operation(Vector(types.int32), (), lambda *_: LANE_NUMBERS)


@intrinsic
def where(_: Any, condition: Any, chosen: Any, other: Any) -> Any:
    dtype = (chosen if isinstance(chosen, Vector) else other).dtype

    def emit(context: Any, builder: Any, mask: Any, yes: Any, no: Any) -> Any:
        yes = as_vector(context, builder, yes, chosen, dtype)
        return builder.select(mask, yes, as_vector(context, builder, no, other, dtype))

    return operation(Vector(dtype), (condition, chosen, other), emit)


def _define_operator(symbols: tuple[Any, ...], on_floats: str, on_integers: str) -> None:
    compares = not on_integers.rstrip("_").isalpha()

    @intrinsic
    def apply(_: Any, left: Any, right: Any) -> Any:
        dtype = (left if isinstance(left, Vector) else right).dtype

        def emit(context: Any, builder: Any, a: Any, b: Any) -> Any:
            a = as_vector(context, builder, a, left, dtype)
            b = as_vector(context, builder, b, right, dtype)
            if compares:
                compare = builder.fcmp_ordered if is_float(dtype) else builder.icmp_signed
                return compare(on_integers, a, b)
            if is_float(dtype):  # may fuse into multiply-adds; NaN and inf keep their meaning
                return getattr(builder, on_floats)(a, b, flags=("contract",))
            return getattr(builder, on_integers)(a, b)

        return operation(Vector(types.boolean if compares else dtype), (left, right), emit)

    def choose(left: Any, right: Any) -> Any:
        if isinstance(left, Vector) or isinstance(right, Vector):
            return lambda left, right: apply(left, right)
        return None

    for symbol in symbols:
        overload(symbol, strict=False, jit_options={"forceinline": True})(choose)


_define_operator((operator.add, operator.iadd), "fadd", "add")
_define_operator((operator.sub, operator.isub), "fsub", "sub")
_define_operator((operator.mul, operator.imul), "fmul", "mul")
_define_operator((operator.truediv,), "fdiv", "sdiv")
_define_operator((operator.and_, operator.iand), "", "and_")
_define_operator((operator.or_, operator.ior), "", "or_")
_define_operator((operator.xor, operator.ixor), "", "xor")
_define_operator((operator.lshift,), "", "shl")
_define_operator((operator.rshift,), "", "ashr")
_define_operator((operator.lt,), "<", "<")
_define_operator((operator.gt,), ">", ">")
_define_operator((operator.eq,), "==", "==")


def _define_function(name: str, *, reduces: bool = False) -> Any:
    @intrinsic
    def apply(_: Any, value: Any) -> Any:
        def emit(context: Any, builder: Any, source: Any) -> Any:
            result = source.type.element if reduces else source.type
            return call(builder, f"llvm.{name}.{type_suffix(value.dtype)}", result, source)

        return operation(value.dtype if reduces else value, (value,), emit)

    return apply


absolute = _define_function("fabs")
rint = _define_function("rint")
floor = _define_function("floor")
sqrt = _define_function("sqrt")
count_ones = _define_function("ctpop")
any_lane = _define_function("vector.reduce.or", reduces=True)
largest_lane = _define_function("vector.reduce.fmax", reduces=True)
smallest_lane = _define_function("vector.reduce.fmin", reduces=True)


def _add_neighbours(builder: Any, values: Any, group: int) -> Any:
    for shift in (group >> k for k in range(1, group.bit_length())):
        order = ir.Constant(LANE_NUMBERS.type, [lane ^ shift for lane in range(LANES)])
        values = builder.fadd(values, builder.shuffle_vector(values, values, order))
    return values


@intrinsic
def half_sums(_: Any, value: Any) -> Any:
    """In each lane, the sum of its half of the vector."""
    return operation(value, (value,), lambda _, builder, x: _add_neighbours(builder, x, LANES // 2))


@intrinsic
def lane_sum(_: Any, value: Any) -> Any:
    """The float64 sum of the lanes."""

    def emit(context: Any, builder: Any, source: Any) -> Any:
        wide = as_vector(context, builder, source, value, types.float64)
        return builder.extract_element(_add_neighbours(builder, wide, LANES), INT32(0))

    return operation(types.float64, (value,), emit)


@inline
def larger(a: Any, b: Any) -> Any:
    return where(a > b, a, b)


@inline
def smaller(a: Any, b: Any) -> Any:
    return where(a < b, a, b)
