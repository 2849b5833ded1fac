"""Undirected graphs as arrays, from the forms in which people hold them."""

import sys
import warnings
from collections.abc import Hashable, Iterable, Sequence
from functools import cached_property
from itertools import chain
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import sparse
from torch import Tensor

from ...errors import DirectedWarning, InputError, whole_number
from ...kernels.graphs.arcs import Arcs
from ...kernels.limits import require_memory
from ...tensors import Array, Integers, Mask, Reals, as_tensor

if TYPE_CHECKING:
    import networkx as nx

type GraphLike = Graph | nx.Graph[Any] | sparse.sparray | sparse.spmatrix | Array
"""What `Graph` takes. An array is an `edge_index`; an object that has one serves too."""
Rates = str | bool | Array | None
"""The rates or lengths of a graph's edges, as `Graph` takes them."""
Nodes = Iterable[Hashable] | Array
"""Some nodes: their labels, or a Boolean mask over all."""
_Pairs = Sequence[Integers] | Integers  # the origins of some arcs, then their ends

MOST_NODES = 2**31 - 1
_NODE_BYTES, _ARC_BYTES = 48, 80  # while converting
_RATES = 1e-50, 1e50  # so that long products of their ratios can be kept in range


class Graph:
    """A simple undirected graph, converted once for any number of calls.

    It is a copy, so later changes to the original do not reach it. Self-loops and repeated edges
    are dropped.

    Args:
        graph: A networkx graph, a square SciPy sparse matrix, an `edge_index` of shape [2, edges],
            or an object with one, such as PyTorch Geometric's `Data`.
        rates: How fast each edge fires: the name of a networkx edge attribute, True for a matrix's
            entries, or a value for each column of an `edge_index`. By default, 1.
        nodes: The labels of the nodes of a matrix or `edge_index`, or just their number.

    Examples:
        >>> graph = Graph(np.array([[0, 1, 1, 2], [1, 0, 2, 1]]), nodes=["a", "b", "c", "d"])
        >>> graph, graph.nodes
        (Graph(4 nodes, 2 edges), ('a', 'b', 'c', 'd'))
    """

    nodes: Sequence[Hashable]
    """The labels. Arrays over nodes are in this order."""

    def __init__(
        self,
        graph: "GraphLike",
        *,
        rates: Rates = None,
        nodes: int | Iterable[Hashable] | None = None,
    ) -> None:
        rates = None if rates is False else rates
        networkx = sys.modules.get("networkx")  # slow to import, and there already if it is used
        if networkx and isinstance(graph, networkx.Graph):
            if nodes is not None:
                raise InputError("a networkx graph has its own labels; leave out `nodes`")
            self.nodes = tuple(graph)
            pairs, values = _networkx_arcs(graph, self._numbers, rates)
        else:
            if hasattr(graph, "edge_index"):
                graph, nodes = graph.edge_index, graph.num_nodes if nodes is None else nodes  # type: ignore[union-attr]
            read = _matrix_arcs if sparse.issparse(graph) else _listed_arcs
            pairs, values, count = read(graph, rates)
            self.nodes = self._labels(nodes, count)
        self.check_size(len(self.nodes), len(pairs[0]))
        self.arcs, is_directed = self._simplify(pairs, values)
        if is_directed:
            both = "" if values is None else ", and the rates of two directions are averaged"
            message = f"the graph is directed; every edge is taken to run both ways{both}"
            warnings.warn(message, DirectedWarning, stacklevel=_outside())

    @property
    def edges(self) -> int:
        """The number of edges."""
        return len(self.arcs.ends) // 2

    def __len__(self) -> int:
        return len(self.nodes)

    def __repr__(self) -> str:
        return f"Graph({len(self):,} nodes, {self.edges:,} edges)"

    def __contains__(self, label: Hashable) -> bool:
        return label in (self.nodes if isinstance(self.nodes, range) else self._numbers)

    def settings(self) -> dict[str, object]:
        return self.arcs._asdict()

    def number(self, name: str, label: Any) -> int:
        """The place in `nodes` of one label."""
        label = label.item() if isinstance(label, Tensor) and label.numel() == 1 else label
        try:
            if isinstance(self.nodes, range):
                return self.nodes.index(int(label) if label == int(label) else -1)
            return self._numbers[label]
        except (KeyError, TypeError, ValueError, OverflowError, RuntimeError):
            raise InputError(f"{name} {label!r} is not in the graph{self._hint(label)}") from None

    def numbers(self, name: str, labels: Any) -> Integers:
        """The rising places of a collection of labels, or of a Boolean mask over the nodes."""
        if hasattr(labels, "iloc") and getattr(labels, "dtype", None) == np.dtype(bool):
            labels = labels.index[labels]
        if isinstance(labels, Tensor | np.ndarray) and labels.ndim:
            labels = labels.tolist()
        if isinstance(labels, str | bytes | dict) or not np.iterable(labels):
            raise InputError(f"{name} must be a list or set of nodes, got {labels!r:.60}")
        if (labels := list(labels)) and isinstance(labels[0], bool | np.bool_):
            if len(labels) != len(self):
                raise InputError(f"a mask of {name} nodes needs {len(self):,} entries")
            return np.flatnonzero(labels)
        places = (self.number(f"the {name} node", label) for label in labels)
        found = np.unique(np.fromiter(places, np.int64, len(labels)))
        if len(found) < len(labels) == len(self):
            raise InputError(
                f"the {name} nodes repeat and are as many as the graph's, like a state for each "
                "node; list each once, or give a Boolean mask"
            )
        return found

    def labels(self, numbers: Integers) -> list[Hashable]:
        return list(map(self.nodes.__getitem__, numbers.tolist()))

    @cached_property
    def components(self) -> Integers:
        return self.arcs.components()

    @cached_property
    def _numbers(self) -> dict[Hashable, int]:
        return dict(zip(self.nodes, range(len(self.nodes)), strict=True))

    def _hint(self, label: object) -> str:
        """Names a node that differs only in type, case or spaces."""
        text = str(label).strip().casefold()
        for node in self.nodes:
            if str(node).strip().casefold() == text:
                return f", which has {node!r} ({type(node).__name__})"
        return ""

    def _labels(self, nodes: int | Iterable[Hashable] | None, count: int) -> Sequence[Hashable]:
        if nodes is None or not np.iterable(nodes):
            return range(count if nodes is None else whole_number("nodes", nodes, count))
        labels = tuple(nodes.tolist() if isinstance(nodes, Tensor | np.ndarray) else nodes)
        if len(labels) < count or len(set(labels)) < len(labels):
            raise InputError(f"nodes must be at least {count:,} labels, none of them repeated")
        return labels

    @staticmethod
    def check_size(nodes: int, arcs: int) -> None:
        """Refuse a graph that cannot be converted, before reading it."""
        if not 0 < nodes <= MOST_NODES:
            raise InputError(f"a graph must have from 1 to {MOST_NODES:,} nodes, got {nodes:,}")
        require_memory(f"a graph of {nodes:,} nodes", _NODE_BYTES * nodes + _ARC_BYTES * arcs)

    def _simplify(self, pairs: _Pairs, rates: Reals | None) -> tuple[Arcs, bool]:
        """Both arcs of each edge, once; and whether the two directions differed."""
        kept = pairs[0] != pairs[1]
        pairs = tuple(side[kept].astype(np.int32) for side in pairs)

        def summed(values: Reals | Mask) -> Any:
            return sparse.csr_array((values, pairs), (len(self), len(self)))

        if rates is None:
            given = summed(np.ones(len(pairs[0]), bool))
            edges = given + given.T
        else:
            rates = rates[kept]
            is_valid = (rates == 0) | ((rates >= _RATES[0]) & (rates <= _RATES[1]))
            self._refuse(pairs, rates, ~is_valid, "must be 0, or from {:g} to {:g}".format(*_RATES))
            given, counts = summed(rates), summed(np.ones(len(rates)))
            given.data /= counts.data
            if given.nnz < len(rates):
                differs = ~np.isclose(given[pairs], rates, atol=0)
                self._refuse(pairs, rates, differs, "differs from that of a repeat of the edge")
            given.eliminate_zeros()
            edges = given + given.T
            edges.data /= (given.sign() + given.T.sign()).data
        edges.sort_indices()
        is_directed = edges.nnz != given.nnz or not np.array_equal(edges.data, given.data)
        starts, ends = edges.indptr.astype(np.int64), edges.indices.astype(np.int32)
        return Arcs(starts, ends, None if rates is None else edges.data), is_directed

    def _refuse(self, pairs: _Pairs, rates: Reals, wrong: Mask, complaint: str) -> None:
        if wrong.any():
            edge = tuple(self.nodes[side[wrong.argmax()]] for side in pairs)
            raise InputError(f"the rate {rates[wrong.argmax()]:g} of the edge {edge} {complaint}")


def as_graph(graph: "GraphLike") -> Graph:
    return graph if isinstance(graph, Graph) else Graph(graph)


def _outside() -> int:
    """The stack level of the caller of this package."""
    frame, level = sys._getframe(1), 1
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("gpu_cascade."):
        frame, level = frame.f_back, level + 1
    return level


def _networkx_arcs(
    graph: "nx.Graph[Hashable]", numbers: dict[Hashable, int], rates: Rates
) -> tuple[_Pairs, Reals | None]:
    if rates is None:
        rows = dict(graph.adjacency())
        origins = np.repeat([numbers[node] for node in rows], list(map(len, rows.values())))
        ends = map(numbers.__getitem__, chain.from_iterable(rows.values()))
        return (origins, np.fromiter(ends, np.int32, len(origins))), None
    if not isinstance(rates, str):
        raise InputError("for a networkx graph, rates must be the name of an edge attribute")
    pairs, values = [], []
    for origin, end, rate in graph.edges(
        data=rates, default=graph.graph.get("edge_default", {}).get(rates)
    ):
        try:
            values.append(float(rate))
        except (TypeError, ValueError):
            raise InputError(f"the edge {origin, end} has no number as its {rates!r}") from None
        pairs.append((numbers[origin], numbers[end]))
    if not graph.is_directed():
        pairs, values = pairs + [pair[::-1] for pair in pairs], values * 2
    return np.array(pairs, int).reshape(-1, 2).T, np.array(values)


def _matrix_arcs(matrix: Any, rates: Rates) -> tuple[_Pairs, Reals | None, int]:
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1]:
        raise InputError(f"an adjacency matrix must be square, got shape {matrix.shape}")
    if not (rates is None or rates is True):
        raise InputError("for a matrix, give rates=True to take its entries as rates")
    entries = matrix.tocoo()
    kept = entries.data != 0
    values = as_tensor("rates", entries.data[kept]).double().numpy() if rates else None
    return (entries.row[kept], entries.col[kept]), values, matrix.shape[0]


def _listed_arcs(edge_index: object, rates: Rates) -> tuple[_Pairs, Reals | None, int]:
    if not isinstance(edge_index, Tensor | np.ndarray):
        raise InputError(
            "a graph must be a networkx graph, a SciPy sparse matrix or an edge_index tensor, "
            f"got {type(edge_index).__name__}"
        )
    pairs = as_tensor("edge_index", edge_index).numpy(force=True)
    if pairs.ndim != 2 or len(pairs) != 2 or pairs.dtype.kind not in "iu" or (pairs < 0).any():
        raise InputError(
            f"an edge_index must be [2, edges] of integers from 0, got {pairs.dtype} "
            f"{list(pairs.shape)}; pass an adjacency matrix as scipy.sparse.csr_array(matrix)"
        )
    if rates is not None:
        rates = as_tensor("rates", rates).detach().cpu().double().numpy()
        if rates.shape != pairs[0].shape:
            raise InputError(f"rates must have shape [{pairs.shape[1]}], got {list(rates.shape)}")
    return pairs, rates, int(pairs.max()) + 1 if pairs.size else 0
