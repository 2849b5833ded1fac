"""Sums of a function of distance, by the FFT. Rounding spreads over the whole field."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor


def convolve(
    fields: Tensor,
    wraps: Sequence[bool],
    reach: int,
    weigh: Callable[[Tensor], Tensor],
    power: int = 2,
) -> Tensor:
    """Σ_w weigh(Σ|u - w|^power) x_w over fields [n, *shape], for weights that end at `reach`."""
    from scipy.fft import next_fast_len

    shape = fields.shape[1:]
    sides = [
        n if wrap else next_fast_len(n + min(reach, n - 1), True)
        for n, wrap in zip(shape, wraps, strict=True)
    ]
    gaps = fields.new_zeros(())
    for side in sides:
        steps = torch.arange(side, dtype=fields.dtype, device=fields.device)
        gaps = gaps[..., None] + torch.minimum(steps, side - steps).pow(power)
    spectrum = torch.fft.rfftn(fields, sides) * torch.fft.rfftn(weigh(gaps).to(fields.dtype))
    return torch.fft.irfftn(spectrum, sides)[:, *map(slice, shape)]
