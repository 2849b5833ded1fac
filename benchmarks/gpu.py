"""Time plain PyTorch, our torch path and our Triton path on a CUDA card, in under five minutes."""

from collections.abc import Callable, Iterator
from functools import partial
from math import prod
from time import perf_counter
from typing import Annotated

import torch
import triton
import typer
from contests import Row
from parts.fields import Field, updating
from parts.trials import Experiment, gaussian, simulating
from timing import warm_time

from gpu_cascade.kernels import Backend
from gpu_cascade.tensors import resolve_device

BACKENDS = ["torch", "triton"]
LAST_START = 240  # seconds, after which no further row is begun
FLOOR_BYTES = 12  # a cell: a float32 frame read, and float32 weights read and written

EXPERIMENTS = [
    gaussian((101, 101), 30, 0.5, 200_000),
    gaussian((61, 61, 61), 10, 0.5, 50_000),
    gaussian((101, 101), None, 0.5, 50_000),
    gaussian((31, 31, 31), None, 0.5, 20_000),
    gaussian((601, 601), 200, 0.25, 2000),
    gaussian((101, 101), 30, 0.5, 1000),
]
UPDATES = [
    Field((8192, 8192), 1, 2),
    Field((8192, 8192), 1, 8),
    Field((8192, 8192), 1, 100),
    Field((256, 256), 1024, 8),
    Field((400, 400, 400), 1, 2),
    Field((400, 400, 400), 1, 16),
    Field((256, 256), 1, 8),
]


def copy_bandwidth(device: torch.device, size: int) -> float:
    """Bytes read and written a second."""
    source, target = torch.zeros(2, size, dtype=torch.uint8, device=device)
    return 8 * 2 * size / warm_time(lambda: [target.copy_(source) for _ in range(8)], 0.2)


def jobs_on(
    device: str, experiments: list[Experiment], updates: list[Field]
) -> Iterator[tuple[str, Callable[[Backend], Row], int | None]]:
    """Each job, with the bytes that it cannot avoid moving if it is an update."""
    for experiment in experiments:
        yield str(experiment), partial(simulating, experiment, device), None
    torch.backends.cudnn.benchmark = True  # not before: batches that shrink would keep it tuning
    for field in updates:
        floor = FLOOR_BYTES * field.batch * prod(field.shape)
        yield str(field), partial(updating, field, device), floor


def main(
    device: str = "cuda",
    rehearse: Annotated[
        bool, typer.Option(help="Run toy jobs on the CPU, under TRITON_INTERPRET=1.")
    ] = False,
) -> None:
    """Print a Markdown table."""
    start, chosen = perf_counter(), resolve_device("cpu" if rehearse else device)
    torch.backends.cudnn.allow_tf32 = False  # ten bits of mantissa would give other answers
    if rehearse:
        name, jobs = "CPU", ([gaussian((21, 21), 4, 2.0, 4)], [Field((9, 11), 2, 2)])
    else:
        torch.cuda.set_device(chosen.index or 0)
        name, jobs = torch.cuda.get_device_name(chosen), (EXPERIMENTS, UPDATES)
    bandwidth = copy_bandwidth(chosen, 2**20 if rehearse else 2**30)
    print(f"{name}, torch {torch.__version__}, Triton {triton.__version__}.")
    print(f"A copy moves {bandwidth / 1e9:,.0f} GB/s, counting reads and writes.\n")

    headings = (
        "baseline, ms",
        "torch, ms",
        "Triton, ms",
        "baseline / Triton",
        "Triton / 12 bytes a cell",
    )
    print(f"| job | baseline | {' | '.join(headings)} |\n|---|---|{'--:|' * len(headings)}")
    for job, run, floor in jobs_on(str(chosen), *jobs):
        plain, compiled = map(run, BACKENDS)
        method, seconds = (
            plain.rival,
            (min(plain.theirs, compiled.theirs), plain.ours, compiled.ours),
        )
        cells = [f"{time * 1e3:,.3f}" for time in seconds] + [f"{seconds[0] / seconds[2]:.1f}"]
        cells.append(f"{seconds[2] * bandwidth / floor:.1f}" if floor else "")
        print(f"| {job} | {method} | {' | '.join(cells)} |", flush=True)
        if perf_counter() - start > LAST_START:
            print("\nOut of time: any further rows were not run.")
            break


if __name__ == "__main__":
    typer.run(main)
