"""One simulated frame of one trial, in scratch that stays in a thread's cache."""

from collections.abc import Sequence
from functools import lru_cache
from itertools import accumulate
from math import prod
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...tensors import Reals
from ..memory import aligned
from ..regions import Region, in_three_axes
from ..specs import PEAK, Balls, Law
from . import cones, noise, plans, sums
from .simd.core import LANES, kernel, macro, routine
from .weights import COLUMNS, piece_count, summarise_field

MOST_CELLS = 2**22
"""In a window's padded box. Beyond this, the threads do better to share each frame."""

# The taps that cones add while a filter takes a vector through a stage, or starts on a span.
_STAGE_TAPS, _SPAN_TAPS = 8, 50


class Ragged(NamedTuple):
    """A table for each frame, end to end."""

    values: NDArray[Any]
    starts: NDArray[np.int64]


class Plan(NamedTuple):
    """A frame is summed on cones if it has taps, and otherwise by the stages of a filter."""

    radii: NDArray[np.int64]
    lags: NDArray[np.int64]
    outlines: NDArray[np.int64]  # of the windows
    views: NDArray[Any]
    runs: Ragged  # of the windows
    fills: Ragged
    reads: Ragged
    taps: Ragged
    stages: Ragged
    periods: tuple[int, ...]
    centres: NDArray[np.int64]  # the runs in which log weights are packed
    workspace: tuple[int, int, int, int]  # the most cells, scratch, spans and stages of any frame


def fits(balls: Balls) -> bool:
    return prod(balls.padded([balls.offsets(k) for k in range(len(balls.shape))])) <= MOST_CELLS


def plan(
    windows: Sequence[Region], balls: Sequence[Balls], periods: tuple[int, ...], centres: Any
) -> Plan:
    filters = [plans.plan(each, 1, True) for each in balls]
    chosen = list(map(_cones_if_faster, filters, balls, windows, [centres] * len(balls)))
    scratch = [own.cells or other.scratch for own, other in zip(chosen, filters, strict=True)]
    return Plan(
        np.array([each.radius for each in balls]),
        np.array([each.lag for each in chosen]),
        np.stack([window.outline for window in windows]),
        np.concatenate([each.views for each in filters]),
        _ragged([window.runs for window in windows]),
        _ragged([each.fills for each in chosen]),
        _ragged([each.reads for each in chosen]),
        _ragged([each.taps for each in chosen]),
        _ragged([each.stages for each in filters]),
        tuple(in_three_axes(periods, 0)),
        centres,
        (
            max(window.size for window in windows),
            max(scratch),
            max(each.spans for each in filters),
            max(len(each.stages) for each in filters),
        ),
    )


@lru_cache(maxsize=64)
def plan_one(window: Region, candidates: Region, balls: Balls, periods: tuple[int, ...]) -> Plan:
    return plan([window], [balls], periods, candidates.runs)


def _cones_if_faster(other: plans.Plan, balls: Balls, window: Region, centres: Any) -> cones.Plan:
    found = cones.plan(balls, window, centres)
    filtering = _STAGE_TAPS * len(other.stages) * other.length / LANES + _SPAN_TAPS * other.spans
    if found and cones.cost(found) <= filtering:
        return found
    fills, reads, taps = (np.empty(shape, np.int32) for shape in ((0, 3), (0, 2), 0))
    return cones.Plan(fills, reads, taps, 0, 0)


def _ragged(parts: Sequence[NDArray[Any]]) -> Ragged:
    return Ragged(np.concatenate(parts), np.array([0, *accumulate(map(len, parts))]))


def make_workspace(plan: Plan, law: Law) -> tuple[Any, ...]:
    """One thread's work arrays."""
    cells, scratch, spans, stages = plan.workspace
    return (
        noise.make_workspace(cells, law),
        aligned((cells + LANES,), np.float32, few=0),
        aligned((scratch + LANES,), np.int32, few=0),
        np.empty((2, spans, 3), np.int64),
        np.empty(2 * stages + plans.TAPS, np.int64),
    )


@macro
def _part(table: Any, frame: int) -> Any:
    return table.values[table.starts[frame] : table.starts[frame + 1]]


@routine
def add_frame(
    plan: Plan,
    frame: int,
    random: Any,
    step: float,
    base: Reals,
    shift: float,
    out: Reals,
    workspace: Any,
) -> None:
    """out = base - shift + the ball sums of the ratios that a trial draws at a time."""
    variates, ratios, scratch, spans, cursors = workspace
    runs, taps = _part(plan.runs, frame), _part(plan.taps, frame)
    ratios = ratios[: runs[-1, 0]]
    layout = plan.radii[frame], plan.periods, runs, plan.outlines[frame]
    noise.draw_field(random, layout, variates, ratios)
    if len(taps):
        lag = plan.lags[frame]
        cones.fill(ratios, step, _part(plan.fills, frame), lag, scratch)
        cones.add_balls(scratch, step, _part(plan.reads, frame), taps, lag, base, shift, out)
    else:
        stages, work = _part(plan.stages, frame), (scratch, spans, cursors)
        machine = sums.set_up(stages, plan.views[frame], runs, plan.centres, work)
        sums.sum_field(ratios, step, 0.0, base, shift, out, machine)


def make_workspace_to_advance(plan: Plan, law: Law) -> tuple[Any, ...]:
    return make_workspace(plan, law), np.empty((piece_count(plan.centres[-1, 0]), COLUMNS))


@kernel
def advance(
    first: int, last: int, plan: Plan, old: Any, new: Any, random: Any, step: float, workspace: Any
) -> None:
    """One frame for each of some trials, with its moments."""
    (weights, table, rows), (new_weights, new_table, centres) = old, new
    work, pieces = workspace
    for item in range(first, last):
        own, row, out = noise.of_trial(random, item), rows[item], new_weights[item]
        add_frame(plan, np.intp(0), own, step, weights[row], table[row, PEAK], out, work)
        summarise_field(out, centres, out, pieces, new_table[item])
