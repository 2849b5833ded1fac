"""`gpu-cascade simulate`."""

import warnings
from typing import Annotated

import typer

from ..errors import HorizonWarning
from . import options
from .output import counted, print_json, print_table, sides


def simulate(
    shape: options.ShapeText = "101,101",
    prior_radius: Annotated[
        int | None,
        typer.Option(min=0, help="Sources lie this near the centre. By default, anywhere."),
    ] = None,
    periodic: options.Periodic = False,
    signal: options.SignalText = "gaussian:0,0.5,1",
    rule: Annotated[str, typer.Option(help="When to stop: variance or fixed:TIME.")] = "variance",
    site_cost: Annotated[
        float, typer.Option(help="The cost of an affected site, in units of squared error.")
    ] = 1.0,
    trials: Annotated[int, typer.Option(help="The number of cascades.")] = 10_000,
    horizon: Annotated[
        int | None, typer.Option(help="The last time read. By default, the lattice's diameter.")
    ] = None,
    seed: options.Seed = 0,
    device: options.Device = None,
    backend: options.Backend = "auto",
    json: options.Json = False,
    plot: options.Plot = None,
) -> None:
    """Estimate the risk of a stopping rule by Monte Carlo over many sources."""
    from .. import Lattice, monte_carlo

    space, model = Lattice(options.parse_shape(shape), periodic), options.parse_signal(signal)
    chosen, centre = options.parse_rule(rule, site_cost), [side // 2 for side in space.shape]
    prior = None if prior_radius is None else space.ball(centre, prior_radius)
    with warnings.catch_warnings(action="ignore", category=HorizonWarning):  # the answer says it
        result = monte_carlo(
            space,
            model,
            chosen,
            prior,
            trials=trials,
            seed=seed,
            horizon=horizon,
            device=device,
            backend=backend,
        )
    summary = result.summary(0.95)
    if json:
        answer = {"trials": trials, "unfinished": result.unfinished, "horizon": result.horizon}
        estimates = {
            name + suffix: value
            for name, (mean, se, low, high) in summary.items()
            for suffix, value in (("", mean), ("_se", se), ("_interval", [low, high]))
        }
        print_json(answer | estimates)
    else:
        print(f"{counted(trials, 'trial')} on {sides(space.shape)} sites, with {model}.")
        print(f"Rule: {rule}, at a cost of {site_cost:g} an affected site.\n")
        rows = (
            [
                name.replace("_", " "),
                f"{mean:,.3f}",
                f"{low:,.3f} to {high:,.3f}" if trials > 1 else "",
            ]
            for name, (mean, _, low, high) in summary.items()
        )
        print_table(["", "mean", "95% interval"], rows)
        if result.unfinished:
            print(
                f"\n{counted(result.unfinished, 'trial')} had not stopped at the horizon, "
                f"time {result.horizon}. The means include their values at that time."
            )
    if plot:
        from .plots import draw_trials, save

        save(draw_trials(result), plot)
