"""Ball sums of a small simulated field, on its running sums along both diagonals.

A ball sum is a few taps on those cone sums: eight for each diamond in the ball. That holds whatever
the cone sums are outside the balls, so they need no clearing, the corners of a round window are
skipped, and a vector may spill past the end of its row. Sums are exact, in wrapping int32.
"""

from typing import Any, NamedTuple

import numpy as np
from numba.np.unsafe.ndarray import to_fixed_tuple
from numpy.typing import NDArray

from ..regions import Region
from ..specs import Balls, raster_strides
from .filters import GROUP
from .plans import TAPS
from .simd.access import load, load_first, load_until, store, store_until
from .simd.arithmetic import rint, vector
from .simd.core import LANES, inline, routine
from .sums import dither

_POSITION, _PLACE, _COUNT = range(3)
_LARGEST_BLOCK = 2**16  # of offsets around a ball, beyond which finding its taps takes too long
_CHUNK = 32  # vectors, whose sums stay in the first cache while each group of taps is added


class Plan(NamedTuple):
    fills: NDArray[np.int32]  # [vectors, 3]: a position in the stream, a packed place, a count
    reads: NDArray[np.int32]  # [vectors, 2]: the position and the place of some centres
    taps: NDArray[np.int32]  # [groups, TAPS] distances in the stream: added, then subtracted
    pitch: int  # of the stream's rows
    cells: int  # of scratch


def vectors(lengths: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    """Cut runs of these lengths into vectors. Gives each one's run, and its start within that."""
    counts = -(-lengths // LANES)
    runs = np.repeat(np.arange(len(counts)), counts)
    return runs, (np.arange(len(runs)) - (counts.cumsum() - counts)[runs]) * LANES


def plan(balls: Balls, cells: Region, centres: NDArray[Any]) -> Plan | None:
    """For centres that are packed in the runs `centres`, as in `Region.runs`."""
    offsets = [balls.offsets(axis) for axis in range(len(balls.shape))]
    if len(offsets) == 1 or np.prod(list(map(len, offsets))) > _LARGEST_BLOCK:
        return None
    reaches = [balls.reach(axis, steps) for axis, steps in enumerate(offsets)]
    shape = balls.padded(offsets)
    # Taps straight above and below then split no cache line, and no vector waits for itself.
    shape[-1] = pitch = max(-(-shape[-1] // LANES), 2) * LANES
    strides = raster_strides(shape)
    axes = list(zip(reaches, strides, offsets, balls.centres, strict=True))
    first = 2 * pitch + LANES + offsets[-1].start % LANES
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

    rows = sum(np.ix_(*(np.array(box) * by for _, by, _, box in axes[:-1]))).ravel()
    row, start = vectors(np.diff(centres[:, 0]))
    columns = balls.centres[-1].start + centres[row, 1] + start
    reads = origin + rows[row] + columns, centres[row, 0] + start
    tables = (np.stack(columns, 1).astype(np.int32) for columns in (fills, reads))
    return Plan(*tables, _taps(offsets, strides, balls.radius), pitch, end + (2 + _CHUNK) * LANES)


def _pieces(balls: Balls, cells: Region, held: list[range], strides: list[int]) -> Any:
    """The position, place and length of each unbroken piece of the field, in stream order."""
    outer = np.ix_(*held[:-1])
    rows = np.ravel_multi_index(outer, balls.shape[:-1], "wrap").reshape(-1, 1)
    edges = sum(at * by for at, by in zip(outer, strides, strict=False)).reshape(-1, 1)
    laps = np.array([-1, 0, 1] if balls.wraps[-1] else [0]) * balls.shape[-1]
    offset, first = cells.runs[rows, 0], cells.runs[rows, 1] + laps
    start = np.maximum(first, held[-1].start)
    lengths = np.minimum(first + cells.runs[rows + 1, 0] - offset, held[-1].stop) - start
    return (each[lengths > 0] for each in (edges + start, offset + start - first, lengths))


def _taps(offsets: list[range], strides: list[int], radius: int) -> NDArray[np.int32]:
    """The ball, differenced along both diagonals."""
    steps, pitch = np.ix_(*offsets), strides[-2]
    ball = np.extract(sum(map(np.abs, steps)) <= radius, sum(map(np.multiply, steps, strides)))
    places, which = np.unique(ball - np.c_[[0, pitch + 1, pitch - 1, 2 * pitch]], False, True)
    weights = np.bincount(which.ravel(), np.repeat([1, -1, -1, 1], len(ball))).astype(int)
    sides = np.array([places.repeat(np.maximum(sign * weights, 0)) for sign in (1, -1)])
    sides = np.pad(sides, [(0, 0), (0, -sides.shape[1] % GROUP)])  # spare taps cancel
    return np.concatenate(sides.reshape(2, -1, GROUP), 1).astype(np.int32)


@routine
def run_sums(field: Any, step: float, fills: Any, pitch: int, scratch: Any) -> None:
    """Fill in the cone sums of a packed field, in units of `step`."""
    scale, sums = vector(1 / step, field), scratch[_CHUNK * LANES :]
    for k in range(len(fills)):
        values = load_first(field, fills[k, _PLACE], fills[k, _COUNT], 0)
        at, digits = fills[k, _POSITION], vector(rint(values * scale + dither(k * LANES)), sums)
        digits += load(sums, at - pitch - 1) - load(sums, at - 2 * pitch)
        store(sums, at, digits + load(sums, at - pitch + 1))


@inline
def _group(sums: Any, taps: Any, at: int) -> Any:
    a, b, c, d, e, f, g, h = taps
    plus = (load(sums, at + a) + load(sums, at + b)) + (load(sums, at + c) + load(sums, at + d))
    minus = (load(sums, at + e) + load(sums, at + f)) + (load(sums, at + g) + load(sums, at + h))
    return plus - minus


@routine
def add_balls(
    scratch: Any, step: float, reads: Any, groups: Any, base: Any, shift: float, out: Any
) -> None:
    """out = base - shift + ball sums. `out` may be `base` only if no vector spills."""
    sums, size = scratch[_CHUNK * LANES :], len(out)
    steps, shifts, is_stack = vector(step, out), vector(shift, out), len(groups) > 1
    for first in range(0, len(reads), _CHUNK):
        chunk = reads[first : first + _CHUNK]
        for group in range(1, len(groups)):
            taps = to_fixed_tuple(groups[group], TAPS)
            for k in range(len(chunk)):
                total = _group(sums, taps, chunk[k, _POSITION])
                store(scratch, k * LANES, total + load(scratch, k * LANES) if group > 1 else total)
        taps = to_fixed_tuple(groups[0], TAPS)
        for k in range(len(chunk)):
            total, place = _group(sums, taps, chunk[k, _POSITION]), chunk[k, _PLACE]
            if is_stack:
                total += load(scratch, k * LANES)
            before = load_until(base, place, size, 0) - shifts
            store_until(out, place, size, vector(total, out) * steps + before)
