from typing import NamedTuple

import pytest
import torch


class Path(NamedTuple):
    backend: str
    device: torch.device


@pytest.fixture(scope="session")
def device(request):
    return torch.device(request.config.getoption("--device"))


@pytest.fixture(scope="session", params=["numba", "torch"])
def path(request, device):
    """Each backend, with the device to test it on."""
    return Path(request.param, device if request.param == "torch" else torch.device("cpu"))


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
