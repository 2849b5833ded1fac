"""Each feature at ten times its usual size, beside itself at that size."""

from collections.abc import Callable
from functools import partial
from math import isqrt
from pathlib import Path
from tempfile import TemporaryDirectory

import cascades
import numpy as np
import torch
from contests import Part, Row
from timing import Job, best_time, peak_memory

import gpu_cascade as gc
from gpu_cascade import Gaussian, Lattice, SourceTracker, Zipf, network, tree
from gpu_cascade.files.networks import read_graph
from gpu_cascade.stopping import ConfidenceRule, FixedTime, LookaheadRule

_SLACK = 2  # for data that outgrow a cache
_QUIET = {"device": "cpu", "progress": False}
_SPACE = Lattice((101, 101))
_MODEL = {"space": _SPACE, "signal": Gaussian(0, 0.5), "prior": _SPACE.ball((50, 50), 30)} | _QUIET


def _field(cells: int, ndim: int = 2) -> torch.Tensor:
    return torch.randn([round(cells ** (1 / ndim))] * ndim)


def _track(space: Lattice, frame: torch.Tensor, frames: int, speed: float) -> Job:
    def job() -> None:
        tracker = SourceTracker(space, Gaussian(0, 0.05), speed=speed)
        for _ in range(frames):
            posterior = tracker.update(frame)
            assert posterior.variance >= 0
        if frame.requires_grad:
            torch.autograd.grad(posterior.variance, frame)

    return job


def _tracking(cells: int, frames: int = 10, speed: float = 1, learns: bool = False) -> Job:
    frame = _field(cells).requires_grad_(learns)
    return _track(Lattice(frame.shape), frame, frames, speed)


def _scattered(count: int) -> Job:
    space = gc.Sites(np.random.default_rng(0).uniform(0, count**0.5, (count, 2)))
    return _track(space, torch.randn(count), 4, 1)


def _on_graph(count: int) -> Job:
    space, frame = gc.Network(_random_edges(count, 2 * count)), torch.randn(count)
    return lambda: SourceTracker(space, Gaussian()).update(frame, time=2).mode


def _outbreak(kind: str, count: int) -> Job:
    frames, space, source = cascades.large(kind, count)

    def job() -> None:
        assert gc.locate(frames, space, **_QUIET).credible_set(0.99).flatten()[source]

    return job


def _both_ways(pairs: np.ndarray) -> np.ndarray:
    return np.concatenate([pairs, pairs[::-1]], 1)


def _random_edges(nodes: int, edges: int) -> np.ndarray:
    return _both_ways(np.random.default_rng(0).integers(nodes, size=(2, edges)))


def _tree(nodes: int, is_path: bool) -> np.ndarray:
    later = np.arange(1, nodes)
    return _both_ways(
        np.stack([later, later - 1 if is_path else np.random.default_rng(0).integers(later)])
    )


def _rumor(nodes: int, size: int, method: str) -> Job:
    graph = network.Graph(_random_edges(nodes, 2 * nodes))
    states = network.spread(graph, int(graph.arcs.degrees.argmax()), size).snapshot()
    sampling = network.Sampling(tolerance=1e-3, sweeps=2400)  # the same number at either size
    return partial(
        network.locate, graph, **states, method=method, sampling=sampling, progress=False
    )


def _reading(edges: int) -> Job:
    folder, pairs = (
        TemporaryDirectory(),
        np.random.default_rng(0).integers(edges // 5, size=(edges, 2)),
    )
    np.savetxt(Path(folder.name, "edges.txt"), np.sort(pairs), "%d")
    return lambda: read_graph(Path(folder.name, "edges.txt"))


def _certifying(scale: int) -> Job:
    rule = gc.fit_optimal(**_MODEL, paths=5000)
    return partial(gc.certify, **_MODEL, rule=rule, trials=10_000 * scale, paths=200 * scale)


JOBS: dict[str, tuple[Callable[[int], Job], int]] = {  # of a scale; and the growth in its work
    "ball_sum, 10⁷ cells": (lambda n: partial(gc.ball_sum, _field(10**6 * n), 9), 10),
    "ball_sum, 10⁷ cells in 3-D": (lambda n: partial(gc.ball_sum, _field(10**6 * n, 3), 9, 3), 10),
    "ball_sum, radius 200": (lambda n: partial(gc.ball_sum, _field(4 * 10**6), 20 * n), 1),
    "tracker, 10⁷ cells": (lambda n: _tracking(10**6 * n), 10),
    "tracker, 1,000 frames": (lambda n: _tracking(10**6, 100 * n, 0.1 / n), 10),
    "tracker, radius up to 1,000 on 4096²": (lambda n: _tracking(4096**2, 10, 11.1 * n), 1),
    "tracker and backward pass, 10⁷ cells": (lambda n: _tracking(10**6 * n, learns=True), 10),
    "tracker, 100,000 `Sites`": (lambda n: _scattered(10**4 * n), 10),
    "tracker, a `Network` of 200,000 nodes": (lambda n: _on_graph(20_000 * n), 10),
    "monte_carlo, 10⁶ trials": (lambda n: partial(gc.monte_carlo, **_MODEL, trials=10**5 * n), 10),
    "monte_carlo, 10⁶ cells": (
        lambda n: partial(
            gc.monte_carlo,
            Lattice([isqrt(10**5 * n)] * 2),
            Gaussian(),
            FixedTime(4),
            trials=64,
            **_QUIET,
        ),
        10,
    ),
    "the confidence rule, 100,000 trials": (
        lambda n: partial(gc.monte_carlo, **_MODEL, rule=ConfidenceRule(2), trials=10**4 * n),
        10,
    ),
    "the lookahead rule, 2,000 trials": (
        lambda n: partial(gc.monte_carlo, **_MODEL, rule=LookaheadRule(4), trials=200 * n),
        10,
    ),
    "fit_optimal, 500,000 paths": (
        lambda n: partial(gc.fit_optimal, **_MODEL, paths=50_000 * n),
        10,
    ),
    "certify, 2,000 paths": (_certifying, 10),
    "locate, 1000² cells and 100 frames": (lambda n: _outbreak("lattice", 10**5 * n), 10),
    "locate, 20,000 sites": (lambda n: _outbreak("sites", 2000 * n), 10),
    "locate, 100,000 nodes": (lambda n: _outbreak("graph", 10**4 * n), 10),
    "tree.monte_carlo, 5,000 nodes": (
        lambda n: partial(tree.monte_carlo, 3, 500 * n, Zipf(1.0, 50), trials=2000, **_QUIET),
        10,
    ),
    "rumor_centrality, a path of 10⁶": (
        lambda n: partial(tree.rumor_centrality, _tree(10**5 * n, True)),
        10,
    ),
    "rumor_centrality, a random tree of 10⁶": (
        lambda n: partial(tree.rumor_centrality, _tree(10**5 * n, False)),
        10,
    ),
    "network.Graph, 10⁷ edges": (
        lambda n: partial(network.Graph, _random_edges(2 * 10**5 * n, 10**6 * n)),
        10,
    ),
    "reading 2,000,000 edges": (lambda n: _reading(200_000 * n), 10),
    "network.spread, to 200,000 nodes": (
        lambda n: partial(
            network.spread,
            network.Graph(_random_edges(10**5 * n, 5 * 10**5 * n)),
            0,
            20_000 * n,
            trials=10,
        ),
        10,
    ),
    "the posterior, 6,000 nodes": (lambda n: _rumor(2000 * n, 600 * n, "posterior"), 10),
    "the posterior, 600 nodes of 5,000,000": (lambda n: _rumor(500_000 * n, 600, "posterior"), 1),
    "MAP-BFS, from each of 6,000 nodes": (lambda n: _rumor(2000 * n, 600 * n, "map-bfs"), 100),
    "Jordan centre, 60,000 nodes": (lambda n: _rumor(20_000 * n, 6000 * n, "jordan"), 100),
}


def growing(make: Callable[[int], Job], growth: int) -> Row:
    make(1)()  # loads the kernels
    costs = ((peak_memory(job), best_time(job, 0.5)) for job in map(make, (1, 10)))
    (small_peak, small), (large_peak, large) = costs
    return Row("a tenth", small, large, 1 / (_SLACK * growth), small_peak, large_peak)


def growths() -> Part:
    return ((name, partial(growing, *job)) for name, job in JOBS.items())
