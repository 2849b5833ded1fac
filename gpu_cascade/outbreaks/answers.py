"""What `locate` says about a real outbreak."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from math import ceil, log
from typing import NamedTuple, cast

import numpy as np
import pandas as pd
import torch
from scipy.special import expit, xlogy
from torch import Tensor

from ..files.layouts import Layout
from ..intervals import TIE, credible_mask
from ..model.spaces.irregular import Sites
from ..tensors import Integers, Reals
from .families import Ratios
from .fits import Fit

Time = float | pd.Timestamp

PRIOR_ODDS = 1 / 19
"""Of a cascade, so that pure noise shows one in at most about 5% of records."""

_REPLAYED = 1 / 8, 1 / 4, 1 / 2, 1  # of the frames since the onset
_FIRST_DAY = -719_162  # of the year 1


class Range(NamedTuple):
    """A posterior's median and central 90% interval, and the whole of it on a grid."""

    median: Time
    low: Time
    high: Time
    values: Reals | pd.DatetimeIndex
    probs: Reals

    @staticmethod
    def of(values: Reals, probs: Reals, as_dates: bool = False) -> "Range":
        places = probs.cumsum().searchsorted([0.5, 0.05, 0.95]).clip(max=len(values) - 1)
        shown = _dates(values) if as_dates else values
        median, low, high = shown[places].tolist()
        return Range(median, low, high, shown, probs)


class Stage(NamedTuple):
    """The answer from the readings up to some time."""

    time: Time
    estimate: object
    probability: float
    set_size: int


@dataclass(frozen=True, eq=False, repr=False)
class Outbreak:
    """The posterior of an outbreak's source, as `locate` gives it. Its tensors are on the CPU.

    Examples:
        >>> from gpu_cascade import Lattice, locate
        >>> arrivals = 1 + Lattice((15, 15)).distance((4, 9))
        >>> found = locate(arrivals, Lattice((15, 15)), signal="arrivals")
        >>> [4, 9] in found.credible_sites(0.9), found.probs.shape
        (True, torch.Size([15, 15]))
    """

    layout: Layout
    log_probs: Tensor
    onset: Range
    """In the unit of the times, or as dates."""
    speed: Range
    """Distance in a unit of time, or with dates in a day."""
    signal: object
    """As stated, or as learnt."""
    cascade_probability: float | None = None
    """That arrivals depend on place at all. Below a half, `probs` fades into the prior."""
    growth: float | None = None
    """The sites reached by the last frame, over those by the first. Near 1, nothing spreads."""
    _replay: Callable[[], Iterable[Stage]] = list

    def __repr__(self) -> str:
        return f"Outbreak(estimate={self.estimate!r}, probability={self.mode_probability:.2g})"

    @property
    def probs(self) -> Tensor:
        """The probability of each site: [*lattice]."""
        return self.log_probs.exp()

    @property
    def estimate(self) -> object:
        """The name of the most probable site, or its index if sites have none."""
        return self.layout.names(self._ranked[:1])[0]

    @property
    def mode(self) -> Tensor:
        """The index of the most probable site: [ndim]."""
        return torch.tensor(np.unravel_index(self._ranked[0], self.log_probs.shape))

    @property
    def mode_probability(self) -> float:
        """The probability of that site."""
        return float(self.log_probs.max().exp())

    @property
    def tied(self) -> int:
        """How many sites share that probability."""
        return int((self.log_probs >= self.log_probs.max() - TIE).sum())

    @cached_property
    def mean(self) -> Tensor | None:
        """In the sites' own coordinates; None for a graph that has none."""
        if (points := self.layout.coordinates()) is None:
            return None
        sites = Sites(points, lat_lon="lat" in self.layout.axes)
        return sites.position(self.probs.flatten()[self.layout.places][None])[0]

    def credible_mask(self, level: float = 0.9) -> Tensor:
        """A mask of the most probable sites that hold `level`, and any that tie with the last."""
        return credible_mask(self.log_probs.flatten(), level).view_as(self.log_probs)

    credible_set = credible_mask

    def credible_sites(self, level: float = 0.9) -> list[object]:
        """Their names, most probable first."""
        return self.layout.names(self._ranked[: int(self.credible_set(level).sum())])

    def table(self) -> pd.DataFrame:
        """Each site's probability and coordinates, most probable first."""
        places, points = self.layout.places, self.layout.coordinates()
        columns = {"site": self.layout.names(places), "probability": self.probs.flatten()[places]}
        columns["in_90%_set"] = self.credible_set().flatten()[places]
        columns |= {} if points is None else dict(zip(self.layout.axes, points.T, strict=True))
        table = pd.DataFrame(columns)
        return table.sort_values("probability", ascending=False, kind="stable", ignore_index=True)

    @cached_property
    def history(self) -> list[Stage]:
        """The answer as the readings came in, under the signal learnt from them all."""
        return list(self._replay())

    @cached_property
    def _ranked(self) -> Integers:
        return np.argsort(-self.log_probs.flatten().numpy(), kind="stable")


def _dates(days: Reals) -> pd.DatetimeIndex:
    return pd.to_datetime(np.round(np.maximum(days, _FIRST_DAY) * 86400).astype(np.int64), unit="s")


def conclude(layout: Layout, fit: Fit, stated: object, is_dated: bool) -> Outbreak:
    case, cells, chance = fit.case, fit.cells, float(expit(fit.evidence + log(PRIOR_ODDS)))
    shares = case.prior / np.maximum(np.bincount(cells.owners, case.prior), 1e-300)[cells.owners]
    shares[cells.seeds] *= 1 + 1e-6 * (cells.sizes[: len(cells.seeds)] > 1)  # they speak for cells
    probs = np.zeros(layout.space.size)
    trust = np.interp(chance, (0.1, 0.5), (0, 1))
    probs[case.sites] = (
        trust * np.exp(fit.log_probs)[cells.owners] * shares + (1 - trust) * case.prior
    )
    log_probs = torch.from_numpy(xlogy(1, probs / probs.sum()).reshape(layout.space.shape))
    onset, speed = ((x.axis.values, x.axis.spread(x.probs)) for x in (fit.onset, fit.speed))
    times = case.series.times

    def replay() -> Iterator[Stage]:
        begun = min(int(times.searchsorted(cast(float, Range.of(*onset).median))), len(times) - 1)
        for frames in sorted({begun + ceil((len(times) - begun) * share) for share in _REPLAYED}):
            then = (
                found
                if frames == len(times)
                else conclude(layout, fit.until(frames), stated, False)
            )
            time = _dates(times)[frames - 1] if is_dated else float(times[frames - 1])
            yield Stage(time, then.estimate, then.mode_probability, int(then.credible_set().sum()))

    growth = max(fit.reached[-1], 1) / max(fit.reached[-len(case.series.ends)], 1)
    signal = stated if isinstance(case.family, Ratios) else case.family
    ranges = Range.of(*onset, is_dated), Range.of(*speed)
    found = Outbreak(layout, log_probs, *ranges, signal, chance, growth, replay)
    return found
