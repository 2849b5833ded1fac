"""What the built-in rules share."""

from dataclasses import KW_ONLY, dataclass

from ..tracking.posterior import Objective
from .rules import as_rule


@dataclass(frozen=True)
class BuiltIn:
    """Subclasses add `site_cost`, after the arguments that have no default."""

    _: KW_ONLY
    objective: Objective = "squared"

    def __post_init__(self) -> None:
        as_rule(self)
