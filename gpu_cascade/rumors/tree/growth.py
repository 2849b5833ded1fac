"""Exact SI spreading on the infinite regular tree, for a batch of trials at once.

Every boundary edge has a slot, and each step takes a uniform slot. The new node keeps that slot
for one of its own edges and opens degree - 2 more, so no draw depends on an earlier one. By
symmetry the protector can be put on the path of nodes that hold slot 0 in turn.
"""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from ... import kernels
from ...errors import whole_number
from ...kernels import Backend
from ...kernels.keys import DISTANCE, SLOTS, TIMES, below, trial_keys, word
from ...kernels.limits import require_memory
from ...tensors import Integers, resolve_device, send, widest_float
from ..laws import DistanceLaw, as_law
from .trees import Trees

NODE_BYTES = 120


def spread(
    degree: int,
    size: int,
    distance: DistanceLaw | None = None,
    *,
    trials: int = 1,
    seed: int = 0,
    device: torch.device | str | None = None,
    backend: Backend = "auto",
) -> Trees:
    """Simulate rumors that spread at rate 1 along each edge of the infinite regular tree.

    Args:
        degree: The number of neighbours of every node.
        size: How many nodes are infected or protected when the snapshot is taken.
        distance: The law of the hops to a protector, which wakes when the rumor reaches it. By
            default there is no protector.
        trials: The number of rumors. Each depends only on the seed and its number.
        seed: A whole number from which all the randomness follows.
        device: Where to compute. By default, CUDA if there is a card, and otherwise the CPU.
        backend: "numba", "triton" or "torch"; "auto" picks by device.

    Returns:
        The snapshots, as tensors of shape [trials, size].

    Examples:
        >>> from gpu_cascade import Zipf
        >>> trees = spread(degree=3, size=500, distance=Zipf(1.0, 50), trials=10)
        >>> trees.parent.shape, bool((trees.time.diff() > 0).all())
        (torch.Size([10, 500]), True)
    """
    trials, place = whole_number("trials", trials, 1), resolve_device(device)
    degree, size = check_growth(degree, size, trials, place)
    keys = trial_keys(seed, np.arange(trials))
    trees = grow(degree, size, distance, keys, place, backend)
    steps = torch.arange(size, device=place)
    bits = below(word(send(word(keys, TIMES), place)[:, None], steps), 2**53)
    waits = -((bits.to(widest_float(place)) + 0.5) * 2.0**-53).log() / open_slots(degree, steps)
    waits[:, 0] = 0
    return replace(trees, time=waits.cumsum(1))


def check_growth(degree: int, size: int, trials: int, device: torch.device) -> tuple[int, int]:
    degree, size = whole_number("degree", degree, 2), whole_number("size", size, 1)
    needed = size * (NODE_BYTES * trials + 32 * degree)
    require_memory(f"{trials:,} trees of {size:,} nodes and degree {degree:,}", needed, device)
    return degree, size


def open_slots(degree: int, steps: Tensor) -> Tensor:
    """Before each step. Step 0, the source's, takes slot 0."""
    return torch.where(steps > 0, degree + (steps - 1) * (degree - 2), 1)


def first_holders(degree: int, steps: Tensor) -> Tensor:
    """The node that opens each slot."""
    return torch.cat([steps.new_tensor([-1, 0]), steps[:, None].expand(-1, degree - 2).flatten()])


def grow(
    degree: int,
    size: int,
    law: DistanceLaw | None,
    keys: Integers,
    device: torch.device,
    backend: Backend,
) -> Trees:
    chosen, steps = kernels.pick(backend, device), torch.arange(size, device=device)
    slots = below(word(send(word(keys, SLOTS), device)[:, None], steps), open_slots(degree, steps))
    parents = chosen.last_holders(slots, first_holders(degree, steps))
    if law is None:
        return Trees(
            degree, parents, torch.zeros_like(parents, dtype=torch.bool), None, backend=backend
        )

    apart = send(as_law("distance", law).draw(word(keys, DISTANCE)), device)[:, None]
    in_line = slots == 0
    left = apart + 1 - in_line.cumsum(1)  # hops from the last node of the line to the protector
    steps_away = torch.where(in_line & (left >= 0), -1, 1)
    steps_away[:, :1] = apart
    distance = chosen.path_sums(parents, steps_away)
    protected = chosen.path_sums(parents, (distance == 0).long()) > 0
    return Trees(degree, parents, protected, distance, backend=backend)
