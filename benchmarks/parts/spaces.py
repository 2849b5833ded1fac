"""A tracker's update and estimate on graphs, scattered sites and round lattices."""

from collections.abc import Callable
from functools import partial

import networkx as nx
import numpy as np
import torch
from baselines import sums, tracking
from contests import Part, Row, contest
from timing import warm_time
from torch import Tensor

from gpu_cascade import LogRatio, Network, RoundLattice, Sites, SourceTracker
from gpu_cascade.model.spaces.pairwise import MetricSpace


def _sites(count: int) -> Sites:
    return Sites(np.random.default_rng(0).uniform(0, count**0.5, (count, 2)))


def _network(count: int) -> Network:
    return Network(nx.connected_watts_strogatz_graph(count, 4, 0.05, seed=0))


def _by_matrices(
    space: MetricSpace, radius: int, _: Tensor
) -> tuple[str, sums.Summer, sums.Summer]:
    """With all distances measured before the clock starts."""
    every = torch.arange(space.size)[:, None]
    distances = torch.cat([space.distance(part).float() for part in every.split(1000)])
    losses = distances if space.objective == "distance" else distances.square()
    return "matrices", lambda x: x @ (distances <= radius).float(), lambda probs: probs @ losses


def _by_fft(space: MetricSpace, radius: int, like: Tensor) -> tuple[str, sums.Summer, sums.Summer]:
    """The variance about the mean, plus the way from the mean to each site."""
    steps = torch.arange(-radius, radius + 1.0)
    disc = (steps.hypot(steps[:, None]) <= radius).float()
    ways = (way for _, way in sums.ffts(disc, space.shape, [radius] * 2))
    best = min(ways, key=lambda way: warm_time(partial(way, like)))
    places = torch.cartesian_prod(*map(torch.arange, space.shape)).float()
    places -= places.mean(0)
    powers = torch.column_stack([places, places.square().sum(1)])

    def losses(probs: Tensor) -> Tensor:
        moments = probs @ powers
        return torch.addmm(moments[:, 2:] + powers[:, 2], moments[:, :2], places.T, alpha=-2)

    return "FFT", lambda x: best(x.view(like.shape)).flatten(1), losses


def updating(make: Callable[[], MetricSpace], batch: int, radius: int) -> Row:
    space = make()
    frames = 0.2 * torch.randn(batch, *space.shape, generator=torch.Generator().manual_seed(0))
    plain = _by_fft if isinstance(space, RoundLattice) else _by_matrices
    name, summer, losses = plain(space, radius, frames)
    theirs = partial(
        tracking.scattered_update, frames.flatten(1), frames.flatten(1), summer, losses
    )
    tracker = SourceTracker(space, LogRatio())
    tracker.update(frames)
    earlier = dict(vars(tracker))

    def ours() -> tuple[Tensor, Tensor]:
        vars(tracker).update(earlier)
        posterior = tracker.update(frames, time=radius)
        return posterior.expected_loss(), posterior.estimate()

    torch.testing.assert_close(ours()[0], theirs()[0], rtol=0.01, atol=0.01)
    return contest(ours, name, theirs)


def spaces() -> Part:
    for name, make in ("Sites", _sites), ("Network", _network):
        for count, batch in (211, 1), (2003, 1), (2003, 101), (10_007, 1):
            job = f"update on {name}: {count:,} sites, batch {batch}, radius 5"
            yield job, partial(updating, partial(make, count), batch, 5)
    for side, batch in (37, 1), (101, 31), (1009, 1):
        job = f"update on RoundLattice: {side} x {side + 2}, batch {batch}, radius 9"
        yield job, partial(updating, partial(RoundLattice, (side, side + 2)), batch, 9)
