"""Monte Carlo over many sources of a cascade."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Unpack

import torch

from ..errors import HorizonWarning, InputError, whole_number
from ..kernels import Backend
from ..kernels.limits import require_memory
from ..model.signals import SignalLike
from ..model.spaces.space import Space, as_space
from ..simulation.comparisons import part_of
from ..simulation.problem import Problem, RunOptions
from ..simulation.runner import Tally, run_trials
from ..simulation.runner.checkpoints import Columns, Folder
from ..simulation.totals import Totals
from ..tensors import Array
from . import ConfidenceRule, FixedTime, OptimalRule, VarianceRule
from .base import for_space
from .outcomes import OutcomeRecorder, groups
from .results import Comparison, Trials, empty_columns, write_columns
from .rules import Rule, objective_of

_RESULT_BYTES = 160  # a trial, with the temporaries of a summary


def monte_carlo(
    space: Space,
    signal: SignalLike,
    rule: Rule | None = None,
    prior: Array | None = None,
    *,
    trials: int = 10_000,
    seed: int = 0,
    horizon: int | None = None,
    batch_size: int | None = None,
    device: torch.device | str | None = None,
    backend: Backend = "auto",
    checkpoint: Folder | None = None,
    distributed: bool = True,
    progress: bool = True,
    keep: int | None = None,
) -> Trials:
    """Draw sources from the prior, and track each cascade until a rule stops it.

    On one kind of device and backend, a trial depends only on the seed and its number.

    Args:
        space: The sites, such as a `Lattice`.
        signal: The laws of a reading before and after arrival, or a pair of torch distributions.
        rule: When to stop. By default, `stopping.VarianceRule()`.
        prior: A mask or weights over the sites, of shape [*lattice]. By default, uniform.
        trials: The number of cascades.
        seed: A whole number from which all the randomness follows.
        horizon: The last time that is read. By default it is the space's diameter, after which
            frames tell nothing more, or a fixed rule's later time.
        batch_size: How many trials advance together. By default, as many as suit the memory.
        device: Where to compute. By default, CUDA if there is a card, and otherwise the CPU.
        backend: "numba", "triton" or "torch"; "auto" picks by device.
        checkpoint: A folder that saves finished trials, so that a rerun does only the others.
        distributed: Whether the ranks under torchrun share the trials.
        progress: Whether to show a progress bar, if standard error is a terminal.
        keep: How many of the first trials to return, so that memory does not grow with `trials`.
            The length, risk and summary are still those of all. By default, all.

    Returns:
        Each trial's source, estimate, stop time and costs, and their summary.

    Examples:
        >>> from gpu_cascade import Gaussian, Lattice
        >>> space = Lattice((61, 61))
        >>> result = monte_carlo(space, Gaussian(0, 1), prior=space.ball((30, 30), 10), trials=500)
        >>> result.source.shape, result.unfinished
        (torch.Size([500, 2]), 0)
    """
    rules = [for_space(VarianceRule() if rule is None else rule, as_space(space))]
    options = seed, batch_size, device, backend, checkpoint, distributed, progress
    problem = Problem(space, signal, prior, _horizon(space, rules, horizon), *options)
    return run_rules(problem, rules, trials, keep)[0]


def compare[Label](
    space: Space,
    signal: SignalLike,
    rules: Mapping[Label, Rule],
    prior: Array | None = None,
    *,
    trials: int = 10_000,
    horizon: int | None = None,
    **options: Unpack[RunOptions],
) -> Comparison[Label]:
    """Run `monte_carlo` for several rules on the same cascades.

    Args:
        space: The sites, such as a `Lattice`.
        signal: The laws of a reading before and after arrival, or a pair of torch distributions.
        rules: A dict from labels to stopping rules.
        prior: A mask or weights over the sites, of shape [*lattice]. By default, uniform.
        trials: The number of cascades.
        horizon: The last time that is read, as for `monte_carlo`.
        **options: Any of `seed`, `batch_size`, `device`, `backend`, `checkpoint`, `distributed` and
            `progress`, as for `monte_carlo`.

    Returns:
        A dict from the labels to each rule's `Trials`. Its `table()` compares their risks.

    Examples:
        >>> from gpu_cascade import Gaussian, Lattice
        >>> rules = {"T+": VarianceRule(), "tight": VarianceRule(tight=True)}
        >>> results = compare(Lattice(201), Gaussian(0, 2), rules, trials=100)
        >>> (results["tight"].stop_time <= results["T+"].stop_time).all()
        tensor(True)
    """
    if not (isinstance(rules, Mapping) and rules):
        raise InputError(f"rules must be a dict from labels to rules, got {rules!r}")
    chosen = [for_space(rule, as_space(space)) for rule in rules.values()]
    problem = Problem(space, signal, prior, _horizon(space, chosen, horizon), **options)
    return Comparison(zip(rules, run_rules(problem, chosen, trials), strict=True))


def _horizon(space: Space, rules: Sequence[Rule], horizon: int | None) -> int:
    times = [rule.time for rule in rules if isinstance(rule, FixedTime)]
    return max([space.diameter, *times]) if horizon is None else horizon


def run_rules(
    problem: Problem, rules: Sequence[Rule], trials: int, keep: int | None = None
) -> list[Trials]:
    """The trials of each rule. `keep` is for a single rule."""
    trials, tally = whole_number("trials", trials, 1), None
    kept = trials if keep is None else min(whole_number("keep", keep, 1), trials)
    require_memory(f"the results of {kept:,} trials", _RESULT_BYTES * kept * len(rules))
    for rule in rules:
        if isinstance(rule, OptimalRule):
            rule.check(problem.model())

    def result_of(columns: Columns, number: int = 0) -> Trials:
        rule, arrays = rules[number], part_of(columns, number)
        within = rule.distance if isinstance(rule, ConfidenceRule) else None
        cost, objective = float(rule.site_cost), objective_of(rule)
        tensors = {name: torch.from_numpy(array) for name, array in arrays.items()}
        return Trials(cost, objective, problem.horizon, **tensors, within=within, whole_run=None)

    if kept < trials:
        tally = Tally(kept, lambda columns: result_of(columns).samples(), Totals())
    columns = run_trials(_Experiment(problem, rules), trials, problem.sharing, tally)
    results = [result_of(columns, number) for number in range(len(rules))]
    if tally:
        results = [replace(results[0], whole_run=(trials, tally.totals))]
    for result in results:
        if result.unfinished:
            warnings.warn(
                f"{result.unfinished:,} of {trials:,} trials had not stopped at the horizon, time "
                f"{problem.horizon}; their results are those at that time, and `stopped` marks "
                "the others",
                HorizonWarning,
                stacklevel=3,
            )
    return results


@dataclass
class _Experiment:
    problem: Problem
    rules: Sequence[Rule]

    def settings(self) -> dict[str, object]:
        rules = {f"rule {k}" if k else "rule": rule for k, rule in enumerate(self.rules)}
        return {"experiment": "lattice"} | self.problem.settings() | rules

    def columns(self, trials: int) -> Columns:
        return {
            f"{number}.{name}": column
            for number in range(len(self.rules))
            for name, column in empty_columns(trials, self.problem.space).items()
        }

    def batch_size(self) -> int:
        return self.problem.batches.first_size()

    def run(self, trials: range, out: Columns, report: Callable[[int], None]) -> None:
        batches, starts = self.problem.batches, self.problem.starts(trials)
        for group in (passes := groups(batches.simulation, self.rules)):
            recorder = OutcomeRecorder(batches, [self.rules[number] for number in group], starts)
            ends = recorder.run(report) if group is passes[-1] else recorder.run()
            for place, number in enumerate(group):
                write_columns(ends, place, self.problem.space, part_of(out, number))
