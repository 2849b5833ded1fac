"""Counter-based random bits: SplitMix64 (Steele, Lea and Flood 2014).

A key names a stream, and any word of it can be read without the others. Words serve as keys in
turn, so seed -> trial -> frame -> cell needs no state and no order of evaluation.
"""

from functools import lru_cache
from typing import Any

import numpy as np

from ..errors import InputError, whole_number

BUNDLE = 16
"""Each cell takes half a word. Box-Muller pairs up bundles of this many cells."""

LARGEST_NORMAL = 6.67
"""Box-Muller on 31-bit uniforms gives no more than sqrt(64 log 2) standard deviations."""

NEGLIGIBLE_MASS = 2.0**-26
"""Poisson inversion ends at a count this unlikely, where float32 sums stop moving."""

WIDEST_INVERTED = 8.0
"""Inversion takes time in proportion to the rate, so it serves up to this standard deviation."""

SOURCE_WORD = -2
"""The word of a trial's stream that picks its source. Its frames take the words from 0 on."""

SLOTS, TIMES, DISTANCE, TIES = range(4)
"""The streams of a trial on the regular tree."""


def _signed(word: int) -> int:
    return word - 2**64 if word >= 2**63 else word


GAMMA = _signed(0x9E3779B97F4A7C15)
MULTIPLIERS = _signed(0xBF58476D1CE4E5B9), _signed(0x94D049BB133111EB)


def scramble(x: Any) -> Any:
    """A stream's state -> its word, for int64 vectors, or tensors in place.

    Masks make the shifts unsigned.
    """
    high = x >> 30
    high &= 2**34 - 1
    x ^= high
    x *= MULTIPLIERS[0]
    high = x >> 27
    high &= 2**37 - 1
    x ^= high
    x *= MULTIPLIERS[1]
    high = x >> 31
    high &= 2**33 - 1
    x ^= high
    return x


def word(keys: Any, counter: Any) -> Any:
    """Word `counter` of the streams of some keys, which are an int64 tensor or array."""
    offset = (counter + 1) * GAMMA
    return scramble(keys + (_signed(offset % 2**64) if isinstance(offset, int) else offset))


def skip(key: int, count: int) -> int:
    """The key of the same stream without its first words."""
    return _signed((key + count * GAMMA) % 2**64)


def poisson_gap(normal: Any, std: Any) -> Any:
    """count - rate before rounding down, for the Poisson count at the level of a standard normal.

    This is the Cornish-Fisher series in 1 / std, for tensors or vectors.
    """
    square = normal * normal
    second = square * (square * (1 / 270) + 7 / 810) - 8 / 405
    first = normal * (square * (-1 / 72) - 1 / 36)
    return std * normal + (square * (1 / 6) + 1 / 3) + (first + second / std) / std


def seed_key(seed: int) -> int:
    if whole_number("seed", seed) >= 2**64:
        raise InputError(f"seed must be below 2**64, got {seed}")
    return _first_word(int(seed))


@lru_cache(maxsize=16)
def _first_word(seed: int) -> int:
    return int(word(np.array([_signed(seed)]), 0)[0])


def trial_keys(seed: int, numbers: Any) -> Any:
    return word(seed_key(seed), numbers)


def below(words: Any, limits: Any) -> Any:
    """Whole numbers from 0 to `limits` - 1, each equally likely."""
    return (words & (2**63 - 1)) % limits


def fraction(words: Any) -> Any:
    """Numbers in [0, 1) from an int64 array."""
    return below(words, 2**53) * 2.0**-53
