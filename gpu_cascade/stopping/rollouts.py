"""The expected cost of reading on, from futures that are simulated out of a posterior."""

import numpy as np
from torch import Tensor

from ..kernels.courses import LOSS, Starts
from ..kernels.keys import word
from ..simulation.batches import HOST_BATCH_TRIALS, Batches
from ..simulation.simulator import Simulation
from ..tensors import Integers, Reals, send
from ..tracking.posterior import Posterior
from .outcomes import OutcomeRecorder
from .rules import Rule, objective_of

PILOT = 24
"""The rollouts that judge how many a decision needs, and the fewest that it then gets."""

_CLEAR = 5  # standard errors, between the costs of stopping and of going on


class Futures:
    """Futures in which at least one more frame is read, and then `follow` or the horizon stops."""

    def __init__(self, follow: Rule, horizon: float, most: int) -> None:
        self.follow, self.horizon, self.most = follow, horizon, most
        self.site_cost, self.objective = follow.site_cost, objective_of(follow)

    def extra_cost(self, posterior: Posterior, wanted: Tensor, keys: Tensor) -> Tensor:
        """What going on costs beyond stopping now, for the wanted entries of a flat batch.

        The estimate is unbiased: the pilot only sets its size, which is largest for close calls.
        An entry depends on its own posterior and key alone. The others are 0.
        """
        extra = self.site_cost * posterior.next_affected - posterior.expected_loss(self.objective)
        extra = extra.detach().reshape(-1).where(wanted, 0)
        for rows in wanted.nonzero()[:, 0].split(HOST_BATCH_TRIALS) if wanted.any() else ():
            simulation, known = Simulation.after(posterior, rows), extra[rows].numpy(force=True)
            pilot = self._costs(simulation, word(keys[rows], 0), np.full(len(rows), PILOT))
            pilot = pilot.reshape(-1, PILOT)
            margin = np.abs(known + pilot.mean(1)) + np.finfo(np.float32).tiny
            counts = np.clip((_CLEAR * pilot.std(1) / margin) ** 2, PILOT, self.most).astype(int)
            costs = self._costs(simulation, word(keys[rows], 1), counts)
            means = np.add.reduceat(costs, counts.cumsum() - counts) / counts
            extra[rows] += send(means.astype(np.float32), extra.device)
        return extra

    def _costs(self, simulation: Simulation, keys: Tensor, counts: Integers) -> Reals:
        """Of some futures of each row: the final loss, and the sites reached after one frame."""
        bounds = np.r_[0, counts.cumsum()]
        starts = Starts(keys, send(bounds, simulation.device), int(bounds[-1]))
        batches = Batches(simulation, self.horizon, None)
        ends = OutcomeRecorder(batches, [self.follow], starts, keep="tolls").run()
        losses, tolls = (x.numpy(force=True) for x in (ends.tables[0, :, LOSS], ends.tolls))
        return losses + self.site_cost * tolls.astype(float)
