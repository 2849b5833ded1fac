"""Shares jobs among as many threads as torch is set to use."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextvars import ContextVar
from functools import cache
from itertools import pairwise
from threading import Event
from typing import Any

import torch

Workspace = Callable[[], Any]

# Waking a thread costs about as much as this many cells of a light kernel.
_GRAIN = 2**19
_SHARES_A_THREAD = 6
_LONGEST_CALL = 2**27  # cells; Python sees an interrupt only between calls
_QUEUED_A_THREAD = 16

_abandoned = ContextVar[Event | None]("abandoned", default=None)


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """One pool a process, because threads do not survive a fork."""
    return ThreadPoolExecutor(os.cpu_count(), thread_name_prefix="gpu_cascade")


def thread_count(work: int) -> int:
    """The threads worth using on this many cells."""
    return 1 if work < 2 * _GRAIN else min(torch.get_num_threads(), work // _GRAIN)


def share(
    jobs: int,
    work: int,
    kernel: Callable[..., Any],
    *arguments: Any,
    workspace: Workspace | None = None,
) -> list[Any]:
    """Call `kernel(first, last, *arguments)` on ranges that cover the jobs, in any order.

    With `workspace`, each thread makes its own work arrays and passes them last.
    """
    if work < 2 * _GRAIN:
        return [
            kernel(0, jobs, *arguments, workspace()) if workspace else kernel(0, jobs, *arguments)
        ]
    _check_wanted()
    threads = min(thread_count(work), jobs)
    shares = min(
        jobs, max(1 if threads == 1 else threads * _SHARES_A_THREAD, work // _LONGEST_CALL)
    )
    ranges = iter(list(pairwise(jobs * k // shares for k in range(shares + 1))))

    results = []

    def work_through() -> None:
        own = (*arguments, workspace()) if workspace else arguments
        results.extend([kernel(first, last, *own) for first, last in ranges])

    together(threads, work_through, lambda: deque(ranges, maxlen=0))
    arguments = ()  # a cancelled helper still waits in the queue, and would keep them alive
    return results


def together(threads: int, work: Callable[[], None], drain: Callable[[], object]) -> None:
    """Call `work` on this thread and on some others. It takes jobs that `drain` can take away."""
    helpers = [_pool(os.getpid()).submit(work) for _ in range(threads - 1)]
    try:
        work()
    finally:
        drain()  # after an interrupt, the helpers must find nothing left
    for helper in helpers:
        if not helper.cancel():
            helper.result()


def each(job: Callable[[Any], Any], items: Iterable[Any]) -> Iterator[Any]:
    """`map`, for jobs that spend their time in kernels.

    After an interrupt, a running job ends at its own next call of `each` or `share`.
    """
    _check_wanted()
    threads, queued, abandoned = torch.get_num_threads(), deque[Future[Any]](), Event()
    pool = ThreadPoolExecutor(threads, "gpu_cascade", _abandoned.set, (abandoned,))
    try:
        for item in items:
            queued.append(pool.submit(job, item))
            if len(queued) > _QUEUED_A_THREAD * threads:
                yield queued.popleft().result()
        while queued:
            yield queued.popleft().result()
    finally:
        abandoned.set()
        pool.shutdown(cancel_futures=True)


def _check_wanted() -> None:
    if (abandoned := _abandoned.get()) and abandoned.is_set():
        raise CancelledError
