import gzip
import json
from io import BytesIO
from pathlib import Path

import networkx as nx
import pandas as pd
import pytest
from matplotlib.image import imread
from scipy.io import mmwrite

from gpu_cascade import Zipf, network
from gpu_cascade.cli.experiments import rumors
from gpu_cascade.files.networks import read_graph
from tests.support.outcomes import answer, assert_refused

GRAPH = nx.relabel_nodes(nx.krackhardt_kite_graph(), lambda node: str(node + 1))
nx.set_edge_attributes(GRAPH, {edge: k + 1.5 for k, edge in enumerate(GRAPH.edges)}, "weight")
ROWS = list(GRAPH.edges(data="weight"))
INFECTED = ["1", "2", "4", "6", "7"]
NAMES = dict(
    zip(
        GRAPH,
        ["N.A.", "0.70", "a b", "#tag", "Forlì", "=1+1", "$x_$", "x,y", "7", "\x1b[2J"],
        strict=True,
    )
)


def lines(row_format, heading=""):
    return heading + "".join(row_format.format(*row) + "\n" for row in ROWS)


def matrix_market():
    mmwrite(file := BytesIO(), nx.to_scipy_sparse_array(GRAPH))
    return file.getvalue().decode()


FILES = {
    "snap.txt": lines("{}\t{}", "# Undirected graph\n# FromNodeId\tToNodeId\n"),
    "out.konect": lines("{} {} {}", "% sym posweighted\n% 18 10 10\n"),
    "mixed.txt": lines("  {}  {}\t{} "),
    "repeats.txt": lines("{0} {1}\n{1} {0}\n{0} {0}"),
    "attributes.txt": "\n".join(nx.generate_edgelist(GRAPH)),
    "timed.txt": lines("100 {} {} {}", "# time src dst weight\n"),
    "joined.csv": lines("{},{},{}", "from,to,weight\n") * 2,
    "plain.csv": lines("{},{}"),
    "header.csv": lines("{},{},{}", "Source,Target,Weight\n"),
    "odd-header.csv": lines("{},{}", "who,whom\n"),
    "indexed.csv": lines("0,{2},{1},{0}", ",weight,to,from\n"),
    "excel.csv": lines(
        '"{}";"{}";{}\r\n;;', "\ufeffMy contacts;;\n\nnode 1;node 2;weight\n"
    ).replace(".", ","),
    "titled.txt": lines("{} {}", "The edges of a kite\n"),
    "kite.gml": "\n".join(nx.generate_gml(GRAPH)),
    "twice.gml": "\n".join(nx.generate_gml(GRAPH))[:-1] + "edge [ source 1 target 0 weight 1.5 ] ]",
    "kite.graphml": "\n".join(nx.generate_graphml(GRAPH)),
    "kite.net": "\r\n".join(nx.generate_pajek(GRAPH)),
    "bare.net": lines("{} {} {}", "% no labels\n*Vertices 10\n*Arcs\n*Edges\n"),
    "kite.mtx": matrix_market(),
    "no-suffix": matrix_market(),
}
UNRATED = "snap.txt", "repeats.txt", "plain.csv", "odd-header.csv", "titled.txt"


@pytest.fixture
def rumor(run):
    def rumor(*options, name="g.csv", graph=FILES["header.csv"], infected="1\n2\n4\n6\n7"):
        content = graph.encode()
        Path(name).write_bytes(gzip.compress(content) if name.endswith(".gz") else content)
        Path("infected.txt").write_bytes(infected.encode())
        return run("rumor", name, "--infected", "infected.txt", *options)

    return rumor


def scores(found):
    return {row["node"]: row["score"] for row in found["ranking"]}


@pytest.mark.parametrize("packing", ["", ".gz"])
@pytest.mark.parametrize("name", FILES)
def test_every_format_gives_the_same_answer(rumor, name, packing):
    for rates in [None] if name in UNRATED else [None, "weight"]:
        options = ["--method", "bfs", "--json", *["--rates", "weight"] * bool(rates)]
        found = answer(rumor(*options, name=name + packing, graph=FILES[name]))
        expected = network.locate(network.Graph(GRAPH, rates=rates), INFECTED, method="bfs")
        assert (found["nodes"], found["edges"], found["credible_set"]) == (10, 18, None)
        assert scores(found) == pytest.approx(expected.scores)


@pytest.mark.parametrize(
    "infected",
    [
        "1,2,4,6,7",
        "1 2 4 6 7\n",
        '\ufeff"1"\r\n2 \r\n\r\n4\r\n6\r\n7\r\n7',
        "# seen on Monday\n1\n2\n4\n6\n7",
        "Node\n1\n2\n4\n6\n7",
        "# 5 infected nodes\nCases so far;\n\nnode id;\n1;\n2;\n4;\n6;\n7;",
    ],
)
def test_lists_of_nodes_as_people_save_them(rumor, infected):
    assert (
        sorted(scores(answer(rumor("--method", "jordan", "--json", infected=infected)))) == INFECTED
    )


def test_the_posterior_is_that_of_the_library(rumor):
    Path("safe.txt").write_text("8\n9\n")
    Path("unknown.txt").write_text("3\n")
    Path("suspects.csv").write_text("node,weight\n1,1\n3,2\n6,0.5\n")
    options = "--protected safe.txt --protector 8 --unknown unknown.txt --suspects suspects.csv"
    found = answer(rumor(*options.split(), "--distance", "zipf:1", "--seed", 3, "--json"))
    prior = {"1": 1, "3": 2, "6": 0.5}
    expected = network.locate(
        GRAPH, INFECTED, ["9"], "8", Zipf(1.0), seed=3, unknown=["3"], prior=prior
    )
    assert {row["node"]: row["probability"] for row in found["ranking"]} == expected.probs
    assert (found["estimate"], found["credible_set"]) == (
        expected.estimate,
        expected.credible_set(),
    )

    Path("second.txt").write_text("4\n5\n")
    assert answer(rumor("--infected", "second.txt", "--json"))["credible_set"] == ["4"]
    assert "do not yet agree" in rumor("--sweeps", 2)[1]


@pytest.mark.parametrize("method", ["posterior", "jordan"])
def test_names_stay_text(rumor, method):
    table = pd.DataFrame([(NAMES[a], NAMES[b]) for a, b, _ in ROWS], columns=["x", "y"])
    options = "--columns", "X,y", "--method", method, "--csv", "all.csv", "--plot", "p.png"
    status, output, errors = rumor(
        *options, graph=table.to_csv(index=False), infected="\n".join(NAMES.values())
    )
    assert (status, errors, "\x1b" in output) == (0, "", False)
    saved = pd.read_csv("all.csv", dtype=str, na_filter=False)
    assert set(saved.node) == set(NAMES.values()) - {"=1+1"} | {"'=1+1"}
    assert imread("p.png").std() > 0.05


@pytest.mark.parametrize(
    ("name", "graph"),
    [
        ("g.txt", lines("{} {}", "# Directed graph\n")),
        ("g.csv", lines("{},{}") + "2,1\n"),
        ("g.gml", "\n".join(nx.generate_gml(nx.DiGraph(GRAPH.edges)))),
        ("g.net", lines("{} {}", "*Vertices 10\n*Arcs\n")),
    ],
)
def test_a_directed_file_says_so(rumor, name, graph):
    status, output, errors = rumor("--method", "jordan", "--json", name=name, graph=graph)
    assert (status, json.loads(output)["edges"]) == (0, 18)
    assert "directed" in errors


@pytest.mark.parametrize(
    ("files", "options", "cause"),
    [
        ({"graph": ""}, [], "no edges"),
        ({"graph": "1\n2\n"}, [], "two nodes"),
        ({"graph": lines("{},{}") + "3\n"}, [], "line 19"),
        ({"graph": lines("{} {} {}") + "3 4\n"}, [], "line 19"),
        ({"graph": lines("{},{}") + "3,NaN\n"}, [], "line 19: target 'NaN'"),
        ({"graph": lines("{},{}.0")}, [], "without decimals"),
        ({"graph": lines('"x" {} {}', '"from" "to"\n')}, [], "row name"),
        ({"graph": lines("{} -> {}")}, [], "first two cells"),
        ({"graph": "0,1,0\n1,0,1\n0,1,0\n"}, [], "first two cells"),
        ({"graph": lines("({0}, 0) ({1}, 0)")}, [], "g.csv"),
        ({"graph": lines("7,n{},n{}", "id,follower,followee\n")}, [], "--columns"),
        ({"infected": "node,sick\n1,True\n2,False"}, [], "one state"),
        ({"infected": "1\n2\n" * 5}, [], "a state for each"),
        ({"graph": lines("{} {}") + "3 4 5 6\n"}, [], "line 19"),
        ({"graph": lines("2020,{},{}", "year,a,b\n")}, [], "--columns"),
        ({"graph": lines("{} {}", "% bip unweighted\n")}, [], "bipartite"),
        ({}, ["--columns", "a,b"], "lacks a, b"),
        ({}, ["--rates", "speed"], "0 columns named speed"),
        ({"graph": FILES["header.csv"] + "1,9,-2\n"}, ["--rates", "weight"], "line 20"),
        (
            {"name": "g.mtx", "graph": "%%MatrixMarket matrix coordinate pattern general\n2 1\n"},
            [],
            "size line",
        ),
        ({"name": "g.mtx", "graph": FILES["kite.mtx"].rsplit("\n", 3)[0]}, [], "not valid Matrix"),
        (
            {
                "name": "g.mtx",
                "graph": f"%%MatrixMarket matrix coordinate real general\n9 9 {10**12}\n",
            },
            [],
            "memory",
        ),
        ({"name": "g.gml", "graph": FILES["kite.gml"][:200]}, [], "not valid GML"),
        ({"name": "g.gml", "graph": lines("{} {}")}, [], "not valid GML"),
        ({"name": "g.graphml", "graph": FILES["kite.graphml"][:-30]}, [], "not valid GraphML"),
        ({"name": "g.net", "graph": '*Vertices 2\n1 "a"\n2 "a"\n*Edges\n1 2'}, [], "same label"),
        ({"name": "g.net", "graph": "*Vertices 2\n*Edges\n1 3"}, [], "'1 3' does not join"),
        ({"name": "g.net", "graph": "*Vertices 3\n*Edgeslist\n1 2 3"}, [], "not supported"),
        ({"infected": ""}, [], "empty"),
        ({"infected": "1\n2\n77"}, [], "line 3: the node '77' is not in the graph"),
        ({"infected": "1,2\n4,6"}, [], "several cells"),
        ({"infected": "node,state\n1,I\n2,S"}, [], "one state"),
        ({"infected": "1\n10"}, [], "no single source"),
        ({}, ["--protector", "1"], "two states"),
        ({}, ["--distance", "normal:1"], "--distance must be"),
        ({}, ["--distance", "zipf:1"], "needs a protector"),
        ({}, ["--infected", "absent.txt"], "absent.txt"),
    ],
)
def test_bad_input_is_refused(rumor, files, options, cause):
    assert_refused(rumor(*options, **files), cause)


def test_names_that_look_like_one_number_stay_apart(rumor):
    found = answer(rumor("--json", graph="1.1 1.10\n1.10 007\n007 7\n", infected="007"))
    assert (found["nodes"], found["estimate"]) == (4, "007")


def test_a_cut_gzip_file_is_refused(run):
    Path("g.txt.gz").write_bytes(gzip.compress(FILES["snap.txt"].encode())[:-9])
    assert_refused(run("rumor", "g.txt.gz", "--infected", "g.txt.gz"), "not a whole gzip file")


@pytest.mark.parametrize(
    ("name", "counts"),
    [
        ("facebook_combined.txt", (4039, 88234, 8)),
        ("power.gml", (4941, 6594, 46)),
        ("out.opsahl-powergrid", (4941, 6594, 46)),
        ("inf-power.mtx", (4941, 6594, 46)),
        ("USAir97.net", (332, 2126, 6)),
        ("dolphins.gml", (62, 159, 8)),
        ("us_airports_2010.csv", (755, 4623, 8)),
    ],
)
def test_real_networks_load(data, capsys, name, counts):
    graph = read_graph(data / "networks" / name)
    assert (len(graph), graph.edges, network.diameter(graph)) == counts
    assert ("directed" in capsys.readouterr().err) == name.endswith(".csv")


def test_the_real_malformed_file_is_refused(data, run):
    path = data / "networks" / "inf-power_no_size_line.mtx"
    assert_refused(run("rumor", path, "--infected", path), "size line")


@pytest.mark.parametrize(
    ("name", "rows"), [("tree-table", 9), ("fig2", 45), ("table1", 16), ("fig3", 32)]
)
@pytest.mark.slow
def test_reproduce_gives_a_table_and_a_figure(run, monkeypatch, name, rows):
    for constant, value in (
        ("_TREE_SIZE", 12),
        ("_TREE_LONGEST", 4),
        ("_SIZE", 4),
        ("_QUICK_TRIALS", 2),
    ):
        monkeypatch.setattr(rumors, constant, value)
    monkeypatch.setattr(rumors, "synthetic_graphs", lambda _: {"ER": network.Graph(GRAPH)})
    Path("grid.gml").write_text(FILES["kite.gml"])
    options = ["--power-grid", "grid.gml"] * (name in ("table1", "fig3"))
    status, output, _ = run("reproduce", name, *options, "--csv", "t.csv", "--plot", "p.png")
    assert (status, "paper" in output, len(pd.read_csv("t.csv"))) == (0, True, rows)
    assert imread("p.png").std() > 0.05
