"""The best plain PyTorch that we know how to write for the same work.

A ball sum is a convolution or an FFT product. Every way listed here is timed on the job at hand,
at every chunk size, and the fastest is kept. Kernels, their spectra and coordinates are made
before the clock starts.
"""

from collections.abc import Callable, Iterator
from functools import cache
from math import prod

import torch
from scipy.fft import next_fast_len
from timing import best_time
from torch import Tensor
from torch.nn import functional

Summer = Callable[[Tensor], Tensor]

_CONVOLUTIONS = {1: functional.conv1d, 2: functional.conv2d, 3: functional.conv3d}
# Beyond this many taps the FFT wins by so much that timing a convolution only wastes minutes.
_MOST_TAPS = 800
_CHUNK_CELLS = {"cpu": (2**16, 2**18, 2**20, 2**22, 2**24), "cuda": (2**24, 2**26, 2**28)}


def distances(shape: tuple[int, ...], centre: tuple[int, ...], device: torch.device) -> Tensor:
    axes = [(torch.arange(n, device=device) - c).abs() for n, c in zip(shape, centre, strict=True)]
    return sum(torch.meshgrid(*axes, indexing="ij"))


def _convolutions(ball: Tensor, margin: int) -> Iterator[tuple[str, Summer]]:
    convolve, ndim = _CONVOLUTIONS[ball.ndim], ball.ndim

    @cache
    def weights(count: int) -> Tensor:
        return ball.expand(count, 1, *ball.shape).contiguous()

    def depthwise(fields: Tensor, padding: int) -> Tensor:
        return convolve(fields[None], weights(len(fields)), padding=padding, groups=len(fields))[0]

    yield "depthwise", lambda fields: depthwise(fields, margin)
    yield "one channel", lambda fields: convolve(fields[:, None], weights(1), padding=margin)[:, 0]
    if margin:  # wide padding inside a convolution can send it down a slow path
        yield "pad, depthwise", lambda x: depthwise(functional.pad(x, [margin] * 2 * ndim), 0)


def _ffts(ball: Tensor, shape: tuple[int, ...], margin: int) -> Iterator[tuple[str, Summer]]:
    first, axes = len(ball) - 1 - margin, list(range(-ball.ndim, 0))
    crop = [slice(first, side + margin) for side in shape]

    def product(size: list[int]) -> Summer:
        spectrum = torch.fft.rfftn(ball, size)
        return lambda x: torch.fft.irfftn(
            torch.fft.rfftn(x, size, axes).mul_(spectrum), size, axes
        )[:, *crop]

    least = [max(side + margin, len(ball)) for side in shape]
    sizes = {
        tuple(unit * next_fast_len(-(-n // unit), real=True) for n in least) for unit in (2, 8, 16)
    }
    for size in sorted(sizes):
        yield "FFT", product(list(size))


def summers(
    shape: tuple[int, ...], radius: int, margin: int, device: torch.device
) -> Iterator[tuple[str, Summer]]:
    """Ways to sum balls over fields [n, *shape] that have `margin` zeros around them."""
    if radius == 0:
        yield "nothing", lambda fields: fields
        return
    ndim = len(shape)
    ball = (distances((2 * radius + 1,) * ndim, (radius,) * ndim, device) <= radius).float()
    yield from _ffts(ball, shape, margin)
    if ball.numel() <= _MOST_TAPS:
        yield from _convolutions(ball, margin)


def chunk_sizes(count: int, cells: int, device: torch.device) -> list[int]:
    return sorted({min(max(target // cells, 1), count) for target in _CHUNK_CELLS[device.type]})


def fastest_ball_sum(fields: Tensor, radius: int) -> tuple[str, Summer, int]:
    """The name of the best way, the way, and its best chunk size."""
    shape, timed = tuple(fields.shape[1:]), []
    for name, summer in summers(shape, radius, radius, fields.device):
        for chunk in chunk_sizes(len(fields), prod(shape), fields.device):
            seconds = best_time(lambda s=summer, n=chunk: ball_sum(fields, s, n), 0.03)
            timed.append((seconds, name, summer, chunk))
    return min(timed, key=lambda entry: entry[0])[1:]


def ball_sum(fields: Tensor, summer: Summer, chunk: int) -> Tensor:
    if chunk >= len(fields):
        return summer(fields)
    out = torch.empty_like(fields)
    for part, target in zip(fields.split(chunk), out.split(chunk), strict=True):
        target.copy_(summer(part))
    return out


@cache
def _powers(shape: tuple[int, ...], device: torch.device) -> list[Tensor]:
    """For each axis, [length, 2]: the centred coordinate and its square."""
    places = [torch.arange(side, device=device) - (side - 1) / 2 for side in shape]
    return [torch.stack([axis, axis.square()], 1) for axis in places]


def moments(log_weights: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Probabilities, the mean counted from the middle of the box, and the variance."""
    shape = tuple(log_weights.shape[1:])
    rows = log_weights.flatten(1)
    if rows.is_cuda and len(rows) < 64:  # softmax would leave most of the card idle
        masses = (rows - rows.amax(1, keepdim=True)).exp_()
        probs = rest = masses.div_(masses.sum(1, keepdim=True)).view_as(log_weights)
    else:
        probs = rest = rows.softmax(1).view_as(log_weights)
    found = []
    for powers in _powers(shape, probs.device):
        found.append((rest.flatten(2).sum(2) if rest.ndim > 2 else rest) @ powers)
        rest = rest.sum(1) if rest.ndim > 2 else rest
    mean, square = torch.stack(found, 1).unbind(2)
    return probs, mean, (square - mean.square()).sum(1)


def update(
    state: Tensor, frames: Tensor, shift: float, summer: Summer, chunk: int
) -> tuple[Tensor, Tensor]:
    """One frame of N(0, 1) against N(shift, 1), in place. It checks nothing and allows no NaN."""
    if chunk < len(state):
        pairs = zip(state.split(chunk), frames.split(chunk), strict=True)
        means, variances = zip(
            *(update(*pair, shift, summer, chunk) for pair in pairs), strict=True
        )
        return torch.cat(means), torch.cat(variances)
    return moments(state.add_(summer(frames - shift / 2), alpha=shift))[1:]


class MonteCarlo:
    """The variance rule on N(0, 1) against N(shift, 1), dropping trials as they stop.

    The prior is the ball of `radius` on an unbounded lattice, and the window at time t is its
    box widened by t. With no radius, the prior is uniform and the window is the whole lattice.
    """

    def __init__(
        self, shape: tuple[int, ...], radius: int | None, shift: float, device: torch.device
    ) -> None:
        self.bounded, self.shift, self.device = radius is None, shift, device
        if radius is None:
            self.prior = torch.ones(shape, dtype=torch.bool, device=device)
        else:
            side, ndim = 2 * radius + 1, len(shape)
            self.prior = distances((side,) * ndim, (radius,) * ndim, device) <= radius
        self.shape = tuple(self.prior.shape)
        self._summers: dict[tuple[int, int], Summer] = {}
        self._sizes: dict[int, Tensor] = {}

    def _summer(self, fields: Tensor, time: int) -> Summer:
        key = time, len(fields).bit_length()
        if key not in self._summers:
            ways = summers(tuple(fields.shape[1:]), time, time * self.bounded, self.device)
            timed = [(best_time(lambda s=way: s(fields), 0.005), way) for _, way in ways]
            self._summers[key] = min(timed, key=lambda entry: entry[0])[1]
        return self._summers[key]

    def _ball_size(self, time: int) -> Tensor:
        """|N(time)|: for each source on a bounded lattice, and otherwise one number."""
        if time not in self._sizes:
            ndim = len(self.shape)
            if self.bounded and time > 0:
                _, summer = next(summers(self.shape, time, time, self.device))
                size = summer(self.prior[None].float()).round().flatten()
            else:
                size = (
                    distances((2 * abs(time) + 1,) * ndim, (time,) * ndim, self.device) <= time
                ).sum()
            self._sizes[time] = size.float()
        return self._sizes[time]

    def _ratios(self, sources: Tensor, time: int, generator: torch.Generator) -> Tensor:
        """Log-likelihood ratios over `shift`: noise everywhere, plus the shift inside each ball."""
        margin = 0 if self.bounded else time
        window = [side + 2 * margin for side in self.shape]
        noise = torch.empty(len(sources), *window, device=self.device)
        noise.normal_(-self.shift / 2, 1, generator=generator)
        steps, strides = _ball_steps(len(window), time, self.device), noise.stride()[1:]
        cells = sources[:, None] + margin + steps
        limits = cells.new_tensor(window)
        gains = self.shift * ((cells >= 0) & (cells < limits)).all(2)
        places = (cells * cells.new_tensor(strides)).sum(2).clamp_(0, prod(window) - 1)
        noise.flatten(1).scatter_add_(1, places, gains)
        return noise

    def _chunk(self, sources: Tensor, generator: torch.Generator) -> Iterator[Tensor]:
        state = self.prior.float().log().repeat(len(sources), *[1] * len(self.shape))
        middle = (sources.new_tensor(self.shape) - 1) / 2
        for time in range(sum(self.shape) if self.bounded else 10**6):
            ratios = self._ratios(sources, time, generator)
            state.add_(self._summer(ratios, time)(ratios), alpha=self.shift)
            probs, mean, variance = moments(state)
            size = self._ball_size(time)
            edge = size - self._ball_size(time - 1)
            stop = variance <= (probs.flatten(1) @ edge if edge.ndim else edge)
            if stop.any():
                done, going = sources[stop], ~stop
                error = (mean[stop] + middle - done).square().sum(1)
                size = size.view(self.shape)[*done.T] if size.ndim else size
                yield torch.stack([variance[stop] + size, error, torch.full_like(error, time)], 1)
                state, sources = state[going], sources[going]
                if not len(sources):
                    return

    def run(self, trials: int, chunk: int, seed: int = 0) -> Tensor:
        """Each trial's expected cost, squared error and stop time: [trials, 3]."""
        generator = torch.Generator(self.device).manual_seed(seed)
        sites = self.prior.nonzero()
        picks = torch.randint(len(sites), (trials,), generator=generator, device=self.device)
        chunks = sites[picks].split(chunk)
        return torch.cat([rows for part in chunks for rows in self._chunk(part, generator)])


@cache
def _ball_steps(ndim: int, radius: int, device: torch.device) -> Tensor:
    return (
        distances((2 * radius + 1,) * ndim, (radius,) * ndim, device) <= radius
    ).nonzero() - radius
