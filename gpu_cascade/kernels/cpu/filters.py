"""Ball sums as recursive filters with a number of taps that does not depend on the radius.

Read a padded field in raster order, and write D for a delay of one cell. A ball sum is then a
polynomial in D with one term for each cell of the ball. Along any lattice direction those terms
form a geometric series, so the polynomial is a few terms over a few factors (1 - D^lag), and
dividing by such a factor is a running sum.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from itertools import product
from math import isqrt
from operator import mul
from typing import NamedTuple

from .simd.core import LANES

GROUP = 4
"""A stage has one group of this many taps that it adds, and one that it adds or subtracts."""

LONGEST_HISTORY = 2**19
"""The cells of a stage that are kept. Taps further back than that read the field again."""


class Tap(NamedTuple):
    stage: int
    delay: int
    sign: int


def by_sign(taps: Iterable[Tap]) -> tuple[list[Tap], list[Tap]]:
    groups: tuple[list[Tap], list[Tap]] = ([], [])
    for tap in taps:
        groups[tap.sign < 0].append(tap)
    return groups


class Filter:
    """Stages that each add up taps on earlier stages, or on their own past.

    Stage 0 is the input. The last stage is the ball sum, `latency` cells late.
    """

    def __init__(self, latency: int) -> None:
        self.latency = latency
        self.stages: list[list[Tap]] = [[]]

    def add(self, taps: Iterable[Tap]) -> int:
        """Add a stage, after any others that it takes to hold the taps. Returns its number."""
        plus, minus = by_sign(taps)
        while len(minus) > GROUP or len(plus) > (GROUP if minus else 2 * GROUP):
            if len(minus) > GROUP:
                part = self.add(tap._replace(sign=1) for tap in minus[: 2 * GROUP])
                minus[: 2 * GROUP] = [Tap(part, 0, -1)]
            else:
                plus[: 2 * GROUP] = [Tap(self.add(plus[: 2 * GROUP]), 0, 1)]
        self.stages.append(plus + minus)
        return len(self.stages) - 1

    def feed_back(self, taps: list[Tap], past: dict[int, int]) -> int:
        """Add a stage that also adds its own past, given as delay -> sign."""
        plus, minus = by_sign(taps)
        if max(len(plus), len(minus)) + len(past) > GROUP:
            taps = [Tap(self.add(taps), 0, 1)]
        return self.add(taps + [Tap(len(self.stages), *tap) for tap in past.items()])

    def running_sum(self, taps: list[Tap], lag: int) -> int:
        """Add the stage taps / (1 - D^lag)."""
        while lag < LANES:  # a vector cannot wait for its own lanes
            source = 0 if taps == [Tap(0, 0, 1)] else self.add(taps)
            taps = [Tap(source, k * lag, 1) for k in range(4)]
            lag *= 4
        return self.feed_back(taps, {lag: 1})

    def cone_sum(self, row: int, column: int = 1, stage: int = 0) -> int:
        """Add the running sum of a stage along both diagonals of its planes."""
        if row - column < LANES:
            diagonal = self.running_sum([Tap(stage, 0, 1)], row + column)
            return self.running_sum([Tap(diagonal, 0, 1)], row - column)
        return self.feed_back([Tap(stage, 0, 1)], {row - column: 1, row + column: 1, 2 * row: -1})

    def on_cones(
        self, rest: Callable[[int], list[Tap]], row: int, column: int, span: int
    ) -> "Filter":
        """End with a cone sum and the `rest`, whose taps on a given stage reach over some span.

        The two commute. Cones first take fewer taps in the padding, but must be kept over the span.
        """
        if span <= LONGEST_HISTORY:
            self.add(rest(self.cone_sum(row, column)))
        else:
            self.add([Tap(self.cone_sum(row, column, self.add(rest(0))), 0, 1)])
        return self


def line(steps: range) -> Filter:
    """A 1-D ball, as sums of 8, 64, 512, ... cells: work grows slowly, and nothing cancels."""
    result, runs, radix = Filter(steps[-1]), [(0, 1)], 2 * GROUP
    while (length := runs[-1][1]) * radix <= len(steps):
        runs.append(
            (result.add(Tap(runs[-1][0], k * length, 1) for k in range(radix)), length * radix)
        )
    taps, done = [], 0
    for stage, length in reversed(runs):
        while done + length <= len(steps):
            taps.append(Tap(stage, done, 1))
            done += length
    result.add(taps)
    return result


def stencil(strides: Sequence[int], offsets: Sequence[range], radius: int) -> Filter:
    """A small ball as a stack of its slices: work grows with the radius, but nothing cancels."""
    result = Filter(radius * strides[0])

    def pieces(axis: int, size: int) -> list[Tap]:
        """The ball across the axes from `axis` on, delayed by `size` steps along that axis."""
        stride, steps = strides[axis], [k for k in offsets[axis] if abs(k) <= size]
        if axis + 1 < len(strides):
            return [
                tap._replace(delay=tap.delay + (size - k) * stride - rest * strides[axis + 1])
                for k in steps
                for rest in [size - abs(k)]
                for tap in shared(axis + 1, rest)
            ]
        if size < 2:
            return [Tap(0, size - k, 1) for k in steps]
        middle = [tap._replace(delay=tap.delay + 1) for tap in shared(axis, size - 1)]
        return middle + [Tap(0, size - k, 1) for k in steps if abs(k) == size]

    @cache
    def shared(axis: int, size: int) -> list[Tap]:
        taps = pieces(axis, size)
        return [Tap(result.add(taps), 0, 1)] if 0 < size < radius else taps

    result.add(pieces(0, radius))
    return result


def diamonds(
    row: int, column: int, radius: int, stack: tuple[int, range] = (0, range(1))
) -> Filter:
    """A whole 2-D ball: a pair of taps on the cone sum at each of its four corners.

    `stack` is the stride and the steps of a third axis, along which the diamonds shrink.
    """
    stride, steps = stack
    result = Filter(radius * row + steps[-1] * stride)

    def corners(cones: int) -> list[Tap]:
        taps = []
        for step in steps:
            size, middle = radius - abs(step), result.latency + row - step * stride
            for k in -size - 1, -size, size, size + 1:
                taps += [Tap(cones, middle + k * row, 1), Tap(cones, middle + k * column, -1)]
        return taps

    return result.on_cones(corners, row, column, 2 * radius * row)


def octahedron(plane: int, row: int, radius: int) -> Filter:
    """A whole 3-D ball: a stack of diamonds, whose corners run along its eight slanted edges.

    Opposite edges are parallel, so each pair shares one running sum.
    """
    result = Filter(radius * plane)
    corners = {-row: 0, row: row, 1: row, -1: row - 1}  # step a radius -> delay at radius 0

    def along_edges(cones: int) -> list[Tap]:
        pairs = []
        for step, corner in corners.items():
            lag, sign = plane + step, 1 if abs(step) == row else -1
            equator = radius * (plane - step) + corners[-step]
            edges = [
                Tap(cones, corner, 1),
                Tap(cones, corner + radius * lag, -1),
                Tap(cones, equator, 1),
                Tap(cones, equator + (radius + 1) * lag, -1),
            ]
            stage = result.running_sum(edges, lag)
            pairs += [Tap(stage, 0, sign), Tap(stage, abs(step), sign)]
        return pairs

    return result.on_cones(along_edges, row, 1, 2 * radius * plane)


def round_ball(strides: Sequence[int], offsets: Sequence[range], squared: int) -> Filter:
    """A Euclidean ball: a pair of taps on a running sum, at the ends of each of its columns."""
    result = Filter(sum(steps[-1] * stride for steps, stride in zip(offsets, strides, strict=True)))
    sums, taps = result.running_sum([Tap(0, 0, 1)], strides[0]), []
    for steps in product(*offsets[1:]):
        if (left := squared - sum(step * step for step in steps)) >= 0:
            delay = result.latency - sum(map(mul, steps, strides[1:]))
            last, first = min(isqrt(left), offsets[0][-1]), max(-isqrt(left), offsets[0][0])
            taps += [Tap(sums, delay - k * strides[0], x) for k, x in ((last, 1), (first - 1, -1))]
    result.add(taps)
    return result


_Fractions = dict[tuple[int, ...], Counter[int]]
"""A sum of fractions: the lags of a denominator -> its numerator, as power of D -> weight."""


def clipped_ball(strides: Sequence[int], offsets: Sequence[range], radius: int) -> Filter:
    """A ball cut down to a block of offsets, in any dimension.

    Each half of an axis is a ray minus the ray that starts past its end, which makes the ball a
    signed sum of simplices.
    """
    rays = [  # sign, first offset, direction
        [(1, 0, 1), (-1, axis.stop, 1), (1, -1, -1), (-1, axis.start - 1, -1)] for axis in offsets
    ]
    fractions: _Fractions = defaultdict(Counter)
    for choice in product(*rays):
        sign, size, apex, edges = 1, radius, 0, []
        for (ray_sign, first, direction), stride in zip(choice, strides, strict=True):
            sign, size, apex = sign * ray_sign, size - abs(first), apex - first * stride
            edges.append(-direction * stride)
        if size >= 0:
            _add_simplex(fractions, sign, apex, edges, size)
    fractions = {lags: terms for lags, terms in fractions.items() if any(terms.values())}
    result = Filter(
        -min(power for terms in fractions.values() for power in terms if terms[power] != 0)
    )
    result.add(_nest(result, fractions))
    return result


def _add_simplex(fractions: _Fractions, sign: int, apex: int, edges: list[int], size: int) -> None:
    """Brion's formula: a simplex is the sum of the cones at its vertices."""
    vertices = [0, *edges]
    for vertex in vertices:
        weight, power = sign, apex + size * vertex
        lags = [other - vertex for other in vertices if other != vertex]
        for lag in lags:
            if lag < 0:  # 1 / (1 - D^-k) = -D^k / (1 - D^k)
                weight, power = -weight, power - lag
        fractions[tuple(sorted(map(abs, lags)))][power] += weight


def _nest(result: Filter, fractions: _Fractions) -> list[Tap]:
    """Horner's scheme: fractions that share a factor share its running sum."""
    taps = [
        Tap(0, power + result.latency, 1 if weight > 0 else -1)
        for power, weight in fractions.pop((), Counter()).items()
        for _ in range(abs(weight))
    ]
    while fractions:
        [(lag, _)] = Counter(lag for lags in fractions for lag in lags).most_common(1)
        inner = {}
        for lags in [lags for lags in fractions if lag in lags]:
            at = lags.index(lag)
            inner[lags[:at] + lags[at + 1 :]] = fractions.pop(lags)
        taps.append(Tap(result.running_sum(_nest(result, inner), lag), 0, 1))
    return taps
