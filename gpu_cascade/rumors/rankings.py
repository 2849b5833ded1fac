"""The answer to where a rumor began, in the user's own labels."""

from collections.abc import Hashable
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import torch

from ..errors import InputError, whole_number
from ..intervals import TIE, credible_mask
from ..kernels.graphs.search import median
from ..kernels.keys import word
from ..model.spaces.graphs import Graph
from ..tensors import Integers, Reals, log_sum

if TYPE_CHECKING:
    import pandas as pd


class Ranking:
    """The nodes that may be the source, best first. The seed breaks ties uniformly."""

    theta: float | None = None
    """What was learnt for a distance law without a θ, if the method learns it."""

    def __init__(self, method: str, graph: Graph, nodes: Integers, scores: Reals, key: int) -> None:
        falling = np.argsort(-scores)
        with np.errstate(invalid="ignore"):  # two scores of -inf tie
            tiers = np.concatenate([[0], (np.diff(scores[falling]) < -TIE).cumsum()])
        order = falling[np.lexsort((word(np.int64(key), nodes[falling]), tiers))]
        self.method, self.graph = method, graph
        self.numbers, self.values = nodes[order], scores[order]
        """The places in `graph.nodes` and the scores, best first, as arrays."""
        self.tied = int((tiers == 0).sum())
        """How many nodes share the best score."""

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.method}, estimate={self.estimate!r})"

    @property
    def estimate(self) -> Hashable:
        """The best node."""
        return self.graph.nodes[self.numbers[0]]

    @cached_property
    def ranking(self) -> list[Hashable]:
        """All the ranked nodes, best first."""
        return self.graph.labels(self.numbers)

    def top(self, count: int) -> list[Hashable]:
        """The best `count` nodes."""
        return self.graph.labels(self.numbers[: whole_number("count", count, 1)])

    @cached_property
    def scores(self) -> dict[Hashable, float]:
        """Higher is better. A posterior's scores are its log probabilities."""
        return dict(zip(self.ranking, self.values.tolist(), strict=True))

    def table(self) -> "pd.DataFrame":
        """Each node's score, or in a posterior its probability, best first."""
        import pandas as pd

        return pd.DataFrame({"node": self.ranking, **self._column()})

    def _column(self) -> dict[str, Reals]:
        return {"score": self.values}

    @property
    def probs(self) -> dict[Hashable, float]:
        raise self._only_scores()

    def set_size(self, level: float) -> int:
        raise self._only_scores()

    def credible_sites(self, level: float = 0.9) -> list[Hashable]:
        """The most probable nodes that together hold `level`, and any that tie with the last."""
        return self.top(self.set_size(level))

    credible_set = credible_sites

    def credible_mask(self, level: float = 0.9) -> torch.Tensor:
        """The same nodes, as a mask over `graph.nodes`."""
        inside = self.numbers[: self.set_size(level)]
        return torch.from_numpy(np.isin(np.arange(len(self.graph)), inside))

    def _only_scores(self) -> InputError:
        return InputError(
            f"the method {self.method!r} gives `scores` and a `ranking`, not probabilities; "
            "the default method gives those"
        )


class SourcePosterior(Ranking):
    """A ranking by the probability of being the source."""

    error = 0.0
    """The Monte Carlo error of `probs`, as an expected total variation. 0 if they are exact."""
    converged = True
    """False if sampling ended with that error above its tolerance. Credible sets then widen."""
    sweeps = 0
    """Of each chain."""

    def __init__(self, method: str, graph: Graph, nodes: Integers, scores: Reals, key: int) -> None:
        super().__init__(method, graph, nodes, scores - log_sum(scores), key)

    @cached_property
    def probs(self) -> dict[Hashable, float]:
        """By node, most probable first."""
        return dict(zip(self.ranking, np.exp(self.values).tolist(), strict=True))

    @property
    def mode_probability(self) -> float:
        """Of the estimate."""
        return float(np.exp(self.values[0]))

    def _column(self) -> dict[str, Reals]:
        return {"probability": np.exp(self.values)}

    @cached_property
    def central(self) -> Hashable:
        """The ranked node with the fewest expected hops to the source, in the whole graph."""
        return self.graph.nodes[median(self.graph.arcs, self.numbers, np.exp(self.values))]

    def set_size(self, level: float) -> int:
        return int(credible_mask(torch.from_numpy(self.values), level).sum())
