"""Checks on Triton's interpreter for the faults that its results cannot show.

It runs programs one after another, runs a program's threads in step, and reads any address. On a
card they all run at once, and a stray address is a crash.
"""

from collections import Counter

import numpy as np
import torch
from triton.runtime.interpreter import GridExecutor, InterpreterBuilder


class Audit:
    """Every access must fall within an argument, and no two threads may race for a cell."""

    def __init__(self, monkeypatch):
        self.launches, self._barriers = Counter(), 0
        self._wrap(monkeypatch, "create_masked_load", writes=False, mask_at=0)
        self._wrap(monkeypatch, "create_masked_store", writes=True, mask_at=1)
        run = GridExecutor.__call__

        def launch(executor, *arguments, **options):
            self._accesses = []
            run(executor, *arguments, **options)
            self.launches[executor.fn.__name__] += 1
            self._check([each for each in arguments if isinstance(each, torch.Tensor)])

        def barrier(_):
            self._barriers += 1

        monkeypatch.setattr(GridExecutor, "__call__", launch)
        monkeypatch.setattr(InterpreterBuilder, "create_barrier", barrier)

    def _wrap(self, monkeypatch, name, writes, mask_at):
        access = getattr(InterpreterBuilder, name)

        def recorded(builder, pointers, *rest, **options):
            lanes = np.flatnonzero(np.broadcast_to(rest[mask_at].data, pointers.data.shape))
            when = builder.grid_idx[0], self._barriers, writes
            self._accesses.append((*when, lanes, pointers.data.ravel()[lanes]))
            return access(builder, pointers, *rest, **options)

        monkeypatch.setattr(InterpreterBuilder, name, recorded)

    def _check(self, tensors):
        *when, lanes, found = zip(*self._accesses, strict=True)
        addresses = np.concatenate(found).astype(np.int64)
        inside = np.zeros(len(addresses), bool)
        for tensor in tensors:
            last = np.dot(np.subtract(tensor.shape, 1), tensor.stride()) * tensor.element_size()
            inside |= (tensor.data_ptr() <= addresses) & (addresses <= tensor.data_ptr() + last)
        assert inside.all(), "an access lies outside the arguments"

        columns = [np.repeat(each, list(map(len, found))) for each in when]
        order = addresses.argsort(kind="stable")
        order = order[np.isin(addresses[order], addresses[columns[2]])]
        programs, barriers, writes, lanes = (x[order] for x in (*columns, np.concatenate(lanes)))
        same_cell = np.diff(addresses[order]) == 0
        assert not np.diff(programs)[same_cell].any(), "a program touches what another writes"
        at_once = same_cell & (np.diff(barriers) == 0)
        assert not writes[:-1][at_once].any(), "a write is not followed by a barrier"
        assert not np.diff(lanes)[at_once & writes[1:]].any(), "a write may overtake a read"
