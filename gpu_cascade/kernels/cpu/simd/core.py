"""The vector type, how code that uses it is compiled, and helpers that emit LLVM for it."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import njit, types
from numba.core import cgutils
from numba.extending import models, register_model

LANES = 16

# Compiled code allocates nothing, so it can do without reference counting.
_OPTIONS = {"error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
kernel: Callable[..., Any] = njit(nogil=True, cache=True, **_OPTIONS)
"""For functions that Python calls."""
routine: Callable[..., Any] = njit(no_cpython_wrapper=True, **_OPTIONS)
inline: Callable[..., Any] = njit(no_cpython_wrapper=True, forceinline=True, **_OPTIONS)
macro: Callable[..., Any] = njit(inline="always", **_OPTIONS)
"""For functions that return a view, which without reference counts no real call can do."""

INT32 = ir.IntType(32)
LANE_NUMBERS = ir.Constant(ir.VectorType(INT32, LANES), list(range(LANES)))


class Vector(types.Type):  # type: ignore[misc]
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(name=f"Vector({dtype})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, vector: Vector) -> None:
        lane = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(lane, LANES))


def operation(result: Any, arguments: tuple[Any, ...], emit: Callable[..., Any]) -> Any:
    """The (signature, code generator) pair of an intrinsic."""
    return result(*arguments), lambda context, builder, _, values: emit(context, builder, *values)


def is_float(dtype: Any) -> bool:
    return isinstance(dtype, types.Float)


def type_suffix(dtype: Any) -> str:
    return f"v{LANES}{'f' if is_float(dtype) else 'i'}{getattr(dtype, 'bitwidth', 1)}"


def call(builder: Any, name: str, result: Any, *values: Any) -> Any:
    signature = ir.FunctionType(result, [value.type for value in values])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), values)


def repeat(builder: Any, scalar: Any) -> Any:
    empty = ir.Constant(ir.VectorType(scalar.type, LANES), ir.Undefined)
    first = builder.insert_element(empty, scalar, INT32(0))
    return builder.shuffle_vector(first, empty, ir.Constant(LANE_NUMBERS.type, None))


def as_vector(context: Any, builder: Any, value: Any, kind: Any, dtype: Any) -> Any:
    if not isinstance(kind, Vector):
        return repeat(builder, context.cast(builder, value, kind, dtype))
    if kind.dtype == dtype:
        return value
    wider = dtype.bitwidth > kind.dtype.bitwidth
    convert = {
        (True, True): builder.fpext if wider else builder.fptrunc,
        (True, False): builder.fptosi,
        (False, True): builder.sitofp,
        (False, False): builder.sext if wider else builder.trunc,
    }[is_float(kind.dtype), is_float(dtype)]
    return convert(value, context.get_value_type(Vector(dtype)))
