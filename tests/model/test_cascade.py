"""The simulator's noise. Each statistical check would fail by chance once in 10,000 seeds."""

import math

import numpy as np
import pytest
import torch
from scipy import stats
from torch import distributions as dist

from gpu_cascade import Bernoulli, Cascade, Gaussian, InputError, Lattice, LogRatio, Poisson
from gpu_cascade.kernels.keys import LARGEST_NORMAL, poisson_gap, word
from tests.support import oracle

ALPHA = 1e-4


def cascade(path, space, signal, source, **options):
    return Cascade(space, signal, source, device=path.device, backend=path.backend, **options)


def assert_follows(samples, law):
    """Chi-squared over bins that reach as far into both tails as the sample allows."""
    tail = np.geomspace(20 / len(samples), 0.02, 8)
    edges = np.unique(law.ppf([*tail, *np.linspace(0.04, 0.96, 40), *(1 - tail)]))
    edges = edges[law.cdf(edges) < 1]
    counts = np.bincount(np.searchsorted(edges, samples), minlength=len(edges) + 1)
    expected = len(samples) * np.diff([0, *law.cdf(edges), 1])
    assert stats.chisquare(counts, expected).pvalue > ALPHA


def test_words_are_splitmix64():
    reference = [6457827717110365317, 3203168211198807973, 9817491932198370423]  # seed 1234567
    assert (
        word(torch.tensor(1234567), torch.arange(3)).numpy().view(np.uint64).tolist() == reference
    )


@pytest.mark.parametrize(
    ("signal", "q0", "q1"),
    [
        (Gaussian(0, 0.5), stats.norm(), stats.norm(0.5)),
        (Gaussian(1e6, 1e6 - 1, 0.01, 3), stats.norm(1e6, 0.01), stats.norm(1e6 - 1, 3)),
        (Bernoulli(1e-3, 0.8), stats.bernoulli(1e-3), stats.bernoulli(0.8)),
        (Poisson(0.2, 5), stats.poisson(0.2), stats.poisson(5)),
        (Poisson(64, 30), stats.poisson(64), stats.poisson(30)),
        (Poisson(65, 1e7), stats.poisson(65), stats.poisson(1e7)),
        (Poisson(65, 900), stats.poisson(65), stats.poisson(900)),
        (Poisson(3, 1000), stats.poisson(3), stats.poisson(1000)),
        ((dist.Gamma(2.0, 1.0), dist.Exponential(2.0)), stats.gamma(2), stats.expon(scale=0.5)),
        ((dist.Laplace(0.0, 2.0), dist.Cauchy(1.0, 3.0)), stats.laplace(0, 2), stats.cauchy(1, 3)),
        (
            (dist.LogNormal(0.0, 1.0), dist.Weibull(1.0, 3.0)),
            stats.lognorm(1),
            stats.weibull_min(3),
        ),
    ],
)
def test_readings_follow_q0_outside_the_ball_and_q1_inside(path, signal, q0, q1):
    run = cascade(path, Lattice((1001, 1003)), signal, (500, 480), dtype=torch.float64)
    frame, affected = run.frame(450).cpu().numpy(), run.affected(450).cpu().numpy()
    assert_follows(frame[~affected], q0)
    assert_follows(frame[affected], q1)


@pytest.mark.parametrize("rate", [64.01, 64.5, 100, 900, 1e5])
def test_the_series_for_large_rates_is_within_three_millionths_of_poissons_law(rate):
    normals = np.linspace(-LARGEST_NORMAL, LARGEST_NORMAL, 10**6)
    counts = rate + poisson_gap(normals, math.sqrt(rate))
    whole = np.arange(math.ceil(counts[0]), math.floor(counts[-1]))
    masses = np.diff(stats.norm.cdf(np.interp(whole, counts, normals)))
    assert (np.diff(counts) > 0).all()
    assert oracle.total_variation(masses, stats.poisson.pmf(whole[:-1], rate)) < 3e-6


def test_a_subclass_is_not_drawn_from_its_parents_quantiles():
    class Delayed(dist.Exponential):
        def rsample(self, shape=()):
            return super().rsample(shape) + 5

    frame = Cascade(Lattice(99), (Delayed(1.0), Delayed(2.0)), [9]).frame(3)
    assert frame.min() >= 5


def test_per_site_parameters_reach_their_sites(path):
    rates = np.linspace(0.5, 9, 35).reshape(5, 7)
    run = cascade(path, Lattice((5, 7)), Poisson(rates, 3 * rates), [(2, 2)] * 4000)
    means = np.where(
        oracle.distances((5, 7), centres=[(2, 2)]).reshape(5, 7) <= 2, 3 * rates, rates
    )
    scores = (run.frame(2).mean(0).cpu().numpy() - means) / np.sqrt(means / 4000)
    assert np.abs(scores).max() < stats.norm.isf(ALPHA / 70)


@pytest.mark.parametrize("signal", [Gaussian(0, 1e-9), Bernoulli(0.5, 0.5 + 1e-9)])
def test_noise_is_independent_across_sites_frames_trials_and_seeds(path, signal):
    runs = [cascade(path, Lattice(512), signal, [[0]] * 64, seed=seed) for seed in (0, 1, 2, 2**32)]
    values = np.array([[frame.cpu().numpy() for frame in run.frames(16)] for run in runs], float)
    for series in [values] + [values**2] * isinstance(signal, Gaussian):
        spectrum = np.fft.fftn((series - series.mean()) / series.std())
        # Circular autocorrelations at every lag, in standard errors; a lag and its opposite tie.
        scores = np.fft.ifftn(np.abs(spectrum) ** 2).real / math.sqrt(series.size)
        own_opposites = tuple(slice(None, None, side // 2) for side in series.shape)
        scores[own_opposites] /= math.sqrt(2)
        assert np.abs(scores.ravel()[1:]).max() < stats.norm.isf(ALPHA / series.size)


def test_the_two_normals_from_one_word_are_jointly_uniform(path):
    frame = cascade(path, Lattice(2**21), Gaussian(0, 1e-9), [0]).frame(0).cpu().numpy()
    first, second = stats.norm.cdf(frame.reshape(-1, 2, 16)).swapaxes(0, 1).reshape(2, -1)
    counts, *_ = np.histogram2d(first, second, bins=32, range=[(0, 1)] * 2)
    assert stats.chisquare(counts.ravel()).pvalue > ALPHA


@pytest.mark.parametrize("periodic", [False, True])
@pytest.mark.parametrize("shape", [(19,), (6, 9), (4, 7, 5)], ids=str)
def test_the_affected_sites_are_the_ball(path, shape, periodic):
    run = cascade(path, Lattice(shape, periodic), Gaussian(0, 100), oracle.sites(shape), speed=1.5)
    for time, frame in enumerate(run.frames(10)):
        expected = oracle.distances(shape, periodic) <= 1.5 * time
        np.testing.assert_array_equal((frame > 50).flatten(1).cpu(), expected)
        np.testing.assert_array_equal(run.affected(time).flatten(1).cpu(), expected)


@pytest.mark.parametrize(
    "signal", [Gaussian(0, 1, 1, 2), Bernoulli(0.1, 0.6), Poisson(2, 9), Poisson(60, 70)]
)
def test_both_paths_draw_the_same_numbers(device, signal):
    space, sources = Lattice((33, 47)), [(3, 4), (30, 20)]
    tuned = Cascade(space, signal, sources, seed=2**64 - 1, backend="numba").frame(9)
    plain = Cascade(space, signal, sources, seed=2**64 - 1, backend="torch", device=device).frame(9)
    torch.testing.assert_close(plain.cpu(), tuned, atol=1e-5, rtol=1e-5)


def test_ready_made_ratios_cannot_be_simulated():
    with pytest.raises(InputError, match="LogRatio cannot be simulated"):
        Cascade(Lattice(3), LogRatio(), [0]).frame(0)
