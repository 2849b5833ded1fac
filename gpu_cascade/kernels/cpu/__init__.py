"""The primitives in Numba, for bare CPU tensors. `specs.Kernels` describes them.

This module allocates and shares out the work; the modules beside it hold the compiled loops.
NumPy does the allocating because it asks for huge pages.
"""

from math import frexp, inf, ldexp, prod, sqrt
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ...devices import require_memory
from .. import plain
from ..regions import Region, box_shape, in_three_axes
from ..specs import LARGEST_FLOAT32_RATIO, Balls, Draws, Evidence, Fields, Quadratic
from . import fused, noise, plans, readings, sums
from . import weights as weighing
from .threads import share, thread_count

Array = NDArray[Any]

_LIKE = {torch.float32: np.empty(0, np.float32), torch.float64: np.empty(0, np.float64)}
# The fixed-point unit: for `ball_sum`, as a share of the smallest value; else in log weight.
_RESOLUTION = {torch.float32: 2.0**-18, torch.float64: 2.0**-44}
# The typical rounding error in a frame's log weight that Monte Carlo accepts from 32-bit sums.
_MONTE_CARLO_ERROR = 2.0**-15
_MOST_DIGITS = 3


def _array(tensor: Tensor) -> Array:
    return np.ascontiguousarray(tensor.numpy(force=True))


def _unit(bound: float, ball: int, bits: int) -> float:
    """The finest power of two in whose units any ball's sum fits a signed integer."""
    return ldexp(1.0, frexp(bound * ball)[1] - bits + 2)


def _digits(plan: plans.Plan, bound: float, resolution: float) -> list[float] | None:
    """The place values that cover a range of magnitudes, or None if fixed point cannot."""
    if not plan.cancels:
        return [0.0]
    steps = [_unit(bound, plan.ball, 64)]
    while steps[-1] > resolution and len(steps) <= _MOST_DIGITS:
        steps.append(_unit(steps[-1], plan.ball, 64))
    fits = len(steps) <= _MOST_DIGITS and bound < 2.0**100 and steps[-1] > 2.0**-120
    return steps if fits else None


def _plan(balls: Balls, count: int) -> plans.Plan:
    """Strips overlap, so a field is split only if the fields cannot occupy the threads evenly."""
    threads = thread_count(3 * count * prod(balls.shape))
    return plans.plan(balls, 1 if count % threads == 0 or count > 4 * threads else threads)


def _require_room(plan: plans.Plan, balls: Balls, work: int, output: int) -> None:
    size = output + thread_count(work) * (8 * plan.scratch + 48 * plan.spans)
    require_memory(f"summing balls of radius {balls.radius}", size)


def _sum(
    fields: Array, cells: Region, base: Array, shift: Array, centres: Region,
    balls: Balls, plan: plans.Plan, steps: list[float],
) -> Array:  # fmt: skip
    """base - shift + ball sums, one digit after another."""
    work = 3 * len(fields) * prod(balls.shape)
    _require_room(plan, balls, work, len(fields) * centres.size * base.itemsize)
    out = np.empty((len(fields), centres.size), base.dtype)
    above = 0.0

    def run(first: int, last: int) -> None:
        room = sums.make_room(plan, np.int64 if plan.cancels else out.dtype)
        layout = plan.stages, plan.views, cells.runs, centres.runs
        sums.sum_strips(first, last, fields, step, above, base, shift, out, *layout, room)

    for step in steps:
        if above:
            base, shift = out, np.zeros(len(out))
        share(len(fields) * len(plan.views), work, run)
        above = step
    return out


def ball_sum(fields: Tensor, balls: Balls) -> Tensor:
    if fields.dtype not in _LIKE:
        return plain.ball_sum(fields, balls)
    values, plan = _array(fields).reshape(len(fields), -1), _plan(balls, len(fields))
    largest, smallest = 0.0, inf
    if plan.cancels:
        flat = values.reshape(-1)
        found = share(len(flat), len(flat) // 4, lambda a, b: readings.magnitudes(a, b, flat))
        largest, smallest = max(found)[0], min(small for _, small in found)
    steps = _digits(plan, largest, smallest * _RESOLUTION[fields.dtype])
    if steps is None:
        return plain.ball_sum(fields, balls)
    shape = box_shape(balls.centres)
    cells, centres = Region.whole(balls.shape), Region.whole(shape)
    out = _sum(
        values, cells, np.empty((1, 0), values.dtype), np.zeros(1), centres, balls, plan, steps
    )
    return torch.from_numpy(out.reshape(-1, *shape))


def weigh(frames: Tensor, quadratic: Quadratic) -> tuple[Tensor, float]:
    values, terms, domain = _array(frames), _array(quadratic.terms), int(quadratic.domain)
    out = np.empty_like(values)
    found = share(
        out.size, out.size // 2, lambda a, b: readings.weigh(a, b, values, terms, domain, out)
    )
    if max(found) > LARGEST_FLOAT32_RATIO and frames.dtype == torch.float32:
        return weigh(frames.double(), quadratic)
    return torch.from_numpy(out), max(found)


def accumulate(
    weights: Fields, shift: Tensor, evidence: Evidence, balls: Balls, dtype: torch.dtype
) -> Tensor:
    fields, base = _array(evidence.fields.values), _array(weights.values)
    plan = _plan(balls, len(fields))
    steps = _digits(plan, max(evidence.bound, 1), _RESOLUTION[dtype] / sqrt(plan.ball) * 16)
    if steps is None:
        return plain.accumulate(weights, shift, evidence, balls, dtype)
    cells, centres = evidence.fields.region, weights.region
    return torch.from_numpy(_sum(fields, cells, base, _array(shift), centres, balls, plan, steps))


def moments(weights: Fields, dtype: torch.dtype) -> Tensor:
    fields, region = _array(weights.values), weights.region
    count = weighing.piece_count(region.size)
    pieces = np.empty((len(fields), count, weighing.COLUMNS))
    rest = fields, region.runs, region.outline, _LIKE[dtype], pieces
    share(len(fields) * count, fields.size, lambda a, b: weighing.summarise_pieces(a, b, *rest))
    table = np.empty((len(fields), weighing.COLUMNS))
    weighing.merge_fields(pieces, table)
    return torch.from_numpy(table)


def expectation(weights: Tensor, table: Tensor, values: Tensor) -> Tensor:
    out = np.empty(len(weights))
    rest = _array(weights), _array(table), _array(values), out
    share(len(out), weights.numel(), lambda a, b: weighing.average(a, b, *rest))
    return torch.from_numpy(out)


def marginals(weights: Fields, table: Tensor, dtype: torch.dtype) -> list[Tensor]:
    fields, region = _array(weights.values), weights.region
    rows = np.empty((len(fields), len(region.runs) - 1))
    columns = np.zeros((len(fields), region.shape[-1]))
    rest = fields, _array(table), region.runs, _LIKE[dtype], rows, columns
    share(len(fields), fields.size, lambda a, b: weighing.project(a, b, *rest))
    planes = rows.reshape(len(fields), *region.outline[1, :2])
    found = planes.sum(2), planes.sum(1), columns
    return [torch.from_numpy(marginal) for marginal in found[-len(region.shape) :]]


def _noise(draws: Draws) -> tuple[Any, ...]:
    sources = np.zeros((len(draws.keys), 3), np.int64)
    sources[:, -len(draws.periods) :] = draws.sources.numpy()
    law = _array(draws.law.terms), int(draws.law.family), draws.law.limit
    periods = tuple(in_three_axes(draws.periods, 0))
    layout = draws.radius, periods, draws.region.runs, draws.region.outline
    return _array(draws.keys), sources, law, layout


def draw(draws: Draws) -> Tensor:
    cells, rest = draws.region.size, _noise(draws)
    out = np.empty((len(draws.keys), cells), np.float32)
    share(
        len(out), out.size, lambda a, b: noise.draw_fields(a, b, *rest, noise.make_room(cells), out)
    )
    return torch.from_numpy(out)


def advance(
    weights: Fields, table: Tensor, rows: Tensor, draws: Draws, balls: Balls
) -> tuple[Tensor, Tensor]:
    cells, centres, plan = draws.region, weights.region, plans.plan(balls, 1)
    scratch_type: Any = np.float32
    step = 0.0
    if plan.cancels:
        scratch_type, step = np.int32, _unit(max(draws.law.bound, 2.0**-40), plan.ball, 32)
        if step * sqrt(plan.ball / 12) > _MONTE_CARLO_ERROR:
            scratch_type, step = np.int64, _unit(draws.law.bound, plan.ball, 64)
    work = 3 * len(rows) * prod(cells.shape)
    _require_room(plan, balls, work, 4 * len(rows) * centres.size)
    old = _array(weights.values), _array(table), _array(rows)
    new = np.empty((len(rows), centres.size), np.float32), np.empty((len(rows), weighing.COLUMNS))
    filtering = step, plan.stages, plan.views, cells.runs, centres.runs
    random = _noise(draws)

    def run(first: int, last: int) -> None:
        pieces = np.empty((weighing.piece_count(centres.size), weighing.COLUMNS))
        evidence = np.empty(cells.size, np.float32)
        room = noise.make_room(cells.size), evidence, pieces, sums.make_room(plan, scratch_type)
        fused.advance_trials(first, last, old, new, random, filtering, centres.outline, room)

    share(len(rows), work, run)
    return torch.from_numpy(new[0]), torch.from_numpy(new[1])


def advance_bytes(cells: Region, centres: Region) -> int:
    # A row's window takes no memory, but counting some of it keeps each call short.
    return 8 * centres.size + cells.size // 2 + 256
