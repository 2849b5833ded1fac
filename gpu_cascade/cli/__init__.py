"""The `gpu-cascade` command. Each subcommand imports the engine only once it runs."""

import sys
from typing import Annotated

import typer

from .. import __version__
from ..errors import InputError
from .demo import demo
from .locate import locate
from .output import printable
from .reproduce import reproduce
from .rumor import rumor
from .simulate import simulate

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
for command in (demo, locate, rumor, simulate, reproduce):
    app.command()(command)


def _show_version(asked: bool) -> None:
    if asked:
        print(__version__)
        raise typer.Exit


@app.callback()
def _program(
    _: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Print the version.")
    ] = False,
) -> None:
    """Find where a cascade started."""


def main(arguments: list[str] | None = None) -> None:
    try:
        app(arguments, prog_name="gpu-cascade")
    except (InputError, OSError, MemoryError) as error:
        print(f"error: {printable(str(error))}", file=sys.stderr)
        sys.exit(2)
