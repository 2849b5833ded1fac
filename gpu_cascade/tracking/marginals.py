"""Estimates and their losses along one axis, from laws [fields, places] over some of its sites.

Both losses are sums over the axes, so each axis is solved alone. Sums run in a fixed order, so that
a field's result does not depend on its batch.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from ..kernels import ordered_cumsum


class Marginal(NamedTuple):
    probs: Tensor
    axis: range
    period: int  # 0 on a line

    def expected_gap(self, point: Tensor, power: int) -> Tensor:
        """E|site - point|^power for points [fields], the short way round."""
        places = torch.arange(self.axis.start, self.axis.stop, device=point.device)
        gaps = places - point[:, None]
        if period := self.period:
            gaps = (gaps + period / 2) % period - period / 2
        return ordered_cumsum(self.probs * gaps.abs() ** power)[:, -1]

    def median(self) -> Tensor:
        """A site with the least expected gap."""
        probs, period = self.probs.detach(), self.period
        if not period:
            return self.axis.start + (ordered_cumsum(probs)[:, :-1] < 0.5).sum(1)
        # A step forth adds the mass in the half circle behind, and saves that in the half ahead.
        whole, half = pad(probs, (self.axis.start, period - self.axis.stop)), period // 2
        below = ordered_cumsum(whole.repeat(1, 3))
        behind, here, ahead = (below.narrow(1, period + k, period) for k in (-half, 0, half))
        return (ordered_cumsum(2 * here - behind - ahead).argmin(1) + 1) % period
