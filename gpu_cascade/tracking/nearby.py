"""The ball that is most likely to hold the source."""

from typing import NamedTuple

import torch
from torch import Tensor

from ..kernels.regions import Region
from ..kernels.specs import PEAK, TOTAL, Balls, Kernels
from ..model.spaces.space import Space
from ..tensors import widest_float
from .state import WHOLE, FilterState


class Ball(NamedTuple):
    centre: Tensor  # int64 [*batch, ndim]
    outside: Tensor  # the probability that the source is not in it


def likeliest_ball(
    space: Space, state: FilterState, medians: Tensor, radius: int, kernels: Kernels
) -> Ball:
    """For each row of a state, among the balls near its median.

    With borders, a ball that holds over half the mass spans the median, so it is among them.
    """
    (values, region), table, ndim = state.weights, state.table.detach(), space.ndim
    axes = list(map(_patch, medians.unbind(1), region.box, space.periods, [radius] * ndim))
    grid = [x.view(-1, *[1] * k, x.shape[1], *[1] * (ndim - 1 - k)) for k, x in enumerate(axes)]
    places, held = region.places(grid)
    logs = values.detach().gather(1, places.flatten(1)) - table[:, PEAK, None]
    # Whole numbers sum exactly, so the rounding does not depend on the batch.
    shares = (logs.exp() * (WHOLE / table[:, TOTAL, None])).round().view_as(places) * held
    shape, wide = tuple(shares.shape[1:]), widest_float(shares.device) == torch.float64
    balls = Balls.between(patch := Region.whole(shape), patch, space.periods, radius)
    sums = kernels.ball_sum(shares.double() if wide else shares.long(), balls, WHOLE)
    most, best = sums.flatten(1).max(1)
    steps = patch.coordinates(best).T
    centres = [axis.gather(1, step[:, None]) for axis, step in zip(axes, steps, strict=True)]
    return Ball(torch.cat(centres, 1), (1 - most / WHOLE).clamp(min=0))


def _patch(median: Tensor, candidates: range, period: int, radius: int) -> Tensor:
    """Along one axis, the sites that balls which span the median can hold: [rows, width]."""
    width = min(4 * radius + 1, period or len(candidates))
    first, steps = median[:, None] - width // 2, torch.arange(width, device=median.device)
    if period:
        return (first + steps) % period
    return first.clamp(candidates.start, candidates.stop - width) + steps
