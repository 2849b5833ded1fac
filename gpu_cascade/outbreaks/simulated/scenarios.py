"""The traits in which simulated outbreaks differ, and how often each is drawn."""

from collections.abc import Mapping
from math import exp, log
from typing import Any, NamedTuple

import numpy as np

Random = np.random.Generator


class Scenario(NamedTuple):
    sites: int
    layout: str
    spread: str
    curve: str
    """Of a site's cases after it is reached. An SIR epidemic makes its own."""
    start: str
    """Of the record."""
    kind: str
    wind: bool
    measures: bool
    """Whether all sites are turned down at once, at rates that differ by region."""
    gaps: bool
    batches: bool
    late_reporters: bool
    sources: int = 1


_CHOICES: dict[str, Mapping[str, float]] = {
    "layout": {"scattered": 0.68, "grid": 0.16, "graph": 0.16},
    "spread": {"front": 0.3, "jumps": 0.27, "sir": 0.27, "none": 0.16},
    "curve": {"step": 0.28, "drop": 0.04, "pulse": 0.1, "growth": 0.18, "wave": 0.4},
    "start": {"early": 0.5, "late": 0.35, "after the peak": 0.15},
    "kind": {"counts": 0.55, "detections": 0.15, "readings": 0.12, "arrivals": 0.18},
}
_CHANCES = {"wind": 0.3, "measures": 0.35, "gaps": 0.25, "batches": 0.15, "late_reporters": 0.25}


def between(random: Random, low: float, high: float) -> float:
    """Uniform in the logarithm."""
    return exp(random.uniform(log(low), log(high)))


def draw_scenario(random: Random) -> Scenario:
    sites = between(random, 5, 300) if random.random() < 0.95 else between(random, 300, 5000)
    traits: dict[str, Any] = {name: random.random() < odds for name, odds in _CHANCES.items()}
    for name, shares in _CHOICES.items():
        traits[name] = list(shares)[np.cumsum(list(shares.values())).searchsorted(random.random())]
    return Scenario(round(sites), **traits)
