"""When each site was reached, and whether a wind or a second source explains that much better."""

from typing import NamedTuple

import numpy as np

from ..tensors import Integers, Reals
from .fits import Fit, come_by
from .series import step_of

_CANDIDATES, _NEIGHBOURS, _SPEEDS = 16, 6, 10
_REWEIGHTINGS, _MOST_INDEPENDENT = 10, 100


class Timeline(NamedTuple):
    """For the seeds of a fit's cells."""

    sites: Integers
    arrivals: Reals
    """As a site's own readings suggest, wherever it lies; infinite if it was not reached."""
    is_observed: np.ndarray


def timeline(fit: Fit) -> Timeline:
    series, seeds = fit.case.series.at(fit.cells.seeds), fit.cells.seeds
    curves = series.curves(fit.case.family).T.astype(float)
    bins = (come_by(curves, None) < 0.5).sum(1)
    return Timeline(fit.case.sites[seeds], np.append(series.bin_times, np.inf)[bins], curves.any(1))


def second_source(fit: Fit, estimate: int) -> tuple[int, float]:
    """The place in the space of the best second source, and how much it lessens the misfit.

    Each source sends out a round front, and the misfit is the mean absolute error of the arrivals.
    """
    sites, arrivals, is_observed = timeline(fit)
    sites, times = np.append(sites[is_observed], estimate), fit.case.series.times
    step, reached = step_of(times), np.isfinite(arrivals[is_observed]).sum()
    arrivals = np.minimum(arrivals[is_observed], end := times[-1] + step)
    if reached < 2 * _NEIGHBOURS:
        return estimate, 0.0
    distances = fit.case.metric.between(sites, sites[:-1])
    nearest = distances.argsort(1, kind="stable")[:, : 2 * _NEIGHBOURS]
    local = arrivals[nearest[:, :_NEIGHBOURS]].mean(1)
    is_dip = local <= local[nearest].min(1)
    order = np.lexsort((local, ~is_dip))
    chosen = np.unique(
        [*order[: _CANDIDATES // 2], *local.argsort()[: _CANDIDATES // 2], len(sites) - 1]
    )

    furthest = distances[np.isfinite(distances)].max() or 1
    paces = (end - arrivals.min()) / furthest * np.geomspace(0.5, 20, _SPEEDS)[:, None, None]
    delays = paces * np.minimum(distances[chosen], 1e3 * furthest)  # [paces, sources, sites]
    onsets = np.median(np.take_along_axis(arrivals - delays, nearest[None, chosen], 2), 2)
    fronts = np.clip(onsets[..., None] + delays, arrivals.min(), end).astype(np.float32)
    misfits = np.abs(np.minimum(fronts[:, None], fronts[:, :, None]) - arrivals).mean(3).min(0)
    pair = chosen[list(np.unravel_index(misfits.argmin(), misfits.shape))]
    floor = step / 4 * reached / len(arrivals)  # what rounding to frames leaves
    gain = _gain(misfits.diagonal().min() + floor, misfits.min() + floor, reached)
    away = fit.case.metric.between(sites[-1:], sites[pair])[0]
    return int(sites[pair[away.argmax()]]), gain


def wind_around(fit: Fit, estimate: int) -> tuple[Reals, float]:
    """The wind as a share of the front's pace along each axis, and how much it lessens the misfit.

    Arrivals are regressed on the distance, with and without the displacement.
    """
    sites, arrivals, _ = timeline(fit)
    sites, arrivals = sites[np.isfinite(arrivals)], arrivals[np.isfinite(arrivals)]
    metric, step = fit.case.metric, step_of(fit.case.series.times)
    bearings = metric.bearings(np.append(estimate, sites))[:, 0, 1:]
    if len(sites) < 2 * _NEIGHBOURS or not len(bearings):
        return np.zeros(len(bearings)), 0.0
    distances = metric.between(np.array([estimate]), sites)[0]
    terms = np.c_[np.ones(len(sites)), distances, (-distances * bearings).T]
    (_, calm), (slopes, windy) = (
        _least_deviations(x, arrivals, step / 4) for x in (terms[:, :2], terms)
    )
    if not np.linalg.norm(slopes[2:]) < slopes[1]:  # then the front would not spread upwind at all
        return np.zeros(len(bearings)), 0.0
    return slopes[2:] / slopes[1], _gain(calm, windy, len(sites))


def _least_deviations(terms: Reals, values: Reals, floor: float) -> tuple[Reals, float]:
    """The slopes and the mean absolute error, by reweighted least squares."""
    terms = terms / (scales := np.abs(terms).max(0) + 1e-300)
    errors, values = np.ones(len(values)), values - values.min()
    for _ in range(_REWEIGHTINGS):
        slopes = np.linalg.lstsq(terms / errors[:, None] ** 0.5, values / errors**0.5)[0]
        errors = np.abs(values - terms @ slopes) + floor
    return slopes / scales, float(errors.mean())


def _gain(before: float, after: float, sites: int) -> float:
    """Neighbours err together, so beyond some number more sites are no more evidence."""
    return float(np.log(before / after) * min(sites, _MOST_INDEPENDENT) ** 0.5)
