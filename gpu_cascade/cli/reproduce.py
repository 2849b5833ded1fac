"""`gpu-cascade reproduce`."""

from inspect import getdoc
from math import isnan
from typing import Annotated, Any, Literal

import typer

from . import options
from .output import heading, print_json, print_table, save_csv

Name = Literal["collapse", "ordering", "scaling", "trade-off"]

_SHOWN = {"ordering": ["rule", "stop_time", "in_order", "risk", "excess", "excess_se"]}


def reproduce(
    name: Annotated[Name, typer.Argument(help="The experiment.")],
    full: Annotated[bool, typer.Option("--full", help="Run it at full size, for minutes.")] = False,
    seed: options.Seed = 0,
    device: options.Device = None,
    backend: options.Backend = "auto",
    json: options.Json = False,
    csv: options.Csv = None,
    plot: options.Plot = None,
) -> None:
    """Check one of Sridhar and Poor's claims, with a table and a figure."""
    from ..experiments import sequential
    from ..runner import is_first_rank

    function = name.replace("-", "_")
    experiment = getattr(sequential, function)
    table = experiment(full, seed=seed, device=device, backend=backend)
    if not is_first_rank():
        return
    if json:
        print_json({"rows": table.to_dict("records")})
    else:
        print(f"{getdoc(experiment)}\n")
        shown = table[_SHOWN.get(name, table.columns)]
        rows = (list(map(_cell, row)) for row in shown.itertuples(index=False))
        print_table(list(map(heading, shown)), rows)
    if csv:
        save_csv(table, csv)
    if plot:
        from . import figures
        from .plots import save

        save(getattr(figures, function)(table), plot)


def _cell(value: Any) -> str:
    if isinstance(value, float):
        return "" if isnan(value) else f"{value:.4g}"
    return f"{value:,}" if isinstance(value, int) else str(value)
