"""Simulated cascades that break the paper's model, each in its own way."""

from math import isqrt
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import dijkstra
from scipy.spatial import KDTree

from gpu_cascade import Lattice, Network, Sites

SIDE, FRAMES = 41, 16
FAMILIES = "random SI", "long jumps", "wind", "late start", "70% missing", "overdispersed"


class Sample(NamedTuple):
    frames: np.ndarray
    source: np.ndarray
    first_signs: np.ndarray
    """The centroid of the first frame's detections, counted from when they stand out."""


def arrival_times(family: str, source: int, random: np.random.Generator) -> np.ndarray:
    """First passage over exponential edge times, at about one site a unit of time."""
    cells = np.arange(SIDE**2).reshape(SIDE, SIDE)
    across, down = (cells[:, :-1], cells[:, 1:]), (cells[:-1], cells[1:])
    angle, arcs = random.uniform(0, 2 * np.pi), []
    for (one, other), push in (across, np.cos(angle)), (down, np.sin(angle)):
        gust = np.exp(0.7 * push * (family == "wind"))  # four times the rate downwind as upwind
        arcs += [(one, other, 0.4 * gust), (other, one, 0.4 / gust)]
    if family == "long jumps":
        arcs.append((cells, random.permutation(SIDE**2), 0.006))
    starts, ends = (np.concatenate([arc[k].ravel() for arc in arcs]) for k in (0, 1))
    lengths = np.concatenate([random.exponential(1 / arc[2], arc[0].size) for arc in arcs])
    return dijkstra(sparse.csr_matrix((lengths, (starts, ends))), indices=source)


def simulate(family: str, seed: int, noisy: bool = True) -> Sample:
    """`family` may also be "noise". Detections, counts and readings take turns."""
    random = np.random.default_rng([seed, *family.encode()])
    source = random.integers(SIDE**2)
    onset = -random.uniform(6, 12) if family == "late start" else random.uniform(0, 4)
    times = np.arange(FRAMES)[:, None]
    come = (times >= onset + arrival_times(family, source, random)) & (family != "noise")
    frames, is_sign = _read(
        "counts" if family == "overdispersed" else seed % 3, come, noisy, random
    )
    if family == "70% missing":
        frames[random.random(frames.shape) < 0.7] = np.nan

    places = np.indices((SIDE, SIDE)).reshape(2, -1).T
    signs = is_sign & ~np.isnan(frames)
    first = signs[_first_excess(signs, ~np.isnan(frames), is_sign[~come].mean())]
    centroid = places[first if first.any() else slice(None)].mean(0)
    return Sample(frames.reshape(FRAMES, SIDE, SIDE), places[source], centroid)


def _read(kind: Any, come: np.ndarray, noisy: bool, random: np.random.Generator) -> Any:
    """Readings, and which of them count as detections."""
    if kind == 0:
        hits = random.random(come.shape) < np.where(
            come, *((0.5, 0.05) if noisy else (0.95, 0.001))
        )
        return hits.astype(float), hits
    if kind == 1:
        values = 20 + 3 * (random.normal(size=come.shape) + come * (1.5 if noisy else 6))
        return values, values > 20 + 3 * (2 if noisy else 3.5)
    means = np.where(come, 4 if noisy else 30, 0.5)
    if kind == "counts":  # sites differ, and so do days
        means = means * random.gamma(4, 1 / 4, come.shape[1]) * random.gamma(1, 1, come.shape)
    counts = random.poisson(means)
    return counts.astype(float), counts >= (3 if noisy else 8)


def _first_excess(signs: np.ndarray, seen: np.ndarray, false_rate: float) -> int:
    """The first frame with clearly more detections than false ones, or else the last."""
    expected = false_rate * seen.sum(1)
    is_clear = signs.sum(1) > expected + 3 * np.sqrt(expected)
    return int(is_clear.argmax()) if is_clear.any() else len(signs) - 1


def large(kind: str, count: int, seed: int = 0) -> tuple[np.ndarray, Any, int]:
    """Frames of noisy readings on about `count` sites, their space, and the source's number."""
    random = np.random.default_rng(seed)
    if kind == "lattice":
        space, frames = Lattice([isqrt(count)] * 2), 100
        source = int(random.integers(space.size))
        gaps = np.indices(space.shape).reshape(2, -1).T - np.unravel_index(source, space.shape)
        arrivals = 10 + np.linalg.norm(gaps, axis=1) / 3 * random.lognormal(0, 0.1, space.size)
    else:
        points, source, frames = random.random((count, 2)), int(random.integers(count)), 40
        ends = KDTree(points).query(points, 6)[1][:, 1:]
        starts = np.arange(count).repeat(ends.shape[1])
        edges = sparse.csr_array(
            (random.exponential(size=ends.size), (starts, ends.ravel())), (count, count)
        )
        arrivals = dijkstra(edges, directed=False, indices=source)
        arrivals = 5 + 35 * arrivals / np.quantile(arrivals, 0.3, method="lower")
        space = Sites(points) if kind == "sites" else Network(edges + edges.T)
    values = random.standard_normal((frames, space.size), np.float32)
    for time, frame in enumerate(values):
        frame += 1.5 * (arrivals <= time)
    return values.reshape(frames, *space.shape), space, source
