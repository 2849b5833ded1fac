import math
import multiprocessing
import sys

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
    Poisson,
    SourceTracker,
    monte_carlo,
)
from gpu_cascade.errors import HorizonWarning
from gpu_cascade.simulation import batches
from gpu_cascade.stopping import FixedTime, VarianceRule
from tests.support import oracle

SIGMAS = 4
COLUMNS = (
    "source",
    "estimate",
    "stop_time",
    "stopped",
    "variance",
    "expected_loss",
    "distance",
    "affected",
)
MAY_NOT_STOP = pytest.mark.filterwarnings("ignore::gpu_cascade.errors.HorizonWarning")


def run(path, *arguments, **options):
    return monte_carlo(*arguments, device=path.device, backend=path.backend, **options)


def assert_identical(first, second, count=None):
    for name in COLUMNS:
        assert torch.equal(getattr(first, name)[:count], getattr(second, name)[:count]), name


def stepwise(rule):
    """The same rule as a function, which no kernel can apply by itself."""

    def decide(posterior):
        return rule(posterior)

    decide.site_cost = rule.site_cost
    return decide


def assert_mean_is_zero(samples):
    samples = np.asarray(samples, float)
    assert abs(samples.mean()) <= SIGMAS * stats.sem(samples) + 1e-6


@pytest.mark.parametrize(
    ("radius", "mean", "risk", "time"),
    [(30, 1.0, 20.6, 2.56), (30, 0.5, 48.3, 4.22), (10, 0.1, 137.4, 7.04)],
)
def test_the_variance_rule_matches_its_reference_figures(path, radius, mean, risk, time):
    """The figures come from 4,000 trials of another implementation, rounded."""
    space, trials = Lattice((101, 101)), 40_000 if path.backend == "numba" else 4000
    result = run(path, space, Gaussian(0, mean), prior=space.ball((50, 50), radius), trials=trials)
    summary, both = result.summary(), math.sqrt(1 + trials / 4000)
    assert abs(summary["risk"].mean - risk) < 3 * both * summary["risk"].se + 0.05
    assert abs(summary["stop_time"].mean - time) < 3 * both * summary["stop_time"].se + 0.005


@MAY_NOT_STOP
@pytest.mark.parametrize("periodic", [False, True])
@pytest.mark.parametrize(
    ("shape", "signal"),
    [
        ((45,), Gaussian(0, 0.5)),
        ((17, 19), Gaussian(3, 3, 2, 2.2)),
        ((17, 19), Gaussian(0, torch.linspace(0.05, 0.3, 19))),
        ((17, 19), Gaussian(0, torch.full((17, 19), 0.2).index_fill(0, torch.tensor(0), 50))),
        ((17, 19), Gaussian(0, torch.full((17, 19), 0.2).index_fill(0, torch.tensor(0), 1e4))),
        ((17, 19), Poisson(100, 102)),
        ((9, 8, 7), Bernoulli(0.3, 0.35)),
        ((9, 8, 7), (dist.Laplace(0.0, torch.ones(7)), dist.Laplace(0.1, 1.0))),
    ],
)
def test_a_trial_is_a_tracker_on_the_same_cascade(path, shape, signal, periodic):
    """Under a uniform prior the window is the lattice, so `Cascade` repeats a trial's frames."""
    space, rule = Lattice(shape, periodic), VarianceRule(0.1)
    result = run(path, space, signal, rule, trials=30, seed=5)
    cascade = Cascade(
        space,
        signal,
        result.source,
        seed=5,
        dtype=torch.float64,
        device=path.device,
        backend=path.backend,
    )
    tracker, running = SourceTracker(space, signal), torch.ones(30, dtype=torch.bool)
    for time, frame in enumerate(cascade.frames(result.stop_time.max().item() + 1)):
        posterior, ends = tracker.update(frame.cpu()), result.stop_time == time
        assert torch.equal(rule(posterior)[running], (ends & result.stopped)[running])
        np.testing.assert_allclose(
            result.variance[ends], posterior.variance[ends], rtol=2e-3, atol=1e-4
        )
        gaps = space.displacement(result.estimate[ends], posterior.mean[ends])
        np.testing.assert_allclose(gaps, 0, atol=5e-3)
        running &= ~ends
    apart = oracle.distances(shape, periodic, result.source)
    np.testing.assert_array_equal(
        result.affected, (apart <= result.stop_time.numpy()[:, None]).sum(1)
    )


@pytest.mark.parametrize("periodic", [False, True])
@pytest.mark.parametrize(
    ("shape", "centre", "signal"),
    [
        ((60,), (50,), Gaussian(0, 0.5)),
        ((40, 41), (20, 20), Poisson(2, 2.2)),
        ((30, 24), (3, 15), Gaussian(0, torch.linspace(0.01, 0.3, 24))),
        ((21, 14, 22), (10, 7, 1), Bernoulli(0.3, 0.33)),
        ((30, 24), (12, 15), (dist.Laplace(0.0, 1.0), dist.Laplace(0.2, 1.0))),
    ],
)
def test_posteriors_in_a_window_are_calibrated(path, shape, centre, signal, periodic):
    """They are only if noise, source and sums all agree about where each cell is."""
    space, seen = Lattice(shape, periodic), []

    def rule(posterior):
        seen[:] = [posterior]
        return FixedTime(6)(posterior)

    rule.site_cost, trials = 1.0, 400 if isinstance(signal, tuple) else 1000
    prior = space.ball(centre, 5) * torch.linspace(1, 3, shape[-1])
    result = run(path, space, signal, rule, prior, trials=trials, batch_size=trials)
    probs = seen[0].probs.cpu()
    assert (
        result.variance.mean()
        < 0.8 * run(path, space, signal, FixedTime(0), prior, trials=9).variance.mean()
    )
    assert_mean_is_zero(result.squared_error - result.variance)
    assert_mean_is_zero(probs[range(trials), *result.source.T] - probs.square().flatten(1).sum(1))


def test_sources_follow_the_prior():
    prior = torch.tensor([[0, 1, 0, 5, 0], [0, 0, 0, 0, 0], [0, 0, 2, 0.1, 3]], dtype=torch.float64)
    result = monte_carlo(Lattice((3, 5)), Gaussian(), FixedTime(0), prior, trials=50_000)
    counts = np.bincount(result.source.numpy() @ [5, 1], minlength=15).reshape(3, 5)
    assert (
        stats.chisquare(counts[prior > 0], (50_000 * prior / prior.sum())[prior > 0]).pvalue > 1e-4
    )


@MAY_NOT_STOP
@pytest.mark.parametrize(
    ("space", "signal", "radius"),
    [
        (Lattice((61, 61)), Gaussian(0, 0.3), 12),
        (Lattice((211, 223)), Gaussian(0, 1), None),
        (Lattice((31, 30), periodic=True), Poisson(1, 1.5), None),
        (Lattice((15, 15, 15)), Bernoulli(0.3, 0.4), 5),
        (Lattice((21, 21)), (dist.Cauchy(0.0, 1.0), dist.Cauchy(0.5, 1.0)), 6),
    ],
)
def test_a_trial_depends_only_on_the_seed_and_its_number(
    path, threads, monkeypatch, space, signal, radius
):
    prior = radius and space.ball([side // 2 for side in space.shape], radius)
    rng = torch.get_rng_state()
    threads(3)
    usual = run(path, space, signal, prior=prior, trials=60, seed=7)
    assert_identical(
        usual, run(path, space, signal, prior=prior, trials=12, seed=7, batch_size=1), 12
    )
    threads(1)
    assert_identical(usual, run(path, space, signal, prior=prior, trials=60, seed=7, batch_size=17))
    monkeypatch.setattr(batches, "_THREAD_BYTES", 25_000)  # batches split as windows grow
    monkeypatch.setattr(batches, "_DEVICE_BATCH_BYTES", 10**6)
    assert_identical(usual, run(path, space, signal, prior=prior, trials=60, seed=7))
    other = run(path, space, signal, prior=prior, trials=60, seed=7 + 2**32)
    assert not torch.equal(usual.source, other.source)
    assert torch.equal(torch.get_rng_state(), rng)


def test_trials_that_reach_the_horizon_say_so(path):
    space = Lattice((61, 61))
    arguments = space, Gaussian(0, 0.5), VarianceRule(), space.ball((30, 30), 15)
    full = run(path, *arguments, trials=200)
    with pytest.warns(HorizonWarning, match=f"{(full.stop_time > 3).sum()} of 200 trials"):
        cut = run(path, *arguments, trials=200, horizon=3)
    assert 0 < cut.unfinished < 200
    assert torch.equal(cut.stopped, full.stop_time <= 3)
    assert torch.equal(cut.stop_time, full.stop_time.clamp(max=3))


def test_a_fixed_time_past_the_diameter_is_reached(path):
    result = run(path, Lattice((3, 4)), Gaussian(), FixedTime(9, site_cost=0.5), trials=5)
    assert result.stopped.all()
    torch.testing.assert_close(result.cost, result.squared_error + 6)


def test_the_summary_has_students_intervals():
    result = monte_carlo(Lattice(201), Gaussian(0, 2), trials=30)
    samples = (result.variance + result.affected).double().numpy()
    risk = result.summary(0.9)["risk"]
    interval = stats.t.interval(0.9, 29, samples.mean(), stats.sem(samples))
    assert risk == pytest.approx((result.risk, result.risk_se, *interval))
    assert math.isnan(monte_carlo(Lattice(201), Gaussian(0, 2), trials=1).risk_se)


def risk_in_child(queue):
    space = Lattice((61, 61))
    prior = space.ball((30, 30), 9)
    queue.put(monte_carlo(space, Gaussian(), prior=prior, trials=5000, device="cpu").risk)


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
def test_threads_work_after_a_fork():
    context = multiprocessing.get_context("fork")
    risk_in_child(queue := context.Queue())
    child = context.Process(target=risk_in_child, args=(queue,), daemon=True)
    child.start()
    assert queue.get(timeout=60) == queue.get(timeout=60)
    child.join()


def test_progress_is_shown_on_a_terminal_only(capsys, monkeypatch):
    monte_carlo(Lattice(201), Gaussian(0, 2), trials=70)
    assert capsys.readouterr() == ("", "")
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    monte_carlo(Lattice(201), Gaussian(0, 2), trials=70)
    assert "70/70" in capsys.readouterr().err


def undecided(posterior):
    return True


undecided.site_cost = 1.0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"trials": 0}, "trials must be"),
        ({"trials": 10**13}, "GiB of memory"),
        ({"space": Lattice((10**5,) * 3)}, "GiB of memory"),
        ({"seed": -1}, "seed must be"),
        ({"seed": 2**64}, "seed must be"),
        ({"horizon": -1}, "horizon must be"),
        ({"batch_size": 0}, "batch_size must be"),
        ({"device": "cuda:99"}, "not available"),
        ({"device": "gpu"}, "unknown device"),
        ({"rule": VarianceRule}, "rule must be"),
        ({"rule": undecided}, "must return one bool a trial"),
        ({"prior": torch.zeros(9)}, "prior is empty"),
        ({"prior": torch.ones(2, 9)}, "without batch axes"),
    ],
)
def test_bad_input(options, message):
    with pytest.raises(InputError, match=message):
        monte_carlo(**{"space": Lattice(9), "signal": Gaussian()} | options)
