"""Simulated surveillance: which stretch of an epidemic is on record, and with what faults."""

from typing import NamedTuple

import numpy as np

from ...tensors import Reals
from .epidemics import Epidemic
from .maps import Map
from .scenarios import Random, Scenario, between


class Readings(NamedTuple):
    values: Reals
    """[frames, sites], or a time for each site. Frame k is at time k + 1."""
    cumulative: bool = False
    exposure: Reals | None = None


def draw_times(scenario: Scenario, epidemic: Epidemic, random: Random) -> Reals:
    """[frames, 1], in the epidemic's own time."""
    reached = epidemic.arrivals[np.isfinite(epidemic.arrivals)]
    first = {
        "early": -random.uniform(0, 0.3) * float(reached.max()),
        "late": float(np.quantile(reached, random.uniform(0, 0.75))) + between(random, 0.1, 4),
        "after the peak": epidemic.peak + between(random, 0.3, 8),
    }[scenario.start]
    last = max(first, float(np.quantile(reached, min(random.uniform(0.05, 1.3), 1))))
    last += between(random, 1, 40 if scenario.curve in ("growth", "wave") else 8)
    last = max(min(last, epidemic.end + 3), first + 1)
    return np.linspace(first, last, round(between(random, 5, 130)))[:, None]


def draw_readings(
    scenario: Scenario, land: Map, epidemic: Epidemic, times: Reals, random: Random
) -> Readings:
    step = times[1, 0] - times[0, 0]
    found = min(between(random, 0.003, 1e7), 1)  # a quarter of records find only some of the cases
    cases = found * epidemic.cases(times) * _flares(scenario, len(times), len(land.sizes), random)
    # Running totals and first reports also tell of the time before the record.
    earlier = np.linspace(min(times[0, 0], 0), times[0, 0], 12, endpoint=False)[:, None]
    backlog = random.poisson(found * epidemic.cases(earlier).mean(0) * max(times[0, 0], 0) / step)
    if scenario.kind == "arrivals":
        counts = _delayed(scenario, land, _noisy(cases, random), random)
        return Readings(_first_reports(scenario, counts, backlog, random))

    if scenario.kind == "counts" or (scenario.kind == "readings" and random.random() < 0.3):
        background = land.sizes * between(random, 0.01, 3)
        if scenario.curve == "drop":
            cases = (cases.max(0) + np.mean(cases)) * (1 - random.uniform(0.5, 1) * (cases > 0))
        cases += background * (random.random() < (0.9 if scenario.curve == "step" else 0.4))
        values = _delayed(scenario, land, _noisy(cases, random), random)
        if scenario.kind == "readings":
            values /= land.sizes * np.pi
    else:
        values = _sensed(scenario, land, cases, random)

    is_cumulative = scenario.kind == "counts" and random.random() < 0.25
    if is_cumulative:
        values = values.cumsum(0) + backlog * (random.random() < 0.8)
    if scenario.gaps:
        values[random.random(values.shape) < random.uniform(0, 0.75)] = np.nan
        is_late = random.random(len(land.sizes)) < random.uniform(-0.5, 1)
        values[_before_reporting(len(values), is_late, 0.8, random)] = np.nan
    has_exposure = scenario.kind == "counts" and random.random() < 0.25
    return Readings(values, is_cumulative, land.sizes if has_exposure else None)


def _flares(scenario: Scenario, frames: int, sites: int, random: Random) -> Reals | float:
    """Each site's cases may swell and ebb for reasons of its own."""
    if random.random() < 0.55:
        return 1.0
    knots, spread = (
        random.integers(2, 10),
        between(random, 0.1, 0.8 if scenario.spread == "none" else 2),
    )
    hats = (1 - np.abs(np.linspace(0, knots - 1, frames)[:, None] - np.arange(knots))).clip(0)
    return np.exp(hats @ random.normal(-spread / 2, spread, (knots, sites)))


def _noisy(means: Reals, random: Random) -> Reals:
    shape = between(random, 0.5, 200)
    return random.poisson(means * random.gamma(shape, 1 / shape, means.shape)).astype(float)


def _before_reporting(frames: int, is_late: np.ndarray, most: float, random: Random) -> np.ndarray:
    """A mask [frames, sites]. The late sites begin together, or each at its own time."""
    starts = random.uniform(0, most * frames, len(is_late) if random.random() < 0.6 else 1)
    return np.arange(frames)[:, None] < starts * is_late


def _delayed(scenario: Scenario, land: Map, counts: Reals, random: Random) -> Reals:
    """Counts that are held back come with the next report, or are lost."""
    is_held = np.zeros(counts.shape, bool)
    if scenario.batches:
        is_held |= random.random(counts.shape) < random.uniform(0.3, 0.9)
    if scenario.late_reporters:
        slowness = land.field(random, 1)
        is_late = slowness > np.quantile(slowness, random.uniform(0.5, 1))
        is_silent = _before_reporting(len(counts), is_late, 0.4, random)
        counts *= ~is_silent | (random.random() < 0.4)
        is_held |= is_silent
    return np.diff(np.maximum.accumulate(counts.cumsum(0) * ~is_held), axis=0, prepend=0)


def _sensed(scenario: Scenario, land: Map, cases: Reals, random: Random) -> Reals:
    """Detections, or the readings of sensors that saturate."""
    level = -np.expm1(-cases / (between(random, 0.03, 1) * (cases.mean() + 1e-9)))
    level = 1 - level if scenario.curve == "drop" else level
    if scenario.kind == "detections":
        false, true = between(random, 0.0005, 0.15), random.uniform(0.3, 1)
        return (random.random(cases.shape) < false + (true - false) * level).astype(float)
    offsets = np.log(land.field(random, between(random, 0.5, 10))) * (random.random() < 0.25)
    noise = random.standard_t(between(random, 3, 100), cases.shape)
    return offsets + noise + between(random, 0.7, 10) * level


def _first_reports(scenario: Scenario, counts: Reals, backlog: Reals, random: Random) -> Reals:
    """A site that was reached before the record gets its first time, or else none."""
    threshold = between(random, 0.3, 15)
    is_known = backlog + counts.cumsum(0) >= threshold
    firsts = np.where(is_known[-1], is_known.argmax(0) + 1.0, np.nan)
    firsts[(backlog >= threshold) & (random.random() < 0.3)] = np.nan
    firsts[random.random(len(firsts)) < random.uniform(0, 0.6) * scenario.gaps] = np.nan
    return firsts
