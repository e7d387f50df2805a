"""The `tenon` command."""

import logging
import sys
import traceback
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from tenon._cli.commands import app
from tenon._cli.interrupts import prompt_interrupts
from tenon._core.errors import Error, InternalError

FAULT_OF_MODEL = 1
FAULT_OF_TENON = 70


class _Notes(logging.Handler):
    """Prints each distinct message once, since a command may compile several times."""

    def __init__(self) -> None:
        super().__init__()
        self._shown: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        self.show(record.getMessage())

    def show(self, line: str) -> None:
        if line not in self._shown:
            self._shown.add(line)
            print(f"tenon: {line}", file=sys.stderr)


@contextmanager
def _plain_notes() -> Iterator[None]:
    notes, logger = _Notes(), logging.getLogger("tenon")
    logger.setLevel(logging.INFO)
    logger.addHandler(notes)
    try:
        with warnings.catch_warnings(action="always", category=UserWarning):
            warnings.showwarning = lambda message, *_, **__: notes.show(f"warning: {message}")
            yield
    finally:
        logger.removeHandler(notes)


def main() -> None:
    try:
        with prompt_interrupts(), _plain_notes():
            app(prog_name="tenon")
    except InternalError as error:
        print(f"tenon: internal error, please report it: {error}", file=sys.stderr)
        sys.exit(FAULT_OF_TENON)
    except (Error, MemoryError, OSError) as error:
        print(f"tenon: {error}", file=sys.stderr)
        sys.exit(FAULT_OF_MODEL)
    except Exception:
        traceback.print_exc()
        print("tenon: internal error, please report it", file=sys.stderr)
        sys.exit(FAULT_OF_TENON)
