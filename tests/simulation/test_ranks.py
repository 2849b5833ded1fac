"""Real processes on loopback. The checks that ranks make for themselves are in `rank_jobs.py`."""

import json
import os
import signal
import subprocess
import sys

import pytest
import torch

from gpu_cascade import Gaussian, InputError, Lattice, monte_carlo
from gpu_cascade.simulation.runner import ranks
from gpu_cascade.simulation.runner.ranks import own_device
from tests.support import rank_jobs

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs SIGKILL")

TORCHRUN = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
TWO_RANKS = [*TORCHRUN, "--nproc-per-node=2"]


@pytest.fixture
def python(device, pytestconfig):
    def run(*arguments, status=0):
        loopback = "lo0" if sys.platform == "darwin" else "lo"
        env = os.environ | {"TEST_DEVICE": device.type, "GLOO_SOCKET_IFNAME": loopback}
        env["PYTHONPATH"] = str(pytestconfig.rootpath)
        command = [sys.executable, *map(str, arguments)]
        done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=600)
        assert done.returncode == status, done.stderr
        return done.stdout

    return run


def ran(folder, name):
    return [list(map(int, (folder / f"{name}-{k}.txt").read_text().split())) for k in (0, 1)]


@pytest.mark.slow
def test_two_ranks_give_the_trials_of_one_and_resume_a_killed_run(python, tmp_path):
    python("-m", rank_jobs.__name__, "die", tmp_path, status=-signal.SIGKILL)
    assert len(list(tmp_path.glob("killed/*.partial"))) == 1
    python(*TWO_RANKS, "-m", rank_jobs.__name__, "cooperate", tmp_path)

    first, second = ran(tmp_path, "shared")
    assert min(len(first), len(second)) > 0
    assert sorted(first + second) == list(range(rank_jobs.TRIALS))
    first, second = ran(tmp_path, "killed")
    assert sorted(first + second) == list(range(700, rank_jobs.TRIALS))
    assert not list(tmp_path.glob("killed/*.partial"))


@pytest.mark.slow
def test_ranks_that_torchrun_restarts_go_on_from_their_checkpoint(python, tmp_path):
    python(*TWO_RANKS, "--max-restarts=1", "-m", rank_jobs.__name__, "survive_a_restart", tmp_path)
    assert 0 < sum(map(len, ran(tmp_path, "killed"))) <= rank_jobs.TRIALS - 700


@pytest.mark.slow
def test_the_command_answers_once(python, device):
    options = f"--shape 201 --signal gaussian:0,2 --trials 500 --device {device.type} --json"
    output = python(*TWO_RANKS, "-m", "gpu_cascade", "--", "simulate", *options.split())
    alone = monte_carlo(Lattice(201), Gaussian(0, 2), trials=500, device=device)
    assert json.loads(output)["risk"] == alone.risk


def test_a_rank_that_calls_alone_is_told_why_it_waits(monkeypatch):
    for name, value in {"TORCHELASTIC_RUN_ID": "x", "RANK": "0", "WORLD_SIZE": "2"}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(ranks, "_torchrun_store", torch.distributed.HashStore)
    monkeypatch.setattr(ranks, "_NOTICE_SECONDS", 0)
    monkeypatch.setattr(ranks, "_PATIENCE_SECONDS", 0.05)
    with pytest.warns(match="is waiting"), pytest.raises(InputError, match="distributed=False"):
        rank_jobs.run()
    assert len(rank_jobs.run(distributed=False)) == rank_jobs.TRIALS


def test_each_rank_takes_its_own_gpu(monkeypatch):
    monkeypatch.setattr(ranks, "resolve_device", lambda name: torch.device(name or "cuda"))
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 0)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 4)
    monkeypatch.setenv("LOCAL_RANK", "6")
    found = [str(own_device(name)) for name in (None, "cuda", "cuda:1", "cpu")]
    assert found == ["cuda:2", "cuda:2", "cuda:1", "cpu"]
