"""A few array primitives, and the one place that picks their implementation."""

from functools import cache
from typing import Literal

import torch
from torch import Tensor
from torch.autograd import forward_ad

from ..devices import CPU
from ..errors import InputError
from . import plain
from .specs import Kernels

Backend = Literal["auto", "torch", "numba"]

_ORDINARY = Tensor, torch.nn.Parameter


def check(backend: Backend) -> Backend:
    if backend not in ("auto", "torch", "numba"):
        raise InputError(f"backend must be 'auto', 'torch' or 'numba', got {backend!r}")
    return backend


def _is_tracing() -> bool:
    return torch.compiler.is_compiling() or torch._C._is_tracing()


def is_traced(tensor: Tensor) -> bool:
    """Whether operations on a tensor are being recorded or intercepted, not simply run."""
    return _is_tracing() or type(tensor) not in _ORDINARY


def is_transforming() -> bool:
    """Whether vmap, another `torch.func` transform or forward-mode autograd is running."""
    return torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0


def is_bare(*tensors: Tensor) -> bool:
    """Whether torch has no use for the operations on tensors: no gradient, vmap or tracing."""
    for tensor in tensors:
        if type(tensor) not in _ORDINARY or (tensor.requires_grad and torch.is_grad_enabled()):
            return False
    return not (_is_tracing() or is_transforming())


@cache
def _numba_kernels() -> Kernels:
    from . import cpu

    return cpu


def pick(backend: Backend, device: torch.device, *inputs: Tensor) -> Kernels:
    """The kernels for work on `inputs`: by default Numba's, if torch need not see that work."""
    if check(backend) != "torch" and device == CPU and (not inputs or is_bare(*inputs)):
        return _numba_kernels()
    if backend == "numba":
        raise InputError("backend 'numba' runs only on the CPU, and without gradients")
    return plain
