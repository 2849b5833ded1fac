"""The Fréchet mean and variance of weights on a torus, as `plain.weights` defines them."""

from math import inf
from typing import Any

import numpy as np

from ...tensors import Integers, Reals
from ..specs import PEAK, TOTAL, VARIANCE
from .simd.core import LANES, kernel, routine
from .weights import MEAN, project_field

Workspace = tuple[Reals, Reals, Reals]
"""The sums of the weights along each row, down each column, and across all but one axis."""


def make_workspace(outline: Integers, column_type: type) -> Workspace:
    planes, rows, columns = sides = outline[1].tolist()
    return np.empty(planes * rows), np.empty(columns + LANES, column_type), np.empty(max(sides))


@routine
def _on_circle(masses: Reals, period: int) -> Any:
    """The total, mean and variance of masses at 0, 1, ..."""
    total = moment = square = 0.0
    for k, mass in enumerate(masses):
        total, moment, square = total + mass, moment + mass * k, square + mass * k * k
    least, best = inf, 0.0
    for k, mass in enumerate(masses):  # move each place in turn to the far end of the line
        if square * total - moment * moment < least:
            least, best = square * total - moment * moment, moment
        moment, square = moment + mass * period, square + mass * period * (2 * k + period)
    mean, square = best / total, 0.0
    for k, mass in enumerate(masses):  # the sums above would lose a small variance
        gap = abs(k - mean)
        square += mass * min(gap, abs(period - gap)) ** 2
    return total, mean, square / total


@routine
def moments(x: Reals, peak: float, torus: Any, like: Reals, work: Workspace, mean: Reals) -> Any:
    """The total and the variance. `torus` holds the runs and outline of a region, and periods."""
    (runs, outline, periods), (sums, columns, marginal) = torus, work
    corner, sides = outline[0], outline[1]
    for k in range(len(columns)):
        columns[k] = 0
    project_field(x, peak, runs, like, sums, columns)
    total = variance = 0.0
    for axis in range(3):
        masses, period = marginal[: sides[axis]], max(periods[axis], 1)
        for k in range(len(masses)):
            masses[k] = columns[k] if axis == 2 else 0
        for z in range(sides[0] if axis < 2 else 0):
            for y in range(sides[1]):
                masses[np.uintp(y if axis else z)] += sums[np.uintp(z * sides[1] + y)]
        total, middle, part = _on_circle(masses, period)
        mean[axis], variance = (corner[axis] + middle + 0.5) % period - 0.5, variance + part
    return total, variance


@kernel
def summarise(
    first: int, last: int, fields: Reals, table: Reals, torus: Any, like: Reals, work: Workspace
) -> None:
    """Fill in a table of moments that holds the peaks."""
    for item in range(first, last):
        row = table[item]
        row[TOTAL], row[VARIANCE] = moments(fields[item], row[PEAK], torus, like, work, row[MEAN:])
