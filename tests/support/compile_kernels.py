"""Compile the Triton kernels for a card that need not be there: `compile_kernels.py 90`.

The primitives are called as usual, with a driver that compiles each launch and runs nothing.
"""

import re
import subprocess
import sys
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.runtime import JITFunction

from gpu_cascade import Bernoulli, Gaussian, InputError, Lattice, Poisson, ball_sum, kernels
from gpu_cascade.kernels import cuda
from gpu_cascade.kernels.regions import Region
from gpu_cascade.kernels.specs import Balls, Draws, Fields
from gpu_cascade.simulation.problem import Problem
from gpu_cascade.stopping import VarianceRule
from gpu_cascade.stopping.outcomes import OutcomeRecorder
from gpu_cascade.tracking.state import prior_state

CPU = torch.device("cpu")
compiled = {}


def compile_only(kernel, *arguments, grid, warmup, run=JITFunction.run, **options):
    binary = run(kernel, *arguments, grid=grid, warmup=True, **options)
    compiled[binary.hash] = binary


def simulate(space, signal, prior, radius, count):
    state, _ = prior_state(space, prior)
    weights = Fields(state.log_weights.float(), state.weights.region)
    zeros = torch.zeros(count, 1 + space.ndim, dtype=torch.int64)
    draws = Draws(zeros[:, 0], zeros[:, 1:], radius, radius, space.periods, weights.region)
    rows = zeros[:, 0].contiguous()
    values, table = cuda.advance(weights, state.table, rows, draws, signal.law(space.shape, CPU))
    cuda.expectation(values, table, rows.bool(), values[0])


def track(space, signal, radius, count, dtype=torch.float32):
    state, _ = prior_state(space, None)
    frames, whole = torch.zeros(count, *space.shape, dtype=dtype), Region.whole(space.shape)
    balls = Balls.between(whole, whole, space.periods, radius)
    cuda.update(state.weights, state.table, frames, signal.quadratic(space.shape, CPU), balls)


def run_whole(space, signal, prior, count, keep=None):
    options = {"seed": count, "horizon": None, "batch_size": None, "device": CPU}
    problem = Problem(space, signal, prior, **options, backend="triton")
    OutcomeRecorder(problem.batches, [VarianceRule()], problem.starts(range(count)), keep).run()


def spills(binary):
    """The registers that a kernel uses, and the bytes that it keeps in local memory."""
    with TemporaryDirectory() as folder:
        (path := Path(folder, "kernel.cubin")).write_bytes(binary.asm["cubin"])
        command = triton.knobs.nvidia.cuobjdump.path, "--dump-resource-usage", path
        usage = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    registers, stack, local = (
        int(re.search(rf"{x}:(\d+)", usage)[1]) for x in ("REG", "STACK", "LOCAL")
    )
    return registers, stack + local


def everyday_work(side, radii, counts):
    for radius, count in product(radii, counts):
        track(Lattice((side, side + 1)), Gaussian(), radius, count)
        simulate(Lattice((side, side)), Gaussian(), None, radius, count)
        track(Lattice((side, 7 * side)), Gaussian(), radius, count)
        run_whole(Lattice((side, side + radius)), Gaussian(), None, count)


def other_work():
    solid, per_site = Lattice((40, 41, 42)), torch.full((40, 41, 42), 0.5)
    simulate(solid, Poisson(1, per_site), solid.ball((20, 20, 20), 9), 4, 2)
    simulate(Lattice((9, 9), periodic=True), Bernoulli(0.1, 0.9), None, 1, 2)
    track(solid, Poisson(1, per_site), 15, 1, torch.float64)
    track(Lattice((300, 300)), Gaussian(), 60, 1)
    track(Lattice((300, 300)), Poisson(1, per_site[0, 0, :1]), 20, 1)
    track(Lattice((300, 300)), Poisson(1, torch.ones(300) * 2), 20, 1, torch.float64)
    run_whole(solid, Gaussian(), None, 2, "tolls")
    run_whole(solid, Poisson(99, 100 + per_site), solid.ball((20, 20, 20), 9), 2, "trace")
    run_whole(Lattice((9, 9), periodic=True), Bernoulli(0.1, 0.9), None, 2)
    run_whole(Lattice((9, 9, 9), periodic=True), Poisson(60, 70), None, 2, "trace")
    cuda.log_likelihood_ratios(torch.zeros(1, 9), Gaussian().quadratic((9,), CPU))
    cuda.moments(prior_state(solid, None)[0].weights, torch.float64)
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
    run, update = cuda.trials.run, cuda.strips.update
    cuda.trials.run = lambda plan, job, report: run(plan, job, report) + job.starts.trials
    cuda.strips.update = lambda *arguments: [each.fill_(1) for each in update(*arguments)]
    kernels.serves = lambda *_: True

    everyday_work(41, radii=(2, 9), counts=(3,))
    before = len(compiled)
    everyday_work(64, radii=(0, 1, 3, 8, 16, 17), counts=(1, 2, 16, 33))
    assert len(compiled) == before, "another size, radius or batch compiled a kernel again"

    other_work()
    modules = cuda.noise, cuda.readings, cuda.strips, cuda.sums, cuda.trials, cuda.weighing
    functions = [item for module in modules for item in vars(module).values()]
    names = {f.__name__ for f in functions if isinstance(f, JITFunction) and f.do_not_specialize}
    assert {binary.name for binary in compiled.values()} == names
    for binary in compiled.values():
        assert f".target sm_{capability}" in binary.asm["ptx"]
        registers, spilt = spills(binary)
        print(f"{binary.name}: {registers} registers, {spilt} bytes spilt")
        assert not (spilt and binary.name in ("run_trials", "update_strips")), binary.name
        if binary.name in ("open_stream", "scan", "close_stream"):
            assert "order = [0, 1, 2]" not in binary.asm["ttgir"], "lanes must lie along a row"


if __name__ == "__main__":
    main(int(sys.argv[1]))
