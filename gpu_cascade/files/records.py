"""Recorded readings: a long or a wide table, arrival times, or a stack of frames."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tokenize import TokenError

import numpy as np
import pandas as pd

from ..errors import InputError
from ..tensors import Array, Integers, Reals
from .layouts import Layout
from .tables import Table, has_offset, looks_like_dates, parse_dates, parse_times

_Cells = tuple[Integers, Reals, Table, str | None]
"""Each reading's site and time, a table with its `value`, and one time if they are dates."""

_FIRST_DAY = -719_162  # of the year 1
_YEAR_AND_PERIOD = re.compile(r"(19|20)\d\d[0-5]\d")


class Rows:
    """The frames of a table's cells, made one at a time."""

    def __init__(
        self,
        shape: Sequence[int],
        places: Integers,
        frames: Integers,
        values: Reals,
        lines: Integers,
    ) -> None:
        self.shape, self.places, self.values, self.lines = shape, places, values, lines
        self.rows = np.split(frames.argsort(kind="stable"), np.bincount(frames).cumsum()[:-1])

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: int) -> Reals:
        frame, rows = np.full(self.shape, np.nan), self.rows[index]
        frame.flat[self.places[rows]] = self.values[rows]
        return frame

    def line(self, index: int, place: Sequence[int]) -> int:
        rows = self.rows[index]
        return int(
            self.lines[rows[self.places[rows] == np.ravel_multi_index(place, self.shape)][0]]
        )


@dataclass(frozen=True, eq=False)
class Record:
    label: Path | str | None
    """What messages call its file or table; None for arrays."""
    frames: Rows | np.ndarray
    """Without `times`, it is one frame, of arrival times."""
    times: Sequence[float] | None
    date: str | None = None
    """One of the times as written, if they are dates. They are then days since 1970."""
    exposure: "Rows | Array | float | None" = None

    def parse_onset(self, onset: object) -> float:
        """On the record's own scale of time."""
        text = str(onset)
        if self.date is None:
            try:
                time = float(onset)  # type: ignore[arg-type]
            except (TypeError, ValueError):
                raise InputError(
                    f"the times are numbers, so --onset must be one: {text!r}"
                ) from None
            check_periods([time, *(self.times or ())])
            return time
        if not text or not looks_like_dates([text]) or np.isnan(day := parse_dates([text])[0][0]):
            raise InputError(
                f"the times are dates, so --onset must be one, as YYYY-MM-DD: {text!r}"
            )
        if has_offset(self.date) and not (has_offset(text) or text.endswith(("Z", "+00:00"))):
            raise InputError(f"the times have a zone, as in {self.date}, so --onset needs one too")
        return float(day)

    def origin(self, place: Sequence[int]) -> str:
        """Where the reading at (frame, *site) stands."""
        if isinstance(self.frames, Rows):
            return f"{self.label}, line {self.frames.line(place[0], place[1:])}"
        return f"{self.label}, frame {place[0]}, site ({', '.join(map(str, place[1:]))})"


def as_dates(days: Reals) -> pd.DatetimeIndex:
    return pd.to_datetime(np.round(np.maximum(days, _FIRST_DAY) * 86400).astype(np.int64), unit="s")


def check_periods(times: Sequence[float]) -> None:
    weeks = sorted(set(times))
    if (
        weeks[0] == 1
        and weeks[-1] in (52, 53)
        and np.diff(weeks).max() > 8 * np.median(np.diff(weeks))
    ):
        raise InputError("the times seem to be weeks that start again at New Year; use dates")
    codes = [f"{time:.10g}" for time in times]
    if all(map(_YEAR_AND_PERIOD.fullmatch, codes)) and len({code[:4] for code in codes}) > 1:
        raise InputError(
            f"times like {codes[-1]} seem to join a year to a week or month, "
            "so they jump at New Year; use dates, or count the periods"
        )


def read_stack(path: Path) -> np.ndarray:
    try:
        stack = np.lib.format.open_memmap(path, "r")  # maps the file, and never unpickles
    except (ValueError, TokenError) as error:
        raise InputError(f"{path} is not a whole .npy array of numbers: {error}") from None
    if not 2 <= stack.ndim <= 4 or not stack.size or stack.dtype.kind not in "biuf":
        raise InputError(
            f"{path} must hold real numbers, with a time axis and then 1 to 3 lattice axes; "
            f"it holds {stack.dtype} with shape {stack.shape}"
        )
    return stack


def read_record(table: Table, layout: Layout, exposure: str | None) -> Record:
    """`exposure` names a column of a long table, or of the sites."""
    exposure = exposure and exposure.strip().lower()
    is_long = "site" in table and "time" in table
    if is_long and "value" not in table:
        return _arrivals(table, layout, exposure)
    sites, times, cells, date = (_long if is_long else _wide)(table, layout)
    values = cells.numbers("value")
    stamps, frames = np.unique(times, return_inverse=True)
    check_periods(stamps.tolist())

    rows = partial(Rows, layout.space.shape, layout.places[sites], frames, lines=cells.lines)
    if is_long and exposure and exposure in table:
        exposures: Rows | Reals | None = rows(_exposures(table, exposure, values))
    else:
        exposures = site_exposure(layout, exposure)
    return Record(table.path, rows(values), stamps.tolist(), date, exposures)


def site_exposure(layout: Layout, name: str | None) -> Reals | None:
    if name is None:
        return None
    if layout.table is None or name.lower() not in layout.table:
        raise InputError(f"neither the readings nor the sites have a column {name!r} of exposures")
    field = np.ones(layout.space.shape)
    field.flat[layout.places] = _exposures(layout.table, name.lower(), np.zeros(1))
    return field


def _exposures(table: Table, name: str, values: Reals) -> Reals:
    """A row that has no reading, or a count of 0, may have none."""
    found = table.numbers(name)
    is_idle = np.isnan(values) | ((values == 0) & (found == 0))
    table.refuse(~((found > 0) & (found < np.inf) | is_idle), name, "is not an exposure above 0")
    return found


def sites_of(table: Table, layout: Layout) -> Integers:
    codes, names = table.distinct("site")
    where = "the sites" if layout.table is None else layout.table.path
    table.refuse((sites := layout.find(names)[codes]) < 0, "site", f"is not in {where}")
    return sites


def _long(table: Table, layout: Layout) -> _Cells:
    sites, (times, is_dated) = sites_of(table, layout), table.times("time")
    table.refuse_repeats([sites, times], "site and time")
    return sites, times, table, table.text("time").iloc[0] if is_dated else None


def _wide(table: Table, layout: Layout) -> _Cells:
    """A row for each time and a column for each site, or the other way round."""
    key = "time" if "time" in table else "site"
    headings, cells = table.others(key, *layout.axes if key == "site" else ())
    if key == "time":
        sites, (times, is_dated) = layout.find(headings), table.times("time")
        if (sites < 0).any() or not len(sites):
            stray = headings[sites.argmin()] if len(sites) else ""
            raise InputError(
                f"{table.path} has no column site, so it is read as wide, but its column {stray!r} "
                "is not a site; --columns names others"
            )
        table.refuse_repeats([times], "time")
        date, pairs = table.text("time").iloc[0], np.broadcast_arrays(sites, times[:, None])
    else:
        sites = sites_of(table, layout)
        table.refuse_repeats([sites], "site")
        times, is_dated, complaint = parse_times(headings)
        if np.isnan(times).any() or not len(times):
            stray = headings[np.isnan(times).argmax()] if len(times) else ""
            raise InputError(
                f"{table.path} has no column time, so it is read as wide, but its column {stray!r} "
                f"{complaint}; --columns names others"
            )
        date, pairs = headings[0], np.broadcast_arrays(sites[:, None], times)
    if len(set(sites if key == "time" else times)) < len(headings):
        raise InputError(
            f"{table.path} has two columns for one {'site' if key == 'time' else 'time'}"
        )
    return pairs[0].ravel(), pairs[1].ravel(), cells, date if is_dated else None


def _arrivals(table: Table, layout: Layout, exposure: str | None) -> Record:
    """A site that has no row, or no time, was not reported."""
    sites, others = sites_of(table, layout), table.others("site", "time", *layout.axes)[0]
    if exposure or (others and (len(set(sites)) < len(sites) or table.text("time").nunique() == 1)):
        raise InputError(
            f"{table.path} has no column value; name it, as in "
            f"--columns value={(others or ['cases'])[0]}. If each row is a case, give --line-list"
        )
    table.refuse_repeats(
        [sites], "site, in a table of arrival times; if each row is a case, give --line-list"
    )
    times, is_dated = table.times("time", may_miss=True)
    check_periods(np.unique(times[~np.isnan(times)]).tolist())
    frame = np.full(layout.space.shape, np.nan)
    frame.flat[layout.places[sites]] = times
    return Record(
        table.path, frame, None, table.text("time")[~np.isnan(times)].iloc[0] if is_dated else None
    )
