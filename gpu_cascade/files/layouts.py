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
from ..model.spaces.irregular import Network, Sites
from ..model.spaces.lattice import Lattice
from ..model.spaces.space import Space
from ..tensors import Integers, Reals
from .columns import Source, open_table
from .tables import Table

if TYPE_CHECKING:
    from ..model.spaces.graphs import Graph

MakeLattice = Callable[[tuple[int, ...]], Space]

_AXES = "layer", "row", "col"
_FORMS = ("site", "row", "col"), ("site", "x", "y"), ("site", "lat", "lon")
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
    names = pd.Index(table.text("site"))
    table.refuse(names == "", "site", "is missing" + _NA_HINT * isinstance(sites, pd.DataFrame))
    table.refuse(names.str.lower() == "total", "site", "looks like a row of sums")
    table.refuse_repeats([names], "site")
    axes: tuple[str, ...] = next(
        (form[1:] for form in _FORMS if all(axis in table for axis in form)), ()
    )
    axes = _AXES if "row" in axes and "layer" in table else axes
    columns = dict(zip(axes, map(table.numbers, axes), strict=True))
    for axis, values in columns.items():
        kind = "whole number" if axis in _AXES else "coordinate"
        table.refuse(~np.isfinite(values), axis, f"is not a {kind}")
    points = np.stack(list(columns.values()), 1) if axes else None

    places: Integers = np.arange(len(names))
    space: Space
    if graph is not None:
        space = Network(_among(graph, names, table))
    elif "row" in axes:
        space, places = _on_lattice(table, columns, shape, lattice)
    else:
        if "lat" in axes:
            table.refuse(np.abs(columns["lat"]) > 90, "lat", "is not a latitude in degrees")
            table.refuse(np.abs(columns["lon"]) > 360, "lon", "is not a longitude in degrees")
        space = Sites(np.asarray(points), lat_lon="lat" in axes, names=names)
    return Layout(space, pd.Series(places, names), axes, points, table)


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
