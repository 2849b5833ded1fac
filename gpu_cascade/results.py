"""What a Monte Carlo run found: each trial, and their summary."""

from dataclasses import dataclass

from torch import Tensor

from .summaries import Estimate, estimate_mean, standard_error


@dataclass(frozen=True, eq=False, repr=False)
class Trials:
    """One entry a trial, on the CPU. A trial that did not stop has its values at the horizon."""

    source: Tensor
    """int64 [trials, ndim]."""
    estimate: Tensor
    """The posterior mean at the end: [trials, ndim]."""
    stop_time: Tensor
    """The time of the last frame read, counted from 0."""
    stopped: Tensor
    """True if the rule ended the trial, False if the horizon did."""
    squared_error: Tensor
    """The squared Euclidean distance from the estimate to the source."""
    variance: Tensor
    """The posterior variance at the end, which is the expected squared error."""
    affected: Tensor
    """|N(T)|, the number of sites that the cascade had reached."""
    site_cost: float
    horizon: int

    def __len__(self) -> int:
        return len(self.source)

    def __repr__(self) -> str:
        return (
            f"Trials({len(self)} trials, {self.unfinished} unfinished, "
            f"risk={self.risk:.4g}, risk_se={self.risk_se:.2g})"
        )

    @property
    def unfinished(self) -> int:
        """The number of trials that reached the horizon without stopping."""
        return len(self) - int(self.stopped.sum())

    @property
    def cost(self) -> Tensor:
        """squared_error + site_cost · affected."""
        return self.squared_error + self.site_cost * self.affected.float()

    @property
    def expected_cost(self) -> Tensor:
        """variance + site_cost · affected, which has the mean of `cost` and less noise."""
        return self.variance + self.site_cost * self.affected.float()

    @property
    def risk(self) -> float:
        """The mean of `expected_cost`."""
        return float(self.expected_cost.numpy().mean(dtype=float))

    @property
    def risk_se(self) -> float:
        return standard_error(self.expected_cost)

    def summary(self, level: float = 0.95) -> dict[str, Estimate]:
        """Means over all trials, unfinished ones included, with confidence intervals."""
        samples = {
            "risk": self.expected_cost,
            "stop_time": self.stop_time,
            "squared_error": self.squared_error,
            "affected": self.affected,
        }
        found = {name: estimate_mean(values, level) for name, values in samples.items()}
        return {name: mean._replace(low=max(mean.low, 0.0)) for name, mean in found.items()}
