"""Stopping rules: when the estimate is good enough, given what each affected site costs.

A rule is any callable with a `site_cost` that maps a posterior to one bool for each of its batch.
"""

from .lookahead import LookaheadRule
from .optimal import OptimalRule
from .rules import Rule
from .simple import ConfidenceRule, FixedTime, VarianceRule

__all__ = ["ConfidenceRule", "FixedTime", "LookaheadRule", "OptimalRule", "Rule", "VarianceRule"]
