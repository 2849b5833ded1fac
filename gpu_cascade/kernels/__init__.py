"""A few array primitives, and the one place that picks their implementation."""

import warnings
from functools import cache
from importlib.util import find_spec
from typing import Literal

import torch
from torch import Tensor
from torch.autograd import forward_ad

from ..devices import CPU
from ..errors import BackendWarning, InputError, one_of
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


def _triton_fault(device: torch.device) -> str | None:
    """Why Triton cannot be trusted on a device, if it cannot."""
    from .probation import first_disagreement

    if find_spec("triton") is None:
        return "Triton is not installed"
    try:
        with torch.inference_mode(False), torch._C._DisableFuncTorch():
            job = first_disagreement(_triton()[0], device)
    except torch.OutOfMemoryError:
        raise
    except (
        Exception
    ) as error:  # a missing C compiler, an old card or driver: each fails its own way
        cause = " ".join(f"{type(error).__name__}: {error}".split())
        return f"Triton cannot compile or run its kernels ({cause[:300]})"
    return job and f"Triton disagrees with plain torch on {job}"


@cache
def _default_on_card(device: torch.device) -> Backend:
    if fault := _triton_fault(device):
        message = f"{fault}, so {device} runs plain torch, which is slower"
        warnings.warn(
            f"{message}. backend='torch' chooses that without this notice",
            BackendWarning,
            stacklevel=1,
        )
    return "torch" if fault else "triton"


def resolve(backend: Backend, device: torch.device) -> Backend:
    """What "auto" means. On CUDA that is Triton, once it has passed a check on that card."""
    if check(backend) != "auto":
        return backend
    if device.type != "cuda":
        return "numba" if device == CPU else "torch"
    if (
        torch.cuda.is_current_stream_capturing()
    ):  # a CUDA graph allows no wait, and Triton's needs one
        return "torch"
    index = torch.cuda.current_device() if device.index is None else device.index
    return _default_on_card(torch.device("cuda", index))


def serves(backend: Backend, device: torch.device) -> bool:
    """Whether a backend can run on a device."""
    if backend == "triton":
        return device.type == "cuda" or _triton()[1]
    return backend != "numba" or device == CPU


def pick(backend: Backend, device: torch.device, *inputs: Tensor) -> Kernels:
    """The kernels for work on `inputs`. Only the plain ones let torch see that work."""
    if (inputs and not is_bare(*inputs)) or (name := resolve(backend, device)) == "torch":
        return plain
    if not serves(name, device):
        raise InputError(
            f"backend {name!r} runs only on {'CUDA' if name == 'triton' else 'the CPU'}"
        )
    return _triton()[0] if name == "triton" else _numba_kernels()
