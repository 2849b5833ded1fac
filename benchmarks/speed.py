"""Time every feature beside its baseline or peer, after checking that they agree."""

import re
from enum import StrEnum
from typing import Annotated

import torch
import typer
from parts import fields, rumors, spaces, trials

PARTS = {
    "ball-sum": fields.ball_sums,
    "tracker": fields.trackers,
    "monte-carlo": trials.monte_carlos,
    "rules": trials.rules,
    "spaces": spaces.spaces,
    "tree": rumors.trees_part,
    "network": rumors.networks,
}
Name = StrEnum("Name", list(PARTS))


def main(
    parts: Annotated[list[Name] | None, typer.Argument(help="By default, all.")] = None,
    match: Annotated[str, typer.Option(help="Only the jobs with this regular expression.")] = "",
    threads: Annotated[int | None, typer.Option(help="For both sides.")] = None,
) -> None:
    """Print a Markdown table for each part. A ratio is the rival's time over ours."""
    torch.set_num_threads(threads or torch.get_num_threads())
    torch.set_flush_denormal(True)  # subnormal probabilities would slow only the baseline down
    torch.manual_seed(0)
    for part in parts or PARTS:
        print(f"\n| {part} | Rival | Rival, ms | Ours, ms | Ratio | Aim | Our peak, MiB |")
        print(f"|---|---|{'--:|' * 5}")
        for job, make in PARTS[part]():
            if re.search(match, job):
                contest = make()
                (ours, theirs), peak = contest.seconds(), contest.peak(contest.ours)
                aim = f"{contest.floor:.2g}" + " missed" * (theirs < contest.floor * ours)
                cells = f"{theirs * 1e3:,.4g}", f"{ours * 1e3:,.4g}", f"{theirs / ours:.2f}", aim
                print(
                    f"| {job} | {contest.rival} | {' | '.join(cells)} | {peak / 2**20:,.0f} |",
                    flush=True,
                )


if __name__ == "__main__":
    typer.run(main)
