"""Where to put the protector: Algorithms 2 and 3 of Choi et al.

Both choose within a region G_L, which here is a ball of radius L / 2 around a uniform node.
"""

from collections.abc import Hashable, Iterable
from numbers import Integral

import numpy as np

from ...errors import InputError, whole_number
from ...kernels.graphs.arcs import among
from ...kernels.graphs.search import search
from ...kernels.keys import below, seed_key, word
from ...model.spaces.graphs import Graph, GraphLike, as_graph
from ...tensors import Integers
from .heuristics import greatest_and_total_hops

PAST_SOURCES = 100
_CENTRE, _TIE, _SOURCES = range(3)  # the streams of a key


def dsba(
    graph: GraphLike,
    diameter: int | None = None,
    sources: int | Iterable[Hashable] = PAST_SOURCES,
    *,
    seed: int = 0,
) -> Hashable:
    """Place a protector near past sources: Algorithm 2 of Choi et al.

    Args:
        graph: A `Graph`, or anything that `Graph` takes.
        diameter: That of the random region in which it is placed. By default, the region is the
            largest component.
        sources: The past sources, repeats included, or how many to draw uniformly from the region.
        seed: A whole number from which all the randomness follows.

    Returns:
        The node of the region with the least total distance to those sources.

    Examples:
        >>> import networkx as nx
        >>> dsba(nx.path_graph(10), sources=[1, 2, 9])
        2
    """
    graph, key = as_graph(graph), seed_key(seed)
    region = choose_region(graph, _largest_component(graph), diameter, key)
    if isinstance(sources, Integral):
        past = draw_sources(region, whole_number("sources", sources, 1), key)
    elif isinstance(sources, str) or not np.iterable(sources) or not (labels := list(sources)):
        raise InputError(f"sources must be a count or a list of nodes, got {sources!r}")
    else:
        past = np.array([graph.number("the past source", label) for label in labels])
    return graph.nodes[nearest_to(graph, region, past, key)]


def dgba(graph: GraphLike, diameter: int | None = None, *, seed: int = 0) -> Hashable:
    """Place a protector at a well-connected node: Algorithm 3 of Choi et al.

    Args:
        graph: A `Graph`, or anything that `Graph` takes.
        diameter: That of the random region in which it is placed, as for `dsba`.
        seed: A whole number from which all the randomness follows.

    Returns:
        The node with the most neighbours in that region.

    Examples:
        >>> import networkx as nx
        >>> dgba(nx.star_graph(5))
        0
    """
    graph, key = as_graph(graph), seed_key(seed)
    region = choose_region(graph, _largest_component(graph), diameter, key)
    return graph.nodes[best_connected(graph, region, key)]


def diameter(graph: GraphLike, *, progress: bool = True) -> int:
    """The most hops between two nodes of the largest component.

    Args:
        graph: A `Graph`, or anything that `Graph` takes.
        progress: Whether to show a progress bar, if standard error is a terminal.

    Returns:
        The exact number of hops.

    Examples:
        >>> import networkx as nx
        >>> diameter(nx.cycle_graph(10))
        5
    """
    graph = as_graph(graph)
    arcs, _ = among(graph.arcs, _largest_component(graph))
    return int(greatest_and_total_hops(arcs, progress)[0].max())


def _largest_component(graph: Graph) -> Integers:
    return np.flatnonzero(graph.components == np.bincount(graph.components).argmax())


def pick(choices: Integers, key: int, stream: int | Integers) -> Integers:
    """Uniformly."""
    return choices[below(word(np.array([key]), stream), len(choices))]


def choose_region(graph: Graph, centres: Integers, diameter: int | None, key: int) -> Integers:
    radius = None if diameter is None else whole_number("diameter", diameter, 1) // 2
    return np.sort(search(graph.arcs, pick(centres, key, _CENTRE)[0], radius).order)


def draw_sources(region: Integers, count: int, key: int) -> Integers:
    return pick(region, key, _SOURCES + np.arange(count))


def nearest_to(graph: Graph, region: Integers, sources: Integers, key: int) -> int:
    total = np.zeros(len(region), int)
    for source, count in zip(*np.unique(sources, return_counts=True), strict=True):
        hops = search(graph.arcs, source).hops_to(len(graph))[region]
        if hops.min() < 0:
            raise InputError(
                f"the past source {graph.nodes[source]!r} is not in the largest component"
            )
        total += count * hops
    return pick(region[total == total.min()], key, _TIE)[0]


def best_connected(graph: Graph, region: Integers, key: int) -> int:
    degrees = among(graph.arcs, region)[0].degrees
    return pick(region[degrees == degrees.max()], key, _TIE)[0]
