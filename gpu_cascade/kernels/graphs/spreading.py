"""Exact SI spreading: the next arc to fire is drawn from the frontier, again and again.

An arc stays in the frontier when its end is reached by another way, and is dropped when it fires.
Unequal rates are rounded up to powers of two, with a bag of arcs for each power, and an arc that
is drawn fires with the chance that undoes the rounding.
"""

from math import log as scalar_log
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...tensors import Integers, Reals
from ..cpu.elementary import log
from ..cpu.noise import scramble, uniform
from ..cpu.simd.access import load, store
from ..cpu.simd.arithmetic import lanes, vector
from ..cpu.simd.core import LANES, inline, kernel
from ..keys import GAMMA
from ..threads import share
from .arcs import Arcs, arcs_from, end_of

_LOW = 2**32 - 1
_UNREACHED, _INFECTED, _PROTECTED = range(3)


class Runs(NamedTuple):
    """[runs, size], in the order of reaching."""

    order: NDArray[np.int32]
    parent: NDArray[np.int32]
    time: Reals
    protected: NDArray[np.bool_]


class _Bags(NamedTuple):
    """The parts of the frontier, fastest first."""

    ceilings: Reals
    firsts: Integers
    of_arc: Integers
    chances: Reals


def _bags(rates: Reals) -> _Bags:
    chances, powers = np.frexp(rates)
    highest = powers.max(initial=-(2**10))
    workspace = np.bincount(highest - powers) + 1
    return _Bags(
        2.0 ** (highest - np.arange(len(workspace))),
        workspace.cumsum() - workspace,
        highest - powers,
        chances,
    )


@inline
def fraction(stream: int) -> float:
    return ((scramble(stream) >> 11 & 2**53 - 1) + 0.5) * 2.0**-53


@inline
def _draw_bag(ceilings: Any, lengths: Integers, share: float) -> tuple[int, float]:
    """One in proportion to its rounded rates, and the sum of those over all bags."""
    total, below, bag = 0.0, 0.0, 0
    for each in range(len(ceilings)):
        total += ceilings[each] * lengths[each]
    for each in range(len(ceilings) - 1):
        below += ceilings[each] * lengths[each]
        bag += below < share * total
    return bag, total


@inline
def _add_waits(key: int, boundaries: Reals, time: Any) -> None:
    """Between arrivals, the wait is exponential at the rate of the true boundary."""
    for start in range(0, len(time), LANES):
        bits = scramble((vector(lanes(), np.int64) + start) * -GAMMA + key)
        store(boundaries, start, log(uniform(vector(bits, np.int32))) / load(boundaries, start))
    clock = 0.0
    for step in range(len(time)):
        clock -= boundaries[step]
        time[step] = clock


@kernel
def _spread(
    first: int,
    last: int,
    starts: Any,
    ends: Any,
    bags: Any,
    plans: Any,
    active: bool,
    runs: Any,
    workspace: Any,
) -> int:
    """An entry of the frontier is the node that it leaves, then its end or, with bags, its arc."""
    (state, frontier, lengths, boundaries), size = workspace, runs.order.shape[1]
    for run in range(first, last):
        key, source, protector = plans[0, run], plans[1, run], plans[2, run]
        stream, count, length, boundary, now = key, 0, 0, 0, 0.0
        for bag in range(len(lengths)):
            lengths[bag] = 0
        while count < size:
            if count <= active:
                node, parent = np.uintp(protector if count else source), -1
                side, boundaries[count] = _INFECTED + count, np.inf
            elif length == 0:
                return count
            else:
                stream += 3 * GAMMA
                bits = scramble(stream) >> 32 & _LOW
                if bags is None:
                    pick, length = np.uintp(bits * length >> 32), length - 1
                    entry, frontier[pick] = frontier[pick], frontier[np.uintp(length)]
                    node, parent = np.uintp(entry & _LOW), entry >> 32
                else:
                    bag, total = _draw_bag(bags.ceilings, lengths, fraction(stream + GAMMA))
                    now -= scalar_log(fraction(stream + 2 * GAMMA)) / total
                    pick = np.uintp(bags.firsts[bag] + (bits * lengths[bag] >> 32))
                    parent = frontier[pick] >> 32
                    drawn = np.uintp(starts[parent] + (frontier[pick] & _LOW))
                    if (scramble(stream) & _LOW) * 2.0**-32 >= bags.chances[drawn]:
                        continue
                    lengths[bag], length = lengths[bag] - 1, length - 1
                    frontier[pick] = frontier[np.uintp(bags.firsts[bag] + lengths[bag])]
                    node = end_of(ends, drawn)
                if state[node]:
                    continue
                side = _PROTECTED if np.intp(node) == protector else state[np.uintp(parent)]
                boundaries[count] = boundary
            state[node], runs.protected[run, count] = side, side == _PROTECTED
            runs.order[run, count] = node
            runs.parent[run, count] = parent
            runs.time[run, count] = now
            count += 1
            for arc in arcs_from(starts, node):
                end = end_of(ends, arc)
                is_open = state[end] == _UNREACHED
                if bags is None:
                    frontier[np.uintp(length)] = np.intp(node) << 32 | np.intp(end)
                else:
                    own = np.uintp(bags.of_arc[arc])
                    entry = np.intp(node) << 32 | np.intp(arc) - starts[node]
                    frontier[np.uintp(bags.firsts[own] + lengths[own])] = entry
                    lengths[own] += is_open
                length += is_open
                boundary += 2 * is_open - 1
        for node in runs.order[run]:
            state[np.uint32(node)] = _UNREACHED
        if bags is None:
            _add_waits(key, boundaries, runs.time[run])
    return size


def spread(arcs: Arcs, plans: Integers, size: int, active: bool) -> tuple[Runs, int]:
    """A run for each column (key, source, protector or -1), and the fewest nodes that one reached.

    The runs are valid only if that is `size`.
    """
    shape, bags = (plans.shape[1], size), None if arcs.rates is None else _bags(arcs.rates)
    runs = Runs(*(np.empty(shape, kind) for kind in (np.int32, np.int32, float, bool)))

    def new_workspace() -> Any:
        lengths = np.empty(1 if bags is None else len(bags.firsts), np.int64)
        frontier = np.empty(len(arcs.ends) + len(lengths), np.int64)
        return np.zeros(arcs.nodes, np.uint8), frontier, lengths, np.ones(size + LANES, np.float32)

    arguments = *arcs[:2], bags, plans, active, runs
    return runs, min(
        share(shape[0], 8 * runs.order.size, _spread, *arguments, workspace=new_workspace)
    )
