"""A fitted T_opt: how it decides, and its file."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ..devices import send
from ..errors import InputError
from ..posterior import Objective, Posterior
from ..runner.settings import Settings, describe, difference
from .base import BuiltIn

FORMAT = 1
BINS = 64, 32
"""Of the two features: the expected loss, and the probability of the mode."""


def features(posterior: Posterior, objective: Objective) -> Tensor:
    """[entries, 2]. The bits of a float rise nearly as its logarithm does, and never round."""
    both = posterior.expected_loss(objective), posterior.mode_probability
    return torch.stack(both, -1).detach().float().reshape(-1, 2).view(torch.int32)


class Stage(NamedTuple):
    """At one time, what reading on costs beyond the sites that the next frame reaches."""

    low: Any  # int32 [2]: the features at which the first bins start
    width: Any  # int32 [2]
    costs: Any  # float32 [*BINS]

    def cells(self, features: Any) -> Any:
        """The flat bin of each entry, for arrays or tensors."""
        bins = (features - self.low) // self.width
        return bins[:, 0].clip(0, BINS[0] - 1) * BINS[1] + bins[:, 1].clip(0, BINS[1] - 1)


@dataclass(frozen=True, eq=False, repr=False)
class OptimalRule(BuiltIn):
    """Stop once the expected loss is at most the fitted cost of reading on. See `fit_optimal`."""

    model: Settings
    """The lattice, signal and prior that it was fitted for."""
    horizon: int
    stages: tuple[Stage, ...]
    site_cost: float
    _ready: dict[Any, Any] = field(default_factory=dict, init=False)

    def __repr__(self) -> str:
        return f"OptimalRule(site_cost={self.site_cost:g}, objective={self.objective!r})"

    def __call__(self, posterior: Posterior) -> Tensor:
        stages, time = self._stages_for(posterior), int(posterior.time)
        if posterior.time != time:
            raise InputError(f"the optimal rule is for whole times, got {posterior.time:g}")
        loss = posterior.expected_loss(self.objective)
        if time >= self.horizon:
            return torch.ones_like(loss, dtype=torch.bool)
        if time < len(stages):  # later, it is the tight variance rule
            cells = stages[time].cells(features(posterior, self.objective))
            loss = loss - stages[time].costs.index_select(0, cells).view_as(loss)
        return posterior.next_affected_at_least(loss / self.site_cost)

    def check(self, model: Mapping[str, Any]) -> None:
        """Refuse any of a lattice, signal or prior that it was not fitted for."""
        given = describe(model)
        if found := difference({name: self.model.get(name) for name in given}, given):
            raise InputError(f"the optimal rule was fitted for {found}; fit another")

    def _stages_for(self, posterior: Posterior) -> list[Stage]:
        key = posterior.space, posterior.signal, posterior.speed, posterior.device
        if self._ready.get("key") != key:
            self.check({"space": posterior.space, "signal": posterior.signal})
            if posterior.speed != 1:
                raise InputError(f"the optimal rule is for a speed of 1, got {posterior.speed:g}")
            moved = ([send(part.ravel(), posterior.device) for part in s] for s in self.stages)
            self._ready.update(stages=list(map(Stage._make, moved)), key=key)
        return self._ready["stages"]

    def settings(self) -> dict[str, Any]:
        own = {name: getattr(self, name) for name in ("site_cost", "objective", "horizon", "model")}
        return own | {"stages": list(map(list, self.stages))}

    def save(self, path: str | PathLike[str]) -> None:
        stages = [[part.tolist() for part in stage] for stage in self.stages]
        content = {"format": FORMAT, **self.settings(), "stages": stages}
        Path(path).write_text(json.dumps(content), "utf-8")

    @staticmethod
    def load(path: str | PathLike[str]) -> "OptimalRule":
        try:
            content = json.loads(Path(path).read_bytes())
            if content["format"] != FORMAT:
                raise ValueError(f"it has format {content['format']}; this release reads {FORMAT}")
            stages = tuple(_stage(*parts) for parts in content["stages"])
            costs = int(content["horizon"]), stages, content["site_cost"]
            return OptimalRule(dict(content["model"]), *costs, objective=content["objective"])
        except (ValueError, KeyError, TypeError, OverflowError) as error:
            raise InputError(f"{path} is not a usable optimal rule: {error}") from None


def _stage(low: Any, width: Any, costs: Any) -> Stage:
    low, width = np.array([low, width], np.int32).reshape(2, 2)
    table: NDArray[Any] = np.array(costs, np.float32).reshape(BINS)
    if not ((width > 0).all() and np.isfinite(table).all()):
        raise ValueError("a stage is damaged")
    return Stage(low, width, table)
