"""The table that shows how tuning goes."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Group, RenderableType
from rich.progress_bar import ProgressBar
from rich.table import Column, Table
from rich.text import Text

from tenon._core.progress import BAR_WIDTH, live
from tenon._tools.call_graph import printable
from tenon._tuning.tuner import Progress

MOST_ROWS = 14


class _View:
    def __init__(self, seconds: float) -> None:
        self._start, self._seconds = time.monotonic(), seconds
        self._body: list[RenderableType] = ["Measuring the defaults."]

    def show(self, progress: Progress) -> None:
        times = progress.default_seconds, progress.estimates[-1][1], progress.confirmed_seconds
        default, estimated, confirmed = (f"{1000 * seconds:.3f} ms" for seconds in times)
        summary = f"Default {default}, estimated {estimated}, confirmed {confirmed}"
        self._body = [_table(progress), f"{summary}; trials: {progress.trials}"]

    def __rich__(self) -> Group:
        elapsed = time.monotonic() - self._start
        line = Table.grid(padding=(0, 1))
        line.add_row("Tuning", ProgressBar(self._seconds, elapsed, BAR_WIDTH), f"{elapsed:.0f} s")
        return Group(*self._body, line)


def _table(progress: Progress) -> Table:
    figures = ("Calls", "At first, ms", "Now, ms", "Gain", "Trials", "Failed")
    names = Column("Kernel", no_wrap=True, max_width=32)
    table = Table(names, *(Column(title, justify="right") for title in figures), box=None)
    kernels = sorted(progress.kernels, key=lambda kernel: -kernel.first_seconds)
    for kernel in kernels[:MOST_ROWS]:
        title = " ".join([kernel.incumbent.template, *kernel.space.nodes[:1]])
        table.add_row(
            Text(printable(title)),
            str(len(kernel.calls)),
            f"{1000 * kernel.first_seconds:.3f}",
            f"{1000 * kernel.seconds:.3f}",
            f"{1 - kernel.seconds / kernel.first_seconds:.1%}",
            str(kernel.trials),
            str(kernel.failures),
        )
    if len(kernels) > MOST_ROWS:
        table.add_row(f"and {len(kernels) - MOST_ROWS} more")
    return table


@contextmanager
def live_table(seconds: float) -> Iterator[Callable[[Progress], None]]:
    view = _View(min(seconds, sys.maxsize))
    with live(view, transient=False):
        yield view.show
