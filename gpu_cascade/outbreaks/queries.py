"""From a record and what is stated about it, to the ways in which it can be read."""

from typing import Literal, NamedTuple

import numpy as np
import torch

from ..errors import InputError, real_number
from ..files.layouts import Layout
from ..files.records import Record
from ..kernels import Backend
from ..model.signals import SignalLike
from ..model.spaces.space import Space
from ..tensors import Array, Integers, Reals, resolve_device
from ..tracking.state import single_prior
from .fits import Case
from .intake import Guesses, Intake, arrival_guesses, flat

Front = Literal["auto", "soft", "sharp"]


class Query(NamedTuple):
    """The arguments of `locate` that state the model, and say how to compute."""

    signal: SignalLike | str | None = None
    onset: object = None
    speed: float | None = None
    cumulative: bool | None = None
    front: Front = "soft"
    seed: int = 0
    device: torch.device | str | None = "cpu"
    backend: Backend = "auto"
    progress: bool = False


def onset_range(record: Record, onset: object) -> tuple[float, float] | None:
    """The earliest and the latest onset, from one time or a pair."""
    if onset is None:
        return None
    ends = onset if isinstance(onset, tuple | list) else (onset, onset)
    times = [real_number("onset", record.parse_onset(end)) for end in ends]
    if len(times) != 2 or times[0] > times[1]:
        raise InputError(f"a range of onsets must be the earliest and the latest, got {onset!r}")
    return times[0], times[1]


def cases_of(record: Record, layout: Layout, asked: Query, prior: Array | None) -> list[Case]:
    """One for each metric and each way to read the record. The first takes it as it stands."""
    weights, onset = _weights(layout.space, prior), onset_range(record, asked.onset)
    sites, guesses = read(record, layout.space, asked, weights > 0)
    if onset and onset[0] > guesses[0][0].times[-1]:
        raise InputError("there are no readings at or after the onset")
    learns, device = isinstance(asked.signal, str | None), resolve_device(asked.device)
    return [
        Case(metric, sites, series, weights[sites], onset, asked.speed, learns, device, family, gap)
        for metric, gap in ((metric, metric.spacing(sites)) for metric in layout.metrics())
        for series, family in guesses
    ]


def read(
    record: Record, space: Space, asked: Query, is_suspect: np.ndarray
) -> tuple[Integers, Guesses]:
    """The sites that are suspects or have readings, and their series."""
    signal, cumulative = asked.signal, asked.cumulative
    if record.times is None:
        if signal not in (None, "arrivals") or cumulative or record.exposure is not None:
            raise InputError("arrival times take no signal or exposure, and are not cumulative")
        arrivals = flat("the arrival times", record.frames, space)
        sites = np.flatnonzero(is_suspect | np.isfinite(arrivals))
        return sites, arrival_guesses(arrivals[sites])
    if signal == "arrivals":
        raise InputError("a table of arrival times has the columns site and time, and no value")
    order = np.argsort(record.times).tolist()
    intake = Intake(record.frames, order, np.sort(record.times), space, is_suspect)
    return intake.sites, intake.read(signal, cumulative, record.exposure)


def _weights(space: Space, prior: Array | None) -> Reals:
    values, region = single_prior(space, prior)
    weights = region.spread(values.exp(), space.shape, 0).double().numpy(force=True).ravel()
    return weights / weights.sum()
