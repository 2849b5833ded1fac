"""MCMC on the history of a snapshot, by Metropolis moves.

Give each reached node an age a_i > 0, the time since it was reached. The joint density is

    Π_i w_i · exp(-Σ_edges r_ij |a_i - a_j| - Σ_i b_i a_i),

where b_i is a node's rate to nodes that are not reached, and w_i its rate from older neighbours
that may have reached it. The source has none, and there w_i is its prior.

A chain that keeps to one such orphan hardly moves it. So every w_i has a floor, as if a node could
also start a rumor of its own. The floors are tuned to keep such nodes few, and a state counts only
for the part of its weight in which the source is the one.
"""

import numpy as np

from ...errors import InputError
from ...kernels.graphs import ages, spreading
from ...kernels.graphs.ages import CHAINS, WHOLE
from ...kernels.graphs.arcs import Arcs
from ...kernels.graphs.search import search
from ...kernels.graphs.waits import redraw_waits
from ...kernels.memory import aligned
from ...tensors import Integers, Reals
from ..snapshots import Snapshot

WIDEST_RATES = {False: 1e9, True: 1e5}
"""The greatest ratio of two rates in a snapshot, by whether any node is unknown.

Supports must span it in fixed point, and with unknown nodes the boundary's rate in float32.
"""

_STEP = 1.25  # times a node's mean wait
_SPARE_ROOTS, _STRAYS = 0.35, 0.05  # the mean counts that tuning aims at
_LEVEL = 3  # the ratio of the least rates within blocks, from one level to the next
_LIGHTEST = 1e-18  # of a floor


class Target:
    """The density of one snapshot, under a prior over all its nodes."""

    def __init__(self, snapshot: Snapshot, prior: Reals) -> None:
        arcs, self.snapshot, self.prior = snapshot.arcs, snapshot, prior
        rates = np.ones(len(arcs.ends)) if arcs.rates is None else arcs.rates
        every = np.concatenate([rates, snapshot.outward[snapshot.outward > 0]])
        ratio, most = every.max() / every.min(), WIDEST_RATES[bool(snapshot.unknown.any())]
        if ratio > most:
            raise InputError(
                f"the rates in and around the snapshot differ by a factor of {ratio:.1e}, and its "
                f"posterior takes at most {most:.0e}; drop the slowest edges"
            )
        shares = np.maximum(rates / snapshot.strengths[arcs.ends] * WHOLE, 1) * snapshot.carries
        gives = shares.astype(np.int32)
        rates, outward, strengths = (
            x / rates.mean() for x in (rates, snapshot.outward, snapshot.strengths)
        )
        self.model = ages.Model(
            *arcs[:2],
            rates.astype(np.float32),
            gives[np.lexsort((arcs.origins, arcs.ends))],
            gives,
            outward.astype(np.float32),
            strengths,
            (_STEP / strengths).astype(np.float32),
            prior > 0,
            np.random.default_rng(0).permutation(len(snapshot)),  # neighbours would wait in line
        )
        last_rate = 0.0 if outward.any() else float(strengths.mean())
        self.latents, guard = None, snapshot.is_protector
        if last_rate or snapshot.unknown.any():
            may_flip = snapshot.unknown & ~guard & guard.any()
            protector = int(guard.argmax()) if guard.any() else -1
            least = float(min(rates.min(), outward[outward > 0].min(initial=np.inf)))
            unknown = np.flatnonzero(snapshot.unknown), snapshot.unknown
            self.latents = ages.LatentStates(*unknown, may_flip, protector, last_rate, least)
        self.blocks = _blocks(self.model)
        self.first_sides = sides = _first_sides(snapshot)
        self._first_ways = arcs.only(sides[arcs.origins] == (sides - guard)[arcs.ends])
        self.first_odds = prior * (sides == 0) if prior[sides == 0].any() else snapshot.infected

    def start(self, source: int, random: np.random.Generator) -> Reals:
        """Ages in an order that could happen, as far as `first_sides` lets the rumor go."""
        size = len(search(self._first_ways, source).order)
        plan = np.array([[random.integers(2**63)], [source], [-1]])
        runs, _ = spreading.spread(self._first_ways, plan, size, False)
        ages = random.random(len(self.prior)) - self.snapshot.unknown
        ages[runs.order[0]] = np.arange(size, 0, -1)
        return ages


def _blocks(model: ages.Model) -> ages.Blocks | None:
    """The components of ever faster edges that have much less rate outwards than their nodes."""
    arcs, labels, found = Arcs(model.starts, model.ends, None), list[Integers](), []
    origins, threshold = arcs.origins, model.rates.min() * _LEVEL
    while threshold <= model.rates.max():
        parts = arcs.only(model.rates >= threshold).components()
        is_cut, sizes = parts[origins] != parts[arcs.ends], np.bincount(parts)
        leaving = np.bincount(parts, model.outward)
        leaving += np.bincount(parts[origins], model.rates * is_cut, len(sizes))
        is_tight = (leaving > 0) & (2 * leaving * sizes < np.bincount(parts, model.strengths))
        found += [(len(labels), k, 4 * _STEP / leaving[k]) for k in np.flatnonzero(is_tight)]
        labels.append(parts)
        threshold *= _LEVEL
    return (
        ages.Blocks(np.array(labels), *map(np.array, zip(*found, strict=True))) if found else None
    )


def _first_sides(snapshot: Snapshot) -> Integers:
    """Protect the unknown nodes on the shortest ways from the protector to protected ones."""
    sides = snapshot.protected | snapshot.is_protector
    if snapshot.protected.any() and snapshot.unknown.any():
        passable = snapshot.arcs.only(~snapshot.infected[snapshot.arcs.ends])
        order, parents, _ = search(passable, snapshot.is_protector.argmax())
        for place in range(len(order) - 1, 0, -1):
            sides[order[parents[place]]] |= sides[order[place]]
    return sides.astype(np.int32)


class Chains:
    """`CHAINS` chains. They share nothing but the tuning of the floors."""

    def __init__(self, target: Target, random: np.random.Generator) -> None:
        self._target, self._random, self._rounds = target, random, 0
        self._log_weights = np.log([0.3, 1e-3])  # of roots, and of strays
        nodes, most = len(target.prior), target.snapshot.arcs.degrees.max()

        def vectors(kind: type, count: int = nodes) -> np.ndarray:
            return aligned((count * CHAINS,), kind, few=0)

        self._state = ages.State(
            ages=vectors(np.float32),
            sides=vectors(np.int32),
            support=vectors(np.int32),
            headings=vectors(np.float32),
            scratch=vectors(np.float32),
            proposed=vectors(np.int32, int(most)),
            floors=np.empty((2, nodes), np.float32),
        )
        self._ages = self._state.ages.reshape(nodes, CHAINS)
        self._state.headings[:] = random.choice([-1, 1], nodes * CHAINS)
        # Half start as if the prior were flat, since the snapshot may overrule it.
        odds = sum(x / x.sum() for x in (target.first_odds, target.first_odds > 0)) / 2
        for chain, source in enumerate(random.choice(nodes, CHAINS, p=odds)):
            self._start(chain, source)
        self._has_counted = np.zeros(CHAINS, bool)

    def _start(self, chain: int, source: int) -> None:
        self._ages[:, chain] = self._target.start(source, self._random)
        self._state.sides[chain::CHAINS] = self._target.first_sides

    def _restart_stuck(self) -> None:
        """From a poor start a better root springs up, but the first may take very long to go."""
        for chain in np.flatnonzero(~self._has_counted):
            ages = np.where(self._target.first_odds > 0, self._ages[:, chain], -np.inf)
            self._start(int(chain), int(ages.argmax()))
        self._has_counted[:] = False

    def _key(self) -> int:
        return int(self._random.integers(2**63))

    def advance(self, sweeps: int) -> tuple[Integers, ages.Floats]:
        """One round. Gives [sweeps, chains]: the source after each sweep, and its weight."""
        target, tallies = self._target, np.empty((sweeps, 4, CHAINS), np.float32)
        root, stray = np.exp(self._log_weights)
        strays = np.full(len(target.prior), max(stray / len(target.prior), _LIGHTEST))
        weights = np.where(target.model.is_root, root * target.prior, strays), strays
        self._state.floors[:] = weights / target.model.strengths * WHOLE
        orders = np.argsort(-self._ages.T.copy())
        workspace = np.empty(len(strays), bool), np.empty(len(strays))
        redraw_waits(target.model, target.latents, self._state, orders, self._key(), *workspace)
        ages.advance(target.model, target.latents, target.blocks, self._state, self._key(), tallies)

        sources, parts, roots, others = tallies.transpose(1, 0, 2)
        self._tune(roots, others)
        self._rounds += 1
        self._has_counted |= parts.any(0)
        if self._rounds.bit_count() == 1:  # ever more seldom
            self._restart_stuck()
        return sources.view(np.int32), parts

    def _tune(self, roots: ages.Floats, strays: ages.Floats) -> None:
        """By ever smaller steps, and for the median chain, as a few may be stuck with two roots."""
        counts = np.median((roots - 1).clip(0).mean(0)), strays.mean()
        wishes = np.log(np.divide((_SPARE_ROOTS, _STRAYS), np.add(counts, 1e-3))).clip(-1, 1)
        gain = min(0.7, 10 / (self._rounds + 1))
        self._log_weights = (self._log_weights + gain * wishes).clip(-30, 10)
