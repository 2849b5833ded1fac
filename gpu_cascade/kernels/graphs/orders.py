"""What the breadth-first order from each root of a snapshot says about that root."""

from math import log
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...tensors import Integers, Mask, Reals
from ..cpu.simd.core import inline, kernel
from ..threads import share
from .arcs import Arcs, arcs_from, end_of, rate_of

_LARGE = 1e100


@inline
def _times(product: tuple[float, float], factor: float) -> tuple[float, float]:
    """A long product as a log and a rest, so that a log is seldom taken."""
    logs, rest = product[0], product[1] * factor
    return (logs, rest) if 1 / _LARGE < rest < _LARGE else (logs + log(rest), 1.0)


@kernel
def _score(
    first: int,
    last: int,
    starts: Integers,
    ends: Integers,
    rates: Reals,
    carries: Mask,
    strengths: Reals,
    roots: Integers,
    scores: Reals,
    workspace: Any,
) -> None:
    (place, order, parents, entries, sizes), nodes = workspace, len(strengths)
    for number in range(first, last):
        for node in range(nodes):
            place[node], sizes[node] = nodes, 1
        order[0], place[roots[number]] = roots[number], 0
        count, boundary, waits = np.uintp(1), 0.0, (0.0, 1.0)
        for head in range(nodes):
            if head:
                waits = _times(waits, boundary / rate_of(rates, entries[head]))
            own, inward = np.uintp(order[head]), 0.0
            for arc in arcs_from(starts, own):
                end = end_of(ends, arc)
                is_new = (place[end] == nodes) & carries[arc]
                inward += rate_of(rates, arc) * (place[end] < head)
                order[count], parents[count], entries[count] = end, head, arc
                place[end] -= is_new * (nodes - np.intp(count))
                count += np.uintp(is_new)
            boundary += strengths[own] - 2 * inward
        subtrees = 0.0, 1.0
        for head in range(nodes - 1, 0, -1):
            sizes[parents[head]] += sizes[head]
            subtrees = _times(subtrees, sizes[head])
        scores[0, number] = -waits[0] - log(waits[1])
        scores[1, number] = -subtrees[0] - log(subtrees[1])


def breadth_first_scores(
    arcs: Arcs, carries: NDArray[np.bool_], strengths: Reals, roots: Integers
) -> Reals:
    """[2, roots]: the log probability of each order and its tree, and log R / (n - 1)! of the tree.

    The search follows the arcs that `carries` marks, which must lead from each root to every
    node. `strengths` is each node's total rate in the whole graph.
    """
    scores, work = np.empty((2, len(roots))), 4 * len(roots) * len(arcs.ends)

    def new_workspace() -> Any:
        return tuple(np.empty((5, arcs.nodes + 1), np.uint32))

    share(
        len(roots), work, _score, *arcs, carries, strengths, roots, scores, workspace=new_workspace
    )
    return scores
