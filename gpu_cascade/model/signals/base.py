"""What every signal model gives a tracker."""

from collections.abc import Iterator
from functools import cache

import numpy as np
import torch
from torch import Tensor

from ...errors import InputError
from ...kernels.specs import Domain, Law, Quadratic
from ...tensors import CPU, broadcasts, send, widest_float

Shape = tuple[int, ...]


@cache
def _identity(device: torch.device) -> Quadratic:
    terms = np.array(
        [[0], [0], [1], [0]], float if widest_float(device) == torch.float64 else np.float32
    )
    return Quadratic(send(terms, device), Domain.REAL)


def sampling_device(device: torch.device) -> torch.device:
    """MPS lacks some of torch's samplers, such as `poisson`, so the CPU draws for it."""
    return CPU if device.type == "mps" else device


def seeded(keys: Tensor, generator: torch.Generator) -> Iterator[torch.Generator]:
    """Torch's generators have a state, so each field is drawn alone, after seeding one afresh."""
    return map(generator.manual_seed, keys.tolist())


class Signal:
    """What a tracker needs to know of Q0 and Q1: log dQ1/dQ0, as a quadratic in some statistic."""

    site_shape: Shape = ()
    event_shape: Shape = ()
    has_quantiles = False
    learnt: tuple[Tensor, ...] = ()
    """The parameters that torch may be differentiating."""

    def statistic(self, readings: Tensor) -> Tensor:
        """[..., *event] -> [...], with NaN where unobserved."""
        return readings

    def quadratic(self, shape: Shape, device: torch.device) -> Quadratic:
        """The map from the statistic to the log-likelihood ratio, on a lattice of `shape`."""
        return _identity(device)

    def law(self, shape: Shape, device: torch.device) -> Law | None:
        """The law of the log-likelihood ratio, if the kernels can draw from it."""
        return None

    def quantiles(self, affected: Tensor, levels: Tensor) -> Tensor:
        """If it `has_quantiles`: those of Q1 where a mask is true, and elsewhere of Q0."""
        raise NotImplementedError

    def sample(self, affected: Tensor, keys: Tensor) -> Tensor:
        """Failing those: a reading for each entry of a mask [keys, *sites], from its own key."""
        raise InputError(
            f"{type(self).__name__} cannot be simulated: it does not say how readings arise"
        )

    def check(self) -> None:
        """Refuse parameters that are unusable now, as learnt ones can become."""

    def no_contrast(self) -> str:
        return f"Q0 equals Q1 in {self}: readings before and after arrival must differ in law"

    def check_sites(self, shape: Shape) -> None:
        """Refuse a lattice that the per-site parameters do not fit."""
        if not broadcasts(self.site_shape, shape):
            raise InputError(
                f"the signal's parameters have shape {self.site_shape}, "
                f"which does not broadcast to the lattice's {shape}"
            )


class LogRatio(Signal):
    """Frames that already hold log-likelihood ratios, such as a balanced classifier's logits.

    Such a signal cannot be simulated.

    Examples:
        >>> from gpu_cascade import Lattice, SourceTracker
        >>> SourceTracker(Lattice(2), LogRatio()).update(torch.tensor([1.0, 3.0]).log()).probs
        tensor([0.2500, 0.7500])
    """

    def __repr__(self) -> str:
        return "LogRatio()"
