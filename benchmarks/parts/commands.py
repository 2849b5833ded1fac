"""Whole processes: each command, and each first call from Python, cold and warm; and Ctrl-C."""

import os
import shlex
import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter, sleep

import cascades
import networkx as nx
import numpy as np
from contests import Part, Row

from gpu_cascade import network

_TORCH, _TORCH_AND_PANDAS = "import torch", "import torch, pandas"
_SIMULATE = "simulate --prior-radius 30 --signal gaussian:0,0.5,1"
_RUMOR = "rumor edges.txt --infected infected.txt"
# A child's peak starts from its parent's size, so a small process stands between.
_METER = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run([sys.executable, *sys.argv[1:]], check=True)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""

COMMANDS = {  # arguments -> what a right answer holds, then the aims when cold and when warm
    "--help": ("simulate", 1, 1),
    "demo": ("The variance rule stops", 1 / 10, 1 / 3),
    "demo --plot demo.png": ("True source", 1 / 10, 1 / 3),
    f"{_SIMULATE} --trials 100": ("100 trials", None, None),
    f"{_SIMULATE} --trials 1000000": ("risk  48.", None, None),
    f"{_SIMULATE} --rule optimal": ("lie between 47.", None, None),
    "locate frames.npy": ("Probability of a cascade: over 0.99", None, None),
    "locate frames.npy --signal bernoulli:0.05,0.5 --onset 0 --speed 1 --front sharp": (
        "Read 16",
        None,
        None,
    ),
    _RUMOR: ("90% credible set", None, None),
    f"{_RUMOR} --method jordan": ("Best source by jordan", None, None),
    "reproduce collapse": ("Lemmas 1 and 2", None, None),
    "reproduce tree-table": ("MAP, shell prior", None, None),
}
CALLS = {  # each is true if it is right
    "ball_sum": "ball_sum(torch.ones(64, 64), 9)[32, 32] == 181",
    "SourceTracker": "SourceTracker(Lattice(99), LogRatio()).update(torch.arange(99.0)).mode == 98",
    "monte_carlo": "50 < monte_carlo(Lattice((101, 101)), Gaussian(0, 0.5), trials=999).risk < 65",
    "tree.monte_carlo": "0.2 < tree.monte_carlo(trials=999).detection_rate < 0.3",
}
REAL = {
    "lanternfly_us_2014": "signals.csv",
    "rabies_connecticut_1991": "arrivals.csv",
    "covid_italy_2020": "signals.csv --cumulative --exposure population_2011",
}
LONG = [
    f"{_SIMULATE} --trials 50000000 --checkpoint run",
    "simulate --shape 301,301,301 --signal gaussian:0,0.1 --trials 100",
    f"{_SIMULATE} --rule optimal --paths 20000000",
    "locate large.npy",
    "rumor large.txt --infected half.txt",
    "rumor large.txt --infected half.txt --method map-bfs",
    "reproduce table1 --full",
]


@cache
def _folder() -> TemporaryDirectory[str]:
    """With the commands' input files."""
    path = Path((folder := TemporaryDirectory()).name)
    np.save(path / "frames.npy", cascades.simulate("random SI", 0).frames)
    np.save(path / "large.npy", cascades.large("lattice", 10**6)[0])
    for files, side, size in (
        (("edges.txt", "infected.txt"), 45, 600),
        (("large.txt", "half.txt"), 400, 80_000),
    ):
        graph = nx.convert_node_labels_to_integers(nx.grid_2d_graph(side, side))
        nx.write_edgelist(graph, path / files[0], data=False)
        np.savetxt(path / files[1], network.spread(graph, len(graph) // 3, size).order[0], "%d")
    return folder


@contextmanager
def _started(arguments: list[str], cache: str) -> Iterator[subprocess.Popen[str]]:
    """`cache` is the folder for compiled kernels."""
    with subprocess.Popen(
        [sys.executable, *arguments],
        cwd=_folder().name,
        env=os.environ | {"NUMBA_CACHE_DIR": cache},
        stdout=subprocess.PIPE,
        text=True,
        preexec_fn=partial(signal.signal, signal.SIGINT, signal.SIG_DFL),  # as on a terminal
    ) as process:
        yield process


def _cost(arguments: list[str], expected: str, cache: str) -> tuple[float, int]:
    """Seconds, and peak bytes."""
    with _started(["-c", _METER, *arguments], cache) as process:
        *_, seconds, peak = (output := process.stdout.read()).split()
    assert expected in output, output
    return float(seconds), int(peak) * (1 if sys.platform == "darwin" else 1024)


def _program(arguments: str) -> list[str]:
    return ["-m", "gpu_cascade", *shlex.split(arguments)]


def starting(
    arguments: list[str], expected: str, rival: str, aim: float | None, cache: str | None
) -> Row:
    """With no `cache`, the first run after installing, which compiles the kernels."""
    with TemporaryDirectory() as empty:
        rounds = [
            (_cost(["-c", rival], "", empty), _cost(arguments, expected, cache or empty))
            for _ in range(3 if cache else 1)
        ]
    theirs, ours = map(min, zip(*rounds, strict=True))
    return Row(f"`{rival}`", theirs[0], ours[0], aim, theirs[1], ours[1])


def start_ups(data: Path | None = None) -> Part:
    jobs = {f"`{x}`": (_program(x), text, _TORCH, aims) for x, (text, *aims) in COMMANDS.items()}
    for name, check in CALLS.items():
        code = f"import torch; from gpu_cascade import *; print(bool({check}))"
        jobs[f"a first call of `{name}`"] = ["-c", code], "True", _TORCH, (None, None)
    for name, rest in REAL.items() if data else ():
        folder = shlex.quote(str(data.resolve() / "events" / name))
        command = _program(f"locate {folder}/{rest} --sites {folder}/sites.csv")
        jobs[f"`locate`, {name}"] = command, "over 0.99", _TORCH_AND_PANDAS, (1 / 5, 1 / 5)
    with TemporaryDirectory() as cache:
        for name, (*job, (cold, warm)) in jobs.items():
            yield f"{name}, cold", partial(starting, *job, cold, None)
            yield f"{name}, warm", partial(starting, *job, warm, cache)


def interrupting(arguments: str) -> Row:
    """The longest wait for the end, of interrupts while importing, compiling and running."""
    waits = []
    with TemporaryDirectory() as cache:
        for moment in 1, 4, 12:
            with _started(_program(arguments), cache) as process:
                sleep(moment)
                start = perf_counter()
                process.send_signal(signal.SIGINT)
                assert process.wait() == -signal.SIGINT, "it was not running"
                waits.append(perf_counter() - start)
    assert "--checkpoint" not in arguments or list(Path(_folder().name).glob("run/*.npz"))
    return Row("two seconds", 2, max(waits), 1)


def interrupts() -> Part:
    return ((f"Ctrl-C in `{arguments}`", partial(interrupting, arguments)) for arguments in LONG)
