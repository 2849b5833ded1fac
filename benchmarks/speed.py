"""Time the lattice engine on the CPU beside plain PyTorch."""

from collections.abc import Iterator
from enum import StrEnum
from typing import Annotated

import torch
import typer
from contests import Experiment, Row, time_ball_sum, time_monte_carlo, time_tracker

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
EXPERIMENTS = [
    Experiment((101, 101), 30, 1.0, 10_000),
    Experiment((101, 101), 30, 0.5, 10_000),
    Experiment((101, 101), 10, 0.1, 10_000),
    Experiment((601, 601), 200, 0.25, 200),
    Experiment((101, 101), None, 0.5, 4000),
    Experiment((61, 61, 61), 10, 0.5, 4000),
    Experiment((121, 121, 121), 40, 0.25, 100),
    Experiment((31, 31, 31), None, 0.5, 2000),
    Experiment((101, 101), 30, 0.5, 30, seeds=50),
    Experiment((101, 101), 30, 0.5, 1, seeds=50),
]


class Part(StrEnum):
    BALL_SUM = "ball-sum"
    TRACKER = "tracker"
    MONTE_CARLO = "monte-carlo"


def rows(part: Part) -> Iterator[Row]:
    if part == Part.MONTE_CARLO:
        yield from (time_monte_carlo(each, torch.device("cpu"), ["auto"]) for each in EXPERIMENTS)
        return
    timer = time_ball_sum if part == Part.BALL_SUM else time_tracker
    generator = torch.Generator().manual_seed(0)
    for shape, batches, radii in FIELDS:
        for batch in batches:
            values = torch.randn(batch, *shape, generator=generator)
            yield from (timer(values, radius, ["auto"]) for radius in radii)


def main(
    parts: Annotated[list[Part] | None, typer.Argument(help="By default, all.")] = None,
    threads: Annotated[int | None, typer.Option(help="For both sides.")] = None,
) -> None:
    """Print a Markdown table for each part."""
    torch.set_num_threads(threads or torch.get_num_threads())
    # Subnormal probabilities would slow only the baseline down.
    torch.set_flush_denormal(True)
    for part in parts or list(Part):
        print(f"\n| {part} | baseline | baseline, ms | ours, ms | ratio |\n|---|---|--:|--:|--:|")
        for job, method, (theirs, ours) in rows(part):
            times = f"{theirs * 1e3:,.3f} | {ours * 1e3:,.3f}"
            print(f"| {job} | {method} | {times} | {theirs / ours:.1f} |", flush=True)


if __name__ == "__main__":
    typer.run(main)
