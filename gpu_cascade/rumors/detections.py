"""How well an estimator found the sources of simulated rumors."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from ..errors import whole_number
from ..intervals import Estimate, estimate_mean, estimate_rate
from ..kernels.limits import require_memory
from ..simulation.comparisons import part_of, summary_table
from ..simulation.runner import Experiment, Sharing, run_trials
from ..simulation.runner.checkpoints import Columns

if TYPE_CHECKING:
    import pandas as pd

LEVEL = 0.9
"""Of the credible sets that trials record."""

_KINDS = {"rank": np.int32, "hops": np.int32, "distance": np.int32, "protected": np.int32}
_POSTERIOR_KINDS = {"probability": np.float32, "set_size": np.int32}
_TRIAL_BYTES = 64  # with the temporaries of a summary


@dataclass(frozen=True, eq=False, repr=False)
class Detections:
    """One entry a trial, on the CPU."""

    rank: Tensor
    """The source's place in the ranking: 1 if it is the estimate."""
    hops: Tensor
    """From the estimate to the source, in the whole graph."""
    distance: Tensor
    """From the source to the protector, or 0 if there is none."""
    protected: Tensor
    """M, the number of protected nodes."""
    probability: Tensor | None = None
    """What a posterior gave its estimate."""
    set_size: Tensor | None = None
    """Of a posterior's 90% credible set."""

    unfinished = 0

    def __len__(self) -> int:
        return len(self.rank)

    def __repr__(self) -> str:
        rate, se, *_ = self.top(1)
        return f"Detections({len(self)} trials, detection_rate={rate:.3f}, se={se:.2g})"

    @property
    def detection_rate(self) -> float:
        """The share of trials in which the estimate was the source."""
        return self.top(1).mean

    def top(self, count: int, level: float = 0.95) -> Estimate:
        """The share of trials whose source was among the best `count` nodes."""
        return estimate_rate(self.rank <= min(whole_number("count", count, 1), 2**31 - 1), level)

    def hop_table(self, level: float = 0.95) -> "pd.DataFrame":
        """For each hop error, the `share` of trials with it, and the share `within` it."""
        import pandas as pd

        rows = [
            (hops, count / len(self), *estimate_rate(self.hops <= hops, level))
            for hops, count in enumerate(np.bincount(self.hops).tolist())
        ]
        within = [f"within{suffix}" for suffix in ("", "_se", "_low", "_high")]
        return pd.DataFrame(rows, columns=["hops", "share", *within])

    def summary(self, level: float = 0.95) -> dict[str, Estimate]:
        """Rates and means, with confidence intervals. `coverage` is of the 90% sets."""
        found = {"detection_rate": self.top(1, level), "top_5": self.top(5, level)}
        found["hops"] = estimate_mean(self.hops, level)
        if self.probability is not None and self.set_size is not None:
            found["probability"] = estimate_mean(self.probability, level)
            found["coverage"] = estimate_rate(self.rank <= self.set_size, level)
            found["set_size"] = estimate_mean(self.set_size, level)
        return found


class Comparison(dict[str, Detections]):
    """The detections of several methods on the same snapshots, by method."""

    def table(self, level: float = 0.95) -> "pd.DataFrame":
        """A row for each method, with its rates and their intervals at `level`."""
        return summary_table("method", self, level).drop(columns="unfinished")


def empty_columns(trials: int, methods: dict[str, bool]) -> Columns:
    """For each method, given whether it is a posterior."""
    return {
        f"{method}.{name}": np.empty(trials, kind)
        for method, is_posterior in methods.items()
        for name, kind in (_KINDS | _POSTERIOR_KINDS if is_posterior else _KINDS).items()
    }


def run_methods(
    experiment: Experiment, methods: Sequence[str], trials: int, sharing: Sharing
) -> Comparison:
    """Run an experiment whose columns are `empty_columns`."""
    size = _TRIAL_BYTES * whole_number("trials", trials, 1) * len(experiment.columns(0))
    require_memory(f"the results of {trials:,} trials", size // len(_KINDS))
    columns = run_trials(experiment, int(trials), sharing)
    tensors = {name: torch.from_numpy(column) for name, column in columns.items()}
    return Comparison({method: Detections(**part_of(tensors, method)) for method in methods})
