"""Lays a field out as a padded stream, picks its filter, and packs both for the kernel."""

from bisect import bisect_right
from functools import lru_cache
from itertools import chain, pairwise, repeat
from math import prod
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..specs import Balls, raster_strides
from ..views import VIEW, views
from . import filters
from .simd.core import LANES

BLOCK = 2048
"""Cells that pass through all the stages together, few enough to stay in the cache."""

# Up to here a stencil beats running sums; one less in 2-D, if both would need integers.
_STENCIL_RADIUS = 3
# A clipped ball has about this many times the taps of a whole one.
_CLIPPING_COST = 3
# A 3-D ball that a thin lattice cuts down to this many diamonds is summed as those.
_MOST_SHEETS = 9
# A round ball takes two taps for each of its columns, and with more of those the FFT is faster.
_MOST_COLUMNS = 320
_MOST_READERS = 8

NEVER = 2**60
TAPS = 2 * filters.GROUP

STAGE = np.dtype(
    [(name, np.int64) for name in ("start", "size", "overlap", "subtracts", "short", "lag")]
    + [(name, np.int64, (TAPS,)) for name in ("source", "delay")]
)
"""The ring buffer that holds a stage's recent past, and its two groups of taps.

A short stage uses only three taps of its first group and two of its second. The first
stages have no taps, and read the field some `lag` cells late; the others have a lag of -1.
"""


class Plan(NamedTuple):
    stages: NDArray[Any]  # STAGE [stages]
    views: NDArray[Any]  # VIEW [strips, 2]: of the field, of the sums
    cells: int  # in the field
    length: int  # of the whole field's stream
    scratch: int  # cells in all the rings
    spans: int  # unbroken pieces of a view, at most
    ball: int  # cells in a ball, at most
    cancels: bool  # whether it subtracts, and so needs exact arithmetic

    @property
    def narrow_terms(self) -> int:
        return self.ball


def suits(balls: Balls) -> bool:
    """Whether a filter beats the plain form."""
    if not balls.squared:
        return True
    return prod(len(balls.offsets(axis)) for axis in range(1, len(balls.shape))) <= _MOST_COLUMNS


@lru_cache(maxsize=1024)
def plan(balls: Balls, strips: int, exact: bool) -> Plan:
    """The plan that sums one field as up to `strips` independent parts, in integers if `exact`."""
    radius, every = balls.radius, range(len(balls.shape))
    axes = [axis for axis in every if balls.shape[axis] > 1] or [0]
    if len(axes) == 1 and not exact:
        cancels = False
    else:
        cancels = bool(balls.squared) or radius > _STENCIL_RADIUS - (exact and len(axes) < 3)
    offsets = [balls.offsets(axis) for axis in every]
    if cancels and not balls.squared:
        offsets = _let_out(balls, offsets, axes)
    shape = balls.padded(offsets)
    if shape[-1] > 4 * LANES:  # with rows of whole cache lines, taps straight above split none
        shape[-1] += -shape[-1] % (LANES // 2)
    strides = raster_strides(shape)
    chosen = _filter(balls, [strides[k] for k in axes], [offsets[k] for k in axes], cancels)

    stages, scratch = _pack(chosen)
    parts = _split(balls, axes[0], strips)
    placed = [views(balls, part, offsets, strides, chosen.latency) for part in parts]
    length = int(placed[0][1][0]) + len(balls.centres[0]) * strides[0]
    sizes = prod(balls.shape), length, scratch, most_spans(balls, shape), balls.most_cells()
    return Plan(stages, np.array(placed, VIEW), *sizes, cancels)


def _filter(
    balls: Balls, strides: list[int], offsets: list[range], cancels: bool
) -> filters.Filter:
    radius, ndim = balls.radius, len(strides)
    if not cancels:
        return filters.line(offsets[0]) if ndim == 1 else filters.stencil(strides, offsets, radius)
    if balls.squared:
        return filters.round_ball(strides, offsets, balls.squared)
    axes = list(zip(strides, offsets, strict=True))
    whole = [stride for stride, steps in axes if len(steps) == 2 * radius + 1]
    thin = [(stride, steps) for stride, steps in axes if stride not in whole]
    if len(whole) == 3:
        return filters.octahedron(whole[0], whole[1], radius)
    if len(whole) == 2 and all(len(steps) <= _MOST_SHEETS for _, steps in thin):
        return filters.diamonds(whole[0], whole[1], radius, *thin)
    return filters.clipped_ball(strides, offsets, radius)


def _let_out(balls: Balls, offsets: list[range], axes: list[int]) -> list[range]:
    """The steps of whole balls or of a thin stack of diamonds, if padding can replace clipping.

    It never can once a ball meets itself on a torus.
    """
    thin = min(axes, key=lambda axis: len(offsets[axis]))
    is_stack = len(axes) == 3 and len(offsets[thin]) <= _MOST_SHEETS
    wide = [axis for axis in axes if not (is_stack and axis == thin)]
    whole = range(-balls.radius, balls.radius + 1)
    if any(balls.wraps[axis] and offsets[axis] != whole for axis in wide):
        return offsets
    wider = [whole if axis in wide else steps for axis, steps in enumerate(offsets)]
    is_cheap = prod(balls.padded(wider)) <= _CLIPPING_COST * prod(balls.padded(offsets))
    return wider if is_cheap else offsets


def most_spans(balls: Balls, shape: list[int]) -> int:
    """The unbroken pieces that a view of a stream of `shape` can have."""
    return (3 if balls.wraps[-1] else 1) * prod(shape[:-1]) + prod(shape) // BLOCK + 3


def _with_readers(chosen: filters.Filter) -> tuple[list[list[filters.Tap]], list[int]]:
    """The stages, with one more to read the field for each distant cluster of taps; their lags."""
    delays = sorted({0, *(tap.delay for tap in chain(*chosen.stages) if tap.stage == 0)})
    lags = [0]
    for before, delay in pairwise(delays) if delays[-1] > filters.LONGEST_HISTORY else ():
        lags += [delay - delay % BLOCK] * (delay - before > delays[-1] // _MOST_READERS)

    def moved(tap: filters.Tap) -> filters.Tap:
        if tap.stage:
            return tap._replace(stage=tap.stage + len(lags) - 1)
        reader = bisect_right(lags, tap.delay) - 1
        return tap._replace(stage=reader, delay=tap.delay - lags[reader])

    return [[] for _ in lags] + [list(map(moved, taps)) for taps in chosen.stages[1:]], lags


def _pack(chosen: filters.Filter) -> tuple[NDArray[Any], int]:
    every, lags = _with_readers(chosen)
    history = [0] * len(every)
    for stage, delay, _ in chain(*every):
        history[stage] = max(history[stage], delay)
    unused = [filters.Tap(0, NEVER, 1)] * filters.GROUP
    stages, end = [], BLOCK + LANES  # the first block stays zero, for taps with nothing to read
    for taps, past, lag in zip(every, history, chain(lags, repeat(-1)), strict=False):
        first, second = filters.by_sign(taps)
        subtracts = bool(second)
        if not subtracts:
            half = (len(taps) + 1) // 2
            first, second = taps[:half], taps[half:]
        short = len(first) <= 3 and len(second) <= 2
        both = *first, *unused[len(first) :], *second, *unused[len(second) :]
        sources, delays, _ = zip(*both, strict=True)
        overlap = min(-(-past // LANES) * LANES, BLOCK)
        size = BLOCK if past < BLOCK else -(-past // BLOCK) * BLOCK + BLOCK
        stages.append((end + overlap, size, overlap, subtracts, short, lag, sources, delays))
        end += overlap + size + LANES
    return np.array(stages, STAGE), end


def _split(balls: Balls, axis: int, strips: int) -> list[Balls]:
    before, rows, after = balls.centres[:axis], balls.centres[axis], balls.centres[axis + 1 :]
    strips = min(strips, len(rows))
    cuts = pairwise(len(rows) * k // strips for k in range(strips + 1))
    return [balls._replace(centres=(*before, rows[a:b], *after)) for a, b in cuts]
