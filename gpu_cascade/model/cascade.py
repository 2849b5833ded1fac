"""Simulated cascades, and the noisy frames they give."""

from collections.abc import Iterator
from functools import cache
from math import prod

import numpy as np
import torch
from torch import Tensor

from .. import kernels
from ..errors import InputError, real_number, whole_number
from ..kernels import Backend
from ..kernels.keys import trial_keys, word
from ..kernels.limits import require_memory
from ..kernels.regions import Region
from ..kernels.specs import Draws, Family, Kernels, Law
from ..tensors import resolve_device, send, widest_float
from .signals import Parametric, Signal, SignalLike, as_signal
from .spaces.lattice import Lattice
from .spaces.space import Site, Space, as_space

_FRAME_BYTES = 48


class Cascade:
    """Simulated cascades from known sources, and the noisy frames that they give.

    A frame depends only on the seed, its time, and its source's place in the batch.

    Args:
        space: The sites, such as a `Lattice`.
        signal: The laws of a reading before and after arrival, or a pair of torch distributions.
        source: The index of the source, [ndim], or of a batch of sources, [*batch, ndim].
        seed: A whole number from which all the randomness follows.
        speed: The distance that the front covers in a unit of time.
        device: Where the frames are made. By default, where `source` is.
        dtype: The frames' type. By default float32, or float64 for torch distributions.
        backend: "numba", "triton" or "torch"; "auto" picks by device.

    Examples:
        >>> from gpu_cascade import Bernoulli, Lattice
        >>> cascade = Cascade(Lattice(7), Bernoulli(1e-9, 1 - 1e-9), source=(2,), seed=0)
        >>> torch.stack(list(cascade.frames(3)))
        tensor([[0., 0., 1., 0., 0., 0., 0.],
                [0., 1., 1., 1., 0., 0., 0.],
                [1., 1., 1., 1., 1., 0., 0.]])
    """

    def __init__(
        self,
        space: Space,
        signal: SignalLike,
        source: Site,
        *,
        seed: int = 0,
        speed: float = 1.0,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
        backend: Backend = "auto",
    ) -> None:
        self.space, self.signal = space, as_signal(signal, as_space(space).shape)
        sites = space.sites(source)
        self.source = sites.to(
            sites.device if device is None else resolve_device(device), copy=True
        )
        self.speed = real_number("speed", speed, 0)
        # Float32 can round a distribution's sample out of its support.
        usual = (
            torch.float32
            if isinstance(self.signal, Parametric)
            else widest_float(self.source.device)
        )
        self.dtype = dtype or usual
        if not self.dtype.is_floating_point:
            raise InputError(f"dtype must be a floating type, got {dtype}")
        self._kernels = kernels.pick(backend, self.source.device)
        numbers = torch.arange(prod(sites.shape[:-1]), device=self.source.device)
        self._keys = trial_keys(seed, numbers)

    def affected(self, time: int) -> Tensor:
        """The mask of the sites reached by `time`: [*batch, *lattice]."""
        return self.space.ball(self.source, self._radius(time))

    def frame(self, time: int) -> Tensor:
        """The readings at `time`: [*batch, *lattice]."""
        space, radius = self.space, self._radius(time)
        require_memory(
            "this frame", _FRAME_BYTES * len(self._keys) * space.size, self.source.device
        )
        sources, region = self.source.reshape(-1, space.ndim), Region.whole(space.shape)
        draws = Draws(self._keys, sources, int(time), radius, space.periods, region)
        values = draw_readings(space, self.signal, draws, self._kernels)
        shape = self.source.shape[:-1] + space.shape + self.signal.event_shape
        return values.to(self.dtype).reshape(shape)

    def frames(self, count: int) -> Iterator[Tensor]:
        """The frames at times 0 to count - 1, made one at a time."""
        return map(self.frame, range(whole_number("count", count)))

    def _radius(self, time: int) -> float:
        return min(
            self.space.radius_at(whole_number("time", time), self.speed), self.space.diameter
        )


def draw_readings(space: Space, signal: Signal, draws: Draws, chosen: Kernels) -> Tensor:
    """One frame for each key: [fields, *sites, *event], in the widest float.

    Sites are packed, except that a per-site signal without a law needs and gives whole lattices.
    """
    region, device = draws.region, draws.keys.device
    law = signal.law(space.shape, device)
    if law is not None and isinstance(signal, Parametric):
        terms = region.restrict(law.terms, space.shape).clone()
        terms[-3:] = terms.new_tensor([[0], [1], [0]])  # z itself, not its ratio
        origin, scale = region.restrict(signal.units(space.shape, device), space.shape)
        if isinstance(space, Lattice):
            values = chosen.draw(draws, law._replace(terms=terms))
        else:  # the same noise, under the law from before arrival and that from after
            laws = (law._replace(terms=terms[[k, k, 2 + k, 2 + k, 4, 5, 6]]) for k in (1, 0))
            after, before = (chosen.draw(draws._replace(radius=0), x) for x in laws)
            values = torch.where(_affected(space, draws, chosen), after, before)
        return values.to(scale.dtype).mul_(scale).add_(origin)

    affected = _affected(space, draws, chosen)
    affected = affected.unflatten(1, space.shape) if signal.site_shape else affected
    if not signal.has_quantiles:
        return signal.sample(affected, word(draws.keys, draws.time))
    normals = chosen.draw(draws._replace(radius=0), _law(Family.NORMAL, 0, 0, device))
    levels = normals.to(widest_float(device)).mul_(-(0.5**0.5)).erfc_().mul_(0.5)
    return signal.quantiles(
        affected, levels.clamp_(max=1 - torch.finfo(levels.dtype).eps).view_as(affected)
    )


def _affected(space: Space, draws: Draws, chosen: Kernels) -> Tensor:
    """[fields, sites]. On a lattice, that is a Bernoulli reading that never errs."""
    if isinstance(space, Lattice):
        return chosen.draw(draws, _law(Family.BERNOULLI, 0, 2, draws.keys.device)).bool()
    return space.ball(draws.sources, draws.radius).flatten(1)


@cache
def _law(family: Family, outside: float, inside: float, device: torch.device) -> Law:
    terms = np.array([[outside], [inside], [1], [1], [0], [1], [0]], np.float32)
    return Law(send(terms, device), family)
