"""Reading and writing files."""

import os
import secrets
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from io import BufferedReader
from pathlib import Path
from typing import BinaryIO, TypeAlias

from tenon import _loader
from tenon._errors import Error, concerning

StrPath: TypeAlias = str | os.PathLike[str]

# For each temporary file or folder that exists now, what removes it.
_removals: set[Callable[[], None]] = set()


@contextmanager
def _removing(remove: Callable[[], None]) -> Iterator[None]:
    _removals.add(remove)
    try:
        yield
    finally:
        remove()
        _removals.remove(remove)


@contextmanager
def temporary_folder() -> Iterator[Path]:
    """Unlike those of `tempfile`, it is known to `remove_temporaries`."""
    folder = tempfile.TemporaryDirectory()
    with _removing(folder.cleanup):
        yield Path(folder.name)


def remove_temporaries() -> None:
    """For a process that is about to end within `temporary_folder` or `written_whole`."""
    for remove in _removals.copy():
        with suppress(OSError):
            remove()


def memory_file() -> BinaryIO:
    return os.fdopen(os.memfd_create("tenon"), "w+b")


def open_for_reading(path: StrPath) -> BufferedReader:
    """Does not wait for a writer if the path is a pipe."""
    return open(path, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK))


@contextmanager
def written_whole(path: StrPath, mode: int = 0o666) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` only once all of it is written."""
    target = Path(path).resolve()
    draft = target.parent / f".tenon-{secrets.token_hex(8)}"
    with concerning(f"cannot write {path}"):
        if target.exists() and not target.is_file():
            raise OSError("it is not a regular file")
        with _removing(partial(draft.unlink, missing_ok=True)):
            with os.fdopen(os.open(draft, os.O_RDWR | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            draft.replace(target)


def write_text(path: StrPath, text: str) -> None:
    with written_whole(path) as file:
        file.write(text.encode())


@contextmanager
def written_with_header(path: StrPath, header: str, mode: int = 0o666) -> Iterator[BinaryIO]:
    """As `written_whole`, with a C header beside it."""
    if Path(path).suffix == ".h" or not Path(path).name:
        raise Error(f"cannot write {path}: name the library, as in model.so")
    header_path = Path(path).with_suffix(".h")
    _loader.refuse_foreign_header(os.fsencode(header_path))
    with written_whole(header_path) as beside, written_whole(path, mode) as file:
        beside.write(header.encode())
        yield file


def append_file(file: BinaryIO, descriptor: int) -> None:
    """Adds all of another file, whose position does not move."""
    file.flush()
    offset = 0
    while sent := os.sendfile(file.fileno(), descriptor, offset, 1 << 30):
        offset += sent
