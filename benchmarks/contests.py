"""One job, done by us and by a rival. Whatever holds a contest first checks that the two agree."""

from collections.abc import Callable, Iterator, Sequence
from math import hypot, nan, sqrt
from typing import Any, NamedTuple

import numpy as np
from timing import Job, peak_memory, side_by_side

PLAIN_AIM = 0.9
"""For `backend="torch"`, which uses the baseline's own operations but also checks its input."""


class Row(NamedTuple):
    """Seconds, and peak bytes."""

    rival: str
    theirs: float
    ours: float
    aim: float | None
    """The least ratio, of their time to ours, that we aim for."""
    their_peak: float = nan
    our_peak: float = nan


def contest(
    ours: Job, rival: str, theirs: Job, aim: float | None = 1, units: tuple[int, int] = (1, 1)
) -> Row:
    """`units` are the pieces of work in our job and in theirs. Times are given for one."""
    our_time, their_time = side_by_side(ours, theirs)
    times = their_time / units[1], our_time / units[0]
    return Row(rival, *times, aim, peak_memory(theirs), peak_memory(ours))


Part = Iterator[tuple[str, Callable[[], Row]]]
"""Named jobs, each run only if it is wanted."""


def sides(shape: Sequence[int]) -> str:
    return " x ".join(map(str, shape))


def assert_same_mean(ours: Any, theirs: Any) -> None:
    """Of two independent samples, within four standard errors."""
    samples = [np.asarray(x, float) for x in (ours, theirs)]
    error = hypot(*(x.std() / sqrt(len(x)) for x in samples))
    assert abs(samples[0].mean() - samples[1].mean()) <= 4 * error, [x.mean() for x in samples]
