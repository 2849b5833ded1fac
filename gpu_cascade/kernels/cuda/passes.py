"""The launches that carry out a plan, from packed fields to ball sums and their moments."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..fixed_point import Digits
from ..limits import require_memory
from ..regions import Region
from ..specs import Quadratic
from . import sums, weights
from .geometry import cells_of, constants, runs_of
from .launch import blocks, launch
from .plans import Plan, Scan

_COLUMNS = weights.COLUMNS.value
_TALL = 256  # rows, from which a program has many warps, since a field gives few programs


class Source(NamedTuple):
    """Packed fields, or the readings whose quadratic they are."""

    values: Tensor  # [fields, cells], contiguous
    quadratic: Quadratic | None = None

    def arguments(self) -> tuple[Tensor, int, Tensor | None, bool]:
        terms = self.quadratic and self.quadratic.terms.contiguous()
        return self.values, self.values.shape[1], terms, terms is not None and terms.shape[1] > 1


class Start(NamedTuple):
    """The log weights that ball sums are added to: for each field, one of their `rows`."""

    weights: Tensor
    table: Tensor
    rows: Tensor

    def arguments(self) -> tuple[Tensor, Tensor, int, Tensor]:
        return self.weights.contiguous(), self.table.contiguous(), self.table.shape[1], self.rows


class _Shape(NamedTuple):
    """How a running sum is shared out. It ignores the batch, and so does the sums' rounding."""

    programs: int  # a field
    warps: int


def _shape(scan: Scan, length: int) -> _Shape:
    rows = -(-scan.segment // scan.lag)
    warps = 8 if rows >= _TALL else 1
    programs = -(-scan.lag // sums.LANES.value) * -(-length // scan.segment)
    return _Shape(programs, warps)


def _streams(
    source: Source, cells: Region, plan: Plan, integer: torch.dtype, step: float, above: float
) -> Tensor:
    """The running sums of one digit: [fields, streams * length]."""
    count, device, length = len(source.values), source.values.device, plan.length

    def sum_into(out: Tensor, scan: Scan) -> None:
        programs, warps = _shape(scan, length)
        arguments = streams, length, *scan, out, out.stride(0), warps
        launch(sums.scan, count * programs, *arguments, warps=warps)

    streams = source.values.new_empty(count, length, dtype=integer)
    (first, *others) = plan.diagonals
    programs, warps = _shape(first, length)
    layout = length, first.lag, constants(plan.table, device), runs_of(cells, device)
    digit = 1 / step, above, above and 1 / above
    arguments = streams, *layout, *digit, *source.arguments(), len(cells.shape) == 3, warps
    launch(sums.open_stream, count * programs, *arguments, warps=warps)
    for scan in others:
        sum_into(streams, scan)
    if not plan.edges:
        return streams
    edges = streams.new_empty(count, len(plan.edges) * length)
    for out, scan in zip(edges.split(length, 1), plan.edges, strict=True):
        sum_into(out, scan)
    return edges


def add_balls(
    source: Source,
    regions: tuple[Region, Region],
    plan: Plan,
    digits: Digits,
    start: Start | None,
    dtype: torch.dtype,
) -> tuple[Tensor, Tensor]:
    """Ball sums; or weights - their peak + ball sums, and the pieces of their moments."""
    (cells, centres), count, device = regions, len(source.values), source.values.device
    like = source.values if start is None else start.weights
    integer = torch.int32 if digits.integer is np.int32 else torch.int64
    streams = (1 + len(plan.edges)) * plan.length * integer.itemsize
    require_memory("the ball sum", count * (streams + centres.size * like.itemsize), device)

    table, where = constants(plan.table, device), cells_of(centres, device)
    walk = plan.closing and _shape(plan.closing, plan.length)
    parts = walk.programs if walk else blocks(centres.size)
    pieces = like.new_empty(count, parts, _COLUMNS, dtype=torch.float64)
    for above, step in zip([0.0, *digits.steps], digits.steps, strict=False):
        summed = _streams(source, cells, plan, integer, step, above)
        out = like.new_empty(count, centres.size)
        before = start.arguments() if start else (None, None, 0, None)
        ends = step, *before, out, pieces, dtype == torch.float64
        if plan.closing and walk:
            layout = plan.length, plan.closing.lag, plan.lead, table, runs_of(centres, device)
            arguments = summed, *layout, *ends, where.size, where.outline, walk.warps
            launch(sums.close_stream, count * walk.programs, *arguments, warps=walk.warps)
        else:
            gather = summed, plan.length, summed.stride(0), table, plan.pairs
            launch(sums.gather_balls, count * parts, *gather, *ends, *where)
        if step != digits.steps[-1]:
            peaks = out.new_zeros(count, 1, dtype=torch.float64)
            start = Start(out, peaks, torch.arange(count, device=device))
    return out, pieces


def merged(pieces: Tensor) -> Tensor:
    """[fields, pieces, columns] -> the table of moments."""
    while (count := pieces.shape[1]) > 1:
        out = pieces.new_empty(len(pieces), -(-count // weights.FAN_IN.value), _COLUMNS)
        launch(weights.merge, out.shape[0] * out.shape[1], pieces, count, out, warps=1)
        pieces = out
    return pieces[:, 0]
