"""Checks on Triton's interpreter for the faults that its results cannot show.

It runs programs one after another and reads any address. On a card they run at once, and a stray
address is a crash.
"""

from collections import Counter

import numpy as np
import torch
from triton.runtime.interpreter import GridExecutor, InterpreterBuilder


class Audit:
    """Every access must fall within an argument, and what one program writes no other may touch."""

    def __init__(self, monkeypatch):
        self.launches = Counter()
        self._wrap(monkeypatch, "create_masked_load", writes=False, mask_at=0)
        self._wrap(monkeypatch, "create_masked_store", writes=True, mask_at=1)
        run = GridExecutor.__call__

        def launch(executor, *arguments, **options):
            self._accesses = []
            run(executor, *arguments, **options)
            self.launches[executor.fn.__name__] += 1
            self._check([each for each in arguments if isinstance(each, torch.Tensor)])

        monkeypatch.setattr(GridExecutor, "__call__", launch)

    def _wrap(self, monkeypatch, name, writes, mask_at):
        access = getattr(InterpreterBuilder, name)

        def recorded(builder, pointers, *rest, **options):
            mask = np.broadcast_to(rest[mask_at].data, pointers.data.shape)
            self._accesses.append((builder.grid_idx[0], writes, pointers.data[mask]))
            return access(builder, pointers, *rest, **options)

        monkeypatch.setattr(InterpreterBuilder, name, recorded)

    def _check(self, tensors):
        programs, writes, found = zip(*self._accesses, strict=True)
        counts, addresses = list(map(len, found)), np.concatenate(found).astype(np.int64)
        programs, writes = np.repeat(programs, counts), np.repeat(writes, counts)
        inside = np.zeros(len(addresses), bool)
        for tensor in tensors:
            last = np.dot(np.subtract(tensor.shape, 1), tensor.stride()) * tensor.element_size()
            inside |= (tensor.data_ptr() <= addresses) & (addresses <= tensor.data_ptr() + last)
        assert inside.all(), "an access lies outside the arguments"

        written, first = np.unique(addresses[writes], return_index=True)
        assert len(written) == writes.sum(), "a cell is written twice"
        shared = np.isin(addresses, written)
        writers = programs[writes][first][written.searchsorted(addresses[shared])]
        assert (writers == programs[shared]).all(), "a program reads what another writes"
