"""Where a field and its ball sums lie in a stream: the padded field, read in raster order."""

from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .regions import box_shape, in_three_axes, relative_box
from .specs import Balls

_LARGEST_BLOCK = 2**17  # of offsets around a ball, beyond which listing its cells takes too long

VIEW = np.dtype(
    [("origin", np.int64)]
    + [(name, np.int64, (3,)) for name in ("stride", "start", "count", "size")]
)
"""Where a block of a box lies in the stream. Indices outside `size` wrap around."""


def views(
    balls: Balls, part: Balls, offsets: list[range], strides: list[int], latency: int
) -> list[tuple[Any, ...]]:
    """Of the cells that some of the balls hold, and of their sums, `latency` cells late."""

    def view(origin: int, box: Sequence[range], shape: Sequence[int]) -> tuple[Any, ...]:
        start, count = [axis.start for axis in box], [len(axis) for axis in box]
        return origin, *map(in_three_axes, (strides, start, count, shape), (0, 0, 1, 1))

    read = [part.reach(axis, steps)[1] for axis, steps in enumerate(offsets)]
    ahead = relative_box(part.centres, tuple(read))
    origin = latency + sum(axis.start * by for axis, by in zip(ahead, strides, strict=True))
    written = relative_box(part.centres, balls.centres)
    return [view(0, read, balls.shape), view(origin, written, box_shape(balls.centres))]


def ball_steps(offsets: list[range], strides: list[int], radius: int) -> NDArray[np.int64] | None:
    """The distance in the stream from a centre to each cell of its ball, unless there are many."""
    if prod(map(len, offsets)) > _LARGEST_BLOCK:
        return None
    steps = np.ix_(*offsets)
    return np.extract(sum(map(np.abs, steps)) <= radius, sum(map(np.multiply, steps, strides)))


def differenced(ball: NDArray[np.int64], lags: tuple[int, int], group: int) -> NDArray[np.int64]:
    """The taps that give a ball's sum, from the running sum at both lags: [added or not, taps].

    Spare taps, which cancel, fill up the last group.
    """
    places, which = np.unique(ball - np.c_[[0, *lags, sum(lags)]], return_inverse=True)
    weights = np.bincount(which.ravel(), np.repeat([1, -1, -1, 1], len(ball))).astype(int)
    sides = np.array([places.repeat(np.maximum(sign * weights, 0)) for sign in (1, -1)])
    return np.pad(sides, [(0, 0), (0, -sides.shape[1] % group)])
