"""Outbreaks of a kind that `locate` was not fitted to: a branching process in the open plane.

Each case infects others after a random wait and at a fat-tailed distance, and is reported after a
delay by the nearest town. No town has a curve or an arrival time of its own.
"""

import numpy as np
from scipy.spatial import KDTree

from gpu_cascade import Sites

_MOST_CASES, _FRAMES = 6000, 40


def simulate(seed: int, is_late: bool) -> tuple[np.ndarray, Sites, int]:
    """Counts [frames, towns], the towns, and that of the first case."""
    random = np.random.default_rng([3, seed])
    towns = random.uniform(0, (150, 100), (random.integers(30, 150), 2))
    source, tree = int(random.integers(len(towns))), KDTree(towns)
    reproduction, reach = random.uniform(1.3, 2.5), random.uniform(1, 4)
    places, times = [towns[[source]]], [np.zeros(1)]
    while sum(map(len, times)) < _MOST_CASES:
        children = random.negative_binomial(1, 1 / (1 + reproduction), len(times[-1]))
        if not children.any():  # it died out, so another begins
            del places[1:], times[1:]
            continue
        steps = reach * random.standard_t(2, (children.sum(), 2))
        places.append(places[-1].repeat(children, 0) + steps)
        times.append(times[-1].repeat(children) + random.gamma(4, 1 / 4, children.sum()))
    onsets, end = np.concatenate(times), np.quantile(times[-1], 0.2)
    reports = onsets + random.exponential(1, len(onsets))
    is_found = random.random(len(onsets)) < random.uniform(0.1, 0.8)
    edges = np.linspace(end * (0.6 if is_late else -0.1), end, _FRAMES + 1)
    nearest = tree.query(np.concatenate(places))[1]
    bins = edges, np.arange(len(towns) + 1)
    return np.histogram2d(reports[is_found], nearest[is_found], bins)[0], Sites(towns), source
