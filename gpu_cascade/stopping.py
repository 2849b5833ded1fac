"""Stopping rules: when the estimate is good enough, given what each affected site costs."""

from dataclasses import dataclass
from typing import Protocol, runtime_checkable

import torch
from torch import Tensor

from .errors import real_number, whole_number
from .posterior import Posterior


@runtime_checkable
class Rule(Protocol):
    """A decision that aims at a low squared error + `site_cost` · affected sites."""

    @property
    def site_cost(self) -> float: ...

    def __call__(self, posterior: Posterior) -> Tensor:
        """Whether to stop now: bool [*batch]."""


@dataclass(frozen=True)
class VarianceRule:
    """The paper's T+: stop once the posterior variance is at most `site_cost` · |∂N(t)|.

    Near a border |∂N(t)| depends on the source, and its posterior mean is used.
    """

    site_cost: float = 1.0

    def __post_init__(self) -> None:
        real_number("site_cost", self.site_cost, 0)

    def __call__(self, posterior: Posterior) -> Tensor:
        return posterior.newly_affected_at_least(posterior.variance / self.site_cost)


@dataclass(frozen=True)
class FixedTime:
    """Stop at `time`, whatever the readings."""

    time: int
    site_cost: float = 1.0

    def __post_init__(self) -> None:
        whole_number("time", self.time)
        real_number("site_cost", self.site_cost, 0)

    def __call__(self, posterior: Posterior) -> Tensor:
        due = posterior.time >= self.time
        return torch.full(posterior.batch_shape, due, device=posterior.device)
