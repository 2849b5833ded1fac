"""Sums over the weights exp(x) of packed fields.

A field is cut into pieces of a fixed size, so that rounding does not depend on the threads.
Arithmetic within a piece has the type of the array `like`; between pieces it is float64.
"""

from math import exp as scalar_exp
from math import inf
from typing import Any

from ...tensors import Integers, Reals
from ..regions import Region
from ..specs import PEAK, TOTAL, VARIANCE
from .elementary import exp
from .simd.access import load_until, store_until
from .simd.arithmetic import absolute, any_lane, lane_sum, lanes, larger, largest_lane, vector
from .simd.core import LANES, inline, kernel, routine

PIECE = 8192
MEAN, COLUMNS = 3, 6
"""The layout of a table of moments here, where every lattice has three axes."""


def cells_of(region: Region) -> tuple[Any, ...]:
    """What the moments need to know of where values lie."""
    return region.runs, region.outline, region.listing


def piece_count(cells: int) -> int:
    return -(-cells // PIECE)


@routine
def _row_of(runs: Integers, place: int) -> int:
    low, high = 0, len(runs) - 1
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if runs[middle, 0] <= place else (low, middle)
    return low


@inline
def _masses(x: Reals, start: int, stop: int, peak: float, like: Reals) -> Any:
    return exp(vector(load_until(x, start, stop, -inf) - peak, like))


@inline
def _find_peak(x: Reals, start: int, stop: int) -> float:
    peaks = vector(-inf, x)
    for k in range(start, stop, LANES):
        peaks = larger(load_until(x, k, stop, -inf), peaks)
    return largest_lane(peaks)


@inline
def _find_place(x: Reals, start: int, stop: int, peak: float) -> int:
    place = start
    while place + LANES < stop and not any_lane(load_until(x, place, stop, -inf) == peak):
        place += LANES
    while place + 1 < stop and x[place] != peak:
        place += 1
    return place


@inline
def _sums_by_cell(
    x: Reals, start: int, stop: int, peak: float, pivot: Any, listing: Integers, like: Reals
) -> Any:
    total = squares = sum0 = sum1 = sum2 = vector(0, like)
    size, is_solid = len(x), listing[0, len(x) - 1] > 0
    for k in range(start, stop, LANES):
        masses = _masses(x, k, stop, peak, like)
        gap1 = vector(load_until(listing, size + k, size + stop, 0), like) - pivot[1]
        gap2 = vector(load_until(listing, 2 * size + k, 2 * size + stop, 0), like) - pivot[2]
        square = gap1 * gap1 + gap2 * gap2
        if is_solid:
            gap0 = vector(load_until(listing, k, stop, 0), like) - pivot[0]
            square, sum0 = square + gap0 * gap0, sum0 + masses * gap0
        total, sum1, sum2 = total + masses, sum1 + masses * gap1, sum2 + masses * gap2
        squares += masses * square
    return total, squares, sum0, sum1, sum2


@inline
def _sums_by_row(
    x: Reals, start: int, stop: int, peak: float, pivot: Any, runs: Integers, rows: int, like: Reals
) -> Any:
    row = _row_of(runs, start)
    i, j = row // rows, row % rows
    total = squares = sum0 = sum1 = sum2 = vector(0, like)
    while runs[row, 0] < stop:
        first, last = max(runs[row, 0], start), min(runs[row + 1, 0], stop)
        if first < last:
            gap2 = vector(lanes(), like) + (runs[row, 1] + first - runs[row, 0] - pivot[2])
            mass = vector(0, like)
            for k in range(first, last, LANES):
                masses = _masses(x, k, last, peak, like)
                mass += masses
                sum2 += masses * gap2
                squares += masses * gap2 * gap2
                gap2 += LANES
            gap0, gap1 = i - pivot[0], j - pivot[1]
            total, sum0, sum1 = total + mass, sum0 + mass * gap0, sum1 + mass * gap1
            squares += mass * (gap0 * gap0 + gap1 * gap1)
        row += 1
        i, j = (i, j + 1) if j + 1 < rows else (i + 1, 0)
    return total, squares, sum0, sum1, sum2


@routine
def summarise(x: Reals, piece: int, cells: Any, like: Reals, out: Reals) -> None:
    """The moments of one piece, taken around its mode so that they do not cancel.

    A table of one column gets only the peak.
    """
    (runs, outline, listing), start, stop = cells, piece * PIECE, min((piece + 1) * PIECE, len(x))
    for column in range(len(out)):
        out[column] = 0
    out[PEAK] = peak = _find_peak(x, start, stop)
    if peak == -inf or len(out) == 1:
        return
    mode = _find_place(x, start, stop, peak)
    if listing.size:
        pivot = int(listing[0, mode]), int(listing[1, mode]), int(listing[2, mode])
        found = _sums_by_cell(x, start, stop, peak, pivot, listing, like)
    else:
        rows, row = outline[1, 1], _row_of(runs, mode)
        pivot = row // rows, row % rows, runs[row, 1] + mode - runs[row, 0]
        found = _sums_by_row(x, start, stop, peak, pivot, runs, rows, like)

    out[TOTAL] = lane_sum(found[0])
    sums = (lane_sum(found[2]), lane_sum(found[3]), lane_sum(found[4]))
    variance = lane_sum(found[1]) / out[TOTAL]
    for axis in range(3):
        gap = sums[axis] / out[TOTAL]
        out[MEAN + axis] = outline[0, axis] + pivot[axis] + gap
        variance -= gap * gap
    out[VARIANCE] = max(variance, 0)


@routine
def merge(pieces: Reals, out: Reals) -> None:
    """Pool the moments of a field's pieces, by the law of total variance."""
    peak = -inf
    for piece in pieces:
        peak = max(peak, piece[PEAK])
    for column in range(len(out)):
        out[column] = peak if column == PEAK else 0
    if len(out) == 1:
        return
    for piece in pieces:
        mass = piece[TOTAL] * scalar_exp(piece[PEAK] - peak)
        if mass > 0:
            before = out[TOTAL]
            out[TOTAL] += mass
            share, rest = mass / out[TOTAL], before / out[TOTAL]
            out[VARIANCE] = rest * out[VARIANCE] + share * piece[VARIANCE]
            for column in range(MEAN, COLUMNS):
                gap = piece[column] - out[column]
                out[column] += share * gap
                out[VARIANCE] += share * rest * gap * gap


@inline
def summarise_field(x: Reals, cells: Any, like: Reals, pieces: Reals, out: Reals) -> None:
    for piece in range(len(pieces)):
        summarise(x, piece, cells, like, pieces[piece])
    merge(pieces, out)


@kernel
def summarise_pieces(
    first: int, last: int, fields: Reals, cells: Any, like: Reals, pieces: Reals
) -> None:
    for job in range(first, last):
        item, piece = job // pieces.shape[1], job % pieces.shape[1]
        summarise(fields[item], piece, cells, like, pieces[item, piece])


@kernel
def merge_fields(pieces: Reals, out: Reals) -> None:
    for item in range(len(out)):
        merge(pieces[item], out[item])


@routine
def weighted_sum(x: Reals, peak: float, values: Reals) -> float:
    """Of `values`, under the weights exp(x - peak). It skips stretches of zeros."""
    total = 0.0
    for start in range(0, len(x), PIECE):
        stop, sums = min(start + PIECE, len(x)), vector(0, values)
        for k in range(start, stop, LANES):
            value = load_until(values, k, stop, 0)
            if any_lane(absolute(value) > 0):
                sums += _masses(x, k, stop, peak, values) * value
        total += lane_sum(sums)
    return total


@kernel
def average(
    first: int, last: int, fields: Reals, table: Reals, rows: Integers, values: Reals, out: Reals
) -> None:
    for row in rows[first:last]:
        out[row] = weighted_sum(fields[row], table[row, PEAK], values) / table[row, TOTAL]


@routine
def project_field(
    x: Reals, peak: float, runs: Integers, like: Reals, rows: Integers, columns: Reals
) -> None:
    """Add a field's weights up along its rows, and into its columns."""
    for row in range(len(runs) - 1):
        stop, jump = runs[row + 1, 0], runs[row, 1] - runs[row, 0]
        mass = vector(0, columns)
        for k in range(runs[row, 0], stop, LANES):
            masses = vector(_masses(x, k, stop, peak, like), mass)
            mass += masses
            masses += load_until(columns, k + jump, stop + jump, 0)
            store_until(columns, k + jump, stop + jump, masses)
        rows[row] = lane_sum(mass)


@kernel
def project(
    first: int,
    last: int,
    fields: Reals,
    table: Reals,
    runs: Integers,
    like: Reals,
    rows: Integers,
    columns: Reals,
) -> None:
    for item in range(first, last):
        project_field(fields[item], table[item, PEAK], runs, like, rows[item], columns[item])
