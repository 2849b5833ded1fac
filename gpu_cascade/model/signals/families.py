"""Gaussian, Bernoulli and Poisson signals."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import wraps
from math import ceil, inf, nan
from typing import ClassVar, NamedTuple, cast

import torch
from torch import Tensor

from ...errors import InputError
from ...kernels import is_bare
from ...kernels.keys import LARGEST_NORMAL, WIDEST_INVERTED
from ...kernels.limits import require_memory
from ...kernels.specs import Domain, Extent, Family, Law, Quadratic
from ...tensors import Array, as_tensor, to_widest
from .base import Shape, Signal, sampling_device, seeded

Parameter = float | Array
"""One number, or an array that broadcasts to the lattice's shape."""


_ANY, _POSITIVE = (-inf, inf), (0, inf)
_WHOLE_IN_FLOAT32 = 2**24


class _Model(NamedTuple):
    """log dQ1/dQ0 = (a z + b) z + c, where z = (reading - origin) / scale has these moments."""

    mean0: float | Tensor
    mean1: Tensor
    b: Tensor
    c: Tensor
    a: float | Tensor = 0.0
    origin: float | Tensor = 0.0
    scale: float | Tensor = 1.0
    std1: float | Tensor = 1.0
    std0: float | Tensor = 1.0


def _cached_unless_learnt[Method: Callable[..., object]](method: Method) -> Method:
    @wraps(method)
    def cached(self: "Parametric", *arguments: object) -> object:
        if self.learnt:
            return method(self, *arguments)
        key = method.__name__, arguments
        if key not in self._cache:
            if not is_bare():  # a transform's tensors must not outlive it
                return method(self, *arguments)
            with torch.inference_mode(False):  # autograd may want the result later
                self._cache[key] = method(self, *arguments)
        return self._cache[key]

    return cast(Method, cached)


class Parametric(Signal, ABC):
    """A family that the kernels know.

    Parameters are copied, except those that torch is differentiating, which are read afresh at
    each use so that an optimiser's steps take effect.
    """

    family: ClassVar[Family]
    domain: ClassVar[Domain]
    _limits: ClassVar[dict[str, tuple[float, float]]]

    def __init__(self, *values: Parameter) -> None:
        given = list(map(as_tensor, self._limits, values))
        live = [value.requires_grad or not is_bare(value) for value in given]
        self.parameters = tuple(
            v if keep else v.clone() for v, keep in zip(given, live, strict=True)
        )
        self.learnt = self.parameters if any(live) else ()
        self._cache: dict[object, object] = {}
        try:
            self.site_shape = tuple(torch.broadcast_tensors(*given)[0].shape)
        except RuntimeError:
            shapes = ", ".join(str(tuple(value.shape)) for value in given)
            raise InputError(f"the signal's parameters have unlike shapes: {shapes}") from None
        self.check()

    def __repr__(self) -> str:
        values = (f"{v.item():g}" if v.ndim == 0 else "per site" for v in self.parameters)
        named = map("=".join, zip(self._limits, values, strict=True))
        return f"{type(self).__name__}({', '.join(named)})"

    def settings(self) -> dict[str, object]:
        return dict(zip(self._limits, self.parameters, strict=True))

    @abstractmethod
    def _model(self, *parameters: Tensor) -> _Model: ...

    def check(self) -> None:
        for (name, (low, high)), value in zip(self._limits.items(), self.parameters, strict=True):
            wrong = value.detach()[~((value > low) & (value < high))]
            if len(wrong):
                raise InputError(
                    f"{name} must lie strictly between {low:g} and {high:g}, got {wrong[0]:g}"
                )
        values = [value.detach().cpu() for value in self.parameters]
        if all((q0 == q1).all() for q0, q1 in zip(values[::2], values[1::2], strict=True)):
            raise InputError(self.no_contrast())

    def _table(
        self, rows: Callable[[_Model], Sequence[float | Tensor]], shape: Shape, device: torch.device
    ) -> Tensor:
        """Some of the model's numbers: [rows, 1], or [rows, sites] if they differ by site."""
        self.check_sites(shape)
        sites = torch.Size(shape if self.site_shape else ())
        require_memory("a signal with per-site parameters", 128 * sites.numel(), device)
        parameters = [to_widest(value, device) for value in self.parameters]
        zero = parameters[0].new_zeros(())
        table = torch.stack([(row + zero).expand(sites) for row in rows(self._model(*parameters))])
        if self.learnt:  # NaN fails the frame, so a device is not asked about them at every update
            limits = zip(parameters, self._limits.values(), strict=True)
            usable = torch.stack([((x > low) & (x < high)).all() for x, (low, high) in limits])
            table = table.where(usable.all(), nan)
        return table.reshape(len(table), -1)

    @_cached_unless_learnt
    def quadratic(self, shape: Shape, device: torch.device) -> Quadratic:
        terms = self._table(
            lambda m: (m.origin, m.a / m.scale**2, m.b / m.scale, m.c), shape, device
        )
        return Quadratic(terms, self.domain)

    @_cached_unless_learnt
    def units(self, shape: Shape, device: torch.device) -> Tensor:
        """The origin and scale that turn the law's z into a reading."""
        return self._table(lambda m: (m.origin, m.scale), shape, device).detach()

    @_cached_unless_learnt
    def law(self, shape: Shape, device: torch.device) -> Law | None:
        self.check()
        terms = self._table(
            lambda m: (m.mean0, m.mean1, m.std0, m.std1, m.a, m.b, m.c), shape, device
        ).detach()
        means, stds, (a, b, c) = terms[:2], terms[2:4], terms[4:]
        reach, limit, has_wide = means.abs() + LARGEST_NORMAL * stds, 0, False
        if self.family == Family.BERNOULLI:
            reach = torch.ones_like(reach)
        elif self.family == Family.POISSON:
            if ((means[1] - means[0]).square() > _WHOLE_IN_FLOAT32 * stds.amax(0).square()).any():
                return None  # float32 could not resolve the counts of both laws
            is_wide, reach = stds.float() > WIDEST_INVERTED, means.abs() + 7 * stds + 10
            limit, has_wide = ceil(reach.masked_fill(is_wide, 0).max().item()), bool(is_wide.any())
        extent = (
            (a.abs() * reach + b.abs()) * reach + c.abs(),
            ((a * means + b) * means + c + a * stds.square()).abs(),
            stds * ((2 * a * means + b).square() + 2 * (a * stds).square()).sqrt(),
        )
        largest = Extent(*torch.stack(extent).amax((1, 2)).tolist())
        return Law(terms.float(), self.family, limit, has_wide, largest)


class Gaussian(Parametric):
    """Normal readings: N(mean0, std²) before the cascade arrives, and N(mean1, std1²) after.

    Each parameter is a number, or an array that broadcasts to the lattice's shape.

    Args:
        mean0: The mean before arrival.
        mean1: The mean after arrival.
        std: The standard deviation.
        std1: The standard deviation after arrival, if it differs.

    Examples:
        >>> Gaussian(0, 0.5)
        Gaussian(mean0=0, mean1=0.5, std=1, std1=1)
    """

    family, domain = Family.NORMAL, Domain.REAL
    _limits: ClassVar = {"mean0": _ANY, "mean1": _ANY, "std": _POSITIVE, "std1": _POSITIVE}

    def __init__(
        self,
        mean0: Parameter = 0.0,
        mean1: Parameter = 1.0,
        std: Parameter = 1.0,
        std1: Parameter | None = None,
    ) -> None:
        super().__init__(mean0, mean1, std, std if std1 is None else std1)

    def _model(self, *parameters: Tensor) -> _Model:
        mean0, mean1, std0, std1 = parameters
        gap, spread = (mean1 - mean0) / std0, std1 / std0
        a, b = (1 - spread**-2) / 2, gap / spread**2
        return _Model(0, gap, b, -b * gap / 2 - spread.log(), a, mean0, std0, spread)


class Bernoulli(Parametric):
    """Readings of 0 or 1, such as the results of a test that can err.

    Each parameter is a number, or an array that broadcasts to the lattice's shape.

    Args:
        p0: The probability of a 1 before the cascade arrives, strictly between 0 and 1.
        p1: The same after it arrives.

    Examples:
        >>> Bernoulli(0.05, torch.tensor([0.8, 0.9]))
        Bernoulli(p0=0.05, p1=per site)
    """

    family, domain = Family.BERNOULLI, Domain.BINARY
    _limits: ClassVar = {"p0": (0, 1), "p1": (0, 1)}

    def __init__(self, p0: Parameter, p1: Parameter) -> None:
        super().__init__(p0, p1)

    def _model(self, *parameters: Tensor) -> _Model:
        p0, p1 = parameters
        at_zero = (-p1).log1p() - (-p0).log1p()
        std0, std1 = ((p * (1 - p)).detach().sqrt() for p in parameters)
        return _Model(p0, p1, p1.log() - p0.log() - at_zero, at_zero, std0=std0, std1=std1)


class Poisson(Parametric):
    """Counts, such as daily cases.

    Each parameter is a number, or an array that broadcasts to the lattice's shape.

    Args:
        rate0: The mean count before the cascade arrives, above 0.
        rate1: The same after it arrives.

    Examples:
        >>> Poisson(2, 3.5)
        Poisson(rate0=2, rate1=3.5)
    """

    family, domain = Family.POISSON, Domain.COUNT
    _limits: ClassVar = {"rate0": (0, 1e15), "rate1": (0, 1e15)}  # counts stay exact in float64

    def __init__(self, rate0: Parameter, rate1: Parameter) -> None:
        super().__init__(rate0, rate1)

    def _model(self, *parameters: Tensor) -> _Model:
        rate0, rate1 = parameters
        std0, std1 = (rate.detach().sqrt() for rate in parameters)
        # Large counts are measured from a whole number near them, so that float32 holds them.
        is_wide = torch.minimum(std0, std1).float() > WIDEST_INVERTED
        origin, gap = rate0.detach().floor() * is_wide, rate1 - rate0
        is_close = gap.abs() < rate0 / 2
        b = (gap.where(is_close, 0) / rate0).log1p().where(is_close, (rate1 / rate0).log())
        return _Model(rate0 - origin, rate1 - origin, b, b * origin - gap, 0, origin, 1, std1, std0)

    def sample(self, affected: Tensor, keys: Tensor) -> Tensor:
        device = sampling_device(keys.device)
        rate0, rate1 = (to_widest(rate.detach(), device) for rate in self.parameters)
        rates, generator = torch.where(affected.to(device), rate1, rate0), torch.Generator(device)
        counts = list(map(torch.poisson, rates, seeded(keys, generator)))
        return to_widest(torch.stack(counts), keys.device)
