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
    """Stop once reading on until `time` is not expected to pay, and at that time at the latest.

    The expectation comes from futures drawn from the posterior, up to `rollouts` of them for a
    close call. They follow from the seed and the posterior, so the rule has no state.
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
