"""Text tables as people save them. Every complaint names the file and the line."""

import csv
import gzip
import re
import warnings
import zlib
from collections.abc import Sequence
from io import BytesIO
from itertools import islice, product
from pathlib import Path
from typing import Any
from unicodedata import normalize

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pandas.tseries.api import guess_datetime_format

from ..devices import require_memory
from ..errors import InputError

SEPARATORS = "\t", ";", "|", ",", " "
COMMENT = re.compile(r"^[#%]([#% \t].*)?$", re.M)
_HEADER_WITHIN = 50
_BYTES_A_BYTE = 12  # of memory, for a file being read
_MISSING = "", "na", "n/a", "#n/a", "nan", "null", "none"
_TRUTHS = {"true": "1", "yes": "1", "false": "0", "no": "0"}


def read_text(path: Path) -> str:
    """All of a UTF-8 file, which is gzipped if its name ends in .gz."""
    is_packed = path.suffix.lower() == ".gz"
    require_memory(f"reading {path}", path.stat().st_size * _BYTES_A_BYTE * (3 if is_packed else 1))
    try:
        with (gzip.open if is_packed else open)(path, "rt", encoding="utf-8-sig") as file:
            return file.read()
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text; save a table as CSV in UTF-8") from None
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"{path} is not a whole gzip file: {error}") from None


def read_table(path: Path, wanted: Sequence[str], text: str | None = None) -> "Table":
    """The rows below the first line that names all the wanted columns."""
    text, closest = read_text(path) if text is None else text, list(wanted)
    for (number, line), separator in product(enumerate(first_lines(text)), SEPARATORS):
        names = {name.lower() for name in split_cells(line, separator)}
        closest = min(closest, [name for name in wanted if name not in names], key=len)
        if not closest:
            return Table(path, text, number, separator, len(wanted))
    raise InputError(
        f"{path} needs a header line with the columns {', '.join(wanted)}; "
        f"it lacks {', '.join(closest)}"
    )


def first_lines(text: str) -> list[str]:
    """Those among which a header is looked for."""
    return [line[0] for line in islice(re.finditer("^.*", text, re.M), _HEADER_WITHIN)]


def split_cells(line: str, separator: str) -> list[str]:
    """A space as the separator stands for any run of blanks."""
    line = line.expandtabs(1).strip() if separator == " " else line
    cells = next(
        csv.reader([line[: csv.field_size_limit()]], delimiter=separator, skipinitialspace=True)
    )
    return [normalize("NFC", cell.strip()) for cell in cells]


def is_named(pattern: str, name: str) -> bool:
    """Whether a heading matches, whatever its case, spaces and punctuation."""
    return bool(re.fullmatch(pattern, re.sub(r"[\W_]", "", name.lower())))


class Table:
    """The rows of a text from line `skipped`, which is the header unless `names` are given."""

    def __init__(
        self,
        path: Path,
        text: str,
        skipped: int,
        separator: str,
        needed: int,
        names: Sequence[str] = (),
    ) -> None:
        self.path, self.separator = path, separator
        try:
            cells = pd.read_csv(
                BytesIO(text.encode()),
                sep=r"\s+" if separator == " " else separator,
                skiprows=skipped,
                header=None,
                dtype=object,
                na_filter=False,
                skip_blank_lines=False,
                skipinitialspace=True,
            )
        except pd.errors.ParserError as error:
            cause = str(error).rpartition("error: ")[2].strip()
            raise InputError(f"{path}: {cause}; look for a stray separator or quote") from None
        cells = cells.apply(_tidy)
        headings = [*names, *range(cells.shape[1])] if names else cells.iloc[0].str.lower()
        cells.columns, cells.index = pd.Index(headings[: cells.shape[1]]), cells.index + skipped + 1
        is_header = (cells == cells.iloc[0].tolist()).all(axis=1) & (not names)  # files get joined
        self._rows = cells[(cells != "").any(axis=1) & ~is_header]
        self.lines: NDArray[np.int64] = self._rows.index.to_numpy()
        if not len(self.lines):
            raise InputError(f"{path} has no rows below its header")
        is_short = (self._rows == "").any(axis=1)
        if separator == " " and cells.shape[1] > needed and is_short.any():  # gaps shift the rest
            raise InputError(f"{path}, line {is_short.idxmax()} has too few cells in its row")

    @property
    def names(self) -> list[str]:
        return list(map(str, self._rows.columns))

    def __contains__(self, name: str) -> bool:
        return name in self._rows.columns

    def distinct(self, name: str) -> tuple[NDArray[Any], "pd.Index[str]"]:
        """A column as a code for each row, and the text that each code stands for."""
        if (count := list(self._rows.columns).count(name)) != 1:
            raise InputError(f"{self.path} has {count} columns named {name}")
        codes, used = pd.factorize(self._rows[name].cat.codes)
        return codes, self._rows[name].cat.categories[used]

    def text(self, name: str) -> "pd.Series[str]":
        codes, cells = self.distinct(name)
        return pd.Series(cells[codes], self._rows.index)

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
        codes, uniques = self.distinct(name)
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
        codes, cells = self.distinct(name)
        if not looks_like_dates(list(cells)):
            values = self.numbers(name)
            self.refuse(np.isinf(values), name, "is not finite")
            return values, False
        days, complaint = parse_dates(list(cells))
        self.refuse(np.isnan(days)[codes], name, complaint)
        return days[codes], True


def _tidy(column: "pd.Series[Any]") -> "pd.Series[Any]":
    """Trim and normalise each distinct cell once. Cells that a short row lacks are empty."""
    codes, distinct = column.fillna("").factorize()
    merged, cells = pd.Index(distinct, dtype=str).str.strip().str.normalize("NFC").factorize()
    return pd.Series(pd.Categorical.from_codes(merged[codes], pd.Index(cells), validate=False))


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
