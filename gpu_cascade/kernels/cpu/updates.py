"""A tracker's whole update in one pass: each block is weighed, summed and summarised in cache."""

from typing import Any

import numpy as np

from ...tensors import Integers, Reals
from .. import fixed_point
from ..specs import PEAK
from . import sums
from .plans import BLOCK
from .readings import magnitude, ratios_of, terms_at
from .simd.access import load_until
from .simd.arithmetic import larger, largest_lane, vector
from .simd.core import LANES, inline, kernel, routine
from .sums import LENGTH, PLACE
from .weights import PIECE, merge, summarise

_FEW_SAMPLES, _MOST_SAMPLES = 12, 64  # vectors, from which the largest ratio is guessed
_HEADROOM = 4.0
_step_and_limit = inline(fixed_point.step_and_limit)


@routine
def _sample_largest(field: Reals, terms: Reals, domain: int) -> float:
    largest, samples = vector(0, field), min(_FEW_SAMPLES + len(field) // 1024, _MOST_SAMPLES)
    for k in range(0, len(field), max(len(field) // samples, LANES)):
        ratios = ratios_of(load_until(field, k, len(field), np.nan), terms_at(terms, k), domain)
        largest = larger(magnitude(ratios), largest)
    return largest_lane(largest)


@inline
def _update_strip(
    field: Reals, quadratic: Any, step: float, most: float, ends: Integers, machine: Any
) -> bool:
    """Summarises each piece that lies within the strip. Stops at a ratio beyond `most`."""
    (base, shift, out, centres, pieces), targets = ends, machine[2]
    piece, result = -(-targets[0, PLACE] // PIECE), (step, base, shift, out)
    for position in range(0, machine[3], BLOCK):
        spans, largest = sums.sum_block(field, quadratic, (step, 0.0), result, machine, position)
        if largest > most:
            return False
        written = targets[spans - 1, PLACE] + targets[spans - 1, LENGTH] if spans else 0
        while piece < len(pieces) and min((piece + 1) * PIECE, len(out)) <= written:
            summarise(out, piece, centres, field, pieces[piece])
            piece += 1
    return True


@kernel
def update_strips(
    first: int,
    last: int,
    frames: Reals,
    terms: Reals,
    domain: int,
    weights: Reals,
    table: Reals,
    new_weights: Reals,
    pieces: Reals,
    new_table: Reals,
    layout: Any,
    centres: Any,
    ball: int,
    resolution: float,
    guess: float,
    workspace: Any,
) -> bool:
    """Do some of the jobs, as in `sums.sum_strips`. Returns False if a ratio does not fit.

    The place value follows from `guess`, or if that is 0, from a sample of each field.
    """
    count, (stages, views, cells) = len(frames), layout
    for strip in range(first // count, (last - 1) // count + 1):
        machine = sums.set_up(stages, views[strip], cells, centres[0], workspace)
        for item in range(max(first - strip * count, 0), min(last - strip * count, count)):
            field, row = frames[item], item % len(weights)
            largest = guess or _HEADROOM * _sample_largest(field, terms, domain)
            step, most = _step_and_limit(largest, resolution, ball, 8 * workspace[0].itemsize)
            ends = weights[row], table[row, PEAK], new_weights[item], centres, pieces[item]
            if not _update_strip(field, (terms, domain), step, most, ends, machine):
                return False
            if len(views) == 1:
                merge(pieces[item], new_table[item])
    return True


@kernel
def finish(
    seams: Integers, frames: Reals, weights: Reals, centres: Any, pieces: Reals, table: Reals
) -> None:
    """Summarise the pieces that two strips share, and merge all."""
    for item in range(len(table)):
        for piece in seams:
            summarise(weights[item], piece, centres, frames[item], pieces[item, piece])
        merge(pieces[item], table[item])
