"""Edge lists: SNAP, KONECT and CSV. Node names are text."""

import re
from collections.abc import Sequence
from itertools import filterfalse
from pathlib import Path

import numpy as np
import pandas as pd

from ..errors import InputError
from ..model.spaces.graphs import Graph
from .tables import (
    COMMENT,
    SEPARATORS,
    Table,
    first_lines,
    is_named,
    note,
    parse_table,
    read_table,
    split_cells,
)

_ATTRIBUTES = re.compile(r" \{(?:.*'weight': ([^,}]+))?.*\}$", re.M)  # as networkx writes them
_SAYS_DIRECTED = re.compile(r"^(# Directed|% asym)\b", re.M)
_SAYS_BIPARTITE = re.compile(r"^% bip\b", re.M)
_NUMBER = re.compile(r"[-+]?\d+([.,]\d*)?")
_TWO_NUMBERS = re.compile(r" *\d+ +\d+\s")
_MISSING = r"n/?a|nan|null|none|-?inf(inity)?|#.*[!?]|#n/a"
_DECIMAL, _BRACKET = r"\d+\.0+", r"\([^)]*|[^(]*\)"
_NUMBERED = "node|id|vertex|user|name"
_ENDS = (
    rf"(source|src|from|origin|start|tail|sender)(node)?(id|name)?|({_NUMBERED})[1a]",
    rf"(target|dst|dest|destination|to|end|head|receiver)(node)?(id|name)?|({_NUMBERED})[2b]",
)
_UNHEADED = "source", "target", "weight", "time"  # as in KONECT


def read_edge_list(
    path: Path, text: str, columns: Sequence[str], rates: str | None
) -> tuple[Graph, bool]:
    """The graph, and whether the file shows signs of being directed."""
    heading = "\n".join(first_lines(text))
    if _SAYS_BIPARTITE.search(heading):
        raise InputError(f"{path} is bipartite: its two columns number different sets of nodes")
    remarks = [match[0].lstrip("#% \t") for match in COMMENT.finditer(heading)]
    text = COMMENT.sub("", text) if "#" in text or "%" in text else text
    text = _ATTRIBUTES.sub(r" \1" if rates else "", text) if "{" in heading else text
    table = read_table(path, columns, text) if columns else _find_table(path, text, remarks)
    columns = columns or end_columns(table.names)

    codes, names = table.distinct_among(columns)
    texts = names.tolist()
    for complaint, wrong in _slips(texts).items():
        for column, own in zip(columns, codes, strict=True):
            table.refuse(names.isin(wrong)[own] if wrong else [], column, complaint)
    order = np.array(sorted(range(len(texts)), key=texts.__getitem__))  # whatever the rows' order
    order = order[np.fromiter(map(len, texts), int)[order].argsort(kind="stable")]
    nodes, pairs = names[order], order.argsort()[codes]
    values = None
    if rates is not None:
        values = table.numbers(rates := rates.lower())
        table.refuse(~(values >= 0), rates, "is not a rate")
    graph = Graph(pairs, rates=values, nodes=nodes.tolist())
    arcs = (pairs[0] * len(nodes) + pairs[1])[pairs[0] != pairs[1]]
    is_partly_mutual = (
        graph.edges < len(arcs) and graph.edges < len(pd.unique(arcs)) < 2 * graph.edges
    )
    return graph, is_partly_mutual or bool(_SAYS_DIRECTED.search(heading))


def _slips(nodes: list[str]) -> dict[str, list[str]]:
    """The names that are surely no nodes, by complaint. Doubtful ones get a note."""
    words = list(filterfalse(str.isdecimal, nodes))
    # One pass over many names leaves few to tell apart.
    odd = list(
        filter(re.compile("|".join([_MISSING, _DECIMAL, _BRACKET, ""]), re.I).fullmatch, words)
    )
    missing, decimals, brackets = (
        [word for word in odd if re.fullmatch(pattern, word, re.I)]
        for pattern in (_MISSING, _DECIMAL, _BRACKET)
    )
    is_numbered, names = 4 * len(words) < len(nodes), set(nodes if decimals else ())
    if missing and not is_numbered:
        note(f"{missing[0]!r} is read as the name of a node")
    if len(set(map(str.casefold, words))) < len(words):
        twins = (every := pd.Index(sorted(words)))[every.str.casefold().duplicated()]
        note(f"{twins[0]!r} and a name that differs only in case are read as two nodes")
    return {
        "is empty, so the edge has one end": [word for word in odd if not word],
        "is not the number of a node": missing if is_numbered else [],
        "is a node that is also written without decimals": [
            word for word in decimals if word.partition(".")[0] in names
        ],
        "has an odd bracket; put such names in quotes": brackets,
    }


def end_columns(names: Sequence[str]) -> list[str]:
    """The two columns of nodes, if their names are usual ones."""
    found = [[name for name in names if is_named(end, name)] for end in _ENDS]
    return [each[0] for each in found] if list(map(len, found)) == [1, 1] else []


def _find_table(path: Path, text: str, remarks: list[str]) -> Table:
    """Of a file whose columns the user did not name. A comment may name them."""
    lines = {k: line for k, line in enumerate(first_lines(text)) if line.strip('",;| \t')}
    if not lines:
        raise InputError(f"{path} has no edges in its first lines")
    separator = _separator(list(lines.values()))
    rows = {number: split_cells(line, separator) for number, line in lines.items()}
    *above, last = rows.values()
    for number, row in zip(rows, above, strict=False):
        if end_columns(row) and len(row) == len(last):
            return parse_table(path, text, number, separator, 2)
        if end_columns(row) and len(row) == len(last) - 1:
            raise InputError(
                f"{path}: its rows have one more cell than its header, such as a row name"
            )

    first = _first_edge(path, text, rows)
    for names in (split_cells(remark.lower(), separator) for remark in remarks):
        if end_columns(names) and len(names) == len(last):
            return parse_table(path, text, first, separator, 2, names)
    seconds = {row[1] for number, row in rows.items() if number >= first and len(row) > 2}
    is_link = len(seconds) == 1 and len(rows) > 2 and not _NUMBER.fullmatch(min(seconds))
    is_matrix = len(last) > 2 and {cell for row in rows.values() for cell in row} <= {"0", "1"}
    if is_link or is_matrix or len(last) > len(_UNHEADED) or ".adjlist" in path.suffixes:
        raise InputError(f"{path} does not seem to have an edge in the first two cells of each row")
    return parse_table(path, text, first, separator, 2, _UNHEADED)


def _first_edge(path: Path, text: str, rows: dict[int, list[str]]) -> int:
    """The line after any titles, and after a header whose names are not usual."""
    numbers = {k: [bool(_NUMBER.fullmatch(cell)) for cell in row] for k, row in rows.items()}
    last, later = max(rows), list(numbers.values())[len(rows) // 2 :]
    is_numbered = all(row[:2] == [True, True] for row in later)
    for first, row in rows.items():
        is_words = not any(numbers[first])
        if is_words and sum(map(bool, row)) < 2:
            continue
        is_lone = is_words and first != last and _occur_once(row[:2], text)
        if is_words and len(row) == len(rows[last]) > 2 and (is_lone or any(numbers[last])):
            raise InputError(
                f"{path}: cannot tell which of the columns {', '.join(row)} are the ends of an "
                "edge; name them with --columns"
            )
        if not (is_lone and (is_numbered or len(row) != len(rows[last]))):
            break
    if len(row) < 2:
        raise InputError(f"{path}, line {first + 1}: an edge needs two nodes")
    if is_lone:
        edge = ", ".join(row[:2])
        note(f"line {first + 1} ({edge}) is read as an edge; if it is a header, give --columns")
    return first


def _separator(lines: list[str]) -> str:
    if _TWO_NUMBERS.match(lines[-1]):  # whatever follows, such as a decimal comma
        return " "
    counts = {mark: sum(len(split_cells(x, mark)) > 1 for x in lines) for mark in SEPARATORS}
    return next((mark for mark in SEPARATORS if 2 * counts[mark] > len(lines)), " ")


def _occur_once(cells: list[str], text: str) -> bool:
    patterns = (re.compile(rf"(?<!\w){re.escape(cell)}(?!\w)") for cell in cells if cell)
    return all(len(pattern.split(text, 2)) <= 2 for pattern in patterns)
