"""Ctrl-C. How soon it ends a command is measured in the benchmarks."""

import signal
import subprocess
import sys
from functools import partial
from itertools import count
from threading import Event, current_thread
from time import sleep

import pytest

from gpu_cascade.kernels.threads import each, share
from tests.support.outcomes import answer


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
def test_an_interrupted_command_keeps_its_checkpoint(run, tmp_path):
    job = "simulate", "--shape=201", "--signal=gaussian:0,2", "--backend=torch", "--json"
    with subprocess.Popen(
        [sys.executable, "-m", "gpu_cascade", *job, "--trials=5000000", "--checkpoint=run"],
        stderr=subprocess.PIPE,
        preexec_fn=partial(signal.signal, signal.SIGINT, signal.SIG_DFL),  # as on a terminal
    ) as process:
        while not (saved := set(tmp_path.glob("run/*.npz"))) and process.poll() is None:
            sleep(0.05)
        process.send_signal(signal.SIGINT)
        assert (process.stderr.read(), process.wait()) == (b"", -signal.SIGINT)
    kept = set(tmp_path.glob("run/*.npz"))
    assert saved <= kept
    resumed, fresh = (answer(run(*job, "--trials=300", *x)) for x in (["--checkpoint=run"], []))
    assert resumed == fresh
    assert set(tmp_path.glob("run/*.npz")) == kept


def test_an_interrupt_ends_the_jobs_that_are_running(threads):
    threads(2)
    started, rounds = Event(), count()

    def job(is_long):
        if not is_long:
            started.wait()
            raise KeyboardInterrupt
        while next(rounds) < 5000:
            started.set()
            list(each(sleep, [0.001]))

    with pytest.raises(KeyboardInterrupt):
        list(each(job, [False, True]))
    assert next(rounds) < 5000


def test_an_interrupt_leaves_no_shares_for_the_helpers(threads):
    threads(2)
    done, interrupted, caller = [], Event(), current_thread()

    def kernel(first, last):
        if current_thread() is caller:
            raise KeyboardInterrupt
        interrupted.wait()
        done.append(first)

    with pytest.raises(KeyboardInterrupt):
        share(100, 2**30, kernel)
    interrupted.set()
    sleep(0.05)
    assert len(done) <= 1
