"""Metropolis moves on the ages of a snapshot's nodes, with one chain in each lane of a vector.

`network.chains` states the density. A node's `support` is the share of its rate that comes from
older neighbours that may have reached it, in fixed point, so that it is exactly 0 for an orphan.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...tensors import Integers, Reals
from ..cpu.elementary import log
from ..cpu.noise import scramble, uniform
from ..cpu.simd.access import load, store
from ..cpu.simd.arithmetic import absolute, lanes, larger, smaller, vector, where
from ..cpu.simd.core import LANES, inline, kernel, routine
from ..keys import GAMMA
from .arcs import arcs_from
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


class LatentStates(NamedTuple):
    """What is needed only if some states are unknown, or no edge leaves the snapshot."""

    unknown: Integers
    is_unknown: NDArray[np.bool_]
    may_flip: NDArray[np.bool_]
    """Whether a node may be infected and may be protected."""
    protector: int
    last_rate: float
    """If no edge leaves, the rate of the wait after the last node is reached; otherwise 0."""
    least_rate: float


class Blocks(NamedTuple):
    """Sets of nodes that fast edges tie together, so that alone they could hardly move."""

    labels: Integers
    """[levels, nodes]."""
    levels: Integers
    numbers: Integers
    """With `levels`, the label of each block."""
    steps: Reals


class State(NamedTuple):
    """Vectors by node, but for `floors`."""

    ages: Floats
    """Not above 0 for a node that is not reached."""
    sides: Integers
    """1 for protected."""
    support: Integers
    headings: Floats
    """±1: a node moves on in one direction until a move is refused."""
    scratch: Floats
    proposed: Integers
    floors: Floats
    """[2, nodes]: the least weight, in units of support, when infected and when protected."""


@inline
def _positive(latents: LatentStates | None, age: Any) -> Any:
    return age if latents is None else larger(age, 0)


@inline
def _earliest(latents: LatentStates | None, node: Any) -> float:
    if latents is None:
        return 0.0
    return -np.inf if latents.is_unknown[node] else 0.0


@inline
def _share(
    latents: LatentStates | None, share: int, is_older: Any, side: Any, child: int, child_side: Any
) -> Any:
    if latents is not None:
        is_older = is_older & (side == child_side - (child == latents.protector))
    return where(is_older, vector(share, np.int32), 0)


@inline
def _floor(latents: LatentStates | None, floors: Reals, node: Any, side: Any) -> Any:
    infected = vector(floors[0, node], np.float32)
    return infected if latents is None else where(side > 0, floors[1, node], infected)


@inline
def _weight(
    latents: LatentStates | None, floors: Reals, node: Any, age: Any, side: Any, support: Any
) -> Any:
    """A node that is not reached has a side and an age too, under a law that sums to 1."""
    reached = larger(vector(support, np.float32), _floor(latents, floors, node, side))
    if latents is None:
        return reached
    return where(age > 0, reached, WHOLE / (1 + latents.may_flip[node]))


@inline
def _next_rate(latents: Any, boundary: Any, youngest: Any) -> Any:
    """The factor that makes every size equally likely, and not every time."""
    has_ended = youngest * latents.last_rate > 0
    return where(has_ended, latents.last_rate, larger(boundary, latents.least_rate))


@routine
def _recount(model: Model, latents: LatentStates | None, state: State) -> tuple[Any, Any]:
    """Set each node's support. Gives the rate of the boundary, and the log density."""
    boundary, youngest = vector(0, np.float32), vector(np.inf, np.float32)
    height = vector(0, np.float64)
    for node in range(len(model.turns)):
        age, side = load(state.ages, node * LANES), load(state.sides, node * LANES)
        support, leaving = vector(0, np.int32), vector(model.outward[node], np.float32)
        cost = larger(age, 0) * leaving + larger(0 - age, 0) * model.strengths[node]
        for arc in arcs_from(model.starts, np.uintp(node)):
            at, rate = model.ends[arc] * LANES, model.rates[arc]
            other, other_side = load(state.ages, at), load(state.sides, at)
            support += _share(latents, model.gets[arc], other > age, other_side, node, side)
            leaving += where(other > 0, 0, vector(rate, np.float32))
            cost += larger(age - larger(other, 0), 0) * rate
        store(state.support, node * LANES, support)
        boundary = boundary + where(age > 0, leaving, 0)
        youngest = smaller(youngest, larger(age, 0))
        height += log(_weight(latents, state.floors, node, age, side, support)) - cost
        height = where(age > _earliest(latents, node), height, -np.inf)
    if latents is not None:
        height += log(_next_rate(latents, boundary, youngest)) - youngest * latents.last_rate
    return boundary, height


@routine
def _shift(model: Model, latents: LatentStates | None, state: State, blocks: Any, key: int) -> Any:
    """Move the ages of one block together. Gives the rate of the boundary."""
    block = int(fraction(key) * len(blocks.steps))
    labels, label = blocks.labels[blocks.levels[block]], blocks.numbers[block]
    bits = scramble((vector(lanes(), np.int64) + 1) * GAMMA + key)
    step = (uniform(vector(bits, np.int32)) - 0.5) * blocks.steps[block]
    _, before = _recount(model, latents, state)
    for node in range(len(labels)):
        age = load(state.ages, node * LANES)
        store(state.scratch, node * LANES, age)
        store(state.ages, node * LANES, age + step * (labels[node] == label))
    _, after = _recount(model, latents, state)
    is_taken = after - before > log(uniform(vector(bits >> 32, np.int32)))
    for at in range(0, len(state.ages), LANES):
        store(state.ages, at, where(is_taken, load(state.ages, at), load(state.scratch, at)))
    return _recount(model, latents, state)[0]


@routine
def _sweep(
    model: Model, latents: LatentStates | None, state: State, key: int, boundary: Any
) -> Any:
    ages, sides, supports, floors = state.ages, state.sides, state.support, state.floors
    stream, before = (vector(lanes(), np.int64) + 1) * GAMMA + key, vector(np.inf, np.float32)
    if latents is not None:
        after = before
        for turn in range(len(model.turns) - 1, -1, -1):
            store(state.scratch, turn * LANES, after)
            after = smaller(after, larger(load(ages, model.turns[turn] * LANES), 0))

    for turn, node in enumerate(model.turns):
        own, here, bits = np.uintp(node), node * LANES, scramble(stream)
        stream += LANES * GAMMA
        low, high = vector(bits, np.int32), vector(bits >> 32, np.int32)
        age, side, heading = load(ages, here), load(sides, here), load(state.headings, here)
        new_age, new_side = age + heading * (uniform(low) + 0.5) * model.steps[own], side
        if latents is not None:
            new_side = where((low & high) < 0, side ^ latents.may_flip[own], side)
        old, new = _positive(latents, age), _positive(latents, new_age)

        cost, ratio = (new - old) * model.outward[own], vector(1, np.float32)
        support, opened, kept = vector(0, np.int32), vector(model.outward[own], np.float32), 0
        for arc in arcs_from(model.starts, own):
            end, rate, gives = model.ends[arc], model.rates[arc], model.gives[arc]
            other, other_side = load(ages, end * LANES), load(sides, end * LANES)
            level, had = _positive(latents, other), load(supports, end * LANES)
            cost += (absolute(new - level) - absolute(old - level)) * rate
            opened += where(other > 0, -rate, vector(rate, np.float32))
            support += _share(latents, model.gets[arc], other > new_age, other_side, node, new_side)
            has = had + _share(latents, gives, new_age > other, new_side, end, other_side)
            has -= _share(latents, gives, age > other, side, end, other_side)
            ratio *= _weight(latents, floors, np.uintp(end), other, other_side, has) / _weight(
                latents, floors, np.uintp(end), other, other_side, had
            )
            store(state.proposed, kept, has)
            kept += LANES
        had = load(supports, here)
        ratio *= _weight(latents, floors, own, new_age, new_side, support) / _weight(
            latents, floors, own, age, side, had
        )

        new_boundary = boundary
        if latents is not None:
            others = smaller(before, load(state.scratch, turn * LANES))
            least, new_least = smaller(old, others), smaller(new, others)
            new_boundary += where(new > 0, opened, 0) - where(old > 0, opened, 0)
            cost += ((new - new_age) - (old - age)) * model.strengths[own]
            cost += (new_least - least) * latents.last_rate
            ratio *= _next_rate(latents, new_boundary, new_least) / _next_rate(
                latents, boundary, least
            )
        is_taken = (new_age > _earliest(latents, own)) & (log(ratio / uniform(high)) > cost)
        is_taken = is_taken & (ratio < _EXTREME) & (ratio > 1 / _EXTREME)

        store(ages, here, where(is_taken, new_age, age))
        store(supports, here, where(is_taken, support, had))
        store(state.headings, here, where(is_taken, heading, 0 - heading))
        kept = 0
        for arc in arcs_from(model.starts, own):
            at = model.ends[arc] * LANES
            store(supports, at, where(is_taken, load(state.proposed, kept), load(supports, at)))
            kept += LANES
        if latents is not None:
            store(sides, here, where(is_taken, new_side, side))
            boundary = where(is_taken, new_boundary, boundary)
            before = smaller(before, where(is_taken, new, old))
    return boundary


@kernel
def advance(
    model: Model, latents: LatentStates | None, blocks: Any, state: State, key: int, tallies: Reals
) -> None:
    """A sweep for each row of `tallies` [sweeps, 4, chains].

    They are the last orphan; the part of the state's weight in which that is the source and no
    other node rests on its floor; and how many do, of those that may be the source and the rest.
    """
    boundary, _ = _recount(model, latents, state)
    for sweep in range(len(tallies)):
        if blocks is not None:  # noqa: SIM102 (Numba prunes only a test that stands alone)
            if sweep % 2:
                boundary = _shift(model, latents, state, blocks, scramble(key - sweep * GAMMA))
        boundary = _sweep(model, latents, state, scramble(key + sweep * GAMMA), boundary)
        orphans = last = vector(0, np.int32)
        part, roots, strays = vector(1, np.float32), vector(0, np.float32), vector(0, np.float32)
        for node in range(len(model.turns)):
            support, side = load(state.support, node * LANES), load(state.sides, node * LANES)
            is_root = vector(model.is_root[node], np.float32)
            held = smaller(
                vector(support, np.float32) / _floor(latents, state.floors, node, side), 1
            )
            if latents is not None:
                held = where(load(state.ages, node * LANES) > 0, held, 1)
                is_root = where(side > 0, 0, is_root)
            orphans, last = where(held > 0, orphans, orphans + 1), where(held > 0, last, node)
            part = where(part > 1 / _EXTREME, part, 0) * where(held > 0, held, is_root)
            roots, strays = roots + (1 - held) * is_root, strays + (1 - held) * (1 - is_root)
        store(tallies[sweep].view(np.int32), 0, last)
        store(tallies[sweep], LANES, where(orphans == 1, part, 0))
        store(tallies[sweep], 2 * LANES, roots)
        store(tallies[sweep], 3 * LANES, strays)
