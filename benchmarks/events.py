"""Seven real outbreaks with an accepted origin, and windows that start at points through each."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd


class Event(NamedTuple):
    name: str
    folder: str
    file: str
    time: str
    origin: str
    options: dict[str, Any]


EVENTS = [
    Event("Lanternfly", "lanternfly_us_2014", "signals.csv", "time", "r121c405", {}),
    Event("COVID-19", "covid_italy_2020", "signals.csv", "time", "LO", {"cumulative": True}),
    Event("Rabies", "rabies_connecticut_1991", "arrivals.csv", "time", "town118", {}),
    Event("Ebola", "ebola_west_africa_2014", "cases.csv", "date", "Gueckedou", {}),
    Event("Seals", "seals_north_sea_2002", "totals.csv", "day", "DK.Kat", {"cumulative": True}),
    Event("Gypsy moth", "gypsy_moth_us_1900", "arrivals.csv", "year", "25017", {}),
    Event(
        "Measles",
        "measles_hagelloch_1861",
        "cases.csv",
        "date",
        "house26",
        {"line_list": True, "columns": {"site": "house"}},
    ),
]
STARTS = 0, 0.1, 0.2, 0.35, 0.5, 0.7
"""As shares of a record's distinct times."""

_OTHERS = {  # windows that end early, or are known to be hard
    "COVID-19": [(0, 5 / 66), (0, 14 / 66), (21 / 66,), (35 / 66,)],
    "Ebola": [(0, 20 / 98), (0, 45 / 98), (45 / 98,)],
    "Seals": [(100 / 268,)],
}


class Window(NamedTuple):
    event: Event
    first: object
    last: object
    readings: pd.DataFrame
    sites: pd.DataFrame


def window(data: Path, event: Event, start: float, stop: float = 1) -> Window:
    """A site that was reached before a window of arrival times gets that window's first time."""
    readings, sites = (
        pd.read_csv(
            data / "events" / event.folder / file, keep_default_na=False, dtype={"place": str}
        )
        for file in (event.file, "sites.csv")
    )
    sites = sites.rename(columns={"place": event.options.get("columns", {}).get("site", "place")})
    times = readings[event.time]
    first, last = (x := np.sort(times.unique()))[[round(k * (len(x) - 1)) for k in (start, stop)]]
    if event.file == "arrivals.csv":
        readings[event.time] = times = times.clip(lower=first)
    return Window(event, first, last, readings[times.between(first, last)], sites)


def windows(data: Path) -> Iterator[Window]:
    for event in EVENTS:
        for shares in *((start,) for start in STARTS), *_OTHERS.get(event.name, ()):
            yield window(data, event, *shares)
