"""The `tenon` command."""

import sys
import traceback
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from tenon._cli.commands import app
from tenon._errors import Error, InternalError

FAULT_OF_MODEL = 1
FAULT_OF_TENON = 70


@contextmanager
def _plain_warnings() -> Iterator[None]:
    """Prints each as one line, and only once, though a command may compile several times."""
    shown: set[str] = set()

    def show(message: Warning | str, *_: object, **__: object) -> None:
        if str(message) not in shown:
            shown.add(str(message))
            print(f"tenon: warning: {message}", file=sys.stderr)

    with warnings.catch_warnings(action="always", category=UserWarning):
        warnings.showwarning = show
        yield


def main() -> None:
    try:
        with _plain_warnings():
            app(prog_name="tenon")
    except InternalError as error:
        print(f"tenon: internal error, please report it: {error}", file=sys.stderr)
        sys.exit(FAULT_OF_TENON)
    except (Error, MemoryError) as error:
        print(f"tenon: {error}", file=sys.stderr)
        sys.exit(FAULT_OF_MODEL)
    except Exception:
        traceback.print_exc()
        print("tenon: internal error, please report it", file=sys.stderr)
        sys.exit(FAULT_OF_TENON)
