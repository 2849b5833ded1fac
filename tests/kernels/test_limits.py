"""The memory that a container, a Slurm job or the other ranks leave."""

import pytest

from gpu_cascade import Gaussian, InputError, Lattice, monte_carlo
from gpu_cascade.kernels import limits

MIB = 2**20
SECOND = {
    "job/memory.max": 500 * MIB,
    "job/memory.current": 400 * MIB,
    "job/memory.stat": f"anon 1\nactive_file {60 * MIB}\ninactive_file {40 * MIB}",
    "job/step/memory.max": "max",
    "job/step/memory.current": MIB,
    "job/step/memory.stat": "anon 1",
}
FIRST = {  # as a container sees it, with its own group at the root
    "memory/memory.limit_in_bytes": 300 * MIB,
    "memory/memory.usage_in_bytes": 110 * MIB,
    "memory/memory.stat": f"inactive_file 0\ntotal_inactive_file {10 * MIB}",
}


@pytest.fixture(
    params=[("0::/job/step", SECOND), ("5:cpu,cpuacct:/other\n4:memory:/docker/abc\n0::/", FIRST)]
)
def limited(request, tmp_path, monkeypatch):
    """A process whose cgroups leave it 200 MiB."""
    memberships, files = request.param
    for name, content in {"self": memberships, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{content}\n")
    monkeypatch.setattr(limits, "_MEMBERSHIPS", tmp_path / "self")
    monkeypatch.setattr(limits, "_CGROUPS", tmp_path)
    monkeypatch.setattr(limits, "_cgroups", limits._cgroups.__wrapped__)


@pytest.mark.usefixtures("limited")
def test_the_ranks_of_a_host_share_what_its_cgroups_leave(monkeypatch):
    assert limits.free_bytes() == 200 * MIB
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "8")
    assert limits.free_bytes() == 25 * MIB
    with pytest.raises(InputError, match="for each of the 8 ranks on this host"):
        monte_carlo(Lattice(9), Gaussian(), trials=10**6, device="cpu")


def test_a_system_without_cgroups_has_the_machines_memory(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "_MEMBERSHIPS", tmp_path / "absent")
    monkeypatch.setattr(limits, "_cgroups", limits._cgroups.__wrapped__)
    assert limits.free_bytes() > 200 * MIB
