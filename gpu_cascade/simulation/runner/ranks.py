"""The processes that share a run: how they meet, split the trials, and merge the results.

They talk through a private gloo group, so a program's own process group is neither needed nor
touched. Results are on the host by the time they are merged, so GPUs need no other backend.
"""

import json
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from functools import cache
from multiprocessing import parent_process
from secrets import token_hex
from time import monotonic, sleep
from typing import NamedTuple

import numpy as np
import torch
import torch.distributed as dist
from numpy.typing import NDArray

from ...errors import InputError
from ...tensors import resolve_device
from .checkpoints import Columns
from .settings import Settings, difference, digest

_NOTICE_SECONDS, _PATIENCE_SECONDS = 30, 1800  # of waiting for the others to make the same call
_LONGEST_CHUNK = timedelta(days=7)
_TALLY_SECONDS = 0.2
_EVERYTHING = 2**50  # trials
_HINT = "every rank must make the same call, unless it passes distributed=False"


class Ranks(NamedTuple):
    own: int = 0
    size: int = 1

    @staticmethod
    def current(distributed: bool = True) -> "Ranks":
        """Those of the program's process group, or else of torchrun."""
        if not (distributed and dist.is_available()):
            return Ranks()
        if dist.is_initialized():
            return Ranks(dist.get_rank(), dist.get_world_size())
        # A rank's children inherit its environment, but are no ranks.
        if dist.is_torchelastic_launched() and parent_process() is None:
            return Ranks(int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"]))
        return Ranks()


def own_device(device: torch.device | str | None) -> torch.device:
    """`resolve_device`, where CUDA without a number is this rank's GPU."""
    chosen = resolve_device(device)
    if chosen.type != "cuda" or chosen.index is not None:
        return chosen
    if "LOCAL_RANK" in os.environ and torch.cuda.current_device() == 0:
        return torch.device("cuda", int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
    return torch.device("cuda", torch.cuda.current_device())


class Team:
    """The ranks of one run. This one is a process on its own."""

    def __init__(self, ranks: Ranks) -> None:
        self.ranks, self._claimed = ranks, 0

    def claim(self, count: int) -> range:
        """The next places in the list of work, which no other rank gets."""
        self._claimed += count
        return range(self._claimed - count, self._claimed)

    def tally(self, ended: int) -> int:
        """Count finished trials. Returns how many more the team is now known to have finished."""
        return ended

    @contextmanager
    def together(self) -> Iterator[None]:
        """A stage that all ranks leave at once. If it fails on one, it fails on all."""
        yield

    def largest[Array: np.ndarray](self, values: Array) -> Array:
        """Set each entry, in place, to its largest value on any rank."""
        return values

    def anywhere(self, held: NDArray[np.bool_]) -> NDArray[np.bool_]:
        return self.largest(held.astype(np.uint8)).view(bool)

    def gather[Value](self, value: Value) -> list[Value]:
        """Each rank's value, which JSON must hold."""
        text = np.frombuffer(json.dumps(value).encode(), np.uint8)
        longest = self.largest(np.array([len(text)]))[0]
        texts = np.zeros((self.ranks.size, longest), np.uint8)
        texts[self.ranks.own, : len(text)] = text
        return [json.loads(row.tobytes().rstrip(b"\0")) for row in self.largest(texts)]

    def merge(self, columns: Columns, others: list[range]) -> None:
        """Fill in, in place, the trials that other ranks hold."""
        for column in columns.values():
            for span in others:
                column[span.start : span.stop] = 0
            self.largest(column.reshape(-1).view(np.uint8))


class _Distributed(Team):
    def __init__(self, ranks: Ranks, store: dist.Store) -> None:
        super().__init__(ranks)
        self._store = store
        self._group = dist.ProcessGroupGloo(store, *ranks, _LONGEST_CHUNK)
        self._unreported, self._known, self._tallied = 0, 0, monotonic()

    def claim(self, count: int) -> range:
        stop = self._store.add("claimed", count)
        return range(stop - count, stop)

    def tally(self, ended: int) -> int:
        self._unreported += ended
        if monotonic() - self._tallied < _TALLY_SECONDS:
            return 0
        before, self._known = self._known, self._store.add("ended", self._unreported)
        self._unreported, self._tallied = 0, monotonic()
        return self._known - before

    @contextmanager
    def together(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            kind = next(k for k in (InputError, OSError, Exception) if isinstance(error, k))
            self._store.set("failure", json.dumps([kind.__name__, self.ranks.own, str(error)]))
            self.claim(_EVERYTHING)  # so that the others stop after their current chunks
            self.largest(np.ones(1, np.uint8))
            raise
        if self.largest(np.zeros(1, np.uint8)):
            name, rank, message = json.loads(self._store.get("failure"))
            same = {"InputError": InputError, "OSError": OSError}.get(name, RuntimeError)
            raise same(f"rank {rank} failed: {message}")

    def largest[Array: np.ndarray](self, values: Array) -> Array:
        self._group.allreduce(torch.from_numpy(values), dist.ReduceOp.MAX).wait()
        return values


def join(ranks: Ranks, settings: Settings) -> Team:
    """Wait for every rank to arrive with the same settings."""
    if ranks.size == 1:
        return Team(ranks)
    default = dist.distributed_c10d._get_default_store if dist.is_initialized() else _torchrun_store
    store = dist.PrefixStore("gpu_cascade", default())
    meeting, arrivals = _meet(ranks, store, json.dumps([token_hex(8), settings]))
    # This also keeps any rank from its next call while another still reads the arrivals.
    team = _Distributed(ranks, dist.PrefixStore(meeting, store))
    for rank, arrival in enumerate(arrivals):
        if found := difference(json.loads(arrival)[1], settings):
            raise InputError(f"rank {rank} has {found}; {_HINT}")
    return team


@cache
def _torchrun_store() -> dist.Store:
    return next(dist.rendezvous("env://"))[0]


def _meet(ranks: Ranks, store: dist.Store, arrival: str) -> tuple[str, list[bytes]]:
    """A name that no other meeting has had, and what each rank brought.

    The store outlives calls and restarts. Each arrival holds a new random word, so the ranks
    agree on the digest of the arrivals only when none of those is left from before.
    """
    brought, agreed = ([f"{key}/{rank}" for rank in range(ranks.size)] for key in ("in", "seen"))
    store.set(brought[ranks.own], arrival)
    start, noticed = monotonic(), False
    while (waited := monotonic() - start) < _PATIENCE_SECONDS:
        if store.check(brought):
            arrivals = store.multi_get(brought)
            store.set(agreed[ranks.own], name := digest(b"".join(arrivals)))
            if store.check(agreed) and set(store.multi_get(agreed)) == {name.encode()}:
                return name, arrivals
        if waited > _NOTICE_SECONDS and not noticed:
            warnings.warn(f"rank {ranks.own} is waiting for the others; {_HINT}", stacklevel=5)
            noticed = True
        sleep(min(0.001 + waited / 10, 0.5))
    raise InputError(f"the other ranks did not come within {_PATIENCE_SECONDS} s; {_HINT}")
