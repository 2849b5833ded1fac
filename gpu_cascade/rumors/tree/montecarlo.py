"""Monte Carlo of the estimators on the regular tree, whole in a kernel or batched in torch."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ... import kernels
from ...errors import one_of, some_of, whole_number
from ...intervals import TIE, credible_mask
from ...kernels import Backend
from ...kernels.keys import TIES, below, seed_key, skip, trial_keys, word
from ...kernels.specs import TreeTrials
from ...simulation.runner import Sharing
from ...simulation.runner.checkpoints import Columns, Folder, backend_to_resume
from ...simulation.runner.ranks import own_device
from ...tensors import CPU, Reals, send
from ..detections import LEVEL, Comparison, Detections, empty_columns, run_methods
from ..laws import DistanceLaw, Form, as_law
from .centrality import log_steps
from .estimators import Method, log_priors, log_scores
from .growth import check_growth, first_holders, grow, open_slots
from .trees import Trees

_NODES_A_BATCH = {True: 2**17, False: 2**23}  # on the CPU, whose cache must hold them, and off it
_NODES_A_CALL = 2**24  # of the whole-trial kernel, between which progress is shown
_COUNTS = "rank", "hops", "distance", "protected", "set_size"  # as `TreeTrials` gives them
_FLOAT32_TIE = 1e-3


def monte_carlo(
    degree: int = 3,
    size: int = 500,
    distance: DistanceLaw | None = None,
    *,
    method: Method = "map",
    **options: Any,
) -> Detections:
    """Estimate how often one estimator finds the source on the regular tree.

    Args:
        degree: The number of neighbours of every node.
        size: The number of nodes in a snapshot.
        distance: The law of the hops to the protector. By default there is no protector.
        method: The estimator, as for `tree.locate`.
        **options: Any other arguments of `tree.compare`, such as `trials`.

    Returns:
        The source's rank and the error in each trial, and their summary.

    Examples:
        >>> from gpu_cascade import Zipf
        >>> result = monte_carlo(degree=3, size=500, distance=Zipf(1.0, 50), trials=2000)
        >>> 0.4 < result.detection_rate < 0.5
        True
    """
    return compare(degree, size, distance, methods=[method], **options)[method]


def compare(
    degree: int = 3,
    size: int = 500,
    distance: DistanceLaw | None = None,
    *,
    methods: Iterable[Method] = ("map", "ml"),
    assumed: DistanceLaw | None = None,
    form: Form = "shell",
    trials: int = 10_000,
    seed: int = 0,
    batch_size: int | None = None,
    device: torch.device | str | None = None,
    backend: Backend = "auto",
    checkpoint: Folder | None = None,
    distributed: bool = True,
    progress: bool = True,
) -> Comparison:
    """Run several estimators on the same snapshots, which are those of `tree.spread`.

    Snapshots in which the protector was not reached are kept.

    Args:
        degree: The number of neighbours of every node.
        size: The number of nodes in a snapshot.
        distance: The law of the hops to the protector. By default there is no protector.
        methods: The estimators, as for `tree.locate`.
        assumed: The law that the estimators believe. By default, the true one.
        form: "shell" shares the probability of a distance among the nodes that far away; "paper"
            gives it to each of them, as Choi et al. do.
        trials: The number of rumors.
        seed: A whole number from which all the randomness follows.
        batch_size: How many trials advance together. By default, as many as suit the memory.
        device: Where to compute. By default, CUDA if there is a card, and otherwise the CPU.
        backend: "numba", "triton" or "torch"; "auto" picks by device.
        checkpoint: A folder that saves finished trials, so that a rerun does only the others.
        distributed: Whether the ranks under torchrun share the trials.
        progress: Whether to show a progress bar, if standard error is a terminal.

    Returns:
        A dict from each method to its `Detections`. Its `table()` compares them.

    Examples:
        >>> from gpu_cascade import Zipf
        >>> results = compare(3, 200, Zipf(1.0, 50), trials=2000)
        >>> results["map"].detection_rate > results["ml"].detection_rate
        True
    """
    place, names = own_device(device), some_of("method", methods, Method)
    if batch_size is None:
        batch_size = max(_NODES_A_BATCH[place == CPU] // whole_number("size", size, 1), 1)
    batch = min(whole_number("batch_size", batch_size, 1), whole_number("trials", trials, 1))
    degree, size = check_growth(degree, size, batch, place)
    assumed = distance if assumed is None else as_law("assumed", assumed)
    model = degree, size, distance, assumed, one_of("form", form, Form), names
    backend = backend_to_resume(checkpoint, backend, place)
    experiment = _Experiment(*model, seed, place, kernels.resolve(backend, place), batch)
    return run_methods(experiment, names, trials, Sharing(checkpoint, distributed, progress))


@dataclass
class _Experiment:
    degree: int
    size: int
    distance: DistanceLaw | None
    assumed: DistanceLaw | None
    form: Form
    methods: list[Method]
    seed: int
    device: torch.device
    backend: Backend
    batch: int

    def settings(self) -> dict[str, object]:
        return {"experiment": "tree"} | vars(self) | {"device": self.device.type, "batch": None}

    def columns(self, trials: int) -> Columns:
        return empty_columns(trials, {name: name != "map-learnt" for name in self.methods})

    def batch_size(self) -> int:
        return self.batch

    def run(self, trials: range, out: Columns, report: Callable[[int], None]) -> None:
        run_whole = kernels.pick(self.backend, self.device).tree_trials
        if run_whole is None or (priors := self._priors()) is None:
            return self._run_in_batches(trials, out, report)
        steps, law = torch.arange(self.size), self.distance
        tables = open_slots(self.degree, steps), first_holders(self.degree, steps)
        slots, holders, gains = (x.numpy() for x in (*tables, log_steps(self.size, CPU)[1]))
        rising = np.empty(0) if law is None else as_law("distance", law).running_sums()
        at_once = max(_NODES_A_CALL // self.size, torch.get_num_threads())
        for start in range(0, len(trials), at_once):
            own = trials[rows := slice(start, start + at_once)]
            numbers = skip(seed_key(self.seed), own.start), len(own)
            job = TreeTrials(*numbers, slots, holders, gains, rising, priors, LEVEL, TIE)
            for method, counts, chances in zip(self.methods, *run_whole(job), strict=True):
                for name, values in [*zip(_COUNTS, counts, strict=True), ("probability", chances)]:
                    out[f"{method}.{name}"][rows] = values
            report(len(own))

    def _priors(self) -> Reals | None:
        """Each method's log prior by hops, unless one learns it, or lacks its protector."""
        if "map-learnt" in self.methods or (self.assumed is not None and self.distance is None):
            return None
        if self.assumed is None or "map" not in self.methods:
            return np.zeros((len(self.methods), 1))
        law = as_law("distance", self.assumed)
        (priors,) = log_priors(law.log_probs(law.shells())[None], self.degree, self.form)
        return np.array([priors if x == "map" else np.zeros_like(priors) for x in self.methods])

    def _run_in_batches(self, trials: range, out: Columns, report: Callable[[int], None]) -> None:
        for start in range(0, len(trials), self.batch):
            rows = slice(start, start + self.batch)
            keys = trial_keys(self.seed, np.arange(trials[rows].start, trials[rows].stop))
            trees = grow(self.degree, self.size, self.distance, keys, self.device, self.backend)
            for method in self.methods:
                scores, _ = log_scores(trees, self.assumed, method, self.form)
                found = _judge(trees, scores, send(word(keys, TIES), self.device))
                if f"{method}.probability" in out:
                    found |= _certainty(scores)
                for name, values in found.items():
                    out[f"{method}.{name}"][rows] = values.cpu().numpy()
            report(len(keys))


def _judge(trees: Trees, scores: Tensor, words: Tensor) -> dict[str, Tensor]:
    """The source is node 0, so among nodes that tie it is the first until they are shuffled."""
    tie = TIE if scores.dtype == torch.float64 else _FLOAT32_TIE
    is_infected, own = ~trees.protected, scores[:, :1]
    better = (scores > own + tie).sum(1)
    level = ((scores >= own - tie) & is_infected).sum(1) - better
    best = ((scores >= scores.amax(1, keepdim=True) - tie) & is_infected).cumsum(1)
    estimate = torch.searchsorted(best, below(words[:, None], best[:, -1:]), right=True)
    depths = trees.kernels.path_sums(trees.parent, torch.ones_like(trees.parent))
    return {
        "rank": 1 + better + below(words, level),
        "hops": depths.gather(1, estimate)[:, 0] - 1,
        "distance": better * 0 if trees.distance is None else trees.distance[:, 0],
        "protected": trees.protected.sum(1),
    }


def _certainty(scores: Tensor) -> dict[str, Tensor]:
    log_probs = scores.log_softmax(1).nan_to_num(-torch.inf, neginf=-torch.inf)
    return {
        "probability": log_probs.amax(1).exp(),
        "set_size": credible_mask(log_probs, LEVEL).sum(1),
    }
