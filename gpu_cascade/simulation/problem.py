"""A lattice, a signal and a prior, as a source of numbered trials."""

from typing import TypedDict

import numpy as np
import torch

from .. import kernels
from ..errors import whole_number
from ..kernels import Backend
from ..kernels.courses import Starts
from ..kernels.keys import seed_key, skip
from ..model.signals import SignalLike, as_signal
from ..model.spaces.space import Space, as_space
from ..tensors import Array, send
from ..tracking.state import single_prior
from .batches import Batches
from .origins import Origins
from .runner import Sharing
from .runner.checkpoints import Folder, backend_to_resume
from .runner.ranks import own_device
from .simulator import Simulation

# Trials that fit or certify a rule have numbers that no trial which judges it can have.
TRAINING, CERTIFYING = 2**62, 2**61


class RunOptions(TypedDict, total=False):
    """The options of `monte_carlo` that say how trials are run."""

    seed: int
    batch_size: int | None
    device: torch.device | str | None
    backend: Backend
    checkpoint: Folder | None
    distributed: bool
    progress: bool


class Problem:
    """All of a trial's randomness follows from the seed and its number."""

    def __init__(
        self,
        space: Space,
        signal: SignalLike,
        prior: Array | None,
        horizon: int | None = None,
        seed: int = 0,
        batch_size: int | None = None,
        device: torch.device | str | None = None,
        backend: Backend = "auto",
        checkpoint: Folder | None = None,
        distributed: bool = True,
        progress: bool = True,
    ) -> None:
        self.sharing = Sharing(checkpoint, distributed, progress)
        self.space, self.signal = space, as_signal(signal, as_space(space).shape)
        self.horizon = space.diameter if horizon is None else whole_number("horizon", horizon)
        self.seed = whole_number("seed", seed)
        self.device = own_device(device)
        self.backend = backend = backend_to_resume(checkpoint, backend, self.device)
        self._prior, origins = prior, Origins.of_prior(space, prior, self.device)
        simulation = Simulation(space, self.signal, origins, backend)
        self.batches = Batches(simulation, self.horizon, batch_size)

    def model(self) -> dict[str, object]:
        """The prior is given whatever its scale and type, and however its logarithms round."""
        values, region = single_prior(self.space, self._prior)
        weights = values[0].numpy(force=True).round(9) + 0.0  # adding zero clears its sign
        prior = {"box": region.outline, "rows": region.runs, "weights": weights}
        return {"space": self.space, "signal": self.signal, "prior": prior}

    def settings(self) -> dict[str, object]:
        """All that a trial's frames depend on, apart from its number."""
        backend = kernels.resolve(self.backend, self.device)
        where = {"device": self.device.type, "backend": backend}
        return self.model() | {"horizon": self.horizon, "seed": self.seed} | where

    def starts(self, trials: range) -> Starts:
        keys = send(np.array([skip(seed_key(self.seed), trials.start)]), self.device)
        return Starts(keys, send(np.array([0, len(trials)]), self.device), len(trials))
