import errno
import json
import os
from dataclasses import dataclass
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
import torch
from torch import distributions as dist

from gpu_cascade import Bernoulli, Gaussian, InputError, Lattice, fit_optimal, monte_carlo
from gpu_cascade.simulation import runner
from gpu_cascade.simulation.problem import Problem
from gpu_cascade.simulation.runner.checkpoints import backend_to_resume
from gpu_cascade.stopping import FixedTime, VarianceRule
from tests.stopping.test_monte_carlo import assert_identical

SPACE = Lattice((31, 31))
USUAL = {"space": SPACE, "signal": Gaussian(0, 1), "prior": SPACE.ball((15, 15), 6), "trials": 100}


def run(folder=None, **changes):
    return monte_carlo(**USUAL | {"device": "cpu", "batch_size": 20} | changes, checkpoint=folder)


def contents(folder):
    return {p: (p.read_bytes(), p.stat().st_mtime_ns) for p in folder.rglob("*") if p.is_file()}


def chunks(folder):
    return sorted(folder.glob("trials-*.npz"))


@pytest.fixture(autouse=True)
def started(monkeypatch):
    """The numbers of the trials that have been run. Each chunk is one batch."""
    numbers, starts = [], Problem.starts
    monkeypatch.setattr(Problem, "starts", lambda p, t: numbers.extend(t) or starts(p, t))
    monkeypatch.setattr(runner, "_MOST_SECONDS", 0)
    return numbers


def test_a_rerun_does_only_what_is_missing(tmp_path, started, path):
    options = {"device": path.device, "backend": path.backend}
    expected, folder = run(**options, trials=130), tmp_path / "new" / "folder"
    assert_identical(expected, run(folder, **options), 100)
    chunks(folder)[1].unlink()
    chunks(folder)[2].unlink()
    started.clear()
    assert_identical(expected, run(str(folder), **options, trials=130, batch_size=7))
    assert started == [*range(20, 40), *range(60, 80), *range(100, 130)]

    saved = contents(folder)
    started.clear()
    fewer = run(folder, **options, trials=33)
    assert_identical(expected, fewer, 33)
    assert (len(fewer), started, contents(folder)) == (33, [], saved)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"seed": 1}, "seed 0, not 1"),
        ({"signal": Gaussian(0, 1.0001)}, "signal.mean1 1, not 1.0001"),
        (
            {"signal": Gaussian(0, torch.ones(31).index_fill(0, torch.tensor(3), 2))},
            "another signal",
        ),
        ({"signal": Bernoulli(0.1, 0.9)}, "signal.type Gaussian, not Bernoulli"),
        ({"space": Lattice((31, 31), periodic=True)}, "space.periodic"),
        ({"prior": SPACE.ball((15, 16), 6)}, "prior"),
        ({"prior": USUAL["prior"] * torch.linspace(1, 1.001, 31)}, "prior"),
        ({"rule": VarianceRule(2)}, "rule.site_cost"),
        ({"rule": FixedTime(3)}, "rule.type"),
        ({"horizon": 50}, "horizon 60, not 50"),
        ({"backend": "torch"}, "backend numba, not torch"),
    ],
)
def test_a_folder_from_other_settings_is_refused_untouched(tmp_path, changes, cause):
    run(tmp_path)
    chunks(tmp_path)[0].write_bytes(b"damaged")
    for _ in ("by its header", "by its chunks"):
        before = contents(tmp_path)
        with pytest.raises(InputError, match=cause):
            run(tmp_path, **changes)
        assert contents(tmp_path) == before
        (tmp_path / "gpu-cascade.json").write_text("{")


def test_the_same_settings_in_other_words_are_accepted(tmp_path, started):
    run(tmp_path)
    same = {"signal": Gaussian(np.float32(0), 1.0), "prior": 3.0 * USUAL["prior"].numpy()}
    run(tmp_path, **same, rule=VarianceRule(1), seed=np.int64(0), backend="numba", horizon=60)
    assert len(started) == 100


def below(limit):
    def rule(posterior):
        return posterior.variance < float(np.min(limit))

    rule.site_cost = 1.0
    return rule


def rule_of(source):
    """A rule whose code, or a global that it reads, may differ while its name does not."""
    names = {"__name__": __name__, "dataclass": dataclass}
    exec(f"{source}\nrule = Own()", names)
    return {"rule": names["rule"]}


OWN = """
LIMIT = 3
@dataclass
class Own:
    site_cost: float = 1.0
    def __call__(self, posterior):
        return posterior.variance < 2 * LIMIT
"""


NESTED = OWN.replace("2 * LIMIT", "min(k * LIMIT for k in (2, 3))")


class Counting:
    """It changes as it runs, so it says for itself what matters."""

    site_cost, calls = 1.0, 0

    def __init__(self, limit):
        self.limit = limit

    def __call__(self, posterior):
        Counting.calls += 1
        return posterior.variance < self.limit

    def settings(self):
        return {"limit": self.limit}


class Network(torch.nn.Linear):
    site_cost = 1.0

    def __init__(self, bias):
        super().__init__(1, 1)
        self.load_state_dict({"weight": torch.ones(1, 1), "bias": torch.tensor([bias])})

    def forward(self, posterior):
        return super().forward(posterior.variance[:, None])[:, 0] < 0


@pytest.mark.parametrize(
    ("make", "usual", "other"),
    [
        (lambda x: {"rule": below(x)}, 3, 4),
        (rule_of, OWN, OWN.replace("= 3", "= 4")),
        (rule_of, OWN, OWN.replace("2 *", "3 *")),
        (rule_of, OWN, OWN.replace("2 *", "2 +")),
        (rule_of, NESTED, NESTED.replace("= 3", "= 4")),
        (lambda x: {"rule": below(Fraction(x))}, 3, 4),
        (lambda x: {"rule": below(pd.Series([x, 9]))}, 3, 4),
        (lambda x: {"rule": Counting(x)}, 3, 4),
        (lambda x: {"rule": Network(x)}, -3.0, -4.0),
        (lambda x: {"signal": (dist.LogNormal(0.0, 1.0), dist.LogNormal(x, 1.0))}, 1.0, 1.1),
    ],
)
def test_own_rules_and_distributions_are_known_by_their_content(
    tmp_path, started, make, usual, other
):
    assert_identical(*(run(tmp_path, trials=9, **make(usual)) for _ in "ab"))
    assert len(started) == 9
    with pytest.raises(InputError, match="use another folder"):
        run(tmp_path, trials=9, **make(other))


def test_no_damage_to_a_chunk_changes_the_result(tmp_path, started):
    expected, victim = run(tmp_path), chunks(tmp_path)[2]
    whole, rng = victim.read_bytes(), np.random.default_rng(0)
    flips = (
        whole[:k] + bytes([whole[k] ^ 1 << rng.integers(8)]) + whole[k + 1 :]
        for k in rng.choice(len(whole), 200, replace=False)
    )
    for damaged in [*flips, b"", whole[:-30], bytes(len(whole)), chunks(tmp_path)[3].read_bytes()]:
        victim.write_bytes(damaged)
        started.clear()
        assert_identical(expected, run(tmp_path))
        assert started in ([], list(range(40, 60)))  # some bytes of a zip file mean nothing
    assert started


class Bomb:
    def __reduce__(self):
        return pytest.fail, ("it was unpickled",)


def test_a_chunk_is_never_unpickled(tmp_path):
    expected, victim = run(tmp_path), chunks(tmp_path)[0]
    with np.load(victim) as saved:
        arrays = dict(saved)
    np.savez(victim, **arrays | {"0.variance": np.array([Bomb()] * 20)})
    assert_identical(expected, run(tmp_path))


def test_a_lost_header_is_restored_and_other_files_are_left(tmp_path, started):
    (notes := tmp_path / "trials-notes.npz").write_text("mine")
    run(tmp_path)
    text = (header := tmp_path / "gpu-cascade.json").read_text()
    header.write_bytes(b"\xff\x00")
    (partial := tmp_path / ".gpu-cascade-0a.partial").write_text("half")
    run(tmp_path)
    assert (len(started), header.read_text(), notes.read_text()) == (100, text, "mine")
    assert not partial.exists()


def test_what_is_no_checkpoint_is_refused(tmp_path):
    (header := tmp_path / "gpu-cascade.json").write_text("[]")
    for folder, cause in [
        (tmp_path, "cannot tell whose"),
        (header, "is a file"),
        (True, "path of"),
    ]:
        with pytest.raises(InputError, match=cause):
            run(folder)
    header.write_text('{"format": 2}')
    with pytest.raises(InputError, match="format 2"):
        run(tmp_path)


def test_a_full_disk_is_named_and_loses_no_saved_chunk(tmp_path, monkeypatch, started):
    def fsync(_):
        if len(chunks(tmp_path)) == 2:
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fsync)
        with pytest.raises(
            OSError, match=r"cannot save to the checkpoint .* No space left"
        ) as error:
            run(tmp_path)
    assert (error.value.errno, len(list(tmp_path.iterdir()))) == (errno.ENOSPC, 3)
    started.clear()
    resumed = run(tmp_path)
    assert started == list(range(40, 100))
    assert_identical(resumed, run())


def test_format_1_opens(tmp_path):
    settings = {
        "experiment": "lattice",
        "space": {"type": "Lattice", "shape": [31, 31], "periodic": False},
        "signal": {"type": "Gaussian", "mean0": 0, "mean1": 1, "std": 1, "std1": 1},
        "prior": {
            "box": "[2, 3] 3c4a20f7ef174614",
            "rows": "[14, 2] cfb07d422e9fd837",
            "weights": "[85] 3893c122a235d76a",
        },
        "rule": {"type": "VarianceRule", "site_cost": 1, "tight": False, "objective": "squared"},
        **{"horizon": 60, "seed": 0, "device": "cpu", "backend": "numba"},
    }
    header = json.dumps({"format": 1, "settings": settings}).encode()
    (tmp_path / "gpu-cascade.json").write_bytes(header)
    arrays = {"stopped": [True], "source": [[15, 14]], "estimate": np.float32([[15, 14.5]])}
    arrays |= {"stop_time": [7], "affected": [113], "distance": [1]}
    arrays |= dict.fromkeys(["variance", "expected_loss", "squared_error"], np.float32([0.25]))
    np.savez(
        tmp_path / "trials-000000000002-000000000003.npz",
        header=np.frombuffer(header, np.uint8),
        first=2,
        **{f"0.{name}": array for name, array in arrays.items()},
    )
    result = run(tmp_path, trials=3)
    assert result.cost[2] == 113.25
    # The trials beside a saved one must be those that the release which saved it would have run.
    assert (result.source[:2].tolist(), result.stop_time[:2].tolist()) == (
        [[16, 18], [12, 16]],
        [2, 2],
    )
    assert result.variance[:2].tolist() == pytest.approx([0.07971, 0.4093], rel=1e-3)


def test_a_fitted_rule_of_the_first_revision_is_known_by_all_but_its_stages(tmp_path, started):
    model = {name: USUAL[name] for name in ("space", "signal", "prior")}
    rule, refitted = (fit_optimal(**model, paths=n, device="cpu") for n in (300, 301))
    run(tmp_path, rule=rule)
    with pytest.raises(InputError, match="another rule"):
        run(tmp_path, rule=refitted)

    header = json.loads((tmp_path / "gpu-cascade.json").read_text())
    del header["revision"]
    (tmp_path / "gpu-cascade.json").write_text(text := json.dumps(header))
    for chunk in chunks(tmp_path):
        np.savez(chunk, **dict(np.load(chunk)) | {"header": np.frombuffer(text.encode(), np.uint8)})
    started.clear()
    run(tmp_path, rule=refitted, trials=120)
    assert started == list(range(100, 120))


def test_a_card_goes_on_with_plain_torch_if_the_run_began_with_it(tmp_path):
    run(tmp_path / "begun", backend="torch")
    cases = [("begun", "auto", "cuda"), ("new", "auto", "cuda"), ("begun", "triton", "cuda")]
    found = [backend_to_resume(tmp_path / x, y, torch.device(z)) for x, y, z in cases]
    assert found == ["torch", "auto", "triton"]
