"""One simulated frame of one trial, by the threads of one program, in scratch of its own.

Each step ends at a barrier, because the next reads what other threads wrote.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
import triton
import triton.language as tl
from numpy.typing import NDArray
from torch import Tensor

from ...tensors import send
from ..courses import Course
from ..regions import Region
from ..views import VIEW
from . import plans
from .noise import draw_ratios, steps_apart
from .readings import INFINITY
from .sums import ball_sums, round_fairly

_STEPS = tl.constexpr(4)  # rows of a running sum that a thread reads at once
_RADIUS, _CELLS, _POINTS, _PLACES, _LENGTH, _SCANS, _LAST_SCAN, _PAIRS, _PAIR_COUNT, _ORIGIN = map(
    tl.constexpr, range(10)
)
COLUMNS = tl.constexpr(12)
"""Of the row that describes a frame. Two strides follow the centres' origin in the stream."""


class Tables(NamedTuple):
    """The first rows of `numbers` describe the frames, and say where their other tables start."""

    numbers: Tensor  # int32
    cells: int  # in the largest window
    scratch: int  # of int32, for the digits and the streams


def _places(view: Any, window: Region, length: int) -> NDArray[Any]:
    """The packed place at each position of a stream, or -1."""
    steps = np.ix_(*map(range, view["count"]))
    positions = view["origin"] + sum(map(np.multiply, steps, view["stride"]))
    cells = [(k + a) % n for k, a, n in zip(steps, view["start"], view["size"], strict=True)]
    places = np.full(max(length, positions.max() + 1), -1, np.int32)
    places[positions] = window.places_in_box.reshape(view["size"])[*cells]
    return np.where(places < window.size, places, -1)[:length]


def tables(course: Course, chosen: Sequence[plans.Plan], device: torch.device) -> Tables:
    rows = np.zeros((len(chosen), COLUMNS.value), np.int32)
    parts, starts = [rows], [0, rows.size]

    def add(table: Any) -> int:
        parts.append(np.asarray(table, np.int32))
        starts.append(starts[-1] + parts[-1].size)
        return starts[-2]

    points = {window: add(window.points) for window in dict.fromkeys(course.windows)}
    for row, window, radius, plan in zip(rows, course.windows, course.radii, chosen, strict=True):
        field, sums = np.array(plan.table[: VIEW.itemsize // 4]).view(VIEW)
        diagonals = [*plan.diagonals, *([plan.closing] if plan.closing else [])]
        scans = [(*scan, 0) for scan in diagonals]
        scans += [(*scan, (k + 1) * plan.length) for k, scan in enumerate(plan.edges)]
        pairs = np.reshape(plan.table[VIEW.itemsize // 4 :], (-1, 3))
        pairs[:, 0] += bool(plan.edges)  # the edges' streams follow that of the diagonals
        places = add(_places(field, window, plan.length))
        own = add(scans), starts[-1], add(pairs), len(pairs), sums["origin"], *sums["stride"][:2]
        row[:] = radius, window.size, points[window], places, plan.length, *own
    cells = max(window.size for window in course.windows)
    scratch = cells + max((1 + len(plan.edges)) * plan.length for plan in chosen)
    return Tables(send(np.concatenate(parts, None), device), cells, scratch)


@triton.jit
def draw(
    numbers: tl.tensor,
    row: tl.tensor,
    key: tl.tensor,
    source: tl.tuple,
    periods: tl.tensor,
    terms: tl.tensor,
    columns: tl.tensor,
    limit: tl.tensor,
    per_step: tl.tensor,
    digits: tl.tensor,
    FAMILY: tl.constexpr,
    HAS_WIDE: tl.constexpr,
    PER_CELL: tl.constexpr,
    SOLID: tl.constexpr,
    SIZE: tl.constexpr,
) -> None:
    """Write the window's ratios, in fixed point."""
    cells, points = tl.load(row + _CELLS), numbers + tl.load(row + _POINTS)
    start = cells * 0
    while start < cells:
        places = start + tl.arange(0, SIZE)
        held, distance = places < cells, tl.zeros((SIZE,), tl.int32)
        for axis in tl.static_range(0 if SOLID else 1, 3):
            at = tl.load(points + axis * cells + places, held, 0)
            distance += steps_apart(at - source[axis], tl.load(periods + axis))
        inside = distance <= tl.load(row + _RADIUS)
        ratios = draw_ratios(
            key, start, held, inside, terms, columns, limit, FAMILY, HAS_WIDE, PER_CELL
        )
        tl.store(digits + places, round_fairly(ratios * per_step, places).to(tl.int32), held)
        start += SIZE
    tl.debug_barrier()


@triton.jit
def _scan(
    values: tl.tensor,
    places: tl.tensor,
    scan: tl.tensor,
    length: tl.tensor,
    streams: tl.tensor,
    THREADS: tl.constexpr,
) -> None:
    """A running sum of a stream, or of packed values at `places`. Each thread takes a column."""
    lag, segment, out = tl.load(scan), tl.load(scan + 1), streams + tl.load(scan + 2)
    flat, first, columns = tl.arange(0, _STEPS * THREADS), lag * 0, lag * tl.cdiv(length, segment)
    while first < columns:
        column = first + flat % THREADS
        top = column // lag * segment
        stop = tl.where(column < columns, tl.minimum(top + segment, length), 0)
        tile = top + column % lag + flat // THREADS * lag
        carry, done = tl.zeros((1, THREADS), tl.int32), lag * 0
        while done < segment:
            positions = tile + done
            if places is None:
                terms = tl.load(values + positions, positions < stop, 0)
            else:
                at = tl.load(places + positions, positions < stop, -1)
                terms = tl.load(values + at, at >= 0, 0)
            rows = terms.reshape(_STEPS, THREADS)
            sums = carry + tl.cumsum(rows, 0)
            tl.store(out + positions, sums.reshape(_STEPS * THREADS), positions < stop)
            carry += tl.sum(rows, 0, keep_dims=True)
            done += _STEPS * lag
        first += THREADS
    tl.debug_barrier()


@triton.jit
def run_sums(
    numbers: tl.tensor, row: tl.tensor, digits: tl.tensor, streams: tl.tensor, THREADS: tl.constexpr
) -> None:
    length, scan = tl.load(row + _LENGTH), tl.load(row + _SCANS)
    _scan(digits, numbers + tl.load(row + _PLACES), numbers + scan, length, streams, THREADS)
    while scan + 3 < tl.load(row + _LAST_SCAN):
        scan += 3
        _scan(streams, None, numbers + scan, length, streams, THREADS)


@triton.jit
def add_balls(
    numbers: tl.tensor,
    row: tl.tensor,
    streams: tl.tensor,
    step: tl.tensor,
    points: tl.tensor,
    count: tl.tensor,
    base: tl.tensor,
    shift: tl.tensor,
    out: tl.tensor,
    SOLID: tl.constexpr,
    SIZE: tl.constexpr,
) -> tl.tensor:
    """out = base - shift + ball sums, at points within their box. Returns the peak."""
    length, pairs = tl.load(row + _LENGTH), numbers + tl.load(row + _PAIRS)
    peaks, start = tl.full((SIZE,), -INFINITY, tl.float32), count * 0
    while start < count:
        places = start + tl.arange(0, SIZE)
        held = places < count
        positions = tl.load(row + _ORIGIN) + tl.load(points + 2 * count + places, held, 0)
        for axis in tl.static_range(0 if SOLID else 1, 2):
            positions += tl.load(points + axis * count + places, held, 0) * tl.load(
                row + _ORIGIN + 1 + axis
            )
        sums = ball_sums(streams, length, pairs, tl.load(row + _PAIR_COUNT), positions)
        weights = sums.to(tl.float32) * step + (tl.load(base + places, held, -INFINITY) - shift)
        tl.store(out + places, weights, held)
        peaks = tl.maximum(peaks, weights)
        start += SIZE
    tl.debug_barrier()
    return tl.max(peaks)
