"""A vector type for Numba: `LANES` numbers with the usual operators.

LLVM maps it onto whatever the processor has (AVX-512, AVX2, NEON). Unlike automatic
vectorisation it also covers short rows and loops over a variable list of taps. A scalar that
meets a vector is converted to the vector's type. Indices are not checked.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import njit, types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

LANES = 16

# Kernels allocate nothing, so they can do without reference counting.
kernel: Callable[..., Any] = njit(nogil=True, cache=True, error_model="numpy", _nrt=False)
inline: Callable[..., Any] = njit(
    forceinline=True, error_model="numpy", _nrt=False, no_cpython_wrapper=True
)

_INT32 = ir.IntType(32)
_LANE_NUMBERS = ir.Constant(ir.VectorType(_INT32, LANES), list(range(LANES)))


class Vector(types.Type):  # type: ignore[misc]
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(name=f"Vector({dtype})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, vector: Vector) -> None:
        lane = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(lane, LANES))


def _operation(result: Any, arguments: tuple[Any, ...], emit: Callable[..., Any]) -> Any:
    """The (signature, code generator) pair of an intrinsic."""
    return result(*arguments), lambda context, builder, _, values: emit(context, builder, *values)


def _is_float(dtype: Any) -> bool:
    return isinstance(dtype, types.Float)


def _suffix(dtype: Any) -> str:
    return f"v{LANES}{'f' if _is_float(dtype) else 'i'}{getattr(dtype, 'bitwidth', 1)}"


def _call(builder: Any, name: str, result: Any, *values: Any) -> Any:
    signature = ir.FunctionType(result, [value.type for value in values])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), values)


def _repeat(builder: Any, scalar: Any) -> Any:
    empty = ir.Constant(ir.VectorType(scalar.type, LANES), ir.Undefined)
    first = builder.insert_element(empty, scalar, _INT32(0))
    return builder.shuffle_vector(first, empty, ir.Constant(_LANE_NUMBERS.type, None))


def _as_vector(context: Any, builder: Any, value: Any, kind: Any, dtype: Any) -> Any:
    if not isinstance(kind, Vector):
        return _repeat(builder, context.cast(builder, value, kind, dtype))
    if kind.dtype == dtype:
        return value
    wider = dtype.bitwidth > kind.dtype.bitwidth
    convert = {
        (True, True): builder.fpext if wider else builder.fptrunc,
        (True, False): builder.fptosi,
        (False, True): builder.sitofp,
        (False, False): builder.sext if wider else builder.trunc,
    }[_is_float(kind.dtype), _is_float(dtype)]
    return convert(value, context.get_value_type(Vector(dtype)))


@intrinsic
def vector(_: Any, value: Any, like: Any) -> Any:
    """A scalar or vector as a vector of the type of `like`: a NumPy type, array or vector."""

    def emit(context: Any, builder: Any, source: Any, _: Any) -> Any:
        return _as_vector(context, builder, source, value, like.dtype)

    return _operation(Vector(like.dtype), (value, like), emit)


@intrinsic
def reinterpret(_: Any, value: Any, like: Any) -> Any:
    """The same bits, read as another type of the same width."""

    def emit(context: Any, builder: Any, source: Any, _: Any) -> Any:
        return builder.bitcast(source, context.get_value_type(Vector(like.dtype)))

    return _operation(Vector(like.dtype), (value, like), emit)


@intrinsic
def lanes(_: Any) -> Any:
    """0, 1, ..., LANES - 1."""
    return _operation(Vector(types.int32), (), lambda *_: _LANE_NUMBERS)


def _address(context: Any, builder: Any, kind: Any, array: Any, start: Any) -> Any:
    first = builder.gep(context.make_array(kind)(context, builder, array).data, [start])
    return builder.bitcast(first, context.get_value_type(Vector(kind.dtype)).as_pointer())


def _first_lanes(builder: Any, count: Any) -> Any:
    return builder.icmp_signed("<", _LANE_NUMBERS, _repeat(builder, builder.trunc(count, _INT32)))


@intrinsic
def load(_: Any, array: Any, start: Any) -> Any:
    """The vector at a flat index of a contiguous array."""

    def emit(context: Any, builder: Any, *values: Any) -> Any:
        return builder.load(_address(context, builder, array, *values), align=1)

    return _operation(Vector(array.dtype), (array, types.intp), emit)


@intrinsic
def store(_: Any, array: Any, start: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, target: Any, index: Any, source: Any) -> None:
        converted = _as_vector(context, builder, source, value, array.dtype)
        builder.store(converted, _address(context, builder, array, target, index), align=1)

    return _operation(types.void, (array, types.intp, value), emit)


@intrinsic
def prefetch(_: Any, array: Any, start: Any) -> Any:
    """Start to fetch a cache line. The index may lie outside the array."""

    def emit(context: Any, builder: Any, *values: Any) -> None:
        address = builder.bitcast(_address(context, builder, array, *values), cgutils.voidptr_t)
        _call(builder, "llvm.prefetch.p0", ir.VoidType(), address, _INT32(0), _INT32(3), _INT32(1))

    return _operation(types.void, (array, types.intp), emit)


@intrinsic
def _load_first(_: Any, array: Any, start: Any, count: Any, fill: Any) -> Any:
    def emit(context: Any, builder: Any, source: Any, index: Any, number: Any, rest: Any) -> Any:
        address = _address(context, builder, array, source, index)
        rest = _as_vector(context, builder, rest, fill, array.dtype)
        name = f"llvm.masked.load.{_suffix(array.dtype)}.p0"
        return _call(
            builder, name, rest.type, address, _INT32(1), _first_lanes(builder, number), rest
        )

    return _operation(Vector(array.dtype), (array, types.intp, types.intp, fill), emit)


@intrinsic
def _store_first(_: Any, array: Any, start: Any, count: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, target: Any, index: Any, number: Any, new: Any) -> None:
        address = _address(context, builder, array, target, index)
        new = _as_vector(context, builder, new, value, array.dtype)
        name = f"llvm.masked.store.{_suffix(array.dtype)}.p0"
        _call(builder, name, ir.VoidType(), new, address, _INT32(1), _first_lanes(builder, number))

    return _operation(types.void, (array, types.intp, types.intp, value), emit)


@intrinsic
def _keep_loop_rolled(_: Any) -> Any:
    """Stop LLVM from unrolling the enclosing loop, which on short rows costs more than it saves."""

    def emit(context: Any, builder: Any) -> None:
        nothing = ir.InlineAsm(ir.FunctionType(ir.VoidType(), []), "", "", side_effect=True)
        builder.call(nothing, [], attrs=("convergent",))

    return _operation(types.void, (), emit)


@inline
def first_aligned(array: Any) -> Any:
    """The first index from which vectors split no cache line."""
    return np.intp(-(array.ctypes.data // array.itemsize) % LANES)


@inline
def load_until(array: Any, start: int, stop: int, fill: float) -> Any:
    """Like `load`, with `fill` in the lanes from index `stop` on, which are not read."""
    if stop - start >= LANES:
        return load(array, start)
    _keep_loop_rolled()
    return _load_first(array, start, stop - start, fill)


@inline
def store_until(array: Any, start: int, stop: int, value: Any) -> None:
    if stop - start >= LANES:
        store(array, start, value)
    else:
        _keep_loop_rolled()
        _store_first(array, start, stop - start, value)


@intrinsic
def transpose(_: Any, tile: Any) -> Any:
    """Transpose the first `LANES` vectors of an array, in place."""

    def emit(context: Any, builder: Any, array: Any) -> None:
        starts = [context.get_constant(types.intp, k * LANES) for k in range(LANES)]
        addresses = [_address(context, builder, tile, array, start) for start in starts]
        rows, half = [builder.load(address, align=1) for address in addresses], LANES // 2
        zips = [[k // 2 + k % 2 * LANES + start for k in range(LANES)] for start in (0, half)]
        for _ in range(half.bit_length()):
            rows = [
                builder.shuffle_vector(a, b, ir.Constant(_LANE_NUMBERS.type, order))
                for a, b in zip(rows[:half], rows[half:], strict=True)
                for order in zips
            ]
        for row, address in zip(rows, addresses, strict=True):
            builder.store(row, address, align=1)

    return _operation(types.void, (tile,), emit)


@intrinsic
def where(_: Any, condition: Any, chosen: Any, other: Any) -> Any:
    dtype = (chosen if isinstance(chosen, Vector) else other).dtype

    def emit(context: Any, builder: Any, mask: Any, yes: Any, no: Any) -> Any:
        yes = _as_vector(context, builder, yes, chosen, dtype)
        return builder.select(mask, yes, _as_vector(context, builder, no, other, dtype))

    return _operation(Vector(dtype), (condition, chosen, other), emit)


def _define_operator(symbols: tuple[Any, ...], on_floats: str, on_integers: str) -> None:
    compares = not on_integers.rstrip("_").isalpha()

    @intrinsic
    def apply(_: Any, left: Any, right: Any) -> Any:
        dtype = (left if isinstance(left, Vector) else right).dtype

        def emit(context: Any, builder: Any, a: Any, b: Any) -> Any:
            a = _as_vector(context, builder, a, left, dtype)
            b = _as_vector(context, builder, b, right, dtype)
            if compares:
                compare = builder.fcmp_ordered if _is_float(dtype) else builder.icmp_signed
                return compare(on_integers, a, b)
            if _is_float(dtype):  # may fuse into multiply-adds; NaN and inf keep their meaning
                return getattr(builder, on_floats)(a, b, flags=("contract",))
            return getattr(builder, on_integers)(a, b)

        return _operation(Vector(types.boolean if compares else dtype), (left, right), emit)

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
_define_operator((operator.and_,), "", "and_")
_define_operator((operator.or_,), "", "or_")
_define_operator((operator.xor,), "", "xor")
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
            return _call(builder, f"llvm.{name}.{_suffix(value.dtype)}", result, source)

        return _operation(value.dtype if reduces else value, (value,), emit)

    return apply


absolute = _define_function("fabs")
rint = _define_function("rint")
sqrt = _define_function("sqrt")
any_lane = _define_function("vector.reduce.or", reduces=True)
largest_lane = _define_function("vector.reduce.fmax", reduces=True)
smallest_lane = _define_function("vector.reduce.fmin", reduces=True)


@intrinsic
def lane_sum(_: Any, value: Any) -> Any:
    """The float64 sum of the lanes."""

    def emit(context: Any, builder: Any, source: Any) -> Any:
        wide = _as_vector(context, builder, source, value, types.float64)
        for shift in (LANES >> k for k in range(1, LANES.bit_length())):
            order = ir.Constant(_LANE_NUMBERS.type, [lane ^ shift for lane in range(LANES)])
            wide = builder.fadd(wide, builder.shuffle_vector(wide, wide, order))
        return builder.extract_element(wide, _INT32(0))

    return _operation(types.float64, (value,), emit)


@inline
def larger(a: Any, b: Any) -> Any:
    return where(a > b, a, b)


@inline
def smaller(a: Any, b: Any) -> Any:
    return where(a < b, a, b)


@inline
def term(terms: Any, row: int, start: int) -> Any:
    """A row of a table with one column for each cell, or one for all cells."""
    if terms.shape[1] == 1:
        return vector(terms[row, 0], terms)
    return load_until(terms[row], start, terms.shape[1], 0)
