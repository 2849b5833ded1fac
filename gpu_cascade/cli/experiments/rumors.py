"""The experiments of Choi et al. (2016), with the paper's figures beside ours where it has any.

Each takes `full`, for a larger run, and a seed. Those on trees pass on the device and backend,
and those on graphs take the paper's two real networks, if the user has them.
"""

from collections.abc import Iterator, Mapping
from math import nan

import networkx as nx
import numpy as np
import pandas as pd

from ... import network, tree
from ...model.spaces.graphs import Graph
from ...rumors.detections import Comparison
from ...rumors.laws import DistanceLaw, Geometric, ParametricLaw, TruncatedPoisson, Uniform, Zipf
from ...rumors.network.estimators import Method
from ..output import Row

_TREE_SIZE, _TREE_LONGEST, _SIZE = 500, 50, 600
_GRAPHS = "ER", "SW", "SF", "Torus", "FB", "US"
_TABLE_I = {
    ("none", "known"): (0.02, 0.03, 0.02, 0.03, 0.01, 0.03),
    ("Uniform", "unknown"): (0.02, 0.03, 0.04, 0.04, 0.02, 0.03),
    ("Zipf", "unknown"): (0.10, 0.08, 0.10, 0.15, 0.06, 0.10),
    ("Zipf", "known"): (0.13, 0.10, 0.11, 0.21, 0.07, 0.11),
    ("Geometric", "unknown"): (0.07, 0.07, 0.07, 0.13, 0.04, 0.07),
    ("Geometric", "known"): (0.10, 0.08, 0.09, 0.18, 0.06, 0.08),
    ("Poisson", "unknown"): (0.09, 0.09, 0.08, 0.12, 0.05, 0.08),
    ("Poisson", "known"): (0.11, 0.11, 0.10, 0.14, 0.09, 0.09),
}
_THETAS = {  # the true ones of Fig. 2(b), and where Algorithm 1 looks
    "Zipf": ((0.5, 1, 2, 3), (0, 5)),
    "Geometric": ((0.2, 0.4, 0.6, 0.8), (0, 1)),
    "Poisson": ((1, 2, 3, 4), (0, 10)),
}
_FULL_TRIALS, _QUICK_TRIALS = 500, 50
_QUICK = network.Sampling(tolerance=0.2, sweeps=1200, chains=16)
_MOST_HOPS = 10


def _laws(longest: int) -> dict[str, ParametricLaw]:
    laws = Zipf(1.0, longest), Geometric(0.2, longest), TruncatedPoisson(2.0, longest)
    return dict(zip(_THETAS, laws, strict=True))


def tree_table(full: bool, options: Row) -> pd.DataFrame:
    """Detection rates on the 3-regular tree, with what Theorems 1 and 2 claim for ML and MAP."""
    rows, options = [], options | {"trials": 400_000 if full else 20_000}
    for name, law in _laws(_TREE_LONGEST).items():
        ours = tree.compare(3, _TREE_SIZE, law, methods=["ml", "map"], **options)
        papers = tree.monte_carlo(3, _TREE_SIZE, law, form="paper", **options)
        for estimator, result, claim in (
            ("ML", ours["ml"], tree.detection_limit(3)),
            ("MAP, paper's prior", papers, tree.published.theorem2(3, law)),
            ("MAP, shell prior", ours["map"], nan),
        ):
            rate, se, *_ = result.top(1)
            rows.append(
                {"law": name, "estimator": estimator, "paper": claim, "rate": rate, "se": se}
            )
    return pd.DataFrame(rows)


def fig2(full: bool, options: Row) -> pd.DataFrame:
    """Fig. 2: (a) Theorem 2 against simulation, for each θ that MAP may use; (b) learning θ."""
    return pd.DataFrame([*_bounds(full, options), *_learning(full, options)])


def _bounds(full: bool, options: Row) -> Iterator[Row]:
    options = options | {"form": "paper", "trials": 50_000 if full else 4000}
    for law in (Zipf(theta, _TREE_LONGEST) for theta in (0.0, 1.0, 2.0)):
        for used in np.arange(0, 5.1, 0.25 if full else 0.5).tolist():
            result = tree.monte_carlo(3, _TREE_SIZE, law, assumed=law.at(used), **options)
            row = {"panel": "a", "law": "Zipf", "theta": law.theta, "used": used}
            rate, se, *_ = result.top(1)
            yield row | {"paper": tree.published.theorem2(3, law, used), "rate": rate, "se": se}


def _learning(full: bool, options: Row) -> Iterator[Row]:
    for name, family in _laws(_TREE_LONGEST).items():
        thetas, span = _THETAS[name]
        for law in map(family.at, thetas):
            seen = tree.spread(3, _TREE_SIZE, law, trials=10_000 if full else 1000, **options)
            alone = [tree.learn_theta(seen[k], law, form="paper", span=span) for k in range(100)]
            pooled, values = tree.learn_theta(seen, law), [found.theta for found in alone]
            yield {"panel": "b", "law": name, "theta": law.theta} | {
                "single": np.mean(values),
                "single_sd": np.std(values, ddof=1),
                "on_boundary": np.mean([found.on_boundary for found in alone]),
                "pooled_paper": tree.learn_theta(seen, law, form="paper").theta,
                "pooled": pooled.theta,
                "pooled_low": pooled.low,
                "pooled_high": pooled.high,
            }


def synthetic_graphs(seed: int) -> dict[str, Graph]:
    """The largest component of one sample of each."""
    graphs = (
        nx.gnm_random_graph(2000, 4000, seed),
        nx.watts_strogatz_graph(2000, 4, 0.1, seed),
        nx.barabasi_albert_graph(2000, 2, seed),
        nx.grid_2d_graph(60, 60, periodic=True),
    )
    parts = (graph.subgraph(max(nx.connected_components(graph), key=len)) for graph in graphs)
    return dict(zip(_GRAPHS, map(Graph, parts), strict=False))


def _comparisons(
    full: bool, seed: int, real: Mapping[str, Graph]
) -> Iterator[tuple[dict[str, str], float, Comparison]]:
    """Known: a uniform protector, and the true family. Unknown: DSBA or DGBA, and Zipf assumed.

    MAP-BFS is the paper's, with its prior and a learnt θ. The posterior averages θ out.
    """
    for name, graph in (synthetic_graphs(seed) | dict(real)).items():
        longest = max(network.diameter(graph) // 2, 1)
        laws = _laws(longest)
        for (family, scenario), claims in _TABLE_I.items():
            true: DistanceLaw | None = Uniform(longest) if family == "Uniform" else laws.get(family)
            options: Row = {
                "seed": seed,
                "trials": _FULL_TRIALS if full else _QUICK_TRIALS,
            }
            if true is not None:
                options["assumed"] = laws[family if scenario == "known" else "Zipf"].at(None)
            if scenario == "unknown":
                options["placement"] = "dsba" if name in ("Torus", "US") else "dgba"
            methods: list[Method] = ["map-bfs"] if true is None else ["map-bfs", "neighbour"]
            results = network.compare(graph, _SIZE, true, methods=methods, form="paper", **options)
            sampling = None if full else _QUICK
            results["posterior"] = network.monte_carlo(
                graph, _SIZE, true, sampling=sampling, **options
            )
            setting = {"graph": name, "law": family, "scenario": scenario}
            yield setting, claims[_GRAPHS.index(name)], results


def table1(full: bool, seed: int, real: Mapping[str, Graph]) -> pd.DataFrame:
    """Table I: detection rates on six graphs, where the law of the distance is known or not."""
    rows = []
    for setting, paper, results in _comparisons(full, seed, real):
        row: Row = setting | {"paper": paper}
        for method in ("map-bfs", "neighbour", "posterior"):
            name = method.replace("-", "_")
            row[name], row[f"{name}_se"], *_ = (
                results[method].top(1) if method in results else (nan, nan)
            )
        rows.append(row)
    return pd.DataFrame(rows)


def fig3(full: bool, seed: int, real: Mapping[str, Graph]) -> pd.DataFrame:
    """Fig. 3: the share of estimates within so many hops of the source. `paper` is for 0 hops."""
    rows = []
    for setting, paper, results in _comparisons(full, seed, real):
        for method in ("map-bfs", "posterior"):
            hops = results[method].hops.numpy()
            shares = {f"within_{k}": float((hops <= k).mean()) for k in range(_MOST_HOPS + 1)}
            claim = paper if method == "map-bfs" else nan
            rows.append(setting | {"method": method, "trials": len(hops), "paper": claim} | shares)
    return pd.DataFrame(rows)
