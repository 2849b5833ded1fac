"""The posterior on a graph, on scattered sites, or under round fronts. Its estimates are sites."""

import torch
from torch import Tensor

from ..errors import InputError, real_number
from ..intervals import TIE
from ..kernels.regions import Region
from ..kernels.specs import VARIANCE
from ..model.spaces.irregular import RoundLattice
from ..model.spaces.pairwise import MetricSpace
from ..model.spaces.space import Objective, Space
from .nearby import Ball
from .posterior import Posterior, lazy

_FLOAT32_TIE = 1e-4  # in sites, above the rounding of a mean


class MetricPosterior(Posterior):
    space: MetricSpace

    @lazy
    def mean(self) -> Tensor:
        """The mean coordinates, or where there are none, the best site under squared distance."""
        position = self.space.position(self._masses)
        best = self.estimate("squared") if position is None else position
        return best.to(self.dtype).reshape(*self.batch_shape, -1)

    @lazy
    def variance(self) -> Tensor:
        """The expected squared distance to the source from `estimate("squared")`: [*batch]."""
        return self._shaped(self._squared_losses.amin(1))

    @lazy
    def expected_distance(self) -> Tensor:
        return self._shaped(self._plain_losses.amin(1))

    @lazy
    def median(self) -> Tensor:
        return self._least(self._plain_losses)

    def estimate(self, objective: Objective | None = None) -> Tensor:
        """A site with the least expected loss."""
        return self._central.clone() if self._is_squared(objective) else self.median

    def expected_loss(self, objective: Objective | None = None, at: Tensor | None = None) -> Tensor:
        if at is None:
            return super().expected_loss(objective)
        losses = self._squared_losses if self._is_squared(objective) else self._plain_losses
        if (sites := self.space.sites(at)).shape[:-1] != self.batch_shape:
            raise InputError(f"an estimate must have shape {(*self.batch_shape, self.space.ndim)}")
        return self._shaped(losses.gather(1, self.space.flat(sites).view(-1, 1).to(self.device)))

    def likeliest_ball(self, radius: float) -> Ball:
        if real_number("radius", radius) < 0:
            raise InputError(f"radius must be at least 0, got {radius!r}")
        if radius not in self._balls:
            outside = 1 - self.space.whole_ball_sums(self._masses.detach(), radius, self._kernels)
            self._balls[radius] = Ball(self._least(outside), self._shaped(outside.amin(1)))
        return self._balls[radius]

    @lazy
    def _central(self) -> Tensor:
        return self._least(self._squared_losses)

    @lazy
    def _masses(self) -> Tensor:
        values, region = self.state.weights
        return region.spread(values.softmax(1), self.space.shape, 0).flatten(1)

    @lazy
    def _squared_losses(self) -> Tensor:
        return self.space.losses(self._masses, 2)

    @lazy
    def _plain_losses(self) -> Tensor:
        return self.space.losses(self._masses, 1)

    def _shaped(self, values: Tensor) -> Tensor:
        return values.clamp(min=0).to(self.dtype).reshape(self.batch_shape)

    def _least(self, fields: Tensor) -> Tensor:
        """The first site of those that tie, up to rounding."""
        limit = fields.detach().amin(1, keepdim=True).mul_(1 + TIE).add_(TIE)
        first = fields.detach().clamp(min=limit).argmin(1)
        return Region.whole(self.space.shape).coordinates(first).view(*self.batch_shape, -1)


class RoundPosterior(MetricPosterior):
    """Within borders, a squared loss is the variance plus the squared distance from the mean."""

    @lazy
    def mean(self) -> Tensor:
        return self._mean.to(self.dtype, copy=True).view(*self.batch_shape, -1)

    @lazy
    def variance(self) -> Tensor:
        gaps = self._mean - self._nearest
        losses = self.state.table.select(1, VARIANCE) + (gaps * gaps).sum(1)
        return losses.to(dtype=self.dtype).view(self.batch_shape)

    def estimate(self, objective: Objective | None = None) -> Tensor:
        if not self._is_squared(objective):
            return self.median
        return self._nearest.long().view(*self.batch_shape, -1)

    @lazy
    def _nearest(self) -> Tensor:
        tie = TIE if self.dtype == torch.float64 else _FLOAT32_TIE
        return (self._mean.detach() - (0.5 + tie)).ceil()

    @lazy
    def _mean(self) -> Tensor:
        return self.state.table.narrow(1, -self.space.ndim, self.space.ndim)


def posterior_class(space: Space) -> type[Posterior]:
    if not isinstance(space, MetricSpace):
        return Posterior
    is_bounded_grid = isinstance(space, RoundLattice) and not space.periodic
    return RoundPosterior if is_bounded_grid else MetricPosterior
