"""Any pair of `torch.distributions` as a signal."""

from collections.abc import Callable
from copy import copy
from math import inf, nan, prod
from typing import Any
from weakref import ReferenceType

import numpy as np
import torch
from torch import Tensor
from torch.distributions import Distribution, Transform, kl_divergence
from torch.overrides import TorchFunctionMode

from ..devices import to_widest
from ..errors import InputError
from .base import Signal

_PROBES, _ROUNDING = 4096, 1e-12
_RANDOM_FUNCTIONS = {
    *("rand", "rand_like", "randn", "randn_like", "randint", "randperm", "normal", "bernoulli"),
    *("binomial", "multinomial", "poisson", "_standard_gamma", "_sample_dirichlet", "uniform_"),
    *("normal_", "log_normal_", "bernoulli_", "cauchy_", "exponential_", "geometric_", "random_"),
}


class _DrawingFrom(TorchFunctionMode):
    """`Distribution.sample` takes no generator, so this hands one to the functions it calls."""

    def __init__(self, generator: torch.Generator) -> None:
        super().__init__()
        self.generator = generator

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if getattr(func, "__name__", None) in _RANDOM_FUNCTIONS:
            kwargs = {**kwargs, "generator": self.generator}
        return func(*args, **kwargs)


def _map_tensors(thing: Any, convert: Callable[[Tensor], Tensor], twins: dict[int, Any]) -> Any:
    """A copy of a distribution with its tensors converted, which torch does not offer.

    The copy validates nothing, as `statistic` checks the supports itself.
    """
    if isinstance(thing, Tensor):
        return convert(thing)
    if type(thing) in (list, tuple):
        return type(thing)(_map_tensors(item, convert, twins) for item in thing)
    if not isinstance(thing, Distribution | Transform):
        return None if isinstance(thing, ReferenceType) else thing
    if id(thing) not in twins:  # a transform and its inverse refer to each other
        twins[id(thing)] = twin = copy(thing)
        parts = {key: _map_tensors(item, convert, twins) for key, item in vars(thing).items()}
        vars(twin).update(parts, _validate_args=False)
    return twins[id(thing)]


def _moved(distribution: Distribution, device: torch.device) -> Distribution:
    def move(tensor: Tensor) -> Tensor:
        return to_widest(tensor, device) if tensor.is_floating_point() else tensor.to(device)

    return _map_tensors(distribution, move, {})


def _sample(distribution: Distribution, shape: Any, generator: torch.Generator) -> Tensor:
    moved = _moved(distribution, generator.device)
    with _DrawingFrom(generator):
        if moved.batch_shape:
            return moved.expand(shape).sample()
        return moved.sample(shape)


class Distributions(Signal):
    """Readings that follow `q0` before the cascade and `q1` after.

    Their batch shape broadcasts to the lattice. With an event shape, each reading is a vector.
    """

    def __init__(self, q0: Distribution, q1: Distribution) -> None:
        if not (isinstance(q0, Distribution) and isinstance(q1, Distribution)):
            raise InputError(f"Q0 and Q1 must be torch distributions, got {q0!r} and {q1!r}")
        if q0.event_shape != q1.event_shape:
            shapes = f"{tuple(q0.event_shape)} and {tuple(q1.event_shape)}"
            raise InputError(f"Q0 and Q1 must have one event shape, got {shapes}")
        self.q0, self.q1, self.event_shape = q0, q1, tuple(q0.event_shape)
        try:
            self.site_shape = np.broadcast_shapes(q0.batch_shape, q1.batch_shape)
        except ValueError:
            shapes = f"{tuple(q0.batch_shape)} and {tuple(q1.batch_shape)}"
            raise InputError(f"Q0 and Q1 have unlike batch shapes: {shapes}") from None
        found: list[Tensor] = []
        _map_tensors((q0, q1), lambda tensor: found.append(tensor) or tensor, {})  # type: ignore[func-returns-value]
        self.learnt = tuple(found)

        count = max(1, _PROBES // prod(self.site_shape))
        probes = _sample(q0, (count, *self.site_shape), torch.Generator().manual_seed(0))
        self._stand_in = probes[0]  # a valid reading, to compute with where there is none
        if self._are_equal(probes):
            raise InputError(self.no_contrast())

    def __repr__(self) -> str:
        return f"Distributions({self.q0}, {self.q1})"

    def settings(self) -> dict[str, Any]:
        return {"q0": self.q0, "q1": self.q1}

    def _are_equal(self, probes: Tensor) -> bool:
        """Whether samples show no difference, nor does the divergence, if torch knows it."""
        if not (self.statistic(probes).abs() < _ROUNDING).all():
            return False
        pair = _moved(self.q0, probes.device), _moved(self.q1, probes.device)
        try:
            return bool((kl_divergence(*pair).abs() < _ROUNDING).all())
        except NotImplementedError:
            return True

    def statistic(self, readings: Tensor) -> Tensor:
        q0, q1 = _moved(self.q0, readings.device), _moved(self.q1, readings.device)
        values = to_widest(readings, readings.device)
        events = (1,) * len(self.event_shape)
        sites = values.shape[: values.ndim - len(events)]
        missing = values.isnan().reshape(*sites, -1).any(-1)
        usable = values.isfinite().reshape(*sites, -1).all(-1)
        stand_in = to_widest(self._stand_in, values.device)
        values = values.where(usable.reshape(*sites, *events), stand_in)
        for support in (q0.support, q1.support):
            usable = usable if support is None else usable & support.check(values)
        values = values.where(usable.reshape(*sites, *events), stand_in)
        ratios = q1.log_prob(values) - q0.log_prob(values)
        return ratios.where(usable & ~ratios.isnan(), inf).masked_fill(missing, nan)

    def sample(self, affected: Tensor, generator: torch.Generator) -> Tensor:
        before, after = (_sample(q, affected.shape, generator) for q in (self.q0, self.q1))
        inside = affected.reshape(*affected.shape, *[1] * len(self.event_shape))
        return to_widest(torch.where(inside, after, before), affected.device)
