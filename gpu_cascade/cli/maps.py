"""The map of an outbreak: its readings, the posterior close up, and the onset and speed."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure

from ..files.layouts import Layout
from ..files.records import Record
from ..outbreaks.answers import Outbreak, Range
from ..tensors import Reals
from .output import Row
from .plots import MARK, new_figure

_NEAREST, _MOST_BARS = 60, 25


def draw_map(record: Record, found: Outbreak, name: str) -> Figure:
    is_timed = len(found.onset.probs) > 1 or len(found.speed.probs) > 1
    figure = new_figure(12, 7 if is_timed else 5.2)
    rows = [["whole", "whole", "near"]] + [["onset", "speed", "history"]] * is_timed
    panels = figure.subplot_mosaic(rows, height_ratios=[3, 1][: len(rows)])  # type: ignore[arg-type]
    if found.layout.coordinates() is None:
        _draw_bars(panels["whole"], found)
        panels["near"].set_axis_off()
    else:
        _draw_places(panels["whole"], panels["near"], record, found)
    if is_timed:
        _draw_range(panels["onset"], found.onset, "onset")
        _draw_range(panels["speed"], found.speed, "speed")
        times, _, _, sizes = zip(*found.history, strict=True)
        panels["history"].plot(times, sizes, "o-")
        panels["history"].set(
            xlabel="readings up to", ylabel="sites in 90% set", ylim=(0, 1.1 * max(sizes))
        )
        for key in "onset", "history":
            if isinstance(panels[key].xaxis.get_major_locator(), AutoDateLocator):
                dates = AutoDateLocator(minticks=3, maxticks=7)
                panels[key].xaxis.set_major_locator(dates)
                panels[key].xaxis.set_major_formatter(ConciseDateFormatter(dates))
    figure.suptitle(f"Most probable source: {name}", parse_math=False)
    return figure


def _draw_bars(axes: Axes, found: Outbreak) -> None:
    rows = found.table().head(_MOST_BARS)
    axes.barh(rows.index, rows["probability"], color=MARK)
    axes.set_yticks(rows.index, rows["site"], parse_math=False)
    axes.set(xlabel="probability of being the source", ylim=(len(rows) - 0.5, -0.5))


def _draw_range(axes: Axes, found: Range, name: str) -> None:
    below = found.probs.cumsum()
    shown = (below > 0.005) & (below - found.probs < 0.995)
    axes.plot(found.values[shown], below[shown], "-" if len(below) > 1 else "o")
    axes.set(xlabel=name, ylabel="probability up to", ylim=(0, 1.05))


def _plane(layout: Layout) -> tuple[Reals, Row]:
    """Each site as (across, up), and the axes' settings. Layers lie on one another."""
    points, names = np.asarray(layout.coordinates()), list(layout.axes)
    if len(names) == 1:
        return np.pad(points, [(0, 0), (0, 1)]), {"xlabel": names[0], "yticks": []}
    across, up = (0, 1) if "x" in names else (-1, -2)
    aspect = 1 / max(np.cos(np.radians(points[:, 0].mean())), 0.2) if "lat" in names else 1
    return points[:, [across, up]], {"xlabel": names[across], "ylabel": names[up], "aspect": aspect}


def _rows_go_down(layout: Layout, rows: Reals) -> bool:
    """As in an image, unless the sites' latitudes rise with them."""
    if "row" not in layout.axes or layout.table is None or "lat" not in layout.table:
        return "row" in layout.axes
    lat = layout.table.numbers("lat")
    return not lat[rows.argmax()] > lat[rows.argmin()]


def _shown_readings(record: Record, layout: Layout) -> tuple[Reals, str]:
    if record.times is None:
        arrivals = np.ravel(record.frames)[layout.places]  # type: ignore[arg-type]
        return arrivals - np.nanmin(arrivals), "arrival, after the first"
    total, count = np.zeros((2, len(layout.places)))
    for index in range(len(record.times)):
        frame = np.asarray(record.frames[index], float).ravel()[layout.places]
        total += np.where(np.isfinite(frame), frame, 0)
        count += np.isfinite(frame)
    means = np.ma.divide(total, count).filled(np.nan)
    if isinstance(record.exposure, np.ndarray):
        return means / record.exposure.ravel()[layout.places], "mean reading / exposure"
    return means, "mean reading"


def _draw_places(whole: Axes, near: Axes, record: Record, found: Outbreak) -> None:
    layout = found.layout
    (plane, settings), (readings, label) = _plane(layout), _shown_readings(record, layout)
    probs, inside = (x.numpy().ravel()[layout.places] for x in (found.probs, found.credible_set()))
    gaps = np.abs(plane - plane[best := probs.argmax()]).max(1)
    is_near = gaps <= max(1.3 * gaps[inside].max(), np.sort(gaps)[:_NEAREST][-1])

    for axes, kept, values, colours, name in (
        (whole, np.isfinite(readings), readings, "viridis", label),
        (near, is_near, probs, "Blues", "probability of being the source"),
    ):
        size = float(np.clip(12_000 / max(kept.sum(), 1), 0.3, 110))
        order = np.flatnonzero(kept)[values[kept].argsort()]
        rims = np.where(inside[order], "orange", "0.8") if axes is near and size > 8 else "none"
        style: Row = {"s": size, "c": values[order], "cmap": colours, "edgecolors": rims}
        dots = axes.scatter(*plane[order].T, **style, rasterized=True)
        axes.get_figure().colorbar(dots, location="bottom", shrink=0.7, label=name)  # type: ignore[union-attr]
        axes.plot(*plane[best], "o", color=MARK, fillstyle="none", markersize=17, mew=1.5)
        axes.set(**settings, adjustable="datalim")
        axes.yaxis.set_inverted(_rows_go_down(layout, plane[:, 1]))
    whole.set_title("Readings, and the most probable source (red)", fontsize="medium")
    near.set_title("Close up, with the 90% set in orange", fontsize="medium")
