"""Laws of a reading before and after arrival, which can be fitted to a record.

`reached` is the probability that the cascade had come by the time of each reading. Missing
readings are NaN, and may give any ratio.
"""

from dataclasses import dataclass, replace
from math import inf
from typing import Protocol, Self

import numpy as np
from scipy.special import gammaln

from ..tensors import Reals

_SHAPES = 2.0 ** np.arange(-2, 9)  # of the negative binomial, which is Poisson at the top
_FREEDOM = 8  # of Student's t
_ARRIVAL_RATIO = 6.0


class LearntSignal(Protocol):
    @property
    def falls(self) -> bool:
        """Whether readings are lower after arrival."""

    def log_ratios(self, values: Reals, exposure: Reals) -> Reals: ...

    def refit(self, values: Reals, exposure: Reals, reached: Reals) -> Self:
        """One step of EM, on flat arrays with nothing missing."""


@dataclass(frozen=True)
class Detections:
    """0 or 1."""

    p0: float
    p1: float

    @property
    def falls(self) -> bool:
        return self.p1 < self.p0

    @classmethod
    def guess(cls, values: Reals, sign: int) -> Self:
        low = ((values == (sign > 0)).sum() + 0.5) / (len(values) + 1) * 0.7
        chances = np.array([low, low + 0.4 * (1 - low)])
        return cls(*(chances if sign > 0 else 1 - chances).tolist())

    def log_ratios(self, values: Reals, exposure: Reals) -> Reals:
        miss = np.log((1 - self.p1) / (1 - self.p0))
        return values * float(np.log(self.p1 / self.p0) - miss) + float(miss)

    def refit(self, values: Reals, exposure: Reals, reached: Reals) -> Self:
        p0, p1 = ((share @ values + 0.5) / (share.sum() + 1) for share in (1 - reached, reached))
        p1 = min(p1, 0.98 * p0) if self.falls else max(p1, p0 + 0.02 * (1 - p0))
        return replace(self, p0=float(p0), p1=float(p1))


@dataclass(frozen=True)
class Counts:
    """Negative binomial, with mean rate · exposure and variance mean + mean² / shape."""

    rate0: float
    rate1: float
    shape: float = inf

    @property
    def falls(self) -> bool:
        return self.rate1 < self.rate0

    @classmethod
    def guess(cls, values: Reals, exposure: Reals, sign: int) -> Self:
        rates, mean = values / exposure, float((values.sum() + 0.5) / exposure.sum())
        if sign < 0:
            return cls(1.1 * mean, 0.5 * mean, 2.0)
        return cls(0.7 * mean, mean + max(float(rates.std()), 0.1 * mean), 2.0)

    def log_ratios(self, values: Reals, exposure: Reals) -> Reals:
        gain = float(np.log(self.rate1 / self.rate0))
        if self.shape == inf:
            return values * gain - (self.rate1 - self.rate0) * exposure
        spread = np.log((self.shape + self.rate1 * exposure) / (self.shape + self.rate0 * exposure))
        return values * gain - (values + self.shape) * spread

    def refit(self, values: Reals, exposure: Reals, reached: Reals) -> Self:
        rates, states = [], ((1 - reached, self.rate0), (reached, self.rate1))
        for share, rate in states:
            weights = share / (1 + rate * exposure / self.shape)
            typical = exposure.mean() * weights.sum() / max(share.sum(), 1e-9)
            rates.append((weights @ values + 0.5) / (weights @ exposure + typical + 0.5 / rate))
        rates[1] = min(rates[1], 0.95 * rates[0]) if self.falls else max(rates[1], 1.05 * rates[0])
        distinct, counts = np.unique(values, return_counts=True)

        def height(shape: float) -> float:
            fit = counts @ gammaln(distinct + shape) + len(values) * (
                shape * np.log(shape) - gammaln(shape)
            )
            for (share, _), rate in zip(states, rates, strict=True):
                fit -= share @ ((values + shape) * np.log(shape + rate * exposure))
            return fit

        nearby = _SHAPES[(self.shape / 2 <= _SHAPES) & (self.shape * 2 >= _SHAPES)]
        return replace(
            self, rate0=float(rates[0]), rate1=float(rates[1]), shape=float(max(nearby, key=height))
        )


@dataclass(frozen=True)
class Readings:
    """Student's t, so that one wild reading cannot decide much."""

    mean0: float
    mean1: float
    scale0: float
    scale1: float

    @property
    def falls(self) -> bool:
        return self.mean1 < self.mean0

    @classmethod
    def guess(cls, values: Reals, sign: int) -> Self:
        low, middle, high = np.quantile(values, [0.16, 0.5, 0.84])
        scale = float((high - low) / 2 or values.std() or 1)
        base = float(middle - 0.2 * sign * scale)
        return cls(base, base + sign * scale, scale, scale)

    def log_ratios(self, values: Reals, exposure: Reals) -> Reals:
        before, after = self._tails(values)
        return (_FREEDOM + 1) / 2 * np.log(before / after) + float(
            np.log(self.scale0 / self.scale1)
        )

    def refit(self, values: Reals, exposure: Reals, reached: Reals) -> Self:
        means, squares, shares = [], [], (1 - reached + 1e-9, reached + 1e-9)
        for share, tail in zip(shares, self._tails(values), strict=True):
            weights = share * (_FREEDOM + 1) / tail
            means.append(float(weights @ values / weights.sum()))
            squares.append(weights @ (values - means[-1]) ** 2)
        pooled = sum(squares) / len(values) + 1e-4 * (means[1] - means[0]) ** 2 or self.scale0**2
        scales = (
            ((square + 50 * pooled) / (share.sum() + 50)) ** 0.5
            for square, share in zip(squares, shares, strict=True)
        )
        return type(self)(*means, *map(float, scales))

    def _tails(self, values: Reals) -> list[Reals]:
        laws = (self.mean0, self.scale0), (self.mean1, self.scale1)
        return [_FREEDOM + ((values - mean) / scale).clip(-1e9, 1e9) ** 2 for mean, scale in laws]


@dataclass(frozen=True)
class Arrivals:
    """0 before a site's reported arrival, 2 at it, and 1 after it.

    A site without a report has -1 in the last frame. It was not reached, or it is among those that
    do not report.
    """

    reporting: float = 0.8
    falls = False

    def log_ratios(self, values: Reals, exposure: Reals) -> Reals:
        silence = float(np.log(1 - self.reporting))
        return np.where(values < 0, silence, np.where(values > 0, _ARRIVAL_RATIO, -_ARRIVAL_RATIO))

    def refit(self, values: Reals, exposure: Reals, reached: Reals) -> Self:
        reports, silent = (values == 2).sum(), reached[values < 0].sum()
        return replace(self, reporting=float((reports + 1) / (reports + silent + 2)))


@dataclass(frozen=True)
class Ratios:
    """The values are log-likelihood ratios already."""

    falls = False

    def log_ratios(self, values: Reals, exposure: Reals) -> Reals:
        return values

    def refit(self, values: Reals, exposure: Reals, reached: Reals) -> Self:
        return self
