"""Sums of a function of Euclidean distance, by the FFT. Rounding spreads over the whole field."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor


def convolve(
    fields: Tensor, wraps: Sequence[bool], reach: int, weigh: Callable[[Tensor], Tensor]
) -> Tensor:
    """Σ_w weigh(|u - w|²) x_w over fields [n, *shape], for weights that end at `reach`."""
    from scipy.fft import next_fast_len

    shape = fields.shape[1:]
    sides = [
        n if wrap else next_fast_len(n + min(reach, n - 1), True)
        for n, wrap in zip(shape, wraps, strict=True)
    ]
    squares = fields.new_zeros(())
    for side in sides:
        steps = torch.arange(side, dtype=fields.dtype, device=fields.device)
        squares = squares[..., None] + torch.minimum(steps, side - steps).square()
    spectrum = torch.fft.rfftn(fields, sides) * torch.fft.rfftn(weigh(squares).to(fields.dtype))
    return torch.fft.irfftn(spectrum, sides)[:, *map(slice, shape)]
