"""Reading and writing files."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from io import BufferedReader
from pathlib import Path
from typing import BinaryIO, TypeAlias

from tenon import _loader
from tenon._core.errors import Error, concerning

StrPath: TypeAlias = str | os.PathLike[str]

_temporaries: set[_loader.TemporaryPath] = set()


@contextmanager
def temporary_folder() -> Iterator[Path]:
    """Unlike those of `tempfile`, it is removed even if the process is killed."""
    folder = _loader.TemporaryPath(tempfile.gettempdir())
    _temporaries.add(folder)
    try:
        folder.path.mkdir(0o700)
        yield folder.path
    finally:
        folder.remove()
        _temporaries.remove(folder)


def remove_temporaries() -> None:
    """For a process that is about to end within `temporary_folder`, which they would outlast."""
    for folder in _temporaries.copy():
        folder.remove()


def memory_file() -> BinaryIO:
    """`os.memfd_create` is missing from builds of Python for an old glibc, such as conda's."""
    return os.fdopen(_loader.memory_file(), "w+b")


def open_for_reading(path: StrPath) -> BufferedReader:
    """Does not wait for a writer if the path is a pipe."""
    return open(path, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK))


def _checked(path: StrPath) -> str:
    if "\0" in (name := os.fspath(path)) or not Path(name).name:
        raise Error(f"cannot write {name!r}: it is not the name of a file")
    return str(Path(name))


def choose_suffix(path: StrPath, *suffixes: str) -> str:
    """Which of them an output has, in any case. A name with no suffix takes the first."""
    return _loader.choose_suffix(_checked(path), suffixes)


def check_output(path: StrPath, *, is_source: bool) -> _loader.OutputKind:
    """What a model is saved as under this name. `is_source` is for the target `c`."""
    return _loader.check_output(_checked(path), is_source)


def require_writable(path: StrPath) -> None:
    """Raises now what `written_whole` would raise after the work."""
    with concerning(f"cannot write {path}"):
        _loader.Draft(_checked(path), 0o600).close()


@contextmanager
def written_whole(path: StrPath, mode: int = 0o666) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` only once all of it is written."""
    name = _checked(path)
    with concerning(f"cannot write {path}"), closing(_loader.Draft(name, mode)) as draft:
        with open(draft.descriptor, "wb", closefd=False) as file:
            yield file
        draft.finish()


def write_text(path: StrPath, text: str) -> None:
    with written_whole(path) as file:
        file.write(text.encode())


@contextmanager
def written_with_header(path: StrPath, header: str, mode: int = 0o666) -> Iterator[BinaryIO]:
    """As `written_whole`, with a C header beside it. `check_output` comes first."""
    require_writable(path)
    with written_whole(_loader.header_beside(path)) as beside, written_whole(path, mode) as file:
        beside.write(header.encode())
        beside.flush()
        yield file
