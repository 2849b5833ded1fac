"""From the frames as given to a series, and the laws that its readings may have."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Literal, Protocol

import numpy as np
import torch

from .. import kernels
from ..errors import InputError, one_of
from ..kernels.limits import require_memory
from ..model.signals import (
    BadReading,
    Poisson,
    Signal,
    SignalLike,
    Statistic,
    as_signal,
    log_ratios,
)
from ..model.spaces.space import Space
from ..tensors import CPU, Array, Integers, Mask, Reals, as_tensor, broadcasts
from .families import Arrivals, Counts, Detections, LearntSignal, Ratios, Readings
from .series import MOST_BINS, Series, step_of
from .totals import check_not_cumulative, increments

Kind = Literal["detections", "counts", "readings", "arrivals"]

Guesses = list[tuple[Series, LearntSignal]]
"""Ways to read a record. The one that shows the clearest cascade is taken."""

_READING_BYTES, _TOTAL_BYTES = 10, 64  # and where running totals are taken apart
_WIDE_UP_TO = 2**25  # readings kept in float64


class Frames(Protocol):
    """A list of frames, or anything else that gives them by number."""

    def __len__(self) -> int: ...
    def __getitem__(self, index: int, /) -> Array: ...


Exposure = Frames | Array | float | None


def flat(name: str, frame: object, space: Space) -> Reals:
    tensor = as_tensor(name, frame)
    if tuple(tensor.shape) != space.shape:
        hint = "" if tensor.ndim else '; for a time at each site, give signal="arrivals"'
        raise InputError(f"{name} must have shape {space.shape}, got {tuple(tensor.shape)}{hint}")
    return tensor.detach().cpu().double().numpy().ravel()


def arrival_guesses(arrivals: Reals) -> Guesses:
    """From a time for each site, NaN where none was reported."""
    if (zeros := (arrivals == 0).sum()) > 5 + 0.1 * len(arrivals) and not (arrivals < 0).any():
        raise InputError(
            f"{zeros:,} sites have the arrival time 0. If they were not reached, leave their times "
            "empty; if they were by then, add 1 to every time"
        )
    is_reported = np.isfinite(arrivals)
    times = np.unique(arrivals[is_reported])
    if not len(times):
        raise InputError("no site has an arrival time")
    if len(times) > MOST_BINS:
        ranks = np.geomspace(1, len(times), MOST_BINS).round().astype(int)  # the first tell most
        times = times[np.unique(ranks) - 1]
    require_memory(
        f"the arrivals at {len(arrivals):,} sites", _READING_BYTES * len(arrivals) * len(times)
    )
    firsts, frames = times.searchsorted(arrivals), np.arange(len(times))[:, None]
    values = np.add(frames >= firsts, frames == firsts, dtype=np.float32)
    values[:, ~is_reported] = np.nan
    values[-1, ~is_reported] = -1
    return [(Series(values, times, np.ones((1, 1))), Arrivals())]


class Intake:
    """Some frames of a space, in order of time, at the sites that matter."""

    def __init__(
        self, frames: Frames, order: Sequence[int], times: Reals, space: Space, is_suspect: Mask
    ) -> None:
        self.frames, self.order, self.times, self.space = frames, order, times, space
        require_memory(
            f"{len(order):,} frames", _READING_BYTES * len(order) * int(is_suspect.sum())
        )
        is_used = is_suspect.copy()
        for index in () if is_used.all() else order:
            is_used |= ~np.isnan(self._first(as_tensor("each frame", frames[index])))
        self.sites: Integers = np.flatnonzero(is_used)

    def read(
        self, signal: SignalLike | str | None, cumulative: bool | None, exposure: Exposure
    ) -> Guesses:
        """`signal` is stated, or a kind of reading, or None to tell that from the values."""
        stated = None if isinstance(signal, str | None) else as_signal(signal, self.space.shape)
        if stated is not None and not (isinstance(stated, Poisson) and not stated.site_shape):
            if cumulative or exposure is not None:
                raise InputError("cumulative values and exposure need counts, or a Poisson signal")
            values = self._gather(lambda index: self._ratios(stated, index))
            return [(Series(values, self.times, np.ones((1, 1))), Ratios())]

        values = self._gather(lambda index: flat("each frame", self.frames[index], self.space))
        self._refuse(np.isinf, values, "is infinite; use NaN for a site that was not observed")
        series = Series(values, self.times, self._exposure(exposure, values))
        is_counted = bool(cumulative or exposure is not None)
        kind = "counts" if stated else _tell_kind(values, is_counted, signal is None)
        kind = one_of("signal", signal, Kind) if isinstance(signal, str) else kind
        if kind == "detections":
            self._refuse(lambda x: (x < 0) | (x > 1) | (x % 1 > 0), values, "is not 0 or 1")
            if not any((row == 0).any() for row in values):
                raise InputError(
                    "every reading is 1, and an absent one counts as not observed; add the "
                    "zeros, or give each site's first time as arrival times"
                )
        elif kind == "counts":
            self._refuse(lambda x: x % 1 > 0, values, "is not a count")
        if cumulative is None and kind != "detections":
            check_not_cumulative(_sample(series).values)
        series = self._as_rates(series, kind, bool(cumulative))
        if stated:
            return [(series, Counts(*map(float, stated.parameters)))]
        every = [series] if cumulative else [series, *_other_readings(series, kind)]
        return [guess for each in every for guess in _guesses(kind, each)]

    def _as_rates(self, series: Series, kind: str, cumulative: bool) -> Series:
        """Counts go with their exposure and the time they took; others are divided by those."""
        values, exposure, step = series.values, series.exposure, step_of(self.times)
        if kind == "detections" and (cumulative or exposure.size > 1):
            raise InputError("cumulative values and exposure do not go with detections")
        if cumulative:
            self._refuse(lambda x: x < 0, values, "is a negative total")
            require_memory("taking the running totals apart", _TOTAL_BYTES * values.size)
            values, spans = increments(values, self.times)
            exposure = exposure * (spans / step)
        elif kind == "counts":
            values[values < 0] = np.nan  # a correction says nothing of that day
        if kind == "readings" and exposure.size > 1:
            values, exposure = values / exposure, np.ones((1, 1))
        return Series(values, self.times, exposure)

    def _gather(self, read: Callable[[int], Reals]) -> Reals:
        shape = len(self.order), len(self.sites)
        require_memory(f"{shape[0]:,} frames", _READING_BYTES * shape[0] * shape[1])
        values = np.empty(shape, float if shape[0] * shape[1] <= _WIDE_UP_TO else np.float32)
        for row, index in zip(values, self.order, strict=True):
            row[:] = read(index)[self.sites if shape[1] < self.space.size else slice(None)]
        if all(np.isnan(row).all() for row in values):
            raise InputError("there are no readings")
        return values

    def _first(self, frame: torch.Tensor) -> Reals:
        """One number a site, where a reading has several."""
        rest = [0] * max(frame.ndim - self.space.ndim, 0)
        return flat("each frame", frame[..., *rest], self.space)  # type: ignore[index]

    def _ratios(self, signal: Signal, index: int) -> Reals:
        frame = as_tensor("each frame", self.frames[index]).detach().cpu().double()
        is_missing, chosen = np.isnan(self._first(frame)), kernels.pick("torch", CPU)
        seen = Statistic(frame, signal.statistic(frame), signal.quadratic(self.space.shape, CPU))
        try:
            ratios, _ = log_ratios(signal, seen, self.space.size, chosen)
        except BadReading as bad:
            raise BadReading(bad.value, (index, *bad.place), bad.cause) from None
        return np.where(is_missing, np.nan, ratios[0].numpy(force=True))

    def _exposure(self, exposure: Exposure, values: Reals) -> Reals:
        if exposure is None:
            return np.ones((1, 1))
        if isinstance(exposure, list | tuple | np.ndarray | torch.Tensor | int | float):
            given, whole = as_tensor("exposure", exposure), (len(self.frames), *self.space.shape)
            if not broadcasts(given.shape, whole):
                raise InputError(f"exposure must broadcast to {whole}, got {tuple(given.shape)}")
            exposure = given.expand(whole if given.ndim == len(whole) else (1, *whole[1:]))
        order = self.order if len(exposure) > 1 else [0]
        found = np.stack([flat("exposure", exposure[k], self.space)[self.sites] for k in order])
        is_usable = np.isfinite(found) & (found > 0)
        if (~is_usable & (values != 0) & ~np.isnan(values)).any():
            raise InputError("exposure must be above 0 wherever a reading is not 0")
        values[~np.broadcast_to(is_usable, values.shape)] = np.nan
        return np.where(is_usable, found, 1)

    def _refuse(self, is_wrong: Callable[[Reals], Mask], values: Reals, cause: str) -> None:
        for index, row in zip(self.order, values, strict=True):
            if (wrong := is_wrong(row)).any():
                site = np.unravel_index(self.sites[wrong.argmax()], self.space.shape)
                raise BadReading(f"{row[wrong.argmax()]:.7g}", (index, *map(int, site)), cause)


def _sample(series: Series) -> Series:
    return series.at(series.sample(np.random.default_rng(0)))


def _tell_kind(values: Reals, is_counted: bool, may_recode: bool) -> str:
    """Whole numbers are counts, unless many are negative or they vary much less than counts do.

    Just two values are detections, and are changed to 0 and 1.
    """
    low, high = np.nanmin(values), np.nanmax(values)
    if (
        may_recode
        and not is_counted
        and low < high
        and not any(((x > low) & (x < high)).any() for x in values)
    ):
        values[:] = (values - low) / (high - low)
    if any((row % 1 > 0).any() for row in values):
        return "readings"
    if is_counted:
        return "counts"
    if not any(((row < 0) | (row > 1)).any() for row in values):
        return "detections"
    some = values[:, :: values.size // 10**6 + 1].astype(float)
    some = some[~np.isnan(some)]
    return "counts" if (some < 0).mean() < 0.05 and 2 * some.var() > some.mean() else "readings"


def _other_readings(series: Series, kind: str) -> Iterator[Series]:
    """Counts may build up between uneven frames, and sensors may each have their own level."""
    values, times, step = series.values, series.times, step_of(series.times)
    spans = np.diff(times, prepend=times[0] - step)[:, None] / step
    if kind == "counts" and not np.allclose(spans, 1):
        yield Series(values, times, series.exposure * spans)
    if kind == "readings" and len(times) >= 4:
        early = np.ma.masked_invalid(values[: max(len(times) // 4, 2)])
        if (levels := early.mean(0)).var() > 2 * early.var(0, ddof=1).mean():
            yield Series(
                values - levels.filled(np.nan).astype(values.dtype), times, series.exposure
            )


def _guesses(kind: str, series: Series) -> Guesses:
    """Where fitting starts. If counts or detections fall overall, a wave may have passed.

    They may instead fall on arrival, but only if they are highest at first.
    """
    seen, values, exposure = _sample(series).observed()
    if kind == "readings":
        return [(series, Readings.guess(values, sign)) for sign in (1, -1)]
    guess = (
        partial(Detections.guess, values)
        if kind == "detections"
        else partial(Counts.guess, values, exposure)
    )
    quarters = 4 * seen.nonzero()[0] // len(seen)
    totals, exposures = np.bincount(quarters, values), np.bincount(quarters, exposure)
    rates = totals[exposures > 0] / exposures[exposures > 0]
    found: Guesses = [(series, guess(1))]
    if rates[-1] < 0.8 * rates.max():
        found.append((replace(series, may_pass=True), guess(1)))
    if rates[-1] < 0.98 * rates[0] and rates[0] > 0.9 * rates.max():
        found.append((series, guess(-1)))
    return found
