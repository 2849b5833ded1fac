"""The paper's MAP-BFS, and the usual baselines. Their scores are not probabilities."""

from math import lgamma

import numpy as np

from ...errors import InputError
from ...kernels.graphs.arcs import Arcs
from ...kernels.graphs.orders import breadth_first_scores
from ...kernels.graphs.search import ABREAST, hop_profile, search
from ...kernels.keys import word
from ...progress import progress_bar
from ...tensors import Integers, Reals
from ..snapshots import Snapshot
from ..tree.centrality import total_hops, tree_centrality

MOST_STEPS = 10**12
"""Arcs that a search from every node may cross in all, which takes about an hour."""

_STEPS_A_REPORT = 10**8


def bfs_likelihoods(snapshot: Snapshot, roots: Integers, key: int, progress: bool) -> Reals:
    """Log of P(order) R(v, tree), for the breadth-first order and tree from each root v."""
    return _search_from(snapshot, roots, key, progress).sum(0)


def bfs_centralities(snapshot: Snapshot, roots: Integers, key: int, progress: bool) -> Reals:
    """Log of R(v, tree) alone."""
    if snapshot.is_tree:
        return tree_centrality(snapshot.rooted)[roots]
    return _search_from(snapshot, roots, key, progress)[1]


def _search_from(snapshot: Snapshot, roots: Integers, key: int, progress: bool) -> Reals:
    steps, parts = len(snapshot) + len(snapshot.arcs.ends), []
    _check_steps(len(roots) * steps, len(snapshot))
    # The order of neighbours sways the scores, most of all on a grid, so labels must not set it.
    starts, ends, rates = snapshot.arcs
    turns = np.lexsort((word(np.int64(~key), ends.astype(np.int64)), snapshot.arcs.origins))
    arcs = Arcs(starts, ends[turns], None if rates is None else rates[turns])
    arrays, batch = (snapshot.carries[turns], snapshot.strengths), _STEPS_A_REPORT // steps + 8
    with progress_bar("roots", len(roots), progress and len(roots) > batch) as report:
        for first in range(0, len(roots), batch):
            parts.append(breadth_first_scores(arcs, *arrays, roots[first : first + batch]))
            report(parts[-1].shape[1])
    return np.concatenate(parts, 1) + np.array([[0], [lgamma(len(snapshot))]])


def greatest_and_total_hops(arcs: Arcs, progress: bool) -> tuple[Integers, Integers]:
    """From each node of a connected graph to the others."""
    rooted = search(arcs, 0)
    if len(arcs.ends) == 2 * (arcs.nodes - 1):  # in a tree, an end of a longest path is furthest
        one = search(arcs, rooted.order[-1])
        other = search(arcs, one.order[-1])
        return np.maximum(one.hops_to(arcs.nodes), other.hops_to(arcs.nodes)), total_hops(rooted)
    steps = 2 * rooted.hops[-1] * (arcs.nodes / ABREAST + 1) * (arcs.nodes + len(arcs.ends))
    _check_steps(steps, arcs.nodes)
    with progress_bar("roots", arcs.nodes, progress and steps > _STEPS_A_REPORT) as report:
        return hop_profile(arcs, report)


def _check_steps(steps: float, nodes: int) -> None:
    if steps > MOST_STEPS:
        raise InputError(
            f"searching from each of {nodes:,} nodes would take about {steps:.0e} steps, and the "
            f"limit is {MOST_STEPS:.0e}"
        )
