"""The figure of each experiment of `reproduce`, drawn from its table."""

import pandas as pd
from matplotlib.figure import Figure

from .plots import draw_sweep, new_figure

_FLOOR = 1e-8  # of the variance's axis


def collapse(table: pd.DataFrame) -> Figure:
    figure = new_figure(7, 4.4)
    axes = figure.subplots()
    for sites, rows in table.groupby("sites"):
        low, middle, high = (rows[name].clip(_FLOOR / 10) for name in ("q10", "median", "q90"))
        (line,) = axes.plot(rows["time"], middle, "o-", markersize=4, label=f"n = {sites:,}")
        axes.fill_between(rows["time"], low, high, color=line.get_color(), alpha=0.15, linewidth=0)
        axes.axvline(rows["theory"].iloc[0], color=line.get_color(), linestyle=":")
    axes.set(xlabel="time (dotted: H(log n / D))", ylabel="posterior variance / prior variance")
    axes.set(yscale="log", ylim=(_FLOOR, 3), title="The variance collapses: median, and 10% to 90%")
    axes.legend()
    return figure


def ordering(table: pd.DataFrame) -> Figure:
    figure = draw_sweep(table, ["rule"])
    figure.suptitle("T_opt stops between T_r and T+, and has the least risk")
    return figure


def scaling(table: pd.DataFrame) -> Figure:
    figure = new_figure(10, 4.2)
    for axes, (ndim, rows) in zip(figure.subplots(1, 2), table.groupby("ndim"), strict=True):
        axes.plot(rows["sites"], rows["theory"], "k:", label="H(log n / D)")
        for name, label in ("t_plus", "T+"), ("t_opt", "T_opt"):
            axes.errorbar(rows["sites"], rows[name], 2 * rows[f"{name}_se"], fmt="o-", label=label)
        axes.set(
            xscale="log", xlabel="possible sources, n", ylabel="mean stop time", title=f"{ndim}-D"
        )
        axes.legend()
    return figure


def trade_off(table: pd.DataFrame) -> Figure:
    figure = new_figure(10, 4.2)
    front, risks = figure.subplots(1, 2)
    for rule, rows in table.groupby("rule"):
        front.plot(rows["affected"], rows["squared_error"], "o-", label=rule)
        risks.plot(rows["site_cost"], rows["risk"], "o-", label=rule)
    front.set(
        yscale="log", xlabel="affected sites", ylabel="squared error", title="A point for each cost"
    )
    risks.set(xscale="log", yscale="log", xlabel="cost of a site, c", ylabel="risk")
    front.legend()
    return figure
