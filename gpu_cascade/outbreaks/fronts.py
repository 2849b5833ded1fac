"""The likelihood of a soft front, for each source, onset and speed on a grid.

A site at distance d is reached about d / speed after the onset, with log-logistic jitter. A share
of the sites ignore the front, and are reached as sites in general are. The arrival time is summed
out site by site, so that a site's evidence depends on the source only through d.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch.nn.functional import embedding_bag

from ..tensors import Integers, Reals, send

DRIFT = 0.1
"""On average, the share of the reached sites that lie nearer the source than their middle does."""

_RING = 1.1  # the ratio of one distance to the next
_SPARE_SITES = 2  # spread evenly over the bins of a law of arrival


class Roughness(NamedTuple):
    jitter: float
    """The scale of the log of a far site's delay."""
    near: float
    """Its square is 1 + near / (1 + 2 d / spacing) times as large at a distance d."""
    jumps: float
    """The share of sites that ignore the front."""


ROUGHNESSES = Roughness(0.15, 40, 0.1), Roughness(0.1, 40, 0.05), Roughness(0.12, 20, 0.3)


class Grid(NamedTuple):
    """Values of the onset or the speed, and the prior probability that each stands for."""

    values: Reals
    weights: Reals


def likelihoods(curves: Reals) -> Reals:
    """Rows of log-likelihoods, each up to a factor."""
    return np.exp((curves - curves.max(1, keepdims=True)).clip(-40))


def usual_arrivals(likelihoods: Reals) -> Reals:
    """The law of the arrival bin that fits best if position does not matter, by EM."""
    law = np.full(likelihoods.shape[1], 0.5 / max(likelihoods.shape[1] - 1, 1))
    law[-1] = 0.5
    for _ in range(30):
        counts = law * (1 / (likelihoods @ law) @ likelihoods) + _SPARE_SITES / len(law)
        law = counts / counts.sum()
    return law


def _predicted(likelihoods: Reals) -> Reals:
    """Each row's likelihood under the usual law, less what the row itself gave to that law."""
    law, total = usual_arrivals(likelihoods), len(likelihoods) + _SPARE_SITES
    own = likelihoods * law / (likelihoods @ law)[:, None]
    others = np.maximum(total * law - own, _SPARE_SITES / len(law))
    return (likelihoods * others).sum(1) / others.sum(1)


class Fronts:
    """Among some cells, with `times` the last of each bin."""

    def __init__(
        self,
        distances: Reals,
        spacing: float,
        times: Reals,
        onsets: Grid,
        speeds: Grid,
        roughness: Roughness,
    ) -> None:
        self.jumps = roughness.jumps
        # Half a spacing is added to every distance, so that the source's own has a logarithm.
        rings = np.log1p(2 * distances / spacing) / np.log(_RING)
        last = int(rings[np.isfinite(rings)].max() + 1.5)  # stands for no path
        self._rings = np.minimum(rings.round(), last).astype(np.int64)
        logs = np.append(np.arange(last) * np.log(_RING), np.inf)
        scales = roughness.jitter * np.sqrt(1 + roughness.near * np.exp(-logs))
        elapsed = times[:, None, None] - onsets.values[:, None]
        covered = np.log1p(2 / spacing * elapsed.clip(0) * speeds.values)
        # A chance of under exp(-20) would make subnormal products, which are slow.
        odds = (covered.astype("f4")[:, None] - logs.astype("f4")[:, None, None]) / scales.astype(
            "f4"
        )[:, None, None]
        passed = torch.from_numpy(odds.clip(-20, None, odds)).sigmoid_().numpy()
        passed[:, 0], passed[:, -1] = 1, 0
        passed *= (elapsed >= 0)[:, None]
        self._passed = passed
        """[bins, rings, onsets, speeds]: the chance that the front has come."""
        self._steps = np.diff(passed, axis=0, prepend=np.float32(0)).clip(0)

    def arrivals(self, source: int, onset: np.intp, speed: np.intp) -> Reals:
        """[cells, bins + 1]: the front's law of each cell's arrival bin."""
        return np.diff(self._passed[:, self._rings[source], onset, speed].T, prepend=0, append=1)

    def drifted(self, middles: Reals, sizes: Integers, reached: float) -> Reals:
        """A likelihood of the cascade's middle, as one of its source.

        The middle is beyond the k nearest sites with probability (1 + k / (3 m))⁻⁴,
        where m is DRIFT · reached + 1.
        """
        count = self._passed.shape[1]
        places = (self._rings + count * np.arange(len(sizes))[:, None]).ravel()
        counts, sums = (
            np.bincount(places, np.tile(x, len(sizes)), count * len(sizes)).reshape(-1, count)
            for x in (sizes, sizes * middles)
        )
        shares = -np.diff((1 + counts.cumsum(1) / (3 * (DRIFT * reached + 1))) ** -4, prepend=1)
        return (shares * sums / np.maximum(counts, 1)).sum(1) / shares.sum(1)

    def log_ratios(self, curves: Reals, device: torch.device) -> Reals:
        """[sources, onsets, speeds], against a world in which position does not matter.

        `curves` is [cells, bins + 1], and may end before the record does.
        """
        chances = likelihoods(curves)
        chances /= _predicted(chances)[:, None]
        quiet = max(np.log(chances[:, -1]).sum(), 0)  # that world may have no arrivals at all
        chances *= 1 - self.jumps
        (cells, bins), passed = chances[:, :-1].shape, self._passed
        law = np.concatenate([self._steps[:bins], 1 - passed[None, bins - 1]]).reshape(bins + 1, -1)
        # The law sums to 1, so this adds the chance of a jump to every product.
        with torch.autocast(device.type, enabled=False):
            table = (send((chances + self.jumps).astype("f4"), device) @ send(law, device)).log_()
        rings = passed.shape[1]
        rows = send(self._rings + rings * np.arange(cells), device)
        sums = embedding_bag(rows, table.view(cells * rings, -1), mode="sum")
        return sums.numpy(force=True).astype(float).reshape(cells, *passed.shape[2:]) - quiet
