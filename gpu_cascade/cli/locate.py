"""`gpu-cascade locate`."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from ..errors import InputError
from . import options
from .output import (
    Row,
    as_cell,
    counted,
    credible_line,
    point,
    print_json,
    print_table,
    printable,
    save_csv,
    ties,
)

if TYPE_CHECKING:
    from ..files.layouts import Layout, MakeLattice
    from ..files.records import Record
    from ..outbreaks.answers import Outbreak, Range, Time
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
    onset: Annotated[str | None, typer.Option(help="When it began: a time, or a date.")] = None,
    speed: Annotated[
        str | None,
        typer.Option(help="Distance in one unit of time, or with dates in a day, as 0.5 or 1/7."),
    ] = None,
    front: Annotated[
        Literal["auto", "soft", "sharp"],
        typer.Option(help="auto is soft, unless the signal, onset and speed are all stated."),
    ] = "auto",
    round: Annotated[bool, typer.Option("--round", help="Round fronts on a lattice.")] = False,
    periodic: options.Periodic = False,
    seed: options.Seed = 0,
    device: options.Device = None,
    backend: options.Backend = "auto",
    json: options.Json = False,
    csv: options.Csv = None,
    plot: options.Plot = None,
) -> None:
    """Find the source in recorded readings. What is not stated is learnt or averaged out."""
    from .. import Lattice, RoundLattice
    from ..outbreaks.answers import Outbreak
    from ..outbreaks.recorded import Query, locate_record
    from ..tensors import resolve_device

    kind = signal and signal.strip().lower()
    model = kind if kind is None or kind in _KINDS else options.parse_signal(kind)
    pace = None if speed is None else options.parse_speed(speed)

    lattice = partial(RoundLattice if round else Lattice, periodic=periodic)
    named = _parse_columns(columns)
    record, layout = _read(signals, sites, edges, lengths, named, exposure, lattice)
    if (round or periodic) and not isinstance(layout.space, Lattice | RoundLattice):
        raise InputError("--round and --periodic are for sites with a row and col")
    asked = Query(
        model, onset, pace, cumulative, front, seed, resolve_device(device), backend, True
    )
    found = locate_record(record, layout, asked)
    answer = {"frames": len(record.times or [0])}
    if not isinstance(found, Outbreak):
        found, answer = _from_sharp(found, record, layout, record.parse_onset(onset))

    answer = _answer(found) | answer
    if json:
        print_json(answer)
    else:
        _print_answer(answer, layout, record)
    if csv:
        table = found.table()
        save_csv(table.assign(site=[as_cell(_label(name)) for name in table["site"]]), csv)
    if plot:
        from .maps import draw_map
        from .plots import save

        save(draw_map(record, found, printable(_label(found.estimate))), plot)


def _parse_columns(text: str | None) -> dict[str, str]:
    from ..files.columns import check_roles

    pairs = [part.partition("=") for part in text.split(",")] if text else []
    if not all(name for *_, name in pairs):
        raise InputError(f"--columns must be like site=town,value=cases; got {text!r}")
    return check_roles({role.strip().lower(): name for role, _, name in pairs})


def _read(
    signals: Path,
    sites: Path | None,
    edges: Path | None,
    lengths: str | None,
    named: dict[str, str],
    exposure: str | None,
    lattice: "MakeLattice",
) -> "tuple[Record, Layout]":
    from ..files.layouts import read_layout
    from ..files.records import Record, read_record, read_stack, site_exposure

    if lengths and not edges:
        raise InputError("--lengths needs --edges")
    graph = None
    if edges:
        from ..files.networks import read_graph

        graph = read_graph(edges, rates=lengths)
    if signals.suffix.lower() == ".npy":
        if edges and not sites:
            raise InputError(
                "a stack of frames on a graph needs --sites, in the order of its columns"
            )
        stack = read_stack(signals)
        layout = read_layout(sites, named, graph, stack.shape[1:], lattice)
        return Record(
            signals, stack, range(len(stack)), None, site_exposure(layout, exposure)
        ), layout
    if signals.stat() and not (sites or edges):
        raise InputError("a table of readings needs --sites, a table of their places, or --edges")
    layout = read_layout(sites, named, graph, lattice=lattice)
    return read_record(signals, layout, named, exposure), layout


def _from_sharp(
    posterior: "Posterior", record: "Record", layout: "Layout", onset: float
) -> "tuple[Outbreak, Row]":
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
    found = Outbreak(layout, posterior.log_probs.cpu().double(), start, speed, posterior.signal)
    return found, {"frames": len(times)}


def _label(name: object) -> str:
    return point(name) if isinstance(name, list) else str(name)


def _moment(time: "Time") -> float | str:
    return (
        time if isinstance(time, float) else time.isoformat(" ", "minutes").removesuffix(" 00:00")
    )


def _answer(found: "Outbreak") -> Row:
    def ends(each: "Range") -> Row:
        return dict(zip(each._fields, map(_moment, each[:3]), strict=False))

    return {
        "estimate": found.estimate,
        "probability": found.mode_probability,
        "tied": found.tied,
        "mean": None if found.mean is None else found.mean.tolist(),
        "credible_set": found.credible_sites(),
        "onset": ends(found.onset),
        "speed": ends(found.speed),
        "signal": _described(found.signal),
        "cascade_probability": found.cascade_probability,
        "growth": found.growth,
        "history": [stage._asdict() | {"time": _moment(stage.time)} for stage in found.history],
    }


def _described(signal: object) -> str:
    if not hasattr(signal, "__dataclass_fields__"):
        return str(signal)
    values = ", ".join(f"{name}={value:.3g}" for name, value in vars(signal).items())
    return f"{type(signal).__name__}({values})"


def _print_answer(answer: Row, layout: "Layout", record: "Record") -> None:
    estimate, inside = printable(_label(answer["estimate"])), answer["credible_set"]
    chance = answer["cascade_probability"]
    if chance is not None and chance < 0.5:
        print(f"No cascade is evident: its probability is {chance:.2g}.")
        print(f"The 90% credible set has {counted(len(inside), 'site')}.")
        return
    estimate += ties(answer["tied"], "site")
    print(f"Most probable source: {estimate}, with probability {answer['probability']:.3g}")
    if answer["mean"] is not None:
        place = (f"{axis} {x:.2f}" for axis, x in zip(layout.axes, answer["mean"], strict=True))
        print(f"Posterior mean: {', '.join(place)}")
    print(credible_line(list(map(_label, inside)), "site"), end="\n\n")
    if chance is None:
        print(f"Read {counted(answer['frames'], 'frame')}. The signal is {answer['signal']}.")
        print("The probabilities hold only if the front is sharp; --front soft allows for error.")
    else:
        _print_model(answer, layout, record)


def _print_model(answer: Row, layout: "Layout", record: "Record") -> None:
    unit = "km" if "lat" in layout.axes else "units of x and y" if "x" in layout.axes else "cells"
    unit = "distance along edges" if hasattr(layout.space, "graph") else unit
    period, chance = "day" if record.date else "unit of time", answer["cascade_probability"]
    print(f"Onset: {_range(answer['onset'], '.10g', 2)}")
    print(f"Speed, in {unit} a {period}: {_range(answer['speed'], '.3g', 12)}")
    print(f"Signal: {answer['signal']}")
    print(f"Probability of a cascade: {'over 0.99' if chance > 0.99 else f'{chance:.2g}'}\n")
    if answer["growth"] < 1.2:
        print(
            "The pattern hardly grows in this record, so it may be a fixed difference by place.\n"
        )
    rows = (
        [_number(time, ".10g", 9), printable(_label(site)), f"{probability:.3g}", f"{size:,}"]
        for time, site, probability, size in map(dict.values, answer["history"])
    )
    print_table(["readings up to", "most probable", "probability", "90% set"], rows)


def _number(value: float | str, style: str, decimals: int) -> str:
    return value if isinstance(value, str) else format(float(f"{value:.{decimals}f}"), style)


def _range(ends: Row, style: str, decimals: int) -> str:
    median, low, high = (_number(value, style, decimals) for value in ends.values())
    return median if low == high else f"{median} (90%: {low} to {high})"
