"""`gpu-cascade reproduce`."""

from importlib import import_module
from inspect import getdoc
from math import isnan
from pathlib import Path
from typing import Annotated, Literal

import typer

from ..errors import InputError
from . import options
from .output import heading, print_json, print_table, save_csv

Name = Literal[
    "collapse", "ordering", "scaling", "trade-off", "tree-table", "fig2", "fig3", "table1"
]

_SHOWN = {
    "ordering": ["rule", "stop_time", "in_order", "risk", "excess", "excess_se"],
    "fig3": ["graph", "law", "scenario", "method", "paper", *(f"within_{k}" for k in (0, 1, 2, 4))],
}
_SEQUENTIAL = "collapse", "ordering", "scaling", "trade-off"
_ON_GRAPHS = "fig3", "table1"


def reproduce(
    name: Annotated[Name, typer.Argument(help="The experiment.")],
    full: Annotated[
        bool, typer.Option("--full", help="Run it at full size, which is slow.")
    ] = False,
    facebook: Annotated[
        Path | None, typer.Option(help="For fig3 and table1: SNAP's facebook_combined.txt.")
    ] = None,
    power_grid: Annotated[
        Path | None, typer.Option(help="For fig3 and table1: Watts and Strogatz's US power grid.")
    ] = None,
    seed: options.Seed = 0,
    device: options.Device = None,
    backend: options.Backend = "auto",
    json: options.Json = False,
    csv: options.Csv = None,
    plot: options.Plot = None,
) -> None:
    """Check a claim of Sridhar and Poor or, from tree-table on, of Choi et al."""
    from ..simulation.runner import is_first_rank

    function, paper = name.replace("-", "_"), "sequential" if name in _SEQUENTIAL else "rumors"
    experiment = getattr(import_module(f".experiments.{paper}", __package__), function)
    paths = {key: path for key, path in (("FB", facebook), ("US", power_grid)) if path}
    if name in _ON_GRAPHS:
        from ..files.networks import read_graph

        table = experiment(full, seed, {key: read_graph(path) for key, path in paths.items()})
    elif paths:
        raise InputError(f"--facebook and --power-grid are for {' and '.join(_ON_GRAPHS)}")
    else:
        table = experiment(full, {"seed": seed, "device": device, "backend": backend})
    if not is_first_rank():
        return
    if json:
        print_json({"rows": table.to_dict("records")})
    else:
        print(getdoc(experiment))
        shown = table[_SHOWN.get(name, table.columns)]
        for _, panel in shown.groupby("panel") if "panel" in shown else [("", shown)]:
            filled = panel.dropna(axis=1, how="all")
            rows = (list(map(_cell, row)) for row in filled.itertuples(index=False))
            print()
            print_table(list(map(heading, filled)), rows)
        if name in _ON_GRAPHS and len(paths) < 2:
            print("\nThe paper's real networks are added by --facebook and --power-grid.")
    if csv:
        save_csv(table, csv)
    if plot:
        from . import figures
        from .plots import save

        save(getattr(figures, function)(table), plot)


def _cell(value: object) -> str:
    if isinstance(value, float):
        return "" if isnan(value) else f"{value:.4g}"
    return f"{value:,}" if isinstance(value, int) else str(value)
