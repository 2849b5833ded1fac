"""The whole-trial kernels, trial by trial against plain torch, which runs frame by frame."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from gpu_cascade import Bernoulli, Gaussian, Lattice, Poisson, compare, fit_optimal, monte_carlo
from gpu_cascade.simulation import courses
from gpu_cascade.simulation.problem import Problem
from gpu_cascade.stopping import FixedTime, VarianceRule
from gpu_cascade.stopping.outcomes import OutcomeRecorder
from tests.stopping.test_monte_carlo import assert_identical

pytestmark = pytest.mark.filterwarnings("ignore::gpu_cascade.errors.HorizonWarning")

RULES = [VarianceRule(), VarianceRule(0.3, tight=True), FixedTime(2)]


def weights(*shape):
    return torch.from_numpy(np.random.default_rng(0).random(shape)).sub(0.2).clamp(min=0)


SMALL_CASES = [
    (Lattice((17, 19)), Gaussian(0, 0.7), Lattice((17, 19)).ball((3, 12), 6), RULES),
    (Lattice((5, 6, 7), periodic=True), Poisson(1, 2), None, RULES[:1]),
    (Lattice((9, 8), periodic=True), Bernoulli(0.3, 0.4), weights(9, 8), [FixedTime(6)]),
    (Lattice((7, 9, 8)), Gaussian(0, weights(9, 8) + 0.1, 1, 1.3), weights(7, 9, 8), RULES),
    (Lattice((11, 13)), Poisson(50 + 30 * weights(11, 13), 80), None, RULES[:2]),
    (Lattice((3, 23)), Poisson(900, 905), None, [FixedTime(9)]),
]
CASES = [
    *SMALL_CASES,
    (Lattice(211), Gaussian(0, 0.3), weights(211), RULES),
    (Lattice((1, 97), periodic=True), Gaussian(0, 0.5), None, RULES),
    (Lattice((203, 3)), Gaussian(0, 0.4), None, RULES),
    (Lattice((41, 43), periodic=True), Gaussian(0, 0.1), weights(41, 43), RULES),
    (Lattice((31, 29), True), Gaussian(0, 0.2), Lattice((31, 29), True).ball((9, 14), 7), RULES),
    (Lattice((61, 67)), Gaussian(0, 0.02), Lattice((61, 67)).ball((30, 30), 4), [FixedTime(40)]),
    (Lattice((17, 15, 16)), Gaussian(0, 0.03), None, [VarianceRule(0.01)]),
    (Lattice((13, 11)), Gaussian(0, 0.5), None, [VarianceRule(k / 20) for k in range(1, 71)]),
]


def check_whole_trials(path, space, signal, prior, rules, trials):
    def run(backend, device):
        options = {"trials": trials, "seed": 7, "backend": backend, "device": device}
        return compare(space, signal, dict(enumerate(rules)), prior, **options).values()

    for found, expected in zip(run(path.backend, path.device), run("torch", "cpu"), strict=True):
        assert torch.equal(found.source, expected.source)
        # Rounding parts the two where a variance is within 0.1% of the threshold.
        same = found.stop_time == expected.stop_time
        assert (~same).sum() <= trials // 100
        for name in ("stopped", "affected"):
            assert torch.equal(getattr(found, name)[same], getattr(expected, name)[same])
        torch.testing.assert_close(
            found.variance[same], expected.variance[same], atol=1e-4, rtol=2e-3
        )
        gaps = space.displacement(found.estimate[same], expected.estimate[same])
        # On a torus two means can tie, and on a circle of two sites they always do.
        gaps *= torch.tensor(space.periods) != 2
        assert (gaps.abs().amax(1) > 5e-3).sum() <= space.periodic * (trials // 20)


def check_what_is_kept(path, space, signal, trials):
    def run(backend, device, keep):
        options = {"seed": 3, "horizon": None, "batch_size": None}
        problem = Problem(space, signal, None, **options, device=device, backend=backend)
        recorder = OutcomeRecorder(
            problem.batches, [VarianceRule(0.3)], problem.starts(range(trials)), keep
        )
        tolls, trace = recorder.run().tolls.cpu(), torch.zeros(space.diameter + 1, trials, 3)
        for frame, pieces in recorder.traces.items():
            for counts, places, rows in pieces:
                trace[frame, places[counts].cpu()] = rows[counts].cpu()
        return tolls if keep == "tolls" else trace

    for keep in ("tolls", "trace"):
        found, expected = run(path.backend, path.device, keep), run("torch", "cpu", keep)
        assert expected.sum() > 0
        torch.testing.assert_close(found, expected, atol=1e-4, rtol=2e-3)


@pytest.mark.parametrize("case", range(len(CASES)))
def test_trials_are_those_of_the_oracle(tuned, stepped, case):
    check_whole_trials(tuned, *CASES[case], trials=200)
    assert not stepped or (tuned.backend == "triton" and CASES[case][0].ndim == 1)


@settings(max_examples=40)
@given(
    st.lists(st.integers(2, 14), min_size=1, max_size=3),
    st.booleans(),
    st.integers(0, 9),
    st.integers(0, 12),
)
def test_any_shape_prior_and_radius(tuned, shape, periodic, reach, time):
    space = Lattice(shape, periodic)
    prior = space.ball([side // 3 for side in shape], reach) * (weights(*shape) + 0.1)
    check_whole_trials(tuned, space, Gaussian(0, 0.2), prior, [FixedTime(time)], trials=20)


def test_the_fitted_rule_and_its_paths(tuned, stepped):
    space, signal = Lattice((23, 21)), Gaussian(0, 0.5)
    rule = fit_optimal(space, signal, site_cost=0.3, paths=3000, **tuned._asdict())
    check_whole_trials(tuned, space, signal, None, [rule, VarianceRule(0.3)], trials=500)
    check_what_is_kept(tuned, space, signal, trials=30)
    assert not stepped


def test_trials_that_outlast_the_longest_course_go_frame_by_frame(tuned, stepped, monkeypatch):
    monkeypatch.setattr(courses, "_MOST_FRAMES", 5)
    monkeypatch.setattr(courses, "_shared_planner", courses.Planner)
    check_whole_trials(tuned, Lattice((29, 27)), Gaussian(0, 0.4), None, RULES, trials=200)
    assert 0 < sum(stepped) < 200


def test_a_trial_ignores_threads_chunks_and_how_far_the_course_was_planned(tuned, threads):
    def run(**options):
        space = Lattice((47, 37), periodic=True)
        return monte_carlo(space, Gaussian(0, 0.08), **tuned._asdict(), **options)

    courses._shared_planner.cache_clear()
    threads(1)
    few = run(trials=3)
    threads(3)
    many = run(trials=700)
    assert many.stop_time.max() > courses._FIRST_FRAMES
    assert_identical(many, few, 3)
    assert_identical(many, run(trials=700, batch_size=33))


def test_a_subclass_of_a_rule_is_asked_itself(tuned):
    class Later(VarianceRule):
        def __call__(self, posterior):
            return super().__call__(posterior) & (posterior.time >= 6)

    result = monte_carlo(Lattice((15, 15)), Gaussian(0, 3), Later(), trials=50, **tuned._asdict())
    assert result.stop_time.min() == 6
