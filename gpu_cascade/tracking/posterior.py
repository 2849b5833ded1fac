"""The posterior over sources at one time, and what can be read from it."""

from dataclasses import dataclass, field
from functools import cached_property, reduce
from math import ceil, inf
from operator import add
from typing import Any, Self, overload

import torch
from torch import Tensor

from .. import kernels
from ..errors import InputError, one_of, real_number, whole_number
from ..intervals import TIE, credible_mask
from ..kernels import Backend
from ..kernels.specs import PEAK, TOTAL, VARIANCE, Kernels
from ..model.signals import Signal
from ..model.spaces.clock import Clock
from ..model.spaces.shells import Shell
from ..model.spaces.space import Objective as Objective
from ..model.spaces.space import Space
from ..tensors import as_tensor
from .gradients import with_moments
from .marginals import Marginal
from .nearby import Ball, likeliest_ball
from .state import FilterState


class lazy[Value](cached_property[Value]):
    """A cached property that keeps its gradient even if it is first read under `no_grad`."""

    @overload
    def __get__(self, posterior: None, owner: type | None = None) -> Self: ...
    @overload
    def __get__(self, posterior: object, owner: type | None = None) -> Value: ...
    def __get__(self, posterior: Any, owner: type | None = None) -> Any:
        if posterior is None:
            return self
        if posterior.filtered.log_weights.requires_grad:
            with torch.inference_mode(False), torch.enable_grad():
                value = self.func(posterior)
        else:
            value = self.func(posterior)
        posterior.__dict__[self.attrname] = value
        return value


@dataclass(eq=False, repr=False)
class Posterior:
    """The probability of each source, given the frames so far, as `SourceTracker.update` gives it.

    Each quantity is computed when it is first read. Later updates do not change it.

    Examples:
        >>> from gpu_cascade import Lattice, LogRatio, SourceTracker
        >>> tracker = SourceTracker(Lattice(3), LogRatio())
        >>> posterior = tracker.update(torch.tensor([1.0, 6.0, 1.0]).log())
        >>> posterior.probs, posterior.mean, posterior.variance
        (tensor([0.1250, 0.7500, 0.1250]), tensor([1.]), tensor(0.2500))
        >>> posterior.credible_sites(0.7)
        [[1]]
    """

    space: Space
    signal: Signal
    speed: float
    batch_shape: torch.Size
    dtype: torch.dtype
    clock: Clock
    filtered: FilterState
    backend: Backend
    _balls: dict[float, Ball] = field(default_factory=dict)

    def __repr__(self) -> str:
        batch = f", batch_shape={tuple(self.batch_shape)}" if self.batch_shape else ""
        return f"Posterior({self.space}, time={self.time:g}{batch})"

    @property
    def time(self) -> float:
        """The time of the last frame, counted from the onset."""
        return self.clock.time

    @property
    def radius(self) -> float:
        """How far the cascade had spread at the last frame."""
        return self.clock.radius

    @property
    def device(self) -> torch.device:
        return self.filtered.table.device

    @lazy
    def state(self) -> FilterState:
        """The log weights and their table of moments."""
        state = self.filtered
        if state.log_weights.requires_grad and not state.table.requires_grad:
            return with_moments(state, self.backend, self.dtype)
        return state

    @lazy
    def log_probs(self) -> Tensor:
        """Its logarithm, which is -inf where the prior is zero: [*batch, *lattice]."""
        values, table = self.filtered.weights.values, self.filtered.table
        if values.requires_grad:  # the backward pass of one operation is quicker
            logs = values.log_softmax(1)
        else:
            logs = values - table[:, PEAK, None] - table[:, TOTAL, None].log()
        return self._spread(logs.to(self.dtype), -inf)

    @lazy
    def probs(self) -> Tensor:
        """The probability of each site: [*batch, *lattice]."""
        return self.log_probs.exp()

    @lazy
    def mean(self) -> Tensor:
        """The point with the least expected squared distance to the source: [*batch, ndim]."""
        return self._moments.narrow(-1, -self.space.ndim, self.space.ndim)

    @lazy
    def variance(self) -> Tensor:
        """The expected squared Euclidean distance from the mean to the source: [*batch]."""
        return self._moments.select(-1, VARIANCE)

    @lazy
    def mode(self) -> Tensor:
        """The most probable site, or the first of those that tie: int64 [*batch, ndim]."""
        values, region = self.state.weights
        tied = values >= self.state.table[:, PEAK, None] - TIE
        return region.coordinates(tied.byte().argmax(1)).reshape(*self.batch_shape, -1)

    @lazy
    def mode_probability(self) -> Tensor:
        """The probability of the most probable site: [*batch]."""
        values, chances = self.state.weights.values, self.state.table[:, TOTAL].reciprocal()
        if not kernels.is_bare(values):  # the table's peak has no gradient
            chances = values.softmax(1).amax(1)
        return chances.to(self.dtype).reshape(self.batch_shape)

    @lazy
    def median(self) -> Tensor:
        """A site with the least expected distance to the source: int64 [*batch, ndim]."""
        medians = torch.stack([marginal.median() for marginal in self._marginals], 1)
        return medians.reshape(*self.batch_shape, -1)

    @lazy
    def expected_distance(self) -> Tensor:
        """The expected number of steps from the median to the source: [*batch]."""
        return self.expected_loss("distance", self.median)

    def estimate(self, objective: Objective | None = None) -> Tensor:
        """The estimate with the least expected loss.

        Args:
            objective: "squared" for the mean, or "distance" for the median. By default, that of the
                space.

        Returns:
            Points of shape [*batch, ndim].
        """
        return self.mean if self._is_squared(objective) else self.median

    def expected_loss(self, objective: Objective | None = None, at: Tensor | None = None) -> Tensor:
        """The posterior mean of an estimate's loss.

        Args:
            objective: The loss, "squared" or "distance". By default, that of the space.
            at: Estimates of shape [*batch, ndim]. By default, the best ones.

        Returns:
            Losses of shape [*batch].
        """
        squared = self._is_squared(objective)
        if at is None:
            return self.variance if squared else self.expected_distance
        points = as_tensor("at", at).to(self.state.table)
        if points.shape != (wanted := (*self.batch_shape, self.space.ndim)):
            raise InputError(f"an estimate must have shape {wanted}, got {tuple(points.shape)}")
        axes = zip(self._marginals, points.reshape(-1, self.space.ndim).unbind(1), strict=True)
        gaps = (each.expected_gap(point, 2 if squared else 1) for each, point in axes)
        return reduce(add, gaps).to(self.dtype).reshape(self.batch_shape)

    def likeliest_ball(self, radius: int) -> Ball:
        """The ball that is most likely to hold the source, of those near the median.

        With borders, that is the best of all balls if its probability is over a half, or if the
        radius is 0.

        Args:
            radius: The ball's radius, in steps.

        Returns:
            Its `centre`, [*batch, ndim], and the probability that the source is `outside` it,
            [*batch].
        """
        radius = min(whole_number("radius", radius), self.space.diameter)
        if radius not in self._balls:
            medians = (self.median if radius else self.mode).reshape(-1, self.space.ndim)
            centre, outside = likeliest_ball(self.space, self.state, medians, radius, self._kernels)
            shape = self.batch_shape
            self._balls[radius] = Ball(centre.view(*shape, -1), outside.to(self.dtype).view(shape))
        return self._balls[radius]

    @lazy
    def affected(self) -> Tensor:
        """The expected number of sites that the cascade has reached, E|N(t)|: [*batch]."""
        return self._expected(self._shell(-1, self.radius))

    @lazy
    def newly_affected(self) -> Tensor:
        """The expected number reached since the frame before, E|∂N(t)|: [*batch]."""
        return self._expected(self._shell(self.clock.previous_radius, self.radius))

    @lazy
    def next_affected(self) -> Tensor:
        """The expected number that one more unit of time adds, E|∂N(t + 1)|: [*batch]."""
        return self.affected_by(self.time + 1)

    def affected_by(self, time: float) -> Tensor:
        """The expected number added by the first frame from `time` on, one unit of time apart."""
        later = self.time + max(ceil(real_number("time", time) - self.time - 1e-9), 0)
        return self._expected(self._shell(self.radius, self.space.radius_at(later, self.speed)))

    def newly_affected_at_least(self, amount: Tensor) -> Tensor:
        """`newly_affected >= amount`, which skips the expectation wherever bounds decide."""
        return self._at_least(self._shell(self.clock.previous_radius, self.radius), amount)

    def next_affected_at_least(self, amount: Tensor) -> Tensor:
        """The same for `next_affected`."""
        return self._at_least(
            self._shell(self.radius, self.clock.tick(self.space, self.speed).radius), amount
        )

    def credible_mask(self, level: float = 0.9) -> Tensor:
        """The mask of the most probable sites that hold at least `level`: [*batch, *lattice].

        Sites that tie with the last one needed are all in.
        """
        return self._spread(credible_mask(self.state.weights.values, level), False)

    credible_set = credible_mask

    def credible_sites(self, level: float = 0.9) -> list[object]:
        """The names of those sites, or else their indices, most probable first."""
        if self.batch_shape:
            raise InputError("credible_sites is for one posterior; credible_mask takes a batch")
        sites = self.credible_mask(level).nonzero()
        ranked = sites[self.log_probs[*sites.T].argsort(descending=True, stable=True)].tolist()
        names = self.space.names
        return ranked if names is None else [names[index] for (index,) in ranked]

    def _is_squared(self, objective: Objective | None) -> bool:
        return one_of("objective", objective or self.space.objective, Objective) == "squared"

    @property
    def _kernels(self) -> Kernels:
        return kernels.pick(self.backend, self.device, self.state.weights.values)

    def _spread(self, values: Tensor, fill: float) -> Tensor:
        shape = self.space.shape
        return self.filtered.weights.region.spread(values, shape, fill).reshape(
            self.batch_shape + shape
        )

    def _shell(self, inner: float, outer: float) -> Shell:
        return self.space.shell(self.state.weights.region, inner, outer, self.device, self.backend)

    def _expected(self, sizes: Shell, wanted: Tensor | None = None) -> Tensor:
        values, table = self.state.weights.values, self.state.table
        if sizes.shortfall is None:
            return table.new_full(self.batch_shape, int(sizes.most), dtype=self.dtype)
        wanted = table.new_ones(len(table), dtype=torch.bool) if wanted is None else wanted
        amounts = sizes.shortfall.to(self.dtype)
        lost = self._kernels.expectation(values, table, wanted.reshape(-1), amounts)
        return (sizes.most - lost).clamp(min=sizes.least).to(self.dtype).reshape(self.batch_shape)

    def _at_least(self, sizes: Shell, amount: Tensor) -> Tensor:
        answer = amount <= sizes.least
        if sizes.shortfall is None:
            return answer
        unsure = (amount <= sizes.most) ^ answer
        return answer | (unsure & (amount <= self._expected(sizes, unsure)))

    @lazy
    def _marginals(self) -> list[Marginal]:
        weights, table = self.state.weights, self.state.table
        masses = self._kernels.marginals(weights, table, self.dtype)
        total = table.narrow(1, TOTAL, 1)
        probs = (mass / total for mass in masses)
        return list(map(Marginal, probs, weights.region.box, self.space.periods))

    @lazy
    def _moments(self) -> Tensor:
        """The state's table of moments, redone if the candidates reach round a torus."""
        weights, table, *_ = self.state
        if self.space.periodic and weights.region.reaches_round(periods := self.space.periods):
            table = self._kernels.moments_on_torus(weights, table, periods, self.dtype)
        table = table.to(dtype=self.dtype, copy=True)
        return table if len(self.batch_shape) == 1 else table.view(*self.batch_shape, -1)
