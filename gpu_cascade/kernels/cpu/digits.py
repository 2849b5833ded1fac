"""The place values in which ball sums run as exact integers."""

from math import frexp, ldexp, sqrt
from typing import NamedTuple

import numpy as np
import torch

from .plans import Plan

_MOST_DIGITS = 3
_SHARE_OF_SMALLEST = {torch.float32: 2.0**-18, torch.float64: 2.0**-44}
# Typical rounding errors in a frame's log weights.
_TRACKING_ERROR = {torch.float32: 2.0**-16, torch.float64: 2.0**-42}
_SIMULATION_ERROR = 2.0**-13


class Digits(NamedTuple):
    """A field is summed once for each place value. A step of zero means floating point."""

    steps: list[float]
    integer: type = np.int64


def _finest(bound: float, plan: Plan, bits: int) -> float:
    """The finest power of two in whose units any ball's sum fits a signed integer."""
    return ldexp(1.0, frexp(bound * plan.ball)[1] - bits + 2)


def _cover(plan: Plan, bound: float, resolution: float) -> Digits | None:
    if not plan.cancels:
        return Digits([0.0])
    steps = [_finest(bound, plan, 64)]
    while steps[-1] > resolution and len(steps) <= _MOST_DIGITS:
        steps.append(_finest(steps[-1], plan, 64))
    fits = len(steps) <= _MOST_DIGITS and bound < 2.0**100 and steps[-1] > 2.0**-120
    return Digits(steps) if fits else None


def _step_for(error: float, plan: Plan) -> float:
    """The step at which independent roundings add up to this error over a ball."""
    return error / sqrt(plan.ball / 12)


def for_any_field(plan: Plan, largest: float, smallest: float, dtype: torch.dtype) -> Digits | None:
    """Enough to keep the digits of even the smallest value; None if that takes too many."""
    return _cover(plan, largest, smallest * _SHARE_OF_SMALLEST[dtype])


def for_tracking(plan: Plan, bound: float, dtype: torch.dtype) -> Digits | None:
    return _cover(plan, max(bound, 1), _step_for(_TRACKING_ERROR[dtype], plan))


def for_simulation(plan: Plan, bound: float) -> Digits:
    """One digit, at any radius, and of 32 bits where that is enough."""
    bound = max(bound, 2.0**-40)
    if (step := _finest(bound, plan, 32)) <= _step_for(_SIMULATION_ERROR, plan):
        return Digits([step], np.int32)
    return Digits([_finest(bound, plan, 64)])
