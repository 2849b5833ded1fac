"""Uninitialised arrays for the kernels. They come from NumPy, which asks for huge pages."""

import weakref
from collections import deque
from ctypes import addressof, c_char
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

_LINE, _FEW_CELLS = 64, 2**14
_SIZES = [2**k for k in range(19, 27)]
_spare: dict[int, deque[NDArray[np.uint8]]] = {size: deque(maxlen=2) for size in _SIZES}


def aligned(shape: tuple[int, ...], dtype: Any, few: int = _FEW_CELLS) -> NDArray[Any]:
    """An array that, unless it has few cells, starts a cache line, so that vectors split none."""
    if (cells := prod(shape)) < few:
        return np.empty(shape, dtype)
    return _within(np.empty(cells * np.dtype(dtype).itemsize + _LINE, np.uint8), shape, dtype)


def recycled(shape: tuple[int, ...], dtype: Any) -> NDArray[Any]:
    """An array whose memory is lent out again once it dies, so keep no NumPy view of it.

    Fresh pages would cost a fifth of a Monte Carlo frame.
    """
    size = 1 << (prod(shape) * np.dtype(dtype).itemsize + _LINE).bit_length()
    if size not in _spare:
        return np.empty(shape, dtype)
    try:
        block = _spare[size].pop()
    except IndexError:
        block = np.empty(size, np.uint8)
    weakref.finalize(array := _within(block, shape, dtype), _spare[size].append, block)
    return array


def _within(block: NDArray[np.uint8], shape: tuple[int, ...], dtype: Any) -> NDArray[Any]:
    return np.ndarray(shape, dtype, block, -addressof(c_char.from_buffer(block.data)) % _LINE)
