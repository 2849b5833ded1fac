"""One experiment over a grid of settings, as a tidy table."""

from collections.abc import Callable, Iterable, Mapping
from itertools import product
from typing import TYPE_CHECKING

import numpy as np
from torch import Tensor

from ..errors import InputError, real_number
from ..intervals import Result, summary_row
from .runner import exist_anywhere
from .runner.checkpoints import Folder, subfolder

if TYPE_CHECKING:
    import pandas as pd


def sweep(
    experiment: Callable[..., Result],
    grid: Mapping[str, Iterable[object]],
    *,
    level: float = 0.95,
    checkpoint: Folder | None = None,
    **common: object,
) -> "pd.DataFrame":
    """Run an experiment at each point of a grid of settings, and tabulate the summaries.

    Under torchrun, the ranks share each point in turn.

    Args:
        experiment: A function such as `monte_carlo`, `certify` or `tree.monte_carlo`.
        grid: For each argument that varies, a list of values or a dict from labels to values.
        level: The confidence level of the table's intervals.
        checkpoint: A folder, within which each point gets a checkpoint of its own.
        **common: The experiment's other arguments.

    Returns:
        A pandas table with a row for each combination. The last argument varies fastest.

    Examples:
        >>> from gpu_cascade import Gaussian, Lattice, monte_carlo
        >>> signals = {mean: Gaussian(0, mean) for mean in (1, 2)}
        >>> table = sweep(monte_carlo, {"signal": signals}, space=Lattice(201), trials=100)
        >>> list(table.signal), list(table.columns[:5])
        ([1, 2], ['signal', 'trials', 'unfinished', 'risk', 'risk_se'])
    """
    import pandas as pd

    real_number("level", level, 0, 1)
    axes = {name: _labelled(name, values) for name, values in grid.items()}
    if both := sorted(set(axes) & set(common)):
        raise InputError(f"{both[0]} is given both in the grid and beside it")
    points = [dict(zip(axes, labels, strict=True)) for labels in product(*axes.values())]
    folders = (
        [] if checkpoint is None else [subfolder(checkpoint, _as_saved(point)) for point in points]
    )
    # Points that have begun go first, so that other settings are refused before any is added.
    begun = exist_anywhere(folders, bool(common.get("distributed", True))) or [False] * len(points)

    rows = {}
    for k in sorted(range(len(points)), key=begun.__getitem__, reverse=True):
        values = {name: axes[name][label] for name, label in points[k].items()}
        values |= {"checkpoint": folders[k]} if folders else {}
        if not hasattr(result := experiment(**values, **common), "summary"):
            raise InputError("a sweep needs one result a point, as from monte_carlo or certify")
        summary = summary_row(result, level)
        if clash := sorted(set(axes) & set(summary) - {"trials"}):
            raise InputError(f"the grid cannot have {clash[0]}, which is a column of the results")
        rows[k] = points[k] | summary
    return pd.DataFrame([rows[k] for k in sorted(rows)])


def _as_saved(point: Mapping[str, object]) -> dict[str, object]:
    """Folders are named by the labels, in which format 1 spells out a rule's default objective."""
    default = "objective=None", "objective='squared'"
    return {name: x.replace(*default) if isinstance(x, str) else x for name, x in point.items()}


def _labelled(name: str, values: Iterable[object]) -> Mapping[object, object]:
    if isinstance(values, Tensor | np.ndarray) and values.ndim == 1:
        values = values.tolist()
    if isinstance(values, str) or not np.iterable(values):
        raise InputError(f"the grid must give a list or dict of values for {name}, got {values!r}")
    pairs = list(values.items() if isinstance(values, Mapping) else ((x, x) for x in values))
    labelled = {_label(name, label): value for label, value in pairs}
    if not pairs or len(labelled) < len(pairs):
        raise InputError(f"{name} needs at least one value, and no value or label may repeat")
    return labelled


def _label(name: str, value: object) -> object:
    value = value.item() if isinstance(value, np.generic) else value
    if value is None or isinstance(value, int | float | str):
        return value
    if isinstance(value, Tensor | np.ndarray) or " at 0x" in repr(value):
        raise InputError(f"the values of {name} need labels: give them as a dict")
    return repr(value)
