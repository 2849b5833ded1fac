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
    """The node of a region with the least total distance to past sources.

    `sources` lists those, repeats included, or says how many to draw uniformly from the region.
    The region has at most the given `diameter`; by default it is the largest component.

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
    """The node of a region, as for `dsba`, with the most neighbours in that region.

    >>> import networkx as nx
    >>> dgba(nx.star_graph(5))
    0
    """
    graph, key = as_graph(graph), seed_key(seed)
    region = choose_region(graph, _largest_component(graph), diameter, key)
    return graph.nodes[best_connected(graph, region, key)]


def diameter(graph: GraphLike, *, progress: bool = True) -> int:
    """The most hops between two nodes of the largest component."""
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
