"""The geometry of 1-, 2- and 3-D lattices."""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache, reduce
from math import comb, factorial, prod
from operator import add
from typing import overload

import numpy as np
import torch
from torch import Tensor

from ...errors import InputError, real_number, whole_number
from ...kernels import Backend, distances, is_bare
from ...kernels.limits import require_memory
from ...kernels.regions import SMALL, Region
from ...kernels.specs import Balls
from ...tensors import Integers, as_tensor, broadcasts
from . import shells
from .clock import radius_at
from .space import Site, Space

_COUNTED_AT_ONCE = 2**12


@dataclass(frozen=True, init=False)
class Lattice(Space):
    """A block of the integer lattice, in which distance is the number of steps along the axes.

    Args:
        shape: The lengths of its one, two or three sides.
        periodic: Whether opposite borders are joined into a torus.

    Examples:
        >>> space = Lattice((9, 9))
        >>> space.ball_size(2), space.boundary_size(2), space.growth(2), space.inverse_growth(19)
        (13, 8, 19, 2.0)
        >>> space.ball_size(2, centre=(0, 0))
        tensor(6)
    """

    shape: tuple[int, ...]
    periodic: bool

    def __init__(self, shape: Sequence[int] | int, periodic: bool = False) -> None:
        sides = list(shape) if np.iterable(shape) else [shape]
        if not 1 <= len(sides) <= 3:
            raise InputError(f"a lattice has 1, 2 or 3 axes, got shape {shape}")
        checked = tuple(whole_number("each side of a lattice", side, 1) for side in sides)
        object.__setattr__(self, "shape", checked)
        object.__setattr__(self, "periodic", bool(periodic))

    @cached_property
    def diameter(self) -> int:
        """The radius from which every ball is the whole lattice."""
        return sum(side // 2 if self.periodic else side - 1 for side in self.shape)

    def radius_at(self, time: float, speed: float) -> int:
        return radius_at(time, speed)

    def is_covered(self, radius: float) -> bool:
        return radius >= self.diameter

    def balls(self, cells: Region, centres: Region, radius: float) -> Balls:
        return Balls.between(cells, centres, self.periods, int(radius))

    def shell(
        self, region: Region, inner: float, outer: float, device: torch.device, backend: Backend
    ) -> shells.Shell:
        count = shells.cached_count if region.size <= SMALL and is_bare() else shells.count
        return count(self, region, int(inner), int(outer), device, backend)

    def as_radius(self, name: str, value: object) -> int:
        return whole_number(name, value, least=-1)

    def reached(self, sources: Integers, times: Integers) -> Integers:
        """Only the balls that a border cuts need counting one by one."""
        radii = np.minimum(times, self.diameter)
        counts = np.array([self.ball_size(t) for t in range(radii.max() + 1)])[radii]
        margins = reduce(np.minimum, np.minimum(sources, np.subtract(self.shape, 1) - sources).T)
        cut = np.flatnonzero((margins < radii) & (not self.periodic))
        for first in range(0, len(cut), _COUNTED_AT_ONCE):
            some = cut[first : first + _COUNTED_AT_ONCE]
            counts[some] = self.ball_size(*map(torch.from_numpy, (radii[some], sources[some])))
        return counts

    def errors(self, sources: Tensor, estimates: Tensor) -> tuple[Tensor, Tensor]:
        nearest = self.displacement(sources, (estimates + 0.5).long())
        losses = self.displacement(sources, estimates).square_(), nearest.abs_()
        squares, steps = (reduce(add, each.unbind(1)) for each in losses)  # `sum` is slow so narrow
        return squares, steps

    def distance(self, centre: Site) -> Tensor:
        """The distance from each centre to every site: [*batch, *shape]."""
        sites = self.sites(centre)
        flat = sites.reshape(-1, self.ndim)
        require_memory(f"a field on {self}", 9 * len(flat) * self.size, flat.device)
        found = distances(tuple(map(range, self.shape)), flat, self.periods)
        return found.reshape(*sites.shape[:-1], *self.shape)

    def ball(self, centre: Site, radius: float) -> Tensor:
        """The mask of the sites within `radius` of each centre: [*batch, *shape]."""
        return self.distance(centre) <= min(whole_number("radius", radius), self.diameter)

    def displacement(self, start: Tensor, end: Tensor) -> Tensor:
        """end - start for points [..., ndim], the short way round on a torus."""
        gap = end - start
        if not self.periodic:
            return gap
        periods = gap.new_tensor(self.shape)
        return gap - periods * (gap / periods).round().to(gap.dtype)

    @overload
    def ball_size(self, radius: int) -> int: ...
    @overload
    def ball_size(self, radius: int | Tensor, centre: Site) -> Tensor: ...
    def ball_size(self, radius: int | Tensor, centre: Site | None = None) -> int | Tensor:
        """|N(t)|, the number of sites within distance t.

        Without a centre, borders are ignored, as on the paper's infinite lattice.
        """
        return self._count(radius, centre, 0)

    @overload
    def boundary_size(self, radius: int) -> int: ...
    @overload
    def boundary_size(self, radius: int | Tensor, centre: Site) -> Tensor: ...
    def boundary_size(self, radius: int | Tensor, centre: Site | None = None) -> int | Tensor:
        """|∂N(t)|, the number of sites at distance exactly t."""
        return self._count(radius, centre, 0) - self._count(radius, centre, 0, less=1)

    @overload
    def growth(self, radius: int) -> int: ...
    @overload
    def growth(self, radius: int | Tensor, centre: Site) -> Tensor: ...
    def growth(self, radius: int | Tensor, centre: Site | None = None) -> int | Tensor:
        """h(t) = |N(0)| + ... + |N(t)|, the number of affected readings up to time t."""
        return self._count(radius, centre, 1)

    def inverse_growth(self, readings: float) -> float:
        """H(z), the inverse of h: linear between whole times, and 0 up to h(0) = 1."""
        readings, limit = real_number("z", readings), 1
        while self.growth(limit) < readings:
            limit *= 2
        time = bisect_left(range(limit), readings, key=self.growth)
        return max(time - (self.growth(time) - readings) / self.ball_size(time), 0.0)

    def _count(
        self, radius: int | Tensor, centre: Site | None, sums: int, less: int = 0
    ) -> int | Tensor:
        """|N(radius - less)|, summed over the radius `sums` times.

        An axis with room for a steps back and b forth has the generating function
        (1 + x - x^(a+1) - x^(b+1)) / (1 - x), and the lattice has their product.
        """
        order = self.ndim + sums
        if centre is None:
            return _count_without_borders(
                self.periods, whole_number("radius", radius) - less, order
            )

        sites, radii = self.sites(centre), as_tensor("radius", radius).cpu().numpy()
        if radii.dtype.kind not in "iu" or (radii < 0).any():
            raise InputError(f"radius must be a whole number of at least 0, got {radius!r}")
        if not (
            broadcasts(radii.shape, sites.shape[:-1]) or broadcasts(sites.shape[:-1], radii.shape)
        ):
            raise InputError(
                f"radii of shape {radii.shape} do not fit centres of {tuple(sites.shape)}"
            )
        left, signs = radii.astype(np.int64)[..., None] - less, np.ones(1, np.int64)
        for side, place in zip(self.shape, sites.cpu().movedim(-1, 0).numpy(), strict=True):
            back = np.full_like(place, (side - 1) // 2) if self.periodic else place
            powers = np.stack(np.broadcast_arrays(0, 1, back + 1, side - back), -1)
            left = left[..., None] - powers[..., None, :]
            left = left.reshape(*left.shape[:-2], -1)
            signs = np.outer(signs, [1, 1, -1, -1]).ravel()
        if (int(left.max(initial=0)) + order) ** order >= 2**63:
            left = left.astype(object)
        ways = prod(left + k for k in range(1, order + 1)) // factorial(order)
        counts = np.asarray((np.where(left >= 0, ways, 0) * signs).sum(-1), np.int64)
        return torch.from_numpy(counts).to(sites.device)


@lru_cache(maxsize=256)
def _count_without_borders(periods: tuple[int, ...], radius: int, order: int) -> int:
    terms = [(0, 1)]  # power, sign
    for period in periods:
        ends = [((period + 1) // 2, -1), (period // 2 + 1, -1)] if period else []
        terms = [(p + q, s * t) for p, s in terms for q, t in [(0, 1), (1, 1), *ends]]
    return sum(sign * comb(radius - p + order, order) for p, sign in terms if p <= radius)
