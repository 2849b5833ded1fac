"""Find where a cascade started."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from . import network as network
    from . import stopping as stopping
    from . import tree as tree
    from .balls import ball_sum as ball_sum
    from .cascade import Cascade as Cascade
    from .certificate import certify as certify
    from .errors import BackendWarning as BackendWarning
    from .errors import DirectedWarning as DirectedWarning
    from .errors import HorizonWarning as HorizonWarning
    from .errors import InputError as InputError
    from .fitting import fit_optimal as fit_optimal
    from .lattice import Lattice as Lattice
    from .laws import Empirical as Empirical
    from .laws import Geometric as Geometric
    from .laws import TruncatedPoisson as TruncatedPoisson
    from .laws import Uniform as Uniform
    from .laws import Zipf as Zipf
    from .montecarlo import compare as compare
    from .montecarlo import monte_carlo as monte_carlo
    from .posterior import Posterior as Posterior
    from .recorded import locate as locate
    from .results import Trials as Trials
    from .signals import Bernoulli as Bernoulli
    from .signals import Distributions as Distributions
    from .signals import Gaussian as Gaussian
    from .signals import LogRatio as LogRatio
    from .signals import Poisson as Poisson
    from .spaces import Network as Network
    from .spaces import RoundLattice as RoundLattice
    from .spaces import Sites as Sites
    from .sweeps import sweep as sweep
    from .tracker import SourceTracker as SourceTracker

__version__ = "0.1.0"

# Each name loads on first use, so that the command starts without importing torch.
_MODULES = {
    "BackendWarning": "errors",
    "Bernoulli": "signals",
    "Cascade": "cascade",
    "DirectedWarning": "errors",
    "Distributions": "signals",
    "Empirical": "laws",
    "Gaussian": "signals",
    "Geometric": "laws",
    "HorizonWarning": "errors",
    "InputError": "errors",
    "Lattice": "lattice",
    "LogRatio": "signals",
    "Network": "spaces",
    "Poisson": "signals",
    "Posterior": "posterior",
    "RoundLattice": "spaces",
    "Sites": "spaces",
    "SourceTracker": "tracker",
    "Trials": "results",
    "TruncatedPoisson": "laws",
    "Uniform": "laws",
    "Zipf": "laws",
    "ball_sum": "balls",
    "certify": "certificate",
    "compare": "montecarlo",
    "fit_optimal": "fitting",
    "locate": "recorded",
    "monte_carlo": "montecarlo",
    "network": "network",
    "stopping": "stopping",
    "sweep": "sweeps",
    "tree": "tree",
}
__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module = import_module(f".{_MODULES[name]}", __name__)
    globals()[name] = module if name == _MODULES[name] else getattr(module, name)
    return globals()[name]


def __dir__() -> list[str]:
    return __all__
