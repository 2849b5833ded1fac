"""What torch is doing with the operations on some tensors, which only plain torch can show it."""

import torch
from torch import Tensor
from torch.autograd import forward_ad

_ORDINARY = Tensor, torch.nn.Parameter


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
