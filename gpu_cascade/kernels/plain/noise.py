"""Random fields from counter-based bits."""

from math import pi

import torch
from torch import Tensor

from ..keys import BUNDLE, NEGLIGIBLE_MASS, word
from ..regions import Box, Region
from ..specs import Draws, Family


def distances(box: Box, sources: Tensor, periods: tuple[int, ...]) -> Tensor:
    """The l1 distance from each of the sources [n, ndim] to the cells of a box: [n, *box]."""
    total = sources.new_zeros(len(sources))
    for axis, (places, period) in enumerate(zip(box, periods, strict=True)):
        cells = torch.arange(places.start, places.stop, device=sources.device)
        gaps = (cells - sources[:, axis, None]).abs()
        if period:
            gaps = torch.minimum(gaps, period - gaps)
        total = total[..., None] + gaps.reshape(len(sources), *[1] * axis, len(places))
    return total


def within(region: Region, sources: Tensor, periods: tuple[int, ...], radius: int) -> Tensor:
    """Which cells of a region lie in the ball around each source: [n, size]."""
    return region.pack(distances(region.box, sources, periods) <= radius)


def _uniform(bits: Tensor) -> Tensor:
    return ((bits & (2**31 - 1)).float() + 0.5) * 2.0**-31


def _variates(draws: Draws) -> Tensor:
    """Standard normals for the normal family, and uniforms for the others."""
    bundles = -(-draws.region.size // (2 * BUNDLE))
    counters = torch.arange(bundles * BUNDLE, device=draws.keys.device).view(bundles, BUNDLE)
    bits = word(draws.keys[:, None, None], counters)
    first, second = _uniform(bits >> 32), _uniform(bits)
    if draws.law.family == Family.NORMAL:  # Box-Muller on half a circle, and a bit for the half
        length, angle = (-2 * first.log()).sqrt(), (second - 0.5) * pi
        first, second = torch.where(bits < 0, -length, length) * angle.cos(), length * angle.sin()
    return torch.stack([first, second], 2).flatten(1)[:, : draws.region.size]


def _poisson_quantile(level: Tensor, rate: Tensor, limit: int) -> Tensor:
    mass = below = (-rate).exp()
    count = torch.zeros_like(level)
    for k in range(1, limit + 1):
        mass = mass * rate * (1 / k)
        count += (below < level) & ((mass > NEGLIGIBLE_MASS) | (rate > k))
        below = below + mass
    return count


def draw(draws: Draws) -> Tensor:
    mean0, mean1, std0, std1, a, b, c = draws.law.terms
    inside = within(draws.region, draws.sources, draws.periods, draws.radius)
    variates, mean = _variates(draws), torch.where(inside, mean1, mean0)
    if draws.law.family == Family.NORMAL:
        z = mean + torch.where(inside, std1, std0) * variates
    elif draws.law.family == Family.BERNOULLI:
        z = (variates < mean).float()
    else:
        z = _poisson_quantile(variates, mean, draws.law.limit)
    return (a * z + b) * z + c
