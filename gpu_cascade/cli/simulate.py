"""`gpu-cascade simulate`."""

import warnings
from functools import partial
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from ..errors import HorizonWarning, InputError
from . import options
from .output import Row, sides
from .rules import SPELLINGS, make_rule, parse_rule

if TYPE_CHECKING:
    from ..stopping import Rule
    from ..stopping.certificate import Certificate
    from ..stopping.results import Trials
    from ..tracking.posterior import Objective

_KEPT_TRIALS = 100_000  # for the plot; of the others, only running sums are kept
_OPTIMAL = partial(typer.Option, rich_help_panel="The optimal rule")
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
    rule: Annotated[list[str], _SWEPT(metavar="NAME", help=f"When to stop: {SPELLINGS}.")] = [
        "variance"
    ],
    site_cost: Annotated[
        list[float], _SWEPT(help="The cost of an affected site, in units of the loss.")
    ] = [1.0],
    objective: Annotated[
        Literal["squared", "distance"],
        typer.Option(
            help="The loss: the mean's squared error, or the median's steps from the source."
        ),
    ] = "squared",
    paths: Annotated[int, _OPTIMAL(help="The paths that it is fitted on.")] = 50_000,
    certify: Annotated[bool, _OPTIMAL(help="Also bound every rule's risk from below.")] = True,
    save_rule: Annotated[
        Path | None,
        _OPTIMAL(callback=options.check_folder, dir_okay=False, help="Save it, for optimal:FILE."),
    ] = None,
    periodic: options.Periodic = False,
    trials: Annotated[int, typer.Option(help="The number of cascades.")] = 10_000,
    horizon: Annotated[
        int | None, typer.Option(help="The last time read. By default, the lattice's diameter.")
    ] = None,
    seed: options.Seed = 0,
    device: options.Device = None,
    backend: options.Backend = "auto",
    checkpoint: Annotated[
        str | None,
        typer.Option(metavar="DIR", help="Save finished trials here, and do only those missing."),
    ] = None,
    json: options.Json = False,
    csv: options.Csv = None,
    plot: options.Plot = None,
) -> None:
    """Estimate a stopping rule's risk by Monte Carlo. Under torchrun, the ranks share the work."""
    from .. import Lattice
    from ..simulation.runner import is_first_rank
    from ..simulation.sweeps import sweep
    from .reports import Outputs, report_one, report_sweep

    for text in signal:  # a slip in the last value must not cost the runs before it
        options.parse_signal(text)
    parsed = [parse_rule(text, cost, objective) for text, cost in product(rule, site_cost)]
    grid: Row = {
        "shape": [sides(Lattice(options.parse_shape(text)).shape) for text in shape],
        "prior_radius": [None] if prior_radius is None else prior_radius,
        "signal": signal,
        "rule": rule,
        "site_cost": site_cost,
    }
    varied = [name for name, values in grid.items() if len(values) > 1]
    if save_rule and (varied or parsed != ["optimal"]):
        raise InputError("--save-rule needs --rule optimal, and no repeated options")

    run = partial(_run, paths=paths, certify=certify, save_rule=save_rule)
    common: Row = {"objective": objective, "periodic": periodic, "horizon": horizon}
    common |= {"trials": trials, "seed": seed, "device": device, "backend": backend}
    with warnings.catch_warnings(action="ignore", category=HorizonWarning):  # the answer says it
        if varied:
            table = sweep(lambda **given: run(**given)[0], grid, checkpoint=checkpoint, **common)
            report = partial(report_sweep, table, varied, objective)
        else:
            point = {name: values[0] for name, values in grid.items()}
            report = partial(report_one, *run(**point, **common, checkpoint=checkpoint), point)
    if is_first_rank():
        report(Outputs(json, csv, plot))


def _run(
    shape: str,
    prior_radius: int | None,
    signal: str,
    rule: str,
    site_cost: float,
    objective: "Objective",
    periodic: bool,
    paths: int,
    certify: bool,
    save_rule: Path | None,
    trials: int,
    checkpoint: Path | str | None = None,
    **problem: Any,
) -> tuple["Trials | Certificate", "Rule"]:
    from .. import Lattice, monte_carlo
    from ..simulation.runner import is_first_rank
    from ..stopping import OptimalRule, certificate

    space = Lattice(options.parse_shape(shape), periodic)
    centre = [side // 2 for side in space.shape]
    prior = None if prior_radius is None else space.ball(centre, prior_radius)
    problem |= {"space": space, "signal": options.parse_signal(signal), "prior": prior}
    chosen = parse_rule(rule, site_cost, objective)
    if isinstance(chosen, str):
        chosen = make_rule(chosen, site_cost, objective, paths, problem)

    given: Row = problem | {"rule": chosen, "trials": trials, "checkpoint": checkpoint}
    given["keep"] = _KEPT_TRIALS
    if isinstance(chosen, OptimalRule):
        if given.pop("horizon") not in (None, chosen.horizon):
            raise InputError(f"{rule} was fitted for --horizon {chosen.horizon}")
        if save_rule and is_first_rank():
            chosen.save(save_rule)
        if certify:
            return certificate.certify(**given), chosen
        given["horizon"] = chosen.horizon
    return monte_carlo(**given), chosen
