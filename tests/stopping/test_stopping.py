import json
from functools import cache

import numpy as np
import pytest
import torch
from scipy import stats
from torch import distributions as dist

from gpu_cascade import (
    Bernoulli,
    Cascade,
    Gaussian,
    InputError,
    Lattice,
    LogRatio,
    Poisson,
    SourceTracker,
    certify,
    compare,
    fit_optimal,
    monte_carlo,
)
from gpu_cascade.stopping import ConfidenceRule, FixedTime, LookaheadRule, OptimalRule, VarianceRule
from gpu_cascade.stopping.rollouts import Futures
from tests.stopping.test_monte_carlo import SIGMAS, assert_identical, assert_mean_is_zero
from tests.support import oracle
from tests.support.induction import Induction
from tests.tracking.test_tracker import noise

pytestmark = pytest.mark.filterwarnings("ignore::gpu_cascade.errors.HorizonWarning")

TINY = {  # shape, sources, p0, p1, cost, horizon, objective
    "line": ((31,), [(12,), (14,), (19,)], 0.3, 0.6, 0.35, 7, "squared"),
    "plane": ((15, 15), [(5, 5), (6, 9), (9, 6)], 0.35, 0.5, 0.075, 5, "squared"),
    "distance": ((15, 15), [(5, 5), (6, 9), (9, 6)], 0.4, 0.6, 0.075, 5, "distance"),
    "borders": ((6, 7), [(0, 0), (1, 5), (4, 3)], 0.4, 0.65, 0.3, 4, "squared"),
}


@cache
def tiny(name):
    shape, sources, p0, p1, cost, horizon, objective = TINY[name]
    prior = torch.zeros(shape, dtype=torch.bool)
    prior[*torch.tensor(sources).T] = True
    model = {"space": Lattice(shape), "signal": Bernoulli(p0, p1), "prior": prior}
    return Induction(*TINY[name]), model, {"site_cost": cost, "objective": objective}, horizon


def where(path):
    return {"device": path.device, "backend": path.backend}


def tracked(path, name, count=600):
    """Frames of random cascades, and a live tracker's posteriors after each."""
    _, model, _, horizon = tiny(name)
    sources = np.array(TINY[name][1])[np.arange(count) % 3]
    frames = list(Cascade(model["space"], model["signal"], sources).frames(horizon + 1))
    tracker = SourceTracker(**model, backend=path.backend)
    return [f.numpy() for f in frames], [tracker.update(f.to(path.device)) for f in frames]


def first(stops):
    return np.argmax([*stops[:-1], np.ones_like(stops[0])], 0)


def stop_times(rule, posteriors):
    return first([rule(posterior).cpu().numpy() for posterior in posteriors])


@pytest.mark.parametrize("name", ["line", "plane", "distance"])
def test_corollary_1_holds_path_by_path(path, name):
    (exact, _, costs, horizon), (frames, posteriors) = tiny(name), tracked(path, name)
    best = first(exact.along(exact.optimal()[1], frames) >= 0)
    tight, usual = (stop_times(VarianceRule(**costs, tight=t), posteriors) for t in (True, False))
    assert len(set(best)) > 2
    assert (best <= tight).all()
    assert (best < tight).any()
    assert (tight <= usual).all()
    for end in (2, horizon):
        margins = exact.along(exact.lookahead(end), frames)
        assert (first(margins >= 0) <= best).all()
        found = stop_times(LookaheadRule(end, **costs), posteriors)
        clear = (np.abs(margins[:-1]) > 0.1 * exact.along(exact.loss, frames)[:end]).all(0)
        assert clear.mean() > 0.3
        assert (found == first(margins >= 0))[clear].mean() > 0.98
        assert (found <= best).mean() > 0.98


@pytest.mark.parametrize("name", TINY)
def test_rollouts_estimate_the_exact_cost_of_going_on_without_bias(path, name):
    (exact, _, costs, _), (frames, posteriors) = tiny(name), tracked(path, name)
    futures = Futures(FixedTime(3, **costs), 3, most=64)
    keys = torch.arange(600, device=path.device) * 7919
    found = futures.extra_cost(posteriors[1], keys >= 0, keys).cpu().numpy()
    expected = exact.along(exact.lookahead(3), frames)[1]
    assert_mean_is_zero(found - expected)
    assert_mean_is_zero((found - expected) * np.sign(expected))
    assert np.corrcoef(found, expected)[0, 1] > 0.8


@pytest.mark.parametrize("name", TINY)
def test_the_fitted_rule_is_within_1_percent_and_its_bound_is_below_the_optimum(
    request, path, name
):
    if path.backend != "numba" and path.device.type == "cpu" and not request.config.option.slow:
        pytest.skip("needs --slow")
    exact, model, costs, horizon = tiny(name)
    least, rule = exact.optimal()[0], fit_optimal(**model, **costs, horizon=horizon, **where(path))
    found = certify(**model, rule=rule, trials=400_000, **where(path))
    assert least - SIGMAS * found.risk.se < found.risk.mean < 1.01 * least
    assert found.lower_bound.mean < least + SIGMAS * found.lower_bound.se
    assert found.interval[0] <= least
    assert found.gap < 0.02
    tight = VarianceRule(**costs, tight=True)
    assert monte_carlo(**model, rule=tight, horizon=horizon, trials=50_000).risk > 1.015 * least


@pytest.mark.parametrize("name", TINY)
@pytest.mark.parametrize("scale", [0, 3])
@pytest.mark.slow
def test_the_bound_is_valid_however_bad_the_rule(name, scale):
    exact, model, costs, horizon = tiny(name)
    fitted, least = fit_optimal(**model, **costs, horizon=horizon, paths=3000), exact.optimal()[0]
    stages = tuple(stage._replace(costs=scale * stage.costs) for stage in fitted.stages)
    found = certify(**model, rule=OptimalRule(fitted.model, horizon, stages, **costs))
    assert found.risk.low > 1.01 * least
    assert found.lower_bound.mean < least + SIGMAS * found.lower_bound.se


def test_the_interval_allows_for_rare_and_dear_mistakes():
    """One well-watched site is almost sure, and the tight rule wastes much on the rare others."""
    space, means = Lattice((31, 31)), torch.full((31, 31), 0.03)
    prior = space.ball((18, 18), 12) * 1e-6
    prior[0, 0], means[0, 0] = 1, 10
    model = {"space": space, "signal": Gaussian(0, means), "prior": prior}
    tight = OptimalRule(fit_optimal(**model, paths=1).model, space.diameter, (), 1.0)
    found = certify(**model, rule=tight, paths=200)
    at_once = monte_carlo(**model, rule=FixedTime(0), trials=100_000).risk
    assert found.regret.mean == 0
    assert found.interval[0] < at_once < found.risk.low


def weak():
    space = Lattice((61, 61))
    return {"space": space, "signal": Gaussian(0, 0.1), "prior": space.ball((30, 30), 10)}


def test_the_optimal_rule_stops_at_once_where_the_variance_rule_costs_3_times_more():
    rules = {"best": fit_optimal(**weak(), paths=3000), "T+": VarianceRule()}
    table = compare(
        **weak(), rules=rules | {"tight": VarianceRule(tight=True)}, trials=4000
    ).table()
    assert table.stop_time[0] == 0
    assert list(table.risk) == pytest.approx([37.8, 137.4, 126.5], rel=0.02)


def test_a_saved_rule_decides_alike_and_only_for_its_own_model(tmp_path):
    rule, file = fit_optimal(**weak(), site_cost=0.1, paths=3000), tmp_path / "rule.json"
    rule.save(file)
    loaded = OptimalRule.load(file)
    assert_identical(*(monte_carlo(**weak(), rule=r, trials=300) for r in (rule, loaded)))
    for change in {"signal": Gaussian(0, 0.2)}, {"prior": None}:
        with pytest.raises(InputError, match="was fitted for"):
            monte_carlo(**weak() | change, rule=loaded)
    for options, time, cause in [
        ({"signal": Poisson(1, 2)}, 0, "signal.type Gaussian"),
        ({"speed": 2}, 0, "speed of 1"),
        ({}, 0.5, "whole times"),
    ]:
        with pytest.raises(InputError, match=cause):
            loaded(SourceTracker(**weak() | options).update(torch.zeros(61, 61), time))

    content = json.loads(file.read_text())
    for change in {"format": 2}, {"stages": [[1, 2, 3]]}, {"site_cost": "x"}, {"model": 5}:
        file.write_text(json.dumps(content | change))
        with pytest.raises(InputError, match="not a usable optimal rule"):
            OptimalRule.load(file)


def test_rule_format_1_opens(tmp_path):
    signal = {"type": "Gaussian", "mean0": 0, "mean1": 1, "std": 1, "std1": 1}
    model = {"space": {"type": "Lattice", "shape": [9], "periodic": False}, "signal": signal}
    low = [int(np.float32(x).view(np.int32)) for x in (4, 0.125)]
    costs = [[9 * (k >= 32)] * 32 for k in range(64)]  # stop from a variance of 6 on
    content = {"format": 1, "site_cost": 0.01, "objective": "squared", "horizon": 8, "model": model}
    (file := tmp_path / "rule.json").write_text(
        json.dumps(content | {"stages": [[low, [2**17] * 2, costs]]})
    )
    frames = torch.zeros(2, 9).index_fill(1, torch.tensor(4), 2) * torch.tensor([[0], [1]])
    posterior = SourceTracker(Lattice(9), Gaussian()).update(frames)
    assert OptimalRule.load(file)(posterior).tolist() == [True, False]


@pytest.mark.parametrize(
    ("space", "signal"),
    [(Lattice((17, 19)), Gaussian(0, 0.5)), (Lattice((7, 6, 7), periodic=True), Poisson(1, 1.7))],
)
def test_a_comparison_gives_each_rule_the_trials_it_has_alone(path, space, signal):
    rules = {
        "optimal": fit_optimal(space, signal, site_cost=0.2, paths=500, **where(path)),
        "lookahead": LookaheadRule(3, 0.2, rollouts=24),
        "confidence": ConfidenceRule(1, 0.2),
        "median": VarianceRule(0.1, objective="distance"),
        "fixed": FixedTime(1),
    }
    together = compare(space, signal, rules, trials=12, **where(path))
    for name, rule in rules.items():
        alone = monte_carlo(space, signal, rule, trials=12, batch_size=5, **where(path))
        assert_identical(together[name], alone)
    paired = (together["lookahead"].expected_cost - together["optimal"].expected_cost).numpy()
    row = together.table().iloc[1]
    assert (row.excess, row.excess_se) == pytest.approx(
        (paired.mean(), stats.sem(paired)), abs=1e-5
    )


@pytest.mark.parametrize(
    ("space", "signal", "rule"),
    [
        (Lattice((25, 27)), Gaussian(0, 0.6), ConfidenceRule(0, 0.2)),
        (Lattice((21, 21), periodic=True), Bernoulli(0.3, 0.55), ConfidenceRule(3, 0.1)),
        (Lattice((9, 9, 9)), Poisson(2, 2.8), ConfidenceRule(2, 0.3, objective="distance")),
    ],
)
def test_the_confidence_rule_errs_as_often_as_it_says_and_sets_cover(path, space, signal, rule):
    trials = 20_000 if path.backend == "numba" else 2000
    result = monte_carlo(space, signal, rule, trials=trials, **where(path))
    misses = (result.distance > rule.distance).double().mean()
    assert rule.alpha / 5 < misses < rule.alpha + SIGMAS * (rule.alpha / trials) ** 0.5
    assert_mean_is_zero(result.loss - result.expected_loss)

    sources, tracker = result.source[:2000], SourceTracker(space, signal, backend=path.backend)
    for frame in Cascade(space, signal, sources, seed=1, **where(path)).frames(4):
        posterior = tracker.update(frame)
        inside = posterior.credible_set(0.8)
        stated = (posterior.probs * inside).flatten(1).sum(1).cpu()
        assert stated.min() > 0.8 - 1e-5
        assert_mean_is_zero(inside.cpu()[range(2000), *sources.T].float() - stated)


@pytest.mark.parametrize("periodic", [False, True])
@pytest.mark.parametrize("shape", [(12,), (1, 9), (8, 11), (5, 4, 6)], ids=str)
@pytest.mark.parametrize("share", [0.2, 1])
def test_medians_losses_and_balls_equal_the_oracle(path, shape, periodic, share):
    space, rng = Lattice(shape, periodic), np.random.default_rng(0)
    prior = (rng.random(shape) < share) | (np.arange(space.size) == 5).reshape(shape)
    tracker = SourceTracker(space, LogRatio(), prior, speed=1.5, backend=path.backend)
    posterior = tracker.update(3 * noise(6, *shape).to(path.device), time=1)
    probs, apart = posterior.probs.flatten(1).cpu().numpy(), oracle.distances(shape, periodic)

    def at(table, sites):
        return table[range(6), np.ravel_multi_index(sites.cpu().numpy().T, shape)]

    def check(found, expected):
        np.testing.assert_allclose(found.cpu(), expected, atol=1e-9)

    check(posterior.expected_distance, (probs @ apart).min(1))
    check(posterior.expected_distance, at(probs @ apart, posterior.median))
    check(posterior.expected_loss("distance", posterior.mode), at(probs @ apart, posterior.mode))
    check(posterior.expected_loss("squared", posterior.mean), posterior.variance.cpu())
    check(posterior.mode_probability, probs.max(1))
    check(posterior.next_affected, probs @ ((apart > 1) & (apart <= 3)).sum(1))
    for radius in (0, 1, 4, 99):
        centre, outside = posterior.likeliest_ball(radius)
        misses = probs @ (apart > radius)
        likely = misses.min(1) < 0.5
        check(outside[likely], misses.min(1)[likely])
        assert (outside.cpu().numpy() >= at(misses, centre) - 1e-9).all()
        check(outside[likely], at(misses, centre)[likely])


def test_lookahead_follows_a_live_trackers_speed_clock_and_signal(path):
    """Against futures that a tracker reads, from a posterior that is nearly its prior."""
    space, signal = Lattice((13, 14)), (dist.Laplace(0.0, 1.0), dist.Laplace(0.4, 1.0))
    prior, count = space.ball((6, 6), 2), 400
    tracker = SourceTracker(space, signal, prior, speed=2, backend=path.backend)
    start = tracker.update(torch.full((count, 13, 14), torch.nan, device=path.device), time=0.25)
    keys = torch.arange(count, device=path.device)
    found = Futures(FixedTime(2, 0.01), 2, 24).extra_cost(start, keys < 20, keys)[:20]
    cascade = Cascade(space, signal, prior.nonzero()[np.arange(count) % 13], device=path.device)
    last = [tracker.update(cascade.frame(radius)) for radius in (2, 4)][-1]
    expected = last.variance + 0.01 * (last.affected - start.affected) - start.variance
    assert stats.ttest_ind(found.cpu(), expected.cpu(), equal_var=False).pvalue > 1e-4
    assert start.affected_by(2)[0].item() == pytest.approx(40)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: VarianceRule(0), "site_cost must be"),
        (lambda: VarianceRule(objective="l1"), "objective must be"),
        (lambda: ConfidenceRule(-1), "distance must be"),
        (lambda: ConfidenceRule(1, 5), "alpha must be"),
        (lambda: LookaheadRule(2.5), "time must be"),
        (lambda: LookaheadRule(2, rollouts=1), "rollouts must be"),
        (lambda: fit_optimal(**weak(), paths=10**12), "GiB of memory"),
        (lambda: fit_optimal(Lattice(9), LogRatio()), "cannot be simulated"),
        (lambda: certify(**weak(), rule=VarianceRule()), "takes a rule from fit_optimal"),
        (lambda: compare(**weak(), rules=[VarianceRule()]), "must be a dict"),
    ],
)
def test_bad_input(make, message):
    with pytest.raises(InputError, match=message):
        make()
