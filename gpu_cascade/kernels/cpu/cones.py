"""Ball sums of a small simulated field, on its running sums along two diagonals.

A ball sum is a few taps on those cone sums: eight for each diamond in the ball. That holds whatever
the cone sums are outside the balls, so they need no clearing, the corners of a round window are
skipped, and a vector may spill past the end of its row. Sums are exact, in wrapping int32.

The cones lie along the first and last axes. In 3-D a sum then never waits for a recent store.
"""

from typing import Any, NamedTuple

import numpy as np
from numba.np.unsafe.ndarray import to_fixed_tuple
from numpy.typing import NDArray

from ...tensors import Integers, Reals
from ..regions import Region
from ..specs import Balls, raster_strides
from ..views import ball_steps, differenced
from .filters import GROUP
from .plans import TAPS
from .simd.access import load, load_first, load_until, store, store_until
from .simd.arithmetic import rint, vector
from .simd.core import LANES, inline, routine
from .sums import dither

_POSITION, _PLACE, _COUNT = range(3)
_CONE_TAPS = 8  # that could be added in the time that a cone sum takes
_CHUNK = 32  # vectors, whose sums stay in the first cache while each group of taps is added


class Plan(NamedTuple):
    fills: NDArray[np.int32]  # [vectors, 3]: a position in the stream, a packed place, a count
    reads: NDArray[np.int32]  # [vectors, 2]: the position and the place of some centres
    taps: NDArray[np.int32]  # distances in the stream; on cones, a group added, a group subtracted
    lag: int  # the stride of the first axis; 0 if there are no cones, and each tap is a cell
    cells: int  # of scratch


def vectors(lengths: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    """Cut runs of these lengths into vectors. Gives each one's run, and its start within that."""
    counts = -(-lengths // LANES)
    runs = np.repeat(np.arange(len(counts)), counts)
    return runs, (np.arange(len(runs)) - (counts.cumsum() - counts)[runs]) * LANES


def plan(balls: Balls, cells: Region, centres: NDArray[Any]) -> Plan | None:
    """For centres that are packed in the runs `centres`, as in `Region.runs`."""
    offsets = [balls.offsets(axis) for axis in range(len(balls.shape))]
    reaches = [balls.reach(axis, steps) for axis, steps in enumerate(offsets)]
    shape = balls.padded(offsets)
    # Taps straight above and below then split no cache line, and no vector waits for itself.
    shape[-1] = max(-(-shape[-1] // LANES), 2) * LANES
    strides = raster_strides(shape)
    if len(shape) == 1 or (ball := ball_steps(offsets, strides, balls.radius)) is None:
        return None
    axes = list(zip(reaches, strides, offsets, balls.centres, strict=True))
    first = 2 * strides[0] + LANES + offsets[-1].start % LANES
    origin = first - sum(to.start * by for (to, _), by, _, _ in axes)
    end = origin + sum(to[-1] * by for (to, _), by, _, _ in axes) + 1

    positions, places, lengths = _pieces(balls, cells, [held for _, held in reaches], strides)
    positions, covered = positions + origin, lengths
    if any(to != held for to, held in reaches):  # what lies between the pieces must count as zero
        positions, places, lengths = np.r_[first, positions], np.r_[0, places], np.r_[0, lengths]
        covered = np.diff(positions, append=end)
    piece, start = vectors(covered)
    count = np.clip(lengths[piece] - start, 0, LANES)
    fills = positions[piece] + start, (places[piece] + start) * (count > 0), count

    rows = np.ravel(sum(np.ix_(*(np.array(box) * by for _, by, _, box in axes[:-1]))))
    row, start = vectors(np.diff(centres[:, 0]))
    columns = balls.centres[-1].start + centres[row, 1] + start
    reads = origin + rows[row] + columns, centres[row, 0] + start
    tables = [np.stack(columns, 1).astype(np.int32) for columns in (fills, reads)]
    return Plan(tables[0], tables[1], *_taps(ball, strides[0]), end + (2 + _CHUNK) * LANES)


def _pieces(balls: Balls, cells: Region, held: list[range], strides: list[int]) -> Any:
    """The position, place and length of each unbroken piece of the field, in stream order."""
    outer = np.ix_(*held[:-1])
    rows = np.ravel_multi_index(outer, balls.shape[:-1], "wrap").reshape(-1, 1)
    edges = np.reshape(sum(map(np.multiply, outer, strides)), (-1, 1))
    laps = np.array([-1, 0, 1] if balls.wraps[-1] else [0]) * balls.shape[-1]
    offset, first = cells.runs[rows, 0], cells.runs[rows, 1] + laps
    start = np.maximum(first, held[-1].start)
    lengths = np.minimum(first + cells.runs[rows + 1, 0] - offset, held[-1].stop) - start
    return (each[lengths > 0] for each in (edges + start, offset + start - first, lengths))


def _taps(ball: NDArray[np.int64], lag: int) -> tuple[NDArray[np.int32], int]:
    """The ball differenced along both diagonals, or its cells if they are few; and `Plan.lag`."""
    sides = differenced(ball, (lag + 1, lag - 1), GROUP)
    if 2 * len(ball) < sides.size + _CONE_TAPS:  # most cells split a cache line
        return ball.astype(np.int32), 0
    return np.concatenate(sides.reshape(2, -1, GROUP), 1).astype(np.int32).ravel(), lag


def cost(plan: Plan) -> int:
    """In taps on a vector."""
    return len(plan.fills) * (4 + _CONE_TAPS * (plan.lag > 0)) + len(plan.reads) * len(plan.taps)


@inline
def _digits(field: Reals, scale: Any, fills: Integers, k: int) -> Any:
    values = load_first(field, fills[k, _PLACE], fills[k, _COUNT], 0)
    return vector(rint(values * scale + dither(k * LANES)), np.int32)


@routine
def fill(field: Reals, step: float, fills: Integers, lag: int, scratch: np.ndarray) -> None:
    """Write the stream of a packed field, or its cone sums, in units of `step`."""
    scale, sums = vector(1 / step, field), scratch[_CHUNK * LANES :]
    for k in range(0 if lag else len(fills)):
        store(sums, fills[k, _POSITION], _digits(field, scale, fills, k))
    for k in range(len(fills) if lag else 0):
        at = fills[k, _POSITION]
        digits = _digits(field, scale, fills, k) - load(sums, at - 2 * lag)
        store(sums, at, digits + load(sums, at - lag - 1) + load(sums, at - lag + 1))


@inline
def _group(sums: np.ndarray, taps: Integers, at: int) -> Any:
    a, b, c, d, e, f, g, h = taps
    plus = (load(sums, at + a) + load(sums, at + b)) + (load(sums, at + c) + load(sums, at + d))
    minus = (load(sums, at + e) + load(sums, at + f)) + (load(sums, at + g) + load(sums, at + h))
    return plus - minus


@inline
def _write(total: Any, place: int, result: Any) -> None:
    steps, base, shifts, out = result
    before = load_until(base, place, len(out), 0) - shifts
    store_until(out, place, len(out), vector(total, out) * steps + before)


@inline
def _add_groups(
    sums: np.ndarray, taps: Integers, chunk: Integers, totals: np.ndarray, result: Any
) -> None:
    last = len(taps) - TAPS
    for first in range(0, last, TAPS):
        group = to_fixed_tuple(taps[first:], TAPS)
        for k in range(len(chunk)):
            total = _group(sums, group, chunk[k, _POSITION])
            store(totals, k * LANES, total + load(totals, k * LANES) if first else total)
    group = to_fixed_tuple(taps[last:], TAPS)
    for k in range(len(chunk)):
        total = _group(sums, group, chunk[k, _POSITION])
        _write(total + load(totals, k * LANES) if last else total, chunk[k, _PLACE], result)


@inline
def _add_cells(sums: np.ndarray, taps: Integers, reads: Integers, result: Any) -> None:
    for k in range(len(reads)):
        total = vector(0, sums)
        for tap in range(len(taps)):
            total += load(sums, reads[k, _POSITION] + taps[tap])
        _write(total, reads[k, _PLACE], result)


@routine
def add_balls(
    scratch: np.ndarray,
    step: float,
    reads: Integers,
    taps: Integers,
    lag: int,
    base: Reals,
    shift: float,
    out: Reals,
) -> None:
    """out = base - shift + ball sums. `out` may be `base` only if no vector spills."""
    sums, result = scratch[_CHUNK * LANES :], (vector(step, out), base, vector(shift, out), out)
    if not lag:
        _add_cells(sums, taps, reads, result)
    for first in range(0, len(reads) if lag else 0, _CHUNK):
        _add_groups(sums, taps, reads[first : first + _CHUNK], scratch, result)
