"""How many sites lie between two distances from each candidate source."""

from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple

import torch
from torch import Tensor

from ...kernels import Backend, pick
from ...kernels.regions import Region, box_shape, relative_box
from ...kernels.specs import Balls

if TYPE_CHECKING:
    from .lattice import Lattice


class Shell(NamedTuple):
    """The range of the counts, and what each candidate lacks of the most, unless all are equal.

    Away from the borders no candidate lacks any, and the kernels skip zeros.
    """

    least: Tensor | int
    most: Tensor | int
    shortfall: Tensor | None = None


def count(
    space: "Lattice", region: Region, inner: int, outer: int, device: torch.device, backend: Backend
) -> Shell:
    with torch.inference_mode(False):  # autograd may want a cached result later
        within, before = (_ball_sizes(space, region, r, device, backend) for r in (outer, inner))
        sizes = within - before
        if isinstance(sizes, int):
            return Shell(sizes, sizes)
        least, most = sizes.aminmax()
        return Shell(least, most, most - sizes)


cached_count = lru_cache(maxsize=128)(count)


def _ball_sizes(
    space: "Lattice", region: Region, radius: int, device: torch.device, backend: Backend
) -> Tensor | int:
    """|N(radius)| around each cell of a region, or one number if no border cuts any ball."""
    if not 0 <= radius < space.diameter:
        return 0 if radius < 0 else space.size
    reach, box = region.widened_box(radius, space.shape)
    if space.periodic or box == reach:
        return space.ball_size(radius)
    dtype = torch.float32 if space.ball_size(radius) < 2**24 else torch.int64
    ones = torch.ones([1, *box_shape(box)], dtype=dtype, device=device)
    balls = Balls(box_shape(box), (False,) * space.ndim, radius, relative_box(region.box, box))
    return region.pack(pick(backend, device, ones).ball_sum(ones, balls, whole_up_to=1))[0]
