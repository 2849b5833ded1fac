"""Snapshots within the infinite regular tree, as tensors."""

from collections.abc import Hashable
from dataclasses import dataclass, fields
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from ... import kernels
from ...errors import InputError, whole_number
from ...kernels import Backend
from ...kernels.graphs.search import search
from ...model.spaces.graphs import GraphLike, Nodes, as_graph
from ...tensors import Array
from ..snapshots import Snapshot, read_snapshot
from .centrality import log_centrality


@dataclass(frozen=True, eq=False, repr=False)
class Trees:
    """Snapshots of one size, as tensors [snapshots, nodes]. Each node comes after its parent.

    `tree.spread` and `tree.snapshot` make them. In simulated ones, node 0 is the source and the
    nodes are in the order in which they were reached.

    Examples:
        >>> from gpu_cascade import tree
        >>> tree.spread(degree=3, size=50, trials=10)[:4]
        Trees(4 snapshots, size=50, degree=3)
    """

    degree: int
    parent: Tensor
    """-1 for node 0."""
    protected: Tensor
    """False for an infected node."""
    distance: Tensor | None
    """The hops to the protector, reached or not; None if there is none."""
    time: Tensor | None = None
    backend: Backend = "auto"

    def __len__(self) -> int:
        return len(self.parent)

    def __repr__(self) -> str:
        return f"Trees({len(self)} snapshots, size={self.parent.shape[1]}, degree={self.degree})"

    def __getitem__(self, index: int | slice | list[int] | Array) -> "Trees":
        """Some of the snapshots."""
        index = [index] if isinstance(index, int | np.integer) else index
        parts = (getattr(self, field.name) for field in fields(self))
        return Trees(*(x[index] if isinstance(x, Tensor) else x for x in parts))  # type: ignore[arg-type]

    @property
    def kernels(self) -> kernels.specs.Kernels:
        return kernels.pick(self.backend, self.parent.device)

    @cached_property
    def log_likelihood(self) -> Tensor:
        """Eq. (5): log R for an infected node, and -inf for a protected one."""
        return log_centrality(self.parent, self.kernels).masked_fill_(self.protected, -torch.inf)


def snapshot(
    graph: GraphLike,
    infected: Nodes | None = None,
    protected: Nodes = (),
    protector: Hashable | None = None,
    *,
    degree: int,
) -> Trees:
    """An observed snapshot within the regular tree, in the form that `learn_theta` takes.

    Args:
        graph: A finite part of that tree, as a `network.Graph` or anything that it takes.
        infected: The nodes that the rumor reached. By default, all but the protector and the
            protected ones.
        protected: The nodes that the anti-rumor reached.
        protector: The node at which the anti-rumor waits for the rumor, if there is one.
        degree: The number of neighbours that every node has in the infinite tree.

    Returns:
        A batch of one snapshot.

    Examples:
        >>> import networkx as nx
        >>> snapshot(nx.path_graph("abcd"), protected=["d"], protector="d", degree=3).distance
        tensor([[3, 2, 1, 0]])
    """
    return observe(graph, infected, protected, protector, degree)[1]


def observe(
    graph: GraphLike,
    infected: Nodes | None,
    protected: Nodes,
    protector: Hashable | None,
    degree: int,
) -> tuple[Snapshot, Trees]:
    """The nodes of the `Trees` are in the order `Snapshot.rooted.order`."""
    graph, degree = as_graph(graph), whole_number("degree", degree, 2)
    if infected is None:
        infected = np.ones(len(graph), bool)
        infected[graph.numbers("protected", protected := _reusable(protected))] = False
        if protector is not None:
            infected[graph.number("the protector", protector)] = False
    seen = read_snapshot(graph, infected, protected, (), protector)
    whole = search(graph.arcs, seen.protector or 0)
    if len(whole.order) < len(graph) or graph.edges >= len(graph) or graph.arcs.rates is not None:
        raise InputError("the graph must be one tree without rates; network.locate takes any graph")
    if (most := graph.arcs.degrees.max()) > degree:
        node = graph.nodes[int(graph.arcs.degrees.argmax())]
        raise InputError(f"the node {node!r} has {most} neighbours, more than the degree {degree}")
    order, parents, _ = seen.rooted
    hops = whole.hops_to(len(graph))[seen.members[order]]
    parent, states, distance = (
        torch.from_numpy(x)[None] for x in (parents, seen.protected[order], hops)
    )
    return seen, Trees(degree, parent, states, None if seen.protector is None else distance)


def _reusable(nodes: Nodes) -> Nodes:
    return list(nodes) if hasattr(nodes, "__next__") else nodes
