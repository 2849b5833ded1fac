"""The place values in which ball sums run as exact integers.

32-bit integers are twice as fast as 64-bit ones, and serve where their rounding would not show.
"""

from math import frexp, ldexp, sqrt
from typing import NamedTuple

import numpy as np
import torch

from .plans import Plan
from .readings import NEIGHBOURS

_MOST_DIGITS = 3
_SHARE_OF_SMALLEST = {torch.float32: 2.0**-18, torch.float64: 2.0**-44}
# A float32 field is even if no value stands this far above the mean of any few neighbours.
_EVEN_CONTRAST = 2.0**7
# Typical rounding errors: in a ball sum, against its magnitudes; in a frame's log weights.
_EVEN_FIELD_ERROR = 2.0**-16
_TRACKING_ERROR = {torch.float32: 2.0**-15, torch.float64: 2.0**-42}
_SIMULATION_ERROR = 2.0**-13


class Digits(NamedTuple):
    """A field is summed once for each place value. With no integer type, in floating point."""

    steps: list[float]
    integer: type | None = np.int64


_FLOATING = Digits([0.0], None)


def _finest(bound: float, plan: Plan, bits: int) -> float:
    """The finest power of two in whose units any ball's sum fits, with room for rounding."""
    return ldexp(1.0, frexp(1.01 * bound * plan.ball)[1] - bits + 1)


def _step_for(error: float, plan: Plan) -> float:
    """The step at which independent roundings add up to this error over a ball."""
    return error / sqrt(plan.ball / 6)


def _narrow(plan: Plan, bound: float, error: float) -> Digits | None:
    step = _finest(bound, plan, 32)
    fits = 2.0**-120 < step <= _step_for(error, plan) and bound < 2.0**100 and plan.ball < 2**24
    return Digits([step], np.int32) if fits else None


def _wide(plan: Plan, bound: float, resolution: float) -> Digits | None:
    steps = [_finest(bound, plan, 64)]
    while steps[-1] > resolution and len(steps) <= _MOST_DIGITS:
        steps.append(_finest(steps[-1], plan, 64))
    fits = len(steps) <= _MOST_DIGITS and bound < 2.0**100 and steps[-1] > 2.0**-120
    return Digits(steps) if fits else None


def for_any_field(
    plan: Plan, radius: int, dtype: torch.dtype, largest: float, smallest: float, faintest: float
) -> Digits | None:
    """Enough for the faintest ball to keep its digits; None if that takes too many."""
    if not plan.cancels:
        return _FLOATING
    even = dtype == torch.float32 and radius >= NEIGHBOURS and largest <= _EVEN_CONTRAST * faintest
    narrow = _narrow(plan, largest, _EVEN_FIELD_ERROR * plan.ball * faintest) if even else None
    return narrow or _wide(plan, largest, smallest * _SHARE_OF_SMALLEST[dtype])


def for_tracking(plan: Plan, bound: float, dtype: torch.dtype) -> Digits | None:
    if not plan.cancels:
        return _FLOATING
    bound, error = max(bound, 2.0**-40), _TRACKING_ERROR[dtype]
    return _narrow(plan, bound, error) or _wide(plan, bound, _step_for(error, plan))


def for_simulation(plan: Plan, bound: float) -> Digits:
    """One digit, at any radius."""
    bound = max(bound, 2.0**-40)
    return _narrow(plan, bound, _SIMULATION_ERROR) or Digits([_finest(bound, plan, 64)])
