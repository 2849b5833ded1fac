"""Where a field and its ball sums lie in a stream: the padded field, read in raster order."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .regions import box_shape, in_three_axes, relative_box
from .specs import Balls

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
