"""What the built-in rules share."""

from copy import copy
from dataclasses import KW_ONLY, dataclass
from typing import cast

from ..model.spaces.space import Space
from ..tracking.posterior import Objective
from .rules import Rule, as_rule


@dataclass(frozen=True)
class BuiltIn:
    """Subclasses add `site_cost`, after the arguments that have no default."""

    _: KW_ONLY
    objective: Objective | None = None
    """By default, that of the space."""

    def __post_init__(self) -> None:
        as_rule(cast(Rule, self))


def for_space(rule: Rule, space: Space) -> Rule:
    """The rule, or a copy with the space's objective if it has left that open."""
    if isinstance(as_rule(rule), BuiltIn) and getattr(rule, "objective", None) is None:
        object.__setattr__(rule := copy(rule), "objective", space.objective)
    return rule
