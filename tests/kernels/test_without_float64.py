"""The plain path as it runs on MPS, which has no float64. The CPU stands in for that device."""

import sys

import pytest
import torch
from torch.overrides import TorchFunctionMode

from gpu_cascade import Gaussian, Lattice, Poisson, SourceTracker, monte_carlo
from gpu_cascade.model.signals import base
from gpu_cascade.model.spaces import shells
from gpu_cascade.simulation import courses
from tests.support import oracle
from tests.tracking.test_tracker import gaussian_ratios, noise


class NoFloat64(TorchFunctionMode):
    def __torch_function__(self, func, types, args=(), kwargs=None):
        result = func(*args, **(kwargs or {}))
        is_field = isinstance(result, torch.Tensor) and result.numel() > 400  # unlike a prior
        assert not (is_field and result.dtype == torch.float64), func
        return result


@pytest.fixture
def narrow(monkeypatch):
    """A function that takes float64 away for the rest of the test."""

    def take_away():
        for name, module in list(sys.modules.items()):
            if name.startswith("gpu_cascade") and hasattr(module, "widest_float"):
                monkeypatch.setattr(module, "widest_float", lambda _: torch.float32)
        return NoFloat64()

    yield take_away
    for cache in (base._identity, shells.cached_count, courses._shared_planner):
        cache.cache_clear()


@pytest.mark.parametrize("spike", [0, 1e5])
@pytest.mark.parametrize("shape", [(19, 21), (7, 8, 7)])
def test_a_tracker_keeps_its_accuracy(narrow, shape, spike):
    frames = noise(8, 3, *shape, dtype=torch.float32)
    frames[2, 0, 3, 3] = spike
    *_, expected = oracle.posteriors(gaussian_ratios(frames[:, 0], 0.2), radii=range(0, 16, 2))
    with narrow():
        tracker = SourceTracker(Lattice(shape), Gaussian(0, 0.2), speed=2, backend="torch")
        tracker.load_state_dict(tracker.state_dict())  # as a move to the device would narrow it
        probs = [tracker.update(frame).probs for frame in frames][-1]
    assert oracle.total_variation(probs[0], expected) < 1e-3


@pytest.mark.parametrize("signal", [lambda: Gaussian(0, 0.2), lambda: Poisson(900, 905)])
def test_monte_carlo_gives_the_same_trials(narrow, signal):
    def run():
        space = Lattice((19, 21))
        return monte_carlo(space, signal(), trials=50, device="cpu", backend="torch")

    expected = run()
    with narrow():
        found = run()
    assert torch.equal(found.stop_time, expected.stop_time)
    torch.testing.assert_close(found.variance, expected.variance, rtol=1e-2, atol=1e-3)
