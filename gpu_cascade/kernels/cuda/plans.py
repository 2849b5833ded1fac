"""A ball sum as running sums along a padded stream, and differences of pairs of their values.

A 2-D ball is two squares that stand on a corner, one of black cells and one of white, with sides
along the two diagonals. A 3-D ball is a stack of those along its last axis, and their corners lie
on lines. A line of cells is the difference of two values of the running sum along it. Each further
running sum therefore leaves fewer pairs, and costs a pass over the stream.
"""

from collections.abc import Callable, Iterator
from enum import Enum, auto
from functools import lru_cache
from itertools import chain
from math import prod
from typing import NamedTuple

import numpy as np

from ..specs import Balls, raster_strides
from ..views import VIEW, ball_steps, differenced, views

GROUP = 4
"""The pairs that a kernel reads at once."""

_PASS = 5  # over a cell of the stream, in the time of reading a pair from the cache
_MOST_PADDING = 16  # times the field, beyond which clipped balls do better
_MARGIN = 3  # rows, that pairs reach beyond a ball

Pair = tuple[int, int, int]
"""The number of a stream, and the offsets in it from a centre that are added and subtracted."""


class Method(Enum):
    """The running sums that the pairs are read from."""

    ONE_DIAGONAL = auto()
    BOTH_DIAGONALS = auto()
    EDGES = auto()  # of a 3-D ball, after both diagonals


class Scan(NamedTuple):
    """A running sum at `lag`, which starts afresh in each `segment` of the stream."""

    lag: int
    segment: int


class Plan(NamedTuple):
    table: tuple[int, ...]  # the views of the field and of the sums, then the pairs
    pairs: int
    length: int  # of a stream
    diagonals: tuple[Scan, ...]  # each sums the one before
    edges: tuple[Scan, ...]  # each sums the last diagonal into a stream of its own
    closing: Scan | None  # sums the pairs' differences, from a ball that ends before the stream
    lead: int  # how far before the stream that ball's centre lies
    ball: int  # cells
    narrow_terms: int  # cells in the largest sum that has the stream's type


def _line(first: int, step: int, count: int) -> tuple[int, int]:
    """`count` cells from `first` on, as a pair in the running sum at the lag |step|."""
    ends = first + (count - 1) * step, first - step
    return ends if step > 0 else (first, ends[0] + step)


def _squares(strides: list[int], radius: int) -> Iterator[tuple[int, int]]:
    """The top corner and the side of both squares of a diamond."""
    return (((colour - radius) * strides[0], radius + 1 - colour) for colour in (0, 1))


def _on_one_diagonal(strides: list[int], radius: int) -> Iterator[tuple[int, int]]:
    for top, side in _squares(strides, radius):
        for k in range(side):
            yield _line(top + k * (strides[0] - strides[1]), strides[0] + strides[1], side)


def on_both_diagonals(strides: list[int], radius: int) -> Iterator[tuple[int, int]]:
    for top, side in _squares(strides, radius):
        last, before = _line(top, strides[0] - strides[1], side)
        yield _line(last, strides[0] + strides[1], side)
        yield _line(before, strides[0] + strides[1], side)[::-1]


def _stacked(
    diamond: Callable[[list[int], int], Iterator[tuple[int, int]]], strides: list[int], radius: int
) -> Iterator[Pair]:
    for x in range(-radius, radius + 1) if len(strides) == 3 else [0]:
        yield from ((0, x + plus, x + minus) for plus, minus in diamond(strides, radius - abs(x)))


def _edge_lags(strides: list[int]) -> list[int]:
    return [stride + side for stride in strides[:2] for side in (1, -1)]


def _on_edges(strides: list[int], radius: int) -> Iterator[Pair]:
    """Follow each corner of the widest diamond to both tips of the ball."""
    widest, inner = (chain(*on_both_diagonals(strides, r)) for r in (radius, radius - 1))
    for k, (corner, next_corner) in enumerate(zip(widest, inner, strict=True)):
        for x, first, count in (1, corner, radius + 1), (-1, next_corner - 1, radius):
            step = next_corner + x - corner
            plus, minus = _line(first, step, count)[:: -1 if k % 2 else 1]
            yield _edge_lags(strides).index(abs(step)), plus, minus


def _pairs(method: Method, strides: list[int], radius: int) -> list[Pair]:
    if method == Method.EDGES:
        return list(_on_edges(strides, radius))
    diamond = _on_one_diagonal if method == Method.ONE_DIAGONAL else on_both_diagonals
    pairs = list(_stacked(diamond, strides, radius))
    return pairs + [(0, 0, 0)] * (-len(pairs) % GROUP)


def _cheapest(ndim: int, radius: int, centres: int, stream: int) -> Method:
    layers, one_pass = 2 * radius + 1, _PASS * stream
    if ndim == 2:
        return Method.BOTH_DIAGONALS if centres * layers > 2 * one_pass else Method.ONE_DIAGONAL
    costs = {
        Method.ONE_DIAGONAL: centres * (layers**2 + 1) // 2,
        Method.BOTH_DIAGONALS: centres * 4 * layers + one_pass,
        Method.EDGES: centres * 16 + 5 * one_pass,
    }
    return min(costs, key=costs.__getitem__)


@lru_cache(maxsize=1024)
def plan(balls: Balls, centres: int) -> Plan | None:
    """The cheapest plan for this many of the centres, or None where the plain form serves.

    A ball is clipped where it meets itself on a torus, and where padding would dwarf the field. The
    plain form serves in 1-D, for round balls, and for clipped ones that are large.
    """
    radius, ndim = balls.radius, len(balls.shape)
    if ndim == 1 or balls.squared:
        return None
    offsets = [range(-radius, radius + 1)] * ndim
    meets_itself = any(w and 2 * radius >= n for w, n in zip(balls.wraps, balls.shape, strict=True))
    is_dwarfed = prod(balls.padded(offsets)) > _MOST_PADDING * prod(balls.shape) + 2**12
    if is_clipped := meets_itself or is_dwarfed:
        offsets = [balls.offsets(axis) for axis in range(ndim)]
    shape, margin = balls.padded(offsets), 1
    shape[1] = max(shape[1], 2)  # so that both diagonals lead onwards
    method = Method.BOTH_DIAGONALS if is_clipped else _cheapest(ndim, radius, centres, prod(shape))
    if method == Method.EDGES:  # sums within planes start afresh in each, so no ball may span two
        shape[1] = len(balls.centres[1]) + 2 * (radius + _MARGIN)
        places, held = balls.reach(1, offsets[1])
        margin = (held.start - places.start + _MARGIN) * shape[2]
    strides = raster_strides(shape)
    placed = np.array(views(balls, balls, offsets, strides, 0), VIEW)
    placed["origin"] += margin  # a stream starts with a zero

    lags = strides[0] + strides[1], strides[0] - strides[1]
    if not is_clipped:
        pairs = _pairs(method, strides, radius)
    elif (ball := ball_steps(offsets, strides, radius)) is not None:
        pairs = [(0, a, b) for a, b in differenced(ball, lags, GROUP).T.tolist()]
    else:
        return None
    last = sum((len(axis) - 1) * by for axis, by in zip(balls.centres, strides, strict=True))
    lead = max(max(pair[1:]) for pair in pairs)
    length = int(placed["origin"][1]) + last + lead + 1
    if 4 * length + 16 * strides[0] >= 2**31:
        return None

    first, second = (Scan(lag, length) for lag in lags)
    closes = ndim == 2 and method == Method.BOTH_DIAGONALS and not is_clipped
    edges = map(Scan, _edge_lags(strides), [length, length, strides[0], strides[0]])
    return Plan(
        table=(*placed.view(np.int64).tolist(), *chain(*pairs)),
        pairs=len(pairs),
        length=length,
        diagonals=(first,) if closes or method == Method.ONE_DIAGONAL else (first, second),
        edges=tuple(edges) if method == Method.EDGES else (),
        closing=second if closes else None,
        lead=lead,
        ball=balls.most_cells(),
        narrow_terms=4 * radius + 2 if closes else balls.most_cells(),
    )
