"""Monte Carlo of the estimators on any graph."""

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np
import torch

from ...errors import InputError, one_of, some_of, whole_number
from ...kernels.graphs.search import hops_between
from ...kernels.keys import trial_keys, word
from ...kernels.threads import each
from ...model.spaces.graphs import Graph, GraphLike, as_graph
from ...simulation.runner import Sharing
from ...simulation.runner.checkpoints import Columns, Folder
from ...tensors import Integers
from ..detections import LEVEL, Comparison, Detections, empty_columns, run_methods
from ..laws import DistanceLaw, Form, as_law
from ..rankings import SourcePosterior
from ..snapshots import Snapshot
from . import placement as placing
from .estimators import Method, estimate
from .priors import Prior
from .spreading import run
from .visits import Sampling, as_sampling

Placement = Literal["uniform", "dsba", "dgba"]

_PLACE, _DISTANCE, _SOURCE, _SPREAD, _ESTIMATE = range(5)  # the streams of a trial


def monte_carlo(
    graph: GraphLike,
    size: int = 600,
    distance: DistanceLaw | None = None,
    *,
    method: Method = "posterior",
    **options: Any,
) -> Detections:
    """Estimate how often one estimator finds the source on a graph.

    Args:
        graph: A `Graph`, or anything that `Graph` takes.
        size: The number of nodes in a snapshot.
        distance: The law of the hops to the protector. By default there is no protector.
        method: The estimator, as for `network.locate`.
        **options: Any other arguments of `network.compare`, such as `trials`.

    Returns:
        The source's rank and the error in each trial, and their summary.

    Examples:
        >>> import networkx as nx
        >>> monte_carlo(nx.grid_2d_graph(12, 12), 30, method="jordan", trials=50).hops.shape
        torch.Size([50])
    """
    return compare(graph, size, distance, methods=[method], **options)[method]


def compare(
    graph: GraphLike,
    size: int = 600,
    distance: DistanceLaw | None = None,
    *,
    methods: Iterable[Method] = ("posterior", "map-bfs"),
    assumed: DistanceLaw | None = None,
    form: Form = "shell",
    placement: Placement = "uniform",
    protector: Hashable | None = None,
    sampling: Sampling | None = None,
    trials: int = 200,
    seed: int = 0,
    checkpoint: Folder | None = None,
    distributed: bool = True,
    progress: bool = True,
) -> Comparison:
    """Run several estimators on the same simulated snapshots.

    Without a distance law, the source is uniform. With one, each trial places a protector, draws a
    distance, and draws a uniform source that far away. Components with fewer than `size` nodes are
    left out.

    Args:
        graph: A `Graph`, or anything that `Graph` takes.
        size: The number of nodes in a snapshot.
        distance: The law of the hops to the protector. By default there is no protector.
        methods: The estimators, as for `network.locate`.
        assumed: The law that the estimators believe. By default, the true one.
        form: "shell" shares the probability of a distance among the nodes that far away; "paper"
            gives it to each of them, as Choi et al. do.
        placement: How each trial places its protector: "uniform", "dsba" or "dgba".
        protector: A node that is the protector in every trial, in place of that.
        sampling: When the MCMC stops. By default, `Sampling()`.
        trials: The number of rumors.
        seed: A whole number from which all the randomness follows.
        checkpoint: A folder that saves finished trials, so that a rerun does only the others.
        distributed: Whether the ranks under torchrun share the trials.
        progress: Whether to show a progress bar, if standard error is a terminal.

    Returns:
        A dict from each method to its `Detections`. Its `table()` compares them.

    Examples:
        >>> import networkx as nx
        >>> from gpu_cascade import Zipf
        >>> graph = nx.grid_2d_graph(12, 12)
        >>> results = compare(graph, 30, Zipf(1.0, 5), methods=["jordan", "neighbour"], trials=50)
        >>> list(results.table().columns[:4])
        ['method', 'trials', 'detection_rate', 'detection_rate_se']
    """
    graph, names = as_graph(graph), some_of("method", methods, Method)
    if distance is None and (protector is not None or placement != "uniform"):
        raise InputError("a protector needs a distance law, from which to draw the source")
    if protector is not None and placement != "uniform":
        raise InputError("give either a protector or a placement")
    if distance is not None and assumed is not None:
        shells = as_law("distance", distance).shells(len(graph))
        if as_law("assumed", assumed).shells(len(graph)) < shells:
            raise InputError("the assumed law must reach as far as the true one")
    experiment = _Experiment(
        graph,
        whole_number("size", size, 1),
        None if distance is None else as_law("distance", distance),
        distance if assumed is None else as_law("assumed", assumed),
        one_of("form", form, Form),
        one_of("placement", placement, Placement),
        None if protector is None else graph.number("the protector", protector),
        names,
        as_sampling(sampling),
        seed,
    )
    return run_methods(experiment, names, trials, Sharing(checkpoint, distributed, progress))


@dataclass
class _Experiment:
    graph: Graph
    size: int
    distance: DistanceLaw | None
    assumed: DistanceLaw | None
    form: Form
    placement: Placement
    protector: int | None
    methods: list[Method]
    sampling: Sampling
    seed: int

    def settings(self) -> dict[str, object]:
        return {"experiment": "network"} | {k: x for k, x in vars(self).items() if k[0] != "_"}

    def columns(self, trials: int) -> Columns:
        return empty_columns(trials, {name: name == "posterior" for name in self.methods})

    def batch_size(self) -> int:
        return 4 * torch.get_num_threads()

    def run(self, trials: range, out: Columns, report: Callable[[int], None]) -> None:
        keys = trial_keys(self.seed, np.arange(trials.start, trials.stop))
        for row, results in enumerate(each(self._trial, keys[:, None])):
            for name, value in results.items():
                out[name][row] = value
            report(1)

    @cached_property
    def _starts(self) -> Integers:
        """The nodes that a trial can begin from."""
        components = self.graph.components
        sizes = np.bincount(components)[components]
        starts = np.arange(len(sizes)) if self.protector is None else np.array([self.protector])
        needed, most = max(self.size, 1 + (self.distance is not None)), sizes[starts].max()
        if most < needed:
            raise InputError(f"a trial needs {needed:,} connected nodes, but has only {most:,}")
        return starts[sizes[starts] >= needed]

    def _place(self, law: DistanceLaw, key: int) -> int:
        if self.placement == "uniform":
            return placing.pick(self._starts, key, 0)[0]
        region = placing.choose_region(self.graph, self._starts, law.longest, key)
        if self.placement == "dgba":
            return placing.best_connected(self.graph, region, key)
        past = placing.draw_sources(region, placing.PAST_SOURCES, key)
        return placing.nearest_to(self.graph, region, past, key)

    def _trial(self, key: Integers) -> dict[str, float]:
        law, apart, sources = self.distance, 0, self._starts
        protector = None if law is None else self._place(law, word(key, _PLACE)[0])
        prior = Prior(self.graph, protector, self.assumed, self.form)
        if law is not None:
            apart = law.draw(word(key, _DISTANCE), prior.around.hops[-1])[0]
            sources = prior.around.order[prior.around.hops == apart]
        source = placing.pick(sources, key[0], _SOURCE)[0]
        guard = -1 if protector is None else protector
        runs = run(self.graph, word(key, _SPREAD), source, guard, self.size)
        nodes, protected = runs.order[0].astype(int), runs.protected[0]
        snapshot = Snapshot(self.graph, nodes[~protected], nodes[protected], protector)

        results, own_key = dict[str, float](), word(key, _ESTIMATE)[0]
        for method in self.methods:
            found = estimate([snapshot], prior, method, self.sampling, own_key, False)
            values: dict[str, float] = {"distance": apart, "protected": protected.sum()}
            values["rank"] = 1 + int((found.numbers == source).argmax())
            values["hops"] = hops_between(self.graph.arcs, found.numbers[0], source)
            if isinstance(found, SourcePosterior):
                values |= {"probability": found.mode_probability, "set_size": found.set_size(LEVEL)}
            results |= {f"{method}.{name}": value for name, value in values.items()}
        return results
