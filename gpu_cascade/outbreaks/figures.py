"""The figure of an outbreak: its map, its arrivals against distance, and its leading curves."""

from typing import TYPE_CHECKING, Any, cast

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure

from ..errors import printable
from ..files.layouts import Layout
from ..files.records import as_dates
from ..tensors import Integers, Reals, as_tensor

if TYPE_CHECKING:
    from .answers import Outbreak

_MARK, _SET = "#e8002d", "#ff9500"
_NEAREST, _MOST_BARS, _LEADING = 60, 15, 4


def draw_outbreak(found: "Outbreak") -> Figure:
    """Where there is no cascade, it shows only the readings."""
    if not found.is_cascade:
        rows = [["map", "curves"]]
        title = f"No cascade is evident: its probability is {found.cascade_probability:.2g}"
    else:
        rows = [["map", "near"], ["arrivals" if found.cascade_probability else "curves", "curves"]]
        title = f"Most probable source: {_label(found.estimate)}"
    figure = Figure((11, 4.2 * len(rows)), dpi=130, layout="constrained")
    panels = figure.subplot_mosaic(rows, height_ratios=[3, 2][: len(rows)])  # type: ignore[arg-type]
    drawers = {"map": _map, "near": _close_up, "arrivals": _arrivals, "curves": _curves}
    for letter, (name, axes) in zip("abcd", panels.items(), strict=False):
        axes.set_title(f"{letter}) {drawers[name](axes, found)}", loc="left", fontsize="medium")
        axes.spines[["top", "right"]].set_visible(False)
        for axis in axes.xaxis, axes.yaxis:
            if isinstance(axis.get_major_locator(), AutoDateLocator):
                axis.set_major_locator(dates := AutoDateLocator(minticks=3, maxticks=7))
                axis.set_major_formatter(ConciseDateFormatter(dates))
    figure.suptitle(title, parse_math=False)
    return figure


def _label(name: object) -> str:
    return printable(str(tuple(name) if isinstance(name, list) else name))


def _at_sites(found: "Outbreak") -> tuple[Reals, np.ndarray]:
    """The probabilities and the 90% set, in the order of the layout's sites."""
    probs, inside = (x.numpy().ravel() for x in (found.probs, found.credible_mask()))
    return probs[found.layout.places], inside[found.layout.places]


def _plane(layout: Layout) -> tuple[Reals, dict[str, Any]]:
    """Each site as (across, up), and the axes' settings. Layers lie on one another."""
    points, names = layout.lat_lon(), ["lat", "lon"]
    if points is None:
        points, names = np.asarray(layout.coordinates()), list(layout.axes)
    if len(names) == 1:
        return np.pad(points, [(0, 0), (0, 1)]), {"xlabel": names[0], "yticks": []}
    across, up = (0, 1) if "x" in names else (-1, -2)
    aspect = 1 / max(np.cos(np.radians(points[:, 0].mean())), 0.2) if "lat" in names else 1
    settings = {"xlabel": names[across], "ylabel": names[up], "aspect": aspect}
    return points[:, [across, up]], settings | {"yinverted": "row" in names}


def _dots(axes: Axes, found: "Outbreak", shown: np.ndarray, values: Reals, **style: Any) -> Any:
    """Some sites by their values, with the 90% set and the estimate marked."""
    (plane, settings), (probs, inside) = _plane(found.layout), _at_sites(found)
    size = float(np.clip(9000 / max(shown.sum(), 1), 0.3, 70))
    x, y = plane.T
    if found.is_cascade:
        axes.scatter(
            x[inside], y[inside], s=size * 2.2 + 2, c=_SET, label="90% set", rasterized=True
        )
        axes.plot(
            *plane[probs.argmax()], "o", c=_MARK, mfc="none", ms=15, mew=1.5, label="estimate"
        )
    is_blank = shown & np.isnan(values)
    axes.scatter(x[is_blank], y[is_blank], s=size / 2, c="0.85", lw=0, rasterized=True)
    order = np.flatnonzero(shown)[values[shown].argsort()]
    axes.set(**settings, adjustable="datalim")
    return axes.scatter(
        x[order], y[order], s=size, c=values[order], lw=0.3, rasterized=True, **style
    )


def _map(axes: Axes, found: "Outbreak") -> str:
    record, places = found.record, found.layout.places
    if record.times is None:
        values, name = np.ravel(record.frames)[places], "arrival, after the first"  # type: ignore[arg-type]
        values = values - np.nanmin(values)
    else:
        total, count = np.zeros((2, len(places)))
        for index in range(len(record.times)):
            frame = _frame(found, index, places)
            total, count = (
                total + np.where(np.isfinite(frame), frame, 0),
                count + np.isfinite(frame),
            )
        values, name = np.ma.divide(total, count).filled(np.nan), "mean reading"
    if found.layout.coordinates() is None:
        axes.hist(values[np.isfinite(values)], 30, color="0.6")
        axes.set(xlabel=name, ylabel="sites")
        return "The record"
    is_skewed = np.nanmin(values) >= 0 and np.nanmax(values) > 10 * (np.nanmedian(values) + 1)
    scale = "symlog" if is_skewed else "linear"
    dots = _dots(axes, found, np.ones(len(places), bool), values, cmap="viridis", norm=scale)
    axes.figure.colorbar(dots, shrink=0.8, label=name)
    if found.is_cascade:
        axes.legend(fontsize="small", markerscale=0.7)
    return "The record"


def _close_up(axes: Axes, found: "Outbreak") -> str:
    probs, inside = _at_sites(found)
    if found.layout.coordinates() is None:
        rows = found.table().head(_MOST_BARS)
        axes.barh(rows.index, rows["probability"], color=np.where(rows["in_90%_set"], _SET, "0.7"))
        axes.set_yticks(rows.index, list(map(_label, rows["site"])), parse_math=False)
        axes.set(xlabel="probability of being the source", yinverted=True)
        return "The most probable sites, with the 90% set in orange"
    plane = _plane(found.layout)[0]
    gaps = np.abs(plane - plane[probs.argmax()]).max(1)
    is_near = gaps <= max(1.3 * gaps[inside].max(), np.sort(gaps)[:_NEAREST][-1])
    dots = _dots(axes, found, is_near, probs, cmap="Blues", vmin=0, edgecolors="0.7")
    axes.figure.colorbar(dots, shrink=0.8, label="probability of being the source")
    return "The posterior, close up"


def _arrivals(axes: Axes, found: "Outbreak") -> str:
    table, speed = found.arrivals(), cast(float, found.speed.median)
    onset: Any = found.onset.median  # a number or a date
    table = table[np.isfinite(table["distance"])]
    axes.plot(table["distance"], table["arrival"], "o", c="0.3", ms=3, alpha=0.6, label="sites")
    if len(table):
        unit: Any = pd.Timedelta(days=1) if found.record.date else 1
        span = max((table["arrival"].max() - onset) / unit, 0)
        reach = min(table["distance"].max(), span * speed)
        axes.plot([0, reach], [onset, onset + reach / speed * unit], c=_MARK, label="fitted front")
    axes.set(xlabel="distance from the estimate", ylabel="arrival")
    axes.legend(fontsize="small")
    return "When each site was reached"


def _curves(axes: Axes, found: "Outbreak") -> str:
    record, layout = found.record, found.layout
    if record.times is None:
        times = np.sort((arrivals := np.ravel(record.frames))[np.isfinite(arrivals)])  # type: ignore[arg-type]
        axes.step(
            as_dates(times) if record.date else times,
            np.arange(len(times)) + 1,
            "0.3",
            where="post",
        )
        axes.set(xlabel="time", ylabel="sites")
        return "The sites reached so far"
    leading = layout.places[np.argsort(-_at_sites(found)[0], kind="stable")[:_LEADING]]
    leading, order = leading[: _LEADING * found.is_cascade], np.argsort(record.times)
    frames = (np.ma.masked_invalid(_frame(found, index, slice(None))) for index in order)
    curves = np.array([np.ma.append(x[leading], x.mean()).filled(np.nan) for x in frames]).T
    stamps = as_dates(np.sort(record.times)) if record.date else np.sort(record.times)
    lines = [
        axes.plot(stamps[~np.isnan(x)], x[~np.isnan(x)], ".-", lw=1.2, ms=3)[0] for x in curves
    ]
    lines[-1].set(color="0.3", linestyle="--")
    names = [*map(_label, layout.names(leading)), "mean of all sites"]
    for text in axes.legend(lines, names, fontsize="small").get_texts():
        text.set_parse_math(False)
    axes.set(xlabel="time", ylabel="reading")
    return "The most probable sites" if found.is_cascade else "The readings over time"


def _frame(found: "Outbreak", index: int, places: Integers | slice) -> Reals:
    """One number a site, where a reading has several."""
    frame = as_tensor("frames", found.record.frames[index]).detach().cpu().double().numpy()
    return frame.reshape(found.layout.space.size, -1)[places, 0]
