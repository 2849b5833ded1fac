"""Random fields from counter-based bits."""

from functools import reduce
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
    """1 for the cells in the ball around each source, and 0 for the others: [cells, fields]."""
    region, sources, steps = draws.region, draws.sources, []
    points = region.table("points", sources.device)[-len(draws.periods) :]
    is_short = max(*draws.periods, draws.radius, *(axis.stop for axis in region.box)) < 2**13
    dtype = torch.int16 if is_short else points.dtype
    for cells, source, period in zip(points, sources.T, draws.periods, strict=True):
        gaps = (cells.to(dtype)[:, None] - source.to(dtype)).abs_()
        steps.append(torch.minimum(gaps, period - gaps) if period else gaps)
    return reduce(Tensor.add_, steps).le_(draws.radius).float()


def _variates(keys: Tensor, cells: int, normal: bool) -> Tensor:
    """Standard normals, or else uniforms: [cells, fields]."""
    bundles = -(-cells // (2 * BUNDLE))
    words = word(keys, torch.arange(bundles * BUNDLE, device=keys.device)[:, None])
    bits = words.new_empty(len(words), 2, len(keys), dtype=torch.int32)
    bits[:, 0] = words
    bits[:, 1] = words.bitwise_right_shift_(32)
    bits = bits.view(bundles, 2, -1)
    del words
    variates = (bits & (2**31 - 1)).float().add_(0.5).mul_(2.0**-31)
    if normal:  # Box-Muller on half a circle, and a bit for the half
        length, angle = variates[:, 0].log().mul_(-2).sqrt_(), (variates[:, 1] - 0.5).mul_(pi)
        torch.mul(angle.sin(), length, out=variates[:, 1])
        torch.copysign(
            angle.cos_().mul_(length), bits[:, 0].view(torch.float32), out=variates[:, 0]
        )
    return variates.view(-1, len(keys))[:cells]


def _poisson_quantile(level: Tensor, rate: Tensor, limit: int) -> Tensor:
    mass = below = (-rate).exp()
    count = torch.zeros_like(level)
    for k in range(1, limit + 1):
        mass = mass * rate * (1 / k)
        count += (below < level) & ((mass > NEGLIGIBLE_MASS) | (rate > k))
        below = below + mass
    return count


def draw(draws: Draws, law: Law) -> Tensor:
    """The fields are interleaved in memory, so that what follows runs along whole vectors."""
    mean0, mean1, std0, std1, a, b, c = law.terms[:, :, None]
    inside, keys, cells = _within(draws), word(draws.keys, draws.time), draws.region.size
    variates = _variates(keys, cells, law.family == Family.NORMAL)
    if law.family == Family.NORMAL:
        gain = (variates * (std1 - std0)).add_(mean1 - mean0).mul_(inside)
        z = variates.mul_(std0).add_(mean0).add_(gain)
    elif law.family == Family.BERNOULLI:
        z = variates.lt_(mean0.lerp(mean1, inside))  # exact at 0 and 1, and quicker than `where`
    else:
        mean, std = mean0.lerp(mean1, inside), std0.lerp(std1, inside)
        z = _poisson_quantile(variates, mean, law.limit)
        if law.has_wide:
            wide = mean + poisson_gap(_variates(word(keys, -1), cells, True), std)
            z = torch.where(std > WIDEST_INVERTED, wide.floor(), z)
    return (a * z).add_(b).mul_(z).add_(c).T
