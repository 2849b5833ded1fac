"""How well `locate` does with nothing stated, beside two naive answers. Prints Markdown tables."""

import os
import re
from collections.abc import Callable
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from typing import Annotated, Any

import branching
import cascades
import events
import numpy as np
import pandas as pd
import typer

from gpu_cascade import Lattice, Outbreak, locate
from gpu_cascade.outbreaks.simulated import simulate

_FRESH = 0  # the first word of the seeds. Fitting uses others

TRAITS: dict[str, dict[str, Any]] = {
    "Fronts": {"spread": "front"},
    "Jumps": {"spread": "jumps"},
    "SIR among towns": {"spread": "sir"},
    "Curves that step": {"curve": "step"},
    "Curves that grow": {"curve": "growth"},
    "Curves that rise and fall": {"curve": "wave"},
    "Short pulses": {"curve": "pulse"},
    "Levels that drop": {"curve": "drop"},
    "Measures": {"measures": True},
    "Wind": {"wind": True},
    "An early start": {"start": "early"},
    "A late start": {"start": "late"},
    "After the peak": {"start": "after the peak"},
    "Gaps": {"gaps": True},
    "Batches": {"batches": True},
    "Late reporters": {"late_reporters": True},
    "On a grid": {"layout": "grid"},
    "On a graph": {"layout": "graph"},
    **{
        kind.capitalize(): {"kind": kind}
        for kind in ("counts", "detections", "readings", "arrivals")
    },
}
"""Families of the broad simulator. A record belongs to each whose traits it has."""


def judge(found: Outbreak, source: int | None) -> dict[str, Any]:
    """Errors are in the layout's distance. Where no cascade is called, the mode still counts."""
    row: dict[str, Any] = {"called": found.is_cascade, "wind found": found.wind is not None}
    row["second found"] = found.second_source is not None
    if source is None:
        return row
    layout, inside = found.layout, found.credible_mask().flatten()
    names, metric = layout.names(layout.places), layout.metrics()[0]
    naive = (layout.places[names.index(x)] for x in (found.first_to_report, found.largest_early))
    errors = metric.between(np.array([source]), np.array([found.log_probs.argmax(), *naive]))[0]
    row |= {"covered": bool(inside[source]), "set": int(inside.sum()), "sites": len(names)}
    return row | dict(zip(("error", "first", "largest"), errors, strict=True))


def _in_spacings(row: dict[str, Any], found: Outbreak) -> dict[str, Any]:
    spacing = found.layout.metrics()[0].spacing(found.layout.places)
    return row | {
        name: row[name] / spacing for name in ("error", "first", "largest") if name in row
    }


def broad(seed: int, **traits: Any) -> dict[str, Any]:
    each = simulate([_FRESH, seed], **traits)
    found = locate(each.frames, each.space, **each.options, device="cpu")
    row = judge(found, next(iter(each.sources), None))
    return _in_spacings(row, found) | each.scenario._asdict()


def on_grid(family: str, seed: int) -> dict[str, Any]:
    sample, space = cascades.simulate(family, 1000 + seed), Lattice((cascades.SIDE,) * 2)
    source = int(np.ravel_multi_index(sample.source, space.shape))
    row = judge(locate(sample.frames, space, device="cpu"), source)
    return row | {"centroid": np.linalg.norm(sample.first_signs - sample.source)}


def branched(is_late: bool, seed: int) -> dict[str, Any]:
    counts, towns, source = branching.simulate(seed, is_late)
    found = locate(counts, towns, cumulative=False, device="cpu")
    return _in_spacings(judge(found, source), found)


def _rows(job: Callable[[int], dict[str, Any]], runs: int) -> pd.DataFrame:
    os.environ["OMP_NUM_THREADS"] = "1"
    with get_context("spawn").Pool() as pool:
        return pd.DataFrame(pool.map(job, range(runs), 5))


def _heading(*columns: str) -> None:
    print(f"\n| {' | '.join(columns)} |\n|---|{'--:|' * (len(columns) - 1)}")


def _line(name: str, rows: pd.DataFrame, *naive: str) -> None:
    means = rows[["covered", "called", "error", *naive]].astype(float).mean().tolist()
    cells = [len(rows), f"{means[0]:.2f}", f"{rows['set'].median():.0f}", f"{means[1]:.2f}"]
    print(f"| {name} |", *(f"{x} |" for x in cells), *(f"{x:.2f} |" for x in means[2:]), flush=True)


_COLUMNS = "Family", "Records", "Coverage", "Median set", "Called", "Error", "First", "Largest"


def simulated(runs: int) -> None:
    rows = _rows(broad, runs)
    quiet, rows = rows[rows.spread == "none"], rows[rows.spread != "none"]
    _heading(*_COLUMNS)
    for name, traits in TRAITS.items():
        is_own = (rows[list(traits)] == pd.Series(traits)).all(axis=1)
        _line(
            name,
            rows[is_own & ((rows.spread != "sir") | ("curve" not in traits))],
            "first",
            "largest",
        )
    for name, low, high in ("5 to 20 sites", 0, 20), ("Over 300 sites", 301, np.inf):
        _line(name, rows[rows.sites.between(low, high)], "first", "largest")
    _line("All", rows, "first", "largest")
    print(f"\nOf {len(quiet)} records with no cascade, {quiet.called.mean():.1%} are called one.")
    front = {"spread": "front", "start": "early", "sites": 100, "layout": "scattered"}
    calm = rows[~rows.wind]
    for sign, cause, without in ("wind", {"wind": True}, calm), ("second", {"sources": 2}, rows):
        found = _rows(partial(broad, **front, **cause), runs // 20)[f"{sign} found"].mean()
        false = without[f"{sign} found"].mean()
        print(f"`{sign}` is reported in {found:.0%} of fronts with one, and {false:.1%} without.")


def left_out(runs: int) -> None:
    _heading(*_COLUMNS)
    for name, is_late in ("Branching", False), ("Branching, a late start", True):
        _line(name, _rows(partial(branched, is_late), runs), "first", "largest")
    _heading(*_COLUMNS, "Centroid")
    for family in (*cascades.FAMILIES, "noise"):
        _line(family, _rows(partial(on_grid, family), runs), "first", "largest", "centroid")


def real(data: Path) -> None:
    rows = []
    _heading("Outbreak", "From", "To", "Cascade", "Set", "Holds it", "Error", "First", "Largest")
    for event, first, last, readings, sites in events.windows(data):
        found = locate(readings, sites, **event.options, device="cpu")
        rows.append(row := judge(found, found.layout.places[found.layout.find([event.origin])[0]]))
        row["outbreak"] = event.name
        chance = f"{found.cascade_probability:.2f}"
        print(
            f"| {event.name} | {first} | {last} | {chance} | {row['set']:,} |",
            "yes |" if row["covered"] else "**no** |",
            *(f"{row[name]:.0f} |" for name in ("error", "first", "largest")),
        )
    table = pd.DataFrame(rows)
    print(f"\n{table.covered.sum()} of {len(table)} sets hold the origin. Median errors:")
    print(table.groupby("outbreak")[["error", "first", "largest"]].median().round(1))


def main(
    match: Annotated[str, typer.Option(help="Of the parts simulated, left-out and real.")] = "",
    runs: Annotated[int, typer.Option(help="Of each family that was left out.")] = 100,
    records: Annotated[int, typer.Option(help="Of the broad simulator.")] = 1500,
    data: Annotated[Path | None, typer.Option(help="The real outbreaks.")] = None,
) -> None:
    parts = {"simulated": partial(simulated, records), "left-out": partial(left_out, runs)}
    for name, part in (parts | ({"real": partial(real, data)} if data else {})).items():
        if re.search(match, name):
            part()


if __name__ == "__main__":
    typer.run(main)
