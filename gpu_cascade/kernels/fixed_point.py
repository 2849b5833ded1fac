"""The place values in which ball sums run as exact integers.

32-bit integers are twice as fast as 64-bit ones, and serve where their rounding would not show.
"""

from math import frexp, ldexp, sqrt
from typing import NamedTuple, Protocol

import numpy as np
import torch

from ..tensors import widest_float
from .specs import LARGEST_FLOAT32_RATIO, Extent

NEIGHBOURS = 8
"""A field's faintest part is the least mean magnitude of this many values in a row."""

FAINTEST = 2.0**-40
"""Log-likelihood ratios count as at least this large, which keeps steps within float32."""

_MOST_DIGITS = 3
# The coarsest step for any field, as a share of its smallest value.
_SHARE_OF_SMALLEST = {torch.float32: 2.0**-18, torch.float64: 2.0**-44}
# A float32 field is even if no value stands far above the faintest mean of a few neighbours.
_EVEN_CONTRAST, _SHARE_OF_FAINTEST = 2.0**7, 2.0**-14.5
# Typical rounding errors in a frame's log weights.
_TRACKING_ERROR = {torch.float32: 2.0**-15, torch.float64: 2.0**-42}
_SIMULATION_ERROR = 2.0**-13


class Plan(Protocol):
    """A way to sum balls."""

    @property
    def ball(self) -> int:
        """The cells in a ball, at most."""

    @property
    def narrow_terms(self) -> int:
        """The cells in the largest sum that 32-bit digits must hold."""


class Digits(NamedTuple):
    """A field is summed once for each place value. With no integer type, in floating point."""

    steps: list[float]
    integer: type | None = np.int64


FLOATING = Digits([0.0], None)


def outlier_threshold(device: torch.device) -> float:
    """The log-likelihood ratio beyond which a reading would drown others in a sum."""
    return 2.0**16 if widest_float(device) == torch.float64 else 2.0**8


def finest(bound: float, ball: int, bits: int) -> float:
    """The finest power of two in whose units any ball's sum fits, with room for rounding."""
    return ldexp(1.0, frexp(1.01 * bound * ball)[1] - bits + 1)


def _step_for(error: float, plan: Plan) -> float:
    """The step at which independent roundings add up to this error over a ball."""
    return error / sqrt(plan.ball / 6)


def _narrow(plan: Plan, bound: float, resolution: float) -> Digits | None:
    step = finest(bound, plan.narrow_terms, 32)
    fits = 2.0**-120 < step <= resolution and bound < 2.0**100 and plan.ball < 2**24
    return Digits([step], np.int32) if fits else None


def _wide(plan: Plan, bound: float, resolution: float) -> Digits | None:
    steps = [finest(bound, plan.ball, 64)]
    while steps[-1] > resolution and len(steps) <= _MOST_DIGITS:
        steps.append(finest(steps[-1], plan.ball, 64))
    fits = len(steps) <= _MOST_DIGITS and bound < 2.0**100 and steps[-1] > 2.0**-120
    return Digits(steps) if fits else None


def for_any_field(
    plan: Plan, radius: int, dtype: torch.dtype, largest: float, smallest: float, faintest: float
) -> Digits | None:
    """Enough for the faintest ball to keep its digits; None if that takes too many."""
    # Even at a border, a ball must hold one of the runs of neighbours.
    roomy = radius >= NEIGHBOURS and plan.ball >= 2 * NEIGHBOURS**2
    even = dtype == torch.float32 and roomy and largest <= _EVEN_CONTRAST * faintest
    narrow = _narrow(plan, largest, faintest * _SHARE_OF_FAINTEST) if even else None
    return narrow or _wide(plan, largest, smallest * _SHARE_OF_SMALLEST[dtype])


def for_whole_numbers(plan: Plan, bound: float) -> Digits | None:
    return _wide(plan, bound, 1)


def tracking_error(dtype: torch.dtype, discrete: bool) -> float:
    """What floating-point sums may lose in a frame. Ties between sources must outlast many."""
    return max(_TRACKING_ERROR[torch.float64 if discrete else dtype], 2.0**-38 * discrete)


def tracking_resolution(plan: Plan, dtype: torch.dtype) -> float:
    return _step_for(_TRACKING_ERROR[dtype], plan)


def for_tracking(plan: Plan, bound: float, discrete: bool, dtype: torch.dtype) -> Digits | None:
    bound, resolution = max(bound, FAINTEST), tracking_resolution(plan, dtype)
    narrow = None if discrete else _narrow(plan, bound, resolution)
    return narrow or _wide(plan, bound, resolution)


def before_measuring(
    plan: Plan, guess: float, discrete: bool, dtype: torch.dtype
) -> tuple[Digits, float]:
    """One digit for tracking, with room for ratios of up to `guess` if its resolution allows.

    Also gives the largest ratio that it does hold.
    """
    is_narrow = dtype == torch.float32 and not discrete
    terms, bits = (plan.narrow_terms, 32) if is_narrow else (plan.ball, 64)
    step, most = step_and_limit(guess, tracking_resolution(plan, dtype), terms, bits)
    return Digits([step], np.int32 if is_narrow else np.int64), most


def step_and_limit(guess: float, resolution: float, terms: int, bits: int) -> tuple[float, float]:
    """The step for sums of so many ratios, and the largest ratio that they can then hold."""
    wanted = ldexp(
        1.0, frexp(1.01 * min(max(guess, FAINTEST), LARGEST_FLOAT32_RATIO) * terms)[1] - bits + 1
    )
    step = min(wanted, ldexp(1.0, frexp(resolution)[1] - 1))
    return step, min(ldexp(step, bits - 1) / (1.01 * terms), LARGEST_FLOAT32_RATIO)


def for_simulation(plan: Plan, extent: Extent) -> Digits:
    """One digit, at any radius."""
    bound, terms = max(extent.bound, FAINTEST), plan.narrow_terms
    # By Bernstein's inequality, the mean of so many values exceeds this with a chance below 1e-19.
    typical = extent.drift + 9.5 * extent.spread / sqrt(terms) + 60 * bound / terms
    narrow = _narrow(plan, min(bound, typical), _step_for(_SIMULATION_ERROR, plan))
    return narrow or Digits([finest(bound, plan.ball, 64)])
