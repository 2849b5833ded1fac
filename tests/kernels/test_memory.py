"""The tuned path allocates through NumPy, which `tracemalloc` sees."""

import tracemalloc

import numpy as np
import pytest
import torch

from gpu_cascade import Gaussian, Lattice, SourceTracker, monte_carlo
from gpu_cascade.kernels.memory import recycled
from gpu_cascade.simulation import runner
from gpu_cascade.stopping.results import empty_columns


def traced(job):
    """The bytes that a job's result holds, and the most that the job ever held."""
    job()  # compiles
    tracemalloc.start()
    try:
        result = job()  # noqa: F841
        return tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("frames", [5, 60])
def test_a_tracker_stays_within_six_fields(threads, frames):
    def job():
        tracker = SourceTracker(Lattice(frame.shape), Gaussian(0, 0.1), speed=20 / frames)
        for _ in range(frames):
            assert tracker.update(frame).variance > 0
        return tracker

    threads(2)
    frame = torch.zeros(1500, 1500)
    held, peak = traced(job)
    assert held < 3 * frame.nbytes
    assert peak < 6 * frame.nbytes


def test_trials_add_only_their_results(threads):
    def peak(trials):
        return traced(
            lambda: monte_carlo(space, Gaussian(), prior=prior, trials=trials, device="cpu")
        )[1]

    threads(1)
    space = Lattice((61, 61))
    prior = space.ball((30, 30), 20)
    results = sum(column.nbytes for column in empty_columns(50_000, space).values())
    assert peak(60_000) - peak(10_000) < results + 50_000 * 64


def test_running_sums_do_not_grow_with_the_trials(monkeypatch):
    def peak(trials):
        return traced(lambda: monte_carlo(Lattice(9), Gaussian(0, 3), trials=trials, **options))[1]

    options = {"keep": 100, "device": "cpu"}
    monkeypatch.setattr(runner, "_LARGEST_CHUNK", 5000)
    assert peak(400_000) < peak(40_000) + 360_000  # a byte a trial


def test_an_update_does_not_grow_with_the_radius(threads):
    def peak(radius):
        return traced(lambda: SourceTracker(space, Gaussian(0, 0.01)).update(frame, radius))[1]

    threads(2)
    space, frame = Lattice((3000, 3000)), torch.zeros(3000, 3000)
    assert peak(1000) < peak(10) + frame.nbytes / 4


def test_memory_is_lent_again_only_once_no_tensor_uses_it():
    view = torch.from_numpy(recycled((300, 1000), np.float32))[5:]
    address = view.untyped_storage().data_ptr()
    others = [recycled((300, 1000), np.float32) for _ in range(3)]
    assert address not in [other.ctypes.data for other in others]
    del view
    assert recycled((299, 1000), np.float32).ctypes.data == address
