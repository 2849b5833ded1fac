import subprocess
import sys
import unicodedata

import numpy as np
import pandas as pd
import pytest
from matplotlib.image import imread

from gpu_cascade import Gaussian, Lattice, monte_carlo
from tests.support import oracle
from tests.support.outcomes import answer, assert_refused

SHAPE, CORNER, DAYS = (5, 6), (10, -2), [0, 1, 3, 13]
NAMES = ["NA", "007", *(f"s{k}" for k in range(2, 29)), "Forlì"]
READINGS = np.random.default_rng(0).normal(size=(4, *SHAPE)).round(2)
READINGS[1, 2, 3] = np.nan
MODEL = ["--signal", "gaussian:0,0.8", "--speed", "0.4", "--front", "sharp"]


def signals_text(time=str, separator=",", mark="."):
    rows = [
        (name, time(day), "" if np.isnan(value) else str(value).replace(".", mark))
        for day, frame in zip(DAYS, READINGS, strict=True)
        for name, value in zip(NAMES, frame.flat, strict=True)
    ]
    return "".join(separator.join(row) + "\n" for row in [("site", "time", "value"), *rows])


SIGNALS = signals_text()
SITES = "site,row,col\n" + "".join(
    f"{name},{row},{col}\n"
    for name, (row, col) in zip(NAMES, oracle.sites(SHAPE) + CORNER, strict=True)
)


@pytest.fixture
def locate(run, tmp_path):
    def locate(signals=SIGNALS, sites=SITES, *options, onset=0):
        for name, text in (("signals.csv", signals), ("sites.csv", sites)):
            (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return run(
            "locate", "signals.csv", "--sites", "sites.csv", *MODEL, "--onset", onset, *options
        )

    return locate


def expected_posterior(frames, radii):
    return list(oracle.posteriors(0.8 * (frames - 0.4), radii=radii))[-1]


def test_locate_reports_the_oracles_posterior(locate):
    found, probs = (
        answer(locate(SIGNALS, SITES, "--json")),
        expected_posterior(READINGS, [0, 0, 1, 5]).ravel(),
    )
    order = np.argsort(-probs)
    needed = np.searchsorted(probs[order].cumsum(), 0.9) + 1
    assert found["estimate"] == NAMES[order[0]]
    assert found["credible_set"] == [NAMES[k] for k in order[:needed]]
    assert found["mean"] == pytest.approx(probs @ oracle.sites(SHAPE) + CORNER)


def test_frames_before_the_onset_are_not_read(locate):
    found = answer(locate(SIGNALS, SITES, "--json", onset=0.5))
    assert found["frames"] == 3
    assert found["probability"] == pytest.approx(expected_posterior(READINGS[1:], [0, 1, 5]).max())


def reversed_rows(text):
    header, *rows = text.splitlines(keepends=True)
    return header + "".join(reversed(rows))


@pytest.mark.parametrize(
    ("signals", "onset"),
    [
        (signals_text(separator=";", mark=","), 0),
        (signals_text(separator="\t"), 0),
        (signals_text(separator="  "), 0),
        (signals_text(separator=" , "), 0),
        ("\ufeff" + SIGNALS.replace("\n", "\r\n"), 0),
        ("Survey; all sites\n\n,,\n" + SIGNALS.replace("\ns2,", "\n\n,,\ns2,") + "\n\n", 0),
        ('The 12" traps\n' + SIGNALS, 0),
        (SIGNALS.replace("site,time,value", '"Site", TIME ,Value'), 0),
        (SIGNALS.replace("\n", ",\n"), 0),
        (SIGNALS.replace(",\n", ",#N/A\n"), 0),
        (SIGNALS.replace(",\n", "\n"), 0),
        (unicodedata.normalize("NFD", SIGNALS), 0),
        (reversed_rows(SIGNALS), 0),
        (signals_text(lambda day: f"{day + 2014}.0"), 2014),
        (signals_text(lambda day: f"2020-03-{day + 1:02}"), "2020-03-01"),
        (signals_text(lambda day: f"2020-03-{day + 1:02}T00:00:00Z"), "2020-03-01"),
        (signals_text(lambda day: f"202003{day + 1:02}"), "20200301"),
        (signals_text(lambda day: f"{day + 1:02}/03/2020"), "2020-03-01"),
        (signals_text(lambda day: f"3/{day + 1}/2020"), "2020-03-01"),
        (signals_text(lambda day: f"{day + 1} Mar 2020"), "1 March 2020"),
    ],
    ids=range(20),
)
def test_files_as_people_save_them_give_the_clean_result(locate, signals, onset):
    found = answer(locate(signals, SITES, "--json", onset=onset))
    assert found | {"onset": 0} == answer(locate(SIGNALS, SITES, "--json")) | {"onset": 0}


HEADER = "site,time,value\n"


@pytest.mark.parametrize(
    ("signals", "cause"),
    [
        (SIGNALS + "\ns2,0.0,1\n", "lines 4 and 123: duplicate rows for one site and time"),
        (SIGNALS + "s99,0,1\n", "line 122: site 's99' is not in sites.csv"),
        (SIGNALS + "s2,20,inf\n", "line 122: the value inf is infinite"),
        (SIGNALS + "s2,20,high\n", "line 122: value 'high' is not a number"),
        (SIGNALS + "s2,,1\n", "line 122: time '' is missing"),
        (SIGNALS + "s2,20,0,5\n", "line 122"),
        (HEADER + 's2,0,"1,234"\n', "may mark thousands or decimals"),
        ("site;time;value\ns2;0;1.000\n", "may mark thousands or decimals"),
        (HEADER + "s2,01/02/2020,1\n", "the day or the month may come first"),
        (HEADER + "s2,spring,1\n", "cannot be read as a number or a date"),
        (HEADER + "s2,2020-01-02,1\n", "--onset must be one"),
        (HEADER + "s2,-1,1\ns2,1,\n", "no readings at or after the onset"),
        (HEADER + "s2,1000,1\n", "the front has covered 400 steps"),
        ("site time value note\ns2 0  5\n", "too few cells"),
        (HEADER, "no rows"),
        ("", "needs a header line"),
        ("site,when,value\ns2,0,1\n", "no column time"),
        ("site,time,value,Value\ns2,0,1,2\n", "2 columns named value"),
        (SIGNALS.encode("utf-16"), "not UTF-8"),
    ],
    ids=lambda value: value[-20:],
)
def test_bad_signals_are_refused(locate, signals, cause):
    assert_refused(locate(signals), cause)


@pytest.mark.parametrize(
    ("extra", "cause"),
    [
        ("s2,50,50", "duplicate rows for one site"),
        ("new,10,0", "duplicate rows for one cell"),
        ("new,1.5,0", "row '1.5' is not a whole number"),
        ("Total,360,15", "looks like a row of sums"),
        ("new,,0", "row '' is not a whole number"),
        ("new,999999999,999999999", "GiB of memory"),
    ],
)
def test_bad_sites_are_refused(locate, extra, cause):
    assert_refused(locate(SIGNALS, SITES + extra), cause)


def test_a_value_outside_the_support_is_traced_to_its_line(locate):
    outcome = locate(HEADER + "s2,0,1\ns3,1,yes\ns4,1,2\n", SITES, "--signal", "bernoulli:0.1,0.9")
    assert_refused(outcome, "line 4: the value 2 lies outside the support")


@pytest.mark.parametrize(
    ("time", "onset", "cause"),
    [("202101", 202053, "jump at New Year"), ("2020-03-12T20:00-05:00", "2020-03-11", "zone")],
)
def test_an_onset_on_another_clock_is_refused(locate, time, onset, cause):
    assert_refused(locate(f"{HEADER}s2,{time},1\n", onset=onset), cause)


def test_ties_are_reported_and_speed_may_be_a_fraction(locate):
    signals, options = HEADER + "s8,2020-03-18T00:00-05:00,9\n", ("--speed", "1/7")
    outcome = locate(signals, SITES, *options, onset="2020-03-11T00:00-05:00")
    assert "(one of 5 sites that tie)" in outcome[1]


def test_site_names_stay_text(locate, tmp_path):
    name = "\x1b[31m[bold]$\\frac$"
    signals, sites = f"{HEADER}{name},0,9\n", f"{SITES}{name},20,0\n"
    status, output, _ = locate(signals, sites, "--plot", "map.svg")
    assert status == 0
    assert "source: \\x1b[31m[bold]$\\frac$," in output
    assert "[bold]$\\frac$" in (tmp_path / "map.svg").read_text()
    assert answer(locate(signals, sites, "--json"))["estimate"] == name


@pytest.mark.parametrize("shape", [(30,), (5, 6), (2, 3, 5)], ids=str)
def test_locate_reads_a_stack_of_frames(run, shape):
    np.save("frames.npy", frames := READINGS.reshape(4, *shape))
    found = answer(
        run("locate", "frames.npy", *MODEL, "--onset", -2, "--json", "--plot", "map.png")
    )
    probs = expected_posterior(frames, [0, 1, 1, 2])
    assert found["estimate"] == list(np.unravel_index(probs.argmax(), shape))
    assert imread("map.png").std() > 0


def test_sites_name_and_limit_the_cells_of_a_stack(run, tmp_path):
    np.save("frames.npy", READINGS)
    (tmp_path / "sites.csv").write_text("site,row,col\nonly,4,2\n")
    found = answer(
        run("locate", "frames.npy", "--sites", "sites.csv", *MODEL, "--onset", 0, "--json")
    )
    assert (found["estimate"], found["mean"]) == ("only", [4, 2])


@pytest.mark.parametrize(
    ("array", "keep", "cause"),
    [
        (np.array([[{}]], object), None, "not a whole .npy array"),
        (READINGS, 300, "not a whole .npy array"),
        (READINGS, 0, "not a whole .npy array"),
        (np.zeros(5), None, "a time axis and then 1 to 3 lattice axes"),
        (np.array([[0, 1], [np.inf, 0]]), None, "frame 1, site (0): the value inf is infinite"),
    ],
)
def test_bad_stacks_are_refused(run, tmp_path, array, keep, cause):
    np.save(file := tmp_path / "frames.npy", array)
    file.write_bytes(file.read_bytes()[:keep])
    assert_refused(run("locate", file, *MODEL, "--onset", 0), cause)


def test_the_lanternfly_came_from_berks_county(run, data):
    folder = data / "events" / "lanternfly_us_2014"
    files = folder / "signals.csv", "--sites", folder / "sites.csv"
    model = "--signal", "bernoulli:0.02,0.8", "--onset", 2014, "--speed", 1
    tuned = "--device", "cpu", "--backend", "numba"
    found = answer(run("locate", *files, *model, *tuned, "--json", "--plot", "map.png"))
    assert found["estimate"] in {f"r{row}c{col}" for row in (121, 122) for col in (404, 405)}
    assert imread("map.png").std() > 0


@pytest.mark.parametrize("shape", ["400", "81,81", "21,21,21"])
def test_the_demo_closes_in(run, shape):
    found = answer(run("demo", "--shape", shape, "--json", "--plot", "demo.png"))
    first, *_, last = found["frames"]
    assert found["stopped"]
    assert last["variance"] < first["variance"] / 2
    assert imread("demo.png").std() > 0


def test_simulate_is_monte_carlo(run):
    options = "--shape", "41,41", "--prior-radius", 9, "--trials", 300, "--seed", 3
    found = answer(run("simulate", *options, "--json", "--plot", "trials.png"))
    space = Lattice((41, 41))
    result = monte_carlo(space, Gaussian(0, 0.5), prior=space.ball((20, 20), 9), trials=300, seed=3)
    assert (found["trials"], found["risk"], found["risk_se"]) == (300, result.risk, result.risk_se)
    assert found["stop_time"] == pytest.approx(result.stop_time.double().mean().item())
    assert found["squared_error"] == pytest.approx(result.squared_error.mean().item())
    assert imread("trials.png").std() > 0


def test_repeated_options_make_a_sweep(run):
    common = "simulate", "--shape", 201, "--trials", 40, "--horizon", 9
    swept = "--signal", "gaussian:0,2", "--signal", "poisson:1,2", "--rule", "variance"
    options = *common, *swept, "--rule", "fixed:3", "--checkpoint", "saved"
    rows = answer(run(*options, "--json", "--csv", "table.csv", "--plot", "sweep.png"))["rows"]
    alone = answer(run(*common, "--signal", "poisson:1,2", "--json"))
    assert (len(rows), rows[2] | {"horizon": 9, "objective": "squared"}) == (4, alone)
    saved = pd.read_csv("table.csv")
    assert list(saved) == list(rows[0])
    assert list(saved.risk) == pytest.approx([row["risk"] for row in rows])
    assert imread("sweep.png").std() > 0
    assert f"{rows[3]['risk']:,.3f}" in run(*options)[1]
    assert_refused(run(*options, "--seed", 1), "seed 0, not 1")


def test_every_rule_runs_from_the_command_line(run):
    common = (
        "simulate",
        "--shape",
        "41,41",
        "--prior-radius",
        6,
        "--site-cost",
        0.2,
        "--trials",
        300,
    )
    fitting = "--rule", "optimal", "--paths", 3000, "--save-rule", "rule.json"
    best = answer(run(*common, *fitting, "--checkpoint", "saved", "--json"))
    assert best["lower_bound_low"] < best["lower_bound"] <= best["risk"] < best["risk_high"]
    assert "a gap of" in run(*common, "--rule", "optimal:rule.json", "--checkpoint", "saved")[1]
    assert_refused(run(*common[:5], "--rule", "optimal:rule.json"), "--site-cost 0.2")

    names = "optimal:rule.json", "variance:tight", "lookahead", "fixed", "confidence:1,0.1"
    rules = [word for name in names for word in ("--rule", name)]
    rows = answer(run(*common, *rules, "--no-certify", "--json"))["rows"]
    assert rows[0]["risk"] == best["risk"] == min(row["risk"] for row in rows)
    sure = answer(run(*common, "--rule", names[-1], "--objective", "distance", "--json"))
    assert 0 < sure["miss_rate"] < 0.1 + 4 * (0.1 / 300) ** 0.5


def reproduced(run, name):
    table = pd.DataFrame(answer(run("reproduce", name, "--json", "--plot", "figure.png"))["rows"])
    assert imread("figure.png").std() > 0
    return table


def test_reproduce_the_collapse(run):
    table = reproduced(run, "collapse")
    assert (table[table.time < table.theory - 1].q10 > 0.5).all()
    assert (table[table.time > table.theory + 2].q90 < 0.02).all()


@pytest.mark.slow
def test_reproduce_the_ordering(run):
    table = reproduced(run, "ordering").set_index("rule")
    assert table.in_order.min() > 0.98
    assert table.risk.idxmin() == "T_opt"


@pytest.mark.slow
def test_reproduce_the_scaling(run):
    table = reproduced(run, "scaling").query("sites > 5000")
    assert (table.t_plus / table.theory).between(1, 1.5).all()
    assert (table.t_opt / table.t_plus).dropna().between(0.9, 1).all()


def test_reproduce_the_trade_off(run):
    best, usual = (rows for _, rows in reproduced(run, "trade-off").groupby("rule", sort=False))
    assert best.affected.is_monotonic_decreasing
    assert (best.risk.to_numpy() < usual.risk.to_numpy()).all()


def test_simulate_says_when_trials_did_not_stop(run):
    options = "simulate", "--shape", "21,21", "--rule", "fixed:5", "--horizon", 2, "--trials", 1
    assert "1 trial had not stopped" in run(*options)[1]
    found = answer(run(*options, "--json"))
    assert (found["unfinished"], found["risk_se"]) == (1, None)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("simulate --shape 10,ten", "--shape must be"),
        ("simulate --shape 99999,99999,99999", "GiB of memory"),
        ("simulate --signal gaussian:1,1", "Q0 equals Q1"),
        ("simulate --signal poisson:1", "--signal must be"),
        ("simulate --rule soon", "--rule must be"),
        ("simulate --site-cost 0", "site_cost must be"),
        ("simulate --rule variance --rule later", "--rule must be"),
        ("simulate --rule confidence:1,often", "ALPHA must be"),
        ("simulate --save-rule rule.json", "needs --rule optimal"),
        ("simulate --checkpoint=", "path of a folder"),
        ("simulate --csv nowhere/table.csv", "no folder"),
        ("demo --device cuda:99", "not available"),
        ("demo --plot demo.csv", "--plot must end in"),
        ("demo --plot nowhere/demo.png", "no folder"),
        ("locate absent.csv --signal logratio --onset 0 --speed 1", "absent.csv"),
    ],
)
def test_bad_options_are_refused(run, arguments, cause):
    assert_refused(run(*arguments.split()), cause)


def test_help_loads_no_heavy_module():
    command = [sys.executable, "-X", "importtime", "-m", "gpu_cascade", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    loaded = {line.split()[-1] for line in done.stderr.splitlines()}
    assert "simulate" in done.stdout
    assert "typer" in loaded
    assert not loaded & {"torch", "numba", "numpy", "pandas", "matplotlib"}
