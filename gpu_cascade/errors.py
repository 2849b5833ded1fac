"""What callers are told when something is wrong."""

from collections.abc import Iterable
from math import inf
from numbers import Integral, Real
from typing import Any


class InputError(ValueError):
    """An argument, a file or the size of a job is unusable; the message says why.

    Examples:
        >>> from gpu_cascade import Lattice
        >>> Lattice((5, 0))  # doctest: +ELLIPSIS
        Traceback (most recent call last):
        gpu_cascade.errors.InputError: each side of a lattice must be a whole number ...
    """


class HorizonWarning(UserWarning):
    """Some trials reached the horizon before their rule stopped them."""


class BackendWarning(UserWarning):
    """Triton cannot be used on a card, so plain torch runs there."""


class DirectedWarning(UserWarning):
    """A directed graph was taken as undirected."""


def printable(text: str) -> str:
    """Text with its control characters spelt out, so that a file cannot steer the terminal."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def one_of[Choice](name: str, value: Choice, choices: Any) -> Choice:
    """`value`, provided that it is among the choices, which are a `Literal` type."""
    if not isinstance(value, str) or value not in choices.__args__:
        raise InputError(f"{name} must be one of {', '.join(choices.__args__)}; got {value!r}")
    return value


def some_of(name: str, values: Iterable[object], choices: Any) -> list[Any]:
    """One or more of the choices, each once."""
    is_many = isinstance(values, Iterable) and not isinstance(values, str)
    given: list[Any] = (list(values) if is_many else [values]) or [None]
    return list(dict.fromkeys(one_of(name, value, choices) for value in given))


def whole_number(name: str, value: object, least: int = 0) -> int:
    """`value` as an int, provided that it is a whole number of at least `least`."""
    if not isinstance(value, (int, Integral)) or value < least:
        raise InputError(f"{name} must be a whole number of at least {least}, got {value!r}")
    return int(value)


def real_number(name: str, value: object, above: float = -inf, below: float = inf) -> float:
    """`value` as a float, provided that it lies strictly between the limits."""
    if not isinstance(value, (float, int, Real)) or not above < float(value) < below:
        limits = [f" above {above:g}"] * (above > -inf) + [f" below {below:g}"] * (below < inf)
        raise InputError(f"{name} must be a finite number{' and'.join(limits)}, got {value!r}")
    return float(value)
