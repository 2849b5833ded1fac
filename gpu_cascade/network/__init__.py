"""A rumor and an anti-rumor on any graph. It all runs on the CPU, in as many threads as torch."""

from ..graphs import Graph
from .estimators import locate, pool
from .montecarlo import compare, monte_carlo
from .placement import dgba, diameter, dsba
from .spreading import Spread, spread
from .visits import Sampling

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
