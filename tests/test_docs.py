import json
import re
import shlex
import shutil
from pathlib import Path

import networkx as nx
import pytest
from torch.distributed.run import parse_args

import gpu_cascade
from gpu_cascade.cli.experiments import rumors

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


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


def test_no_other_page_has_python_examples():
    pages = {page.stem for page in PAGES if "```python" in page.read_text("utf-8")}
    assert pages == {"README", "python", "long-runs", "stopping", "rumors", "outbreaks"}


def commands():
    """The arguments of each shell example that runs the program, alone or under torchrun."""
    for page in PAGES:
        for block in re.findall(r"```sh\n(.*?)```", page.read_text("utf-8"), re.S):
            for line in re.split(r"\n|&&", block.replace("\\\n", "")):
                match shlex.split(re.sub(r"^srun \S+ ", "", line), comments=True):
                    case ["gpu-cascade", *arguments]:
                        yield arguments
                    case ["torchrun", *arguments] if "gpu_cascade" in arguments:
                        yield parse_args(arguments).training_script_args


@pytest.mark.parametrize("arguments", list(commands()), ids=lambda words: " ".join(words[:3]))
def test_the_commands_run_among_the_example_files(run, monkeypatch, arguments):
    shutil.copytree(ROOT / "docs/examples", ".", dirs_exist_ok=True)
    if "table1" in arguments:  # with stand-ins for the real networks, and at a toy size
        nx.write_edgelist(nx.wheel_graph(9), "facebook_combined.txt", data=False)
        nx.write_gml(nx.path_graph(9), "power.gml")
        for name, value in ("synthetic_graphs", lambda _: {}), ("_SIZE", 1), ("_QUICK_TRIALS", 2):
            monkeypatch.setattr(rumors, name, value)
    fewer = ["--trials", 500, "--paths", 2000] * (arguments[0] == "simulate")
    status, output, errors = run(*arguments, *fewer)
    assert (status, errors) == (0, "")
    assert {"locate": "source: town07", "rumor": " 14, "}.get(arguments[0], "") in output
    for option in {"--plot", "--csv", "--checkpoint"} & set(arguments):
        assert Path(arguments[arguments.index(option) + 1]).exists()


def test_every_public_name_is_in_the_manual():
    text = (ROOT / "docs/python.md").read_text("utf-8")
    assert [name for name in gpu_cascade.__all__ if f"`{name}`" not in text] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", x).lower().replace(" ", "-") for x in headings]


@pytest.mark.parametrize("file", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda file: file.stem)
def test_notebooks_are_saved_with_their_pictures_and_no_complaints(file):
    outputs = [
        x for cell in json.loads(file.read_bytes())["cells"] for x in cell.get("outputs", ())
    ]
    assert any("image/png" in output.get("data", ()) for output in outputs)
    assert not any("ename" in output or output.get("name") == "stderr" for output in outputs)
