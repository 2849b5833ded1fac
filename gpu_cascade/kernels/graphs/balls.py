"""The nodes within some distance of each node, in time that grows only with their number."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from ...tensors import Integers
from ..cpu.simd.core import kernel
from .arcs import Arcs, arcs_from, end_of, rate_of


@kernel
def _list_balls(
    starts: Integers,
    ends: Integers,
    lengths: Integers,
    first: int,
    radius: float,
    pairs: Any,
    workspace: Any,
) -> tuple[int, int]:
    """Until another ball might not fit. Gives the next centre, and the number of pairs.

    A node waits in the queue again if a shorter way to it is found, which with hops none is.
    """
    (gaps, is_waiting, queue), nodes, count = workspace, len(starts) - 1, 0
    for centre in range(first, nodes):
        if count + nodes >= pairs.shape[1]:
            return centre, count
        begun, head, tail = count, 0, 1
        gaps[centre], queue[0], pairs[1, count], count = 0, centre, centre, count + 1
        while head != tail:
            node, head = queue[head], head + 1 if head < nodes else 0
            is_waiting[node] = False
            for arc in arcs_from(starts, np.uintp(node)):
                end, gap = end_of(ends, arc), gaps[node] + rate_of(lengths, arc)
                if gap <= radius and gap < gaps[end]:
                    pairs[1, count] = end
                    count += gaps[end] == np.inf
                    gaps[end] = gap
                    if not is_waiting[end]:
                        is_waiting[end], queue[tail] = True, end
                        tail = tail + 1 if tail < nodes else 0
        for pair in range(begun, count):
            pairs[0, pair], gaps[pairs[1, pair]] = centre, np.inf
    return nodes, count


def pairs_within(arcs: Arcs, radius: float, most: int) -> Iterator[Integers]:
    """Blocks [2, pairs] of about `most`. The arcs' rates are their lengths."""
    workspace = (
        np.full(arcs.nodes, np.inf),
        np.zeros(arcs.nodes, bool),
        np.empty(arcs.nodes + 1, int),
    )
    centre = 0
    while centre < arcs.nodes:
        pairs = np.empty((2, most + arcs.nodes + 1), np.int64)
        centre, count = _list_balls(*arcs, centre, float(radius), pairs, workspace)
        yield pairs[:, :count]
