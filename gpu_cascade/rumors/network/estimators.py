"""Where a rumor began, from snapshots of any graph."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from functools import reduce
from typing import Literal

import numpy as np

from ...errors import InputError, one_of
from ...kernels.keys import seed_key
from ...model.spaces.graphs import Graph, GraphLike, Nodes, as_graph
from ..laws import DistanceLaw, Form, as_law
from ..rankings import Ranking
from ..snapshots import Snapshot, States, read_snapshot
from .heuristics import bfs_centralities, bfs_likelihoods, greatest_and_total_hops
from .posterior import posterior
from .priors import Prior, Suspects, read_weights, require_some
from .visits import Sampling, as_sampling

Method = Literal[
    "posterior", "map-bfs", "bfs", "rumor-centrality", "jordan", "distance", "neighbour"
]

_STATES = {"infected": (), "protected": (), "unknown": (), "protector": None}


def locate(
    graph: GraphLike,
    infected: Nodes,
    protected: Nodes = (),
    protector: Hashable | None = None,
    distance: DistanceLaw | None = None,
    method: Method = "posterior",
    seed: int = 0,
    *,
    unknown: Nodes = (),
    prior: Suspects | None = None,
    form: Form = "shell",
    sampling: Sampling | None = None,
    progress: bool = True,
) -> Ranking:
    """The posterior of a rumor's source on any graph, from one snapshot.

    Nodes that are not infected, protected or unknown were not reached.

    Args:
        graph: A `Graph`, or anything that `Graph` takes.
        infected: The nodes that the rumor reached: their labels, or a Boolean mask.
        protected: The nodes that the anti-rumor reached.
        protector: The node at which the anti-rumor waits for the rumor, if there is one.
        distance: The law of the hops from the source to the protector. The posterior averages out
            an unknown θ, and "map-bfs" learns it.
        method: "posterior", or a heuristic that gives only a ranking: "map-bfs", "bfs", "rumor-
            centrality", "jordan", "distance" or "neighbour".
        seed: A whole number from which all the randomness follows.
        unknown: The nodes whose state was not seen. Every size of snapshot is then taken to be
            equally likely beforehand.
        prior: The suspects, or a dict from nodes to weights. It multiplies the distance law.
        form: "shell" shares the probability of a distance among the nodes that far away; "paper"
            gives it to each of them, as Choi et al. do.
        sampling: When the MCMC stops. By default, `Sampling()`.
        progress: Whether to show a progress bar, if standard error is a terminal.

    Returns:
        The nodes that may be the source, best first, with their probabilities or scores.

    Examples:
        >>> import networkx as nx
        >>> found = locate(nx.path_graph("abcdefg"), infected=["b", "c", "d"])
        >>> found.estimate, round(found.probs["c"], 3), found.credible_sites(0.4)
        ('c', 0.5, ['c'])
    """
    graph = as_graph(graph)
    snapshots = [read_snapshot(graph, infected, protected, unknown, protector)]
    before = _prior(graph, snapshots, distance, form, prior)
    method = one_of("method", method, Method)
    return estimate(snapshots, before, method, sampling, seed_key(seed), progress)


def pool(
    graph: GraphLike,
    snapshots: Iterable[States],
    distance: DistanceLaw | None = None,
    seed: int = 0,
    *,
    prior: Suspects | None = None,
    form: Form = "shell",
    sampling: Sampling | None = None,
    progress: bool = True,
) -> Ranking:
    """The posterior from independent rumors that share a source, not from one rumor seen twice.

    Args:
        graph: A `Graph`, or anything that `Graph` takes.
        snapshots: For each rumor, a dict with `infected`, and with any of `protected`, `unknown`
            and `protector`, as for `network.locate`.
        distance: The law of the hops from the source to the protector.
        seed: A whole number from which all the randomness follows.
        prior: The suspects, or a dict from nodes to weights. It multiplies the distance law.
        form: "shell" shares the probability of a distance among the nodes that far away; "paper"
            gives it to each of them, as Choi et al. do.
        sampling: When the MCMC stops. By default, `Sampling()`.
        progress: Whether to show a progress bar, if standard error is a terminal.

    Returns:
        The nodes that may be the source of all, best first, with their probabilities.

    Examples:
        >>> import networkx as nx
        >>> pool(nx.path_graph(9), [{"infected": [2, 3, 4]}, {"infected": [4, 5]}]).probs
        {4: 1.0}
    """
    graph, seen = as_graph(graph), []
    for states in snapshots if np.iterable(snapshots) else [None]:
        if not (isinstance(states, Mapping) and states.keys() <= _STATES.keys()):
            raise InputError(f"each snapshot must be a dict with keys among {', '.join(_STATES)}")
        seen.append(read_snapshot(graph, **{**_STATES, **states}))
    if not seen:
        raise InputError("there is no snapshot to pool")
    before = _prior(graph, seen, distance, form, prior)
    return estimate(seen, before, "posterior", sampling, seed_key(seed), progress)


def _prior(
    graph: Graph,
    snapshots: list[Snapshot],
    distance: DistanceLaw | None,
    form: Form,
    weights: Suspects | None,
) -> Prior:
    law = None if distance is None else as_law("distance", distance)
    if law is not None and len({snapshot.protector for snapshot in snapshots}) > 1:
        raise InputError("a distance law needs the same protector in every snapshot")
    form, weights = one_of("form", form, Form), read_weights(graph, weights)
    return Prior(graph, snapshots[0].protector, law, form, weights)


def estimate(
    snapshots: Sequence[Snapshot],
    prior: Prior,
    method: Method,
    sampling: Sampling | None,
    key: int,
    progress: bool,
) -> Ranking:
    """The nodes that the prior's weights rule out are not ranked."""
    nodes = reduce(np.intersect1d, (x.members[x.candidates] for x in snapshots))
    if not len(nodes):
        raise InputError("no single source could produce these snapshots: none is infected in all")
    nodes = nodes[require_some(prior.log_weights(nodes)) > -np.inf]
    if method == "posterior":
        logs = require_some(prior.log_probs(nodes))
        return posterior(snapshots, nodes, logs, as_sampling(sampling), key, progress)

    (snapshot,), theta = snapshots, None
    if snapshot.unknown.any():
        raise InputError(f"the method {method!r} needs every node's state; the posterior does not")
    roots = snapshot.members.searchsorted(nodes)
    match method:
        case "map-bfs":
            scores, theta = prior.learn(nodes, bfs_likelihoods(snapshot, roots, key, progress))
        case "bfs":
            scores = bfs_likelihoods(snapshot, roots, key, progress)
        case "rumor-centrality":
            scores = bfs_centralities(snapshot, roots, key, progress)
        case "jordan" | "distance":
            hops = greatest_and_total_hops(snapshot.arcs, progress)[method == "distance"]
            scores = -hops[roots].astype(float)
        case "neighbour":
            scores = np.where((hops := prior.hops(nodes)) < 0, -len(snapshot.graph), -hops) * 1.0
    found = Ranking(method, snapshot.graph, nodes, require_some(scores), key)
    found.theta = theta
    return found
