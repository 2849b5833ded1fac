"""Find where a cascade started."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from . import network as network
    from . import stopping as stopping
    from . import tree as tree
    from .errors import BackendWarning as BackendWarning
    from .errors import DirectedWarning as DirectedWarning
    from .errors import HorizonWarning as HorizonWarning
    from .errors import InputError as InputError
    from .model.balls import ball_sum as ball_sum
    from .model.cascade import Cascade as Cascade
    from .model.signals import Bernoulli as Bernoulli
    from .model.signals import Distributions as Distributions
    from .model.signals import Gaussian as Gaussian
    from .model.signals import LogRatio as LogRatio
    from .model.signals import Poisson as Poisson
    from .model.spaces.irregular import Network as Network
    from .model.spaces.irregular import RoundLattice as RoundLattice
    from .model.spaces.irregular import Sites as Sites
    from .model.spaces.lattice import Lattice as Lattice
    from .outbreaks.recorded import locate as locate
    from .rumors.laws import Empirical as Empirical
    from .rumors.laws import Geometric as Geometric
    from .rumors.laws import TruncatedPoisson as TruncatedPoisson
    from .rumors.laws import Uniform as Uniform
    from .rumors.laws import Zipf as Zipf
    from .simulation.sweeps import sweep as sweep
    from .stopping.certificate import certify as certify
    from .stopping.fitting import fit_optimal as fit_optimal
    from .stopping.montecarlo import compare as compare
    from .stopping.montecarlo import monte_carlo as monte_carlo
    from .stopping.results import Trials as Trials
    from .tracking.posterior import Posterior as Posterior
    from .tracking.tracker import SourceTracker as SourceTracker

__version__ = "0.1.0"

# Each name loads on first use, so that the command starts without importing torch.
_MODULES = {
    "BackendWarning": "errors",
    "Bernoulli": "model.signals",
    "Cascade": "model.cascade",
    "DirectedWarning": "errors",
    "Distributions": "model.signals",
    "Empirical": "rumors.laws",
    "Gaussian": "model.signals",
    "Geometric": "rumors.laws",
    "HorizonWarning": "errors",
    "InputError": "errors",
    "Lattice": "model.spaces.lattice",
    "LogRatio": "model.signals",
    "Network": "model.spaces.irregular",
    "Poisson": "model.signals",
    "Posterior": "tracking.posterior",
    "RoundLattice": "model.spaces.irregular",
    "Sites": "model.spaces.irregular",
    "SourceTracker": "tracking.tracker",
    "Trials": "stopping.results",
    "TruncatedPoisson": "rumors.laws",
    "Uniform": "rumors.laws",
    "Zipf": "rumors.laws",
    "ball_sum": "model.balls",
    "certify": "stopping.certificate",
    "compare": "stopping.montecarlo",
    "fit_optimal": "stopping.fitting",
    "locate": "outbreaks.recorded",
    "monte_carlo": "stopping.montecarlo",
    "network": "network",
    "stopping": "stopping",
    "sweep": "simulation.sweeps",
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
