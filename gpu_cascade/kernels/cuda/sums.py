"""Running sums along a stream, and ball sums from them, in wrapping integers.

A stream summed at a lag is a matrix that many columns wide, summed down its columns. A program
takes `LANES` of the columns, a tile at a time, so no program waits for another.
"""

import triton
import triton.language as tl

from . import plans
from .geometry import VIEW_LENGTH, cell_at, coordinates, position_of
from .launch import kernel, own_block, own_part
from .readings import INFINITY, log_likelihood_ratios
from .weights import COLUMNS, PEAK, conclude, extend, summarise

LANES = tl.constexpr(32)
STEPS = tl.constexpr(8)
"""A tile is [STEPS, warps, LANES]: each thread holds this many consecutive rows of one column.

It is read and written flat, since Triton 3.6 would lay a gather of that shape out across the rows.
"""

_GROUP = tl.constexpr(plans.GROUP)


@triton.jit
def _first_tile(
    lag: tl.tensor, band: tl.tensor, WARPS: tl.constexpr
) -> tuple[tl.tensor, tl.tensor]:
    """The first positions in a band of columns, and which lanes have a column."""
    flat = tl.arange(0, STEPS * WARPS * LANES)
    rows = flat // (WARPS * LANES) + STEPS * (flat // LANES % WARPS)
    columns = band * LANES + flat % LANES
    return rows * lag + columns, columns < lag


@triton.jit
def _by_thread(flat: tl.tensor) -> tl.tensor:
    return flat.reshape(STEPS, flat.shape[0] // (STEPS * LANES), LANES)


@triton.jit
def _run(flat: tl.tensor, carry: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    """Running sums down a tile, and the carry into the next. Only totals cross between warps."""
    values = _by_thread(flat)
    totals = tl.sum(values, 0, keep_dims=True)
    sums = carry + tl.cumsum(totals, 1) - totals + tl.cumsum(values, 0)
    return sums.reshape(flat.shape), carry + tl.sum(totals, 1, keep_dims=True)


@triton.jit
def round_fairly(values: tl.tensor, places: tl.tensor) -> tl.tensor:
    """Dithered by the golden ratio, so that the errors of equal values cancel."""
    return tl.floor(values + ((places * 633 & 1023) + 0.5) * (1 / 1024))


@triton.jit
def to_digits(
    values: tl.tensor,
    places: tl.tensor,
    per_step: tl.tensor,
    above: tl.tensor,
    per_above: tl.tensor,
    like: tl.tensor,
) -> tl.tensor:
    """The part of each value below the place value `above`, if that is not zero, in whole steps."""
    if like.dtype == tl.int32:
        digits = round_fairly(values * per_step, places)
    else:
        digits = tl.floor((values - tl.floor(values * per_above + 0.5) * above) * per_step + 0.5)
    return digits.to(like.dtype)


@kernel
def open_stream(
    out: tl.tensor,
    length: tl.tensor,
    lag: tl.tensor,
    table: tl.tensor,
    runs: tl.tensor,
    per_step: tl.tensor,
    above: tl.tensor,
    per_above: tl.tensor,
    fields: tl.tensor,
    cells: tl.tensor,
    terms: tl.tensor,
    PER_CELL: tl.constexpr,
    SOLID: tl.constexpr,
    WARPS: tl.constexpr,
) -> None:
    """Read packed fields, keep one digit of each value, and write the first running sum."""
    field, band = own_part(tl.cdiv(lag, LANES))
    tile, lanes = _first_tile(lag, band, WARPS)
    carry, start = tl.zeros((1, 1, LANES), out.dtype.element_ty), band * 0
    while start < length:
        positions = start + tile
        places, held, _, _ = cell_at(table, runs, positions, SOLID)
        held &= lanes
        values = tl.load(fields + field * cells + places, held, 0)
        if terms is not None:
            values = log_likelihood_ratios(values, places, held, cells, terms, PER_CELL)
        sums, carry = _run(to_digits(values, places, per_step, above, per_above, carry), carry)
        tl.store(out + field * length + positions, sums, lanes & (positions < length))
        start += STEPS * WARPS * lag


@kernel
def scan(
    streams: tl.tensor,
    length: tl.tensor,
    lag: tl.tensor,
    segment: tl.tensor,
    out: tl.tensor,
    out_stride: tl.tensor,
    WARPS: tl.constexpr,
) -> None:
    """A further running sum. `out` may be `streams`: a thread reads a cell before it is written."""
    bands = tl.cdiv(lag, LANES)
    field, part = own_part(bands * tl.cdiv(length, segment))
    tile, lanes = _first_tile(lag, part % bands, WARPS)
    carry, start = tl.zeros((1, 1, LANES), out.dtype.element_ty), part // bands * segment
    stop = tl.minimum(start + segment, length)
    while start < stop:
        positions = start + tile
        held = lanes & (positions < stop)
        sums, carry = _run(tl.load(streams + field * length + positions, held, 0), carry)
        tl.store(out + field * out_stride + positions, sums, held)
        start += STEPS * WARPS * lag


@triton.jit
def _differences(
    streams: tl.tensor, length: tl.tensor, pairs: tl.tensor, positions: tl.tensor
) -> tl.tensor:
    """The sum over one group of pairs. A stream's first cell is zero, and stands for all before."""
    total = tl.zeros(positions.shape, streams.dtype.element_ty)
    for k in tl.static_range(_GROUP):
        stream = streams + tl.load(pairs + 3 * k) * length
        total += tl.load(stream + tl.maximum(positions + tl.load(pairs + 3 * k + 1), 0))
        total -= tl.load(stream + tl.maximum(positions + tl.load(pairs + 3 * k + 2), 0))
    return total


@triton.jit
def ball_sums(
    streams: tl.tensor, length: tl.tensor, pairs: tl.tensor, count: tl.tensor, positions: tl.tensor
) -> tl.tensor:
    sums, pair = tl.zeros(positions.shape, streams.dtype.element_ty), count * 0
    while pair < count:
        sums += _differences(streams, length, pairs + 3 * pair, positions)
        pair += _GROUP
    return sums


@triton.jit
def start_from(
    field: tl.tensor,
    places: tl.tensor,
    held: tl.tensor,
    cells: tl.tensor,
    weights: tl.tensor,
    table: tl.tensor,
    columns: tl.tensor,
    rows: tl.tensor,
) -> tl.tensor:
    """The log weights that a field adds to, less their peak."""
    row = tl.load(rows + field)
    values = tl.load(weights + row * cells + places, held, 0)
    return values - tl.load(table + row * columns + PEAK).to(values.dtype)


@kernel
def gather_balls(
    streams: tl.tensor,
    length: tl.tensor,
    stride: tl.tensor,
    table: tl.tensor,
    pairs: tl.tensor,
    step: tl.tensor,
    weights: tl.tensor,
    moments: tl.tensor,
    columns: tl.tensor,
    rows: tl.tensor,
    out: tl.tensor,
    pieces: tl.tensor,
    WIDE: tl.constexpr,
    cells: tl.tensor,
    outline: tl.tensor,
    index: tl.tensor,
    SOLID: tl.constexpr,
) -> None:
    """Ball sums at packed centres, or `weights` plus those, with their moments in `pieces`."""
    field, places, held = own_block(cells)
    z, y, x = coordinates(places, held, outline, index, SOLID)
    positions = tl.where(held, position_of(table + VIEW_LENGTH, z, y, x), 0)
    sums = ball_sums(streams + field * stride, length, table + 2 * VIEW_LENGTH, pairs, positions)
    values = sums.to(out.dtype.element_ty) * step
    if weights is not None:
        values += start_from(field, places, held, cells, weights, moments, columns, rows)
    tl.store(out + field * cells + places, values, held)
    if weights is not None:
        row = pieces + tl.program_id(0).to(tl.int64) * COLUMNS
        summarise(values, held, (z, y, x), outline, row, SOLID, WIDE)


@kernel
def close_stream(
    streams: tl.tensor,
    length: tl.tensor,
    lag: tl.tensor,
    lead: tl.tensor,
    table: tl.tensor,
    runs: tl.tensor,
    step: tl.tensor,
    weights: tl.tensor,
    moments: tl.tensor,
    columns: tl.tensor,
    rows: tl.tensor,
    out: tl.tensor,
    pieces: tl.tensor,
    WIDE: tl.constexpr,
    cells: tl.tensor,
    outline: tl.tensor,
    WARPS: tl.constexpr,
) -> None:
    """`gather_balls` in 2-D, with the second running sum taken on the way and never stored.

    The pairs then give what a ball gains by one step along that diagonal.
    """
    field, band = own_part(tl.cdiv(lag, LANES))
    tile, lanes = _first_tile(lag, band, WARPS)
    carry, start = tl.zeros((1, 1, LANES), tl.int64), -lead
    zeros = tl.zeros((1, WARPS, LANES), out.dtype.element_ty)
    so_far = zeros - INFINITY, zeros, zeros, zeros, zeros
    while start + lead < length:
        positions = start + tile
        places, held, y, x = cell_at(table + VIEW_LENGTH, runs, positions, False)
        held &= lanes
        values = tl.zeros(places.shape, out.dtype.element_ty)
        if weights is not None:
            values = start_from(field, places, held, cells, weights, moments, columns, rows)
        group, readable = table + 2 * VIEW_LENGTH, tl.minimum(positions, length - 1 - lead)
        gains = _differences(streams + field * length, length, group, readable)
        sums, carry = _run(gains.to(tl.int64), carry)
        values += sums.to(values.dtype) * step
        tl.store(out + field * cells + places, values, held)
        if weights is not None:
            kept = _by_thread(tl.where(held, values, -INFINITY))
            so_far = extend(so_far, kept, _by_thread(y), _by_thread(x), WIDE)
        start += STEPS * WARPS * lag
    if weights is not None:
        conclude(so_far, outline, pieces + tl.program_id(0).to(tl.int64) * COLUMNS, WIDE)
