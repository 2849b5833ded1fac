"""`gpu-cascade locate`."""

from functools import partial
from json import dumps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal, cast

import typer

from ..errors import InputError
from . import options
from .outbreaks import answer_of, label, print_answer
from .output import (
    as_cell,
    print_json,
    save_csv,
)

if TYPE_CHECKING:
    from ..files.layouts import Layout
    from ..files.records import Record
    from ..outbreaks.answers import Outbreak
    from ..tracking.posterior import Posterior

_KINDS = "detections", "counts", "readings", "arrivals"


def locate(
    signals: Annotated[
        Path, typer.Argument(help="A long or wide table, arrival times, or a .npy stack of frames.")
    ],
    sites: Annotated[
        Path | None, typer.Option(help="A table of site, and row and col, x and y, or lat and lon.")
    ] = None,
    edges: Annotated[
        Path | None, typer.Option(help="A graph along which the cascade goes.")
    ] = None,
    lengths: Annotated[
        str | None, typer.Option(metavar="NAME", help="The edges' lengths. By default, 1.")
    ] = None,
    distances: Annotated[
        Path | None, typer.Option(help="A table of distances between sites, by pair or square.")
    ] = None,
    flows: Annotated[
        Path | None, typer.Option(help="The same for travellers, which give effective distances.")
    ] = None,
    line_list: Annotated[
        bool, typer.Option("--line-list", help="Each row is a case, at a site or at coordinates.")
    ] = False,
    prior: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="The sites' prior weights as the source.")
    ] = None,
    columns: Annotated[
        str | None, typer.Option(metavar="ROLE=NAME,...", help="As in site=town,value=cases.")
    ] = None,
    cumulative: Annotated[
        bool | None, typer.Option("--cumulative/--new", help="Whether values are running totals.")
    ] = None,
    exposure: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="What counts grow with, such as people.")
    ] = None,
    signal: Annotated[
        str | None,
        typer.Option(metavar="NAME:NUMBERS", help=f"{options.SIGNAL_HELP} Or {', '.join(_KINDS)}."),
    ] = None,
    onset: Annotated[
        str | None, typer.Option(help="When it began: a time or a date, or FIRST..LAST.")
    ] = None,
    speed: Annotated[
        str | None,
        typer.Option(help="Distance in one unit of time, or with dates in a day, as 0.5 or 1/7."),
    ] = None,
    front: Annotated[
        Literal["auto", "soft", "sharp"],
        typer.Option(
            help="sharp is the paper's exact model, with everything stated; auto is soft."
        ),
    ] = "soft",
    round: Annotated[bool, typer.Option("--round", help="Round fronts on a lattice.")] = False,
    periodic: options.Periodic = False,
    seed: options.Seed = 0,
    device: options.Device = None,
    backend: options.Backend = "auto",
    json: options.Json = False,
    csv: options.Csv = None,
    geojson: Annotated[
        Path | None, typer.Option(callback=options.check_folder, help="Save the sites for a map.")
    ] = None,
    plot: options.Plot = None,
) -> None:
    """Find the source in recorded readings. What is not stated is learnt or averaged out."""
    from .. import Lattice, RoundLattice
    from ..files.networks import read_graph
    from ..files.outbreaks import read_outbreak, read_places
    from ..files.records import Record, read_stack, site_exposure
    from ..outbreaks.answers import Outbreak
    from ..outbreaks.queries import Query
    from ..outbreaks.recorded import locate_record
    from ..tensors import resolve_device

    kind = signal and signal.strip().lower()
    model = kind if kind is None or kind in _KINDS else options.parse_signal(kind)
    pace = None if speed is None else options.parse_speed(speed)

    lattice = partial(RoundLattice if round else Lattice, periodic=periodic)
    named = _parse_columns(columns)
    if lengths and not edges:
        raise InputError("--lengths needs --edges")
    graph = read_graph(edges, rates=lengths) if edges else None
    places = partial(read_places, sites, named, graph, distances, flows, lattice=lattice)
    if signals.suffix.lower() != ".npy":
        signals.stat()  # its absence is the first thing to say
        record, layout = read_outbreak(signals, places(), named, exposure, line_list, lattice)
    elif line_list or ((edges or distances or flows) and not sites):
        raise InputError(
            "a stack of frames is no line list, and on a graph it needs --sites, in the order of "
            "its columns"
        )
    else:
        stack = read_stack(signals)
        layout = cast("Layout", places(shape=stack.shape[1:]))
        record = Record(signals, stack, range(len(stack)), None, site_exposure(layout, exposure))
    if geojson and layout.lat_lon() is None:
        raise InputError("--geojson needs sites with a lat and a lon")
    if (round or periodic) and not isinstance(layout.space, Lattice | RoundLattice):
        raise InputError("--round and --periodic are for sites with a row and col")
    begun = onset.split("..") if onset and ".." in onset else onset
    asked = Query(
        model, begun, pace, cumulative, front, seed, resolve_device(device), backend, True
    )
    found = locate_record(record, layout, asked, prior)
    frames = len(record.times or [0])
    if not isinstance(found, Outbreak):
        found, frames = _from_sharp(found, record, layout, record.parse_onset(onset))

    answer = answer_of(found) | {"frames": frames}
    if json:
        print_json(answer)
    else:
        print_answer(answer, found)
    if csv:
        table = found.table()
        if not found.is_cascade:
            table = table.assign(**{"probability": None, "in_90%_set": None}).sort_values("site")
        save_csv(table.assign(site=[as_cell(label(name)) for name in table["site"]]), csv)
    if geojson:
        geojson.write_text(dumps(found.geojson()), "utf-8")
    if plot:
        from .plots import save

        save(found.figure(), plot)


def _parse_columns(text: str | None) -> dict[str, str]:
    from ..files.columns import check_roles

    pairs = [part.partition("=") for part in text.split(",")] if text else []
    if not all(name for *_, name in pairs):
        raise InputError(f"--columns must be like site=town,value=cases; got {text!r}")
    return check_roles({role.strip().lower(): name for role, _, name in pairs})


def _from_sharp(
    posterior: "Posterior", record: "Record", layout: "Layout", onset: float
) -> "tuple[Outbreak, int]":
    import numpy as np

    from ..outbreaks.answers import Outbreak, Range

    space, times = layout.space, [time for time in record.times or () if time >= onset]
    if (radius := space.radius_at(times[0] - onset, posterior.speed)) >= space.diameter > 0:
        raise InputError(
            f"by the first frame the front has covered {radius:,.0f} steps, which is every site, "
            "so the readings say nothing about the source; check --onset and --speed"
        )
    start = Range.of(np.array([onset]), np.ones(1), record.date is not None)
    speed = Range.of(np.array([posterior.speed]), np.ones(1))
    found = Outbreak(
        record, layout, posterior.log_probs.cpu().double(), start, speed, posterior.signal
    )
    return found, len(times)
