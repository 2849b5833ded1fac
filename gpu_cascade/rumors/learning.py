"""Learning a distance law's θ from snapshots: eq. (11) and Algorithm 1 of Choi et al.

A snapshot's `evidence` for a distance is the likelihood summed over the sources that far from the
protector, each divided by the size of its shell unless the form is the paper's.
"""

from dataclasses import dataclass

import numpy as np

from ..errors import InputError, real_number
from ..tensors import Reals
from .laws import ParametricLaw, grid


@dataclass(frozen=True)
class ThetaEstimate:
    """The most likely θ, and the ends of its likelihood-ratio interval."""

    theta: float
    low: float
    high: float
    on_boundary: bool
    """Whether θ is at an end of the span searched, so that the likelihood may rise beyond it."""


def _log_likelihoods(evidence: Reals, log_probs: Reals) -> Reals:
    """[snapshots, thetas]."""
    return np.log(evidence @ np.exp(log_probs).T + np.finfo(float).tiny)


def each_most_likely(law: ParametricLaw, evidence: Reals) -> tuple[Reals, Reals]:
    """For each row of evidence alone, the best θ on a grid and the log probabilities under it."""
    thetas, table = grid(law, evidence.shape[1])
    best = _log_likelihoods(evidence, table).argmax(1)
    return thetas[best], table[best]


def most_likely(
    law: ParametricLaw, evidence: Reals, level: float, span: tuple[float, float] | None
) -> ThetaEstimate:
    """Over all rows together. A grid finds the highest mode, and Brent's method its top."""
    from scipy.optimize import brentq, minimize_scalar
    from scipy.special import chdtri

    drop, shells = chdtri(1, 1 - real_number("level", level, 0, 1)) / 2, evidence.shape[1]
    if span is not None:
        if np.shape(span) != (2,):
            raise InputError(f"span must be a pair of thetas, got {span!r}")
        span = float(law.at(span[0]).theta or 0), float(law.at(span[1]).theta or 0)
        if span[0] >= span[1]:
            raise InputError(f"span must rise, got {span}")

    def height(theta: float) -> float:
        return float(_log_likelihoods(evidence, law.log_probs_at([theta], shells)).sum())

    thetas, table = grid(law, shells, span)
    heights = _log_likelihoods(evidence, table).sum(0)
    best = int(heights.argmax())
    around = thetas[max(best - 1, 0)], thetas[min(best + 1, len(thetas) - 1)]
    refined = minimize_scalar(lambda x: -height(x), bounds=around, options={"xatol": 1e-8}).x
    theta = float(max(thetas[best], refined, key=height))

    floor = height(theta) - drop
    inside = [theta, *thetas[heights > floor]]
    ends = []
    for end, outside in (
        (min(inside), thetas[thetas < min(inside)][-1:]),
        (max(inside), thetas[thetas > max(inside)][:1]),
    ):
        ends.append(brentq(lambda x: height(x) - floor, end, *outside) if len(outside) else end)
    return ThetaEstimate(theta, float(ends[0]), float(ends[1]), theta in (thetas[0], thetas[-1]))
