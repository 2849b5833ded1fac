"""The formulas of Choi et al. for a snapshot that grows without end, as published.

Lemma 1 holds. **The others are not true bounds**: for Zipf 1 on the 3-regular tree, Theorem 2
claims 0.417, and the paper's estimator attains 0.38. Use `monte_carlo` for a detection rate.
"""

from math import inf, log

import numpy as np
from scipy.special import betaincc

from ...errors import InputError, whole_number
from ..laws import DistanceLaw, Geometric, ParametricLaw, TruncatedPoisson, Zipf, as_law


def detection_limit(degree: float) -> float:
    """Lemma 1: how often maximum likelihood finds the source of a large rumor with no protector.

    Args:
        degree: The degree of the regular tree, which may be infinite.

    Returns:
        The limit π_d of the detection rate, as the snapshot grows.

    Examples:
        >>> [round(detection_limit(degree), 4) for degree in (2, 3, 4, inf)]
        [0.0, 0.25, 0.2732, 0.3069]
    """
    if degree == inf:
        return 1 - log(2)
    degree = whole_number("degree", degree, 2)
    return 0.0 if degree == 2 else 1 - degree * _branch_exceeds(degree, 0.5)


def lemma2(degree: int, law: DistanceLaw, hops: int) -> float:
    """Eq. (12): the claimed least detection rate of MAP, at one distance from the protector.

    Args:
        degree: The degree of the regular tree, 3 or more.
        law: The law of that distance, with its `longest`.
        hops: The distance.

    Returns:
        The claimed bound.

    Examples:
        >>> round(lemma2(3, Zipf(1.0, 50), hops=1), 3)
        0.778
    """
    degree, probs = whole_number("degree", degree, 3), np.pad(as_law("law", law).probs, 1)
    if whole_number("hops", hops, 1) > law.shells() or not probs[hops]:
        raise InputError(f"{law} does not allow the distance {hops}")
    nearer, own, further = probs[hops - 1 : hops + 2]
    outward, inward = (_branch_exceeds(degree, own / (own + other)) for other in (further, nearer))
    return 1 - (degree - 1) * outward - inward


def lemma3(degree: float, law: ParametricLaw) -> float:
    """Eq. (13): the claimed least gain of MAP over `detection_limit`, when θ is known.

    Args:
        degree: The degree of the regular tree, which may be infinite.
        law: A `Zipf`, `Geometric` or `TruncatedPoisson` with its θ.

    Returns:
        The claimed gain in the detection rate.

    Examples:
        >>> round(lemma3(3, Zipf(1.0)), 3)
        0.167
    """
    if degree == inf:
        return (_odds(law) - 0.5) ** (2 / 3)
    degree = whole_number("degree", degree, 2)
    return 0.0 if degree == 2 else (_odds(law) - 0.5) ** ((2 * degree - 3) / (3 * degree - 6))


def lemma4(law: ParametricLaw, learnt: float) -> float:
    """Eq. (14): the claimed greatest loss from using a learnt θ in place of the true one.

    Args:
        law: A `Zipf`, `Geometric` or `TruncatedPoisson` with the true θ.
        learnt: The θ that is used.

    Returns:
        The claimed loss in the detection rate.

    Examples:
        >>> round(lemma4(Zipf(1.0), learnt=2.0), 3)
        1.2
    """
    true_odds = _odds(law)
    return 6 * abs(1 - _odds(law.at(learnt)) / true_odds) * abs((law.theta or 0) - learnt)


def theorem2(degree: float, law: ParametricLaw, learnt: float | None = None) -> float:
    """Eqs. (7) and (8): the claimed least detection rate of MAP.

    Args:
        degree: The degree of the regular tree, which may be infinite.
        law: A `Zipf`, `Geometric` or `TruncatedPoisson` with the true θ.
        learnt: The θ that is used. By default, the true one.

    Returns:
        The claimed bound.

    Examples:
        >>> round(theorem2(3, Zipf(1.0)), 3)
        0.417
    """
    loss = 0 if learnt is None else lemma4(law, learnt)
    return detection_limit(degree) + lemma3(degree, law) - loss


def _branch_exceeds(degree: int, share: float) -> float:
    """The chance that one branch of the source holds more than a share of the snapshot."""
    return float(betaincc(1 / (degree - 2), (degree - 1) / (degree - 2), share))


def _odds(law: ParametricLaw) -> float:
    """p(θ) of eq. (9). It is P(1) / (P(1) + P(2)) but for Poisson, where that is 2 / (2 + θ)."""
    match law:
        case Zipf(theta=theta) if theta is not None:
            return 1 / (1 + 2**-theta)
        case Geometric(theta=theta) if theta is not None:
            return 1 / (2 - theta)
        case TruncatedPoisson(theta=theta) if theta is not None:
            return (2 + theta) / (2 + 2 * theta)
    raise InputError(f"the law must be a Zipf, Geometric or TruncatedPoisson with a theta: {law!r}")
