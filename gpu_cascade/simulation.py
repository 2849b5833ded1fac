"""Batches of simulated trials, advanced frame by frame."""

from math import prod
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from . import kernels
from .belief import Belief, outlier_threshold, prior_belief
from .cascade import draw_readings
from .devices import Array, count_up_to, require_memory, send, to_widest
from .errors import InputError
from .kernels import Backend
from .kernels.keys import trial_keys, word
from .kernels.regions import Region
from .kernels.specs import LARGEST_FLOAT32_RATIO, Balls, Draws, Evidence, Fields
from .lattice import Lattice
from .posterior import Clock, Posterior
from .signals import Signal, log_ratios

_WIDE_BYTES = 96  # a cell of the window, where readings are drawn and weighed apart
_SOURCE_BITS = 53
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

    @property
    def size(self) -> int:
        return self.trials.shape[0]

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
        prior: Array | None,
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
        self._log_prior = belief.fine[0].numpy(force=True)
        cumulative = np.exp(self._log_prior, dtype=np.float64).cumsum()
        thresholds = np.ceil(cumulative / cumulative[-1] * 2.0**_SOURCE_BITS).astype(np.int64)
        self._thresholds = send(thresholds, device)

        law = signal.law(space.shape, device)
        self._law = law if law is not None and law.bound <= LARGEST_FLOAT32_RATIO else None
        belief = belief.map(lambda tensor: to_widest(tensor.detach(), device))
        fine = belief.fine if self._law is None else belief.fine.float()
        self._prior = Belief(Fields(fine, self.candidates), belief.table, fine)
        # Per-site distributions cannot be cut down to a window.
        whole = law is None and signal.site_shape
        self._first_window = Region.whole(space.shape) if whole else self.candidates

    def prior_settings(self) -> dict[str, Any]:
        """The prior, whatever its scale and type, and however its logarithms were rounded."""
        region = self.candidates
        return {
            "box": region.outline,
            "rows": region.runs,
            "weights": self._log_prior.round(9) + 0.0,
        }

    def start(self, trials: range) -> Batch:
        numbers = torch.arange(trials.start, trials.stop, device=self.device)
        keys = trial_keys(self.seed, numbers)
        bits = (word(keys, _SOURCE_WORD) >> (64 - _SOURCE_BITS)) & (2**_SOURCE_BITS - 1)
        sources = self.candidates.coordinates(count_up_to(self._thresholds, bits))
        rows = torch.zeros_like(numbers)
        return Batch(numbers, keys, sources, rows, self._prior, 0, self._first_window)

    def trial_bytes(self, batch: Batch | None = None) -> int:
        """How much memory one trial uses up at a batch's next frame; by default, at the first."""
        window, time = (batch.window, batch.time) if batch else (self._first_window, 0)
        space = self.space
        if self._law is None:
            return _WIDE_BYTES * prod(window.shape + self.signal.event_shape)
        balls = Balls.between(window, self.candidates, space.periods, min(time, space.diameter))
        return self.kernels.advance_bytes(window, self.candidates, balls)

    def step(self, batch: Batch) -> tuple[Posterior, Batch]:
        """Read one frame. Returns the posterior after it, and the batch ready for the next."""
        space, window, time, count = self.space, batch.window, batch.time, batch.size
        require_memory("this batch of trials", count * self.trial_bytes(batch), self.device)
        radius = min(time, space.diameter)
        draws = Draws(batch.keys, batch.sources, time, radius, space.periods, window)
        if self._law is None:
            belief = batch.belief.map(lambda tensor: tensor[batch.rows])
            belief = belief.absorb(
                space, self._evidence(draws), radius, self.kernels, torch.float32
            )
        else:
            law = self._law._replace(terms=window.restrict(self._law.terms, space.shape))
            belief = batch.belief.advance(batch.rows, draws, law, self.kernels)
        shape, clock = torch.Size([count]), Clock(time, time, time - 1)
        posterior = Posterior(space, shape, torch.float32, clock, belief, self.backend)
        rows = torch.arange(count, device=self.device)
        return posterior, Batch(
            *batch[:3], rows, belief, time + 1, window.widen(space.shape, space.periodic)
        )

    @torch.no_grad()
    def _evidence(self, draws: Draws) -> Evidence:
        space, signal = self.space, self.signal
        readings = draw_readings(space, signal, draws, self.kernels)
        quadratic = signal.quadratic(space.shape, self.device)
        quadratic = quadratic._replace(terms=draws.region.restrict(quadratic.terms, space.shape))
        statistic = signal.statistic(readings)
        ratios, bound = log_ratios(
            signal, readings, statistic, quadratic, draws.region.size, self.kernels
        )
        # A bound that followed the data would let one trial's rounding depend on the others.
        return Evidence(Fields(ratios, draws.region), max(bound, outlier_threshold(self.device)))
