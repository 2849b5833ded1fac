from math import sqrt

import networkx as nx
import numpy as np
import pytest

from gpu_cascade import Geometric, InputError, Zipf, network
from gpu_cascade.network import Graph, Sampling
from tests.support import histories

QUICK = Sampling(sweeps=10_000, chains=16)
LATTICE = nx.grid_2d_graph(4, 4)


def error(found, exact):
    return histories.total_variation(found.probs, exact)


def test_the_sampler_equals_the_subset_oracle_and_knows_its_error():
    errors, stated = [], []
    for seed in range(100):
        graph, is_rated, states = histories.random_case(seed)
        found = network.locate(Graph(graph, rates="rate" if is_rated else None), **states)
        errors.append(error(found, histories.posterior(graph, **states)))
        stated.append(found.error)
        assert found.converged
    assert np.mean(errors) <= 0.005
    assert max(errors) <= 0.02
    gaps = np.subtract(errors, stated)
    assert abs(gaps.mean()) < 4 * gaps.std() / sqrt(len(gaps))


@pytest.mark.parametrize("seed", [4, 14, 19, 29, 52, 57])
def test_rates_of_very_different_sizes(seed):
    graph, _, states = histories.random_case(seed)
    random = np.random.default_rng(seed)
    for *_, edge in graph.edges(data=True):
        edge["rate"] = float(np.exp(np.clip(4 * random.normal(), -5.7, 5.7)))
    found = network.locate(Graph(graph, rates="rate"), **states)
    assert error(found, histories.posterior(graph, **states)) < max(0.03, 4 * found.error)


@pytest.mark.parametrize("law", [Zipf(1.0, 3), Geometric(None, 3)])
@pytest.mark.parametrize("size", [5, 9, 16])
def test_laws_weights_and_a_whole_component(law, size):
    states = network.spread(LATTICE, (1, 1), size, (2, 2), seed=size).snapshot()
    weights = {node: 1 + node[0] for node in LATTICE if node != (1, 2)}
    probs = np.r_[0, law.probs, 0]
    by_distance = histories.distance_prior(LATTICE, (2, 2), probs.__getitem__)
    exact = histories.posterior(
        LATTICE, **states, prior=lambda v: weights.get(v, 0) * by_distance(v)
    )
    found = network.locate(LATTICE, **states, distance=law, prior=weights)
    assert error(found, exact) < 0.02
    assert (1, 2) not in found.probs


def test_two_unlikely_suspects_far_apart():
    graph = nx.lollipop_graph(4, 9)
    graph.add_edges_from([(0, 13), (13, 14), (14, 15)])
    infected, suspects = [*range(12), 13, 14], [14, 8]
    exact = histories.posterior(graph, infected, prior=lambda node: node in suspects)
    found = network.locate(graph, infected, prior=suspects)
    assert error(found, exact) < max(0.01, 4 * found.error)


@pytest.mark.parametrize(
    ("graph", "states"),
    [
        (
            histories.regular_tree(3, 4),
            {"infected": [0, 1, 2, 4], "protected": [3], "protector": 3},
        ),
        (nx.petersen_graph(), {"infected": [0, 1, 2, 4]}),
        (nx.wheel_graph(6), {"infected": range(6)}),
        (nx.barbell_graph(3, 1), {"infected": range(3), "protected": range(3, 7), "protector": 3}),
    ],
)
def test_closed_forms_are_exact(graph, states):
    weights = {node: node + 1 for node in graph}
    found = network.locate(graph, **states, prior=weights)
    assert (found.sweeps, found.error) == (0, 0)
    assert found.probs == pytest.approx(histories.posterior(graph, **states, prior=weights.get))


def test_chains_do_not_all_stay_with_a_prior_that_the_snapshot_overrules():
    graph, weights = nx.path_graph(40), {1: 1, 20: 1e-8}
    graph.add_edges_from((1, leaf) for leaf in (100, 101, 102))
    exact = histories.posterior(graph, range(1, 39), prior=lambda node: weights.get(node, 0))
    found = network.locate(graph, range(1, 39), prior=weights)
    assert exact[20] > 0.99
    assert 20 in found.credible_set(0.9)
    assert error(found, exact) < max(0.02, 2 * found.error)


def test_unknown_nodes_with_a_slow_way_out():
    graph, states = nx.barbell_graph(3, 0), {"infected": [1], "unknown": [0, 2, 3, 4, 5]}
    nx.set_edge_attributes(graph, 1, "rate")
    graph.add_edge(0, 50, rate=1e-4)
    found = network.locate(Graph(graph, rates="rate"), **states)
    assert error(found, histories.posterior(graph, **states)) < max(0.02, 4 * found.error)


@pytest.mark.parametrize("seed", [0, 1])
def test_chains_that_keep_to_different_routes_do_not_pass_as_converged(seed):
    graph = nx.cycle_graph(20)
    graph.add_edges_from((hub, (hub, leaf)) for hub in (4, 15) for leaf in range(8))
    states = {"infected": [0, 10], "unknown": set(range(20)) - {0, 10}}
    found = network.locate(graph, **states, seed=seed, sampling=Sampling(sweeps=20_000))
    exact = histories.posterior(graph, **states)
    assert error(found, exact) < 3 * found.error
    assert sum(map(exact.get, found.credible_set(0.9))) > 0.87


def test_an_irregular_tree_is_not_given_rumor_centrality():
    graph = nx.Graph([(0, 1), (1, 2), *((2, leaf) for leaf in range(3, 9))])
    assert error(network.locate(graph, [0, 1, 2]), histories.posterior(graph, [0, 1, 2])) < 0.02


def test_pooling_multiplies_likelihoods_and_counts_the_prior_once():
    runs = network.spread(LATTICE, (1, 1), 8, (3, 2), trials=2)
    partial = {
        "infected": [(1, 1), (1, 2)],
        "unknown": [(0, 1), (1, 0), (2, 1)],
        "protector": (3, 2),
    }
    snapshots = [runs.snapshot(0), runs.snapshot(1), partial]
    prior = histories.distance_prior(LATTICE, (3, 2), lambda hops: 1 / hops)
    exact = {
        node: prior(node) * np.prod([histories.likelihood(LATTICE, node, **x) for x in snapshots])
        for node in set.intersection(*({*x["infected"], *x.get("unknown", ())} for x in snapshots))
    }
    found = network.pool(LATTICE, snapshots, Zipf(1.0))
    assert len(exact) > 1
    assert error(found, histories.normalised(exact)) < 0.02


@pytest.mark.parametrize("seed", range(8))
def test_the_central_node_has_the_fewest_expected_hops(seed):
    graph = nx.connected_watts_strogatz_graph(60, 4, 0.2, seed=seed)
    states = network.spread(graph, 0, 25, seed=seed).snapshot()
    found = network.locate(graph, **states, sampling=Sampling(sweeps=500))
    hops = dict(nx.shortest_path_length(graph))
    costs = {u: sum(p * hops[u][v] for v, p in found.probs.items()) for u in found.probs}
    assert costs[found.central] == pytest.approx(min(costs.values()))


def test_the_answer_depends_on_the_seed_and_not_on_threads(threads):
    def probs(seed):
        return network.locate(LATTICE, [(0, 0), (0, 1), (1, 1)], seed=seed).probs

    threads(1)
    alone = probs(0)
    threads(2)
    assert alone == probs(0) != probs(1)


@pytest.mark.parametrize("sampling", [Sampling(sweeps=1500, chains=16), Sampling(sweeps=24)])
@pytest.mark.slow
def test_sets_cover_even_when_the_budget_ends_first(sampling):
    graph = nx.connected_watts_strogatz_graph(400, 4, 0.1, seed=0)
    means = network.monte_carlo(graph, 100, sampling=sampling, trials=200).summary()
    assert means["coverage"].mean > 0.9 - 3 * sqrt(0.09 / 200)
    if sampling.sweeps > 24:
        stated = means["probability"].mean
        assert abs(means["detection_rate"].mean - stated) < 3.5 * sqrt(stated * (1 - stated) / 200)
        assert means["set_size"].mean < 40


def test_a_short_run_says_so_and_widens_its_set():
    graph = nx.grid_2d_graph(30, 30)
    states = network.spread(graph, (15, 15), 300).snapshot()
    short, long = (network.locate(graph, **states, sampling=x) for x in (Sampling(sweeps=30), None))
    assert (short.converged, short.sweeps, long.converged) == (False, 30, True)
    assert sum(map(short.probs.get, short.credible_set(0.9))) > 0.93
    assert sum(map(long.probs.get, short.credible_set(0.9))) > 0.9
    assert min(short.probs.values()) > 0


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: network.pool(LATTICE, []), "no snapshot"),
        (lambda: network.pool(LATTICE, [[(0, 0)]]), "must be a dict"),
        (lambda: network.pool(LATTICE, [{"infected": [(0, k)]} for k in (0, 1)]), "in all"),
        (lambda: network.locate(LATTICE, [(0, 0)], sampling=100), "sampling must be"),
        (
            lambda: network.locate(
                nx.star_graph(4), [1], [3, 4], 3, unknown=[0], prior=[1], sampling=QUICK
            ),
            "need the same unknown nodes",
        ),
        (lambda: Sampling(tolerance=0), "tolerance"),
        (
            lambda: network.locate(
                nx.star_graph(4), [1, 2], [3, 4], 3, unknown=[0], sampling=QUICK
            ),
            "need the same unknown nodes",
        ),
        (
            lambda: network.locate(
                Graph(
                    np.array([[0, 1, 1, 2, 2, 3], [1, 0, 2, 1, 3, 2]]),
                    rates=[1, 1, 1e12, 1e12, 1, 1],
                ),
                [0, 1, 2],
            ),
            "differ by a factor",
        ),
    ],
)
def test_bad_input_is_refused(call, cause):
    with pytest.raises(InputError, match=cause):
        call()
