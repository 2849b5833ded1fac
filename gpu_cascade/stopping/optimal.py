"""A fitted T_opt: how it decides, and its file."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike
from torch import Tensor

from ..errors import InputError
from ..kernels.courses import BINS
from ..simulation.runner.settings import Settings, describe, difference
from ..tensors import send
from ..tracking.posterior import Posterior
from .base import BuiltIn
from .rules import Stage, Threshold

FORMAT = 1


@dataclass(frozen=True, eq=False, repr=False)
class OptimalRule(BuiltIn):
    """Stop once the expected loss is at most the fitted cost of reading on.

    `fit_optimal` makes such a rule, and `OptimalRule.load` reads a saved one.

    Examples:
        >>> from gpu_cascade import Gaussian, Lattice, fit_optimal
        >>> fit_optimal(Lattice((21, 21)), Gaussian(), site_cost=0.5, paths=1000)
        OptimalRule(site_cost=0.5, objective='squared')
    """

    model: Settings
    """The lattice, signal and prior that it was fitted for."""
    horizon: int
    stages: tuple[Stage, ...]
    site_cost: float
    _ready: dict[object, list[Stage]] = field(default_factory=dict, init=False)

    def __repr__(self) -> str:
        return f"OptimalRule(site_cost={self.site_cost:g}, objective={self.objective!r})"

    @property
    def threshold(self) -> Threshold:
        """After its stages, it is the tight variance rule."""
        own = self.site_cost, self.objective
        return Threshold(*own, ahead=True, latest=self.horizon, stages=self.stages)

    def __call__(self, posterior: Posterior) -> Tensor:
        stages = self._stages_for(posterior)
        if posterior.time != int(posterior.time):
            raise InputError(f"the optimal rule is for whole times, got {posterior.time:g}")
        return self.threshold._replace(stages=stages).decide(posterior)

    def check(self, model: Mapping[str, object]) -> None:
        """Refuse any of a lattice, signal or prior that it was not fitted for."""
        given = describe(model)
        if found := difference({name: self.model.get(name) for name in given}, given):
            raise InputError(f"the optimal rule was fitted for {found}; fit another")

    def _stages_for(self, posterior: Posterior) -> list[Stage]:
        key = posterior.space, posterior.signal, posterior.speed, posterior.device
        if key not in self._ready:
            self.check({"space": posterior.space, "signal": posterior.signal})
            if posterior.speed != 1:
                raise InputError(f"the optimal rule is for a speed of 1, got {posterior.speed:g}")
            moved = ([send(part.ravel(), posterior.device) for part in s] for s in self.stages)
            self._ready.clear()
            self._ready[key] = list(map(Stage._make, moved))
        return self._ready[key]

    def settings(self) -> dict[str, object]:
        own = {name: getattr(self, name) for name in ("site_cost", "objective", "horizon", "model")}
        return own | {"stages": list(map(list, self.stages))}

    def save(self, path: str | PathLike[str]) -> None:
        """Write the rule to a JSON file at `path`."""
        stages = [[part.tolist() for part in stage] for stage in self.stages]
        content = {"format": FORMAT, **self.settings(), "stages": stages}
        Path(path).write_text(json.dumps(content), "utf-8")

    @staticmethod
    def load(path: str | PathLike[str]) -> "OptimalRule":
        """Read a rule that `save` wrote to `path`."""
        try:
            content = json.loads(Path(path).read_bytes())
            if content["format"] != FORMAT:
                raise ValueError(f"it has format {content['format']}; this release reads {FORMAT}")
            stages = tuple(_stage(*parts) for parts in content["stages"])
            costs = int(content["horizon"]), stages, content["site_cost"]
            return OptimalRule(dict(content["model"]), *costs, objective=content["objective"])
        except (ValueError, KeyError, TypeError, OverflowError) as error:
            raise InputError(f"{path} is not a usable optimal rule: {error}") from None


def _stage(low: ArrayLike, width: ArrayLike, costs: ArrayLike) -> Stage:
    first, step = np.array([low, width], np.int32).reshape(2, 2)
    table = np.array(costs, np.float32).reshape(BINS)
    if not ((step > 0).all() and np.isfinite(table).all()):
        raise ValueError("a stage is damaged")
    return Stage(first, step, table)
