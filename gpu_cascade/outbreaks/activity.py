"""Readings of any kind as an amount of activity, and what a glance at those amounts says."""

from typing import NamedTuple

import numpy as np

from ..tensors import Integers, Reals
from .families import Arrivals, Counts, Detections, LearntSignal
from .series import Series

KINDS = "counts", "detections", "readings", "arrivals"

_ARRIVAL_BINS = 64
_EARLY_SHARE = 0.1  # of all the activity
_CLEAR_READING = 3  # noise scales above the baseline


class Activity(NamedTuple):
    kind: str
    amounts: Reals
    """[bins, sites], never negative. An unobserved site stays as it was last seen, or at 0."""
    first_values: Reals
    """Each site's first reading. A running total's holds all that came before the record."""
    first_seen: Reals
    seen: Reals
    """Both as shares of the record."""
    exposure: Reals
    """Each site's usual one."""

    def at(self, sites: Integers) -> "Activity":
        return Activity(self.kind, *(each[..., sites] for each in self[1:]))

    def first_to_report(self) -> int:
        """Of the sites that report first, the one that reports most."""
        least = _CLEAR_READING if self.kind == "readings" else 0
        return int(self.amounts[(self.amounts.max(1) > least).argmax()].argmax())

    def largest_early(self, share: float = _EARLY_SHARE) -> int:
        """The site with the most activity by the time that some share of it all has come."""
        totals = self.amounts.sum(1, dtype=float).cumsum()
        return int(self.amounts[: totals.searchsorted(share * totals[-1]) + 1].sum(0).argmax())


def activity_of(series: Series, family: LearntSignal) -> Activity:
    kinds = {Counts: "counts", Detections: "detections", Arrivals: "arrivals"}
    kind, (frames, sites) = kinds.get(type(family), "readings"), series.values.shape
    usual = np.median(series.exposure, 0)
    if kind == "arrivals":  # their frames are at uneven times
        even = np.linspace(series.times[0], series.times[-1], _ARRIVAL_BINS)
        amounts = (series.values > 0)[series.times.searchsorted(even, "right") - 1].astype("f4")
        return Activity(kind, amounts, amounts[0], np.zeros(sites), *np.ones((2, sites)))

    baseline, scale = _baseline_and_scale(series.values) if kind == "readings" else (0, 1)
    amounts, (latest, firsts, unseen, seen) = (
        np.zeros((len(series.ends), sites), "f4"),
        np.zeros((4, sites)),
    )
    weights = frames / len(amounts) / np.bincount(series.bins)
    for frame, (values, row) in enumerate(zip(series.values, series.bins, strict=True)):
        values, is_seen = ((values - baseline) / scale).clip(0, 1e12), ~np.isnan(values)
        np.copyto(firsts, values, where=is_seen & (seen == 0))
        values *= usual / series.exposure[frame % len(series.exposure)]
        np.copyto(latest, values, where=is_seen)
        amounts[row] += latest * weights[row]
        seen += is_seen
        unseen += seen == 0
    return Activity(kind, amounts, firsts, unseen / frames, seen / frames, usual * np.ones(sites))


def _baseline_and_scale(values: Reals) -> tuple[float, float]:
    """A low reading, and the usual change from one reading of a site to its next."""
    some = values[:, :: values.size // 200_000 + 1].T
    if not len(some := some[~np.isnan(some)]):
        return 0, 1
    changes = np.abs(np.diff(some))
    return float(np.quantile(some, 0.2)), float(
        np.median(changes[changes > 0]) if changes.any() else 1
    )
