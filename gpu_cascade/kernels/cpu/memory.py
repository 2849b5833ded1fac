"""Arrays whose memory is used again, because fresh pages cost a fifth of a Monte Carlo frame."""

import weakref
from collections import deque
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

_SIZES = [2**k for k in range(19, 26)]
_spare: dict[int, deque[NDArray[np.uint8]]] = {size: deque(maxlen=2) for size in _SIZES}


def recycled(shape: tuple[int, ...], dtype: type) -> NDArray[Any]:
    """An uninitialised array. Its memory is lent out again once it dies, so keep no NumPy view."""
    size = 1 << (prod(shape) * np.dtype(dtype).itemsize - 1).bit_length()
    if size not in _spare:
        return np.empty(shape, dtype)
    try:
        block = _spare[size].pop()
    except IndexError:
        block = np.empty(size, np.uint8)
    array: NDArray[Any] = np.ndarray(shape, dtype, block)
    weakref.finalize(array, _spare[size].append, block)
    return array
