"""Whole trials: each thread takes one from a queue, and runs it to its stop without Python.

`courses.WholeTrials` describes the functions that Python calls.
"""

from collections.abc import Callable
from threading import Lock
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from ...tensors import Integers, Reals
from ..courses import (
    AFFECTED,
    AHEAD,
    BINS,
    EARLIEST,
    ESTIMATE,
    FIRST_STAGE,
    LATEST,
    LOSS,
    STAGES,
    TIME,
    VARIANCE,
    Course,
    Ends,
    Job,
    Starts,
    Thresholds,
)
from ..keys import SOURCE_WORD
from ..regions import Region, in_three_axes
from ..specs import Balls
from ..threads import thread_count, together
from . import frames, slots, tori
from .noise import below, count_up_to, word
from .simd.access import fetch_and_add
from .simd.core import LANES, inline, kernel, routine
from .weights import weighted_sum

_CELLS_A_CALL = 2**26  # Python sees an interrupt, and shows progress, only between calls
_FRAME_CELLS = 512  # a frame's fixed cost
_MOST_TAKEN = 16  # trials at once, so that threads seldom write to one cache line


class Plan(NamedTuple):
    frames: frames.Plan
    slots: slots.Slots
    edges: NDArray[np.float32]
    shortfalls: NDArray[np.float32]  # in slots


def table_bytes(window: Region, candidates: Region, balls: Balls) -> int | None:
    return 2 * window.size + 64 * len(window.runs) if frames.fits(balls) else None


def plan(course: Course) -> Plan:
    periods = course.periods if course.candidates.reaches_round(course.periods) else ()
    laid_out = slots.lay_out(course.candidates, in_three_axes(periods, 0))
    balls = list(map(course.balls, range(len(course.radii))))
    return Plan(
        frames.plan(course.windows, balls, course.periods, laid_out.runs),
        laid_out,
        course.edges.numpy(),
        slots.spread(laid_out, course.shortfalls.numpy(), 0),
    )


def _arrays(parts: Any) -> Any:
    return parts._make([part.numpy() if type(part) is Tensor else part for part in parts])


def run(plan: Plan, job: Job, report: Callable[[int], None]) -> int:
    (law, terms, steps), count = job.noise, job.starts.trials
    noise = terms.numpy(), int(law.family), law.limit, steps.numpy()
    weights, cumulative = _arrays(job.priors)
    priors = slots.spread(plan.slots, weights, -np.inf), cumulative
    arrays = noise, priors, *map(_arrays, (job.starts, job.thresholds, job.ends))
    threads = min(thread_count(4 * count * (plan.frames.workspace[0] + _FRAME_CELLS)), count)
    taken, queue = min(count // (64 * threads) + 1, _MOST_TAKEN), np.zeros(1, np.int64)
    ended, reporting = list[int](), Lock()

    def work() -> None:
        workspace = (
            frames.make_workspace(plan.frames, law),
            slots.make_workspace(plan.slots),
            np.empty((2, 3)),
        )
        while queue[0] < count:
            ended.append(done := _run_trials(plan, *arrays, queue, taken, job.yields, workspace))
            with reporting:
                report(done)

    together(threads, work, lambda: queue.fill(count))
    return sum(ended)


@inline
def _draw_source(key: int, cumulative: Integers, laid_out: slots.Slots, source: Any) -> int:
    """Returns its slot."""
    pick = below(word(key, np.intp(SOURCE_WORD)), cumulative[-1])
    place = laid_out.places[count_up_to(cumulative, pick)]
    for axis in range(3):
        source[axis] = laid_out.corners[place // LANES, axis] + (axis == 2) * (place % LANES)
    return place


@routine
def _edge(plan: Plan, frame: int, weights: Reals, peak: float, total: float) -> Any:
    """E|∂N| at a frame."""
    least, most = plan.edges[frame, 0], plan.edges[frame, 1]
    if least == most:
        return most
    return np.float32(
        max(most - weighted_sum(weights, peak, plan.shortfalls[frame]) / total, least)
    )


@inline
def _bin(feature: Any, bins: Integers, which: int, count: int) -> int:
    return min(
        max((np.float32(feature).view(np.int32) - bins[which]) // bins[2 + which], 0), count - 1
    )


@inline
def _stops(plan: Any, thresholds: Any, number: int, frame: int, posterior: Any) -> bool:
    rule, (weights, peak, total, variance) = thresholds.rules[number], posterior
    if not rule[EARLIEST] <= frame < rule[LATEST]:
        return frame >= rule[LATEST]
    loss = np.float32(variance)
    if frame < rule[STAGES]:
        stage = rule[FIRST_STAGE] + frame
        bins = thresholds.bins[stage]
        cell = _bin(loss, bins, 0, BINS[0]) * BINS[1] + _bin(1 / total, bins, 1, BINS[1])
        loss -= thresholds.costs[stage, cell]
    sites, edge = loss / thresholds.site_costs[number], frame + rule[AHEAD]
    if not plan.edges[edge, 0] < sites <= plan.edges[edge, 1]:  # the bounds decide
        return sites <= plan.edges[edge, 0]
    return sites <= _edge(plan, edge, weights, peak, total)


@inline
def _run_trial(
    plan: Plan,
    noise: Any,
    key: int,
    priors: Any,
    thresholds: Thresholds,
    ends: Ends,
    trial: int,
    workspace: Any,
) -> int:
    """Returns the frames that it read, or 0 if it outran the course."""
    (terms, family, limit, steps), (work, sums, points) = noise, workspace
    source, mean, weights, ndim = points[0], points[1], sums[0], ends.sources.shape[1]
    going, peak, tolls = (1 << len(thresholds.rules)) - 1, np.float64(0), np.float64(0)
    (prior, cumulative), affected = priors, 0
    place = _draw_source(key, cumulative, plan.slots, source)
    site = int(source[0]), int(source[1]), int(source[2])
    for frame in range(len(steps)):
        random = key, site, frame, (terms[min(frame, len(terms) - 1)], family, limit)
        base, step = weights if frame else prior, np.float64(steps[frame])
        frames.add_frame(plan.frames, frame, random, step, base, peak, weights, work)
        shortfall = plan.shortfalls[frame, place] if len(plan.shortfalls) else 0
        affected += int(plan.edges[frame, 1] - shortfall)
        peak = np.float64(slots.find_peak(weights))
        if plan.slots.periods[2]:
            torus = plan.slots.runs, plan.slots.outline, plan.slots.periods
            total, variance = tori.moments(weights, peak, torus, weights, sums[1], mean)
        else:
            total, variance = slots.moments_about(weights, peak, plan.slots.corners, source, mean)

        for rule in range(len(thresholds.rules)):
            if not going >> rule & 1:
                continue
            stops = _stops(plan, thresholds, rule, frame, (weights, peak, total, variance))
            if stops or frame >= thresholds.last_frame:
                going, row = going ^ 1 << rule, ends.tables[rule, trial]
                ends.stopped[rule, trial], row[TIME] = stops, thresholds.first_time + frame
                row[VARIANCE], row[LOSS], row[AFFECTED] = variance, variance, affected
                for axis in range(ndim):
                    row[ESTIMATE + axis] = mean[3 - ndim + axis]
        if len(ends.trace) or (going and len(ends.tolls)):
            toll = _edge(plan, frame + 1, weights, peak, total)
            tolls += toll if going else 0
            if len(ends.trace):
                row = ends.trace[trial, frame]
                row[0], row[1], row[2] = variance, 1 / total, toll
        if not going:
            for axis in range(ndim):
                ends.sources[trial, axis] = site[3 - ndim + axis]
            if len(ends.tolls):
                ends.tolls[trial] = tolls
            return frame + 1
    return 0


@kernel
def _run_trials(
    plan: Plan,
    noise: Any,
    priors: Any,
    starts: Starts,
    thresholds: Thresholds,
    ends: Ends,
    queue: Integers,
    taken: int,
    yields: bool,
    workspace: Any,
) -> int:
    """Take trials from the queue for a while. Returns how many ended."""
    (weights, cumulative), ended, cells = priors, 0, 0
    while cells < _CELLS_A_CALL:
        first = fetch_and_add(queue, taken)
        if first >= starts.trials:
            break
        for trial in range(first, min(first + taken, starts.trials)):
            if ends.frames[trial]:
                continue
            row = count_up_to(starts.bounds, trial) - 1
            key = word(starts.keys[row], trial - starts.bounds[row])
            prior = weights[row], cumulative[row]
            read = _run_trial(plan, noise, key, prior, thresholds, ends, trial, workspace)
            if yields and not read:
                fetch_and_add(queue, starts.trials)
                return ended
            ends.frames[trial], ended = read, ended + (read > 0)
            cells += (read or len(plan.edges)) * (plan.frames.workspace[0] + _FRAME_CELLS)
    return ended
