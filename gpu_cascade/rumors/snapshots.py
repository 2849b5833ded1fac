"""One snapshot of a rumor on a graph, checked against the model."""

from collections.abc import Hashable, Mapping
from functools import cached_property
from itertools import combinations
from typing import Any

import numpy as np

from ..errors import InputError
from ..kernels.graphs.arcs import among
from ..kernels.graphs.search import Search, search
from ..model.spaces.graphs import Graph, Nodes
from ..tensors import Integers, Mask, Reals

States = Mapping[str, Any]
"""A snapshot as the arguments `infected`, `protected`, `unknown` and `protector` of `locate`."""

_NONE = np.zeros(0, int)


class Snapshot:
    """The nodes that were or may have been reached, in the graph's order, and their arcs.

    The arguments are places in the graph. The protector may lie outside, if it was not reached.
    """

    def __init__(
        self,
        graph: Graph,
        infected: Integers,
        protected: Integers,
        protector: int | None,
        unknown: Integers = _NONE,
    ) -> None:
        self.graph, self.protector = graph, protector
        self.members = np.sort(np.concatenate([infected, protected, unknown]))
        self.arcs, self.outward = among(graph.arcs, self.members)
        self.infected, self.protected, self.unknown = map(
            self._mask, (infected, protected, unknown)
        )
        self.is_protector: Mask = self.members == protector

    def __len__(self) -> int:
        return len(self.members)

    @property
    def is_tree(self) -> bool:
        return len(self.arcs.ends) == 2 * (len(self) - 1)

    @cached_property
    def carries(self) -> Mask:
        """The arcs along which a node may have been reached: from its own state, or to p*."""
        origins, ends = self.arcs.origins, self.arcs.ends
        may_infect = ~(self.protected | self.is_protector)
        may_protect = ~self.infected & self.is_protector.any()
        rumor = may_infect[origins] & (may_infect | self.is_protector)[ends]
        return rumor | (may_protect[origins] & (may_protect & ~self.is_protector)[ends])

    @cached_property
    def candidates(self) -> Integers:
        """The nodes that may be the source."""
        may_infect = ~(self.protected | self.is_protector)
        if self.unknown.any():
            may_infect = self._joined(may_infect, self.infected.argmax())
        return np.flatnonzero(may_infect)

    @cached_property
    def strengths(self) -> Reals:
        """Each node's total rate, in the whole graph."""
        return self.outward + np.bincount(self.arcs.origins, self.arcs.rates, len(self))

    @cached_property
    def rooted(self) -> Search:
        """A tree of ways in which the first infected node could have reached the others."""
        return search(self.arcs.only(self.carries), self.infected.argmax())

    def check(self) -> None:
        """Refuse a snapshot that no single source could produce."""
        if len(self.rooted.order) == len(self) and not self.unknown.any():
            return
        rumor, guard = self._mask(self.members[self.candidates]), self.is_protector.argmax()
        rumor &= self._joined(rumor, first := self.infected.argmax())
        neighbours = self.arcs.ends[self.arcs.starts[guard] : self.arcs.starts[guard + 1]]
        if (strays := self.infected & ~rumor).any():
            ends = self._label(first), self._label(strays.argmax())
            cause = "no path of infected nodes joins {} to {}".format(*ends)
        elif (strays := self.protected & ~self._joined(~self.infected, guard)).any():
            cause = (
                f"no path of protected nodes joins the protector to {self._label(strays.argmax())}"
            )
        elif self.protected.any() and not rumor[neighbours].any():
            cause = f"the protector {self._label(guard)} has no infected neighbour"
        else:
            return
        raise InputError(f"no single source could produce this snapshot: {cause}")

    def _mask(self, nodes: Integers) -> Mask:
        mask = np.zeros(len(self), bool)
        mask[self.members.searchsorted(nodes)] = True
        return mask

    def _joined(self, through: Mask, start: int | np.integer) -> Mask:
        return search(self.arcs.only(through[self.arcs.ends]), start).hops_to(len(self)) >= 0

    def _label(self, node: int | np.integer) -> str:
        return repr(self.graph.nodes[self.members[node]])


def read_snapshot(
    graph: Graph, infected: Nodes, protected: Nodes, unknown: Nodes, protector: Hashable | None
) -> Snapshot:
    """From the user's labels. Where any node is protected the protector is, listed or not."""
    labels = {"infected": infected, "protected": protected, "unknown": unknown}
    states = {name: graph.numbers(name, nodes) for name, nodes in labels.items()}
    sick, safe, unseen = states.values()
    if not len(sick):
        raise InputError("the snapshot is empty: no node is infected")
    for one, other in combinations(states, 2):
        if len(both := np.intersect1d(states[one], states[other], assume_unique=True)):
            raise InputError(
                f"the node {graph.nodes[both[0]]!r} is in two states: {one} and {other}"
            )
    if protector is None and len(safe):
        raise InputError("some nodes are protected, so name the protector that they came from")
    if protector is not None:
        protector = graph.number("the protector", protector)
        if protector in sick:
            label = graph.nodes[protector]
            raise InputError(f"the node {label!r} is in two states: the protector, and infected")
        if len(safe):
            safe, unseen = np.union1d(safe, [protector]), unseen[unseen != protector]
    snapshot = Snapshot(graph, sick, safe, protector, unseen)
    snapshot.check()
    if len(snapshot.rooted.order) < len(snapshot):  # some unknown nodes cannot have been reached
        unseen = np.intersect1d(unseen, snapshot.members[snapshot.rooted.order])
        return Snapshot(graph, sick, safe, protector, unseen)
    return snapshot
