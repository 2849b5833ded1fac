"""The exact posterior over sources, one frame at a time."""

from collections.abc import Mapping
from functools import partial
from math import inf
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .. import kernels
from ..errors import InputError, real_number, whole_number
from ..kernels import Backend
from ..kernels.limits import require_memory
from ..kernels.regions import Region
from ..kernels.specs import Domain, Evidence, Fields, Kernels, Quadratic
from ..model.signals import SignalLike, as_signal, log_ratios
from ..model.spaces.clock import BEFORE_ONSET, Clock
from ..model.spaces.lattice import Lattice
from ..model.spaces.space import Space, as_space
from ..tensors import Array, as_tensor, broadcasts, to_widest
from .filter import Belief, prior_belief, support
from .gradients import with_gradients
from .irregular import posterior_class
from .posterior import Posterior

STATE_FORMAT = 1

_STATE_FIELDS = "log_weights", "outlier_log_weights"
_UPDATE_BYTES = 24  # a site: its reading, its ratio, and its log weight before and after


class _Form(NamedTuple):
    """What follows from a frame's shape, type and device, which seldom change."""

    key: tuple[Any, ...] = ()
    batch: torch.Size = torch.Size()
    dtype: torch.dtype = torch.float32  # of the posterior
    size: int = 0  # of an update, in bytes


class SourceTracker:
    """The posterior of a cascade that starts at time 0 and spreads `speed` steps a unit of time.

    With L_s(w) = log dQ1/dQ0 of the reading of site w at time s,

        log P(u | frames) = log prior(u) + Σ_s Σ_{w : d(u, w) ≤ speed · s} L_s(w) + constant.

    `prior` is a mask or weights, [*batch, *lattice]; None is uniform.

    >>> from gpu_cascade import Bernoulli, Lattice
    >>> tracker = SourceTracker(Lattice(5), Bernoulli(0.1, 0.9))
    >>> tracker.update(torch.tensor([0, 1, 0, 1, 0])).credible_set(0.9)
    tensor([False,  True, False,  True, False])
    >>> tracker.update(torch.tensor([0, 0, 1, 1, torch.nan])).mode
    tensor([3])
    """

    def __init__(
        self,
        space: Space,
        signal: SignalLike,
        prior: Array | None = None,
        *,
        speed: float = 1.0,
        backend: Backend = "auto",
    ) -> None:
        self.space, self.signal = space, as_signal(signal, as_space(space).shape)
        self.speed, self.backend = real_number("speed", speed, 0), kernels.check(backend)
        self.posterior: Posterior | None = None
        """The result of the last update."""
        self._belief, self._batch = prior_belief(space, prior)
        self._clock, self._form = BEFORE_ONSET, _Form()

    def update(self, frame: Array, time: float | None = None) -> Posterior:
        """Take in a frame [*batch, *lattice], with NaN where a site was not observed.

        Its `time` is by default one more than the last frame's, starting from 0. The posterior
        has the frame's device, and is float64 if the frame is and float32 otherwise. A frame
        that is refused leaves the tracker as it was.
        """
        frame, clock = as_tensor("frame", frame), self._next_clock(time)
        space, signal, device = self.space, self.signal, frame.device
        if (form := self._form).key != (frame.shape, frame.dtype, device):
            form = self._form_of(frame)
        require_memory("this update", form.size, device)
        belief = self._belief if form is self._form else self._fitted(form.batch, device)
        if frame.dtype != (dtype := form.dtype):  # float32 cannot hold every large integer
            frame = to_widest(frame, device) if frame.element_size() > 2 else frame.float()

        statistic, quadratic = signal.statistic(frame), signal.quadratic(space.shape, device)
        inputs = belief.fine, statistic, quadratic.terms
        given = belief, frame, statistic, quadratic, clock.radius, dtype
        if kernels.is_bare(*inputs):
            after = self._absorb(*given, kernels.pick(self.backend, device), True)
        elif kernels.is_ordinary(*inputs):
            with torch.set_grad_enabled(False):
                after = self._absorb(*given, kernels.pick(self.backend, device), False)
            after = with_gradients(after, *inputs, space, clock.radius, self.backend)
        else:  # tracing, forward mode and `torch.func` must see every operation
            after = self._absorb(*given, kernels.pick("torch", device), True)
        self._form = form
        return self._settle(after, form.batch, clock, dtype)

    def _form_of(self, frame: Tensor) -> _Form:
        batch = self.space.batch_shape("a frame", frame.shape, self.signal.event_shape)
        dtype = torch.float64 if frame.dtype == torch.float64 else torch.float32
        key = frame.shape, frame.dtype, frame.device
        return _Form(key, batch, dtype, _UPDATE_BYTES * frame.numel())

    def _fitted(self, batch: torch.Size, device: torch.device) -> Belief:
        """The belief so far, for frames of a new form."""
        belief = self._belief if batch == self._batch else self._broadcast(batch)
        is_there = belief.fine.device == device
        return belief if is_there else belief.map(lambda tensor: to_widest(tensor, device))

    def _absorb(
        self,
        belief: Belief,
        frame: Tensor,
        statistic: Tensor,
        quadratic: Quadratic,
        radius: Any,
        dtype: torch.dtype,
        chosen: Kernels,
        summarises: bool,
    ) -> Belief:
        space = self.space
        if after := belief.absorb_ordinary(space, statistic, quadratic, radius, chosen, summarises):
            return after
        ratios, bound = log_ratios(self.signal, frame, statistic, quadratic, space.size, chosen)
        fields = Fields(ratios, Region.whole(space.shape))
        evidence = Evidence(fields, bound, discrete=quadratic.domain != Domain.REAL)
        return belief.absorb(space, evidence, radius, chosen, dtype)

    def _settle(
        self, belief: Belief, batch: torch.Size, clock: Clock, dtype: torch.dtype
    ) -> Posterior:
        self._belief, self._batch, self._clock = belief, batch, clock
        self.posterior = posterior_class(self.space)(
            self.space, self.signal, self.speed, batch, dtype, clock, belief, self.backend
        )
        return self.posterior

    def _next_clock(self, time: float | None) -> Clock:
        last = self._clock
        time = last.time + 1 if time is None else real_number("time", time)
        if time < 0:
            raise InputError(f"time counts from the onset, so it cannot be {time:g}")
        if time <= last.time:
            raise InputError(f"frames must come in order, but time {time:g} follows {last.time:g}")
        return last.tick(self.space, self.speed, float(time))

    def _broadcast(self, batch: torch.Size) -> Belief:
        """The prior, stretched over the first frame's batch."""
        own = self._batch
        if self.posterior is None and broadcasts(own, batch):
            if own.numel() == 1:
                return self._belief
            return self._belief.map(lambda t: t.view(*own, -1).expand(*batch, -1).flatten(0, -2))
        earlier = "the prior" if self.posterior is None else "earlier frames"
        raise InputError(f"this frame has batch shape {tuple(batch)}, but {earlier} {tuple(own)}")

    def state_dict(self) -> dict[str, Any]:
        """All that the frames have changed, as tensors and plain values for `torch.save`."""
        shape, region = self.space.shape, self._belief.weights.region

        def dense(values: Tensor) -> Tensor:
            return region.spread(values.detach(), shape, -inf).reshape(self._batch + shape).clone()

        coarse = self._belief.coarse
        return {
            "format": STATE_FORMAT,
            **self._settings(),
            **self._clock._asdict(),
            "float64": self.posterior is not None and self.posterior.dtype == torch.float64,
            "log_weights": dense(self._belief.fine),
            "outlier_log_weights": None if coarse is None else dense(coarse),
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Resume from `state_dict`. The state replaces the prior; the signal stays this one's."""
        if not isinstance(state, Mapping) or "format" not in state:
            raise InputError("this is not the state of a SourceTracker")
        if state["format"] != STATE_FORMAT:
            raise InputError(
                f"the state has format {state['format']!r}; this release reads {STATE_FORMAT}"
            )
        needed = {*self._settings(), *Clock._fields, "float64", *_STATE_FIELDS}
        if absent := sorted(needed - set(state)):
            raise InputError(f"the state lacks {', '.join(absent)}")
        if "geometry" in state and "geometry" not in needed:
            raise InputError("the state is not that of a tracker on a Lattice")
        for name, own in self._settings().items():
            if state[name] != own:
                raise InputError(f"the state has {name} {state[name]}, but this tracker {own}")

        radius = partial(whole_number, least=-1) if isinstance(self.space, Lattice) else real_number
        clock = Clock(
            real_number("the state's time", state["time"]),
            *(radius(f"the state's {name}", state[name]) for name in Clock._fields[1:]),
        )
        fine, coarse, batch = self._load_weights(*(state[name] for name in _STATE_FIELDS))
        dtype = torch.float64 if state["float64"] else torch.float32
        # The backend may not serve the state's device, until a frame moves it.
        device = fine.values.device
        backend = self.backend if kernels.serves(self.backend, device) else "torch"
        belief = Belief.summarised(fine, coarse, kernels.pick(backend, device, fine.values), dtype)
        self._settle(belief, batch, clock, dtype).backend = backend
        self._form = _Form()
        if clock == BEFORE_ONSET:
            self.posterior = None

    def _load_weights(self, fine: Any, coarse: Any) -> tuple[Fields, Tensor | None, torch.Size]:
        fine = as_tensor("log_weights", fine)
        outlying = torch.zeros_like(fine) if coarse is None else as_tensor(_STATE_FIELDS[1], coarse)
        batch = self.space.batch_shape("log_weights", fine.shape)
        if outlying.shape != fine.shape or not (fine + outlying < inf).all():
            raise InputError("the state is damaged: its log weights are not all usable")
        fine, outlying = (
            to_widest(x, x.device).reshape(-1, *self.space.shape) for x in (fine, outlying)
        )
        region = support(fine + outlying > -inf, "the state is damaged: no site has any weight")
        fine, outlying = region.take(fine).clone(), region.take(outlying).clone()
        return Fields(fine, region), None if coarse is None else outlying, batch

    def _settings(self) -> dict[str, Any]:
        return self.space.settings() | {"speed": self.speed}
