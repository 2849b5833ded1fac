"""Distances between numbered sites: points in space or on the globe, and the nodes of a graph."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from ...kernels.threads import each, thread_count
from ...tensors import Integers, Reals

if TYPE_CHECKING:
    from scipy.sparse import csr_array
    from scipy.spatial import KDTree

    from ...kernels.graphs.arcs import Arcs

EARTH_RADIUS = 6371.0088
"""The mean one, in kilometres."""


class Metric(Protocol):
    @property
    def diameter(self) -> float:
        """No finite distance is greater."""

    def between(self, rows: Integers, columns: Integers) -> Reals: ...

    def within(self, radius: float, most: int) -> Iterator[Integers]:
        """The pairs of sites that are no further apart, in blocks [2, pairs] of about `most`."""

    def nearest(self, seeds: Integers, sites: Integers) -> tuple[Integers, Reals]:
        """For each site, the place of its nearest seed and how far that is, which may be inf."""

    def spacing(self, sites: Integers) -> float:
        """The usual distance from one of these sites to the next."""

    def bearings(self, sites: Integers) -> Reals:
        """[axes, sites, sites]: unit vectors from each to each.

        On the globe the axes are north and east, and a graph has none.
        """


@dataclass(frozen=True, eq=False)
class Points:
    """Under the l1 or l2 norm. On a `globe` they are unit vectors, and distances are arcs in km."""

    coordinates: Reals
    norm: int = 2
    periods: Any = None
    globe: bool = False

    @cached_property
    def diameter(self) -> float:
        return float(self._arc(np.linalg.norm(np.ptp(self.coordinates, axis=0), self.norm)))

    def between(self, rows: Integers, columns: Integers) -> Reals:
        total = np.zeros((len(rows), len(columns)))
        for axis, places in enumerate(self.coordinates.T):
            gaps = np.abs(places[rows, None] - places[columns])
            gaps = np.minimum(gaps, self.periods[axis] - gaps) if self.periods else gaps
            total += gaps if self.norm == 1 else gaps * gaps
        return self._arc(total if self.norm == 1 else np.sqrt(total))

    def within(self, radius: float, most: int) -> Iterator[Integers]:
        if self.globe:
            radius = 2 * np.sin(min(radius / (2 * EARTH_RADIUS), np.pi / 2))
        sites = self._whole.indices  # near each other in this order, which makes small trees
        counts = self._whole.query_ball_point(
            self.coordinates[sites],
            radius,
            self.norm,
            return_length=True,
            workers=thread_count(256 * len(sites)),
        )
        for rows in np.split(sites, np.flatnonzero(np.diff(counts.cumsum() // most)) + 1):
            pairs = self._tree(rows).sparse_distance_matrix(
                self._whole, radius, self.norm, output_type="ndarray"
            )
            yield np.stack([rows[pairs["i"]], pairs["j"]])

    def nearest(self, seeds: Integers, sites: Integers) -> tuple[Integers, Reals]:
        gaps, owners = self._tree(seeds).query(
            self.coordinates[sites], p=self.norm, workers=thread_count(64 * len(sites))
        )
        return owners, self._arc(gaps)

    def spacing(self, sites: Integers) -> float:
        places = np.unique(self.coordinates[sites[:: len(sites) // 500 + 1]], axis=0)
        gaps = self._tree(sites).query(places, min(len(sites), 20) + 1, p=self.norm)[0]
        gaps = np.where(gaps > 0, gaps, np.inf).min(1)  # some sites may share their place
        return float(self._arc(np.median(gaps[gaps < np.inf]))) if gaps.min() < np.inf else 1.0

    def bearings(self, sites: Integers) -> Reals:
        places = self.coordinates[sites]
        steps = places - places[:, None]
        steps = steps - self.periods * np.round(steps / self.periods) if self.periods else steps
        if self.globe:
            east = np.cross([0, 0, 1], places)
            steps = steps @ np.stack([np.cross(places, east), east], 2)
        return np.moveaxis(steps, 2, 0) / (np.linalg.norm(steps, axis=2) + 1e-300)

    @cached_property
    def _whole(self) -> "KDTree":
        return self._tree(slice(None))

    def _tree(self, sites: Integers | slice) -> Any:
        from scipy.spatial import KDTree

        return KDTree(self.coordinates[sites], balanced_tree=False, boxsize=self.periods)

    def _arc(self, chords: Any) -> Any:
        return 2 * EARTH_RADIUS * np.arcsin(np.minimum(chords / 2, 1)) if self.globe else chords


@dataclass(frozen=True, eq=False)
class Paths:
    """Shortest paths, where the arcs' `rates` are their lengths."""

    arcs: "Arcs"

    @staticmethod
    def effective(flows: "Arcs") -> "Paths":
        """The effective distance of Brockmann and Helbing 2013, which differs by direction.

        An arc's length is 1 - log P, where P is its share of all that leaves its origin.
        """
        rates = flows.matrix().data
        shares = rates / np.bincount(flows.origins, rates)[flows.origins]
        return Paths(flows._replace(rates=1 - np.log(shares)))

    @cached_property
    def diameter(self) -> float:
        """Twice the greatest distance from some node of each component."""
        firsts = np.unique(self.arcs.components(), return_index=True)[1]
        return 2 * float(self.nearest(firsts, np.arange(self.arcs.nodes))[1].max())

    def between(self, rows: Integers, columns: Integers) -> Reals:
        from ...kernels.graphs.search import search

        def block(starts: Integers) -> Reals:
            if self.arcs.rates is not None:
                return self._dijkstra(starts)[:, columns]
            hops = np.array(
                [search(self.arcs, k).hops_to(self.arcs.nodes)[columns] for k in starts]
            )
            return np.where(hops < 0, np.inf, hops)

        blocks = np.split(rows, range(step := 10**5 // self.arcs.nodes + 1, len(rows), step))
        found = map(block, blocks) if len(self.arcs.ends) < 10**5 else each(block, blocks)
        return np.concatenate(list(found)).reshape(len(rows), len(columns))

    def within(self, radius: float, most: int) -> Iterator[Integers]:
        from ...kernels.graphs.balls import pairs_within

        return pairs_within(self.arcs, radius, most)

    def nearest(self, seeds: Integers, sites: Integers) -> tuple[Integers, Reals]:
        gaps, _, owners = self._dijkstra(seeds, min_only=True, return_predecessors=True)
        places = np.zeros(self.arcs.nodes, int)
        places[seeds] = np.arange(len(seeds))
        return places[owners[sites].clip(0)], gaps[sites]

    def spacing(self, sites: Integers) -> float:
        lengths = self.arcs.rates
        return 1.0 if lengths is None or not len(lengths) else float(np.median(lengths))

    def bearings(self, sites: Integers) -> Reals:
        return np.zeros((0, len(sites), len(sites)))

    @cached_property
    def _matrix(self) -> "csr_array":
        return self.arcs.matrix()

    def _dijkstra(self, starts: Any, **options: Any) -> Any:
        from scipy.sparse.csgraph import dijkstra

        return dijkstra(self._matrix, indices=starts, **options)
