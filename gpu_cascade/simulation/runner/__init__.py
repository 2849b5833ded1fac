"""Runs the numbered trials of any experiment: in chunks, over ranks, and from a checkpoint.

A trial depends only on its settings and its number, so it does not matter who runs it, or when.
"""

from collections.abc import Callable, Iterator, Mapping
from itertools import chain
from pathlib import Path
from time import perf_counter
from typing import NamedTuple, Protocol

import numpy as np

from ...progress import progress_bar
from ..totals import Totals
from .checkpoints import Checkpoint, Columns, Folder
from .ranks import Ranks, Team, join
from .settings import describe
from .spans import cut, deal, gaps

_LARGEST_CHUNK = 2**20  # trials, whose results wait on the device
# A chunk aims to take this share of the time so far, within these limits.
_SHARE, _LEAST_SECONDS, _MOST_SECONDS = 0.05, 0.5, 60.0


class Experiment(Protocol):
    def settings(self) -> Mapping[str, object]:
        """All that a trial's result depends on, apart from its number."""

    def columns(self, trials: int) -> Columns:
        """Arrays with room for one entry a trial."""

    def batch_size(self) -> int:
        """The fewest trials that run at full speed."""

    def run(self, trials: range, out: Columns, report: Callable[[int], None]) -> None:
        """Fill in the columns of these trials, reporting how many more have ended."""


class Sharing(NamedTuple):
    """Where a run is saved, whether ranks share it, and whether it shows its progress."""

    checkpoint: Folder | None = None
    distributed: bool = True
    progress: bool = True


class Tally(NamedTuple):
    """Asks a run to return only its first trials, and to add some samples of all to `totals`."""

    kept: int
    samples: Callable[[Columns], Columns]
    totals: Totals


class _Results:
    """What one rank holds of a run."""

    def __init__(self, experiment: Experiment, trials: int, tally: Tally | None) -> None:
        self.experiment, self.tally, self.held = experiment, tally, list[range]()
        self.kept = min(tally.kept, trials) if tally else trials
        self.columns = experiment.columns(self.kept)

    def run(self, chunk: range, report: Callable[[int], None]) -> Columns:
        is_kept = chunk.stop <= self.kept
        part = _rows(self.columns, chunk) if is_kept else self.experiment.columns(len(chunk))
        self.experiment.run(chunk, part, report)
        self.add(chunk, part, is_in_place=is_kept)
        return part

    def add(self, chunk: range, part: Columns, is_in_place: bool = False) -> None:
        for name, column in () if is_in_place else _rows(self.columns, chunk).items():
            column[:] = part[name][: len(column)]
        if self.tally:
            self.tally.totals.add(self.tally.samples(part))
        self.held.append(chunk)

    def merge(self, team: Team) -> None:
        """Take in what the other ranks hold."""
        team.merge(self.columns, gaps(self.held, self.kept))
        if self.tally:
            for rank, sums in enumerate(team.gather(self.tally.totals.as_text())):
                self.tally.totals.add_text({} if rank == team.ranks.own else sums)


def run_trials(
    experiment: Experiment, trials: int, sharing: Sharing, tally: Tally | None = None
) -> Columns:
    """The results of trials 0 to `trials` - 1. Under torchrun, every rank gets them all."""
    checkpoint, distributed, progress = sharing
    ranks, results = Ranks.current(distributed), _Results(experiment, trials, tally)
    if checkpoint is None and ranks.size == 1:
        with progress_bar("trials", trials, progress) as report:
            for first in range(0, trials, _LARGEST_CHUNK):
                results.run(range(trials)[first : first + _LARGEST_CHUNK], report)
        return results.columns

    settings = describe(experiment.settings())
    store = None if checkpoint is None else Checkpoint(checkpoint, settings)
    call = {"trials": trials, "keep": tally and tally.kept, "checkpoint": store is not None}
    team = join(ranks, settings | call)
    if store:
        _resume(store, team, results, trials)
    missing = gaps(chain(*_gather_spans(team, results.held)), trials)

    with team.together(), progress_bar("trials", trials, progress and not ranks.own) as report:
        report(trials - sum(map(len, missing)))
        for chunk in _chunks(missing, team, experiment.batch_size()):
            part = results.run(chunk, lambda ended: report(team.tally(ended)))
            if store:
                store.save(chunk, part)
    results.merge(team)
    return results.columns


def exist_anywhere(folders: list[Path], distributed: bool) -> list[bool]:
    """Which folders some rank can see."""
    team = join(Ranks.current(distributed and bool(folders)), {"folders": len(folders)})
    return team.anywhere(np.array([folder.exists() for folder in folders], bool)).tolist()


def is_first_rank() -> bool:
    """Whether this process is the one that should print and save a shared result."""
    return Ranks.current().own == 0


def _rows(columns: Columns, rows: range) -> Columns:
    return {name: column[rows.start : rows.stop] for name, column in columns.items()}


def _gather_spans(team: Team, spans: list[range]) -> list[list[range]]:
    gathered = team.gather([[span.start, span.stop] for span in spans])
    return [[range(*ends) for ends in theirs] for theirs in gathered]


def _resume(store: Checkpoint, team: Team, results: _Results, trials: int) -> None:
    """Each saved chunk is read by one rank, and only one is in memory at a time."""
    with team.together():
        seen = store.open(results.columns)
    dealt = deal(_gather_spans(team, seen), team.ranks.own, trials)
    with team.together():
        for chunk, wanted in dealt:
            if (saved := store.read(chunk, results.columns)) and wanted:
                places = range(wanted.start - chunk.start, wanted.stop - chunk.start)
                results.add(wanted, _rows(saved, places))
    with team.together():  # only now, when no rank has refused the folder
        store.claim()


def _chunks(missing: list[range], team: Team, batch: int) -> Iterator[range]:
    """Claim missing trials until none is left. A faster rank claims more of them.

    Chunks grow until they take long enough to be worth saving, and shrink to one batch towards
    the end, so that the ranks finish together.
    """
    total, ranks, start = sum(map(len, missing)), team.ranks.size, perf_counter()
    size = least = max(min(batch, -(-total // ranks), _LARGEST_CHUNK), 1)
    while (claimed := team.claim(size)).start < total:
        before = perf_counter()
        yield from cut(missing, claimed)
        now = perf_counter()
        seconds = min(max(_SHARE * (now - start), _LEAST_SECONDS), _MOST_SECONDS)
        timely = int(size * seconds / max(now - before, 1e-6))
        fair = (total - team.claim(0).stop) // (2 * ranks - 1)
        size = max(min(timely, fair, 8 * size, _LARGEST_CHUNK), least)
