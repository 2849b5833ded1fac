"""Passes that close in on the source, while they learn the signal."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from ..tensors import Integers, Reals
from .cells import Cells, around, hot_spots, scales
from .families import LearntSignal
from .fits import Case, Fit, choose_prefixes, come_by, fit_once, fit_over_winds, shaped
from .grids import Axis, onset_axis, speed_axis

CELLS = 200, 300, 450
"""In each pass."""

_FOCI, _FIRST_STEPS, _LATER_STEPS = 6, 12, 5


def search(guesses: list[Case], seed: int, report: Callable[[int], None]) -> Fit:
    """A pilot for each guess at the metric and signal, then finer passes for the best of them."""
    random, pilots = np.random.default_rng(seed), list[Fit]()
    lots, sample = random.random(len(guesses[0].sites)), guesses[0].series.sample(random)
    learnt: dict[object, LearntSignal] = {}
    metrics = {case.metric for case in guesses}
    even = {metric: list(scales(metric, guesses[0].sites, lots)) for metric in metrics}
    for case in guesses:
        if (key := (case.series, case.family)) not in learnt:
            learnt[key] = _learn(case, sample, None)
        pilots.append(_pilot(replace(case, family=learnt[key]), even[case.metric], lots))
        report(1)
    fit = max(pilots, key=lambda each: each.evidence)

    for count in CELLS[1:]:
        sites = np.union1d(sample, fit.cells.seeds)
        case = replace(
            fit.case, family=_learn(fit.case, sites, fit.arrivals[fit.cells.owners[sites]])
        )
        probs = np.exp(fit.log_probs[: len(fit.cells.seeds)]) + 1e-300
        foci = np.append(random.choice(len(probs), _FOCI, p=probs / probs.sum()), probs.argmax())
        cells = around(case.metric, case.sites, fit.cells.seeds[foci], count, lots)
        before, curves = map(
            partial(Cells.sums, fields=case.series.curves(case.family)), (fit.cells, cells)
        )
        onset, speed = (each.axis.following(each.wanted) for each in (fit.onset, fit.speed))
        reached = fit.cells.sizes @ come_by(before, fit.arrivals)
        if count == CELLS[1]:
            case = shaped(case, cells, curves, onset, speed)
        fit = fit_over_winds(case, cells, curves, reached, onset, speed)
        report(1)
    return fit


def _pilot(case: Case, even: list[Cells], lots: Reals) -> Fit:
    curves, times = case.series.curves(case.family), case.series.times
    cells = around(case.metric, case.sites, hot_spots(curves, even), CELLS[0], lots)
    reached = cells.sizes @ come_by(sums := cells.sums(curves), None)
    extent = float(cells.distances[np.isfinite(cells.distances)].max())
    first_signs = case.series.bin_times[choose_prefixes(reached)[0] - 1]
    onset = onset_axis(times, first_signs) if case.onset is None else Axis.even(*case.onset)
    speed = (
        speed_axis(times, case.spacing, extent)
        if case.speed is None
        else Axis.even(case.speed, case.speed)
    )
    return fit_once(case, cells, sums, reached, onset, speed)


def _learn(case: Case, sites: Integers, law: Reals | None) -> LearntSignal:
    """By EM, given each site's law of arrival if there is one yet."""
    family = case.family
    if not case.learns:
        return family
    series = case.series.at(sites)
    seen, values, exposure = series.observed()
    for _ in range(_FIRST_STEPS if law is None else _LATER_STEPS):
        come = come_by(series.curves(family).T.astype(float), law)
        family = family.refit(values, exposure, come.T[series.bins][seen].clip(0, 1))
    return family
