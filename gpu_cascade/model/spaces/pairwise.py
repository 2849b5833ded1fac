"""Spaces that are known only by the distance between each pair of sites."""

from collections.abc import Iterable, Sequence
from hashlib import sha256
from math import ceil
from typing import TYPE_CHECKING

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from ...errors import real_number
from ...kernels import Backend, pick
from ...kernels.limits import free_memory, require_memory
from ...kernels.regions import Region
from ...kernels.specs import Fields, Kernels, raster_strides
from ...tensors import CPU, Integers, send, to_widest, widest_float
from .shells import Shell
from .space import Site, Space

if TYPE_CHECKING:
    from .metrics import Metric

_BLOCK = 2**24  # pairs of sites at a time; a space with no more keeps all its distances
_KEPT_BLOCKS = 8  # of losses, once most of them have been needed
_DENSE = 0.05  # the share of pairs from which it is faster to measure them all
_PROBES = 6  # sites at which that share is looked at
_NO_MASS = 1e-15


class MetricSpace(Space):
    periodic = False
    metric: "Metric"

    def __init__(self, shape: tuple[int, ...], arrays: Iterable[ArrayLike]) -> None:
        self.shape, self._arrays = shape, arrays
        self._sizes: dict[float, Tensor] = {}
        self._kept: dict[tuple[int | None, torch.device], Tensor] = {}

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.size:,} sites)"

    def settings(self) -> dict[str, object]:
        content = b"".join(np.asarray(array, "<f8").tobytes() for array in self._arrays)
        return super().settings() | {
            "geometry": f"{type(self).__name__} {sha256(content).hexdigest()[:16]}"
        }

    @property
    def diameter(self) -> int:
        return ceil(self.metric.diameter * (1 + 1e-9))

    def radius_at(self, time: float, speed: float) -> float:
        return time * speed * (1 + 1e-9)  # a site at just that distance is in, however it rounds

    def distance(self, centre: Site) -> Tensor:
        """From each centre to every site: [*batch, *shape], infinite where there is no path."""
        sites = self.sites(centre)
        require_memory(f"a field on {self}", 24 * sites[..., 0].numel() * self.size, sites.device)
        return self._rows(self.flat(sites).reshape(-1)).reshape(*sites.shape[:-1], *self.shape)

    def ball(self, centre: Site, radius: float) -> Tensor:
        return self.distance(centre) <= real_number("radius", radius)

    def flat(self, sites: Tensor) -> Tensor:
        """[..., ndim] -> their numbers."""
        return (sites.long() * torch.tensor(raster_strides(self.shape), device=sites.device)).sum(
            -1
        )

    def errors(self, sources: Tensor, estimates: Tensor) -> tuple[Tensor, Tensor]:
        pairs = zip(*(self._blocks(self.flat(x)) for x in (sources, estimates)), strict=True)
        gaps = torch.cat([self._rows(a).gather(1, b[:, None])[:, 0] for a, b in pairs])
        return self._loss(gaps, 2), self._loss(gaps, 1)

    def ball_sizes(self, radius: float) -> Tensor:
        """|N(radius)| around each site, on the CPU."""
        if (radius := min(radius, self.diameter)) not in self._sizes:
            sums = torch.full((1, self.size), radius >= 0, dtype=torch.float64, device=CPU)
            if radius >= 0:
                sums = self.whole_ball_sums(sums, radius, pick("torch", CPU))
            if len(self._sizes) > _BLOCK // self.size:
                del self._sizes[next(iter(self._sizes))]  # the oldest
            self._sizes[radius] = sums.round().long().view(self.shape)
        return self._sizes[radius]

    def shell(
        self, region: Region, inner: float, outer: float, device: torch.device, backend: Backend
    ) -> Shell:
        sizes = region.take((self.ball_sizes(outer) - self.ball_sizes(inner))[None].to(device))[0]
        least, most = sizes.aminmax()
        return Shell(least, most, most - sizes)

    def reached(self, sources: Integers, times: Integers) -> Integers:
        distinct, rows = np.unique(times, return_inverse=True)
        fields = np.stack([self.ball_sizes(self.radius_at(time, 1)) for time in distinct.tolist()])
        return fields[rows, *sources.T]

    def ball_sums(
        self,
        fields: Fields,
        centres: Region,
        radius: float,
        kernels: Kernels,
        whole_up_to: float | None = None,
        rough: bool = False,
    ) -> Tensor:
        if self.size**2 <= _BLOCK:
            sums = kernels.sums_within(
                fields.values, self._every(None, fields.values.device), radius
            )
        else:
            sums = self._sums_by_block(fields.values, radius, kernels)
        return sums if centres.size == self.size else centres.take(sums.unflatten(1, self.shape))

    def losses(self, masses: Tensor, power: int) -> Tensor:
        """The expected distance to the source from each site, to a power: [fields, sites].

        In a large space, sites without mass cost nothing.
        """
        key, pairs = (power, masses.device), self.size**2
        if key in self._kept or pairs <= _BLOCK:
            return masses @ self._every(*key)
        (used,) = (masses > _NO_MASS).any(0).nonzero(as_tuple=True)
        if 4 * len(used) > self.size and pairs <= min(
            _KEPT_BLOCKS * _BLOCK, free_memory(key[1]) // 64
        ):
            return masses @ self._every(*key)
        total = torch.zeros_like(masses)
        for rows in self._blocks(used):
            total = total.addmm(masses[:, rows], self._loss(self._rows(rows), power))
        return total

    def position(self, probs: Tensor) -> Tensor | None:
        """The mean coordinates under [fields, sites], if sites have coordinates."""
        return None

    def _loss(self, distances: Tensor, power: int) -> Tensor:
        """Sites with no path between them count as a step further apart than any others."""
        return distances.clamp(max=self.diameter + 1) ** power

    def _sums_by_block(self, fields: Tensor, radius: float, kernels: Kernels) -> Tensor:
        every = torch.arange(self.size, device=fields.device)
        if (self._measured(every[:: self.size // _PROBES + 1]) <= radius).float().mean() > _DENSE:
            parts = (
                kernels.sums_within(fields, self._rows(x), radius) for x in self._blocks(every)
            )
            return torch.cat(list(parts), 1)
        sums = torch.zeros_like(fields)
        for pairs in self.metric.within(radius, _BLOCK // (16 * len(fields)) + 1):
            centres, cells = (send(side, fields.device) for side in pairs)
            sums.index_add_(1, centres, fields.index_select(1, cells))
        return sums

    def _blocks(self, rows: Tensor) -> Sequence[Tensor]:
        return rows.split(_BLOCK // self.size + 1)

    def _rows(self, rows: Tensor) -> Tensor:
        return (
            self._every(None, rows.device)[rows] if self.size**2 <= _BLOCK else self._measured(rows)
        )

    def _measured(self, rows: Tensor) -> Tensor:
        distances = self.metric.between(rows.numpy(force=True), np.arange(self.size))
        return to_widest(torch.from_numpy(distances), rows.device)

    def _every(self, power: int | None, device: torch.device) -> Tensor:
        """[sites, sites]: the losses to a power, or for None the distances."""
        if (power, device) not in self._kept:
            with torch.inference_mode(False), torch._C._DisableFuncTorch():
                every = torch.empty(self.size, self.size, dtype=widest_float(device), device=device)
                for rows in self._blocks(torch.arange(self.size, device=device)):
                    every[rows] = (
                        self._loss(self._rows(rows), power) if power else self._measured(rows)
                    )
            self._kept[power, device] = every
        return self._kept[power, device]
