import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent


def run_examples(page):
    names = {}
    for example in re.findall(r"```python\n(.*?)```", (ROOT / page).read_text("utf-8"), re.S):
        exec(example, names)
    return names


@pytest.mark.parametrize("page", ["README.md", "docs/python.md"])
def test_the_examples_run_and_find_their_source(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = run_examples(page)
    source = (40, 62) if page == "README.md" else (30, 27)
    assert names["tracker"].posterior.credible_set(0.999)[source]
    assert names["result"].unfinished == 0


def test_the_examples_of_long_runs_leave_their_checkpoints(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert len(run_examples("docs/long-runs.md")["table"]) == 4
    assert sorted(path.name for path in tmp_path.iterdir()) == ["run1", "sweep1"]


def test_the_examples_of_stopping_rules_find_the_best_one(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = run_examples("docs/stopping.md")
    assert names["certificate"].gap < 0.02
    assert (names["table"].excess[1:] > 0).all()


def test_the_examples_of_rumors_find_their_source():
    names = run_examples("docs/rumors.md")
    assert (8, 8) in names["found"].credible_set(0.99)
    assert names["learnt"].low < 1 < names["learnt"].high


def test_the_example_of_an_outbreak_finds_its_source():
    assert "town7" in run_examples("docs/outbreaks.md")["found"].credible_sites(0.9)
