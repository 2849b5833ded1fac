"""Rumors on graphs and trees, beside SciPy, igraph, PAPER and plain PyTorch."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import igraph
import networkx as nx
import numpy as np
import torch
from baselines import trees
from contests import Part, Row, assert_same_mean, contest
from PAPER.tree_tools import countAllHist
from scipy import sparse
from scipy.sparse.csgraph import dijkstra
from timing import Job, warm_time

from gpu_cascade import Zipf, network, tree
from gpu_cascade.cli.experiments.rumors import synthetic_graphs
from gpu_cascade.files.networks import read_graph

_SIZE, _SNAPSHOTS = 600, 20
# igraph has no likelihoods, so for the last two its call is only a yardstick, which was set on ER.
_AIMS = {"jordan": 3, "map-bfs": 1, "posterior": 1 / 30}


@cache
def _graph(name: str) -> network.Graph:
    return synthetic_graphs(0)[name]


def _igraph(graph: network.Graph) -> igraph.Graph:
    return igraph.Graph(list(zip(graph.arcs.origins, graph.arcs.ends, strict=True))).simplify()


@contextmanager
def _one_thread() -> Iterator[None]:
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


def _on_one_core(job: Job) -> Job:
    """As the peers are."""
    return _one_thread()(job)


def spreading(name: str, trials: int, has_rates: bool) -> Row:
    """The peer draws a length for each arc, stops at about the right time, and sorts the nodes."""
    graph, random = _graph(name), np.random.default_rng(0)
    if has_rates:
        rates = sparse.triu(graph.arcs.matrix())
        rates.data = np.exp(random.normal(size=rates.nnz))
        graph = network.Graph(rates + rates.T, rates=True, nodes=graph.nodes)
    matrix, run = graph.arcs.matrix(), partial(network.spread, graph, graph.nodes[0], _SIZE)
    matrix = sparse.csr_array(
        (matrix.data, matrix.indices.astype(np.int32), matrix.indptr.astype(np.int32))
    )
    ends, scales = run(trials=1000).time[:, -1], 1 / matrix.data

    def peer(limit: float) -> float:
        matrix.data = random.standard_exponential(len(scales))
        matrix.data *= scales
        times, _ = dijkstra(matrix, indices=0, return_predecessors=True, limit=limit)
        return times[np.argpartition(times, _SIZE - 1)[_SIZE - 1]]

    assert_same_mean(ends, [peer(np.inf) for _ in ends])
    limits, aim = (
        [float(ends.quantile(0.99))] * 50,
        10 if (name, has_rates) == ("ER", False) and trials > 1 else 1,
    )
    ours = _on_one_core(partial(run, trials=trials))
    return contest(ours, "SciPy `dijkstra`", lambda: list(map(peer, limits)), aim, (trials, 50))


def locating(name: str, method: Any) -> Row:
    """Ours includes checking the snapshot; igraph is given its subgraph ready-made."""
    graph, whole = _graph(name), _igraph(_graph(name))
    runs = (network.spread(graph, graph.nodes[37 * k], _SIZE, seed=k) for k in range(_SNAPSHOTS))
    snapshots = [run.snapshot()["infected"] for run in runs]
    parts = [whole.subgraph(graph.numbers("infected", nodes)) for nodes in snapshots]
    scores = network.locate(graph, snapshots[0], method="jordan").scores
    assert [-scores[node] for node in snapshots[0]] == parts[0].eccentricity()
    ours = _on_one_core(lambda: [network.locate(graph, x, method=method) for x in snapshots])
    theirs, aim = (
        lambda: [x.eccentricity() for x in parts],
        _AIMS[method] if name == "ER" or method == "jordan" else None,
    )
    return contest(ours, "igraph `eccentricity`", theirs, aim, (_SNAPSHOTS,) * 2)


def centrality(size: int, batch: int) -> Row:
    parents = tree.spread(3, size, trials=batch, device="cpu").parent
    first = igraph.Graph(list(enumerate(parents[0].tolist()))[1:])
    first.es["tree"] = True
    assert np.allclose(countAllHist(first, 0)[0], tree.batch_centrality(parents)[0].softmax(0))
    ours = _on_one_core(partial(tree.batch_centrality, parents))
    theirs = partial(countAllHist, first, 0)
    return contest(ours, "PAPER `countAllHist`", theirs, 100 if batch > 1 else 1, (batch, 1))


def detecting(degree: int, size: int, trials: int) -> Row:
    law = Zipf(1.0, 50)
    ours = partial(tree.monte_carlo, degree, size, law, trials=trials, device="cpu", progress=False)
    plain = partial(trees.monte_carlo, degree, size, torch.tensor(law.probs).float(), trials)
    chunks = {min(chunk, trials) for chunk in (512, 2048, 8192)}
    chunk = min(chunks, key=lambda each: warm_time(partial(plain, each), 0))
    found, expected = ours(), plain(chunk)
    assert_same_mean(found.rank == 1, expected[:, 0])
    assert_same_mean(found.probability, expected[:, 1])
    return contest(ours, f"torch, chunks of {chunk}", partial(plain, chunk), 5)


def converting(nodes: int) -> Row:
    graph = nx.gnm_random_graph(nodes, 4 * nodes, seed=0)
    ours, theirs = (
        partial(network.Graph, graph),
        partial(nx.to_scipy_sparse_array, graph, weight=None),
    )
    assert (ours().arcs.matrix() != theirs()).nnz == 0
    return contest(ours, "`nx.to_scipy_sparse_array`", theirs)


def diameter(name: str) -> Row:
    ours, theirs = (
        _on_one_core(partial(network.diameter, _graph(name))),
        _igraph(_graph(name)).diameter,
    )
    assert ours() == theirs()
    return contest(ours, "igraph `diameter`", theirs)


def reading(edges: int, name: Callable[[int], str]) -> Row:
    """Both keep the nodes' names, and drop loops and repeats."""
    folder, pairs = (
        TemporaryDirectory(),
        np.random.default_rng(0).integers(edges // 5, size=(edges, 2)),
    )
    text = "".join(f"{name(a)} {name(b)}\n" for a, b in np.sort(pairs).tolist())
    Path(folder.name, "edges.txt").write_text(text)

    def ours() -> network.Graph:
        return read_graph(Path(folder.name, "edges.txt"))

    def theirs() -> igraph.Graph:
        return igraph.Graph.Read_Ncol(f"{folder.name}/edges.txt", directed=False).simplify()

    assert (len(ours()), ours().edges) == (theirs().vcount(), theirs().ecount())
    return contest(ours, "igraph `Read_Ncol`", theirs)


def regular_trees() -> Part:
    for size, batch in (500, 1000), (499, 1), (20_011, 1):
        yield f"batch_centrality: {size:,} nodes, batch {batch:,}", partial(centrality, size, batch)
    for degree, size, trials in (3, 500, 10_000), (3, 499, 101), (7, 53, 50_021), (4, 10_007, 503):
        job = f"tree.monte_carlo: degree {degree}, {size:,} nodes, trials {trials:,}"
        yield job, partial(detecting, degree, size, trials)


def networks() -> Part:
    for name, trials, has_rates in (
        ("ER", 1000, False),
        ("ER", 1, False),
        ("ER", 1000, True),
        ("ER", 1, True),
        ("SF", 1000, False),
        ("Torus", 1000, False),
    ):
        job = f"network.spread: {name}{' with rates' * has_rates}, a run of {trials:,}"
        yield job, partial(spreading, name, trials, has_rates)
    for name in "ER", "SF", "Torus":
        for method in "jordan", "map-bfs", "posterior":
            yield f"network.locate: {name}, {method}", partial(locating, name, method)
        yield f"network.diameter: {name}", partial(diameter, name)
    for nodes in 101, 100_003:
        yield f"network.Graph: {nodes:,} nodes of networkx", partial(converting, nodes)
    for edges in 100_003, 2_000_003:
        for kind, name in ("numbered", str), ("named", "user{}".format):
            yield f"reading an edge list: {edges:,} edges, {kind}", partial(reading, edges, name)
