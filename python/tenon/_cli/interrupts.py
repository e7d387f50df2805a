"""Makes Ctrl-C prompt, though Python sees a signal only when native code returns."""

import os
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console

from tenon._files import remove_temporaries

INTERRUPTED = 130
PATIENCE_IN_SECONDS = 0.4


@contextmanager
def prompt_interrupts() -> Iterator[None]:
    """Ctrl-C raises `KeyboardInterrupt` as ever. If that cannot be soon, it ends the process."""
    # A shell's background job ignores the signal.
    if signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield
        return
    is_raised = False

    def interrupt(*_: object) -> None:
        nonlocal is_raised
        is_raised = True
        raise KeyboardInterrupt

    def watch() -> None:
        nonlocal is_raised
        with os.fdopen(reader, "rb", buffering=0) as signals:
            while arrived := signals.read(64):
                if signal.SIGINT in arrived:
                    time.sleep(PATIENCE_IN_SECONDS)
                    if not is_raised:
                        _end_now()
                    is_raised = False

    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    threading.Thread(target=watch, daemon=True).start()
    signal.signal(signal.SIGINT, interrupt)
    before = signal.set_wakeup_fd(writer)
    try:
        yield
    finally:
        signal.set_wakeup_fd(before)
        signal.signal(signal.SIGINT, signal.default_int_handler)
        os.close(writer)


def _end_now() -> None:
    try:
        remove_temporaries()
        if os.isatty(2):
            # Not by `sys.stderr`, which a live view replaces.
            screen = Console(file=os.fdopen(2, "w"))
            screen.show_cursor()
            screen.line()
    finally:
        os._exit(INTERRUPTED)
