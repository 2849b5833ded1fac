"""What every signal model gives a tracker: log-likelihood ratios, or the reason there are none."""

from math import isfinite

import torch
from torch import Tensor

from ..devices import broadcasts, widest_float
from ..errors import InputError
from ..kernels.specs import Domain, Kernels, Law, Quadratic

Shape = tuple[int, ...]


class Signal:
    """What a tracker needs to know of Q0 and Q1: log dQ1/dQ0, as a quadratic in some statistic."""

    site_shape: Shape = ()
    event_shape: Shape = ()
    learnt: tuple[Tensor, ...] = ()
    """The parameters that torch may be differentiating."""

    def statistic(self, readings: Tensor) -> Tensor:
        """[..., *event] -> [...], with NaN where unobserved."""
        return readings

    def quadratic(self, shape: Shape, device: torch.device) -> Quadratic:
        """The map from the statistic to the log-likelihood ratio, on a lattice of `shape`."""
        identity = torch.tensor([[0], [0], [1], [0]], dtype=widest_float(device), device=device)
        return Quadratic(identity, Domain.REAL)

    def law(self, shape: Shape, device: torch.device) -> Law | None:
        """The law of the log-likelihood ratio, if the kernels can draw from it."""
        return None

    def sample(self, affected: Tensor, generator: torch.Generator) -> Tensor:
        """One reading for each entry of a mask, for signals without a `law`."""
        raise InputError(
            f"{type(self).__name__} does not say how readings arise: it has no samples"
        )

    def check_sites(self, shape: Shape) -> None:
        """Refuse a lattice that the per-site parameters do not fit."""
        if not broadcasts(self.site_shape, shape):
            raise InputError(
                f"the signal's parameters have shape {self.site_shape}, "
                f"which does not broadcast to the lattice's {shape}"
            )

    def log_ratios(
        self, readings: Tensor, quadratic: Quadratic, batch: Shape, kernels: Kernels
    ) -> tuple[Tensor, float]:
        """[*batch, *sites, *event] -> [fields, sites], and their largest magnitude."""
        statistic = self.statistic(readings)
        sites = statistic.shape[len(batch) :].numel()
        ratios, bound = kernels.weigh(statistic.reshape(-1, sites), quadratic)
        if not isfinite(bound):
            place = (~ratios.isfinite()).reshape(statistic.shape).nonzero()[0].tolist()
            raise self._refusal(readings[*place], tuple(place), quadratic.domain)
        return ratios, bound

    def _refusal(self, reading: Tensor, place: Shape, domain: Domain) -> InputError:
        if reading.isinf().any():
            cause = "is infinite; use NaN for a site that was not observed"
        else:
            cause = {
                Domain.REAL: "lies outside the support of Q0 or Q1, or too far out in their tails",
                Domain.BINARY: "lies outside the support of a Bernoulli signal: 0 and 1",
                Domain.COUNT: "lies outside the support of a Poisson signal: 0, 1, 2, ...",
            }[domain]
        value = ", ".join(f"{number:.7g}" for number in reading.flatten().tolist())
        return BadReading(value, place, cause)


class BadReading(InputError):
    """A reading that the signal cannot have given; `place` is its index in the frame."""

    def __init__(self, value: str, place: Shape, cause: str) -> None:
        super().__init__(value, place, cause)
        self.value, self.place, self.cause = value, place, cause

    def __str__(self) -> str:
        return f"the reading {self.value} at index {self.place} {self.cause}"


class LogRatio(Signal):
    """Frames that already hold log dQ1/dQ0, such as a balanced classifier's logits."""

    def __repr__(self) -> str:
        return "LogRatio()"
