"""Runs the numbered trials of any experiment: in chunks, over ranks, and from a checkpoint.

A trial depends only on its settings and its number, so it does not matter who runs it, or when.
"""

from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from time import perf_counter
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from ..progress import progress_bar
from .checkpoints import Checkpoint, Columns, Folder, subfolder
from .ranks import Ranks, Team, join, own_device
from .settings import describe

__all__ = [
    "Columns",
    "Experiment",
    "Folder",
    "exist_anywhere",
    "is_first_rank",
    "own_device",
    "run_trials",
    "subfolder",
]

_LARGEST_CHUNK = 2**22  # trials, whose results wait on the device
# A chunk aims to take this share of the time so far, within these limits.
_SHARE, _LEAST_SECONDS, _MOST_SECONDS = 0.05, 0.5, 60.0


class Experiment(Protocol):
    def settings(self) -> Mapping[str, Any]:
        """All that a trial's result depends on, apart from its number."""

    def columns(self, trials: int) -> Columns:
        """Arrays with room for one entry a trial."""

    def batch_size(self) -> int:
        """The fewest trials that run at full speed."""

    def run(self, trials: range, out: Columns, report: Callable[[int], None]) -> None:
        """Fill in the columns of these trials, reporting how many more have ended."""


def run_trials(
    experiment: Experiment,
    trials: int,
    *,
    checkpoint: Folder | None = None,
    distributed: bool = True,
    progress: bool = True,
) -> Columns:
    """The results of trials 0 to `trials` - 1. Under torchrun, every rank gets them all."""
    ranks = Ranks.current(distributed)
    columns = experiment.columns(trials)
    if checkpoint is None and ranks.size == 1:
        with progress_bar("trials", trials, progress) as report:
            for first in range(0, trials, _LARGEST_CHUNK):
                _fill(experiment, range(trials)[first : first + _LARGEST_CHUNK], columns, report)
        return columns

    settings, held = describe(experiment.settings()), np.zeros(trials, bool)
    store = None if checkpoint is None else Checkpoint(checkpoint, settings)
    team = join(ranks, settings | {"trials": trials, "checkpoint": store is not None})
    if store:
        with team.together():
            store.load(columns, held)
        with team.together():  # only now, when no rank has refused the folder
            store.claim()
        held = team.keep_once(held)
    missing = _runs(~team.anywhere(held))
    total = sum(map(len, missing))

    with team.together(), progress_bar("trials", trials, progress and not ranks.own) as report:
        report(trials - total)
        for chunk in _chunks(missing, team, experiment.batch_size()):
            part = _fill(experiment, chunk, columns, lambda ended: report(team.tally(ended)))
            held[chunk.start : chunk.stop] = True
            if store:
                store.save(chunk, part)
    team.merge(columns, held)
    return columns


def exist_anywhere(folders: list[Path], distributed: bool) -> list[bool]:
    """Which folders some rank can see."""
    team = join(Ranks.current(distributed and bool(folders)), {"folders": len(folders)})
    return team.anywhere(np.array([folder.exists() for folder in folders], bool)).tolist()


def is_first_rank() -> bool:
    """Whether this process is the one that should print and save a shared result."""
    return Ranks.current().own == 0


def _fill(
    experiment: Experiment, chunk: range, columns: Columns, report: Callable[[int], None]
) -> Columns:
    part = {name: column[chunk.start : chunk.stop] for name, column in columns.items()}
    experiment.run(chunk, part, report)
    return part


def _runs(mask: NDArray[np.bool_]) -> list[range]:
    edges = np.flatnonzero(np.diff(mask, prepend=False, append=False))
    return [range(*pair) for pair in edges.reshape(-1, 2).tolist()]


def _chunks(missing: list[range], team: Team, batch: int) -> Iterator[range]:
    """Claim missing trials until none is left. A faster rank claims more of them.

    Chunks grow until they take long enough to be worth saving, and shrink to one batch towards
    the end, so that the ranks finish together.
    """
    total, ranks, start = sum(map(len, missing)), team.ranks.size, perf_counter()
    size = least = max(min(batch, -(-total // ranks), _LARGEST_CHUNK), 1)
    while (claimed := team.claim(size)).start < total:
        before = perf_counter()
        yield from _cut(missing, claimed)
        now = perf_counter()
        seconds = min(max(_SHARE * (now - start), _LEAST_SECONDS), _MOST_SECONDS)
        timely = int(size * seconds / max(now - before, 1e-6))
        fair = (total - team.claim(0).stop) // (2 * ranks - 1)
        size = max(min(timely, fair, 8 * size, _LARGEST_CHUNK), least)


def _cut(runs: list[range], places: range) -> Iterator[range]:
    """Some places in the runs, taken end to end."""
    passed = 0
    for run in runs:
        if part := run[max(places.start - passed, 0) : max(places.stop - passed, 0)]:
            yield part
        passed += len(run)
