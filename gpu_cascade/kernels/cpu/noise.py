"""Random fields from counter-based bits: the same ones as the plain form, up to rounding."""

from math import pi
from typing import Any

import numpy as np

from .. import keys
from ..keys import BUNDLE, GAMMA, NEGLIGIBLE_MASS
from ..specs import Family
from .elementary import cos_and_sin, exp, log
from .simd.access import first_aligned, load, store, store_until, term
from .simd.arithmetic import absolute, any_lane, lanes, reinterpret, sqrt, vector, where
from .simd.core import LANES, inline, kernel, routine

assert BUNDLE == LANES

_NORMAL, _BERNOULLI = int(Family.NORMAL), int(Family.BERNOULLI)
_MEAN, _STD, _A = 0, 2, 4
scramble = inline(keys.scramble)


def make_room(cells: int) -> Any:
    """One thread's work array."""
    return np.empty(cells + 4 * LANES, np.float32)


@inline
def uniform(bits: Any) -> Any:
    return vector(reinterpret(bits, np.int32) & (2**31 - 1), np.float32) * 2.0**-31 + 2.0**-32


@routine
def _fill(key: int, cells: int, family: int, variates: Any) -> None:
    """Standard normals for the normal family, and uniforms for the others.

    Each step has its own loop, because a processor overlaps short iterations better than long.
    """
    words = variates[: len(variates) // 2 * 2].view(np.int64)
    state = (vector(lanes(), np.int64) + 1) * GAMMA + key
    for k in range(0, cells, 2 * LANES):
        store(words, k // 2, scramble(state))
        state += vector(GAMMA, np.int64) * LANES
    if family != _NORMAL:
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
def _terms(terms: Any, inside: int, k: int) -> Any:
    mean, std = term(terms, _MEAN + inside, k), term(terms, _STD + inside, k)
    a = np.intp(_A)  # Numba would compile `term` again for each constant
    return mean, std, term(terms, a, k), term(terms, a + 1, k), term(terms, a + 2, k)


@inline
def _transform(variates: Any, start: int, stop: int, inside: int, law: Any, out: Any) -> None:
    terms, family, limit = law
    mean, std, a, b, c = _terms(terms, inside, start)
    for k in range(start, stop, LANES):
        if terms.shape[1] > 1:
            mean, std, a, b, c = _terms(terms, inside, k)
        variate = load(variates, k)
        if family == _NORMAL:
            z = mean + std * variate
        elif family == _BERNOULLI:
            z = where(variate < mean, vector(1, mean), 0)
        else:
            z = _poisson_quantile(variate, mean, limit)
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
def draw_field(key: int, source: Any, law: Any, layout: Any, variates: Any, out: Any) -> None:
    """Draw every cell by the outer law, then redo the ball by the inner one."""
    time, radius, periods, runs, outline = layout
    variates = variates[first_aligned(variates) :]
    _fill(scramble(key + (time + 1) * GAMMA), len(out), law[1], variates)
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


@kernel
def draw_fields(
    first: int, last: int, keys: Any, sources: Any, law: Any, layout: Any, out: Any, variates: Any
) -> None:
    for item in range(first, last):
        draw_field(keys[item], sources[item], law, layout, variates, out[item])
