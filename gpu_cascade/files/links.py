"""Distances or flows between sites: a row for each pair, or a square table."""

from collections import Counter

import numpy as np
import pandas as pd

from ..errors import InputError
from ..model.spaces.graphs import Graph
from ..tensors import Integers
from .columns import Source, as_text
from .edgelists import end_columns
from .tables import Table, is_named, parse_table, possible_headers, read_text

_VALUE = "km|miles|distance(km)?|length|flows?|flux|passengers|travell?ers|trips|weight|count|value"


def read_links(source: Source, are_flows: bool) -> Graph:
    """Flows in the two directions are added, and distances averaged. An empty cell is no link."""
    what = "flow" if are_flows else "distance"
    table = _open(source, f"the {what}s")
    pairs, names, cells, column = (_by_pair if end_columns(table.names) else _square)(table)
    values, is_apart = cells.numbers(column), pairs[0] != pairs[1]
    is_wrong = (values < 0) | np.isinf(values) | ((values == 0) & (not are_flows))
    cells.refuse(is_wrong & is_apart, column, f"is not a {what} between two sites")

    kept = is_apart & (values > 0)
    links = pd.Series(values[kept]).groupby(list(np.sort(pairs[:, kept], 0)))
    joined = links.sum() if are_flows else links.mean()
    if joined.empty:
        raise InputError(f"{table.path} has no {what} between two sites")
    ends = joined.index.to_frame().to_numpy().T
    return Graph(np.c_[ends, ends[::-1]], rates=np.tile(joined, 2), nodes=names)


def _open(source: Source, label: str) -> Table:
    if isinstance(source, pd.DataFrame):
        is_by_pair = end_columns([str(name).lower() for name in source])
        return Table(label, as_text(source if is_by_pair else source.reset_index(names="site")))
    text = read_text(source)
    headers = [each for each in possible_headers(text) if len(each[2]) > 2]
    if not headers:
        raise InputError(f"{source} needs the columns source, target and a value, or to be square")
    # Without usual headings, it is the first of the widest lines. Names may hold spaces.
    number, separator, _ = max(
        headers, key=lambda x: (x[1] != " ", bool(end_columns(x[2])), sum(map(bool, x[2][1:])))
    )
    return parse_table(source, text, number, separator, 3)


def _by_pair(table: Table) -> tuple[Integers, "pd.Index[str]", Table, str]:
    ends = end_columns(table.names)
    others = [name for name in table.names if name and name not in ends]
    columns = [name for name in others if is_named(_VALUE, name)] or others
    if len(columns) != 1:
        raise InputError(f"{table.path} must have one column of values; it has {others or 'none'}")
    pairs, names = table.distinct_among(ends)
    for end, codes in zip(ends, pairs, strict=True):
        table.refuse((names == "")[codes], end, "is missing")
    table.refuse_repeats(list(pairs), "pair of sites")
    return pairs, names, table, columns[0]


def _square(table: Table) -> tuple[Integers, "pd.Index[str]", Table, str]:
    table.names[0] = key = "the first column"
    names, (headings, cells) = pd.Index(table.text(key)), table.others(key)
    table.refuse_repeats([names], "site")
    if odd := (Counter(headings) - Counter(names)) + (Counter(names) - Counter(headings)):
        raise InputError(
            f"{table.path} has no columns source and target, so it is read as square, but its "
            f"rows and columns do not name the same sites: see {next(iter(odd))!r}"
        )
    pairs = np.broadcast_arrays(
        np.arange(len(names))[:, None], names.get_indexer(pd.Index(headings))
    )
    return np.reshape(pairs, (2, -1)), names, cells, "value"
