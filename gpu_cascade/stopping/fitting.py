"""T_opt by regression Monte Carlo (Longstaff and Schwartz 2001)."""

from functools import cache
from math import prod

import numpy as np
import torch
from torch import Tensor

from ..errors import whole_number
from ..kernels import Backend
from ..kernels.courses import BINS, TIME
from ..kernels.limits import require_memory
from ..model.signals import SignalLike
from ..model.spaces.space import Space, as_space
from ..progress import progress_bar
from ..simulation.problem import TRAINING, Problem
from ..simulation.runner import is_first_rank
from ..simulation.runner.settings import describe
from ..tensors import Array, Integers, Reals
from ..tracking.posterior import Objective
from . import OptimalRule, VarianceRule
from .outcomes import OutcomeRecorder
from .rules import Stage

_KNOTS = 12, 6
_STIFFNESS = 10.0  # in paths: the penalty on the surface's second differences
_PATH_BYTES = 256  # for about ten frames


def fit_optimal(
    space: Space,
    signal: SignalLike,
    prior: Array | None = None,
    *,
    site_cost: float = 1.0,
    objective: Objective | None = None,
    paths: int = 50_000,
    seed: int = 0,
    horizon: int | None = None,
    batch_size: int | None = None,
    device: torch.device | str | None = None,
    backend: Backend = "auto",
    progress: bool = True,
) -> OptimalRule:
    """Fit the stopping rule with the least risk, by regression Monte Carlo.

    Each training path runs until the tight variance rule stops it, as no rule gains by going
    further. Backwards in time, the cost of reading on is then regressed on two features of the
    posterior. Whatever the seeds, no training path is a trial of `monte_carlo`.

    Args:
        space: The sites, such as a `Lattice`.
        signal: The laws of a reading before and after arrival, or a pair of torch distributions.
        prior: A mask or weights over the sites, of shape [*lattice]. By default, uniform.
        site_cost: The cost of each affected site, in units of the loss.
        objective: The loss, "squared" or "distance". By default, that of the space.
        paths: The number of cascades to train on.
        seed: A whole number from which all the randomness follows.
        horizon: The time at which the rule always stops. By default, the space's diameter.
        batch_size: How many trials advance together. By default, as many as suit the memory.
        device: Where to compute. By default, CUDA if there is a card, and otherwise the CPU.
        backend: "numba", "triton" or "torch"; "auto" picks by device.
        progress: Whether to show a progress bar, if standard error is a terminal.

    Returns:
        A rule for this space, signal and prior alone.

    Examples:
        >>> from gpu_cascade import Gaussian, Lattice, monte_carlo
        >>> space = Lattice((61, 61))
        >>> weak = {"space": space, "signal": Gaussian(0, 0.1), "prior": space.ball((30, 30), 5)}
        >>> monte_carlo(**weak, rule=fit_optimal(**weak, paths=2000), trials=100).stop_time.max()
        tensor(0)
    """
    objective = objective or as_space(space).objective
    bound = VarianceRule(site_cost, tight=True, objective=objective)
    paths = whole_number("paths", paths, 1)
    require_memory(f"the features of {paths:,} paths", _PATH_BYTES * paths)
    problem = Problem(space, signal, prior, horizon, seed, batch_size, device, backend)
    starts = problem.starts(range(TRAINING, TRAINING + paths))
    recorder = OutcomeRecorder(problem.batches, [bound], starts, keep="trace")
    with progress_bar("training paths", paths, progress and is_first_rank()) as report:
        last_times = recorder.run(report).tables[0, :, TIME].numpy(force=True)

    stages: list[Stage] = []
    onward = np.empty(paths)  # each path's cost from the frame after this one
    for time in reversed(range(len(recorder.traces))):
        places, rows = _joined(recorder.traces.pop(time))
        found, loss, toll = rows[:, :2].view(np.int32), rows[:, 0], site_cost * rows[:, 2]
        undecided = last_times[places] > time
        later = np.where(undecided, onward[places], 0)
        stage = _regress(found[undecided], later[undecided])
        goes_on = undecided & (loss > toll + stage.costs.ravel()[stage.cells(found)])
        onward[places] = np.where(goes_on, toll + later, loss)
        if stages or stage.costs.any():
            stages.append(stage)
    fitted = describe(problem.model()), problem.horizon, tuple(stages[::-1])
    return OptimalRule(*fitted, float(site_cost), objective=objective)


def _joined(pieces: list[tuple[Tensor, ...]]) -> tuple[Integers, Reals]:
    """The paths that reach a time, and their rows of the trace."""
    parts = zip(*pieces, strict=True)
    counts, places, rows = (np.concatenate([x.numpy(force=True) for x in part]) for part in parts)
    return (places, rows) if counts.all() else (places[counts], rows[counts])


def _regress(found: Integers, costs: Reals) -> Stage:
    """A smooth surface through the mean costs in bins of the features."""
    if not len(costs):
        return Stage(np.zeros(2, np.int32), np.ones(2, np.int32), np.zeros(BINS, np.float32))
    low, high = (np.array([end(column) for column in found.T]) for end in (np.min, np.max))
    stage = Stage(low, ((high - low) // BINS + 1).astype(np.int32), costs)
    cells, mean = stage.cells(found), costs.mean()
    counts, sums = (np.bincount(cells, w, prod(BINS)).reshape(BINS) for w in (None, costs - mean))
    (rows, columns), (row_pairs, column_pairs), penalty = _splines()
    gram = (row_pairs.T @ counts @ column_pairs).reshape(np.repeat(_KNOTS, 2)).swapaxes(1, 2)
    heights = np.linalg.solve(
        gram.reshape(penalty.shape) + penalty, (rows.T @ sums @ columns).ravel()
    )
    fractions, powers = np.frexp(np.maximum(mean + rows @ heights.reshape(_KNOTS) @ columns.T, 0))
    # Few digits, so that every machine fits the same rule, which ranks and checkpoints need.
    return stage._replace(costs=np.ldexp(fractions.astype(np.float16), powers, dtype=np.float32))


@cache
def _splines() -> tuple[list[Reals], list[Reals], Reals]:
    """For each feature, hat functions on its bins and their products; then the penalty."""
    hats = [
        np.maximum(1 - np.abs(np.linspace(0, knots - 1, bins)[:, None] - np.arange(knots)), 0)
        for bins, knots in zip(BINS, _KNOTS, strict=True)
    ]
    penalty = 1e-3 * np.eye(prod(_KNOTS))  # settles what the data leave open
    for orders in (2, 0), (1, 1), (0, 2):
        steps = (np.diff(np.eye(knots), n, axis=0) for knots, n in zip(_KNOTS, orders, strict=True))
        bends = np.kron(*steps)
        penalty += _STIFFNESS * bends.T @ bends
    return hats, [(h[:, :, None] * h[:, None]).reshape(len(h), -1) for h in hats], penalty
