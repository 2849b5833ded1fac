"""A ball sum as a convolution or an FFT product."""

from collections.abc import Callable, Iterator
from functools import cache, partial
from math import prod
from typing import Any, NamedTuple

import torch
from scipy.fft import next_fast_len
from timing import warm_time
from torch import Tensor
from torch.nn import functional

Summer = Callable[[Tensor], Tensor]

_CONVOLUTIONS = {1: functional.conv1d, 2: functional.conv2d, 3: functional.conv3d}
# Beyond this many taps the FFT wins by so much that timing a convolution only wastes minutes.
_MOST_TAPS = 800
_CHUNK_CELLS = {"cpu": (2**16, 2**18, 2**20, 2**22, 2**24), "cuda": (2**24, 2**26, 2**28)}


def distances(
    shape: tuple[int, ...], centre: tuple[int, ...], device: torch.device, periodic: bool = False
) -> Tensor:
    axes = [(torch.arange(n, device=device) - c).abs() for n, c in zip(shape, centre, strict=True)]
    axes = [torch.minimum(x, len(x) - x) for x in axes] if periodic else axes
    return sum(torch.meshgrid(*axes, indexing="ij"))


def _convolutions(ball: Tensor, margins: list[int]) -> Iterator[tuple[str, Summer]]:
    convolve = _CONVOLUTIONS[ball.ndim]

    @cache
    def weights(count: int) -> Tensor:
        return ball.expand(count, 1, *ball.shape).contiguous()

    def depthwise(fields: Tensor, padding: Any) -> Tensor:
        return convolve(fields[None], weights(len(fields)), padding=padding, groups=len(fields))[0]

    yield "depthwise", lambda fields: depthwise(fields, margins)
    yield "one channel", lambda fields: convolve(fields[:, None], weights(1), padding=margins)[:, 0]
    if any(margins):  # wide padding inside a convolution can send it down a slow path
        sides = [margin for margin in reversed(margins) for _ in range(2)]
        yield "pad, depthwise", lambda x: depthwise(functional.pad(x, sides), 0)


def fft_product(stencil: Tensor, size: list[int], crop: list[slice]) -> Summer:
    spectrum, axes = torch.fft.rfftn(stencil, size), list(range(-stencil.ndim, 0))
    return lambda x: torch.fft.irfftn(torch.fft.rfftn(x, size, axes).mul_(spectrum), size, axes)[
        :, *crop
    ]


def ffts(ball: Tensor, shape: tuple[int, ...], margins: list[int]) -> Iterator[tuple[str, Summer]]:
    axes = list(zip(ball.shape, shape, margins, strict=True))
    crop = [slice(width - 1 - margin, side + margin) for width, side, margin in axes]
    least = [max(side + margin, width) for width, side, margin in axes]
    sizes = {
        tuple(unit * next_fast_len(-(-n // unit), real=True) for n in least) for unit in (2, 8, 16)
    }
    for size in sorted(sizes):
        yield "FFT", fft_product(ball, list(size), crop)


def summers(like: Tensor, radius: int, border: str) -> Iterator[tuple[str, Summer]]:
    """Ways to sum balls over fields like these, whose border is "zeros", "torus" or "valid"."""
    shape, ndim = tuple(like.shape[1:]), like.ndim - 1
    if radius == 0:
        yield "nothing", lambda fields: fields
        return
    if border == "torus":
        wrapped = (distances(shape, (0,) * ndim, like.device, True) <= radius).to(like.dtype)
        yield "FFT", fft_product(wrapped, list(shape), [])
        if 2 * radius < min(shape):
            around = partial(functional.pad, pad=[radius] * 2 * ndim, mode="circular")
            for name, way in summers(around(like[:1]), radius, "valid"):
                yield f"wrap, {name}", lambda fields, way=way: way(around(fields))
        return
    reach = tuple(min(radius, side - 1) for side in shape)  # a thin field needs only a thin ball
    ball = (distances(tuple(2 * x + 1 for x in reach), reach, like.device) <= radius).to(like.dtype)
    margins = list(reach) if border == "zeros" else [0] * ndim
    yield from ffts(ball, shape, margins)
    if ball.numel() <= _MOST_TAPS:
        yield from _convolutions(ball, margins)
    if ndim == 1 and border == "zeros":
        yield "cumsum", partial(_by_running_sum, radius=radius)


def _by_running_sum(fields: Tensor, radius: int) -> Tensor:
    sums = functional.pad(fields, (radius + 1, radius)).cumsum(1, dtype=torch.float64)
    return (sums[:, 2 * radius + 1 :] - sums[:, : fields.shape[1]]).to(fields.dtype)


def chunk_sizes(count: int, cells: int, device: torch.device) -> list[int]:
    return sorted({min(max(target // cells, 1), count) for target in _CHUNK_CELLS[device.type]})


class BallSum(NamedTuple):
    name: str
    summer: Summer
    chunk: int

    def __call__(self, fields: Tensor) -> Tensor:
        if self.chunk >= len(fields):
            return self.summer(fields)
        out = torch.empty_like(fields)
        for part, target in zip(fields.split(self.chunk), out.split(self.chunk), strict=True):
            target.copy_(self.summer(part))
        return out


class SelfAdjoint(torch.autograd.Function):
    """The backward pass of a ball sum is the same sum, which beats what autograd would derive."""

    @staticmethod
    def forward(ctx: Any, fields: Tensor, summer: Summer) -> Tensor:
        ctx.summer = summer
        return summer(fields)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return ctx.summer(gradient), None


_fastest: dict[Any, BallSum] = {}


def fastest_ball_sum(fields: Tensor, radius: int, periodic: bool = False) -> BallSum:
    key = fields.shape, fields.stride(), fields.dtype, fields.device, radius, periodic
    if key not in _fastest:
        ways = [
            BallSum(name, summer, chunk)
            for name, summer in summers(fields, radius, "torus" if periodic else "zeros")
            for chunk in chunk_sizes(len(fields), prod(fields.shape[1:]), fields.device)
        ]
        _fastest[key] = min(ways, key=lambda way: warm_time(partial(way, fields)))
    return _fastest[key]
