"""The pictures behind `--plot`. A 3-D lattice is drawn as seen along its first axis."""

import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.image import AxesImage
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray

from ..cascade import Cascade
from ..posterior import Posterior
from ..results import Trials
from ..tracker import SourceTracker
from .output import counted

if TYPE_CHECKING:
    import pandas as pd

    from .records import Record

MARK = "#e8002d"
_MOST_COLUMNS = 5
_ZOOM_MARGIN = 6


def save(figure: Figure, path: Path) -> None:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the printed answer has the name
        figure.savefig(path)


def new_figure(width: float, height: float) -> Figure:
    return Figure((width, height), dpi=130, layout="constrained")


def _flat(field: Any) -> NDArray[Any]:
    """A field on any lattice as an image, summed over layers."""
    image = np.atleast_2d(np.asarray(field))
    return image.sum(0) if image.ndim == 3 else image


def _xy(place: Sequence[float]) -> tuple[float, float]:
    row, column = [0, *place][-2:]
    return column, row


def _show(axes: Axes, image: NDArray[Any], corner: Sequence[int] = (0,), **style: Any) -> AxesImage:
    (left, top), (rows, columns) = _xy(corner), image.shape
    extent = left - 0.5, left + columns - 0.5, top + rows - 0.5, top - 0.5
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator("auto", integer=True, min_n_ticks=1))
    aspect = "equal" if max(image.shape) < 10 * min(image.shape) else "auto"
    return axes.imshow(image, extent=extent, aspect=aspect, **style)  # type: ignore[arg-type]


def _ring(axes: Axes, place: Sequence[float], label: str) -> None:
    axes.plot(*_xy(place), "o", color=MARK, fillstyle="none", markersize=15, mew=1.5, label=label)


def draw_closing_in(cascade: Cascade, tracker: SourceTracker, last: int) -> Figure:
    """Some frames up to time `last`, above the posterior of a new tracker after each."""
    shown = sorted({max(last - k * max(last // 6, 1), 0) for k in range(_MOST_COLUMNS - 1)} | {0})
    figure = new_figure(max(2.3 * len(shown), 5), 5)
    panels = iter(figure.subplots(2, len(shown), squeeze=False).T)
    for time, frame in enumerate(cascade.frames(last + 1)):
        posterior = tracker.update(frame)
        if time not in shown:
            continue
        above, below = next(panels)
        _show(above, _flat(frame.cpu()), cmap="gray")
        _show(below, _flat(posterior.probs.cpu()) ** 0.5, cmap="Blues", vmin=0)
        above.set(title=f"time {time}", ylabel="" if time else "readings")
        below.set(
            xlabel=f"variance {float(posterior.variance):,.1f}", ylabel="" if time else "posterior"
        )
        for axes in (above, below):
            _ring(axes, cascade.source.tolist(), "source")
            axes.set(xticks=[], yticks=[])
    figure.suptitle("The posterior closes in on the hidden source (red ring)")
    return figure


def draw_trials(result: Trials) -> Figure:
    """When trials ended, and how far off they were."""
    figure = new_figure(9, 3.8)
    when, how_far = figure.subplots(1, 2)
    times, stopped = result.stop_time.numpy(), result.stopped.numpy()
    groups = {"stopped": times[stopped], "at the horizon": times[~stopped]}
    edges = np.arange(times.min() - 0.5, times.max() + 1)
    when.hist(
        list(groups.values()),
        edges,
        stacked=True,
        label=list(groups),
        color=["C0", MARK],
        rwidth=0.9,
    )
    when.set(xlabel="stop time", ylabel="trials")
    when.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    if result.unfinished:
        when.legend()
    how_far.hist(result.squared_error.sqrt().numpy(), 40, log=True)
    how_far.set(xlabel="distance from the estimate to the source", ylabel="trials")
    figure.suptitle(f"Risk {result.risk:.4g} over {counted(len(result), 'trial')}")
    return figure


def draw_sweep(table: "pd.DataFrame", varied: list[str]) -> Figure:
    """Each setting's risk and stop time, with their intervals."""
    figure = new_figure(10, min(1.4 + 0.3 * len(table), 60))
    panels = figure.subplots(1, 2, sharey=True)
    for axes, name in zip(panels, ("risk", "stop_time"), strict=True):
        errors = table[name] - table[f"{name}_low"], table[f"{name}_high"] - table[name]
        axes.errorbar(table[name], table.index, xerr=errors, fmt="o", markersize=4)
        axes.set_xlabel(f"{name.replace('_', ' ')}, with its 95% interval")
        axes.grid(axis="y", alpha=0.3)
    labels = ["   ".join(map(str, row)) for row in table[varied].itertuples(index=False)]
    panels[0].set_yticks(table.index, labels, parse_math=False)
    panels[0].set_ylim(len(table) - 0.5, -0.5)
    figure.suptitle("By " + ", ".join(varied).replace("_", " "))
    return figure


def _mean_readings(record: "Record") -> NDArray[Any]:
    total, count = np.zeros((2, *record.grid.shape))
    for index in range(len(record.times)):
        frame = np.asarray(record.frames[index], float)
        total += np.where(np.isfinite(frame), frame, 0)
        count += np.isfinite(frame)
    return np.ma.divide(_flat(total), _flat(count))


def draw_map(record: "Record", posterior: Posterior, name: str) -> Figure:
    """All the readings, beside the posterior around its credible set."""
    grid, figure = record.grid, new_figure(12, 4.9)
    whole, near = figure.subplots(1, 2, width_ratios=[2, 1])
    readings = _show(
        whole, _mean_readings(record), grid.corner, cmap="viridis", interpolation="nearest"
    )
    figure.colorbar(readings, location="bottom", shrink=0.5, label="mean reading (white: none)")
    probs = _show(near, _flat(posterior.probs.cpu()), grid.corner, cmap="Blues", vmin=0)
    figure.colorbar(probs, location="bottom", shrink=0.9, label="probability of being the source")

    inside = np.argwhere(_flat(posterior.credible_set(0.9).cpu()))[:, ::-1] + _xy(grid.corner)
    near.plot(
        *inside.T,
        ".",
        color="orange",
        markersize=6 if len(inside) < 300 else 1,
        label="90% credible set",
    )
    low, high = inside.min(0) - _ZOOM_MARGIN - 0.5, inside.max(0) + _ZOOM_MARGIN + 0.5
    left, right, bottom, top = probs.get_extent()
    near.set(
        xlim=(max(low[0], left), min(high[0], right)), ylim=(min(high[1], bottom), max(low[1], top))
    )
    for axes in (whole, near):
        _ring(axes, grid.position(posterior.mode.tolist()), "most probable")
        axes.set(xlabel="col", ylabel="row")
        axes.yaxis.set_visible(len(grid.shape) > 1)
        if grid.north_is_up:
            axes.invert_yaxis()
    layers = ", all layers together" if len(grid.shape) == 3 else ""
    whole.set_title(f"Readings{layers}", fontsize="medium")
    near.set_title(f"Posterior, close up{layers}", fontsize="medium")
    figure.legend(handles=near.lines, loc="lower left", frameon=False, markerscale=0.8)
    figure.suptitle(f"Most probable source under the stated model: {name}", parse_math=False)
    return figure
