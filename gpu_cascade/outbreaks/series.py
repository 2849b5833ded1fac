"""A record's readings as one array, and what they say about when each site was reached."""

from dataclasses import dataclass, replace
from functools import cached_property, reduce

import numpy as np
from numpy.typing import NDArray

from ..tensors import Integers, Reals
from .families import LearntSignal

MOST_BINS = 128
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
    may_pass: bool = False
    """Whether a site's level may return to the usual one, as after a wave."""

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
        return replace(self, values=self.values[:, sites], exposure=exposure)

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
        return Series(
            self.values[:frames], self.times[:frames], self.exposure[:frames], self.may_pass
        )

    @cached_property
    def bin_times(self) -> Reals:
        """Of the last frame of each bin."""
        return self.times[self.ends - 1]

    def curves(self, family: LearntSignal) -> NDArray[np.float32]:
        """[bins + 1, sites]: the log-likelihood of arrival in each bin, against none at all."""
        curves = np.zeros((len(self.ends) + 1, self.values.shape[1]), np.float32)
        for frame, (values, row) in enumerate(zip(self.values, self.bins, strict=True)):
            ratios = family.log_ratios(values, self.exposure[frame % len(self.exposure)])
            curves[row] += np.where(np.isnan(values), 0, ratios.clip(-_SUREST, _SUREST))
        lasting, passing = curves[-1], np.full_like(curves[-1], -np.inf)
        for row in curves[-2::-1]:
            if self.may_pass:  # it is as likely to last as to end, and then in any bin alike
                passing = row + np.logaddexp(passing, -np.log(len(self.ends), dtype=np.float32))
            row[:] = lasting = row + lasting
            if self.may_pass:
                row[:] = np.logaddexp(lasting, passing) - np.log(2)
        return curves


def step_of(times: Reals) -> float:
    """The usual time from one frame to the next."""
    return float(np.median(np.diff(times))) if len(times) > 1 else 1.0
