"""Signal models: the law of a reading before (Q0) and after (Q1) the cascade reaches its site."""

from torch.distributions import Distribution

from ...errors import InputError
from .base import LogRatio, Signal
from .distributions import Distributions
from .families import Bernoulli, Gaussian, Parametric, Poisson
from .ratios import BadReading, Statistic, log_ratios

__all__ = [
    "BadReading",
    "Bernoulli",
    "Distributions",
    "Gaussian",
    "LogRatio",
    "Parametric",
    "Poisson",
    "Signal",
    "SignalLike",
    "Statistic",
    "as_signal",
    "log_ratios",
]

SignalLike = Signal | tuple[Distribution, Distribution]


def as_signal(signal: SignalLike, shape: tuple[int, ...]) -> Signal:
    """A signal that fits a lattice of `shape`, from a signal or a pair (Q0, Q1)."""
    if isinstance(signal, tuple | list) and len(signal) == 2:
        signal = Distributions(*signal)
    if not isinstance(signal, Signal):
        raise InputError(
            "signal must be a Gaussian, Bernoulli, Poisson or LogRatio of this package, "
            f"or a pair of torch distributions; got {signal!r}"
        )
    signal.check_sites(shape)
    return signal
