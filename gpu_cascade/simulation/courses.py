"""The frames that a whole-trial kernel is given, planned ahead only as far as trials need."""

from collections.abc import Callable
from functools import lru_cache
from itertools import takewhile
from typing import NamedTuple

import numpy as np
import torch

from .. import kernels
from ..kernels import Backend, fixed_point
from ..kernels.courses import Course, Noise, WholeTrials
from ..kernels.regions import SMALL, Region
from ..kernels.specs import Balls, Extent, Law
from ..model.spaces.clock import Clock
from ..model.spaces.lattice import Lattice
from ..tensors import send

_FIRST_FRAMES, _MOST_FRAMES = 8, 1024
_MOST_BYTES = 2**29  # of tables


class Planned(NamedTuple):
    course: Course
    tables: object
    ball_cells: tuple[int, ...]
    is_final: bool  # whether no longer course can be planned


class Planner:
    """Keeps the longest course so far, for trials whose first frame has some clock and window.

    Where a course must end does not depend on how it grew, so neither does any trial.
    """

    def __init__(
        self,
        space: Lattice,
        candidates: Region,
        window: Region,
        clock: Clock,
        speed: float,
        device: torch.device,
        backend: Backend,
    ) -> None:
        self.space, self.candidates, self.window = space, candidates, window
        self.clock, self.speed, self.device, self.backend = clock, speed, device, backend
        self._longest: Planned | None = None

    def beyond(self, frames: int, most: int, form: WholeTrials) -> Planned | None:
        """A course of more than `frames` frames if possible; None if none can be planned."""
        known = self._longest
        if not (known and (known.is_final or len(known.ball_cells) > frames)):
            wanted = min(max(frames + frames // 2, _FIRST_FRAMES), most)
            known = self._longest = self._plan(max(wanted, frames + 1), form)
        return known

    def _plan(self, frames: int, form: WholeTrials) -> Planned | None:
        space, candidates, window, clocks = self.space, self.candidates, self.window, [self.clock]
        windows, balls, sizes = list[Region](), list[Balls](), [0]
        while len(windows) < min(frames, _MOST_FRAMES):
            own = space.balls(window, candidates, min(clocks[-1].radius, space.diameter))
            size = form.table_bytes(window, candidates, own)
            if size is None or (size := sizes[-1] + size + 8 * candidates.size) > _MOST_BYTES:
                break
            windows, balls, sizes = [*windows, window], [*balls, own], [*sizes, size]
            clocks.append(clock := clocks[-1].tick(space, self.speed))
            window = space.widened(window, clock.radius - clock.previous_radius)
        if not windows:
            return None

        where = self.device, self.backend
        shells = [space.shell(candidates, x.previous_radius, x.radius, *where) for x in clocks]
        is_cut = any(each.shortfall is not None for each in shells)
        edges = torch.empty(len(shells), 2, dtype=torch.float32, device=self.device)
        shortfalls = edges.new_zeros(len(shells) * is_cut, candidates.size)
        for frame, (least, most, shortfall) in enumerate(shells):
            edges[frame, 0], edges[frame, 1] = least, most
            if shortfall is not None:
                shortfalls[frame] = shortfall
        radii, cells = zip(*((each.radius, each.most_cells()) for each in balls), strict=True)
        course = Course(candidates, space.periods, tuple(windows), radii, edges, shortfalls)
        return Planned(course, form.plan(course), cells, len(windows) < frames)


_shared_planner = lru_cache(maxsize=32)(Planner)


def planner_for(candidates: Region) -> Callable[..., Planner]:
    """A small course is kept for the next run, whatever its signal, weights and rules."""
    is_kept = candidates.size <= SMALL and kernels.is_bare()
    return _shared_planner if is_kept else Planner


def noise_on(planned: Planned, law: Law, shape: tuple[int, ...]) -> Noise | None:
    """The law on as many frames as 32-bit sums and memory allow, or None if on none."""
    steps = _steps(planned.ball_cells, law.extent, law.terms.device)
    if law.terms.shape[1] == 1:
        return Noise(law, law.terms[None], steps) if len(steps) else None
    windows = list(dict.fromkeys(planned.course.windows[: len(steps)]))
    while windows and len(windows) * windows[-1].size * 4 * len(law.terms) > _MOST_BYTES:
        steps = steps[: planned.course.windows.index(windows.pop())]
    if not windows:
        return None
    terms = law.terms.new_ones(len(windows), len(law.terms), max(windows[-1].size, 2))
    for own, window in zip(terms, windows, strict=True):
        own[:, : window.size] = window.restrict(law.terms, shape)
    return Noise(law, terms, steps)


class _Ball(NamedTuple):
    ball: int
    narrow_terms: int


@lru_cache(maxsize=256)
def _steps(ball_cells: tuple[int, ...], extent: Extent, device: torch.device) -> torch.Tensor:
    found = (fixed_point.for_simulation(_Ball(cells, cells), extent) for cells in ball_cells)
    narrow = takewhile(lambda each: each.integer is np.int32, found)
    return send(np.array([each.steps[0] for each in narrow], np.float32), device)
