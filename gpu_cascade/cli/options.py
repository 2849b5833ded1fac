"""The options that several commands take, and the meaning of their text."""

import os
from fractions import Fraction
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

import gpu_cascade

from ..errors import InputError

if TYPE_CHECKING:
    from ..model.signals import Signal

_PICTURES = ".png", ".svg", ".pdf", ".jpg", ".jpeg"
_SIGNALS = {  # name -> class, how many numbers it takes, spelling
    "gaussian": ("Gaussian", (2, 3, 4), "gaussian:MEAN0,MEAN1[,STD[,STD1]]"),
    "bernoulli": ("Bernoulli", (2,), "bernoulli:P0,P1"),
    "poisson": ("Poisson", (2,), "poisson:RATE0,RATE1"),
    "logratio": ("LogRatio", (0,), "logratio"),
}
_SPELLINGS = ", ".join(spelling for *_, spelling in _SIGNALS.values())


def check_folder(path: Path | None) -> Path | None:
    """Refuse a file that cannot be saved before the work, not after it."""
    if path is not None and not path.parent.is_dir():
        raise InputError(f"cannot save {path}: there is no folder {path.parent}")
    if path is not None and not os.access(path if path.exists() else path.parent, os.W_OK):
        raise InputError(f"cannot save {path}: permission denied")
    return path


def _check_picture(path: Path | None) -> Path | None:
    if path is not None and path.suffix.lower() not in _PICTURES:
        raise InputError(f"--plot must end in one of {', '.join(_PICTURES)}; got {path}")
    return check_folder(path)


Csv = Annotated[
    Path | None,
    typer.Option(callback=check_folder, dir_okay=False, help="Save the whole table."),
]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]
Plot = Annotated[
    Path | None,
    typer.Option(callback=_check_picture, dir_okay=False, help="Draw the answer to a file."),
]
Seed = Annotated[int, typer.Option(help="The same seed gives the same run.")]
Periodic = Annotated[bool, typer.Option("--periodic", help="Join opposite borders into a torus.")]
ShapeText = Annotated[str, typer.Option(metavar="N[,N[,N]]", help="The sides of the lattice.")]
SIGNAL_HELP = (
    f"Readings before and after arrival: {_SPELLINGS} "
    "(for locate: the values are log-likelihood ratios)."
)
SignalText = Annotated[str, typer.Option(metavar="NAME:NUMBERS", help=SIGNAL_HELP)]
Device = Annotated[
    str | None, typer.Option(help="cpu, cuda, cuda:N or mps. By default CUDA if present.")
]
Backend = Annotated[
    Literal["auto", "torch", "numba", "triton"],
    typer.Option(help="auto is numba on the CPU, triton on CUDA, and torch elsewhere."),
]


def parse_shape(text: str) -> list[int]:
    try:
        return [int(side) for side in text.lower().replace("x", ",").split(",")]
    except ValueError:
        raise InputError(f"--shape must be like 101,101; got {text!r}") from None


def parse_speed(text: str) -> float:
    try:
        return float(Fraction(text))
    except (ValueError, ArithmeticError):
        raise InputError(f"--speed must be like 0.5 or 1/7; got {text!r}") from None


def parse_signal(text: str) -> "Signal":
    name, _, numbers = text.lower().partition(":")
    try:
        family, counts, _ = _SIGNALS[name.strip()]
        values = [float(number) for number in numbers.split(",")] if numbers else []
    except (KeyError, ValueError):
        counts, values = (), []
    if len(values) not in counts:
        raise InputError(f"--signal must be one of {_SPELLINGS}; got {text!r}")
    return getattr(gpu_cascade, family)(*values)
