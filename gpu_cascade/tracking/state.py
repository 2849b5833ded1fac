"""What the filter knows of the source: its state, and that state under a prior."""

from collections.abc import Callable
from math import inf, log
from typing import NamedTuple

import torch
from torch import Tensor

from ..errors import InputError
from ..kernels import ordered_cumsum
from ..kernels.limits import require_memory
from ..kernels.regions import Region
from ..kernels.specs import Fields, Kernels
from ..model.spaces.space import Space
from ..tensors import CPU, Array, as_tensor, to_numpy, to_widest, widest_float

WHOLE = 2**44


class FilterState(NamedTuple):
    """Unnormalised log posteriors [fields, candidates], packed where the prior is not zero.

    `outlier_log_weights` holds the whole-number part of any outlying ratios. Sources whose balls
    hold the same outliers can then still be told apart by the other readings.
    """

    weights: Fields
    """The sum of `log_weights` and `outlier_log_weights`."""
    table: Tensor
    """The moments of `weights`. Until they are needed, it may hold only the peaks."""
    log_scale: Tensor
    """[fields]: what has been subtracted from the weights to keep them small; NaN if unknown."""
    log_weights: Tensor
    outlier_log_weights: Tensor | None = None

    @staticmethod
    def summarised(
        own: Fields, outliers: Tensor | None, log_scale: Tensor, chosen: Kernels, dtype: torch.dtype
    ) -> "FilterState":
        weights = own if outliers is None else Fields(own.values + outliers, own.region)
        return FilterState(weights, chosen.moments(weights, dtype), log_scale, own.values, outliers)

    @property
    def log_marginal_likelihood(self) -> Tensor:
        """[fields]: of the frames so far, over their likelihood if there were no cascade."""
        return self.log_scale + self.weights.values.detach().logsumexp(1)

    def map(self, change: Callable[[Tensor], Tensor]) -> "FilterState":
        """The state with one change made to each of its tensors."""
        (values, region), table, log_scale, own, outliers = self
        own, outliers = change(own), None if outliers is None else change(outliers)
        weights = Fields(own if outliers is None else change(values), region)
        return FilterState(weights, change(table), change(log_scale[:, None])[:, 0], own, outliers)


def whole_shares(log_weights: Tensor) -> Tensor:
    """Rows of log weights with a peak of 0, as int64 shares of about `WHOLE`, for exact sums."""
    masses = (log_weights * (1 / log(2))).exp2_()  # `exp` would wake torch's threads much sooner
    return masses.mul_(WHOLE / ordered_cumsum(masses)[:, -1:]).long()


def prior_state(space: Space, prior: Array | None) -> tuple[FilterState, torch.Size]:
    """The state before any reading, from a mask or weights, and its batch shape."""
    weights, batch = _prior_weights(space, prior)
    values, peaks = weights.values, weights.values.new_zeros(len(weights.values), 1)
    log_total = peaks[:, 0] + log(space.size) if prior is None else values.detach().logsumexp(1)
    return FilterState(weights, peaks, -log_total, values), batch


def single_prior(space: Space, prior: Array | None) -> Fields:
    """The log weights of a prior that has no batch axes."""
    weights, batch = _prior_weights(space, prior)
    if batch:
        raise InputError(f"prior must have shape {space.shape}, without batch axes")
    return weights


def _prior_weights(space: Space, prior: Array | None) -> tuple[Fields, torch.Size]:
    if prior is None:
        require_memory(f"a posterior on {space}", 24 * space.size)
        values = torch.zeros(1, space.size, dtype=torch.float64, device=CPU)
        return Fields(values, Region.whole(space.shape)), torch.Size()
    prior = as_tensor("prior", prior)
    batch = space.batch_shape("prior", prior.shape)
    require_memory(f"a posterior on {space}", 32 * prior.numel(), prior.device)
    weights = prior.reshape(-1, *space.shape)
    if not (weights.dtype == torch.bool or (weights.isfinite() & (weights >= 0)).all()):
        raise InputError("prior weights must be finite and not negative")
    region = support(weights.bool(), "the prior is empty: it gives no site any weight")
    return Fields(_log(region.take(weights)), region), batch


def _log(weights: Tensor) -> Tensor:
    """Log weights [fields, sites] with a peak of zero."""
    if weights.dtype == torch.bool:
        zeros = torch.zeros_like(weights, dtype=widest_float(weights.device))
        return zeros.masked_fill_(~weights, -inf)
    zero = weights == 0  # kept out of the logarithm, whose gradient there is not finite
    values = to_widest(weights, weights.device).masked_fill(zero, 1).log().masked_fill(zero, -inf)
    return values - values.detach().amax(1, keepdim=True)


def support(masks: Tensor, complaint: str) -> Region:
    """The region around the true sites of masks [fields, *lattice], none of which may be empty."""
    held = to_numpy(masks)
    if not held.any(tuple(range(1, held.ndim))).all():
        raise InputError(complaint)
    return Region.around(held.max(0))
