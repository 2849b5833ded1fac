"""A few array primitives, and the one place that picks their implementation."""

from functools import cache
from importlib.util import find_spec
from typing import Literal

import torch
from torch import Tensor
from torch.autograd import forward_ad

from ..devices import CPU
from ..errors import InputError, one_of
from . import plain
from .specs import Kernels

Backend = Literal["auto", "torch", "numba", "triton"]

_ORDINARY = Tensor, torch.nn.Parameter


def check(backend: Backend) -> Backend:
    return one_of("backend", backend, Backend)


def _is_tracing() -> bool:
    return torch.compiler.is_compiling() or torch._C._is_tracing()


def is_traced(tensor: Tensor) -> bool:
    """Whether operations on a tensor are being recorded or intercepted, not simply run."""
    return _is_tracing() or type(tensor) not in _ORDINARY


def is_transforming() -> bool:
    """Whether vmap, another `torch.func` transform or forward-mode autograd is running."""
    return torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0


def is_vectorised(gradient: Tensor) -> bool:
    """Whether it stands for a batch, as in `jacobian(vectorize=True)`, which is not `vmap`."""
    return torch._C._functorch.is_legacy_batchedtensor(gradient)


def is_ordinary(*tensors: Tensor) -> bool:
    """Whether torch wants at most a backward pass through operations on tensors."""
    is_plain = all(type(tensor) in _ORDINARY for tensor in tensors)
    return is_plain and not (_is_tracing() or is_transforming())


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


@cache
def _triton() -> tuple[Kernels, bool]:
    """The kernels, and whether Triton's interpreter runs them."""
    if find_spec("triton") is None:
        raise InputError("backend 'triton' needs Triton, which comes with CUDA torch on Linux")
    from . import cuda

    return cuda, cuda.INTERPRETED


def resolve(backend: Backend, device: torch.device) -> Backend:
    """What "auto" means. Triton is not yet proven on a card, so must be named."""
    if check(backend) != "auto":
        return backend
    return "numba" if device == CPU else "torch"


def serves(backend: Backend, device: torch.device) -> bool:
    """Whether a backend can run on a device."""
    if backend == "triton":
        return device.type == "cuda" or _triton()[1]
    return backend != "numba" or device == CPU


def pick(backend: Backend, device: torch.device, *inputs: Tensor) -> Kernels:
    """The kernels for work on `inputs`. Only the plain ones let torch see that work."""
    if (name := resolve(backend, device)) == "torch" or (inputs and not is_bare(*inputs)):
        return plain
    if not serves(name, device):
        raise InputError(
            f"backend {name!r} runs only on {'CUDA' if name == 'triton' else 'the CPU'}"
        )
    return _triton()[0] if name == "triton" else _numba_kernels()
