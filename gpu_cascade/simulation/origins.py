"""The log weights that simulated trials start from, and draw their sources from."""

from functools import lru_cache
from math import prod
from typing import NamedTuple

import numpy as np
import torch

from ..kernels import is_bare
from ..kernels.courses import Priors
from ..kernels.regions import SMALL
from ..kernels.specs import Fields
from ..model.spaces.lattice import Lattice
from ..model.spaces.space import Space
from ..tensors import Array, as_tensor, to_numpy, to_widest
from ..tracking.state import single_prior, whole_shares


class Origins(NamedTuple):
    weights: Fields
    """With a peak of 0 in each row, in the widest float."""
    priors: Priors

    @staticmethod
    def of(weights: Fields, device: torch.device) -> "Origins":
        values = to_widest(weights.values.detach(), device)
        values = values - values.amax(1, keepdim=True)
        priors = Priors(values.float(), whole_shares(values).cumsum(1))
        return Origins(Fields(values, weights.region), priors)

    @staticmethod
    def of_prior(space: Space, prior: Array | None, device: torch.device) -> "Origins":
        """Those of a small mask are kept, since making them outlasts a trial."""
        if isinstance(space, Lattice) and space.size <= SMALL and is_bare():
            if prior is None:
                return _of_mask(space, None, device)
            mask = as_tensor("prior", prior)
            if (mask.dtype, mask.shape) == (torch.bool, space.shape):
                return _of_mask(space, np.packbits(to_numpy(mask)).tobytes(), device)
        return Origins.of(single_prior(space, prior), device)


@lru_cache(maxsize=16)
def _of_mask(space: Lattice, bits: bytes | None, device: torch.device) -> Origins:
    mask = None
    if bits is not None:
        cells = np.unpackbits(np.frombuffer(bits, np.uint8), count=prod(space.shape))
        mask = cells.view(bool).reshape(space.shape)
    with torch.inference_mode(False):
        return Origins.of(single_prior(space, mask), device)
