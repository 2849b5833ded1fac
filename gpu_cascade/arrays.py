"""Kinds of NumPy array."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Integers = NDArray[np.signedinteger[Any]]
Reals = NDArray[np.floating[Any]]
Mask = NDArray[np.bool_]


def log_sum(logs: Reals, axis: int = -1) -> Reals:
    """SciPy's `logsumexp` takes several times as long, on the small arrays of inner loops."""
    peak = np.nan_to_num(logs.max(axis, keepdims=True), neginf=0)
    with np.errstate(divide="ignore"):
        return np.log(np.exp(logs - peak).sum(axis)) + peak.squeeze(axis)
