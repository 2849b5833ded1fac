"""What one program reads from the log weights of its trial: moments, and where rules stop it."""

import numpy as np
import triton
import triton.language as tl
from numpy.typing import NDArray

from .. import courses
from ..regions import Region
from .readings import INFINITY

_EARLIEST, _LATEST, _AHEAD, _FIRST_STAGE, _STAGES = map(
    tl.constexpr,
    (courses.EARLIEST, courses.LATEST, courses.AHEAD, courses.FIRST_STAGE, courses.STAGES),
)
_LOSS_BINS, _MODE_BINS = map(tl.constexpr, courses.BINS)
_SIDE = tl.constexpr(32)  # places of an axis that are summed at once


def slices_of(region: Region) -> NDArray[np.int32]:
    """For each axis, the packed place of each cell of the box, or -1, with that axis first."""
    places = region.places_in_box.astype(np.int32).reshape(region.outline[1])
    boxed = np.where(places < region.size, places, -1)
    return np.stack([np.moveaxis(boxed, axis, 0).ravel() for axis in range(3)])


@triton.jit
def moments_about(
    weights: tl.tensor,
    peak: tl.tensor,
    points: tl.tensor,
    count: tl.tensor,
    pivot: tl.tuple,
    SOLID: tl.constexpr,
    SIZE: tl.constexpr,
) -> tl.tuple:
    """The total, variance and mean. Sums about a pivot near the mean do not cancel."""
    zeros, start = tl.zeros((SIZE,), tl.float32), count * 0
    masses, squares, sum_z, sum_y, sum_x = zeros, zeros, zeros, zeros, zeros
    while start < count:
        places = start + tl.arange(0, SIZE)
        held = places < count
        mass = tl.exp(tl.load(weights + places, held, -INFINITY) - peak)
        down = (tl.load(points + count + places, held, 0) - pivot[1]).to(tl.float32)
        across = (tl.load(points + 2 * count + places, held, 0) - pivot[2]).to(tl.float32)
        gaps = down * down + across * across
        if SOLID:
            deep = (tl.load(points + places, held, 0) - pivot[0]).to(tl.float32)
            gaps, sum_z = gaps + deep * deep, sum_z + mass * deep
        masses, squares = masses + mass, squares + mass * gaps
        sum_y, sum_x = sum_y + mass * down, sum_x + mass * across
        start += SIZE
    total = tl.sum(masses)
    z, y, x = tl.sum(sum_z) / total if SOLID else 0.0, tl.sum(sum_y) / total, tl.sum(sum_x) / total
    variance = tl.maximum(tl.sum(squares) / total - z * z - y * y - x * x, 0.0)
    return total, variance, pivot[0] + z, pivot[1] + y, pivot[2] + x


@triton.jit
def on_circle(
    weights: tl.tensor,
    peak: tl.tensor,
    slices: tl.tensor,
    outline: tl.tensor,
    periods: tl.tensor,
    marginal: tl.tensor,
    AXIS: tl.constexpr,
    SIZE: tl.constexpr,
) -> tl.tuple:
    """The total, variance and lattice mean along an axis, as in `plain.moments_on_torus`."""
    side, period = tl.load(outline + 3 + AXIS), tl.load(periods + AXIS)
    box = tl.load(outline + 3) * tl.load(outline + 4) * tl.load(outline + 5)
    zeros, first, others = tl.zeros((_SIDE,), tl.float64), side * 0, box // side
    totals, moments, squares = zeros, zeros, zeros
    while first < side:
        at, sums = first + tl.arange(0, _SIDE), tl.zeros((_SIDE, SIZE // _SIDE), tl.float32)
        start = side * 0
        while start < others:
            other = start + tl.arange(0, SIZE // _SIDE)[None, :]
            cells = slices + AXIS * box + at[:, None] * others + other
            places = tl.load(cells, (at[:, None] < side) & (other < others), -1)
            sums += tl.exp(tl.load(weights + places, places >= 0, -INFINITY) - peak)
            start += SIZE // _SIDE
        mass = tl.sum(sums, 1).to(tl.float64)
        tl.store(marginal + at, mass, at < side)
        totals, moments, squares = totals + mass, moments + mass * at, squares + mass * at * at
        first += _SIDE
    total, moment, square = tl.sum(totals), tl.sum(moments), tl.sum(squares)
    tl.debug_barrier()

    least, best, first = zeros + INFINITY, zeros, side * 0
    while first < side:  # move each place in turn to the far end of the line
        at = first + tl.arange(0, _SIDE)
        moved = tl.load(marginal + at, at < side, 0) * period
        gains = moved * (2 * at + period)
        means = moment + tl.cumsum(moved, 0)
        spreads = (square + tl.cumsum(gains, 0)) * total - means * means
        least, best = tl.minimum(spreads, least), tl.where(spreads < least, means, best)
        moment, square = moment + tl.sum(moved), square + tl.sum(gains)
        first += _SIDE
    tl.debug_barrier()
    spread = tl.min(least)
    mean = tl.min(tl.where(least == spread, best, INFINITY)) / total + tl.load(outline + AXIS)
    mean -= period * tl.floor((mean + 0.5) / period)
    variance = tl.maximum(spread / (total * total), 0.0)
    return total.to(tl.float32), variance.to(tl.float32), mean.to(tl.float32)


@triton.jit
def expected_edge(
    posterior: tl.tuple, shells: tl.tuple, frame: tl.tensor, SIZE: tl.constexpr
) -> tl.tensor:
    """E|∂N| at a frame."""
    weights, count, peak, total, _ = posterior
    edges, shortfalls = shells
    least, most = tl.load(edges + 2 * frame), tl.load(edges + 2 * frame + 1)
    sums, start = tl.zeros((SIZE,), tl.float32), tl.where(least < most, 0, count)
    while start < count:
        places = start + tl.arange(0, SIZE)
        lacks = tl.load(shortfalls + frame * count + places, places < count, 0)
        sums += lacks * tl.exp(tl.load(weights + places, lacks != 0, -INFINITY) - peak)
        start += SIZE
    return tl.maximum(most - tl.sum(sums) / total, least)


@triton.jit
def _bin(feature: tl.tensor, bins: tl.tensor, COUNT: tl.constexpr) -> tl.tensor:
    steps = (feature.to(tl.int32, bitcast=True) - tl.load(bins)) // tl.load(bins + 2)
    return tl.minimum(tl.maximum(steps, 0), COUNT - 1)


@triton.jit
def stops(
    posterior: tl.tuple,
    shells: tl.tuple,
    thresholds: tl.tuple,
    number: tl.tensor,
    frame: tl.tensor,
    SIZE: tl.constexpr,
) -> tl.tensor:
    """Whether one of the rules stops the trial at this frame."""
    rules, site_costs, bins, costs = thresholds
    rule, total, loss = rules + (_STAGES + 1) * number, posterior[3], posterior[4]
    if frame < tl.load(rule + _STAGES):
        stage = tl.load(rule + _FIRST_STAGE) + frame
        cell = _bin(loss, bins + 4 * stage, _LOSS_BINS) + stage * _LOSS_BINS
        loss -= tl.load(
            costs + cell * _MODE_BINS + _bin(1 / total, bins + 4 * stage + 1, _MODE_BINS)
        )
    sites, edge = loss / tl.load(site_costs + number), frame + tl.load(rule + _AHEAD)
    limit = tl.load(shells[0] + 2 * edge)
    if (sites > limit) & (sites <= tl.load(shells[0] + 2 * edge + 1)):  # the bounds do not decide
        limit = expected_edge(posterior, shells, edge, SIZE)
    is_due = (sites <= limit) & (frame >= tl.load(rule + _EARLIEST))
    return is_due | (frame >= tl.load(rule + _LATEST))
