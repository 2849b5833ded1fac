"""The Triton kernels: on the card with `--device cuda`, and otherwise in Triton's interpreter."""

import math
import os
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from gpu_cascade import (
    Bernoulli,
    Cascade,
    Gaussian,
    InputError,
    Lattice,
    LogRatio,
    Poisson,
    SourceTracker,
    ball_sum,
    fit_optimal,
    monte_carlo,
)
from gpu_cascade.stopping import FixedTime, VarianceRule
from tests.stopping.test_monte_carlo import stepwise
from tests.stopping.test_whole_trials import SMALL_CASES, check_what_is_kept, check_whole_trials
from tests.support import oracle
from tests.tracking.test_tracker import TOLERANCE, check_stream, gaussian_ratios, noise, per_site

pytest.importorskip("triton")

from gpu_cascade.kernels.cuda import plans
from gpu_cascade.kernels.cuda.plans import Method
from gpu_cascade.kernels.specs import Balls
from tests.support.audit import Audit

# The interpreter computes with NumPy, in masked lanes too.
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


@pytest.fixture(autouse=True)
def triton(device, monkeypatch):
    """The path under test. New tensors start as NaN, so a cell that is not written shows."""
    torch.use_deterministic_algorithms(True, warn_only=True)
    assert torch.ones(1).new_empty(3).isnan().all()
    audit = None if device.type == "cuda" else Audit(monkeypatch)
    where = device if audit is None else torch.device("cpu")
    yield SimpleNamespace(backend="triton", device=where, audit=audit)
    torch.use_deterministic_algorithms(False)


def assert_launched(triton, *kernels):
    assert triton.audit is None or set(kernels) <= set(triton.audit.launches)


def summed(triton, field, radius, ndim, periodic=False):
    on_device = field.to(triton.device)
    return ball_sum(on_device, radius, ndim, periodic=periodic, backend="triton").cpu()


def force(monkeypatch, method):
    """Some methods pay only on lattices that the interpreter would take minutes for."""
    monkeypatch.setattr(plans, "_cheapest", lambda *_: method)
    monkeypatch.setattr(plans, "plan", plans.plan.__wrapped__)


@pytest.mark.parametrize(
    ("method", "shape", "radius", "periodic"),
    [
        (Method.ONE_DIAGONAL, (7, 1), 0, False),
        (Method.ONE_DIAGONAL, (33, 35), 2, False),
        (Method.ONE_DIAGONAL, (7, 45), 3, True),
        (Method.BOTH_DIAGONALS, (31, 37), 9, False),
        (Method.BOTH_DIAGONALS, (13, 15), 6, True),
        (Method.BOTH_DIAGONALS, (5, 11), 13, False),
        (Method.BOTH_DIAGONALS, (311, 5), 4, False),
        (Method.ONE_DIAGONAL, (5, 7, 11), 2, False),
        (Method.ONE_DIAGONAL, (3, 5, 3), 1, True),
        (Method.BOTH_DIAGONALS, (7, 5, 9), 4, False),
        (Method.BOTH_DIAGONALS, (5, 7, 6), 2, True),
        (Method.EDGES, (5, 4, 6), 3, False),
        (Method.EDGES, (3, 4, 3), 1, True),
    ],
    ids=str,
)
def test_ball_sums_equal_the_oracle(triton, monkeypatch, method, shape, radius, periodic):
    force(monkeypatch, method)
    fields = noise(2, *shape)
    expected = [oracle.ball_sum(field, radius, periodic) for field in fields.numpy()]
    found = summed(triton, fields, radius, len(shape), periodic)
    np.testing.assert_allclose(found, expected, atol=1e-13)
    closes = len(shape) == 2 and method == Method.BOTH_DIAGONALS
    assert_launched(
        triton, "measure_values", "open_stream", "close_stream" if closes else "gather_balls"
    )


def follow(plan, field):
    """What the kernels do with a plan, in NumPy."""

    def running(stream, scan):
        out = stream.copy()
        for start in range(0, len(out), scan.segment):
            part = out[start : start + scan.segment]
            for row in range(scan.lag, len(part), scan.lag):
                part[row : row + scan.lag] += part[row - scan.lag : row][: len(part) - row]
        return out

    def place(view):
        steps = np.indices(view["count"]).reshape(3, -1).T
        return view["origin"] + steps @ view["stride"], (steps + view["start"]) % view["size"]

    table = np.array(plan.table)
    held, centres = table[:26].view(plans.VIEW)
    positions, cells = place(held)
    values = field.reshape(held["size"])[*cells.T]
    stream = np.bincount(positions, values, plan.length)[: plan.length]
    for scan in plan.diagonals:
        stream = running(stream, scan)
    streams = [running(stream, scan) for scan in plan.edges] or [stream]
    at = np.arange(plan.length) - plan.lead
    sums = sum(
        streams[k][(at + plus).clip(0)] - streams[k][(at + minus).clip(0)]
        for k, plus, minus in table[26:].reshape(-1, 3)
    )
    sums = running(sums, plan.closing) if plan.closing else sums
    return sums[place(centres)[0] + plan.lead]


@pytest.mark.parametrize("method", Method)
def test_plans_hold_for_any_shape_radius_and_block_of_centres(monkeypatch, method):
    force(monkeypatch, method)
    rng, tried = np.random.default_rng(0), 0
    while tried < 150:
        shape = tuple(
            rng.integers(1, 24, 3 if method == Method.EDGES else rng.integers(2, 4)).tolist()
        )
        wraps, radius = tuple(rng.random(len(shape)) < 0.3), int(rng.integers(1, 16))
        centres = tuple(range(*sorted(rng.choice(n + 1, 2, replace=False))) for n in shape)
        balls = Balls(shape, wraps, radius, centres)
        if plan := plans.plan(balls, math.prod(map(len, centres))):
            field, sites = rng.integers(-99, 99, shape), oracle.sites(shape)
            chosen = np.stack(np.meshgrid(*centres, indexing="ij"), -1).reshape(-1, len(shape))
            some = rng.choice(len(chosen), 50)
            gaps = np.abs(chosen[some, None] - sites)
            gaps = np.where(wraps, np.minimum(gaps, np.array(shape) - gaps), gaps)
            expected = (gaps.sum(-1) <= radius) @ field.ravel()
            np.testing.assert_array_equal(follow(plan, field)[some], expected, str(balls))
            tried += 1


@pytest.mark.parametrize("spike", [1e9, -1e30, math.inf, math.nan])
@pytest.mark.parametrize("radius", [2, 7])
def test_a_spike_stays_inside_its_balls(triton, spike, radius):
    field = noise(19, 23)
    clean, holds = oracle.ball_sum(field.numpy(), radius), Lattice((19, 23)).ball((5, 6), radius)
    field[5, 6] = spike
    found = summed(triton, field, radius, 2)
    np.testing.assert_allclose(found[~holds], clean[~holds], atol=1e-13)
    np.testing.assert_allclose(found[holds], spike, rtol=1e-6)


@pytest.mark.parametrize("dtype", TOLERANCE)
@pytest.mark.parametrize(
    ("shape", "periodic", "speed", "prior"),
    [
        ((29,), False, 5, None),
        ((37, 31), False, 4, None),
        ((19, 23), True, 4, None),
        ((21, 25), False, 5, (2, 15)),
        ((5, 7, 6), False, 2, None),
        ((7, 9, 7), True, 1, (0, 4, 6)),
    ],
    ids=str,
)
def test_posteriors_equal_the_oracle(triton, shape, periodic, speed, prior, dtype):
    space, frames = Lattice(shape, periodic), noise(4, *shape, dtype=dtype)
    frames[noise(*frames.shape, seed=1) > 1] = math.nan
    weights = prior and space.ball(prior, shape[0] // 2) * noise(*shape).exp()
    check_stream(
        triton, space, Gaussian(0, 0.2), frames, gaussian_ratios(frames, 0.2), weights, speed
    )


@pytest.mark.parametrize("signal", [Bernoulli(per_site(0.1, 0.4), 0.6), Poisson(per_site(1, 2), 3)])
def test_a_batch_of_discrete_readings_agrees_with_the_plain_path(triton, signal):
    space, frames = Lattice((6, 7)), (noise(3, 7, 6, 2) > 0).float().permute(0, 3, 2, 1)
    ours, plain = (SourceTracker(space, signal, speed=3, backend=b) for b in ("triton", "torch"))
    for frame in frames:
        found, expected = ours.update(frame.to(triton.device)), plain.update(frame)
        torch.testing.assert_close(found.log_probs.cpu(), expected.log_probs)
        assert torch.equal(found.credible_set(0.8).cpu(), expected.credible_set(0.8))


@pytest.mark.parametrize(
    ("shape", "periodic", "radius", "dtype"),
    [
        ((9, 259), False, 0, torch.float32),
        ((23, 263), True, 10, torch.float32),
        ((131, 257), False, 3, torch.float64),
    ],
    ids=str,
)
def test_a_wide_lattice_is_updated_in_one_launch(triton, shape, periodic, radius, dtype):
    frames = noise(2, *shape, dtype=dtype)
    frames[noise(*frames.shape, seed=1) > 1] = math.nan
    ours, plain = (
        SourceTracker(Lattice(shape, periodic), Gaussian(0, 0.2), backend=backend)
        for backend in ("triton", "torch")
    )
    for time, frame in enumerate(frames, radius):
        found = ours.update(frame.to(triton.device), time)
        expected = plain.update(frame.double(), time)
    for name in ("log_probs", "mean", "variance"):
        values = getattr(found, name).cpu().double(), getattr(expected, name)
        torch.testing.assert_close(*values, rtol=TOLERANCE[dtype], atol=10 * TOLERANCE[dtype])
    assert triton.audit is None or set(triton.audit.launches) <= {"update_strips", "merge"}
    assert_launched(triton, "update_strips")


def test_wild_readings_leave_the_other_evidence_intact(triton):
    frames = noise(4, 15, 17, dtype=torch.float32)
    frames[1, 0, 11], frames[3, 9, 2] = 1e9, -1e9
    ratios = gaussian_ratios(frames, 0.25)
    check_stream(triton, Lattice((15, 17)), Gaussian(0, 0.25), frames, ratios, speed=4)


def test_moments_merge_over_more_than_one_level(triton):
    space, weights = Lattice((367, 359)), noise(367, 359)
    weights[:9] = -math.inf
    weights[0, 0] = 0
    tracker = SourceTracker(space, LogRatio(), backend="triton")
    last = {"time": 0.0, "radius": 0, "float64": True, "log_weights": weights.to(triton.device)}
    tracker.load_state_dict(tracker.state_dict() | last)
    probs = weights.flatten().softmax(0).view_as(weights).numpy()
    np.testing.assert_allclose(
        tracker.posterior.mean.cpu(), probs.ravel() @ oracle.sites(space.shape)
    )
    np.testing.assert_allclose(
        tracker.posterior.variance.item(), oracle.least_squared_distance(probs)
    )
    assert_launched(triton, "summarise_blocks", "merge")


@pytest.mark.parametrize(
    ("signal", "value"),
    [(Gaussian(), math.inf), (Bernoulli(0.1, 0.9), 2), (Poisson(1, 2), -1), (Poisson(1, 2), 1.5)],
)
def test_a_bad_reading_is_named(triton, signal, value):
    frame = torch.ones(4, 5, device=triton.device)
    frame[2, 1] = value
    with pytest.raises(InputError, match=r"at index \(2, 1\)"):
        SourceTracker(Lattice((4, 5)), signal, backend="triton").update(frame)


@pytest.mark.parametrize(
    ("space", "signal"),
    [
        (Lattice((33, 47)), Gaussian(0, 1, 1, 2)),
        (Lattice((6, 7), periodic=True), Bernoulli(per_site(0.1, 0.3), 0.9)),
        (Lattice((11, 9, 13), periodic=True), Poisson(2, 9)),
    ],
)
def test_it_draws_the_numbers_of_the_plain_path(triton, space, signal):
    sources = [[0] * space.ndim, [side - 2 for side in space.shape]]
    found, expected = (
        Cascade(space, signal, sources, seed=2**64 - 1, backend=backend, device=device).frame(3)
        for backend, device in [("triton", triton.device), ("torch", "cpu")]
    )
    torch.testing.assert_close(found.cpu(), expected, atol=1e-5, rtol=1e-5)
    assert_launched(triton, "draw_fields")


@pytest.mark.parametrize(
    ("space", "signal", "rule", "centre"),
    [
        (Lattice((33, 35)), Gaussian(0, 0.7), VarianceRule(), (16, 17)),
        (Lattice((13, 11)), Poisson(1, 2), VarianceRule(0.5), None),
        (Lattice((25, 24), periodic=True), Gaussian(0, 0.05), FixedTime(12), (2, 12)),
        (Lattice((9, 11, 10)), Bernoulli(0.3, 0.6), VarianceRule(0.3), (4, 1, 5)),
    ],
)
@pytest.mark.slow
def test_frame_by_frame_it_repeats_the_plain_paths_trials(triton, space, signal, rule, centre):
    def run(backend, device, **options):
        prior = centre and space.ball(centre, 7 if space.ndim == 2 else 3)
        return monte_carlo(space, signal, rule, prior, backend=backend, device=device, **options)

    rule = stepwise(rule)
    found, expected = run("triton", triton.device, trials=3), run("torch", "cpu", trials=3)
    assert torch.equal(found.source, expected.source)
    assert torch.equal(found.stop_time, expected.stop_time)
    torch.testing.assert_close(found.estimate, expected.estimate, atol=2e-3, rtol=0)
    torch.testing.assert_close(found.variance, expected.variance, atol=1e-4, rtol=2e-3)
    assert run("triton", triton.device, trials=1).variance[0] == found.variance[0]
    assert_launched(triton, "draw_fields", "open_stream", "gather_balls")


@pytest.mark.parametrize(
    "case", [pytest.param(k, marks=[pytest.mark.slow] * (k > 1)) for k in range(len(SMALL_CASES))]
)
def test_whole_trials_are_those_of_the_frame_by_frame_oracle(triton, stepped, case):
    check_whole_trials(triton, *SMALL_CASES[case], trials=4 if triton.audit else 500)
    assert not stepped


@pytest.mark.slow
def test_whole_trials_serve_the_fitted_rule_and_rollouts(triton):
    space, signal = Lattice((11, 12)), Gaussian(0, 0.7)
    rule = fit_optimal(space, signal, site_cost=0.3, paths=2000, device="cpu")
    check_whole_trials(triton, space, signal, None, [rule], trials=4)
    check_what_is_kept(triton, space, signal, trials=3)


def test_the_rules_agree_with_the_plain_path(triton):
    def read(backend, device):
        tracker = SourceTracker(Lattice((9, 11)), Gaussian(), backend=backend)
        posterior = tracker.update(noise(2, 9, 11, dtype=torch.float32).to(device), time=1)
        found = posterior.median, posterior.next_affected, *posterior.likeliest_ball(2)
        return [each.cpu() for each in found]

    torch.testing.assert_close(read("triton", triton.device), read("torch", "cpu"))


def test_gradients_are_those_of_the_plain_path(triton):
    frame = torch.linspace(-1, 1, 99, device=triton.device).view(9, 11).requires_grad_()
    trackers = (SourceTracker(Lattice((9, 11)), Gaussian(), backend=x) for x in ("triton", "torch"))
    variances = (tracker.update(frame, time=3).variance for tracker in trackers)
    torch.testing.assert_close(
        *(torch.autograd.grad(x, frame) for x in variances), rtol=0, atol=1e-4
    )


@pytest.mark.parametrize("capability", [80, 90])
@pytest.mark.slow
def test_every_kernel_compiles_and_never_for_a_radius_or_batch_size(pytestconfig, capability):
    compiling = {key: value for key, value in os.environ.items() if key != "TRITON_INTERPRET"}
    command = [sys.executable, "-m", "tests.support.compile_kernels", str(capability)]
    subprocess.run(command, env=compiling, cwd=pytestconfig.rootpath, check=True)
