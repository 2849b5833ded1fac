"""How much memory this process may still take, and the refusal of jobs that need more."""

import os
from collections.abc import Iterator
from functools import cache
from pathlib import Path, PurePosixPath

import psutil
import torch

from ..errors import InputError
from ..tensors import CPU

_ALWAYS_FITS = 2**26
_MEMBERSHIPS, _CGROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
# By version: the folder, the files of the limit and of the usage, and the prefix of the totals.
_SECOND = "", "memory.max", "memory.current", ""
_FIRST = "memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_"


def free_memory(device: torch.device) -> int:
    """Bytes that new tensors can take. Other devices than CUDA share the host's memory."""
    if device.type != "cuda":
        return free_bytes()
    free, _ = torch.cuda.mem_get_info(device)
    stats = torch.cuda.memory_stats_as_nested_dict(device)  # flattening them outlasts an update
    cached = stats["reserved_bytes"]["all"]["current"] - stats["allocated_bytes"]["all"]["current"]
    return free + cached


def require_memory(job: str, size: int, device: torch.device = CPU) -> None:
    """Refuse a job of `size` bytes before it allocates them."""
    if size > _ALWAYS_FITS and size > (free := free_memory(device)):
        ranks = 1 if device.type == "cuda" else local_ranks()
        raise InputError(
            f"{job} needs about {size / 2**30:,.1f} GiB of memory, "
            f"but {device} has {free / 2**30:,.1f} GiB free"
            + f" for each of the {ranks} ranks on this host"
            * (ranks > 1)
        )


def free_bytes() -> int:
    """The least that the machine and its cgroups leave, shared among the ranks on the host."""
    rooms = (_room_in(*group) for group in _cgroups())
    return max(min([psutil.virtual_memory().available, *filter(None, rooms)]), 0) // local_ranks()


def local_ranks() -> int:
    """Those that torchrun started here, which all allocate at about the same time."""
    return int(os.environ.get("LOCAL_WORLD_SIZE", 1))


@cache
def _cgroups() -> list[tuple[Path, Path, str]]:
    return [group for group in _memberships() if group[0].exists()]


def _memberships() -> Iterator[tuple[Path, Path, str]]:
    """Of this process's groups and their parents. A container sees its own group as the root."""
    for line in _MEMBERSHIPS.read_text().splitlines() if _MEMBERSHIPS.exists() else []:
        _, controllers, name = line.split(":", 2)
        if not controllers or "memory" in controllers.split(","):
            mount, limit, usage, prefix = _FIRST if controllers else _SECOND
            own = PurePosixPath(name.lstrip("/"))
            for folder in (_CGROUPS / mount / each for each in (own, *own.parents)):
                yield folder / limit, folder / usage, prefix


def _room_in(limit: Path, usage: Path, prefix: str) -> int | None:
    """Cached files count as used, but give way. A group with no limit, or unreadable, has None."""
    try:
        stats = dict(map(str.split, limit.with_name("memory.stat").read_text().splitlines()))
        cached = sum(int(stats.get(f"{prefix}{x}_file", 0)) for x in ("active", "inactive"))
        return max(int(limit.read_text()) - int(usage.read_text()) + cached, 1)
    except (OSError, ValueError):
        return None
