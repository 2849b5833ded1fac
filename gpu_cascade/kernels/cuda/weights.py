"""Moments of log weights: a table row for each piece of a field, then merged into one."""

import triton
import triton.language as tl

from .. import specs
from .geometry import coordinates
from .launch import kernel, own_block, own_part
from .readings import INFINITY

PEAK, TOTAL, VARIANCE = map(tl.constexpr, (specs.PEAK, specs.TOTAL, specs.VARIANCE))
_MEAN, COLUMNS = tl.constexpr(3), tl.constexpr(6)
FAN_IN = tl.constexpr(128)
"""The pieces that one program merges."""


@triton.jit
def _spread(
    shares: tl.tensor, at: tl.tensor, AXIS: tl.constexpr, outline: tl.tensor, row: tl.tensor
) -> tl.tensor:
    """Write the mean of one coordinate. Returns the squared gaps from it."""
    mean = tl.sum(shares * at.to(shares.dtype))
    corner = 0 if outline is None else tl.load(outline + AXIS)
    tl.store(row + _MEAN + AXIS, mean.to(tl.float64) + corner)
    gaps = at.to(shares.dtype) - mean
    return gaps * gaps


@triton.jit
def _pool(
    peak: tl.tensor,
    masses: tl.tensor,
    inner: tl.tensor,
    at: tl.tuple,
    outline: tl.tensor,
    row: tl.tensor,
    SOLID: tl.constexpr,
) -> None:
    """Write the row of masses at some coordinates, each with an `inner` variance of its own."""
    total = tl.sum(masses)
    shares = masses * (1 / tl.maximum(total, 1))  # the peak's mass is 1, unless all are 0
    squares = inner + _spread(shares, at[1], 1, outline, row)
    squares += _spread(shares, at[2], 2, outline, row)
    if SOLID:
        squares += _spread(shares, at[0], 0, outline, row)
    else:
        tl.store(row + _MEAN, 0.0)
    tl.store(row + PEAK, peak)
    tl.store(row + TOTAL, total)
    tl.store(row + VARIANCE, tl.sum(shares * squares))


@triton.jit
def _masses(values: tl.tensor, peak: tl.tensor, WIDE: tl.constexpr) -> tl.tensor:
    below = values - tl.where(peak > -INFINITY, peak, 0).to(values.dtype)
    return tl.exp(below if WIDE else below.to(tl.float32)).to(values.dtype)


@triton.jit
def summarise(
    values: tl.tensor,
    held: tl.tensor,
    at: tl.tuple,
    outline: tl.tensor,
    row: tl.tensor,
    SOLID: tl.constexpr,
    WIDE: tl.constexpr,
) -> None:
    """Write the row of some log weights. Their exponentials are float64 only if `WIDE`."""
    values = tl.where(held, values, -INFINITY)
    peak = tl.max(values)
    _pool(peak, _masses(values, peak, WIDE), 0.0, at, outline, row, SOLID)


@triton.jit
def extend(
    so_far: tl.tuple, values: tl.tensor, y: tl.tensor, x: tl.tensor, WIDE: tl.constexpr
) -> tl.tuple:
    """Each thread's peak, total, variance and 2-D mean, with more log weights along axis 0."""
    old_peak, total, variance, old_y, old_x = so_far
    peak = tl.maximum(old_peak, tl.max(values, 0, keep_dims=True))
    old, masses = total * _masses(old_peak, peak, WIDE), _masses(values, peak, WIDE)
    total = old + tl.sum(masses, 0, keep_dims=True)
    scale = 1 / tl.maximum(total, 1)
    down, across = y.to(total.dtype) - old_y, x.to(total.dtype) - old_x
    by_y = tl.sum(masses * down, 0, keep_dims=True) * scale
    by_x = tl.sum(masses * across, 0, keep_dims=True) * scale
    down, across = down - by_y, across - by_x
    squares = tl.sum(masses * (down * down + across * across), 0, keep_dims=True)
    variance = (old * (variance + by_y * by_y + by_x * by_x) + squares) * scale
    return peak, total, variance, old_y + by_y, old_x + by_x


@triton.jit
def conclude(threads: tl.tuple, outline: tl.tensor, row: tl.tensor, WIDE: tl.constexpr) -> None:
    """Write the row of what `extend` has gathered."""
    peaks, totals, variances, y, x = threads
    peak = tl.max(peaks)
    _pool(peak, totals * _masses(peaks, peak, WIDE), variances, (y, y, x), outline, row, False)


@kernel
def summarise_blocks(
    fields: tl.tensor,
    pieces: tl.tensor,
    WIDE: tl.constexpr,
    cells: tl.tensor,
    outline: tl.tensor,
    index: tl.tensor,
    SOLID: tl.constexpr,
) -> None:
    field, places, held = own_block(cells)
    values = tl.load(fields + field * cells + places, held, 0)
    at = coordinates(places, held, outline, index, SOLID)
    row = pieces + tl.program_id(0).to(tl.int64) * COLUMNS
    summarise(values, held, at, outline, row, SOLID, WIDE)


@kernel
def merge(pieces: tl.tensor, count: tl.tensor, out: tl.tensor) -> None:
    """[fields, count, COLUMNS] -> [fields, count / FAN_IN, COLUMNS]."""
    field, group = own_part(tl.cdiv(count, FAN_IN))
    numbers = group * FAN_IN + tl.arange(0, FAN_IN)
    rows, held = pieces + (field * count + numbers) * COLUMNS, numbers < count
    peaks = tl.load(rows + PEAK, held, -INFINITY)
    peak = tl.max(peaks)
    masses = tl.load(rows + TOTAL, held, 0) * _masses(peaks, peak, True)
    means = rows + _MEAN
    at = tl.load(means, held, 0), tl.load(means + 1, held, 0), tl.load(means + 2, held, 0)
    row = out + tl.program_id(0).to(tl.int64) * COLUMNS
    _pool(peak, masses, tl.load(rows + VARIANCE, held, 0), at, None, row, True)


@kernel
def average_blocks(
    fields: tl.tensor,
    table: tl.tensor,
    columns: tl.tensor,
    wanted: tl.tensor,
    values: tl.tensor,
    cells: tl.tensor,
    out: tl.tensor,
) -> None:
    """Each block's share of the mean of `values`. It reads only the weights that count."""
    field, places, _ = own_block(cells)
    amounts = tl.load(values + places, places < tl.where(tl.load(wanted + field), cells, 0), 0)
    weights = tl.load(fields + field * cells + places, amounts != 0, -INFINITY)
    row = table + field * columns
    masses = _masses(weights, tl.load(row + PEAK), amounts.dtype == tl.float64)
    tl.store(out + tl.program_id(0), tl.sum(masses * amounts) / tl.load(row + TOTAL))
