"""Batches of rooted trees, in one pass over each."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from ...tensors import Integers, Reals
from ..threads import share
from .simd.core import kernel


@kernel
def _subtree_sizes(first: int, last: int, parents: Integers, sizes: Integers) -> None:
    for tree in range(first, last):
        for node in range(parents.shape[1]):
            sizes[tree, node] = 1
        for node in range(parents.shape[1] - 1, 0, -1):
            sizes[tree, np.uintp(parents[tree, node])] += sizes[tree, node]


@kernel
def _path_sums(first: int, last: int, parents: Integers, values: Reals, sums: np.ndarray) -> None:
    for tree in range(first, last):
        sums[tree, 0] = values[tree, 0]
        for node in range(1, parents.shape[1]):
            sums[tree, node] = sums[tree, np.uintp(parents[tree, node])] + values[tree, node]


@kernel
def _last_holders(
    first: int, last: int, slots: Any, firsts: Integers, out: Reals, holder: Any
) -> None:
    for tree in range(first, last):
        for slot in slots[tree]:
            holder[slot] = firsts[slot]
        for step, slot in enumerate(slots[tree]):
            out[tree, step], holder[slot] = holder[slot], step


def _by_tree(loop: Any, like: Tensor, *inputs: Tensor, workspace: Any = None) -> Tensor:
    out = np.empty(like.shape, like.numpy().dtype)
    share(
        len(out),
        out.size,
        loop,
        *(x.contiguous().numpy() for x in inputs),
        out,
        workspace=workspace,
    )
    return torch.from_numpy(out)


def subtree_sizes(parents: Tensor) -> Tensor:
    return _by_tree(_subtree_sizes, parents, parents)


def path_sums(parents: Tensor, values: Tensor) -> Tensor:
    return _by_tree(_path_sums, values, parents, values)


def last_holders(slots: Tensor, first_holders: Tensor) -> Tensor:
    count = len(first_holders)
    return _by_tree(
        _last_holders, slots, slots, first_holders, workspace=lambda: np.empty(count, int)
    )
