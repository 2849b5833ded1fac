"""Compile the Triton kernels for a card that need not be there: `compile_kernels.py 90`.

The primitives are called as usual, with a driver that compiles each launch and runs nothing.
"""

import sys
from itertools import product
from types import SimpleNamespace

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.runtime import JITFunction

from gpu_cascade import Bernoulli, Gaussian, InputError, Lattice, Poisson, ball_sum
from gpu_cascade.belief import prior_belief
from gpu_cascade.kernels import cuda
from gpu_cascade.kernels.regions import Region
from gpu_cascade.kernels.specs import Balls, Draws, Fields

CPU = torch.device("cpu")
compiled = {}


def compile_only(kernel, *arguments, grid, warmup, run=JITFunction.run, **options):
    binary = run(kernel, *arguments, grid=grid, warmup=True, **options)
    compiled[binary.hash] = binary


def simulate(space, signal, prior, radius, count):
    belief, _ = prior_belief(space, prior)
    weights = Fields(belief.fine.float(), belief.weights.region)
    zeros = torch.zeros(count, 1 + space.ndim, dtype=torch.int64)
    draws = Draws(zeros[:, 0], zeros[:, 1:], radius, radius, space.periods, weights.region)
    rows = zeros[:, 0].contiguous()
    values, table = cuda.advance(weights, belief.table, rows, draws, signal.law(space.shape, CPU))
    cuda.expectation(values, table, rows.bool(), values[0])


def track(space, signal, radius, count, dtype=torch.float32):
    belief, _ = prior_belief(space, None)
    frames, whole = torch.zeros(count, *space.shape, dtype=dtype), Region.whole(space.shape)
    balls = Balls.between(whole, whole, space.periods, radius)
    cuda.update(belief.weights, belief.table, frames, signal.quadratic(space.shape, CPU), balls)


def everyday_work(side, radii, counts):
    for radius, count in product(radii, counts):
        track(Lattice((side, side + 1)), Gaussian(), radius, count)
        simulate(Lattice((side, side)), Gaussian(), None, radius, count)


def other_work():
    solid, per_site = Lattice((40, 41, 42)), torch.full((40, 41, 42), 0.5)
    simulate(solid, Poisson(1, per_site), solid.ball((20, 20, 20), 9), 4, 2)
    simulate(Lattice((9, 9), periodic=True), Bernoulli(0.1, 0.9), None, 1, 2)
    track(solid, Poisson(1, per_site), 15, 1, torch.float64)
    track(Lattice((300, 300)), Gaussian(), 20, 1)
    cuda.weigh(torch.zeros(1, 9), Gaussian().quadratic((9,), CPU))
    cuda.moments(prior_belief(solid, None)[0].weights, torch.float64)
    cuda._extremes(torch.ones(1, 9))
    for radius in (1, 9):
        cuda.ball_sum(
            torch.ones(40, 40), Balls((40, 40), (False,) * 2, radius, (range(40),) * 2), 1
        )


def main(capability):
    try:
        ball_sum(torch.ones(3, 3), 1, backend="triton")
        raise AssertionError("CPU tensors were accepted")
    except InputError as error:
        assert "only on CUDA" in str(error)  # noqa: PT017

    target = GPUTarget("cuda", capability, 32)
    driver = {"get_current_device": int, "get_current_stream": int}
    triton.runtime.driver.set_active(SimpleNamespace(**driver, get_current_target=lambda: target))
    JITFunction.run = compile_only
    measure = cuda._largest_ratio  # nothing runs, so its result would be garbage
    cuda._largest_ratio = lambda *arguments: measure(*arguments).fill_(1)

    everyday_work(41, radii=(2, 9), counts=(3,))
    before = len(compiled)
    everyday_work(64, radii=(0, 1, 3, 8, 16, 17), counts=(1, 2, 16, 33))
    assert len(compiled) == before, "another size, radius or batch compiled a kernel again"

    other_work()
    modules = cuda.noise, cuda.readings, cuda.sums, cuda.weighing
    functions = [item for module in modules for item in vars(module).values()]
    kernels = {f.__name__ for f in functions if isinstance(f, JITFunction) and f.do_not_specialize}
    assert {binary.name for binary in compiled.values()} == kernels
    for binary in compiled.values():
        assert f".target sm_{capability}" in binary.asm["ptx"]
        assert binary.asm["cubin"]
        if binary.name in ("open_stream", "scan", "close_stream"):
            assert "order = [0, 1, 2]" not in binary.asm["ttgir"], "lanes must lie along a row"


if __name__ == "__main__":
    main(int(sys.argv[1]))
