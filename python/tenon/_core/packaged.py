"""Native files that pip has installed."""

import contextlib
import ctypes
from importlib import metadata
from pathlib import Path


def packaged_files(package: str, pattern: str) -> list[Path]:
    files = (file for found in metadata.distributions(name=package) for file in found.files or ())
    return [Path(str(file.locate())) for file in files if file.match(pattern)]


def load_packaged(package: str, pattern: str) -> None:
    """Preloads a library that pip installed, since the dynamic loader does not search there."""
    for path in packaged_files(package, pattern):
        # If loading fails, the code that needs the library reports that later.
        with contextlib.suppress(OSError):
            ctypes.CDLL(str(path))
