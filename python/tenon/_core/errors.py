"""The exceptions that Tenon raises."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple


class Remedy(NamedTuple):
    """What a caller can change so that compiling succeeds; see `src/support/error.h`."""

    # The inputs whose values must be known.
    constant_values: tuple[str, ...] = ()
    fix_shapes: bool = False
    mistyped_constant: str = ""
    expected_type: str = ""


class Error(Exception):
    """The base of Tenon's errors. Raised itself for a bad option, or a file that is unusable."""

    __module__ = "tenon"
    _remedy = Remedy()


class ModelError(Error):
    """The model is invalid, or cannot be read."""

    __module__ = "tenon"


class UnsupportedError(Error):
    """The model is valid, but Tenon does not handle it. The message lists every such node."""

    __module__ = "tenon"


class InputError(Error):
    """An input has the wrong name, type or shape, or holds an index that is out of range."""

    __module__ = "tenon"


class InternalError(Error):
    """A bug in Tenon."""

    __module__ = "tenon"


def lack_of_memory(activity: str, error: MemoryError) -> Error:
    """Keeps NumPy's message, which says how much memory was wanted. Python's own has none."""
    return Error(f"out of memory while {activity}" + (f": {error}" if str(error) else ""))


@contextmanager
def error_context(subject: object, system_error: type[Error] = Error) -> Iterator[None]:
    """Puts `subject`, usually a path, before the message of any error raised inside."""
    try:
        yield
    except Error as error:
        reworded = type(error)(f"{subject}: {error}")
        reworded._remedy = error._remedy
        raise reworded from None
    except MemoryError as error:
        raise lack_of_memory(f"working on {subject}", error) from None
    except OSError as error:
        raise system_error(f"{subject}: {error.strerror or error}") from None
