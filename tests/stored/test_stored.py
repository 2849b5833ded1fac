"""What an earlier release stored opens whole, and gives the result that it gave then."""

import json
import shutil
from pathlib import Path

import pytest

from tests.stored.runs import RUNS

RELEASE = Path(__file__).with_name("0.1.0")


@pytest.mark.filterwarnings("ignore::gpu_cascade.errors.HorizonWarning")
@pytest.mark.parametrize("name", RUNS)
def test_stored_files_give_their_old_results(tmp_path, name):
    def files():
        return {path: (path.stat().st_ino, path.stat().st_mtime_ns) for path in folder.rglob("*.*")}

    folder = shutil.copytree(RELEASE / name, tmp_path / name)
    before, expected = files(), json.loads((RELEASE / "results.json").read_text())[name]
    assert RUNS[name](folder) == pytest.approx(expected, rel=1e-4, abs=1e-9)
    assert before
    assert files() == before  # so nothing was run again
