"""Batches of simulated trials, advanced frame by frame."""

from math import prod
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from . import kernels
from .belief import Belief, outlier_threshold, prior_belief
from .cascade import draw_readings
from .devices import CPU, require_memory, to_widest
from .errors import InputError
from .kernels import Backend
from .kernels.keys import trial_keys, words
from .kernels.regions import Region
from .kernels.specs import LARGEST_FLOAT32_RATIO, Draws, Evidence, Fields
from .lattice import Lattice
from .posterior import Clock, Posterior
from .signals import Signal

_WIDE_BYTES = 96  # a cell of the window, where readings are drawn and weighed apart
_SOURCE_WORD = -2  # of a trial's stream; frame t takes word t


class Batch(NamedTuple):
    """Trials that are about to read the frame at `time`. Tensors have one entry a trial."""

    trials: Tensor  # numbers
    keys: Tensor
    sources: Tensor
    rows: Tensor  # in the belief, which may also hold trials that have since stopped
    belief: Belief
    time: int
    window: Region  # the cells whose readings can matter

    def keep(self, places: Tensor) -> "Batch":
        trials, keys, sources, rows = (column.index_select(0, places) for column in self[:4])
        return Batch(trials, keys, sources, rows, self.belief, self.time, self.window)


class Simulation:
    """Draws sources from a prior and frames from a signal, and tracks each trial's posterior.

    All of a trial's randomness follows from the seed and its number.
    """

    def __init__(
        self,
        space: Lattice,
        signal: Signal,
        prior: Tensor | None,
        seed: int,
        device: torch.device,
        backend: Backend,
    ) -> None:
        self.space, self.signal, self.seed, self.device = space, signal, seed, device
        self.backend, self.kernels = backend, kernels.pick(backend, device)
        belief, batch = prior_belief(space, prior)
        if batch:
            raise InputError(f"prior must have shape {space.shape}, without batch axes")
        self.candidates = belief.weights.region
        self._cumulative = np.exp(belief.fine[0].numpy(force=True), dtype=np.float64).cumsum()

        law = signal.law(space.shape, device)
        self._law = law if law is not None and law.bound <= LARGEST_FLOAT32_RATIO else None
        belief = belief.map(lambda tensor: to_widest(tensor.detach(), device))
        fine = belief.fine if self._law is None else belief.fine.float()
        self._prior = Belief(Fields(fine, self.candidates), belief.table, fine)
        # Per-site distributions cannot be cut down to a window.
        whole = law is None and signal.site_shape
        self._first_window = Region.whole(space.shape) if whole else self.candidates

    def start(self, trials: range) -> Batch:
        keys = trial_keys(self.seed, trials)
        uniform = (words(keys, _SOURCE_WORD).numpy().view(np.uint64) >> 11) * 2.0**-53
        places = self._cumulative.searchsorted(uniform * self._cumulative[-1], side="right")
        sources = torch.from_numpy(self.candidates.coordinates(places))
        numbers = torch.arange(trials.start, trials.stop, device=CPU)
        columns = (t.to(self.device) for t in (numbers, keys, sources, torch.zeros_like(numbers)))
        return Batch(*columns, self._prior, 0, self._first_window)

    def trial_bytes(self, window: Region | None = None) -> int:
        """How much of a batch's memory one trial uses up; by default, at its first frame."""
        window = window or self._first_window
        if self._law is None:
            return _WIDE_BYTES * prod(window.shape + self.signal.event_shape)
        return self.kernels.advance_bytes(window, self.candidates)

    def step(self, batch: Batch) -> tuple[Posterior, Batch]:
        """Read one frame. Returns the posterior after it, and the batch ready for the next."""
        space, window, count = self.space, batch.window, len(batch.rows)
        require_memory("this batch of trials", count * self.trial_bytes(window), self.device)
        keys, radius = words(batch.keys, batch.time), min(batch.time, space.diameter)
        if self._law is None:
            belief = batch.belief.map(lambda tensor: tensor[batch.rows])
            evidence = self._evidence(keys, batch.sources, radius, window)
            belief = belief.absorb(space, evidence, radius, self.kernels, torch.float32)
        else:
            law = self._law._replace(terms=window.restrict(self._law.terms, space.shape))
            draws = Draws(keys, batch.sources, radius, space.periods, law, window)
            belief = batch.belief.advance(batch.rows, draws, self.kernels)
        clock = Clock(batch.time, batch.time, batch.time - 1)
        posterior = Posterior(
            space, torch.Size([count]), torch.float32, clock, belief, self.backend
        )
        rows, wider = (
            torch.arange(count, device=self.device),
            window.widen(space.shape, space.periodic),
        )
        return posterior, batch._replace(
            rows=rows, belief=belief, time=batch.time + 1, window=wider
        )

    def _evidence(self, keys: Tensor, sources: Tensor, radius: int, window: Region) -> Evidence:
        space, signal = self.space, self.signal
        with torch.no_grad():
            readings = draw_readings(space, signal, keys, sources, radius, window, self.kernels)
            quadratic = signal.quadratic(space.shape, self.device)
            quadratic = quadratic._replace(terms=window.restrict(quadratic.terms, space.shape))
            ratios, bound = signal.log_ratios(readings, quadratic, (len(keys),), self.kernels)
        # A bound that followed the data would let one trial's rounding depend on the others.
        return Evidence(Fields(ratios, window), max(bound, outlier_threshold(self.device)))
