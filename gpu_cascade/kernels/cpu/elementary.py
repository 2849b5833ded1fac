"""Elementary functions of vectors, by range reduction and Taylor series."""

import math
from typing import Any

import numpy as np
from numba.extending import overload

from .simd.arithmetic import larger, reinterpret, rint, vector, where
from .simd.core import inline

_LOG2 = math.log(2)
_ROOT_HALF_BITS = int(np.float32(math.sqrt(0.5)).view(np.int32))
_ATANH = tuple(1 / k for k in (9, 7, 5, 3, 1))
_SINE = tuple((-1) ** k / math.factorial(2 * k + 1) for k in reversed(range(6)))
_COSINE = tuple((-1) ** k / math.factorial(2 * k) for k in reversed(range(7)))


@inline
def _horner(x: Any, coefficients: tuple[float, ...]) -> Any:
    result = vector(coefficients[0], x)
    for k in range(1, len(coefficients)):
        result = result * x + coefficients[k]
    return result


def exp(x: Any) -> Any:
    """exp of x <= 0, and zero well before the result would be a slow, subnormal number."""
    raise NotImplementedError("only for compiled code")


@overload(exp, strict=False, jit_options={"forceinline": True})
def _exp(x: Any) -> Any:
    degree, integer, mantissa, bias = {32: (6, np.int32, 23, 127), 64: (12, np.int64, 52, 1023)}[
        x.dtype.bitwidth
    ]
    series = tuple(_LOG2**k / math.factorial(k) for k in reversed(range(degree + 1)))
    least = 16 - bias

    def compiled(x: Any) -> Any:
        power = larger(x * (1 / _LOG2), least)
        whole = rint(power)
        scale = reinterpret((vector(whole, integer) + bias) << mantissa, x)
        return where(power > least, _horner(power - whole, series) * scale, 0)

    return compiled


@inline
def log(x: Any) -> Any:
    """log of positive, normal float32 numbers."""
    bits = reinterpret(x, np.int32)
    exponent = (bits - _ROOT_HALF_BITS) >> 23
    near_one = reinterpret(bits - (exponent << 23), x)
    ratio = (near_one - 1) / (near_one + 1)
    return (ratio + ratio) * _horner(ratio * ratio, _ATANH) + vector(exponent, x) * _LOG2


@inline
def cos_and_sin(angle: Any) -> tuple[Any, Any]:
    """Of float32 angles between -pi/2 and pi/2."""
    square = angle * angle
    return _horner(square, _COSINE), angle * _horner(square, _SINE)
