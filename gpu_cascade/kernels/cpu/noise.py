"""Random fields from counter-based bits: the same ones as the plain form, up to rounding."""

from math import pi
from typing import Any

import numpy as np

from ...tensors import Integers, Reals
from .. import keys
from ..keys import BUNDLE, GAMMA, NEGLIGIBLE_MASS, WIDEST_INVERTED
from ..memory import aligned
from ..specs import Family, Law
from .elementary import cos_and_sin, exp, log
from .simd.access import load, store, store_until, term
from .simd.arithmetic import absolute, any_lane, floor, lanes, reinterpret, sqrt, vector, where
from .simd.core import LANES, inline, kernel, routine

assert BUNDLE == LANES

_NORMAL, _BERNOULLI, _POISSON = map(int, (Family.NORMAL, Family.BERNOULLI, Family.POISSON))
_MEAN, _STD, _A = 0, 2, 4
scramble, _poisson_gap = inline(keys.scramble), inline(keys.poisson_gap)


def make_workspace(cells: int, law: Law) -> Any:
    """One thread's work array: a row of variates, and one of normals for wide Poisson counts."""
    return aligned((1 + law.has_wide, (cells // (2 * LANES) + 2) * 2 * LANES), np.float32, few=0)


@inline
def word(key: int, counter: int) -> int:
    """`keys.word`."""
    return scramble(key + (counter + 1) * GAMMA)


@inline
def below(bits: int, limit: int) -> int:
    """`keys.below`. Unsigned division is the cheaper one."""
    return np.int64(np.uint64(bits & (2**63 - 1)) % np.uint64(limit))  # type: ignore[return-value]


@inline
def count_up_to(rising: Integers, value: Any) -> int:
    """`searchsorted` from the right, with no branch to mispredict."""
    low, size = 0, len(rising)
    while size > 1:
        half = size >> 1
        low, size = low + half * (rising[np.uintp(low + half - 1)] <= value), size - half
    return low + (rising[low] <= value)


@inline
def uniform(bits: Any) -> Any:
    return vector(reinterpret(bits, np.int32) & (2**31 - 1), np.float32) * 2.0**-31 + 2.0**-32


@routine
def _fill(key: int, cells: int, normal: bool, variates: Reals) -> None:
    """Standard normals, or else uniforms.

    Each step has its own loop, because a processor overlaps short iterations better than long.
    """
    words = variates.view(np.int64)
    state = (vector(lanes(), np.int64) + 1) * GAMMA + key
    for k in range(0, cells, 2 * LANES):
        store(words, k // 2, scramble(state))
        state += vector(GAMMA, np.int64) * LANES
    if not normal:
        for k in range(0, cells, LANES):
            store(variates, k, uniform(load(variates, k)))
        return
    for k in range(0, cells, 2 * LANES):
        bits = load(variates, k)
        length = sqrt(log(uniform(bits)) * -2)
        store(variates, k, where(reinterpret(bits, np.int32) < 0, 0 - length, length))
    for k in range(0, cells, 2 * LANES):
        length = load(variates, k)
        cosine, sine = cos_and_sin((uniform(load(variates, k + LANES)) - 0.5) * pi)
        store(variates, k, length * cosine)
        store(variates, k + LANES, absolute(length) * sine)


@inline
def _poisson_quantile(level: Any, rate: Any, limit: int) -> Any:
    mass = below = exp(0 - rate)
    count = vector(0, level)
    for k in range(1, limit + 1):
        mass = mass * rate * (1 / k)
        further = (below < level) & ((mass > NEGLIGIBLE_MASS) | (rate > k))
        if not any_lane(further):
            break
        count, below = where(further, count + 1, count), below + mass
    return count


@inline
def _terms(terms: Reals, inside: int, k: int) -> Any:
    mean, std = term(terms, _MEAN + inside, k), term(terms, _STD + inside, k)
    a = np.intp(_A)  # Numba would compile `term` again for each constant
    return mean, std, term(terms, a, k), term(terms, a + 1, k), term(terms, a + 2, k)


@inline
def _transform(variates: Reals, start: int, stop: int, inside: int, law: Any, out: Reals) -> None:
    terms, family, limit = law
    mean, std, a, b, c = _terms(terms, inside, start)
    if family == _NORMAL and terms.shape[1] == 1:  # the usual case has a loop without branches
        for k in range(start, stop - LANES + 1, LANES):
            z = mean + std * load(variates, k)
            store(out, k, (a * z + b) * z + c)
        start += max(stop - start, 0) & -LANES
    for k in range(start, stop, LANES):
        if terms.shape[1] > 1:
            mean, std, a, b, c = _terms(terms, inside, k)
        variate = load(variates, k)
        if family == _NORMAL:
            z = mean + std * variate
        elif family == _BERNOULLI:
            z = where(variate < mean, vector(1, mean), 0)
        else:
            is_wide, z = std > WIDEST_INVERTED, mean
            if limit:
                z = _poisson_quantile(variate, where(is_wide, 0, mean), limit)
            if len(variates) > 1:
                normal = load(variates, variates.shape[1] + k)
                z = where(is_wide, floor(mean + _poisson_gap(normal, std)), z)
        store_until(out, k, stop, (a * z + b) * z + c)


@inline
def _gap(a: int, b: int, period: int) -> int:
    return min(abs(a - b), period - abs(a - b)) if period else abs(a - b)


@inline
def _near(place: int, reach: int, size: int, period: int) -> Any:
    """The cells of an axis that may lie within reach."""
    if period and reach >= 0:
        return range(0, size)
    return range(max(place - reach, 0), min(place + reach + 1, size))


@routine
def draw_field(random: Any, layout: Any, variates: Reals, out: Reals) -> None:
    """Draw every cell by the outer law, then redo the ball by the inner one."""
    (key, source, time, law), (radius, periods, runs, outline) = random, layout
    (_, family, limit), key = law, word(key, time)
    if family != _POISSON or limit:
        _fill(key, len(out), family == _NORMAL, variates[0])
    if len(variates) > 1:
        _fill(word(key, np.intp(-1)), len(out), family == _POISSON, variates[1])
    _transform(variates, np.intp(0), len(out), np.intp(0), law, out)
    for i in _near(source[0] - outline[0, 0], radius, outline[1, 0], periods[0]):
        left = radius - _gap(outline[0, 0] + i, source[0], periods[0])
        for j in _near(source[1] - outline[0, 1], left, outline[1, 1], periods[1]):
            reach = left - _gap(outline[0, 1] + j, source[1], periods[1])
            if reach < 0:
                continue
            row = i * outline[1, 1] + j
            start, stop = runs[row, 0], runs[row + 1, 0]
            middle = start + source[2] - outline[0, 2] - runs[row, 1]
            for lap in range(-1, 2) if periods[2] else range(1):
                centre = middle + lap * periods[2]
                first, last = max(centre - reach, start), min(centre + reach + 1, stop)
                _transform(variates, first, last, np.intp(1), law, out)


@inline
def of_trial(random: Any, item: int) -> Any:
    """The key, source, time and law of one field of a batch."""
    keys, sources, time, law = random
    return keys[item], (sources[item, 0], sources[item, 1], sources[item, 2]), time, law


@kernel
def draw_fields(
    first: int, last: int, random: Any, layout: Any, out: Reals, variates: Reals
) -> None:
    for item in range(first, last):
        draw_field(of_trial(random, item), layout, variates, out[item])
