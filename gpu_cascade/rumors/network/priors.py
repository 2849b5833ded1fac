"""What is believed about the source before the snapshot is seen."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import xlogy

from ...errors import InputError, real_number
from ...kernels.graphs.search import Search, search
from ...model.spaces.graphs import Graph, Nodes
from ...tensors import Integers, Reals
from ..laws import DistanceLaw, Form, ParametricLaw
from ..learning import each_most_likely

Suspects = Nodes | Mapping[Hashable, float]
"""The nodes that may be the source, or a weight for each of them."""


@dataclass
class Prior:
    """The user's weights, times a law of the distance to the protector. Nodes are places."""

    graph: Graph
    protector: int | None
    law: DistanceLaw | None
    form: Form = "shell"
    weights: Reals | None = None

    def __post_init__(self) -> None:
        if self.law is not None and self.protector is None:
            raise InputError("a distance law needs a protector")

    @cached_property
    def around(self) -> Search:
        """Outwards from the protector, in the whole graph."""
        if self.protector is None:
            raise InputError("the method 'neighbour' needs a protector")
        return search(self.graph.arcs, self.protector)

    def hops(self, nodes: Integers) -> Integers:
        """To the protector; -1 where there is no path."""
        return self.around.hops_to(len(self.graph))[nodes]

    def log_weights(self, nodes: Integers) -> Reals:
        """Without the law."""
        return np.zeros(len(nodes)) if self.weights is None else xlogy(1, self.weights[nodes])

    def log_probs(self, nodes: Integers) -> Reals:
        """Up to a constant. An unknown θ is averaged out."""
        if self.law is None:
            return self.log_weights(nodes)
        shells, logs = self._shares(nodes, self.law)
        return logs + self.law.log_probs(self._shells(self.law))[shells]

    def learn(self, nodes: Integers, log_likelihoods: Reals) -> tuple[Reals, float | None]:
        """Likelihood times prior, where an unknown θ is the most likely one; and that θ."""
        if not isinstance(self.law, ParametricLaw) or self.law.is_known:
            return log_likelihoods + self.log_probs(nodes), None
        shells, logs = self._shares(nodes, self.law)
        logs += log_likelihoods
        evidence = np.bincount(shells, np.exp(logs - logs.max()), self._shells(self.law))
        thetas, log_probs = each_most_likely(self.law, evidence.astype(float)[None])
        return logs + log_probs[0, shells], float(thetas[0])

    def _shells(self, law: DistanceLaw) -> int:
        return law.shells(int(self.around.hops[-1]))

    def _shares(self, nodes: Integers, law: DistanceLaw) -> tuple[Integers, Reals]:
        """Each node's shell, counted from 0, and the log of its share of that shell."""
        hops = self.hops(nodes)
        is_near = (hops > 0) & (hops <= self._shells(law))
        logs = np.where(is_near, self.log_weights(nodes), -np.inf)
        if self.form == "shell":
            logs -= np.log(np.bincount(self.around.hops))[hops]
        return (hops - 1) * is_near, require_some(logs)


def require_some(log_priors: Reals) -> Reals:
    if log_priors.max() == -np.inf:
        raise InputError("the prior and the distance law rule out every node that may be infected")
    return log_priors


def read_weights(graph: Graph, prior: Suspects | None) -> Reals | None:
    """From a collection of suspects, a mask, or a dict of weights in which absent nodes have 0."""
    if prior is None:
        return None
    weights = np.zeros(len(graph))
    if isinstance(prior, Mapping):
        for label, weight in prior.items():
            if real_number(f"the prior weight of {label!r}", weight) < 0:
                raise InputError(f"the prior weight of {label!r} is negative")
            weights[graph.number("the suspect", label)] = weight
    elif "float" in str(getattr(prior, "dtype", "")) or hasattr(prior, "iloc"):
        raise InputError("give the prior as a dict from nodes to weights, or a list of suspects")
    else:
        weights[graph.numbers("suspect", prior)] = 1
    return weights
