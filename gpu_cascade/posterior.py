"""The posterior over sources at one time, and what can be read from it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, wraps
from math import inf
from typing import NamedTuple

import torch
from torch import Tensor

from . import kernels
from .belief import Belief
from .kernels import Backend
from .kernels.specs import PEAK, TOTAL, VARIANCE, Kernels
from .lattice import Lattice
from .shells import Shell, shell
from .summaries import TIE, credible_mask


class Clock(NamedTuple):
    """When a frame was read, how far the cascade had come by then, and by the frame before."""

    time: float
    radius: int
    previous_radius: int


def _lazy(method: "Callable[[Posterior], Tensor]") -> "cached_property[Tensor]":
    """A cached property that keeps its gradient even if it is first read under `no_grad`."""

    @wraps(method)
    def compute(self: "Posterior") -> Tensor:
        if not self._belief.table.requires_grad:
            return method(self)
        with torch.inference_mode(False), torch.enable_grad():
            return method(self)

    return cached_property(compute)


@dataclass(eq=False, repr=False)
class Posterior:
    """P(source = u | frames so far). Each quantity is computed when first read."""

    space: Lattice
    batch_shape: torch.Size
    dtype: torch.dtype
    _clock: Clock
    _belief: Belief
    _backend: Backend

    def __repr__(self) -> str:
        batch = f", batch_shape={tuple(self.batch_shape)}" if self.batch_shape else ""
        return f"Posterior({self.space}, time={self.time:g}{batch})"

    @property
    def time(self) -> float:
        """The time of the last frame, counted from the onset."""
        return self._clock.time

    @property
    def radius(self) -> int:
        """How far the cascade had spread at the last frame."""
        return self._clock.radius

    @property
    def device(self) -> torch.device:
        return self._belief.table.device

    @_lazy
    def log_probs(self) -> Tensor:
        """[*batch, *lattice]; -inf where the prior is zero."""
        return self._spread(self._packed_log_probs().to(self.dtype), -inf)

    @_lazy
    def probs(self) -> Tensor:
        """[*batch, *lattice]."""
        return self.log_probs.exp()

    @_lazy
    def mean(self) -> Tensor:
        """The point with the least expected squared distance to the source: [*batch, ndim]."""
        return self._moments.narrow(-1, -self.space.ndim, self.space.ndim)

    @_lazy
    def variance(self) -> Tensor:
        """The expected squared Euclidean distance from the mean to the source: [*batch]."""
        return self._moments.select(-1, VARIANCE)

    @_lazy
    def mode(self) -> Tensor:
        """The most probable site, or the first of those that tie: int64 [*batch, ndim]."""
        values, region = self._belief.weights
        tied = values >= self._belief.table[:, PEAK, None] - TIE
        return region.coordinates(tied.byte().argmax(1)).reshape(*self.batch_shape, -1)

    @_lazy
    def affected(self) -> Tensor:
        """The expected number of sites that the cascade has reached, E|N(t)|: [*batch]."""
        return self._expected(self._shell(-1)).reshape(self.batch_shape)

    @_lazy
    def newly_affected(self) -> Tensor:
        """The expected number reached since the frame before, E|∂N(t)|: [*batch]."""
        return self._expected(self._shell(self._clock.previous_radius)).reshape(self.batch_shape)

    def newly_affected_at_least(self, amount: Tensor) -> Tensor:
        """`newly_affected >= amount`, which skips the expectation wherever bounds decide."""
        sizes, amounts = self._shell(self._clock.previous_radius), amount.detach().reshape(-1)
        answer = amounts <= sizes.least
        if sizes.shortfall is not None:
            unsure = (amounts <= sizes.most) ^ answer
            answer |= unsure & (amounts <= self._expected(sizes, unsure))
        return answer.reshape(self.batch_shape)

    def credible_set(self, level: float = 0.9) -> Tensor:
        """The mask of the most probable sites that hold at least `level`: [*batch, *lattice].

        Sites that tie with the last one needed are all in.
        """
        return self._spread(credible_mask(self._packed_log_probs(), level), False)

    @property
    def _kernels(self) -> Kernels:
        return kernels.pick(self._backend, self.device, self._belief.weights.values)

    def _packed_log_probs(self) -> Tensor:
        table = self._belief.table
        return self._belief.weights.values - table[:, PEAK, None] - table[:, TOTAL, None].log()

    def _spread(self, values: Tensor, fill: float) -> Tensor:
        shape = self.space.shape
        return self._belief.weights.region.spread(values, shape, fill).reshape(
            self.batch_shape + shape
        )

    def _shell(self, inner: int) -> Shell:
        region = self._belief.weights.region
        return shell(self.space, region, inner, self.radius, self.device, self._backend)

    def _expected(self, sizes: Shell, wanted: Tensor | None = None) -> Tensor:
        values, table = self._belief.weights.values, self._belief.table
        if sizes.shortfall is None:
            return table.new_full(table.shape[:1], int(sizes.most), dtype=self.dtype)
        wanted = table.new_ones(len(table), dtype=torch.bool) if wanted is None else wanted
        lost = self._kernels.expectation(values, table, wanted, sizes.shortfall.to(self.dtype))
        return (sizes.most - lost).clamp(min=sizes.least).to(self.dtype)

    @_lazy
    def _moments(self) -> Tensor:
        """The belief's table of moments, redone if the candidates reach round a torus."""
        table, box = self._belief.table, self._belief.weights.region.box
        if self.space.periodic and any(
            2 * (len(axis) - 1) > side for axis, side in zip(box, self.space.shape, strict=True)
        ):
            masses = self._kernels.marginals(self._belief.weights, table, self.dtype)
            probs = (mass / table[:, TOTAL, None] for mass in masses)
            means, variances = zip(*map(_on_circle, probs, box, self.space.shape), strict=True)
            table = torch.stack(
                [*table[:, :VARIANCE].unbind(1), torch.stack(variances).sum(0), *means], 1
            )
        table = table.to(dtype=self.dtype, copy=True)
        return table if len(self.batch_shape) == 1 else table.view(*self.batch_shape, -1)


def _on_circle(probs: Tensor, axis: range, period: int) -> tuple[Tensor, Tensor]:
    """The Fréchet mean, in [-0.5, period - 0.5), and variance of laws [fields, places].

    Cutting the circle anywhere gives a law on a line; the right cut has the least variance.
    """
    places = torch.arange(axis.start, axis.stop, dtype=probs.dtype, device=probs.device)
    moved, moment = probs.cumsum(1), (probs * places).cumsum(1)
    means = moment[:, -1:] + period * moved
    cut = (period * (2 * moment + period * moved) - means.square()).argmin(1, keepdim=True)
    mean = means.gather(1, cut)
    gaps = (places - mean + period / 2) % period - period / 2
    return (mean[:, 0] + 0.5) % period - 0.5, (probs * gaps.square()).cumsum(1)[:, -1]
