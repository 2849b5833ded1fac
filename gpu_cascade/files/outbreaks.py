"""The tables of one outbreak, read together."""

from collections.abc import Mapping
from dataclasses import replace

from ..errors import InputError
from ..model.spaces.graphs import Graph
from ..model.spaces.lattice import Lattice
from .columns import Source, open_table
from .layouts import Layout, MakeLattice, layout_among, name_by_place, read_layout
from .linelists import count_cases, group_by_place
from .links import read_links
from .records import Record, read_record, sites_of

_FORMS = ("site", "time", "value"), ("site", "time"), ("time",), ("site",)


def read_places(
    sites: Source | None,
    named: Mapping[str, str],
    edges: Graph | None = None,
    distances: Source | None = None,
    flows: Source | None = None,
    shape: tuple[int, ...] | None = None,
    lattice: MakeLattice = Lattice,
) -> Layout | None:
    """None if nothing says where the sites are. `shape` is that of frames that come as arrays."""
    if sum(each is not None for each in (edges, distances, flows)) > 1:
        raise InputError("give only one of edges, distances and flows")
    if (links := flows if distances is None else distances) is not None:
        edges = read_links(links, are_flows=flows is not None)
    if sites is None and edges is None and shape is None:
        return None
    return replace(read_layout(sites, named, edges, shape, lattice), has_flows=flows is not None)


def read_outbreak(
    source: Source,
    layout: Layout | None,
    named: Mapping[str, str],
    exposure: str | None,
    is_line_list: bool,
    lattice: MakeLattice = Lattice,
) -> tuple[Record, Layout]:
    """Without a layout, the table must hold the coordinates of its own sites."""
    table = open_table(source, "the readings", _FORMS[:1] if "value" in named else _FORMS, named)
    if "site" not in table and (is_line_list or layout is None):
        if layout is not None:
            raise InputError(f"{table.path} needs a column site; --columns names another")
        name_by_place(table)
    if is_line_list and layout is None:
        group_by_place(table)
    layout = layout or layout_among(table, lattice)
    if is_line_list:
        return count_cases(table, layout, sites_of(table, layout), exposure), layout
    return read_record(table, layout, exposure), layout
