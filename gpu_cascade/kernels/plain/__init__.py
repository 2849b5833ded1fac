"""The primitives in plain torch: any device, differentiable. `specs.Kernels` describes them."""

from math import isfinite, prod

import torch
from torch import Tensor

from ..fixed_point import outlier_threshold
from ..modes import is_bare
from ..regions import Region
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
)
from .noise import draw
from .sums import accumulate, ball_sum, live_cells, simulated_sums, sums_within
from .trees import last_holders, path_sums, subtree_sizes
from .weights import (
    exact_ratios,
    expectation,
    log_likelihood_ratios,
    marginals,
    moments,
    moments_of_masses,
    moments_on_torus,
    quick_ratios,
    times_slopes,
)

__all__ = [
    "accumulate",
    "advance",
    "advance_bytes",
    "ball_sum",
    "draw",
    "expectation",
    "last_holders",
    "log_likelihood_ratios",
    "marginals",
    "moments",
    "moments_on_torus",
    "path_sums",
    "subtree_sizes",
    "sums_within",
    "times_slopes",
    "tree_trials",
    "trials",
    "update",
]

trials: None = None
tree_trials: None = None
"""Plain torch cannot run a trial without Python between its steps."""


def update(
    weights: Fields,
    table: Tensor,
    frames: Tensor,
    quadratic: Quadratic,
    balls: Balls,
    summarises: bool = True,
) -> tuple[Tensor, Tensor] | Evidence | None:
    """In float32 where that serves, and with torch's own sums, which follow no fixed order."""
    if not is_bare(weights.values, frames, quadratic.terms):
        return None
    cells, discrete = Region.whole(balls.shape), quadratic.domain != Domain.REAL
    readings = frames.reshape(-1, cells.size)
    ratios, bound = quick_ratios(readings, quadratic)
    if not isfinite(bound):
        return None
    if bound > min(LARGEST_FLOAT32_RATIO, outlier_threshold(frames.device)):
        return Evidence(Fields(exact_ratios(readings, quadratic), cells), bound, discrete)
    evidence = Evidence(Fields(ratios, cells), bound, discrete)
    values = accumulate(weights, table, evidence, balls, frames.dtype)
    peak = values.amax(1, keepdim=True)
    if not summarises:
        return values, peak
    masses = values.sub_(peak).to(frames.dtype, copy=True).exp_()  # in place, to spare a wide copy
    table = moments_of_masses(Fields(masses, weights.region), peak[:, 0], torch.sum)
    return values.add_(peak), table


def advance(
    weights: Fields, table: Tensor, rows: Tensor, draws: Draws, law: Law
) -> tuple[Tensor, Tensor]:
    centres, ratios = weights.region, Fields(draw(draws, law), draws.region)
    sums = simulated_sums(ratios, centres, draws.balls(centres), law.extent)
    base = weights.values - table[:, PEAK, None].float()
    values = sums + base.T.index_select(1, rows).T
    return values, moments(Fields(values, centres), torch.float32)


def advance_bytes(cells: Region, centres: Region, balls: Balls) -> int:
    return 16 * prod(cells.shape) + 4 * live_cells(balls) + 8 * centres.size
