"""What the whole-trial kernels take and return, whichever form of them runs.

Coordinates have three axes here, as in `regions.in_three_axes`, except in `Ends`.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

from torch import Tensor

from .regions import Region
from .specs import Balls, Law

BINS = 64, 32
"""Of a fitted rule's two features: the expected loss, and the probability of the mode."""

MOST_RULES = 62
"""A trial keeps one bit for each rule that has yet to stop it."""

EARLIEST, LATEST, AHEAD, FIRST_STAGE, STAGES = range(5)
"""The columns of `Thresholds.rules`."""

TIME, VARIANCE, LOSS, AFFECTED, ESTIMATE = range(5)
"""The columns of `Ends.tables`. The estimate takes one for each axis.

`AFFECTED` counts the sites that the trial's frames newly reached, or is 0 if they were not counted.
"""

TRACED = 3
"""The columns of `Ends.trace`: the loss, the probability of the mode, and E|∂N(t + 1)|."""


class Course(NamedTuple):
    """The geometry of the first frames that trials read."""

    candidates: Region
    periods: tuple[int, ...]
    windows: tuple[Region, ...]
    radii: tuple[int, ...]
    edges: Tensor
    """Float32 [frames + 1, 2]: the fewest and the most sites that a frame newly reaches."""
    shortfalls: Tensor
    """Float32 [frames + 1, candidates]: what each lacks of the most. No rows if none lacks any."""

    def balls(self, frame: int) -> Balls:
        return Balls.between(self.windows[frame], self.candidates, self.periods, self.radii[frame])


class Noise(NamedTuple):
    """A law, on each frame of a course."""

    law: Law
    terms: Tensor
    """[windows, 7, 1 or cells]: the law's on each window, of which the last serves from then on."""
    steps: Tensor
    """Float32 [frames]: the place value of the 32-bit sums."""


class Priors(NamedTuple):
    """Rows of log weights with a peak of 0, which trials start from and draw their sources from."""

    weights: Tensor  # float32 [rows, candidates]
    cumulative: Tensor  # int64 [rows, candidates]: the running sums of their whole shares


class Starts(NamedTuple):
    """The trials from `bounds[r]` up to `bounds[r + 1]` start from row r of the priors.

    Their keys are the words of the stream `keys[r]`.
    """

    keys: Tensor  # int64 [rows]
    bounds: Tensor  # int64 [rows + 1]
    trials: int


class Thresholds(NamedTuple):
    """Rules that stop a trial once (variance - a fitted cost) / site cost <= E|∂N|.

    A rule says nothing before its `EARLIEST` frame, and always stops at its `LATEST`. If it looks
    `AHEAD`, the edge ∂N is that of the next frame. Its first frames each have a stage of costs.
    """

    rules: Tensor  # int32 [rules, 5]
    site_costs: Tensor  # float32 [rules]
    bins: Tensor  # int32 [stages, 4]: where each feature's bins start, then their widths
    costs: Tensor  # float32 [stages, prod(BINS)]
    first_time: float
    last_frame: int  # the horizon, at which every trial ends


class Ends(NamedTuple):
    """Each trial where each rule stops it, or else at the horizon."""

    frames: Tensor  # int32 [trials]: how many it read; 0 until it has ended
    sources: Tensor  # int64 [trials, ndim]
    stopped: Tensor  # bool [rules, trials]
    tables: Tensor  # float32 [rules, trials, 4 + ndim]
    tolls: Tensor  # float32 [trials or 0]: E|∂N(t + 1)|, summed over all frames but the last
    trace: Tensor  # float32 [trials or 0, frames, TRACED]


class Job(NamedTuple):
    noise: Noise
    priors: Priors
    starts: Starts
    thresholds: Thresholds
    ends: Ends
    yields: bool
    """Whether to take no more trials once one has outrun the course, so that it can be extended."""


class WholeTrials(Protocol):
    """The module `trials` of a kernel form."""

    def table_bytes(self, window: Region, candidates: Region, balls: Balls) -> int | None:
        """The memory that the plan of a frame takes, or None if the kernel cannot read it."""

    def plan(self, course: Course) -> Any:
        """The tables that `run` needs."""

    def run(self, plan: Any, job: Job, report: Callable[[int], None]) -> int:
        """Run each trial that has not ended. Reports, and returns, how many end in the course."""
