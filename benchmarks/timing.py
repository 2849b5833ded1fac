"""Timing that a noisy machine cannot easily tilt, and peak memory."""

import gc
import sys
from collections.abc import Callable
from ctypes import CDLL
from math import nan
from pathlib import Path
from time import perf_counter, sleep

import torch

Job = Callable[[], object]


def seconds(job: Job) -> float:
    start = perf_counter()
    job()
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return perf_counter() - start


def best_time(job: Job, budget: float) -> float:
    """The shortest of as many runs as fit the budget, and of at least one."""
    spent = best = seconds(job)
    while spent < budget:
        taken = seconds(job)
        spent, best = spent + taken, min(best, taken)
    return best


def warm_time(job: Job, budget: float = 0.02) -> float:
    """The same, after a run to warm the job up."""
    return min(seconds(job), best_time(job, budget))


def side_by_side(*jobs: Job, rounds: int = 3, budget: float = 0.1) -> list[float]:
    """Each job's best time, over rounds in which the jobs take turns."""

    def turn(job: Job) -> float:
        sleep(0.02)  # lets the last job's threads stop spinning
        return best_time(job, budget)

    return list(map(min, zip(*([turn(job) for job in jobs] for _ in range(rounds)), strict=True)))


def peak_memory(job: Job) -> float:
    """The resident bytes that a job adds at its peak. Only Linux can reset a process's peak."""
    if sys.platform != "linux":
        return nan
    gc.collect()
    CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    before = _high_water_mark()
    job()
    return _high_water_mark() - before


def _high_water_mark() -> int:
    return 1024 * int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0])
