"""Timing that a noisy machine cannot easily tilt."""

from collections.abc import Callable
from time import perf_counter, sleep

import torch

Job = Callable[[], object]


def _seconds(job: Job) -> float:
    start = perf_counter()
    job()
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return perf_counter() - start


def best_time(job: Job, budget: float) -> float:
    """The shortest of as many runs as fit the budget, and of at least two."""
    times = [_seconds(job), _seconds(job)]
    spent = sum(times)
    while spent < budget:
        times.append(_seconds(job))
        spent += times[-1]
    return min(times)


def side_by_side(*jobs: Job, rounds: int = 3, budget: float = 0.1) -> list[float]:
    """Each job's best time, over rounds in which the jobs take turns."""

    def turn(job: Job) -> float:
        sleep(0.02)  # lets the last job's threads stop spinning
        return best_time(job, budget)

    return list(map(min, zip(*([turn(job) for job in jobs] for _ in range(rounds)), strict=True)))
