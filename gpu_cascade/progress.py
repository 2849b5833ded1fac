"""The progress bar of long jobs."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial


@contextmanager
def progress_bar(unit: str, total: int, show: bool) -> Iterator[Callable[[int], None]]:
    """A function to report finished work to. It draws on standard error, if that is a terminal."""
    if not (show and sys.stderr is not None and sys.stderr.isatty()):
        yield lambda _: None
        return
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    columns = *Progress.get_default_columns(), MofNCompleteColumn()
    with Progress(
        *columns, console=Console(stderr=True), transient=True, redirect_stdout=False
    ) as bar:
        bar.console.show_cursor()  # Ctrl-C ends the command at once, and would leave it hidden
        yield partial(bar.advance, bar.add_task(unit, total=total))
