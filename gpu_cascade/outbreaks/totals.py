"""Running totals: telling them from new counts, and taking them apart."""

import numpy as np

from ..errors import InputError
from ..tensors import Integers, Reals
from .series import step_of


def check_not_cumulative(values: Reals) -> None:
    """New counts fall about as often as they rise, and fall at times even while they grow."""
    steps, _ = _changes(values)
    later = steps[1:][(values - steps)[1:] > 0]
    rises, falls = (later > 0).sum(), (later < 0).sum()
    if rises >= 8 and falls < 0.1 * rises and np.nanmin(values) >= 0:
        raise InputError(
            f"the values look cumulative: they rise {rises:,} times and fall {falls:,} times. "
            "Say so with --cumulative, or that they are not with --new (in Python, cumulative=)"
        )


def _changes(totals: Reals) -> tuple[Reals, Integers]:
    """Since each site's last reading, and the frame of that, or -1."""
    frames = np.arange(len(totals), dtype=np.int32)[:, None]
    last = np.maximum.accumulate(np.where(np.isnan(totals), -1, frames))
    last = np.pad(last[:-1], [(1, 0), (0, 0)], constant_values=-1)
    return totals - np.where(last < 0, 0, np.take_along_axis(totals, last.clip(0), 0)), last


def increments(totals: Reals, times: Reals) -> tuple[Reals, Reals]:
    """New counts, and the time in which each came, from running totals that may be corrected down.

    A first total came in an unknown time, which is taken as long enough for it to be no surge.
    """
    from scipy.optimize import isotonic_regression

    inner = totals[1:-1]
    inner[(inner < totals[:-2]) & (totals[2:] >= totals[:-2])] = np.nan  # a slip, not a correction
    for site in np.flatnonzero((_changes(totals)[0] < 0).any(0)):
        seen = ~np.isnan(totals[:, site])
        totals[seen, site] = isotonic_regression(totals[seen, site]).x
    counts, last = _changes(totals)
    spans, is_seen = (times[:, None] - times[last]).astype(counts.dtype), ~np.isnan(counts)
    is_first = is_seen & (last < 0)
    is_second = is_seen & (last >= 0) & np.take_along_axis(is_first, last.clip(0), 0)
    rate = (counts[is_second] / spans[is_second]).sum()
    backlog = counts[is_first].sum() / rate if rate else 0
    return counts, np.where(
        last < 0, np.maximum(backlog, step_of(times) + times[:, None] - times[0]), spans
    )
