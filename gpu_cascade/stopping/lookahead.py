"""The paper's T_r."""

from dataclasses import KW_ONLY, dataclass
from math import ceil

import torch
from torch import Tensor

from ..errors import whole_number
from ..kernels.keys import trial_keys, word
from ..tracking.posterior import Posterior
from .base import BuiltIn
from .rollouts import PILOT, Futures
from .simple import FixedTime


@dataclass(frozen=True)
class LookaheadRule(BuiltIn):
    """The paper's T_r: stop once reading on until a set time is not expected to pay.

    The expectation comes from futures that are drawn from the posterior. They follow from the seed
    and the posterior, so the rule has no state.

    Args:
        time: The time that it looks ahead to, and at which it always stops.
        site_cost: The cost of each affected site, in units of the loss.
        objective: The loss, "squared" or "distance". By default, that of the space.
        rollouts: The most futures that it simulates, for a close call.
        seed: A whole number from which all the randomness follows.

    Examples:
        >>> from gpu_cascade import Gaussian, Lattice, monte_carlo
        >>> result = monte_carlo(Lattice((21, 21)), Gaussian(), LookaheadRule(3), trials=20)
        >>> bool(result.stop_time.max() <= 3)
        True
    """

    time: int
    site_cost: float = 1.0
    _: KW_ONLY
    rollouts: int = 512
    seed: int = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        whole_number("time", self.time)
        whole_number("rollouts", self.rollouts, PILOT)
        whole_number("seed", self.seed)

    @torch.no_grad()
    def __call__(self, posterior: Posterior) -> Tensor:
        # Once every ball is the lattice, neither the loss nor the cost changes.
        end = min(self.time, ceil(posterior.space.diameter / posterior.speed))
        objective = self.objective or posterior.space.objective
        due = FixedTime(end, self.site_cost, objective=objective)
        if posterior.time >= end:
            return due(posterior)
        loss = posterior.expected_loss(objective).reshape(-1)
        hopeless = self.site_cost * posterior.affected_by(end).reshape(-1) >= loss
        bits = loss.float().contiguous().view(torch.int32).long()
        keys = word(trial_keys(self.seed, bits), int(posterior.radius))
        futures = Futures(due, end, self.rollouts)
        return (futures.extra_cost(posterior, ~hopeless, keys) >= 0).reshape(posterior.batch_shape)
