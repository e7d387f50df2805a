"""Native libraries that pip has installed."""

import contextlib
import ctypes
from importlib import metadata


def load_packaged(package: str, pattern: str) -> None:
    """Native code asks for a library by name, and the system does not search where pip puts it."""
    for found in metadata.distributions(name=package):
        for file in found.files or ():
            if file.match(pattern):
                # Whatever needs it will say what it lacks.
                with contextlib.suppress(OSError):
                    ctypes.CDLL(str(file.locate()))
