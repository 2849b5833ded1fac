"""Bayes' rule and the posterior's moments, with state of the frames' own type."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor

from .sums import SelfAdjoint, Summer


class Linear(NamedTuple):
    """The log-likelihood ratio slope · (reading - origin), as in all three built-in families."""

    slope: float
    origin: float
    has_gaps: bool = False

    def centred(self, frames: Tensor) -> Tensor:
        return (frames - self.origin).nan_to_num_(0) if self.has_gaps else frames - self.origin


@cache
def _powers(side: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    """[side, 2]: the coordinate from the middle, and its square."""
    places = torch.arange(side, dtype=dtype, device=device) - (side - 1) / 2
    return torch.stack([places, places.square()], 1)


def _on_circle(marginal: Tensor, powers: Tensor) -> Tensor:
    """The moments of the line, cut from the circle, on which the variance is least."""
    side, moved = marginal.shape[1], marginal.cumsum(1)
    moment, whole = (marginal * powers[:, 0]).cumsum(1), marginal @ powers
    means, squares = whole[:, :1] + side * moved, whole[:, 1:] + side * (2 * moment + side * moved)
    cut = (squares - means.square()).argmin(1, keepdim=True)
    return torch.cat([means.gather(1, cut), squares.gather(1, cut)], 1)


def moments(log_weights: Tensor, periodic: bool = False) -> tuple[Tensor, Tensor, Tensor]:
    """Probabilities, the mean counted from the middle of the box, and the variance."""
    rows = log_weights.flatten(1)
    if rows.is_cuda and len(rows) < 64:  # softmax would leave most of the card idle
        masses = (rows - rows.amax(1, keepdim=True)).exp_()
        probs = rest = masses.div_(masses.sum(1, keepdim=True)).view_as(log_weights)
    else:
        probs = rest = rows.softmax(1).view_as(log_weights)
    found = []
    for side in log_weights.shape[1:]:
        marginal = rest.flatten(2).sum(2) if rest.ndim > 2 else rest
        powers = _powers(side, probs.dtype, probs.device)
        found.append(_on_circle(marginal, powers) if periodic else marginal @ powers)
        rest = rest.sum(1) if rest.ndim > 2 else rest
    mean, square = torch.stack(found, 1).unbind(2)
    return probs, mean, (square - mean.square()).sum(1)


def update(
    state: Tensor, frames: Tensor, ratio: Linear, summer: Summer, periodic: bool, chunk: int
) -> tuple[Tensor, Tensor]:
    """One frame, in place. Gives the mean and the variance."""
    if chunk < len(state):
        pairs = zip(state.split(chunk), frames.split(chunk), strict=True)
        parts = [update(*pair, ratio, summer, periodic, chunk) for pair in pairs]
        means, variances = zip(*parts, strict=True)
        return torch.cat(means), torch.cat(variances)
    return moments(state.add_(summer(ratio.centred(frames)), alpha=ratio.slope), periodic)[1:]


def log_posterior(ratios: Sequence[Tensor], summers: Sequence[Summer]) -> Tensor:
    """After some frames of log-likelihood ratios, with a gradient."""
    first, *others = map(SelfAdjoint.apply, ratios, summers)
    return sum(others, first).flatten(1).log_softmax(1).view_as(first)


def credible_set(log_weights: Tensor, level: float) -> Tensor:
    probs = log_weights.flatten(1).softmax(1)
    falling = probs.sort(descending=True).values
    last = (falling.cumsum(1) < level).sum(1, keepdim=True)
    return (probs >= falling.gather(1, last)).view_as(log_weights)


def scattered_update(
    state: Tensor, ratios: Tensor, summer: Summer, losses: Callable[[Tensor], Tensor]
) -> tuple[Tensor, Tensor]:
    """On any space, [fields, sites]. Gives the least expected loss, and a site that has it."""
    return losses((state + summer(ratios)).softmax(1)).min(1)
