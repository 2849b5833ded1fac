"""Where the sites are: on a lattice, on a plane, on the globe, or in a graph."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from math import prod
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ..errors import InputError
from ..kernels.limits import require_memory
from ..model.spaces.irregular import Network, Sites, lattice_metric
from ..model.spaces.lattice import Lattice
from ..model.spaces.metrics import Metric, Paths
from ..model.spaces.pairwise import MetricSpace
from ..model.spaces.space import Space
from ..tensors import Integers, Reals
from .columns import Source, open_table
from .tables import Table

if TYPE_CHECKING:
    from ..model.spaces.graphs import Graph

MakeLattice = Callable[[tuple[int, ...]], Space]

_AXES = "layer", "row", "col"
_FORMS = ("site", "row", "col"), ("site", "x", "y"), ("site", "lat", "lon")
_DEGREES = {"lat": ("latitude", 90), "lon": ("longitude", 360)}
_SITE_BYTES = 64
_NA_HINT = "; pandas reads the name NA so, unless given keep_default_na=False"


@dataclass(frozen=True, eq=False)
class Layout:
    """A space, and the names and coordinates that the user gave its sites."""

    space: Space
    cells: "pd.Series[int] | None" = None
    """Site -> its flat place in the space, if sites have names. No other place is a site."""
    axes: tuple[str, ...] = ()
    points: Reals | None = None
    """[sites, axes], in the order of `cells`."""
    table: Table | None = None
    has_flows: bool = False
    """Whether the rates of the space's graph are flows of travellers, and not lengths."""

    @staticmethod
    def of(space: Space) -> "Layout":
        names = space.names
        index = pd.Index(list(names), tupleize_cols=False) if names is not None else None
        cells = None if index is None else pd.Series(np.arange(space.size), index)
        if not isinstance(space, Sites):
            return Layout(space, cells, () if isinstance(space, Network) else _AXES[-space.ndim :])
        plane = ("x", "y", "z", *map(str, range(3, space.points.shape[1])))[: space.points.shape[1]]
        return Layout(space, cells, ("lat", "lon") if space.metric.globe else plane, space.points)

    @property
    def places(self) -> Integers:
        return np.arange(self.space.size) if self.cells is None else np.array(self.cells, int)

    def metrics(self) -> list[Metric]:
        """The ways to measure distance. On a `Lattice`, a front may be round or a diamond."""
        if not isinstance(space := self.space, MetricSpace):
            return [lattice_metric(space, norm) for norm in (2, 1)[: space.ndim]]
        if self.has_flows and isinstance(space, Network):
            return [Paths.effective(space.graph.arcs)]
        return [space.metric]

    def mask(self) -> NDArray[np.bool_] | None:
        if self.cells is None:
            return None
        mask = np.zeros(self.space.shape, bool)
        mask.flat[self.places] = True
        return mask

    def coordinates(self) -> Reals | None:
        """[sites, axes], in the order of `places`."""
        if self.points is not None or not self.axes:
            return self.points
        return np.stack(np.unravel_index(self.places, self.space.shape), 1).astype(float)

    def lat_lon(self) -> Reals | None:
        """[sites, 2], even where distances go by other coordinates."""
        if "lat" in self.axes:
            return self.points
        if self.table is None or not ("lat" in self.table and "lon" in self.table):
            return None
        return np.stack(coordinates(self.table, ("lat", "lon")), 1)

    def prior(self, column: str) -> Reals:
        """Weights over the space, from a column of the sites."""
        if self.table is None or (column := column.strip().lower()) not in self.table:
            raise InputError(f"the sites have no column {column!r} of prior weights")
        weights, field = self.table.numbers(column), np.zeros(self.space.shape)
        self.table.refuse(
            ~(weights >= 0) | np.isinf(weights), column, "is not a weight; 0 rules a site out"
        )
        field.flat[self.places] = weights
        return field

    def names(self, places: Integers) -> list[object]:
        """The site at each flat place: its name, or else its index."""
        if self.cells is None:
            return np.stack(np.unravel_index(places, self.space.shape), 1).tolist()
        return list(self.cells.index[pd.Index(self.cells).get_indexer(pd.Index(places))])

    def find(self, names: "Sequence[str] | pd.Index[str]") -> Integers:
        """The number among the sites of each name, which is text; -1 for one that is no site."""
        own = pd.RangeIndex(self.space.size) if self.cells is None else self.cells.index
        return pd.Index(own.map(str)).get_indexer(pd.Index(names))


def read_layout(
    sites: Source | None,
    named: Mapping[str, str],
    graph: "Graph | None" = None,
    shape: tuple[int, ...] | None = None,
    lattice: MakeLattice = Lattice,
) -> Layout:
    """A graph sets the distances if there is one. `shape` is that of frames that come as arrays."""
    if sites is None:
        return Layout.of(lattice(shape or ()) if graph is None else Network(graph))
    table = open_table(sites, "the sites", [*_FORMS, *[("site",)] * (graph is not None)], named)
    return _layout(table, graph, shape, lattice)


def layout_among(readings: Table, lattice: MakeLattice) -> Layout:
    """Of a table of readings that holds the coordinates of its sites, in each of their rows."""
    codes, axes = readings.distinct("site")[0], own_axes(readings)
    firsts = np.unique(codes, return_index=True)[1]
    layout = _layout(readings.take(firsts), None, None, lattice)
    for axis in axes:
        values = readings.numbers(axis)
        is_moved = (values != values[firsts][codes]) & ~np.isnan(values)
        readings.refuse(is_moved, axis, "is not that of the site's first row")
    return layout


def name_by_place(readings: Table) -> None:
    """Give a table with coordinates a column `site`, in which a name is like "(3, 4.5)"."""
    points = zip(*map(readings.numbers, own_axes(readings)), strict=True)
    readings.put("site", [f"({', '.join(f'{x:.12g}' for x in point)})" for point in points])


def own_axes(readings: Table) -> tuple[str, ...]:
    if not (axes := _axes(readings)):
        raise InputError(
            f"{readings.path} has no coordinates, so it needs --sites, a table of their places, "
            "or --edges, --distances or --flows"
        )
    return axes


def _axes(table: Table) -> tuple[str, ...]:
    axes = next((form[1:] for form in _FORMS if all(axis in table for axis in form[1:])), ())
    return _AXES if "row" in axes and "layer" in table else axes


def _layout(
    table: Table, graph: "Graph | None", shape: tuple[int, ...] | None, lattice: MakeLattice
) -> Layout:
    names, axes = pd.Index(table.text("site")), _axes(table)
    table.refuse(names == "", "site", "is missing" + _NA_HINT * isinstance(table.path, str))
    table.refuse(names.str.lower() == "total", "site", "looks like a row of sums")
    table.refuse_repeats([names], "site")
    columns = dict(zip(axes, coordinates(table, axes), strict=True))
    points = np.stack(list(columns.values()), 1) if axes else None

    places: Integers = np.arange(len(names))
    space: Space
    if graph is not None:
        space = Network(_among(graph, names, table))
    elif "row" in axes:
        space, places = _on_lattice(table, columns, shape, lattice)
    else:
        space = Sites(np.asarray(points), lat_lon="lat" in axes, names=names)
    return Layout(space, pd.Series(places, names), axes, points, table)


def coordinates(table: Table, axes: Sequence[str]) -> list[Reals]:
    columns: list[Reals] = list(map(table.numbers, axes))
    for axis, values in zip(axes, columns, strict=True):
        kind = "whole number" if axis in _AXES else "coordinate"
        table.refuse(~np.isfinite(values), axis, f"is not a {kind}")
        if axis in _DEGREES:
            name, most = _DEGREES[axis]
            table.refuse(np.abs(values) > most, axis, f"is not a {name} in degrees")
    return columns


def _among(graph: "Graph", names: "pd.Index[str]", table: Table) -> "Graph":
    """The graph on all the sites, of which some may have no edge."""
    from ..model.spaces.graphs import Graph

    numbers = names.get_indexer(pd.Index(graph.nodes))
    if (numbers < 0).any():
        raise InputError(
            f"the edges join {graph.nodes[int(numbers.argmin())]!r}, which is not in {table.path}"
        )
    pairs = np.stack([numbers[graph.arcs.origins], numbers[graph.arcs.ends]])
    return Graph(pairs, rates=graph.arcs.rates, nodes=names)


def _on_lattice(
    table: Table, axes: Mapping[str, Reals], shape: tuple[int, ...] | None, lattice: MakeLattice
) -> tuple[Space, Integers]:
    """The box around the sites, or their places in frames of `shape`."""
    if shape and len(shape) != len(axes):
        raise InputError(
            f"{table.path} gives {len(axes)} coordinates, but frames have shape {shape}"
        )
    columns = []
    for number, (axis, values) in enumerate(axes.items()):
        table.refuse(
            (np.abs(values) >= 2**53) | (values != values.round()), axis, "is not a whole number"
        )
        if shape:
            table.refuse(
                (values < 0) | (values >= shape[number]), axis, f"is outside the frames {shape}"
            )
        columns.append((values - (0 if shape else values.min())).astype(np.int64))
    table.refuse_repeats(columns, "cell")
    shape = shape or tuple(int(column.max()) + 1 for column in columns)
    require_memory(
        f"the lattice {shape} around the sites in {table.path}", _SITE_BYTES * prod(shape)
    )
    return lattice(shape), np.ravel_multi_index(tuple(columns), shape)
