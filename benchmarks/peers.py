"""Rumor spreading and estimators beside SciPy, igraph and PAPER, on one core.

Needs `pip install igraph paper-network`. Prints a Markdown table; `--large` times big inputs.
"""

import argparse
import tracemalloc
from collections.abc import Callable, Iterator
from functools import partial
from time import perf_counter

import networkx as nx
import numpy as np
import torch
from scipy import sparse
from scipy.sparse.csgraph import dijkstra
from timing import side_by_side

from gpu_cascade import network, tree
from gpu_cascade.experiments.rumors import synthetic_graphs

SIZE, TREE_SIZE, BATCH, SNAPSHOTS = 600, 500, 1000, 40


def show(job: str, peer: str, theirs: float, ours: float) -> None:
    print(f"| {job} | {peer} | {theirs * 1e3:.3g} | {ours * 1e3:.3g} | {theirs / ours:.3g} |")


def spreading(graph: network.Graph) -> None:
    """The peer draws a length for each arc, stops at about the right time, and sorts the nodes."""
    starts, ends, _ = graph.arcs
    matrix = sparse.csr_array((np.ones(len(ends)), ends, starts.astype(np.int32)))
    random, source = np.random.default_rng(0), graph.nodes[0]
    ours = network.spread(graph, source, SIZE, trials=BATCH).time[:, -1]

    def peer(limit: float = np.inf) -> float:
        matrix.data = random.standard_exponential(len(ends))
        times, _ = dijkstra(matrix, indices=0, return_predecessors=True, limit=limit)
        return times[np.argpartition(times, SIZE - 1)[SIZE - 1]]

    theirs = np.array([peer() for _ in range(BATCH)])
    assert abs(theirs.mean() - ours.mean()) < 4 * theirs.std() * (2 / BATCH) ** 0.5
    limit = float(ours.quantile(0.99))
    rates = sparse.triu(matrix.sign()).multiply(np.exp(random.normal(size=matrix.shape)))
    rated = network.Graph(rates + rates.T, rates=True, nodes=graph.nodes)
    for job, given, trials in (
        ("A run of 1,000", graph, BATCH),
        ("A run alone", graph, 1),
        ("A run of 1,000, with rates", rated, BATCH),
    ):
        times = side_by_side(
            lambda: [peer(limit) for _ in range(50)],
            partial(network.spread, given, source, SIZE, trials=trials),
        )
        show(job, "SciPy `dijkstra`", times[0] / 50, times[1] / trials)


def estimators(graph: network.Graph) -> None:
    import igraph

    whole = igraph.Graph(list(zip(graph.arcs.origins, graph.arcs.ends, strict=True))).simplify()
    methods, times = ["jordan", "map-bfs", "posterior"], []
    for seed in range(SNAPSHOTS):
        infected = network.spread(graph, graph.nodes[37 * seed], SIZE, seed=seed).snapshot()[
            "infected"
        ]
        part = whole.subgraph(graph.numbers("infected", infected))
        jobs = [partial(network.locate, graph, infected, method=method) for method in methods]
        assert [-jobs[0]().scores[node] for node in infected] == part.eccentricity()
        times.append(side_by_side(part.eccentricity, *jobs, rounds=1, budget=0.03))
    peer, *ours = np.array(times).T
    for job, own in zip(("Jordan centre", "MAP-BFS", "Posterior"), ours, strict=True):
        show(job, "igraph `eccentricity`", peer.mean(), own.mean())
    show(f"Posterior, slowest of {SNAPSHOTS}", "The same", peer.mean(), ours[-1].max())


def centrality() -> None:
    import igraph
    from PAPER.tree_tools import countAllHist

    parents = tree.spread(3, TREE_SIZE, trials=BATCH, device="cpu").parent
    first = igraph.Graph(list(enumerate(parents[0].tolist()))[1:])
    first.es["tree"] = True
    assert np.allclose(countAllHist(first, 0)[0], tree.batch_centrality(parents)[0].softmax(0))
    theirs, ours = side_by_side(
        partial(countAllHist, first, 0), partial(tree.batch_centrality, parents)
    )
    show("Centrality of a tree of 1,000", "PAPER `countAllHist`", theirs, ours / BATCH)


def large_jobs(scale: int) -> Iterator[tuple[str, Callable[[], object]]]:
    random, later = np.random.default_rng(0), np.arange(1, 10**5 * scale)
    for name, parents in ("path", later - 1), ("random tree", random.integers(later)):
        pairs = np.array([[*later, *parents], [*parents, *later]])
        yield f"Rumor centrality of a {name}", partial(tree.rumor_centrality, pairs)
        every = np.ones(len(later) + 1, bool)
        yield f"Jordan centre of a {name}", partial(network.locate, pairs, every, method="jordan")
    pairs = random.integers(2 * 10**5 * scale, size=(2, 10**6 * scale))
    pairs = np.concatenate([pairs, pairs[::-1]], 1)
    yield "Converting a graph", partial(network.Graph, pairs)
    graph = network.Graph(pairs)
    yield "A run in it", partial(network.spread, graph, 0, SIZE)
    states = network.spread(graph, 0, SIZE).snapshot()
    for method in "map-bfs", "posterior":
        yield f"{method} in it", partial(network.locate, graph, **states, method=method)


def cost(job: Callable[[], object]) -> str:
    """The time of a second call, and what NumPy and Python allocate at their peak in the first."""
    tracemalloc.start()
    job()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    start = perf_counter()
    job()
    return f"{(perf_counter() - start) * 1e3:,.1f} ms, {peak / 2**20:,.0f} MiB"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--large", action="store_true")
    torch.set_num_threads(1)
    if parser.parse_args().large:
        network.locate(nx.wheel_graph(5), [0, 1, 2])  # loads the kernels
        print("| Job | A tenth of the size | 10^6 nodes, or 10^7 edges |\n|---|--:|--:|")
        for (name, small), (_, large) in zip(large_jobs(1), large_jobs(10), strict=True):
            print(f"| {name} | {cost(small)} | {cost(large)} |", flush=True)
        return
    print("| Job | Peer | Peer, ms | Ours, ms | Times faster |\n|---|---|--:|--:|--:|")
    graph = synthetic_graphs(0)["ER"]
    spreading(graph)
    estimators(graph)
    centrality()


if __name__ == "__main__":
    main()
