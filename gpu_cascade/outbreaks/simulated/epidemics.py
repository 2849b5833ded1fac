"""Simulated spreading: when each site is reached, and how many cases it then has.

Time is in units in which a young outbreak grows about e-fold, and the onset is at 0.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.sparse.csgraph import dijkstra

from ...tensors import Integers, Reals
from .maps import Links, Map
from .scenarios import Random, Scenario, between

_GENERATIONS = 90


class Epidemic(NamedTuple):
    sources: Integers
    arrivals: Reals
    """Infinite where a site is never reached."""
    peak: float
    """The time at which cases are near their most."""
    end: float
    cases: Callable[[Reals], Reals]
    """Times [frames, 1] -> the expected cases in a frame, [frames, sites]."""


def draw_epidemic(scenario: Scenario, land: Map, random: Random) -> Epidemic:
    if scenario.spread == "none":
        return _seasons(land, random)
    odds = land.sizes ** random.uniform(0, 0.7)
    sources = random.choice(len(odds), scenario.sources, False, odds / odds.sum())
    angle = random.uniform(0, 2 * np.pi)
    wind = np.array([np.cos(angle), np.sin(angle)]) * random.uniform(0.2, 0.75)
    wind *= scenario.wind and scenario.layout != "graph"
    if scenario.spread == "sir":
        return _sir(scenario, land, sources, wind, random)
    spread = _front if scenario.spread == "front" else _jumps
    arrivals = spread(scenario, land, sources, wind, random)
    arrivals[(random.random(len(odds)) < random.uniform(-0.5, 0.4)) & (arrivals > 0)] = np.inf
    return _with_curves(scenario, land, sources, arrivals, random)


def _against(wind: Reals, land: Map, links: Links) -> Reals:
    """The lengths of links, less the share of the wind that blows along them."""
    along = land.points @ wind
    return links.lengths - (along[links.ends] - along[links.origins])


def _passage(land: Map, links: Links, delays: Reals, sources: Integers) -> Reals:
    return dijkstra(links.matrix(delays, len(land.sizes)), indices=sources, min_only=True)


def _front(scenario: Scenario, land: Map, sources: Integers, wind: Reals, random: Random) -> Reals:
    """Straight outwards with jitter, or from neighbour to neighbour. It may speed up."""
    if scenario.layout == "graph" or random.random() < 0.5:
        shape = between(random, 1, 30)
        luck = random.gamma(shape, 1 / shape, len(land.borders.ends))
        luck *= land.field(random, random.uniform(0, 0.5))[land.borders.ends]
        arrivals = _passage(land, land.borders, _against(wind, land, land.borders) * luck, sources)
    else:
        steps = land.points - land.points[sources, None]
        distances = np.linalg.norm(steps, 1 if random.random() < 0.15 else 2, axis=2)
        arrivals = (distances - steps @ wind).min(0) * land.field(
            random, between(random, 0.02, 0.6)
        )
    return arrivals ** min(random.uniform(0.55, 2), 1) * between(random, 0.3, 3)


def _jumps(scenario: Scenario, land: Map, sources: Integers, wind: Reals, random: Random) -> Reals:
    """A growing outbreak seeds a link after a time that is logarithmic in the traffic on it."""
    links, pulls = land.routes, random.uniform(0, 1, 2)[:, None] * np.log(land.sizes)
    delays = random.uniform(1, 7) + random.uniform(1.5, 5) * np.log1p(_against(wind, land, links))
    delays -= pulls[0, links.ends] + pulls[1, links.origins] / 2
    delays -= random.gumbel(0, between(random, 0.5, 2), len(delays))
    pace = land.field(random, between(random, 0.03, 0.6))
    return _passage(land, links, np.maximum(delays, 0.3) * pace[links.origins], sources)


def _with_curves(
    scenario: Scenario, land: Map, sources: Integers, arrivals: Reals, random: Random
) -> Epidemic:
    reached, is_flat = arrivals[np.isfinite(arrivals)], scenario.curve not in ("growth", "wave")
    height = land.sizes * between(random, *((1.5, 50) if is_flat else (3, 2000)))
    height *= land.field(random, between(random, 0.05, 0.7 if is_flat else 1.5))
    rates = land.field(random, between(random, 0.03, 0.5))
    rise = between(random, 0.3, 10) + np.log(land.sizes).clip(-2, 3) * random.uniform(0, 1)
    fall = between(random, 0.1, 2) * land.field(random, between(random, 0.05, 0.8))
    length = between(random, 0.05, 0.6) * reached.max() if scenario.curve == "pulse" else np.inf
    measures = np.inf
    if scenario.measures:
        measures = float(np.quantile(reached, random.uniform(0.3, 1))) + random.uniform(0, 4)
    decay = between(random, 0.03, 1) * land.field(random, between(random, 0.1, 0.9))

    def cases(times: Reals) -> Reals:
        ages = np.minimum(times, measures) - np.minimum(arrivals, 1e6)
        logs = -np.maximum(times - measures, 0) * decay
        if not is_flat:
            past = ages * rates - rise
            logs -= np.logaddexp(-past, fall * past * (scenario.curve == "wave"))
        return height * np.exp(logs) * ((times >= arrivals) & (ages < length))

    peak = min(float(np.quantile(reached, 0.8) + np.mean(rise) * (not is_flat)), measures)
    return Epidemic(sources, arrivals, peak, np.inf, cases)


def _sir(scenario: Scenario, land: Map, sources: Integers, wind: Reals, random: Random) -> Epidemic:
    """Generations of cases among towns that gravity couples, with superspreading."""
    links, count = land.routes, len(land.sizes)
    traffic = land.sizes[links.ends] ** random.uniform(0.3, 1)
    traffic /= (0.5 + _against(wind, land, links)) ** random.uniform(1, 4)
    leak = between(random, 0.002, 0.3)
    coupling = links.matrix(traffic * (leak * count / traffic.sum()), count).T.tocsr()

    # Only some of a town's people are ever at risk, as when its behaviour changes.
    people = land.sizes * between(random, 50, 1e5) * land.field(random, between(random, 0.1, 1.5))
    excess = between(random, 0.2, 3) * land.field(random, between(random, 0.05, 0.7))
    calmed = random.uniform(0.4, 1) * land.field(random, between(random, 0.05, 0.3))
    trigger = random.uniform(0.3, 1) * count if scenario.measures else np.inf
    reproduction, dispersion, susceptible = 1 + excess, between(random, 0.2, 10), people + 5
    new, arrivals = np.zeros((_GENERATIONS, count)), np.full(count, np.inf)
    new[0, sources], arrivals[sources], smoulders = 1, 0, random.integers(3, 15)
    for time in range(1, _GENERATIONS):
        infectious = random.gamma(new[time - 1] * dispersion, reproduction / dispersion)
        risk = -np.expm1(-(infectious + coupling @ infectious) / (people + 5))
        new[time] = random.poisson(susceptible * risk)
        if time < smoulders:  # an outbreak that died at once would not be on record
            new[time, sources] = new[time, sources].clip(1)
        if not new[time].any():
            break
        susceptible = np.maximum(susceptible - new[time], 0)
        arrivals[(new[time] > 0) & (arrivals > time)] = time
        if np.count_nonzero(arrivals < time - 1) > trigger:
            reproduction = (reproduction + calmed) / 2
    reported = between(random, 0.05, 1) * land.field(random, between(random, 0.05, 0.8))

    def cases(times: Reals) -> Reals:
        padded, at = np.pad(new, [(1, 2), (0, 0)]), times.clip(-1, _GENERATIONS) + 1
        rows = at[:, 0].astype(int)
        return reported * (padded[rows] * (1 - at % 1) + padded[rows + 1] * (at % 1))

    return Epidemic(sources, arrivals, float(new.sum(1).argmax()), time, cases)


def _seasons(land: Map, random: Random) -> Epidemic:
    """No cascade: sites of all sizes share a season, a trend or a surge, more or less closely."""
    height = land.sizes * between(random, 0.03, 300) * land.field(random, between(random, 0.03, 1))
    season, trend, surge = random.uniform(0, 2.5, 3) * (random.random(3) < 0.45)
    period, phase, middle = between(random, 1, 10), random.uniform(0, 7), random.uniform(0, 15)
    slope, strength = random.normal(0, 0.1), land.field(random, between(random, 0.01, 0.2))

    def cases(times: Reals) -> Reals:
        logs = season * np.sin(times / period + phase) + trend * np.tanh(slope * (times - middle))
        logs -= surge * np.abs(times - middle).clip(max=4 * period) / period
        return height * np.exp(logs * strength)

    return Epidemic(np.zeros(0, int), random.uniform(0, 15, len(height)), 10, np.inf, cases)
