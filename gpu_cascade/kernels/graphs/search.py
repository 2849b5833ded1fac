"""Breadth-first search, from one node and from many."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ...tensors import Integers, Reals
from ..cpu.simd.access import load, store
from ..cpu.simd.arithmetic import any_lane, count_ones, lane_sum, vector
from ..cpu.simd.core import LANES, kernel
from ..threads import share
from .arcs import Arcs, arcs_from, end_of

ABREAST = 32 * LANES
"""The searches that share a vector, one to a bit."""

_NO_MASS = 1e-9


class Search(NamedTuple):
    """The nodes found, nearest first."""

    order: Integers
    parents: Integers
    """The place in `order` of the node from which each was found; -1 for the first."""
    hops: Integers

    def hops_to(self, nodes: int) -> Integers:
        """By node, with -1 for those not found."""
        hops = np.full(nodes, -1)
        hops[self.order] = self.hops
        return hops

    def by_node(self, values: Any) -> Any:
        """Values in the order of a search that found every node, in the order of the nodes."""
        placed = np.empty_like(values)
        placed[self.order] = values
        return placed


@kernel
def _search(
    starts: Integers, ends: Integers, farthest: int, goal: int, seen: Any, found: Any
) -> int:
    (order, parents, hops), head, count = found, 0, 1
    seen[order[0]] = True
    while head < count and hops[head] < farthest and not (goal >= 0 and seen[goal]):
        for arc in arcs_from(starts, np.uintp(order[head])):
            end = end_of(ends, arc)
            order[count], parents[count], hops[count] = end, head, hops[head] + 1
            count += not seen[end]
            seen[end] = True
        head += 1
    return count


def search(arcs: Arcs, start: Any, farthest: int | None = None, goal: int = -1) -> Search:
    """The nodes within `farthest` hops, or as many as it takes to find `goal`."""
    found = np.empty((3, arcs.nodes + 1), np.int64)
    found[:, 0] = start, -1, 0
    limit = arcs.nodes if farthest is None else min(farthest, arcs.nodes)
    seen = np.zeros(arcs.nodes, bool)
    return Search(*found[:, : _search(*arcs[:2], limit, int(goal), seen, tuple(found))])


def hops_between(arcs: Arcs, start: int, goal: int) -> int:
    found = search(arcs, start, goal=goal)
    return int(found.hops[found.order == goal][0])


@kernel
def _median(
    starts: Integers, ends: Integers, nodes: Any, masses: Reals, seen: Any, order: Integers
) -> int:
    """A search ends once the mass that it has not found must cost more than the best so far."""
    best, least = nodes[0], np.inf
    for node in nodes:
        order[0], seen[node], head, count, level_end = node, node + 1, 0, 1, 0
        left, cost = 1 - masses[node], 0.0
        while head < count and left > _NO_MASS:
            if head == level_end:
                cost, level_end = cost + left, count
                if cost >= least:
                    break
            for arc in arcs_from(starts, np.uintp(order[head])):
                end = end_of(ends, arc)
                if seen[end] != node + 1:
                    seen[end], order[count], count, left = (
                        node + 1,
                        end,
                        count + 1,
                        left - masses[end],
                    )
            head += 1
        if cost < least - _NO_MASS:
            best, least = node, cost
    return best


def median(arcs: Arcs, nodes: Integers, probs: Reals) -> int:
    """The first of some connected nodes to have the least mean hops to them."""
    masses, (seen, order) = np.zeros(arcs.nodes), np.zeros((2, arcs.nodes), np.int64)
    masses[nodes] = probs
    return _median(*arcs[:2], nodes, masses, seen, order)


@kernel
def _flood(
    first: int, last: int, starts: Integers, ends: Integers, offset: int, workspace: Any
) -> None:
    """Hops are symmetric, so what reaches a node tells that node's own distances."""
    before, after, farthest, total = workspace
    nodes = len(total)
    for batch in range(offset + first, offset + last):
        for node in range(nodes):
            store(before, node * LANES, 0)
        for bit in range(min(ABREAST, nodes - batch * ABREAST)):
            before[(batch * ABREAST + bit) * LANES + bit // 32] = 1 << bit % 32
        hops, is_growing = 0, True
        while is_growing:
            hops, is_growing = hops + 1, False
            for node in range(nodes):
                own = known = load(before, node * LANES)
                for arc in arcs_from(starts, np.uintp(node)):
                    known |= load(before, np.intp(ends[arc]) * LANES)
                store(after, node * LANES, known)
                if any_lane(known ^ own):
                    total[node] += hops * lane_sum(vector(count_ones(known ^ own), np.float32))
                    farthest[node], is_growing = max(farthest[node], hops), True
            before, after = after, before


def hop_profile(arcs: Arcs, report: Callable[[int], None]) -> tuple[Integers, Integers]:
    """Each node's greatest and total hops to the nodes of its component."""
    farthest, total = np.zeros((2, arcs.nodes), np.int64)
    batches, work = -(-arcs.nodes // ABREAST), LANES * (arcs.nodes + len(arcs.ends))
    rooms: list[Any] = []

    def new_workspace() -> Any:
        fields = np.empty((2, arcs.nodes * LANES), np.int32)
        rooms.append(workspace := (*fields, np.zeros_like(farthest), np.zeros(arcs.nodes)))
        return workspace

    for first in range(0, batches, step := max(2**26 // work, 2)):
        count = min(step, batches - first)
        share(count, count * work, _flood, *arcs[:2], first, workspace=new_workspace)
        while rooms:
            *_, own_farthest, own_total = rooms.pop()
            farthest, total = np.maximum(farthest, own_farthest), total + own_total.astype(int)
        report(min(count * ABREAST, arcs.nodes - first * ABREAST))
    return farthest, total
