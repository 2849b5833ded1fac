"""Rumor centrality: R(v) = n! / Π_u |subtree of u, seen from v|, the orders that start at v."""

from collections.abc import Hashable
from math import lgamma

import torch
from torch import Tensor

from ... import kernels
from ...errors import InputError
from ...kernels import Backend
from ...kernels.graphs.search import Search, search
from ...kernels.specs import Kernels
from ...model.spaces.graphs import GraphLike, as_graph
from ...tensors import CPU, Array, Integers, Reals, as_tensor, widest_float


def rumor_centrality(graph: GraphLike) -> dict[Hashable, float]:
    """The log rumor centrality of each node of a tree, in linear time.

    R(v) counts the orders in which a rumor from v could have reached the nodes. It is proportional
    to the likelihood only if all the nodes have one degree in the graph on which the rumor spread.

    Args:
        graph: A tree, as a `network.Graph` or anything that it takes.

    Returns:
        A dict from each node to the natural log of R.

    Examples:
        >>> import networkx as nx
        >>> from math import exp
        >>> [round(exp(x)) for x in rumor_centrality(nx.path_graph(5)).values()]
        [1, 4, 6, 4, 1]
    """
    graph = as_graph(graph)
    rooted = search(graph.arcs, 0)
    if len(rooted.order) < len(graph) or graph.edges >= len(graph):
        flaw = "is not connected" if len(rooted.order) < len(graph) else "has a cycle"
        raise InputError(f"rumor centrality needs a tree, but the graph {flaw}; see network.locate")
    return dict(zip(graph.nodes, tree_centrality(rooted).tolist(), strict=True))


def batch_centrality(parents: Array, *, backend: Backend = "auto") -> Tensor:
    """The log rumor centrality of each node, for many trees of one size.

    Args:
        parents: Integers of shape [*batch, nodes]. Node 0 is the root, whose parent is -1, and
            every other node comes after its parent.
        backend: "numba", "triton" or "torch"; "auto" picks by device.

    Returns:
        The natural log of R, with the shape and device of `parents`.

    Examples:
        >>> batch_centrality(torch.tensor([[-1, 0, 0], [-1, 0, 1]])).exp().round().tolist()
        [[2.0, 1.0, 1.0], [1.0, 2.0, 1.0]]
    """
    parents = as_tensor("parents", parents)
    if parents.is_floating_point() or not parents.ndim or not parents.shape[-1]:
        raise InputError("parents must be integers [*batch, nodes], with at least one node")
    flat = parents.long().reshape(-1, parents.shape[-1])
    nodes = torch.arange(flat.shape[1], device=flat.device)
    if len(flat) and ((flat.amax(0) >= nodes) | (flat.amin(0) < nodes.clamp(max=1) - 1)).any():
        raise InputError("the parent of node 0 must be -1, and that of any other an earlier node")
    chosen = kernels.pick(backend, flat.device)
    rows = max(2**16 // len(nodes), 1) if flat.is_cpu else max(len(flat), 1)  # to stay in cache
    return torch.cat([log_centrality(part, chosen) for part in flat.split(rows)]).view(
        parents.shape
    )


def log_steps(count: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """For s from 0 to n = `count`: log s, and log(s / (n - s))."""
    logs = torch.arange(count + 1, device=device, dtype=widest_float(device)).log()
    return logs, logs - logs.flip(0)


def log_centrality(parents: Tensor, chosen: Kernels) -> Tensor:
    """Moving the root to a child whose subtree has s of the n nodes multiplies R by s / (n - s)."""
    count, sizes = parents.shape[1], chosen.subtree_sizes(parents)
    logs, steps = log_steps(count, parents.device)
    steps = steps.expand(len(sizes), -1).gather(1, sizes)
    steps[:, 0] = 0
    root = lgamma(count + 1) - logs.expand(len(sizes), -1).gather(1, sizes).sum(1, keepdim=True)
    return chosen.path_sums(parents, steps).add_(root)


def tree_centrality(rooted: Search) -> Reals:
    """Log R of the tree that a search spans, by node."""
    return rooted.by_node(batch_centrality(rooted.parents).numpy())


def total_hops(rooted: Search) -> Integers:
    """From each node of that tree to the others. A step down brings one subtree nearer."""
    parents, chosen = torch.from_numpy(rooted.parents)[None], kernels.pick("auto", CPU)
    steps = len(rooted.order) - 2 * chosen.subtree_sizes(parents)
    steps[0, 0] = int(rooted.hops.sum())
    return rooted.by_node(chosen.path_sums(parents, steps)[0].numpy())
