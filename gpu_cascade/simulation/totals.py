"""Running sums of trials. They are exact, so the order of chunks and ranks cannot show in them."""

from collections import defaultdict
from collections.abc import Mapping
from fractions import Fraction
from math import frexp, ldexp, nan, sqrt

import numpy as np
from numpy.typing import NDArray

_BLOCK_BITS = 15  # so that a block stays in the cache


class Totals:
    """The sum, and the sum of squares, of each of some named samples."""

    def __init__(self) -> None:
        self.sums: defaultdict[str, Fraction] = defaultdict(Fraction)

    def add(self, samples: Mapping[str, NDArray[np.number]]) -> None:
        for name, sample in samples.items():
            for first in range(0, len(sample), 2**_BLOCK_BITS):
                values = sample[first : first + 2**_BLOCK_BITS].astype(float)
                self.sums[f"{name} squared"] += _exact_sum(np.square(values))
                self.sums[name] += _exact_sum(values)

    def as_text(self) -> dict[str, str]:
        return {name: str(total) for name, total in self.sums.items()}

    def add_text(self, sums: Mapping[str, str]) -> None:
        for name, text in sums.items():
            self.sums[name] += Fraction(text)

    def mean_and_error(self, name: str, count: int) -> tuple[float, float]:
        """The standard error of a single value is NaN."""
        mean = Fraction(self.sums[name], count)
        variance = max(float(Fraction(self.sums[f"{name} squared"], count) - mean * mean), 0)
        return float(mean), sqrt(variance / (count - 1)) if count > 1 else nan


def _exact_sum(values: NDArray[np.float64]) -> Fraction:
    """Take off the leading bits, of which a block's sum loses none, until `values` are all zero."""
    total = Fraction()
    while largest := max(values.max(), -values.min()):
        rounder = ldexp(1.5, frexp(largest)[1] + _BLOCK_BITS + 1)
        leading = values + rounder
        leading -= rounder
        total += Fraction(leading.sum())
        values -= leading
    return total
