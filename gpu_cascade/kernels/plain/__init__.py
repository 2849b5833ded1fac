"""The primitives in plain torch: any device, differentiable. `specs.Kernels` describes them."""

from math import isfinite, prod

import torch
from torch import Tensor

from ..digits import outlier_threshold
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
    marginals,
    moments,
    moments_of_masses,
    times_slopes,
    weigh,
    weigh_quickly,
)

__all__ = [
    "accumulate",
    "advance",
    "advance_bytes",
    "ball_sum",
    "draw",
    "expectation",
    "last_holders",
    "marginals",
    "moments",
    "path_sums",
    "subtree_sizes",
    "sums_within",
    "times_slopes",
    "tree_trials",
    "trials",
    "update",
    "weigh",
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
    ratios, bound = weigh_quickly(readings, quadratic)
    if not isfinite(bound):
        return None
    if bound > min(LARGEST_FLOAT32_RATIO, outlier_threshold(frames.device)):
        return Evidence(Fields(exact_ratios(readings, quadratic), cells), bound, discrete)
    evidence = Evidence(Fields(ratios, cells), bound, discrete)
    values = accumulate(weights, table, evidence, balls, frames.dtype)
    values -= (peak := values.amax(1, keepdim=True))  # in place, which spares a wide copy
    if not summarises:
        return values, peak.zero_()
    masses = Fields(values.to(frames.dtype, copy=True).exp_(), weights.region)
    return values, moments_of_masses(masses, peak.zero_()[:, 0], torch.sum)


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
