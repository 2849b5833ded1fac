"""Gradients of a tracker's update, attached to what the kernels computed without them.

Log weights are linear in the ratios, and distance is symmetric, so the backward pass is one more
ball sum. It is itself differentiable.
"""

from typing import Any

import torch
from torch import Tensor

from .. import kernels
from ..kernels import Backend
from ..kernels.regions import Region
from ..kernels.specs import TOTAL, VARIANCE, Fields
from ..model.spaces.space import Space
from .state import FilterState

_Found = tuple[Tensor, Region, Space, float, Backend]
"""The new log weights, and what the backward pass needs to know of their update."""


def with_gradients(
    after: FilterState,
    before: Tensor,
    statistic: Tensor,
    terms: Tensor,
    space: Space,
    radius: float,
    backend: Backend,
) -> FilterState:
    """`after`, as a function of the log weights before it, a frame's statistic and its terms.

    Its table has no gradient yet, as most steps of a training loop never read it.
    """
    (_, region), table, log_scale, own, outliers = after
    kept = statistic if statistic.requires_grad else statistic.clone()  # its array may be reused
    own = _Update.apply(before, kept, terms, (own, region, space, radius, backend))
    weights = Fields(own if outliers is None else own + outliers, region)
    return FilterState(weights, table, log_scale, own, outliers)


def with_moments(state: FilterState, backend: Backend, dtype: torch.dtype) -> FilterState:
    """What `with_gradients` gave, with a whole table that has a gradient too."""
    (values, region), table = state.weights, state.table
    if table.shape[1] == 1:
        chosen = kernels.pick(backend, values.device, bare := values.detach())
        table = chosen.moments(Fields(bare, region), dtype)
    return state._replace(table=_Moments.apply(values, (table, region)))


class _Update(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, before: Tensor, statistic: Tensor, terms: Tensor, found: _Found
    ) -> Tensor:
        ctx.save_for_backward(statistic, terms)
        ctx.setting = found[1:]
        return found[0].detach()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (statistic, terms), (region, space, radius, backend) = ctx.saved_tensors, ctx.setting
        if space.is_covered(radius):  # every source gains the same
            return gradient, torch.zeros_like(statistic), torch.zeros_like(terms), None
        if kernels.is_vectorised(gradient):
            backend = "torch"
        chosen = kernels.pick(backend, gradient.device, gradient, statistic, terms)
        # A wild reading would multiply the rounding of a sum into the gradient of the terms.
        fields = gradient.to(dtype=(terms if terms.requires_grad else statistic).dtype)
        if region.size < space.size:
            fields = region.spread(fields, space.shape, 0).reshape(-1, space.size)
        sums = space.whole_ball_sums(fields, radius, chosen)
        slopes = chosen.times_slopes(sums, statistic, terms)
        if not terms.requires_grad:
            return gradient, slopes, None, None
        # The ratio is a z² + b z + c, where z is the reading less an origin.
        readings = statistic.reshape(sums.shape).to(sums.dtype)
        missing = readings.isnan()
        z, sums = readings.masked_fill(missing, 0) - terms[0], sums.masked_fill(missing, 0)
        parts = -slopes.reshape(sums.shape), sums * z * z, sums * z, sums
        return gradient, slopes, torch.cat([x.sum_to_size(1, terms.shape[1]) for x in parts]), None


class _Moments(torch.autograd.Function):
    """The peak is only a unit for the total, and counts as a constant."""

    @staticmethod
    def forward(ctx: Any, values: Tensor, found: tuple[Tensor, Region]) -> Tensor:
        ctx.save_for_backward(values, table := found[0].detach())
        ctx.region = found[1]
        return table

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        (values, table), box = ctx.saved_tensors, ctx.region.box
        of_variance, slopes = gradient[:, VARIANCE, None], table.new_zeros(len(table))
        for number, axis in enumerate(box):
            column = number - len(box)
            gaps = torch.arange(axis.start, axis.stop, device=table.device) - table[:, column, None]
            along = (gradient[:, column, None] + of_variance * gaps) * gaps
            slopes = slopes[..., None] + along.reshape(len(table), *[1] * number, -1)
        probs, slopes = values.softmax(1), ctx.region.pack(slopes)
        of_total = gradient[:, TOTAL, None] * table[:, TOTAL, None]
        return probs * (slopes + (of_total - (probs * slopes).sum(1, keepdim=True))), None
