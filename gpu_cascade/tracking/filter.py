"""Bayes' rule over the candidate sources, for the tracker and for Monte Carlo."""

from collections.abc import Callable
from math import inf, log
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..errors import InputError
from ..kernels.digits import outlier_threshold
from ..kernels.limits import require_memory
from ..kernels.plain.weights import ordered_cumsum
from ..kernels.regions import Region
from ..kernels.specs import PEAK, Draws, Evidence, Fields, Kernels, Law, Quadratic
from ..model.spaces.space import Space
from ..tensors import CPU, Array, as_tensor, to_numpy, to_widest, widest_float

WHOLE = 2**44


class Belief(NamedTuple):
    """Unnormalised log posteriors, packed on the region where the prior is not zero.

    They are `fine + coarse`. `coarse` holds the whole-number part of any outlying ratios, so
    that sources whose balls hold the same outliers are still told apart by the other readings.
    """

    weights: Fields
    table: Tensor  # of moments; for a prior, or on the way to a gradient, only its first column
    fine: Tensor
    coarse: Tensor | None = None

    @staticmethod
    def summarised(
        fine: Fields, coarse: Tensor | None, kernels: Kernels, dtype: torch.dtype
    ) -> "Belief":
        weights = fine if coarse is None else Fields(fine.values + coarse, fine.region)
        return Belief(weights, kernels.moments(weights, dtype), fine.values, coarse)

    def map(self, change: Callable[[Tensor], Tensor]) -> "Belief":
        """The belief with one change made to each of its tensors."""
        fine, coarse = change(self.fine), None if self.coarse is None else change(self.coarse)
        values = fine if coarse is None else change(self.weights.values)
        return Belief(Fields(values, self.weights.region), change(self.table), fine, coarse)

    def absorb(
        self, space: Space, evidence: Evidence, radius: int, kernels: Kernels, dtype: torch.dtype
    ) -> "Belief":
        """Add to each source's log weight the ratios of the readings within `radius` of it."""
        (ratios, cells), region, coarse = evidence.fields, self.weights.region, self.coarse
        if space.is_covered(radius):  # all gain the same
            fine = Fields(self.fine + 0 * ratios[:, :1], region)
            return Belief.summarised(fine, coarse, kernels, dtype)

        def ball_sums(values: Tensor, **precision: Any) -> Tensor:
            fields = Fields(values.to(self.fine.dtype), cells)
            return space.ball_sums(fields, region, radius, kernels, **precision)

        if evidence.bound > (threshold := outlier_threshold(ratios.device)):
            outliers = ratios.detach().round().where(ratios.abs() > threshold, 0)
            sums = ball_sums(outliers, whole_up_to=evidence.bound + 1)
            coarse = sums + (0 if coarse is None else coarse)
            coarse = coarse.masked_fill(self.fine == -inf, -inf)
            coarse -= coarse.amax(1, keepdim=True)
            may_overflow = 2 * evidence.bound * cells.size > torch.finfo(coarse.dtype).max
            if may_overflow and coarse.isnan().any():
                raise InputError(
                    f"log-likelihood ratios of {evidence.bound:.3g} overflow their sum"
                )
            evidence = evidence._replace(fields=Fields(ratios - outliers, cells), bound=threshold)
        if balls := space.balls(cells, region, radius):
            values = kernels.accumulate(
                Fields(self.fine, region), self.table, evidence, balls, dtype
            )
        else:
            peak = self.table.detach().narrow(1, PEAK, 1)
            values = self.fine - peak + ball_sums(evidence.fields.values)
        return Belief.summarised(Fields(values, region), coarse, kernels, dtype)

    def absorb_ordinary(
        self,
        space: Space,
        frames: Tensor,
        quadratic: Quadratic,
        radius: int,
        kernels: Kernels,
        summarises: bool,
    ) -> "Belief | None":
        """`absorb` straight from whole frames, if the kernels offer that."""
        region = self.weights.region
        balls = space.balls(Region.whole(space.shape), region, radius)
        if balls is None or self.coarse is not None or space.is_covered(radius):
            return None
        found = kernels.update(self.weights, self.table, frames, quadratic, balls, summarises)
        if found is None:
            return None
        if isinstance(found, Evidence):
            return self.absorb(space, found, radius, kernels, frames.dtype)
        fine, table = found
        return Belief(Fields(fine, region), table, fine)

    def advance(self, rows: Tensor, draws: Draws, law: Law, kernels: Kernels) -> "Belief":
        """`absorb` for some rows, of ratios that are drawn on the spot and hold no outliers."""
        fine, table = kernels.advance(self.weights, self.table, rows, draws, law)
        return Belief(Fields(fine, self.weights.region), table, fine)


def whole_shares(log_weights: Tensor) -> Tensor:
    """Rows of log weights with a peak of 0, as int64 shares of about `WHOLE`, for exact sums."""
    masses = (log_weights * (1 / log(2))).exp2_()  # `exp` would wake torch's threads much sooner
    return masses.mul_(WHOLE / ordered_cumsum(masses)[:, -1:]).long()


def prior_belief(space: Space, prior: Array | None) -> tuple[Belief, torch.Size]:
    """The belief before any reading, from a mask or weights, and its batch shape."""
    if prior is None:
        require_memory(f"a posterior on {space}", 24 * space.size)
        batch, region = torch.Size(), Region.whole(space.shape)
        values = torch.zeros(1, region.size, dtype=torch.float64, device=CPU)
    else:
        prior = as_tensor("prior", prior)
        batch = space.batch_shape("prior", prior.shape)
        require_memory(f"a posterior on {space}", 32 * prior.numel(), prior.device)
        weights = prior.reshape(-1, *space.shape)
        if not (weights.dtype == torch.bool or (weights.isfinite() & (weights >= 0)).all()):
            raise InputError("prior weights must be finite and not negative")
        region = support(weights.bool(), "the prior is empty: it gives no site any weight")
        values = _log(region.take(weights))
    return Belief(Fields(values, region), values.new_zeros(len(values), 1), values), batch


def single_prior(space: Space, prior: Array | None) -> Fields:
    """The log weights of a prior that has no batch axes."""
    belief, batch = prior_belief(space, prior)
    if batch:
        raise InputError(f"prior must have shape {space.shape}, without batch axes")
    return belief.weights


def _log(weights: Tensor) -> Tensor:
    """Log weights [fields, sites] with a peak of zero."""
    if weights.dtype == torch.bool:
        return torch.zeros_like(weights, dtype=widest_float(weights.device)).masked_fill_(
            ~weights, -inf
        )
    zero = weights == 0  # kept out of the logarithm, whose gradient there is not finite
    values = to_widest(weights, weights.device).masked_fill(zero, 1).log().masked_fill(zero, -inf)
    return values - values.detach().amax(1, keepdim=True)


def support(masks: Tensor, complaint: str) -> Region:
    """The region around the true sites of masks [fields, *lattice], none of which may be empty."""
    held = to_numpy(masks)
    if not held.any(tuple(range(1, held.ndim))).all():
        raise InputError(complaint)
    return Region.around(held.max(0))
