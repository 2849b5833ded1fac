"""The source of a cascade whose frames are all on record."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Protocol

import torch

from .devices import Array, as_tensor, resolve_device, to_widest
from .errors import InputError, real_number
from .kernels import Backend
from .lattice import Lattice
from .posterior import Posterior
from .progress import progress_bar
from .signals import BadReading, SignalLike
from .tracker import SourceTracker


class Frames(Protocol):
    """A list of frames, or anything else that gives them by number."""

    def __len__(self) -> int: ...
    def __getitem__(self, index: int, /) -> Array: ...


def locate(
    frames: Array | Frames | Iterator[Array],
    space: Lattice,
    *,
    signal: SignalLike,
    onset: float,
    speed: float,
    times: Sequence[float] | Array | None = None,
    prior: Array | None = None,
    device: torch.device | str | None = None,
    backend: Backend = "auto",
    progress: bool = True,
) -> Posterior:
    """The posterior after all of `frames`, [time, *batch, *lattice], under the stated model.

    The cascade starts at `onset` and covers `speed` steps in a unit of `times`, which are by
    default 0, 1, 2, ... Frames from before the onset say nothing about the source and are not
    read. The others are read one at a time, on their own device unless one is given.

    >>> from gpu_cascade import Bernoulli
    >>> frames = torch.tensor([[0, 0, 0, 0, 0], [0, 0, 0, 1, 0], [0, 0, 1, 1, 1]])
    >>> locate(frames, Lattice(5), signal=Bernoulli(0.1, 0.9), onset=1, speed=1).mode
    tensor([3])
    """
    onset = real_number("onset", onset)
    frames = list(frames) if isinstance(frames, Iterator) else frames
    stamps = range(len(frames)) if times is None else as_tensor("times", times).flatten().tolist()
    if len(stamps) != len(frames):
        raise InputError(f"there are {len(frames)} frames but {len(stamps)} times")
    if repeated := [time for time, count in Counter(stamps).items() if count > 1]:
        raise InputError(f"several frames have the time {repeated[0]}")
    target = None if device is None else resolve_device(device)
    tracker = SourceTracker(space, signal, prior, speed=speed, backend=backend)
    order = sorted(range(len(stamps)), key=lambda k: real_number("each time", stamps[k]))
    order = [index for index in order if stamps[index] >= onset]
    observed = False
    with progress_bar("frames", len(order), progress) as advance:
        for index in order:
            frame = as_tensor("frames", frames[index])
            if target is not None:
                frame = (
                    to_widest(frame, target) if frame.dtype == torch.float64 else frame.to(target)
                )
            try:
                tracker.update(frame, stamps[index] - onset)
            except BadReading as bad:
                raise BadReading(bad.value, (index, *bad.place), bad.cause) from None
            observed = observed or not frame.isnan().all()
            advance(1)
    if tracker.posterior is None or not observed:
        raise InputError("there are no readings at or after the onset")
    return tracker.posterior
