"""From readings to a posterior that allows for the ways in which real fronts are not round.

Neighbouring sites err together, so more of them soon say nothing new about the front's shape. The
record is therefore read as a few prefixes, in each of which the cascade has about twice the radius
that it had in the last. Each has its own onset, speed and middle, and its evidence is tempered to
at most `MOST_EVIDENCE`. Early prefixes, with small fronts, then place the source most closely.
"""

from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import product
from typing import NamedTuple

import numpy as np
import torch
from scipy.special import xlogy

from ..model.spaces.metrics import Metric
from ..tensors import Integers, Reals, log_sum
from .cells import Cells
from .families import LearntSignal
from .fronts import ROUGHNESSES, Fronts, Roughness, likelihoods, usual_arrivals
from .grids import Axis
from .series import Series

MOST_EVIDENCE = 14.0
"""In nats."""

_GROWTH = 4  # of the sites reached, from one prefix to the next
_GUSTS, _STRONGEST_WIND = (0.3, 0.15), 0.7  # as shares of the time that a front takes
_WINDY = 1 / 3  # the weight of the likeliest wind, against none
_WIND_PRICE = 8.0  # nats, for its square: a normal prior with a deviation of 0.25
_LEAST_FIT = 0.25  # of the best front's log ratio; to fall short of that is no fault of shape


@dataclass(frozen=True, eq=False)
class Case:
    """What is known or supposed. Arrays over sites follow `sites`, the metric's numbers."""

    metric: Metric
    sites: Integers
    series: Series
    prior: Reals
    onset: tuple[float, float] | None
    """The earliest and the latest."""
    speed: float | None
    learns: bool
    """Whether the signal is to be fitted."""
    device: torch.device
    family: LearntSignal
    spacing: float
    roughness: Roughness = ROUGHNESSES[0]
    wind: tuple[float, ...] = ()

    def until(self, frames: int) -> "Case":
        return replace(self, series=self.series.until(frames))


class Timing(NamedTuple):
    axis: Axis
    wanted: Reals
    """On its grid: the posterior of the whole record and of each prefix, for the next grid."""


class Fit(NamedTuple):
    case: Case
    cells: Cells
    log_probs: Reals
    """Of the cells."""
    onset: Timing
    speed: Timing
    timings: Reals
    """[cells, onsets, speeds]: their posterior given each source."""
    evidence: float
    """The log Bayes factor of a cascade, against arrivals that do not depend on position."""
    arrivals: Reals
    """[cells, bins + 1]: their law under the best front."""
    reached: Reals
    """The expected number of sites, by each bin."""

    @property
    def growth(self) -> float:
        """The sites reached by the last frame, over those by the first."""
        return float(max(self.reached[-1], 1) / max(self.reached[0], 1))

    def until(self, frames: int) -> "Fit":
        """The same, from only the first frames."""
        case = self.case.until(frames)
        curves = self.cells.sums(case.series.curves(case.family))
        return fit_over_winds(case, self.cells, curves, None, self.onset.axis, self.speed.axis)


def shaped(case: Case, cells: Cells, curves: Reals, onset: Axis, speed: Axis) -> Case:
    """With the wind, and then the roughness, under which the whole record is likeliest."""
    onsets, speeds, prior = onset.grid(), speed.grid(), np.bincount(cells.owners, case.prior)
    priors = xlogy(1, prior[:, None, None] * onsets.weights[:, None] * speeds.weights)

    @cache
    def evidence(wind: tuple[float, ...], roughness: Roughness = case.roughness) -> float:
        fronts = Fronts(
            cells.travel(wind), case.spacing, case.series.bin_times, onsets, speeds, roughness
        )
        return float(log_sum((fronts.log_ratios(curves, case.device) + priors).ravel()))

    wind = calm = (0.0,) * len(cells.bearings)
    price = _WIND_PRICE * (1 + max(evidence(calm), 0) / (4 * MOST_EVIDENCE))
    for gust, axis in product(_GUSTS, range(len(wind))):
        turned = ((*wind[:axis], wind[axis] + x, *wind[axis + 1 :]) for x in (0, gust, -gust))
        allowed = (each for each in turned if np.linalg.norm(each) < _STRONGEST_WIND)
        wind = max(allowed, key=lambda each: evidence(each) - price * np.square(each).sum())
    return replace(case, wind=wind, roughness=max(ROUGHNESSES, key=partial(evidence, wind)))


def come_by(curves: Reals, law: Reals | None) -> Reals:
    """[rows, bins]: the posterior probability of arrival by each bin; by default, under one law."""
    chances = likelihoods(curves)
    joint = chances * (usual_arrivals(chances) if law is None else law)
    return joint.cumsum(1)[:, :-1] / joint.sum(1, keepdims=True)


def choose_prefixes(reached: Reals) -> list[int]:
    """Their numbers of bins: from the first signs to the whole record, evenly in log size."""
    first = reached[min(int(reached.searchsorted(0.5)), len(reached) - 1)]
    count = round(np.log(max(reached[-1], 1) / max(first, 1)) / np.log(_GROWTH))
    sizes = np.geomspace(max(first, 1e-9), max(reached[-1], 1e-9), count + 1)[:-1]
    return sorted({*(reached.searchsorted(sizes * 0.999) + 1).tolist(), len(reached)})


def fit_over_winds(case: Case, *known: *tuple[Cells, Reals, Reals | None, Axis, Axis]) -> Fit:
    """A wind is hard to tell from a source further downwind, so both stay possible."""
    calm = fit_once(replace(case, wind=()), *known)._replace(case=case)
    if not any(case.wind):
        return calm
    windy = fit_once(case, *known).log_probs + np.log(_WINDY)
    return calm._replace(log_probs=np.logaddexp(calm.log_probs + np.log1p(-_WINDY), windy))


def fit_once(
    case: Case, cells: Cells, curves: Reals, reached: Reals | None, onset: Axis, speed: Axis
) -> Fit:
    """`reached` is the expected number of sites by each bin."""
    reached = cells.sizes @ come_by(curves, None) if reached is None else reached
    onsets, speeds, usual = onset.grid(), speed.grid(), usual_arrivals(likelihoods(curves))
    fronts = Fronts(
        cells.travel(case.wind), case.spacing, case.series.bin_times, onsets, speeds, case.roughness
    )
    logs = xlogy(1, np.bincount(cells.owners, case.prior))
    timing = np.log(onsets.weights[:, None] * speeds.weights)

    prefixes = choose_prefixes(reached)
    scores = [fronts.log_ratios(curves[:, : bins + 1], case.device) for bins in prefixes]
    evidences = np.array([log_sum((x + timing + logs[:, None, None]).ravel()) for x in scores])
    evidence = float(log_sum(evidences) - np.log(len(evidences)))
    # Once a longer prefix has less evidence, the cascade has outgrown the model.
    evidences = evidences[: evidences.argmax() + 1 if evidences.max() > 0 else None].clip(0)
    peaks = np.maximum.accumulate(evidences)
    worths = 1 / (1 + peaks / MOST_EVIDENCE)
    # Prefixes overlap, so each one's likelihood is tempered to the share of it that is new.
    powers = worths * np.diff(peaks, prepend=0) / np.maximum(peaks, 1)
    powers[-1] += max(1 - peaks[-1], 0)
    for bins, ratios, power, own in zip(prefixes, scores, powers, evidences, strict=False):
        shortfall = np.minimum(ratios - _LEAST_FIT * own, 0) * (own > 0)
        tempered = power * ratios + shortfall * (1 - worths[-1]) / len(powers) + timing
        middles = np.exp(tempered - tempered.max()).sum((1, 2)) + 1e-200
        logs = logs + np.log(fronts.drifted(middles, cells.sizes, reached[bins - 1]))
    logs = logs - log_sum(logs)

    def timed(tempered: Reals) -> Reals:
        """The posterior of the onset and speed, given each source."""
        tempered = tempered + timing
        return np.exp(tempered - log_sum(tempered.reshape(len(logs), -1))[:, None, None])

    joint = timed(np.tensordot(powers, scores[: len(powers)], 1))
    apart = np.mean(list(map(timed, map(np.multiply, worths, scores))), 0)
    wanted = np.tensordot(np.exp(logs), (joint + apart) / 2, 1)
    ratios = scores[len(powers) - 1][source := int(logs.argmax())]
    front = fronts.arrivals(source, *np.unravel_index(ratios.argmax(), ratios.shape))
    arrivals = (1 - fronts.jumps) * front + fronts.jumps * usual
    timings = Timing(onset, wanted.sum(1)), Timing(speed, wanted.sum(0))
    return Fit(case, cells, logs, *timings, joint, evidence, arrivals, reached)
