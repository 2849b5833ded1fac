"""Whole trials in one launch: each program takes one from a queue, and runs it to its stop.

`courses.WholeTrials` describes the functions that Python calls.
"""

from collections.abc import Callable
from typing import NamedTuple, cast

import numpy as np
import torch
import triton
import triton.language as tl
from torch import Tensor

from ...tensors import send
from .. import courses, keys
from ..courses import Course, Job
from ..limits import free_memory
from ..regions import Region, in_three_axes
from ..specs import Balls
from . import frames, plans, posteriors
from .geometry import constants
from .launch import REGISTERS, kernel, launch, resident_programs
from .noise import word

_MOST_SCRATCH = 2**23  # cells; beyond this, a few programs would each do too much alone
_LARGE = 2**14  # candidates, from which a program has more warps
_CELLS_A_LAUNCH = 2**34  # the host sees an interrupt, and shows progress, only between launches
_SOURCE_WORD = tl.constexpr(keys.SOURCE_WORD)
_TIME, _VARIANCE, _LOSS, _AFFECTED, _ESTIMATE, _TRACED = (
    tl.constexpr(getattr(courses, name))
    for name in ("TIME", "VARIANCE", "LOSS", "AFFECTED", "ESTIMATE", "TRACED")
)


class Plan(NamedTuple):
    course: Course
    frames: frames.Tables
    points: Tensor  # int32 [3, candidates], counted from the corner of their box
    slices: Tensor | None  # for the marginals, if the candidates reach round a torus


def table_bytes(window: Region, candidates: Region, balls: Balls) -> int | None:
    found = plans.plan(balls, candidates.size)
    if not found or (1 + len(found.edges)) * found.length > _MOST_SCRATCH:
        return None
    return 4 * (3 * window.size + found.length)


def plan(course: Course) -> Plan:
    candidates, device = course.candidates, course.edges.device
    chosen = [plans.plan(course.balls(k), candidates.size) for k in range(len(course.radii))]
    points = (candidates.points - candidates.outline[0, :, None]).astype(np.int32, "C")
    wraps = candidates.reaches_round(course.periods)
    slices = send(posteriors.slices_of(candidates), device) if wraps else None
    tables = frames.tables(course, cast(list[plans.Plan], chosen), device)
    return Plan(course, tables, send(points, device), slices)


def run(plan: Plan, job: Job, report: Callable[[int], None]) -> int:
    (law, terms, steps), candidates, trials = job.noise, plan.course.candidates, job.starts.trials
    device, size, scratch = steps.device, candidates.size, plan.frames.scratch
    warps = 4 if size < _LARGE else 8  # never by the trials, since it sets the order of sums
    fitting = max(free_memory(device) // (16 * (scratch + size)), 1)
    programs = min(resident_programs(device, warps), fitting, trials)
    workspace = (
        torch.empty(programs, scratch, dtype=torch.int32, device=device),
        torch.empty(programs, size, dtype=torch.float32, device=device),
        torch.empty(programs, max(candidates.shape), dtype=torch.float64, device=device),
    )
    tolls, trace = (each if len(each) else None for each in job.ends[4:])
    arguments = (
        *(plan.frames.numbers, plan.points, size, candidates.table("outline", device), plan.slices),
        constants(tuple(in_three_axes(plan.course.periods, 0)), device),
        *(plan.course.edges, plan.course.shortfalls),
        *(terms, len(terms), terms.shape[2], law.limit, steps, len(steps)),
        *(*job.priors, job.starts.keys, job.starts.bounds, len(job.starts.keys), trials),
        *(*job.thresholds, len(job.thresholds.rules), *job.ends[:4], tolls, trace),
        *(*workspace, scratch, plan.frames.cells, max(candidates.shape), int(job.yields)),
        *(int(law.family), law.has_wide, terms.shape[2] > 1, len(candidates.shape) == 3, warps),
    )
    ended, at_once = 0, max(_CELLS_A_LAUNCH // (len(steps) * scratch), 8 * programs)
    for first in range(0, trials, at_once):
        stop = min(first + at_once, trials)
        queue = send(np.array([first, 0, 0], np.int32), device)
        launch(run_trials, programs, queue, stop, *arguments, warps=warps, registers=REGISTERS)
        _, done, outran = queue.tolist()
        ended += done
        report(done)
        if outran and job.yields:
            break
    return ended


@triton.jit
def _count_up_to(rising: tl.tensor, size: tl.tensor, value: tl.tensor) -> tl.tensor:
    """`searchsorted` from the right."""
    low = size * 0
    while size > 1:
        half = size >> 1
        low += tl.where(tl.load(rising + low + half - 1) <= value, half, 0)
        size -= half
    return low + (tl.load(rising + low) <= value).to(tl.int32)


@kernel
def run_trials(
    queue: tl.tensor,  # the next trial, how many have ended, and how many outran the course
    stop: tl.tensor,
    numbers: tl.tensor,
    points: tl.tensor,
    count: tl.tensor,
    outline: tl.tensor,
    slices: tl.tensor,
    periods: tl.tensor,
    edges: tl.tensor,
    shortfalls: tl.tensor,
    terms: tl.tensor,
    windows: tl.tensor,
    columns: tl.tensor,
    limit: tl.tensor,
    steps: tl.tensor,
    frame_count: tl.tensor,
    priors: tl.tensor,
    cumulative: tl.tensor,
    row_keys: tl.tensor,
    bounds: tl.tensor,
    row_count: tl.tensor,
    trials: tl.tensor,
    rules: tl.tensor,
    site_costs: tl.tensor,
    bins: tl.tensor,
    costs: tl.tensor,
    first_time: tl.tensor,
    last_frame: tl.tensor,
    rule_count: tl.tensor,
    frames_read: tl.tensor,
    sources: tl.tensor,
    stopped: tl.tensor,
    tables: tl.tensor,
    tolls: tl.tensor,
    trace: tl.tensor,
    scratch: tl.tensor,
    weights: tl.tensor,
    marginal: tl.tensor,
    scratch_size: tl.tensor,
    digit_count: tl.tensor,
    longest_side: tl.tensor,
    yields: tl.tensor,
    FAMILY: tl.constexpr,
    HAS_WIDE: tl.constexpr,
    PER_CELL: tl.constexpr,
    SOLID: tl.constexpr,
    WARPS: tl.constexpr,
) -> None:
    """The arguments are the fields of `Plan` and of `courses.Job`, then each program's scratch."""
    NDIM: tl.constexpr = 3 if SOLID else 2
    SIZE: tl.constexpr = 4 * 32 * WARPS
    own = tl.program_id(0).to(tl.int64)
    digits, weights = scratch + own * scratch_size, weights + own * count
    streams, marginal = digits + digit_count, marginal + own * longest_side
    shells, thresholds = (edges, shortfalls), (rules, site_costs, bins, costs)
    corner = tl.load(outline), tl.load(outline + 1), tl.load(outline + 2)

    trial = tl.atomic_add(queue, 1, sem="relaxed").to(tl.int64)
    while trial < stop:
        row = (_count_up_to(bounds, row_count + 1, trial) - 1).to(tl.int64)
        key = word(
            tl.load(row_keys + row).to(tl.uint64, bitcast=True), trial - tl.load(bounds + row)
        )
        shares, pick = cumulative + row * count, word(key, trial * 0 + _SOURCE_WORD) << 1 >> 1
        place = _count_up_to(shares, count, pick.to(tl.int64) % tl.load(shares + count - 1))
        pivot = (
            tl.load(points + place),
            tl.load(points + count + place),
            tl.load(points + 2 * count + place),
        )
        source = corner[0] + pivot[0], corner[1] + pivot[1], corner[2] + pivot[2]

        is_new = tl.load(frames_read + trial) == 0
        going = (is_new.to(tl.int64) << rule_count) - is_new.to(tl.int64)
        frame, peak, affected, paid = count * 0, first_time * 0, first_time * 0, first_time * 0
        base = priors + row * count
        while (going != 0) & (frame < frame_count):
            plan, step = numbers + frame * frames.COLUMNS, tl.load(steps + frame)
            law = terms + tl.minimum(frame, windows - 1) * 7 * columns
            frames.draw(
                numbers, plan, word(key, frame), source, periods, law, columns, limit, 1 / step,
                digits, FAMILY, HAS_WIDE, PER_CELL, SOLID, SIZE,
            )  # fmt: skip
            frames.run_sums(numbers, plan, digits, streams, 32 * WARPS)
            peak = frames.add_balls(
                numbers, plan, streams, step, points, count, base, peak, weights, SOLID, SIZE // 2
            )
            base, most = weights, tl.load(edges + 2 * frame + 1)
            is_cut = tl.load(edges + 2 * frame) < most
            affected += most - tl.load(shortfalls + frame * count + place, is_cut, 0)

            if slices is None:
                total, variance, z, y, x = posteriors.moments_about(
                    weights, peak, points, count, pivot, SOLID, SIZE
                )
                z, y, x = z + corner[0], y + corner[1], x + corner[2]
            else:
                circle = weights, peak, slices, outline, periods, marginal
                total, variance, x = posteriors.on_circle(*circle, 2, SIZE)
                total, part, y = posteriors.on_circle(*circle, 1, SIZE)
                variance, z = variance + part, y
                if SOLID:
                    total, part, z = posteriors.on_circle(*circle, 0, SIZE)
                    variance += part

            posterior, rule = (weights, count, peak, total, variance), count * 0
            while rule < rule_count:
                if (going >> rule) & 1 != 0:
                    stops = posteriors.stops(posterior, shells, thresholds, rule, frame, SIZE)
                    if stops | (frame >= last_frame):
                        going ^= tl.full((), 1, tl.int64) << rule
                        entry = rule.to(tl.int64) * trials + trial
                        out = tables + entry * (_ESTIMATE + NDIM)
                        tl.store(stopped + entry, stops)
                        tl.store(out + _TIME, first_time + frame)
                        tl.store(out + _VARIANCE, variance)
                        tl.store(out + _LOSS, variance)
                        tl.store(out + _AFFECTED, affected)
                        for axis in tl.static_range(NDIM):
                            tl.store(out + _ESTIMATE + axis, (z, y, x)[3 - NDIM + axis])
                rule += 1
            if tolls is not None:  # noqa: SIM102 (only this test is made while compiling)
                if going != 0:
                    paid += posteriors.expected_edge(posterior, shells, frame + 1, SIZE)
            if trace is not None:
                traced = trace + (trial * frame_count + frame) * _TRACED
                tl.store(traced, variance)
                tl.store(traced + 1, 1 / total)
                tl.store(traced + 2, posteriors.expected_edge(posterior, shells, frame + 1, SIZE))
            frame += 1

        if going != 0:
            tl.atomic_add(queue + 2, 1, sem="relaxed")
            tl.atomic_max(queue, stop * yields, sem="relaxed")
        elif is_new:
            tl.atomic_add(queue + 1, 1, sem="relaxed")
            tl.store(frames_read + trial, frame)
            for axis in tl.static_range(NDIM):
                tl.store(sources + trial * NDIM + axis, source[3 - NDIM + axis])
            if tolls is not None:
                tl.store(tolls + trial, paid)
        trial = tl.atomic_add(queue, 1, sem="relaxed").to(tl.int64)
