"""Options shared by the tests and the doctests."""

import gc
import hashlib
import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

ROOT = Path(__file__).parent

# Numba's cache misses edits to helpers in other files, so each state of the kernels has its own.
_kernels = b"".join(path.read_bytes() for path in sorted(ROOT.glob("gpu_cascade/kernels/**/*.py")))
_cache = ROOT / ".pytest_cache" / "numba" / hashlib.sha256(_kernels).hexdigest()[:16]
if "PYTEST_XDIST_WORKER" in os.environ:
    os.environ.setdefault("OMP_NUM_THREADS", "1")  # tests of threads ask for more
os.environ.setdefault("NUMBA_CACHE_DIR", str(_cache))

gc.set_threshold(100_000)  # compiling makes many objects, and torch has many to search

settings.register_profile(
    "seeded", derandomize=True, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def pytest_configure(config):
    if not config.getoption("--device").startswith("cuda"):
        os.environ["TRITON_INTERPRET"] = "1"  # read when Triton is first imported


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--slow") and config.getoption("--device") == "cpu":
        for item in items:
            if item.get_closest_marker("slow"):
                item.add_marker(pytest.mark.skip(reason="needs --slow"))


def pytest_addoption(parser):
    parser.addoption("--slow", action="store_true", help="also the longest tests; implied on a GPU")
    parser.addoption("--device", default="cpu", help="where the torch and Triton paths are tested")
    parser.addoption("--data", type=Path, help="--data=FOLDER of real data, for the tests on it")
