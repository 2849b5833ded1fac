"""From readings to log weights, and from log weights to their moments."""

from collections.abc import Callable
from functools import reduce
from math import inf

import torch
from torch import Tensor
from torch.nn.functional import pad

from ...tensors import CPU
from ..specs import PEAK, TOTAL, VARIANCE, Domain, Fields, Quadratic

Adder = Callable[[Tensor, int], Tensor]
"""Sums a tensor along an axis."""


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


def quick_ratios(readings: Tensor, quadratic: Quadratic) -> tuple[Tensor, float]:
    """The ratios in the readings' own type, with infinity as their bound if any is bad.

    Discrete readings are weighed in the widest float, since sums of their ratios must tie.
    """
    terms, is_real = quadratic.terms, quadratic.domain == Domain.REAL
    origin, a, b, c = terms.to(readings.dtype) if is_real else terms
    z = readings.to(origin.dtype) - origin
    z -= (terms[0] - origin).to(z.dtype)  # the rounding of a large origin would show
    ratios = (z * a).add_(b).mul_(z).add_(c).nan_to_num_(0, inf, -inf)
    zeros = [0 * terms.sum().to(z.dtype), 0 * z.nansum()]  # unless either holds an infinity
    if not is_real:
        nearest = readings.round().clamp_(0, 1 if quadratic.domain == Domain.BINARY else None)
        zeros.append(nearest.sub_(readings).abs_().nansum().to(z.dtype))
    least, most = ratios.aminmax()
    return ratios, torch.maximum(-least, most).where(reduce(Tensor.add, zeros) == 0, inf).item()


def exact_ratios(readings: Tensor, quadratic: Quadratic) -> Tensor:
    origin, a, b, c = quadratic.terms
    missing = readings.isnan()
    y = readings.to(origin.dtype).masked_fill(missing, 0)
    z = y - origin
    ratios = (a * z + b) * z + c
    invalid = ratios.isnan()
    if quadratic.domain != Domain.REAL:
        invalid |= y != y.round().clamp(0, 1 if quadratic.domain == Domain.BINARY else None)
    return ratios.masked_fill(invalid, inf).masked_fill(missing, 0)


def log_likelihood_ratios(readings: Tensor, quadratic: Quadratic) -> tuple[Tensor, float]:
    ratios = exact_ratios(readings, quadratic)
    return ratios, ratios.detach().abs().max().item()


def times_slopes(factors: Tensor, readings: Tensor, terms: Tensor) -> Tensor:
    (origin, a, b, _), flat = terms, readings.reshape(factors.shape)
    missing = flat.isnan()
    slopes = (2 * a * (flat.masked_fill(missing, 0) - origin) + b).to(factors.dtype)
    return (factors * slopes.masked_fill(missing, 0)).reshape(readings.shape)


def _masses(weights: Fields, peak: Tensor, dtype: torch.dtype) -> Fields:
    return Fields((weights.values - peak[:, None]).to(dtype).exp_(), weights.region)


def _marginals(masses: Fields, like: Tensor, add: Adder) -> list[Tensor]:
    rest, found = masses.region.unpack(masses.values, 0), []
    while rest.ndim > 2:
        found.append(add(rest.flatten(2), 2))
        rest = add(rest, 1)
    return [marginal.to(like.dtype) for marginal in (*found, rest)]


def marginals(weights: Fields, table: Tensor, dtype: torch.dtype) -> list[Tensor]:
    return _marginals(_masses(weights, table[:, PEAK], dtype), table, ordered_sum)


def moments(weights: Fields, dtype: torch.dtype) -> Tensor:
    peak = weights.values.detach().amax(1)
    return moments_of_masses(_masses(weights, peak, dtype), peak, ordered_sum)


def moments_of_masses(weights: Fields, peak: Tensor, add: Adder) -> Tensor:
    """The table, in the type of `peak`, given exp(log weights - peak)."""
    by_axis, box = _marginals(weights, peak, add), weights.region.box
    longest = max(map(len, box))  # the axes are stacked, so that each sum is one pass
    masses = torch.stack([pad(each, (0, longest - each.shape[1])) for each in by_axis], 1)
    places = torch.arange(longest, dtype=peak.dtype, device=peak.device)
    totals, means = add(torch.stack([masses, masses * places]), 3)
    means = means / totals
    variances = add(masses * (places - means[:, :, None]).square(), 2) / totals
    corners = weights.region.table("outline", peak.device)[0, -len(box) :]
    return torch.column_stack([peak, totals[:, 0], add(variances, 1), means + corners])


def moments_on_torus(
    weights: Fields, table: Tensor, periods: tuple[int, ...], dtype: torch.dtype
) -> Tensor:
    probs = (masses / table.narrow(1, TOTAL, 1) for masses in marginals(weights, table, dtype))
    means, variances = zip(*map(_on_circle, probs, weights.region.box, periods), strict=True)
    return torch.cat([table[:, :VARIANCE], reduce(Tensor.add, variances), *means], 1)


def _on_circle(probs: Tensor, axis: range, period: int) -> tuple[Tensor, Tensor]:
    """The Fréchet mean and the variance about it: [fields, 1].

    Cutting the circle anywhere gives a law on a line; the right cut has the least variance.
    """
    places = torch.arange(axis.start, axis.stop, dtype=probs.dtype, device=probs.device)
    moved, moment = ordered_cumsum(probs), ordered_cumsum(probs * places)
    means = moment[:, -1:].add(moved, alpha=period)
    # The variance at each cut, less what all cuts share, over twice the period.
    spreads = moment.add(moved, alpha=period / 2).addcmul_(means, means, value=-0.5 / period)
    mean = means.gather(1, spreads.argmin(1, keepdim=True))
    # Rounding can move the cut across a slight mass, which only the variance would feel.
    gaps = (places - mean + period / 2) % period - period / 2
    return (mean + 0.5) % period - 0.5, ordered_cumsum(probs * gaps * gaps)[:, -1:]


def expectation(weights: Tensor, table: Tensor, wanted: Tensor, values: Tensor) -> Tensor:
    masses = (weights - table[:, PEAK, None]).to(values.dtype).exp()
    return ordered_sum(masses * values) / table[:, TOTAL]
