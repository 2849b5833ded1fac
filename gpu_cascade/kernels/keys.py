"""Counter-based random bits: SplitMix64 (Steele, Lea and Flood 2014).

A key names a stream, and any word of it can be read without the others. Words serve as keys in
turn, so seed -> trial -> frame -> cell needs no state and no order of evaluation.
"""

from typing import Any

import torch
from torch import Tensor

from ..errors import InputError, whole_number

BUNDLE = 16
"""Words come in bundles of this many, whose two halves serve two bundles of cells."""

LARGEST_NORMAL = 6.67
"""Box-Muller on 31-bit uniforms gives no more than sqrt(64 log 2) standard deviations."""

NEGLIGIBLE_MASS = 2.0**-26
"""Poisson inversion ends at a count this unlikely, where float32 sums stop moving."""


def _signed(word: int) -> int:
    return word - 2**64 if word >= 2**63 else word


_GAMMA, _FIRST, _SECOND = map(_signed, (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB))


def word(key: Any, counter: Any) -> Any:
    """Word `counter` of a key's stream, for int64 tensors, arrays or vectors.

    The masks turn the signed shifts into unsigned ones.
    """
    x = key + (counter * _GAMMA + _GAMMA)
    x = (x ^ ((x >> 30) & (2**34 - 1))) * _FIRST
    x = (x ^ ((x >> 27) & (2**37 - 1))) * _SECOND
    return x ^ ((x >> 31) & (2**33 - 1))


def words(keys: Tensor, counter: int) -> Tensor:
    """One word from each key's stream."""
    return word(keys, keys.new_full((), counter))  # type: ignore[no-any-return]


def trial_keys(seed: int, trials: range) -> Tensor:
    if whole_number("seed", seed) >= 2**64:
        raise InputError(f"seed must be below 2**64, got {seed}")
    root = words(torch.tensor(_signed(int(seed)), device="cpu"), 0)
    return word(root, torch.arange(trials.start, trials.stop, device="cpu"))  # type: ignore[no-any-return]
