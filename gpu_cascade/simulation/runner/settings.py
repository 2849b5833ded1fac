"""Settings as plain values, to tell whether two runs are of one experiment."""

import dis
import json
import re
import sys
import sysconfig
from collections.abc import Iterator, Mapping, Set
from dataclasses import fields, is_dataclass
from functools import cached_property
from hashlib import sha256
from inspect import getattr_static, getclosurevars
from math import isfinite
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np
import torch
from torch.distributions.utils import lazy_property

Settings = dict[str, object]

_LIBRARIES = (
    *sys.modules["gpu_cascade"].__path__,
    *map(sysconfig.get_path, ("stdlib", "purelib", "platlib")),
)
_MOST_KEPT = 2000  # characters of a part, beyond which only its digest is
_DIGEST = re.compile("[0-9a-f]{16}")


def describe(settings: Mapping[str, object]) -> Settings:
    """What JSON keeps unchanged. Arrays become digests, as does the code of users' rules."""
    plain = _Describer()
    return {name: plain(value) for name, value in settings.items()}


def difference(theirs: object, ours: object, path: tuple[str, ...] = ()) -> str | None:
    """Where two descriptions first differ, as in "signal.mean1 0.5, not 1.0"."""
    if theirs == ours:
        return None
    if isinstance(theirs, dict) and isinstance(ours, dict):
        key = next(k for k in {**ours, **theirs} if theirs.get(k, ...) != ours.get(k, ...))
        return difference(theirs.get(key, "absent"), ours.get(key, "absent"), (*path, key))
    if not path or _DIGEST.search(f"{theirs} {ours}"):
        return f"another {path[0] if path else 'experiment'}"
    return f"{'.'.join(path)} {theirs}, not {ours}"


def digest(content: bytes | bytearray) -> str:
    return sha256(content).hexdigest()[:16]


class _Describer:
    """Describes each object once, and keeps it so that no other takes its id."""

    def __init__(self) -> None:
        self._seen: dict[int, tuple[object, object]] = {}

    def __call__(self, thing: object) -> object:
        if thing is None or type(thing) in (bool, int, str):
            return thing
        if type(thing) is float:
            return thing if isfinite(thing) else repr(thing)
        if id(thing) not in self._seen:
            self._seen[id(thing)] = thing, "itself"
            text = json.dumps(plain := self._opened(thing), sort_keys=True)
            self._seen[id(thing)] = (
                thing,
                plain if len(text) <= _MOST_KEPT else digest(text.encode()),
            )
        return self._seen[id(thing)][1]

    def _opened(self, thing: Any) -> object:
        if isinstance(thing, torch.Tensor):
            thing = thing.detach().cpu().to_dense()
            thing = (thing.double() if thing.is_floating_point() else thing).numpy(force=True)
        if isinstance(thing, np.ndarray | np.generic):
            if thing.ndim == 0 or thing.dtype.kind not in "biuf":
                return self(thing.tolist())
            return f"{list(thing.shape)} {digest(np.asarray(thing, '<f8').tobytes())}"
        if isinstance(thing, bytes | bytearray):
            return digest(thing)
        if type(thing) is dict:
            return {str(self(key)): self(value) for key, value in thing.items()}
        if type(thing) in (list, tuple):
            return list(map(self, thing))
        if isinstance(thing, Set):
            return sorted(map(self, thing), key=str)
        return self(_parts(thing))


def _is_users(module: str | None) -> bool:
    if module is None or module.partition(".")[0] in sys.stdlib_module_names:
        return False
    file = getattr(sys.modules.get(module), "__file__", None)
    return file is None or not any(Path(file).is_relative_to(root) for root in _LIBRARIES)


def _parts(thing: Any) -> object:
    """What makes an object behave as it does. A library's code is known by its name alone."""
    if isinstance(thing, CodeType):
        return [thing.co_code, thing.co_names, thing.co_consts]
    if isinstance(thing, np.random.RandomState):  # which each frozen SciPy distribution holds
        return "random state"
    if isinstance(thing, ModuleType):
        return thing.__name__
    if isinstance(thing, type | FunctionType) and not _is_users(thing.__module__):
        return thing.__name__
    if isinstance(thing, type):
        members = {k: v for k, v in vars(thing).items() if _may_matter(k, v)}
        return {"name": thing.__name__, "bases": thing.__bases__} | members
    if callable(getattr_static(thing, "settings", None)):
        return {"type": type(thing).__name__, **thing.settings()}
    if isinstance(thing, FunctionType):
        code = thing.__code__, thing.__defaults__, thing.__kwdefaults__
        return {"code": code, **_reads(thing), **vars(thing)}
    if isinstance(thing, property | cached_property):
        return thing.fget if isinstance(thing, property) else thing.func
    if getattr_static(thing, "__wrapped__", None):
        return thing.__wrapped__
    return {"type": type(thing), **_state(thing)}


def _may_matter(name: str, member: object) -> bool:
    return isinstance(member, FunctionType) or not name.startswith(("__", "_abc_"))


def _reads(function: FunctionType) -> dict[str, object]:
    """The outer variables that a function reads, and what it may read from users' modules."""
    codes = list(_nested(function.__code__))
    steps = [step for code in codes for step in dis.get_instructions(code)]
    names = {step.argval for step in steps if step.opname == "LOAD_GLOBAL"}
    found = {name: function.__globals__[name] for name in sorted(names & set(function.__globals__))}
    found |= getclosurevars(function).nonlocals
    attributes = sorted({name for code in codes for name in code.co_names})
    for name, value in found.items():
        if isinstance(value, ModuleType) and _is_users(value.__name__):
            found[name] = {key: vars(value)[key] for key in attributes if key in vars(value)}
    return found


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


def _state(thing: Any) -> Mapping[str, object]:
    """An object's values, as it would give them to be copied."""
    if is_dataclass(thing) and not _is_users(type(thing).__module__):
        return {field.name: getattr(thing, field.name) for field in fields(thing)}
    try:
        recipe = thing.__reduce_ex__(4)
    except Exception:  # files, locks and the like refuse in many ways
        return getattr(thing, "__dict__", {})
    if isinstance(recipe, str):
        return {"name": recipe}
    _, arguments, state, *items = list[Any]((*tuple(recipe), None))
    contents = {"arguments": arguments, "items": [list(each) for each in items if each]}
    if type(state) is not dict:
        return contents | {"state": state}
    return contents | {name: state[name] for name in state if not _is_cached(thing, name, state)}


def _is_cached(thing: object, name: str, state: dict[str, object]) -> bool:
    """A torch distribution sets its own parameters before its shape, and caches others after."""
    kind, order = getattr(type(thing), str(name), None), [*state, "_batch_shape"]
    is_late = isinstance(kind, lazy_property) and order.index(name) > order.index("_batch_shape")
    return is_late or isinstance(kind, cached_property)
