"""A few array primitives, and the one place that picks their implementation."""

import warnings
from functools import cache
from importlib.util import find_spec
from typing import Literal

import torch
from torch import Tensor

from ..errors import BackendWarning, InputError, one_of
from ..tensors import CPU
from . import plain
from .modes import is_bare as is_bare
from .modes import is_ordinary as is_ordinary
from .modes import is_traced as is_traced
from .modes import is_transforming as is_transforming
from .modes import is_vectorised as is_vectorised
from .plain.noise import distances as distances
from .plain.spectra import convolve as convolve
from .plain.weights import ordered_cumsum as ordered_cumsum
from .specs import Kernels

Backend = Literal["auto", "torch", "numba", "triton"]


def check(backend: Backend) -> Backend:
    return one_of("backend", backend, Backend)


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
    except Exception as error:  # no C compiler, an old card, an old driver: each has its own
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
    if torch.cuda.is_current_stream_capturing():  # a graph allows no wait, and Triton has one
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
    if inputs and not is_bare(*inputs):
        return plain
    if backend == "auto" and device == CPU:  # the steps below take longer than a small kernel
        return _numba_kernels()
    if (name := resolve(backend, device)) == "torch":
        return plain
    if not serves(name, device):
        raise InputError(
            f"backend {name!r} runs only on {'CUDA' if name == 'triton' else 'the CPU'}"
        )
    return _triton()[0] if name == "triton" else _numba_kernels()
