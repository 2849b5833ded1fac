"""Rules that read their answer straight from the posterior."""

from dataclasses import KW_ONLY, dataclass

from torch import Tensor

from ..errors import real_number, whole_number
from ..tracking.posterior import Posterior
from .base import BuiltIn
from .rules import Threshold


@dataclass(frozen=True)
class VarianceRule(BuiltIn):
    """The paper's T+: stop once the expected loss is at most `site_cost` · |∂N(t)|.

    If `tight`, the threshold is |∂N(t + 1)|. Reading on costs at least that much and cannot save
    more than the expected loss, so no rule gains by going on. Near a border these sizes depend on
    the source, and their posterior means are used.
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
    """Stop at `time`, whatever the readings."""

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
    """Stop once the source is within `distance` steps of some site with probability 1 - `alpha`.

    That site is the estimate. The cost only prices the result.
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
