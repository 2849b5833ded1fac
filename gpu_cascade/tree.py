"""A rumor and a passive anti-rumor on the infinite regular tree, after Choi et al. (2016)."""

from .rumors.tree import published
from .rumors.tree.centrality import batch_centrality, rumor_centrality
from .rumors.tree.estimators import learn_theta, locate
from .rumors.tree.growth import spread
from .rumors.tree.montecarlo import compare, monte_carlo
from .rumors.tree.published import detection_limit
from .rumors.tree.trees import Trees, snapshot

__all__ = [
    "Trees",
    "batch_centrality",
    "compare",
    "detection_limit",
    "learn_theta",
    "locate",
    "monte_carlo",
    "published",
    "rumor_centrality",
    "snapshot",
    "spread",
]
