"""Tensors and NumPy arrays: their kinds, where they live, and in what precision."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from .errors import InputError

CPU = torch.device("cpu")

Array = Tensor | np.ndarray
"""What public functions take for a field."""

Integers = NDArray[np.signedinteger]
Reals = NDArray[np.floating]
Mask = NDArray[np.bool_]

_BARELY_SUPPORTED = {torch.uint16, torch.uint32, torch.uint64}


def resolve_device(device: torch.device | str | None) -> torch.device:
    """The device asked for, which must exist; for None, CUDA if there is one, else the CPU."""
    if device is None:
        return torch.device("cuda") if torch.cuda.is_available() else CPU
    try:
        chosen = torch.device(device)
    except RuntimeError:
        raise InputError(f"unknown device {device!r}; use cpu, cuda, cuda:N or mps") from None
    if chosen.type == "cpu":
        return CPU
    accelerator = torch.accelerator.current_accelerator(check_available=True)
    present = accelerator is not None and accelerator.type == chosen.type
    count = torch.accelerator.device_count() if present else 0
    if (chosen.index or 0) >= count:
        raise InputError(f"device {chosen} is not available: found {count} {chosen.type} devices")
    return chosen


def widest_float(device: torch.device) -> torch.dtype:
    return torch.float32 if device.type == "mps" else torch.float64


def to_widest(tensor: Tensor, device: torch.device) -> Tensor:
    """Move a tensor and widen it, without ever holding float64 where there is none."""
    if widest_float(device) == torch.float32:
        return tensor.float().to(device)
    return tensor.to(device, non_blocking=device.type == "cuda").double()


def send(array: np.ndarray, device: torch.device) -> Tensor:
    """An array on a device, without waiting for that device. Any later call may use the result."""
    is_watched = torch.is_inference_mode_enabled() or torch._C._are_functorch_transforms_active()
    if device == CPU and not is_watched:  # the guards below take longer than a small call
        return torch.from_numpy(array)
    with torch.inference_mode(False), torch._C._DisableFuncTorch():
        if device.type != "cuda":
            return torch.from_numpy(array).to(device)
        with torch.cuda.device(device):  # pinning would otherwise open a context on GPU 0
            return torch.from_numpy(array).pin_memory().to(device, non_blocking=True)


def as_tensor(name: str, values: object) -> Tensor:
    """A real tensor from a tensor, an array or nested lists. Masked entries become NaN."""
    if not isinstance(values, Tensor):
        try:
            if isinstance(values, np.ma.MaskedArray):
                values = np.where(values.mask, np.float32("nan"), values.data)
            array = np.asarray(values)
            array = np.require(array, array.dtype.newbyteorder("="), ["C", "W"])
            values = torch.from_numpy(array.ravel().reshape(array.shape))  # torch takes no flip
        except (TypeError, ValueError) as error:
            raise InputError(f"{name} must be an array of numbers: {error}") from None
    if (dtype := values.dtype).is_complex or values.layout is not torch.strided:
        raise InputError(f"{name} must be real and dense, got {dtype}, {values.layout}")
    return values.long() if dtype in _BARELY_SUPPORTED else values


def to_numpy(tensor: Tensor) -> np.ndarray:
    """The values of a tensor, even inside a `torch.func` transform."""
    with torch._C._DisableFuncTorch():
        return torch.func.debug_unwrap(tensor).numpy(force=True)


def may_hold(mask: Tensor) -> bool:
    """False if no entry is true, and finding that out means no wait for a device."""
    return not mask.is_cpu or bool(to_numpy(mask).any())


def count_up_to(rising: Tensor, values: Tensor) -> Tensor:
    """`searchsorted`. Torch's wakes its CPU threads, which then spin, or hang after a fork."""
    if rising.device == CPU:
        return torch.from_numpy(rising.numpy().searchsorted(values.numpy(), side="right"))
    return torch.searchsorted(rising, values, right=True)


def broadcasts(shape: tuple[int, ...], onto: tuple[int, ...]) -> bool:
    pairs = zip(reversed(shape), reversed(onto), strict=False)
    return len(shape) <= len(onto) and all(own in (1, other) for own, other in pairs)


def log_sum(logs: Reals, axis: int = -1) -> Reals:
    """SciPy's `logsumexp` takes several times as long, on the small arrays of inner loops."""
    peak = np.nan_to_num(logs.max(axis, keepdims=True), neginf=0)
    with np.errstate(divide="ignore"):
        return np.log(np.exp(logs - peak).sum(axis)) + peak.squeeze(axis)
