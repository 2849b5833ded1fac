"""Running MCMC chains until they agree, and how far they still differ."""

from dataclasses import dataclass
from math import ceil, pi, sqrt

import numpy as np
from scipy.special import xlogy

from ...errors import InputError, real_number, whole_number
from ...kernels.graphs.ages import CHAINS
from ...kernels.limits import require_memory
from ...kernels.threads import each
from ...progress import progress_bar
from ...tensors import Integers, Reals
from ..snapshots import Snapshot
from .chains import Chains, Target

_ROUND_SWEEPS, _ROUND_STEPS = 100, 40_000  # the least in a round; a step is a node or an arc
_FIRST_ROUNDS, _DEFAULT_ROUNDS = 24, 200
_GROWTH = 1.25  # of the rounds, from one check to the next
_CHEAP_STEPS, _STEPS_A_REPORT = 6 * 10**6, 2 * 10**7
_BURN_IN = 0.25
_FAINTEST = 0.01  # of a prior that a chain works with, against the mean; visits are reweighted
_CHANCE_MEMORY = 0.2  # what mixed chains may show by chance


@dataclass(frozen=True)
class Sampling:
    """How long the MCMC for a posterior runs.

    Args:
        tolerance: It stops once the Monte Carlo error, in total variation, is this small.
        sweeps: It also stops after this many sweeps of each chain. By default that is 20,000, and
            more for a small snapshot.
        chains: The number of chains, rounded up to a multiple of 16. Each 16 can use a thread.

    Examples:
        >>> import networkx as nx
        >>> from gpu_cascade import network
        >>> quick = Sampling(sweeps=240)
        >>> network.locate(nx.wheel_graph(9), [0, 1, 2], sampling=quick).sweeps <= 240
        True
    """

    tolerance: float = 0.08
    sweeps: int | None = None
    chains: int = 32

    def __post_init__(self) -> None:
        real_number("tolerance", self.tolerance, 0, 1)
        whole_number("chains", self.chains, 1)
        if self.sweeps is not None:
            whole_number("sweeps", self.sweeps, 1)


def as_sampling(sampling: object) -> Sampling:
    if not isinstance(sampling, Sampling | None):
        raise InputError(f"sampling must be like Sampling(sweeps=1000), got {sampling!r}")
    return sampling or Sampling()


class Visits:
    """How often each chain of each snapshot had each node as its source."""

    def __init__(
        self, snapshots: list[Snapshot], nodes: Integers, logs: Reals, sampling: Sampling, key: int
    ) -> None:
        self.graph, self.nodes, self.sampling = snapshots[0].graph, nodes, sampling
        groups = ceil(sampling.chains / CHAINS)
        steps = [len(snapshot) + len(snapshot.arcs.ends) for snapshot in snapshots]
        needed = sum(map(len, snapshots)) * groups * CHAINS * 100 + 60 * sum(steps)
        require_memory(f"sampling {sum(map(len, snapshots)):,} nodes", needed)
        self._steps, self.sweeps, self.error = groups * sum(steps), 0, 1.0

        self._prior = np.exp(logs - logs.max())
        faintest = _FAINTEST * self._prior[self._prior > 0].mean()
        tried = np.where(logs > -np.inf, np.maximum(self._prior, faintest), 0)
        self._tried, self._groups = tried / tried.sum(), []
        random = np.random.default_rng(int(key) % 2**64)
        for snapshot in snapshots:
            prior, columns = np.zeros(len(snapshot)), np.full(len(snapshot), len(nodes))
            places = snapshot.members.searchsorted(nodes)
            prior[places], columns[places] = self._tried, np.arange(len(nodes))
            target = Target(snapshot, prior)
            self._groups += [(Chains(target, own), columns) for own in random.spawn(groups)]
        self._shape = len(snapshots), groups * CHAINS, len(nodes)
        self.counts = np.zeros(self._shape)
        self._length = max(_ROUND_SWEEPS, _ROUND_STEPS // max(steps))

    def run(self, progress: bool) -> None:
        """Until the chains agree or the budget ends. The first quarter or so is not counted."""
        sweeps, stages, done = self.sampling.sweeps, list[tuple[int, Reals]](), 0
        if sweeps is not None:
            self._length = min(self._length, ceil(sweeps / _FIRST_ROUNDS))
        most = _DEFAULT_ROUNDS if sweeps is None else sweeps // self._length
        at_once = max(_STEPS_A_REPORT // (self._steps * self._length), 1)
        with progress_bar("sweeps", most * self._length, progress and most > 4 * at_once) as report:
            while done < most and not self._is_enough(done):
                goal = min(max(ceil(done * _GROWTH), done + _FIRST_ROUNDS // 4), most)
                stages = [stage for stage in stages if stage[0] >= _BURN_IN * goal]
                stages.append((done, counts := np.zeros(self._shape)))
                while rounds := min(at_once, goal - done):
                    counts += self._advance(rounds)
                    done += rounds
                    report(rounds * self._length)
                self.counts = np.sum([counts for _, counts in stages], 0)
                if done >= min(_FIRST_ROUNDS, most):
                    early = (counts for _, counts in stages[: len(stages) // 2])
                    self.error = self._jackknife(self._memory(sum(early, np.zeros(self._shape))))
        self.sweeps = done * self._length

    def _is_enough(self, rounds: int) -> bool:
        """While that costs next to nothing, go on to a finer tolerance."""
        is_cheap = rounds * self._length * self._steps < _CHEAP_STEPS
        return self.error <= self.sampling.tolerance / (10 if is_cheap else 1)

    def _advance(self, rounds: int) -> Reals:
        width = len(self.nodes) + 1

        def count(group: tuple[Chains, Integers]) -> np.ndarray:
            sources, parts = zip(
                *(group[0].advance(self._length) for _ in range(rounds)), strict=True
            )
            cells = group[1][np.concatenate(sources)] + width * np.arange(CHAINS)
            sums = np.bincount(cells.ravel(), np.ravel(parts), CHAINS * width)
            return sums.reshape(CHAINS, width)[:, :-1]

        return np.reshape(list(each(count, self._groups)), self._shape)

    def probs(self, counts: Reals, spare: float = 1) -> Reals:
        """From [snapshots, ..., nodes]. A spare visit, shared by the prior, keeps all above 0."""
        tried = np.where(self._tried > 0, self._tried, 1)
        logs = np.log(counts / tried + spare).sum(0) + xlogy(1, self._prior)
        weights = np.exp(logs - logs.max(-1, keepdims=True))
        return weights / weights.sum(-1, keepdims=True)

    def without_each(self) -> Reals:
        """[chains, nodes]: what the other chains say."""
        return self.probs((self.counts.sum(1, keepdims=True) - self.counts).clip(0))

    def _memory(self, early: Reals) -> float:
        """How far each chain's later visits repeat the quirks of its earlier ones, from 0 to 1."""
        shares = (x / (x.sum(2, keepdims=True) + 1e-9) for x in (early, self.counts - early))
        first, second = (x - x.mean(1, keepdims=True) for x in shares)
        overlap = (first * second).sum() / (np.sqrt((first**2).sum() * (second**2).sum()) + 1e-30)
        return max(overlap - _CHANCE_MEMORY, 0) / (1 - _CHANCE_MEMORY)

    def _jackknife(self, memory: float) -> float:
        """The expected total variation, or if more the share of chains with nothing to say.

        What chains remember of their starts does not average out over them, and what rests on
        the spare visit is not known.
        """
        others = self._shape[1] - 1
        spreads = np.sqrt(others * (1 + others * memory**2) * self.without_each().var(0))
        silent = (self.counts.sum(2) == 0).mean(1).max()
        unseen = np.abs(np.subtract(*(self.probs(self.counts.sum(1), x) for x in (1, 1e-30))))
        return float(min(max(spreads.sum() / sqrt(2 * pi) + unseen.sum() / 2, silent), 1))
