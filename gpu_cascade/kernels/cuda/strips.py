"""A tracker's 2-D update in one launch, which reads the frame and the weights once.

A program walks down a strip that leans one column to the left in each row, and wraps round the
lattice. Each thread follows one diagonal of the strip, and leaves its running sums in a ring of
recent rows. Eight taps on that ring give what a ball gains by one step down the strip.
"""

from typing import NamedTuple

import numpy as np
import torch
import triton
import triton.language as tl
from torch import Tensor

from ..fixed_point import Digits
from ..limits import require_memory
from ..regions import Region
from ..specs import Balls
from . import plans
from .geometry import constants
from .launch import kernel, launch, own_part
from .passes import Source, Start
from .readings import INFINITY, checked, log_likelihood_ratios
from .sums import start_from, to_digits
from .weights import COLUMNS, conclude, extend

_WIDTH, _STEPS = tl.constexpr(256), tl.constexpr(4)  # a thread for each column; rows at once
_LARGEST_RADIUS = 48  # beyond which the halo and the rings cost more than another pass


class Plan(NamedTuple):
    rows: int
    columns: int
    radius: int
    lap: int  # the columns after which a strip wraps: those of the lattice, and any padding
    wraps: int
    strips: int
    height: int  # of the band of rows that a program takes
    ring: int  # cells; a power of two
    taps: tuple[int, ...]  # in the ring, from the newest cell of a ball's column: in pairs
    ball: int

    @property
    def narrow_terms(self) -> int:
        return 4 * self.radius + 2


def plan(balls: Balls, centres: Region) -> Plan | None:
    """For l1 balls around every site of a wide lattice, which must not meet themselves."""
    shape, radius, width = balls.shape, balls.radius, _WIDTH.value
    if len(shape) != 2 or balls.squared or centres != Region.whole(shape):
        return None
    if radius > _LARGEST_RADIUS or shape[1] < width or shape[0] <= 2 * radius:
        return None
    lap = shape[1] + radius * (not balls.wraps[1])
    strips, height = -(-lap // (width - 2 * radius - 2)), max(16 * radius, 128)
    ring = width << (2 * radius + 2 + _STEPS.value).bit_length()
    taps = np.ravel(list(plans.on_both_diagonals([width + 1, 1], radius))) - radius * width
    layout = lap, int(balls.wraps[0]), strips, height, ring
    return Plan(shape[0], shape[1], radius, *layout, tuple(taps.tolist()), balls.most_cells())


def update(
    source: Source, domain: int, start: Start, plan: Plan, digits: Digits, dtype: torch.dtype
) -> tuple[Tensor, Tensor, Tensor]:
    """The new weights, the pieces of their moments, and the largest ratio in each piece."""
    (count, cells), device = source.values.shape, source.values.device
    parts = plan.strips * -(-plan.rows // plan.height)
    integer = torch.int32 if digits.integer is np.int32 else torch.int64
    size = parts * plan.ring * integer.itemsize + cells * start.weights.itemsize
    require_memory("this update", count * size, device)
    rings = torch.empty(count * parts, plan.ring, dtype=integer, device=device)
    out = start.weights.new_empty(count, cells)
    pieces = out.new_empty(count, parts, COLUMNS.value, dtype=torch.float64)
    largest = out.new_empty(count * parts, dtype=torch.float32)
    arguments = *source.arguments(), domain, *start.arguments(), out, pieces, largest, rings
    layout = *plan[:8], constants(plan.taps, device), *digits.steps, dtype == torch.float64
    launch(update_strips, count * parts, *arguments, *layout, warps=_WIDTH.value // 32)
    return out, pieces, largest


@triton.jit
def _wrap(at: tl.tensor, size: tl.tensor) -> tl.tensor:
    return tl.where(at < 0, at + size, tl.where(at >= size, at - size, at))


@triton.jit
def _run(flat: tl.tensor, carry: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    """Running sums down each thread's rows, and the carry into its next ones."""
    rows = flat.reshape(_STEPS, _WIDTH)
    return (carry + tl.cumsum(rows, 0)).reshape(flat.shape), carry + tl.sum(rows, 0, keep_dims=True)


@kernel
def update_strips(
    fields: tl.tensor,
    cells: tl.tensor,
    terms: tl.tensor,
    PER_CELL: tl.constexpr,
    domain: tl.tensor,
    weights: tl.tensor,
    moments: tl.tensor,
    moment_count: tl.tensor,
    weight_rows: tl.tensor,
    out: tl.tensor,
    pieces: tl.tensor,
    largest: tl.tensor,
    rings: tl.tensor,
    rows: tl.tensor,
    columns: tl.tensor,
    radius: tl.tensor,
    lap: tl.tensor,
    wraps: tl.tensor,
    strips: tl.tensor,
    height: tl.tensor,
    ring_size: tl.tensor,
    taps: tl.tensor,
    step: tl.tensor,
    WIDE: tl.constexpr,
) -> None:
    field, part = own_part(strips * tl.cdiv(rows, height))
    ring = rings + tl.program_id(0).to(tl.int64) * ring_size
    top, owned = part // strips * height, tl.cdiv(lap, strips)
    bottom, left = tl.minimum(top + height, rows), part % strips * owned - radius - 2
    flat = tl.arange(0, _STEPS * _WIDTH)
    down, thread = flat // _WIDTH, flat % _WIDTH
    is_own = (thread >= radius + 2) & (thread < radius + 2 + owned) & (left + thread < lap)

    diagonal, balls = tl.zeros((1, _WIDTH), rings.dtype.element_ty), tl.zeros((1, _WIDTH), tl.int64)
    zeros, sizes = tl.zeros((1, _WIDTH), out.dtype.element_ty), tl.zeros((1, _WIDTH), tl.float32)
    so_far, done = (zeros - INFINITY, zeros, zeros, zeros, zeros), top * 0
    while top + done < bottom + 2 * radius:
        edge = ((left - done) % lap + lap) % lap  # the strip's first column in this row
        column, y = (thread + 2 * (done + down)) % _WIDTH, top - radius + done + down
        x, held = _wrap(edge + column - down, lap), y < bottom + radius
        y = _wrap(y, rows * wraps)
        held &= (x < columns) & (y >= 0) & (y < rows)
        places = y * columns + x
        readings = tl.load(fields + field * cells + places, held, 0)
        ratios = log_likelihood_ratios(readings, places, held, cells, terms, PER_CELL)
        found = tl.abs(checked(ratios.to(tl.float32), readings, domain))
        sizes = tl.maximum(sizes, tl.max(found.reshape(_STEPS, _WIDTH), 0, keep_dims=True))
        sums, diagonal = _run(to_digits(ratios, places, 1 / step, 0.0, 0.0, diagonal), diagonal)
        tl.store(ring + (((done + down) * _WIDTH + column) & (ring_size - 1)), sums)

        # The weights are asked for before the barrier, and arrive while the taps are read.
        y, x = top - 2 * radius + done + down, _wrap(_wrap(edge + radius, lap) + thread - down, lap)
        held, places = is_own & (x < columns) & (y >= top) & (y < bottom), y * columns + x
        values = start_from(field, places, held, cells, weights, moments, moment_count, weight_rows)
        tl.debug_barrier()
        gains = tl.zeros(flat.shape, diagonal.dtype)
        for k in tl.static_range(8):
            at = done * _WIDTH + flat + tl.load(taps + k)
            gains += tl.load(ring + (at & (ring_size - 1)), is_own & (at >= 0), 0) * (1 - k % 2 * 2)
        tl.debug_barrier()
        totals, balls = _run(gains.to(tl.int64), balls)
        values += totals.to(values.dtype) * step
        tl.store(out + field * cells + places, values, held)
        kept = tl.where(held, values, -INFINITY).reshape(_STEPS, _WIDTH)
        so_far = extend(so_far, kept, y.reshape(kept.shape), x.reshape(kept.shape), WIDE)
        done += _STEPS
    conclude(so_far, None, pieces + tl.program_id(0).to(tl.int64) * COLUMNS, WIDE)
    tl.store(largest + tl.program_id(0), tl.max(sizes))
