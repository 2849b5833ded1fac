"""Spaces other than the l1 lattice: graphs, scattered sites, and lattices with round fronts."""

from collections.abc import Hashable, Iterable, Sequence
from functools import cached_property
from math import ceil, floor, hypot, isqrt
from typing import TYPE_CHECKING, Self

import numpy as np
import torch
from torch import Tensor

from ...errors import InputError, whole_number
from ...kernels import convolve
from ...kernels.limits import require_memory
from ...kernels.regions import Region
from ...kernels.specs import Balls
from ...tensors import Array, as_tensor
from .clock import radius_at
from .lattice import Lattice
from .pairwise import MetricSpace
from .space import Space

if TYPE_CHECKING:
    from .graphs import GraphLike, Rates
    from .metrics import Points


class Network(MetricSpace):
    """The nodes of a graph as sites, with the shortest path as the distance between them.

    Frames have the shape [*batch, nodes], in the order of `names`. The default estimate is eq. (2)
    of Sridhar and Poor: the node with the least expected distance to the source.

    Args:
        graph: A `network.Graph`, or anything that it takes.
        lengths: The edges' lengths, given as `network.Graph` takes rates. By default, 1.

    Examples:
        >>> space = Network.regular_tree(degree=3, depth=2)
        >>> space.size, int(space.ball([0], 1).sum())
        (10, 4)
    """

    objective = "distance"

    def __init__(self, graph: "GraphLike", lengths: "Rates" = None) -> None:
        from .graphs import Graph, as_graph
        from .metrics import Paths

        self.graph = as_graph(graph) if lengths is None else Graph(graph, rates=lengths)
        if lengths is not None and self.graph.edges < Graph(graph).edges:
            raise InputError("every edge must have a length above 0")
        self.metric, self.names = Paths(self.graph.arcs), self.graph.nodes
        super().__init__((len(self.graph),), [x for x in self.graph.arcs if x is not None])

    @classmethod
    def regular_tree(cls, degree: int, depth: int) -> Self:
        """All that lies within `depth` hops of node 0, numbered outwards."""
        degree, depth = whole_number("degree", degree, 2), whole_number("depth", depth, 1)
        count = degree * sum(
            (degree - 1) ** level for level in range(min(depth, 64 if degree > 2 else depth))
        )
        require_memory(f"a tree of depth {depth}", 200 * count)
        children = np.arange(1, count + 1)
        parents = ((children - 2) // (degree - 1)).clip(0)
        return cls(np.concatenate([[parents, children], [children, parents]], 1))

    def radius_at(self, time: float, speed: float) -> float:
        return (
            radius_at(time, speed)
            if self.graph.arcs.rates is None
            else super().radius_at(time, speed)
        )


class Sites(MetricSpace):
    """Scattered points as sites, in space or on the globe. Frames are [*batch, sites].

    Args:
        points: Coordinates of shape [sites, axes].
        lat_lon: Whether they are latitudes and longitudes in degrees. Distances are then in km.
        names: A different label for each site.

    Examples:
        >>> space = Sites([[45.46, 9.19], [41.90, 12.50]], lat_lon=True, names=["Milan", "Rome"])
        >>> space.distance([0]).round().tolist()
        [0.0, 477.0]
    """

    metric: "Points"

    def __init__(
        self, points: Array, *, lat_lon: bool = False, names: Iterable[Hashable] | None = None
    ) -> None:
        from .metrics import Points

        self.points = as_tensor("points", points).detach().cpu().double().numpy().copy()
        if self.points.ndim != 2 or not self.points.size or not np.isfinite(self.points).all():
            raise InputError(
                f"points must be finite numbers [sites, axes], got {self.points.shape}"
            )
        self.names = None if names is None else tuple(names)
        if self.names is not None and not len(set(self.names)) == len(self.names) == len(
            self.points
        ):
            raise InputError(f"names must be {len(self.points):,} labels, none of them repeated")
        coordinates = self.points
        if lat_lon:
            if self.points.shape[1] != 2 or (np.abs(self.points) > (90, 360)).any():
                raise InputError("points must be a latitude within ±90 and a longitude, in degrees")
            lat, lon = np.radians(self.points.T)
            coordinates = np.stack(
                [np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)], 1
            )
        self.metric = Points(coordinates, globe=bool(lat_lon))
        super().__init__((len(self.points),), [coordinates])

    def losses(self, masses: Tensor, power: int) -> Tensor:
        """In the plane, a squared loss is the variance plus the squared distance from the mean."""
        if power == 1 or self.metric.globe:
            return super().losses(masses, power)
        axes = masses.new_tensor(self.points.T)
        gaps = (axes - (masses @ axes.T)[..., None]).square().sum(1)
        return gaps + (gaps * masses).sum(1, keepdim=True)

    def position(self, probs: Tensor) -> Tensor:
        mean = probs @ probs.new_tensor(self.metric.coordinates)
        if not self.metric.globe:
            return mean
        x, y, z = mean.unbind(1)
        return torch.stack([z.atan2(x.hypot(y)), y.atan2(x)], 1).rad2deg()


class RoundLattice(MetricSpace):
    """A lattice under the Euclidean distance, so that fronts are circles or spheres.

    Args:
        shape: The lengths of its one, two or three sides.
        periodic: Whether opposite borders are joined into a torus.

    Examples:
        >>> int(RoundLattice((9, 9)).ball((4, 4), 3).sum())
        29
    """

    def __init__(self, shape: Sequence[int] | int, periodic: bool = False) -> None:
        self.periodic = bool(periodic)
        super().__init__(shape := Lattice(shape).shape, [shape, self.periodic])

    def __repr__(self) -> str:
        return f"RoundLattice(shape={self.shape}, periodic={self.periodic})"

    @cached_property
    def metric(self) -> "Points":  # type: ignore[override]
        return lattice_metric(self, 2)

    @cached_property
    def diameter(self) -> int:
        return ceil(hypot(*(side - 1 for side in self.shape)) * (1 + 1e-9))

    def balls(self, cells: Region, centres: Region, radius: float) -> Balls:
        squared = floor(min(radius, self.diameter) ** 2)
        balls = Balls.between(cells, centres, self.periods, isqrt(squared))
        return balls._replace(squared=squared) if squared > 1 else balls

    ball_sums = Space.ball_sums

    def losses(self, masses: Tensor, power: int) -> Tensor:
        fields, wraps = masses.unflatten(1, self.shape), [self.periodic] * self.ndim
        return convolve(fields, wraps, max(self.shape), lambda x: x ** (power / 2)).flatten(1)

    def position(self, probs: Tensor) -> Tensor | None:
        return None if self.periodic else probs @ probs.new_tensor(self.metric.coordinates)


def lattice_metric(space: Space, norm: int) -> "Points":
    from .metrics import Points

    require_memory(f"the coordinates of {space}", 16 * space.ndim * space.size)
    coordinates = np.indices(space.shape, float).reshape(space.ndim, -1).T
    return Points(np.ascontiguousarray(coordinates), norm, space.shape if space.periodic else None)
