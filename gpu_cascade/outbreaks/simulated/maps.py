"""Simulated sites: where they lie, how large they are, and which are linked."""

from math import sqrt
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array
from scipy.spatial import Delaunay, KDTree

from ...model.spaces.irregular import Network, Sites
from ...model.spaces.lattice import Lattice
from ...model.spaces.space import Space
from ...tensors import Integers, Reals
from .scenarios import Random, Scenario, between

_NEAREST, _DISTANT = 12, 6  # the links of each site, beside its borders


class Links(NamedTuple):
    """Each pair of linked sites, both ways round."""

    origins: Integers
    ends: Integers
    lengths: Reals

    def matrix(self, values: Reals, sites: int) -> csr_array:
        return csr_array((values, (self.origins, self.ends)), (sites, sites))


class Map(NamedTuple):
    space: Space
    points: Reals
    """[sites, 2], in units of the usual spacing."""
    sizes: Reals
    borders: Links
    routes: Links
    """The borders, and longer links."""

    def field(self, random: Random, spread: float) -> Reals:
        """A factor for each site, which varies partly by region and partly by site."""
        frequencies = random.normal(0, between(random, 1, 8) / np.ptp(self.points), (2, 8))
        waves = np.cos(self.points @ frequencies + random.uniform(0, 7, 8)).sum(1) / 2
        by_region, by_site = random.random(2)
        return np.exp(spread * (by_region * waves + by_site * random.normal(size=len(waves))))


def draw_map(scenario: Scenario, random: Random) -> Map:
    space: Space
    if scenario.layout == "grid":
        rows = max(round(sqrt(scenario.sites / between(random, 1, 3))), 2)
        space = Lattice((rows, -(-scenario.sites // rows)))
        points = np.indices(space.shape, float).reshape(2, -1).T
    else:
        space = Sites(points := _scatter(scenario.sites, random))
    sizes = random.lognormal(0, max(random.uniform(-0.4, 1.7), 0), len(points))

    sites = np.arange(len(points))[:, None]
    triangles = Delaunay(points + random.normal(0, 1e-3, points.shape)).simplices
    borders = [(triangles, np.roll(triangles, 1, 1))]
    nearest = KDTree(points).query(points, min(_NEAREST + 1, len(points)))[1]
    distant = random.choice(len(points), (len(points), _DISTANT), p=sizes / sizes.sum())
    if scenario.layout != "graph":
        routes = _links(points, [*borders, (sites, nearest), (sites, distant)])
        return Map(space, points, sizes, _links(points, borders), routes)

    # On a graph, a cascade goes along the edges alone.
    has_shortcut = random.random((len(points), 1)) < random.uniform(-0.5, 1)
    edges = _links(points, [*borders, (sites, np.where(has_shortcut, distant[:, :1], sites))])
    lengths = np.log1p(edges.lengths) if (is_weighted := random.random() < 0.5) else 1.0
    edges = edges._replace(lengths=lengths * np.ones(len(edges.ends)))
    space = Network(edges.matrix(edges.lengths, len(points)), is_weighted or None)
    return Map(space, points, sizes, edges, edges)


def _scatter(count: int, random: Random) -> Reals:
    """Evenly or in clusters, over a box or along a winding strip such as a coast."""
    points = random.random((count, 2))
    if random.random() < 0.5:
        clusters = points[random.integers(max(count // 8, 3), size=count)]
        points = clusters + random.normal(0, between(random, 0.03, 0.15), (count, 2))
    points[:, 0] *= between(random, 1, 5)
    points[:, 1] += np.sin(points[:, 0] * random.uniform(0, 2)) * random.uniform(0, 1)
    return points / np.median(KDTree(points).query(points, 2)[0][:, 1])


def _links(points: Reals, pairs: list[tuple[Integers, Integers]]) -> Links:
    both_ways = [x * len(points) + y for pair in pairs for x, y in (pair, pair[::-1])]
    codes = np.sort(np.concatenate(both_ways, None))
    origins, ends = np.divmod(codes[np.diff(codes, prepend=-1) > 0], len(points))
    origins, ends = origins[origins != ends], ends[origins != ends]
    return Links(origins, ends, np.hypot(*(points[ends] - points[origins]).T))
