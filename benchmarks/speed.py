"""Time the lattice engine beside plain PyTorch, after checking that both give the same answers."""

from collections.abc import Iterator
from enum import StrEnum
from math import hypot, prod, sqrt
from typing import Annotated

import baseline
import torch
import typer
from timing import best_time, side_by_side

from gpu_cascade import Gaussian, Lattice, SourceTracker, Trials, ball_sum, monte_carlo
from gpu_cascade.devices import resolve_device

SHIFT = 0.05
FIELDS = [  # shape, batch sizes, radii
    ((32, 32), (1, 1024), (1, 2, 8, 24)),
    ((101, 67), (1, 128), (3, 5, 8, 40)),
    ((256, 256), (1, 32), (1, 2, 8, 32, 128)),
    ((1024, 1024), (1,), (2, 8, 100)),
    ((4096, 4096), (1,), (1, 8, 500)),
    ((16, 16, 16), (1, 256), (1, 2, 8, 16)),
    ((64, 64, 64), (1, 8), (1, 3, 8, 32)),
    ((256, 256, 256), (1,), (1, 8, 48)),
]
EXPERIMENTS = [  # shape, radius of the prior (None: uniform), shift, trials
    ((101, 101), 30, 1.0, 10_000),
    ((101, 101), 30, 0.5, 10_000),
    ((101, 101), 10, 0.1, 10_000),
    ((601, 601), 200, 0.25, 200),
    ((101, 101), None, 0.5, 4000),
    ((61, 61, 61), 10, 0.5, 4000),
    ((121, 121, 121), 40, 0.25, 100),
    ((31, 31, 31), None, 0.5, 2000),
    ((101, 101), 30, 0.5, 30),
    ((101, 101), 30, 0.5, 1),
]

Row = tuple[str, str, float, float]  # job, the baseline's method, its seconds, our seconds


class Part(StrEnum):
    BALL_SUM = "ball-sum"
    TRACKER = "tracker"
    MONTE_CARLO = "monte-carlo"


def label(shape: tuple[int, ...]) -> str:
    return " x ".join(map(str, shape))


def fields(device: torch.device) -> Iterator[tuple[str, torch.Tensor, int]]:
    generator = torch.Generator(device).manual_seed(0)
    for shape, batches, radii in FIELDS:
        for batch in batches:
            values = torch.randn(batch, *shape, generator=generator, device=device)
            for radius in radii:
                yield f"{label(shape)}, batch {batch}, radius {radius}", values, radius


def time_ball_sum(values: torch.Tensor, radius: int) -> tuple[str, float, float]:
    name, summer, chunk = baseline.fastest_ball_sum(values, radius)
    jobs = (
        lambda: baseline.ball_sum(values, summer, chunk),
        lambda: ball_sum(values, radius, values.ndim - 1),
    )
    torch.testing.assert_close(
        jobs[0](), jobs[1](), rtol=0, atol=5e-5 * radius ** ((values.ndim - 1) / 2)
    )
    return name, *side_by_side(*jobs)


def time_tracker(frames: torch.Tensor, radius: int) -> tuple[str, float, float]:
    """One update, with mean and variance, of a tracker that has already read a frame."""
    name, summer, _ = baseline.fastest_ball_sum(frames, radius)
    space, start = Lattice(frames.shape[1:]), SHIFT * (frames - SHIFT / 2)
    tracker = SourceTracker(space, Gaussian(0, SHIFT))
    tracker.update(frames)
    earlier = dict(vars(tracker))

    def ours() -> tuple[torch.Tensor, torch.Tensor]:
        vars(tracker).update(earlier)
        posterior = tracker.update(frames, time=radius)
        return posterior.mean, posterior.variance

    state = start.clone()
    mean, variance = baseline.update(state, frames, SHIFT, summer, len(frames))
    mean += (mean.new_tensor(space.shape) - 1) / 2
    torch.testing.assert_close(
        ours(), (mean, variance), rtol=0.02, atol=max(space.shape) ** 2 * 1e-6 + 0.01
    )

    def theirs(chunk: int) -> object:
        # A shift of zero does the same work and keeps the state from drifting over repeats.
        return baseline.update(start, frames, 0.0, summer, chunk)

    chunks = baseline.chunk_sizes(len(frames), space.size)
    chunk = min(chunks, key=lambda size: best_time(lambda: theirs(size), 0.03))
    return name, *side_by_side(lambda: theirs(chunk), ours)


def time_monte_carlo(
    shape: tuple[int, ...], radius: int | None, shift: float, trials: int, device: torch.device
) -> Row:
    space, signal = Lattice(shape), Gaussian(0, shift)
    prior = None if radius is None else space.ball([side // 2 for side in shape], radius)
    plain = baseline.MonteCarlo(shape, radius, shift, device)

    seeds = range(1 if trials >= 100 else 50)  # a few trials stop at times that vary too much
    options = {"prior": prior, "trials": trials, "device": device, "progress": False}

    def ours() -> list[Trials]:
        return [monte_carlo(space, signal, seed=seed, **options) for seed in seeds]

    def theirs(chunk: int) -> list[torch.Tensor]:
        return [plain.run(trials, chunk, seed) for seed in seeds]

    chunks = baseline.chunk_sizes(trials, prod(plain.shape))
    chunk = min(chunks, key=lambda size: best_time(lambda: theirs(size), 0))
    costs = torch.cat([run.expected_cost for run in ours()]), torch.cat(theirs(chunk))[:, 0]
    error = hypot(*(cost.std().item() / sqrt(len(cost)) for cost in costs))
    assert abs(costs[0].mean().item() - costs[1].mean().item()) < 4 * error, "the two disagree"
    where = "uniform prior" if radius is None else f"prior radius {radius}"
    times = side_by_side(lambda: theirs(chunk), ours)
    job = f"{label(shape)}, {where}, μ = {shift:g}, trials {trials:,}"
    return job, f"chunks of {chunk}", times[0] / len(seeds), times[1] / len(seeds)


def rows(part: Part, device: torch.device) -> Iterator[Row]:
    if part == Part.MONTE_CARLO:
        return (time_monte_carlo(*experiment, device) for experiment in EXPERIMENTS)
    timer = time_ball_sum if part == Part.BALL_SUM else time_tracker
    return ((job, *timer(values, radius)) for job, values, radius in fields(device))


def main(
    parts: Annotated[list[Part] | None, typer.Argument(help="By default, all.")] = None,
    device: str = "cpu",
    threads: Annotated[int | None, typer.Option(help="For both sides.")] = None,
) -> None:
    """Print a Markdown table for each part."""
    torch.set_num_threads(threads or torch.get_num_threads())
    # Subnormal probabilities would slow only the baseline down.
    torch.set_flush_denormal(True)
    for part in parts or list(Part):
        print(f"\n| {part} | baseline | baseline, ms | ours, ms | ratio |\n|---|---|--:|--:|--:|")
        for job, method, theirs, ours in rows(part, resolve_device(device)):
            times = f"{theirs * 1e3:,.3f} | {ours * 1e3:,.3f}"
            print(f"| {job} | {method} | {times} | {theirs / ours:.1f} |", flush=True)


if __name__ == "__main__":
    typer.run(main)
