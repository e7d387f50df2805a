"""Reading and writing files."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from io import BufferedReader
from pathlib import Path
from typing import BinaryIO, TypeAlias

from tenon import _loader
from tenon._core.errors import Error, error_context

StrPath: TypeAlias = str | os.PathLike[str]

_temporaries: set[_loader.TemporaryPath] = set()


@contextmanager
def temporary_folder() -> Iterator[Path]:
    """Makes a folder that, unlike those of `tempfile`, is removed even if the process is killed."""
    folder = _loader.TemporaryPath(tempfile.gettempdir())
    _temporaries.add(folder)
    try:
        folder.path.mkdir(0o700)
        yield folder.path
    finally:
        folder.remove()
        _temporaries.remove(folder)


def remove_temporaries() -> None:
    """Removes the open temporary folders now. Otherwise they go just after the process ends."""
    for folder in _temporaries.copy():
        folder.remove()


def memory_file() -> BinaryIO:
    """`os.memfd_create` is missing from builds of Python for an old glibc, such as conda's."""
    return os.fdopen(_loader.memory_file(), "w+b")


def open_for_reading(path: StrPath) -> BufferedReader:
    """Does not wait for a writer if the path is a pipe."""
    return open(path, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK))


def refuse_bad_download(file: BufferedReader, kind: type[Error] = Error) -> None:
    """Takes a file that has just been opened, and whose format has a fixed start."""
    if found := _loader.bad_download(file.peek(64)[:64]):
        raise kind(f"the file is {found}")


def checked_name(path: StrPath) -> str:
    if "\0" in (name := os.fspath(path)) or not Path(name).name:
        raise Error(f"cannot write {name!r}: it is not the name of a file")
    return str(Path(name))


def choose_suffix(path: StrPath, *suffixes: str) -> str:
    """Returns which of the suffixes an output has, in any case. With none, it is the first."""
    return _loader.choose_suffix(checked_name(path), suffixes)


def check_output(path: StrPath, platform: str) -> None:
    """Refuses a name under which a model cannot be saved. `platform` may be `c` or `wasm` too."""
    _loader.check_output(checked_name(path), platform)


def require_writable(path: StrPath) -> None:
    """Raises now what `written_whole` would raise after the work."""
    with error_context(f"cannot write {path}"):
        _loader.AtomicFile(checked_name(path), 0o600).close()


@contextmanager
def written_whole(path: StrPath, mode: int = 0o666) -> Iterator[BinaryIO]:
    """Opens a file that takes the place of `path` only once all of it is written."""
    name = checked_name(path)
    with error_context(f"cannot write {path}"), closing(_loader.AtomicFile(name, mode)) as atomic:
        with open(atomic.descriptor, "wb", closefd=False) as file:
            yield file
        atomic.finish()


def write_text(path: StrPath, text: str) -> None:
    with written_whole(path) as file:
        file.write(text.encode())
