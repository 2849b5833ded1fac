"""Groups of nearby sites that are taken to be reached together, and that stand for their sources.

Near the likely source each site is its own cell, and further out cells grow with the distance. So
the work after grouping does not depend on the number of sites.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from ..kernels.threads import each, thread_count
from ..model.spaces.metrics import Metric
from ..tensors import Integers, Reals

_SCALE, _HOT = 8, 2  # from one size of cell to the next in a scan, and the cells kept at each


@dataclass(frozen=True, eq=False)
class Cells:
    """`sites` are the metric's numbers; seeds are places among them."""

    metric: Metric
    sites: Integers
    seeds: Integers

    @cached_property
    def _nearest(self) -> tuple[Integers, Reals]:
        if len(self.seeds) == len(self.sites):
            return self.seeds, np.zeros(len(self.seeds))
        owners, gaps = self.metric.nearest(self.sites[self.seeds], self.sites)
        owners[self.seeds], gaps[self.seeds] = np.arange(len(self.seeds)), 0
        return np.where(gaps < np.inf, owners, len(self.seeds)), np.where(gaps < np.inf, gaps, 0)

    @property
    def owners(self) -> Integers:
        """By site. Those with no path to any seed share one more cell, the last."""
        return self._nearest[0]

    @cached_property
    def sizes(self) -> Integers:
        return np.bincount(self.owners)

    def spread(self, probs: Reals, prior: Reals) -> Reals:
        """The cells' probabilities, shared among their sites in proportion to a prior."""
        shares = prior / np.maximum(np.bincount(self.owners, prior), 1e-300)[self.owners]
        return probs[self.owners] * shares

    def sums(self, fields: Reals) -> Reals:
        """[rows, sites] -> [cells, rows]."""
        count = len(self.owners)
        members = sparse.csc_array((np.ones(count), self.owners, np.arange(count + 1)))
        parts: Iterable[Reals] = (each if thread_count(fields.size) > 1 else map)(
            members.__matmul__, fields
        )
        return np.stack(list(parts), 1)

    @cached_property
    def distances(self) -> Reals:
        """[cells, cells]: between typical members."""
        seeds = self.sites[self.seeds]
        reach = np.bincount(self.owners, self._nearest[1]) / self.sizes
        between = np.pad(
            self.metric.between(seeds, seeds), (0, len(reach) - len(seeds)), constant_values=np.inf
        )
        return np.sqrt(between**2 + reach**2 + reach[:, None] ** 2)

    @cached_property
    def bearings(self) -> Reals:
        return self.metric.bearings(self.sites[self.seeds])

    def travel(self, wind: tuple[float, ...]) -> Reals:
        """The distances, each less by the share of the `wind` that blows along it."""
        return (
            self.distances * (1 - np.tensordot(wind, self.bearings, 1))
            if any(wind)
            else self.distances
        )


def around(metric: Metric, sites: Integers, foci: Integers, count: int, lots: Reals) -> Cells:
    """About `count` cells. The k-th nearest site to a focus is a seed with a chance like 1 / k."""
    if len(sites) <= count:
        return Cells(metric, sites, np.arange(len(sites)))
    ranks = np.empty(len(sites))
    gaps = metric.nearest(np.unique(sites[foci]), sites)[1]
    ranks[np.lexsort((lots, gaps))] = np.arange(len(sites))
    return Cells(metric, sites, np.sort(np.argpartition(ranks * lots, count)[:count]))


def scales(metric: Metric, sites: Integers, lots: Reals) -> Iterator[Cells]:
    """Even cells, ever larger."""
    size = _SCALE
    while len(sites) > 10 * size and len(seeds := np.flatnonzero(lots * size < 1)):
        yield Cells(metric, sites, seeds)
        size *= _SCALE


def hot_spots(curves: Reals, scales: Iterable[Cells]) -> Integers:
    """The places with the most evidence of arrival: among sites, and among cells of each size."""
    found = [np.argsort(-curves.max(0))[:_HOT]]
    for cells in scales:
        evidence = cells.sums(curves)[: len(cells.seeds)].max(1)
        found.append(cells.seeds[np.argsort(-evidence)[:_HOT]])
    return np.concatenate(found)
