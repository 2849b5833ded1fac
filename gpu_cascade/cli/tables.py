"""Text tables as people save them. Every complaint names the file and the line."""

import re
import warnings
from collections.abc import Iterable, Sequence
from itertools import islice, product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pandas.tseries.api import guess_datetime_format

from ..errors import InputError

_HEADER_WITHIN = 50
_SEPARATORS = ",", ";", "\t", "|", " "
_MISSING = "", "na", "n/a", "#n/a", "nan", "null", "none"
_TRUTHS = {"true": "1", "yes": "1", "false": "0", "no": "0"}


class Table:
    """The rows below the first line that names all the wanted columns, as text."""

    def __init__(self, path: Path, wanted: Sequence[str]) -> None:
        self.path = path
        try:
            with path.open(encoding="utf-8-sig") as file:
                skipped, self.separator = self._find_header(islice(file, _HEADER_WITHIN), wanted)
            cells = pd.read_csv(
                path,
                sep=r"\s+" if self.separator == " " else self.separator,
                skiprows=skipped,
                header=None,
                dtype=str,
                na_filter=False,
                skip_blank_lines=False,
                skipinitialspace=True,
            )
        except UnicodeDecodeError:
            raise InputError(f"{path} is not UTF-8 text; save a table as CSV in UTF-8") from None
        except pd.errors.ParserError as error:
            cause = str(error).rpartition("error: ")[2].strip()
            raise InputError(f"{path}: {cause}; look for a stray separator or quote") from None
        cells = cells.apply(_tidy)
        cells.columns, cells.index = pd.Index(cells.iloc[0].str.lower()), cells.index + skipped + 1
        self._rows = cells[(cells != "").any(axis=1)].iloc[1:]
        self.lines: NDArray[np.int64] = self._rows.index.to_numpy()
        if not len(self.lines):
            raise InputError(f"{path} has no rows below its header")
        if self.separator == " " and cells.shape[1] > len(wanted):  # a gap would shift the others
            self.refuse((self._rows == "").any(axis=1), wanted[0], "has too few cells in its row")

    def _find_header(self, lines: Iterable[str], wanted: Sequence[str]) -> tuple[int, str]:
        closest = list(wanted)
        for (number, line), separator in product(enumerate(lines), _SEPARATORS):
            names = {name.strip().strip('"').strip().lower() for name in line.split(separator)}
            closest = min(closest, [name for name in wanted if name not in names], key=len)
            if not closest:
                return number, separator
        raise InputError(
            f"{self.path} needs a header line with the columns {', '.join(wanted)}; "
            f"it lacks {', '.join(closest)}"
        )

    def __contains__(self, name: str) -> bool:
        return name in self._rows.columns

    def text(self, name: str) -> "pd.Series[str]":
        if (count := list(self._rows.columns).count(name)) != 1:
            raise InputError(f"{self.path} has {count} columns named {name}")
        return self._rows[name]

    def refuse(self, wrong: Any, name: str, complaint: str) -> None:
        """Complain about the first row that is marked wrong, if any is."""
        if len(rows := np.flatnonzero(wrong)):
            cell, line = self.text(name).iloc[rows[0]], self.lines[rows[0]]
            raise InputError(f"{self.path}, line {line}: {name} {cell[:60]!r} {complaint}")

    def refuse_repeats(self, keys: Sequence[Any], what: str) -> None:
        table = pd.DataFrame(dict(enumerate(map(np.asarray, keys))))
        if len(repeats := np.flatnonzero(table.duplicated())):
            first = (table == table.iloc[repeats[0]]).all(axis=1).to_numpy().argmax()
            lines = f"lines {self.lines[first]} and {self.lines[repeats[0]]}"
            raise InputError(f"{self.path}, {lines}: duplicate rows for one {what}")

    def numbers(self, name: str) -> NDArray[np.float64]:
        """A column of numbers, with NaN where a cell is empty or says NA."""
        codes, uniques = self.text(name).factorize()
        cells = pd.Series(uniques).str.lower().replace(_TRUTHS).str.replace("\N{MINUS SIGN}", "-")
        for mark in ",." if self.separator == ";" else ",":
            marked = cells.str.contains(mark, regex=False).to_numpy()
            if cells[marked].str.fullmatch(rf"-?[1-9]\d{{0,2}}([{mark}]\d{{3}})+").all():
                complaint = f"is ambiguous: its {mark!r} may mark thousands or decimals"
                self.refuse(marked[codes], name, complaint)
        if not cells.str.contains(".", regex=False).any():
            cells = cells.str.replace(",", ".")
        values = pd.to_numeric(cells, errors="coerce").to_numpy(float)
        self.refuse(
            (np.isnan(values) & ~cells.isin(_MISSING).to_numpy())[codes], name, "is not a number"
        )
        return values[codes]

    def times(self, name: str) -> tuple[NDArray[np.float64], bool]:
        """A column of numbers or of dates, which become days since 1970; and whether of dates."""
        self.refuse(self.text(name).str.lower().isin(_MISSING), name, "is missing")
        codes, cells = self.text(name).factorize()
        if not looks_like_dates(list(cells)):
            values = self.numbers(name)
            self.refuse(np.isinf(values), name, "is not finite")
            return values, False
        days, complaint = parse_dates(list(cells))
        self.refuse(np.isnan(days)[codes], name, complaint)
        return days[codes], True


def _tidy(column: "pd.Series[Any]") -> "pd.Series[Any]":
    """Trim and normalise each distinct cell once. Cells that a short row lacks are empty."""
    codes, cells = column.fillna("").factorize()
    return pd.Series(pd.Index(cells).str.strip().str.normalize("NFC")[codes])


def has_offset(cell: str) -> bool:
    """Whether a time of day carries an offset from UTC that is not zero."""
    return bool(re.search(r":\d\d(\.\d+)? ?[-+](?!00:?(00)?$)\d\d(:?\d\d)?$", cell))


def looks_like_dates(cells: list[str]) -> bool:
    """Whether the first is no plain number, or all are written like 20200131."""
    compact = r"(19|20)\d\d(0[1-9]|1[0-2])[0-3]\d"
    number = r"[-+]?\d*[.,]?\d*(e[-+]?\d+)?"
    return not re.fullmatch(number, cells[0], re.I) or all(re.fullmatch(compact, c) for c in cells)


def parse_dates(cells: list[str]) -> tuple[NDArray[np.float64], str]:
    """Days since 1970, with NaN for any cell that cannot be read for certain, and why not."""
    spellings = {"ISO8601"}
    with warnings.catch_warnings(action="ignore"):  # pandas warns when one order is impossible
        for cell, day_first in product({cells[0], max(cells, key=len)}, (False, True)):
            spelling = guess_datetime_format(cell, dayfirst=day_first) or "ISO8601"
            spellings.add(spelling if not re.match("%Y.?%d", spelling) else "ISO8601")
    readings = np.array([_days(cells, spelling) for spelling in sorted(spellings)])
    unread = np.isnan(readings).sum(1)
    best = readings[unread == unread.min()]
    if unread.min():
        return best[0], "cannot be read as a number or a date; write dates as YYYY-MM-DD"
    agreed = np.where((best == best[0]).all(0), best[0], np.nan)
    return agreed, "is ambiguous: the day or the month may come first; write dates as YYYY-MM-DD"


def _days(cells: list[str], spelling: str) -> NDArray[np.float64]:
    dates = pd.to_datetime(cells, format=spelling, errors="coerce", utc=True)
    return ((dates - pd.Timestamp(0, tz="UTC")) / pd.Timedelta(days=1)).to_numpy(float)
