"""Random fields from counter-based bits: the same ones as the plain form, up to rounding."""

import math

import triton
import triton.language as tl

from .. import keys
from ..specs import Family
from .geometry import coordinates
from .launch import BLOCK, kernel, own_block
from .readings import term

_GAMMA, _FIRST, _SECOND = (tl.constexpr(x % 2**64) for x in (keys.GAMMA, *keys.MULTIPLIERS))
_NORMAL, _BERNOULLI = tl.constexpr(int(Family.NORMAL)), tl.constexpr(int(Family.BERNOULLI))
_NEGLIGIBLE_MASS, _PI = tl.constexpr(keys.NEGLIGIBLE_MASS), tl.constexpr(math.pi)
_WORDS = tl.constexpr(keys.BUNDLE // 2)  # in a bundle


@triton.jit
def _word(key: tl.tensor, counter: tl.tensor) -> tl.tensor:
    """`keys.word`."""
    x = key + (counter + 1).to(tl.uint64) * _GAMMA
    x = (x ^ (x >> 30)) * _FIRST
    x = (x ^ (x >> 27)) * _SECOND
    return x ^ (x >> 31)


@triton.jit
def _halves(key: tl.tensor, counters: tl.tensor) -> tl.tensor:
    words = _word(key, counters)
    return tl.join(words.to(tl.int32), (words >> 32).to(tl.int32))


@triton.jit
def _uniform(bits: tl.tensor) -> tl.tensor:
    return ((bits & 0x7FFFFFFF).to(tl.float32) + 0.5) * 2.0**-31


@triton.jit
def _cos_and_sin(angle: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    """Between -pi/2 and pi/2, by Taylor series: `tl.sin` spends most of its time on the range."""
    square, cosine, sine = angle * angle, 1.0, 1.0
    for k in tl.static_range(12, 0, -2):
        cosine = 1 - square * (1 / (k * (k - 1))) * cosine
        sine = 1 - square * (1 / (k * (k + 1))) * sine
    return cosine, angle * sine


@triton.jit
def _variates(key: tl.tensor, start: tl.tensor, FAMILY: tl.constexpr) -> tl.tensor:
    """A block of standard normals for the normal family, and of uniforms for the others.

    One thread makes both words of a Box-Muller pair, so that no word is made twice.
    """
    pairs = tl.arange(0, BLOCK // 4)
    counters = start // 2 + pairs // _WORDS * (2 * _WORDS) + pairs % _WORDS
    bits = _halves(key, counters)
    first, second = _uniform(bits), _uniform(_halves(key, counters + _WORDS))
    if FAMILY == _NORMAL:
        length = tl.sqrt(-2 * tl.log(first))
        cosine, sine = _cos_and_sin((second - 0.5) * _PI)
        first, second = tl.where(bits < 0, -length, length) * cosine, length * sine
    bundles = tl.join(first, second).reshape(BLOCK // (4 * _WORDS), 2 * _WORDS, 2)
    return bundles.permute(0, 2, 1).reshape(BLOCK)


@triton.jit
def _poisson_quantile(level: tl.tensor, rate: tl.tensor, limit: tl.tensor) -> tl.tensor:
    mass = tl.exp(-rate)
    below, count, k = mass, tl.zeros_like(level), 1.0
    while k <= limit:
        mass = mass * rate * (1 / k)
        count += ((below < level) & ((mass > _NEGLIGIBLE_MASS) | (rate > k))).to(tl.float32)
        below, k = below + mass, k + 1
    return count


@triton.jit
def _gap(
    at: tl.tensor, AXIS: tl.constexpr, outline: tl.tensor, source: tl.tensor, periods: tl.tensor
) -> tl.tensor:
    """From coordinates in a box to the source's, the short way round."""
    gap = tl.abs(at + (tl.load(outline + AXIS) - tl.load(source + AXIS).to(tl.int32)))
    period = tl.load(periods + AXIS)
    return tl.where(period > 0, tl.minimum(gap, period - gap), gap)


@kernel
def draw_fields(
    out: tl.tensor,
    trial_keys: tl.tensor,
    sources: tl.tensor,
    periods: tl.tensor,
    time: tl.tensor,
    radius: tl.tensor,
    terms: tl.tensor,
    limit: tl.tensor,
    FAMILY: tl.constexpr,
    PER_CELL: tl.constexpr,
    cells: tl.tensor,
    outline: tl.tensor,
    index: tl.tensor,
    SOLID: tl.constexpr,
) -> None:
    """Noise, readings and their ratios at once. Each source has three coordinates if `SOLID`."""
    field, places, held = own_block(cells)
    key = _word(tl.load(trial_keys + field).to(tl.uint64, bitcast=True), time)
    variates = _variates(key, tl.program_id(0) % tl.cdiv(cells, BLOCK) * BLOCK, FAMILY)

    source = sources + (3 * field if SOLID else 2 * field - 1)
    z, y, x = coordinates(places, held, outline, index, SOLID)
    distance = _gap(y, 1, outline, source, periods) + _gap(x, 2, outline, source, periods)
    if SOLID:
        distance += _gap(z, 0, outline, source, periods)
    inside = distance <= radius

    mean0 = term(terms, 0, places, held, cells, PER_CELL)
    mean = tl.where(inside, term(terms, 1, places, held, cells, PER_CELL), mean0)
    if FAMILY == _NORMAL:
        std0 = term(terms, 2, places, held, cells, PER_CELL)
        std = tl.where(inside, term(terms, 3, places, held, cells, PER_CELL), std0)
        readings = mean + std * variates
    elif FAMILY == _BERNOULLI:
        readings = (variates < mean).to(tl.float32)
    else:
        readings = _poisson_quantile(variates, mean, limit)
    ratios = term(terms, 4, places, held, cells, PER_CELL) * readings
    ratios = (ratios + term(terms, 5, places, held, cells, PER_CELL)) * readings
    ratios += term(terms, 6, places, held, cells, PER_CELL)
    tl.store(out + field * cells + places, ratios, held)
