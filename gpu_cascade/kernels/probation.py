"""A trial of a form of the kernels on one device: small, awkward cases, against plain torch."""

from collections.abc import Callable, Iterator
from math import prod
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..tensors import CPU, send
from . import plain
from .courses import BINS, ESTIMATE, TRACED, Course, Ends, Job, Noise, Priors, Starts, Thresholds
from .courses import VARIANCE as LAST_VARIANCE
from .keys import word
from .regions import Region
from .specs import (
    PEAK,
    VARIANCE,
    Balls,
    Domain,
    Draws,
    Evidence,
    Extent,
    Family,
    Fields,
    Kernels,
    Law,
    Quadratic,
)

_TOLERANCE = 2e-3
_FRAMES, _TRIALS = 4, 5


def first_disagreement(form: Kernels, device: torch.device) -> str | None:
    """The name of a job on which the form differs from plain torch on the CPU, if any."""
    jobs: dict[str, Callable[[Kernels, torch.device], Iterator[Tensor]]] = {
        "a ball sum": _ball_sums,
        "an update": _updates,
        "a frame of Monte Carlo": _frames,
        "whole trials": _whole_trials,
    }
    for name, job in jobs.items():
        for found, expected in zip(job(form, device), job(plain, CPU), strict=True):
            if not torch.allclose(found.to(expected), expected, _TOLERANCE, _TOLERANCE):
                return name
    return None


def _values(device: torch.device, *shape: int) -> Tensor:
    return send(np.random.default_rng(0).standard_normal(shape, np.float32), device)


def _around_all(shape: tuple[int, ...], periodic: bool, radius: int) -> Balls:
    return Balls(shape, (periodic,) * len(shape), radius, tuple(map(range, shape)))


def _ball_sums(form: Kernels, device: torch.device) -> Iterator[Tensor]:
    yield form.ball_sum(_values(device, 2, 7, 9, 11), _around_all((7, 9, 11), True, 3))


def _updates(form: Kernels, device: torch.device) -> Iterator[Tensor]:
    quadratic = Quadratic(send(np.array([[0.1], [0.01], [0.1], [0.0]]), device), Domain.REAL)
    for shape, radius in ((13, 263), 5), ((31, 37), 9):
        frames, whole = _values(device, 2, *shape), Region.whole(shape)
        frames[:, 3::4, 1::3] = torch.nan
        weights = Fields(_values(device, 1, whole.size).double(), whole)
        table, balls = weights.values.new_zeros(1, 1), _around_all(shape, False, radius)
        found = form.update(weights, table, frames, quadratic, balls)
        if found is None:
            ratios, bound = form.log_likelihood_ratios(frames.flatten(1), quadratic)
            found = Evidence(Fields(ratios, whole), bound)
        if isinstance(found, Evidence):
            values = form.accumulate(weights, table, found, balls, torch.float32)
            found = values, form.moments(Fields(values, whole), torch.float32)
        values, table = found
        yield values - table[:, PEAK, None]
        yield torch.column_stack([table[:, VARIANCE], table[:, -2:]])


def _experiment(device: torch.device) -> tuple[Course, Law]:
    """A diamond of candidates that two borders cut."""
    y, x = np.ogrid[:19, :23]
    windows = [Region.around(abs(y - 5) + abs(x - 17) <= 8)]
    while len(windows) < _FRAMES:
        windows.append(windows[-1].widen((19, 23), False))
    edges = torch.zeros(_FRAMES + 1, 2, dtype=torch.float32, device=device)
    geometry = windows[0], (0, 0), tuple(windows), tuple(range(_FRAMES))
    terms = np.array([[0], [0.5], [1], [1], [0], [0.5], [-0.125]], np.float32)
    law = Law(send(terms, device), Family.NORMAL, extent=Extent(4, 0.125, 0.5))
    return Course(*geometry, edges, edges.new_zeros(0, windows[0].size)), law


def _frames(form: Kernels, device: torch.device) -> Iterator[Tensor]:
    """The variance and the mean at the last frame, with each source at the middle candidate."""
    (course, law), rows = _experiment(device), torch.arange(_TRIALS, device=device)
    candidates, keys = course.candidates, word(0 * rows, rows)
    sources = candidates.coordinates(0 * rows + candidates.size // 2)
    values = _values(device, 1, candidates.size).expand(_TRIALS, -1)
    table = torch.zeros(_TRIALS, 1, dtype=torch.float64, device=device)
    for time, window in enumerate(course.windows):
        draws = Draws(keys, sources, time, time, course.periods, window)
        values, table = form.advance(Fields(values, candidates), table, rows, draws, law)
    yield torch.column_stack([table[:, VARIANCE], table[:, -2:]])


def _whole_trials(form: Kernels, device: torch.device) -> Iterator[Tensor]:
    """The same trials as `_frames`."""
    if form.trials is None:
        yield from _frames(form, device)
        return

    def zeros(*shape: int, dtype: Any = np.float32) -> Tensor:
        return send(np.zeros(shape, dtype), device)

    course, law = _experiment(device)
    size, last = course.candidates.size, _FRAMES - 1
    shares = (torch.arange(size, device=device) >= size // 2).long()
    rules = send(np.array([[last, last, 0, 0, 0]], np.int32), device)
    ends = (
        zeros(_TRIALS, dtype=np.int32),
        zeros(_TRIALS, 2, dtype=np.int64),
        zeros(1, _TRIALS, dtype=bool),
    )
    job = Job(
        Noise(law, law.terms[None], zeros(_FRAMES) + 2.0**-20),
        Priors(_values(device, 1, size), shares[None]),
        Starts(zeros(1, dtype=np.int64), send(np.array([0, _TRIALS]), device), _TRIALS),
        Thresholds(
            rules, zeros(1) + 1, zeros(0, 4, dtype=np.int32), zeros(0, prod(BINS)), 0.0, last
        ),
        Ends(*ends, zeros(1, _TRIALS, ESTIMATE + 2), zeros(0), zeros(0, 0, TRACED)),
        yields=False,
    )
    form.trials.run(form.trials.plan(course), job, lambda _: None)
    table = job.ends.tables[0]
    yield torch.column_stack([table[:, LAST_VARIANCE], table[:, ESTIMATE:]])
