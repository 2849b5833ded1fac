"""A rumor and an anti-rumor on any graph. It all runs on the CPU, in as many threads as torch."""

from .model.spaces.graphs import Graph
from .rumors.network.estimators import locate, pool
from .rumors.network.montecarlo import compare, monte_carlo
from .rumors.network.placement import dgba, diameter, dsba
from .rumors.network.spreading import Spread, spread
from .rumors.network.visits import Sampling

__all__ = [
    "Graph",
    "Sampling",
    "Spread",
    "compare",
    "dgba",
    "diameter",
    "dsba",
    "locate",
    "monte_carlo",
    "pool",
    "spread",
]
