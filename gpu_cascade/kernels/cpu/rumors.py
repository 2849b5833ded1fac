"""Whole trials of a rumor on the regular tree: grown, scored and judged within a thread's cache.

`tree.growth` describes the slots, and `specs.TreeTrials` the job.
"""

from functools import partial
from math import inf
from typing import Any

import numpy as np

from ...tensors import Integers, Reals
from ..keys import DISTANCE, SLOTS, TIES
from ..specs import TreeTrials
from ..threads import share
from .elementary import exp
from .noise import below, count_up_to, word
from .simd.access import load, store
from .simd.arithmetic import lane_sum, larger, largest_lane, vector
from .simd.core import LANES, inline, kernel, routine

_NODE_CELLS = 16  # of a light kernel, that take as long as one node


def tree_trials(job: TreeTrials) -> tuple[Any, Any]:
    size, methods = len(job.open_slots), len(job.priors)
    counts = np.empty((methods, 5, job.trials), np.int32)
    chances = np.empty((methods, job.trials), np.float32)
    work, workspace = _NODE_CELLS * size * methods * job.trials, partial(_make_workspace, job)
    share(job.trials, work, _run_trials, job, counts, chances, workspace=workspace)
    return counts, chances


def _make_workspace(job: TreeTrials) -> tuple[Any, ...]:
    """The slots' holders; five whole numbers for each node; its log R, score and mass."""
    size = len(job.open_slots)
    reals = np.full((3, size + -size % LANES), -inf)
    return job.first_holders.copy(), np.empty((5, size), np.uint32), reals


@routine
def _grow(job: Any, key: int, apart: int, holders: Integers, nodes: Any, logs: Reals) -> int:
    """Leaves log R, up to a constant, with -inf for protected nodes. Returns their number."""
    slots, parents, hops, sizes, depths = nodes[0], nodes[1], nodes[2], nodes[3], nodes[4]
    slots[0] = depths[0] = holders[0] = 0
    hops[0], sizes[0], logs[0], left = apart, 1, 0, apart
    for node in range(np.uintp(1), np.uintp(len(slots))):
        slot = slots[node] = np.uint32(below(word(key, np.intp(node)), job.open_slots[node]))
        parent = parents[node] = np.uint32(holders[slot])
        is_nearer = (slot == 0) & (left > 0)
        holders[slot], sizes[node], left = node, 1, left - is_nearer
        hops[node], depths[node] = hops[parent] + 1 - 2 * is_nearer, depths[parent] + 1
    for node in range(len(slots) - 1, 0, -1):
        at = np.uintp(node)
        sizes[parents[at]] += sizes[at]
        holders[slots[at]] = job.first_holders[slots[at]]
    protected = 0
    for node in range(np.uintp(1), np.uintp(len(slots))):
        value = logs[parents[node]] + job.steps[sizes[node]] if hops[node] else -inf
        logs[node], protected = value, protected + (value == -inf)
    return protected


@routine
def _least_needed(masses: Reals, count: int, spare: float) -> float:
    """The least mass that cannot be left out if up to `spare` may be, lightest first."""
    least = inf
    while count:
        pivot, lighter = masses[count >> 1], 0.0
        for mass in masses[:count]:
            lighter += mass * (mass <= pivot)
        is_needed, kept = lighter > spare, 0
        least, spare = (pivot, spare) if is_needed else (least, spare - lighter)
        for mass in masses[:count]:
            masses[np.uintp(kept)] = mass
            kept += mass < pivot if is_needed else mass > pivot
        count = kept
    return least


@routine
def _certainty(scores: Reals, size: int, peak: float, job: Any, masses: Reals) -> Any:
    """The probability of the best node, and the size of the credible set."""
    if peak == -inf:
        return 0.0, size
    sums = vector(0, masses)
    for k in range(0, len(scores), LANES):
        found = exp(load(scores, k) - peak)
        store(masses, k, found)
        sums += found
    total, count, left_out = lane_sum(sums), 0, 0.0
    spare = (1 - job.level) * total
    for mass in masses[:size]:  # the light ones cannot add up to what may be left out
        is_heavy, masses[np.uintp(count)] = mass * size > spare, mass
        count, left_out = count + is_heavy, left_out + mass * (not is_heavy)
    cut, held = peak + np.log(_least_needed(masses, count, spare - left_out)) - job.tie, 0
    for node in range(size):
        held += scores[node] >= cut
    return 1 / total, held


@inline
def _judge(scores: Reals, logs: Reals, size: int, tie: float, choice: int) -> Any:
    """The peak, the source's rank and the estimate, with ties broken by a random word."""
    peaks = load(scores, 0)
    for k in range(LANES, len(scores), LANES):
        peaks = larger(load(scores, k), peaks)
    peak, own, better, level, best = largest_lane(peaks), scores[0], 0, 0, 0
    for node in range(size):
        is_infected = logs[node] > -inf
        better += scores[node] > own + tie
        level += (scores[node] >= own - tie) & is_infected
        best += (scores[node] >= peak - tie) & is_infected
    estimate, passed = -1, below(choice, best)
    while passed >= 0:
        estimate += 1
        passed -= (scores[estimate] >= peak - tie) & (logs[estimate] > -inf)
    return peak, 1 + better + below(choice, level - better), estimate


@kernel
def _run_trials(
    first: int, last: int, job: Any, counts: Any, chances: Reals, workspace: Any
) -> None:
    (holders, nodes, reals), size, rising = workspace, len(job.open_slots), job.rising
    logs, scores, hops, last_shell = reals[0], reals[1], nodes[2], job.priors.shape[1] - 1
    for trial in range(first, last):
        key, apart = word(job.key, trial), 0
        if len(rising):
            level = below(word(key, np.intp(DISTANCE)), np.int64(2**53)) * 2.0**-53
            apart = count_up_to(rising, level * rising[-1]) + 1
        protected = _grow(job, word(key, np.intp(SLOTS)), apart, holders, nodes, logs)
        for method, priors in enumerate(job.priors):
            for node in range(size):
                scores[node] = logs[node] + priors[np.uintp(min(hops[node], last_shell))]
            peak, rank, estimate = _judge(scores, logs, size, job.tie, word(key, np.intp(TIES)))
            chances[method, trial], held = _certainty(scores, size, peak, job, reals[2])
            out = counts[method]
            out[0, trial], out[1, trial], out[2, trial] = rank, nodes[4, estimate], apart
            out[3, trial], out[4, trial] = protected, held
