"""Makes Ctrl-C prompt even in native code that never polls for it, such as a GPU's driver."""

import os
import signal
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console

from tenon._core.files import remove_temporaries

INTERRUPTED = 130
PATIENCE_IN_SECONDS = 0.4


class _Interrupt(KeyboardInterrupt):
    """A `KeyboardInterrupt` that supports weak references."""


@contextmanager
def prompt_interrupts() -> Iterator[None]:
    """Ctrl-C raises `KeyboardInterrupt`. If native code delays that, the process exits instead."""
    # A shell's background job ignores the signal.
    if signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield
        return
    # A finaliser or an import may swallow the exception, which then leaves the set.
    in_flight: weakref.WeakSet[_Interrupt] = weakref.WeakSet()
    is_over = threading.Event()

    def noted(exception: _Interrupt) -> _Interrupt:
        in_flight.add(exception)
        return exception

    def interrupt(*_: object) -> None:
        raise noted(_Interrupt())

    def watch() -> None:
        with os.fdopen(reader, "rb", buffering=0) as signals:
            while arrived := signals.read(64):
                if signal.SIGINT in arrived:
                    if not is_over.wait(PATIENCE_IN_SECONDS) and not in_flight:
                        _end_now()
                    in_flight.clear()

    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    threading.Thread(target=watch, daemon=True).start()
    signal.signal(signal.SIGINT, interrupt)
    before = signal.set_wakeup_fd(writer)
    try:
        yield
    finally:
        is_over.set()
        signal.set_wakeup_fd(before)
        signal.signal(signal.SIGINT, signal.default_int_handler)
        os.close(writer)


@contextmanager
def survivable_interrupts() -> Iterator[None]:
    """For code that catches `KeyboardInterrupt` and goes on, so Ctrl-C must not end the process."""
    before = signal.set_wakeup_fd(-1)
    try:
        yield
    finally:
        signal.set_wakeup_fd(before)


def _end_now() -> None:
    try:
        remove_temporaries()
        if os.isatty(2):
            # A live view replaces `sys.stderr`, so this writes to the descriptor.
            screen = Console(file=os.fdopen(2, "w"))
            screen.show_cursor()
            screen.line()
    finally:
        os._exit(INTERRUPTED)
