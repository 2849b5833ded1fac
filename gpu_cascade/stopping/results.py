"""What a Monte Carlo run found: each trial, and their summary."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from ..intervals import Estimate, mean_and_error, t_interval
from ..kernels.courses import ESTIMATE, Ends
from ..model.spaces.lattice import Lattice
from ..model.spaces.space import Objective, Space
from ..simulation.comparisons import summary_table
from ..simulation.runner.checkpoints import Columns
from ..simulation.totals import Totals

if TYPE_CHECKING:
    import pandas as pd


_MEANS = "risk", "stop_time", "squared_error", "distance", "affected"
_SCALARS = "stop_time", "variance", "expected_loss", "affected"  # as in `Ends.tables`


def empty_columns(trials: int, space: Space) -> Columns:
    """The arrays of `Trials`."""
    losses = "variance", "expected_loss", "squared_error"
    return {
        "source": np.empty((trials, space.ndim), np.int64),
        "estimate": np.empty((trials, space.ndim), np.float32),
        "stopped": np.empty(trials, bool),
        "distance": np.empty(trials, np.int64 if isinstance(space, Lattice) else np.float32),
        **{name: np.empty(trials, np.int64) for name in ("stop_time", "affected")},
        **{name: np.empty(trials, np.float32) for name in losses},
    }


def write_columns(ends: Ends, rule: int, space: Space, out: Columns) -> None:
    """Fill in those arrays, from where one rule ended the trials."""
    table, sources = ends.tables[rule], ends.sources
    squared_error, distance = space.errors(sources, estimate := table[:, ESTIMATE:])
    found = {"source": sources, "estimate": estimate, "stopped": ends.stopped[rule]}
    found |= {"squared_error": squared_error, "distance": distance}
    found |= dict(zip(_SCALARS, table.unbind(1), strict=False))
    for name, values in found.items():
        torch.from_numpy(out[name]).copy_(values)
    if not out["affected"].all():
        (uncounted,) = (out["affected"] == 0).nonzero()
        own = out["source"][uncounted], out["stop_time"][uncounted]
        out["affected"][uncounted] = space.reached(*own)


@dataclass(frozen=True, eq=False, repr=False)
class Trials:
    """What `monte_carlo` found, as CPU tensors with one entry for each trial.

    A trial that did not stop has its values at the horizon. After a run with `keep`, the tensors
    hold only the first trials, and the means are still those of all.

    Examples:
        >>> from gpu_cascade import Gaussian, Lattice, monte_carlo
        >>> result = monte_carlo(Lattice(201), Gaussian(0, 2), trials=100)
        >>> risk = result.summary(level=0.95)["risk"]
        >>> result.stop_time.shape, risk.low < result.risk < risk.high
        (torch.Size([100]), True)
    """

    site_cost: float
    objective: Objective
    horizon: int
    source: Tensor
    """int64 [trials, ndim]."""
    estimate: Tensor
    """[trials, ndim]: the posterior mean or median at the end, unless the rule has its own."""
    stop_time: Tensor
    """The time of the last frame read, counted from 0."""
    stopped: Tensor
    """True if the rule ended the trial, False if the horizon did."""
    squared_error: Tensor
    """The squared Euclidean distance from the estimate to the source."""
    distance: Tensor
    """To the source, from the site nearest the estimate."""
    variance: Tensor
    """The posterior variance at the end."""
    expected_loss: Tensor
    """The posterior mean of `loss` at the end."""
    affected: Tensor
    """|N(T)|, the number of sites that the cascade had reached."""
    within: int | None = None
    """The distance that a confidence rule allows."""
    whole_run: tuple[int, Totals] | None = None
    """The number of trials and the totals of their `samples`, if not all were kept."""

    def __len__(self) -> int:
        return self.whole_run[0] if self.whole_run else len(self.source)

    def __repr__(self) -> str:
        return (
            f"Trials({len(self)} trials, {self.unfinished} unfinished, "
            f"risk={self.risk:.4g}, risk_se={self.risk_se:.2g})"
        )

    @property
    def unfinished(self) -> int:
        """The number of trials that reached the horizon without stopping."""
        if self.whole_run:
            return int(self.whole_run[1].sums["unfinished"])
        return len(self) - int(np.count_nonzero(self.stopped.numpy()))

    @property
    def loss(self) -> Tensor:
        """`squared_error` or `distance`, as the objective says."""
        return self.squared_error if self.objective == "squared" else self.distance.float()

    @property
    def cost(self) -> Tensor:
        """loss + site_cost · affected."""
        return self.loss + self.site_cost * self.affected.float()

    @property
    def expected_cost(self) -> Tensor:
        """expected_loss + site_cost · affected, which has the mean of `cost` and less noise."""
        return self.expected_loss + self.site_cost * self.affected.float()

    @property
    def risk(self) -> float:
        """The mean of `expected_cost`."""
        return self._mean_and_error("risk")[0]

    @property
    def risk_se(self) -> float:
        """The standard error of `risk`."""
        return self._mean_and_error("risk")[1]

    @property
    def miss_rate(self) -> float | None:
        """For a confidence rule, the share of trials whose `distance` was more than it allows."""
        return None if self.within is None else self._mean_and_error("missed")[0]

    def summary(self, level: float = 0.95) -> dict[str, Estimate]:
        """Means over all trials, unfinished ones included, with confidence intervals."""
        found = {name: t_interval(*self._mean_and_error(name), len(self), level) for name in _MEANS}
        return {name: mean._replace(low=max(mean.low, 0.0)) for name, mean in found.items()}

    def samples(self) -> Columns:
        """The values, one for each kept trial, whose means describe a run."""
        names = *_MEANS, "unfinished", *["missed"] * (self.within is not None)
        return {name: self._sample(name).numpy() for name in names}

    def _sample(self, name: str) -> Tensor:
        if name == "missed":
            return self.distance > min(self.within or 0, 2**62)
        if name == "unfinished":
            return ~self.stopped
        return self.expected_cost if name == "risk" else getattr(self, name)

    def _mean_and_error(self, name: str) -> tuple[float, float]:
        if self.whole_run:
            return self.whole_run[1].mean_and_error(name, len(self))
        return mean_and_error(self._sample(name))


class Comparison[Label](dict[Label, Trials]):
    """The trials of several rules on the same paths, by label."""

    def table(self, level: float = 0.95) -> "pd.DataFrame":
        """Each rule's summary, and the `excess` of its risk over the first rule's.

        The excess is paired by path, so its standard error is far below that of either risk.
        """
        first = next(iter(self.values())).expected_cost
        paired = (mean_and_error(result.expected_cost - first) for result in self.values())
        excess, se = zip(*paired, strict=True)
        return summary_table("rule", self, level).assign(excess=excess, excess_se=se)
