"""Measure how memory grows with frames and with trials, each case in a new process."""

import resource
import sys
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import psutil
import torch

from gpu_cascade import Gaussian, Lattice, SourceTracker, monte_carlo

MIB = 2**20
SIDE = 4096
FIELD = 4 * SIDE * SIDE


def resident() -> int:
    return psutil.Process().memory_info().rss


def peak() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (
        1 if sys.platform == "darwin" else 1024
    )


def track(frames: int, speed: float) -> str:
    small = SourceTracker(Lattice((99, 99)), Gaussian(0, 0.05))
    for _ in range(9):  # loads the kernels
        small.update(torch.zeros(99, 99))
    frame = torch.randn(SIDE, SIDE, generator=torch.Generator().manual_seed(0))
    before = resident()
    tracker = SourceTracker(Lattice((SIDE, SIDE)), Gaussian(0, 0.05), speed=speed)
    for _ in range(frames):
        assert tracker.update(frame).variance >= 0
    held, most = (resident() - before) / FIELD, (peak() - before) / FIELD
    job = f"tracker, {SIDE} x {SIDE}, {frames:,} frames, radius up to {frames * speed:,.0f}"
    return f"| {job} | {held:.1f} fields | {most:.1f} fields |"


def simulate(trials: int) -> str:
    space = Lattice((101, 101))
    options = {"prior": space.ball((50, 50), 30), "device": "cpu", "progress": False}
    monte_carlo(space, Gaussian(0, 1), trials=20, **options)
    before = resident()
    result = monte_carlo(space, Gaussian(0, 1), trials=trials, **options)
    held, most = (resident() - before) / MIB, (peak() - before) / MIB
    return f"| Monte Carlo, {len(result):,} trials | {held:.0f} MiB | {most:.0f} MiB |"


CASES = [
    *(
        (track, frames, speed)
        for frames, speed in [(10, 1), (1000, 0.01), (100, 1), (100, 10), (100, 40)]
    ),
    *((simulate, trials) for trials in (10**4, 10**5, 10**6)),
]

if __name__ == "__main__":
    print("| job | held at the end | peak |\n|---|--:|--:|")
    for case in CASES:
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:
            print(pool.submit(*case).result(), flush=True)
