"""Parts of a lattice, stored without the cells that do not matter."""

from functools import cached_property, lru_cache
from itertools import product
from math import prod
from typing import Any, Literal

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ..tensors import send

Box = tuple[range, ...]
"""A block of cells, as one range an axis."""

SMALL = 2**17
"""What follows from a region of up to this many cells is cached, for the next batch of trials."""

_Table = Literal["index", "places_in_box", "points", "runs", "outline"]
_FAR = 2**60
_SHORT_ROW, _MOST_LISTED = 64, 2**20


def box_shape(box: Box) -> tuple[int, ...]:
    return tuple(map(len, box))


def box_slices(box: Box) -> tuple[slice, ...]:
    return tuple(slice(axis.start, axis.stop) for axis in box)


def in_three_axes(values: Any, fill: int) -> list[int]:
    """Compiled kernels see every lattice as 3-D, with leading axes of one cell."""
    return [fill] * (3 - len(values)) + list(values)


def pick_cells(fields: Tensor, places: Tensor, fill: float | None = None) -> Tensor:
    """fields[:, places], where the place after the last holds `fill`.

    If the fields are interleaved in memory, so are the results, and each place is one quick copy.
    """
    axis = int(fields.stride(0) != 1 or fields.stride(1) == 1)
    cells = fields.movedim(1, axis)
    if fill is not None:
        cells = torch.cat([cells, torch.full_like(cells.narrow(axis, 0, 1), fill)], axis)
    return cells.index_select(axis, places).movedim(axis, 1)


class Region:
    """One run of cells along the last axis in each row of a box.

    Values on a region are *packed*: the runs follow each other in one flat axis. An l1 ball
    fills a half of its box in 2-D and a sixth in 3-D, so packing saves that much work.
    `first` and `stop` bound each row's run, counted from the edge of the box.
    """

    def __init__(self, box: Box, first: NDArray[Any] | int, stop: NDArray[Any] | int) -> None:
        self.box, self.shape = box, box_shape(box)
        self.runs = np.zeros((prod(self.shape[:-1]) + 1, 2), np.int64)  # offset, first column
        self.runs[1:, 0] = np.maximum(stop - first, 0).ravel()
        self.runs[:-1, 1] = np.where(stop > first, first, 0).ravel()
        self.runs[:, 0] = self.runs[:, 0].cumsum()
        self.size = int(self.runs[-1, 0])
        self.is_box = self.size == prod(self.shape)
        corner = [axis.start for axis in box]
        self.outline = np.array([in_three_axes(corner, 0), in_three_axes(self.shape, 1)], np.int64)
        self._tables: dict[tuple[str, torch.device], Tensor] = {}

    @cached_property
    def _key(self) -> tuple[Box, bytes]:
        return self.box, self.runs.tobytes()

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Region) and self._key == other._key)

    def __hash__(self) -> int:
        return hash(self._key)

    @staticmethod
    @lru_cache(maxsize=16)
    def whole(shape: tuple[int, ...]) -> "Region":
        return Region(tuple(map(range, shape)), 0, shape[-1])

    @staticmethod
    def around(mask: NDArray[np.bool_]) -> "Region":
        """The smallest region that holds the true cells of a mask."""
        if mask.size <= SMALL:
            return _cached_around(mask.shape, np.packbits(mask).tobytes())
        return _around(mask)

    def widened_box(self, steps: int, shape: tuple[int, ...]) -> tuple[Box, Box]:
        """The box with a margin, and the part of that within a lattice of `shape`."""
        wide = tuple([range(axis.start - steps, axis.stop + steps) for axis in self.box])
        ends = zip(wide, shape, strict=True)
        return wide, tuple([range(max(axis.start, 0), min(axis.stop, n)) for axis, n in ends])

    def reaches_round(self, periods: tuple[int, ...]) -> bool:
        """Whether the short way between two of its cells may cross the seam of a torus."""
        return any(0 < period < 2 * (n - 1) for n, period in zip(self.shape, periods, strict=True))

    def widen(self, shape: tuple[int, ...], periodic: bool) -> "Region":
        """A region that holds every cell within one step of this one, in a lattice of `shape`."""
        if self.size == prod(shape):
            return self
        return (_cached_widen if self.size <= SMALL else Region._widen)(self, shape, periodic)

    def _widen(self, shape: tuple[int, ...], periodic: bool) -> "Region":
        wide, box = self.widened_box(1, shape)
        if periodic and box != wide:
            box = tuple(a if a == b else range(n) for a, b, n in zip(box, wide, shape, strict=True))
            return Region(box, 0, len(box[-1]))

        # Negating the stops lets one minimum push both ends of the runs outwards.
        lengths = self.runs[1:, 0] - self.runs[:-1, 0]
        first = self.runs[:-1, 1] + self.box[-1].start
        own = np.where(lengths > 0, [first, -first - lengths], _FAR).reshape(2, *self.shape[:-1])
        ends, middle = np.full((2, *box_shape(wide)[:-1]), _FAR), [slice(1, -1)] * (len(box) - 1)
        ends[:, *middle] = own - 1
        for axis, side in product(range(len(middle)), (slice(2, None), slice(-2))):
            neighbours = ends[:, *middle[:axis], side, *middle[axis + 1 :]]
            np.minimum(neighbours, own, out=neighbours)
        first, stop = ends[:, *box_slices(relative_box(box, wide)[:-1])]
        left, right = box[-1].start, box[-1].stop
        return Region(box, np.maximum(first, left) - left, np.minimum(-stop, right) - left)

    @cached_property
    def index(self) -> NDArray[np.int64]:
        """The flat place in the box of each packed cell."""
        offsets, first = self.runs[:, 0], self.runs[:-1, 1]
        jumps = np.arange(len(first)) * self.shape[-1] + first - offsets[:-1]
        return np.repeat(jumps, np.diff(offsets)) + np.arange(self.size)

    @cached_property
    def listing(self) -> NDArray[np.float32]:
        """[3, size]: each cell's place in the box, if rows are too short to take one by one."""
        is_listed = self.size <= min(_MOST_LISTED, _SHORT_ROW * (len(self.runs) - 1))
        places = np.unravel_index(self.index if is_listed else np.arange(0), self.outline[1])
        return np.array(places, np.float32)

    @property
    def places_in_box(self) -> NDArray[np.int64]:
        """The packed place of each cell of the flat box, or `size` where there is none."""
        places = np.full(prod(self.shape), self.size)
        places[self.index] = np.arange(self.size)
        return places

    @property
    def points(self) -> NDArray[np.int64]:
        """[3, size]: the lattice coordinates of each packed cell."""
        return np.array(np.unravel_index(self.index, self.outline[1])) + self.outline[0, :, None]

    def table(self, name: _Table, device: torch.device) -> Tensor:
        """One of the region's arrays, sent to a device once, as int32 where that holds it."""
        if (name, device) not in self._tables:
            narrow = max(prod(self.shape), *(axis.stop for axis in self.box)) < 2**31
            array = getattr(self, name).astype(np.int32 if narrow else np.int64)
            self._tables[name, device] = send(array, device)
        return self._tables[name, device]

    def coordinates(self, places: Tensor) -> Tensor:
        """Packed places [n] -> lattice coordinates [n, ndim]."""
        flat, found = places, []
        if not self.is_box:
            flat = self.table("index", places.device).index_select(0, places).long()
        for axis in self.box[:0:-1]:
            found.append(flat % len(axis) + axis.start)
            flat = flat // len(axis)
        return torch.stack([flat + self.box[0].start, *reversed(found)], -1)

    def places(self, coordinates: list[Tensor]) -> tuple[Tensor, Tensor]:
        """Lattice coordinates, one tensor an axis -> packed places, and which of those are real."""
        *outer, x = (at - axis.start for at, axis in zip(coordinates, self.box, strict=True))
        row, held = x.new_zeros(1), x.new_ones(1, dtype=torch.bool)
        for at, size in zip(outer, self.shape, strict=False):
            row, held = row * size + at.clamp(0, size - 1), held & (at >= 0) & (at < size)
        offsets, firsts = self.table("runs", x.device).T
        places = offsets[row] - firsts[row] + x
        held = held & (places >= offsets[row]) & (places < offsets[row + 1])
        return places * held, held

    def pack(self, values: Tensor) -> Tensor:
        """[fields, *box] -> [fields, size]."""
        flat = values.reshape(values.shape[0], prod(self.shape))
        return flat if self.is_box else pick_cells(flat, self.table("index", values.device))

    def unpack(self, values: Tensor, fill: float) -> Tensor:
        """[fields, size] -> [fields, *box]."""
        if not self.is_box:
            values = pick_cells(values, self.table("places_in_box", values.device), fill)
        return values.reshape(values.shape[0], *self.shape)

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


_cached_widen = lru_cache(maxsize=64)(Region._widen)


def _around(mask: NDArray[Any]) -> Region:
    axes = set(range(mask.ndim))
    used = [np.flatnonzero(mask.any(tuple(axes - {axis}))) for axis in range(mask.ndim)]
    box = tuple(range(cells[0], cells[-1] + 1) for cells in used)
    mask = mask[box_slices(box)]
    stop = mask.shape[-1] - mask[..., ::-1].argmax(-1)
    return Region(box, mask.argmax(-1), stop * mask.any(-1))


@lru_cache(maxsize=16)
def _cached_around(shape: tuple[int, ...], bits: bytes) -> Region:
    return _around(np.unpackbits(np.frombuffer(bits, np.uint8), count=prod(shape)).reshape(shape))


def relative_box(box: Box, outer: Box) -> Box:
    """A box counted from the corner of another."""
    return tuple(
        range(a.start - b.start, a.stop - b.start) for a, b in zip(box, outer, strict=True)
    )
