"""Runs a ball-sum filter over a field, block by block.

Filters that subtract run in fixed point. Integer sums are exact even when a running sum
overflows, so nothing leaks out of a ball, and the result does not depend on how a field is split
among threads.
"""

from typing import Any

import numpy as np
from numba.np.unsafe.ndarray import to_fixed_tuple

from ...tensors import Integers, Reals
from ..memory import recycled
from .plans import BLOCK, NEVER, TAPS, Plan
from .readings import magnitude, ratios_of, terms_at
from .simd.access import first_aligned, load, load_until, store, store_until
from .simd.arithmetic import larger, largest_lane, rint, vector
from .simd.core import LANES, inline, kernel, routine

POSITION, PLACE, LENGTH = range(3)
"""The columns of a span: a piece of a packed array that lies within one block of the stream."""

_DITHER_PERIOD = 1024
# Steps of about the golden ratio spread any run of places evenly between -1/2 and 1/2.
_DITHER = (np.arange(_DITHER_PERIOD + LANES) * 633 % _DITHER_PERIOD + 0.5) / _DITHER_PERIOD - 0.5
_DITHER = _DITHER.astype(np.float32)


@inline
def _wrap(index: int, size: int) -> int:
    return index + size if index < 0 else index - size if index >= size else index


@routine
def find_spans(view: Any, runs: Integers, spans: Integers) -> int:
    """List a view's spans in stream order, then one that never comes. Returns where they end."""
    used, next_position, next_place = 0, -1, -1
    left, columns = view.start[2], view.size[2]
    right = left + view.count[2]
    for i in range(view.count[0]):
        plane = _wrap(view.start[0] + i, view.size[0]) * view.size[1]
        for j in range(view.count[1]):
            row = plane + _wrap(view.start[1] + j, view.size[1])
            edge = view.origin + i * view.stride[0] + j * view.stride[1] - left
            first = runs[row, 1] - (columns if left < 0 else 0)
            while first < right:  # once, but for each lap of a torus
                k, stop = max(first, left), min(first + runs[row + 1, 0] - runs[row, 0], right)
                while k < stop:
                    position, place = edge + k, runs[row, 0] + k - first
                    length = min(stop - k, BLOCK - position % BLOCK)
                    if position != next_position or place != next_place or position % BLOCK == 0:
                        spans[used, POSITION], spans[used, PLACE] = position, place
                        spans[used, LENGTH] = 0
                        used += 1
                    spans[used - 1, LENGTH] += length
                    k, next_position, next_place = k + length, position + length, place + length
                first += columns
    spans[used, POSITION] = NEVER
    return next_position


@routine
def _find_taps(stages: np.ndarray, number: int, position: int, cursors: Integers) -> Any:
    """Where each of a stage's taps reads the current block."""
    stage, reads = stages[number], cursors[2 * len(stages) :]
    for tap in range(TAPS):
        source, delay = stages[stage.source[tap]], stage.delay[tap]
        at = cursors[stage.source[tap]] - delay
        at += source.start if at > -BLOCK else source.start + source.size
        reads[tap] = at if delay < position + BLOCK else 0
    return to_fixed_tuple(reads, TAPS)


@inline
def _add_taps(scratch: np.ndarray, reads: Integers, subtracts: int, short: int, k: int) -> Any:
    first = load(scratch, reads[0] + k) + load(scratch, reads[1] + k) + load(scratch, reads[2] + k)
    second = load(scratch, reads[4] + k) + load(scratch, reads[5] + k)
    if not short:
        first += load(scratch, reads[3] + k)
        second += load(scratch, reads[6] + k) + load(scratch, reads[7] + k)
    return first - second if subtracts else first + second


@routine
def _open_block(stage: Any, cursor: int, position: int, scratch: np.ndarray) -> int:
    """Where a stage writes its next block. Taps cross a ring's seam through a copy of its end."""
    start, size = stage.start, stage.size
    if cursor == 0:
        for k in range(start - stage.overlap, start, LANES):
            store(scratch, k, load(scratch, k + size) if position else vector(0, scratch))
    return start + cursor


@inline
def dither(place: int) -> Any:
    return load(_DITHER, place & (_DITHER_PERIOD - 1))


@inline
def round_fairly(x: Any, place: int) -> Any:
    """Round up or down, so that the errors of equal values at different places cancel."""
    whole = rint(x)
    return whole + rint(x - whole + dither(place))


@inline
def _digit(x: Any, place: int, step: float, above: float, scratch: np.ndarray) -> Any:
    """The part of x below the place value `above`, if that is not zero, in units of `step`."""
    if isinstance(scratch[0], np.int32):
        x = round_fairly(x * (1 / step), place)
    elif isinstance(scratch[0], np.int64):
        x = rint((x - rint(x * (1 / above)) * above if above else x) * (1 / step))
    return x


@routine
def _read_block(
    field: Reals, quadratic: Any, digit: Any, spans: Integers, span: int, position: int, block: Any
) -> tuple[int, float]:
    """Copy a field's spans into a block of zeros, or their ratios under a quadratic and domain.

    Returns the first span of later blocks, and the largest ratio.
    """
    (step, above), largest = digit, vector(0, field)
    if quadratic is not None:
        own = terms_at(quadratic[0], np.intp(0))
    while spans[span, POSITION] < position + BLOCK:
        k, stop = spans[span, PLACE], spans[span, PLACE] + spans[span, LENGTH]
        jump = spans[span, POSITION] - position - k
        while k < stop:
            values = load_until(field, k, stop, 0 if quadratic is None else np.nan)
            if quadratic is not None:
                if quadratic[0].shape[1] > 1:
                    own = terms_at(quadratic[0], k)
                values = ratios_of(values, own, quadratic[1])
                largest = larger(magnitude(values), largest)
            store_until(block, k + jump, stop + jump, _digit(values, k, step, above, block))
            k += LANES
        span += 1
    return span, largest_lane(largest)


@routine
def _fill_block(scratch: np.ndarray, reads: Integers, stage: Any, here: int, length: int) -> None:
    subtracts, short = stage.subtracts, stage.short
    for k in range(0, length, LANES):
        store(scratch, here + k, _add_taps(scratch, reads, subtracts, short, k))


@routine
def _write_block(
    scratch: np.ndarray,
    reads: Integers,
    stage: Any,
    spans: Integers,
    span: int,
    position: int,
    result: Any,
) -> int:
    """Run the last stage on the spans of the sums. Returns the first span of later blocks."""
    (scale, base, shift, out), subtracts, short = result, stage.subtracts, stage.short
    while spans[span, POSITION] < position + BLOCK:
        k, stop = spans[span, PLACE], spans[span, PLACE] + spans[span, LENGTH]
        jump = spans[span, POSITION] - position - k
        while k < stop:
            sums = vector(_add_taps(scratch, reads, subtracts, short, k + jump), out) * scale
            if len(base):
                sums += load_until(base, k, stop, 0) - shift
            store_until(out, k, stop, sums)
            k += LANES
        span += 1
    return span


@inline
def sum_block(
    field: Reals, quadratic: Any, digit: Any, result: Any, machine: Any, position: int
) -> tuple[int, float]:
    """Pass the next block through the stages. Returns the spans written, and the largest ratio."""
    stages, sources, targets, end, scratch, cursors = machine
    final, length, largest = len(stages) - 1, min(BLOCK, end - position), 0.0
    spans = cursors[len(stages) :]  # the next one of each stage that reads or writes
    for number in range(2 * len(stages) if position == 0 else 0):
        cursors[number] = 0
    for number in range(final):
        stage = stages[number]
        here = _open_block(stage, cursors[number], position, scratch)
        if stage.lag < 0:
            _fill_block(scratch, _find_taps(stages, number, position, cursors), stage, here, length)
            continue
        for k in range(here, here + length, LANES):
            store(scratch, k, 0)
        spans[number], found = _read_block(
            field, quadratic, digit, sources, spans[number], position - stage.lag, scratch[here:]
        )
        largest = max(largest, found)
    reads = _find_taps(stages, final, position, cursors)
    spans[final] = _write_block(
        scratch, reads, stages[final], targets, spans[final], position, result
    )
    for number in range(final):
        cursors[number] = _wrap(cursors[number] + BLOCK, stages[number].size)
    return spans[final], largest


@routine
def sum_field(
    field: Reals, step: float, above: float, base: Reals, shift: float, out: Reals, machine: Any
) -> None:
    """out = base - shift + the ball sums of one digit of a field. An empty base counts as zero."""
    for position in range(0, machine[3], BLOCK):
        sum_block(field, None, (step, above), (step or 1.0, base, shift, out), machine, position)


@routine
def set_up(stages: np.ndarray, views: np.ndarray, cells: Any, centres: Any, workspace: Any) -> Any:
    """The `machine` that `sum_field` runs on, for one strip, in one thread's work arrays."""
    scratch, spans, cursors = workspace
    scratch = scratch[first_aligned(scratch) :]
    for k in range(0, BLOCK + LANES, LANES):
        store(scratch, k, 0)
    find_spans(views[0], cells, spans[0])
    return stages, spans[0], spans[1], find_spans(views[1], centres, spans[1]), scratch, cursors


def make_workspace(plan: Plan, dtype: Any) -> tuple[Any, ...]:
    """One thread's work arrays."""
    scratch = (recycled if 2**16 < plan.scratch < 2**19 else np.empty)(
        (plan.scratch + LANES,), dtype
    )
    return (
        scratch,
        np.empty((2, plan.spans, 3), np.int64),
        np.empty(2 * len(plan.stages) + TAPS, np.int64),
    )


@kernel
def sum_strips(
    first: int,
    last: int,
    fields: Reals,
    step: float,
    above: float,
    base: Reals,
    shift: Any,
    out: Reals,
    layout: Any,
    workspace: Any,
) -> None:
    """Do some of the jobs: every field's first strip, then every field's second, and so on."""
    count, (stages, views, cells, centres) = len(fields), layout
    for strip in range(first // count, (last - 1) // count + 1):
        machine = set_up(stages, views[strip], cells, centres, workspace)
        for item in range(max(first - strip * count, 0), min(last - strip * count, count)):
            row = item % len(base)
            sum_field(fields[item], step, above, base[row], shift[row], out[item], machine)
