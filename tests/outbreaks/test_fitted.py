"""The simulator, the networks that are fitted to it, and the promises that rest on them."""

import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import stats
from scipy.spatial.distance import cdist

from gpu_cascade import Poisson, Sites, locate
from gpu_cascade.model.spaces.metrics import Points
from gpu_cascade.outbreaks import training
from gpu_cascade.outbreaks.activity import activity_of
from gpu_cascade.outbreaks.families import Counts
from gpu_cascade.outbreaks.networks import fitted
from gpu_cascade.outbreaks.series import Series
from gpu_cascade.outbreaks.simulated import simulate
from gpu_cascade.outbreaks.summaries import summarise
from tests.outbreaks.test_outbreaks import NAMES, POINTS, SITES, SPACE, cascade, long_table
from tests.support.outcomes import answer

EXAMPLES = Path(__file__).parents[2] / "docs/examples"


def activity(counts):
    series = Series(np.array(counts, float), np.arange(len(counts), dtype=float), np.ones((1, 1)))
    return activity_of(series, Counts(1, 2))


def test_the_simulator_is_seeded_and_keeps_to_fixed_traits():
    traits = {"sites": 40, "layout": "grid", "spread": "sir", "kind": "counts", "gaps": False}
    first, again, other = (simulate([9, seed], **traits) for seed in (1, 1, 2))
    assert np.array_equal(first.frames, again.frames)
    assert not np.array_equal(first.frames, other.frames)
    assert first.scenario._asdict().items() >= traits.items()
    assert (first.frames.shape[1:], len(first.sources)) == (first.space.shape, 1)
    assert not len(simulate(9, spread="none").sources)


def test_a_simulated_source_is_reached_before_most_sites():
    traits = {"sites": 30, "kind": "arrivals", "start": "early", "gaps": False, "spread": "front"}
    runs = (simulate([9, seed], **traits) for seed in range(60))
    ranks = [(each.frames < each.frames.flat[each.sources[0]]).mean() for each in runs]
    assert np.mean(ranks) + 4 * stats.sem(ranks) < 0.25


def test_the_naive_answers():
    found = activity([[0, 0, 0], [1, 2, 0], [9, 1, np.nan], [0, 0, 80]])
    assert (found.first_to_report(), found.largest_early()) == (1, 0)
    assert activity([[np.nan, 3], [2, np.nan]]).amounts.tolist() == [[0, 3], [2, 3]]


def test_summaries_follow_the_sites_and_ignore_the_unit_of_distance():
    _, _, come, random = cascade()
    counts, order, sites = random.poisson(0.1 + 3 * come), random.permutation(90), np.arange(90)
    plain = summarise(activity(counts), Points(POINTS), sites)
    other = summarise(activity(counts[:, order]), Points(POINTS[order] * 1000), sites)
    assert other.of_sites == pytest.approx(plain.of_sites[order], abs=1e-4)
    assert other.of_record == pytest.approx(plain.of_record, abs=1e-4)


def test_padding_changes_no_score():
    scorer, generator = fitted().scorer, torch.Generator().manual_seed(0)
    sites = torch.randn(1, 9, scorer.site.in_features, generator=generator)
    record = torch.randn(1, scorer.record.in_features, generator=generator)
    shares = torch.tensor([[0.0] * 6 + [-1e4] * 3])
    padded, bare = scorer(sites, shares, record), scorer(sites[:, :6], shares[:, :6], record)
    assert torch.allclose(padded.log_probs[:, :6], bare.log_probs, atol=1e-4)
    assert torch.allclose(padded.log_odds, bare.log_odds, atol=1e-4)


def test_locating_leaves_torchs_settings_alone():
    frames, state = cascade()[2], torch.get_rng_state()
    expected = locate(frames, SPACE).probs
    fitted.cache_clear()
    with torch.autocast("cpu"):
        assert torch.allclose(locate(frames, SPACE).probs, expected, atol=1e-4)
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.slow
def test_the_command_that_fits_the_weights_learns(tmp_path, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    training.main(tmp_path / "weights.npz", scorer_records=600, blend_records=30, epochs=6)
    torch.set_flush_denormal(False)
    scorer, _, limits = fitted(tmp_path / "weights.npz")
    runs = (simulate([9, k], sites=40, spread="jumps", start="early") for k in range(40))
    gains = []
    for inputs, source, *_ in map(training.for_scorer, runs):
        log_probs = scorer(*(torch.from_numpy(x).float()[None] for x in inputs)).log_probs[0]
        gains.append(log_probs[source].item() + np.log(len(log_probs)))
    assert np.mean(gains) > 3 * stats.sem(gains)  # over an even guess
    assert limits.keys() == fitted().limits.keys()


@pytest.mark.slow
@pytest.mark.parametrize(
    "start",
    ["early", "late", pytest.param("after the peak", marks=pytest.mark.xfail(reason="80 of 100"))],
)
def test_sets_cover_epidemics_whenever_the_record_starts(start):
    runs = [simulate([9, k], sites=30, spread="sir", start=start) for k in range(100)]
    found = [locate(each.frames, each.space, **each.options) for each in runs]
    hits = sum(
        x.credible_mask().flatten()[run.sources[0]] for x, run in zip(found, runs, strict=True)
    )
    assert hits > stats.binom(len(runs), 0.75).ppf(0.99)  # a true 75% would pass once in 100


def test_counts_that_are_raised_for_only_four_days():
    hits = 0
    for seed in range(10):
        source, arrivals, _, random = cascade(seed)
        ages = np.arange(60)[:, None] - arrivals
        found = locate(random.poisson(np.where((ages >= 0) & (ages < 4), 6, 0.5)), SPACE)
        hits += found.credible_mask()[source] and found.credible_mask().sum() < 15
    assert hits >= 8


def test_a_large_city_is_neither_the_source_nor_a_cascade():
    source, _, come, random = cascade(3)
    people = random.lognormal(0, 1.3, 90)
    people[cdist(POINTS[[source]], POINTS).argmax()] = 100
    found = locate(random.poisson(people * np.where(come, 6, 0.5)), SPACE)
    assert found.credible_mask()[source]
    assert not found.credible_mask()[people.argmax()]
    assert not locate(random.poisson(people * 2, come.shape), SPACE).is_cascade


def test_stating_the_model_keeps_the_front_soft():
    tables = (pd.read_csv(EXAMPLES / name) for name in ("signals.csv", "sites.csv"))
    found = locate(*tables, signal=Poisson(0.4, 5), onset="2024-05-04", speed=6)
    assert "town07" in found.credible_sites()
    assert found.mode_probability < 0.99


def test_without_a_cascade_nothing_names_a_source(run):
    counts = np.random.default_rng(0).poisson(SITES.people / 500, (14, 90))
    long_table(counts).merge(SITES.assign(lat=SITES.y / 9, lon=SITES.x / 9)).to_csv("noise.csv")
    saved = "--plot", "map.svg", "--geojson", "map.json"
    text, found = (
        run("locate", "noise.csv", *saved)[1],
        answer(run("locate", "noise.csv", "--json")),
    )
    assert text.startswith("No cascade is evident")
    assert found["estimate"] is found["credible_set"] is found["mean"] is None
    for output in (
        text,
        json.dumps(found),
        " ".join(re.findall("<!-- (.*) -->", Path("map.svg").read_text())),
    ):
        assert not re.search(r"\bs\d+\b|estimate\b[^\"]", output), output
    assert "probability" not in Path("map.json").read_text()


def arrivals_of(sources, wind=0.0):
    random = np.random.default_rng(0)
    points = random.uniform(0, 100, (200, 2))
    points[: len(sources)] = sources
    steps = points - points[: len(sources), None]
    times = (np.linalg.norm(steps, axis=2) - wind * steps[..., 0]).min(0)
    return locate(
        1 + times * random.lognormal(0, 0.08, 200), Sites(points), signal="arrivals"
    ), points


def test_a_second_introduction_is_reported():
    found, points = arrivals_of([(15, 20), (85, 75)])
    named = points[[found.estimate[0], found.second_source[0]]]
    assert cdist(points[:2], named).min(1).max() < 12
    alone = arrivals_of([(15, 20)])[0]
    assert alone.second_source is alone.wind is None


def test_a_wind_is_reported():
    wind = arrivals_of([(50, 50)], wind=0.5)[0].wind
    assert wind.towards["x"] > 0.9
    assert wind.ratio == pytest.approx(3, rel=0.15)


def test_arrivals_are_set_against_distance():
    source, arrivals, come, _ = cascade(3)
    found = locate(come, SPACE)
    table = found.arrivals()
    sites = list(map(NAMES.index, table.site))
    assert np.median(table.arrival - np.ceil(arrivals[sites])) == 0
    assert table.distance.to_numpy() == pytest.approx(
        cdist(POINTS[found.mode.numpy()], POINTS[sites])[0]
    )
    assert found.first_to_report == NAMES[source]
