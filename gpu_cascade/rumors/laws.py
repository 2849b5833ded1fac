"""Laws of the distance from a rumor's source to the protector: eq. (6) of Choi et al."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import lru_cache
from math import inf
from typing import ClassVar, Literal, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import gammaln, xlog1py, xlogy

from ..errors import InputError, real_number, whole_number
from ..kernels.keys import fraction
from ..tensors import Integers, Reals, log_sum

Form = Literal["shell", "paper"]
"""A node's prior at distance l: P(l) shared among the nodes that far away, or P(l) for each."""

LONGEST = 10**7
_GRID_POINTS = 201


class DistanceLaw(ABC):
    """Probabilities of the distances 1 to `longest`, or with None to as far as the graph goes."""

    longest: int | None

    @abstractmethod
    def log_probs(self, shells: int) -> Reals:
        """Of the distances 1 to `shells`, given that there is no node further away."""

    @property
    def is_known(self) -> bool:
        return True

    @property
    def probs(self) -> Reals:
        """Of the distances 1 to `longest`."""
        return np.exp(self.log_probs(self.shells()))

    def shells(self, available: int | None = None) -> int:
        """How many distances can occur, in a graph that has so many or in an infinite one."""
        if self.longest is None and available is None:
            raise InputError(f"without a finite graph, {self} needs its longest distance")
        return min(limit for limit in (self.longest, available) if limit is not None)

    def draw(self, words: Integers, available: int | None = None) -> Integers:
        """A distance for each random word."""
        rising = self.running_sums(available)
        return rising.searchsorted(fraction(words) * rising[-1], "right") + 1

    def running_sums(self, available: int | None = None) -> Reals:
        """Of the probabilities that distances are drawn with."""
        if not self.is_known:
            raise InputError(f"to draw distances, {self} needs a theta")
        return np.exp(self.log_probs(self.shells(available))).cumsum()


def _check_longest(longest: int | None) -> None:
    if longest is not None and whole_number("longest", longest, 1) > LONGEST:
        raise InputError(f"longest must be at most {LONGEST:,}, got {longest:,}")


@dataclass(frozen=True)
class ParametricLaw(DistanceLaw):
    """A law with one parameter. With `theta` None, it is learnt or averaged out."""

    theta: float | None = None
    longest: int | None = None
    _highest: ClassVar[float] = inf

    def __post_init__(self) -> None:
        _check_longest(self.longest)
        if self.theta is not None and not 0 <= real_number("theta", self.theta) <= self._highest:
            raise InputError(f"theta must be from 0 to {self._highest:g}, got {self.theta!r}")

    @abstractmethod
    def _log_weights(self, theta: Reals, hops: Integers) -> Reals: ...

    @abstractmethod
    def span(self, shells: int) -> tuple[float, float]:
        """Where an unknown θ is looked for."""

    @property
    def is_known(self) -> bool:
        return self.theta is not None

    def at(self, theta: float | None) -> Self:
        return replace(self, theta=theta)

    def log_probs_at(self, thetas: ArrayLike, shells: int) -> Reals:
        """[*thetas, shells]."""
        weights = self._log_weights(np.asarray(thetas, float)[..., None], np.arange(1, shells + 1))
        return weights - log_sum(weights)[..., None]

    def log_probs(self, shells: int) -> Reals:
        """An unknown θ is averaged out under Jeffreys' prior: evenly along the curve √P(θ)."""
        if self.theta is not None:
            return self.log_probs_at(self.theta, shells)
        _, table = grid(self, shells)
        steps = np.linalg.norm(np.diff(np.exp(table / 2), axis=0), axis=1) + 1e-300
        weights = np.convolve(steps, [0.5, 0.5]) / steps.sum()
        return log_sum(table + np.log(weights)[:, None], axis=0)


@lru_cache(maxsize=8)
def grid(
    law: ParametricLaw, shells: int, span: tuple[float, float] | None = None
) -> tuple[Reals, Reals]:
    """Values of θ, closer together at the low end, and the log probabilities at each."""
    low, high = span or law.span(shells)
    thetas = low + (high - low) * np.linspace(0, 1, _GRID_POINTS) ** 2
    return thetas, law.log_probs_at(thetas, shells)


class Zipf(ParametricLaw):
    """A law of the hops l from the source to the protector, with P(l) ∝ 1 / l^θ.

    Args:
        theta: θ, which is 0 or more. With None, it is learnt or averaged out.
        longest: The greatest distance. By default, as far as the graph reaches.

    Examples:
        >>> Zipf(1.0, 3).probs.round(3).tolist()
        [0.545, 0.273, 0.182]
    """

    def _log_weights(self, theta: Reals, hops: Integers) -> Reals:
        return -theta * np.log(hops)

    def span(self, shells: int) -> tuple[float, float]:
        return 0, 10


class Geometric(ParametricLaw):
    """A law of the hops l from the source to the protector, with P(l) ∝ (1 - θ)^(l - 1).

    Args:
        theta: θ, from 0 to 1. With None, it is learnt or averaged out.
        longest: The greatest distance. By default, as far as the graph reaches.

    Examples:
        >>> Geometric(0.5, 3).probs.round(3).tolist()
        [0.571, 0.286, 0.143]
    """

    _highest = 1

    def _log_weights(self, theta: Reals, hops: Integers) -> Reals:
        return xlog1py(hops - 1, -theta)

    def span(self, shells: int) -> tuple[float, float]:
        return 0, 1


class TruncatedPoisson(ParametricLaw):
    """A law of the hops l from the source to the protector, with P(l) ∝ θ^l / l! from l = 1.

    Args:
        theta: θ, which is 0 or more. With None, it is learnt or averaged out.
        longest: The greatest distance. By default, as far as the graph reaches.

    Examples:
        >>> TruncatedPoisson(2.0, 3).probs.round(3).tolist()
        [0.375, 0.375, 0.25]
    """

    def _log_weights(self, theta: Reals, hops: Integers) -> Reals:
        return xlogy(hops - 1, theta) - gammaln(hops + 1)

    def span(self, shells: int) -> tuple[float, float]:
        return 0, 2 * shells + 10


@dataclass(frozen=True)
class Uniform(DistanceLaw):
    """Every distance from the source to the protector is equally likely.

    Args:
        longest: The greatest distance. By default, as far as the graph reaches.

    Examples:
        >>> Uniform(4).probs.round(3).tolist()
        [0.25, 0.25, 0.25, 0.25]
    """

    longest: int | None = None

    def __post_init__(self) -> None:
        _check_longest(self.longest)

    def log_probs(self, shells: int) -> Reals:
        return np.full(shells, -np.log(shells))


@dataclass(frozen=True)
class Empirical(DistanceLaw):
    """Any law of the hops from the source to the protector, such as counts of past rumors.

    Args:
        weights: One for each of the distances 1, 2, 3, ... A weight of 0 rules a distance out.

    Examples:
        >>> Empirical.of([1, 3, 1, 1])
        Empirical(weights=(3.0, 0.0, 1.0))
    """

    weights: tuple[float, ...]

    def __init__(self, weights: Iterable[float]) -> None:
        if isinstance(weights, dict) or not np.iterable(weights):
            raise InputError("weights must be a list, for the distances 1, 2, 3, ...")
        values = tuple(real_number("a weight", x) for x in np.asarray(list(weights)).tolist())
        if not any(values) or min(values) < 0:
            raise InputError("weights must not be negative, nor all zero")
        object.__setattr__(self, "weights", values)
        object.__setattr__(self, "longest", len(values))

    @classmethod
    def of(cls, distances: Iterable[int]) -> Self:
        """The law of some observed distances."""
        hops = [whole_number("a distance", x, 1) for x in np.asarray(list(distances)).tolist()]
        _check_longest(max(hops, default=1))
        return cls(np.bincount(np.array(hops, int))[1:])

    def log_probs(self, shells: int) -> Reals:
        if not (total := sum(self.weights[:shells])):
            raise InputError(f"the law allows no distance up to {shells}, where the graph ends")
        return xlogy(1, np.divide(self.weights[:shells], total))


def as_law(name: str, law: object) -> DistanceLaw:
    if not isinstance(law, DistanceLaw):
        raise InputError(
            f"{name} must be a Zipf, Geometric, TruncatedPoisson, Uniform or Empirical law, "
            f"got {law!r}"
        )
    return law
