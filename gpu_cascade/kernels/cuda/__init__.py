"""The primitives in Triton, for bare CUDA tensors. `specs.Kernels` describes them.

Sums run in fixed point, so a field is measured first. Balls without a plan go to the plain form.
"""

from math import isfinite, prod

import torch
from torch import Tensor
from triton import knobs

from .. import fixed_point, plain
from ..plain import last_holders as last_holders
from ..plain import marginals as marginals
from ..plain import moments_on_torus as moments_on_torus
from ..plain import path_sums as path_sums
from ..plain import subtree_sizes as subtree_sizes
from ..plain import sums_within as sums_within
from ..plain import times_slopes as times_slopes
from ..plain import tree_trials as tree_trials
from ..plain.weights import ordered_sum
from ..regions import Region, in_three_axes
from ..specs import (
    LARGEST_FLOAT32_RATIO,
    Balls,
    Domain,
    Draws,
    Evidence,
    Fields,
    Law,
    Quadratic,
    whole_regions,
)
from . import noise, plans, readings, strips
from . import trials as trials
from . import weights as weighing
from .geometry import cells_of, constants
from .launch import MOST_CELLS, blocks, launch
from .passes import Source, Start, add_balls, merged

INTERPRETED: bool = knobs.runtime.interpret
"""Whether Triton's interpreter runs the kernels, which it can do on CPU tensors."""

_USUAL_RATIO = 32.0  # which few readings exceed, so that few updates are done twice


def _flat(fields: Tensor, cells: int) -> Tensor:
    return fields.resolve_neg().reshape(-1, cells).contiguous()


def _largest_ratio(frames: Tensor, quadratic: Quadratic, out: Tensor | None) -> Tensor:
    largest = frames.new_empty(len(frames) * blocks(frames.shape[1]), dtype=torch.float64)
    arguments = *Source(frames, quadratic).arguments(), int(quadratic.domain), out, largest
    launch(readings.measure_ratios, len(largest), *arguments)
    return largest.amax()


def _extremes(fields: Tensor) -> tuple[float, float]:
    """The largest magnitude, and the smallest above zero."""
    extremes = fields.new_empty(2, len(fields) * blocks(fields.shape[1]))
    launch(readings.measure_values, extremes.shape[1], fields, fields.shape[1], extremes)
    largest, negated = extremes.amax(1).tolist()
    return largest, -negated


def _start(weights: Fields, table: Tensor, count: int) -> Start:
    rows = torch.arange(len(table), device=table.device)
    return Start(weights.values, table, rows if len(rows) == count else rows.new_zeros(count))


def ball_sum(
    fields: Tensor, balls: Balls, whole_up_to: float | None = None, rough: bool = False
) -> Tensor:
    cells, centres = whole_regions(balls)
    if not (fields.is_floating_point() and (plan := plans.plan(balls, centres.size))):
        return plain.ball_sum(fields, balls, rough=rough)
    source = Source(_flat(fields, cells.size))
    if whole_up_to:
        places = fixed_point.for_whole_numbers(plan, whole_up_to)
    else:
        largest, smallest = _extremes(source.values)
        smallest = largest if rough and largest else smallest
        places = fixed_point.for_any_field(plan, balls.radius, fields.dtype, largest, smallest, 0)
    if places is None:
        return plain.ball_sum(fields, balls, rough=rough)
    out, _ = add_balls(source, (cells, centres), plan, places, None, fields.dtype)
    return out.view(fields.shape[: -len(balls.shape)] + centres.shape)


def log_likelihood_ratios(frames: Tensor, quadratic: Quadratic) -> tuple[Tensor, float]:
    if frames.shape[1] > MOST_CELLS:
        return plain.log_likelihood_ratios(frames, quadratic)
    out = frames.new_empty(frames.shape, dtype=torch.float64)
    return out, _largest_ratio(_flat(frames, frames.shape[1]), quadratic, out).item()


def accumulate(
    weights: Fields, table: Tensor, evidence: Evidence, balls: Balls, dtype: torch.dtype
) -> Tensor:
    (ratios, cells), centres = evidence.fields, weights.region
    plan = plans.plan(balls, centres.size)
    places = plan and fixed_point.for_tracking(plan, evidence.bound, evidence.discrete, dtype)
    if not (plan and places):
        return plain.accumulate(weights, table, evidence, balls, dtype)
    start = _start(weights, table, len(ratios))
    return add_balls(Source(ratios.contiguous()), (cells, centres), plan, places, start, dtype)[0]


def update(
    weights: Fields,
    table: Tensor,
    frames: Tensor,
    quadratic: Quadratic,
    balls: Balls,
    summarises: bool = True,
) -> tuple[Tensor, Tensor] | Evidence | None:
    """In one pass if it can. Otherwise it reads the frames twice, and stores no ratios."""
    cells, centres = Region.whole(balls.shape), weights.region
    if cells.size > MOST_CELLS or not (plan := plans.plan(balls, centres.size)):
        return None
    source = Source(_flat(frames, cells.size), quadratic)
    start, discrete = _start(weights, table, len(source.values)), quadratic.domain != Domain.REAL
    if at_once := strips.plan(balls, centres):
        guess, most = fixed_point.before_measuring(at_once, _USUAL_RATIO, discrete, frames.dtype)
        arguments = source, int(quadratic.domain), start, at_once, guess, frames.dtype
        values, pieces, largest = strips.update(*arguments)
        table_after = merged(pieces)  # launched before the wait, which it then overlaps
        if (bound := largest.amax().item()) <= most:
            return values, table_after
        del values
    else:
        bound = _largest_ratio(source.values, quadratic, None).item()
    if not isfinite(bound):
        return None
    places = fixed_point.for_tracking(plan, bound, discrete, frames.dtype)
    if places is None or bound > LARGEST_FLOAT32_RATIO:
        ratios = frames.new_empty(source.values.shape, dtype=torch.float64)
        _largest_ratio(source.values, quadratic, ratios)
        return Evidence(Fields(ratios, cells), bound, discrete)
    values, pieces = add_balls(source, (cells, centres), plan, places, start, frames.dtype)
    return values, merged(pieces)


def moments(weights: Fields, dtype: torch.dtype) -> Tensor:
    if prod(weights.region.shape) > MOST_CELLS:
        return plain.moments(weights, dtype)
    values, region = weights.values.contiguous(), weights.region
    shape = len(values), blocks(region.size), weighing.COLUMNS.value
    pieces, where = values.new_empty(shape, dtype=torch.float64), cells_of(region, values.device)
    wide = dtype == torch.float64
    launch(weighing.summarise_blocks, prod(shape[:2]), values, pieces, wide, *where)
    return merged(pieces)


def expectation(weights: Tensor, table: Tensor, wanted: Tensor, values: Tensor) -> Tensor:
    if len(values) > MOST_CELLS:
        return plain.expectation(weights, table, wanted, values)
    out = table.new_empty(len(table), blocks(len(values)))
    arguments = weights.contiguous(), table.contiguous(), table.shape[1], wanted.contiguous()
    launch(weighing.average_blocks, out.numel(), *arguments, values.contiguous(), len(values), out)
    return ordered_sum(out)


def draw(draws: Draws, law: Law) -> Tensor:
    if len(draws.periods) == 1 or prod(draws.region.shape) > MOST_CELLS:
        return plain.draw(draws, law)
    keys, region = draws.keys.contiguous(), draws.region
    programs = len(keys) * blocks(region.size)
    out = keys.new_empty(len(keys), region.size, dtype=torch.float32)
    periods = constants(tuple(in_three_axes(draws.periods, 0)), keys.device)
    balls = draws.sources.contiguous(), periods, draws.time, draws.radius
    terms = law.terms.contiguous(), law.limit, int(law.family), law.has_wide, law.terms.shape[1] > 1
    launch(noise.draw_fields, programs, out, keys, *balls, *terms, *cells_of(region, keys.device))
    return out


def advance(
    weights: Fields, table: Tensor, rows: Tensor, draws: Draws, law: Law
) -> tuple[Tensor, Tensor]:
    centres = weights.region
    if not (plan := plans.plan(draws.balls(centres), centres.size)):
        return plain.advance(weights, table, rows, draws, law)
    places, start = fixed_point.for_simulation(plan, law.extent), Start(weights.values, table, rows)
    source, regions = Source(draw(draws, law)), (draws.region, centres)
    values, pieces = add_balls(source, regions, plan, places, start, torch.float32)
    return values, merged(pieces)


def advance_bytes(cells: Region, centres: Region, balls: Balls) -> int:
    if not (plan := plans.plan(balls, centres.size)):
        return plain.advance_bytes(cells, centres, balls)
    return 4 * cells.size + 8 * plan.length * (1 + len(plan.edges)) + 8 * centres.size
