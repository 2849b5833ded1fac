"""The `gpu-cascade` command. Each subcommand imports the engine only once it runs."""

import gc
import logging
import signal
import sys
from typing import Annotated

import typer

from .. import __version__
from ..errors import InputError
from .demo import demo
from .locate import locate
from .output import Notes, printable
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
def _options(
    _: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Print the version.")
    ] = False,
) -> None:
    """Find where a cascade started."""


def main(arguments: list[str] | None = None) -> None:
    logging.getLogger("gpu_cascade").handlers = [Notes()]
    try:
        app(arguments, prog_name="gpu-cascade")
    except (InputError, OSError, MemoryError) as error:
        print(f"error: {printable(str(error))}", file=sys.stderr)
        sys.exit(2)


def program() -> None:
    """`main`, in a process of its own."""
    # Python's handler would wait for compiled code. Checkpoints are safe at any moment.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    # Searching torch's own objects for garbage would take a third of a short run.
    gc.set_threshold(100_000)
    try:
        main()
    finally:
        gc.freeze()
