"""From the scorer and the front model to one posterior, by fitted weights."""

from typing import NamedTuple

import numpy as np
import torch
from scipy.special import entr, expit, xlogy

from ..tensors import Reals
from .activity import KINDS, Activity
from .fits import Fit
from .networks import ODDS_SCALE, Blend, Scorer, Verdict
from .summaries import Summaries, summarise

_FLOOR = 1e-3  # of a model's posterior over the prior, since either can be confidently wrong
_MOST_SITES = 5000  # that the weights have seen


class Opinions(NamedTuple):
    """The arguments of a `Blend`, for one record."""

    log_ratios: Reals
    log_shares: Reals
    signs: Reals


def scorer_inputs(summaries: Summaries) -> tuple[Reals, Reals, Reals]:
    sizes = summaries.cells.sizes[: len(summaries.cells.seeds)]
    return summaries.of_sites, np.log(sizes, dtype=np.float32), summaries.of_record


def opinions(scorer: Scorer, activity: Activity, fit: Fit) -> Opinions:
    case, prior = fit.case, fit.case.prior
    summaries = summarise(activity, case.metric, case.sites)
    scored, log_odds = _ask(scorer, scorer_inputs(summaries))
    cells = summaries.cells
    each = np.append(scored / cells.sizes[: len(scored)], 0)[cells.owners]
    by_scorer = prior * (each + 1e-30)
    by_scorer /= by_scorer.sum()
    by_front = fit.cells.spread(np.exp(fit.log_probs), prior)
    both = np.stack([by_scorer, by_front], 1)
    ratios = np.divide(both, prior[:, None], out=np.zeros_like(both), where=prior[:, None] > 0)

    signs = [
        log_odds / ODDS_SCALE,
        np.clip(fit.evidence / 10, -1, 4),
        *np.arcsinh([fit.evidence, log_odds]) / 3,
        *np.log([fit.growth, np.clip(len(prior), 5, _MOST_SITES), by_scorer @ ratios[:, 1] + 0.01])
        / 4,
        *entr(both).sum(0).clip(max=np.log(_MOST_SITES)) / 4,
        np.sqrt(by_scorer * by_front).sum(),
        fit.reached[-1] / len(prior),
        case.roughness.jumps * 4,
        np.linalg.norm(case.wind),
        case.family.falls,
        case.series.may_pass,
        ((case.onset is not None and case.onset[0] == case.onset[1]) + (case.speed is not None))
        / 2,
        *np.equal(KINDS, activity.kind),
    ]
    arrays = np.log(ratios + _FLOOR), xlogy(1, prior), np.array(signs)
    return Opinions(*(array.astype(np.float32) for array in arrays))


def blended(blend: Blend, found: Opinions, log_odds_limit: float) -> tuple[Reals, float]:
    """Each site's probability if there is a cascade, and the probability that there is one."""
    probs, log_odds = _ask(blend, found)
    return probs / probs.sum(), float(expit(log_odds - log_odds_limit))


def _ask(network: Scorer | Blend, inputs: tuple[Reals, Reals, Reals]) -> tuple[Reals, float]:
    with torch.autocast("cpu", enabled=False):
        verdict: Verdict = network(*(torch.from_numpy(array)[None] for array in inputs))
    return np.exp(verdict.log_probs[0].double().numpy()), float(verdict.log_odds)
