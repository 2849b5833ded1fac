"""The ML and MAP estimators, and the learning of θ, on the regular tree."""

from collections.abc import Hashable, Iterable
from math import log
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from ...errors import InputError, one_of
from ...kernels.keys import seed_key
from ...model.spaces.graphs import GraphLike, Nodes
from ...tensors import Reals
from ..laws import DistanceLaw, Form, ParametricLaw, as_law
from ..learning import ThetaEstimate, each_most_likely, most_likely
from ..rankings import Ranking, SourcePosterior
from .trees import Trees, observe

Method = Literal["map", "map-learnt", "ml"]


def locate(
    graph: GraphLike,
    infected: Nodes | None = None,
    protected: Nodes = (),
    protector: Hashable | None = None,
    distance: DistanceLaw | None = None,
    *,
    degree: int,
    method: Method = "map",
    form: Form = "shell",
    seed: int = 0,
) -> Ranking:
    """The exact posterior of a rumor's source, within the infinite regular tree.

    Args:
        graph: A finite part of that tree, as a `network.Graph` or anything that it takes.
        infected: The nodes that the rumor reached. By default, all but the protector and the
            protected ones.
        protected: The nodes that the anti-rumor reached.
        protector: The node at which the anti-rumor waits for the rumor, if there is one.
        distance: The law of the hops from the source to the protector.
        degree: The number of neighbours that every node has in the infinite tree.
        method: "map" uses the law, and averages out an unknown θ. "ml" ignores the law. "map-
            learnt" learns θ from this snapshot, as the paper does, and gives only a ranking.
        form: "shell" shares the probability of a distance among the nodes that far away; "paper"
            gives it to each of them, as Choi et al. do.
        seed: A whole number that breaks ties.

    Returns:
        The infected nodes, best first, with their probabilities.

    Examples:
        >>> import networkx as nx
        >>> found = locate(nx.path_graph("abc"), degree=3)
        >>> found.estimate, round(found.probs["b"], 3)
        ('b', 0.5)
    """
    seen, trees = observe(graph, infected, protected, protector, degree)
    law = None if distance is None else as_law("distance", distance)
    scores, thetas = log_scores(
        trees, law, one_of("method", method, Method), one_of("form", form, Form)
    )
    kept = ~trees.protected[0].numpy()
    nodes, values = seen.members[seen.rooted.order][kept], scores[0].numpy()[kept]
    if values.max() == -np.inf:
        raise InputError(
            f"no infected node lies at a distance from the protector that {law} allows"
        )
    kind = Ranking if method == "map-learnt" else SourcePosterior
    found = kind(method, seen.graph, nodes, values, seed_key(seed))
    found.theta = None if thetas is None else float(thetas[0])
    return found


def learn_theta(
    snapshots: Trees | Iterable[Trees],
    law: ParametricLaw,
    *,
    form: Form = "shell",
    level: float = 0.95,
    span: tuple[float, float] | None = None,
) -> ThetaEstimate:
    """The maximum-likelihood θ of a distance law, from independent snapshots: Algorithm 1.

    One snapshot says very little about θ, and its interval shows that. Keep the snapshots in which
    the protector was not reached, because leaving them out biases θ.

    Args:
        snapshots: One or more results of `tree.spread` or `tree.snapshot`.
        law: A `Zipf`, `Geometric` or `TruncatedPoisson` with its `longest` distance.
        form: "shell" shares the probability of a distance among the nodes that far away; "paper"
            gives it to each of them, as Choi et al. do.
        level: The confidence level of the likelihood-ratio interval.
        span: The least and greatest θ to consider. By default, that of the family.

    Returns:
        `theta`, its interval from `low` to `high`, and whether it is `on_boundary` of the span.

    Examples:
        >>> from gpu_cascade import Zipf, tree
        >>> snapshots = tree.spread(3, 100, Zipf(1.0, 50), trials=2000)
        >>> learnt = learn_theta(snapshots, Zipf(longest=50))
        >>> learnt.low < 1.0 < learnt.high
        True
    """
    batches = [snapshots] if isinstance(snapshots, Trees) else list(snapshots)
    if not (all(isinstance(batch, Trees) for batch in batches) and any(batches)):
        raise InputError("snapshots must be one or more results of tree.spread or tree.snapshot")
    shells, form = _as_family(law).shells(), one_of("form", form, Form)
    evidence = np.concatenate([_evidence(batch, shells, form) for batch in batches])
    if not evidence.any(1).all():
        raise InputError(f"a snapshot has no infected node within {shells} hops of the protector")
    return most_likely(law, evidence, level, span)


def log_scores(
    trees: Trees, law: DistanceLaw | None, method: Method, form: Form
) -> tuple[Tensor, Reals | None]:
    """Eqs. (3) and (4), as [snapshots, nodes]; and the θ learnt from each snapshot, if any is."""
    if method == "ml" or (law is None and method == "map"):
        return trees.log_likelihood, None
    if method == "map":
        known = as_law("distance", law)
        thetas, log_probs = None, known.log_probs(known.shells())[None]
    else:
        family = _as_family(law)
        thetas, log_probs = each_most_likely(family, _evidence(trees, family.shells(), form))
    return _weighted(trees, log_probs, form), thetas


def _as_family(law: object) -> ParametricLaw:
    if not isinstance(law, ParametricLaw):
        raise InputError(f"learning theta needs a Zipf, Geometric or TruncatedPoisson, got {law!r}")
    return law


def _hops(trees: Trees, shells: int) -> Tensor:
    """To the protector, with all beyond the last shell as one."""
    if trees.distance is None:
        raise InputError("a distance law needs a protector")
    return trees.distance.clamp(max=shells + 1)


def log_priors(log_probs: Reals, degree: int, form: Form) -> Reals:
    """Of one node at 0 to shells + 1 hops from the protector, under laws [laws, shells]."""
    sizes = log(degree) + np.arange(log_probs.shape[1]) * log(degree - 1)
    priors = log_probs - sizes if form == "shell" else log_probs
    return np.pad(priors, [(0, 0), (1, 1)], constant_values=-np.inf)


def _weighted(trees: Trees, log_probs: Reals, form: Form) -> Tensor:
    """Log likelihood + log prior, for the laws [1 or snapshots, shells]."""
    likelihood, hops = trees.log_likelihood, _hops(trees, log_probs.shape[1])
    table = likelihood.new_tensor(log_priors(log_probs, trees.degree, form))
    return table.expand(len(trees), -1).gather(1, hops).add_(likelihood)


def _evidence(trees: Trees, shells: int, form: Form) -> Reals:
    """[snapshots, shells], each row up to a factor. Summed on the CPU, whose order is fixed."""
    logs = _weighted(trees, np.zeros((1, shells)), form).cpu().double()
    weights = (logs - logs.amax(1, keepdim=True)).exp().nan_to_num()
    sums = torch.zeros(len(trees), shells + 2, dtype=torch.float64)
    return sums.scatter_add_(1, _hops(trees, shells).cpu(), weights)[:, 1:-1].numpy()
