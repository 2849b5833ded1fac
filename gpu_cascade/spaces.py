"""Spaces other than the l1 lattice: graphs, scattered sites, and lattices with round fronts.

All that a tracker needs of one is Σ_w f(d(u, w)) x_w at each site u.
"""

from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import cached_property
from hashlib import sha256
from math import ceil
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import torch
from torch import Tensor

from .clock import radius_at
from .devices import CPU, Array, as_tensor, require_memory, to_widest
from .errors import InputError, real_number, whole_number
from .lattice import Lattice
from .space import Site, Space

if TYPE_CHECKING:
    from .metrics import Metric, Points

Weigh = Callable[[Tensor], Tensor]
"""f, on a tensor of distances."""

_BLOCK = 2**24  # pairs of sites at a time; a space with no more keeps them all
_DENSE = 0.05  # the share of pairs from which it is faster to measure them all


class MetricSpace(Space):
    periodic = False
    metric: "Metric"
    names: Sequence[Hashable] | None = None
    """Of the sites, in order."""

    def __init__(self, shape: tuple[int, ...], arrays: Iterable[Any]) -> None:
        self.shape, self._arrays = shape, arrays
        self._sizes: dict[float, Tensor] = {}
        self._pairs: dict[torch.device, Tensor] = {}

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.size:,} sites)"

    def settings(self) -> dict[str, Any]:
        content = b"".join(np.asarray(array, "<f8").tobytes() for array in self._arrays)
        return {"geometry": f"{type(self).__name__} {sha256(content).hexdigest()[:16]}"}

    @property
    def diameter(self) -> int:
        return ceil(self.metric.diameter * (1 + 1e-9))

    def radius_at(self, time: float, speed: float) -> float:
        return time * speed * (1 + 1e-9)  # a site at just that distance is in, however it rounds

    def distance(self, centre: Site) -> Tensor:
        """From each centre to every site: [*batch, *shape], infinite where there is no path."""
        sites = self.sites(centre)
        require_memory(f"a field on {self}", 24 * sites[..., 0].numel() * self.size, sites.device)
        return self._rows(self.flat(sites).reshape(-1)).reshape(*sites.shape[:-1], *self.shape)

    def ball(self, centre: Site, radius: float) -> Tensor:
        return self.distance(centre) <= real_number("radius", radius)

    def flat(self, sites: Tensor) -> Tensor:
        """[..., ndim] -> their numbers."""
        return (
            sites.long() * sites.new_tensor(torch.empty(self.shape, device="meta").stride()).long()
        ).sum(-1)

    def errors(self, sources: Tensor, estimates: Tensor) -> tuple[Tensor, Tensor]:
        pairs = (self.flat(sites).split(_BLOCK // self.size + 1) for sites in (sources, estimates))
        gaps = torch.cat(
            [self._rows(a).gather(1, b[:, None])[:, 0] for a, b in zip(*pairs, strict=True)]
        )
        return self.loss(gaps, 2), self.loss(gaps, 1)

    def loss(self, distances: Tensor, power: int) -> Tensor:
        """Sites with no path between them count as a step further apart than any others."""
        return distances.clamp(max=self.diameter + 1) ** power

    def ball_sizes(self, radius: float) -> Tensor:
        """|N(radius)| around each site, on the CPU."""
        if (radius := min(radius, self.diameter)) not in self._sizes:
            sums = self.ball_sums(torch.ones(1, self.size, dtype=torch.float64, device=CPU), radius)
            self._sizes = dict(list(self._sizes.items())[-_BLOCK // self.size :])
            self._sizes[radius] = sums.round().long().view(self.shape)
        return self._sizes[radius]

    def ball_sums(self, fields: Tensor, radius: float, exact: bool = False) -> Tensor:
        """[fields, sites]. `exact` is for a few huge values, which must keep to their balls."""
        if exact or radius < 0 or self.size**2 <= _BLOCK:
            return MetricSpace.sums(self, fields, lambda distances: distances <= radius)
        parts, is_dense = [], False
        for rows in torch.arange(self.size, device=fields.device).split(_BLOCK // self.size + 1):
            if is_dense:
                parts.append(fields @ (self._rows(rows) <= radius).to(fields.dtype).T)
                continue
            pairs = self.metric.within(rows.numpy(force=True), radius)
            centres, cells = (rows.new_tensor(side) for side in pairs.coords)
            sums = fields.new_zeros(len(fields), len(rows))
            for some in torch.arange(len(cells)).split(_BLOCK // len(fields) + 1):
                sums = sums.index_add(1, centres[some], fields[:, cells[some]])
            parts.append(sums)
            is_dense = pairs.nnz > _DENSE * len(rows) * self.size
        return torch.cat(parts, 1)

    def sums(self, fields: Tensor, weigh: Weigh) -> Tensor:
        """[fields, sites]. In a large space, sites where every field is 0 cost nothing."""
        used = torch.arange(self.size, device=fields.device)
        used = used if self.size**2 <= _BLOCK else used[(fields != 0).any(0)]
        total = torch.zeros_like(fields)
        for rows in used.split(_BLOCK // self.size + 1):
            total = total + fields[:, rows] @ weigh(self._rows(rows)).to(fields.dtype)
        return total

    def position(self, probs: Tensor) -> Tensor | None:
        """The mean coordinates under [fields, sites], if sites have coordinates."""
        return None

    def _rows(self, rows: Tensor) -> Tensor:
        every, device = np.arange(self.size), rows.device

        def measured(some: Any) -> Tensor:
            return to_widest(torch.from_numpy(self.metric.between(some, every)), device)

        if self.size**2 > _BLOCK:
            return measured(rows.numpy(force=True))
        if device not in self._pairs:
            self._pairs[device] = measured(every)
        return self._pairs[device][rows]


class Network(MetricSpace):
    """The nodes of a graph, in its order, under the hops or the shortest length between them.

    `graph` and `lengths` are as `graph` and `rates` of `network.Graph`. The estimate is eq. (2)
    of Sridhar and Poor: the node with the least expected distance to the source.

    >>> space = Network.regular_tree(degree=3, depth=2)
    >>> space.size, int(space.ball([0], 1).sum())
    (10, 4)
    """

    objective = "distance"

    def __init__(self, graph: Any, lengths: Any = None) -> None:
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
    """Points [sites, axes], or with `lat_lon` [sites, 2] in degrees, whose distances are in km.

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

    def position(self, probs: Tensor) -> Tensor:
        mean = probs @ probs.new_tensor(self.metric.coordinates)
        if not self.metric.globe:
            return mean
        x, y, z = mean.unbind(1)
        return torch.stack([z.atan2(x.hypot(y)), y.atan2(x)], 1).rad2deg()


class RoundLattice(MetricSpace):
    """A lattice under the Euclidean distance, so that fronts are circles or spheres.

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

    def ball_sums(self, fields: Tensor, radius: float, exact: bool = False) -> Tensor:
        if exact:
            return super().ball_sums(fields, radius, exact)
        return self._convolved(fields, lambda distances: distances <= radius, int(max(radius, 0)))

    def sums(self, fields: Tensor, weigh: Weigh) -> Tensor:
        return self._convolved(fields, weigh, max(self.shape))

    def position(self, probs: Tensor) -> Tensor | None:
        return None if self.periodic else probs @ probs.new_tensor(self.metric.coordinates)

    def _convolved(self, fields: Tensor, weigh: Weigh, reach: int) -> Tensor:
        from scipy.fft import next_fast_len

        sides = [
            n if self.periodic else next_fast_len(n + min(reach, n - 1), True) for n in self.shape
        ]
        steps = (torch.arange(side, dtype=fields.dtype, device=fields.device) for side in sides)
        gaps = torch.meshgrid(*(torch.minimum(x, len(x) - x) for x in steps), indexing="ij")
        stencil = weigh(torch.stack(gaps).square().sum(0).sqrt()).to(fields.dtype)
        spectrum = torch.fft.rfftn(fields.unflatten(1, self.shape), sides) * torch.fft.rfftn(
            stencil
        )
        return torch.fft.irfftn(spectrum, sides)[:, *map(slice, self.shape)].flatten(1)


def lattice_metric(space: Space, norm: int) -> "Points":
    from .metrics import Points

    require_memory(f"the coordinates of {space}", 16 * space.ndim * space.size)
    coordinates = np.indices(space.shape, float).reshape(space.ndim, -1).T
    return Points(np.ascontiguousarray(coordinates), norm, space.shape if space.periodic else None)
