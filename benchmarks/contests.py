"""One job for the baseline and for some backends: check that they agree, then time them."""

from collections.abc import Sequence
from functools import partial
from math import hypot, prod, sqrt
from typing import NamedTuple

import baseline
import torch
from timing import best_time, side_by_side
from torch import Tensor

from gpu_cascade import Gaussian, Lattice, SourceTracker, Trials, ball_sum, monte_carlo
from gpu_cascade.kernels import Backend

SHIFT = 0.05


class Row(NamedTuple):
    job: str
    method: str  # of the baseline
    seconds: list[float]  # of the baseline, then of each backend


class Experiment(NamedTuple):
    shape: tuple[int, ...]
    radius: int | None  # of the prior; None for a uniform one
    shift: float
    trials: int
    seeds: int = 1  # a few trials stop at times that vary too much, so they need several


def label(shape: Sequence[int]) -> str:
    return " x ".join(map(str, shape))


def _job(fields: Tensor, radius: int) -> str:
    return f"{label(fields.shape[1:])}, batch {len(fields)}, radius {radius}"


def time_ball_sum(values: Tensor, radius: int, backends: Sequence[Backend]) -> Row:
    name, summer, chunk = baseline.fastest_ball_sum(values, radius)
    theirs, ndim = partial(baseline.ball_sum, values, summer, chunk), values.ndim - 1
    ours = [partial(ball_sum, values, radius, ndim, backend=backend) for backend in backends]
    for job in ours:
        torch.testing.assert_close(theirs(), job(), rtol=0, atol=5e-5 * radius ** (ndim / 2))
    return Row(_job(values, radius), name, side_by_side(theirs, *ours))


def time_tracker(frames: Tensor, radius: int, backends: Sequence[Backend]) -> Row:
    """One update, with mean and variance, of a tracker that has already read a frame."""
    name, summer, _ = baseline.fastest_ball_sum(frames, radius)
    space, start = Lattice(frames.shape[1:]), SHIFT * (frames - SHIFT / 2)
    mean, variance = baseline.update(start.clone(), frames, SHIFT, summer, len(frames))
    mean += (mean.new_tensor(space.shape) - 1) / 2

    def update(tracker: SourceTracker, earlier: dict[str, object]) -> tuple[Tensor, Tensor]:
        vars(tracker).update(earlier)
        posterior = tracker.update(frames, time=radius)
        return posterior.mean, posterior.variance

    ours, slack = [], max(space.shape) ** 2 * 1e-6 + 0.01
    for backend in backends:
        tracker = SourceTracker(space, Gaussian(0, SHIFT), backend=backend)
        tracker.update(frames)
        ours.append(partial(update, tracker, dict(vars(tracker))))
        torch.testing.assert_close(ours[-1](), (mean, variance), rtol=0.02, atol=slack)

    # A shift of zero does the same work and keeps the state from drifting over repeats.
    chunks = baseline.chunk_sizes(len(frames), space.size, frames.device)
    ways = (partial(baseline.update, start, frames, 0.0, summer, chunk) for chunk in chunks)
    theirs = min(ways, key=lambda way: best_time(way, 0.03))
    return Row(_job(frames, radius), name, side_by_side(theirs, *ours))


def time_monte_carlo(
    experiment: Experiment, device: torch.device, backends: Sequence[Backend]
) -> Row:
    shape, radius, shift, trials, seeds = experiment
    space, signal = Lattice(shape), Gaussian(0, shift)
    prior = None if radius is None else space.ball([side // 2 for side in shape], radius)
    plain = baseline.MonteCarlo(shape, radius, shift, device)
    options = {"prior": prior, "trials": trials, "device": device, "progress": False}

    def ours(backend: Backend) -> list[Trials]:
        return [
            monte_carlo(space, signal, seed=k, backend=backend, **options) for k in range(seeds)
        ]

    def theirs(chunk: int) -> list[Tensor]:
        return [plain.run(trials, chunk, seed).cpu() for seed in range(seeds)]

    chunks = baseline.chunk_sizes(trials, prod(plain.shape), device)
    chunk = min(chunks, key=lambda size: best_time(lambda: theirs(size), 0))
    expected = torch.cat(theirs(chunk))[:, 0]
    for backend in backends:
        found = torch.cat([run.expected_cost for run in ours(backend)])
        error = hypot(*(cost.std().item() / sqrt(len(cost)) for cost in (found, expected)))
        assert abs(found.mean() - expected.mean()) < 4 * error, f"{backend} disagrees"
    times = side_by_side(partial(theirs, chunk), *(partial(ours, backend) for backend in backends))
    where = "uniform prior" if radius is None else f"prior radius {radius}"
    job = f"{label(shape)}, {where}, μ = {shift:g}, trials {trials:,}"
    return Row(job, f"chunks of {chunk}", [time / seeds for time in times])
