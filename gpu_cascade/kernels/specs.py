"""What the kernel primitives take and return, whichever form of them runs."""

from collections.abc import Callable, Sequence
from enum import IntEnum
from functools import lru_cache
from math import comb, prod
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from .regions import Box, Region, box_shape, relative_box

if TYPE_CHECKING:
    from .courses import WholeTrials

LARGEST_FLOAT32_RATIO = 2.0**12
"""Beyond this, rounding a log-likelihood ratio to float32 would show in a posterior."""


class Fields(NamedTuple):
    """A batch of packed values on one region."""

    values: Tensor  # [fields, region.size]
    region: Region


class Evidence(NamedTuple):
    """Log-likelihood ratios, and a bound on their magnitude."""

    fields: Fields
    bound: float
    discrete: bool = False  # if so, sources can tie, and rounding must not part them


class Balls(NamedTuple):
    """The balls of one radius around each of the `centres`, in a field of `shape`."""

    shape: tuple[int, ...]
    wraps: tuple[bool, ...]
    radius: int
    centres: Box
    squared: int | None = None
    """For Euclidean balls, the greatest squared distance in one; None for l1 balls."""

    @staticmethod
    def between(cells: Region, centres: Region, periods: tuple[int, ...], radius: int) -> "Balls":
        """The l1 balls around the cells of one region, within another."""
        return _between(cells.box, centres.box, periods, radius)

    def offsets(self, axis: int) -> range:
        """The steps along an axis that lead from some centre to a cell, each cell once."""
        size, centres = self.shape[axis], self.centres[axis]
        if self.wraps[axis]:
            back, forth = (size - 1) // 2, size // 2
        else:
            back, forth = centres.stop - 1, size - 1 - centres.start
        return range(-min(back, self.radius), min(forth, self.radius) + 1)

    def reach(self, axis: int, offsets: range) -> tuple[range, range]:
        """The places that these steps lead to, and those of them that hold a cell."""
        centres = self.centres[axis]
        places = range(centres.start + offsets.start, centres.stop + offsets.stop - 1)
        if self.wraps[axis]:
            return places, places
        return places, range(max(places.start, 0), min(places.stop, self.shape[axis]))

    def most_cells(self) -> int:
        """In one ball, at most."""
        axes = sum(size > 1 for size in self.shape)
        whole = sum(2**k * comb(axes, k) * comb(self.radius, k) for k in range(axes + 1))
        block = prod(len(self.offsets(axis)) for axis in range(len(self.shape)))
        return block if self.squared else min(whole, block)

    def padded(self, offsets: Sequence[range]) -> list[int]:
        """The shape to pad to, so that in raster order every step is a fixed distance.

        The zeros before one row also serve as the zeros after the last.
        """
        reaches = map(self.reach, range(len(offsets)), offsets)
        return [max(held.stop - to.start, to.stop - held.start) for to, held in reaches]


@lru_cache(maxsize=256)
def _between(cells: Box, centres: Box, periods: tuple[int, ...], radius: int) -> Balls:
    wraps = tuple(len(axis) == period for axis, period in zip(cells, periods, strict=True))
    return Balls(box_shape(cells), wraps, radius, relative_box(centres, cells))


@lru_cache(maxsize=16)
def whole_regions(balls: Balls) -> tuple[Region, Region]:
    """Of the field and of its sums, when neither is packed."""
    return Region.whole(balls.shape), Region.whole(box_shape(balls.centres))


def raster_strides(shape: Sequence[int]) -> list[int]:
    return [prod(shape[axis + 1 :]) for axis in range(len(shape))]


class Domain(IntEnum):
    """The values a reading can take."""

    REAL = 0
    BINARY = 1
    COUNT = 2


class Quadratic(NamedTuple):
    """The map y -> (a z + b) z + c, with z = y - origin, on a domain.

    `terms` stacks origin, a, b and c: [4, 1], or [4, cells] where they differ by cell.
    """

    terms: Tensor
    domain: Domain


class Family(IntEnum):
    NORMAL = 0
    BERNOULLI = 1
    POISSON = 2


class Extent(NamedTuple):
    """Limits on the magnitude of some random values, on that of their means, and on their std."""

    bound: float
    drift: float
    spread: float


class Law(NamedTuple):
    """The values (a z + b) z + c of a random z with one law inside a ball and another outside.

    `terms` is float32, [7, 1] or [7, cells]: the mean of z outside and inside, its standard
    deviation outside and inside, then a, b and c. A Poisson z that is too wide for inversion may
    be a count less some whole number.
    """

    terms: Tensor
    family: Family
    limit: int = 0  # no Poisson count that is drawn by inversion exceeds it; 0 if none is
    has_wide: bool = False  # whether some Poisson counts are too wide for inversion
    extent: Extent = Extent(0, 0, 0)


class Draws(NamedTuple):
    """One random field for each key, with the ball around the key's source."""

    keys: Tensor  # int64 [fields]
    sources: Tensor  # int64 [fields, ndim]
    time: int  # each key gives another field at each time
    radius: Any  # a whole number, on a lattice
    periods: tuple[int, ...]  # of each axis; 0 where it does not wrap
    region: Region

    def balls(self, centres: Region) -> Balls:
        return Balls.between(self.region, centres, self.periods, self.radius)


PEAK, TOTAL, VARIANCE = range(3)
"""The first columns of a table of moments, which has a row for each field of log weights x.

They hold max x, the sum of exp(x - max x), and the variance of the coordinates under those
weights, summed over the axes. The last `ndim` columns hold their mean.
"""


class TreeTrials(NamedTuple):
    """Rumors on the regular tree, and estimators that add a log prior to each node's log R.

    The results are int32 [estimators, 5, trials]: the source's rank, its hops from the estimate and
    from the protector, the protected nodes, and the size of the credible set. With them comes the
    estimate's probability, float32 [estimators, trials].
    """

    key: int  # whose words are the trials' keys
    trials: int
    open_slots: NDArray[np.int64]  # [nodes]: before each step
    first_holders: NDArray[np.int64]  # [slots]
    steps: NDArray[Any]  # [nodes + 1]: what log R gains at a child with so large a subtree
    rising: NDArray[Any]  # the running sums of the protector's law; empty if there is none
    priors: NDArray[Any]  # [estimators, hops]; the last serves for any further
    level: float
    tie: float


class Kernels(Protocol):
    """The primitives. `plain`, `cpu` and `cuda` are modules with these functions.

    Only `log_likelihood_ratios`, `update` and `ball_sum` may make the host wait for a device, and
    each at most once.
    """

    @property
    def trials(self) -> "WholeTrials | None":
        """The whole-trial kernel, if this form has one."""

    @property
    def tree_trials(self) -> Callable[[TreeTrials], tuple[NDArray[Any], NDArray[Any]]] | None:
        """The same for rumors on the regular tree."""

    def ball_sum(
        self, fields: Tensor, balls: Balls, whole_up_to: float | None = None, rough: bool = False
    ) -> Tensor:
        """[..., *shape] -> [..., *centres]. A sum's error comes from its own ball alone.

        If `rough`, it may be a rounding of the largest value. Given that the values are whole
        numbers up to some magnitude, it does not wait.
        """

    def sums_within(self, fields: Tensor, distances: Tensor, radius: float) -> Tensor:
        """Of finite [fields, sites], over the sites near each of [centres, sites]."""

    def log_likelihood_ratios(self, readings: Tensor, quadratic: Quadratic) -> tuple[Tensor, float]:
        """The quadratic of [fields, cells], with 0 for NaN, and its largest magnitude.

        A reading outside the domain gives infinity.
        """

    def times_slopes(self, factors: Tensor, readings: Tensor, terms: Tensor) -> Tensor:
        """`factors` [fields, cells] times a quadratic's slope at each reading, or 0 at NaN.

        The result has the readings' shape and the factors' type.
        """

    def accumulate(
        self, weights: Fields, table: Tensor, evidence: Evidence, balls: Balls, dtype: torch.dtype
    ) -> Tensor:
        """Weights - their peak + ball sums of the evidence, as exactly as `dtype` can show.

        One row of weights serves any number of fields.
        """

    def moments(self, weights: Fields, dtype: torch.dtype) -> Tensor:
        """The table of moments, to the precision of `dtype`."""

    def moments_on_torus(
        self, weights: Fields, table: Tensor, periods: tuple[int, ...], dtype: torch.dtype
    ) -> Tensor:
        """The table again, with the Fréchet mean in [-0.5, period - 0.5) and the variance there."""

    def update(
        self,
        weights: Fields,
        table: Tensor,
        frames: Tensor,
        quadratic: Quadratic,
        balls: Balls,
        summarises: bool = True,
    ) -> tuple[Tensor, Tensor] | Evidence | None:
        """`log_likelihood_ratios`, `accumulate` and `moments` at once, on frames [..., *shape].

        It declines if that would be no faster, or if some ratio is large or invalid. It then
        gives the evidence, if it has that, and otherwise None. Unless it `summarises`, the table
        may have only its first column.
        """

    def expectation(self, weights: Tensor, table: Tensor, wanted: Tensor, values: Tensor) -> Tensor:
        """The mean of `values` [cells] under each row of log weights that a mask says is wanted."""

    def marginals(self, weights: Fields, table: Tensor, dtype: torch.dtype) -> list[Tensor]:
        """For each axis, the sums of exp(weights - peak) over the others: [fields, length]."""

    def draw(self, draws: Draws, law: Law) -> Tensor:
        """Float32 [fields, cells]. A field depends on its key and source, not on the others."""

    def advance(
        self, weights: Fields, table: Tensor, rows: Tensor, draws: Draws, law: Law
    ) -> tuple[Tensor, Tensor]:
        """`draw`, `accumulate` and `moments` in turn, on some rows of float32 weights."""

    def advance_bytes(self, cells: Region, centres: Region, balls: Balls) -> int:
        """How much of a batch's memory one row of `advance` uses up."""

    def subtree_sizes(self, parents: Tensor) -> Tensor:
        """Of int64 [trees, nodes], where a parent comes before its child and the root's is -1."""

    def path_sums(self, parents: Tensor, values: Tensor) -> Tensor:
        """The sum of `values` [trees, nodes] from the root to each node, both included."""

    def last_holders(self, slots: Tensor, first_holders: Tensor) -> Tensor:
        """For [trees, steps], the last earlier step to take the same slot, or its first holder."""
