"""Priors of the onset and the speed, in the data's own units, and grids that follow a posterior."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..tensors import Integers, Reals
from .fronts import Grid
from .series import step_of

_FINE, _POINTS = 4000, 16


@dataclass(frozen=True, eq=False)
class Axis:
    """A prior on many rising values, and how closely a grid should follow each stretch of them."""

    values: Reals
    weights: Reals
    interest: Reals

    @staticmethod
    def even(low: float, high: float) -> "Axis":
        values = np.linspace(low, high, _FINE if low < high else 1)
        return Axis(values, np.full(len(values), 1 / len(values)), np.ones(len(values)))

    def grid(self) -> Grid:
        parts = self._parts
        share = np.bincount(parts, self.interest)
        rising = self.interest.cumsum()
        middles = rising.searchsorted(share.cumsum() - share / 2).clip(max=len(rising) - 1)
        return Grid(self.values[middles], np.bincount(parts, self.weights).astype(float))

    def following(self, probs: Reals) -> "Axis":
        """Denser where a posterior on the grid has mass, and sparser elsewhere."""
        parts = self._parts
        wanted = np.sqrt(np.convolve(probs, [0.2, 1, 0.2])[1:-1])
        boost = (0.8 * wanted / wanted.sum() + 0.2 / len(probs)) / np.bincount(parts, self.interest)
        return Axis(self.values, self.weights, self.interest * boost[parts])

    def spread(self, probs: Reals) -> Reals:
        """A posterior on the grid, over all the values."""
        parts = self._parts
        return self.interest * (probs / np.bincount(parts, self.interest))[parts]

    @cached_property
    def _parts(self) -> Integers:
        """Which point of the grid stands for each value."""
        middles = (self.interest.cumsum() - self.interest / 2) / self.interest.sum()
        return np.unique((middles * _POINTS).astype(int), return_inverse=True)[1]


def onset_axis(times: Reals, pivot: float) -> Axis:
    """Half the prior is even over the record, and half lies before it, with a heavy tail.

    The grid is closest near `pivot`, the time of the first signs.
    """
    step = step_of(times)
    span = times[-1] - times[0] + step
    ends = np.arcsinh((np.array([times[0] - 20 * span, times[-1]]) - pivot) / step)
    edges = pivot + step * np.sinh(np.linspace(ends[0], ends[1], _FINE + 1))
    values = (edges[1:] + edges[:-1]) / 2
    weights = np.diff(edges) / (1 + (times[0] - step - values).clip(0) / span) ** 2
    return Axis(values, weights / weights.sum(), np.ones(_FINE))


def speed_axis(times: Reals, spacing: float, extent: float) -> Axis:
    """Log-uniform, from a tenth of a spacing in the whole record to across the map in one step."""
    step = step_of(times)
    slowest = 0.1 * spacing / (times[-1] - times[0] + step)
    values = np.geomspace(slowest, max(extent, spacing) / step, _FINE)
    return Axis(values, np.full(_FINE, 1 / _FINE), np.ones(_FINE))
