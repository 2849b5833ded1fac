from math import sqrt

import networkx as nx
import numpy as np
import pytest
import torch
from scipy.spatial.distance import cdist
from scipy.special import softmax

from gpu_cascade import (
    Bernoulli,
    Cascade,
    Gaussian,
    InputError,
    Lattice,
    LogRatio,
    Network,
    RoundLattice,
    Sites,
    SourceTracker,
    certify,
    compare,
    fit_optimal,
    monte_carlo,
    stopping,
)
from gpu_cascade.model.spaces import pairwise
from tests.support.histories import regular_tree

RANDOM = np.random.default_rng(0)
GRAPH = nx.connected_watts_strogatz_graph(40, 4, 0.2, seed=0)
nx.set_edge_attributes(GRAPH, {edge: RANDOM.uniform(0.3, 2) for edge in GRAPH.edges}, "km")
ISLANDS = nx.disjoint_union(nx.path_graph(12), nx.cycle_graph(9))
POINTS, PLACES = (
    RANDOM.uniform(0, 6, (35, 2)),
    RANDOM.uniform((60, 179.95), (60.05, 180.05), (35, 2)),
)
CELLS = np.indices((5, 7)).reshape(2, -1).T


def haversine(one, other):
    (lat0, lon0), (lat1, lon1) = np.radians(one), np.radians(other)
    inner = (
        np.sin((lat1 - lat0) / 2) ** 2
        + np.cos(lat0) * np.cos(lat1) * np.sin((lon1 - lon0) / 2) ** 2
    )
    return 2 * 6371.0088 * np.arcsin(sqrt(inner))


def wrapped(one, other):
    return np.hypot(*np.minimum(abs(one - other), (5, 7) - abs(one - other)))


CASES = {
    "hops": (lambda: Network(GRAPH), nx.floyd_warshall_numpy(GRAPH, weight=None)),
    "lengths": (lambda: Network(GRAPH, "km"), nx.floyd_warshall_numpy(GRAPH, weight="km")),
    "islands": (lambda: Network(ISLANDS), nx.floyd_warshall_numpy(ISLANDS)),
    "plane": (lambda: Sites(POINTS), cdist(POINTS, POINTS)),
    "globe": (lambda: Sites(PLACES, lat_lon=True), cdist(PLACES, PLACES, haversine)),
    "round": (lambda: RoundLattice((5, 7)), cdist(CELLS, CELLS)),
    "round torus": (lambda: RoundLattice((5, 7), periodic=True), cdist(CELLS, CELLS, wrapped)),
}


@pytest.mark.parametrize("block", [2**24, 400, 50], ids=["whole", "losses kept", "in blocks"])
@pytest.mark.parametrize("name", CASES)
def test_the_tracker_equals_brute_force(path, monkeypatch, name, block):
    monkeypatch.setattr(pairwise, "_BLOCK", block)
    monkeypatch.setattr(pairwise, "_DENSE", 0.6)  # so that small balls are listed pair by pair
    space, distances = CASES[name][0](), CASES[name][1]
    random, count = np.random.default_rng(1), len(distances)
    prior = random.random(count) * (np.arange(count) % 9 > 0)
    tracker = SourceTracker(
        space, LogRatio(), prior.reshape(space.shape), speed=0.8, backend=path.backend
    )
    logs, before, gaps = np.zeros((2, count)), 0, distances.clip(max=space.diameter + 1)
    for time in 0, 1, 2.5, 4, 30:
        frame = random.normal(size=(2, count)) * np.where(random.random(count) < 0.1, np.nan, 0.6)
        found = tracker.update(torch.tensor(frame, device=path.device).view(2, *space.shape), time)
        balls = distances <= 0.8 * time
        logs += np.nan_to_num(frame) @ balls
        probs = softmax(logs, 1) * prior / (softmax(logs, 1) @ prior)[:, None]
        for ours, exact in [
            (found.probs.flatten(1), probs),
            (found.variance, (probs @ gaps**2).min(1)),
            (found.expected_distance, (probs @ gaps).min(1)),
            (space.flat(found.median), (probs @ gaps).argmin(1)),
            (space.flat(found.estimate("squared")), (probs @ gaps**2).argmin(1)),
            (found.likeliest_ball(2).outside, 1 - (probs @ (distances <= 2)).max(1)),
            (found.affected, probs @ balls.sum(1)),
            (found.newly_affected, probs @ (balls.sum(1) - before)),
        ]:
            assert ours.numpy(force=True) == pytest.approx(exact, abs=1e-9)
        before = balls.sum(1)


@pytest.mark.parametrize("periodic", [False, True])
@pytest.mark.parametrize("shape", [(41,), (1, 19), (37, 23), (3, 41), (7, 21, 19)])
def test_round_balls_of_any_size_hold_the_right_sites(path, shape, periodic):
    space, random = RoundLattice(shape, periodic), np.random.default_rng(0)
    gaps = np.abs((cells := np.indices(shape).reshape(len(shape), -1))[..., None] - cells[:, None])
    gaps = np.minimum(gaps, np.reshape(shape, (-1, 1, 1)) - gaps) if periodic else gaps
    distances, prior = np.linalg.norm(gaps, axis=0), space.ball([0] * len(shape), 17)
    for radius in 1.2, 1.5, 5, 11.3, 29:
        frame = random.normal(size=(2, space.size))
        frame[1, 5] = 1e9 * (radius == 5)
        tracker = SourceTracker(space, LogRatio(), prior, backend=path.backend)
        found = tracker.update(torch.tensor(frame, device=path.device).view(2, *shape), radius)
        logs = np.where(prior.flatten(), frame @ (distances <= radius), -np.inf)
        assert np.abs(found.probs.flatten(1).numpy(force=True) - softmax(logs, 1)).max() < 1e-5


@pytest.mark.parametrize("fields", [1, 4, 5, 37])
def test_any_batch_of_scattered_sites_equals_matrices(path, fields):
    frames = np.random.default_rng(0).normal(size=(fields, 35))
    tracker = SourceTracker(Sites(POINTS), LogRatio(), backend=path.backend)
    found = tracker.update(torch.tensor(frames, device=path.device), 2).probs.numpy(force=True)
    assert found == pytest.approx(softmax(frames @ (CASES["plane"][1] <= 2), 1), abs=1e-12)


@pytest.mark.parametrize("name", ["hops", "round"])
def test_a_spike_keeps_to_its_own_balls_and_gradients_flow(name):
    space, distances = CASES[name][0](), CASES[name][1]
    frame = torch.tensor(np.random.default_rng(0).normal(size=space.size), requires_grad=True)
    spiked = frame + 1e30 * (torch.arange(space.size) == 3)
    found = SourceTracker(space, LogRatio()).update(spiked.view(space.shape), 2)
    logs = np.where(
        distances[3] <= 2,
        np.delete(distances <= 2, 3, 1) @ np.delete(frame.detach().numpy(), 3),
        -np.inf,
    )
    assert found.probs.detach().flatten().numpy() == pytest.approx(softmax(logs), abs=1e-9)

    def variance(values):
        return SourceTracker(space, LogRatio()).update(values.view(space.shape), 1).variance

    assert torch.autograd.gradcheck(variance, frame)


def test_a_grid_graph_gives_the_lattices_answers(path):
    lattice, graph, signal = Lattice((9, 8)), Network(nx.grid_2d_graph(9, 8)), Gaussian(0, 1)
    trackers = [SourceTracker(space, signal, backend=path.backend) for space in (lattice, graph)]
    for frame in Cascade(lattice, signal, (2, 5), device=path.device).frames(5):
        one, other = trackers[0].update(frame), trackers[1].update(frame.flatten())
        assert torch.allclose(one.probs.flatten(), other.probs, atol=1e-5)
        assert graph.names[other.estimate()] == tuple(one.median.tolist())
    rule = stopping.VarianceRule(0.1, objective="distance")
    one, other = (
        monte_carlo(x, signal, rule, trials=300, **path._asdict()) for x in (lattice, graph)
    )
    assert (one.cost - other.cost).abs().gt(1e-3).float().mean() < 0.02  # rounding may tip a stop


def test_a_ball_of_radius_0_holds_its_site_where_subnormals_are_flushed():
    frames = torch.linspace(-3, 3, 7 * 35, dtype=torch.float64).view(7, 35)
    torch.set_flush_denormal(True)
    try:
        found = SourceTracker(Sites(POINTS), LogRatio()).update(frames).probs
    finally:
        torch.set_flush_denormal(False)
    torch.testing.assert_close(found, frames.softmax(1))


def test_a_round_estimate_is_the_first_that_ties_and_is_the_callers_own():
    found = SourceTracker(RoundLattice(6), Gaussian()).update(torch.tensor([0.0, 1, 2, 2, 1, 0]))
    assert found.estimate().add_(5).tolist() == [7]
    assert found.variance == pytest.approx(found.probs @ (torch.arange(6.0) - 2).square())


def test_the_mean_of_sites_is_in_their_coordinates():
    frame = torch.tensor([0.0, 0, -99])
    across = Sites([[10, 179], [10, -179], [0, 0]], lat_lon=True)
    assert SourceTracker(across, LogRatio()).update(frame).mean.abs().tolist() == pytest.approx(
        [10, 180], abs=0.01
    )
    assert SourceTracker(Sites([[0, 0], [2, 4], [9, 9]]), LogRatio()).update(
        frame
    ).mean.tolist() == [1, 2]


@pytest.mark.parametrize("name", ["lengths", "globe", "round"])
def test_every_rule_runs_and_expected_losses_are_true(name):
    space, signal = CASES[name][0](), Bernoulli(0.1, 0.7)
    rules = {
        "variance": stopping.VarianceRule(0.1),
        "confidence": stopping.ConfidenceRule(2, 0.3),
        "fixed": stopping.FixedTime(2, objective="distance"),
    }
    with pytest.warns(UserWarning, match="horizon"):
        results = compare(space, signal, rules, trials=3000, horizon=2)
    for result in results.values():
        gaps = (result.loss - result.expected_loss).double()
        assert abs(gaps.mean()) < 4 * gaps.std() / sqrt(len(gaps))
    sources, distances = space.flat(results["fixed"].source), CASES[name][1]
    assert results["fixed"].affected.tolist() == (distances[sources] <= 2).sum(1).tolist()
    assert monte_carlo(space, signal, stopping.LookaheadRule(2, 0.1), trials=5).stop_time.max() <= 2


@pytest.mark.slow
def test_the_optimal_rule_on_a_regular_tree_is_certified(tmp_path):
    space = Network.regular_tree(3, 5)
    assert nx.is_isomorphic(nx.Graph(space.graph.arcs.matrix()), regular_tree(3, 5))
    model = {"space": space, "signal": Gaussian(0, 1), "prior": space.ball([0], 3)}
    fit_optimal(**model, site_cost=0.05).save(tmp_path / "rule.json")
    rule = stopping.OptimalRule.load(tmp_path / "rule.json")
    assert rule.objective == "distance"
    assert certify(**model, rule=rule, paths=3000, rollouts=256).gap < 0.02
    with pytest.raises(InputError, match="another space"):
        monte_carlo(Network(nx.path_graph(space.size)), Gaussian(0, 1), rule)


def test_built_in_rules_take_the_objective_of_their_space():
    def run(rule):
        return monte_carlo(space, Gaussian(0, 2), rule, trials=50)

    space = Network.regular_tree(3, 3)
    default, plain = run(None), run(stopping.VarianceRule())
    assert (
        default.objective == plain.objective == run(stopping.FixedTime(1)).objective == "distance"
    )
    assert torch.equal(default.stop_time, plain.stop_time)
    assert run(stopping.VarianceRule(objective="squared")).objective == "squared"
    posterior = SourceTracker(space, Gaussian()).update(torch.zeros(space.size))
    cost = float(posterior.expected_distance + posterior.variance) / 2
    assert stopping.VarianceRule(cost)(posterior)
    assert not stopping.VarianceRule(cost, objective="squared")(posterior)


def test_a_saved_state_needs_its_own_space():
    tracker, frames = SourceTracker(Sites(POINTS), Gaussian(), speed=0.7), torch.randn(3, 35)
    tracker.update(frames[0]), tracker.update(frames[1])
    resumed = SourceTracker(Sites(POINTS), Gaussian(), speed=0.7)
    resumed.load_state_dict(state := tracker.state_dict())
    assert torch.allclose(resumed.update(frames[2]).probs, tracker.update(frames[2]).probs)
    for other in Sites(POINTS * 2), Lattice(35):
        with pytest.raises(InputError, match="the state"):
            SourceTracker(other, Gaussian(), speed=0.7).load_state_dict(state)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: Sites([1, 2]), "sites, axes"),
        (lambda: Sites([[0, np.nan]]), "finite"),
        (lambda: Sites([[120, 30]], lat_lon=True), "latitude"),
        (lambda: Sites(POINTS, names="ab"), "35 labels"),
        (lambda: Network(nx.Graph([(0, 1, {"km": 0})]), "km"), "above 0"),
        (lambda: Network.regular_tree(3, 90), "memory"),
        (lambda: SourceTracker(GRAPH, Gaussian()), "Network"),
    ],
)
def test_bad_spaces_are_refused(call, cause):
    with pytest.raises(InputError, match=cause):
        call()
