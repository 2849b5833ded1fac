"""Lists of nodes: one name a line, all on one line, or a table with a header."""

from pathlib import Path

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
    read_text,
    split_cells,
)

_NODE = r"(node|id|name|label|vertex|user|infected|protected|unknown|suspect)s?(id|name|node)?s?"
_WEIGHT = r"(weight|prior|prob|probability|probabilitie)s?"
_STATE = r"state|status|result"
_TRUTHS = {"0", "1", "true", "false", "yes", "no", "y", "n", ""}


def read_nodes(path: Path, graph: Graph, weighted: bool = False) -> dict[str, float]:
    """Names with their weights, which are 1 unless they are asked for and a column has them."""
    text = read_text(path)
    for number, line in enumerate(first_lines(text)):
        for separator in () if COMMENT.match(line) else SEPARATORS:
            cells = split_cells(line, separator)
            if any(cell in graph for cell in cells):
                return _listed(path, text, graph)
            if _is_header(line, cells, separator):
                return _tabled(parse_table(path, text, number, separator, 1), graph, weighted)
    return _listed(path, text, graph)


def _is_header(line: str, cells: list[str], separator: str) -> bool:
    if not any(is_named(_NODE, cell) for cell in cells):
        return False
    if separator == " ":  # other words on a line are a title
        return len(cells) == 2 and is_named(_WEIGHT, cells[1])
    return len(cells) > 1 or not any(mark in line for mark in SEPARATORS[:-1])


def _tabled(table: Table, graph: Graph, weighted: bool) -> dict[str, float]:
    column, *others = sorted(filter(None, table.names), key=lambda x: not is_named(_NODE, x))
    weight = next((name for name in others if weighted and is_named(_WEIGHT, name)), None)
    others = [name for name in others if name != weight]
    for name in others:
        values = set(table.distinct(name)[1].str.lower())
        if is_named(f"{_NODE}|{_STATE}", name) or (len(values) > 1 and values <= _TRUTHS):
            raise InputError(
                f"{table.path} must list the nodes of one state, in one column, but has both "
                f"{column} and {name}"
            )
    if others:
        note(f"every row of {table.path} counts, whatever its {', '.join(others)}")
    nodes = table.text(column)
    table.refuse([node not in graph for node in nodes], column, "is not in the graph")
    if weight is None:
        return dict.fromkeys(nodes, 1.0)
    table.refuse_repeats([nodes], "node")
    table.refuse(~((weights := table.numbers(weight)) >= 0), weight, "is not a weight")
    return dict(zip(nodes, weights.tolist(), strict=True))


def _listed(path: Path, text: str, graph: Graph) -> dict[str, float]:
    lines = {k + 1: x for k, x in enumerate(text.split("\n")) if x.strip('",;| \t')}
    lines = {k: x for k, x in lines.items() if x.strip() in graph or not COMMENT.match(x)}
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
    graph.numbers(str(path), nodes)  # refuses a column of states
    return dict.fromkeys(nodes, 1.0)
