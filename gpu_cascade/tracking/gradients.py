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
from ..kernels.specs import TOTAL, VARIANCE, Domain, Fields, Quadratic
from ..model.spaces.space import Space
from .filter import Belief


def with_gradients(
    after: Belief,
    before: Tensor,
    statistic: Tensor,
    terms: Tensor,
    space: Space,
    radius: Any,
    backend: Backend,
) -> Belief:
    """`after`, as a function of the log weights before it, a frame's statistic and its terms.

    Its table has no gradient yet, as most steps of a training loop never read it.
    """
    kept = statistic if statistic.requires_grad else statistic.clone()  # its array may be reused
    how = after, space, radius, backend
    fine = _Absorbed.apply(before, kept, terms, how)  # type: ignore[no-untyped-call]
    values = fine if after.coarse is None else fine + after.coarse
    return Belief(Fields(values, after.weights.region), after.table, fine, after.coarse)


def with_moments(belief: Belief, backend: Backend, dtype: torch.dtype) -> Belief:
    """What `with_gradients` gave, with a whole table that has a gradient too."""
    (values, region), table = belief.weights, belief.table
    if table.shape[1] == 1:
        chosen = kernels.pick(backend, values.device, bare := values.detach())
        table = chosen.moments(Fields(bare, region), dtype)
    return belief._replace(table=_Moments.apply(values, (table, region)))  # type: ignore[no-untyped-call]


class _Absorbed(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, before: Tensor, statistic: Tensor, terms: Tensor, how: Any) -> Any:
        after, *rest = how
        ctx.save_for_backward(statistic, terms)
        ctx.how = after.weights.region, *rest
        return after.fine.detach()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Any:
        (statistic, terms), (region, space, radius, backend) = ctx.saved_tensors, ctx.how
        if space.is_covered(radius):  # every source gains the same
            return gradient, torch.zeros_like(statistic), torch.zeros_like(terms), None
        if kernels.is_vectorised(gradient):
            backend = "torch"
        chosen = kernels.pick(backend, gradient.device, gradient, statistic, terms)
        # A wild reading would multiply the rounding of a sum into the gradient of the terms.
        dtype = (terms if terms.requires_grad else statistic).dtype
        fields = gradient.to(dtype=dtype)
        if region.size < space.size:
            fields = region.spread(fields, space.shape, 0).reshape(-1, space.size)
        sums = space.whole_ball_sums(fields, radius, chosen)
        slopes = chosen.times_slopes(sums, statistic, terms)
        if not terms.requires_grad:
            return gradient, slopes, None, None

        def times(a: Tensor, b: Tensor, c: Tensor) -> Tensor:
            """By (a z + b) z + c, or by 0 where a reading is missing."""
            quadratic = Quadratic(torch.stack([terms[0], a, b, c]), Domain.REAL)
            return sums * chosen.weigh(statistic.reshape(sums.shape).to(dtype), quadratic)[0]

        one = (zero := torch.zeros_like(terms[0])) + 1
        of_origin = -slopes.reshape(sums.shape)
        parts = of_origin, times(one, zero, zero), times(zero, one, zero), times(zero, zero, one)
        return gradient, slopes, torch.cat([part.sum_to_size(1, len(one)) for part in parts]), None


class _Moments(torch.autograd.Function):
    """The peak is only a unit for the total, and counts as a constant."""

    @staticmethod
    def forward(ctx: Any, values: Tensor, found: tuple[Tensor, Region]) -> Tensor:
        ctx.save_for_backward(values, table := found[0].detach())
        ctx.region = found[1]
        return table

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Any:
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
