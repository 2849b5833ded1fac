"""Runs that keep only their first trials."""

from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpu_cascade import Gaussian, Lattice, monte_carlo
from gpu_cascade.simulation import runner
from gpu_cascade.simulation.totals import Totals
from gpu_cascade.stopping import ConfidenceRule
from tests.stopping.test_monte_carlo import assert_identical

pytestmark = pytest.mark.filterwarnings("ignore::gpu_cascade.errors.HorizonWarning")


def run(**options):
    usual = {"trials": 500, "horizon": 4, "device": "cpu"}
    return monte_carlo(Lattice((21, 19)), Gaussian(0, 0.7), **usual | options)


@given(st.lists(st.floats(allow_nan=False, allow_infinity=False, width=32), max_size=50))
def test_totals_are_exact(values):
    totals, copy = Totals(), Totals()
    totals.add({"x": np.array(values, np.float32)})
    copy.add_text(totals.as_text())
    assert copy.sums["x"] == sum(map(Fraction, values))
    assert copy.sums["x squared"] == sum(Fraction(value) ** 2 for value in values)


@pytest.mark.parametrize("rule", [None, ConfidenceRule(1)])
def test_the_summary_is_that_of_every_trial(rule):
    whole, kept = run(rule=rule), run(rule=rule, keep=30)
    assert (len(kept), len(kept.source), kept.unfinished) == (500, 30, whole.unfinished)
    assert whole.unfinished
    assert_identical(whole, kept, 30)
    assert kept.miss_rate == pytest.approx(whole.miss_rate)
    np.testing.assert_allclose(list(kept.summary().values()), list(whole.summary().values()))


def test_chunks_and_checkpoints_do_not_show(tmp_path, monkeypatch):
    expected = run(keep=30).summary()
    monkeypatch.setattr(runner, "_MOST_SECONDS", 0)
    run(checkpoint=tmp_path, trials=620, batch_size=70)
    sorted(tmp_path.glob("*.npz"))[2].write_bytes(b"damaged")
    for _ in ("mending", "only reading"):
        assert run(checkpoint=tmp_path, keep=30, batch_size=11).summary() == expected
