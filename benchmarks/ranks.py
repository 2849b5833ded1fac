"""Time one long Monte Carlo run on one single-threaded rank and on several, under torchrun."""

import os
import subprocess
import sys
from tempfile import TemporaryDirectory
from time import perf_counter
from typing import Annotated

import typer

Hidden = Annotated[str | None, typer.Option(hidden=True)]


def time_one_rank(trials: int, device: str, checkpoint: str | None) -> None:
    from gpu_cascade import Gaussian, Lattice, monte_carlo

    space = Lattice((101, 101))
    options = {"prior": space.ball((50, 50), 30), "device": device, "progress": False}
    monte_carlo(space, Gaussian(0, 0.5), trials=1000, **options)  # loads the kernels
    start = perf_counter()
    result = monte_carlo(space, Gaussian(0, 0.5), trials=trials, checkpoint=checkpoint, **options)
    if os.environ["RANK"] == "0":
        print(perf_counter() - start, result.risk)


def launch(ranks: int, trials: int, device: str, save: bool) -> tuple[float, float, float]:
    """The seconds of the call and of the whole command, and the risk."""
    torchrun = "-m", "torch.distributed.run", "--standalone", f"--nproc-per-node={ranks}"
    with TemporaryDirectory() as folder:
        job = __file__, f"--trials={trials}", f"--device={device}", f"--folder={folder * save}"
        env, start = os.environ | {"OMP_NUM_THREADS": "1"}, perf_counter()
        seconds, risk = subprocess.check_output([sys.executable, *torchrun, *job], env=env).split()
        return float(seconds), perf_counter() - start, float(risk)


def main(
    ranks: int = 2,
    trials: int = 3_000_000,
    device: str = "cpu",
    rounds: int = 2,
    folder: Hidden = None,
) -> None:
    """Print a Markdown table of each case's best time, over rounds in which they take turns."""
    if folder is not None:
        return time_one_rank(trials, device, folder or None)
    cases = [(1, False), (ranks, False), (ranks, True)]
    runs = [[launch(count, trials, device, save) for count, save in cases] for _ in range(rounds)]
    assert len({risk for turn in runs for *_, risk in turn}) == 1, "the results differ"
    best = [min(case) for case in zip(*runs, strict=True)]
    print("| ranks | checkpoint | call, s | speed-up | whole command, s | speed-up |")
    print("|--:|---|--:|--:|--:|--:|")
    for (count, save), times in zip(cases, best, strict=True):
        cells = (f"{times[k]:.1f} | {best[0][k] / times[k]:.2f}" for k in (0, 1))
        print(f"| {count} | {'yes' if save else 'no'} | {' | '.join(cells)} |")


if __name__ == "__main__":
    typer.run(main)
