import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent


@pytest.mark.parametrize("page", ["README.md", "docs/python.md"])
def test_the_examples_run_and_find_their_source(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    for example in re.findall(r"```python\n(.*?)```", (ROOT / page).read_text("utf-8"), re.S):
        exec(example, names)
    source = (40, 62) if page == "README.md" else (30, 27)
    assert names["tracker"].posterior.credible_set(0.999)[source]
    assert names["result"].unfinished == 0
