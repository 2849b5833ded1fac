"""`gpu-cascade simulate`."""

import warnings
from functools import partial
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ..errors import HorizonWarning
from . import options
from .output import counted, print_json, print_table, sides

if TYPE_CHECKING:
    import pandas as pd

    from ..results import Trials

_SWEPT = partial(typer.Option, rich_help_panel="Repeat any of these to sweep over their values")


def simulate(
    shape: Annotated[list[str], _SWEPT(metavar="N[,N[,N]]", help="The sides of the lattice.")] = [
        "101,101"
    ],
    prior_radius: Annotated[
        list[int] | None,
        _SWEPT(min=0, help="Sources lie this near the centre. By default, anywhere."),
    ] = None,
    signal: Annotated[list[str], _SWEPT(metavar="NAME:NUMBERS", help=options.SIGNAL_HELP)] = [
        "gaussian:0,0.5,1"
    ],
    rule: Annotated[list[str], _SWEPT(help="When to stop: variance or fixed:TIME.")] = ["variance"],
    site_cost: Annotated[
        list[float], _SWEPT(help="The cost of an affected site, in units of squared error.")
    ] = [1.0],
    periodic: options.Periodic = False,
    trials: Annotated[int, typer.Option(help="The number of cascades.")] = 10_000,
    horizon: Annotated[
        int | None, typer.Option(help="The last time read. By default, the lattice's diameter.")
    ] = None,
    seed: options.Seed = 0,
    device: options.Device = None,
    backend: options.Backend = "auto",
    checkpoint: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Save finished trials here, and do only those missing."),
    ] = None,
    json: options.Json = False,
    csv: options.Csv = None,
    plot: options.Plot = None,
) -> None:
    """Estimate a stopping rule's risk by Monte Carlo. Under torchrun, the ranks share the work."""
    from .. import Lattice
    from ..runner import is_first_rank
    from ..sweeps import sweep

    for text in signal:  # a slip in the last value must not cost the runs before it
        options.parse_signal(text)
    for text, cost in product(rule, site_cost):
        options.parse_rule(text, cost)
    grid: dict[str, list[Any]] = {
        "shape": [sides(Lattice(options.parse_shape(text)).shape) for text in shape],
        "prior_radius": [None] if prior_radius is None else prior_radius,
        "signal": signal,
        "rule": rule,
        "site_cost": site_cost,
    }
    common: dict[str, Any] = {"periodic": periodic, "trials": trials, "horizon": horizon}
    common |= {"seed": seed, "device": device, "backend": backend, "checkpoint": checkpoint}
    with warnings.catch_warnings(action="ignore", category=HorizonWarning):  # the answer says it
        if varied := [name for name, values in grid.items() if len(values) > 1]:
            report = partial(_report_sweep, sweep(_run, grid, **common), varied)
        else:
            point = {name: values[0] for name, values in grid.items()}
            report = partial(_report_one, _run(**point, **common), point)
    if is_first_rank():
        report(json, csv, plot)


def _run(
    shape: str,
    prior_radius: int | None,
    signal: str,
    rule: str,
    site_cost: float,
    periodic: bool,
    **others: Any,
) -> "Trials":
    from .. import Lattice, monte_carlo

    space = Lattice(options.parse_shape(shape), periodic)
    centre = [side // 2 for side in space.shape]
    prior = None if prior_radius is None else space.ball(centre, prior_radius)
    model, chosen = options.parse_signal(signal), options.parse_rule(rule, site_cost)
    return monte_carlo(space, model, chosen, prior, **others)


def _report_one(
    result: "Trials", point: dict[str, Any], json: bool, csv: Path | None, plot: Path | None
) -> None:
    from ..sweeps import summary_row

    row = point | summary_row(result)
    if json:
        print_json(row | {"horizon": result.horizon})
    else:
        model = options.parse_signal(point["signal"])
        print(f"{counted(len(result), 'trial')} on {point['shape']} sites, with {model}.")
        print(f"Rule: {point['rule']}, at a cost of {result.site_cost:g} an affected site.\n")
        lines = (
            [_heading(name), f"{mean:,.3f}", f"{low:,.3f} to {high:,.3f}" * (len(result) > 1)]
            for name, (mean, _, low, high) in result.summary().items()
        )
        print_table(["", "mean", "95% interval"], lines)
        _note_unfinished(result.unfinished, f", time {result.horizon}")
    if csv:
        import pandas as pd

        pd.DataFrame([row]).to_csv(csv, index=False)
    if plot:
        from .plots import draw_trials, save

        save(draw_trials(result), plot)


def _report_sweep(
    table: "pd.DataFrame", varied: list[str], json: bool, csv: Path | None, plot: Path | None
) -> None:
    rows = table.to_dict("records")
    if json:
        print_json({"rows": rows})
    else:
        print(f"{counted(rows[0]['trials'], 'trial')} of each of {len(rows)} settings.\n")
        means = {"risk": ",.3f", "risk_se": ",.3f", "stop_time": ",.3f", "squared_error": ",.3f"}
        formats = dict.fromkeys(varied, "") | means
        if unfinished := int(table["unfinished"].sum()):
            formats["unfinished"] = ","
        lines = ([format(row[name], spec) for name, spec in formats.items()] for row in rows)
        print_table(list(map(_heading, formats)), lines)
        _note_unfinished(unfinished)
    if csv:
        table.to_csv(csv, index=False)
    if plot:
        from .plots import draw_sweep, save

        save(draw_sweep(table, varied), plot)


def _heading(name: str) -> str:
    return name.replace("_", " ")


def _note_unfinished(count: int, when: str = "") -> None:
    if count:
        print(
            f"\n{counted(count, 'trial')} had not stopped at the horizon{when}. "
            "The means include their values at that time."
        )
