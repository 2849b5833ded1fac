"""A line list, with a row for each case, as counts by site and period."""

import numpy as np

from ..errors import InputError
from ..kernels.limits import require_memory
from ..tensors import Integers, Reals
from .layouts import Layout, coordinates, name_by_place, own_axes
from .records import Record, check_periods, site_exposure
from .tables import Table

_PERIODS = 100  # into which times that are not whole numbers are cut
_MOST_PERIODS = 2000
_STRAY, _HALF_YEAR = 0.02, 180  # a share of the rows; days
_CASES_A_SQUARE, _FEWEST_SQUARES = 5, 12


def count_cases(table: Table, layout: Layout, sites: Integers, exposure: str | None) -> Record:
    """A site has no cases in a period for which it has no rows. A `value` counts several."""
    if "time" not in table:
        raise InputError(f"{table.path} needs a column time; --columns names another")
    (times, is_dated), places = table.times("time"), layout.places[sites]
    check_periods(np.unique(times).tolist())
    date = table.text("time").iloc[0] if is_dated else None
    cases = table.numbers("value") if "value" in table else np.ones(len(times))
    if "value" in table:
        table.refuse(~(cases >= 0) | (cases % 1 > 0), "value", "is not a number of cases")

    _refuse_stray_time(table, times, is_dated)
    periods, stamps = _periods(np.floor(times) if is_dated and np.ptp(times) > 7 else times)
    require_memory(f"the counts of {table.path}", 8 * len(stamps) * layout.space.size)
    counts = np.zeros((len(stamps), layout.space.size))
    np.add.at(counts, (periods, places), cases)
    frames = counts.reshape(-1, *layout.space.shape)
    return Record(table.path, frames, stamps.tolist(), date, site_exposure(layout, exposure))


def _refuse_stray_time(table: Table, times: Reals, is_dated: bool) -> None:
    """One mistyped year would squeeze the whole outbreak into a few periods."""
    low, high = np.quantile(times, [_STRAY, 1 - _STRAY], method="nearest")
    rising = np.sort(times)
    wide = np.diff(rising) > (max(high - low, _HALF_YEAR) if is_dated else 10 * (high - low + 1))
    runs = np.r_[0, wide.cumsum()][rising.searchsorted(times)]
    is_stray = np.bincount(runs)[runs] <= max(_STRAY * len(times), len(times) >= 10)
    table.refuse(is_stray, "time", "lies far from all the others; if it is right, give counts")


def group_by_place(table: Table) -> None:
    """Where most sites have one case, as homes do, squares with a few cases each become the sites.

    A single case says little of when its place was reached, since cases go on behind a front.
    """
    cases, axes = np.bincount(table.distinct("site")[0]), own_axes(table)
    if "row" in axes or 2 * (cases == 1).sum() <= len(cases):
        return
    points = np.stack(coordinates(table, axes), 1)
    flat = points * [1, np.cos(np.radians(points[:, 0].mean())) if "lat" in axes else 1]
    for side in (np.ptp(flat, 0).max() or 1) / np.geomspace(1024, 1, 60):
        squares = np.unique((flat - flat.min(0)) // side, axis=0, return_inverse=True)[1]
        if squares.max() < max(len(points) / _CASES_A_SQUARE, _FEWEST_SQUARES):
            break
    for axis, values in zip(axes, points.T, strict=True):
        means = np.bincount(squares, values) / np.bincount(squares)
        table.put(axis, [f"{mean:.7g}" for mean in means[squares]])
    name_by_place(table)


def _periods(times: Reals) -> tuple[Integers, Reals]:
    """The period of each time, and when each begins. They are as long as the times allow."""
    since = times - times.min()
    step = float(np.gcd.reduce(since.astype(np.int64)) or 1)
    if (since % 1).any() or since.max() > step * _MOST_PERIODS:
        step = since.max() / _PERIODS * (1 + 1e-9)
    periods = (since // step).astype(np.int64)
    return periods, times.min() + step * np.arange(periods.max() + 1)
