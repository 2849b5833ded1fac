"""The pictures behind `--plot`. A 3-D lattice is drawn as seen along its first axis."""

import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from torch import Tensor

from ..model.cascade import Cascade
from ..stopping.results import Trials
from ..tensors import Reals
from ..tracking.tracker import SourceTracker
from .output import counted

if TYPE_CHECKING:
    import pandas as pd

MARK = "#e8002d"
_MOST_COLUMNS = 5


def save(figure: Figure, path: Path) -> None:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the printed answer has the name
        figure.savefig(path)


def new_figure(width: float, height: float) -> Figure:
    return Figure((width, height), dpi=130, layout="constrained")


def _flat(field: Tensor) -> Reals:
    """A field on any lattice as an image, summed over layers."""
    image = np.atleast_2d(np.asarray(field))
    return image.sum(0) if image.ndim == 3 else image


def _xy(place: Sequence[float]) -> tuple[float, float]:
    row, column = [0, *place][-2:]
    return column, row


def _show(axes: Axes, image: Reals, cmap: str, vmin: float | None = None) -> None:
    is_thin = max(image.shape) >= 10 * min(image.shape)
    axes.imshow(image, cmap, aspect="auto" if is_thin else "equal", vmin=vmin)


def _ring(axes: Axes, place: Sequence[float]) -> None:
    axes.plot(*_xy(place), "o", color=MARK, fillstyle="none", markersize=15, mew=1.5)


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
            _ring(axes, cascade.source.tolist())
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
    shown = f", of which the first {len(times):,} are shown" * (len(times) < len(result))
    figure.suptitle(f"Risk {result.risk:.4g} over {counted(len(result), 'trial')}{shown}")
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
