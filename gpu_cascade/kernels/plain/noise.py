"""Random fields from counter-based bits."""

from math import pi

import torch
from torch import Tensor

from ..keys import BUNDLE, NEGLIGIBLE_MASS, WIDEST_INVERTED, poisson_gap, word
from ..regions import Box
from ..specs import Draws, Family, Law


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


def _within(draws: Draws) -> Tensor:
    """Which cells lie in the ball around each source: [fields, cells]."""
    region = draws.region
    return region.pack(distances(region.box, draws.sources, draws.periods) <= draws.radius)


def _uniform(bits: Tensor) -> Tensor:
    return ((bits & (2**31 - 1)).float() + 0.5) * 2.0**-31


def _variates(keys: Tensor, cells: int, normal: bool) -> Tensor:
    """Standard normals, or else uniforms."""
    bundles = -(-cells // (2 * BUNDLE))
    counters = torch.arange(bundles * BUNDLE, device=keys.device)
    bits = word(keys[:, None], counters).view(torch.int32).unflatten(1, (bundles, 2, BUNDLE))
    variates = _uniform(bits)
    if normal:  # Box-Muller on half a circle, and a bit for the half
        length, angle = (-2 * variates[:, :, 0].log()).sqrt(), (variates[:, :, 1] - 0.5) * pi
        signed = torch.where(bits[:, :, 0] < 0, -length, length)
        variates = torch.stack([signed * angle.cos(), length * angle.sin()], 2)
    return variates.flatten(1)[:, :cells]


def _poisson_quantile(level: Tensor, rate: Tensor, limit: int) -> Tensor:
    mass = below = (-rate).exp()
    count = torch.zeros_like(level)
    for k in range(1, limit + 1):
        mass = mass * rate * (1 / k)
        count += (below < level) & ((mass > NEGLIGIBLE_MASS) | (rate > k))
        below = below + mass
    return count


def draw(draws: Draws, law: Law) -> Tensor:
    mean0, mean1, std0, std1, a, b, c = law.terms
    inside, keys, cells = _within(draws), word(draws.keys, draws.time), draws.region.size
    mean, std = torch.where(inside, mean1, mean0), torch.where(inside, std1, std0)
    variates = _variates(keys, cells, law.family == Family.NORMAL)
    if law.family == Family.NORMAL:
        z = mean + std * variates
    elif law.family == Family.BERNOULLI:
        z = (variates < mean).float()
    else:
        z = _poisson_quantile(variates, mean, law.limit)
        if law.has_wide:
            wide = mean + poisson_gap(_variates(word(keys, -1), cells, True), std)
            z = torch.where(std > WIDEST_INVERTED, wide.floor(), z)
    return (a * z + b) * z + c
