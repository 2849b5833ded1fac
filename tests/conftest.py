from typing import NamedTuple

import pytest
import torch

from gpu_cascade.cli import main
from gpu_cascade.simulation import batches


class Path(NamedTuple):
    backend: str
    device: torch.device


@pytest.fixture(scope="session")
def device(request):
    return torch.device(request.config.getoption("--device"))


def pytest_generate_tests(metafunc):
    """Without a card, Triton is too slow for every test, and `test_triton.py` alone runs it."""
    if "path" in metafunc.fixturenames:
        on_card = metafunc.config.getoption("--device").startswith("cuda")
        backends = ["numba", "torch"] + ["triton"] * on_card
        metafunc.parametrize("path", backends, indirect=True, scope="session")


@pytest.fixture(scope="session")
def path(request, device):
    """Each backend, with the device to test it on."""
    return Path(request.param, torch.device("cpu") if request.param == "numba" else device)


@pytest.fixture(scope="session")
def tuned(device):
    """The backend with whole-trial kernels that runs at speed here."""
    return Path("triton", device) if device.type == "cuda" else Path("numba", torch.device("cpu"))


@pytest.fixture
def data(request):
    folder = request.config.getoption("--data")
    if folder is None:
        pytest.skip("needs --data")
    return request.config.invocation_params.dir / folder


@pytest.fixture
def threads():
    """A function that sets torch's thread count for one test."""
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    """Run the command in an empty folder; returns its exit status, output and errors."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        with pytest.raises(SystemExit) as stop:
            main(list(map(str, arguments)))
        return stop.value.code, *capsys.readouterr()

    return run


@pytest.fixture
def stepped(monkeypatch):
    """The trials that each call of the frame-by-frame driver was given, off the plain path."""
    counts, run = [], batches.Batches.run

    def counted(self, starts, places, *rest):
        counts.extend([len(places)] * (self.simulation.backend != "torch"))
        return run(self, starts, places, *rest)

    monkeypatch.setattr(batches.Batches, "run", counted)
    return counts
