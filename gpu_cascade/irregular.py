"""The posterior on a graph, on scattered sites, or under round fronts. Its estimates are sites."""

from functools import partial

import torch
from torch import Tensor

from .errors import InputError, real_number
from .nearby import Ball
from .posterior import Posterior, lazy
from .shells import Shell
from .space import Objective, Space
from .spaces import MetricSpace

_NO_MASS = 1e-15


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
    def median(self) -> Tensor:
        return self._least(self._plain_losses)

    def estimate(self, objective: Objective | None = None) -> Tensor:
        """A site with the least expected loss."""
        return self._least(self._squared_losses) if self._is_squared(objective) else self.median

    def expected_loss(self, objective: Objective | None = None, at: Tensor | None = None) -> Tensor:
        losses = self._squared_losses if self._is_squared(objective) else self._plain_losses
        if at is None:
            return self._shaped(losses.amin(1))
        if (sites := self.space.sites(at)).shape[:-1] != self.batch_shape:
            raise InputError(f"an estimate must have shape {(*self.batch_shape, self.space.ndim)}")
        return self._shaped(losses.gather(1, self.space.flat(sites).view(-1, 1).to(self.device)))

    def likeliest_ball(self, radius: float) -> Ball:
        if radius not in self._balls:
            outside = 1 - self.space.ball_sums(self._masses.detach(), real_number("radius", radius))
            self._balls[radius] = Ball(self._least(outside), self._shaped(outside.amin(1)))
        return self._balls[radius]

    @lazy
    def _masses(self) -> Tensor:
        masses = self._spread(self._packed_log_probs().exp(), 0).reshape(-1, self.space.size)
        return masses.where(masses > _NO_MASS, 0)

    @lazy
    def _squared_losses(self) -> Tensor:
        return self.space.sums(self._masses, partial(self.space.loss, power=2))

    @lazy
    def _plain_losses(self) -> Tensor:
        return self.space.sums(self._masses, partial(self.space.loss, power=1))

    def _shaped(self, values: Tensor) -> Tensor:
        return values.clamp(min=0).to(self.dtype).reshape(self.batch_shape)

    def _least(self, fields: Tensor) -> Tensor:
        """The first site of those that tie, up to rounding."""
        least = fields.amin(1, keepdim=True)
        first = (fields <= least + 1e-9 * (1 + least.abs())).byte().argmax(1)
        return torch.stack(torch.unravel_index(first, self.space.shape), 1).view(
            *self.batch_shape, -1
        )

    def _shell(self, inner: float, outer: float) -> Shell:
        counts = self.space.ball_sizes(outer) - self.space.ball_sizes(inner)
        sizes = self.belief.weights.region.take(counts[None].to(self.device))[0]
        least, most = sizes.aminmax()
        return Shell(least, most, most - sizes)


def posterior_class(space: Space) -> type[Posterior]:
    return MetricPosterior if isinstance(space, MetricSpace) else Posterior
