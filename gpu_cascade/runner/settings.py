"""Settings as plain values, to tell whether two runs are of one experiment."""

import inspect
import json
import sys
from collections.abc import Mapping, Set
from dataclasses import fields, is_dataclass
from functools import partial
from hashlib import sha256
from math import isfinite
from types import CodeType, FunctionType, MethodType
from typing import Any

import numpy as np
import torch

Settings = dict[str, Any]

_LIBRARIES = {"gpu_cascade", "numpy", "scipy", "torch", *sys.stdlib_module_names}
_MOST_KEPT, _MOST_SHOWN = 2000, 200  # characters of a setting


def describe(settings: Mapping[str, Any]) -> Settings:
    """What JSON keeps unchanged. Arrays become digests, as does the code of users' rules."""
    return {name: _brief(_plain(value, ())) for name, value in settings.items()}


def difference(theirs: Any, ours: Any, name: str = "") -> str | None:
    """Where two descriptions first differ, as in "signal.mean1 0.5, not 1.0"."""
    if theirs == ours:
        return None
    if isinstance(theirs, dict) and isinstance(ours, dict):
        key = next(k for k in {**ours, **theirs} if theirs.get(k, ...) != ours.get(k, ...))
        return difference(theirs.get(key, "absent"), ours.get(key, "absent"), f"{name}.{key}")
    return f"{name[1:]} {str(theirs)[:_MOST_SHOWN]}, not {str(ours)[:_MOST_SHOWN]}"


def digest(content: Any) -> str:
    return sha256(content).hexdigest()[:16]


def _brief(plain: Any) -> Any:
    text = json.dumps(plain, sort_keys=True)
    return plain if len(text) <= _MOST_KEPT else digest(text.encode())


def _plain(thing: Any, within: tuple[int, ...]) -> Any:
    if isinstance(thing, torch.Tensor):
        thing = thing.detach().cpu().to_dense()
        thing = (thing.double() if thing.is_floating_point() else thing).numpy(force=True)
    if isinstance(thing, np.ndarray | np.generic):
        return _array(np.asarray(thing))
    if thing is None or type(thing) in (bool, int, str):
        return thing
    if isinstance(thing, float):
        return thing if isfinite(thing) else repr(thing)
    if id(thing) in within:
        return "itself"
    plain = partial(_plain, within=(*within, id(thing)))
    if isinstance(thing, Mapping):
        return {str(plain(key)): plain(value) for key, value in thing.items()}
    if isinstance(thing, list | tuple):
        return list(map(plain, thing))
    if isinstance(thing, Set):
        return sorted(map(plain, thing), key=str)
    return plain(_parts(thing))


def _array(values: np.ndarray[Any, Any]) -> Any:
    if values.dtype.kind not in "biuf":
        return str(values.tolist())
    if values.ndim == 0:
        return _plain(values.item(), ())
    return f"{list(values.shape)} {digest(np.ascontiguousarray(values, '<f8'))}"


def _is_users(thing: Any) -> bool:
    return (getattr(thing, "__module__", None) or "builtins").partition(".")[0] not in _LIBRARIES


def _parts(thing: Any) -> Any:
    """What makes an object behave as it does. A library's code is known by its name alone."""
    if isinstance(thing, CodeType):
        return [digest(thing.co_code), thing.co_names, thing.co_consts]
    if isinstance(thing, FunctionType) and _is_users(thing):
        reads = inspect.getclosurevars(thing)
        defaults = thing.__defaults__, thing.__kwdefaults__
        return {
            "code": (thing.__code__, defaults),
            **reads.globals,
            **reads.nonlocals,
            **vars(thing),
        }
    if isinstance(thing, MethodType):
        return [thing.__func__, thing.__self__]
    if isinstance(thing, partial):
        return {"function": thing.func, "given": (thing.args, thing.keywords), **vars(thing)}
    if isinstance(thing, property | staticmethod | classmethod):
        return thing.fget if isinstance(thing, property) else thing.__func__
    if isinstance(thing, type) and _is_users(thing):
        own = {key: item for key, item in vars(thing).items() if _may_matter(key)}
        return {"name": thing.__name__, "bases": thing.__bases__, **own}
    if inspect.ismodule(thing) or inspect.isroutine(thing) or isinstance(thing, type):
        return getattr(thing, "__name__", type(thing).__name__)
    return {"type": type(thing), **_state(thing)}


def _may_matter(attribute: str) -> bool:
    return attribute == "__call__" or not attribute.startswith(("__", "_abc_"))


def _state(thing: Any) -> Mapping[str, Any]:
    if hasattr(type(thing), "settings") and not _is_users(type(thing)):
        return thing.settings()
    if is_dataclass(thing) and not _is_users(type(thing)):
        return {field.name: getattr(thing, field.name) for field in fields(thing)}
    if isinstance(thing, int | str | bytes | complex | range | torch.dtype):
        return {"value": repr(thing)}
    if type(thing).__module__.partition(".")[0] in sys.stdlib_module_names - {"types", "argparse"}:
        return {}  # files, locks, loggers
    slots = (name for base in type(thing).__mro__ for name in getattr(base, "__slots__", ()))
    found = {name: getattr(thing, name, None) for name in slots if _may_matter(name)}
    return found | getattr(thing, "__dict__", {})
