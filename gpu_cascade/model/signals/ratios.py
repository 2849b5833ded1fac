"""The log-likelihood ratios of a frame, or the reason that it has none."""

from math import isfinite
from typing import NamedTuple

from torch import Tensor

from ...errors import InputError
from ...kernels.specs import Domain, Kernels, Quadratic
from .base import Signal

_OUTSIDE = {
    Domain.REAL: "lies outside the support of Q0 or Q1, or too far out in their tails",
    Domain.BINARY: "lies outside the support of a Bernoulli signal: 0 and 1",
    Domain.COUNT: "lies outside the support of a Poisson signal: 0, 1, 2, ...",
}
_INFINITE = "is infinite; use NaN for a site that was not observed"


class BadReading(InputError):
    """A reading that the signal cannot have given; `place` is its index in the frame."""

    def __init__(self, value: str, place: tuple[int, ...], cause: str) -> None:
        super().__init__(value, place, cause)
        self.value, self.place, self.cause = value, place, cause

    def __str__(self) -> str:
        return f"the reading {self.value} at index {self.place} {self.cause}"


class Statistic(NamedTuple):
    """Some readings, and the values of which their log-likelihood ratios are a quadratic."""

    readings: Tensor
    values: Tensor
    quadratic: Quadratic


def log_ratios(
    signal: Signal, seen: Statistic, sites: int, chosen: Kernels
) -> tuple[Tensor, float]:
    """The ratios [fields, sites], and their largest magnitude."""
    readings, statistic, quadratic = seen
    ratios, bound = chosen.log_likelihood_ratios(statistic.reshape(-1, sites), quadratic)
    if isfinite(bound):
        return ratios, bound
    signal.check()
    place = tuple((~ratios.isfinite()).reshape(statistic.shape).nonzero()[0].tolist())
    value = ", ".join(f"{number:.7g}" for number in readings[place].flatten().tolist())
    cause = _INFINITE if readings[place].isinf().any() else _OUTSIDE[quadratic.domain]
    raise BadReading(value, place, cause)
