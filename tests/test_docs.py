"""The manual's examples run, and give what their pages say."""

import json
import re
import shlex
import shutil
from pathlib import Path

import networkx as nx
import pandas as pd
import pytest
from torch.distributed.run import parse_args

import gpu_cascade
from gpu_cascade.cli.experiments import rumors

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]

CHECKS = {
    "README.md": lambda x: (
        x["posterior"].credible_mask(0.999)[40, 62] and len(x["result"]) == 10**4
    ),
    "docs/tutorial.md": lambda x: x["results"]["time 3"].risk > 1.8 * x["results"]["optimal"].risk,
    "docs/architecture.md": lambda x: x["result"].stop_time.max() > 0,
    "docs/how-to/tracking.md": lambda x: x["tracker"].posterior.credible_mask(0.999)[30, 27],
    "docs/how-to/stopping.md": lambda x: (
        x["certificate"].gap < 0.02 and (x["table"].excess[1:] > 0).all()
    ),
    "docs/how-to/outbreaks.md": lambda x: "town7" in x["found"].credible_sites(0.9),
    "docs/how-to/rumors.md": lambda x: (
        (8, 8) in x["found"].credible_sites(0.99) and x["learnt"].low < 1 < x["learnt"].high
    ),
    "docs/how-to/long-runs.md": lambda x: (
        len(x["table"]) == 4 and len(list(Path().glob("*1"))) == 2
    ),
}


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text("utf-8"), re.S)


@pytest.mark.parametrize("page", CHECKS)
def test_the_python_examples_give_what_they_say(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"__name__": __name__}
    for example in blocks(page, "python"):
        if "https://" not in example:
            exec(example, names)
    assert CHECKS[page](names)


def test_no_other_page_has_python_examples():
    assert {page for page in PAGES if blocks(page, "python")} == {ROOT / page for page in CHECKS}


def test_the_tutorial_places_the_italian_outbreak_near_lodi(data, run, monkeypatch):
    """The download is replaced by the same counts, in the columns of the published files."""
    folder, read = data / "events/covid_italy_2020", pd.read_csv
    signals, sites = (
        read(folder / f"{x}.csv", keep_default_na=False) for x in ("signals", "sites")
    )
    columns = {"time": "data", "site": "sigla_provincia", "name": "denominazione_provincia"}
    table = signals.merge(sites).rename(columns=columns | {"lon": "long", "value": "totale_casi"})
    with monkeypatch.context() as patch:
        patch.setattr(
            pd, "read_csv", lambda url, **_: table[table.data.str.replace("-", "") == url[-12:-4]]
        )
        exec(next(x for x in blocks("docs/tutorial.md", "python") if "https://" in x), {})
    status, output, _ = run(*next(words for words in commands() if "italy.csv" in words))
    assert status == 0
    assert re.search("90% credible set, .*Lodi", output)


def commands():
    """The arguments of each shell example that runs the program, alone or under torchrun."""
    for page in PAGES:
        for block in blocks(page, "sh"):
            for line in re.split(r"\n|&&", block.replace("\\\n", "")):
                match shlex.split(re.sub(r"^srun \S+ ", "", line), comments=True):
                    case ["gpu-cascade", *arguments]:
                        yield arguments
                    case ["torchrun", *arguments] if "gpu_cascade" in arguments:
                        yield parse_args(arguments).training_script_args


EXPECTED = {
    "demo": "The variance rule stops at time",
    "simulate": r"500 trials (on|of each)(.|\n)* risk ",
    "locate": "90% credible set.* town07",
    "rumor": "90% credible set.* 14, ",
    "reproduce": r"(Lemmas 1 and 2|Table I): (.|\n)* 0\.\d+",
}
OFFLINE = [words for words in commands() if "italy.csv" not in words]


@pytest.mark.parametrize("arguments", OFFLINE, ids=lambda words: " ".join(words[:3]))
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
    assert re.search(EXPECTED[arguments[0]], output), output
    for option in {"--plot", "--csv", "--checkpoint"} & set(arguments):
        assert Path(arguments[arguments.index(option) + 1]).exists()


def test_every_public_name_is_in_the_reference():
    listed = set(re.findall(r"^::: (\S+)", "".join(x.read_text("utf-8") for x in PAGES), re.M))
    modules = {"gpu_cascade": gpu_cascade}
    modules |= {
        f"gpu_cascade.{x}": getattr(gpu_cascade, x) for x in ("stopping", "tree", "network")
    }
    public = {f"{prefix}.{name}" for prefix, module in modules.items() for name in module.__all__}
    assert public - listed == set(modules) - {"gpu_cascade"}


def test_the_links_of_the_readme_lead_somewhere():
    """`mkdocs build --strict` checks those of the manual."""
    for file, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", PAGES[0].read_text("utf-8")):
        target = ROOT / file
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
