"""The primitives in Numba, for bare CPU tensors. `specs.Kernels` describes them.

This module allocates and shares out the work; the modules beside it hold the compiled loops.
"""

from functools import lru_cache, partial
from math import prod
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from .. import fixed_point, plain
from ..limits import require_memory
from ..memory import aligned, recycled
from ..regions import Region, in_three_axes
from ..specs import (
    LARGEST_FLOAT32_RATIO,
    PEAK,
    Balls,
    Domain,
    Draws,
    Evidence,
    Fields,
    Law,
    Quadratic,
    whole_regions,
)
from ..threads import share, thread_count
from . import frames as framing
from . import noise, plans, readings, sums, tori, updates
from . import trials as trials
from . import weights as weighing
from .pairs import sums_within as sums_within
from .rumors import tree_trials as tree_trials
from .simd.core import LANES
from .trees import last_holders as last_holders
from .trees import path_sums as path_sums
from .trees import subtree_sizes as subtree_sizes
from .weights import COLUMNS, cells_of

Array = NDArray[Any]

_LIKE: dict[torch.dtype, Array] = {
    torch.float32: np.empty(0, np.float32),
    torch.float64: np.empty(0, np.float64),
}
_NO_BASE = {dtype: (like[None], np.zeros(1)) for dtype, like in _LIKE.items()}
_UPDATE_WEIGHT = 2  # the time of an update, in ball sums


def _array(tensor: Tensor) -> Array:
    array = tensor.numpy(force=tensor.requires_grad or tensor.is_neg())
    if array.flags.c_contiguous:
        return array
    out = np.empty(array.shape, array.dtype)
    source, target = (x.squeeze() for x in (array, out))
    share(len(source), 4 * out.size, lambda a, b: np.copyto(target[a:b], source[a:b]))
    return out


def _sum_work(shape: tuple[int, ...], count: int) -> int:
    """The time of some ball sums, in cells of a light kernel."""
    return (4 if len(shape) == 3 else 2) * count * prod(shape)


class _Job(NamedTuple):
    """How to sum the balls of some number of fields."""

    plan: plans.Plan
    parts: int
    work: int
    workspace_bytes: int


@lru_cache(maxsize=256)
def _job(balls: Balls, count: int, exact: bool, most_threads: int, weight: int = 1) -> _Job:
    """Strips overlap, so a field is split only if the fields cannot occupy the threads evenly."""
    work = weight * _sum_work(balls.shape, count)
    threads = min(thread_count(work), most_threads)
    plan = plans.plan(balls, 1 if count % threads == 0 or count > 4 * threads else threads, exact)
    return _Job(plan, count * len(plan.views), work, threads * 8 * (plan.scratch + 6 * plan.spans))


def _sum(
    fields: Array,
    cells: Region,
    centres: Region,
    start: tuple[Array, Array],
    job: _Job,
    places: fixed_point.Digits,
) -> Array:
    """start[0] - start[1] + ball sums, one digit after another."""
    (plan, parts, work, workspace_bytes), (base, shift), above = job, start, 0.0
    require_memory("the ball sum", len(fields) * centres.size * base.itemsize + workspace_bytes)
    out = aligned((len(fields), centres.size), base.dtype)
    layout = plan.stages, plan.views, cells.runs, centres.runs
    workspace = partial(sums.make_workspace, plan, places.integer or base.dtype)
    for step in places.steps:
        if above:
            base, shift = out, np.zeros(len(out))
        share(
            parts,
            work,
            sums.sum_strips,
            fields,
            step,
            above,
            base,
            shift,
            out,
            layout,
            workspace=workspace,
        )
        above = step
    return out


@lru_cache(maxsize=256)
def _plan_sum(balls: Balls, size: int, threads: int) -> tuple[Region, Region, _Job]:
    cells, centres = whole_regions(balls)
    return cells, centres, _job(balls, size // cells.size, False, threads)


def ball_sum(
    fields: Tensor, balls: Balls, whole_up_to: float | None = None, rough: bool = False
) -> Tensor:
    if (dtype := fields.dtype) not in _LIKE or not plans.suits(balls):
        return plain.ball_sum(fields, balls, rough=rough)
    array = _array(fields)
    cells, centres, job = _plan_sum(balls, array.size, torch.get_num_threads())
    values = array.reshape(-1, cells.size)
    places: fixed_point.Digits | None = fixed_point.FLOATING
    if job.plan.cancels and whole_up_to:
        places = fixed_point.for_whole_numbers(job.plan, whole_up_to)
    elif job.plan.cancels:
        found = share(-(-values.size // LANES), values.size // 2, readings.magnitudes, values)
        largest, smallest, faintest = zip(*found, strict=True)
        least = max(largest) if rough and any(largest) else min(smallest)
        extremes = max(largest), least, min(faintest)
        places = fixed_point.for_any_field(job.plan, balls.radius, dtype, *extremes)
    if places is None:
        return plain.ball_sum(fields, balls, rough=rough)
    out = _sum(values, cells, centres, _NO_BASE[dtype], job, places)
    return torch.from_numpy(out.reshape(array.shape[: -len(cells.shape)] + centres.shape))


def log_likelihood_ratios(frames: Tensor, quadratic: Quadratic) -> tuple[Tensor, float]:
    values, terms, domain = _array(frames), _array(quadratic.terms), int(quadratic.domain)
    out = aligned(values.shape, values.dtype)
    largest = max(
        share(out.size, out.size, readings.log_likelihood_ratios, values, terms, domain, out)
    )
    if largest > LARGEST_FLOAT32_RATIO and frames.dtype == torch.float32:
        return log_likelihood_ratios(frames.double(), quadratic)
    return torch.from_numpy(out), largest


def times_slopes(factors: Tensor, frames: Tensor, terms: Tensor) -> Tensor:
    given, values = _array(factors), _array(frames)
    out = aligned(given.shape, given.dtype)
    arguments = given, values.reshape(given.shape), _array(terms), out
    share(out.size, out.size, readings.times_slopes, *arguments)
    return torch.from_numpy(out.reshape(values.shape))


def accumulate(
    weights: Fields, table: Tensor, evidence: Evidence, balls: Balls, dtype: torch.dtype
) -> Tensor:
    if not plans.suits(balls):
        return plain.accumulate(weights, table, evidence, balls, dtype)
    fields, cells = _array(evidence.fields.values), evidence.fields.region
    job = _job(balls, len(fields), True, torch.get_num_threads())
    if not (places := fixed_point.for_tracking(job.plan, evidence.bound, evidence.discrete, dtype)):
        return plain.accumulate(weights, table, evidence, balls, dtype)
    start = _array(weights.values), _array(table)[:, PEAK].copy()
    return torch.from_numpy(_sum(fields, cells, weights.region, start, job, places))


class _Update(NamedTuple):
    """All that an update needs to know beforehand."""

    job: _Job
    layout: tuple[Any, ...]
    seams: Array  # the pieces of the moments that two strips share
    resolution: float


@lru_cache(maxsize=256)
def _plan_update(
    balls: Balls, centres: Region, count: int, dtype: torch.dtype, threads: int
) -> _Update | None:
    if not plans.suits(balls):
        return None
    job = _job(balls, count, True, threads, _UPDATE_WEIGHT)
    plan, strips = job.plan, job.plan.views[1:, 1]
    rows = strips["start"][:, :2] @ (centres.outline[1, 1], 1)
    starts = centres.runs[rows, 0] + np.maximum(strips["start"][:, 2] - centres.runs[rows, 1], 0)
    layout = plan.stages, plan.views, Region.whole(balls.shape).runs
    seams = np.minimum(starts, centres.size - 1) // weighing.PIECE
    resolution = fixed_point.tracking_resolution(plan, dtype)
    return _Update(job, layout, seams, resolution)


def update(
    weights: Fields,
    table: Tensor,
    frames: Tensor,
    quadratic: Quadratic,
    balls: Balls,
    summarises: bool = True,
) -> tuple[Tensor, Tensor] | None:
    values, centres = _array(frames).reshape(-1, prod(balls.shape)), weights.region
    count, dtype, domain = len(values), frames.dtype, quadratic.domain
    if not (planned := _plan_update(balls, centres, count, dtype, torch.get_num_threads())):
        return None
    (plan, parts, work, _), layout, seams, resolution = planned
    columns = COLUMNS if summarises else 1
    out, moments = aligned((count, centres.size), np.float64), np.empty((count, columns))
    pieces = np.empty((count, weighing.piece_count(centres.size), columns))
    inputs = values, _array(quadratic.terms), int(domain), _array(weights.values), _array(table)
    arguments = *inputs, out, pieces, moments, layout, cells_of(centres), plan.ball, resolution
    # 32-bit digits scaled to a sample; failing those, 64-bit ones with room for any usual ratio.
    attempts = (np.int32, 0.0), (np.int64, LARGEST_FLOAT32_RATIO)
    for integer, guess in attempts[dtype != torch.float32 or domain != Domain.REAL :]:
        workspace = partial(sums.make_workspace, plan, integer)
        if all(share(parts, work, updates.update_strips, *arguments, guess, workspace=workspace)):
            if len(seams):
                updates.finish(seams, values, out, cells_of(centres), pieces, moments)
            return torch.from_numpy(out), torch.from_numpy(moments)
    return None


def moments(weights: Fields, dtype: torch.dtype) -> Tensor:
    fields, region = _array(weights.values), weights.region
    pieces = np.empty((len(fields), weighing.piece_count(region.size), COLUMNS))
    arguments = fields, cells_of(region), _LIKE[dtype], pieces
    share(pieces.size // COLUMNS, fields.size, weighing.summarise_pieces, *arguments)
    table = np.empty((len(fields), COLUMNS))
    weighing.merge_fields(pieces, table)
    return torch.from_numpy(table)


def moments_on_torus(
    weights: Fields, table: Tensor, periods: tuple[int, ...], dtype: torch.dtype
) -> Tensor:
    fields, region = _array(weights.values), weights.region
    out = np.empty((len(fields), COLUMNS))
    out[:, PEAK] = _array(table)[:, PEAK]
    torus = region.runs, region.outline, np.array(in_three_axes(periods, 0))
    workspace = partial(tori.make_workspace, region.outline, np.float64)
    arguments = fields, out, torus, _LIKE[dtype]
    share(len(out), fields.size, tori.summarise, *arguments, workspace=workspace)
    return torch.from_numpy(out)


def expectation(weights: Tensor, table: Tensor, wanted: Tensor, values: Tensor) -> Tensor:
    out, rows = np.zeros(len(table)), np.flatnonzero(wanted.numpy())
    arguments = _array(weights), _array(table), rows, _array(values), out
    share(len(rows), len(rows) * len(values) // 2, weighing.average, *arguments)
    return torch.from_numpy(out)


def marginals(weights: Fields, table: Tensor, dtype: torch.dtype) -> list[Tensor]:
    fields, region = _array(weights.values), weights.region
    rows = np.empty((len(fields), len(region.runs) - 1))
    columns = np.zeros((len(fields), region.shape[-1]))
    arguments = fields, _array(table), region.runs, _LIKE[dtype], rows, columns
    share(len(fields), fields.size, weighing.project, *arguments)
    planes = rows.reshape(len(fields), *region.outline[1, :2])
    found = planes.sum(2), planes.sum(1), columns
    return [torch.from_numpy(marginal) for marginal in found[-len(region.shape) :]]


def _random(draws: Draws, law: Law) -> tuple[Any, ...]:
    keys = _array(draws.keys)
    sources = np.zeros((len(keys), 3), np.int64)
    sources[:, -len(draws.periods) :] = draws.sources.numpy()
    return keys, sources, draws.time, (_array(law.terms), int(law.family), law.limit)


def draw(draws: Draws, law: Law) -> Tensor:
    region, periods = draws.region, tuple(in_three_axes(draws.periods, 0))
    out = np.empty((draws.keys.shape[0], region.size), np.float32)
    arguments = _random(draws, law), (draws.radius, periods, region.runs, region.outline), out
    workspace = partial(noise.make_workspace, region.size, law)
    share(len(out), out.size, noise.draw_fields, *arguments, workspace=workspace)
    return torch.from_numpy(out)


def advance(
    weights: Fields, table: Tensor, rows: Tensor, draws: Draws, law: Law
) -> tuple[Tensor, Tensor]:
    """Trial by trial within the cache, or else in steps that the threads share."""
    cells, centres, count = draws.region, weights.region, rows.shape[0]
    job = _job(balls := draws.balls(centres), count, True, torch.get_num_threads())
    places = fixed_point.for_simulation(job.plan, law.extent)
    before = _array(weights.values), _array(table), _array(rows)
    if places.integer is not np.int32 or not framing.fits(balls):
        start = before[0][before[2]], before[1][before[2], PEAK]
        ratios = draw(draws, law).numpy()
        values = torch.from_numpy(_sum(ratios, cells, centres, start, job, places))
        return values, moments(Fields(values, centres), torch.float32)

    plan = framing.plan_one(cells, centres, balls, draws.periods)
    after = recycled((count, centres.size), np.float32), np.empty((count, COLUMNS))
    arguments = plan, before, (*after, cells_of(centres)), _random(draws, law), *places.steps
    workspace = partial(framing.make_workspace_to_advance, plan, law)
    share(count, 4 * count * cells.size, framing.advance, *arguments, workspace=workspace)
    return torch.from_numpy(after[0]), torch.from_numpy(after[1])


def advance_bytes(cells: Region, centres: Region, balls: Balls) -> int:
    # No window is stored, but counting them keeps each call short.
    return 8 * centres.size + 2 * cells.size
