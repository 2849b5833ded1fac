"""From packed places to coordinates, and from positions in a stream to packed places.

Shapes reach a kernel through small tables, so that one compiled form serves them all.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch
import triton
import triton.language as tl
from torch import Tensor

from ...tensors import send
from ..regions import Region
from ..views import VIEW

_ORIGIN, _STRIDE, _START, _COUNT, _SIZE = (
    tl.constexpr(VIEW.fields[name][1] // 8)  # type: ignore[index]
    for name in ("origin", "stride", "start", "count", "size")
)
VIEW_LENGTH = tl.constexpr(VIEW.itemsize // 8)


class Cells(NamedTuple):
    """A region, as the arguments of a kernel."""

    size: int
    outline: Tensor  # the corner of its box, then the box's shape
    places: Tensor | None  # `Region.index`, or None if it fills the box
    solid: bool  # whether it has three axes


def cells_of(region: Region, device: torch.device) -> Cells:
    index = None if region.is_box else region.table("index", device)
    return Cells(region.size, region.table("outline", device), index, len(region.shape) == 3)


def runs_of(region: Region, device: torch.device) -> Tensor | None:
    return None if region.is_box else region.table("runs", device)


@lru_cache(maxsize=256)
def constants(numbers: tuple[int, ...], device: torch.device) -> Tensor:
    return send(np.array(numbers, np.int32), device)


@triton.jit
def _split(
    flat: tl.tensor, plane: tl.tensor, row: tl.tensor, SOLID: tl.constexpr
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """Raster order to coordinates. Unsigned division is the cheaper one."""
    rest, z = flat.to(tl.uint32), tl.zeros_like(flat)
    if SOLID:
        z = (rest // plane.to(tl.uint32)).to(tl.int32)
        rest = rest % plane.to(tl.uint32)
    return z, (rest // row.to(tl.uint32)).to(tl.int32), (rest % row.to(tl.uint32)).to(tl.int32)


@triton.jit
def coordinates(
    places: tl.tensor, held: tl.tensor, outline: tl.tensor, index: tl.tensor, SOLID: tl.constexpr
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """Of packed places, counted from the corner of their region's box."""
    if index is not None:
        places = tl.load(index + places, held, 0)
    row = tl.load(outline + 5)
    return _split(places, tl.load(outline + 4) * row, row, SOLID)


@triton.jit
def position_of(view: tl.tensor, z: tl.tensor, y: tl.tensor, x: tl.tensor) -> tl.tensor:
    """In the stream, of coordinates within a view."""
    plane, row = tl.load(view + _STRIDE), tl.load(view + _STRIDE + 1)
    return tl.load(view + _ORIGIN) + z * plane + y * row + x


@triton.jit
def _into_box(view: tl.tensor, AXIS: tl.constexpr, steps: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    """Steps into a view as a coordinate in its box, and whether the view reaches that far."""
    at, size = steps + tl.load(view + _START + AXIS), tl.load(view + _SIZE + AXIS)
    wrapped = tl.where(at < 0, at + size, tl.where(at >= size, at - size, at))
    return wrapped, steps < tl.load(view + _COUNT + AXIS)


@triton.jit
def cell_at(
    view: tl.tensor, runs: tl.tensor, positions: tl.tensor, SOLID: tl.constexpr
) -> tuple[tl.tensor, tl.tensor, tl.tensor, tl.tensor]:
    """The packed places at some positions, which of those hold a cell, and their last two axes."""
    flat = positions - tl.load(view + _ORIGIN)
    z, y, x = _split(flat, tl.load(view + _STRIDE), tl.load(view + _STRIDE + 1), SOLID)
    y, in_plane = _into_box(view, 1, y)
    x, in_row = _into_box(view, 2, x)
    held, row = (flat >= 0) & in_plane & in_row, y
    if SOLID:
        z, in_box = _into_box(view, 0, z)
        held, row = held & in_box, z * tl.load(view + _SIZE + 1) + y
    if runs is None:
        places = row * tl.load(view + _SIZE + 2) + x
    else:
        first = tl.load(runs + 2 * row, held, 0)
        places = first + x - tl.load(runs + 2 * row + 1, held, 0)
        held &= (places >= first) & (places < tl.load(runs + 2 * row + 2, held, 0))
    return places, held, y, x
