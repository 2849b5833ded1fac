"""Recorded readings and their sites, laid out on a lattice."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from math import prod
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ..devices import require_memory
from ..errors import InputError
from .output import point
from .tables import Table, has_offset, looks_like_dates, parse_dates, read_table

_AXES = "layer", "row", "col"
_SITE_BYTES = 64
_YEAR_AND_PERIOD = re.compile(r"(19|20)\d\d[0-5]\d")


@dataclass(frozen=True)
class Grid:
    """A lattice, and if a table lists them, the names of the cells that are sites."""

    shape: tuple[int, ...]
    corner: tuple[int, ...]  # the user's coordinates of the first cell
    cells: "pd.Series[int] | None" = None  # site -> flat place
    north_is_up: bool = False  # whether latitude rises with the row

    @property
    def axes(self) -> tuple[str, ...]:
        return _AXES[-len(self.shape) :]

    def mask(self) -> NDArray[np.bool_] | None:
        if self.cells is None:
            return None
        mask = np.zeros(self.shape, bool)
        mask.flat[self.cells.to_numpy()] = True
        return mask

    def position(self, place: Sequence[float]) -> list[float]:
        """A point of the lattice in the user's coordinates."""
        return [x + first for x, first in zip(place, self.corner, strict=True)]

    def names(self, places: NDArray[Any]) -> list[Any]:
        """The site at each of the places [n, ndim]: its name, or else its coordinates."""
        if self.cells is None:
            return list(places.tolist())
        flat = np.ravel_multi_index(tuple(places.T), self.shape)
        return list(self.cells.index[pd.Index(self.cells).get_indexer(pd.Index(flat))])

    @staticmethod
    def label(name: str | list[int]) -> str:
        return name if isinstance(name, str) else point(name)


class _TableFrames:
    """The frames of a long table, made one at a time."""

    def __init__(self, table: Table, grid: Grid, cells: NDArray[Any], frames: NDArray[Any]) -> None:
        self.shape, self.cells, self.values = grid.shape, cells, table.numbers("value")
        self.lines, order = table.lines, frames.argsort(kind="stable")
        self.rows = np.split(order, np.bincount(frames).cumsum()[:-1])

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: int) -> NDArray[np.float64]:
        frame, rows = np.full(self.shape, np.nan), self.rows[index]
        frame.flat[self.cells[rows]] = self.values[rows]
        return frame

    def line(self, index: int, place: Sequence[int]) -> int:
        rows = self.rows[index]
        return int(self.lines[rows[self.cells[rows] == np.ravel_multi_index(place, self.shape)][0]])


@dataclass(frozen=True)
class Record:
    path: Path
    grid: Grid
    frames: "_TableFrames | NDArray[Any]"
    times: Sequence[float]
    date: str | None = None  # one of the times as written, if they are dates

    def parse_onset(self, text: str) -> float:
        """The onset on the record's own scale of time."""
        if self.date is None:
            try:
                onset = float(text)
            except ValueError:
                raise InputError(
                    f"the times are numbers, so --onset must be one: {text!r}"
                ) from None
            codes = [f"{time:.10g}" for time in (onset, *self.times)]
            if (
                all(map(_YEAR_AND_PERIOD.fullmatch, codes))
                and len({code[:4] for code in codes}) > 1
            ):
                raise InputError(
                    f"times like {codes[-1]} seem to join a year to a week or month, "
                    "so they jump at New Year; use dates, or count the periods"
                )
            return onset
        if not text or not looks_like_dates([text]) or np.isnan(day := parse_dates([text])[0][0]):
            raise InputError(
                f"the times are dates, so --onset must be one, as YYYY-MM-DD: {text!r}"
            )
        if has_offset(self.date) and not (has_offset(text) or text.endswith(("Z", "+00:00"))):
            raise InputError(f"the times have a zone, as in {self.date}, so --onset needs one too")
        return float(day)

    def origin(self, place: Sequence[int]) -> str:
        """Where in the file the reading at (frame, *site) stands."""
        if isinstance(self.frames, _TableFrames):
            return f"{self.path}, line {self.frames.line(place[0], place[1:])}"
        return f"{self.path}, frame {place[0]}, site {point(place[1:])}"


def read_record(signals: Path, sites: Path | None) -> Record:
    if signals.suffix.lower() == ".npy":
        stack = _read_stack(signals)
        shape = stack.shape[1:]
        grid = _read_grid(sites, shape) if sites else Grid(shape, (0,) * len(shape))
        return Record(signals, grid, stack, range(len(stack)))

    table = read_table(signals, ["site", "time", "value"])
    if sites is None:
        raise InputError("a table of readings needs --sites, a table of site, row and col")
    grid = _read_grid(sites)
    assert grid.cells is not None
    listed = grid.cells.index.get_indexer(pd.Index(table.text("site")))
    table.refuse(listed < 0, "site", f"is not in {sites}")
    stamps, dated = table.times("time")
    table.refuse_repeats([listed, stamps], "site and time")
    times, numbers = np.unique(stamps, return_inverse=True)
    frames = _TableFrames(table, grid, grid.cells.to_numpy()[listed], numbers)
    return Record(
        signals, grid, frames, times.tolist(), table.text("time").iloc[0] if dated else None
    )


def _read_stack(path: Path) -> NDArray[Any]:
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


def _read_grid(path: Path, shape: tuple[int, ...] | None = None) -> Grid:
    """The box around the listed sites, or their places in a stack of frames of `shape`."""
    table = read_table(path, ["site", "row", "col"])
    axes, columns = [axis for axis in _AXES if axis in table], []
    if shape and len(shape) != len(axes):
        raise InputError(f"{path} gives {len(axes)} coordinates, but frames have shape {shape}")
    for number, axis in enumerate(axes):
        values = table.numbers(axis)
        table.refuse(
            ~(np.abs(values) < 2**53) | (values != values.round()), axis, "is not a whole number"
        )
        if shape:
            table.refuse(
                (values < 0) | (values >= shape[number]), axis, f"is outside the frames {shape}"
            )
        columns.append(values.astype(np.int64))
    table.refuse(table.text("site") == "", "site", "is missing")
    table.refuse(table.text("site").str.lower() == "total", "site", "looks like a row of sums")
    table.refuse_repeats([table.text("site")], "site")
    table.refuse_repeats(columns, "cell")

    corner = tuple(0 if shape else int(column.min()) for column in columns)
    places = tuple(column - first for column, first in zip(columns, corner, strict=True))
    shape = shape or tuple(int(column.max()) + 1 for column in places)
    require_memory(f"the lattice {shape} around the sites in {path}", _SITE_BYTES * prod(shape))
    cells = pd.Series(np.ravel_multi_index(places, shape), pd.Index(table.text("site")))
    return Grid(shape, corner, cells, _rises_northwards(table, columns[-2]))


def _rises_northwards(table: Table, rows: NDArray[Any]) -> bool:
    if "lat" not in table:
        return False
    ends = table.text("lat").iloc[[int(rows.argmin()), int(rows.argmax())]].str.replace(",", ".")
    first, last = pd.to_numeric(ends, errors="coerce")
    return bool(last > first)
