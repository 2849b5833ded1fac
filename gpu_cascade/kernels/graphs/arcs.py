"""The arrays that hold a graph, and the part of one that lies among some nodes."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from ...tensors import Integers, Reals
from ..cpu.simd.core import inline, kernel


class Arcs(NamedTuple):
    """Compressed rows: the arcs from node i lead to `ends[starts[i] : starts[i + 1]]`, in order."""

    starts: NDArray[np.int64]
    ends: NDArray[np.int32]
    rates: Reals | None
    """None if all are 1."""

    @property
    def nodes(self) -> int:
        return len(self.starts) - 1

    @property
    def degrees(self) -> Integers:
        return self.starts[1:] - self.starts[:-1]

    @property
    def origins(self) -> Integers:
        """The node that each arc leaves."""
        return np.repeat(np.arange(self.nodes), self.degrees)

    def matrix(self) -> Any:
        rates = np.ones(len(self.ends)) if self.rates is None else self.rates
        return csr_array((rates, self.ends, self.starts), (self.nodes, self.nodes))

    def components(self) -> Integers:
        """For each node, the number of its connected component."""
        from scipy.sparse.csgraph import connected_components

        return connected_components(self.matrix(), connection="strong")[1]

    def only(self, kept: NDArray[np.bool_]) -> "Arcs":
        """The same nodes, with the arcs that a mask keeps."""
        starts = np.concatenate([[0], kept.cumsum()])[self.starts]
        return Arcs(starts, self.ends[kept], None if self.rates is None else self.rates[kept])


@inline
def arcs_from(starts: Integers, node: Any) -> Any:
    """Unsigned, like `end_of`, which spares each use the check for an index from the end."""
    return range(np.uintp(starts[node]), np.uintp(starts[node + np.uintp(1)]))


@inline
def end_of(ends: Integers, arc: Any) -> Any:
    return np.uintp(np.uint32(ends[arc]))


@inline
def rate_of(rates: Reals, arc: Any) -> float:
    return 1.0 if rates is None else rates[arc]


@kernel
def _copy_among(
    starts: Integers,
    ends: Integers,
    rates: Reals,
    members: Integers,
    place: Any,
    part: Any,
    outward: Reals,
) -> None:
    (new_starts, new_ends, new_rates), count = part, 0
    for number, node in enumerate(members):
        for arc in arcs_from(starts, np.uintp(node)):
            end, rate = place[end_of(ends, arc)] - 1, rate_of(rates, arc)
            new_ends[count], new_rates[count] = end, rate
            outward[number] += rate * (end < 0)
            count += end >= 0
        new_starts[number + 1] = count


def among(arcs: Arcs, members: Integers) -> tuple[Arcs, Reals]:
    """The arcs between some rising nodes, renumbered, and each one's total rate to other nodes."""
    size, most = len(members), (arcs.starts[members + 1] - arcs.starts[members]).sum()
    place = np.zeros(arcs.nodes, np.int32)  # pages that are never touched cost nothing
    place[members] = np.arange(1, size + 1)
    starts, ends, rates = np.zeros(size + 1, np.int64), np.empty(most, np.int32), np.empty(most)
    _copy_among(*arcs, members, place, (starts, ends, rates), outward := np.zeros(size))
    kept = slice(starts[-1])
    return Arcs(starts, ends[kept], None if arcs.rates is None else rates[kept]), outward
