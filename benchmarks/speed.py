"""Time every feature beside its baseline or peer, after checking that they agree."""

import re
from enum import StrEnum
from functools import partial
from math import isnan
from pathlib import Path
from typing import Annotated

import torch
import typer
from contests import Row
from parts import commands, fields, growth, rumors, spaces, trials

PARTS = {
    "ball-sum": fields.ball_sums,
    "tracker": fields.trackers,
    "monte-carlo": trials.monte_carlos,
    "threads": trials.thread_use,
    "rules": trials.rules,
    "spaces": spaces.spaces,
    "tree": rumors.regular_trees,
    "network": rumors.networks,
    "start-up": commands.start_ups,
    "interrupts": commands.interrupts,
    "growth": growth.growths,
}
Name = StrEnum("Name", list(PARTS))


def _figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def _cells(row: Row) -> list[str]:
    ratio = row.theirs / row.ours
    aim = "" if row.aim is None else _figure(row.aim) + " **missed**" * (ratio < row.aim)
    peaks = ("" if isnan(x) else f"{x / 2**20:,.0f}" for x in (row.their_peak, row.our_peak))
    return [
        row.rival,
        _figure(row.theirs * 1e3),
        _figure(row.ours * 1e3),
        _figure(ratio),
        aim,
        *peaks,
    ]


def main(
    parts: Annotated[list[Name] | None, typer.Argument(help="By default, all.")] = None,
    match: Annotated[str, typer.Option(help="Only the jobs with this regular expression.")] = "",
    threads: Annotated[int | None, typer.Option(help="For both sides.")] = None,
    data: Annotated[Path | None, typer.Option(help="Also time the real outbreaks in here.")] = None,
) -> None:
    """Print a Markdown table for each part. A ratio is the rival's time over ours."""
    torch.set_num_threads(threads or torch.get_num_threads())
    torch.set_flush_denormal(True)  # subnormal probabilities would slow only the baseline down
    torch.manual_seed(0)
    every = PARTS | {"start-up": partial(commands.start_ups, data)}
    for part in parts or PARTS:
        print(f"\n## {part}\n\n| Job | Rival | Its ms | Our ms | Ratio | Aim | Its MiB | Our MiB |")
        print(f"|---|---|{'--:|' * 6}")
        for job, run in every[part]():
            if re.search(match, job):
                print(f"| {job} | {' | '.join(_cells(run()))} |", flush=True)


if __name__ == "__main__":
    typer.run(main)
