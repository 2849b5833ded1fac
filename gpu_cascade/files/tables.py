"""Text tables as people save them. Every complaint names the file and the line."""

import csv
import gzip
import logging
import re
import warnings
import zlib
from collections.abc import Iterator, Mapping, Sequence
from copy import copy
from io import BytesIO
from itertools import islice, product
from pathlib import Path
from unicodedata import normalize

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from pandas.tseries.api import guess_datetime_format

from ..errors import InputError
from ..kernels.limits import require_memory
from ..tensors import Integers

SEPARATORS = "\t", ";", "|", ",", " "
COMMENT = re.compile(r"^[#%]([#% \t].*)?$", re.M)
_HEADER_WITHIN = 50
_BYTES_A_BYTE = 22  # of memory, for a file being read
_MISSING = "", "na", "n/a", "#n/a", "nan", "null", "none"
_TRUTHS = {"true": "1", "yes": "1", "false": "0", "no": "0"}

note = logging.getLogger("gpu_cascade").warning
"""Says how a doubtful part of a file was read. The command prints these notes."""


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


def read_table(path: Path, wanted: Sequence[str], text: str) -> "Table":
    """The rows below the first line that names all the wanted columns."""
    closest = list(wanted)
    for number, separator, cells in possible_headers(text):
        names = set(map(str.lower, cells))
        closest = min(closest, [name for name in wanted if name not in names], key=len)
        if not closest:
            return parse_table(path, text, number, separator, len(wanted))
    raise InputError(
        f"{path} needs a header line with the columns {', '.join(wanted)}; "
        f"it lacks {', '.join(closest)}"
    )


def possible_headers(text: str) -> Iterator[tuple[int, str, list[str]]]:
    """The number of each of the first lines, with each separator and the cells that it gives."""
    for (number, line), separator in product(enumerate(first_lines(text)), SEPARATORS):
        yield number, separator, split_cells(line, separator)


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


def parse_table(
    path: Path, text: str, skipped: int, separator: str, needed: int, names: Sequence[str] = ()
) -> "Table":
    """The rows of a text from line `skipped`, which is the header unless `names` are given."""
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
    return Table(path, cells, skipped, separator, needed, names)


class Table:
    """Cells of text, whose first row is the header unless `names` are given."""

    def __init__(
        self,
        path: Path | str,
        cells: pd.DataFrame,
        skipped: int = 0,
        separator: str = ",",
        needed: int = 0,
        names: Sequence[str] = (),
    ) -> None:
        self.path, self.separator = path, separator
        codes, self._texts = _tidy(cells)
        self._headings = list(self._texts[codes[0]])
        given = [*names, *map(str, cells.columns)] if names else map(str.lower, self._headings)
        self.names = list(given)[: codes.shape[1]]
        is_empty = np.asarray(self._texts == "")[codes]
        is_header = (codes == codes[0]).all(1) & (not names)  # files get joined
        rows = np.flatnonzero(~(is_empty.all(1) | is_header))
        self._codes, self.lines = codes[rows], rows + skipped + 1
        if not len(rows):
            raise InputError(f"{path} has no rows below its header")
        is_short = is_empty[rows].any(1)
        if separator == " " and codes.shape[1] > needed and is_short.any():  # gaps shift the rest
            line = self.lines[is_short.argmax()]
            raise InputError(f"{path}, line {line} has too few cells in its row")

    def __contains__(self, name: str) -> bool:
        return name in self.names

    def distinct(self, name: str) -> tuple[Integers, "pd.Index[str]"]:
        """A column as a code for each row, and the text that each code stands for."""
        (codes,), texts = self.distinct_among([name])
        return codes, texts

    def distinct_among(self, names: Sequence[str]) -> tuple[Integers, "pd.Index[str]"]:
        """The same for several columns, [columns, rows], with one code for one text."""
        for name in names:
            if (count := self.names.count(name)) != 1:
                raise InputError(f"{self.path} has {count} columns named {name}")
        codes, used = pd.factorize(self._codes.T[list(map(self.names.index, names))].ravel())
        return codes.reshape(len(names), -1), self._texts[used]

    def text(self, name: str) -> "pd.Series[str]":
        codes, cells = self.distinct(name)
        return pd.Series(cells[codes])

    def refuse(self, wrong: ArrayLike, name: str, complaint: str) -> None:
        """Complain about the first row that is marked wrong, if any is."""
        if len(rows := np.flatnonzero(wrong)):
            cell, line = self.text(name).iloc[rows[0]], self.lines[rows[0]]
            raise InputError(f"{self.path}, line {line}: {name} {cell[:60]!r} {complaint}")

    def refuse_repeats(self, keys: Sequence[ArrayLike], what: str) -> None:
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

    def times(self, name: str, may_miss: bool = False) -> tuple[NDArray[np.float64], bool]:
        """A column of numbers or of dates, which become days since 1970; and whether of dates."""
        codes, cells = self.distinct(name)
        is_missing = cells.str.lower().isin(_MISSING)
        self.refuse(is_missing[codes] & (not may_miss or is_missing.all()), name, "is missing")
        if not looks_like_dates(list(cells[~is_missing])):
            month = r"(\d\d|(19|20)\d\d)\.(0[1-9]|1[0-2])"
            if len(cells) > 3 and cells.str.fullmatch(month).all() and cells.str[:-3].nunique() > 1:
                self.refuse([True], name, "seems to hold a month; write dates as YYYY-MM-DD")
            values = self.numbers(name)
            self.refuse(np.isinf(values), name, "is not finite")
            return values, False
        days = np.full(len(cells), np.nan)
        days[~is_missing], complaint = parse_dates(list(cells[~is_missing]))
        self.refuse((np.isnan(days) & ~is_missing)[codes], name, complaint)
        return days[codes], True

    def rename(self, names: Mapping[str, str]) -> None:
        """A column that had one of the new names gives way."""
        displaced = {name: f"{name} (not used)" for name in names.values()}
        self.names = [(displaced | dict(names)).get(name, name) for name in self.names]

    def take(self, rows: Integers) -> "Table":
        part = copy(self)
        part._codes, part.lines = self._codes[rows], self.lines[rows]
        return part

    def put(self, name: str, cells: list[str]) -> None:
        """Add a column, to which any of the same name gives way."""
        self.rename({f"new {name}": name})
        codes, self._texts = pd.factorize(self._texts.append(pd.Index(cells)))
        self._codes = np.c_[self._codes, codes[-len(cells) :]]
        self.names, self._headings = [*self.names, name], [*self._headings, name]

    def others(self, *names: str) -> tuple[list[str], "Table"]:
        """The other headings as written, and their cells, row by row, as one column `value`."""
        is_filled = np.array((self._texts != "")[self._codes].any(0))
        kept = [k for k, x in enumerate(self.names) if x not in names and (x or is_filled[k])]
        cells = copy(self)
        cells.names, cells.lines = ["value"], self.lines.repeat(len(kept))
        cells._codes = self._codes[:, kept].reshape(-1, 1)
        return [self._headings[k] for k in kept], cells


def _tidy(cells: pd.DataFrame) -> tuple[Integers, "pd.Index[str]"]:
    """Codes, and each distinct cell trimmed and normalised."""
    codes, distinct = pd.factorize(cells.to_numpy(object).ravel("F"))
    merged, texts = pd.factorize(np.array([normalize("NFC", x.strip()) for x in distinct], object))
    return merged[codes].reshape(cells.shape, order="F"), pd.Index(texts, dtype=str)


def parse_times(cells: list[str]) -> tuple[NDArray[np.float64], bool, str]:
    """Numbers or dates with NaN for the others, whether they are dates, and what is wrong."""
    if cells and looks_like_dates(cells):
        days, complaint = parse_dates(cells)
        return days, True, complaint
    return pd.to_numeric(pd.Series(cells), errors="coerce").to_numpy(float), False, "is not a time"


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
