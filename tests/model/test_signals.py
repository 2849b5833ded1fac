import math

import numpy as np
import pytest
import torch
from scipy import stats
from torch import distributions as dist

from gpu_cascade import (
    Bernoulli,
    Cascade,
    Distributions,
    Gaussian,
    InputError,
    Lattice,
    Poisson,
    SourceTracker,
)
from tests.support import oracle

SPACE = Lattice((5, 6))
SCALES = torch.linspace(1, 2, 6)
PAIRS = {
    "laplace": (
        (dist.Laplace(0.0, SCALES), dist.Laplace(0.5, 1.0)),
        lambda y: stats.laplace(0.5).logpdf(y) - stats.laplace(0, SCALES.double()).logpdf(y),
    ),
    "unlike families": (
        (dist.Gamma(2.0, 1.0), dist.LogNormal(0.5, 1.0)),
        lambda y: stats.lognorm(1, scale=math.exp(0.5)).logpdf(y) - stats.gamma(2).logpdf(y),
    ),
    "transformed": (
        (dist.Gumbel(0.0, 1.0), dist.Gumbel(1.0, 1.0)),
        lambda y: stats.gumbel_r(1).logpdf(y) - stats.gumbel_r().logpdf(y),
    ),
    "student": (
        (dist.StudentT(3.0), dist.StudentT(3.0, 1.0)),
        lambda y: stats.t(3, 1).logpdf(y) - stats.t(3).logpdf(y),
    ),
    "binomial": (
        (dist.Binomial(5, logits=torch.tensor(0.0)), dist.Binomial(5, logits=torch.tensor(1.0))),
        lambda y: stats.binom(5, 1 / (1 + 1 / math.e)).logpmf(y) - stats.binom(5, 0.5).logpmf(y),
    ),
    "categorical": (
        (dist.Categorical(torch.tensor([2.0, 1, 1])), dist.Categorical(torch.tensor([1.0, 1, 2]))),
        lambda y: (y - 1) * math.log(2),
    ),
    "vectors": (
        tuple(dist.MultivariateNormal(torch.full((2,), mean), torch.eye(2)) for mean in (0.0, 1.0)),
        lambda y: y.sum(-1) - 1,
    ),
}


@pytest.mark.parametrize("name", PAIRS)
def test_a_pair_of_distributions_equals_the_oracle(path, name):
    pair, log_ratio = PAIRS[name]
    rng = torch.get_rng_state()
    cascade = Cascade(SPACE, pair, (2, 2), dtype=torch.float64, device=path.device)
    frames = torch.stack(list(cascade.frames(5)))
    assert torch.equal(frames[3], cascade.frame(3))
    frames[:, 1, 2] = math.nan
    tracker = SourceTracker(SPACE, pair, backend=path.backend)
    expected = oracle.posteriors(log_ratio(frames.cpu().numpy()))
    for frame, probs in zip(frames, expected, strict=True):
        assert oracle.total_variation(tracker.update(frame).probs.cpu(), probs) < 1e-9
    assert torch.equal(torch.get_rng_state(), rng)


def test_gradients_reach_a_distribution():
    def mean(frame, rate):
        frame = frame.masked_fill(torch.eye(5, 6).bool(), math.nan)
        pair = dist.Exponential(1.0), dist.Exponential(rate)
        return SourceTracker(SPACE, pair).update(frame, time=2).mean

    inputs = torch.linspace(0.1, 3, 30).view(5, 6), torch.tensor(0.5)
    assert torch.autograd.gradcheck(mean, [x.double().requires_grad_() for x in inputs])


@pytest.mark.parametrize(
    ("pair", "value", "message"),
    [
        ((dist.Exponential(1.0), dist.Exponential(2.0)), -1, "outside the support"),
        ((dist.Uniform(0.0, 2.0), dist.Uniform(0.0, 1.0)), 1.5, "outside the support"),
        ((dist.Normal(0.0, 1.0), dist.LogNormal(1.0, 1.0)), -1, "outside the support"),
        ((dist.Normal(0.0, 1.0), dist.Normal(1.0, 1.0)), math.inf, "is infinite"),
    ],
)
def test_a_reading_that_a_distribution_cannot_give_is_refused(pair, value, message):
    with pytest.raises(InputError, match=rf"index \(1,\) .*{message}"):
        SourceTracker(Lattice(2), pair).update(torch.tensor([0.5, value]))


def test_later_changes_to_a_parameter_array_do_not_reach_the_signal():
    means = np.ones(3)
    signal = Gaussian(0, means)
    means[0] = 9
    assert SourceTracker(Lattice(3), signal).update(torch.zeros(3)).mean == 1


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Gaussian(1, 1), "Q0 equals Q1"),
        (lambda: Gaussian(torch.ones(3), 1, 2, 2), "Q0 equals Q1"),
        (lambda: Bernoulli(0.2, 0.2), "Q0 equals Q1"),
        (lambda: Poisson(3, 3.0), "Q0 equals Q1"),
        (lambda: Distributions(dist.Normal(0, 1), dist.Normal(0, 1)), "Q0 equals Q1"),
        (lambda: Distributions(dist.StudentT(3.0), dist.StudentT(3.0)), "Q0 equals Q1"),
        (lambda: Distributions(dist.Geometric(0.3), dist.Geometric(0.3)), "Q0 equals Q1"),
        (lambda: Gaussian(0, math.nan), "mean1 must"),
        (lambda: Gaussian(0, 1, 0), "std must"),
        (lambda: Bernoulli(0, 0.5), "p0 must lie strictly between 0 and 1"),
        (lambda: Poisson(1, torch.tensor([1.0, -2])), "rate1 must .* got -2"),
        (lambda: Poisson(torch.ones(2), torch.ones(3)), "unlike shapes"),
        (lambda: Poisson("low", "high"), "rate0 must be an array of numbers"),
        (lambda: Distributions(dist.Normal(0, 1), Gaussian()), "must be torch distributions"),
        (lambda: Distributions(dist.Normal(0, 1), PAIRS["vectors"][0][0]), "one event shape"),
    ],
)
def test_bad_parameters(make, message):
    with pytest.raises(InputError, match=message):
        make()
