"""Edge lists (SNAP, KONECT, CSV) and lists of nodes. Node names are text."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ..errors import InputError
from ..graphs import Graph
from .output import note
from .tables import SEPARATORS, Table, first_lines, read_table, read_text, split_cells

_COMMENT = re.compile(r"^[#%]([#% \t].*)?$", re.M)
_ATTRIBUTES = re.compile(r" \{.*\}$", re.M)  # as networkx writes them
_SAYS_DIRECTED = re.compile(r"^(# Directed|% asym)\b", re.M)
_SAYS_BIPARTITE = re.compile(r"^% bip\b", re.M)
_NUMBER = re.compile(r"[-+]?\d+([.,]\d*)?")
_SLIP = r"n/?a|nan|null|none|-?inf(inity)?|#.*|\d+[.,]0+"  # in a column of node numbers
_TWO_NUMBERS = re.compile(r" *\d+ +\d+\s")
_ENDS = (
    r"(source|src|from|origin|start|tail|sender)(node)?(id|name)?|(node|id|vertex|user|name)[1a]",
    r"(target|dst|dest|destination|to|end|head|receiver)(node)?(id|name)?|(node|id|vertex|user|name)[2b]",
)
_NODE = r"(node|id|name|label|vertex|user|infected|protected|unknown|suspect)s?(id|name|node)?s?"


def read_edge_list(
    path: Path, text: str, columns: Sequence[str], rates: str | None
) -> tuple[Graph, bool]:
    """The graph, and whether the file shows signs of being directed."""
    heading = "\n".join(first_lines(text))
    if _SAYS_BIPARTITE.search(heading):
        raise InputError(f"{path} is bipartite: its two columns number different sets of nodes")
    text = _COMMENT.sub("", text) if "#" in text or "%" in text else text
    text = _ATTRIBUTES.sub("", text) if "{" in heading else text
    table, columns = (
        (read_table(path, columns, text), columns) if columns else _find_edges(path, text)
    )

    codes, names = zip(*map(table.distinct, columns), strict=True)
    nodes = names[0].union(names[1]).sort_values()  # so that the order of rows changes nothing
    nodes = nodes[np.argsort(nodes.str.len(), kind="stable")]
    words = nodes[~nodes.str.isdecimal()]
    slips = words[words.str.fullmatch(_SLIP, case=False)] if 4 * len(words) < len(nodes) else []
    for column, own_codes, own in zip(columns, codes, names, strict=True):
        table.refuse((own == "")[own_codes], column, "is empty, so the edge has one end")
        table.refuse(own.isin(slips)[own_codes], column, "is not the number of a node")
    if len(twins := words[words.str.casefold().duplicated()]):
        note(f"{twins[0]!r} and a name that differs only in case are read as two nodes")
    pairs = np.stack([nodes.get_indexer(own)[k] for own, k in zip(names, codes, strict=True)])
    values = None
    if rates is not None:
        values = table.numbers(rates := rates.lower())
        table.refuse(~(values >= 0), rates, "is not a rate")
    graph = Graph(pairs, rates=values, nodes=nodes.tolist())
    keys = (pairs[0] * len(nodes) + pairs[1])[pairs[0] != pairs[1]]
    is_partly_mutual = (
        graph.edges < len(keys) and graph.edges < len(pd.unique(keys)) < 2 * graph.edges
    )
    return graph, is_partly_mutual or bool(_SAYS_DIRECTED.search(heading))


def _is(pattern: str, name: str) -> bool:
    return bool(re.fullmatch(pattern, re.sub(r"[\W_]", "", name.lower())))


def _find_edges(path: Path, text: str) -> tuple[Table, Sequence[str]]:
    """The table of a file whose columns the user did not name, and its columns of nodes."""
    lines = {k: line for k, line in enumerate(first_lines(text)) if line.strip('",;| \t')}
    if not lines:
        raise InputError(f"{path} has no edges in its first lines")
    separator = _separator(list(lines.values()))
    rows = {number: split_cells(line, separator) for number, line in lines.items()}
    *above, last = rows
    for number in above:
        ends = [[name for name in rows[number] if _is(end, name)] for end in _ENDS]
        if list(map(len, ends)) == [1, 1] and len(rows[number]) == len(rows[last]):
            return Table(path, text, number, separator, 2), [end[0].lower() for end in ends]

    def numbers_in(number: int) -> list[bool]:
        return [bool(_NUMBER.fullmatch(cell)) for cell in rows[number]]

    is_numbered = all(numbers_in(k)[:2] == [True, True] for k in list(rows)[len(rows) // 2 :])
    for first in rows:
        is_title = sum(map(bool, rows[first])) < 2 and not any(numbers_in(first))
        is_header = any(numbers_in(last)[0 if is_numbered else 2 :]) and not any(numbers_in(first))
        if is_header and not is_title and len(rows[first]) == len(rows[last]) > 2:
            raise InputError(
                f"{path}: cannot tell which of the columns {', '.join(rows[first])} are the ends "
                "of an edge; name them with --columns"
            )
        if not (is_title or (is_header and _occurs_once(rows[first][:2], text))):
            break
    if len(rows[first]) < 2:
        raise InputError(f"{path}, line {first + 1}: an edge needs two nodes")
    if above and not is_numbered and _occurs_once(rows[first][:2], text):
        edge = ", ".join(rows[first][:2])
        note(f"line {first + 1} ({edge}) is read as an edge; if it is a header, give --columns")
    names = "source", "target", "weight"
    return Table(path, text, first, separator, 2, names), names[:2]


def _separator(lines: list[str]) -> str:
    if _TWO_NUMBERS.match(lines[-1]):  # whatever follows, such as a decimal comma
        return " "
    counts = {mark: sum(len(split_cells(x, mark)) > 1 for x in lines) for mark in SEPARATORS}
    return next((mark for mark in SEPARATORS if 2 * counts[mark] > len(lines)), " ")


def _occurs_once(cells: list[str], text: str) -> bool:
    patterns = (re.compile(rf"(?<!\w){re.escape(cell)}(?!\w)") for cell in cells if cell)
    return all(len(pattern.split(text, 2)) <= 2 for pattern in patterns)


def read_nodes(path: Path, graph: Graph) -> dict[str, float]:
    """Names with their weights: one name a line, all on one line, or a table with a header."""
    text = read_text(path)
    for number, line in enumerate(first_lines(text)):
        for separator in SEPARATORS:
            cells = split_cells(line, separator)
            if any(cell in graph for cell in cells):
                return dict.fromkeys(_listed_nodes(path, text, graph), 1.0)
            is_plain = separator != " " and not any(
                x in line for x in SEPARATORS[:-1] if x != separator
            )
            names = [cell.lower() for cell in cells if _is(_NODE, cell)]
            if names and (len(cells) > 1 or is_plain) and (separator != " " or _heads_table(cells)):
                return _tabled_nodes(Table(path, text, number, separator, 1), names, graph)
    return dict.fromkeys(_listed_nodes(path, text, graph), 1.0)


def _heads_table(cells: list[str]) -> bool:
    """Words on a line are mostly a title."""
    return [cell.lower() for cell in cells[1:]] == ["weight"]


def _tabled_nodes(table: Table, names: list[str], graph: Graph) -> dict[str, float]:
    if len(names) > 1 or "state" in table or "status" in table:
        raise InputError(f"{table.path} must list the nodes of one state, in one column")
    nodes = table.text(names[0])
    table.refuse([node not in graph for node in nodes], names[0], "is not in the graph")
    if "weight" not in table:
        return dict.fromkeys(nodes, 1.0)
    table.refuse_repeats([nodes], "node")
    table.refuse(~((weights := table.numbers("weight")) >= 0), "weight", "is not a weight")
    return dict(zip(nodes, weights.tolist(), strict=True))


def _listed_nodes(path: Path, text: str, graph: Graph) -> list[Any]:
    lines = {k + 1: x for k, x in enumerate(text.split("\n")) if x.strip('",;| \t')}
    lines = {k: x for k, x in lines.items() if x.strip() in graph or not _COMMENT.match(x)}
    nodes = []
    for number, line in lines.items():
        readings = [[line.strip()], *(list(filter(None, split_cells(line, x))) for x in SEPARATORS)]
        cells = next((r for r in readings if all(x in graph for x in r)), max(readings, key=len))
        if len(cells) > 1 and len(lines) > 1 and any(cell in graph for cell in cells):
            raise InputError(
                f"{path}, line {number} has several cells; list one node a line, or head their "
                "column with `node`"
            )
        for cell in cells if len(lines) == 1 or len(cells) == 1 else [line.strip()]:
            graph.number(f"{path}, line {number}: the node", cell)
        nodes += cells
    return nodes
