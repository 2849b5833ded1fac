from types import SimpleNamespace

import networkx as nx
import numpy as np
import pytest
import torch
from scipy import sparse

from gpu_cascade import DirectedWarning, InputError, network
from gpu_cascade.network import Graph

KARATE = nx.karate_club_graph()
MATRIX = nx.to_scipy_sparse_array(KARATE)
EDGE_INDEX = torch.tensor(np.stack(MATRIX.nonzero()))


def edges(graph):
    arcs = graph.arcs
    rates = [1] * len(arcs.ends) if arcs.rates is None else arcs.rates
    return dict(
        zip(
            zip(graph.labels(arcs.origins), graph.labels(arcs.ends), strict=True),
            rates,
            strict=True,
        )
    )


def noisy():
    graph = nx.MultiGraph(KARATE)
    graph.add_edges_from([*KARATE.edges(data=True), (3, 3, {"weight": 9})])
    return graph


@pytest.mark.parametrize(
    ("graph", "rates"),
    [
        (KARATE, "weight"),
        (noisy(), "weight"),
        (nx.DiGraph(KARATE), "weight"),
        (MATRIX, True),
        (sparse.lil_matrix(MATRIX + sparse.eye_array(34)), True),
        (EDGE_INDEX, torch.tensor(MATRIX.data)),
        (EDGE_INDEX.repeat(1, 2).int().numpy(), np.tile(MATRIX.data, 2)),
        (SimpleNamespace(edge_index=EDGE_INDEX, num_nodes=34), MATRIX.data),
    ],
)
def test_every_form_gives_the_same_graph(graph, rates):
    weights = {(a, b): weight for a, b, weight in nx.DiGraph(KARATE).edges(data="weight")}
    assert edges(Graph(graph, rates=rates)) == weights
    assert edges(Graph(graph)) == dict.fromkeys(weights, 1)


@pytest.mark.parametrize(
    "graph",
    [nx.DiGraph(KARATE.edges), sparse.triu(MATRIX), EDGE_INDEX[:, EDGE_INDEX[0] < EDGE_INDEX[1]]],
)
def test_directed_input_is_undirected_and_says_so(graph):
    with pytest.warns(DirectedWarning, match="both ways") as caught:
        assert network.spread(graph, 33).graph.edges == 78
    assert caught[0].filename == __file__


def test_two_directions_share_their_mean_rate_and_a_rate_of_zero_is_no_edge():
    with pytest.warns(DirectedWarning, match="averaged"):
        graph = Graph(np.array([[0, 1, 1, 2], [1, 0, 2, 3]]), rates=[1, 3, 5, 0])
    assert edges(graph) == {(0, 1): 2, (1, 0): 2, (1, 2): 5, (2, 1): 5}


def test_nothing_is_cached_across_a_change():
    graph = nx.path_graph(5)
    converted = Graph(graph)
    assert network.locate(graph, [1, 2, 3]).estimate == 2
    graph.remove_edge(2, 3)
    with pytest.raises(InputError, match="no single source"):
        network.locate(graph, [1, 2, 3])
    assert network.locate(converted, [1, 2, 3]).estimate == 2


@pytest.mark.parametrize(
    "infected",
    [
        {1, 2, 3},
        range(1, 4),
        [3, 1, 2, 1],
        torch.tensor([1, 2, 3]),
        list(torch.tensor([1, 2, 3])),
        np.array([0, 1, 1, 1, 0], bool),
        iter(np.array([1, 2, 3], np.uint8)),
    ],
)
def test_nodes_come_in_any_collection(infected):
    graph = nx.to_scipy_sparse_array(nx.path_graph(5))
    assert network.locate(graph, infected).probs == pytest.approx({1: 0.25, 2: 0.5, 3: 0.25})


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: Graph(nx.Graph()), "from 1 to"),
        (lambda: Graph([(0, 1)]), "got list"),
        (lambda: Graph(np.eye(3)), "csr_array"),
        (lambda: Graph(torch.tensor([[0], [-1]])), "integers from 0"),
        (lambda: Graph(torch.tensor([[0], [10**12]])), "from 1 to"),
        (lambda: Graph(sparse.eye_array(2, 3)), "square"),
        (lambda: Graph(EDGE_INDEX, nodes=3), "at least 34"),
        (lambda: Graph(EDGE_INDEX, nodes="a" * 34), "repeated"),
        (lambda: Graph(EDGE_INDEX, rates=[1, 2]), "shape"),
        (lambda: Graph(-MATRIX, rates=True), r"rate -4 of the edge \(0, 1\)"),
        (lambda: Graph(MATRIX * np.nan, rates=True), "rate nan"),
        (lambda: Graph(KARATE, rates="speed"), "no number as its 'speed'"),
        (lambda: Graph(np.array([[0, 0], [1, 1]]), rates=[1, 2]), "repeat of the edge"),
    ],
)
def test_bad_graphs_are_refused(call, cause):
    with pytest.raises(InputError, match=cause):
        call()
