"""Passes over raw fields: their log-likelihood ratios, and their range."""

import triton
import triton.language as tl

from ..specs import Domain
from .launch import kernel, own_block

INFINITY = tl.constexpr(float("inf"))
_REAL, _BINARY = tl.constexpr(int(Domain.REAL)), tl.constexpr(int(Domain.BINARY))


@triton.jit
def term(
    terms: tl.tensor,
    ROW: tl.constexpr,
    places: tl.tensor,
    held: tl.tensor,
    cells: tl.tensor,
    PER_CELL: tl.constexpr,
) -> tl.tensor:
    """A row of a table that has one column, or one for each cell."""
    if PER_CELL:
        found = tl.load(terms + ROW * cells.to(tl.int64) + places, held, 0)
    else:
        found = tl.load(terms + ROW)
    return found


@triton.jit
def log_likelihood_ratios(
    readings: tl.tensor,
    places: tl.tensor,
    held: tl.tensor,
    cells: tl.tensor,
    terms: tl.tensor,
    PER_CELL: tl.constexpr,
) -> tl.tensor:
    """The quadratic of readings, with 0 for NaN and for places that are not held."""
    z = readings.to(tl.float64) - term(terms, 0, places, held, cells, PER_CELL)
    ratios = term(terms, 1, places, held, cells, PER_CELL) * z
    ratios = (ratios + term(terms, 2, places, held, cells, PER_CELL)) * z
    ratios += term(terms, 3, places, held, cells, PER_CELL)
    return tl.where(held & (readings == readings), ratios, 0)  # NaN alone differs from itself


@triton.jit
def checked(ratios: tl.tensor, readings: tl.tensor, domain: tl.tensor) -> tl.tensor:
    """The ratios, with infinity where a reading has none."""
    invalid = ratios != ratios
    if domain != _REAL:
        most = tl.where(domain == _BINARY, 1, INFINITY)
        invalid |= (tl.floor(readings) < readings) | (readings < 0) | (readings > most)
    return tl.where(invalid, INFINITY, ratios)


@kernel
def measure_ratios(
    fields: tl.tensor,
    cells: tl.tensor,
    terms: tl.tensor,
    PER_CELL: tl.constexpr,
    domain: tl.tensor,
    out: tl.tensor,
    largest: tl.tensor,
) -> None:
    """Each block's largest magnitude: exact with `out`, which gets the ratios, or else float32."""
    field, places, held = own_block(cells)
    readings = tl.load(fields + field * cells + places, held, 0)
    ratios = log_likelihood_ratios(readings, places, held, cells, terms, PER_CELL)
    if out is None:
        ratios = ratios.to(tl.float32)
    ratios = checked(ratios, readings, domain)
    if out is not None:
        tl.store(out + field * cells + places, ratios, held)
    tl.store(largest + tl.program_id(0), tl.max(tl.abs(ratios)))


@kernel
def measure_values(fields: tl.tensor, cells: tl.tensor, extremes: tl.tensor) -> None:
    """Each block's largest magnitude, with infinity for NaN, and minus its smallest above zero."""
    field, places, held = own_block(cells)
    values = tl.load(fields + field * cells + places, held, 0)
    sizes = tl.where(values == values, tl.abs(values), INFINITY)
    tl.store(extremes + tl.program_id(0), tl.max(sizes))
    smallest = tl.min(tl.where(sizes > 0, sizes, INFINITY))
    tl.store(extremes + tl.num_programs(0) + tl.program_id(0), -smallest)
