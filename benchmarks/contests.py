"""One job, done by us and by a rival. Whatever makes a contest checks that the two agree."""

from collections.abc import Callable, Iterator, Sequence
from math import hypot, sqrt
from typing import Any, NamedTuple

import numpy as np
from timing import Job, peak_memory, side_by_side


class Contest(NamedTuple):
    ours: Job
    rival: str
    theirs: Job
    floor: float = 1
    """The least ratio, of their time to ours, that we aim for."""
    units: tuple[int, int] = 1, 1
    """The pieces of work in our job and in theirs. Times are given for one."""
    peak: Callable[[Job], float] = peak_memory

    def seconds(self) -> tuple[float, float]:
        ours, theirs = side_by_side(self.ours, self.theirs)
        return ours / self.units[0], theirs / self.units[1]


Part = Iterator[tuple[str, Callable[[], Contest]]]
"""Named jobs, each made only if it is wanted."""


def sides(shape: Sequence[int]) -> str:
    return " x ".join(map(str, shape))


def assert_same_mean(ours: Any, theirs: Any) -> None:
    """Of two independent samples, within four standard errors."""
    samples = [np.asarray(x, float) for x in (ours, theirs)]
    error = hypot(*(x.std() / sqrt(len(x)) for x in samples))
    assert abs(samples[0].mean() - samples[1].mean()) <= 4 * error, [x.mean() for x in samples]
