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
_WIDEST_INVERTED = tl.constexpr(keys.WIDEST_INVERTED)
_WORDS = tl.constexpr(keys.BUNDLE // 2)  # in a bundle


@triton.jit
def word(key: tl.tensor, counter: tl.tensor) -> tl.tensor:
    """`keys.word`."""
    x = key + (counter + 1).to(tl.uint64) * _GAMMA
    x = (x ^ (x >> 30)) * _FIRST
    x = (x ^ (x >> 27)) * _SECOND
    return x ^ (x >> 31)


@triton.jit
def _halves(key: tl.tensor, counters: tl.tensor) -> tl.tensor:
    words = word(key, counters)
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
def _variates(
    key: tl.tensor, start: tl.tensor, SIZE: tl.constexpr, NORMAL: tl.constexpr
) -> tl.tensor:
    """A block of standard normals, or else of uniforms.

    One thread makes both words of a Box-Muller pair, so that no word is made twice.
    """
    pairs = tl.arange(0, SIZE // 4)
    counters = start // 2 + pairs // _WORDS * (2 * _WORDS) + pairs % _WORDS
    bits = _halves(key, counters)
    first, second = _uniform(bits), _uniform(_halves(key, counters + _WORDS))
    if NORMAL:
        length = tl.sqrt(-2 * tl.log(first))
        cosine, sine = _cos_and_sin((second - 0.5) * _PI)
        first, second = tl.where(bits < 0, -length, length) * cosine, length * sine
    bundles = tl.join(first, second).reshape(SIZE // (4 * _WORDS), 2 * _WORDS, 2)
    return bundles.permute(0, 2, 1).reshape(SIZE)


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
def _poisson_gap(normal: tl.tensor, std: tl.tensor) -> tl.tensor:
    """`keys.poisson_gap`."""
    square = normal * normal
    second = square * (square * (1 / 270) + 7 / 810) - 8 / 405
    first = normal * (square * (-1 / 72) - 1 / 36)
    return std * normal + (square * (1 / 6) + 1 / 3) + (first + second / std) / std


@triton.jit
def steps_apart(gap: tl.tensor, period: tl.tensor) -> tl.tensor:
    """The short way round."""
    return tl.where(period > 0, tl.minimum(tl.abs(gap), period - tl.abs(gap)), tl.abs(gap))


@triton.jit
def _gap(
    at: tl.tensor, AXIS: tl.constexpr, outline: tl.tensor, source: tl.tensor, periods: tl.tensor
) -> tl.tensor:
    """From coordinates in a box to the source's."""
    corner = tl.load(outline + AXIS) - tl.load(source + AXIS).to(tl.int32)
    return steps_apart(at + corner, tl.load(periods + AXIS))


@triton.jit
def draw_ratios(
    key: tl.tensor,
    start: tl.tensor,
    held: tl.tensor,
    inside: tl.tensor,
    terms: tl.tensor,
    cells: tl.tensor,
    limit: tl.tensor,
    FAMILY: tl.constexpr,
    HAS_WIDE: tl.constexpr,
    PER_CELL: tl.constexpr,
) -> tl.tensor:
    """Noise, readings and their ratios, for the block of places from `start` on."""
    SIZE: tl.constexpr = held.shape[0]
    places, variates = start + tl.arange(0, SIZE), _variates(key, start, SIZE, FAMILY == _NORMAL)
    mean = term(terms, 0, places, held, cells, PER_CELL)
    mean = tl.where(inside, term(terms, 1, places, held, cells, PER_CELL), mean)
    std = term(terms, 2, places, held, cells, PER_CELL)
    std = tl.where(inside, term(terms, 3, places, held, cells, PER_CELL), std)
    if FAMILY == _NORMAL:
        readings = mean + std * variates
    elif FAMILY == _BERNOULLI:
        readings = (variates < mean).to(tl.float32)
    else:
        readings = _poisson_quantile(variates, mean, limit)
        if HAS_WIDE:
            normals = _variates(word(key, start * 0 - 1), start, SIZE, True)
            wide = tl.floor(mean + _poisson_gap(normals, std))
            readings = tl.where(std > _WIDEST_INVERTED, wide, readings)
    ratios = term(terms, 4, places, held, cells, PER_CELL) * readings
    ratios = (ratios + term(terms, 5, places, held, cells, PER_CELL)) * readings
    return ratios + term(terms, 6, places, held, cells, PER_CELL)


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
    HAS_WIDE: tl.constexpr,
    PER_CELL: tl.constexpr,
    cells: tl.tensor,
    outline: tl.tensor,
    index: tl.tensor,
    SOLID: tl.constexpr,
) -> None:
    """Each source has three coordinates if `SOLID`."""
    field, places, held = own_block(cells)
    key = word(tl.load(trial_keys + field).to(tl.uint64, bitcast=True), time)
    source = sources + (3 * field if SOLID else 2 * field - 1)
    z, y, x = coordinates(places, held, outline, index, SOLID)
    distance = _gap(y, 1, outline, source, periods) + _gap(x, 2, outline, source, periods)
    if SOLID:
        distance += _gap(z, 0, outline, source, periods)
    start, inside = tl.program_id(0) % tl.cdiv(cells, BLOCK) * BLOCK, distance <= radius
    ratios = draw_ratios(key, start, held, inside, terms, cells, limit, FAMILY, HAS_WIDE, PER_CELL)
    tl.store(out + field * cells + places, ratios, held)
