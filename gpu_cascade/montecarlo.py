"""Monte Carlo over many sources of a lattice cascade."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from . import kernels
from .batches import HOST_BATCH_TRIALS, Batches, Ended
from .devices import CPU, Array, require_memory
from .errors import HorizonWarning, InputError, whole_number
from .kernels import Backend
from .lattice import Lattice, as_lattice
from .results import Trials
from .runner import Columns, Folder, own_device, run_trials
from .signals import SignalLike, as_signal
from .simulation import Simulation
from .stopping import FixedTime, Rule, VarianceRule

_RESULT_BYTES = 128  # a trial, with the temporaries of a summary


def monte_carlo(
    space: Lattice,
    signal: SignalLike,
    rule: Rule | None = None,
    prior: Array | None = None,
    *,
    trials: int = 10_000,
    seed: int = 0,
    horizon: int | None = None,
    batch_size: int | None = None,
    device: torch.device | str | None = None,
    backend: Backend = "auto",
    checkpoint: Folder | None = None,
    distributed: bool = True,
    progress: bool = True,
) -> Trials:
    """Draw sources from the prior, and track each cascade until the rule stops it.

    `rule` is by default the variance rule. `horizon` is the last time read, by default the
    lattice's diameter, from which frames tell nothing more, or a fixed rule's later time.
    `device` is by default CUDA where there is one. On one kind of device and backend, a trial
    depends only on the seed and its number. Progress is shown only on a terminal.

    Finished trials are saved in the folder `checkpoint`, and a rerun does only the others. Under
    torchrun the ranks share the trials and each gets the whole result, unless not `distributed`.

    >>> from gpu_cascade import Gaussian
    >>> space = Lattice((61, 61))
    >>> result = monte_carlo(space, Gaussian(0, 1), prior=space.ball((30, 30), 10), trials=500)
    >>> result.source.shape, result.unfinished
    (torch.Size([500, 2]), 0)
    """
    rule = VarianceRule() if rule is None else rule
    if isinstance(rule, type) or not isinstance(rule, Rule):
        raise InputError(
            f"rule must be callable and have a site_cost, as VarianceRule(); got {rule!r}"
        )
    trials = whole_number("trials", trials, 1)
    signal = as_signal(signal, as_lattice(space).shape)
    usual = max(space.diameter, rule.time if isinstance(rule, FixedTime) else 0)
    horizon = usual if horizon is None else whole_number("horizon", horizon)
    require_memory(f"the results of {trials:,} trials", _RESULT_BYTES * trials)
    simulation = Simulation(space, signal, prior, seed, own_device(device), backend)
    experiment = _Experiment(Batches(simulation, rule, horizon, batch_size))
    columns = run_trials(
        experiment, trials, checkpoint=checkpoint, distributed=distributed, progress=progress
    )
    tensors = {name: torch.from_numpy(column) for name, column in columns.items()}
    result = Trials(**tensors, site_cost=float(rule.site_cost), horizon=horizon)
    if result.unfinished:
        warnings.warn(
            f"{result.unfinished:,} of {trials:,} trials had not stopped at the horizon, time "
            f"{horizon}; their results are those at that time, and `stopped` marks the others",
            HorizonWarning,
            stacklevel=2,
        )
    return result


@dataclass
class _Experiment:
    batches: Batches

    def settings(self) -> dict[str, Any]:
        batches, simulation = self.batches, self.batches.simulation
        return {
            "experiment": "lattice",
            "space": simulation.space,
            "signal": simulation.signal,
            "prior": simulation.prior_settings(),
            "rule": batches.rule,
            "horizon": batches.horizon,
            "seed": int(simulation.seed),
            "device": simulation.device.type,
            "backend": kernels.resolve(simulation.backend, simulation.device),
        }

    def columns(self, trials: int) -> Columns:
        ended = Ended.empty(trials, self.batches.simulation.space.ndim, CPU)
        return {name: column.numpy() for name, column in ended._asdict().items()} | {
            "squared_error": np.empty(trials, np.float32),
            "affected": np.empty(trials, np.int64),
        }

    def batch_size(self) -> int:
        return self.batches.first_size()

    def run(self, trials: range, out: Columns, report: Callable[[int], None]) -> None:
        space, ended = self.batches.simulation.space, self.batches.run(trials, report)
        error = space.displacement(ended.source, ended.estimate).square().sum(1)
        for name, values in (*ended._asdict().items(), ("squared_error", error)):
            out[name][:] = values.numpy(force=True)
        out["affected"][:] = _affected(space, out["stop_time"], out["source"])


def _affected(space: Lattice, radii: NDArray[Any], centres: NDArray[Any]) -> NDArray[Any]:
    """|N(time)| for each trial. Only the balls that a border cuts need counting one by one."""
    sizes = np.array([space.ball_size(t) for t in range(min(radii.max(), space.diameter) + 1)])
    counts = sizes[radii.clip(max=space.diameter)]
    cut = np.zeros(len(radii), bool)
    for places, side in zip(centres.T, () if space.periodic else space.shape, strict=False):
        cut |= np.minimum(places, side - 1 - places) < radii
    trials = np.flatnonzero(cut)
    for first in range(0, len(trials), HOST_BATCH_TRIALS):
        some = trials[first : first + HOST_BATCH_TRIALS]
        counts[some] = space.ball_size(*map(torch.from_numpy, (radii[some], centres[some])))
    return counts
