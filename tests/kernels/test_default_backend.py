"""What "auto" means on CUDA. Without a card, Triton's interpreter stands in for one."""

import warnings

import pytest
import torch

from gpu_cascade import BackendWarning, kernels

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


@pytest.fixture
def resolve(device, monkeypatch):
    if device.type != "cuda":
        fault = kernels._triton_fault
        monkeypatch.setattr(kernels, "_triton_fault", lambda _: fault(torch.device("cpu")))
        monkeypatch.setattr(torch.cuda, "is_current_stream_capturing", lambda: False)
    kernels._default_on_card.cache_clear()
    yield lambda backend="auto": kernels.resolve(backend, torch.device("cuda", device.index or 0))
    kernels._default_on_card.cache_clear()


@pytest.fixture
def cuda():
    pytest.importorskip("triton")
    return kernels._triton()[0]


def assert_gives_way_and_says_so_once(resolve, cause):
    with warnings.catch_warnings(record=True, action="always", category=BackendWarning) as caught:
        assert [resolve(), resolve()] == ["torch"] * 2
    (notice,) = (str(each.message) for each in caught if each.category is BackendWarning)
    assert cause in notice
    assert resolve("triton") == "triton"


@pytest.mark.slow
@pytest.mark.filterwarnings("error::gpu_cascade.BackendWarning")
def test_triton_is_checked_once_and_then_used(resolve, cuda, monkeypatch):
    assert resolve() == "triton"
    monkeypatch.setattr(cuda, "ball_sum", None)
    assert resolve() == "triton"


def test_triton_is_absent(resolve, monkeypatch):
    monkeypatch.setattr(kernels, "find_spec", lambda _: None)
    assert_gives_way_and_says_so_once(resolve, "Triton is not installed")


def test_triton_cannot_compile(resolve, cuda, monkeypatch):
    def fail(*_, **__):
        raise RuntimeError("Failed to find C compiler.\nPlease specify via CC")

    monkeypatch.setattr(type(cuda.sums.open_stream), "run", fail)
    assert_gives_way_and_says_so_once(resolve, "Failed to find C compiler. Please")


@pytest.mark.parametrize("error", [0.01, torch.nan])
def test_triton_disagrees(resolve, cuda, monkeypatch, error):
    right = cuda.ball_sum
    monkeypatch.setattr(cuda, "ball_sum", lambda *arguments: right(*arguments) + error)
    assert_gives_way_and_says_so_once(resolve, "disagrees with plain torch on a ball sum")


@pytest.mark.slow
def test_the_check_reaches_the_whole_trial_kernel(resolve, cuda, monkeypatch):
    right = cuda.trials.run

    def with_other_keys(plan, job, report):
        job.starts.keys.add_(1)
        return right(plan, job, report)

    monkeypatch.setattr(cuda.trials, "run", with_other_keys)
    assert_gives_way_and_says_so_once(resolve, "disagrees with plain torch on whole trials")
