"""Ball sums as shifted additions on the padded field, read in raster order.

Nothing is subtracted, so a huge or missing value stays inside the balls that hold it. Where the
FFT is faster, it serves the fields that are mild enough for its rounding not to show.
"""

from collections.abc import Iterable, Iterator
from functools import lru_cache
from math import isqrt, prod
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from ...tensors import send, widest_float
from ..fixed_point import FAINTEST, finest, tracking_error
from ..limits import require_memory
from ..modes import is_bare
from ..regions import SMALL, Region, box_shape, box_slices, pick_cells
from ..specs import PEAK, Balls, Evidence, Extent, Fields, raster_strides
from .spectra import convolve

_LIVE_COPIES = 6
_FFT_PASSES = {True: 16, False: 8}  # of additions, that take as long: on the CPU, and off it
_WIDE_FFT = 3  # how much longer it takes on whole numbers in float64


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


@lru_cache(maxsize=256)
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


@lru_cache(maxsize=256)
def live_cells(balls: Balls) -> int:
    """The most that the sums of one field hold at once."""
    return _LIVE_COPIES * prod(balls.padded(_offsets(balls)))


def _padded(fields: Tensor, balls: Balls, offsets: list[range], fill: int = 0) -> Tensor:
    """[fields, *shape] -> their streams."""
    shape, margins = balls.padded(offsets), list[int]()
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
    return pad(fields, margins, value=fill).reshape(len(fields), -1)


def _summed(streams: Tensor, balls: Balls, offsets: list[range]) -> Tensor:
    """The ball sums of streams, from that of the first centre on."""
    axes = list(zip(raster_strides(balls.padded(offsets)), offsets, strict=True))
    sums = _ball(_Sums(streams, 0), axes, balls.squared or balls.radius, 2 if balls.squared else 1)
    first = sums.lowest - sum(stride * steps.start for stride, steps in axes)
    return sums.values.narrow(1, first, len(balls.centres[0]) * axes[0][0])


def _cropped(sums: Tensor, balls: Balls, offsets: list[range]) -> Tensor:
    rows, *columns = box_shape(balls.centres)
    result = sums.reshape(-1, rows, *balls.padded(offsets)[1:])
    for axis, length in enumerate(columns, 2):
        result = result.narrow(axis, 0, length)
    return result


@lru_cache(maxsize=256)
def _favours_spectra(balls: Balls, device: torch.device, handicap: int = 1) -> bool:
    """Whether the FFT beats the additions, by a rough count of those."""
    if balls.squared:
        return True
    offsets = _offsets(balls)
    if len(offsets) == 1 or balls.radius < 2:
        return False
    clipped = sum(len(steps) < 2 * balls.radius + 1 for steps in offsets)
    widths = sorted(map(len, offsets))
    doubling = 2 * (balls.radius.bit_length() + balls.radius.bit_count()) - 2
    if len(offsets) == 2:
        passes = doubling * (widths[0] // 4 + 1 if clipped else 1)
    else:
        passes = doubling * (widths[0] // 2 + 1) * (widths[1] // 4 + 1 if clipped > 1 else 1)
    return passes > handicap * _FFT_PASSES[device.type == "cpu"]


def _by_spectra(fields: Tensor, balls: Balls) -> Tensor:
    size, power = (balls.squared, 2) if balls.squared else (balls.radius, 1)
    every = convolve(fields, balls.wraps, balls.radius, lambda gaps: gaps <= size, power)
    return every[:, *box_slices(balls.centres)]


def ball_sum(
    fields: Tensor, balls: Balls, whole_up_to: float | None = None, rough: bool = False
) -> Tensor:
    batch, fields = fields.shape[: -len(balls.shape)], fields.reshape(-1, *balls.shape)
    offsets = _offsets(balls)
    size = len(fields) * live_cells(balls) * fields.element_size()
    if rough and _favours_spectra(balls, fields.device):
        sums = _by_spectra(fields, balls)
    else:
        require_memory(f"summing balls of radius {balls.radius}", size, fields.device)
        sums = _cropped(_summed(_padded(fields, balls, offsets), balls, offsets), balls, offsets)
    return sums.contiguous().view(*batch, *sums.shape[1:])


def _ways_in_and_out(
    cells: Region, centres: Region, balls: Balls, device: torch.device
) -> tuple[Tensor, Tensor]:
    """The packed place of each cell of a stream, and the position of each centre's sum."""
    offsets, boxed = _offsets(balls), send(cells.places_in_box.reshape(1, *cells.shape), device)
    places = _padded(boxed, balls, offsets, cells.size)[0]
    strides = raster_strides(balls.padded(offsets))
    return places, send(strides @ np.array(np.unravel_index(centres.index, centres.shape)), device)


_cached_ways = lru_cache(maxsize=64)(_ways_in_and_out)


def simulated_sums(ratios: Fields, centres: Region, balls: Balls, extent: Extent) -> Tensor:
    """Packed, and with a rounding that does not depend on the batch."""
    (values, cells), device = ratios, ratios.values.device
    if widest_float(device) == torch.float64 and _favours_spectra(balls, device, _WIDE_FFT):
        # Sums of whole numbers that are this far below 2^53 come out exact, once rounded.
        step = finest(max(extent.bound, FAINTEST), balls.most_cells(), 40)
        digits = cells.unpack((values * (1 / step)).round_().double(), 0).contiguous()
        return centres.pack(_by_spectra(digits, balls)).round_().mul_(step).float()
    find = _cached_ways if cells.size <= SMALL and is_bare() else _ways_in_and_out
    places, positions = find(cells, centres, balls, device)
    return pick_cells(_summed(pick_cells(values, places, 0), balls, _offsets(balls)), positions)


def sums_within(fields: Tensor, distances: Tensor, radius: float) -> Tensor:
    return fields @ (distances <= radius).to(fields.dtype).T


def accumulate(
    weights: Fields, table: Tensor, evidence: Evidence, balls: Balls, dtype: torch.dtype
) -> Tensor:
    (values, region), widest = evidence.fields, weights.values.dtype
    # Sums, or their spectra, lose about this much of a type's precision.
    loss = evidence.bound * balls.most_cells() / 4
    allowed = tracking_error(dtype, evidence.discrete)
    narrow = torch.float32 if loss * 2.0**-24 <= allowed else widest
    is_rough = bool(balls.squared) or loss * torch.finfo(narrow).eps / 2 <= allowed
    sums = ball_sum(region.unpack(values.to(narrow), 0), balls, rough=is_rough)
    sums, peak = weights.region.pack(sums), table[:, PEAK, None].detach().to(widest)
    if narrow == widest or not is_bare(weights.values, sums):
        return weights.values - peak + sums
    return sums.to(widest).sub_(peak).add_(weights.values)
