"""How often each method finds a rumor's source, and whether the posterior is honest.

Prints a Markdown table. It takes about 20 minutes on two cores; `--large` runs snapshots of
10,000 nodes instead.
"""

import argparse
from math import sqrt
from pathlib import Path
from time import process_time

import networkx as nx

from gpu_cascade import Zipf, network
from gpu_cascade.cli.experiments.rumors import synthetic_graphs
from gpu_cascade.files.networks import read_graph

BASELINES = ["bfs", "rumor-centrality", "jordan", "distance"]
HEADINGS = (
    "Graph | Protector | Posterior | Stated | Hits - stated, in SE | 90% set: coverage | "
    "Its size | CPU s a trial | MAP-BFS | Neighbour | Best other"
)


def row(name: str, graph: network.Graph, size: int, law: Zipf | None, trials: int) -> str:
    start = process_time()
    ours = network.monte_carlo(graph, size, law, trials=trials)
    seconds, means = (process_time() - start) / trials, ours.summary()
    surprise = (ours.rank == 1).double() - ours.probability
    cells = [
        name,
        "Zipf 1" if law else "none",
        f"{ours.detection_rate:.3f} ± {ours.top(1).se:.3f}",
        f"{means['probability'].mean:.3f}",
        f"{surprise.mean() / surprise.std() * sqrt(trials):+.1f}",
        f"{means['coverage'].mean:.3f}",
        f"{means['set_size'].mean:.0f}",
        f"{seconds:.2f}",
    ]
    if size <= 600:
        methods = ["map-bfs", *["neighbour"] * bool(law), *BASELINES]
        others = network.compare(graph, size, law, methods=methods, form="paper", trials=trials)
        rates = {method: found.detection_rate for method, found in others.items()}
        best = max(BASELINES, key=rates.__getitem__)
        cells += [f"{rates[x]:.3f}" if x in rates else "" for x in ("map-bfs", "neighbour")]
        cells.append(f"{rates[best]:.3f} {best}")
    return " | ".join(cells)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=500)
    parser.add_argument("--facebook", type=Path)
    parser.add_argument("--power-grid", type=Path)
    parser.add_argument("--large", action="store_true")
    arguments = parser.parse_args()

    print(f"| {HEADINGS} |\n|---|---|{'--:|' * 9}")
    if arguments.large:
        graph = network.Graph(nx.gnm_random_graph(33_000, 66_000, seed=0))
        print(f"| {row('ER', graph, 10_000, None, arguments.trials)} |")
        return
    paths = {"FB": arguments.facebook, "US": arguments.power_grid}
    real = {name: read_graph(path) for name, path in paths.items() if path}
    for name, graph in (synthetic_graphs(0) | real).items():
        for law in None, Zipf(1.0, network.diameter(graph) // 2):
            print(f"| {row(name, graph, 600, law, arguments.trials)} |", flush=True)


if __name__ == "__main__":
    main()
