"""Exact backward induction for Bernoulli readings and a few possible sources.

The posterior depends only on how many more ones each source's balls have held than the first's.
Arrays have an axis for each of those leads. It shares no code with the package.
"""

from collections import Counter

import numpy as np
from scipy import signal, stats

from tests.support import oracle


class Induction:
    def __init__(self, shape, sources, p0, p1, cost, horizon, objective="squared"):
        self.cost, self.horizon, self.chances = cost, horizon, (p0, p1)
        apart = oracle.distances(shape, centres=sources)
        self.balls = [apart <= time for time in range(horizon + 1)]
        self.steps = [self._steps(balls) for balls in self.balls]
        self.reach = sum(len(steps[0]) // 2 for steps in self.steps)
        leads = np.indices([2 * self.reach + 1] * (len(sources) - 1)) - self.reach
        ones = np.moveaxis(np.concatenate([0 * leads[:1], leads]), 0, -1)

        self.probs, self.loss, self.stop_cost, readings = [], [], [], 0
        for balls in self.balls:
            readings = readings + balls.sum(1)
            logs = ones * np.log(p1 / p0) + (readings - ones) * np.log((1 - p1) / (1 - p0))
            probs = np.exp(logs - logs.max(-1, keepdims=True))
            self.probs.append(probs := probs / probs.sum(-1, keepdims=True))
            self.loss.append(self._least_loss(probs, np.array(sources), objective))
            self.stop_cost.append(self.loss[-1] + cost * probs @ balls.sum(1))

    @staticmethod
    def _least_loss(probs, sources, objective):
        if objective == "squared":
            return probs @ (sources**2).sum(1) - ((probs @ sources) ** 2).sum(-1)
        return sum((probs @ np.abs(x[:, None] - x)).min(-1) for x in sources.T)

    def _steps(self, balls):
        """For each source, the law of one frame's change in the leads."""
        laws, count = [], len(balls)
        for source in range(count):
            law = np.ones([1] * (count - 1))
            for holders, cells in Counter(map(tuple, balls.T.astype(int))).items():
                if (direction := np.array(holders[1:]) - holders[0]).any():
                    part, ones = np.zeros([2 * cells + 1] * (count - 1)), np.arange(cells + 1)
                    chance = self.chances[holders[source]]
                    part[*(cells + np.outer(direction, ones))] = stats.binom.pmf(
                        ones, cells, chance
                    )
                    law = signal.convolve(law, part)
            laws.append(law)
        return laws

    def expect(self, values, time):
        """The mean at `time` of values at the next."""
        later = [signal.correlate(values, law, "same") for law in self.steps[time + 1]]
        return (np.stack(later, -1) * self.probs[time]).sum(-1)

    def optimal(self):
        """The least risk, and at each time what going on costs beyond stopping."""
        value, extra = self.stop_cost[-1], [0 * self.stop_cost[-1]]
        for time in reversed(range(self.horizon)):
            onward = self.expect(value, time)
            extra.insert(0, onward - self.stop_cost[time])
            value = np.minimum(onward, self.stop_cost[time])
        middle = (self.reach,) * value.ndim
        return np.mean(
            [signal.correlate(value, law, "same")[middle] for law in self.steps[0]]
        ), extra

    def lookahead(self, end):
        """At each time up to `end`, what going on until then costs beyond stopping."""
        value, extra = self.stop_cost[end], [0 * self.stop_cost[end]]
        for time in reversed(range(end)):
            value = self.expect(value, time)
            extra.insert(0, value - self.stop_cost[time])
        return extra

    def along(self, tables, frames):
        """Some tables' values on the paths of frames [time, paths, *lattice]: [time, paths]."""
        ones = np.cumsum(
            [f.reshape(len(f), -1) @ b.T for f, b in zip(frames, self.balls, strict=True)], 0
        )
        places = (ones[..., 1:] - ones[..., :1]).astype(int) + self.reach
        return np.array([table[*at.T] for table, at in zip(tables, places, strict=False)])
