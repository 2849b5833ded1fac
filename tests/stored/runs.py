"""Small runs that store each kind of file, written against the documented names alone.

`0.1.0` holds what `python runs.py 0.1.0` stored at commit 3330b12, with the results of the time.
"""

import json
import sys
from pathlib import Path

import networkx as nx
import torch

import gpu_cascade as gc
from gpu_cascade import network, stopping, tree

SPACE, SIGNAL, LAW = gc.Lattice((13, 11)), gc.Gaussian(0, 0.8), gc.Zipf(1.0, 5)
MODEL = {"space": SPACE, "signal": SIGNAL, "prior": SPACE.ball((6, 5), 3), "device": "cpu"}
RING = gc.Network(nx.cycle_graph(15))


def _tracker(space):
    tracker = gc.SourceTracker(space, SIGNAL, speed=0.7)
    frames = torch.arange(3.0 * space.size).sin().reshape(3, *space.shape)
    frames[1].view(-1)[4] = 1e6  # an outlier, which the state keeps apart
    return tracker, frames


def tracker_state(folder, space=SPACE):
    (tracker, frames), path = _tracker(space), folder / "tracker.pt"
    if not path.exists():
        tracker.update(frames[0]), tracker.update(frames[1])
        torch.save(tracker.state_dict(), path)
    tracker.load_state_dict(torch.load(path, weights_only=True))
    return tracker.update(frames[2]).probs.flatten().tolist()


def saved_rule(folder):
    if not (path := folder / "rule.json").exists():
        gc.fit_optimal(**MODEL, site_cost=0.05, paths=300, horizon=3).save(path)
    rule = stopping.OptimalRule.load(path)
    return gc.monte_carlo(**MODEL, rule=rule, trials=40).stop_time.tolist()


def certificate(folder):
    rule = gc.fit_optimal(**MODEL, site_cost=0.05, paths=300, horizon=3)
    found = gc.certify(**MODEL, rule=rule, trials=20, paths=5, rollouts=24, checkpoint=folder)
    return [found.risk.mean, *found.regrets.tolist()]


def comparison(folder):
    rules = {"fixed": stopping.FixedTime(2), "sure": stopping.ConfidenceRule(1)}
    return gc.compare(**MODEL, rules=rules, trials=20, checkpoint=folder).table().risk.tolist()


def sweep(folder):
    grid = {"rule": [stopping.VarianceRule(), stopping.FixedTime(1)]}
    return gc.sweep(gc.monte_carlo, grid, **MODEL, trials=20, checkpoint=folder).risk.tolist()


RUNS = {
    "tracker": tracker_state,
    "graph-tracker": lambda folder: tracker_state(folder, RING),
    "rule": saved_rule,
    "lattice": lambda folder: gc.monte_carlo(**MODEL, trials=20, checkpoint=folder).cost.tolist(),
    "graph": lambda folder: gc.monte_carlo(
        RING, gc.Gaussian(0, 2), trials=20, device="cpu", checkpoint=folder
    ).cost.tolist(),
    "comparison": comparison,
    "certificate": certificate,
    "sweep": sweep,
    "tree": lambda folder: tree.monte_carlo(
        3, 30, LAW, trials=20, device="cpu", checkpoint=folder
    ).rank.tolist(),
    "network": lambda folder: network.monte_carlo(
        nx.grid_2d_graph(6, 6), 9, LAW, trials=5, checkpoint=folder
    ).probability.tolist(),
}

if __name__ == "__main__":
    root, results = Path(sys.argv[1]), {}
    for name, run in RUNS.items():
        (root / name).mkdir(parents=True)
        results[name] = run(root / name)
    (root / "results.json").write_text(json.dumps(results))
