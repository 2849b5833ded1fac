"""The two small networks that `training` fits, and their weights.

Both take a batch of records, padded to one number of sites. `log_shares` is the log of each site's
prior probability, which is very low for padding.
"""

from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

WEIGHTS = Path(__file__).with_name("weights.npz")

ODDS_SCALE = 5
"""The first of a blend's signs is the scorer's log odds over this, which the blend corrects."""

_WIDTH, _EXPERTS = 64, 2


class Verdict(NamedTuple):
    log_probs: Tensor
    """[records, sites]: of the source, if there is a cascade."""
    log_odds: Tensor
    """[records]: of a cascade."""


def _layers(inputs: int, width: int, outputs: int) -> nn.Module:
    return nn.Sequential(nn.Linear(inputs, width), nn.SiLU(), nn.Linear(width, outputs))


class Scorer(nn.Module):
    """Scores each site from its summaries, in the light of what all the sites show."""

    def __init__(self, of_sites: int, of_record: int) -> None:
        super().__init__()
        self.site, self.record = nn.Linear(of_sites, _WIDTH), nn.Linear(of_record, _WIDTH)
        self.mix, self.attention = nn.Linear(_WIDTH, _WIDTH), nn.Linear(_WIDTH, 1)
        self.context = _layers(2 * _WIDTH + of_record, 2 * _WIDTH, 2 * _WIDTH + 1)
        self.score = _layers(_WIDTH, _WIDTH, 1)

    def forward(self, of_sites: Tensor, log_shares: Tensor, of_record: Tensor) -> Verdict:
        hidden = nn.functional.silu(self.site(of_sites) + self.record(of_record)[:, None])
        hidden = nn.functional.silu(self.mix(hidden))
        first = self.attention(hidden)[..., 0] + log_shares
        # The sites are pooled evenly, and again by how much each looks like the source.
        pooled = torch.stack([log_shares, first], 1).softmax(2) @ hidden
        context = self.context(torch.cat([pooled.flatten(1), of_record], 1))
        gates, shifts, log_odds = context[:, None].split(_WIDTH, 2)
        scores = self.score(torch.addcmul(shifts, hidden, 2 * gates.sigmoid()))[..., 0]
        return Verdict((first + scores).log_softmax(1), log_odds.flatten())


class Blend(nn.Module):
    """Weighs the scorer against the front model, by a few signs of which suits the record.

    Each expert multiplies powers of the two likelihoods, and the experts are mixed. The powers sum
    to less than 1, because both models have read the same record.
    """

    def __init__(self, signs: int) -> None:
        super().__init__()
        self.gate, self.direct = _layers(signs, 16, 4 * _EXPERTS + 1), nn.Linear(signs, 1)

    def forward(self, log_ratios: Tensor, log_shares: Tensor, signs: Tensor) -> Verdict:
        """`log_ratios` is [records, sites, 2]: each model's posterior over the prior."""
        powers, weights, log_odds = self.gate(signs).split([3 * _EXPERTS, _EXPERTS, 1], 1)
        powers = (powers.view(-1, _EXPERTS, 3) + 2 * torch.eye(_EXPERTS, 3)).softmax(2)[..., :2]
        experts = (powers @ log_ratios.mT + log_shares[:, None]).log_softmax(2).clamp(min=-1e4)
        mixed = (experts + weights.log_softmax(1)[..., None]).logsumexp(1)
        return Verdict(mixed, ODDS_SCALE * signs[:, 0] + (log_odds + 4 * self.direct(signs))[:, 0])


class Fitted(NamedTuple):
    scorer: Scorer
    blend: Blend
    limits: Mapping[str, float]
    """For each sign that `locate` reports, the value that few records pass without cause."""

    def save(self, path: Path) -> None:
        both = nn.ModuleDict({"scorer": self.scorer, "blend": self.blend}).state_dict()
        limits = {f"limits.{name}": np.float32(value) for name, value in self.limits.items()}
        np.savez(path, allow_pickle=False, **{k: x.numpy() for k, x in both.items()}, **limits)


@cache
def fitted(path: Path = WEIGHTS) -> Fitted:
    with np.load(path, allow_pickle=False) as arrays:

        def part(prefix: str) -> dict[str, Tensor]:
            names = (name for name in arrays if name.startswith(prefix))
            return {name.removeprefix(prefix): torch.from_numpy(arrays[name]) for name in names}

        scores, blends, limits = map(part, ("scorer.", "blend.", "limits."))
    with torch.random.fork_rng(
        []
    ):  # new layers draw numbers, which the user's stream must not lose
        scorer = Scorer(scores["site.weight"].shape[1], scores["record.weight"].shape[1])
        blend = Blend(blends["direct.weight"].shape[1])
    for network, state in (scorer, scores), (blend, blends):
        network.requires_grad_(False).load_state_dict(state, assign=True)
    return Fitted(scorer, blend, {name: float(value) for name, value in limits.items()})
