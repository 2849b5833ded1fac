"""Ball sums as shifted additions on the padded field, read in raster order.

Nothing is subtracted, so a huge or missing value stays inside the balls that hold it.
"""

from collections.abc import Iterable, Iterator
from math import isqrt, prod
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from ...devices import require_memory
from ..regions import box_shape, box_slices
from ..specs import PEAK, Balls, Evidence, Fields, raster_strides
from .spectra import convolve

_LIVE_COPIES = 6


class _Sums(NamedTuple):
    """Sums over a set of offsets; `values[:, k]` is the one whose lowest offset falls on cell k."""

    values: Tensor
    lowest: int

    def moved(self, offset: int) -> "_Sums":
        return _Sums(self.values, self.lowest + offset)

    def plus(self, other: "_Sums") -> "_Sums":
        low, high = sorted((self, other), key=lambda part: part.lowest)
        gap = high.lowest - low.lowest
        length = min(low.values.shape[1], high.values.shape[1] - gap)
        sums = low.values.narrow(1, 0, length) + high.values.narrow(1, gap, length)
        return _Sums(sums, low.lowest)


def _total(parts: Iterable[_Sums]) -> _Sums:
    result = next(rest := iter(parts))
    for part in rest:
        result = result.plus(part)
    return result


def _line(cells: _Sums, step: int, count: int) -> _Sums:
    """Offsets 0, step, ..., (count - 1) step, by doubling."""
    result, length = cells, 1
    for bit in f"{count:b}"[1:]:
        result, length = result.plus(result.moved(length * step)), 2 * length
        if bit == "1":
            result, length = result.plus(cells.moved(length * step)), length + 1
    return result


def _diamond(cells: _Sums, row: int, column: int, radius: int) -> _Sums:
    """Its black cells and its white cells each form a square that stands on a corner."""
    short = _line(cells, row + column, radius)
    long = short.plus(cells.moved(radius * (row + column)))
    inner = _line(short, row - column, radius).moved(row)
    return _line(long, row - column, radius + 1).plus(inner).moved(-radius * row)


def _ball(cells: _Sums, axes: list[tuple[int, range]], size: int, power: int) -> _Sums:
    """The offsets whose powers add up to at most `size`.

    Each axis is given by its stride and the steps allowed along it.
    """
    radius = size if power == 1 else isqrt(size)
    axes = [(by, range(max(to.start, -radius), min(to.stop, radius + 1))) for by, to in axes]
    stride, steps = min(axes, key=lambda axis: len(axis[1]))
    if len(axes) == 1:
        return _line(cells, stride, len(steps)).moved(steps.start * stride)
    if len(axes) == 2 and power == 1 and radius > 1 and len(steps) == 2 * radius + 1:
        return _diamond(cells, axes[0][0], axes[1][0], radius)
    axes.remove((stride, steps))

    def slices() -> Iterator[_Sums]:
        for distance in range(max(-steps.start + 1, steps.stop)):
            section = _ball(cells, axes, size - distance**power, power)
            for step in sorted({-distance, distance}):
                if step in steps:
                    yield section.moved(step * stride)

    return _total(slices())


def _offsets(balls: Balls) -> list[range]:
    """The steps along each axis, let out over zeros where whole diamonds are then cheaper."""
    offsets = [balls.offsets(axis) for axis in range(len(balls.shape))]
    if len(offsets) == 1 or balls.squared:
        return offsets
    widest = sorted(range(len(offsets)), key=lambda axis: len(offsets[axis]))[-2:]
    if any(balls.wraps[axis] for axis in widest):
        return offsets
    whole = range(-balls.radius, balls.radius + 1)
    wider = [whole if axis in widest else steps for axis, steps in enumerate(offsets)]
    growth = prod(balls.padded(wider)) / prod(balls.padded(offsets))
    return wider if 4 * growth < len(offsets[widest[0]]) else offsets


def live_cells(balls: Balls) -> int:
    """The most that the sums of one field hold at once."""
    return _LIVE_COPIES * prod(balls.padded(_offsets(balls)))


def ball_sum(
    fields: Tensor, balls: Balls, whole_up_to: float | None = None, rough: bool = False
) -> Tensor:
    batch, fields = fields.shape[: -len(balls.shape)], fields.reshape(-1, *balls.shape)
    if rough and (squared := balls.squared):
        every = convolve(fields, balls.wraps, balls.radius, lambda squares: squares <= squared)
        return every[:, *box_slices(balls.centres)].reshape(*batch, *box_shape(balls.centres))
    offsets = _offsets(balls)
    shape = balls.padded(offsets)
    size = _LIVE_COPIES * len(fields) * prod(shape) * fields.element_size()
    require_memory(f"summing balls of radius {balls.radius}", size, fields.device)

    margins: list[int] = []
    for axis, steps in enumerate(offsets):
        places, _ = balls.reach(axis, steps)
        if balls.wraps[axis]:
            around = torch.arange(places.start, places.stop, device=fields.device)
            fields = fields.index_select(axis + 1, around % balls.shape[axis])
            margins[:0] = 0, 0
        else:
            margins[:0] = -places.start, shape[axis] + places.start - balls.shape[axis]
    # The first axis has no next row to borrow zeros from, and a spare row evens out the result.
    margins[-1] += len(balls.centres[0]) + len(offsets[0]) + 1 - shape[0]
    cells = _Sums(pad(fields, margins).reshape(len(fields), -1), 0)

    axes = list(zip(raster_strides(shape), offsets, strict=True))
    sums = _ball(cells, axes, balls.squared or balls.radius, 2 if balls.squared else 1)
    first = sums.lowest - sum(stride * steps.start for stride, steps in axes)
    rows, *columns = box_shape(balls.centres)
    result = sums.values.narrow(1, first, rows * axes[0][0]).reshape(-1, rows, *shape[1:])
    for axis, length in enumerate(columns, 2):
        result = result.narrow(axis, 0, length)
    return result.contiguous().view(*batch, rows, *columns)


def sums_within(fields: Tensor, distances: Tensor, radius: float) -> Tensor:
    return fields @ (distances <= radius).to(fields.dtype).T


def accumulate(
    weights: Fields, table: Tensor, evidence: Evidence, balls: Balls, dtype: torch.dtype
) -> Tensor:
    values, region = evidence.fields
    sums = ball_sum(region.unpack(values.to(weights.values.dtype), 0), balls, rough=True)
    peak = table[:, PEAK, None].detach().to(sums.dtype)
    return weights.values - peak + weights.region.pack(sums)
