"""Metropolis moves on the ages of a snapshot's nodes, with one chain in each lane of a vector.

`network.chains` states the density. A node's `support` is the share of its rate that comes from
older neighbours that may have reached it, in fixed point, so that it is exactly 0 for an orphan.
"""

from math import log as scalar_log
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..cpu.elementary import log
from ..cpu.noise import scramble, uniform
from ..cpu.simd.access import load, store
from ..cpu.simd.arithmetic import absolute, lanes, larger, smaller, vector, where
from ..cpu.simd.core import LANES, inline, kernel, routine
from ..keys import GAMMA
from .arcs import Integers, Reals, arcs_from
from .spreading import fraction

CHAINS = LANES

WHOLE = 2**30
"""The support of a node whose neighbours are all older."""

_EXTREME = 1e25  # a move with a ratio beyond this, or its inverse, is refused in both directions

Floats = NDArray[np.float32]


class Model(NamedTuple):
    starts: Integers
    ends: Integers
    rates: Floats
    gets: Integers
    """By arc: the support that its end can give to the node that it leaves."""
    gives: Integers
    """The same, the other way."""
    outward: Floats
    strengths: Reals
    steps: Floats
    is_root: NDArray[np.bool_]
    """Whether the prior allows a node to be the source."""
    turns: Integers
    """The order of a sweep."""


class Doubts(NamedTuple):
    """What is needed only if some states are unknown, or no edge leaves the snapshot."""

    is_unknown: NDArray[np.bool_]
    may_flip: NDArray[np.bool_]
    """Whether a node may be infected and may be protected."""
    protector: int
    last_rate: float
    """If no edge leaves, the rate of the wait after the last node is reached; otherwise 0."""
    least_rate: float


class State(NamedTuple):
    """Vectors by node, but for `orphans`."""

    ages: Floats
    """Not above 0 for a node that is not reached."""
    sides: Integers
    """1 for protected."""
    support: Integers
    headings: Floats
    """±1: a node moves on in one direction until a move is refused."""
    youngest: Floats
    proposed: Integers
    orphans: Floats
    """[2, nodes]: in place of the support of an orphan that is infected, and that is protected."""


@inline
def _positive(doubts: Any, age: Any) -> Any:
    return age if doubts is None else larger(age, 0)


@inline
def _share(doubts: Any, share: int, is_older: Any, side: Any, child: int, child_side: Any) -> Any:
    if doubts is not None:
        is_older = is_older & (side == child_side - (child == doubts.protector))
    return where(is_older, vector(share, np.int32), 0)


@inline
def _weight(doubts: Any, orphans: Any, node: Any, age: Any, side: Any, support: Any) -> Any:
    """A node that is not reached has a side and an age too, under a law that sums to 1."""
    lone = vector(orphans[0, node], np.float32)
    if doubts is None:
        return where(support > 0, vector(support, np.float32), lone)
    reached = where(
        support > 0, vector(support, np.float32), where(side > 0, orphans[1, node], lone)
    )
    return where(age > 0, reached, WHOLE / (1 + doubts.may_flip[node]))


@inline
def _next_rate(doubts: Any, boundary: Any, youngest: Any) -> Any:
    """The factor that makes every size equally likely, and not every time."""
    has_ended = youngest * doubts.last_rate > 0
    return where(has_ended, doubts.last_rate, larger(boundary, doubts.least_rate))


@routine
def _recount(model: Any, doubts: Any, state: Any) -> Any:
    """Set each node's support, and give the rate of the boundary."""
    boundary = vector(0, np.float32)
    for node in range(len(model.turns)):
        age, side = load(state.ages, node * LANES), load(state.sides, node * LANES)
        support, leaving = vector(0, np.int32), vector(model.outward[node], np.float32)
        for arc in arcs_from(model.starts, np.uintp(node)):
            at = model.ends[arc] * LANES
            other = load(state.ages, at)
            support += _share(
                doubts, model.gets[arc], other > age, load(state.sides, at), node, side
            )
            leaving += where(other > 0, 0, vector(model.rates[arc], np.float32))
        store(state.support, node * LANES, support)
        boundary += where(age > 0, leaving, 0)
    return boundary


@routine
def _sweep(model: Any, doubts: Any, state: Any, key: int, boundary: Any) -> Any:
    ages, sides, supports, orphans = state.ages, state.sides, state.support, state.orphans
    stream, before = (vector(lanes(), np.int64) + 1) * GAMMA + key, vector(np.inf, np.float32)
    if doubts is not None:
        after = before
        for turn in range(len(model.turns) - 1, -1, -1):
            store(state.youngest, turn * LANES, after)
            after = smaller(after, larger(load(ages, model.turns[turn] * LANES), 0))

    for turn, node in enumerate(model.turns):
        own, here, bits = np.uintp(node), node * LANES, scramble(stream)
        stream += LANES * GAMMA
        low, high = vector(bits, np.int32), vector(bits >> 32, np.int32)
        age, side, heading = load(ages, here), load(sides, here), load(state.headings, here)
        new_age, new_side = age + heading * (uniform(low) + 0.5) * model.steps[own], side
        if doubts is not None:
            new_side = where((low & high) < 0, side ^ doubts.may_flip[own], side)
        old, new = _positive(doubts, age), _positive(doubts, new_age)

        cost, ratio = (new - old) * model.outward[own], vector(1, np.float32)
        support, opened, kept = vector(0, np.int32), vector(model.outward[own], np.float32), 0
        for arc in arcs_from(model.starts, own):
            end, rate, gives = model.ends[arc], model.rates[arc], model.gives[arc]
            other, other_side = load(ages, end * LANES), load(sides, end * LANES)
            level, had = _positive(doubts, other), load(supports, end * LANES)
            cost += (absolute(new - level) - absolute(old - level)) * rate
            opened += where(other > 0, -rate, vector(rate, np.float32))
            support += _share(doubts, model.gets[arc], other > new_age, other_side, node, new_side)
            has = had + _share(doubts, gives, new_age > other, new_side, end, other_side)
            has -= _share(doubts, gives, age > other, side, end, other_side)
            ratio *= _weight(doubts, orphans, np.uintp(end), other, other_side, has) / _weight(
                doubts, orphans, np.uintp(end), other, other_side, had
            )
            store(state.proposed, kept, has)
            kept += LANES
        had = load(supports, here)
        ratio *= _weight(doubts, orphans, own, new_age, new_side, support) / _weight(
            doubts, orphans, own, age, side, had
        )

        floor, new_boundary = 0.0, boundary
        if doubts is not None:
            floor = -np.inf if doubts.is_unknown[own] else 0.0
            others = smaller(before, load(state.youngest, turn * LANES))
            least, new_least = smaller(old, others), smaller(new, others)
            new_boundary += where(new > 0, opened, 0) - where(old > 0, opened, 0)
            cost += ((new - new_age) - (old - age)) * model.strengths[own]
            cost += (new_least - least) * doubts.last_rate
            ratio *= _next_rate(doubts, new_boundary, new_least) / _next_rate(
                doubts, boundary, least
            )
        is_taken = (new_age > floor) & (log(ratio / uniform(high)) > cost)
        is_taken = is_taken & (ratio < _EXTREME) & (ratio > 1 / _EXTREME)

        store(ages, here, where(is_taken, new_age, age))
        store(supports, here, where(is_taken, support, had))
        store(state.headings, here, where(is_taken, heading, 0 - heading))
        kept = 0
        for arc in arcs_from(model.starts, own):
            at = model.ends[arc] * LANES
            store(supports, at, where(is_taken, load(state.proposed, kept), load(supports, at)))
            kept += LANES
        if doubts is not None:
            store(sides, here, where(is_taken, new_side, side))
            boundary = where(is_taken, new_boundary, boundary)
            before = smaller(before, where(is_taken, new, old))
    return boundary


@kernel
def advance(model: Any, doubts: Any, state: Any, key: int, tallies: Any) -> None:
    """A sweep for each row of `tallies` [sweeps, 3, chains].

    They are the orphans that may be the source, the last of those, and the other orphans.
    """
    boundary = _recount(model, doubts, state)
    for sweep in range(len(tallies)):
        boundary = _sweep(model, doubts, state, scramble(key + sweep * GAMMA), boundary)
        roots = root = strays = vector(0, np.int32)
        for node in range(len(model.turns)):
            is_orphan = load(state.support, node * LANES) == 0
            is_allowed = vector(model.is_root[node], np.int32)
            if doubts is not None:
                is_orphan = is_orphan & (load(state.ages, node * LANES) > 0)
                is_allowed = is_allowed & (load(state.sides, node * LANES) ^ 1)
            roots += where(is_orphan, is_allowed, 0)
            strays += where(is_orphan, is_allowed ^ 1, 0)
            root = where(is_orphan, node, root)
        store(tallies[sweep], 0, roots)
        store(tallies[sweep], LANES, root)
        store(tallies[sweep], 2 * LANES, strays)


@kernel
def redraw_waits(
    model: Any, last_rate: float, orders: Any, key: int, ages: Any, waits: Any
) -> None:
    """Given each chain's order, oldest first, the waits between arrivals are independent.

    `ages` is [nodes, chains].
    """
    for chain, order in enumerate(orders):
        boundary, count = 0.0, 0
        for node in order:
            waits[node] = 0
        while count < len(order) and ages[order[count], chain] > 0:
            node = order[count]
            boundary += model.outward[node]
            for arc in arcs_from(model.starts, np.uintp(node)):
                boundary += model.rates[arc] * (1.0 - 2 * (waits[model.ends[arc]] > 0))
            key, count = key + GAMMA, count + 1
            rate = last_rate if count == len(order) and last_rate else boundary
            waits[node] = -scalar_log(fraction(key)) / rate
        age = np.float32(0)
        for place in range(count - 1, -1, -1):  # rounding must not make two ages equal
            age = max(np.float32(age + waits[order[place]]), age * np.float32(1 + 2**-22))
            ages[order[place], chain] = age
