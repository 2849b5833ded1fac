"""How often the host waits for a device: as CUDA reports it, or else as it would have to."""

import warnings

import pytest
import torch
from test_monte_carlo import assert_identical
from torch.overrides import TorchFunctionMode

from gpu_cascade import (
    Bernoulli,
    Gaussian,
    InputError,
    Lattice,
    LogRatio,
    SourceTracker,
    batches,
    monte_carlo,
)
from gpu_cascade.stopping import VarianceRule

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
    monkeypatch.setattr(batches, "frames_per_look", lambda _, t: schedule(torch.device("cuda"), t))
    return request.param


@pytest.mark.parametrize("periodic", [False, True])
@pytest.mark.parametrize(
    ("signal", "spike"), [(Gaussian(), 1e9), (Bernoulli(0.1, 0.6), 1), (LogRatio(), 1e4)]
)
def test_an_update_waits_once(backend, device, signal, spike, periodic):
    space, rule = Lattice((11, 13), periodic), VarianceRule()
    tracker = SourceTracker(space, signal, space.ball((4, 4), 5), speed=3, backend=backend)
    frames = torch.ones(5, 2, 11, 13, device=device)
    frames[2, 0, 3, 3] = spike
    for frame in frames:

        def job(frame=frame):
            posterior = tracker.update(frame)
            return posterior.mean, posterior.mode, posterior.log_probs, rule(posterior)

        assert waits(job, device) == 1


def test_learnt_parameters_add_no_wait_and_are_still_checked(device):
    p1 = torch.nn.Parameter(torch.tensor(0.5, device=device))
    tracker, frame = SourceTracker(Lattice(5), Bernoulli(0.1, p1)), torch.ones(5, device=device)
    assert waits(lambda: tracker.update(frame), device) == 1
    p1.data.fill_(1.5)
    with pytest.raises(InputError, match="p1 must lie strictly between 0 and 1"):
        tracker.update(frame)


def test_monte_carlo_waits_at_every_other_frame(backend, device):
    space, signal, rule = Lattice((11, 12)), Gaussian(0, 0.01), VarianceRule(1e-3)

    def count(horizon):
        options = {"trials": 1, "horizon": horizon, "device": device, "backend": backend}
        return waits(
            lambda: monte_carlo(space, signal, rule, space.ball((0, 1), 2), **options), device
        )

    count(1)
    assert count(9) - count(3) == 3


@pytest.mark.parametrize("horizon", [4, 5, 60])
@pytest.mark.parametrize("frames", [2, 5])
def test_looking_less_often_changes_no_trial(path, monkeypatch, horizon, frames):
    def run():
        options = {"horizon": horizon, "device": path.device, "backend": path.backend}
        return monte_carlo(Lattice((31, 29)), Gaussian(0, 0.4), trials=200, **options)

    monkeypatch.setattr(batches, "frames_per_look", lambda *_: 1)
    expected = run()
    monkeypatch.setattr(batches, "frames_per_look", lambda *_: frames)
    assert_identical(expected, run())
