"""Trials run to their end, in batches that shrink as trials stop and split as windows grow."""

from collections.abc import Callable
from functools import cached_property

import torch
from torch import Tensor

from ..errors import whole_number
from ..kernels.courses import Starts
from ..kernels.limits import free_memory
from ..tensors import CPU
from ..tracking.posterior import Posterior
from .simulator import Batch, Simulation

Visitor = Callable[[Posterior, Batch], Tensor]
"""Sees a batch and its posterior at each frame, and says which trials it has done with."""

# On the CPU a batch aims at this much memory, and takes up to 8 times it for this many trials.
_THREAD_BYTES, _THREAD_TRIALS = 2**25, 256
HOST_BATCH_TRIALS = 2**12  # more would wake torch's own threads, which then spin beside ours
_DEVICE_BATCH_BYTES = 2**32  # beyond this, launches already cost nothing beside the work


def frames_per_look(device: torch.device, frames: int) -> int:
    """How many more frames pass before the host looks at which trials have stopped.

    A look drains a device's queue. Until the next one, stopped trials are simulated in vain.
    """
    return 1 if device == CPU else max(2, frames // 8)


class Batches:
    def __init__(self, simulation: Simulation, horizon: float, batch_size: int | None) -> None:
        self.simulation, self.horizon, self.device = simulation, horizon, simulation.device
        self.batch_size = None if batch_size is None else whole_number("batch_size", batch_size, 1)

    def first_size(self) -> int:
        """The trials that start together. There is room for their windows to grow a little."""
        return self._capacity(self.simulation.trial_bytes() * 5 // 4)

    def run(
        self, starts: Starts, places: Tensor, visit: Visitor, report: Callable[[int], None]
    ) -> None:
        """Start some trials, and show each frame to a visitor. `report` hears how many end."""
        for some in places.split(self.first_size()):
            waiting = [self.simulation.start(starts, some)]
            while waiting:
                batch = waiting.pop()
                if not self._fits(batch):
                    halves = torch.arange(batch.size, device=self.device).chunk(2)
                    waiting += map(batch.keep, halves)
                    continue
                going = self._advance(batch, visit)
                report(batch.size - (going.size if going else 0))
                waiting += [going] if going else []

    def _advance(self, batch: Batch, visit: Visitor) -> Batch | None:
        """Read the frames up to the next look. Returns the trials that go on, if any."""
        look = batch.frames + frames_per_look(self.device, batch.frames)
        while True:
            posterior, batch = self.simulation.step(batch)
            batch = batch._replace(alive=batch.alive & ~visit(posterior, batch))
            if posterior.time >= self.horizon:
                return None
            if batch.frames == look or not self._fits(batch):
                break
        (going,) = batch.alive.nonzero(as_tuple=True)
        if len(going) == batch.size:
            return batch
        return batch.keep(going) if len(going) else None

    def _fits(self, batch: Batch) -> bool:
        return batch.size <= self._capacity(self.simulation.trial_bytes(batch))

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
