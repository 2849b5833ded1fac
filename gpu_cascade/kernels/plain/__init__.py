"""The primitives in plain torch: any device, differentiable. `specs.Kernels` describes them."""

from math import prod

import torch
from torch import Tensor

from ..regions import Region
from ..specs import Balls, Draws, Evidence, Fields, Law, Quadratic
from .noise import draw
from .sums import accumulate, ball_sum, live_cells, sums_within
from .trees import last_holders, path_sums, subtree_sizes
from .weights import expectation, marginals, moments, weigh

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
    "tree_trials",
    "trials",
    "update",
    "weigh",
]

trials: None = None
tree_trials: None = None
"""Plain torch cannot run a trial without Python between its steps."""


def update(
    weights: Fields, table: Tensor, frames: Tensor, quadratic: Quadratic, balls: Balls
) -> None:
    """Plain torch gains nothing by doing the steps at once."""
    return None


def advance(
    weights: Fields, table: Tensor, rows: Tensor, draws: Draws, law: Law
) -> tuple[Tensor, Tensor]:
    chosen = Fields(weights.values[rows], weights.region)
    evidence = Evidence(Fields(draw(draws, law), draws.region), law.extent.bound)
    values = accumulate(chosen, table[rows], evidence, draws.balls(weights.region), torch.float32)
    return values, moments(Fields(values, weights.region), torch.float32)


def advance_bytes(cells: Region, centres: Region, balls: Balls) -> int:
    return 16 * prod(cells.shape) + 4 * live_cells(balls) + 8 * centres.size
