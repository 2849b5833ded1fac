"""Parts of a lattice, stored without the cells that do not matter."""

from functools import cached_property, lru_cache
from math import prod
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

Box = tuple[range, ...]
"""A block of cells, as one range an axis."""

_FAR = 2**60


def box_shape(box: Box) -> tuple[int, ...]:
    return tuple(map(len, box))


def box_slices(box: Box) -> tuple[slice, ...]:
    return tuple(slice(axis.start, axis.stop) for axis in box)


def in_three_axes(values: Any, fill: int) -> list[int]:
    """Compiled kernels see every lattice as 3-D, with leading axes of one cell."""
    return [fill] * (3 - len(values)) + list(values)


class Region:
    """One run of cells along the last axis in each row of a box.

    Values on a region are *packed*: the runs follow each other in one flat axis. An l1 ball
    fills a half of its box in 2-D and a sixth in 3-D, so packing saves that much work.
    `first` and `stop` bound each row's run, counted from the edge of the box.
    """

    def __init__(self, box: Box, first: NDArray[Any] | int, stop: NDArray[Any] | int) -> None:
        self.box, self.shape = box, box_shape(box)
        lengths = np.broadcast_to(np.maximum(stop - first, 0), self.shape[:-1]).ravel()
        self.runs = np.zeros((len(lengths) + 1, 2), np.int64)  # packed offset, first column
        self.runs[1:, 0] = lengths.cumsum()
        self.runs[:-1, 1] = np.where(lengths > 0, np.ravel(first), 0)
        self.size = int(self.runs[-1, 0])
        self.is_box = self.size == prod(self.shape)
        corner = [axis.start for axis in box]
        self.outline = np.array([in_three_axes(corner, 0), in_three_axes(self.shape, 1)], np.int64)

    @staticmethod
    @lru_cache(maxsize=16)
    def whole(shape: tuple[int, ...]) -> "Region":
        return Region(tuple(map(range, shape)), 0, shape[-1])

    @staticmethod
    def around(mask: NDArray[np.bool_]) -> "Region":
        """The smallest region that holds the true cells of a mask."""
        axes = set(range(mask.ndim))
        used = [np.flatnonzero(mask.any(tuple(axes - {axis}))) for axis in range(mask.ndim)]
        box = tuple(range(cells[0], cells[-1] + 1) for cells in used)
        mask = mask[box_slices(box)]
        stop = mask.shape[-1] - mask[..., ::-1].argmax(-1)
        return Region(box, mask.argmax(-1), stop * mask.any(-1))

    def widen(self, shape: tuple[int, ...], periodic: bool) -> "Region":
        """A region that holds every cell within one step of this one, in a lattice of `shape`."""
        if self.size == prod(shape):
            return self
        wide = tuple(range(axis.start - 1, axis.stop + 1) for axis in self.box)
        box = tuple(
            range(max(a.start, 0), min(a.stop, n)) for a, n in zip(wide, shape, strict=True)
        )
        if periodic and box != wide:
            box = tuple(a if a == b else range(n) for a, b, n in zip(box, wide, shape, strict=True))
            return Region(box, 0, len(box[-1]))

        lengths, first = np.diff(self.runs[:, 0]), self.runs[:-1, 1] + self.box[-1].start
        # Negating the stops lets one minimum push both ends outwards.
        ends = np.where(lengths > 0, [first, -(first + lengths)], _FAR)
        rows = range(1, len(shape))
        margins = [(0, 0)] + [(1, 1)] * len(rows)
        ends = np.pad(ends.reshape(2, *self.shape[:-1]), margins, constant_values=_FAR)
        ends = np.min([ends - 1, *(np.roll(ends, k, axis) for axis in rows for k in (-1, 1))], 0)
        ends = ends[:, *box_slices(relative_box(box, wide)[:-1])]
        edge = box[-1]
        return Region(
            box, np.maximum(ends[0] - edge.start, 0), np.minimum(-ends[1] - edge.start, len(edge))
        )

    @cached_property
    def _index(self) -> Tensor:
        """The flat place in the box of each packed cell."""
        offsets, first = self.runs[:, 0], self.runs[:-1, 1]
        jumps = np.arange(len(first)) * self.shape[-1] + first - offsets[:-1]
        return torch.from_numpy(np.repeat(jumps, np.diff(offsets)) + np.arange(self.size))

    def coordinates(self, places: NDArray[Any]) -> NDArray[Any]:
        """Packed places [n] -> lattice coordinates [n, ndim]."""
        rows = np.searchsorted(self.runs[:, 0], places, side="right") - 1
        flat = rows * self.shape[-1] + self.runs[rows, 1] + places - self.runs[rows, 0]
        corner = self.outline[0, -len(self.box) :]
        return np.stack(np.unravel_index(flat, self.shape), -1) + corner  # type: ignore[no-any-return]

    def pack(self, values: Tensor) -> Tensor:
        """[fields, *box] -> [fields, size]."""
        flat = values.flatten(1)
        return flat if self.is_box else flat.index_select(1, self._index.to(values.device))

    def unpack(self, values: Tensor, fill: float) -> Tensor:
        """[fields, size] -> [fields, *box]."""
        if not self.is_box:
            empty = values.new_full((len(values), prod(self.shape)), fill)
            values = empty.index_copy(1, self._index.to(values.device), values)
        return values.unflatten(1, self.shape)

    def take(self, values: Tensor) -> Tensor:
        """[fields, *lattice] -> [fields, size]."""
        return self.pack(values[:, *box_slices(self.box)])

    def restrict(self, terms: Tensor, shape: tuple[int, ...]) -> Tensor:
        """A table with one column, or one for each site of the lattice, on this region."""
        return terms if terms.shape[1] == 1 else self.take(terms.unflatten(1, shape))

    def spread(self, values: Tensor, shape: tuple[int, ...], fill: float) -> Tensor:
        """[fields, size] -> [fields, *lattice]."""
        boxed = self.unpack(values, fill)
        if shape == self.shape:
            return boxed
        result = values.new_full((len(values), *shape), fill)
        result[:, *box_slices(self.box)] = boxed
        return result


def relative_box(box: Box, outer: Box) -> Box:
    """A box counted from the corner of another."""
    return tuple(
        range(a.start - b.start, a.stop - b.start) for a, b in zip(box, outer, strict=True)
    )
