from collections import Counter
from math import log, sqrt

import networkx as nx
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse, stats
from scipy.sparse.csgraph import dijkstra

from gpu_cascade import Empirical, InputError, Zipf, network
from gpu_cascade.cli.experiments.rumors import synthetic_graphs
from gpu_cascade.kernels.keys import seed_key, word
from gpu_cascade.network import Graph
from tests.support import histories

HEURISTICS = "map-bfs", "bfs", "rumor-centrality", "jordan", "distance"
PATH = nx.path_graph(7)


def with_rates(graph, seed=0, spread=1.0):
    random = np.random.default_rng(seed)
    for *_, edge in graph.edges(data=True):
        edge["rate"] = float(np.exp(spread * random.normal()))
    return graph


@pytest.mark.parametrize("spread", [0, 1])
@pytest.mark.parametrize(("protector", "active"), [(None, False), (3, False), (3, True)])
def test_snapshots_have_the_exact_law(spread, protector, active):
    graph = with_rates(nx.octahedral_graph(), spread=spread)
    law = list(histories.snapshot_laws(graph, 0, protector, active))[3 - active]
    converted = Graph(graph, rates="rate" if spread else None)
    states = network.spread(converted, 0, 4, protector, 40_000, active=active).states.numpy()
    rows, counts = np.unique(states, axis=0, return_counts=True)
    seen = [tuple(frozenset(np.flatnonzero(row == state)) for state in (1, 2)) for row in rows]
    histories.assert_frequencies(Counter(dict(zip(seen, counts, strict=True))), law)


@pytest.mark.parametrize("spread", [0, 3])
def test_times_and_parents_are_those_of_shortest_paths_on_exponential_weights(spread):
    graph = with_rates(nx.connected_watts_strogatz_graph(30, 4, 0.3, seed=1), spread=spread)
    upper, random = (
        sparse.triu(nx.to_scipy_sparse_array(graph, weight="rate")),
        np.random.default_rng(0),
    )

    def shortest():
        lengths = random.exponential(1 / upper.data)
        matrix = sparse.csr_matrix((lengths, (upper.row, upper.col)), upper.shape)
        return dijkstra(matrix, directed=False, indices=0, return_predecessors=True)

    times, parents = map(np.array, zip(*(shortest() for _ in range(2000)), strict=True))
    ours = network.spread(Graph(graph, rates="rate" if spread else None), 0, trials=20_000)
    for node in 1, 9, 15:
        assert stats.ks_2samp(ours.times[:, node], times[:, node]).pvalue > 1e-4
        table = np.array([np.bincount(x[:, node], minlength=30) for x in (ours.parents, parents)])
        assert stats.chi2_contingency(table[:, table.sum(0) > 60]).pvalue > 1e-4
    assert stats.ks_2samp(ours.time[:, 10], np.sort(times)[:, 10]).pvalue > 1e-4


@given(st.integers(0, 10**6), st.booleans())
def test_a_run_is_a_possible_history(seed, active):
    graph = nx.relabel_nodes(nx.connected_watts_strogatz_graph(20, 4, 0.5, seed=seed), str)
    runs = network.spread(graph, "0", 12, "5", seed=seed, active=active)
    states, reached, now = runs.snapshot(), {"0", "5"} if active else {"0"}, 0
    for parent, node, time in runs.infections():
        assert (parent in reached, node in reached, graph.has_edge(parent, node)) == (1, 0, 1)
        assert (node in states["protected"]) == (node == "5" or parent in states["protected"])
        assert time > now
        reached, now = reached | {node}, time
    assert sorted(reached) == sorted(states["infected"] + states["protected"])
    assert len(reached) == 12


def test_a_run_depends_only_on_its_seed_and_number(threads):
    graph = Graph(nx.grid_2d_graph(20, 20))
    threads(1)
    few = network.spread(graph, (3, 3), trials=900)
    threads(2)
    many = network.spread(graph, (3, 3), trials=1000)
    assert torch.equal(few.times, many.times[:900])
    assert not torch.equal(few.order[0], network.spread(graph, (3, 3), seed=1).order[0])


@given(st.integers(0, 10**6))
def test_the_heuristics_equal_their_definitions(seed):
    graph = with_rates(nx.connected_watts_strogatz_graph(16, 2 + seed % 3, 0.4, seed=seed), seed)
    converted = Graph(graph, rates="rate")
    states = network.spread(converted, 0, 10, 1 + seed % 8, seed=seed).snapshot()
    sick, safe, protector = states.values()
    reached = graph.subgraph(sick + safe)
    turns = word(np.int64(~seed_key(0)), np.arange(len(reached)))
    turn = dict(zip(sorted(reached), turns, strict=True))
    prior = histories.distance_prior(graph, protector, lambda hops: 1 / hops)
    scores = {
        method: network.locate(converted, **states, distance=Zipf(1.0), method=method).scores
        for method in (*HEURISTICS, "neighbour")
    }
    offsets = []
    for node in sick:
        chance, orders = histories.breadth_first_scores(
            graph, node, sick, safe, protector, lambda end: turn.get(end, 0)
        )
        hops = nx.shortest_path_length(reached, node).values()
        assert scores["bfs"][node] == pytest.approx(chance + orders)
        assert scores["rumor-centrality"][node] == pytest.approx(orders)
        assert (scores["jordan"][node], scores["distance"][node]) == (-max(hops), -sum(hops))
        assert scores["neighbour"][node] == -nx.shortest_path_length(graph, protector, node)
        offsets.append(scores["map-bfs"][node] - chance - orders - log(prior(node)))
    assert np.ptp(offsets) < 1e-9


def test_centres_of_more_nodes_than_search_abreast(threads):
    threads(2)
    graph = nx.connected_watts_strogatz_graph(1100, 4, 0.05, seed=0)
    hops = dijkstra(nx.to_scipy_sparse_array(graph))
    for method, expected in ("jordan", hops.max(1)), ("distance", hops.sum(1)):
        assert network.locate(graph, graph, method=method).scores == dict(enumerate(-expected))
    assert network.diameter(graph) == hops.max()


def test_map_bfs_learns_the_theta_that_makes_the_snapshot_likeliest():
    graph = nx.grid_2d_graph(15, 15)
    states = network.spread(graph, (7, 7), 40, (7, 9), seed=3).snapshot()

    def found(theta):
        return network.locate(graph, **states, distance=Zipf(theta, 6), method="map-bfs")

    def height(theta):
        return np.logaddexp.reduce(list(found(theta).scores.values()))

    learnt = found(None)
    assert height(learnt.theta) > max(map(height, np.linspace(0, 10, 21))) - 1e-3
    assert learnt.scores == pytest.approx(found(learnt.theta).scores)


@pytest.mark.parametrize("method", [*HEURISTICS, "posterior"])
def test_one_node_node_zero_and_even_ties(method):
    assert network.locate(PATH, [0], method=method).estimate == 0
    assert network.locate(nx.empty_graph(["a"]), ["a"], method=method).ranking == ["a"]
    ring = Graph(nx.cycle_graph(6))
    picks = [network.locate(ring, [0, 1], method=method, seed=seed).estimate for seed in range(200)]
    histories.assert_frequencies(Counter(picks), {0: 0.5, 1: 0.5})
    assert network.locate(PATH, range(1, 6), method=method, prior=[1, 2]).ranking == [2, 1]


def test_a_long_path_takes_linear_time():
    size = 200_001
    graph = Graph(sparse.diags_array([1.0, 1.0], offsets=[-1, 1], shape=(size + 2,) * 2))
    for method in "posterior", "rumor-centrality", "jordan", "distance":
        assert (
            network.locate(graph, np.arange(1, size + 1), method=method).estimate == size // 2 + 1
        )


def locate(*arguments, **options):
    return lambda: network.locate(PATH, *arguments, **options)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (locate([9]), "infected node 9 is not in the graph"),
        (locate(["0"]), r"'0' is not in the graph, which has 0 \(int\)"),
        (lambda: network.locate(nx.relabel_nodes(PATH, str), [0]), r"which has '0' \(str\)"),
        (lambda: network.locate(nx.to_scipy_sparse_array(PATH), ["0"]), r"which has 0 \(int\)"),
        (lambda: network.locate(nx.to_scipy_sparse_array(PATH), [-1]), "not in the graph"),
        (locate("12"), "list or set"),
        (locate([True, False]), "needs 7 entries"),
        (locate([0, 1, 1, 1, 0, 0, 0]), "a state for each"),
        (locate([]), "empty"),
        (locate([1, 2], [2], 3), "2 is in two states"),
        (locate([1, 2], unknown=[2]), "2 is in two states"),
        (locate([1, 2], (), 2), "2 is in two states"),
        (locate([1], [2]), "name the protector"),
        (locate([1, 3]), "no path of infected nodes joins 1 to 3"),
        (locate([1, 3], [2], 2), "no path of infected nodes"),
        (locate([1], [3], 3), "protector 3 has no infected neighbour"),
        (locate([1], [0, 2], 2), "no path of protected nodes joins the protector to 0"),
        (locate([1], distance=Zipf(1.0)), "needs a protector"),
        (locate([1], method="neighbour"), "needs a protector"),
        (locate([1], (), 6, Zipf(1.0, 2)), "rule out every node"),
        (locate([1], (), 6, Zipf(None, 2), "map-bfs"), "rule out every node"),
        (locate([1], prior=[2]), "rule out every node"),
        (locate([1], prior={1: -1}), "negative"),
        (locate([1], prior=np.ones(7)), "as a dict"),
        (locate([1], method="centre"), "one of posterior"),
        (locate([1], method="jordan", unknown=[2]), "every node's state"),
        (lambda: network.locate(PATH, [1], method="jordan").credible_set(0.9), "not probabilities"),
        (lambda: network.spread(PATH, 0, 8), "component has only 7"),
        (lambda: network.spread(nx.disjoint_union(PATH, PATH), 0, 8), "component has only 7"),
        (lambda: network.spread(PATH, 0, 3, 0), "both the source and the protector"),
        (lambda: network.spread(PATH, 0, active=True), "needs a protector"),
        (lambda: network.spread(PATH, 0, trials=10**13), "memory"),
        (lambda: network.monte_carlo(PATH, 8), "only 7"),
        (lambda: network.monte_carlo(PATH, 3, placement="dgba"), "needs a distance law"),
        (lambda: network.dsba(PATH, sources=[]), "a count or a list"),
    ],
)
def test_bad_input_is_refused(call, cause):
    with pytest.raises(InputError, match=cause):
        call()


def test_a_search_from_too_many_nodes_is_refused():
    size = 10**6
    graph = sparse.diags_array([1.0] * 4, offsets=[-2, -1, 1, 2], shape=(size, size))
    with pytest.raises(InputError, match="limit"):
        network.locate(graph, np.ones(size, bool), method="map-bfs")


def test_placements_are_the_best_nodes_of_a_ball():
    graph = nx.barabasi_albert_graph(80, 2, seed=0)
    hops, past = dict(nx.shortest_path_length(graph)), [5, 5, 40, 61, 77]
    balls = [nx.ego_graph(graph, node, 2) for node in graph]

    def best(score):
        return {v for b in balls for v in b if score(b, v) == max(score(b, x) for x in b)}

    nearest = best(lambda _, node: -sum(hops[node][source] for source in past))
    assert {network.dsba(graph, 5, past, seed=seed) for seed in range(30)} <= nearest
    chosen = {network.dgba(graph, 4, seed=seed) for seed in range(30)}
    assert len(chosen) > 1
    assert chosen <= best(lambda ball, node: ball.degree[node])
    assert network.dsba(nx.path_graph(21), sources=4000) == 10


def test_trials_draw_a_distance_and_then_a_source_in_that_shell():
    graph = nx.disjoint_union(nx.star_graph(3), nx.path_graph(2))
    result = network.monte_carlo(graph, 3, Empirical([1, 2, 9]), method="neighbour", trials=1200)
    histories.assert_frequencies(Counter(result.distance.tolist()), {1: 0.5, 2: 0.5})
    fixed = network.monte_carlo(PATH, 1, Zipf(0.0), method="jordan", protector=2, trials=400)
    histories.assert_frequencies(Counter(fixed.distance.tolist()), dict.fromkeys(range(1, 5), 0.25))


def test_the_evaluation_and_its_intervals(threads, tmp_path):
    graph, options = nx.grid_2d_graph(10, 10), {"size": 20, "distance": Zipf(1.0, 4)}
    options |= {"methods": ["map-bfs", "jordan"], "placement": "dsba"}
    threads(1)
    network.compare(graph, **options, trials=25, checkpoint=tmp_path)
    results = network.compare(graph, **options, trials=60, checkpoint=tmp_path)
    threads(2)
    assert results.table().equals(network.compare(graph, **options, trials=60).table())
    with pytest.raises(InputError, match="another graph"):
        network.compare(nx.grid_2d_graph(10, 10, periodic=True), **options, checkpoint=tmp_path)

    found, table = results["jordan"], results["jordan"].hop_table()
    assert torch.equal(found.rank == 1, found.hops == 0)
    assert list(table.within) == pytest.approx(list(table.share.cumsum()))
    assert (table.share[0], found.top(20).mean) == (found.detection_rate, 1)
    wilson = stats.binomtest(int((found.rank <= 3).sum()), 60).proportion_ci(0.9, "wilson")
    assert found.top(3, 0.9)[2:] == pytest.approx(tuple(wilson))


@pytest.mark.parametrize(
    ("name", "longest", "rates"), [("ER", 6, (0.17, 0.37)), ("Torus", 30, (0.09, 0.14))]
)
def test_the_reference_rows(name, longest, rates):
    methods, graph = ["map-bfs", "neighbour"], synthetic_graphs(0)[name]
    results = network.compare(
        graph, 600, Zipf(1.0, longest), methods=methods, form="paper", trials=300
    )
    for found, rate in zip(results.values(), rates, strict=True):
        assert abs(found.detection_rate - rate) < 3.5 * sqrt(rate * (1 - rate) / 300 + 0.014**2)
