"""Several rules or estimators on the same trials: their columns of results, and their table."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from ..intervals import Result, summary_row

if TYPE_CHECKING:
    import pandas as pd


def part_of[Column](columns: Mapping[str, Column], label: object) -> dict[str, Column]:
    """The columns of one rule or estimator. A run names them as in "0.source"."""
    prefix = f"{label}."
    return {name.removeprefix(prefix): x for name, x in columns.items() if name.startswith(prefix)}


def summary_table[Label](
    heading: str, results: Mapping[Label, Result], level: float
) -> "pd.DataFrame":
    """A row for each result, with its label in the column `heading`."""
    import pandas as pd

    return pd.DataFrame([{heading: label} | summary_row(x, level) for label, x in results.items()])
