"""A trial's float32 log weights with each row let out to whole vectors, and their moments.

The spare lanes hold -inf, so no loop needs a mask or knows where a row ends.
"""

from math import inf
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...tensors import Reals
from ..memory import aligned
from ..regions import Region
from .cones import vectors
from .elementary import exp
from .simd.access import load
from .simd.arithmetic import lane_sum, lanes, larger, largest_lane, vector
from .simd.core import LANES, inline, routine
from .weights import project_field

_PIECE = 512  # vectors, whose sums float32 holds well enough


class Slots(NamedTuple):
    runs: NDArray[np.int64]  # as `Region.runs`
    outline: NDArray[np.int64]
    corners: NDArray[np.float32]  # [vectors, 3]: the coordinates of each one's first lane
    places: NDArray[np.int64]  # [candidates]: where each lies
    periods: NDArray[np.int64]  # [3]; all 0 unless the candidates reach round a torus


def lay_out(region: Region, periods: list[int]) -> Slots:
    lengths, runs = np.diff(region.runs[:, 0]), region.runs.copy()
    runs[1:, 0] = (lengths + -lengths % LANES).cumsum()
    row, start = vectors(lengths)
    corners = np.c_[*np.divmod(row, region.outline[1, 1]), runs[row, 1] + start] + region.outline[0]
    places = np.repeat((runs - region.runs)[:-1, 0], lengths) + np.arange(region.size)
    return Slots(runs, region.outline, corners.astype(np.float32, "C"), places, np.array(periods))


def spread(slots: Slots, values: NDArray[Any], fill: float) -> NDArray[np.float32]:
    """[rows, candidates] -> [rows, slots]."""
    out = aligned((len(values), LANES * len(slots.corners)), np.float32, few=0)
    out[:] = fill
    out[:, slots.places] = values
    return out


def make_workspace(slots: Slots) -> tuple[Any, ...]:
    """One thread's log weights, and its sums along rows, into columns and along another axis."""
    planes, rows, columns = slots.outline[1].tolist()
    weights = aligned((LANES * len(slots.corners),), np.float32, few=0)
    weights[:] = -inf
    marginal, sums = np.empty(max(planes, rows, columns)), np.empty(planes * rows)
    return weights, sums, aligned((columns + LANES,), np.float32, few=0), marginal


@inline
def find_peak(weights: Reals) -> float:
    peaks = others = load(weights, 0)
    for k in range(LANES, len(weights) - LANES, 2 * LANES):
        peaks, others = larger(load(weights, k), peaks), larger(load(weights, k + LANES), others)
    return largest_lane(larger(load(weights, len(weights) - LANES), larger(peaks, others)))


@routine
def moments_about(weights: Reals, peak: float, corners: Reals, pivot: Any, mean: Reals) -> Any:
    """The total and the variance. Sums about a pivot near the mean do not cancel."""
    peaks, total, square, by_z, by_y, by_x = vector(peak, weights), 0.0, 0.0, 0.0, 0.0, 0.0
    z, y = vector(pivot[0], weights), vector(pivot[1], weights)
    x, is_solid = vector(lanes(), weights) - pivot[2], corners[0, 0] != corners[-1, 0]
    for first in range(0, len(corners), _PIECE):
        masses = squares = sum_z = sum_y = sum_x = vector(0, weights)
        for k in range(first, min(first + _PIECE, len(corners))):
            mass, corner = exp(load(weights, k * LANES) - peaks), corners[np.uintp(k)]
            down, across = corner[1] - y, corner[2] + x
            gaps = down * down + across * across
            if is_solid:
                deep = corner[0] - z
                gaps, sum_z = gaps + deep * deep, sum_z + mass * deep
            masses, squares = masses + mass, squares + mass * gaps
            sum_y, sum_x = sum_y + mass * down, sum_x + mass * across
        total, square = total + lane_sum(masses), square + lane_sum(squares)
        by_z, by_y, by_x = by_z + lane_sum(sum_z), by_y + lane_sum(sum_y), by_x + lane_sum(sum_x)
    by_z, by_y, by_x = by_z / total, by_y / total, by_x / total
    mean[0], mean[1], mean[2] = pivot[0] + by_z, pivot[1] + by_y, pivot[2] + by_x
    return total, max(square / total - by_z * by_z - by_y * by_y - by_x * by_x, 0)


@routine
def _on_circle(masses: Reals, period: int) -> Any:
    """The total, mean and variance of masses at 0, 1, ..., as in `Marginal.circular_moments`."""
    total = moment = square = 0.0
    for k, mass in enumerate(masses):
        total, moment, square = total + mass, moment + mass * k, square + mass * k * k
    least, best = inf, 0.0
    for k, mass in enumerate(masses):  # move each place in turn to the far end of the line
        if square * total - moment * moment < least:
            least, best = square * total - moment * moment, moment
        moment, square = moment + mass * period, square + mass * period * (2 * k + period)
    return total, best / total, max(least / (total * total), 0)


@routine
def moments_on_torus(weights: Reals, peak: float, slots: Slots, workspace: Any, mean: Reals) -> Any:
    """The total and the variance about the Fréchet mean."""
    (_, sums, columns, marginal), (corner, sides) = workspace, (slots.outline[0], slots.outline[1])
    for k in range(len(columns)):
        columns[k] = 0
    project_field(weights, peak, slots.runs, weights, sums, columns)
    total = variance = 0.0
    for axis in range(3):
        masses, period = marginal[: sides[axis]], max(slots.periods[axis], 1)
        for k in range(len(masses)):
            masses[k] = columns[k] if axis == 2 else 0
        for z in range(sides[0] if axis < 2 else 0):
            for y in range(sides[1]):
                masses[np.uintp(y if axis else z)] += sums[np.uintp(z * sides[1] + y)]
        total, middle, part = _on_circle(masses, period)
        mean[axis], variance = (corner[axis] + middle + 0.5) % period - 0.5, variance + part
    return total, variance
