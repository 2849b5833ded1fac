import copy
import io
import math
from functools import partial

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from torch import distributions as dist

from gpu_cascade import (
    Bernoulli,
    Gaussian,
    InputError,
    Lattice,
    LogRatio,
    Poisson,
    SourceTracker,
    ball_sum,
)
from tests.support import oracle

TOLERANCE = {torch.float64: 1e-9, torch.float32: 1e-3}
DTYPES = pytest.mark.parametrize("dtype", TOLERANCE)


def gaussian_ratios(frames, mean):
    return mean * (np.asarray(frames, float) - mean / 2)


def noise(*shape, seed=0, dtype=torch.float64):
    return torch.from_numpy(np.random.default_rng(seed).normal(size=shape)).to(dtype)


def check_stream(path, space, signal, frames, ratios, prior=None, speed=1):
    """Compare everything that a posterior reports with the oracle, at every frame."""
    tracker = SourceTracker(space, signal, prior, speed=speed, backend=path.backend)
    radii = [math.floor(speed * time) for time in range(len(frames))]
    apart = oracle.distances(space.shape, space.periodic)
    close = (
        {"rtol": 1e-9, "atol": 1e-9}
        if frames.dtype == torch.float64
        else {"rtol": 1e-3, "atol": 1e-3}
    )
    expected = oracle.posteriors(ratios, space.periodic, prior, radii)
    for frame, probs, radius, before in zip(frames, expected, radii, [-1, *radii], strict=False):
        posterior = tracker.update(frame.to(path.device))
        found = posterior.probs.cpu()
        assert oracle.total_variation(found, probs) <= TOLERANCE[frames.dtype]
        least = oracle.least_squared_distance(probs, space.periodic)
        at_mean = oracle.expected_squared_distance(
            probs, posterior.mean.cpu().numpy(), space.periodic
        )
        np.testing.assert_allclose([posterior.variance.item(), at_mean], least, **close)
        np.testing.assert_allclose(probs[*posterior.mode.tolist()], probs.max(), **close)
        sizes = [probs.ravel() @ (apart <= r).sum(1) for r in (radius, before)]
        np.testing.assert_allclose(posterior.affected.item(), sizes[0], **close)
        np.testing.assert_allclose(posterior.newly_affected.item(), sizes[0] - sizes[1], **close)


@DTYPES
@pytest.mark.parametrize("periodic", [False, True])
@pytest.mark.parametrize(
    "shape", [(1,), (37,), (13, 11), (1, 19), (23, 2), (5, 7, 6), (9, 1, 4), (2, 2, 17)], ids=str
)
def test_equals_the_oracle_until_balls_outgrow_the_lattice(path, shape, periodic, dtype):
    frames = noise(sum(shape) + 3, *shape, dtype=dtype)
    frames[noise(*frames.shape, seed=1) > 1] = math.nan
    check_stream(
        path, Lattice(shape, periodic), Gaussian(0, 0.2), frames, gaussian_ratios(frames, 0.2)
    )


@settings(max_examples=40)
@given(
    shape=st.lists(st.integers(1, 7), min_size=1, max_size=3).map(tuple),
    periodic=st.booleans(),
    speed=st.sampled_from([0.5, 1, 2.5]),
    share=st.sampled_from([0.05, 0.5, 1]),
    seed=st.integers(0, 99),
)
def test_equals_the_oracle_under_any_prior_and_speed(path, shape, periodic, speed, share, seed):
    shape, rng = (*shape[:-1], 3 * shape[-1]), np.random.default_rng(seed)
    prior = rng.exponential(size=shape) * (rng.random(shape) < share)
    prior.flat[rng.integers(prior.size)] = 1
    ratios = noise(7, *shape, seed=seed) / 3
    check_stream(path, Lattice(shape, periodic), LogRatio(), ratios, ratios.numpy(), prior, speed)


@DTYPES
@pytest.mark.parametrize(
    ("shape", "speed"),
    [((9, 8), 1), ((9, 8), 1 / 64), ((5, 4, 4), 1 / 128), ((130,), 1 / 8)],
    ids=str,
)
def test_a_thousand_frames_do_not_drift(path, shape, speed, dtype):
    frames = noise(1000, *shape, dtype=dtype)
    tracker = SourceTracker(Lattice(shape), Gaussian(0, 0.05), speed=speed, backend=path.backend)
    radii = [int(speed * time) for time in range(1000)]
    expected = oracle.posteriors(gaussian_ratios(frames, 0.05), radii=radii)
    for frame, probs in zip(frames.to(path.device), expected, strict=True):
        assert oracle.total_variation(tracker.update(frame).probs.cpu(), probs) <= TOLERANCE[dtype]


@DTYPES
@pytest.mark.parametrize(
    "spikes", [{2: 1e9}, {6: 1e9}, {6: -1e9}, {4: 1e9, 5: -1e9}, {5: 1e30, 7: 3e5}], ids=str
)
@pytest.mark.parametrize("shape", [(41,), (15, 17), (7, 8, 9)], ids=str)
def test_a_wild_reading_leaves_the_other_evidence_intact(path, shape, spikes, dtype):
    frames = noise(10, *shape, dtype=dtype)
    for time, value in spikes.items():
        frames[time].view(-1)[11] = value
    ratios = gaussian_ratios(frames, 0.25)
    check_stream(path, Lattice(shape), Gaussian(0, 0.25), frames, ratios)


@DTYPES
@pytest.mark.parametrize("periodic", [False, True])
@pytest.mark.parametrize(("shape", "radius"), [((1101, 1203), 420), ((97, 89, 101), 41)], ids=str)
def test_a_radius_too_large_to_keep_its_rows_equals_the_oracle(
    path, shape, radius, periodic, dtype
):
    space, ratios = Lattice(shape, periodic), noise(*shape, dtype=dtype) / 300
    tracker = SourceTracker(space, LogRatio(), backend=path.backend)
    found = tracker.update(ratios.to(path.device), radius).log_probs.cpu()
    sites = [[0] * len(shape), *np.random.default_rng(0).integers(0, shape, (5, len(shape)))]
    sums = (oracle.distances(shape, periodic, sites) <= radius) @ ratios.double().ravel().numpy()
    assert np.ptp(found[*np.transpose(sites)].numpy() - sums) < TOLERANCE[dtype]


@pytest.mark.parametrize("periodic", [False, True])
@pytest.mark.parametrize("shape", [(600_011,), (701, 911), (83, 89, 97)], ids=str)
def test_large_lattices_agree_between_paths_and_threads(device, threads, shape, periodic):
    def run(backend, frames):
        tracker = SourceTracker(
            Lattice(shape, periodic), Gaussian(0, 0.1), speed=3, backend=backend
        )
        last = [tracker.update(frame) for frame in frames][-1]
        return [x.cpu() for x in (last.log_probs, last.mean, last.variance, last.newly_affected)]

    frames = noise(3, *shape)
    threads(1)
    alone = run("numba", frames)
    threads(3)
    assert all(map(torch.equal, run("numba", frames), alone))
    torch.testing.assert_close(run("torch", frames.to(device)), alone, rtol=1e-9, atol=1e-9)


def per_site(low, high, shape=(6, 7)):
    return np.random.default_rng(3).uniform(low, high, shape)


@DTYPES
@pytest.mark.parametrize(
    ("family", "parameters"),
    [
        (Gaussian, (1e3, 1e3 + 0.4, 2.0, 2.0)),
        (Gaussian, (0.0, 0.0, 1.0, 1.3)),
        (Gaussian, (per_site(-1, 0), 0.3, per_site(1, 2, (7,)), per_site(2, 3, (6, 1)))),
        (Bernoulli, (0.3, 0.5)),
        (Bernoulli, (per_site(0.1, 0.4), per_site(0.3, 0.6))),
        (Poisson, (2.0, 1.5)),
        (Poisson, (per_site(100, 101), 103)),
    ],
)
def test_each_family_equals_scipy(path, family, parameters, dtype):
    law = {Gaussian: stats.norm, Bernoulli: stats.bernoulli, Poisson: stats.poisson}[family]
    q0, q1 = law(*parameters[::2]), law(*parameters[1::2])
    frames = torch.from_numpy(q0.rvs((7, 6, 7), random_state=0)).to(dtype)
    frames[:, 2, 3] = math.nan
    density = "logpdf" if family is Gaussian else "logpmf"
    y = frames.double().numpy()
    ratios = getattr(q1, density)(y) - getattr(q0, density)(y)
    check_stream(path, Lattice((6, 7)), family(*parameters), frames, ratios)


def test_a_batch_is_its_streams_side_by_side(path):
    space, frames = Lattice((9, 12)), noise(7, 2, 3, 9, 12).to(path.device)
    frames[5, 1, 0, 4, 4] = 1e9
    priors = space.ball([(2, 2), (4, 6), (8, 11)], 4)
    tracker = SourceTracker(space, Gaussian(0, 0.3), priors, backend=path.backend)
    together = [tracker.update(frame) for frame in frames][-1]
    for i, j in np.ndindex(2, 3):
        tracker = SourceTracker(space, Gaussian(0, 0.3), priors[j], backend=path.backend)
        alone = [tracker.update(frame) for frame in frames[:, i, j]][-1]
        for name in ("log_probs", "mean", "variance", "mode", "affected"):
            torch.testing.assert_close(getattr(together, name)[i, j], getattr(alone, name))
        assert torch.equal(together.credible_set(0.8)[i, j], alone.credible_set(0.8))


@pytest.mark.parametrize("level", [0.01, 0.5, 0.9, 0.999])
def test_a_credible_set_is_the_smallest_that_holds_its_level(path, level):
    space = Lattice((12, 13))
    tracker = SourceTracker(space, LogRatio(), space.ball((5, 5), 6), backend=path.backend)
    posterior = tracker.update(noise(12, 13).to(path.device))
    inside, probs = posterior.credible_set(level), posterior.probs
    assert probs[inside].sum() >= level > probs[inside].sum() - probs[inside].min()
    assert probs[inside].min() > probs[~inside].max()


def test_sites_that_nothing_tells_apart_are_all_credible(path):
    space = Lattice((9, 9))
    prior = space.ball((4, 4), 3)
    tracker = SourceTracker(space, Gaussian(), prior, backend=path.backend)
    posterior = tracker.update(torch.full((9, 9), math.nan, device=path.device))
    assert torch.equal(posterior.credible_set(0.5).cpu(), prior)


def test_the_mean_on_a_torus_respects_the_wrap(path):
    prior = torch.zeros(10, 10)
    prior[9, 8] = prior[1, 9] = 1
    tracker = SourceTracker(
        Lattice((10, 10), periodic=True), Gaussian(), prior, backend=path.backend
    )
    posterior = tracker.update(torch.zeros(10, 10, device=path.device))
    assert posterior.mean.tolist() == pytest.approx([0, 8.5])
    assert posterior.variance.item() == pytest.approx(1.25)


def test_uneven_times_set_the_radius():
    frames, tracker = noise(3, 61), SourceTracker(Lattice(61), LogRatio(), speed=0.29)
    expected = oracle.posteriors(frames.numpy(), radii=[1, 2, 29])
    for frame, time, probs in zip(frames, [4, 7.5, 100], expected, strict=True):
        assert oracle.total_variation(tracker.update(frame, time).probs, probs) < 1e-12


@pytest.mark.parametrize("periodic", [False, True])
def test_gradients_reach_frames_parameters_and_prior(device, periodic):
    space = Lattice((4, 5), periodic)
    mask = space.ball((1, 2), 3).to(device)

    def outputs(frames, mean, std1, prior):
        tracker = SourceTracker(space, Gaussian(0, mean, 1, std1), prior * mask, speed=2)
        frames = frames.masked_fill(noise(*frames.shape).to(device) > 1.5, math.nan)
        last = [tracker.update(frame) for frame in frames][-1]
        return last.log_probs[mask], last.mean, last.variance, last.affected

    inputs = noise(3, 4, 5, seed=1), noise(4, 5, seed=2), noise(1).exp(), noise(4, 5, seed=3).exp()
    assert torch.autograd.gradcheck(outputs, [x.to(device).requires_grad_() for x in inputs])


def test_one_signal_serves_a_whole_training_loop():
    space, mean = Lattice(15), torch.nn.Parameter(torch.tensor(0.1))
    signal, optimiser = Gaussian(0, mean), torch.optim.Adam([mean], lr=0.1)
    frames = (
        noise(3, 2000, 15).float() + torch.stack([space.ball([7], t) for t in range(3)])[:, None]
    )
    for _ in range(80):
        tracker = SourceTracker(space, signal)
        loss = -[tracker.update(frame) for frame in frames][-1].log_probs[:, 7].mean()
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
    assert mean.item() == pytest.approx(1, abs=0.1)


def test_dtype_and_device_follow_the_frame(path):
    tracker = SourceTracker(Lattice(4), Bernoulli(0.2, 0.7), backend=path.backend)
    for given_type, result in [(torch.bool, torch.float32), (torch.float64, torch.float64)]:
        frame = torch.ones(4, dtype=given_type, device=path.device)
        posterior = tracker.update(frame)
        for value in (posterior.log_probs, posterior.mean, posterior.variance, posterior.affected):
            assert (value.dtype, value.device) == (result, frame.device)


def test_arrays_of_any_layout_are_frames():
    frame = noise(5, 6).numpy()
    masked = np.ma.masked_greater(frame, 1)
    pairs = [
        (frame[::-1], frame[::-1].copy()),
        (frame[None][::-1], frame[None]),
        ((frame > 0).astype(np.uint16), frame > 0),
        (frame.astype(">f8"), frame),
        (masked, masked.filled(np.nan)),
    ]
    for pair in pairs:
        odd, usual = (SourceTracker(Lattice((5, 6)), Gaussian()).update(x).probs for x in pair)
        assert torch.equal(odd, usual)


def test_inputs_and_earlier_results_are_left_alone(path):
    frames, prior = noise(6, 8, 8).to(path.device), torch.rand(8, 8, dtype=torch.float64)
    kept, rng = (frames.clone(), prior.clone()), torch.get_rng_state()
    tracker = SourceTracker(Lattice((8, 8)), LogRatio(), prior, backend=path.backend)
    first = tracker.update(frames[0])
    for frame in frames[1:]:
        posterior = tracker.update(frame)
        posterior.log_probs.zero_(), posterior.mean.zero_(), posterior.variance.zero_()
    assert all(map(torch.equal, (frames, prior, torch.get_rng_state()), (*kept, rng)))
    expected = list(oracle.posteriors(frames.cpu().numpy(), prior=prior))
    assert oracle.total_variation(first.probs.cpu(), expected[0]) < 1e-12


@pytest.mark.parametrize("pause", [0, 2, 5])
def test_a_saved_tracker_resumes_exactly(path, pause):
    space, frames = Lattice((11, 14)), noise(8, 2, 11, 14, dtype=torch.float32).to(path.device)
    frames[3, 0, 5, 5] = 1e9
    tracker = SourceTracker(space, Gaussian(0, 0.3), space.ball((5, 6), 5), backend=path.backend)
    for frame in frames[:pause]:
        tracker.update(frame)
    torch.save(tracker.state_dict(), file := io.BytesIO())
    resumed = SourceTracker(space, Gaussian(0, 0.3), backend=path.backend)
    resumed.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
    assert (
        resumed.posterior is None
        if pause == 0
        else torch.equal(resumed.posterior.mean, tracker.posterior.mean)
    )
    for frame in frames[pause:]:
        assert torch.equal(resumed.update(frame).log_probs, tracker.update(frame).log_probs)


def test_state_format_1_opens():
    state = {
        **{"format": 1, "shape": (4,), "periodic": False, "speed": 1.0, "float64": True},
        **{"time": 1.0, "radius": 1, "previous_radius": 0},
        "log_weights": torch.tensor([1.0, 3, 0, 5], dtype=torch.float64).log(),
        "outlier_log_weights": torch.tensor([0, 0, -math.inf, -1e9], dtype=torch.float64),
    }
    tracker = SourceTracker(Lattice(4), LogRatio())
    tracker.load_state_dict(state)
    assert tracker.posterior.probs.tolist() == pytest.approx([0.25, 0.75, 0, 0])
    assert tracker.state_dict().keys() == {*state, "log_scale"}
    assert tracker.update(torch.zeros(4)).radius == 2


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format": 2}, "format 2"),
        ({"shape": (5,)}, "has shape"),
        ({"periodic": True}, "has periodic"),
        ({"time": "noon"}, "time must be"),
        ({"log_weights": None}, "log_weights must be"),
        ({"outlier_log_weights": torch.full((4,), -math.inf)}, "damaged"),
        ({"speed": 2.0}, "has speed"),
        ({"log_weights": torch.full((4,), math.nan)}, "damaged"),
        ({"log_weights": torch.full((4,), -math.inf)}, "damaged"),
    ],
)
def test_a_foreign_state_is_refused(change, message):
    tracker = SourceTracker(Lattice(4), LogRatio())
    with pytest.raises(InputError, match=message):
        tracker.load_state_dict(tracker.state_dict() | change)


@pytest.mark.parametrize(
    ("signal", "value", "message"),
    [
        (Gaussian(), math.inf, r"inf at index \(2, 1\) is infinite"),
        (LogRatio(), -math.inf, "is infinite"),
        (Poisson(1, 2), math.inf, "is infinite"),
        (Gaussian(0, 0, 1, 2), 1e200, "too far out"),
        (Bernoulli(0.1, 0.9), 2, r"2 at index \(2, 1\) lies outside the support"),
        (Bernoulli(0.1, 0.9), 0.5, "outside the support"),
        (Poisson(1, 2), -1, "outside the support"),
        (Poisson(1, 2), 1.5, "outside the support"),
    ],
)
def test_a_rejected_frame_leaves_the_tracker_as_it_was(path, signal, value, message):
    good = (noise(2, 4, 5) > 0).double().to(path.device)
    bad = good[1].clone()
    bad[2, 1] = value
    tracker, twin = (SourceTracker(Lattice((4, 5)), signal, backend=path.backend) for _ in "ab")
    tracker.update(good[0]), twin.update(good[0])
    refusals = [
        ((bad,), message),
        ((bad.T,), r"must have shape \(4, 5\)"),
        ((good,), "batch shape"),
        ((good[1], 0), "in order"),
    ]
    for arguments, cause in refusals:
        with pytest.raises(InputError, match=cause):
            tracker.update(*arguments)
    assert torch.equal(tracker.update(good[1]).log_probs, twin.update(good[1]).log_probs)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"prior": torch.zeros(4, 5)}, "prior is empty"),
        ({"prior": torch.ones(5, 4)}, "prior must have shape"),
        ({"prior": -torch.ones(4, 5)}, "not negative"),
        ({"prior": torch.full((4, 5), math.nan)}, "finite"),
        ({"space": (4, 5)}, "must be a Lattice"),
        ({"speed": 0}, "speed must be"),
        ({"signal": "gaussian"}, "signal must be"),
        ({"signal": Gaussian(0, torch.ones(4))}, "does not broadcast"),
        ({"space": Lattice((10**5,) * 3)}, "GiB of memory"),
    ],
)
def test_bad_settings(options, message):
    with pytest.raises(InputError, match=message):
        SourceTracker(**{"space": Lattice((4, 5)), "signal": Gaussian()} | options)


def test_a_batch_that_cannot_fit_is_refused():
    with pytest.raises(InputError, match="GiB of memory"):
        SourceTracker(Lattice((99, 99)), Gaussian()).update(torch.zeros(()).expand(10**8, 99, 99))


@pytest.mark.parametrize("periodic", [False, True])
@pytest.mark.parametrize("shape", [(57,), (23, 31), (9, 11, 7)])
@pytest.mark.parametrize(("dtype", "error"), [(torch.float32, 1e-4), (torch.float64, 1e-10)])
def test_gradients_equal_those_of_dense_matrices(path, shape, periodic, dtype, error):
    space, radii = Lattice(shape, periodic), [0, 1, 5, 9, 90]
    frames = noise(5, 2, *shape, dtype=dtype).to(path.device)
    frames[1, 0, 3], frames[2, 1, 4] = math.nan, 300
    prior = space.ball([4] * len(shape), 14) * noise(*shape).exp()
    sites = torch.ones(shape).nonzero()
    distances = space.distance(sites).flatten(1)

    def ours(frames, mean, prior):
        tracker = SourceTracker(space, Gaussian(0, mean), prior, backend=path.backend)
        return [tracker.update(*pair).log_probs for pair in zip(frames, radii, strict=True)]

    def dense(frames, mean, prior):
        seen = frames.double().cpu().flatten(2)
        ratios = mean * (seen.nan_to_num() - mean / 2) * ~seen.isnan()
        sums = torch.stack(
            [x @ (distances <= r).double() for x, r in zip(ratios, radii, strict=True)]
        )
        logs = prior.flatten().clamp(min=1e-300).log().masked_fill(prior.flatten() == 0, -math.inf)
        return (sums.cumsum(0) + logs).log_softmax(2).view(frames.shape)

    inputs = [x.requires_grad_() for x in (frames, torch.tensor(0.2, dtype=torch.float64), prior)]
    found, expected = (
        torch.autograd.grad(sum(x[:, *[5] * len(shape)].sum() for x in way(*inputs)), inputs)
        for way in (ours, dense)
    )
    for one, other in zip(found, expected, strict=True):
        assert (one - other).abs().max() <= error * other.abs().max()


def test_a_wild_reading_leaves_the_gradient_of_a_parameter_intact():
    def gradient(dtype):
        mean, frame = torch.tensor(0.5, requires_grad=True), noise(9, 11).float().to(dtype)
        frame[4, 5] = 1e9
        found = SourceTracker(Lattice((9, 11)), Gaussian(0, mean)).update(frame, time=3)
        return torch.autograd.grad(found.variance + found.log_probs[4, 4], mean)[0].item()

    assert gradient(torch.float32) == pytest.approx(gradient(torch.float64), rel=1e-3)


def test_learnt_distributions_do_not_keep_a_reused_array():
    def gradient(hand_over):
        rate, array = torch.tensor(2.0, requires_grad=True), np.empty(9)
        tracker = SourceTracker(Lattice(9), (dist.Exponential(1.0), dist.Exponential(rate)))
        for seed in range(3):
            array[:] = noise(9, seed=seed).exp()
            posterior = tracker.update(hand_over(array))
        return torch.autograd.grad(posterior.variance, rate)

    assert gradient(lambda array: array) == gradient(np.copy)


@pytest.mark.parametrize("periodic", [False, True])
def test_vectorised_jacobians(periodic):
    space = Lattice((4, 5), periodic)

    def outputs(frame):
        found = SourceTracker(space, Gaussian(), space.ball((1, 1), 2)).update(frame, time=2)
        return found.mean, found.probs, ball_sum(frame, 2, periodic=periodic)

    jacobian = partial(torch.autograd.functional.jacobian, outputs, noise(4, 5))
    torch.testing.assert_close(jacobian(vectorize=True), jacobian())


def test_second_derivatives_and_a_reused_array():
    space, array = Lattice((3, 4)), np.empty((3, 4))

    def outputs(frame, mean, std1):
        tracker = SourceTracker(space, Gaussian(0.1, mean, 1, std1))
        for seed in range(2):
            array[:] = noise(3, 4, seed=seed)
            tracker.update(array)
        last = tracker.update(frame)
        return last.log_probs, last.mean, last.variance, last.mode_probability

    inputs = [x.requires_grad_() for x in (noise(3, 4, seed=5), noise(1), noise(3, 4).exp())]
    assert torch.autograd.gradcheck(outputs, inputs)
    assert torch.autograd.gradgradcheck(outputs, inputs)


@pytest.mark.parametrize("speed", [0.02, 0.3])
def test_float32_rounding_does_not_build_up_over_equal_readings(path, speed):
    """A faint two-valued signal on large balls, where every cell would round the same way."""
    space, signal = Lattice((150, 150)), LogRatio()
    narrow, wide = (
        SourceTracker(space, signal, speed=speed, backend=b) for b in (path.backend, "auto")
    )
    for time in range(1000):
        frame = torch.where(noise(150, 150, seed=time) > 0, 0.0009995, -0.0010005)
        found, expected = narrow.update(frame.to(path.device)), wide.update(frame.double())
    assert oracle.total_variation(found.probs.cpu(), expected.probs.numpy()) < 1e-4


@DTYPES
@pytest.mark.parametrize("speed", [1, 6])
def test_rounding_does_not_part_tied_sites(path, speed, dtype):
    space, signal = Lattice((15, 15), periodic=True), Bernoulli(0.2, 0.5)
    frames = (noise(3, 30, 15, 15) > 0.8).to(dtype)
    tracker = SourceTracker(space, signal, speed=speed, backend=path.backend)
    last = [tracker.update(frame.to(path.device)) for frame in frames][-1]
    apart = oracle.distances(space.shape, periodic=True)
    ones = sum(frames[t].flatten(1).numpy() @ (apart <= speed * t) for t in range(3))
    assert (last.mode.cpu().numpy() @ [15, 1] == ones.argmax(1)).all()
    for inside, counts in zip(last.credible_set(0.9).flatten(1).cpu().numpy(), ones, strict=True):
        assert (inside == (counts >= counts[inside].min())).all()


def test_large_integer_readings_keep_their_digits():
    tracker = SourceTracker(Lattice(3), Gaussian(1e8, 1e8 + 3))
    assert tracker.update(torch.tensor([0, 3, 0]) + 10**8).probs[1] > 0.999


def test_a_look_without_gradients_does_not_lose_them():
    with torch.inference_mode():
        tracker = SourceTracker(space := Lattice((9, 9)), Gaussian(), space.ball((4, 4), 2))
    frames = noise(2, 9, 9).requires_grad_()
    for frame, time in zip(frames, (1, 99), strict=True):
        posterior = tracker.update(frame, time)
    with torch.no_grad():
        assert posterior.variance > 0
    posterior.mean.sum().backward()
    assert frames.grad[0].any()
    assert not frames.grad[1].any()


def test_functional_transforms_agree_with_autograd():
    space, signal, frame = Lattice((4, 4)), Gaussian(), noise(4, 4)

    def loss(frame):
        posterior = SourceTracker(space, signal, space.ball((1, 1), 2)).update(frame, time=1)
        return posterior.variance + posterior.affected + posterior.mode.sum()

    hessian, gradient = torch.func.hessian(loss)(frame), torch.func.grad(loss)(frame)
    copy.deepcopy(signal)
    torch.testing.assert_close(gradient, torch.autograd.functional.jacobian(loss, frame))
    torch.testing.assert_close(hessian, torch.autograd.functional.hessian(loss, frame))
