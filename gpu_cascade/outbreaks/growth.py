"""Counts that go on growing after arrival, as an epidemic's do.

A site's level then tells when it was reached, even if that was before the record began.
"""

from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from ..tensors import Reals
from .families import Counts
from .fronts import likelihoods, usual_arrivals
from .series import Series, step_of

_RISE, _MOST_STAGES = 2.0, 12  # from one rate of the staircase to the next
_MARGIN = 10.0  # nats by which growth must fit better than a single step
_READINGS = 20_000  # that it is fitted to


@dataclass(frozen=True)
class GrowingCounts:
    """As `Counts`, but from arrival on the rate doubles in each `doubling_time`, up to `rate1`."""

    rate0: float
    rate1: float
    shape: float
    doubling_time: float

    def stages(self) -> list[tuple[float, Counts]]:
        doublings = np.log2(self.rate1 / self.rate0)
        count = int(np.clip(round(doublings / np.log2(_RISE)), 1, _MOST_STAGES))
        steps = pairwise(np.geomspace(self.rate0, self.rate1, count + 1).tolist())
        wait = self.doubling_time * doublings / count
        return [(k * wait, Counts(*rates, self.shape)) for k, rates in enumerate(steps)]


def with_growth(step: Counts, sample: Series) -> Counts | GrowingCounts:
    """Whichever fits better, if sites are reached in any order. One factor moves at a time."""
    sample = sample.at(slice(None, None, sample.values.size // _READINGS + 1))
    _, values, exposure = sample.observed()

    def height(family: Counts | GrowingCounts) -> float:
        stages = family.stages() if isinstance(family, GrowingCounts) else [(0.0, family)]
        curves: Reals = sample.curves(stages).T.astype(float)
        chances = likelihoods(curves)
        arrived = np.log(chances @ usual_arrivals(chances)) + curves.max(1)
        return float(arrived.sum()) + stages[0][1].log_likelihood_before(values, exposure)

    span = float(np.ptp(sample.times)) + step_of(sample.times)
    best = GrowingCounts(step.rate0, 2 * step.rate1, min(2 * step.shape, 256), span / 16)
    top, flat = height(best), height(step)
    limits = {
        "doubling_time": (span / 200, span),
        "shape": (0.25, 256),
        "rate1": (step.rate1 / 2, 1e3 * step.rate1),
        "rate0": (step.rate0 / 30, step.rate1 / 3),
    }
    for factor in 2, 2, 2**0.5:
        for name, (low, high) in limits.items():
            for change in factor, 1 / factor:
                while low <= (value := getattr(best, name) * change) <= high:
                    rival = replace(best, **{name: value})
                    if (found := height(rival)) < top + 0.5:
                        break
                    best, top = rival, found
        if top < flat - _MARGIN:
            break
    return best if top > flat + _MARGIN else step
