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
from . import tori
from .cones import vectors
from .elementary import exp
from .simd.access import load
from .simd.arithmetic import lane_sum, lanes, larger, largest_lane, vector
from .simd.core import LANES, inline, routine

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


def make_workspace(slots: Slots) -> tuple[Reals, tori.Workspace]:
    """One thread's log weights, and what their moments need on a torus."""
    weights = aligned((LANES * len(slots.corners),), np.float32, few=0)
    weights[:] = -inf
    return weights, tori.make_workspace(slots.outline, np.float32)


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
