"""The claims of Sridhar and Poor (2020), on N(0, 1) against N(shift, 1).

Each takes `full`, for a larger run, and passes other options such as the seed on to every run.
"""

from itertools import count, product
from math import log, nan

import pandas as pd
import torch

from ...model.signals import Gaussian
from ...model.spaces.lattice import Lattice
from ...stopping import FixedTime, LookaheadRule, Rule, VarianceRule
from ...stopping.fitting import fit_optimal
from ...stopping.montecarlo import compare
from ..output import Row

_MARGIN = 30  # steps round the prior, which no cascade here outlasts


def _model(ndim: int, radius: int, shift: float) -> Row:
    """A uniform prior on a ball of the paper's infinite lattice."""
    space = Lattice([2 * (radius + _MARGIN) + 1] * ndim)
    prior = space.ball([radius + _MARGIN] * ndim, radius)
    return {"space": space, "signal": Gaussian(0, shift), "prior": prior}


def _theory(ndim: int, radius: int, shift: float) -> Row:
    """n, and H(log n / D): when the affected readings, each worth D, can single out a site."""
    space, divergence = Lattice([1] * ndim), shift**2 / 2
    sites = space.ball_size(radius)
    return {"sites": sites, "theory": space.inverse_growth(log(sites) / divergence)}


def collapse(full: bool, options: Row) -> pd.DataFrame:
    """Lemmas 1 and 2: the posterior variance stays near the prior's, then collapses at once."""
    rows, shift, levels = [], 0.5, {"q10": 0.1, "median": 0.5, "q90": 0.9}
    for radius in (10, 30, 100, 300, 1000) if full else (10, 30, 100):
        model, rules = _model(2, radius, shift), {time: FixedTime(time) for time in range(9)}
        before = model["prior"].nonzero().double().var(0, correction=0).sum()
        for time, result in compare(
            **model, rules=rules, trials=2000 if full else 500, **options
        ).items():
            shares = (result.variance.double() / before).quantile(
                torch.tensor([*levels.values()]).double()
            )
            found = dict(zip(levels, shares.tolist(), strict=True))
            rows.append(_theory(2, radius, shift) | {"time": time} | found)
    return pd.DataFrame(rows)


def ordering(full: bool, options: Row) -> pd.DataFrame:
    """Corollary 1: T_r ≤ T_opt ≤ T+. `in_order` is the share of paths on which that holds."""
    model, cost = _model(2, 10, 0.2), 0.3
    best = fit_optimal(**model, site_cost=cost, paths=500_000 if full else 50_000, **options)
    earlier: dict[str, Rule] = {f"T_r, r = {r}": LookaheadRule(r, cost) for r in (5, 6, 7)}
    later = {"tight T+": VarianceRule(cost, tight=True), "T+": VarianceRule(cost)}
    rules = {"T_opt": best, **earlier, **later}
    results = compare(**model, rules=rules, trials=10_000 if full else 400, **options)
    lags = (result.stop_time - results["T_opt"].stop_time for result in results.values())
    orders = (
        lag <= 0 if name in earlier else lag >= 0 for name, lag in zip(rules, lags, strict=True)
    )
    table = results.table().assign(in_order=[order.double().mean().item() for order in orders])
    return table.sort_values("stop_time", ignore_index=True)


def scaling(full: bool, options: Row) -> pd.DataFrame:
    """Theorem 3: both T_opt and T+ grow as H(log n), for n possible sources."""
    rows, shift, budget = [], 0.5, 10**9 if full else 2 * 10**7
    for ndim, power in product((2, 3), range(2, 8 if full else 7)):
        sizes = map(Lattice([1] * ndim).ball_size, count())
        radius = next(r for r, size in enumerate(sizes) if size >= 10**power)
        model = _model(ndim, radius, shift)
        trials = min(budget // 10**power, 20_000 if full else 2000)
        rules: dict[str, Rule] = {"t_plus": VarianceRule()}
        if trials >= 100:  # fewer paths would only give the tight variance rule back
            rules["t_opt"] = fit_optimal(**model, paths=5 * trials, **options)
        row = {"ndim": ndim} | _theory(ndim, radius, shift) | {"trials": trials}
        row |= dict.fromkeys(("t_plus", "t_plus_se", "t_opt", "t_opt_se"), nan)
        for name, result in compare(**model, rules=rules, trials=trials, **options).items():
            row[name], row[f"{name}_se"], *_ = result.summary()["stop_time"]
        rows.append(row)
    return pd.DataFrame(rows)


def trade_off(full: bool, options: Row) -> pd.DataFrame:
    """Error against affected sites, as the cost of a site varies."""
    model, costs = _model(2, 20, 0.3), (0.01, 0.03, 0.1, 0.3, 1, 1.5, 3, 10)
    paths, rules = 200_000 if full else 20_000, dict[tuple[float, str], Rule]()
    for cost in costs:
        rules[cost, "T_opt"] = fit_optimal(**model, site_cost=cost, paths=paths, **options)
        rules[cost, "T+"] = VarianceRule(cost)
    rows = [
        {
            "site_cost": cost,
            "rule": name,
            "squared_error": result.expected_loss.mean().item(),
            "affected": result.affected.double().mean().item(),
            "risk": result.risk,
            "risk_se": result.risk_se,
        }
        for (cost, name), result in compare(**model, rules=rules, trials=paths, **options).items()
    ]
    return pd.DataFrame(rows)
