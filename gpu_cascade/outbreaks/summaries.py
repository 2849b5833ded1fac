"""What the scorer sees: each site's timing and size, and how those vary around it.

No summary has a unit of time or distance, and none depends on the order of the sites.
"""

from typing import NamedTuple

import numpy as np

from ..model.spaces.metrics import Metric
from ..tensors import Integers, Reals
from .activity import KINDS, Activity
from .cells import Cells, around

MOST_CELLS = 300
"""Beyond this many sites, those far from the early activity stand for their neighbours."""

_REACHES = 2, 8, 32  # neighbours, over which summaries are smoothed


class Summaries(NamedTuple):
    cells: Cells
    of_sites: Reals
    """Float32 [seeds of the cells, features]."""
    of_record: Reals


def summarise(activity: Activity, metric: Metric, sites: Integers) -> Summaries:
    foci = [activity.largest_early(x) for x in (1e-4, 0.003, 0.03, 0.2)] * (len(sites) > MOST_CELLS)
    lots = np.random.default_rng(0).random(len(sites))
    cells = around(metric, sites, np.array(foci), MOST_CELLS, lots)
    own = activity.at(cells.seeds)
    amounts, count = own.amounts.astype(float), len(cells.seeds)

    times, sizes = _timings(amounts), _sizes(amounts, own.first_values)
    values = np.concatenate([-times / len(amounts), sizes])
    behind = np.log1p(times - times.min(1, keepdims=True)) / 2
    below = (sizes - sizes.max(1, keepdims=True)) / (sizes.std(1, keepdims=True) + 0.02) / 3
    ranks = _ranks(-values)
    chosen = [0, 1, 3, 4, 6, 8, 9, 10, 12, 15]  # enough to show the pattern on the map
    distances = metric.between(sites[cells.seeds], sites[cells.seeds]).astype(np.float32)
    earliest = 1 / ranks[[1, 3, 6, 10]].mean(0)
    weights = np.stack([np.ones(count), (amounts.sum(0) >= 3) + 1e-6, earliest**1.5])
    pattern, likeness = _on_the_map(ranks[chosen], distances, weights)

    exposure = np.log(own.exposure / np.median(own.exposure)) / 2
    others = own.first_seen, own.seen, exposure, np.log(cells.sizes[:count]) / 2
    of_sites = np.concatenate([values, behind, below, np.log(ranks) / 3, pattern, others])
    of_record = np.concatenate([_overall(own, len(sites)), likeness])
    return Summaries(cells, of_sites.T.astype(np.float32), of_record.astype(np.float32))


def _timings(amounts: Reals) -> Reals:
    """[8, sites]: in bins, when each site's activity began, peaked and ended."""
    totals, bins = amounts.cumsum(0), np.arange(len(amounts))[:, None]
    whole, inverses = totals[-1], 1 / np.maximum(amounts, 1)

    def crossing(level: float | Reals) -> Reals:
        shares = (0.5 - (totals - level) * inverses).clip(0, 1)
        return np.where(whole >= level, shares.sum(0), len(amounts))

    levels = 0.5, 5, max(np.median(whole) / 10, 20), whole * 0.05 + 1e-9, whole * 0.5 + 1e-9
    squares = amounts**2
    peak = ((squares * bins).sum(0) + 1e-9 * len(amounts)) / (squares.sum(0) + 1e-9)
    # Where a run above the mean level begins: of all sites, and of the site itself.
    surpluses = (totals - (bins + 1) * level for level in (amounts.mean(), whole / len(amounts)))
    return np.array([*map(crossing, levels), peak, *map(_start_of_best_run, surpluses)])


def _start_of_best_run(surplus: Reals) -> Reals:
    surplus = np.concatenate([np.zeros_like(surplus[:1]), surplus])
    lows = np.minimum.accumulate(surplus)
    gains = surplus - lows
    starts = (lows > lows[gains.argmax(0), np.arange(gains.shape[1])]).sum(0)
    return np.where(gains.max(0) > 1e-9, starts, len(surplus) - 1)


def _sizes(amounts: Reals, first_values: Reals) -> Reals:
    """[9, sites]: how much activity each site has, and how far it runs ahead of the others."""
    totals, overall, bins = amounts.cumsum(0), amounts.sum(1).cumsum(), len(amounts)
    whole, start = totals[-1], int((overall >= min(0.01 * overall[-1], 10)).argmax())
    stages = totals[[start, min(start + max(bins // 8, 1), bins - 1), bins - 1]]
    late = whole - totals[3 * bins // 4 - 1]
    sizes = np.log1p([first_values, *stages, amounts.max(0), late]) / 4
    lead = totals - np.outer(overall / (overall[-1] + 1e-9), whole)
    expected = whole * overall[bins // 4] / (overall[-1] + 1e-9)
    leads = np.arcsinh(np.array([lead[bins // 4], lead.mean(0)]) / np.sqrt(whole + 1)) / 2
    return np.concatenate([sizes, leads, [np.log((totals[bins // 4] + 1) / (expected + 1))]])


def _ranks(rows: Reals) -> Reals:
    """From 1, with the mean rank for ties."""
    pairs = zip(np.sort(rows := rows.round(9)), rows, strict=True)
    return (np.array([a.searchsorted(b) + a.searchsorted(b, "right") for a, b in pairs]) + 1) / 2


def _on_the_map(ranks: Reals, distances: Reals, weights: Reals) -> tuple[Reals, Reals]:
    """How well ranks rise with the distance from each site, and what they are close by.

    Also gives how alike neighbours are, which tells a cascade from a season.
    """
    count, furthest = len(distances), distances[np.isfinite(distances)].max() or 1
    distances = np.minimum(distances / furthest, 1.5)
    roots, found, likeness = np.sqrt(distances), [], []
    shares, logs = (ranks / count).astype(np.float32), (np.log(ranks) / 3).astype(np.float32)
    for weight in (weights / weights.sum(1, keepdims=True)).astype(np.float32):
        x, y = roots - (roots @ weight)[:, None], shares - (shares @ weight)[:, None]
        fits = (y * weight) @ x.T / np.sqrt(np.outer(y**2 @ weight, x**2 @ weight) + 1e-9)
        found += [fits, 5 * (fits - fits.max(1, keepdims=True)).clip(-0.6)]
    rising, centred = np.sort(distances), shares - shares.mean(1, keepdims=True)
    for reach in _REACHES:
        near = np.exp(-np.minimum(2 * distances / (rising[:, [min(reach, count - 1)]] + 1e-6), 30))
        np.fill_diagonal(near, 1e-20)
        near /= near.sum(1, keepdims=True)
        found.append(logs @ near.T)
        likeness.append((centred * (centred @ near.T)).sum(1) / ((centred**2).sum(1) + 1e-6))
    found.append([roots.mean(1) / (roots.mean() + 1e-6) - 1])
    return np.concatenate(found), 2 * np.concatenate(likeness[:2])


def _overall(own: Activity, sites: int) -> Reals:
    """The record's kind and size, and the shape of all the sites' activity together."""
    curve, bins = own.amounts.sum(1, dtype=float), len(own.amounts)
    stretches = np.interp(np.linspace(0, bins, 7), np.arange(bins + 1), np.r_[0, curve.cumsum()])
    shape = np.log((np.r_[curve[0], np.diff(stretches) * 6 / bins] + 0.1) / (curve.max() + 0.1))
    expected = np.outer(curve / (curve.sum() + 1e-9), own.amounts.sum(0))
    misfits = (own.amounts - expected) / np.sqrt(expected + 0.3)
    persistence = (misfits[1:] * misfits[:-1]).sum() / ((misfits**2).sum() + 1e-9)
    sizes = np.log(
        np.r_[sites, bins, curve.mean() + 0.1, own.first_values.sum() + 1, misfits.std() + 0.1]
    )
    active = (own.amounts > 0).mean(1)[[0, -1]]
    return np.r_[np.equal(KINDS, own.kind), shape / 3, sizes / 3, active, 2 * persistence]
