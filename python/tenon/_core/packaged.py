"""Native files that pip has installed."""

import contextlib
import ctypes
from importlib import metadata
from pathlib import Path


def packaged_files(package: str, pattern: str) -> list[Path]:
    files = (file for found in metadata.distributions(name=package) for file in found.files or ())
    return [Path(str(file.locate())) for file in files if file.match(pattern)]


def load_packaged(package: str, pattern: str) -> None:
    """Native code asks for a library by name, and the system does not search where pip puts it."""
    for path in packaged_files(package, pattern):
        # Whatever needs it will say what it lacks.
        with contextlib.suppress(OSError):
            ctypes.CDLL(str(path))
