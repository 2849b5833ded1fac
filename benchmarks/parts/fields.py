"""Ball sums, tracker updates, gradients and simulated frames, on lattices."""

from collections.abc import Callable
from functools import partial
from math import log
from typing import NamedTuple

import torch
from baselines import sums, tracking, trials
from contests import PLAIN_AIM, Part, Row, assert_same_mean, contest, sides
from timing import warm_time
from torch import Tensor

from gpu_cascade import (
    Bernoulli,
    Cascade,
    Gaussian,
    Lattice,
    LogRatio,
    Poisson,
    SourceTracker,
    ball_sum,
    locate,
)
from gpu_cascade.kernels import Backend

_SIGNALS = {  # weak, so that no posterior collapses
    "Gaussian": (Gaussian(0, 0.05), 0.05, 0.025),
    "Bernoulli": (Bernoulli(0.49, 0.51), 2 * log(51 / 49), 0.5),
    "Poisson": (Poisson(3, 3.05), log(3.05 / 3), 0.05 / log(3.05 / 3)),
}


class Field(NamedTuple):
    shape: tuple[int, ...]
    batch: int
    radius: int
    traits: tuple[str, ...] = ()

    def __str__(self) -> str:
        return ", ".join(
            [sides(self.shape), f"batch {self.batch}", f"radius {self.radius}", *self.traits]
        )

    @property
    def space(self) -> Lattice:
        return Lattice(self.shape, "torus" in self.traits)

    @property
    def family(self) -> str:
        return next((name for name in _SIGNALS if name in self.traits), "Gaussian")

    def frames(self, device: str = "cpu", seed: int = 0) -> Tensor:
        random, shape = torch.Generator(device).manual_seed(seed), (self.batch, *self.shape)
        dtype = torch.float64 if "float64" in self.traits else torch.float32
        values = torch.randn(shape, generator=random, dtype=dtype, device=device)
        if self.family != "Gaussian":
            values = (
                (values > 0).to(dtype)
                if self.family == "Bernoulli"
                else torch.poisson(values * 0 + 3, random)
            )
        if "sparse" in self.traits:
            values = values.where(values > 2, 0)
        if "30% missing" in self.traits:
            values[torch.rand(shape, generator=random, device=device) < 0.3] = torch.nan
        return values.mT.contiguous().mT if "transposed" in self.traits else values


def _grid(*rows: tuple[tuple[int, ...], tuple[int, ...], tuple[int, ...]]) -> list[Field]:
    return [Field(shape, n, r) for shape, batches, radii in rows for n in batches for r in radii]


def _with(*traits: str) -> list[Field]:
    sizes = (
        ((53, 47), 1, 2),
        ((211, 193), 17, 3),
        ((211, 193), 17, 11),
        ((1499, 1201), 1, 29),
        ((43, 37, 41), 5, 9),
    )
    return [Field(*size, (trait,)) for trait in traits for size in sizes]


USUAL = _grid(
    ((32, 32), (1, 1024), (1, 2, 8, 24)),
    ((101, 67), (1, 128), (3, 5, 8, 40)),
    ((256, 256), (1, 32), (1, 2, 8, 32, 128)),
    ((1024, 1024), (1,), (2, 8, 100)),
    ((4096, 4096), (1,), (1, 8, 500)),
    ((16, 16, 16), (1, 256), (1, 2, 8, 16)),
    ((64, 64, 64), (1, 8), (1, 3, 8, 32)),
    ((256, 256, 256), (1,), (1, 8, 48)),
)
THIN = _grid(
    ((100_003,), (1, 13), (2, 57)),
    ((7, 20_011), (3,), (2, 19)),
    ((20_011, 7), (3,), (2, 19)),
    ((3, 307, 311), (1,), (2, 13)),
    ((307, 311, 3), (1,), (2, 13)),
)


def _aim(field: Field) -> int:
    return 4 if field in USUAL and field.radius >= 8 and field.space.size >= 256**2 else 1


def summing(field: Field) -> Row:
    values, radius, ndim = field.frames(), field.radius, len(field.shape)
    best = sums.fastest_ball_sum(values, radius, periodic := field.space.periodic)
    ways: list[Callable[[Tensor], Tensor]] = [
        partial(ball_sum, radius=radius, ndim=ndim, periodic=periodic),
        (lambda x: sums.SelfAdjoint.apply(x, best)) if "backward" in field.traits else best,
    ]
    if "backward" in field.traits:
        weights = field.frames(seed=1)
        values.requires_grad_()
        ways = [lambda x, way=way: torch.autograd.grad(way(x), x, weights)[0] for way in ways]
    ours, theirs = (partial(way, values) for way in ways)
    torch.testing.assert_close(ours(), theirs(), rtol=0, atol=5e-5 * radius ** (ndim / 2))
    return contest(ours, best.name, theirs, _aim(field))


def updating(field: Field, device: str = "cpu", backend: Backend = "auto") -> Row:
    """One update, with mean and variance, of a tracker that has already read a frame."""
    frames, space, (signal, *line) = field.frames(device), field.space, _SIGNALS[field.family]
    ratio = tracking.Linear(*line, has_gaps="30% missing" in field.traits)
    best = sums.fastest_ball_sum(ratio.centred(frames), field.radius, space.periodic)
    state = (ratio.slope * ratio.centred(frames)).contiguous()
    tracker = SourceTracker(space, signal, backend=backend)
    tracker.update(frames)
    earlier = dict(vars(tracker))

    def ours() -> tuple[Tensor, Tensor]:
        vars(tracker).update(earlier)
        posterior = tracker.update(frames, time=field.radius)
        return posterior.mean, posterior.variance

    rest = best.summer, space.periodic
    mean, variance = tracking.update(state.clone(), frames, ratio, *rest, len(frames))
    mean += (mean.new_tensor(space.shape) - 1) / 2
    torch.testing.assert_close(
        ours()[1], variance, rtol=0.02, atol=max(space.shape) ** 2 * 1e-6 + 0.01
    )
    assert space.displacement(ours()[0], mean).abs().max() < 0.02 * max(space.shape)

    # A slope of zero does the same work and keeps the state from drifting over repeats.
    ways = (
        partial(tracking.update, state, frames, ratio._replace(slope=0.0), *rest, chunk)
        for chunk in sums.chunk_sizes(len(frames), space.size, frames.device)
    )
    aim = PLAIN_AIM if backend == "torch" else _aim(field)
    return contest(ours, best.name, min(ways, key=lambda way: warm_time(way)), aim)


def training(field: Field) -> Row:
    """A frame at each time up to the radius, the log probability of a site, and its gradient."""
    ratios = [0.05 * field.frames(seed=k) for k in range(field.radius + 1)]
    best = [sums.fastest_ball_sum(x, k, field.space.periodic) for k, x in enumerate(ratios)]
    ratios, site = [x.requires_grad_() for x in ratios], [side // 3 for side in field.shape]

    def ours() -> tuple[Tensor, ...]:
        tracker = SourceTracker(field.space, LogRatio())
        for frame in ratios:
            posterior = tracker.update(frame)
        return torch.autograd.grad(posterior.log_probs[:, *site].sum(), ratios)

    def theirs() -> tuple[Tensor, ...]:
        return torch.autograd.grad(tracking.log_posterior(ratios, best)[:, *site].sum(), ratios)

    torch.testing.assert_close(ours(), theirs(), rtol=0, atol=1e-3)
    return contest(ours, best[-1].name, theirs, 2)


def replaying(field: Field) -> Row:
    """`locate` under a stated model, with a frame at each time up to the radius."""
    frames = torch.cat([field.frames(seed=k) for k in range(field.radius + 1)])
    signal, slope, origin = _SIGNALS["Gaussian"]
    best = [sums.fastest_ball_sum(frames[:1], k) for k in range(len(frames))]

    def ours() -> Tensor:
        return locate(frames, field.space, signal=signal, onset=0, speed=1, front="sharp").probs

    def theirs() -> Tensor:
        state = torch.zeros_like(frames[:1])
        for frame, summer in zip(frames.split(1), best, strict=True):
            state.add_(summer(frame - origin), alpha=slope)
        return tracking.moments(state)[0][0]

    assert (ours() - theirs()).abs().sum() < 0.01
    return contest(ours, best[-1].name, theirs)


def ranking(field: Field) -> Row:
    """The 90% credible set of a posterior."""
    ratios = ball_sum(field.frames(), field.radius, len(field.shape)) / field.radius
    ours = partial(SourceTracker(field.space, LogRatio()).update(ratios).credible_set, 0.9)
    theirs = partial(tracking.credible_set, ratios, 0.9)
    assert (ours() != theirs()).sum() <= 0.01 * ours().sum() + field.batch
    return contest(ours, "sort", theirs)


def drawing(field: Field) -> Row:
    sources = torch.tensor([[side // 3 for side in field.shape]] * field.batch)
    cascade, random = Cascade(field.space, _SIGNALS[field.family][0], sources), torch.Generator()
    add = partial(trials.raise_balls, sources, field.radius, False)

    def theirs() -> Tensor:
        empty = torch.empty(field.batch, *field.shape)
        if field.family == "Poisson":
            return torch.poisson(add(empty.fill_(3), 0.05), random)
        if field.family == "Bernoulli":
            return add(empty.uniform_(generator=random), -0.02).lt_(0.49)
        return add(empty.normal_(generator=random), 0.05)

    assert_same_mean(cascade.frame(field.radius).flatten(), theirs().flatten())
    return contest(partial(cascade.frame, field.radius), "torch's generator", theirs)


def _part(job: str, make: Callable[[Field], Row], fields: list[Field]) -> Part:
    return ((f"{job}: {field}", partial(make, field)) for field in fields)


def ball_sums() -> Part:
    odd = _with("float64", "transposed", "torus", "sparse", "backward")
    return _part("ball_sum", summing, USUAL + THIN + odd)


def trackers() -> Part:
    odd = _with("float64", "transposed", "torus", "Bernoulli", "Poisson", "30% missing")
    yield from _part("update", updating, USUAL + THIN + odd)
    yield from _part(
        'update, backend="torch"', partial(updating, backend="torch"), [Field((211, 193), 17, 11)]
    )
    streams = [Field((37, 41), 1, 7), Field((37, 41), 61, 7), Field((409, 397), 3, 13)]
    streams += [Field((29, 23, 31), 7, 5), Field((67, 59), 19, 9, ("float64", "torus"))]
    yield from _part("frames and backward pass", training, streams)
    yield from _part(
        "locate, stated", replaying, [Field((37, 41), 1, 11), Field((1009, 997), 1, 17)]
    )
    yield from _part(
        "credible_set",
        ranking,
        [Field((37, 41), 1, 3), Field((101, 67), 128, 3), Field((1499, 1201), 1, 3)],
    )
    sizes = ((37, 41), 1, 3), ((409, 397), 13, 17)
    yield from _part(
        "Cascade.frame", drawing, [Field(*size, (name,)) for name in _SIGNALS for size in sizes]
    )
