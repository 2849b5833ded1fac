"""What every space of sites has."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from functools import cached_property
from math import prod
from typing import ClassVar, Literal, cast

import torch
from torch import Tensor

from ...errors import InputError, real_number
from ...kernels import Backend
from ...kernels.regions import Region
from ...kernels.specs import Balls, Fields, Kernels
from ...tensors import Integers, as_tensor
from .shells import Shell

Site = Sequence[int] | Tensor
"""The index of one site, [ndim], or of a batch of sites, [*batch, ndim]."""

Objective = Literal["squared", "distance"]
"""The loss of an estimate: its distance from the source, squared or not."""


class Space(ABC):
    """Sites that fill an array of `shape`, and the distances between them."""

    shape: tuple[int, ...]
    periodic: bool
    names: Sequence[Hashable] | None = None
    """The names of the sites in order, if they have any."""
    objective: ClassVar[Objective] = "squared"
    """The loss that is meant where none is named."""

    @cached_property
    def ndim(self) -> int:
        return len(self.shape)

    @cached_property
    def size(self) -> int:
        """The number of sites."""
        return prod(self.shape)

    @cached_property
    def periods(self) -> tuple[int, ...]:
        """The length after which each axis repeats, or 0 if it does not."""
        return self.shape if self.periodic else (0,) * self.ndim

    @property
    @abstractmethod
    def diameter(self) -> int:
        """A radius from which no ball grows."""

    @abstractmethod
    def radius_at(self, time: float, speed: float) -> float:
        """How far a front has come."""

    @abstractmethod
    def ball(self, centre: Site, radius: float) -> Tensor:
        """The mask of the sites within `radius` of each centre: [*batch, *shape]."""

    @abstractmethod
    def errors(self, sources: Tensor, estimates: Tensor) -> tuple[Tensor, Tensor]:
        """The two losses of estimates [trials, ndim]."""

    @abstractmethod
    def reached(self, sources: Integers, times: Integers) -> Integers:
        """|N(time)| at speed 1, for each of the sources [trials, ndim]."""

    @abstractmethod
    def shell(
        self, region: Region, inner: float, outer: float, device: torch.device, backend: Backend
    ) -> Shell:
        """Count the sites at a distance above `inner` and up to `outer` from each of a region's."""

    def as_radius(self, name: str, value: object) -> float:
        """A saved radius, provided that a front can have it."""
        return real_number(name, value)

    def settings(self) -> dict[str, object]:
        """What tells this space from others, in a saved state."""
        return {"shape": self.shape, "periodic": self.periodic}

    def is_covered(self, radius: float) -> bool:
        """Whether every ball is known to be the whole space."""
        return False

    def balls(self, cells: Region, centres: Region, radius: float) -> Balls | None:
        """Those around the cells of one region, within another, if the sites form a grid."""
        return None

    def widened(self, cells: Region, steps: float) -> Region:
        """A region that holds every site within some steps of another, if the sites form a grid."""
        for _ in range(int(min(steps, self.diameter))):
            cells = cells.widen(self.shape, self.periodic)
        return cells

    def whole_ball_sums(self, fields: Tensor, radius: float, kernels: Kernels) -> Tensor:
        """[fields, sites] -> the same."""
        whole = Region.whole(self.shape)
        return self.ball_sums(Fields(fields, whole), whole, radius, kernels, rough=True)

    def ball_sums(
        self,
        fields: Fields,
        centres: Region,
        radius: float,
        kernels: Kernels,
        whole_up_to: float | None = None,
        rough: bool = False,
    ) -> Tensor:
        """Packed on the centres. The last arguments are as for `Kernels.ball_sum`."""
        values, cells = fields
        balls = cast(Balls, self.balls(cells, centres, radius))
        return centres.pack(kernels.ball_sum(cells.unpack(values, 0), balls, whole_up_to, rough))

    def sites(self, coordinates: Site) -> Tensor:
        """Coordinates as int64 [*batch, ndim], provided that they are sites of this space."""
        given = torch.atleast_1d(as_tensor("a site", coordinates))
        if given.shape[-1] != self.ndim:
            raise InputError(f"a site of {self} has {self.ndim} coordinates, got {given.shape[-1]}")
        sites = given.long()
        outside = ((sites != given) | (sites < 0) | (sites >= sites.new_tensor(self.shape))).any(-1)
        if outside.any():
            raise InputError(f"{tuple(given[outside][0].tolist())} is not a site of {self}")
        return sites

    def batch_shape(self, name: str, shape: Sequence[int], event: Sequence[int] = ()) -> torch.Size:
        """The leading axes of an array [*batch, *shape, *event]."""
        wanted = (*self.shape, *event)
        if tuple(shape[-len(wanted) :]) != wanted or 0 in shape:
            raise InputError(
                f"{name} must have shape {wanted}, after any batch axes; got {tuple(shape)}"
            )
        return torch.Size(shape[: -len(wanted)])


def as_space(space: object) -> Space:
    if not isinstance(space, Space):
        raise InputError(
            "space must be a Lattice, such as Lattice((64, 64)), or a RoundLattice, Sites or "
            f"Network; got {space!r:.80}"
        )
    return space
