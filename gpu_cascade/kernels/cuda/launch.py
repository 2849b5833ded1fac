"""How kernels are declared and launched."""

from collections.abc import Callable
from inspect import signature
from typing import Any

import torch
import triton
import triton.language as tl

BLOCK = tl.constexpr(1024)
"""The packed cells that one program takes."""

REGISTERS = 128
"""For a long kernel. Left to itself, the assembler would take fewer and spill the rest."""

MOST_CELLS = 2**30
"""In a field, so that places within it are 32-bit. The plain form takes larger ones."""


def kernel(function: Callable[..., None]) -> Any:
    """A kernel that is compiled for the types of its arguments, and never for their values."""
    parameters = signature(function).parameters.values()
    varying = [each.name for each in parameters if each.annotation is not tl.constexpr]
    return triton.jit(function, do_not_specialize=varying)


def launch(
    kernel: Any, programs: int, *arguments: Any, warps: int = 4, registers: int | None = None
) -> None:
    """Run programs on the device of the first argument, with up to some registers a thread."""
    with torch.cuda.device_of(arguments[0]):
        kernel[(programs,)](*arguments, num_warps=warps, maxnreg=registers, enable_fp_fusion=True)


def resident_programs(device: torch.device, warps: int) -> int:
    """As many as a card runs at once with `REGISTERS`. Any number serves the interpreter."""
    if device.type != "cuda":
        return 2
    processors = torch.cuda.get_device_properties(device).multi_processor_count
    return processors * (2**16 // (REGISTERS * 32 * warps))


def blocks(cells: int) -> int:
    """The programs that cover one field."""
    return -(-cells // BLOCK.value)


@triton.jit
def own_part(parts: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    """This program's field, and which of that field's `parts` it takes."""
    return (tl.program_id(0) // parts).to(tl.int64), tl.program_id(0) % parts


@triton.jit
def own_block(cells: tl.tensor) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """This program's field, its block of places there, and which of those hold a cell."""
    field, block = own_part(tl.cdiv(cells, BLOCK))
    places = block * BLOCK + tl.arange(0, BLOCK)
    return field, places, places < cells
