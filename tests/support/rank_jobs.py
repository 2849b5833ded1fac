"""What `test_ranks.py` runs in other processes: `rank_jobs.py JOB FOLDER`."""

import os
import signal
import sys
import time
from pathlib import Path

import pytest
import torch
import torch.distributed as dist

from gpu_cascade import Gaussian, InputError, Lattice, certify, fit_optimal, monte_carlo, sweep
from gpu_cascade.simulation import runner
from gpu_cascade.simulation.problem import Problem
from gpu_cascade.simulation.runner.checkpoints import Checkpoint
from tests.stopping.test_monte_carlo import assert_identical

SPACE, TRIALS = Lattice((41, 41)), 3000
SETTINGS = {"space": SPACE, "prior": SPACE.ball((20, 20), 9), "trials": TRIALS, "batch_size": 100}
RANK = int(os.environ.get("RANK", 0))


def run(**changes):
    device = os.environ.get("TEST_DEVICE", "cpu")
    return monte_carlo(**SETTINGS | {"signal": Gaussian(0, 0.6), "device": device} | changes)


def record_trials(folder, name):
    """Check a result against one process's, and note which trials this rank ran for it."""
    expected, numbers, start = run(distributed=False), [], Problem.starts

    def slowly(problem, trials, *rest):
        numbers.extend(trials)
        time.sleep(0.03)  # so that one rank cannot finish before the other begins
        return start(problem, trials, *rest)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Problem, "starts", slowly)
        assert_identical(expected, run(checkpoint=folder / name if name != "shared" else None))
    (folder / f"{name}-{RANK}.txt").write_text(" ".join(map(str, numbers)))


def die(folder):
    """Be killed halfway through writing a chunk."""
    write = Checkpoint._write

    def fatal(checkpoint, name, content):
        if len(list(checkpoint.folder.glob("*.npz"))) >= 7:
            os.fsync = lambda file: (os.ftruncate(file, 99), os.kill(os.getpid(), signal.SIGKILL))
        write(checkpoint, name, content)

    Checkpoint._write = fatal
    run(checkpoint=folder / "killed")


def survive_a_restart(folder):
    if os.environ["TORCHELASTIC_RESTART_COUNT"] == "0":
        die(folder)
    record_trials(folder, "killed")


def cooperate(folder):
    record_trials(folder, "shared")
    record_trials(folder, "killed")
    assert_identical(run(trials=1), run(trials=1, distributed=False))
    assert run(keep=150).summary() == run(keep=150, distributed=False).summary()
    assert_identical(run(keep=150), run(distributed=False), 150)
    assert not dist.is_initialized()

    with pytest.raises(InputError, match=rf"rank {1 - RANK} has seed .* distributed=False"):
        run(seed=RANK)
    with pytest.raises(InputError, match="use another folder"):
        run(seed=1, checkpoint=folder / "killed")
    (folder / "file").touch()
    with pytest.raises(OSError, match="cannot save to the checkpoint"):  # on rank 1, so on both
        run(checkpoint=folder / ["fine", "file/below"][RANK])

    expected = run(distributed=False)  # as on hosts without a shared disk, and with overlaps
    run(distributed=False, checkpoint=folder / f"own-{RANK}", trials=[300, 700][RANK])
    assert_identical(expected, run(checkpoint=folder / f"own-{RANK}"))

    model = {"space": SPACE, "signal": Gaussian(0, 0.6), "prior": SETTINGS["prior"]}
    model["rule"] = fit_optimal(**model, site_cost=0.2, paths=2000)
    shared, alone = (certify(**model, trials=200, paths=130, distributed=d) for d in (True, False))
    assert shared.lower_bound == alone.lower_bound

    dist.init_process_group("gloo")
    grid = {"seed": [1, 2]}
    assert sweep(run, grid, checkpoint=folder / "sweep").equals(sweep(run, grid, distributed=False))
    dist.all_reduce(total := torch.ones(1))
    assert total == 2
    dist.destroy_process_group()


if __name__ == "__main__":
    runner._MOST_SECONDS = 0  # each chunk is one batch
    globals()[sys.argv[1]](Path(sys.argv[2]))
