"""How close a fitted rule is to the best: a martingale dual bound (Andersen and Broadie 2004)."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from math import ceil, hypot, log
from typing import Unpack

import numpy as np
import torch
from torch import Tensor

from ..errors import InputError, real_number, whole_number
from ..intervals import Estimate, estimate_mean
from ..kernels.keys import word
from ..model.signals import SignalLike
from ..model.spaces.space import Space
from ..simulation.problem import CERTIFYING, Problem, RunOptions
from ..simulation.runner import run_trials
from ..simulation.runner.checkpoints import Columns, subfolder
from ..simulation.simulator import Batch
from ..tensors import Array
from ..tracking.posterior import Posterior
from . import OptimalRule, VarianceRule
from .montecarlo import run_rules
from .results import Trials
from .rollouts import PILOT, Futures

_ROLLOUT_WORD = -3  # of a path's stream
_PATHS_A_CHUNK = 64  # each brings hundreds of rollouts, which fill the batches


@dataclass(frozen=True, eq=False)
class Certificate:
    """The least risk of any rule, and this rule's own, lie in `interval` at the stated level."""

    trials: Trials
    """Of the rule, none of which it was fitted on."""
    regrets: Tensor = field(repr=False)
    """One a path. Their mean is at least the amount by which the rule's risk exceeds the least."""
    level: float

    @cached_property
    def risk(self) -> Estimate:
        """The rule's risk, estimated from `trials`."""
        return self.trials.summary(self.level)["risk"]

    @property
    def regret(self) -> Estimate:
        """The mean of `regrets`."""
        return estimate_mean(self.regrets, self.level)

    @cached_property
    def lower_bound(self) -> Estimate:
        """risk - regret. Its mean is at most the risk of any rule that stops by the horizon."""
        risk, regret, costs = self.risk, self.regret, self.trials.expected_cost.numpy()
        mean = risk.mean - regret.mean
        margin = hypot(risk.high - risk.mean, regret.high - regret.mean)
        # Most regrets are zero, and a share of paths this small may not have come up at all.
        # Suppose that they are the costliest trials, and that all of their cost was a mistake.
        share = min(-log((1 - self.level) / 2) / len(self.regrets), 1)
        costliest = float(np.sort(costs)[-ceil(share * len(costs)) :].mean())
        low = mean - margin - share * max(costliest, float(self.regrets.max()))
        return Estimate(mean, hypot(risk.se, regret.se), max(low, 0.0), mean + margin)

    @property
    def interval(self) -> tuple[float, float]:
        """From the lower bound on every rule's risk to the upper bound on this one's."""
        return self.lower_bound.low, self.risk.high

    @property
    def gap(self) -> float:
        """The interval's width, as a share of its upper end."""
        return 1 - self.lower_bound.low / self.risk.high

    @property
    def unfinished(self) -> int:
        return self.trials.unfinished

    def __len__(self) -> int:
        return len(self.trials)

    def summary(self, level: float = 0.95) -> dict[str, Estimate]:
        """That of the trials, and the lower bound, as `sweep` tabulates them."""
        return self.trials.summary(level) | {"lower_bound": replace(self, level=level).lower_bound}


def certify(
    space: Space,
    signal: SignalLike,
    rule: OptimalRule,
    prior: Array | None = None,
    *,
    trials: int = 100_000,
    paths: int = 2000,
    rollouts: int = 1024,
    level: float = 0.95,
    keep: int | None = None,
    **options: Unpack[RunOptions],
) -> Certificate:
    """Bound a fitted rule's risk from above, and the risk of every rule from below.

    For any martingale M, no rule's risk is below E[min_t (cost_t - M_t)]. Here M is that of the
    rule's own expected cost, which is estimated from simulated futures. Their noise can only lower
    the bound.

    Args:
        space: The sites, such as a `Lattice`.
        signal: The laws of a reading before and after arrival, or a pair of torch distributions.
        rule: What `fit_optimal` gave for this space, signal and prior.
        prior: A mask or weights over the sites, of shape [*lattice]. By default, uniform.
        trials: The number of fresh cascades that estimate the rule's risk.
        paths: The number of cascades that estimate the lower bound.
        rollouts: The most futures that are simulated at each frame of those paths.
        level: The confidence level of the interval.
        keep: How many of the trials to return, as for `monte_carlo`.
        **options: Any of `seed`, `batch_size`, `device`, `backend`, `checkpoint`, `distributed` and
            `progress`, as for `monte_carlo`.

    Returns:
        An interval that holds both this rule's risk and the least possible risk.

    Examples:
        >>> from gpu_cascade import Gaussian, Lattice, fit_optimal
        >>> model = {"space": Lattice((21, 21)), "signal": Gaussian(0, 1)}
        >>> rule = fit_optimal(**model, paths=2000)
        >>> certify(**model, rule=rule, trials=5000, paths=200).gap < 0.15
        True
    """
    if not isinstance(rule, OptimalRule):
        raise InputError(f"certify takes a rule from fit_optimal, got {rule!r}")
    level, trials = real_number("level", level, 0, 1), whole_number("trials", trials, 2)
    paths, rollouts = whole_number("paths", paths, 2), whole_number("rollouts", rollouts, PILOT)
    problem = Problem(space, signal, prior, rule.horizon, **options)
    (result,), folder = run_rules(problem, [rule], trials, keep), problem.sharing.checkpoint
    folder = None if folder is None else subfolder(folder, {"rollouts": rollouts})
    sharing = problem.sharing._replace(checkpoint=folder)
    regrets = run_trials(_Regrets(problem, rule, rollouts), paths, sharing)["regret"]
    return Certificate(result, torch.from_numpy(regrets), level)


@dataclass
class _Regrets:
    """For each path, how far min_t (cost_t - M_t) falls below its value at the rule's own stop.

    With G the extra cost of going on, cost_t - M_t is a constant, plus G at each earlier time at
    which the rule would stop, minus G now if it would go on.
    """

    problem: Problem
    rule: OptimalRule
    rollouts: int

    def settings(self) -> dict[str, object]:
        own = {"experiment": "regret", "rule": self.rule, "rollouts": self.rollouts}
        return own | self.problem.settings()

    def columns(self, trials: int) -> Columns:
        return {"regret": np.empty(trials, np.float32)}

    def batch_size(self) -> int:
        return _PATHS_A_CHUNK

    def run(self, trials: range, out: Columns, report: Callable[[int], None]) -> None:
        rule, horizon = self.rule, self.problem.horizon
        bound = VarianceRule(rule.site_cost, tight=True, objective=rule.objective)
        futures = Futures(rule, horizon, self.rollouts)
        passed, least = torch.zeros(2, len(trials), dtype=torch.float32, device=self.problem.device)

        def visit(posterior: Posterior, batch: Batch) -> Tensor:
            over, places = bound(posterior) | (posterior.time >= horizon), batch.places
            keys = word(word(batch.keys, _ROLLOUT_WORD), batch.frames)
            extra, stops = futures.extra_cost(posterior, batch.alive & ~over, keys), rule(posterior)
            least[places] = torch.minimum(least[places], passed[places] - extra * ~stops)
            passed[places] += extra * stops
            return over

        starts = self.problem.starts(range(CERTIFYING + trials.start, CERTIFYING + trials.stop))
        places = torch.arange(len(trials), device=self.problem.device)
        self.problem.batches.run(starts, places, visit, report)
        out["regret"][:] = -least.numpy(force=True)
