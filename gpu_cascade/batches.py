"""Trials run to their end, in batches that shrink as trials stop and split as windows grow."""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from .devices import CPU, free_memory
from .errors import InputError, whole_number
from .simulation import Batch, Simulation
from .stopping import Rule

# On the CPU a batch aims at this much memory, and takes up to 8 times it for this many trials.
_THREAD_BYTES, _THREAD_TRIALS = 2**24, 256
HOST_BATCH_TRIALS = 2**12  # more would wake torch's own threads, which then spin beside ours
_DEVICE_BATCH_BYTES = 2**32  # beyond this, launches already cost nothing beside the work


class Ended(NamedTuple):
    """Some trials at their last frame."""

    source: Tensor
    estimate: Tensor
    variance: Tensor
    stopped: Tensor
    stop_time: Tensor

    @staticmethod
    def empty(trials: int, ndim: int, device: torch.device) -> "Ended":
        return Ended(
            source=torch.empty(trials, ndim, dtype=torch.int64, device=device),
            estimate=torch.empty(trials, ndim, dtype=torch.float32, device=device),
            variance=torch.empty(trials, dtype=torch.float32, device=device),
            stopped=torch.empty(trials, dtype=torch.bool, device=device),
            stop_time=torch.empty(trials, dtype=torch.int64, device=device),
        )

    def then(self, later: "Ended") -> "Ended":
        """A later frame's values, for the trials that had not stopped."""
        stopped = self.stopped
        return Ended(
            self.source,
            self.estimate.where(stopped[:, None], later.estimate),
            self.variance.where(stopped, later.variance),
            stopped | later.stopped,
            self.stop_time.where(stopped, later.stop_time),
        )


def frames_per_look(device: torch.device, time: int) -> int:
    """How many frames pass before the host looks at which trials have stopped.

    A look drains a device's queue. Until the next one, stopped trials are simulated in vain.
    """
    return 1 if device == CPU else max(2, time // 8)


class Batches:
    def __init__(
        self, simulation: Simulation, rule: Rule, horizon: int, batch_size: int | None
    ) -> None:
        self.simulation, self.rule, self.horizon = simulation, rule, horizon
        self.batch_size = None if batch_size is None else whole_number("batch_size", batch_size, 1)
        self.device = simulation.device

    def first_size(self) -> int:
        """The trials that start together. There is room for their windows to grow a little."""
        return self._capacity(self.simulation.trial_bytes() * 5 // 4)

    def run(self, trials: range, report: Callable[[int], None]) -> Ended:
        """The end of each trial, on the device. `report` hears how many have just ended."""
        ended, size = (
            Ended.empty(len(trials), self.simulation.space.ndim, self.device),
            self.first_size(),
        )
        for first in range(0, len(trials), size):
            waiting = [self.simulation.start(trials[first : first + size])]
            while waiting:
                batch = waiting.pop()
                if batch.size > self._capacity(self.simulation.trial_bytes(batch)):
                    halves = torch.arange(batch.size, device=self.device).chunk(2)
                    waiting += map(batch.keep, halves)
                    continue
                seen, batch = self._advance(batch)
                places = batch.trials - trials.start
                for column, values in zip(ended, seen, strict=True):
                    column.index_copy_(0, places, values)
                (going,) = (~seen.stopped).nonzero(as_tuple=True)  # the look
                left = len(going) if batch.time <= self.horizon else 0
                report(batch.size - left)
                if left:
                    waiting.append(batch if left == batch.size else batch.keep(going))
        return ended

    def _advance(self, batch: Batch) -> tuple[Ended, Batch]:
        """Read frames up to the next look. Returns each trial at its stop, or else at the last."""
        last = min(batch.time + frames_per_look(self.device, batch.time) - 1, self.horizon)
        seen, batch = self._step(batch)
        while batch.time <= last:
            later, batch = self._step(batch)
            seen = seen.then(later)
        return seen, batch

    def _step(self, batch: Batch) -> tuple[Ended, Batch]:
        times = torch.full_like(batch.trials, batch.time)
        posterior, batch = self.simulation.step(batch)
        stop = self.rule(posterior)
        if not isinstance(stop, Tensor) or (stop.dtype, stop.shape) != (torch.bool, (batch.size,)):
            raise InputError(f"a rule must return one bool a trial, as a tensor; got {stop!r}")
        stop = stop.to(self.device)
        return Ended(batch.sources, posterior.mean, posterior.variance, stop, times), batch

    @cached_property
    def _memory(self) -> int:
        """The share of free memory that one batch may take."""
        return free_memory(self.device) // 4

    def _capacity(self, trial_bytes: int) -> int:
        """The most trials in a batch."""
        if self.batch_size:
            return self.batch_size
        if self.device != CPU:
            return max(min(_DEVICE_BATCH_BYTES, self._memory) // trial_bytes, 1)
        threads = torch.get_num_threads()
        fitting, even = _THREAD_BYTES * threads // trial_bytes, _THREAD_TRIALS * threads
        if fitting >= even:
            return min(fitting, HOST_BATCH_TRIALS)
        wanted = max(min(even, 8 * fitting), threads)
        return max(min(wanted, self._memory // trial_bytes), 1)
