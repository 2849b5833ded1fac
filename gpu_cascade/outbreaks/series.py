"""A record's readings as one array, and what they say about when each site was reached."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, reduce

import numpy as np
from numpy.typing import NDArray

from ..tensors import Integers, Reals
from .families import LearntSignal

Stages = Sequence[tuple[float, LearntSignal]]
"""How long after arrival each change in the law of the readings comes."""

MOST_BINS = 128
_EARLY = 24  # bins before the record
_SAMPLED = 200_000  # readings from which a law is learnt
_SUREST = 1e4  # of one reading's log-likelihood ratio


@dataclass(frozen=True, eq=False)
class Series:
    """Frames in order of time. A long record's frames are joined into at most `MOST_BINS` bins."""

    values: Reals
    """[frames, sites], NaN where unobserved."""
    times: Reals
    exposure: Reals
    """Broadcasts to the values."""

    @cached_property
    def ends(self) -> Integers:
        """One past the last frame of each bin."""
        count = min(len(self.times), MOST_BINS)
        return -(-np.arange(1, count + 1) * len(self.times) // count)

    @cached_property
    def bins(self) -> Integers:
        return self.ends.searchsorted(np.arange(len(self.times)), "right")

    def at(self, sites: Integers | slice) -> "Series":
        exposure = self.exposure if self.exposure.shape[1] == 1 else self.exposure[:, sites]
        return Series(self.values[:, sites], self.times, exposure)

    def sample(self, random: np.random.Generator) -> Integers:
        """Enough sites to learn a law from."""
        seen = np.flatnonzero(reduce(np.logical_or, (~np.isnan(row) for row in self.values)))
        count = min(len(seen), _SAMPLED // len(self.times) + 200)
        return np.sort(random.choice(seen, count, replace=False))

    def observed(self) -> tuple[NDArray[np.bool_], Reals, Reals]:
        """A mask, and the values and exposures under it."""
        seen = ~np.isnan(self.values)
        return (
            seen,
            self.values[seen].astype(float),
            np.broadcast_to(self.exposure, seen.shape)[seen],
        )

    def until(self, frames: int) -> "Series":
        return Series(self.values[:frames], self.times[:frames], self.exposure[:frames])

    def arrival_times(self, stages: Stages) -> Reals:
        """The end of each bin. Where the last stage comes late, some lie before the record."""
        lead = stages[-1][0]
        early = self.times[0] - np.linspace(
            lead, 0, min(2 * len(stages), _EARLY) * (lead > 0), False
        )
        return np.concatenate([early, self.times[self.ends - 1]])

    def curves(self, stages: Stages) -> NDArray[np.float32]:
        """[bins + 1, sites]: the log-likelihood of arrival in each bin, against none at all."""
        arrivals = self.arrival_times(stages)
        # An arrival counts from the first frame of its bin.
        arrivals[-len(self.ends) :] = self.times[np.r_[0, self.ends[:-1]]]
        curves = np.zeros((len(arrivals) + 1, self.values.shape[1]), np.float32)
        for delay, family in stages:
            firsts, total = self.times.searchsorted(arrivals + delay), np.zeros(1, np.float32)
            for frame in range(len(self.times) - 1, firsts[0] - 1, -1):
                values, exposure = self.values[frame], self.exposure[frame % len(self.exposure)]
                ratios = family.log_ratios(values, exposure).clip(-_SUREST, _SUREST)
                total = total + np.where(np.isnan(values), 0, ratios)
                curves[slice(*firsts.searchsorted([frame, frame + 1]))] += total
        return curves


def step_of(times: Reals) -> float:
    """The usual time from one frame to the next."""
    return float(np.median(np.diff(times))) if len(times) > 1 else 1.0
