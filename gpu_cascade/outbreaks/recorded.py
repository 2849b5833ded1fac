"""The source of a cascade whose readings are all on record."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import date
from typing import Any

import numpy as np
import pandas as pd
import torch

from ..errors import InputError, one_of, real_number
from ..files.columns import check_roles
from ..files.layouts import Layout
from ..files.outbreaks import read_outbreak, read_places
from ..files.records import Record, site_exposure
from ..files.tables import parse_times
from ..kernels import Backend
from ..model.signals import BadReading, SignalLike
from ..model.spaces.space import Space, as_space
from ..progress import progress_bar
from ..tensors import Array, Reals, as_tensor, resolve_device, to_widest
from ..tracking.posterior import Posterior
from ..tracking.tracker import SourceTracker
from .answers import Outbreak
from .conclusions import locate_softly
from .intake import Kind
from .queries import Front, Query, onset_range

Moment = float | str | date | np.datetime64


def locate(
    frames: "Array | Iterable[Array] | pd.DataFrame | pd.Series[float]",
    space: Space | pd.DataFrame | None = None,
    *,
    line_list: bool = False,
    distances: pd.DataFrame | None = None,
    flows: pd.DataFrame | None = None,
    signal: SignalLike | Kind | None = None,
    onset: Moment | tuple[Moment, Moment] | None = None,
    speed: float | None = None,
    times: Sequence[float] | Array | None = None,
    prior: Array | str | None = None,
    cumulative: bool | None = None,
    exposure: Array | str | None = None,
    columns: Mapping[str, str] | None = None,
    front: Front = "soft",
    seed: int = 0,
    device: torch.device | str | None = None,
    backend: Backend = "auto",
    progress: bool = True,
) -> Outbreak | Posterior:
    """Find where a recorded cascade began. What you state is held fixed, and the rest is learnt.

    Args:
        frames: Readings of shape [time, *lattice] with NaN where unobserved, or a pandas table of
            readings. With `signal="arrivals"`, a time for each site.
        space: The sites: a space such as a `Lattice`, or a pandas table of their places. It may
            be left out if the readings hold their own coordinates, or with `distances` or `flows`.
        line_list: Whether each row of the table is one case.
        distances: A table of distances between sites, with a row for each pair or square.
        flows: The same for numbers of travellers, which give an effective distance.
        signal: The laws of a reading, or just their kind: "detections", "counts", "readings" or
            "arrivals". By default, the kind is told from the values.
        onset: When the cascade began, as a time or a date; or the earliest and the latest.
        speed: The distance that its front covers in a unit of time, or with dates in a day.
        times: The time or date of each frame. By default, 0, 1, 2, ...
        prior: A mask or weights over the sites, of shape [*lattice], or the name of a column of
            the sites. By default, uniform.
        cumulative: Whether the values are running totals. By default, values that look so are
            refused.
        exposure: What counts grow with, such as people: an array, or the name of a column.
        columns: A dict from roles, such as "site" and "value", to the tables' own column names.
        front: "soft" allows for real spreading, as does "auto". "sharp" is the paper's exact model,
            and needs the signal, onset and speed.
        seed: A whole number from which all the randomness follows.
        device: Where to compute. By default a soft front uses CUDA if there is a card, and a sharp
            one stays where the frames are.
        backend: "numba", "triton" or "torch"; "auto" picks by device.
        progress: Whether to show a progress bar, if standard error is a terminal.

    Returns:
        An `Outbreak` under a soft front. Under a sharp one, the `Posterior` of a `SourceTracker`;
        frames may then have batch axes after the time.

    Examples:
        >>> from gpu_cascade import Bernoulli, Cascade, Lattice
        >>> space, signal = Lattice((21, 21)), Bernoulli(0.05, 0.8)
        >>> frames = torch.stack(list(Cascade(space, signal, source=(6, 13)).frames(8)))
        >>> found = locate(frames, space)
        >>> bool(found.credible_mask(0.9)[6, 13]), found.cascade_probability > 0.99
        (True, True)
        >>> locate(frames, space, signal=signal, onset=0, speed=1, front="sharp").mode
        tensor([ 6, 13])
    """
    named = check_roles(columns)
    if isinstance(space, pd.DataFrame | None):
        layout = read_places(space, named, distances=distances, flows=flows)
    elif distances is None and flows is None:
        layout = Layout.of(as_space(space))
    else:
        raise InputError("a space has its own distances; give a table of sites, or none")
    column = exposure if isinstance(exposure, str) else None
    if isinstance(frames, pd.DataFrame):
        if times is not None:
            raise InputError("a table has its own times; leave out `times`")
        record, layout = read_outbreak(frames, layout, named, column, line_list)
    elif layout is None or line_list:
        raise InputError("a line list, or readings with no space, must be a pandas table")
    else:
        frames = _aligned("the arrivals", frames, layout, np.nan)
        record = _from_arrays(frames, times, signal == "arrivals", site_exposure(layout, column))
    prior = _aligned(
        "prior", prior.astype(float) if isinstance(prior, pd.Series) else prior, layout, 0
    )
    if exposure is not None and column is None:
        record = replace(record, exposure=_aligned("exposure", exposure, layout, np.nan))
    asked = Query(signal, onset, speed, cumulative, front, seed, device, backend, progress)
    return locate_record(record, layout, asked, prior)


def _aligned(name: str, values: object, layout: Layout, absent: float) -> Any:
    """A pandas Series as an array over the space, by its index."""
    if not isinstance(values, pd.Series):
        return values
    sites = layout.find(values.index.map(str))
    if (sites < 0).any() or values.index.has_duplicates:
        stray = values.index[int(sites.argmin())]
        raise InputError(f"the index of {name} must name sites, each once; got {stray!r}")
    whole = values.set_axis(layout.places[sites]).reindex(
        range(layout.space.size), fill_value=absent
    )
    return whole.to_numpy().reshape(layout.space.shape)


def _as_numbers(name: str, stamps: object) -> tuple[Any, str | None]:
    """Times, with dates as days since 1970; and if they are dates, one of them as text."""
    if isinstance(stamps, torch.Tensor) or (array := np.asarray(stamps)).dtype.kind in "biuf":
        return stamps, None
    cells = pd.Series(array.ravel())
    texts = list(map(str, cells.dropna()))
    times, is_dated, complaint = parse_times(texts)
    if np.isnan(times).any():
        raise InputError(f"among {name}, {texts[np.isnan(times).argmax()]!r} {complaint}")
    whole = np.full(array.shape, np.nan)
    whole.flat[np.flatnonzero(cells.notna())] = times
    return whole, texts[0] if is_dated else None


def _from_arrays(frames: Any, times: object, are_arrivals: bool, exposure: Reals | None) -> Record:
    frames = list(frames) if isinstance(frames, Iterator) else frames
    if not hasattr(frames, "__len__"):
        raise InputError(f"frames must be an array, a list or a table, got {frames!r:.80}")
    given = frames if are_arrivals else range(len(frames)) if times is None else times
    stamps, day = _as_numbers("the times", given)
    if are_arrivals:
        return Record(None, stamps, None, day, exposure)
    stamps = as_tensor("times", stamps).flatten().tolist()
    if len(stamps) != len(frames):
        raise InputError(f"there are {len(frames)} frames but {len(stamps)} times")
    if repeated := [time for time, count in Counter(stamps).items() if count > 1]:
        raise InputError(f"several frames have the time {repeated[0]}")
    return Record(None, frames, [real_number("each time", x) for x in stamps], day, exposure)


def locate_record(
    record: Record, layout: Layout, asked: Query, prior: Array | str | None = None
) -> Outbreak | Posterior:
    """Only sites that the layout lists can be the source."""
    speed = None if asked.speed is None else real_number("speed", asked.speed, 0)
    prior = layout.prior(prior) if isinstance(prior, str) else prior
    if (mask := layout.mask()) is not None and not mask.all():
        prior = mask if prior is None else as_tensor("prior", prior).cpu() * torch.from_numpy(mask)
    try:
        if one_of("front", asked.front, Front) != "sharp":
            return locate_softly(record, layout, asked._replace(speed=speed), prior)
        onset, signal = onset_range(record, asked.onset), asked.signal
        is_plain = record.times is not None and not asked.cumulative and record.exposure is None
        if isinstance(signal, str | None) or not (speed and onset and onset[0] == onset[1]):
            raise InputError("a sharp front needs the signal, onset and speed")
        if not is_plain or layout.has_flows:
            raise InputError("a sharp front needs plain readings, and takes no flows")
        tracker = SourceTracker(layout.space, signal, prior, speed=speed, backend=asked.backend)
        return _sharp(record, tracker, onset[0], asked)
    except BadReading as bad:
        if record.label is None:
            raise
        raise InputError(f"{record.origin(bad.place)}: the value {bad.value} {bad.cause}") from None


def _sharp(record: Record, tracker: SourceTracker, onset: float, asked: Query) -> Posterior:
    """Frames from before the onset are not read; the others stay on their device unless given."""
    frames, stamps = record.frames, record.times or []
    target = None if asked.device is None else resolve_device(asked.device)
    order = [index for index in np.argsort(stamps).tolist() if stamps[index] >= onset]
    observed = False
    with progress_bar("frames", len(order), asked.progress) as advance:
        for index in order:
            frame = as_tensor("frames", frames[index])
            if target is not None:
                frame = (
                    to_widest(frame, target) if frame.dtype == torch.float64 else frame.to(target)
                )
            try:
                tracker.update(frame, stamps[index] - onset)
            except BadReading as bad:
                raise BadReading(bad.value, (index, *bad.place), bad.cause) from None
            observed = observed or not frame.isnan().all()
            advance(1)
    if tracker.posterior is None or not observed:
        raise InputError("there are no readings at or after the onset")
    return tracker.posterior
