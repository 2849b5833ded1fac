"""The figure of each experiment of `reproduce`, drawn from its table."""

import numpy as np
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


def tree_table(table: pd.DataFrame) -> Figure:
    figure = new_figure(8, 4.2)
    axes, places = figure.subplots(), np.arange(len(table)) * 0.75 + np.arange(len(table)) // 3 / 2
    for estimator, rows in table.groupby("estimator", sort=False):
        axes.bar(places[rows.index], rows["rate"], 0.7, yerr=2 * rows["se"], label=str(estimator))
    axes.plot(places, table["paper"], "k_", markersize=28, label="the paper's claim")
    axes.set_xticks(places[1::3], table["law"][1::3])
    axes.set(ylabel="detection rate", title="The 3-regular tree, at 500 nodes")
    figure.legend(loc="outside lower center", ncols=4, frameon=False)
    return figure


def fig2(table: pd.DataFrame) -> Figure:
    figure = new_figure(14, 4)
    bounds, *panels = figure.subplots(1, 4, width_ratios=[1.5, 1, 1, 1])
    for theta, rows in table[table["panel"] == "a"].groupby("theta"):
        bars = bounds.errorbar(rows["used"], rows["rate"], 2 * rows["se"], label=f"θ = {theta:g}")
        bounds.plot(rows["used"], rows["paper"], ":", color=bars[0].get_color())
    bounds.set(xlabel="the θ that MAP uses", ylabel="detection rate", ylim=(0, 0.8))
    bounds.set_title("(a) Simulated, and Theorem 2 (dotted)")
    bounds.legend(ncols=3)
    learnt = table[table["panel"] == "b"].groupby("law", sort=False)
    for axes, (law, rows) in zip(panels, learnt, strict=True):
        true = rows["theta"]
        axes.plot(true, true, "k:")
        axes.errorbar(true, rows["single"], rows["single_sd"], fmt="s", label="one snapshot, ± SD")
        axes.plot(true, rows["pooled_paper"], "^", label="pooled, eq. (11)")
        axes.plot(true, rows["pooled"], "o", label="pooled, shell form")
        axes.set(xlabel="true θ", ylabel="learnt θ", title=f"(b) {law}")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower right", ncols=3)
    return figure


def table1(table: pd.DataFrame) -> Figure:
    graphs = table.groupby("graph", sort=False)
    figure = new_figure(2 + 2.2 * len(graphs), 4.2)
    panels = figure.subplots(1, len(graphs), sharex=True, sharey=True)
    for axes, (graph, rows) in zip(panels, graphs, strict=True):
        labels = rows["law"] + ", " + rows["scenario"]
        for name in ("map_bfs", "neighbour", "posterior"):
            axes.errorbar(rows[name], labels, xerr=rows[f"{name}_se"], fmt="o", label=name)
        axes.plot(rows["paper"], labels, "k|", markersize=12, label="the paper")
        axes.set(title=graph, xlabel="detection rate, ± SE")
    panels[0].invert_yaxis()
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=4)
    return figure


def fig3(table: pd.DataFrame) -> Figure:
    graphs, shares = table.groupby("graph", sort=False), table.filter(like="within_")
    colours = {law: f"C{k}" for k, law in enumerate(table["law"].unique())}
    figure = new_figure(1 + 2.4 * len(graphs), 6)
    grid = figure.subplots(2, len(graphs), sharex=True, sharey=True)
    for (known, unknown), (graph, rows) in zip(grid.T, graphs, strict=True):
        for index, row in rows.iterrows():
            axes, colour = known if row["scenario"] == "known" else unknown, colours[row["law"]]
            style = "-" if row["method"] == "posterior" else "--"
            axes.plot(shares.loc[index].to_numpy(), style, color=colour, label=row["law"])  # type: ignore[call-overload]
            axes.plot(0, row["paper"], "x", color=colour)
        known.set_title(str(graph))
        unknown.set_xlabel("error, in hops")
    for axes, scenario in zip(grid[:, 0], ("known", "unknown"), strict=True):
        axes.set_ylabel(f"share of trials: {scenario} law")
        axes.legend(handles=axes.lines[2::4], fontsize="small")
    figure.suptitle("The posterior (solid), MAP-BFS (dashed) and the paper's Table I (crosses)")
    return figure
