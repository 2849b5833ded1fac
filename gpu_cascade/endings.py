"""Where each of some rules ends each trial."""

from collections.abc import Sequence
from functools import reduce

import numpy as np
import torch
from torch import Tensor

from .devices import may_hold
from .errors import InputError
from .lattice import Lattice
from .posterior import Posterior
from .problem import Problem
from .runner import Columns
from .simulation import Batch
from .space import Space
from .stopping.base import Rule, objective_of

_SCALARS = "stop_time", "variance", "expected_loss"


def empty_columns(trials: int, space: Space) -> Columns:
    """The arrays of `Trials`."""
    ndim = space.ndim
    return {
        "source": np.empty((trials, ndim), np.int64),
        "estimate": np.empty((trials, ndim), np.float32),
        "stopped": np.empty(trials, bool),
        "distance": np.empty(trials, np.int64 if isinstance(space, Lattice) else np.float32),
        **{name: np.empty(trials, np.int64) for name in ("stop_time", "affected")},
        **{name: np.empty(trials, np.float32) for name in (*_SCALARS[1:], "squared_error")},
    }


class Endings:
    """A visitor that keeps each trial at each rule's stop, or else at its last frame."""

    def __init__(self, problem: Problem, rules: Sequence[Rule], trials: int) -> None:
        self.space, self.horizon, self.rules = problem.space, problem.horizon, rules
        device, ndim = problem.device, problem.space.ndim
        self._sources = torch.empty(trials, ndim, dtype=torch.int64, device=device)
        self._stopped = torch.zeros(len(rules), trials, dtype=torch.bool, device=device).unbind()
        shape = len(rules), trials, len(_SCALARS) + ndim
        self._tables = torch.empty(shape, dtype=torch.float32, device=device).unbind()

    def __call__(self, posterior: Posterior, batch: Batch) -> Tensor:
        places, stops = batch.places, []
        if batch.frames == 1:
            self._sources.index_copy_(0, places, batch.sources)
        for rule, stopped, table in zip(self.rules, self._stopped, self._tables, strict=True):
            before, now = stopped.index_select(0, places), _decide(rule, posterior)
            stops.append(before | now)
            if posterior.time >= self.horizon or may_hold(now):
                kept = table.index_select(0, places)
                table.index_copy_(0, places, kept.where(before[:, None], _rows(rule, posterior)))
                stopped.index_copy_(0, places, stops[-1])
        return reduce(Tensor.logical_and, stops)

    def write(self, rule: int, out: Columns) -> None:
        space, table = self.space, self._tables[rule]
        scalars, estimate = table.split([len(_SCALARS), space.ndim], 1)
        found = dict(zip(_SCALARS, scalars.unbind(1), strict=True)) | {
            "stopped": self._stopped[rule],
            "source": self._sources,
            "estimate": estimate,
        }
        found["squared_error"], found["distance"] = space.errors(self._sources, estimate)
        for name, values in found.items():
            out[name][:] = values.numpy(force=True)
        out["affected"][:] = space.reached(out["source"], out["stop_time"])


def _decide(rule: Rule, posterior: Posterior) -> Tensor:
    stop, wanted = rule(posterior), (torch.bool, posterior.batch_shape)
    if not isinstance(stop, Tensor) or (stop.dtype, stop.shape) != wanted:
        raise InputError(f"a rule must return one bool a trial, as a tensor; got {stop!r}")
    return stop.to(posterior.device)


def _rows(rule: Rule, posterior: Posterior) -> Tensor:
    """The scalars and the estimate, if the trials were to end now."""
    objective = objective_of(rule)
    if hasattr(rule, "estimate"):
        estimate = torch.as_tensor(rule.estimate(posterior))
        judged = estimate if objective == "squared" else (estimate + 0.5).floor()
        loss = posterior.expected_loss(objective, judged)
    else:
        estimate, loss = posterior.estimate(objective), posterior.expected_loss(objective)
    times = torch.full_like(loss, posterior.time)
    return torch.column_stack([times, posterior.variance, loss, estimate.to(loss)])
