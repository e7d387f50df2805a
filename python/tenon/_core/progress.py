"""The bar that shows how far the compiler is."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeAlias

from rich.console import Console, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table

# Takes a step's name, how many of its parts are done, and how many it has.
Report: TypeAlias = Callable[[str, int, int], None]

BAR_WIDTH = 30


class _Bar:
    def __init__(self) -> None:
        self._start = time.monotonic()
        self._latest = ("read", 0, 1)

    def report(self, step: str, done: int, parts: int) -> None:
        """Any thread may call this, as often as it likes: it neither draws nor locks."""
        self._latest = (step, done, parts)

    def __rich__(self) -> Table:
        step, done, parts = self._latest
        bar = ProgressBar(parts, done, BAR_WIDTH, pulse=done == 0)
        share = f"{done / parts:.0%}" if 0 < done <= parts else ""
        line = Table.grid(padding=(0, 1))
        line.add_row("Compiling", bar, f"{time.monotonic() - self._start:.1f} s", step, share)
        return line


@contextmanager
def live(view: RenderableType, *, transient: bool) -> Iterator[None]:
    """Draws on standard error if that is a terminal."""
    # Rich's own test can be forced by the environment, which would put the view into logs.
    if not sys.stderr or not sys.stderr.isatty():
        yield
        return
    console = Console(stderr=True)
    with Live(
        view, console=console, transient=transient, refresh_per_second=10, redirect_stdout=False
    ):
        yield


@contextmanager
def progress_bar() -> Iterator[Report]:
    """Shows a progress bar until the block ends, and then erases it."""
    bar = _Bar()
    with live(bar, transient=True):
        yield bar.report
