"""How often the host waits for a device: as CUDA reports it, or else as it would have to."""

import warnings

import pytest
import torch
from torch.overrides import TorchFunctionMode

from gpu_cascade import (
    Bernoulli,
    Gaussian,
    InputError,
    Lattice,
    LogRatio,
    SourceTracker,
    monte_carlo,
)
from gpu_cascade.simulation import batches
from gpu_cascade.stopping import ConfidenceRule, FixedTime, VarianceRule, outcomes
from tests.stopping.test_monte_carlo import assert_identical, stepwise

pytestmark = pytest.mark.filterwarnings(
    "ignore::RuntimeWarning", "ignore::gpu_cascade.errors.HorizonWarning"
)

READS = {"item", "tolist", "numpy", "cpu", "nonzero", "masked_select", "unique", "equal"}
READS |= {"__bool__", "__int__", "__float__", "__index__"}


class Reads(TorchFunctionMode):
    count = 0

    def __torch_function__(self, func, types, args=(), kwargs=None):
        name = getattr(func, "__name__", "")
        masked = (
            name in ("__getitem__", "__setitem__") and getattr(args[1], "dtype", 0) == torch.bool
        )
        self.count += name in READS or masked
        return func(*args, **(kwargs or {}))


def waits(job, device):
    if device.type != "cuda":
        with Reads() as reads:
            job()
        return reads.count
    torch.cuda.set_sync_debug_mode("warn")
    try:
        with warnings.catch_warnings(record=True, action="always") as caught:
            job()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    return sum("called a synchronizing" in str(each.message) for each in caught)


@pytest.fixture(params=["torch", "triton"])
def backend(request, device, monkeypatch):
    if request.param == "triton":
        pytest.importorskip("triton")
    schedule = batches.frames_per_look
    monkeypatch.setattr(outcomes, "may_hold", lambda _: True)
    monkeypatch.setattr(batches, "frames_per_look", lambda _, t: schedule(torch.device("cuda"), t))
    return request.param


@pytest.mark.parametrize("periodic", [False, True])
@pytest.mark.parametrize(
    ("signal", "spike"), [(Gaussian(), 1e9), (Bernoulli(0.1, 0.6), 1), (LogRatio(), 1e4)]
)
def test_an_update_waits_once(backend, device, signal, spike, periodic):
    space = Lattice((11, 13), periodic)
    rules = VarianceRule(), VarianceRule(tight=True, objective="distance"), ConfidenceRule(1)
    tracker = SourceTracker(space, signal, space.ball((4, 4), 5), speed=3, backend=backend)
    frames = torch.ones(5, 2, 11, 13, device=device)
    frames[2, 0, 3, 3] = spike
    for frame in frames:

        def job(frame=frame):
            posterior = tracker.update(frame)
            return (
                posterior.mean,
                posterior.mode,
                posterior.log_probs,
                [r(posterior) for r in rules],
            )

        assert waits(job, device) == 1


def test_learnt_parameters_add_no_wait_and_are_still_checked(device):
    p1 = torch.nn.Parameter(torch.tensor(0.5, device=device))
    tracker = SourceTracker(Lattice(5), Bernoulli(0.1, p1), backend="torch")
    frame = torch.ones(5, device=device)
    assert waits(lambda: tracker.update(frame), device) == 1
    p1.data.fill_(1.5)
    with pytest.raises(InputError, match="p1 must lie strictly between 0 and 1"):
        tracker.update(frame)


def test_frame_by_frame_monte_carlo_waits_at_every_other_frame(backend, device):
    space, signal, rule = Lattice((11, 12)), Gaussian(0, 0.01), stepwise(VarianceRule(1e-3))

    def count(horizon):
        options = {"trials": 1, "horizon": horizon, "device": device, "backend": backend}
        return waits(
            lambda: monte_carlo(space, signal, rule, space.ball((0, 1), 2), **options), device
        )

    count(1)
    assert count(9) - count(3) == 3


def test_a_batch_splits_between_looks_if_its_window_jumps(monkeypatch):
    space, sizes = Lattice((99, 99), periodic=True), []
    monkeypatch.setattr(batches, "frames_per_look", lambda *_: 4)
    monkeypatch.setattr(batches.Batches, "_capacity", lambda _, size: 10**5 // size)

    def rule(posterior):
        sizes.append(len(posterior.variance))
        return FixedTime(1)(posterior)

    rule.site_cost = 1.0
    monte_carlo(space, Gaussian(), rule, space.ball((3, 3), 3), trials=50, device="cpu")
    assert sizes[0] == 50
    assert max(sizes[1:]) <= 10**5 // (2 * space.size)


@pytest.mark.parametrize("horizon", [4, 5, 60])
@pytest.mark.parametrize("frames", [2, 5])
def test_looking_less_often_changes_no_trial(path, monkeypatch, horizon, frames):
    def run():
        options = {"horizon": horizon, "device": path.device, "backend": path.backend}
        rule = stepwise(VarianceRule())
        return monte_carlo(Lattice((31, 29)), Gaussian(0, 0.4), rule, trials=200, **options)

    monkeypatch.setattr(batches, "frames_per_look", lambda *_: 1)
    expected = run()
    monkeypatch.setattr(batches, "frames_per_look", lambda *_: frames)
    assert_identical(expected, run())
