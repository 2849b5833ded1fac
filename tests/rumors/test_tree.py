from collections import Counter
from math import exp, inf, lgamma, log, sqrt

import networkx as nx
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse, stats

import gpu_cascade
from gpu_cascade import Empirical, Geometric, InputError, TruncatedPoisson, Uniform, Zipf, tree
from tests.support import histories

LAWS = Zipf(1.0, 50), Geometric(0.2, 50), TruncatedPoisson(2.0, 50)
parent_lists = st.integers(1, 8).flatmap(
    lambda size: st.tuples(st.just(-1), *(st.integers(0, node) for node in range(size - 1)))
)


def graph_of(parents):
    graph = nx.empty_graph(len(parents))
    graph.add_edges_from(list(enumerate(parents))[1:])
    return graph


@given(parent_lists)
def test_centrality_counts_the_orders(path, parents):
    graph = graph_of(parents)
    counts = [log(histories.count_orders(graph, node)) for node in graph]
    batch = torch.tensor([[parents] * 2] * 3, device=path.device)
    assert tree.batch_centrality(batch, backend=path.backend)[2, 1].tolist() == pytest.approx(
        counts
    )
    named = nx.relabel_nodes(graph, str)
    assert tree.rumor_centrality(named) == pytest.approx(dict(zip(named, counts, strict=True)))


def test_centrality_of_a_long_path_is_binomial():
    size = 200_001
    values = tree.rumor_centrality(
        sparse.diags_array([1.0, 1.0], offsets=[-1, 1], shape=(size,) * 2)
    )
    for node in 0, 7, size // 2:
        expected = lgamma(size) - lgamma(node + 1) - lgamma(size - node)
        assert values[node] == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: tree.rumor_centrality(nx.cycle_graph(4)), "has a cycle"),
        (lambda: tree.rumor_centrality(nx.empty_graph(2)), "not connected"),
        (lambda: tree.batch_centrality([-1, 2, 0]), "an earlier node"),
        (lambda: tree.batch_centrality([-1, -1]), "an earlier node"),
        (lambda: tree.batch_centrality([0, 0]), "must be -1"),
        (lambda: tree.batch_centrality([-1.0]), "integers"),
        (lambda: tree.locate(nx.star_graph(4), degree=3), "4 neighbours"),
        (lambda: tree.locate(nx.cycle_graph(4), degree=3), "one tree"),
        (lambda: tree.locate(nx.path_graph(3), distance=LAWS[0], degree=3), "needs a protector"),
        (lambda: tree.locate(nx.path_graph(5), [4], (), 0, Zipf(1, 2), degree=3), "no infected"),
        (lambda: tree.monte_carlo(1, 10), "degree"),
        (lambda: tree.monte_carlo(3, 10**13), "memory"),
        (lambda: tree.monte_carlo(3, 10, Zipf(1.0)), "longest"),
        (lambda: tree.monte_carlo(3, 10, Zipf(None, 5)), "needs a theta"),
        (lambda: tree.monte_carlo(3, 10, gpu_cascade.Poisson(1, 2)), "TruncatedPoisson"),
        (lambda: tree.monte_carlo(3, 10, method="best"), "one of map"),
        (lambda: tree.learn_theta(tree.spread(3, 5), LAWS[0]), "needs a protector"),
        (lambda: tree.learn_theta([], LAWS[0]), "one or more"),
        (lambda: tree.learn_theta(tree.spread(3, 5, Uniform(3)), Uniform(3)), "needs a Zipf"),
        (lambda: Geometric(1.5, 3), "from 0 to 1"),
        (lambda: Zipf(-1.0), "from 0"),
        (lambda: Zipf(1.0, 0), "longest"),
        (lambda: Empirical([0, 0]), "all zero"),
        (lambda: Empirical.of([0]), "at least 1"),
    ],
)
def test_bad_input_is_refused(call, cause):
    with pytest.raises(InputError, match=cause):
        call()


def test_the_laws_are_truncated_textbook_laws():
    hops = np.arange(1, 9)
    for law, weights in [
        (Zipf(1.5, 8), stats.zipf(1.5).pmf(hops)),
        (Geometric(0.3, 8), stats.geom(0.3).pmf(hops)),
        (Geometric(1.0, 8), hops == 1),
        (TruncatedPoisson(2.5, 8), stats.poisson(2.5).pmf(hops)),
        (TruncatedPoisson(0.0, 8), hops == 1),
        (Uniform(8), hops > 0),
        (Empirical.of(hops.repeat(hops)), hops),
    ]:
        assert law.probs == pytest.approx(weights / weights.sum())


def test_an_unknown_theta_is_averaged_under_jeffreys_prior():
    thetas = np.linspace(0, 10, 4001)[:, None]
    probs = (weights := np.arange(1, 7) ** -thetas) / weights.sum(1, keepdims=True)
    logs = np.log(np.arange(1, 7))
    prior = np.sqrt(probs @ logs**2 - (probs @ logs) ** 2)
    assert Zipf(None, 6).probs == pytest.approx(prior @ probs / prior.sum(), abs=1e-3)


@pytest.mark.parametrize("form", ["shell", "paper"])
@pytest.mark.parametrize("degree", [2, 3, 4])
def test_the_posterior_equals_enumeration(degree, form):
    whole, random = histories.regular_tree(degree, 6), np.random.default_rng(degree)
    inner = [node for node in whole if whole.degree[node] == degree]
    for protector in 1, degree + 1, 3 * degree:
        laws = histories.snapshot_laws(whole, 0, protector)
        snapshots = list(next(law for size, law in enumerate(laws, 1) if size == 5))
        for number in random.choice(len(snapshots), 4):
            sick, safe = snapshots[number]
            assert sick | safe <= set(inner)
            prior = histories.distance_prior(
                whole, protector, lambda hops: (hops <= 3) / hops, form
            )
            exact = histories.posterior(whole, sick, safe, protector, prior=prior)
            found = tree.locate(
                whole, sick, safe, protector, Zipf(1.0, 3), degree=degree, form=form
            )
            assert found.probs == pytest.approx(exact)
            plain = tree.locate(
                whole, sick, safe, protector, Zipf(1.0, 3), degree=degree, method="ml"
            )
            assert plain.probs == pytest.approx(histories.posterior(whole, sick, safe, protector))


def shape(parents, protected, distances):
    """A snapshot up to symmetry, as seen from its source."""

    def below(node):
        children = sorted(below(child) for child, up in enumerate(parents) if up == node)
        return protected[node], distances[node], tuple(children)

    return below(0)


@pytest.mark.parametrize(("degree", "apart"), [(2, 2), (3, 1), (3, 2), (4, 3)])
def test_snapshots_have_the_exact_law(path, degree, apart):
    whole, law = histories.regular_tree(degree, 5), Counter()
    protector = next(v for v, hops in nx.shortest_path_length(whole, 0).items() if hops == apart)
    hops = nx.shortest_path_length(whole, protector)
    above = {child: parent for parent, child in nx.bfs_edges(whole, 0)}
    laws = histories.snapshot_laws(whole, 0, protector)
    for (sick, safe), mass in next(x for size, x in enumerate(laws, 1) if size == 5).items():
        nodes = sorted(sick | safe)
        parents = [nodes.index(above[node]) if node else -1 for node in nodes]
        law[shape(parents, [node in safe for node in nodes], [hops[x] for x in nodes])] += mass
    trees = tree.spread(degree, 5, Empirical.of([apart]), trials=8000, **path._asdict())
    rows = (x.tolist() for x in (trees.parent, trees.protected, trees.distance))
    histories.assert_frequencies(Counter(map(shape, *rows)), law)


def test_waits_are_exponential_at_the_rate_of_the_boundary(path):
    waits = tree.spread(4, 6, trials=3000, **path._asdict()).time.diff().cpu()
    for step, boundary in enumerate([4, 6, 8, 10, 12]):
        assert stats.kstest(waits[:, step] * boundary, "expon").pvalue > 1e-4


def test_a_trial_is_the_same_in_any_batch_and_on_any_path(path):
    options = {"size": 40, "distance": Zipf(1.0, 6), "trials": 300, "method": "map-learnt"}
    ours = tree.monte_carlo(**options, batch_size=77, **path._asdict())
    whole = tree.monte_carlo(**options, device="cpu")
    for name in "rank", "hops", "distance", "protected":
        assert torch.equal(getattr(ours, name), getattr(whole, name))
    assert torch.equal(ours.rank == 1, ours.hops == 0)


@pytest.mark.parametrize(
    ("degree", "size", "law", "form"),
    [
        (3, 200, Zipf(1.0, 50), "shell"),
        (2, 37, Geometric(0.3, 9), "shell"),
        (7, 64, Uniform(3), "paper"),
        (4, 2, Uniform(1), "shell"),
        (3, 1, None, "shell"),
        (5, 301, None, "shell"),
    ],
)
def test_the_whole_trial_kernel_repeats_the_batched_trials(degree, size, law, form):
    ours, plain = (
        tree.compare(degree, size, law, form=form, trials=400, device="cpu", backend=backend)
        for backend in ("numba", "torch")
    )
    for method, found in ours.items():
        for name in "rank", "hops", "distance", "protected", "set_size", "probability":
            torch.testing.assert_close(getattr(found, name), getattr(plain[method], name))


def test_monte_carlo_agrees_with_locate_on_each_snapshot():
    law = Geometric(0.3, 4)
    trees = tree.spread(3, 12, law, trials=60, device="cpu")
    result = tree.monte_carlo(3, 12, law, trials=60, device="cpu")
    for trial in np.flatnonzero(trees.protected.any(1)):
        safe = trees.protected[trial].nonzero()[:, 0].tolist()
        graph = graph_of(trees.parent[trial].tolist())
        found = tree.locate(graph, None, safe, safe[0], law, degree=3)
        assert result.probability[trial] == pytest.approx(found.probs[found.estimate])
        assert result.set_size[trial] == len(found.credible_set(0.9))
        assert found.probs[found.ranking[result.rank[trial] - 1]] == pytest.approx(found.probs[0])


@pytest.mark.parametrize(
    ("law", "rates"),
    list(
        zip(
            LAWS, [(0.307, 0.381, 0.451), (0.301, 0.360, 0.434), (0.329, 0.443, 0.504)], strict=True
        )
    ),
)
def test_the_reference_detection_rates(law, rates):
    results = tree.compare(3, 500, law, trials=8000)
    papers = tree.monte_carlo(3, 500, law, form="paper", trials=8000)
    for result, rate in zip((results["ml"], papers, results["map"]), rates, strict=True):
        assert abs(result.detection_rate - rate) < 3.5 * sqrt(result.top(1).se ** 2 + 0.003**2)
    means = results["map"].summary()
    hits = means["detection_rate"]
    assert abs(means["probability"].mean - hits.mean) < 3.5 * hits.se
    assert means["coverage"].mean > 0.9 - 3.5 * means["coverage"].se


@pytest.mark.parametrize(("law", "papers"), list(zip(LAWS, [0.89, 0.171, 3.07], strict=True)))
def test_pooling_learns_theta_only_in_the_shell_form(law, papers):
    trees = tree.spread(3, 500, law, trials=2000)
    assert (shell := tree.learn_theta(trees, law, level=0.999)).low < law.theta < shell.high
    paper = tree.learn_theta([trees[:500], trees[500:]], law, form="paper", level=0.9999)
    assert paper.low < papers < paper.high
    assert not paper.low < law.theta < paper.high


def test_theta_tops_the_likelihood_and_the_interval_is_where_it_has_fallen():
    whole = histories.regular_tree(3, 4)
    cases = [({0, 2, 3}, {1}, 1), ({0, 2, 6}, set(), 4), ({0, 1, 2, 6, 7}, {4}, 4), ({1}, set(), 0)]
    seen = [tree.snapshot(whole, *case, degree=3) for case in cases]

    def height(theta):
        probs, total = np.r_[0, Zipf(theta, 4).probs, 0, 0], 0
        for sick, safe, protector in cases:
            hops = nx.shortest_path_length(whole, protector)
            total += log(
                sum(
                    histories.likelihood(whole, v, sick, safe, protector)
                    * probs[hops[v]]
                    / 2 ** hops[v]
                    for v in sick
                )
            )
        return total

    found = tree.learn_theta(seen, Zipf(longest=4), level=0.5)
    assert not found.on_boundary
    assert height(found.theta) >= max(map(height, np.linspace(0, 10, 41)))
    for end in found.low, found.high:
        assert height(found.theta) - height(end) == pytest.approx(stats.chi2.ppf(0.5, 1) / 2)
    assert tree.learn_theta(seen[3], Zipf(longest=4)).on_boundary


def test_lemma_1_holds():
    limits = [tree.detection_limit(degree) for degree in (3, 4, 5, 10, inf)]
    assert limits == pytest.approx([0.25, 0.2732, 0.2829, 0.2970, 0.3069], abs=5e-5)
    rate, se, *_ = tree.monte_carlo(4, 300, trials=10_000).top(1)
    assert abs(rate - limits[1]) < 3.5 * se


def test_the_published_bounds_are_as_printed():
    zipf, published = Zipf(1.0, 50), tree.published
    assert published.lemma2(3, zipf, 1) == pytest.approx(1 - 2 * (1 / 3) ** 2)
    assert published.lemma2(3, zipf, 2) == pytest.approx(1 - 2 * 0.4**2 - (2 / 3) ** 2)
    assert published.lemma3(4, Geometric(0.5)) == pytest.approx((1 / 6) ** (5 / 6))
    assert published.lemma3(inf, TruncatedPoisson(2.0)) == pytest.approx(exp(-log(6) * 2 / 3))
    assert published.theorem2(3, zipf, 2) == pytest.approx(0.25 + 1 / 6 - 6 * 0.2)


def test_a_checkpoint_resumes_and_a_sweep_tabulates(tmp_path):
    options = {"size": 30, "distance": Zipf(1.0, 5)}
    tree.monte_carlo(**options, trials=50, checkpoint=tmp_path / "run")
    resumed = tree.monte_carlo(**options, trials=120, checkpoint=tmp_path / "run")
    assert torch.equal(resumed.rank, tree.monte_carlo(**options, trials=120).rank)
    with pytest.raises(InputError, match="theta"):
        tree.monte_carlo(size=30, distance=Zipf(2.0, 5), checkpoint=tmp_path / "run")
    table = gpu_cascade.sweep(tree.monte_carlo, {"degree": [3, 4]}, **options, trials=120)
    assert table.detection_rate[0] == resumed.detection_rate
