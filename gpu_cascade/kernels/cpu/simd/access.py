"""Moving vectors to and from contiguous arrays. Indices are flat, and are not checked."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from .arithmetic import vector
from .core import (
    INT32,
    LANE_NUMBERS,
    LANES,
    Vector,
    as_vector,
    call,
    inline,
    operation,
    repeat,
    type_suffix,
)


def _address(context: Any, builder: Any, kind: Any, array: Any, start: Any) -> Any:
    first = builder.gep(context.make_array(kind)(context, builder, array).data, [start])
    return builder.bitcast(first, context.get_value_type(Vector(kind.dtype)).as_pointer())


def _first_lanes(builder: Any, count: Any) -> Any:
    return builder.icmp_signed("<", LANE_NUMBERS, repeat(builder, builder.trunc(count, INT32)))


@intrinsic
def load(_: Any, array: Any, start: Any) -> Any:
    """The vector at a flat index of a contiguous array."""

    def emit(context: Any, builder: Any, *values: Any) -> Any:
        return builder.load(_address(context, builder, array, *values), align=1)

    return operation(Vector(array.dtype), (array, types.intp), emit)


@intrinsic
def store(_: Any, array: Any, start: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, target: Any, index: Any, source: Any) -> None:
        converted = as_vector(context, builder, source, value, array.dtype)
        builder.store(converted, _address(context, builder, array, target, index), align=1)

    return operation(types.void, (array, types.intp, value), emit)


@intrinsic
def load_first(_: Any, array: Any, start: Any, count: Any, fill: Any) -> Any:
    """Like `load`, with `fill` after the first `count` lanes, which alone are read."""

    def emit(context: Any, builder: Any, source: Any, index: Any, number: Any, rest: Any) -> Any:
        address = _address(context, builder, array, source, index)
        rest = as_vector(context, builder, rest, fill, array.dtype)
        name = f"llvm.masked.load.{type_suffix(array.dtype)}.p0"
        return call(
            builder, name, rest.type, address, INT32(1), _first_lanes(builder, number), rest
        )

    return operation(Vector(array.dtype), (array, types.intp, types.intp, fill), emit)


@intrinsic
def _store_first(_: Any, array: Any, start: Any, count: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, target: Any, index: Any, number: Any, new: Any) -> None:
        address = _address(context, builder, array, target, index)
        new = as_vector(context, builder, new, value, array.dtype)
        name = f"llvm.masked.store.{type_suffix(array.dtype)}.p0"
        call(builder, name, ir.VoidType(), new, address, INT32(1), _first_lanes(builder, number))

    return operation(types.void, (array, types.intp, types.intp, value), emit)


@intrinsic
def fetch_and_add(_: Any, counter: Any, amount: Any) -> Any:
    """Add atomically to the first entry of an int64 array. Returns its value before."""

    def emit(context: Any, builder: Any, array: Any, value: Any) -> Any:
        address = context.make_array(counter)(context, builder, array).data
        return builder.atomic_rmw("add", address, value, "monotonic")

    return operation(types.int64, (counter, types.int64), emit)


@inline
def first_aligned(array: Any) -> Any:
    """The first index from which vectors split no cache line."""
    return np.intp(-(array.ctypes.data // array.itemsize) % LANES)


@inline
def load_until(array: Any, start: int, stop: int, fill: float) -> Any:
    """Like `load`, with `fill` in the lanes from index `stop` on, which are not read."""
    if stop - start >= LANES:
        return load(array, start)
    return load_first(array, start, stop - start, fill)


@inline
def store_until(array: Any, start: int, stop: int, value: Any) -> None:
    if stop - start >= LANES:
        store(array, start, value)
    else:
        _store_first(array, start, stop - start, value)


@inline
def term(terms: Any, row: int, start: int) -> Any:
    """A row of a table with one column for each cell, or one for all cells."""
    if terms.shape[1] == 1:
        return vector(terms[row, 0], terms)
    return load_until(terms[row], start, terms.shape[1], 0)
