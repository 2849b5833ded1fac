"""Any pair of `torch.distributions` as a signal."""

from collections.abc import Callable, Mapping, Sequence
from copy import copy
from math import inf, nan, prod
from typing import Any
from weakref import ReferenceType

import numpy as np
import torch
from torch import Tensor
from torch.distributions import Distribution, Transform, constraints, kl_divergence
from torch.overrides import TorchFunctionMode

from ...errors import InputError
from ...kernels import is_bare
from ...tensors import CPU, may_hold, to_widest
from .base import Signal, sampling_device, seeded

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

    def __torch_function__(
        self,
        func: Callable[..., object],
        types: object,
        args: Sequence[object] = (),
        kwargs: Mapping[str, object] | None = None,
    ) -> object:
        kwargs = kwargs or {}
        if getattr(func, "__name__", None) in _RANDOM_FUNCTIONS:
            kwargs = {**kwargs, "generator": self.generator}
        return func(*args, **kwargs)


def _map_tensors(thing: Any, convert: Callable[[Tensor], Tensor], twins: dict[int, object]) -> Any:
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


def _sample(distribution: Distribution, shape: tuple[int, ...]) -> Tensor:
    if distribution.batch_shape:
        return distribution.expand(shape).sample()
    return distribution.sample(shape)


def _has_quantiles(distribution: Distribution) -> bool:
    """A user's subclass may inherit an `icdf` that is not that of its own law."""
    parts = distribution, getattr(distribution, "base_dist", distribution)
    if distribution.event_shape or not all(type(x).__module__.startswith("torch.") for x in parts):
        return False
    try:
        distribution.icdf(
            torch.full(distribution.batch_shape, 0.5, dtype=torch.float64, device=CPU)
        )
    except NotImplementedError:
        return False
    return True


class Distributions(Signal):
    """Readings that follow any two torch distributions.

    Their batch shape broadcasts to the lattice. With an event shape, each reading is a vector, and
    frames have the shape [*batch, *lattice, *event].

    Args:
        q0: The law of a reading before the cascade arrives.
        q1: The law after it arrives.

    Examples:
        >>> from gpu_cascade import Lattice, SourceTracker
        >>> signal = Distributions(*(torch.distributions.Laplace(x, 1.0) for x in (0.0, 1.0)))
        >>> SourceTracker(Lattice(3), signal).update(torch.tensor([0.1, 0.9, 0.2])).mode
        tensor([1])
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
        pair = _moved(q0, CPU), _moved(q1, CPU)
        with _DrawingFrom(torch.Generator().manual_seed(0)):
            probes = _sample(pair[0], (count, *self.site_shape))
        self.has_quantiles = all(map(_has_quantiles, pair))
        self._stand_in = probes[0]  # a valid reading, to compute with where there is none
        if self._are_equal(pair, probes):
            raise InputError(self.no_contrast())

    def __repr__(self) -> str:
        return f"Distributions({self.q0}, {self.q1})"

    def settings(self) -> dict[str, object]:
        return {"q0": self.q0, "q1": self.q1}

    def _are_equal(self, pair: tuple[Distribution, Distribution], probes: Tensor) -> bool:
        """Whether samples show no difference, nor does the divergence, if torch knows it."""
        if not (self.statistic(probes).abs() < _ROUNDING).all():
            return False
        try:
            return bool((kl_divergence(*pair).abs() < _ROUNDING).all())
        except NotImplementedError:
            return True

    def statistic(self, readings: Tensor) -> Tensor:
        q0, q1 = _moved(self.q0, readings.device), _moved(self.q1, readings.device)
        values = to_widest(readings, readings.device)
        if not is_bare(*self.learnt):  # autograd keeps the values, and their array may be reused
            values = values.clone()
        unusable = self._by_site((values * 0).isnan())
        for support in dict.fromkeys(q.support for q in (q0, q1)):
            if support is not None and support is not constraints.real:
                unusable = unusable | ~support.check(self._or_stand_in(values, unusable))
        usable = self._or_stand_in(values, unusable)
        ratios = (q1.log_prob(usable) - q0.log_prob(usable)).nan_to_num_(inf, inf, -inf)
        if may_hold(unusable):
            missing = self._by_site(values.isnan())
            ratios = ratios.masked_fill(unusable, inf).masked_fill(missing, nan)
        return ratios

    def _by_site(self, mask: Tensor) -> Tensor:
        return mask.flatten(-len(self.event_shape)).any(-1) if self.event_shape else mask

    def _or_stand_in(self, values: Tensor, unusable: Tensor) -> Tensor:
        if not may_hold(unusable):
            return values
        stand_in = to_widest(self._stand_in, values.device)
        return stand_in.where(unusable.view(*unusable.shape, *[1] * len(self.event_shape)), values)

    @torch.no_grad()
    def quantiles(self, affected: Tensor, levels: Tensor) -> Tensor:
        q0, q1 = _moved(self.q0, levels.device), _moved(self.q1, levels.device)
        if self.site_shape or not levels.is_cpu:
            return torch.where(affected, q1.icdf(levels), q0.icdf(levels))
        readings, inside = q0.icdf(levels), affected.nonzero(as_tuple=True)
        return readings.index_put_(inside, q1.icdf(levels[inside]))

    def sample(self, affected: Tensor, keys: Tensor) -> Tensor:
        device, shape = sampling_device(keys.device), affected.shape[1:]
        q0, q1, inside = _moved(self.q0, device), _moved(self.q1, device), affected.to(device)
        counts = inside.flatten(1).sum(1).tolist()
        before, after, generator = [], [], torch.Generator(device)
        fields = zip(counts, seeded(keys, generator), strict=True)
        with _DrawingFrom(generator):
            for count, _ in fields:
                before.append(_sample(q0, shape))
                if count or self.site_shape:
                    after.append(_sample(q1, shape if self.site_shape else (count,)))
        readings = to_widest(torch.stack(before), device)
        if after:
            drawn = torch.stack(after)[inside] if self.site_shape else torch.cat(after)
            readings[inside] = to_widest(drawn, device)
        return to_widest(readings, keys.device)
