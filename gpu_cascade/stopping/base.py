"""What every stopping rule is."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, Protocol

from torch import Tensor

from ..errors import InputError, one_of, real_number
from ..posterior import Objective, Posterior


class Rule(Protocol):
    """A decision that aims at a low loss + `site_cost` · affected sites.

    The loss is the squared error, unless the rule has an `objective`. The estimate is the best one
    for that loss, unless the rule has a method `estimate(posterior)`.
    """

    @property
    def site_cost(self) -> float: ...

    def __call__(self, posterior: Posterior) -> Tensor:
        """Whether to stop now: bool [*batch]."""


@dataclass(frozen=True)
class BuiltIn:
    """Subclasses add `site_cost`, after the arguments that have no default."""

    _: KW_ONLY
    objective: Objective = "squared"

    def __post_init__(self) -> None:
        as_rule(self)


def objective_of(rule: Rule) -> Objective:
    return getattr(rule, "objective", "squared")


def as_rule(rule: Any) -> Rule:
    if isinstance(rule, type) or not (callable(rule) and hasattr(rule, "site_cost")):
        raise InputError(
            f"rule must be callable and have a site_cost, as VarianceRule(); got {rule!r}"
        )
    real_number("site_cost", rule.site_cost, 0)
    one_of("objective", objective_of(rule), Objective)
    return rule
