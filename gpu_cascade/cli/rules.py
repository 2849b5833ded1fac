"""The meaning of `--rule`."""

from typing import TYPE_CHECKING

from ..errors import InputError, whole_number
from .output import Row

if TYPE_CHECKING:
    from ..stopping import Rule
    from ..tracking.posterior import Objective

SPELLINGS = (
    "variance[:tight], lookahead[:TIME], optimal[:FILE], "
    "confidence[:DISTANCE[,ALPHA]], fixed[:TIME]"
)

_PILOT_TRIALS = 200


def parse_rule(text: str, site_cost: float, objective: "Objective") -> "Rule | str":
    """The rule, or just its name if it must be made for the problem."""
    from ..stopping import ConfidenceRule, FixedTime, LookaheadRule, OptimalRule, VarianceRule

    VarianceRule(site_cost)  # checks the cost
    name, colon, detail = text.partition(":")
    name, costs = name.strip().lower(), Row(site_cost=site_cost, objective=objective)
    if name in ("optimal", "lookahead", "fixed") and not colon:
        return name
    if name == "optimal" and detail:
        rule = OptimalRule.load(detail)
        if (rule.site_cost, rule.objective) != (site_cost, objective):
            raise InputError(
                f"{detail} was fitted for --site-cost {rule.site_cost} --objective {rule.objective}"
            )
        return rule
    match name, detail.lower().split(",") if colon else []:
        case "variance", [] | ["tight"]:
            return VarianceRule(**costs, tight=bool(colon))
        case "fixed" | "lookahead", [time] if time.isdecimal():
            return (FixedTime if name == "fixed" else LookaheadRule)(int(time), **costs)
        case "confidence", []:
            return ConfidenceRule(**costs)
        case "confidence", [distance, *alpha] if distance.isdecimal() and len(alpha) < 2:
            return ConfidenceRule(int(distance), *map(_alpha, alpha), **costs)
    raise InputError(f"--rule must be one of {SPELLINGS}; got {text!r}")


def _alpha(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise InputError(f"the confidence rule's ALPHA must be like 0.05; got {text!r}") from None


def make_rule(
    name: str, site_cost: float, objective: "Objective", paths: int, problem: Row
) -> "Rule":
    """Fit the optimal rule, or give a timed one the median time of the tight variance rule."""
    from .. import fit_optimal, monte_carlo
    from ..stopping import FixedTime, LookaheadRule, VarianceRule

    if name == "optimal":
        return fit_optimal(**problem, site_cost=site_cost, objective=objective, paths=paths)
    guide = VarianceRule(site_cost, tight=True, objective=objective)
    # Under another seed, so that the time is not chosen on the trials that judge it.
    pilot: Row = problem | {
        "seed": whole_number("seed", problem["seed"]) ^ 1,
        "trials": _PILOT_TRIALS,
    }
    time = int(monte_carlo(**pilot, rule=guide).stop_time.median())
    return (FixedTime if name == "fixed" else LookaheadRule)(time, site_cost, objective=objective)
