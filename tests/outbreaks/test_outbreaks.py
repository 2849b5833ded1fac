from math import sqrt
from pathlib import Path

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import torch
from matplotlib.image import imread
from scipy import stats
from scipy.spatial.distance import cdist

from gpu_cascade import Bernoulli, InputError, Lattice, Network, Poisson, Sites, locate
from gpu_cascade.outbreaks import fronts
from gpu_cascade.outbreaks.families import Counts, Detections, Ratios
from gpu_cascade.outbreaks.series import Series
from gpu_cascade.outbreaks.totals import increments
from tests.support.outcomes import answer, assert_refused

POINTS = np.random.default_rng(0).uniform(0, 100, (90, 2)).round(1)
NAMES = ["NA", *(f"s{k}" for k in range(1, 90))]
SPACE, TIMES = Sites(POINTS, names=NAMES), np.arange(14.0)
SITES = pd.DataFrame({"site": NAMES, "x": POINTS[:, 0], "y": POINTS[:, 1]})
SITES["people"] = np.random.default_rng(1).integers(500, 5000, 90)


def cascade(seed=0, times=TIMES):
    """A rough front at speed 5 from time 2: the source, arrivals, a mask, and a generator."""
    random = np.random.default_rng(seed)
    source = random.integers(len(POINTS))
    arrivals = 2 + cdist(POINTS[[source]], POINTS)[0] / 5 * random.lognormal(0, 0.2, len(POINTS))
    return source, arrivals, arrivals <= times[:, None], random


def detections(seed=0):
    source, _, come, random = cascade(seed)
    return source, (random.random(come.shape) < np.where(come, 0.8, 0.03)).astype(float)


def assert_found(found, source):
    assert found.credible_set(0.95)[source]
    assert found.credible_set(0.9).sum() <= 15
    assert found.cascade_probability > 0.95


def test_the_soft_front_equals_a_sum_over_arrival_times():
    random, times = np.random.default_rng(0), np.array([0.0, 1, 3])
    rings = random.integers(0, 25, (6, 6)) * (1 - np.eye(6))
    distances, curves = (1.1**rings - 1) / 2, random.normal(size=(6, 4))
    distances[0, 5] = np.inf
    onsets, speeds = (fronts.Grid(np.array(x), np.ones(2)) for x in ([-1.0, 0.5], [0.3, 2.0]))
    rough = fronts.Roughness(0.2, 10, 0.1)
    found = fronts.Fronts(distances, 1, times, onsets, speeds, rough).log_ratios(
        curves, torch.device("cpu")
    )

    def come(distance, elapsed, speed):
        if elapsed < 0 or distance in (0, np.inf):
            return float(elapsed >= 0 and distance == 0)
        scale = 0.2 * sqrt(1 + 10 / (1 + 2 * distance))
        return stats.fisk(1 / scale, scale=distance + 0.5).cdf(elapsed * speed + 0.5)

    chances = fronts.likelihoods(curves)
    ratios, exact = chances / fronts._predicted(chances)[:, None], np.zeros_like(found)
    for source, k, j, site in np.ndindex(6, 2, 2, 6):
        passed = [
            come(distances[source, site], t - onsets.values[k], speeds.values[j]) for t in times
        ]
        exact[source, k, j] += np.log(0.1 + 0.9 * np.diff([0, *passed, 1]) @ ratios[site])
    assert np.ptp(found - exact) < 1e-4


def test_curves_are_the_likelihood_of_each_arrival_time():
    random, times = np.random.default_rng(0), np.array([0.0, 1, 2, 5, 6])
    values, exposure = random.poisson(3, (5, 4)).astype(float), random.uniform(1, 2, (1, 4))
    values[2, 1] = np.nan
    series = Series(values, times, exposure)

    def likelihood(arrival):
        means = np.where(times[:, None] >= arrival, 8, 0.5) * exposure
        return np.nansum(stats.nbinom(3, 3 / (3 + means)).logpmf(values), 0)

    exact = [likelihood(arrival) - likelihood(99) for arrival in [*times, 99]]
    assert series.curves(Counts(0.5, 8, 3)) == pytest.approx(np.array(exact), abs=1e-4)


def test_a_level_that_may_pass_is_summed_over_its_end():
    values = np.random.default_rng(0).normal(size=(5, 3))  # log-likelihood ratios already
    curves = Series(values, np.arange(5.0), np.ones((1, 1)), may_pass=True).curves(Ratios())
    for start in range(5):
        passing = sum(np.exp(values[start:end].sum(0)) for end in range(start + 1, 6)) / 5
        assert np.exp(curves[start]) == pytest.approx(
            (np.exp(values[start:].sum(0)) + passing) / 2, 1e-4
        )
    assert not curves[-1].any()


def test_totals_lose_their_corrections_and_keep_their_gaps():
    totals = np.array([[0.0, 4], [5, 0], [3, 10], [4, 12]])
    counts, spans = increments(totals, np.array([0.0, 1, 2, 4]))
    assert np.array_equal(counts, [[0, 4], [4, np.nan], [0, 6], [0, 2]], equal_nan=True)
    assert (spans[1:, 0].tolist(), spans[2:, 1].tolist()) == ([1, 1, 2], [2, 2])


@pytest.mark.slow
def test_90_percent_sets_cover_more_than_85_percent():
    hits, runs = [], 300
    for source, frames in map(detections, range(runs)):
        found = locate(frames, SPACE)
        timing = found.onset.low < 2 < found.onset.high, found.speed.low < 5 < found.speed.high
        hits.append([found.credible_set(0.9)[source], *timing, found.credible_set(0.9).sum() < 12])
    # A true rate of 85% would pass once in a hundred times.
    assert (np.sum(hits, 0) > stats.binom(runs, 0.85).ppf(0.99)).all(), np.mean(hits, 0)


def test_the_timing_and_signal_are_learnt():
    source, frames = detections(29)
    assert_found(found := locate(frames, SPACE), source)
    assert found.onset.median == pytest.approx(2, abs=1.5)
    assert found.speed.low < 5 < found.speed.high
    assert isinstance(found.signal, Detections)
    assert (found.signal.p0, found.signal.p1) == pytest.approx((0.03, 0.8), abs=0.07)
    assert found.history[-1] == (
        13,
        found.estimate,
        found.mode_probability,
        found.credible_set().sum(),
    )


@pytest.mark.slow
def test_noise_is_taken_for_a_cascade_less_than_10_percent_of_the_time():
    random, shape, runs = np.random.default_rng(0), (14, 90), 50
    noises = [random.random(shape) < 0.1 for _ in range(runs)]
    noises += [random.normal(size=shape) for _ in range(runs)]
    noises += [random.poisson(random.gamma(2, 2, 90), shape) for _ in range(runs)]
    alarms = sum(locate(frames, SPACE).cascade_probability > 0.5 for frames in noises)
    assert alarms < stats.binom(len(noises), 0.1).ppf(0.01)


@pytest.mark.parametrize("level", [0, 7])
def test_equal_readings_show_no_cascade(level):
    found = locate(np.full((14, 90), level), SPACE)
    assert found.cascade_probability < 0.5
    assert level or found.mode_probability < 1.1 / 90


@pytest.mark.parametrize(
    "kind", ["rise", "fall", "counts", "totals", "growth", "arrivals", "uneven"]
)
def test_each_kind_of_reading_finds_the_source(kind):
    times = np.cumsum([0, 1, 1, 0.5, 2, 1, 3, 1, 2]) if kind == "uneven" else TIMES
    source, arrivals, come, random = cascade(3, times)
    people, options = SITES.people.to_numpy(), {"times": times}
    rates = np.where(
        come, 2 ** np.minimum((times[:, None] - arrivals) / 1.5, 8) if kind == "growth" else 8, 0.5
    )
    if kind == "arrivals":
        frames, options = (
            np.where(come[-1] & (random.random(90) < 0.8), arrivals, np.nan),
            {"signal": kind},
        )
    elif kind in ("rise", "fall", "uneven"):
        frames = 1e6 + random.normal(size=come.shape) + come * (-2.5 if kind == "fall" else 2.5)
        frames[random.random(come.shape) < 0.2] = np.nan
    else:
        frames, options["exposure"] = random.poisson(rates * people / 1000).astype(float), people
    if kind == "totals":
        frames = frames.cumsum(0)
        frames[8, ::7] *= 0.9
        frames = frames.round()
        with pytest.raises(InputError, match="look cumulative"):
            locate(frames, SPACE, **options)
    found = locate(frames, SPACE, **options, cumulative={"totals": True, "growth": False}.get(kind))
    assert_found(found, source)
    if kind == "counts":
        assert (found.signal.rate0, found.signal.rate1) == pytest.approx((5e-4, 8e-3), rel=0.2)


@pytest.mark.parametrize("kind", ["counts fall", "ones fall", "coded", "levels", "gap", "build up"])
def test_other_ways_to_read_a_record_are_tried(kind):
    times = np.r_[0:6, 10:18.0] if kind in ("gap", "build up") else TIMES
    source, _, come, random = cascade(3, times)
    spans = np.diff(times, prepend=-1)[:, None] if kind == "build up" else 1
    frames = {
        "counts fall": random.poisson(np.where(come, 2, 20)),
        "ones fall": random.random(come.shape) > np.where(come, 0.8, 0.03),
        "coded": 100 * (random.random(come.shape) < np.where(come, 0.8, 0.03)),
        "levels": random.normal(size=come.shape) + 4 * come + 9 * random.normal(size=90),
    }.get(kind, random.poisson(np.where(come, 9, 3) * spans))
    assert_found(locate(frames, SPACE, times=times), source)


def test_a_series_goes_by_its_index_and_times_may_be_text_or_missing():
    source, arrivals, come, random = cascade(3)
    known = np.where(come[-1], arrivals, np.nan)
    expected = locate(known, SPACE, signal="arrivals")
    for given in pd.Series(known, NAMES).dropna().sort_values(), np.where(come[-1], arrivals, None):
        assert torch.allclose(
            locate(given, SPACE, signal="arrivals").probs, expected.probs, atol=1e-6
        )
    with pytest.raises(InputError, match="arrival time 0"):
        locate(np.nan_to_num(known), SPACE, signal="arrivals")

    people, days = SITES.set_index("site").people, [f"2020-03-{day:02}" for day in range(1, 15)]
    counts = random.poisson(np.where(come, 8, 0.5) * people.to_numpy() / 1000)
    prior = pd.Series(1, [NAMES[source], "s2"])
    found = locate(counts, SPACE, times=days, exposure=people.sort_index(), prior=prior)
    assert (found.estimate, found.onset.median.month, found.probs.count_nonzero()) == (
        NAMES[source],
        3,
        2,
    )


def test_what_is_stated_is_held_fixed():
    source, frames = detections()
    found = locate(frames, SPACE, onset=2, speed=5, signal=Bernoulli(0.03, 0.8), front="soft")
    assert (found.onset[:3], found.speed[:3], found.signal.site_shape) == ((2,) * 3, (5,) * 3, ())
    assert_found(found, source)
    counts = locate(frames, SPACE, signal=Poisson(0.03, 0.8), prior=np.arange(90) != source)
    assert (counts.signal, counts.probs[source]) == (
        Counts(pytest.approx(0.03), pytest.approx(0.8)),
        0,
    )


def test_the_answer_does_not_depend_on_units():
    _, frames = detections()
    plain, other = (
        locate(frames, SPACE),
        locate(frames, Sites(POINTS * 1024), times=TIMES / 64 + 2000),
    )
    assert torch.allclose(plain.probs, other.probs, atol=0.01)
    assert other.speed.median == pytest.approx(plain.speed.median * 1024 * 64, rel=0.02)


@pytest.mark.parametrize(
    "space", [Lattice(400), Lattice((30, 31), periodic=True), Lattice((10, 11, 9))], ids=str
)
def test_lattices_with_more_sites_than_cells(space):
    random, source = np.random.default_rng(0), tuple(side // 3 for side in space.shape)
    frames = np.stack([space.ball(source, time).numpy() for time in range(7)])
    found = locate(frames * 3 + random.normal(size=frames.shape), space)
    assert found.credible_set(0.9)[source]
    assert found.credible_set(0.9).sum() < 30


def test_a_graph_of_several_parts():
    graph = nx.disjoint_union(
        nx.connected_watts_strogatz_graph(900, 4, 0.05, seed=0), nx.empty_graph(60)
    )
    arrivals = pd.Series(nx.single_source_shortest_path_length(graph, 77, 12), name="time")
    found = locate(arrivals.rename_axis("site").reset_index(), Network(graph))
    assert (found.estimate, found.mean, found.table().site[0]) == (77, None, 77)


def long_table(frames, times=TIMES):
    wide = pd.DataFrame(frames, pd.Index(times, name="time"), pd.Index(NAMES, name="site"))
    return wide.stack().rename("value").reset_index()


def test_tables_give_the_arrays_answer():
    (source, frames), dates = detections(), pd.date_range("2020-02-20", periods=14)
    expected, wide = locate(frames, SPACE), pd.DataFrame(frames, dates, NAMES)
    renamed = long_table(frames).rename(columns={"site": "Town", "value": "ill"})
    for found in (
        locate(long_table(frames).sample(frac=1, random_state=0), SITES),
        locate(
            renamed,
            SITES.rename(columns={"site": "town"}),
            columns={"site": "town", "value": "ill"},
        ),
        locate(pd.DataFrame(frames, columns=NAMES), SPACE),
        locate(frames, SPACE, times=dates),
        locate(wide.T, SITES),
        locate(wide, SPACE),
    ):
        assert torch.allclose(found.probs, expected.probs, atol=1e-4)
        assert NAMES[source] in found.credible_sites()
    assert abs(found.onset.median - dates[2]) < pd.Timedelta(days=2)
    assert list(found.table()) == ["site", "probability", "in_90%_set", "x", "y"]


@pytest.mark.parametrize(
    ("change", "options", "cause"),
    [
        (lambda x: x[:, :50], {}, r"shape \(90,\)"),
        (lambda x: np.where(x, 1, np.nan), {}, "every reading is 1"),
        (lambda x: x[0], {}, "arrivals"),
        (lambda x: x, {"prior": pd.Series({"nowhere": 1})}, "'nowhere'"),
        (lambda x: long_table(x, np.r_[46:53, 1:8]), {}, "weeks"),
        (
            lambda x: long_table(x).rename(columns={"time": "day"}).assign(year=1),
            {},
            "could be the time",
        ),
        (lambda x: x * np.nan, {}, "no readings"),
        (lambda x: x / 0, {}, "infinite"),
        (lambda x: x * 2, {"signal": "detections"}, "not 0 or 1"),
        (lambda x: x / 2, {"signal": "counts"}, "not a count"),
        (lambda x: x, {"signal": "noise"}, "one of detections"),
        (lambda x: x, {"onset": 99}, "no readings at or after"),
        (lambda x: x, {"front": "sharp"}, "needs the signal"),
        (lambda x: x, {"exposure": np.zeros(90)}, "exposure must be above 0"),
        (lambda x: x, {"exposure": "people"}, "column 'people'"),
        (lambda x: x, {"exposure": np.ones(90), "signal": Bernoulli(0.1, 0.5)}, "need counts"),
        (lambda x: x - 1, {"cumulative": True}, "negative total"),
        (lambda x: long_table(x).replace("s5", "s500"), {}, "'s500' is not in"),
        (lambda x: pd.DataFrame(x), {}, "'0' is not a site"),
        (lambda x: long_table(x).rename(columns={"value": "ill"}), {}, "value=ill"),
    ],
)
@pytest.mark.filterwarnings("ignore:.*encountered in divide")
def test_bad_input_is_refused(change, options, cause):
    with pytest.raises(InputError, match=cause):
        locate(change(detections()[1]), SPACE, **options)


def test_too_large_a_record_is_refused_at_once():
    with pytest.raises(InputError, match="memory"):
        locate([np.zeros((2000, 2000))] * 100_000, Lattice((2000, 2000)))


def test_the_command_reads_every_layout_and_saves_its_answer(run):
    source, frames = detections()
    long_table(frames, pd.date_range("2020-02-20", periods=14)).to_csv("long.csv", index=False)
    pd.DataFrame(frames.T, pd.Index(NAMES, name="Site")).to_csv("wide.csv", sep=";", decimal=",")
    SITES.to_csv("plane.csv", index=False)
    SITES.assign(x=SITES.x / 111, y=SITES.y / 111).rename(
        columns={"x": "Longitude", "y": "Latitude"}
    ).to_csv("globe.csv")
    near = np.argwhere(np.triu(cdist(POINTS, POINTS) < 25, 1))
    edges = pd.DataFrame(np.array(NAMES)[near], columns=["from", "to"]).replace("NA", "s1")
    edges.assign(km=np.linalg.norm(np.subtract(*POINTS[near.T]), axis=1)).drop_duplicates(
        ["from", "to"]
    ).to_csv("edges.csv", index=False)
    np.save("frames.npy", frames)
    for arguments in (
        "long.csv --sites plane.csv",
        "wide.csv --sites globe.csv",
        "frames.npy --sites plane.csv --speed 5",
        "long.csv --sites plane.csv --edges edges.csv --lengths km --onset 2020-02-22",
    ):
        found = answer(run("locate", *arguments.split(), "--json", "--csv", "p.csv"))
        assert NAMES[source] in found["credible_set"]
        assert found["speed"]["low"] <= 5 <= found["speed"]["high"]
        assert pd.read_csv("p.csv").probability.sum() == pytest.approx(1)
    status, output, _ = run("locate", "long.csv", "--sites", "globe.csv", "--plot", "map.png")
    assert (status, "Onset: 2020-02-2" in output, "km a day" in output) == (0, True, True)
    assert imread("map.png").std() > 0.05
    assert_refused(run("locate", "long.csv", "--edges", "edges.csv"), "'NA' is not in")
    Path("few.csv").write_text("site\ns1\n")
    assert_refused(
        run("locate", "long.csv", "--sites", "few.csv", "--edges", "edges.csv"), "not in few.csv"
    )
