"""Rumors on the regular tree: a loop over the nodes, with each step a row [trials]."""

from math import log

import torch
from torch import Tensor


def grow(degree: int, size: int, apart: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Parents, hops to the protector, and who is protected: [nodes, trials].

    Each step takes a uniform slot of the boundary. The protector lies along slot 0.
    """
    trials, steps = len(apart), torch.arange(size)
    slots = (torch.rand(size, trials) * (degree + (steps - 1) * (degree - 2))[:, None]).long()
    openers = torch.cat([torch.zeros(2, dtype=torch.int64), steps.repeat_interleave(degree - 2)])
    holders, parents = openers[:, None].repeat(1, trials), torch.zeros_like(slots)
    slots[0] = 0
    nearer = (slots == 0) & ((slots == 0).cumsum(0) <= apart + 1)
    hops, protected = 1 - 2 * nearer.long(), torch.zeros_like(nearer)
    hops[0] = apart
    for node, (slot, parent, own, safe) in enumerate(
        zip(*(x.split(1) for x in (slots, parents, hops, protected)), strict=True)
    ):
        if node:
            torch.gather(holders, 0, slot, out=parent)
            holders.scatter_(0, slot, node)
            own.add_(hops.gather(0, parent))
            torch.logical_or(protected.gather(0, parent), own == 0, out=safe)
    return parents, hops, protected


def log_centrality(parents: Tensor) -> Tensor:
    """Up to a constant for each trial."""
    sizes, rows = torch.ones(parents.shape), parents.split(1)
    for node in range(len(rows) - 1, 0, -1):
        sizes.scatter_add_(0, rows[node], sizes[node : node + 1].clone())
    logs = (sizes / (len(rows) - sizes)).log_()
    logs[0] = 0
    for parent, own in zip(rows[1:], logs.split(1)[1:], strict=True):
        own.add_(logs.gather(0, parent))
    return logs


def monte_carlo(degree: int, size: int, law: Tensor, trials: int, chunk: int) -> Tensor:
    """For each trial of MAP: whether it hits, its probability, and the size of its 90% set."""
    shells = law.log() - torch.arange(len(law)) * log(degree - 1)
    priors, found = torch.nn.functional.pad(shells, (1, 1), value=-torch.inf), []
    for apart in (torch.multinomial(law, trials, True) + 1).split(chunk):
        parents, hops, protected = grow(degree, size, apart)
        scores = log_centrality(parents) + priors[hops.clamp_(max=len(law) + 1)]
        probs = scores.masked_fill_(protected, -torch.inf).T.softmax(1)
        falling = probs.sort(descending=True).values
        ties = (probs >= falling[:, :1] * (1 - 1e-5)).float()
        sizes = (falling.cumsum(1) < 0.9).sum(1) + 1
        found.append(torch.stack([ties[:, 0] / ties.sum(1), falling[:, 0], sizes], 1))
    return torch.cat(found)
