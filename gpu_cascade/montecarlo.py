"""Monte Carlo over many sources: batches, early exit and progress."""

import warnings
from collections.abc import Generator, Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from .devices import CPU, Array, free_memory, require_memory, resolve_device
from .errors import HorizonWarning, InputError, whole_number
from .kernels import Backend
from .lattice import Lattice, as_lattice
from .progress import progress_bar
from .results import Trials
from .signals import SignalLike, as_signal
from .simulation import Batch, Simulation
from .stopping import FixedTime, Rule, VarianceRule

# On the CPU a batch aims at this much memory, and takes up to 8 times it for this many trials.
_THREAD_BYTES, _THREAD_TRIALS = 2**24, 256
_HOST_BATCH_TRIALS = 2**12  # more would wake torch's own threads, which then spin beside ours
_DEVICE_BATCH_BYTES = 2**32
_RESULT_BYTES = 128  # a trial, with the temporaries of a summary


class _Ended(NamedTuple):
    """Some trials at their last frame; the fields of `Trials` that a run fills in."""

    source: Tensor
    estimate: Tensor
    variance: Tensor
    stopped: Tensor
    stop_time: Tensor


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
    progress: bool = True,
) -> Trials:
    """Draw sources from the prior, and track each cascade until the rule stops it.

    `rule` is by default the variance rule. `horizon` is the last time read, by default the
    lattice's diameter, from which frames tell nothing more, or a fixed rule's later time.
    `device` is by default CUDA where
    there is one. On one kind of device and backend, a trial depends only on the seed and its
    number. Progress is shown only on a terminal.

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
    simulation = Simulation(space, signal, prior, seed, resolve_device(device), backend)
    runner = _Runner(simulation, rule, horizon, batch_size)

    ended = _Ended(
        source=torch.empty(trials, space.ndim, dtype=torch.int64, device=CPU),
        estimate=torch.empty(trials, space.ndim, dtype=torch.float32, device=CPU),
        variance=torch.empty(trials, dtype=torch.float32, device=CPU),
        stopped=torch.empty(trials, dtype=torch.bool, device=CPU),
        stop_time=torch.empty(trials, dtype=torch.int64, device=CPU),
    )
    with progress_bar("trials", trials, progress) as advance:
        for numbers, part in runner.run(range(trials)):
            places = numbers.numpy(force=True)
            for column, values in zip(ended, part, strict=True):
                column.numpy()[places] = values.numpy(force=True)
            advance(len(places))

    result = Trials(
        **ended._asdict(),
        squared_error=space.displacement(ended.source, ended.estimate).square().sum(1),
        affected=_affected(space, ended.stop_time, ended.source),
        site_cost=float(rule.site_cost),
        horizon=horizon,
    )
    if result.unfinished:
        warnings.warn(
            f"{result.unfinished:,} of {trials:,} trials had not stopped at the horizon, time "
            f"{horizon}; their results are those at that time, and `stopped` marks the others",
            HorizonWarning,
            stacklevel=2,
        )
    return result


def _affected(space: Lattice, times: Tensor, sources: Tensor) -> Tensor:
    """|N(time)| for each trial. Only the balls that a border cuts need counting one by one."""
    radii, centres = times.numpy(), sources.numpy()
    sizes = np.array([space.ball_size(t) for t in range(min(radii.max(), space.diameter) + 1)])
    counts = sizes[radii.clip(max=space.diameter)]
    cut = np.zeros(len(radii), bool)
    for places, side in zip(centres.T, () if space.periodic else space.shape, strict=False):
        cut |= np.minimum(places, side - 1 - places) < radii
    trials = np.flatnonzero(cut)
    for first in range(0, len(trials), _HOST_BATCH_TRIALS):
        some = trials[first : first + _HOST_BATCH_TRIALS]
        counts[some] = space.ball_size(times[some], sources[some])
    return torch.from_numpy(counts)


class _Runner:
    """Runs trials in batches that shrink as trials stop and split as their windows grow."""

    def __init__(
        self, simulation: Simulation, rule: Rule, horizon: int, batch_size: int | None
    ) -> None:
        self.simulation, self.rule, self.horizon = simulation, rule, horizon
        self.batch_size = None if batch_size is None else whole_number("batch_size", batch_size, 1)
        self.on_host = simulation.device.type == "cpu"

    @cached_property
    def memory(self) -> int:
        """The share of free memory that one batch may take."""
        return free_memory(self.simulation.device) // 4

    def capacity(self, trial_bytes: int) -> int:
        """The most trials in a batch."""
        if self.batch_size:
            return self.batch_size
        if not self.on_host:
            return max(min(_DEVICE_BATCH_BYTES, self.memory) // trial_bytes, 1)
        threads = torch.get_num_threads()
        fitting, even = _THREAD_BYTES * threads // trial_bytes, _THREAD_TRIALS * threads
        if fitting >= even:
            return min(fitting, _HOST_BATCH_TRIALS)
        wanted = max(min(even, 8 * fitting), threads)
        return max(min(wanted, self.memory // trial_bytes), 1)

    def run(self, trials: range) -> Iterator[tuple[Tensor, _Ended]]:
        """Yield trials as they end, with their numbers."""
        size = self.capacity(self.simulation.trial_bytes() * 5 // 4)
        for first in range(0, len(trials), size):
            waiting = [self.simulation.start(trials[first : first + size])]
            while waiting:
                batch = waiting.pop()
                if batch.size > self.capacity(self.simulation.trial_bytes(batch.window)):
                    waiting += map(
                        batch.keep, torch.arange(batch.size, device=batch.rows.device).chunk(2)
                    )
                elif going := (yield from self._step(batch)):
                    waiting.append(going)

    def _step(self, batch: Batch) -> Generator[tuple[Tensor, _Ended], None, Batch | None]:
        """Read a frame, yield the trials that end with it, and return the others, if any."""
        time = batch.time
        posterior, batch = self.simulation.step(batch)
        stop = self.rule(posterior)
        if not isinstance(stop, Tensor) or (stop.dtype, stop.shape) != (torch.bool, (batch.size,)):
            raise InputError(f"a rule must return one bool a trial, as a tensor; got {stop!r}")
        stop = stop.to(posterior.device)
        over = stop if time < self.horizon else torch.ones_like(stop)
        if not over.any():
            return batch
        (done,) = over.nonzero(as_tuple=True)
        columns = batch.trials, batch.sources, posterior.mean, posterior.variance, stop
        numbers, *values = (column.index_select(0, done) for column in columns)
        yield numbers, _Ended._make([*values, torch.full_like(done, time)])
        return batch.keep(*(~over).nonzero(as_tuple=True)) if len(done) < batch.size else None
