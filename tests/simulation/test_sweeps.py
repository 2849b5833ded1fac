import numpy as np
import pytest
import torch

from gpu_cascade import Gaussian, InputError, Lattice, monte_carlo, sweep
from gpu_cascade.simulation.runner import Sharing, run_trials
from gpu_cascade.stopping import FixedTime, VarianceRule
from tests.simulation.test_checkpoints import contents

COMMON = {"space": Lattice(201), "trials": 50}


def test_each_row_is_the_summary_of_its_own_run():
    signals, rules = {1: Gaussian(0, 1), 2: Gaussian(0, 2)}, [VarianceRule(), FixedTime(3)]
    table = sweep(monte_carlo, {"signal": signals, "rule": rules}, level=0.8, **COMMON)
    points = [(mean, rule) for mean in signals for rule in rules]
    for row, (mean, rule) in zip(table.itertuples(), points, strict=True):
        summary = monte_carlo(signal=signals[mean], rule=rule, **COMMON).summary(0.8)
        assert (row.signal, row.rule, row.trials, row.unfinished) == (mean, repr(rule), 50, 0)
        assert (row.risk, row.risk_se, row.risk_low, row.risk_high) == summary["risk"]
        assert row.stop_time == summary["stop_time"].mean


def by_mean(mean, **options):
    return monte_carlo(signal=Gaussian(0, mean), **options)


def test_a_checkpoint_serves_a_wider_grid_and_no_other_settings(tmp_path):
    sweep(by_mean, {"mean": [2]}, checkpoint=tmp_path, **COMMON)
    before, grid = contents(tmp_path), {"mean": np.array([1.5, 2])}
    with pytest.raises(InputError, match="seed 0, not 1"):
        sweep(by_mean, grid, checkpoint=tmp_path, seed=1, **COMMON)
    assert contents(tmp_path) == before
    table = sweep(by_mean, grid, checkpoint=tmp_path, **COMMON)
    assert table.equals(sweep(by_mean, grid, **COMMON))
    assert before.items() < contents(tmp_path).items()
    assert len(contents(tmp_path)) == 4


@pytest.mark.parametrize(
    ("grid", "message"),
    [
        ({"mean": 2}, "a list or dict"),
        ({"mean": "12"}, "a list or dict"),
        ({"mean": []}, "at least one value"),
        ({"mean": [1, 1.0]}, "may repeat"),
        ({"mean": [1], "prior": [torch.ones(201)]}, "need labels"),
        ({"mean": [1], "trials": [5]}, "both in the grid and beside it"),
    ],
)
def test_bad_grids(grid, message):
    with pytest.raises(InputError, match=message):
        sweep(by_mean, grid, **COMMON)


class Powers:
    """The runner knows nothing of lattices."""

    def settings(self):
        return {"experiment": "powers"}

    def columns(self, trials):
        return {"powers": np.empty((trials, 3), np.int32)}

    def batch_size(self):
        return 3

    def run(self, trials, out, report):
        out["powers"][:] = np.vander(trials, 3)
        report(len(trials))


def test_the_runner_takes_any_experiment(tmp_path):
    for trials in (50, 80):
        found = run_trials(Powers(), trials, Sharing(tmp_path))["powers"]
        np.testing.assert_array_equal(found, np.vander(range(trials), 3))
