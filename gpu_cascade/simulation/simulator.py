"""Batches of simulated trials, advanced frame by frame."""

from functools import cached_property
from math import nan, prod
from typing import NamedTuple

import torch
from torch import Tensor

from .. import kernels
from ..kernels import Backend
from ..kernels.courses import Starts
from ..kernels.fixed_point import outlier_threshold
from ..kernels.keys import SOURCE_WORD, below, word
from ..kernels.limits import require_memory
from ..kernels.regions import Region
from ..kernels.specs import LARGEST_FLOAT32_RATIO, Balls, Draws, Evidence, Fields
from ..model.cascade import draw_readings
from ..model.signals import Signal, Statistic, log_ratios
from ..model.spaces.clock import BEFORE_ONSET, Clock
from ..model.spaces.lattice import Lattice
from ..model.spaces.space import Space
from ..tensors import count_up_to, widest_float
from ..tracking.filter import add_evidence
from ..tracking.irregular import posterior_class
from ..tracking.posterior import Posterior
from ..tracking.state import FilterState
from .courses import Planner, planner_for
from .origins import Origins

_WIDE_BYTES = 96  # a cell of the window, where readings are drawn and weighed apart


class Batch(NamedTuple):
    """Trials that have read some `frames`. Tensors have one entry a trial."""

    places: Tensor  # in their run
    keys: Tensor
    sources: Tensor
    rows: Tensor  # in the state, which may also hold trials that have since been dropped
    alive: Tensor  # false once a trial has ended, until it is dropped
    state: FilterState
    frames: int
    clock: Clock  # of the next frame
    window: Region  # the cells whose readings can matter in it

    @property
    def size(self) -> int:
        return self.places.shape[0]

    def keep(self, which: Tensor) -> "Batch":
        return Batch._make([*(column.index_select(0, which) for column in self[:5]), *self[5:]])


class Simulation:
    """Draws sources from rows of log weights and frames from a signal, and tracks each trial.

    All of a trial's randomness follows from its key.
    """

    def __init__(
        self,
        space: Space,
        signal: Signal,
        origins: Origins,
        backend: Backend,
        last: Clock = BEFORE_ONSET,
        speed: float = 1.0,
    ) -> None:
        (values, self.candidates), self.priors = origins
        device = values.device
        self.space, self.signal, self.device, self.speed = space, signal, device, speed
        self.backend, self.kernels = backend, kernels.pick(backend, device)

        law, is_regular = signal.law(space.shape, device), isinstance(space, Lattice)
        is_mild = law is not None and law.extent.bound <= LARGEST_FLOAT32_RATIO
        self.law = law if is_regular and is_mild else None
        """That of the ratios, if the kernels can draw and sum them in float32."""
        self._weights = values if self.law is None else self.priors.weights
        # Per-site distributions cannot be cut down to a window.
        has_window = is_regular and not (law is None and signal.site_shape)
        cells = self.candidates if has_window else Region.whole(space.shape)
        self.clock, self._bytes = last.tick(space, speed), dict[float, int]()
        self._window = space.widened(cells, self.clock.radius)

    @staticmethod
    def after(posterior: Posterior, rows: Tensor) -> "Simulation":
        """Futures of some entries of a posterior, with a frame at each further unit of time."""
        values, region = posterior.state.weights
        origins = Origins.of(Fields(values[rows], region), posterior.device)
        model = posterior.space, posterior.signal, origins
        return Simulation(*model, posterior.backend, posterior.clock, posterior.speed)

    @cached_property
    def planner(self) -> Planner:
        first = self._window, self.clock, self.speed, self.device, self.backend
        return planner_for(self.candidates)(self.space, self.candidates, *first)

    @cached_property
    def _shares(self) -> tuple[Tensor, Tensor, Tensor]:
        """Each row's total, the total before it, and the running sums of all rows end to end."""
        totals = self.priors.cumulative[:, -1]
        before = totals.cumsum(0) - totals
        return totals, before, (self.priors.cumulative + before[:, None]).flatten()

    def start(self, starts: Starts, places: Tensor) -> Batch:
        """Some of the trials, before their first frame."""
        rows, (totals, before, cumulative) = count_up_to(starts.bounds, places) - 1, self._shares
        keys = word(starts.keys[rows], places - starts.bounds[rows])
        picks = before[rows] + below(word(keys, SOURCE_WORD), totals[rows])
        cells = count_up_to(cumulative, picks) % self.candidates.size
        weights, alive = self._weights, torch.ones_like(keys, dtype=torch.bool)
        peaks = weights.new_zeros(len(weights), 1, dtype=widest_float(self.device))
        state = FilterState(Fields(weights, self.candidates), peaks, peaks[:, 0] + nan, weights)
        trials = places, keys, self.candidates.coordinates(cells), rows, alive
        return Batch(*trials, state, 0, self.clock, self._window)

    def trial_bytes(self, batch: Batch | None = None) -> int:
        """How much memory one trial uses up at a batch's next frame; by default, at the first."""
        window, clock = (batch.window, batch.clock) if batch else (self._window, self.clock)
        if self.law is None:
            return _WIDE_BYTES * prod(window.shape + self.signal.event_shape)
        radius = min(clock.radius, self.space.diameter)
        if radius not in self._bytes:
            balls = Balls.between(window, self.candidates, self.space.periods, int(radius))
            self._bytes[radius] = self.kernels.advance_bytes(window, self.candidates, balls)
        return self._bytes[radius]

    def step(self, batch: Batch) -> tuple[Posterior, Batch]:
        """Read one frame. Returns the posterior after it, and the batch ready for the next."""
        space, window, clock, count = self.space, batch.window, batch.clock, batch.size
        require_memory("this batch of trials", count * self.trial_bytes(batch), self.device)
        radius, chosen, state = min(clock.radius, space.diameter), self.kernels, batch.state
        draws = Draws(batch.keys, batch.sources, batch.frames, radius, space.periods, window)
        if self.law is None:
            state = state.map(lambda tensor: tensor.index_select(0, batch.rows))
            state = add_evidence(state, self._evidence(draws), space, radius, chosen, torch.float32)
        else:  # the ratios are drawn within the kernel, and hold no outliers
            law = self.law._replace(terms=window.restrict(self.law.terms, space.shape))
            values, table = chosen.advance(state.weights, state.table, batch.rows, draws, law)
            state = FilterState(Fields(values, self.candidates), table, table[:, 0] + nan, values)
        model = space, self.signal, self.speed, torch.Size([count]), torch.float32
        posterior = posterior_class(space)(*model, clock, state, self.backend)
        rows, later = torch.arange(count, device=self.device), clock.tick(space, self.speed)
        ahead = batch.frames + 1, later, space.widened(window, later.radius - clock.radius)
        return posterior, Batch(*batch[:3], rows, batch.alive, state, *ahead)

    @torch.no_grad()
    def _evidence(self, draws: Draws) -> Evidence:
        space, signal = self.space, self.signal
        readings = draw_readings(space, signal, draws, self.kernels)
        quadratic = signal.quadratic(space.shape, self.device)
        quadratic = quadratic._replace(terms=draws.region.restrict(quadratic.terms, space.shape))
        seen = Statistic(readings, signal.statistic(readings), quadratic)
        ratios, bound = log_ratios(signal, seen, draws.region.size, self.kernels)
        # A bound that followed the data would let one trial's rounding depend on the others.
        return Evidence(Fields(ratios, draws.region), max(bound, outlier_threshold(self.device)))
