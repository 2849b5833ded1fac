"""The picture of a rumor: its snapshot in rings around the estimate, beside the best nodes."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from ..kernels.graphs.search import search
from ..rumors.rankings import Ranking
from ..rumors.snapshots import read_snapshot
from ..tensors import Integers, Mask, Reals
from .output import Row, printable
from .plots import MARK, new_figure

_MOST_NODES, _MOST_OTHER_EDGES, _MOST_BARS, _LONGEST_NAME = 3000, 1000, 25, 28
_COLOURS = {"infected": "#f2a65a", "protected": "#4c8fd6", "unknown": "#c4c4c4"}


def draw_rumor(found: Ranking, states: Row, answer: Row) -> Figure:
    figure = new_figure(11, 6.2)
    rings, bars = figure.subplots(1, 2, width_ratios=[2, 1])
    _draw_rings(rings, found, states, answer["credible_set"] or [])

    rows = answer["ranking"][:_MOST_BARS]
    names, values = zip(*(row.values() for row in rows), strict=True)
    if answer["credible_set"] is None:
        bars.plot(values, range(len(rows)), "o", color=MARK)
    else:
        bars.barh(range(len(rows)), values, color=MARK)
    bars.set_yticks(range(len(rows)), list(map(_short, names)), parse_math=False)
    bars.set(xlabel=list(rows[0])[1], ylim=(len(rows) - 0.5, -0.5))
    figure.suptitle(f"Source by {found.method}: {_short(answer['estimate'])}", parse_math=False)
    return figure


def _short(name: str) -> str:
    return printable(name if len(name) <= _LONGEST_NAME else name[: _LONGEST_NAME - 3] + "...")


def _angles(parents: Integers) -> Reals:
    """Each leaf of a tree gets an equal wedge, and each node the middle of its leaves'."""
    widths = np.isin(np.arange(len(parents)), parents, invert=True).astype(float)
    for node in range(len(parents) - 1, 0, -1):
        widths[parents[node]] += widths[node]
    starts, taken = np.zeros((2, len(parents)))
    for node, parent in enumerate(parents[1:], 1):
        starts[node] = starts[parent] + taken[parent]
        taken[parent] += widths[node]
    return 2 * np.pi * (starts + widths / 2) / widths[0]


def _draw_rings(axes: Axes, found: Ranking, states: Row, credible: list[str]) -> None:
    snapshot = read_snapshot(found.graph, **{"protected": (), "unknown": ()} | states)
    tree = search(snapshot.arcs, int(snapshot.members.searchsorted(found.numbers[0])))
    order, parents, hops = (part[:_MOST_NODES] for part in tree)
    angles, places = _angles(parents), np.full((len(snapshot), 2), np.nan)
    places[order] = np.stack([np.cos(angles), np.sin(angles)], 1) * hops[:, None]

    edges = places[np.stack([snapshot.arcs.origins, snapshot.arcs.ends], 1)]
    edges = edges[(snapshot.arcs.origins < snapshot.arcs.ends) & np.isfinite(edges).all((1, 2))]
    if len(edges) - len(order) < _MOST_OTHER_EDGES:
        axes.add_collection(LineCollection(list(edges), colors="0.9", linewidths=0.4, zorder=0))
    branches = places[np.stack([order[1:], order[parents[1:]]], 1)]
    axes.add_collection(LineCollection(list(branches), colors="0.6", linewidths=0.5, zorder=0))

    size = float(np.clip(6000 / len(order), 4, 60))
    inside = np.isin(snapshot.members, found.graph.numbers("credible", credible))
    marks: list[tuple[str, Mask, Row]] = [
        *(
            (name, getattr(snapshot, name), {"c": colour, "s": size})
            for name, colour in _COLOURS.items()
        ),
        ("90% credible set", inside, {"c": MARK, "s": 1.5 * size}),
        ("protector", snapshot.is_protector, {"c": "navy", "marker": "s", "s": 3 * size}),
        ("estimate", np.arange(len(snapshot)) == order[0], {"c": "k", "marker": "*", "s": 160}),
    ]
    for name, mask, style in marks:
        if mask.any():
            axes.scatter(*places[mask].T, label=name, linewidths=0, **style)
    nearest = f" (the nearest {len(order):,} nodes)" * (len(order) < len(snapshot))
    axes.set_title(f"The snapshot, by hops from the estimate{nearest}", fontsize="medium")
    axes.set_aspect("equal", "datalim")
    axes.set_axis_off()
    axes.legend(
        loc="upper center", bbox_to_anchor=(0.5, 0), ncols=6, frameon=False, columnspacing=1
    )
