"""Passes over raw fields: their range, and their log-likelihood ratios."""

from math import inf
from typing import Any

import numpy as np

from ...tensors import Reals
from ..fixed_point import NEIGHBOURS
from ..specs import Domain
from .simd.access import load_until, store_until, term
from .simd.arithmetic import (
    absolute,
    half_sums,
    larger,
    largest_lane,
    rint,
    smaller,
    smallest_lane,
    vector,
    where,
)
from .simd.core import LANES, inline, kernel, routine

assert NEIGHBOURS == LANES // 2

_REAL, _BINARY = int(Domain.REAL), int(Domain.BINARY)


@inline
def magnitude(x: Any) -> Any:
    """|x|, with infinity for NaN."""
    return smaller(absolute(x), inf)


@kernel
def magnitudes(first: int, last: int, values: Reals) -> tuple[float, float, float]:
    """The largest, the smallest above zero, and the least mean of `NEIGHBOURS` in a row.

    `first` and `last` count vectors of the flattened values.
    """
    largest, smallest, faintest = vector(0, values), vector(inf, values), vector(inf, values)
    for k in range(first * LANES, last * LANES, LANES):
        size = magnitude(load_until(values, max(min(k, values.size - LANES), 0), values.size, 0))
        largest, smallest = larger(size, largest), smaller(where(size > 0, size, inf), smallest)
        faintest = smaller(half_sums(size), faintest)
    return largest_lane(largest), smallest_lane(smallest), smallest_lane(faintest) / NEIGHBOURS


@inline
def terms_at(terms: Reals, k: int) -> Any:
    return term(terms, 0, k), term(terms, 1, k), term(terms, 2, k), term(terms, 3, k)


@inline
def ratios_of(readings: Reals, terms: Reals, domain: int) -> Any:
    """The quadratic of a vector, in its own type: 0 for NaN, and infinity outside the domain."""
    origin, a, b, c = terms
    z = vector(readings, origin) - origin
    ratios = vector((a * z + b) * z + c, readings)
    if domain != _REAL:
        nearest = smaller(larger(rint(readings), 0), 1.0 if domain == _BINARY else inf)
        ratios = where(readings == nearest, ratios, inf)
    return where(readings == readings, ratios, 0)  # NaN alone differs from itself


@routine
def field_ratios(
    field: Reals, start: int, stop: int, terms: Reals, domain: int, out: Reals
) -> float:
    """Apply a quadratic to a stretch of readings. Returns the largest magnitude."""
    largest, own = vector(0, out), terms_at(terms, start)
    for k in range(start, stop, LANES):
        if terms.shape[1] > 1:
            own = terms_at(terms, k)
        ratios = ratios_of(load_until(field, k, stop, np.nan), own, domain)
        largest = larger(magnitude(ratios), largest)
        store_until(out, k, stop, ratios)
    return largest_lane(largest)


@kernel
def log_likelihood_ratios(
    first: int, last: int, readings: Reals, terms: Reals, domain: int, out: Reals
) -> float:
    """`field_ratios` on a stretch of the flattened readings."""
    cells, largest = readings.shape[1], 0.0
    for item in range(first // cells, (last - 1) // cells + 1):
        start, stop = max(first - item * cells, 0), min(last - item * cells, cells)
        largest = max(largest, field_ratios(readings[item], start, stop, terms, domain, out[item]))
    return largest


@kernel
def times_slopes(
    first: int, last: int, factors: Reals, readings: Reals, terms: Reals, out: Reals
) -> None:
    """On a stretch of the flattened readings."""
    cells = out.shape[1]
    for item in range(first // cells, (last - 1) // cells + 1):
        start, stop = max(first - item * cells, 0), min(last - item * cells, cells)
        origin, a, b, _ = terms_at(terms, start)
        for k in range(start, stop, LANES):
            if terms.shape[1] > 1:
                origin, a, b, _ = terms_at(terms, k)
            factor = load_until(factors[item], k, stop, 0)
            own = vector(load_until(readings[item], k, stop, 0), origin)
            slopes = where(own == own, (a + a) * (own - origin) + b, 0)
            store_until(out[item], k, stop, factor * vector(slopes, factor))
