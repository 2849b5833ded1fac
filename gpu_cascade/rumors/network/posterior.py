"""The posterior of the source on any graph: in closed form where there is one, or sampled."""

from collections.abc import Sequence
from math import sqrt

import numpy as np
from scipy.special import xlogy

from ...errors import InputError
from ...intervals import TIE
from ...tensors import Integers, Reals
from ..rankings import SourcePosterior
from ..snapshots import Snapshot
from ..tree.centrality import tree_centrality
from .visits import Sampling, Visits


def closed_form(snapshot: Snapshot) -> Reals | None:
    """The log likelihood by node, up to a constant, if it needs no sampling."""
    arcs, strengths, protected = snapshot.arcs, snapshot.strengths, snapshot.protected
    if snapshot.unknown.any():
        return None
    if not snapshot.outward.any() and (protected[arcs.origins] < protected[arcs.ends]).sum() <= 1:
        return np.zeros(len(snapshot))  # every source ends in this snapshot
    is_even = arcs.rates is None or not len(arcs.rates) or np.ptp(arcs.rates) == 0
    if snapshot.is_tree and is_even and np.ptp(strengths) <= 1e-12 * strengths[0]:
        return tree_centrality(snapshot.rooted)
    return None


def posterior(
    snapshots: Sequence[Snapshot],
    nodes: Integers,
    log_prior: Reals,
    sampling: Sampling,
    key: int,
    progress: bool,
) -> SourcePosterior:
    """Over some nodes that may be the source in each of several independent snapshots."""
    graph, logs, hard = snapshots[0].graph, log_prior.copy(), []
    for snapshot in snapshots:
        if (log_prior > -np.inf).sum() == 1 and not _may_be_impossible(snapshot):
            continue
        if (known := closed_form(snapshot)) is None:
            hard.append(snapshot)
        else:
            logs += known[snapshot.members.searchsorted(nodes)]
    if not hard:
        return SourcePosterior("posterior", graph, nodes, logs, key)
    visits = Visits(hard, nodes, logs, sampling, key)
    visits.run(progress)
    for snapshot, counts in zip(hard, visits.counts, strict=True):
        if _may_be_impossible(snapshot) and not counts.any():
            raise InputError(
                f"in {visits.sweeps:,} sweeps, no way was found for one source to produce this "
                "snapshot: the rumor and the anti-rumor seem to need the same unknown nodes"
            )
    return SampledPosterior(visits, key)


def _may_be_impossible(snapshot: Snapshot) -> bool:
    """Whether unknown nodes can carry both rumors is NP-complete, so no check can come first."""
    return bool(snapshot.unknown.any() and snapshot.protected.any())


class SampledPosterior(SourcePosterior):
    def __init__(self, visits: Visits, key: int) -> None:
        self.error, self.sweeps = visits.error, visits.sweeps
        self.converged = visits.error <= visits.sampling.tolerance
        logs = xlogy(1, visits.probs(visits.counts.sum(1)))
        super().__init__("posterior", visits.graph, visits.nodes, logs, key)
        self._held = None if self.converged else _surely_held(visits)

    def set_size(self, level: float) -> int:
        size = super().set_size(level)
        if self._held is None:
            return size
        size = max(size, int((self._held < level).sum()) + 1)
        last = self.values[self.values > -np.inf][:size][-1]
        return int((self.values >= last - TIE).sum())


def _surely_held(visits: Visits) -> Reals:
    """The probability of the best 1, 2, 3, ... nodes, reckoned low, when the chains disagree.

    Each chain weighs the ranking that the others give. Chains that disagree a lot may all have
    missed the source, so a share (2 · error)³ is spread as the prior is.
    """
    ranks, prior = np.argsort(-visits.without_each()), visits.probs(visits.counts[:, 0] * 0)
    doubt = min(2 * visits.error, 1) ** 3
    probs = (1 - doubt) * visits.probs(visits.counts) + doubt * prior
    held = np.take_along_axis(probs, ranks, 1).cumsum(1)
    speaks = visits.counts.any(2).all(0)
    held = held[speaks] if speaks.mean() > 0.5 else held
    return held.mean(0) - 2 * held.std(0, ddof=1) / sqrt(len(held))
