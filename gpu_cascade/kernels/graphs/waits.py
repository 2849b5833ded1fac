"""Moves that keep a chain's order of arrivals, or change only its end, and redraw the times."""

from math import log as scalar_log
from typing import Any

import numpy as np

from ...tensors import Integers, Mask, Reals
from ..cpu.noise import scramble
from ..cpu.simd.core import LANES, inline, kernel, routine
from ..keys import GAMMA
from .ages import WHOLE, LatentStates, Model, State
from .arcs import arcs_from
from .spreading import fraction

_RESIZES = 4  # tries in a round, for each unknown node


@inline
def _joined(model: Model, is_in: Mask, node: int) -> float:
    """Mark a node as reached, and give what that adds to the boundary's rate."""
    change = np.float64(model.outward[node])
    for arc in arcs_from(model.starts, np.uintp(node)):
        change += model.rates[arc] * (1.0 - 2 * is_in[model.ends[arc]])
    is_in[node] = True
    return change


@routine
def _resize(
    model: Any, latents: Any, state: Any, chain: int, key: int, count: int, workspace: Any
) -> int:
    """Add an unknown node to the end of the order, or take one off, with the times summed out.

    The last wait may be far longer than any step of an age. Gives the new number of nodes.
    """
    order, is_in, boundaries = workspace
    for _ in range(_RESIZES * len(latents.unknown)):
        key += 4 * GAMMA
        pick = int(fraction(key) * 2 * len(latents.unknown))
        adds = pick % 2 == 1
        node, before = (
            (latents.unknown[pick // 2], count) if adds else (order[count - 1], count - 1)
        )
        if is_in[node] == adds or not latents.is_unknown[node] or before == 0:
            continue
        at, support = node * LANES + chain, 0
        side = state.sides[at] ^ (adds & latents.may_flip[node] & (fraction(key + GAMMA) < 0.5))
        for arc in arcs_from(model.starts, np.uintp(node)):
            end = model.ends[arc]
            is_parent = state.sides[end * LANES + chain] == side - (node == latents.protector)
            support += model.gets[arc] * (is_in[end] & is_parent)
        weight = max(support, state.floors[side, node]) / WHOLE * model.strengths[node]
        ways = len(latents.unknown) * (1 + latents.may_flip[node])
        odds, luck = weight * ways / boundaries[before - 1], fraction(key + 2 * GAMMA)
        if adds and luck < odds:
            order[count], state.sides[at] = node, side
            boundaries[count] = boundaries[count - 1] + _joined(model, is_in, node)
            count += 1
        elif not adds and luck * odds < 1:
            is_in[node], count = False, count - 1
            state.ages[at] = scalar_log(fraction(key + 3 * GAMMA)) / model.strengths[node]
            state.sides[at] ^= latents.may_flip[node] & (fraction(key + GAMMA) < 0.5)
    return count


@kernel
def redraw_waits(
    model: Model,
    latents: LatentStates | None,
    state: State,
    orders: Integers,
    key: int,
    is_in: Mask,
    boundaries: Reals,
) -> None:
    """Given each chain's order, oldest first, the waits between arrivals are independent."""
    for chain, order in enumerate(orders):
        boundary, count = 0.0, 0
        for node in order:
            is_in[node] = False
        while count < len(order) and state.ages[order[count] * LANES + chain] > 0:
            boundaries[count] = boundary = boundary + _joined(model, is_in, order[count])
            count += 1
        if latents is not None:
            workspace = order, is_in, boundaries
            count = _resize(model, latents, state, chain, scramble(key + chain), count, workspace)
            if count == len(order) and latents.last_rate:
                boundaries[count - 1] = latents.last_rate
        age = np.float32(0)
        for place in range(count - 1, -1, -1):  # rounding must not make two ages equal
            key += GAMMA
            wait = -scalar_log(fraction(key)) / boundaries[place]
            age = max(np.float32(age + wait), age * np.float32(1 + 2**-22))
            state.ages[order[place] * LANES + chain] = age
