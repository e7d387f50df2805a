"""The exceptions that Tenon raises."""

from collections.abc import Iterator
from contextlib import contextmanager


class Error(Exception):
    """The base of Tenon's errors. Raised itself for a bad option, or a file that is unusable."""

    __module__ = "tenon"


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
    """NumPy's errors say how much was wanted, and Python's own say nothing."""
    return Error(f"out of memory while {activity}" + (f": {error}" if str(error) else ""))


@contextmanager
def concerning(subject: object, system_error: type[Error] = Error) -> Iterator[None]:
    """Puts `subject`, usually a path, before the message of any error raised inside."""
    try:
        yield
    except Error as error:
        raise type(error)(f"{subject}: {error}") from None
    except MemoryError as error:
        raise lack_of_memory(f"working on {subject}", error) from None
    except OSError as error:
        raise system_error(f"{subject}: {error.strerror or error}") from None
