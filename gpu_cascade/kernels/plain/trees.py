"""Batches of rooted trees, in a number of steps that grows only as the log of their size.

Each round doubles the distance to the ancestor that a node points at. Column 0 of the work
tensors stands for everything above the root.
"""

from collections.abc import Iterator

import torch
from torch import Tensor
from torch.nn.functional import pad


def _ancestors(parents: Tensor) -> Iterator[Tensor]:
    """Those 1, 2, 4, ... steps up."""
    above = pad(parents + 1, (1, 0))
    for doubling in range((parents.shape[1] - 1).bit_length()):
        yield (above := above.gather(1, above) if doubling else above)


def subtree_sizes(parents: Tensor) -> Tensor:
    sizes = pad(torch.ones_like(parents), (1, 0))
    for above in _ancestors(parents):
        sizes = sizes.scatter_add(1, above, sizes)
    return sizes[:, 1:]


def path_sums(parents: Tensor, values: Tensor) -> Tensor:
    sums = pad(values, (1, 0))
    for above in _ancestors(parents):
        sums = sums + sums.gather(1, above)
    return sums[:, 1:]


def last_holders(slots: Tensor, first_holders: Tensor) -> Tensor:
    ordered, steps = slots.sort(stable=True)
    is_retaken = ordered == pad(ordered, (1, -1), value=-1)
    holders = torch.where(is_retaken, steps.roll(1, 1), first_holders[ordered])
    return torch.empty_like(slots).scatter_(1, steps, holders)
