"""Graph files of every format, with their node names as text."""

import re
import warnings
from collections import Counter
from collections.abc import Hashable, Sequence
from io import BytesIO
from pathlib import Path
from typing import TYPE_CHECKING
from unicodedata import normalize

from ..errors import DirectedWarning, InputError
from ..model.spaces.graphs import Graph
from .edgelists import read_edge_list
from .tables import first_lines, note, read_text

if TYPE_CHECKING:
    import networkx as nx

_FORMATS = {  # name -> suffixes, and how a line near the top begins
    "Matrix Market": ((".mtx",), r"%%?MatrixMarket"),
    "GraphML": ((".graphml", ".xml"), r"<(\?xml|graphml)"),
    "GML": ((".gml",), r"graph\s*\["),
    "Pajek": ((".net", ".paj"), r"\*vertices"),
}
_PAJEK_SECTION = re.compile(r"^\*(\w+).*", re.M)


def read_graph(path: Path, columns: Sequence[str] = (), rates: str | None = None) -> Graph:
    """A directed graph is taken as undirected, with a note on standard error."""
    text = read_text(path)
    suffix, top = Path(path.name.lower().removesuffix(".gz")).suffix, "\n".join(first_lines(text))
    kinds = [kind for kind, (_, mark) in _FORMATS.items() if re.search(rf"(?im)^\s*{mark}", top)]
    kinds += [kind for kind, (suffixes, _) in _FORMATS.items() if suffix in suffixes]
    if kinds and columns:
        raise InputError(f"--columns is for edge lists, and {path} is {kinds[0]}")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", DirectedWarning)
        if kinds:
            graph = _read_format(path, kinds[0], text, rates)
            is_directed = any(warning.category is DirectedWarning for warning in caught)
        else:
            graph, is_directed = read_edge_list(path, text, columns, rates)
    if is_directed:
        both = ", at the mean of its two rates" if rates else ""
        note(f"the graph is directed; every edge is taken to run both ways{both}")
    return graph


def _read_format(path: Path, kind: str, text: str, rates: str | None) -> Graph:
    try:
        if kind == "Matrix Market":
            return _matrix_market(text, rates)
        import networkx as nx

        own = {"GML": _gml, "Pajek": _pajek}
        graph = own[kind](text) if kind in own else nx.parse_graphml(text)
        names = {node: normalize("NFC", str(node)).strip() for node in graph}
        _check_distinct(list(names.values()))
        return Graph(nx.relabel_nodes(graph, names), rates=rates)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except MemoryError:
        raise
    except Exception as error:  # the parsers raise many kinds, and do not document them
        raise InputError(f"{path} is not valid {kind}: {str(error) or 'it ends early'}") from None


def _check_distinct(names: list[str]) -> None:
    if repeats := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"two nodes have the name {repeats[0]!r}")


def _matrix_market(text: str, rates: str | None) -> Graph:
    from scipy.io import mminfo, mmread
    from scipy.sparse import coo_array

    if rates not in (None, "weight"):
        raise InputError("a matrix's entries are its only rates; give --rates weight")
    size = re.search(r"(?m)^[^%\n].*", text)
    if size and "coordinate" in text[:100].lower() and len(size[0].split()) != 3:
        raise ValueError(f"the size line, with rows, columns and entries, is missing: {size[0]!r}")
    rows, columns, entries, *_ = mminfo(BytesIO(text.encode()))
    Graph.check_size(max(rows, columns), entries)
    matrix = coo_array(mmread(BytesIO(text.encode()), spmatrix=False))
    return Graph(matrix, rates=True if rates else None, nodes=map(str, range(1, rows + 1)))


def _gml(text: str) -> "nx.Graph[Hashable]":
    """Nodes go by their labels if all have one of their own, and otherwise by their ids."""
    import networkx as nx

    repeatable = re.sub(r"(?m)^\s*graph\s*\[", r"\g<0> multigraph 1 ", text, count=1)
    graph = nx.parse_gml(repeatable, label="id")
    labels = {node: str(label) for node, label in nx.get_node_attributes(graph, "label").items()}
    return nx.relabel_nodes(graph, labels) if len(set(labels.values())) == len(graph) else graph


def _pajek(text: str) -> "nx.Graph[Hashable]":
    """networkx reads past much that is wrong, and merges nodes that share a label."""
    import networkx as nx

    text = re.sub(r"(?m)^\s*(%.*)?\n", "", text.rstrip() + "\n")
    _, *parts = _PAJEK_SECTION.split(text)
    bodies = [
        (name.lower(), body.strip("\n")) for name, body in zip(parts[::2], parts[1::2], strict=True)
    ]
    if others := {name for name, _ in bodies} - {"network", "vertices", "arcs", "edges"}:
        raise InputError(f"the Pajek section *{others.pop()} is not supported")
    if not (declared := re.search(r"(?im)^\*vertices\s+(\d+)", text)):
        raise ValueError("it has no *Vertices line")
    Graph.check_size(count := int(declared[1]), 0)
    vertices = dict(bodies)["vertices"] or "\n".join(f"{k} {k}" for k in range(1, count + 1))
    links = [row for name, body in bodies if name in ("arcs", "edges") for row in body.splitlines()]
    if len(vertices.splitlines()) != count:
        raise ValueError(f"it declares {count:,} vertices and lists {len(vertices.splitlines()):,}")
    ids = {row.split()[0] for row in vertices.splitlines()}
    if stray := [row for row in links if len(row.split()) < 2 or set(row.split()[:2]) - ids]:
        raise ValueError(f"the edge {stray[0].strip()!r} does not join two of its vertices")
    heading = "*Arcs" if any(body for name, body in bodies if name == "arcs") else "*Edges"
    graph = nx.parse_pajek("\n".join([f"*Vertices {count}", vertices, heading, *links]))
    if len(graph) < count:
        raise InputError("two vertices have the same label")
    return graph
