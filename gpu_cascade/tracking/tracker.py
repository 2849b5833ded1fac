"""The exact posterior over sources, one frame at a time."""

from collections.abc import Mapping
from math import inf, nan
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .. import kernels
from ..errors import InputError, real_number
from ..kernels import Backend
from ..kernels.limits import require_memory
from ..kernels.specs import Fields
from ..model.signals import SignalLike, as_signal
from ..model.spaces.clock import BEFORE_ONSET, Clock
from ..model.spaces.space import Space, as_space
from ..tensors import Array, as_tensor, broadcasts, to_widest
from .filter import update
from .irregular import posterior_class
from .posterior import Posterior
from .state import FilterState, prior_state, support

STATE_FORMAT = 1

_STATE_FIELDS = "log_weights", "outlier_log_weights"
_UPDATE_BYTES = 24  # a site: its reading, its ratio, and its log weight before and after


class _Form(NamedTuple):
    """What follows from a frame's shape, type and device, which seldom change."""

    key: tuple[object, ...] = ()
    batch: torch.Size = torch.Size()
    dtype: torch.dtype = torch.float32  # of the posterior
    size: int = 0  # of an update, in bytes


class SourceTracker:
    """A Bayes filter for the source of a cascade that starts at time 0.

    With L_s(w) the log-likelihood ratio of the reading of site w at time s,

        log P(u | frames) = log prior(u) + Σ_s Σ_{w : d(u, w) ≤ speed · s} L_s(w) + constant.

    Args:
        space: The sites, such as a `Lattice`.
        signal: The laws of a reading before and after arrival, or a pair of torch distributions.
        prior: A mask or weights of shape [*batch, *lattice]. By default, uniform.
        speed: The distance that the front covers in a unit of time.
        backend: "numba", "triton" or "torch"; "auto" picks by device.

    Examples:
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
        self._state, self._batch = prior_state(space, prior)
        self._clock, self._form = BEFORE_ONSET, _Form()

    def update(self, frame: Array, time: float | None = None) -> Posterior:
        """Take in one frame. A frame that is refused leaves the tracker as it was.

        Args:
            frame: Readings of shape [*batch, *lattice], with NaN where a site was not observed.
            time: The time since the onset. By default 0 for the first frame, and then one more than
                the last.

        Returns:
            The posterior, on the frame's device. It is float64 if the frame is, and otherwise
            float32.
        """
        frame, clock = as_tensor("frame", frame), self._next_clock(time)
        if (form := self._form).key != (frame.shape, frame.dtype, device := frame.device):
            form = self._form_of(frame)
        require_memory("this update", form.size, device)
        state = self._state if form is self._form else self._fitted(form.batch, device)
        if frame.dtype != form.dtype:  # float32 cannot hold every large integer
            frame = to_widest(frame, device) if frame.element_size() > 2 else frame.float()
        state = update(state, frame, self.space, self.signal, clock.radius, self.backend)
        self._form = form
        return self._settle(state, form.batch, clock, form.dtype)

    def _form_of(self, frame: Tensor) -> _Form:
        batch = self.space.batch_shape("a frame", frame.shape, self.signal.event_shape)
        dtype = torch.float64 if frame.dtype == torch.float64 else torch.float32
        key = frame.shape, frame.dtype, frame.device
        return _Form(key, batch, dtype, _UPDATE_BYTES * frame.numel())

    def _fitted(self, batch: torch.Size, device: torch.device) -> FilterState:
        """The state so far, for frames of a new form."""
        state = self._state if batch == self._batch else self._broadcast(batch)
        is_there = state.log_weights.device == device
        return state if is_there else state.map(lambda tensor: to_widest(tensor, device))

    def _settle(
        self, state: FilterState, batch: torch.Size, clock: Clock, dtype: torch.dtype
    ) -> Posterior:
        self._state, self._batch, self._clock = state, batch, clock
        self.posterior = posterior_class(self.space)(
            self.space, self.signal, self.speed, batch, dtype, clock, state, self.backend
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

    def _broadcast(self, batch: torch.Size) -> FilterState:
        """The prior, stretched over the first frame's batch."""
        own = self._batch
        if self.posterior is None and broadcasts(own, batch):
            if own.numel() == 1:
                return self._state
            return self._state.map(lambda t: t.view(*own, -1).expand(*batch, -1).flatten(0, -2))
        earlier = "the prior" if self.posterior is None else "earlier frames"
        raise InputError(f"this frame has batch shape {tuple(batch)}, but {earlier} {tuple(own)}")

    def state_dict(self) -> dict[str, Any]:
        """All that the frames have changed, as tensors and plain values for `torch.save`."""
        shape, region = self.space.shape, self._state.weights.region

        def dense(values: Tensor) -> Tensor:
            return region.spread(values.detach(), shape, -inf).reshape(self._batch + shape).clone()

        outliers = self._state.outlier_log_weights
        return {
            "format": STATE_FORMAT,
            **self._settings(),
            **self._clock._asdict(),
            "float64": self.posterior is not None and self.posterior.dtype == torch.float64,
            "log_scale": self._state.log_scale.expand(self._batch.numel()).clone(),
            "log_weights": dense(self._state.log_weights),
            "outlier_log_weights": None if outliers is None else dense(outliers),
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

        clock = Clock(
            real_number("the state's time", state["time"]),
            *(
                self.space.as_radius(f"the state's {name}", state[name])
                for name in Clock._fields[1:]
            ),
        )
        own, outliers, batch = self._load_weights(*(state[name] for name in _STATE_FIELDS))
        dtype = torch.float64 if state["float64"] else torch.float32
        # The backend may not serve the state's device, until a frame moves it.
        device = own.values.device
        backend = self.backend if kernels.serves(self.backend, device) else "torch"
        unknown = torch.full((len(own.values),), nan)
        log_scale = as_tensor("log_scale", state.get("log_scale", unknown)).to(own.values)
        if log_scale.shape != unknown.shape:
            raise InputError("the state is damaged: its log_scale does not fit its log weights")
        chosen = kernels.pick(backend, device, own.values)
        loaded = FilterState.summarised(own, outliers, log_scale, chosen, dtype)
        self._settle(loaded, batch, clock, dtype).backend = backend
        self._form = _Form()
        if clock == BEFORE_ONSET:
            self.posterior = None

    def _load_weights(
        self, own: Array, outliers: Array | None
    ) -> tuple[Fields, Tensor | None, torch.Size]:
        own = as_tensor("log_weights", own)
        outlying = (
            torch.zeros_like(own) if outliers is None else as_tensor(_STATE_FIELDS[1], outliers)
        )
        batch = self.space.batch_shape("log_weights", own.shape)
        if outlying.shape != own.shape or not (own + outlying < inf).all():
            raise InputError("the state is damaged: its log weights are not all usable")
        own, outlying = (
            to_widest(x, x.device).reshape(-1, *self.space.shape) for x in (own, outlying)
        )
        region = support(own + outlying > -inf, "the state is damaged: no site has any weight")
        own, outlying = region.take(own).clone(), region.take(outlying).clone()
        return Fields(own, region), None if outliers is None else outlying, batch

    def _settings(self) -> dict[str, object]:
        return self.space.settings() | {"speed": self.speed}
