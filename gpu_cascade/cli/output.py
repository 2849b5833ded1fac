"""Writing answers to a terminal."""

import json
import logging
import sys
from collections.abc import Iterable, Sequence
from math import isfinite
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..errors import printable as printable

if TYPE_CHECKING:
    import pandas as pd

Row = dict[str, Any]
"""Named values of any kind: a row of a table, a JSON object, or arguments to pass on."""

_LISTED = 8


def note(text: str) -> None:
    print(f"note: {printable(text)}", file=sys.stderr)


class Notes(logging.Handler):
    """Prints what the library logs as notes."""

    def emit(self, record: logging.LogRecord) -> None:
        note(record.getMessage())


def as_cell(text: str) -> str:
    """Text that a spreadsheet will not run as a formula."""
    is_formula = text.startswith(("=", "+", "-", "@", "\t", "\r")) and not text[1:].isdecimal()
    return f"'{text}" if is_formula else text


def point(coordinates: Iterable[float]) -> str:
    texts = (str(x) if isinstance(x, int) else f"{x:.2f}" for x in coordinates)
    return f"({', '.join(texts)})"


def sides(shape: Sequence[int]) -> str:
    return " x ".join(map(str, shape))


def heading(name: object) -> str:
    return str(name).replace("_", " ")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def ties(count: int, noun: str) -> str:
    """What follows an estimate that others are as good as."""
    return f" (one of {counted(count, noun)} that tie)" * (count > 1)


def credible_line(names: Sequence[str], noun: str) -> str:
    listed = ", ".join(map(printable, names[:_LISTED])) + ", ..." * (len(names) > _LISTED)
    return f"90% credible set, {counted(len(names), noun)}: {listed}"


def save_csv(table: "pd.DataFrame | list[Row]", path: Path) -> None:
    import pandas as pd

    pd.DataFrame(table).to_csv(path, index=False, compression=None)


def print_json(answer: Row) -> None:
    print(json.dumps(_with_nulls(answer)))


def _with_nulls(value: object) -> object:
    """JSON has no NaN."""
    if isinstance(value, dict):
        return {key: _with_nulls(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_with_nulls, value))
    return None if isinstance(value, float) and not isfinite(value) else value


def print_table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    from rich.console import Console
    from rich.table import Column, Table

    table = Table(*(Column(heading, justify="right") for heading in headings), box=None)
    for row in rows:
        table.add_row(*row)
    # Wider than any table, so that no cell is cut short to fit a terminal or a log.
    Console(markup=False, highlight=False, emoji=False, width=10**4).print(table)
