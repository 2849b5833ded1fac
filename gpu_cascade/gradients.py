"""Gradients of a tracker's update, attached to what the kernels computed without them.

Log weights are linear in the ratios, and distance is symmetric, so the backward pass is one more
ball sum. It is itself differentiable.
"""

from typing import Any

import torch
from torch import Tensor

from . import kernels
from .belief import Belief
from .kernels import Backend
from .kernels.specs import TOTAL, VARIANCE, Domain, Fields, Quadratic
from .space import Space

_NO_GRADIENTS = (None,) * 4  # of the belief and of `how`


def with_gradients(
    after: Belief,
    before: Tensor,
    statistic: Tensor,
    terms: Tensor,
    space: Space,
    radius: Any,
    backend: Backend,
) -> Belief:
    """`after`, as a function of the log weights before it, a frame's statistic and its terms."""
    region, how = after.weights.region, (space, radius, backend)
    kept = statistic if statistic.requires_grad else statistic.clone()  # its array may be reused
    fine = _Absorbed.apply(before, kept, terms, after, *how)  # type: ignore[no-untyped-call]
    values = fine if after.coarse is None else fine + after.coarse
    table = _Moments.apply(values, after)  # type: ignore[no-untyped-call]
    return Belief(Fields(values, region), table, fine, after.coarse)


class _Absorbed(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        before: Tensor,
        statistic: Tensor,
        terms: Tensor,
        after: Belief,
        space: Space,
        radius: Any,
        backend: Backend,
    ) -> Tensor:
        ctx.save_for_backward(statistic, terms)
        ctx.how = after.weights.region, space, radius, backend
        return after.fine.detach()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Any:
        (statistic, terms), (region, space, radius, backend) = ctx.saved_tensors, ctx.how
        if space.is_covered(radius):  # every source gains the same
            return gradient, torch.zeros_like(statistic), torch.zeros_like(terms), *_NO_GRADIENTS
        if kernels.is_vectorised(gradient):
            backend = "torch"
        chosen = kernels.pick(backend, gradient.device, gradient, statistic, terms)
        # A wild reading would multiply the rounding of a sum into the gradient of the terms.
        dtype = (terms if terms.requires_grad else statistic).dtype
        readings = statistic.reshape(-1, space.size).to(dtype)
        fields = region.spread(gradient.to(dtype), space.shape, 0).reshape(-1, space.size)
        sums = space.whole_ball_sums(fields, radius, chosen)

        def times(a: Tensor, b: Tensor, c: Tensor) -> Tensor:
            """By (a z + b) z + c, or by 0 where a reading is missing."""
            quadratic = Quadratic(torch.stack([origin, a, b, c]), Domain.REAL)
            return sums * chosen.weigh(readings, quadratic)[0]

        origin, a, b, _ = terms.unbind()
        slopes, of_terms = times(zero := torch.zeros_like(a), a + a, b), None
        if terms.requires_grad:
            one = zero + 1
            parts = -slopes, times(one, zero, zero), times(zero, one, zero), times(zero, zero, one)
            of_terms = torch.cat([part.sum_to_size(1, len(a)) for part in parts])
        return gradient, slopes.view_as(statistic), of_terms, *_NO_GRADIENTS


class _Moments(torch.autograd.Function):
    """The peak is only a unit for the total, and counts as a constant."""

    @staticmethod
    def forward(ctx: Any, values: Tensor, after: Belief) -> Tensor:
        ctx.save_for_backward(values, table := after.table.detach())
        ctx.region = after.weights.region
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
