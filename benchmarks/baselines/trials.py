"""Monte Carlo of the variance rule on a lattice, dropping trials as they stop."""

from collections.abc import Callable, Iterator
from functools import cache, partial
from math import log, prod
from typing import NamedTuple

import torch
from timing import warm_time
from torch import Tensor
from torch.distributions import Distribution

from .sums import Summer, distances, summers
from .tracking import moments

Raise = Callable[[Tensor, float], Tensor]
"""Adds an amount, in place, to the cells within each trial's ball."""


class Noise(NamedTuple):
    """Log-likelihood ratios are `slope` times what `draw` makes of an empty array."""

    slope: float
    draw: Callable[[Tensor, Raise, torch.Generator], Tensor]


def gaussian(shift: float) -> Noise:
    return Noise(shift, lambda x, add, random: add(x.normal_(-shift / 2, generator=random), shift))


def bernoulli(p0: float, p1: float) -> Noise:
    miss = log((1 - p1) / (1 - p0))
    slope = log(p1 / p0) - miss
    return Noise(
        slope,
        lambda x, add, random: (
            add(x.uniform_(generator=random), p0 - p1).lt_(p0).add_(miss / slope)
        ),
    )


def poisson(rate0: float, rate1: float) -> Noise:
    slope = log(rate1 / rate0)

    def draw(x: Tensor, add: Raise, random: torch.Generator) -> Tensor:
        counts = torch.poisson(add(x.fill_(rate0), rate1 - rate0), random)
        return counts.sub_((rate1 - rate0) / slope)

    return Noise(slope, draw)


def distributions(q0: Distribution, q1: Distribution) -> Noise:
    def draw(x: Tensor, add: Raise, _: torch.Generator) -> Tensor:
        readings, inside = q0.sample(x.shape), add(x.zero_(), 1).nonzero(as_tuple=True)
        readings[inside] = q1.sample(inside[0].shape)
        return q1.log_prob(readings).sub_(q0.log_prob(readings))

    return Noise(1.0, draw)


def raise_balls(
    sources: Tensor, radius: int, periodic: bool, field: Tensor, amount: float
) -> Tensor:
    window = field.shape[1:]
    cells, limits = (
        sources[:, None] + _steps(window, radius, periodic, field.device),
        sources.new_tensor(window),
    )
    cells = cells % limits if periodic else cells
    gains = amount * ((cells >= 0) & (cells < limits)).all(2).to(field.dtype)
    places = (cells * cells.new_tensor(field.stride()[1:])).sum(2).clamp_(0, prod(window) - 1)
    field.flatten(1).scatter_add_(1, places, gains)
    return field


@cache
def _steps(window: tuple[int, ...], radius: int, periodic: bool, device: torch.device) -> Tensor:
    ndim = len(window)
    if periodic:
        return (distances(window, (0,) * ndim, device, True) <= radius).nonzero()
    return (
        distances((2 * radius + 1,) * ndim, (radius,) * ndim, device) <= radius
    ).nonzero() - radius


class MonteCarlo:
    """The prior is the ball of `radius` on an unbounded lattice, and the window at time t is its
    box widened by t. With no radius, the prior is uniform and the window is the whole lattice.
    """

    def __init__(
        self,
        shape: tuple[int, ...],
        radius: int | None,
        noise: Noise,
        periodic: bool,
        device: torch.device,
    ) -> None:
        self.noise, self.periodic, self.device = noise, periodic, device
        if radius is None:
            self.border = "torus" if periodic else "zeros"
            self.prior = torch.ones(shape, dtype=torch.bool, device=device)
        else:
            side, ndim, self.border = 2 * radius + 1, len(shape), "valid"
            self.prior = distances((side,) * ndim, (radius,) * ndim, device) <= radius
        self.shape = tuple(self.prior.shape)
        self._summers: dict[tuple[int, int], Summer] = {}
        self._lost: set[tuple[str, int]] = set()
        self._sizes: dict[int, Tensor] = {-1: torch.zeros((), device=device)}

    def _summer(self, fields: Tensor, time: int) -> Summer:
        key = time, len(fields).bit_length()
        if key not in self._summers:
            ways = [
                x for x in summers(fields, time, self.border) if (x[0], key[1]) not in self._lost
            ]
            times = [warm_time(partial(way, fields), 0.005) for _, way in ways]
            self._summers[key] = ways[times.index(min(times))][1]
            for (name, _), seconds in zip(ways, times, strict=True):
                if "FFT" not in name and seconds > 3 * min(times):  # and more so at a larger radius
                    self._lost.add((name, key[1]))
        return self._summers[key]

    def _ball_size(self, time: int) -> Tensor:
        """|N(time)|: for each source on a bounded lattice, and otherwise one number."""
        if time not in self._sizes:
            if self.border == "zeros" and time > 0:
                _, summer = next(summers(ones := self.prior[None].float(), time, "zeros"))
                self._sizes[time] = summer(ones).round().flatten()
            else:
                steps = _steps(self.shape, time, self.periodic, self.device)
                self._sizes[time] = torch.tensor(float(len(steps)), device=self.device)
        return self._sizes[time]

    def _ratios(self, sources: Tensor, time: int, generator: torch.Generator) -> Tensor:
        margin = time if self.border == "valid" else 0
        window = [side + 2 * margin for side in self.shape]
        add = partial(raise_balls, sources + margin, time, self.periodic)
        return self.noise.draw(
            torch.empty(len(sources), *window, device=self.device), add, generator
        )

    def _chunk(self, sources: Tensor, generator: torch.Generator) -> Iterator[Tensor]:
        state = self.prior.float().log().repeat(len(sources), *[1] * len(self.shape))
        sides = sources.new_tensor(self.shape)
        for time in range(10**6 if self.border == "valid" else sum(self.shape)):
            ratios = self._ratios(sources, time, generator)
            state.add_(self._summer(ratios, time)(ratios), alpha=self.noise.slope)
            probs, mean, variance = moments(state, self.periodic)
            size = self._ball_size(time)
            edge = size - self._ball_size(time - 1)
            stop = variance <= (probs.flatten(1) @ edge if edge.ndim else edge)
            if stop.any():
                done, going = sources[stop], ~stop
                gaps = mean[stop] + (sides - 1) / 2 - done
                error = (
                    (gaps - sides * (gaps / sides).round() if self.periodic else gaps)
                    .square()
                    .sum(1)
                )
                size = size.view(self.shape)[*done.T] if size.ndim else size
                yield torch.stack([variance[stop] + size, error, torch.full_like(error, time)], 1)
                state, sources = state[going], sources[going]
                if not len(sources):
                    return

    def run(self, trials: int, chunk: int, seed: int = 0) -> Tensor:
        """Each trial's expected cost, squared error and stop time: [trials, 3]."""
        generator = torch.Generator(self.device).manual_seed(seed)
        sites = self.prior.nonzero()
        picks = torch.randint(len(sites), (trials,), generator=generator, device=self.device)
        chunks = sites[picks].split(chunk)
        return torch.cat([rows for part in chunks for rows in self._chunk(part, generator)])
