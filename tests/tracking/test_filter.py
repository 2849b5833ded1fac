"""The filter's marginal likelihood, and what every posterior offers."""

import networkx as nx
import pytest
import torch

from gpu_cascade import (
    Answer,
    InputError,
    Lattice,
    LogRatio,
    Network,
    RoundLattice,
    SourceTracker,
    locate,
    network,
)

SPACES = [
    Lattice((5, 4)),
    Lattice(6, periodic=True),
    RoundLattice((4, 3)),
    Network(nx.path_graph("abcde")),
]


@pytest.mark.parametrize("space", SPACES, ids=repr)
@pytest.mark.parametrize("wild", [0, 1e7])
@pytest.mark.parametrize("learns", [False, True])
def test_the_marginal_likelihood_is_the_sum_over_sources(path, space, wild, learns):
    random = torch.Generator().manual_seed(0)
    frames = torch.randn(9, 2, *space.shape, generator=random, dtype=torch.float64)
    prior = torch.rand(space.shape, generator=random, dtype=torch.float64).sub(0.2).clamp(min=0)
    frames[1, 0].view(-1)[3] += wild
    sources = torch.ones(space.shape).nonzero()
    logs = (prior / prior.sum()).log().flatten().expand(2, -1)
    tracker = SourceTracker(space, LogRatio(), prior, backend=path.backend)
    for time, frame in enumerate(frames):  # until every ball is the whole space
        logs = logs + frame.flatten(1) @ space.ball(sources, time).flatten(1).double().T
        state = tracker.update(frame.to(path.device).requires_grad_(learns)).state
        torch.testing.assert_close(
            state.log_marginal_likelihood.cpu(), logs.logsumexp(1), rtol=1e-12, atol=1e-8
        )
        if time == 3:
            saved, tracker = (
                tracker.state_dict(),
                SourceTracker(space, LogRatio(), backend=path.backend),
            )
            tracker.load_state_dict(saved)


def test_every_posterior_gives_a_mask_and_the_same_sites_by_name():
    graph, arrivals = nx.path_graph("abcdefg"), torch.tensor([4.0, 3, 2, 1, 2, 3, 4])
    answers = (
        SourceTracker(Network(graph), LogRatio()).update(-arrivals),
        locate(arrivals, Network(graph), signal="arrivals"),
        network.locate(graph, ["c", "d", "e"]),
    )
    for found in answers:
        names, mask = found.credible_sites(0.7), found.credible_mask(0.7)
        assert isinstance(found, Answer)
        assert names[0] == "d"
        assert sorted(names) == [name for name, inside in zip(graph, mask, strict=True) if inside]
    with pytest.raises(InputError, match="credible_mask takes a batch"):
        SourceTracker(Lattice(3), LogRatio()).update(torch.zeros(2, 3)).credible_sites()
