"""Count the bytes that a frame moves, without a GPU: every operation's tensors, once each.

That supposes a cache which holds nothing between operations, and everything within one.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from contests import sides
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from triton.runtime import JITFunction

from gpu_cascade import Gaussian, Lattice, SourceTracker, monte_carlo
from gpu_cascade.kernels import Backend, cuda
from gpu_cascade.stopping import FixedTime

SIGNAL = Gaussian(0, 0.5)
UPDATES = [((2048, 2048), radius) for radius in (2, 8, 100, 400)]
UPDATES += [((200, 200, 200), radius) for radius in (2, 4, 16)]
EXPERIMENTS = [((101, 101), 30, 4), ((101, 101), None, 4), ((61, 61, 61), 10, 2)]


class Stepwise(FixedTime):
    """A subclass runs frame by frame. The whole-trial kernel's traffic depends on the cache."""


class Traffic(TorchDispatchMode):
    moved = 0

    def count(self, *things: Any) -> None:
        tensors = (each for each in tree_leaves(things) if isinstance(each, torch.Tensor))
        self.moved += sum(min(each.nbytes, each.untyped_storage().nbytes()) for each in tensors)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if "empty" in func.__name__:
            result.fill_(2)  # no kernel runs, so this stands for the largest ratio
        elif not func.is_view and "unsafe_view" not in func.__name__:
            self.count(args[func.__name__.startswith("new_") :], result)
        return result


def moved(job: Callable[[], object]) -> int:
    with Traffic() as traffic:
        JITFunction.run = lambda _, *arguments, **options: traffic.count(arguments)
        job()
    return traffic.moved


def update(shape: tuple[int, ...], radius: int, backend: Backend) -> float:
    frame, tracker = torch.zeros(shape), SourceTracker(Lattice(shape), SIGNAL, backend=backend)
    moved(lambda: tracker.update(frame))
    return moved(lambda: tracker.update(frame, radius)) / frame.numel()


def trial(shape: tuple[int, ...], radius: int | None, time: int, backend: Backend) -> float:
    space, trials = Lattice(shape), 200
    prior = space.ball([side // 2 for side in shape], radius or space.diameter)
    run = partial(monte_carlo, space, SIGNAL, prior=prior, trials=trials, backend=backend)
    after, before = (moved(partial(run, Stepwise(t), device="cpu")) for t in (time, time - 1))
    return (after - before) / trials / prior.sum().item()


if __name__ == "__main__":
    cuda.INTERPRETED = True  # admits CPU tensors
    jobs = {f"update, {sides(s)}, radius {r}": partial(update, s, r) for s, r in UPDATES} | {
        f"Monte Carlo, {sides(s)}, prior radius {k}, time {t}": partial(trial, s, k, t)
        for s, k, t in EXPERIMENTS
    }
    print("| bytes for each possible source | torch | Triton |\n|---|--:|--:|")
    for name, job in jobs.items():
        print(f"| {name} | {job('torch'):,.0f} | {job('triton'):,.0f} |", flush=True)
