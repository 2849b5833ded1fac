"""Trials run until some rules end them: whole in a kernel, or else frame by frame."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from ..errors import InputError
from ..kernels.courses import ESTIMATE, MOST_RULES, TRACED, Ends, Job, Starts
from ..simulation.batches import Batches
from ..simulation.courses import noise_on
from ..simulation.simulator import Batch, Simulation
from ..tensors import may_hold
from ..tracking.posterior import Posterior
from .rules import Rule, Threshold, as_arrays, features, objective_of, threshold_of

Report = Callable[[int], None]


def _for_kernel(simulation: Simulation, rule: Rule) -> Threshold | None:
    has_kernel = simulation.kernels.trials and simulation.law
    return threshold_of(rule) if has_kernel and objective_of(rule) == "squared" else None


def groups(simulation: Simulation, rules: Sequence[Rule]) -> list[list[int]]:
    """The numbers of the rules that can share a pass, and still get the trials they have alone."""
    whole = [k for k, rule in enumerate(rules) if _for_kernel(simulation, rule)]
    found = [whole[first : first + MOST_RULES] for first in range(0, len(whole), MOST_RULES)]
    return list(filter(None, [*found, [k for k in range(len(rules)) if k not in whole]]))


class OutcomeRecorder:
    """Keeps each trial at each rule's stop, or else at its last frame, for one of the `groups`.

    With `keep`, it also sums each trial's `tolls`, or keeps a `trace` of every frame. Both are
    described at `Ends`, and are for a single rule.
    """

    def __init__(
        self,
        batches: Batches,
        rules: Sequence[Rule],
        starts: Starts,
        keep: Literal["tolls", "trace"] | None = None,
    ) -> None:
        self.batches, self.rules, self.starts, self.keep = batches, rules, starts, keep
        self.traces: dict[int, list[tuple[Tensor, ...]]] = defaultdict(list)
        """By frame, in pieces: which rows count, their trials, and the rows."""
        trials, ndim = starts.trials, batches.simulation.space.ndim
        self.ends = Ends(
            self._zeros(trials, dtype=torch.int32),
            self._zeros(trials, ndim, dtype=torch.int64),
            self._zeros(len(rules), trials, dtype=torch.bool),
            self._zeros(len(rules), trials, ESTIMATE + ndim),
            self._zeros(trials * (keep == "tolls")),
            self._zeros(0, 0, TRACED),
        )

    def _zeros(self, *shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
        if self.batches.device.type != "cpu":
            return torch.zeros(shape, dtype=dtype, device=self.batches.device)
        # Torch would fill them first, and wake its threads, which then spin beside ours.
        return torch.from_numpy(np.zeros(shape, str(dtype).removeprefix("torch.")))

    def run(self, report: Report = lambda _: None) -> Ends:
        if self._run_whole(report) < self.starts.trials:
            (places,) = (self.ends.frames == 0).nonzero(as_tuple=True)
            self.batches.run(self.starts, places, self._visit, report)
        return self.ends

    def _run_whole(self, report: Report) -> int:
        """Run trials in the kernel, on ever longer courses. Returns how many ended there."""
        simulation = self.batches.simulation
        thresholds = list(filter(None, (_for_kernel(simulation, rule) for rule in self.rules)))
        form, law = simulation.kernels.trials, simulation.law
        if not (form and law and len(thresholds) == len(self.rules)):
            return 0
        arrays = as_arrays(
            thresholds, simulation.clock.time, self.batches.horizon, simulation.device
        )
        ended, frames, most = 0, 0, arrays.last_frame + 1
        while ended < self.starts.trials:
            planned = simulation.planner.beyond(frames, most, form)
            if not (planned and (noise := noise_on(planned, law, simulation.space.shape))):
                break
            frames, ends = len(noise.steps), self.ends
            if self.keep == "trace":
                is_new = ends.frames == 0
                ends = ends._replace(trace=self._zeros(self.starts.trials, frames, TRACED))
            is_final = planned.is_final or frames < len(planned.ball_cells)
            job = Job(noise, simulation.priors, self.starts, arrays, ends, yields=not is_final)
            ended += form.run(planned.tables, job, report)
            if self.keep == "trace":
                self._keep_trace(ends, is_new)
            if is_final:
                break
        return ended

    def _keep_trace(self, ends: Ends, is_new: Tensor) -> None:
        (places,) = is_new.nonzero(as_tuple=True)
        for frame, rows in enumerate(ends.trace.unbind(1)):
            if len(places := places[ends.frames[places] > frame]):
                self.traces[frame].append((is_new[places], places, rows[places]))

    def _visit(self, posterior: Posterior, batch: Batch) -> Tensor:
        ends, places, stops = self.ends, batch.places, []
        is_last = posterior.time >= self.batches.horizon
        if batch.frames == 1:
            ends.sources.index_copy_(0, places, batch.sources)
        for rule, stopped, table in zip(self.rules, ends.stopped, ends.tables, strict=True):
            before, now = stopped.index_select(0, places), _decide(rule, posterior)
            stops.append(before | now)
            if is_last or may_hold(now):
                kept = table.index_select(0, places)
                table.index_copy_(0, places, kept.where(before[:, None], _rows(rule, posterior)))
                stopped.index_copy_(0, places, stops[-1])
        if self.keep == "tolls" and not is_last:
            ends.tolls.index_add_(0, places, posterior.next_affected * ~stops[0])
        if self.keep == "trace":
            found = features(posterior, objective_of(self.rules[0])).view(torch.float32)
            rows = torch.column_stack([found, posterior.next_affected])
            self.traces[batch.frames - 1].append((batch.alive, places, rows))
        return reduce(Tensor.logical_and, stops)


def _decide(rule: Rule, posterior: Posterior) -> Tensor:
    stop, wanted = rule(posterior), (torch.bool, posterior.batch_shape)
    if not isinstance(stop, Tensor) or (stop.dtype, stop.shape) != wanted:
        raise InputError(f"a rule must return one bool a trial, as a tensor; got {stop!r}")
    return stop.to(posterior.device)


def _rows(rule: Rule, posterior: Posterior) -> Tensor:
    """The scalars and the estimate, if the trials were to end now."""
    objective = objective_of(rule)
    if hasattr(rule, "estimate"):
        estimate = torch.as_tensor(rule.estimate(posterior))
        judged = estimate if objective == "squared" else (estimate + 0.5).floor()
        loss = posterior.expected_loss(objective, judged)
    else:
        estimate, loss = posterior.estimate(objective), posterior.expected_loss(objective)
    times = torch.full_like(loss, posterior.time)
    return torch.column_stack([times, posterior.variance, loss, 0 * times, estimate.to(loss)])
