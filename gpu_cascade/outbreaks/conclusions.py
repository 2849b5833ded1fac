"""From a record to an `Outbreak`."""

from collections.abc import Iterator
from math import ceil
from typing import cast

import numpy as np
import torch
from scipy.special import xlogy

from ..errors import whole_number
from ..files.layouts import Layout
from ..files.records import Record, as_dates
from ..progress import progress_bar
from ..tensors import Array
from .activity import activity_of
from .answers import Outbreak, Range, Stage
from .blend import blended, opinions
from .families import Ratios
from .fits import Case, Fit
from .networks import fitted
from .queries import Query, cases_of
from .search import CELLS, search

_REPLAYED = 1 / 8, 1 / 4, 1 / 2, 1  # of the frames since the onset
_FADE = 0.1, 0.5  # the probabilities of a cascade between which the answer gives way to the prior
_TRACE = 1e-3  # of the answer that is kept, so that the mode is not just the first site


def locate_softly(record: Record, layout: Layout, asked: Query, prior: Array | None) -> Outbreak:
    cases = cases_of(record, layout, asked, prior)
    with progress_bar("passes", len(cases) + len(CELLS) - 1, asked.progress) as report:
        fit = search(cases, whole_number("seed", asked.seed), report)
    return _conclude(record, layout, cases[0], fit, asked.signal)


def _conclude(record: Record, layout: Layout, given: Case, fit: Fit, stated: object) -> Outbreak:
    """`given` reads the record as it stands, and `fit` in the way that suits a front best."""
    (scorer, blend, limits), case, cells = fitted(), fit.case, fit.cells
    activity, frames = activity_of(given.series, given.family), len(case.series.times)
    glance = layout.names(case.sites[[activity.first_to_report(), activity.largest_early()]])
    sources, chance = blended(blend, opinions(scorer, activity, fit), limits["log_odds"])
    sources[cells.seeds] *= 1 + 1e-6 * (cells.sizes[: len(cells.seeds)] > 1)  # they speak for cells

    trust, probs = np.interp(chance, _FADE, (_TRACE, 1)), np.zeros(layout.space.size)
    probs[case.sites] = trust * sources + (1 - trust) * case.prior
    timing = np.tensordot(np.bincount(cells.owners, sources), fit.timings, 1)
    onset = fit.onset.axis.values, fit.onset.axis.spread(timing.sum(1))
    speed = fit.speed.axis.values, fit.speed.axis.spread(timing.sum(0))

    def replay() -> Iterator[Stage]:
        times = case.series.times
        begun = min(int(times.searchsorted(cast(float, Range.of(*onset).median))), frames - 1)
        for count in sorted({begun + ceil((frames - begun) * share) for share in _REPLAYED}):
            then = found
            if count < frames:
                then = _conclude(record, layout, given.until(count), fit.until(count), stated)
            time = as_dates(times)[count - 1] if record.date else float(times[count - 1])
            yield Stage(time, then.estimate, then.mode_probability, int(then.credible_mask().sum()))

    found = Outbreak(
        record,
        layout,
        torch.from_numpy(xlogy(1, probs / probs.sum()).reshape(layout.space.shape)),
        Range.of(*onset, record.date is not None),
        Range.of(*speed),
        signal=stated if isinstance(case.family, Ratios) else case.family,
        cascade_probability=chance,
        growth=fit.growth,
        first_to_report=glance[0],
        largest_early=glance[1],
        _fit=fit,
        _replay=replay,
    )
    return found
