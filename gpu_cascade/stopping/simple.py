"""Rules that read their answer straight from the posterior."""

from dataclasses import KW_ONLY, dataclass

from torch import Tensor

from ..errors import real_number, whole_number
from ..tracking.posterior import Posterior
from .base import BuiltIn
from .rules import Threshold


@dataclass(frozen=True)
class VarianceRule(BuiltIn):
    """The paper's T+: stop once the expected loss is at most what the newly reached sites cost.

    Near a border their number depends on the source, and its posterior mean is used.

    Args:
        site_cost: The cost of each affected site, in units of the loss.
        objective: The loss, "squared" or "distance". By default, that of the space.
        tight: Whether to count the sites that the next frame reaches, |∂N(t + 1)|, in place of
            |∂N(t)|. Reading on costs at least that much and cannot save more than the expected
            loss, so no rule gains by going on.

    Examples:
        >>> import torch
        >>> from gpu_cascade import Lattice, LogRatio, SourceTracker
        >>> posterior = SourceTracker(Lattice(5), LogRatio()).update(torch.zeros(5))
        >>> posterior.variance, VarianceRule(1)(posterior), VarianceRule(3)(posterior)
        (tensor(2.), tensor(False), tensor(True))
    """

    site_cost: float = 1.0
    _: KW_ONLY
    tight: bool = False

    @property
    def threshold(self) -> Threshold:
        return Threshold(self.site_cost, self.objective, ahead=self.tight)

    def __call__(self, posterior: Posterior) -> Tensor:
        return self.threshold.decide(posterior)


@dataclass(frozen=True)
class FixedTime(BuiltIn):
    """Stop at one time, whatever the readings.

    Args:
        time: When to stop, counted from the first frame at 0.
        site_cost: The cost of each affected site, in units of the loss.
        objective: The loss, "squared" or "distance". By default, that of the space.

    Examples:
        >>> from gpu_cascade import Gaussian, Lattice, monte_carlo
        >>> monte_carlo(Lattice(21), Gaussian(), FixedTime(4), trials=3).stop_time
        tensor([4, 4, 4])
    """

    time: int
    site_cost: float = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        whole_number("time", self.time)

    @property
    def threshold(self) -> Threshold:
        return Threshold(self.site_cost, self.objective, earliest=self.time, latest=self.time)

    def __call__(self, posterior: Posterior) -> Tensor:
        return self.threshold.decide(posterior)


@dataclass(frozen=True)
class ConfidenceRule(BuiltIn):
    """Stop once the source is very likely to be near one site, which is then the estimate.

    Args:
        distance: How many steps from the estimate the source may be.
        alpha: The probability that it is further, between 1e-5 and 0.5.
        site_cost: The cost of each affected site. It only prices the result.
        objective: The loss, "squared" or "distance". By default, that of the space.

    Examples:
        >>> from gpu_cascade import Gaussian, Lattice, monte_carlo
        >>> rule = ConfidenceRule(distance=1, alpha=0.05)
        >>> monte_carlo(Lattice((41, 41)), Gaussian(), rule, trials=500).miss_rate < 0.05
        True
    """

    distance: int = 0
    alpha: float = 0.05
    site_cost: float = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        whole_number("distance", self.distance)
        # Float32 rounding would drown a smaller one, and a larger needs a search of every ball.
        real_number("alpha", self.alpha, 1e-5, 0.5)

    def __call__(self, posterior: Posterior) -> Tensor:
        return posterior.likeliest_ball(self.distance).outside <= self.alpha

    def estimate(self, posterior: Posterior) -> Tensor:
        return posterior.likeliest_ball(self.distance).centre
