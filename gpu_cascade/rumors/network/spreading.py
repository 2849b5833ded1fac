"""Exact SI spreading of a rumor, and of an anti-rumor from a protector, on any graph."""

from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from ...errors import InputError, whole_number
from ...kernels.graphs import spreading
from ...kernels.keys import trial_keys
from ...kernels.limits import require_memory
from ...model.spaces.graphs import Graph, GraphLike, as_graph
from ...tensors import Integers
from ..snapshots import States

_ENTRY_BYTES = 17


@dataclass(frozen=True, eq=False, repr=False)
class Spread:
    """Simulated rumors, as `network.spread` gives them.

    The tensors have the shape [trials, size], in the order in which the nodes were reached. They
    give each node as its place in `graph.nodes`.

    Examples:
        >>> import networkx as nx
        >>> spread(nx.path_graph(4), source=0, size=3).states
        tensor([[1, 1, 1, 0]], dtype=torch.int8)
    """

    graph: Graph
    protector: Hashable | None
    order: Tensor
    parent: Tensor
    """The node that reached each; -1 for the source and for an active protector."""
    time: Tensor
    protected: Tensor
    """False for an infected node."""

    def __len__(self) -> int:
        return len(self.order)

    def __repr__(self) -> str:
        return f"Spread({len(self)} trials, size={self.order.shape[1]})"

    @cached_property
    def states(self) -> Tensor:
        """[trials, nodes]: 0 not reached, 1 infected, 2 protected."""
        return self._by_node(self.protected.to(torch.int8) + 1, 0)

    @cached_property
    def times(self) -> Tensor:
        """[trials, nodes]: infinite for a node that was not reached."""
        return self._by_node(self.time, torch.inf)

    @cached_property
    def parents(self) -> Tensor:
        """[trials, nodes]: -1 for a node that no other reached."""
        return self._by_node(self.parent, -1)

    def snapshot(self, trial: int = 0) -> States:
        """What an observer sees, in the graph's labels and order: `locate(graph, **snapshot)`."""
        nodes, protected = self.order[trial].numpy(), self.protected[trial].numpy()
        infected, safe = (self.graph.labels(np.sort(nodes[x])) for x in (~protected, protected))
        return {"infected": infected, "protected": safe, "protector": self.protector}

    def infections(self, trial: int = 0) -> list[tuple[Hashable, Hashable, float]]:
        """Who reached whom, and when, in the graph's labels."""
        kept = self.parent[trial] >= 0
        parents, nodes = (
            self.graph.labels(x[trial][kept].numpy()) for x in (self.parent, self.order)
        )
        return list(zip(parents, nodes, self.time[trial][kept].tolist(), strict=True))

    def _by_node(self, values: Tensor, rest: float) -> Tensor:
        shape = len(self), len(self.graph)
        require_memory("a value for each trial and node", shape[0] * shape[1] * values.itemsize)
        return values.new_full(shape, rest).scatter_(1, self.order.long(), values)


def spread(
    graph: GraphLike,
    source: Hashable,
    size: int | None = None,
    protector: Hashable | None = None,
    trials: int = 1,
    seed: int = 0,
    *,
    active: bool = False,
) -> Spread:
    """Simulate rumors on a graph.

    Each edge fires after an exponential time, at rate 1 unless the `Graph` has rates.

    Args:
        graph: A `Graph`, or anything that `Graph` takes.
        source: The node at which each rumor starts.
        size: How many nodes are infected or protected at the end. By default, all that can be.
        protector: A node that spreads an anti-rumor, once the rumor reaches it.
        trials: The number of rumors. Each depends only on the seed and its number.
        seed: A whole number from which all the randomness follows.
        active: Whether the protector starts at the same time as the source.

    Returns:
        Who was reached, by whom and when, as tensors of shape [trials, size].

    Examples:
        >>> import networkx as nx
        >>> spread(nx.path_graph("abcde"), "a", size=4, protector="c").snapshot()
        {'infected': ['a', 'b'], 'protected': ['c', 'd'], 'protector': 'c'}
    """
    graph, trials = as_graph(graph), whole_number("trials", trials, 1)
    start = graph.number("the source", source)
    guard = -1 if protector is None else graph.number("the protector", protector)
    if start == guard:
        raise InputError(f"the node {source!r} cannot be both the source and the protector")
    if active and protector is None:
        raise InputError("active=True needs a protector")
    starters = [start, guard] if active else [start]
    if size is None or whole_number("size", size, len(starters)) > len(graph):
        most = int(np.isin(graph.components, graph.components[starters]).sum())
        _check_size(size := most if size is None else size, most)
    require_memory(f"{trials:,} runs of {size:,} nodes", (_ENTRY_BYTES * size + 64) * trials)
    runs = run(graph, trial_keys(seed, np.arange(trials)), start, guard, int(size), bool(active))
    return Spread(graph, None if guard < 0 else graph.nodes[guard], *map(torch.from_numpy, runs))


def run(
    graph: Graph, keys: Integers, source: int, protector: int, size: int, active: bool = False
) -> spreading.Runs:
    plans = np.empty((3, len(keys)), np.int64)
    plans[0], plans[1], plans[2] = keys, source, protector
    runs, reached = spreading.spread(graph.arcs, plans, size, active)
    _check_size(size, reached)
    return runs


def _check_size(size: int, most: int) -> None:
    if size > most:
        raise InputError(f"size is {size:,}, but the source's component has only {most:,} nodes")
