"""One Monte Carlo frame for a cohort of trials at a time, without leaving the cache.

The ball sums put one trial in each lane of a vector. Every load is then aligned, short rows cost
nothing extra, and cells outside the window are skipped. With S the running sum of the field along
both diagonals, a ball sum is a few taps on S: eight for each diamond in the ball. That holds
whatever S is outside the balls, so S needs no clearing. Sums are exact, in wrapping int32.
"""

from functools import lru_cache
from math import prod
from typing import Any, NamedTuple

import numpy as np
from numba.np.unsafe.ndarray import to_fixed_tuple
from numpy.typing import NDArray

from ..memory import recycled
from ..specs import PEAK, Balls, raster_strides
from ..views import VIEW, views
from . import noise, plans
from .filters import GROUP
from .plans import TAPS
from .simd.access import first_aligned, load, load_until, prefetch, store, store_until, transpose
from .simd.arithmetic import vector
from .simd.core import LANES, inline, kernel, routine
from .sums import LENGTH, PLACE, POSITION, find_spans, round_fairly
from .weights import COLUMNS, piece_count, summarise_field

_MOST_CELLS = 2**20  # in the stream, at a vector each
_AHEAD = 4 * LANES  # a cohort reads more rows at once than a processor's prefetcher follows
_TILE = LANES * LANES


class Plan(NamedTuple):
    views: NDArray[Any]  # of the field and of the sums, as in `plans.Plan`
    taps: NDArray[Any]  # [groups, TAPS] distances in the stream: added, then subtracted
    lags: tuple[int, int]  # of the two diagonals
    padded: bool  # whether balls reach past the field, into cells that count as zero
    cells: int  # in the stream
    spans: int


@lru_cache(maxsize=1024)
def plan(balls: Balls) -> Plan | None:
    """The plan for these balls, unless its stream would take too much memory."""
    offsets = [balls.offsets(axis) for axis in range(len(balls.shape))]
    reaches = [balls.reach(axis, steps) for axis, steps in enumerate(offsets)]
    shape = balls.padded(offsets)
    strides = raster_strides(shape)
    if prod(shape) > _MOST_CELLS:
        return None
    row = shape[-1] if len(shape) > 1 else 0
    lags = row + 1, max(row - 1, 1)

    placed = np.array(views(balls, balls, offsets, strides, 0), VIEW)
    axes = list(zip(reaches, strides, strict=True))
    placed["origin"] += sum(lags) + sum((held.start - to.start) * by for (to, held), by in axes)
    cells = sum(lags) + sum((len(to) - 1) * by for (to, _), by in axes) + 1
    taps, padded = _taps(offsets, strides, balls.radius, lags), any(a != b for a, b in reaches)
    return Plan(placed, taps, lags, padded, cells, plans.most_spans(balls, shape))


def _taps(offsets: list[range], strides: list[int], radius: int, lags: tuple[int, int]) -> Any:
    """The ball, differenced along both diagonals."""
    steps = np.ix_(*offsets)
    ball = np.extract(sum(map(np.abs, steps)) <= radius, sum(map(np.multiply, steps, strides)))
    lowest = ball.min() - sum(lags)
    signs = np.repeat([1, -1, -1, 1], len(ball))
    weights = np.bincount((ball - np.c_[[0, *lags, sum(lags)]]).ravel() - lowest, signs).astype(int)
    places = np.arange(len(weights)) + lowest
    sides = np.array([places.repeat(np.maximum(sign * weights, 0)) for sign in (1, -1)])
    sides = np.pad(sides, [(0, 0), (0, -sides.shape[1] % GROUP)])  # spare taps cancel
    return np.concatenate(sides.reshape(2, -1, GROUP), 1) * LANES


def make_room(plan: Plan, cells: int, centres: int) -> tuple[Any, ...]:
    """One thread's work arrays."""
    pitch = (cells // LANES + 1 | 1) * LANES  # odd, so that the rows spread over the cache
    return (
        noise.make_room(cells),
        recycled((LANES * pitch + LANES,), np.float32),
        recycled((plan.cells * LANES + _TILE + LANES,), np.int32),
        np.empty((2, plan.spans, 3), np.int64),
        np.empty((piece_count(centres), COLUMNS)),
    )


@inline
def _extend(sums: Any, position: int, lags: Any, value: Any) -> None:
    at, first, second = position * LANES, lags[0] * LANES, lags[1] * LANES
    value += load(sums, at - first) - load(sums, at - first - second)
    store(sums, at, value + load(sums, at - second))


@routine
def _run_sums(evidence: Any, step: float, spans: Any, plan: Any, tile: Any, sums: Any) -> None:
    """Fill in the running sums of the cohort's evidence."""
    pitch, held, done = len(evidence) // _TILE * LANES, -1, plan.lags[0] + plan.lags[1]
    for span in spans:
        for position in range(done, min(span[POSITION], plan.cells) if plan.padded else 0):
            _extend(sums, position, plan.lags, vector(0, sums))
        if span[POSITION] == plans.NEVER:
            return
        jump, done = span[POSITION] - span[PLACE], span[POSITION] + span[LENGTH]
        for place in range(span[PLACE], span[PLACE] + span[LENGTH]):
            if place & -LANES != held:
                held = place & -LANES
                for lane in range(LANES):
                    scaled = load(evidence, lane * pitch + held) * (1 / step)
                    store(tile, lane * LANES, round_fairly(scaled, held))
                transpose(tile)
            _extend(sums, place + jump, plan.lags, load(tile, (place - held) * LANES))


@inline
def _add_taps(sums: Any, taps: Any, start: int, count: int, tile: Any, at: int) -> None:
    for group in range(len(taps)):
        a, b, c, d, e, f, g, h = to_fixed_tuple(taps[group], TAPS)
        for k in range(0, count * LANES, LANES):
            here = start + k
            total = load(sums, here + a) + load(sums, here + b) + load(sums, here + c)
            total += load(sums, here + d) - load(sums, here + e) - load(sums, here + f)
            total -= load(sums, here + g) + load(sums, here + h)
            store(tile, at + k, total + load(tile, at + k) if group else total)


@routine
def _add_balls(
    sums: Any, step: float, spans: Any, taps: Any, tile: Any, old: Any, out: Any
) -> None:
    """out = old weights - their peak + ball sums, for each trial of the cohort."""
    weights, table, rows = old
    size = out.shape[1]
    for span in spans:
        if span[POSITION] == plans.NEVER:
            return
        place, stop = span[PLACE], span[PLACE] + span[LENGTH]
        while place < stop:
            held = place & -LANES
            count, position = min(stop, held + LANES) - place, span[POSITION] + place - span[PLACE]
            _add_taps(sums, taps, position * LANES, count, tile, (place - held) * LANES)
            place += count
            if place == min(held + LANES, size):
                transpose(tile)
                for lane in range(len(out)):
                    row, start = rows[lane], lane * size
                    prefetch(weights, row * size + held + _AHEAD)
                    prefetch(out, start + held + _AHEAD)
                    before = load_until(weights, row * size + held, (row + 1) * size, 0)
                    gain = vector(load(tile, lane * LANES), out) * step
                    store_until(out, start + held, start + size, gain + (before - table[row, PEAK]))


@kernel
def advance_cohorts(
    first: int, last: int, old: Any, new: Any, random: Any, step: float, plan: Any, room: Any
) -> None:
    (weights, table, rows), (new_weights, new_table, centres) = old, new
    keys, sources, law, layout = random
    variates, evidence, sums, spans, pieces = room
    evidence, tile = evidence[first_aligned(evidence) :], sums[first_aligned(sums) :]
    sums, cells = tile[_TILE:], layout[3]
    pitch, size = len(evidence) // _TILE * LANES, cells[-1, 0]
    find_spans(plan.views[0], cells, spans[0])
    find_spans(plan.views[1], centres[0], spans[1])
    for start in range(first * LANES, min(last * LANES, len(rows)), LANES):
        stop = min(start + LANES, len(rows))
        for item in range(start, stop):
            field = evidence[(item - start) * pitch :][:size]
            noise.draw_field(keys[item], sources[item], law, layout, variates, field)
        _run_sums(evidence, step, spans[0], plan, tile, sums)
        cohort = weights, table, rows[start:stop]
        _add_balls(sums, step, spans[1], plan.taps, tile, cohort, new_weights[start:stop])
        for item in range(start, stop):
            summarise_field(new_weights[item], centres, evidence, pieces, new_table[item])
