"""Ball sums on scattered sites, from the distance between each pair."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from ...tensors import Reals
from ..threads import share
from .simd.access import load_until, store_until
from .simd.arithmetic import any_lane, lane_sum, vector, where
from .simd.core import LANES, kernel

_FEW_FIELDS = 4


@kernel
def _sum_each(
    first: int, last: int, distances: Reals, radius: float, fields: Reals, out: Reals
) -> None:
    """With the sites in the lanes."""
    sites = distances.shape[1]
    for row in range(first, last):
        for item in range(len(fields)):
            own, field, total = distances[row], fields[item], vector(0, np.float64)
            for k in range(0, sites, LANES):
                is_out = load_until(own, k, sites, np.inf) > radius
                total += where(is_out, 0, load_until(field, k, sites, 0))
            out[item, row] = lane_sum(total)


@kernel
def _sum_abreast(
    first: int, last: int, distances: Reals, radius: float, fields: Reals, out: Reals, near: Any
) -> None:
    """With the fields in the lanes: `fields` is [sites, fields], and `out` [rows, fields]."""
    width = fields.shape[1]
    for row in range(first, last):
        own, count = distances[row], 0
        for k in range(0, len(own), LANES):
            gaps = load_until(own, k, len(own), np.inf)
            if any_lane((gaps < radius) | (gaps == radius)):
                for site in range(k, min(k + LANES, len(own))):
                    near[np.uintp(count)] = site * width
                    count += own[np.uintp(site)] <= radius
        for k in range(0, width, LANES):
            total = vector(0, np.float64)
            for at in near[:count]:
                total += load_until(fields, at + k, at + width, 0)
            store_until(out[row], k, width, total)


def sums_within(fields: Tensor, distances: Tensor, radius: float) -> Tensor:
    values, pairs = fields.numpy(force=True), distances.numpy()
    count, (rows, sites), dtype = len(values), pairs.shape, values.dtype
    if count <= _FEW_FIELDS:
        out, values = np.empty((count, rows)), np.ascontiguousarray(values, float)
        share(rows, count * pairs.size // 2, _sum_each, pairs, float(radius), values, out)
    else:
        out, values = np.empty((rows, count)).T, np.ascontiguousarray(values.T, float)
        arguments = pairs, float(radius), values, out.T
        share(
            rows,
            2 * pairs.size,
            _sum_abreast,
            *arguments,
            workspace=lambda: np.empty(sites + 1, int),
        )
    return torch.from_numpy(np.ascontiguousarray(out, dtype))
