"""What `locate` says about a real outbreak."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from ..errors import InputError
from ..files.layouts import Layout
from ..files.records import Record, as_dates
from ..intervals import TIE, credible_mask
from ..model.spaces.irregular import Sites
from ..tensors import Integers, Reals
from .fits import Fit
from .networks import fitted
from .timelines import second_source, timeline, wind_around

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Time = float | pd.Timestamp


class Range(NamedTuple):
    """A posterior's median and central 90% interval, and the whole of it on a grid."""

    median: Time
    low: Time
    high: Time
    values: Reals | pd.DatetimeIndex
    probs: Reals

    @staticmethod
    def of(values: Reals, probs: Reals, is_dated: bool = False) -> "Range":
        places = probs.cumsum().searchsorted([0.5, 0.05, 0.95]).clip(max=len(values) - 1)
        shown = as_dates(values) if is_dated else values
        median, low, high = shown[places].tolist()
        return Range(median, low, high, shown, probs)


class Stage(NamedTuple):
    """The answer from the readings up to some time."""

    time: Time
    estimate: object
    probability: float
    set_size: int


class Wind(NamedTuple):
    """A steady direction in which a front runs faster."""

    towards: dict[str, float]
    """A unit vector, by the name of each axis."""
    ratio: float
    """The speed in that direction, over that in the opposite one."""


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

    record: Record
    layout: Layout
    log_probs: Tensor
    onset: Range
    """In the unit of the times, or as dates."""
    speed: Range
    """Distance in a unit of time, or with dates in a day."""
    signal: object
    """As stated, or as learnt."""
    cascade_probability: float | None = None
    """Below a half, there is no `estimate`, and `probs` fades into the prior."""
    growth: float | None = None
    """The sites reached by the last frame, over those by the first. Near 1, nothing spreads."""
    first_to_report: object = None
    """The site that reports first. Of several, it is the one that reports most."""
    largest_early: object = None
    """The site that has reported most by the time that a tenth of everything has been reported."""
    _fit: Fit | None = None
    _replay: Callable[[], Iterable[Stage]] = list

    def __repr__(self) -> str:
        return f"Outbreak(estimate={self.estimate!r}, probability={self.mode_probability:.2g})"

    @property
    def probs(self) -> Tensor:
        """The probability of each site: [*lattice]."""
        return self.log_probs.exp()

    @property
    def is_cascade(self) -> bool:
        """Whether the record shows one, or a sharp front was stated."""
        return self.cascade_probability is None or self.cascade_probability >= 0.5

    @property
    def estimate(self) -> object:
        """The name or else the index of the most probable site; None if there is no cascade."""
        return self.layout.names(self._ranked[:1])[0] if self.is_cascade else None

    @cached_property
    def wind(self) -> Wind | None:
        """None unless the arrivals fit one much better than none."""
        if not (self._fit and self.is_cascade):
            return None
        shares, gain = wind_around(self._fit, self._ranked[0])
        if gain <= max(fitted().limits["gain_of_wind"], 0):
            return None
        strength = float(np.linalg.norm(shares))
        towards = dict(zip(self.layout.axes, (shares / strength).tolist(), strict=True))
        return Wind(towards, (1 + strength) / (1 - strength))

    @cached_property
    def second_source(self) -> object:
        """Near where a second introduction would be, if two fit much better than one; or None."""
        if not (self._fit and self.is_cascade):
            return None
        place, gain = second_source(self._fit, self._ranked[0])
        is_clear = gain > fitted().limits["gain_of_second"]
        return self.layout.names(np.array([place]))[0] if is_clear else None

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

    def arrivals(self) -> pd.DataFrame:
        """Each `site`, its `distance` from the mode, and its `arrival` as its own readings suggest.

        Sites that were not reached are left out, as are most far ones in a large space.
        """
        if not self._fit:
            raise InputError("a sharp front gives no arrivals; they follow from its speed")
        places, times, _ = timeline(self._fit)
        places, times = places[np.isfinite(times)], times[np.isfinite(times)]
        distances = self._fit.case.metric.between(self._ranked[:1], places)[0]
        columns = {"site": self.layout.names(places), "distance": distances}
        return pd.DataFrame(columns | {"arrival": as_dates(times) if self.record.date else times})

    def figure(self) -> "Figure":
        """The map with the 90% set, arrivals against distance, and the leading sites' curves."""
        from .figures import draw_outbreak

        return draw_outbreak(self)

    def geojson(self) -> dict[str, object]:
        """A point for each site, with its row of `table`. The sites must have a lat and a lon."""
        if (points := self.layout.lat_lon()) is None:
            raise InputError("GeoJSON needs sites with a lat and a lon")
        rows = self.table().drop(columns=list(self.layout.axes)).to_dict("records")
        ranks = np.argsort(-self.probs.flatten().numpy()[self.layout.places], kind="stable")
        features = [
            {
                "type": "Feature",
                "geometry": {"type": "Point", "coordinates": [lon - 360 * (lon > 180), lat]},
                "properties": row if self.is_cascade else {"site": row["site"]},
            }
            for row, (lat, lon) in zip(rows, points[ranks].tolist(), strict=True)
        ]
        return {"type": "FeatureCollection", "features": features}

    @cached_property
    def history(self) -> list[Stage]:
        """The answer as the readings came in, under the signal learnt from them all."""
        return list(self._replay())

    @cached_property
    def _ranked(self) -> Integers:
        return np.argsort(-self.log_probs.flatten().numpy(), kind="stable")
