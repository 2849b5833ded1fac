"""The tables that epidemiologists have give the answer of the plain ones."""

import json
from pathlib import Path

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import torch
from scipy.spatial.distance import cdist

from gpu_cascade import InputError, Network, locate
from gpu_cascade.files.outbreaks import read_places
from tests.outbreaks.test_outbreaks import NAMES, POINTS, SITES, SPACE, cascade, long_table
from tests.support.outcomes import answer, assert_refused

SOURCE, _, COME, RANDOM = cascade(3)
COUNTS = RANDOM.poisson(2.0 * COME[2:])
COUNTS[0, SOURCE] += 1  # so that a line list begins when the counts do
DAYS = pd.date_range("2024-05-01", periods=len(COUNTS))
LONG = long_table(COUNTS, DAYS)
CASES = LONG.loc[LONG.index.repeat(LONG.value), ["site", "time"]].sample(frac=1, random_state=0)
SQUARE = pd.DataFrame(cdist(POINTS, POINTS), NAMES, NAMES)
PAIRS = SQUARE.stack().rename_axis(["from", "to"]).rename("km").reset_index()


def by_site(found):
    return found.table().set_index("site").probability.sort_index()


def assert_same(found, expected):
    pd.testing.assert_series_equal(by_site(found), by_site(expected), atol=2e-3)


@pytest.fixture(scope="module")
def plain():
    return locate(LONG, SITES)


def test_a_line_list_by_site(plain):
    cases = CASES.assign(age=RANDOM.integers(90, size=len(CASES)))
    assert_same(locate(cases, SITES, line_list=True), plain)
    assert_same(locate(LONG[LONG.value > 0], SITES, line_list=True), plain)
    hours = pd.to_timedelta(RANDOM.integers(24, size=len(CASES)), "h")
    assert_same(locate(CASES.assign(time=CASES.time + hours), SITES, line_list=True), plain)
    with pytest.raises(InputError, match="--line-list"):
        locate(CASES, SITES)


def test_a_line_list_by_coordinates():
    cases = CASES.merge(SITES[["site", "x", "y"]])
    named, placed = (locate(x, line_list=True) for x in (cases, cases.drop(columns="site")))
    assert placed.estimate == "({:g}, {:g})".format(*POINTS[NAMES.index(named.estimate)])
    assert torch.allclose(named.probs, placed.probs)
    assert NAMES[SOURCE] in named.credible_sites()


def test_cases_at_their_own_homes_are_grouped():
    cases = CASES.merge(SITES)[["time", "x", "y"]]
    cases[["x", "y"]] += np.random.default_rng(0).normal(0, 2, (len(cases), 2))
    found = locate(cases, line_list=True)
    assert found.is_cascade
    assert len(cases) / 10 < len(found.table()) <= len(cases) / 5 + 1
    assert np.linalg.norm(found.mean.numpy() - POINTS[SOURCE]) < 12
    assert found.speed.median == pytest.approx(5, rel=0.5)
    numbered = locate(cases.assign(id=range(len(cases))), line_list=True)
    assert torch.allclose(numbered.probs, found.probs)


def test_a_mistyped_year_is_refused():
    typo = pd.DataFrame({"site": ["s1"], "time": [pd.Timestamp("2023-05-08")]})
    with pytest.raises(InputError, match=r"'2023-05-08.*lies far from all the others"):
        locate(pd.concat([CASES, typo]), SITES, line_list=True)


def test_a_table_may_hold_its_own_coordinates(plain):
    assert_same(locate(long := LONG.merge(SITES)), plain)
    wide = pd.DataFrame(COUNTS.T, columns=DAYS).join(SITES.drop(columns="people"))
    assert_same(locate(wide), plain)
    long.loc[len(long) - 1, "x"] += 1
    with pytest.raises(InputError, match="is not that of the site's first row"):
        locate(long)
    with pytest.raises(InputError, match="has no coordinates"):
        locate(LONG)


def test_distances_by_pair_or_square(run):
    graph = nx.from_pandas_adjacency(SQUARE)
    expected = locate(LONG, Network(graph, "weight"))
    for table in SQUARE, SQUARE.iloc[:, ::-1], PAIRS, PAIRS[PAIRS["from"] < PAIRS.to]:
        assert_same(locate(LONG, distances=table), expected)
    LONG.to_csv("long.csv", index=False)
    SQUARE.to_csv("square.csv", sep=";", decimal=",")
    Path("pairs.csv").write_text("Distances by road\n\n" + PAIRS.to_csv(index=False, sep="\t"))
    for file in "square.csv", "pairs.csv":
        found = answer(run("locate", "long.csv", "--distances", file, "--json"))
        assert found["probability"] == pytest.approx(expected.mode_probability, abs=2e-3)


def test_flows_give_the_effective_distance():
    random = np.random.default_rng(0)
    flows = random.lognormal(3, 2, (7, 7)) * (random.random((7, 7)) < 0.5) * (1 - np.eye(7))
    both = flows + flows.T
    with np.errstate(divide="ignore"):
        exact = np.where(np.eye(7), 0, 1 - np.log(both / both.sum(1, keepdims=True)))
    for via in range(7):
        exact = np.minimum(exact, exact[:, [via]] + exact[via])
    (metric,) = read_places(None, {}, flows=pd.DataFrame(flows)).metrics()
    assert metric.between(np.arange(7), np.arange(7)) == pytest.approx(exact)


def test_flows_find_a_source_that_the_map_hides():
    random = np.random.default_rng(0)
    flows = np.triu(random.lognormal(0, 3, (90, 90)) * (random.random((90, 90)) < 0.1), 1)
    flows = pd.DataFrame(flows + flows.T, NAMES, NAMES)
    graph = nx.from_pandas_adjacency(
        1 - np.log(flows.div(flows.sum(1), axis=0).where(flows > 0, np.e)), nx.DiGraph
    )
    times = pd.Series(nx.single_source_dijkstra_path_length(graph, "s7"))
    arrivals = (times + random.normal(0, 0.3, len(times))).clip(times.quantile(0.05)).drop("s7")
    table = arrivals.rename_axis("site").rename("time").reset_index()
    found = locate(table, SITES, flows=flows)
    assert "s7" in found.credible_sites()
    assert len(found.credible_sites()) < len(locate(table, SITES).credible_sites()) / 2


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        (PAIRS.assign(km=-PAIRS.km), "is not a distance"),
        (PAIRS.assign(km=0), "is not a distance"),
        (PAIRS.assign(miles=1), "one column of values"),
        (pd.concat([PAIRS, PAIRS[:1]]), "duplicate rows"),
        (SQUARE.iloc[:, 1:], "the same sites: see 'NA'"),
        (SQUARE * np.nan, "has no distance"),
    ],
)
def test_bad_distances_are_refused(table, cause):
    with pytest.raises(InputError, match=cause):
        locate(LONG, distances=table)


def test_a_prior_and_a_range_of_onsets(run):
    LONG.to_csv("long.csv", index=False)
    SITES.assign(port=SITES.index != SOURCE).to_csv("sites.csv", index=False)
    command = "locate", "long.csv", "--sites", "sites.csv", "--json"
    found = answer(run(*command, "--prior", "Port", "--onset", "2024-04-20..2024-04-25"))
    assert NAMES[SOURCE] not in found["credible_set"]
    assert "2024-04-20" <= found["onset"]["low"] < found["onset"]["high"] <= "2024-04-25"
    assert_refused(run(*command, "--prior", "ports"), "no column 'ports'")
    assert_refused(run(*command, "--onset", "2024-04-25..2024-04-20"), "earliest and the latest")
    with pytest.raises(InputError, match="its own distances"):
        locate(COUNTS, SPACE, distances=SQUARE)


def test_geojson_has_each_site_at_its_longitude_and_latitude(run):
    LONG.merge(SITES).assign(lat=lambda t: t.y / 100 + 45, lon=lambda t: t.x / 70 + 9).drop(
        columns=["x", "y"]
    ).to_csv("long.csv", index=False)
    found = answer(run("locate", "long.csv", "--json", "--geojson", "map.geojson"))
    features = json.loads(Path("map.geojson").read_text())["features"]
    for each in features:
        x, y = POINTS[NAMES.index(each["properties"]["site"])]
        assert each["geometry"]["coordinates"] == pytest.approx([x / 70 + 9, y / 100 + 45])
    inside = [x["properties"]["site"] for x in features if x["properties"]["in_90%_set"]]
    assert (len(features), inside) == (90, found["credible_set"])
    LONG.merge(SITES).to_csv("plane.csv", index=False)
    assert_refused(run("locate", "plane.csv", "--geojson", "map.geojson"), "lat and a lon")
