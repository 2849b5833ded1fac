"""What every stopping rule is, and the form of those that a kernel can apply by itself."""

from collections.abc import Sequence
from math import ceil, inf, prod
from typing import NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from ..errors import InputError, one_of, real_number
from ..kernels.courses import BINS, Thresholds
from ..tensors import Integers, Reals, send
from ..tracking.posterior import Objective, Posterior

_NEVER = 2**31 - 1  # frames


class Rule(Protocol):
    """A decision of when to stop, which aims at a low loss + `site_cost` · affected sites.

    The loss is the squared error, unless the rule has an `objective`. The estimate is the best one
    for that loss, unless the rule has a method `estimate(posterior)`.

    Examples:
        >>> from gpu_cascade import Gaussian, Lattice, monte_carlo
        >>> class Sure:
        ...     site_cost = 1.0
        ...
        ...     def __call__(self, posterior):
        ...         return posterior.mode_probability > 0.5
        >>> monte_carlo(Lattice(201), Gaussian(0, 2), Sure(), trials=100).unfinished
        0
    """

    @property
    def site_cost(self) -> float: ...

    def __call__(self, posterior: Posterior) -> Tensor:
        """Whether to stop now: bool [*batch]."""


def objective_of(rule: Rule) -> Objective:
    return getattr(rule, "objective", None) or "squared"


def as_rule(rule: Rule) -> Rule:
    if isinstance(rule, type) or not (callable(rule) and hasattr(rule, "site_cost")):
        raise InputError(
            f"rule must be callable and have a site_cost, as VarianceRule(); got {rule!r}"
        )
    real_number("site_cost", rule.site_cost, 0)
    one_of("objective", objective_of(rule), Objective)
    return rule


def features(posterior: Posterior, objective: Objective | None) -> Tensor:
    """[entries, 2]. The bits of a float rise nearly as its logarithm does, and never round."""
    both = posterior.expected_loss(objective), posterior.mode_probability
    return torch.stack(both, -1).detach().float().reshape(-1, 2).view(torch.int32)


class Stage(NamedTuple):
    """At one time, what reading on costs beyond the sites that the next frame reaches."""

    low: Integers  # int32 [2]: the features at which the first bins start
    width: Integers  # int32 [2]
    costs: Reals  # float32 [*BINS]

    def cells(self, features: Integers) -> Integers:
        """The flat bin of each entry. A stage of tensors takes and gives tensors."""
        bins = (features - self.low) // self.width
        return bins[:, 0].clip(0, BINS[0] - 1) * BINS[1] + bins[:, 1].clip(0, BINS[1] - 1)


class Threshold(NamedTuple):
    """Stop once the expected loss is at most site_cost · E|∂N|, plus any stage's cost."""

    site_cost: float
    objective: Objective | None
    ahead: bool = False
    """Whether the edge ∂N is that of the next frame."""
    earliest: float = 0
    latest: float = inf
    """The times before which it never stops, and from which it always does."""
    stages: Sequence[Stage] = ()
    """For the first times."""

    def decide(self, posterior: Posterior) -> Tensor:
        """The stages must be flat tensors on the posterior's device."""
        if not self.earliest <= (time := posterior.time) < self.latest:
            return torch.full(posterior.batch_shape, time >= self.latest, device=posterior.device)
        loss = posterior.expected_loss(self.objective)
        if time < len(self.stages):
            stage = self.stages[int(time)]
            cells = stage.cells(features(posterior, self.objective))  # type: ignore[arg-type]
            loss = loss - torch.as_tensor(stage.costs)[cells].view_as(loss)
        if self.ahead:
            return posterior.next_affected_at_least(loss / self.site_cost)
        return posterior.newly_affected_at_least(loss / self.site_cost)


def threshold_of(rule: Rule) -> Threshold | None:
    """That of a built-in rule. A subclass may decide or estimate in a way of its own."""
    is_built_in = type(rule).__module__.startswith(f"{__package__}.")
    return getattr(rule, "threshold", None) if is_built_in else None


def as_arrays(
    thresholds: Sequence[Threshold], first_time: float, horizon: float, device: torch.device
) -> Thresholds:
    """For trials that read a frame at `first_time`, and at each unit of time after it."""

    def frame_at(time: float) -> int:
        return max(ceil(min(time, first_time + _NEVER) - first_time), 0)

    rules, stages = [], list[Stage]()
    for each in thresholds:
        own = each.stages[int(first_time) :]
        times = frame_at(each.earliest), frame_at(each.latest)
        rules.append((*times, each.ahead, len(stages), len(own)))
        stages += own
    arrays = (
        np.array(rules, np.int32),
        np.array([each.site_cost for each in thresholds], np.float32),
        np.array([(*stage.low, *stage.width) for stage in stages], np.int32).reshape(-1, 4),
        np.array([stage.costs for stage in stages], np.float32).reshape(-1, prod(BINS)),
    )
    a, b, c, d = (send(array, device) for array in arrays)
    return Thresholds(a, b, c, d, float(first_time), frame_at(horizon))
