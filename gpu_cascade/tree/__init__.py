"""A rumor and a passive anti-rumor on the infinite regular tree, after Choi et al. (2016)."""

from . import published
from .centrality import batch_centrality, rumor_centrality
from .estimators import learn_theta, locate
from .growth import spread
from .montecarlo import compare, monte_carlo
from .published import detection_limit
from .trees import Trees, snapshot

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
