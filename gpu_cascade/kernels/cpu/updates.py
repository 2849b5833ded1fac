"""A tracker's whole update, one field at a time, so that a field stays in one thread's cache."""

from typing import Any

import numpy as np

from .. import digits
from ..specs import LARGEST_FLOAT32_RATIO, PEAK
from . import sums
from .plans import Plan
from .readings import weigh_field
from .simd.access import first_aligned
from .simd.core import LANES, inline, kernel
from .weights import COLUMNS, piece_count, summarise_field

_finest = inline(digits.finest)


def make_room(plan: Plan, centres: int, dtype: Any, integer: type) -> tuple[Any, ...]:
    """One thread's work arrays."""
    pieces = np.empty((piece_count(centres), COLUMNS))
    return np.empty(plan.cells + LANES, dtype), pieces, *sums.make_room(plan, integer)


@kernel
def update_fields(
    first: int,
    last: int,
    frames: Any,
    terms: Any,
    domain: int,
    weights: Any,
    table: Any,
    new_weights: Any,
    new_table: Any,
    layout: Any,
    centres: Any,
    ball: int,
    resolution: float,
    room: Any,
) -> bool:
    """Returns False as soon as a field's ratios are too large for one digit of this resolution."""
    (stages, views, cells), (ratios, pieces, scratch, spans, cursors) = layout, room
    ratios = ratios[first_aligned(ratios) :]
    machine = sums.set_up(stages, views[0], cells, centres[0], (scratch, spans, cursors))
    for item in range(first, last):
        bound = weigh_field(frames[item], 0, frames.shape[1], terms, domain, ratios)
        step = _finest(
            max(min(bound, LARGEST_FLOAT32_RATIO), digits.FAINTEST), ball, 8 * scratch.itemsize
        )
        if bound > LARGEST_FLOAT32_RATIO or step > resolution:
            return False
        row, out = item % len(weights), new_weights[item]
        sums.sum_field(ratios, step, 0.0, weights[row], table[row, PEAK], out, machine)
        summarise_field(out, centres, ratios, pieces, new_table[item])
    return True
