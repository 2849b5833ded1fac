"""Credible sets and confidence intervals, for any kind of space."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from math import nan, sqrt
from types import ModuleType
from typing import Any, NamedTuple, Protocol, SupportsFloat, runtime_checkable

import numpy as np
import torch
from torch import Tensor

from .errors import real_number
from .tensors import Array, to_numpy

TIE = 1e-9
"""Log probabilities this close differ only by rounding."""


def credible_mask(log_weights: Tensor, level: float) -> Tensor:
    """The most probable entries along the last axis that together hold at least `level`.

    Entries that tie with the last one needed are all in, since nothing tells them apart.
    """
    spare, values = 1 - real_number("level", level, 0, 1), log_weights.detach()
    if not values.is_cpu:
        return _above_cut(torch, values, values.sort().values, spare)
    array = to_numpy(values)  # NumPy sorts ten times faster
    return torch.from_numpy(_above_cut(np, array, np.sort(array), spare))


def _above_cut(library: ModuleType, values: Array, rising: Array, spare: float) -> Any:
    peak = rising[..., -1:]
    below = library.exp(rising - peak).cumsum(-1)
    needed = library.where(below > spare * below[..., -1:], rising, peak)
    return values >= library.amin(needed, -1)[..., None] - TIE


@runtime_checkable
class Answer(Protocol):
    """What every posterior over sources offers: a tracker's, an outbreak's and a rumor's.

    Examples:
        >>> import networkx as nx
        >>> from gpu_cascade import network
        >>> isinstance(network.locate(nx.path_graph(5), infected=[1, 2, 3]), Answer)
        True
    """

    def credible_mask(self, level: float = 0.9) -> Tensor:
        """A mask over all the sites, of the most probable ones that together hold `level`."""

    def credible_sites(self, level: float = 0.9) -> Sequence[object]:
        """The names of those sites, most probable first."""


class Estimate(NamedTuple):
    """A sample mean, its standard error, and the ends of a confidence interval."""

    mean: float
    se: float
    low: float
    high: float


def mean_and_error(samples: Tensor) -> tuple[float, float]:
    """The standard error of a single sample is NaN."""
    values = samples.numpy()
    spread = values.std(ddof=1, dtype=np.float64) if len(values) > 1 else nan
    return float(values.mean(dtype=np.float64)), float(spread) / sqrt(len(values))


def t_interval(mean: float, se: float, count: int, level: float) -> Estimate:
    from scipy.special import stdtrit

    quantile = _quantile(partial(stdtrit, count - 1), level)
    return Estimate(mean, se, mean - quantile * se, mean + quantile * se)


def estimate_mean(samples: Tensor, level: float) -> Estimate:
    """With Student's t interval."""
    return t_interval(*mean_and_error(samples), len(samples), level)


def estimate_rate(events: Tensor, level: float) -> Estimate:
    """The share of true entries, with Wilson's interval, which holds near 0 and 1 too."""
    from scipy.special import ndtri

    count, rate = len(events), float(events.numpy().mean())
    se, quantile = sqrt(rate * (1 - rate) / count), _quantile(ndtri, level)
    pull = quantile**2 / count
    middle, half = rate + pull / 2, sqrt((quantile * se) ** 2 + pull**2 / 4)
    return Estimate(
        rate, se, max((middle - half) / (1 + pull), 0), min((middle + half) / (1 + pull), 1)
    )


def _quantile(inverse: Callable[[float], SupportsFloat], level: float) -> float:
    return float(inverse((1 + real_number("level", level, 0, 1)) / 2))


class Result(Protocol):
    @property
    def unfinished(self) -> int: ...
    def __len__(self) -> int: ...
    def summary(self, level: float, /) -> Mapping[str, Estimate]: ...


def summary_row(result: Result, level: float = 0.95) -> dict[str, object]:
    """The counts of trials, then each mean with its standard error and interval."""
    estimates = {
        name + suffix: value
        for name, estimate in result.summary(level).items()
        for suffix, value in zip(("", "_se", "_low", "_high"), estimate, strict=True)
    }
    return {"trials": len(result), "unfinished": result.unfinished, **estimates}
