"""From readings to log weights, and from log weights to their moments."""

from math import inf

import torch
from torch import Tensor
from torch.nn.functional import pad

from ...devices import CPU
from ..specs import PEAK, TOTAL, Domain, Fields, Quadratic


def ordered_sum(values: Tensor, dim: int = -1) -> Tensor:
    """A pairwise sum whose rounding, unlike `torch.sum`'s, ignores batch size and threads."""
    while (length := values.shape[dim]) > 1:
        first, second, odd = values.split([length // 2, length // 2, length % 2], dim)
        values = first + second
        if length % 2:
            values.narrow(dim, 0, 1).add_(odd)
    return values.squeeze(dim)


def ordered_cumsum(values: Tensor) -> Tensor:
    """The same for running sums along the last axis, which only the CPU takes in turn."""
    if values.device == CPU:
        return values.cumsum(-1)
    for power in range((values.shape[-1] - 1).bit_length()):
        values = values + pad(values[..., : -(2**power)], (2**power, 0))
    return values


def weigh(readings: Tensor, quadratic: Quadratic) -> tuple[Tensor, float]:
    origin, a, b, c = quadratic.terms
    missing = readings.isnan()
    y = readings.to(origin.dtype).masked_fill(missing, 0)
    z = y - origin
    ratios = (a * z + b) * z + c
    invalid = ratios.isnan()
    if quadratic.domain != Domain.REAL:
        invalid |= y != y.round().clamp(0, 1 if quadratic.domain == Domain.BINARY else None)
    ratios = ratios.masked_fill(invalid, inf).masked_fill(missing, 0)
    return ratios, ratios.detach().abs().max().item()


def _marginals(weights: Fields, peak: Tensor, dtype: torch.dtype) -> list[Tensor]:
    masses = (weights.values - peak[:, None]).to(dtype).exp()
    masses = weights.region.unpack(masses, 0)
    found = []
    while masses.ndim > 2:
        found.append(ordered_sum(masses.flatten(2)))
        masses = ordered_sum(masses, 1)
    return [marginal.to(peak.dtype) for marginal in (*found, masses)]


def marginals(weights: Fields, table: Tensor, dtype: torch.dtype) -> list[Tensor]:
    return _marginals(weights, table[:, PEAK], dtype)


def moments(weights: Fields, dtype: torch.dtype) -> Tensor:
    peak = weights.values.detach().amax(1)
    by_axis = _marginals(weights, peak, dtype)
    total = ordered_sum(by_axis[0])
    variance, means = torch.zeros_like(total), []
    for masses, axis in zip(by_axis, weights.region.box, strict=True):
        places = torch.arange(axis.start, axis.stop, dtype=peak.dtype, device=peak.device)
        means.append(ordered_sum(masses * places) / total)
        variance = variance + ordered_sum(masses * (places - means[-1][:, None]).square()) / total
    return torch.stack([peak, total, variance, *means], 1)


def expectation(weights: Tensor, table: Tensor, wanted: Tensor, values: Tensor) -> Tensor:
    masses = (weights - table[:, PEAK, None]).to(values.dtype).exp()
    return ordered_sum(masses * values) / table[:, TOTAL]
